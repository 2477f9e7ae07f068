//! Runs a step for each wake-up in a batch.
