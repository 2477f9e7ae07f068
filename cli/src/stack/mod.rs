//! The commands that create, change and delete Coracle's CloudFormation stack. Their decisions are in
//! [`coracle_core::stack`].

mod account;
mod artifacts;
mod buckets;
mod change_set;
mod deployment;
mod ec2;
mod flags;
mod install;
mod poll;
mod preflight;
mod progress;
mod stacks;
mod uninstall;
mod upgrade;
mod verify;

pub(crate) use self::{install::Install, uninstall::Uninstall, upgrade::Upgrade};
