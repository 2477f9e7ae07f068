//! Tests of the rig itself.

mod aws;
mod git;
mod kube;
mod process;
