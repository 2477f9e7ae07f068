//! Encrypts every record again after the sealing key is rotated, so that the old key is no longer needed.

use std::collections::BTreeMap;

use coracle_core::{app::AppState, fleet::ResealPass, notify::StoredSecret, spec::ProxySettings};
use coracle_protocol::{Priority, Subject};
use coracle_store::{Keys, Store, StoreError, Stored, Write, keys, keys::Partition};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Engine, step::Step};

/// How many states one self-check lists.
const PAGE_STATES: usize = 1000;

/// Stores the digest key, encrypted with the sealing key in use. This must succeed before a new public key is
/// published, because until then a new worker uses the published key to tell which sealing key came first.
pub(crate) async fn keep_digest_key(store: &Store, keys: &Keys) -> Result<(), StoreError> {
    let item_key = keys::digest_key();
    let stored = store.get(&item_key).await?;
    let sealed = match stored.as_ref().map(|stored| stored.value.clone()) {
        None => keys.public().seal(&keys.digest_key())?,
        Some(mut sealed) => {
            if !keys.reseal(&mut sealed)? {
                return Ok(());
            }
            sealed
        }
    };
    store
        .write(vec![Write::put(&item_key, &sealed)?.if_unchanged(stored.as_ref())])
        .await
}

/// Encrypts the credentials again, and wakes the apps whose snapshots still need that. Returns how many records needed
/// the other key, and the pass over the apps if it is unfinished.
pub(crate) async fn run(engine: &Engine, keys: &Keys) -> Result<(usize, Option<ResealPass>), StoreError> {
    let store = &engine.store;
    let mut found = 0;
    for partition in [keys::repositories(), keys::templates()] {
        found += rewrite(store, &partition, |one| {
            let mut sealed = one.credential.iter_mut().chain(&mut one.username_from);
            let changed = reseal_proxy(one.proxy.as_mut(), keys)?;
            sealed.try_fold(changed, |changed, sealed| Ok(keys.reseal(sealed)? || changed))
        })
        .await?;
    }
    found += rewrite(store, &keys::clusters(), |one| {
        let changed = reseal_proxy(one.proxy.as_mut(), keys)?;
        Ok(one.access.as_mut().map_or(Ok(false), |it| keys.reseal(it))? || changed)
    })
    .await?;
    found += rewrite(store, &keys::notification_settings(), |settings| {
        settings
            .values
            .values_mut()
            .try_fold(false, |changed, value| match value {
                StoredSecret::Sealed(sealed) => Ok(keys.reseal(sealed)? || changed),
                StoredSecret::Managed(_) | StoredSecret::Omitted => Ok(changed),
            })
    })
    .await?;

    let Examined {
        mut states,
        found_earlier,
        end,
    } = Box::pin(states_to_examine(store, keys)).await?;
    states.retain(|one| needs_resealing(&one.value, keys));
    let in_pass = found_earlier + states.len();
    engine
        .wake(
            Priority::Scheduled,
            states.iter().filter_map(|one| one.key.parse().ok()).map(Subject::App),
        )
        .await;
    Ok((found + in_pass, end.map(|after| ResealPass { after, found: in_pass })))
}

#[derive(Default)]
struct Examined {
    states: Vec<Stored<AppState>>,
    /// How many states needed the other key earlier in this pass.
    found_earlier: usize,
    /// The last app of the page, if another page may follow.
    end: Option<String>,
}

/// Each self-check reads the next page of a pass, and the apps that were written since the last one, because a worker
/// may still have had the other key. Secrets Manager keeps the previous key indefinitely, so every later self-check
/// gets here. Once a whole pass has found nothing that needs that key, only the written apps are read.
async fn states_to_examine(store: &Store, keys: &Keys) -> Result<Examined, StoreError> {
    let public_key = keys.public().encode();
    // An unreadable record must not stop the self-check that replaces it.
    let last_check = store.value(&keys::self_check()).await.ok().flatten();
    let last_check = last_check.filter(|check| {
        let is_same_key = check.public_key.as_ref().is_ok_and(|own| *own == public_key);
        check.has_resealed_for(&public_key) || (is_same_key && check.reseal_pass.is_some())
    });
    let mut examined = Examined::default();
    let mut start = None;
    if let Some(last_check) = last_check
        && let Some(changed) = store.apps_changed_since(last_check.checked_at).await?
    {
        let states = store.get_many(&keys::app_states(), &changed).await?;
        examined.states.extend(states.into_values());
        let Some(pass) = last_check.reseal_pass else {
            return Ok(examined);
        };
        examined.found_earlier = pass.found;
        start = Some(pass.after);
    }
    let page = store.page(&keys::app_states(), start.as_deref(), PAGE_STATES).await?;
    examined.end = page
        .last()
        .filter(|_| page.len() == PAGE_STATES)
        .map(|one| one.key.clone());
    examined
        .states
        .retain(|one| page.binary_search_by(|listed| listed.key.cmp(&one.key)).is_err());
    examined.states.extend(page);
    Ok(examined)
}

fn reseal_proxy(proxy: Option<&mut ProxySettings>, keys: &Keys) -> Result<bool, StoreError> {
    let sealed = proxy.and_then(ProxySettings::sealed_mut);
    sealed.map_or(Ok(false), |sealed| keys.reseal(sealed))
}

/// Writes back each record that `change` modifies, unless another writer has replaced it. Returns how many it modified.
async fn rewrite<K: ?Sized, T: Serialize + DeserializeOwned>(
    store: &Store,
    partition: &Partition<K, T>,
    change: impl Fn(&mut T) -> Result<bool, StoreError>,
) -> Result<usize, StoreError> {
    let mut changed = 0;
    for mut one in store.list(partition).await? {
        if change(&mut one.value)? {
            changed += 1;
            let write = Write::put(&partition.stored(&one.key), &one.value)?.if_unchanged(Some(&one));
            store.write(vec![write]).await.or_else(StoreError::ignore_conflict)?;
        }
    }
    Ok(changed)
}

fn needs_resealing(state: &AppState, keys: &Keys) -> bool {
    keys.is_rotated() && state.sealed_for.as_ref() != Some(&keys.public().encode())
}

impl Step<'_> {
    /// Encrypts an app's snapshots again. The app's own step does this, because only the lease holder may change its
    /// state.
    pub(crate) async fn reseal(&self, state: &mut AppState) -> Result<(), StoreError> {
        let Some(keys) = self.keys.ok().filter(|keys| needs_resealing(state, keys)) else {
            return Ok(());
        };
        let mut copies = BTreeMap::new();
        for blob in state.snapshots_mut() {
            if !copies.contains_key(&blob.checksum) {
                let copy = match self.store.resealed(self.subject, blob, keys).await {
                    Err(StoreError::Unreadable { .. }) => None,
                    copy => copy?,
                };
                copies.insert(blob.checksum.clone(), copy);
            }
            if let Some(Some(copy)) = copies.get(&blob.checksum) {
                *blob = copy.clone();
            }
        }
        state.sealed_for = Some(keys.public().encode());
        Ok(())
    }
}
