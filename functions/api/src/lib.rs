//! Reads state and records requests.
