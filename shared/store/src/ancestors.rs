//! Reading the parent apps and ApplicationSets above a definition.

use std::{collections::BTreeMap, time::Duration};

use coracle_core::{
    app::AppState,
    diff::Resource,
    fleet::ancestors::{Ancestor, AncestorState, Ancestors, Defined, MAX_ANCESTORS, Parent},
    k8s::kind::Kind,
    revision::commit_log::{CommitLogs, Until},
    spec::{AppDefinition, owner},
};
use coracle_protocol::{AppName, Subject};

use crate::{AppWithState, Store, StoreError, keys, read::concurrently};

/// No step runs this long, so an owner whose last step began earlier is not writing definitions now.
const LONGEST_STEP: Duration = Duration::from_mins(3);

impl Store {
    /// Returns a definition's owner, that owner's owner, and so on. The list ends at a definition that manages itself.
    pub async fn owners(&self, kind: Kind, definition: &AppDefinition) -> Result<Vec<Defined>, StoreError> {
        let mut owners: Vec<Defined> = Vec::new();
        let mut next = owner::owner(definition);
        while let Some((owner_kind, name)) = next.filter(|_| owners.len() < MAX_ANCESTORS) {
            let is_listed = owners
                .iter()
                .any(|(kind, owner)| (*kind, &owner.name) == (owner_kind, &name));
            if is_listed || (owner_kind, &name) == (kind, &definition.name) {
                break;
            }
            let Some(owner) = self.value(&keys::definitions(owner_kind).item(&name)).await? else {
                break;
            };
            next = owner::owner(&owner);
            owners.push((owner_kind, owner));
        }
        Ok(owners)
    }

    /// Reads a definition's ancestors with their states. Each definition is read after its owner's state, so that it is
    /// at least as new as that state. The caller must do the same for its own `definition`.
    pub async fn ancestors(&self, kind: Kind, definition: &AppDefinition) -> Result<Ancestors, StoreError> {
        self.ancestors_of_siblings(kind, &[definition]).await
    }

    async fn ancestors_of_siblings(&self, kind: Kind, siblings: &[&AppDefinition]) -> Result<Ancestors, StoreError> {
        let mut owners = match siblings.first() {
            Some(first) => self.owners(kind, first).await?,
            None => Vec::new(),
        };
        let mut chain = Vec::new();
        while let Some((kind, mut definition)) = owners.pop() {
            if !chain.is_empty() {
                definition = self
                    .value(&keys::definitions(kind).item(&definition.name))
                    .await?
                    .unwrap_or(definition);
            }
            let children = owners
                .last()
                .map_or_else(|| siblings.to_vec(), |(_, child)| vec![child]);
            chain.push(Box::pin(self.ancestor(kind, definition, &children)).await?);
        }
        let followed = chain.iter().flat_map(Ancestor::followed);
        let repositories = followed.map(|own| own.resolution.repository()).collect();
        Ok(Ancestors::new(chain, self.commit_logs(repositories).await?))
    }

    async fn ancestor(
        &self,
        kind: Kind,
        definition: AppDefinition,
        children: &[&AppDefinition],
    ) -> Result<Ancestor, StoreError> {
        if kind == Kind::Set {
            let state = self.value(&keys::set_states().item(&definition.name)).await?;
            let state = AncestorState::Set(Box::new(state.unwrap_or_default()));
            return Ok(Ancestor { definition, state });
        }
        let AppWithState {
            definition,
            state,
            pause,
        } = AppWithState::new(self, definition).await?;
        let mut resources = Vec::new();
        if Parent::needs_resources(&state, children) {
            resources = self.resources_of_parent(&definition.name, &state).await?;
        }
        let state = AncestorState::Parent(Box::new(Parent::new(state, pause.is_some(), resources)));
        Ok(Ancestor { definition, state })
    }

    /// Returns the objects that a parent's last comparison found in the default cluster, where definitions are.
    pub async fn resources_of_parent(&self, parent: &AppName, state: &AppState) -> Result<Vec<Resource>, StoreError> {
        let comparison = state.comparison.as_ref().filter(|found| found.cluster.is_default());
        let resources = comparison.map(|found| &found.resources);
        self.blob_or_default(&Subject::App(parent.clone()), resources).await
    }

    /// Fast-forwards each app as far as its ancestors allow. The ancestors are read once for each owner.
    pub(crate) async fn fast_forward(
        &self,
        apps: &mut [AppWithState],
        commit_logs: &CommitLogs,
    ) -> Result<(), StoreError> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for app in apps.iter_mut().filter(|app| app.state.can_fast_forward(commit_logs)) {
            match owner::owner(&app.definition).and_then(|(kind, name)| kind.subject(&name)) {
                Some(owner) => by_owner.entry(owner).or_default().push(app),
                None => app.state.fast_forward(commit_logs, Until::Latest),
            }
        }
        let groups = by_owner
            .into_values()
            .map(|siblings| Box::pin(self.fast_forward_siblings(siblings, commit_logs)))
            .collect();
        concurrently(groups).await.map(drop)
    }

    async fn fast_forward_siblings(
        &self,
        siblings: Vec<&mut AppWithState>,
        commit_logs: &CommitLogs,
    ) -> Result<(), StoreError> {
        let definitions: Vec<_> = siblings.iter().map(|app| &app.definition).collect();
        let ancestors = match self.ancestors_of_siblings(Kind::App, &definitions).await {
            // The apps stay at their own commits, which is true whatever their ancestors have done.
            Err(error) if error.is_permanently_unreadable() => return Ok(()),
            ancestors => ancestors?,
        };
        let now = self.clock.now();
        // The definitions were read before their owner's state, so the owner may have replaced them since.
        let mut latest = BTreeMap::new();
        if ancestors
            .last_attempt_at()
            .is_some_and(|at| now.since(at) < LONGEST_STEP)
        {
            let names: Vec<_> = siblings.iter().map(|app| &app.definition.name).collect();
            latest = self.get_many(&keys::apps(), names).await?;
        }
        for AppWithState { definition, state, .. } in siblings {
            if let Some(stored) = latest.remove(&definition.name) {
                *definition = stored.value;
            }
            ancestors.fast_forward_child(definition, state, commit_logs, now);
        }
        Ok(())
    }
}
