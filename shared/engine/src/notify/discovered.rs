//! Imports the notification ConfigMap and Secret from the control namespace.

use coracle_core::{
    Json,
    notify::{Draft, MAP_NAME, NotificationSettings, SECRET_NAME},
    spec::Origin,
};
use coracle_store::{StoreError, Write, keys};
use serde_json::Value;

use crate::step::Step;

/// Returns the origin of a definition that is read from a Secret or a ConfigMap in the control namespace.
pub(crate) fn origin(object: &Value) -> Origin {
    Origin::Discovered {
        name: object.text("/metadata/name").to_owned(),
        version: format!(
            "{} {}",
            object.text("/metadata/uid"),
            object.text("/metadata/resourceVersion")
        ),
    }
}

/// Returns the writes that make the table match `objects`. Applied settings are left alone. If an object cannot be
/// parsed, its last readable version is kept.
pub(crate) async fn import(step: &Step<'_>, objects: &[Value]) -> Result<Vec<Write>, StoreError> {
    let mut writes = Vec::new();
    let Ok(keys) = step.keys else { return Ok(writes) };
    for name in [MAP_NAME, SECRET_NAME] {
        let item_key = keys::notification_settings().item(name);
        let (old, version) = step
            .store
            .get(&item_key)
            .await?
            .map(|old| (old.value, old.version))
            .unzip();
        let Some(object) = objects
            .iter()
            .find(|one| Draft::is_for(one) && one.text("/metadata/name") == name)
        else {
            let is_gone = old.is_some_and(|old| old.origin != Origin::Applied && !old.imported);
            writes.extend(is_gone.then(|| Write::delete(&item_key).if_version(version.as_deref())));
            continue;
        };
        let origin = origin(object);
        if old.as_ref().is_none_or(|old| origin.replaces(&old.origin))
            && let Ok(draft) = Draft::read_lenient(object, &mut Vec::new())
        {
            let sealed = draft
                .literals
                .values()
                .map(|literal| keys.public().seal(literal))
                .collect::<Result<_, _>>()?;
            let new = NotificationSettings {
                origin,
                imported: old.is_some_and(|old| old.imported),
                ..draft.define(sealed, None)
            };
            writes.push(Write::put(&item_key, &new)?.if_version(version.as_deref()));
        }
    }
    Ok(writes)
}
