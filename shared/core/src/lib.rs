//! Coracle's decisions, as pure functions: no I/O, clock or async.
