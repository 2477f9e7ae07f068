//! The rig that tests, the demo and benchmarks share.
