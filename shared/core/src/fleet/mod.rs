//! What spans several apps: parents and children, dependencies, and clusters.

#[cfg(test)]
mod ancestor_tests;
pub mod ancestors;
mod awaited_child;
pub mod candidates;
pub mod child_paths;
mod cluster_state;
pub mod clusters;
#[cfg(test)]
mod deletion_tests;
pub mod hierarchy;
pub mod list_cursor;
pub mod possible_owners;
pub mod scan;
mod self_check;
pub mod virtual_resources;
pub mod wanted;

pub use self::{
    cluster_state::{ClusterIdentity, ClusterState, Control, OtherShards},
    self_check::{ResealPass, SelfCheck},
};
