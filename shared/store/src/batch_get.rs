//! Reading items of different types with one `BatchGetItem`. It is billed as separate reads are, and takes less
//! processor time. Like separate reads, it may see only a part of a concurrent transaction.

use coracle_protocol::AppName;
use serde::de::DeserializeOwned;

use crate::{
    Store, StoreError, Stored,
    codec::{Item, text_of},
    keys::{self, ItemKey, RawKey},
    read::decode,
};

type Three<A, B, C> = (Option<Stored<A>>, Option<Stored<B>>, Option<Stored<C>>);

/// What shows whether an app has been changed. An item that does not exist has no version.
pub struct AppVersions {
    pub definition: Option<String>,
    pub state: Option<String>,
    pub is_paused: bool,
}

fn has_key(item: &Item, key: &RawKey) -> bool {
    text_of(item, "pk") == key.pk && text_of(item, "sk") == key.sk
}

fn version_of(item: &Item) -> String {
    text_of(item, "version").to_owned()
}

impl Store {
    /// The three keys must differ.
    pub async fn get_three<A: DeserializeOwned, B: DeserializeOwned, C: DeserializeOwned>(
        &self,
        first: &ItemKey<A>,
        second: &ItemKey<B>,
        third: &ItemKey<C>,
    ) -> Result<Three<A, B, C>, StoreError> {
        let [first, second, third] = self.get_each([&first.raw, &second.raw, &third.raw]).await?;
        Ok((
            first.as_ref().map(decode).transpose()?,
            second.as_ref().map(decode).transpose()?,
            third.as_ref().map(decode).transpose()?,
        ))
    }

    pub async fn app_versions(&self, app: &AppName) -> Result<AppVersions, StoreError> {
        let definition = keys::apps().item(app).raw;
        let pause = keys::pauses().item(app).raw;
        let state = keys::app_states().item(app).raw;
        let [definition, pause, state] = self.get_each([&definition, &pause, &state]).await?;
        Ok(AppVersions {
            definition: definition.as_ref().map(version_of),
            state: state.as_ref().map(version_of),
            is_paused: pause.is_some(),
        })
    }

    /// Returns the items in the order of `keys`. An item that is still at its format 3 key is moved first.
    async fn get_each(&self, keys: [&RawKey; 3]) -> Result<[Option<Item>; 3], StoreError> {
        let batch = keys.map(RawKey::clone);
        let mut found = Box::pin(self.get_batch(&batch)).await?;
        let mut items = keys.map(|key| {
            let index = found.iter().position(|item| has_key(item, key))?;
            Some(found.swap_remove(index))
        });
        for (key, item) in batch.iter().zip(&mut items) {
            if item.is_none() && Box::pin(self.migrate_item(key)).await? {
                *item = Box::pin(self.get_item_at(key, true)).await?;
            }
        }
        Ok(items)
    }
}
