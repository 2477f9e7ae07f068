//! Verifies a push event and wakes its repository.
