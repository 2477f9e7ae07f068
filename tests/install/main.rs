//! Tests of the release archive against MiniStack. They are ignored unless `make test-install` runs them.
#![cfg(test)]

mod from_released;
mod laptop;
mod lifecycle;
mod shop;
mod terraform;
