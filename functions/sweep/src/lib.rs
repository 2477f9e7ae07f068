//! Wakes whatever the table says is due.
