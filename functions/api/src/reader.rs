//! Gathering the records that an app's status is made from.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{
    records::{AppDefinition, AppState, Attempt, Lookup, Pause, Quiet},
    view::{self, Evidence},
};
use coracle_protocol::{Application, ClusterKey, Fault, RepoKey, Subject, Timestamp};
use coracle_store::{Store, StoreError, slots};
use futures_util::future::try_join_all;

use crate::Api;

/// As in Argo CD.
const DEFAULT_HISTORY: usize = 10;
const LONGEST_HISTORY: usize = 100;

/// An app's definition and state, read together.
pub(crate) struct Loaded {
    pub(crate) definition: AppDefinition,
    pub(crate) state: AppState,
    pause: Option<Pause>,
}

impl Loaded {
    pub(crate) async fn new(store: &Store, definition: AppDefinition) -> Result<Self, StoreError> {
        let (state, pause) = (slots::app_states().slot(&definition.name), slots::pauses().slot(&definition.name));
        match futures_util::try_join!(store.value(&state), store.value(&pause)) {
            Ok((state, pause)) => Ok(Self { definition, state: state.unwrap_or_default(), pause }),
            Err(error) => Self::unreadable(definition, error),
        }
    }

    /// A record that will never be readable makes its own app Unknown, and fails no list.
    fn unreadable(definition: AppDefinition, error: StoreError) -> Result<Self, StoreError> {
        if !matches!(error, StoreError::Unreadable { .. } | StoreError::NewerFormat(_)) {
            return Err(error);
        }
        let (at, failure) = (Timestamp::default(), Some(Fault::lasting(error).into()));
        let attempt = Some(Attempt { definition: definition.digest(), at, failure, setbacks: 0 });
        Ok(Self { definition, state: AppState { attempt, ..AppState::default() }, pause: None })
    }
}

/// The last rounds of some apps' repositories and clusters, each read once.
pub(crate) struct Rounds {
    repositories: BTreeMap<RepoKey, Vec<Lookup>>,
    clusters: BTreeMap<ClusterKey, (Timestamp, Result<Quiet, Fault>)>,
}

impl Rounds {
    pub(crate) async fn of(store: &Store, apps: &[Loaded]) -> Result<Self, StoreError> {
        let states = || apps.iter().map(|app| &app.state);
        let repositories: BTreeSet<_> =
            states().filter_map(|state| Some(state.lookup.as_ref()?.resolution.url.key())).collect();
        let clusters: BTreeSet<_> = states().filter_map(|state| Some(state.compared()?.cluster.clone())).collect();
        let repositories = repositories
            .into_iter()
            .map(|key| async move { store.repository_round(&key).await.map(|round| (key, round)) });
        let clusters = clusters.into_iter().map(|key| async move {
            let Some(round) = store.value(&slots::cluster_states().slot(&key)).await? else { return Ok(None) };
            let quiet = match round.quiet {
                Ok(blob) => Ok(store.blob(&Subject::Cluster(key.clone()), &blob).await?),
                Err(fault) => Err(fault),
            };
            Ok(Some((key, (round.checked_at, quiet))))
        });
        let (repositories, clusters) = futures_util::try_join!(try_join_all(repositories), try_join_all(clusters))?;
        Ok(Self {
            repositories: repositories.into_iter().collect(),
            clusters: clusters.into_iter().flatten().collect(),
        })
    }

    pub(crate) fn evidence<'a>(&'a self, Loaded { definition, state, pause }: &'a Loaded) -> Evidence<'a> {
        let repository = state.lookup.as_ref().and_then(|own| self.repositories.get(&own.resolution.url.key()));
        let cluster = state.compared().and_then(|comparison| {
            let (at, quiet) = self.clusters.get(&comparison.cluster)?;
            let until = |quiet: &Quiet| {
                let unmoved =
                    quiet.get(&definition.name).filter(|unmoved| unmoved.checksum == comparison.seen.checksum);
                unmoved.map(|unmoved| unmoved.until.unwrap_or(*at))
            };
            Some((*at, quiet.as_ref().map(until)))
        });
        let (pause, repository) = (pause.as_ref(), repository.map_or(&[][..], Vec::as_slice));
        Evidence { definition, state, pause, repository, cluster, resources: &[], tasks: &[], history: &[] }
    }
}

impl Api {
    /// With `brief`, the lists of objects, results and history are left empty, and nothing more is read.
    pub(crate) async fn application(
        &self,
        app: &Loaded,
        rounds: &Rounds,
        brief: bool,
    ) -> Result<Application, StoreError> {
        let evidence = rounds.evidence(app);
        if brief {
            return Ok(view::application(&evidence, &self.settings, self.clock.now()));
        }
        let (Loaded { definition, state, .. }, store) = (app, &self.store);
        let (owner, history) = (Subject::App(definition.name.clone()), slots::history(&definition.name));
        let wanted = definition.manifest.pointer("/spec/revisionHistoryLimit").and_then(serde_json::Value::as_u64);
        let limit = wanted.map_or(DEFAULT_HISTORY, |wanted| usize::try_from(wanted).unwrap_or(usize::MAX));
        let lists = futures_util::try_join!(
            store.blob_or_default(&owner, state.comparison.as_ref().map(|comparison| &comparison.resources)),
            store.blob_or_default(&owner, state.operation.as_ref().and_then(|operation| operation.tasks.as_ref())),
            store.page(&history, None, limit.min(LONGEST_HISTORY)),
        );
        let (resources, tasks, history) = match lists {
            Ok(lists) => lists,
            Err(error) => {
                let app = Loaded::unreadable(definition.clone(), error)?;
                return Ok(view::application(&rounds.evidence(&app), &self.settings, self.clock.now()));
            }
        };
        let history: Vec<_> = history.into_iter().rev().map(|entry| entry.value).collect();
        let evidence = Evidence { resources: &resources, tasks: &tasks, history: &history, ..evidence };
        Ok(view::application(&evidence, &self.settings, self.clock.now()))
    }
}
