//! Plans an operation, and decides what it does next. `prune.rs` decides what is deleted.

pub mod cleanup;
pub mod deletion;
mod fixes;
pub mod gate;
mod inventory;
mod operation;
mod plan;
mod preflight;
mod progress;
#[cfg(test)]
mod properties;
mod prune;
pub mod retry;
mod task;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use self::operation::MAX_JOINED;
pub(crate) use self::task::STATUS_TIMEOUT;
pub use self::{
    inventory::{Entry, IN_DOUBT_WINDOW, InDoubtWrite, Inventory},
    operation::{
        CommandConflict, Interruption, Operation, OperationKind, OperationStatus, Outcome, PendingHookCleanup,
        SyncFlags,
    },
    plan::{Plan, Planner, Ran},
    preflight::{PreflightExemptions, postpone_prunes},
    progress::{NextAction, failure_so_far, final_action, maybe_in_flight, next_action},
    prune::final_check,
    task::{Action, Cause, Progress, Task, Tier},
};
