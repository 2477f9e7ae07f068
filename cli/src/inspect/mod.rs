//! The troubleshooting commands.

pub(crate) mod actions;
pub(crate) mod delete_resource;
pub(crate) mod doctor;
pub(crate) mod logs;
pub(crate) mod revision;
mod smoke_test;
pub(crate) mod tree;
pub(crate) mod why;
