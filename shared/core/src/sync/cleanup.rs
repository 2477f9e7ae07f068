//! Decides what happens to the hooks of operations that have ended.

use coracle_protocol::{ObjectKey, Timestamp};
use serde_json::Value;

use super::PendingHookCleanup;
use crate::k8s::object::hook::{self, Run};

pub struct LiveHook<'a> {
    pub pending: &'a PendingHookCleanup,
    pub run: Run,
    pub object: Value,
}

/// Returns a running hook that nobody has terminated. It may need the other hooks, so they are kept too.
pub fn still_running<'a>(hooks: &[LiveHook<'a>]) -> Option<&'a ObjectKey> {
    let is_running = |hook: &&LiveHook<'a>| matches!(hook.run, Run::Running { .. }) && !hook.pending.kill;
    hooks.iter().find(is_running).map(|hook| &hook.pending.key)
}

/// Whether to delete a hook, after removing Coracle's finalizer from it.
pub fn should_delete(hook: &LiveHook<'_>, is_any_running: bool, now: Timestamp) -> bool {
    let PendingHookCleanup {
        key,
        delete,
        kill,
        until,
        ..
    } = hook.pending;
    let is_runnable = hook::is_runnable(key);
    let must_stop = match hook.run {
        Run::NotStarted(_) => is_runnable,
        Run::Running { .. } => is_runnable && *kill,
        Run::Succeeded | Run::Failed(_) => false,
    };
    // While the finished hook exists, a late write cannot create it and so run it again.
    let guards_name = is_runnable && *until > Some(now);
    let is_due_by_policy = *delete && !is_any_running && !guards_name;
    (must_stop || is_due_by_policy) && hook::may_delete(&hook.object, key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, object, placement};

    fn pending() -> PendingHookCleanup {
        PendingHookCleanup {
            cluster: placement().cluster,
            key: ObjectKey::new("batch", "Job", "prod", "migrate"),
            api_version: "batch/v1".into(),
            mark: String::new(),
            delete: true,
            kill: false,
            until: None,
        }
    }

    fn is_deleted(pending: &PendingHookCleanup, run: Run) -> bool {
        let hooks = [LiveHook {
            pending,
            run,
            object: object("batch/v1", "Job", "migrate"),
        }];
        should_delete(&hooks[0], still_running(&hooks).is_some(), at(100))
    }

    #[test]
    fn a_running_hook_is_deleted_only_if_it_was_terminated() {
        assert!(!is_deleted(&pending(), Run::Running { until: None }));
        assert!(is_deleted(
            &PendingHookCleanup {
                kill: true,
                ..pending()
            },
            Run::Running { until: None }
        ));
    }

    #[test]
    fn a_finished_hook_follows_its_policy_once_no_late_write_can_run_it_again() {
        let kept = PendingHookCleanup {
            delete: false,
            ..pending()
        };
        assert!(is_deleted(&pending(), Run::Succeeded));
        assert!(!is_deleted(&kept, Run::Succeeded));
        assert!(is_deleted(&kept, Run::NotStarted("no node".into())));
        assert!(!is_deleted(
            &PendingHookCleanup {
                until: Some(at(101)),
                ..pending()
            },
            Run::Succeeded
        ));
    }
}
