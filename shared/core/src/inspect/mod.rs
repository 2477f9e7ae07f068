//! Diagnoses problems in an app, or in Coracle itself.

pub mod delete_resource;
pub mod deployed;
pub mod doctor;
pub mod logs;
pub mod restart;
pub mod smoke_test;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod why;
