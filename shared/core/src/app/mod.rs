//! An app's stored state, and every decision of the app's step.
//!
//! The step asks these modules in order: [`admit`], [`render`], [`compare`], [`command`], [`auto_rollback`],
//! [`auto_sync`], [`late_write`], [`start`] and [`requeue`].

pub mod admit;
mod attempt;
pub mod auto_rollback;
pub mod auto_sync;
mod automation;
pub mod command;
pub mod compare;
mod event;
mod inputs;
pub mod late_write;
mod notified;
pub mod orphans;
mod pin;
mod readiness;
pub mod render;
mod report;
mod reported;
mod request;
pub mod requeue;
mod self_heal;
mod settled;
pub mod start;
mod state;
#[cfg(test)]
mod subscription_tests;
mod subscriptions;
mod transaction;
mod undelivered;
pub mod view;

pub(crate) use self::readiness::syncs_by_itself;
pub use self::{
    attempt::{Attempt, Failure},
    automation::{Automation, Next},
    event::{Event, Trigger},
    inputs::{AppInputs, PlanOptions},
    notified::NotifiedState,
    pin::{Pin, PinCause, Restored},
    readiness::{Readiness, is_kept, signal},
    report::{Report, Topic},
    reported::Reported,
    request::{Answer, COMMAND_TIMEOUT, Command, CommandKind, NEVER_STARTED, QueryKind, Request},
    self_heal::{HealScope, HealedObjects},
    state::{AncestorWait, AppState, AwaitedChild, Deployed, HierarchyRole, HistoryRender, LastHealthy},
    undelivered::Undelivered,
};
