//! Whether to sync, what a sync does, and how it goes on.

mod automation;
mod operation;
mod options;
mod plan;
mod progress;
mod task;

pub use automation::{Automation, Next};
pub use operation::{Operation, Outcome, Purpose, Stage};
pub use options::SyncOptions;
pub use plan::{Plan, last_look, plan, removal};
pub use progress::{Move, next_move};
pub use task::{Action, Progress, Task, Tier};

#[cfg(test)]
mod tests;
