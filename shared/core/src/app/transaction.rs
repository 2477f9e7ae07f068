//! Keeps the save of an app within the number of actions that one DynamoDB transaction may have.
//!
//! Everything but the app's requests fits even at its worst. So a step takes only the requests that there is room for,
//! and leaves the others in the inbox.

use std::collections::BTreeSet;

use coracle_protocol::RepoKey;

use super::AppState;

const MAX_ACTIONS: usize = 100;
/// The most actions for the lease, the state and the change log (3), the index of wanted objects (18), the cluster
/// subscription (3), commit statuses (8), the event batch (1), the history (1) and the change for a rollout (1).
const RESERVED_ACTIONS: usize = 35;
/// A request leaves the inbox, and gets its answer in this save or when its operation ends.
const ACTIONS_PER_REQUEST: usize = 2;

fn repositories(state: &AppState) -> BTreeSet<RepoKey> {
    state.followed().map(|own| own.resolution.repository()).collect()
}

impl AppState {
    /// Whether the save that replaces `saved` with this state can take one more request, beside its `pending` writes.
    pub fn has_room_for_request(&self, saved: Option<&Self>, pending: usize) -> bool {
        self.most_actions(saved) + pending + ACTIONS_PER_REQUEST <= MAX_ACTIONS
    }

    fn most_actions(&self, saved: Option<&Self>) -> usize {
        let followed = repositories(self);
        let before = saved.map(repositories).unwrap_or_default();
        // A followed repository may get a new subscription and a request to poll. A dropped one loses its subscription.
        let subscriptions = followed.len() * 2 + before.difference(&followed).count();
        let answers = self.running().map_or(0, |operation| operation.commands.len());
        // The entry in the index of unsettled apps takes an action only while the definition is unchanged. One of the
        // repositories then stays, so the largest save is no larger.
        let entry = usize::from(self.may_lack_entry(saved));
        RESERVED_ACTIONS + subscriptions + answers + entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{operation, resolved},
        spec::MAX_FOLLOWED_REPOSITORIES,
        sync::{MAX_JOINED, Operation},
    };

    /// Returns an app that follows this many repositories on the host, and whose operation has all the commands it can.
    fn busy(host: &str, repositories: usize) -> AppState {
        let follow = |number: usize| {
            let mut own = resolved(0, '1');
            own.resolution.reference.url = format!("https://{host}.example.test/repo-{number}").parse().unwrap();
            own
        };
        AppState {
            refs: (0..repositories).map(follow).collect(),
            operation: Some(Operation {
                commands: vec![String::new(); MAX_JOINED],
                ..operation()
            }),
            ..AppState::default()
        }
    }

    #[test]
    fn a_usual_app_has_room_for_twenty_requests() {
        let state = busy("git", 2);
        assert!(state.has_room_for_request(Some(&state), 19 * ACTIONS_PER_REQUEST));
    }

    #[test]
    fn the_largest_save_fits_without_requests_and_the_next_one_has_room() {
        let [old, new] = ["old", "new"].map(|host| busy(host, MAX_FOLLOWED_REPOSITORIES));
        // The one pending write deletes the objects that an import listed.
        assert!(new.most_actions(Some(&old)) < MAX_ACTIONS);
        assert!(!new.has_room_for_request(Some(&old), 1));
        assert!(new.has_room_for_request(Some(&new), 1));
    }
}
