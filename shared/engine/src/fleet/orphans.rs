//! Lists the metadata of the objects in an app's namespace, to find those that belong to no app.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::app::orphans::{OrphanRules, TopLevelObject};
use coracle_protocol::{ApiResource, AppName, Fault, ObjectKey};
use coracle_store::keys;
use futures_util::{FutureExt as _, StreamExt as _, stream};

use crate::{
    connect::{ControlConfig, Session},
    step::{FAN_OUT, Step},
};

/// This is low so that other apps' requests to the cluster do not wait.
const AT_ONCE: usize = 4;
const MAX_PAGES_PER_KIND: usize = 4;
const MAX_ORPHANS: usize = 1000;
const MAX_APP_READS: usize = 100;
const MAX_NOTICES: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Orphans {
    pub(crate) keys: Vec<ObjectKey>,
    /// What could not be read, or did not fit.
    pub(crate) notices: Vec<String>,
}

/// `own` holds the objects of the app. A kind that cannot be listed is left out, with a notice.
pub(crate) async fn find(
    step: &Step<'_>,
    session: &Session,
    control: &ControlConfig,
    namespace: &str,
    own: &BTreeSet<ObjectKey>,
) -> Orphans {
    let mut orphans = Orphans::default();
    if namespace.is_empty() || !session.scope.covers(namespace) {
        return orphans;
    }
    let rules = OrphanRules {
        project: &control.project,
        config: &control.config,
        cluster_ref: &session.cluster_ref,
        namespace,
    };
    let lists: Vec<_> = rules
        .kinds(&session.discovery)
        .into_iter()
        .map(|resource| list(session, resource, namespace).boxed())
        .collect();
    let kinds = lists.len();
    let late = tokio::time::sleep(TIMEOUT.min(step.time_left() / 2));
    let lists: Vec<_> = stream::iter(lists)
        .buffer_unordered(AT_ONCE)
        .take_until(late)
        .collect()
        .await;
    if lists.len() < kinds {
        let unread = kinds - lists.len();
        orphans.notices.push(format!(
            "{unread} kinds were not searched for orphaned resources in time"
        ));
    }
    let mut objects = Vec::new();
    for (listed, notice) in lists {
        objects.extend(listed);
        orphans.notices.extend(notice);
    }
    orphans.notices.truncate(MAX_NOTICES);

    let candidates = rules.candidates(objects, own);
    let deleted = deleted_apps(step, &candidates).await;
    orphans.keys = candidates
        .into_iter()
        .filter(|object| object.app.as_ref().is_none_or(|app| deleted.contains(app)))
        .map(|object| object.key)
        .collect();
    if orphans.keys.len() > MAX_ORPHANS {
        orphans.keys.truncate(MAX_ORPHANS);
        orphans
            .notices
            .push(format!("only the first {MAX_ORPHANS} orphaned resources are listed"));
    }
    orphans
}

/// Returns the top-level objects of one kind, and a notice if not all were read.
async fn list(session: &Session, resource: &ApiResource, namespace: &str) -> (Vec<TopLevelObject>, Option<String>) {
    let mut objects = Vec::new();
    let mut from = String::new();
    let mut fault = Fault::permanent("there are too many");
    for _ in 0..MAX_PAGES_PER_KIND {
        match session
            .cluster
            .inspect()
            .metadata_page(resource, namespace, &from)
            .await
        {
            Ok((page, next)) => {
                objects.extend(page.iter().filter_map(|live| TopLevelObject::of(resource, live)));
                if next.is_empty() {
                    return (objects, None);
                }
                from = next;
            }
            Err(error) => {
                fault = session.rejection(error, None).into_fault();
                break;
            }
        }
    }
    let notice = format!(
        "not every {} was searched for orphaned resources: {fault}",
        resource.kind
    );
    (objects, Some(notice))
}

/// Returns the apps that the objects name and that do not exist. An app that was not read is assumed to exist.
async fn deleted_apps(step: &Step<'_>, objects: &[TopLevelObject]) -> BTreeSet<AppName> {
    let named: BTreeSet<_> = objects.iter().filter_map(|object| object.app.clone()).collect();
    let reads: Vec<_> = named
        .into_iter()
        .take(MAX_APP_READS)
        .map(|app| if_deleted(step, app).boxed())
        .collect();
    let deleted: Vec<_> = stream::iter(reads).buffer_unordered(FAN_OUT).collect().await;
    deleted.into_iter().flatten().collect()
}

async fn if_deleted(step: &Step<'_>, app: AppName) -> Option<AppName> {
    let item_key = keys::apps().item(&app.clone().within(&step.settings.control_namespace));
    let is_deleted = matches!(step.store.get(&item_key).await, Ok(None));
    is_deleted.then_some(app)
}
