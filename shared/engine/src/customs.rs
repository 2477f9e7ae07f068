//! What `argocd-cm` and the stored health scripts say, as one step sees it.

use coracle_core::{config::Config, records::ConfigData};
use coracle_protocol::{Fault, ScriptLibrary};
use coracle_store::{Store, StoreError, Stored, slots};

use crate::access::table_fault;

#[derive(Default)]
pub(crate) struct Customs {
    pub(crate) config: Config,
    pub(crate) library: ScriptLibrary,
    pub(crate) version: String,
}

type Items = (Option<Stored<ConfigData>>, Option<Stored<ScriptLibrary>>);

async fn items(store: &Store) -> Result<Items, StoreError> {
    let (config, scripts) = (slots::config(), slots::scripts());
    futures_util::try_join!(store.get(&config), store.get(&scripts))
}

fn version((config, scripts): &Items) -> String {
    config.iter().map(|item| &*item.version).chain(scripts.iter().map(|item| &*item.version)).collect()
}

impl Customs {
    pub(crate) async fn load(store: &Store) -> Result<Self, Fault> {
        let items = items(store).await.map_err(table_fault)?;
        let (version, (data, library)) = (version(&items), items);
        let config = Config::read(&data.map(|item| item.value).unwrap_or_default(), &mut Vec::new());
        let config = config.map_err(|errors| Fault::lasting(errors.join("; ")).context("`argocd-cm`"))?;
        Ok(Self { config, library: library.map(|item| item.value).unwrap_or_default(), version })
    }

    pub(crate) async fn version(store: &Store) -> Result<String, StoreError> {
        Ok(version(&items(store).await?))
    }
}
