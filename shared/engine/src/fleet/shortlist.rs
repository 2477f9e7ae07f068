//! Names the apps that may be possible owners, without reading any app's definition or state.

use std::collections::BTreeSet;

use coracle_core::fleet::possible_owners::PrunerView;
use coracle_protocol::{AppName, Subject};
use coracle_store::{StoreError, keys};

use super::changed_files::ChangedFiles;
use crate::step::Step;

pub(super) struct Shortlist {
    pub(super) apps: BTreeSet<AppName>,
    /// How many subscriptions the change's repositories have.
    pub(super) subscribers: usize,
}

impl Shortlist {
    /// Lists the unsettled apps, and the settled ones that have yet to render the change. The list is complete only if
    /// no definition is written meanwhile.
    pub(super) async fn read(
        step: &Step<'_>,
        view: &PrunerView,
        changed_files: &mut ChangedFiles,
    ) -> Result<Self, StoreError> {
        let store = step.store;
        // One save can change both a subscription and the index, so the index is read before and after. This read finds
        // an app that is about to settle at an old commit.
        let mut apps = Box::pin(store.unsettled_apps()).await?;
        let commit_logs = Box::pin(store.commit_logs(view.repositories())).await?;
        let mut subscribers = 0;
        for repository in view.repositories() {
            let subscriptions = Box::pin(store.subscriptions(&repository)).await?;
            subscribers += subscriptions.len();
            for subscription in subscriptions {
                if let Some(Subject::App(name)) = keys::subject_of(&subscription.key)
                    && let Some(relevance) = view.relevance_to_settled(&subscription.value, &commit_logs)
                    && changed_files.is_affected(step, &relevance).await
                {
                    apps.insert(name);
                }
            }
        }
        // This read finds an app that has just moved to the new commit and become unsettled there.
        apps.extend(Box::pin(store.unsettled_apps()).await?);
        Ok(Self { apps, subscribers })
    }
}
