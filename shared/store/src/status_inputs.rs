//! Gathering the records that an app's status is made from.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{
    app::{AppState, Attempt, Undelivered, view::StatusInputs},
    appset::{SetState, SetStatusInputs},
    diff::UnchangedApps,
    revision::commit_log::{CommitLogs, Until},
    spec::{AppDefinition, Pause, parameters::Masker},
};
use coracle_protocol::{AppName, ClusterKey, Fault, RepoKey, Settings, Subject, Timestamp};
use futures_util::{StreamExt as _, TryStreamExt as _, future::try_join_all, stream};

use crate::{Store, StoreError, Stored, keys, read::FAN_OUT};

pub struct AppWithState {
    pub definition: AppDefinition,
    pub state: AppState,
    pub pause: Option<Pause>,
}

/// A set's definition and state, with the commit logs of its repositories.
pub struct SetWithState {
    pub definition: AppDefinition,
    pub state: SetState,
    pub repositories: CommitLogs,
}

impl SetWithState {
    pub async fn new(store: &Store, definition: AppDefinition) -> Result<Self, StoreError> {
        let mut state = store
            .value(&keys::set_states().item(&definition.name))
            .await?
            .unwrap_or_default();
        let repositories = store
            .commit_logs(state.refs.iter().map(|own| own.resolution.repository()).collect())
            .await?;
        state.fast_forward(&repositories, Until::Latest);
        Ok(Self {
            definition,
            state,
            repositories,
        })
    }

    pub fn status_inputs(&self) -> SetStatusInputs<'_> {
        SetStatusInputs {
            definition: &self.definition,
            state: &self.state,
            repositories: &self.repositories,
        }
    }
}

impl AppWithState {
    pub fn masker(apps: &[Self], settings: &Settings) -> Masker {
        Masker::new(
            apps.iter()
                .map(|app| (&app.definition, &app.state.parameters, app.state.snapshot.is_some())),
            settings,
        )
    }

    pub async fn new(store: &Store, definition: AppDefinition) -> Result<Self, StoreError> {
        let state = keys::app_states().item(&definition.name);
        let pause = keys::pauses().item(&definition.name);
        match futures_util::try_join!(store.value(&state), store.value(&pause)) {
            Ok((state, pause)) => Ok(Self {
                definition,
                state: state.unwrap_or_default(),
                pause,
            }),
            Err(error) => Self::unreadable(definition, error),
        }
    }

    /// Reads the whole fleet, so it is only for work that concerns every app.
    pub async fn all(store: &Store) -> Result<Vec<Self>, StoreError> {
        // The states are read first, so that the definitions include every child of a parent that has finished its
        // sync.
        let states = store.list(&keys::app_states()).await;
        let definitions = store.values(&keys::apps()).await?;
        let by_name = |state: Stored<AppState>| Some((state.key.parse().ok()?, state));
        let states = states.map(|states| states.into_iter().filter_map(by_name).collect());
        Self::with_states(store, definitions, states).await
    }

    /// Reads the apps with these names, in order of name, and leaves out those that do not exist.
    pub async fn named<'a>(
        store: &Store,
        names: impl IntoIterator<Item = &'a AppName>,
    ) -> Result<Vec<Self>, StoreError> {
        let definitions = store.get_many(&keys::apps(), names).await?;
        Self::many(store, definitions.into_values().map(|one| one.value).collect()).await
    }

    /// Reads the state of many apps, and keeps their order.
    pub async fn many(store: &Store, definitions: Vec<AppDefinition>) -> Result<Vec<Self>, StoreError> {
        let names: Vec<_> = definitions.iter().map(|definition| &definition.name).collect();
        let states = store.get_many(&keys::app_states(), names).await;
        Self::with_states(store, definitions, states).await
    }

    /// If any state is unreadable, each app is read separately, so that only that app is Unknown.
    pub(crate) async fn with_states(
        store: &Store,
        definitions: Vec<AppDefinition>,
        states: Result<BTreeMap<AppName, Stored<AppState>>, StoreError>,
    ) -> Result<Vec<Self>, StoreError> {
        let mut states = match states {
            _ if definitions.is_empty() => return Ok(Vec::new()),
            Err(error) if error.is_permanently_unreadable() => {
                let reads = stream::iter(definitions).map(|definition| Self::new(store, definition));
                return reads.buffered(FAN_OUT).try_collect().await;
            }
            states => states?,
        };
        let names = definitions.iter().map(|definition| &definition.name).collect();
        let mut pauses = Box::pin(store.get_range(&keys::pauses(), names)).await?;
        let apps = definitions.into_iter().map(|definition| Self {
            state: states
                .remove(&definition.name)
                .map(|state| state.value)
                .unwrap_or_default(),
            pause: pauses.remove(&definition.name).map(|pause| pause.value),
            definition,
        });
        Ok(apps.collect())
    }

    /// Turns a permanently unreadable record into an Unknown app, so that it does not fail a whole list.
    pub fn unreadable(definition: AppDefinition, error: StoreError) -> Result<Self, StoreError> {
        if !error.is_permanently_unreadable() {
            return Err(error);
        }
        let attempt = Some(Attempt {
            definition: definition.digest(),
            at: Timestamp::default(),
            failure: Some(Fault::permanent(error).into()),
            consecutive_failures: 0,
        });
        Ok(Self {
            definition,
            state: AppState {
                attempt,
                ..AppState::default()
            },
            pause: None,
        })
    }
}

fn followed_repositories(apps: &[AppWithState]) -> BTreeSet<RepoKey> {
    let followed = apps.iter().flat_map(|app| app.state.followed());
    followed.map(|own| own.resolution.repository()).collect()
}

/// The last polls and drift checks of some apps' repositories and clusters, each read once.
pub struct LatestChecks {
    repositories: CommitLogs,
    clusters: BTreeMap<ClusterKey, (Timestamp, Result<UnchangedApps, Fault>)>,
    undelivered: Vec<Undelivered>,
}

impl LatestChecks {
    /// Also [fast-forwards](AppState::fast_forward) each app over the commits that it was not woken for, unless it has an
    /// ancestor that has yet to apply them.
    pub async fn of(store: &Store, apps: &mut [AppWithState]) -> Result<Self, StoreError> {
        let checks = Self::read(store, apps).await?;
        Box::pin(store.fast_forward(apps, &checks.repositories)).await?;
        Ok(checks)
    }

    /// Like [`Self::of`], for the apps' own parent or ApplicationSet. It is applying their definitions, and must not wait for
    /// itself.
    pub async fn for_owner(store: &Store, apps: &mut [AppWithState]) -> Result<Self, StoreError> {
        let checks = Self::read(store, apps).await?;
        for app in apps {
            app.state.fast_forward(&checks.repositories, Until::Latest);
        }
        Ok(checks)
    }

    /// Like [`Self::of`], without the drift checks, whose results grow with their clusters.
    pub async fn polls_only(store: &Store, apps: &mut [AppWithState]) -> Result<Self, StoreError> {
        let repositories = store.commit_logs(followed_repositories(apps)).await?;
        Box::pin(store.fast_forward(apps, &repositories)).await?;
        Ok(Self {
            repositories,
            clusters: BTreeMap::new(),
            undelivered: Vec::new(),
        })
    }

    async fn read(store: &Store, apps: &[AppWithState]) -> Result<Self, StoreError> {
        let repositories = followed_repositories(apps);
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for app in apps {
            if let Some(comparison) = app.state.compared() {
                let names = clusters.entry(comparison.cluster.clone()).or_default();
                names.push(&app.definition.name);
            }
        }
        let clusters: Vec<_> = clusters
            .into_iter()
            .map(|(key, names)| async move {
                let Some(drift_check) = store.value(&keys::cluster_states().item(&key)).await? else {
                    return Ok(None);
                };
                let cluster = Subject::Cluster(key.clone());
                let unchanged = store.unchanged_apps(&cluster, &drift_check, &names).await?;
                let unchanged = drift_check.unchanged.map(|_| unchanged);
                Ok(Some((key, (drift_check.checked_at, unchanged))))
            })
            .collect();
        let (repositories, clusters) =
            futures_util::try_join!(store.commit_logs(repositories), try_join_all(clusters))?;

        Ok(Self {
            repositories,
            clusters: clusters.into_iter().flatten().collect(),
            undelivered: Vec::new(),
        })
    }

    /// Like [`Self::of`], but also loads the warnings about undelivered reports, which are only for display.
    pub async fn to_show(store: &Store, apps: &mut [AppWithState]) -> Result<Self, StoreError> {
        let partition = keys::undelivered();
        let (undelivered, unserved) =
            futures_util::try_join!(store.values(&partition), Box::pin(store.unserved(apps)))?;
        let checks = Self::of(store, apps).await?;
        Ok(Self {
            undelivered: undelivered.into_iter().chain(unserved).collect(),
            ..checks
        })
    }

    pub fn status_inputs<'a>(
        &'a self,
        AppWithState {
            definition,
            state,
            pause,
        }: &'a AppWithState,
    ) -> StatusInputs<'a> {
        let cluster = state.compared().and_then(|comparison| {
            let (at, unchanged) = self.clusters.get(&comparison.cluster)?;
            let until = |unchanged: &UnchangedApps| {
                let entry = unchanged
                    .get(&definition.name)
                    .filter(|entry| entry.checksum == comparison.seen.checksum);
                entry.map(|entry| entry.until.unwrap_or(*at))
            };
            Some((*at, unchanged.as_ref().map(until)))
        });
        StatusInputs {
            definition,
            state,
            pause: pause.as_ref(),
            repositories: &self.repositories,
            cluster,
            resources: &[],
            tasks: &[],
            history: &[],
            undelivered: &self.undelivered,
        }
    }
}
