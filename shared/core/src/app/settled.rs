//! Which apps are *settled*. Only a new commit or a new definition can make such an app receive an object from another.
//!
//! The table has an index of all other apps, so that a prune need not read the whole fleet.

use super::{AppState, HierarchyRole};
use crate::spec::AppDefinition;

impl AppState {
    /// Whether the app is a parent that has not applied its render. Resuming or syncing it makes it a possible owner,
    /// with no change to any definition, so a scan must remember it.
    pub fn is_unsynced_parent(&self) -> bool {
        self.hierarchy_role == HierarchyRole::Parent && !self.caught_up
    }

    /// Whether the app is settled, provided that its definition is still the one that it last attempted.
    pub fn is_settled(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.failure.is_none())
            && self.failing_since.is_none()
            && self.checkpoint.is_none()
            && !self.waits_for_ancestor()
            && !self.is_unsynced_parent()
    }

    pub fn is_settled_at(&self, definition: &AppDefinition) -> bool {
        self.is_settled() && self.has_attempted(definition)
    }

    /// Whether the save that replaces `saved` with this state must add the app to the index.
    pub fn becomes_unsettled(&self, saved: Option<&Self>) -> bool {
        !self.is_settled() && self.may_lack_entry(saved)
    }

    /// An app is in the index already if it was unsettled, or if this step is the first to attempt its definition.
    pub(super) fn may_lack_entry(&self, saved: Option<&Self>) -> bool {
        let attempted = |state: &Self| state.attempt.as_ref().map(|attempt| attempt.definition.clone());
        saved.is_some_and(|saved| saved.is_settled() && attempted(saved) == attempted(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{compared, failed_attempt};

    #[test]
    fn only_the_save_that_unsettles_an_app_adds_it_to_the_index() {
        let settled = compared();
        let failing = AppState {
            attempt: failed_attempt("it is malformed"),
            ..compared()
        };
        let unsynced_parent = AppState {
            hierarchy_role: HierarchyRole::Parent,
            caught_up: false,
            ..compared()
        };
        for unsettled in [&failing, &unsynced_parent] {
            assert!(unsettled.becomes_unsettled(Some(&settled)));
            assert!(!unsettled.becomes_unsettled(Some(unsettled)));
            assert!(!unsettled.becomes_unsettled(None));
            assert!(!settled.becomes_unsettled(Some(unsettled)));
        }
        assert!(!settled.becomes_unsettled(Some(&settled)));
    }
}
