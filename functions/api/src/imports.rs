//! Decides what a repeated import leaves alone: what was deleted in either tool, and what Coracle has taken over.

use std::collections::BTreeMap;

use coracle_core::{
    apply::{AnyDefinition, Definition},
    k8s::kind::Kind,
    spec::{AppDefinition, Deletion, Handover},
};
use coracle_protocol::{AppName, api::ArgoCdListing};
use coracle_store::{StoreError, keys};

use crate::Api;

impl Api {
    /// Returns a notice if an earlier import stored this app or set, and it has been deleted from Coracle since.
    pub(crate) async fn deleted_since_import(&self, definition: &Definition) -> Result<Option<String>, StoreError> {
        let (kind, name, handover) = match definition {
            Definition::App(app) => (Kind::App, &app.name, &app.import_options.handover),
            Definition::Set(set) => (Kind::Set, &set.name, &set.handover),
            _ => return Ok(None),
        };
        let Some(handover) = handover.as_ref().filter(|handover| !handover.undelete) else {
            return Ok(None);
        };
        let stored = self.store.value(&keys::definitions(kind).item(name)).await?;
        let is_deleted = stored.is_none_or(|stored| stored.deletion.is_some())
            && self
                .store
                .get(&keys::imported_uids().item(&handover.uid))
                .await?
                .is_some();
        Ok(is_deleted.then(|| {
            format!(
                "{} {name}: it was deleted after an earlier import, so it is left out; `--undelete` imports it again",
                kind.name()
            )
        }))
    }

    /// Returns the deletions, each with a notice, of the apps and sets that Argo CD no longer has and that Coracle has
    /// not taken over.
    pub(crate) async fn deleted_in_argo_cd(
        &self,
        listing: &ArgoCdListing,
        by: &str,
    ) -> Result<Vec<(AnyDefinition, String)>, StoreError> {
        let mut deletions = Vec::new();
        for kind in [Kind::Set, Kind::App] {
            for old in self.store.values(&keys::definitions(kind)).await? {
                let is_gone = old.provenance.handover.as_ref().is_some_and(|handover| {
                    !listing.installation.is_empty()
                        && handover.installation == listing.installation
                        && !listing.uids.contains(&handover.uid)
                });
                if !is_gone || old.deletion.is_some() || self.has_taken_over(kind, &old.name).await? {
                    continue;
                }
                let notice = format!(
                    "{} {}: Argo CD no longer has it, so it is removed; no object is deleted",
                    kind.name(),
                    old.name
                );
                let deletion = Some(Deletion {
                    automatic: false,
                    cascade: false,
                    by: by.to_owned(),
                    at: self.clock.now(),
                });
                let deleted = AppDefinition { deletion, ..old };
                let define = if kind == Kind::Set {
                    AnyDefinition::Set
                } else {
                    AnyDefinition::App
                };
                deletions.push((define(deleted), notice));
            }
        }
        Ok(deletions)
    }

    pub(crate) async fn is_back_in_argo_cd(&self, handover: Option<&Handover>) -> Result<bool, StoreError> {
        let Some(handover) = handover else { return Ok(false) };
        let pauses = self.store.list(&keys::pauses()).await?;
        let paused_at: BTreeMap<_, _> = pauses.into_iter().map(|pause| (pause.key, pause.value.at)).collect();
        Ok(handover.is_back_in_argo_cd(|app| paused_at.get(app).copied()))
    }

    async fn has_taken_over(&self, kind: Kind, name: &AppName) -> Result<bool, StoreError> {
        if kind == Kind::Set {
            let state = self.store.value(&keys::set_states().item(name)).await?;
            return Ok(state.is_some_and(|state| state.resumed));
        }
        let pause = self.store.value(&keys::pauses().item(name)).await?;
        Ok(pause.is_none_or(|pause| !pause.imported))
    }
}
