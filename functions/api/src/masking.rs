//! Masking the secret parameters of the Applications and sets in a reply.

use coracle_core::{Json, spec::parameters::is_masked};
use coracle_store::StoreError;
use serde_json::Value;

use crate::{Api, error::ApiError};

/// Rejects a definition that has a masked value. Storing it would write the mask into the Secret.
pub(crate) fn refuse_masked(definition: &Value) -> Result<(), ApiError> {
    if !is_masked(definition) {
        return Ok(());
    }
    let error = format!(
        "{} {}: it has a masked value (`********`); put the real value back, or take the definition from an \
         administrator's `coracle export`",
        definition.text("/kind"),
        definition.text("/metadata/name"),
    );
    Err(ApiError::invalid(&[error]))
}

impl Api {
    /// Masks each object that is an Application or a set. The objects may come from a parent app's manifests or diffs.
    pub(crate) async fn mask_definitions(&self, objects: Vec<&mut Value>) -> Result<(), StoreError> {
        let shown = objects.iter().map(|object| &**object).collect();
        let masker = Box::pin(self.store.masker_for(shown, &self.settings)).await?;
        for object in objects {
            masker.mask(object);
        }
        Ok(())
    }

    /// Masks a command's answer, which is a list of manifests, a diff, or a value that contains no objects.
    pub(crate) async fn mask_answer(&self, answer: &mut Value) -> Result<(), StoreError> {
        let objects = match answer {
            Value::Array(manifests) => manifests.iter_mut().collect(),
            diff => diff
                .list_mut("/items")
                .filter_map(Value::as_object_mut)
                .flat_map(|sides| sides.values_mut())
                .collect(),
        };
        self.mask_definitions(objects).await
    }
}
