//! A reply from a server that may be newer than this CLI.

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

/// It is serialised as the server sent it, so `-o json` also prints the fields that `T` does not have.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Reply<T> {
    #[serde(skip)]
    pub(crate) value: T,
    pub(crate) json: Value,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Reply<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        let value = T::deserialize(&json).map_err(D::Error::custom)?;
        Ok(Self { value, json })
    }
}
