//! One step of each subject.
