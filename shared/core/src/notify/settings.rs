//! Parses `argocd-notifications-cm` and `argocd-notifications-secret`. No message here quotes a value.

use std::collections::BTreeMap;

use coracle_protocol::{Secret, SecretArn};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Service, ServiceKind, Template, config, service, subscribers};
use crate::{
    Json,
    app::Trigger,
    k8s::object::fold_secret,
    spec::{ConfigData, IMPORTED, Origin},
    util::json::drop_nulls,
    util::{
        Sealed,
        text::{decode_base64, some_of},
    },
};

pub const MAP_NAME: &str = "argocd-notifications-cm";
pub const SECRET_NAME: &str = "argocd-notifications-secret";
/// The placeholder for a secret value. Applying the placeholder keeps the stored value.
pub const OMITTED: &str = "(omitted)";
/// These two limits keep the ConfigMap and the Secret within one table item each.
const MAX_BYTES: usize = 192 * 1024;
const MOST_VALUES: usize = 500;

/// The ConfigMap or the Secret, as it is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NotificationSettings {
    pub name: String,
    /// The ConfigMap's entries, with secret values removed.
    pub data: ConfigData,
    /// The error for each key that cannot be used.
    pub faults: BTreeMap<String, String>,
    /// Secret values: by key for the Secret, and by [`super::Field::id`] for the ConfigMap.
    pub values: BTreeMap<String, StoredSecret>,
    pub origin: Origin,
    /// The object was imported from Argo CD, so these settings stay when uninstalling Argo CD deletes it.
    pub imported: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StoredSecret {
    Sealed(Sealed<SecretValue>),
    Managed(SecretArn),
    Omitted,
}

/// No other sealed record has this shape, so no other record can be substituted for one and sent to a webhook.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretValue {
    pub notification_value: Secret,
}

/// The ConfigMap or the Secret, parsed but not yet sealed.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub settings: NotificationSettings,
    /// The secret values that have yet to be sealed.
    pub literals: BTreeMap<String, SecretValue>,
}

/// Parses YAML. As in Go, a null counts as an absent field.
pub(super) fn yaml(text: &str) -> Result<Value, String> {
    let mut value = coracle_yaml::value(text).map_err(|error| format!("it is not valid YAML at {error}"))?;
    drop_nulls(&mut value);
    Ok(value)
}

impl Draft {
    pub fn is_for(object: &Value) -> bool {
        matches!(
            (object.text("/kind"), object.text("/metadata/name")),
            ("ConfigMap", MAP_NAME) | ("Secret", SECRET_NAME)
        )
    }

    /// Parses the object for `apply`, which rejects invalid keys. An import skips them instead, as discovery in the
    /// control namespace does.
    pub(crate) fn read(object: &Value, notices: &mut Vec<String>) -> Result<Self, Vec<String>> {
        let draft = Self::read_lenient(object, notices).map_err(|cause| vec![cause])?;
        let faults: Vec<_> = draft
            .settings
            .faults
            .iter()
            .map(|(key, cause)| format!("`{key}`: {cause}"))
            .collect();
        if !faults.is_empty() && !draft.settings.imported {
            return Err(faults);
        }
        notices.extend(faults.iter().map(|fault| format!("no effect: {fault}")));
        Ok(draft)
    }

    /// Parses the object, keeping an error for each invalid key. Such a key fails only the subscriptions that need it.
    pub fn read_lenient(object: &Value, notices: &mut Vec<String>) -> Result<Self, String> {
        let imported = object.annotation(IMPORTED) == Some("true");
        let settings = NotificationSettings {
            name: object.text("/metadata/name").to_owned(),
            origin: if imported { Origin::Imported } else { Origin::Applied },
            imported,
            ..NotificationSettings::default()
        };
        let mut draft = Self {
            settings,
            ..Self::default()
        };
        let mut object = object.clone();
        let is_secret = object.text("/kind") == "Secret";
        if is_secret {
            fold_secret(&mut object)?;
        }
        if !matches!(object.at("/data"), Value::Null | Value::Object(_)) {
            return Err("`data` must be a map".into());
        }
        if object.at("/data").to_string().len() > MAX_BYTES {
            return Err(format!("it may take up to {} KiB", MAX_BYTES / 1024));
        }
        let mut unused = Vec::new();
        for (key, value) in object.entries("/data") {
            let result = match value {
                Value::String(_) | Value::Null if is_secret => draft.take_secret(key, value.text(""), &mut unused),
                Value::String(_) | Value::Null => draft.take_key(key, value.text(""), &mut unused),
                _ => Err("it must be a string: put `|` after the key".into()),
            };
            if let Err(cause) = result {
                draft.settings.faults.insert(key.clone(), cause);
            }
        }
        if draft.settings.values.len() + draft.literals.len() > MOST_VALUES {
            return Err(format!("it may hold up to {MOST_VALUES} secret values"));
        }
        notices.extend(draft.notices(&unused));
        Ok(draft)
    }

    fn notices(&self, unused: &[String]) -> impl Iterator<Item = String> {
        let triggers = self
            .settings
            .data
            .keys()
            .filter_map(|key| Trigger::named(key.strip_prefix("trigger.")?));
        let triggers = some_of(triggers.map(|trigger| format!("`{trigger}`")), ", ");
        let conditions = format!("`when` and `oncePer` have no effect: Coracle's own conditions decide {triggers}");
        let unused =
            (!unused.is_empty()).then(|| format!("accepted, but with no effect in Coracle: {}", unused.join(", ")));
        (!triggers.is_empty()).then_some(conditions).into_iter().chain(unused)
    }

    fn take_secret(&mut self, key: &str, encoded: &str, unused: &mut Vec<String>) -> Result<(), String> {
        let Some(text) = decode_base64(encoded.trim()) else {
            unused.push(format!("`{key}`, which is not text"));
            return Ok(());
        };
        match SecretArn::find(text.trim()).map_err(|error| error.to_string())? {
            Some(arn) => drop(self.settings.values.insert(key.to_owned(), StoredSecret::Managed(arn))),
            None => self.hide(key.to_owned(), text.trim()),
        }
        Ok(())
    }

    fn hide(&mut self, id: String, text: &str) {
        if text == OMITTED {
            self.settings.values.insert(id, StoredSecret::Omitted);
        } else {
            self.literals.insert(
                id,
                SecretValue {
                    notification_value: Secret::new(text),
                },
            );
        }
    }

    fn take_key(&mut self, key: &str, text: &str, unused: &mut Vec<String>) -> Result<(), String> {
        match key.split_once('.').unwrap_or((key, "")) {
            ("service", _) => return self.take_service(key, text, unused),
            ("template", _) => {
                unused.extend(
                    Template::read(text)?
                        .threads
                        .then(|| format!("the Slack threads of `{key}`")),
                );
            }
            ("trigger", name) if Trigger::named(name).is_none() => unused.push(format!("the custom `{key}`")),
            ("trigger", _) => {
                let has_more = config::sends(text)?.len() > 1;
                let entries = yaml(text)?;
                // `when` is not evaluated. Ignoring a condition that selects apps would let every app trigger, say, a
                // promotion.
                let chooses = |field: &&str| entries.list("").iter().any(|entry| entry.text("/when").contains(field));
                if let Some(field) = ["app.spec", "metadata.labels", "metadata.annotations", "metadata.name"]
                    .into_iter()
                    .find(chooses)
                {
                    return Err(format!(
                        "its `when` reads `{field}`, and is not evaluated: choose apps by their subscriptions"
                    ));
                }
                unused.extend(has_more.then(|| format!("all but the first entry of `{key}`")));
            }
            ("defaultTriggers", _) => drop(subscribers::names(&yaml(text)?)?),
            ("subscriptions", "") => drop(subscribers::for_all(text)?),
            ("context", "") if matches!(yaml(text)?, Value::Null | Value::Object(_)) => {}
            ("context", "") => return Err("it must be a map".into()),
            _ => {
                unused.push(format!("`{key}`"));
                return Ok(());
            }
        }
        self.settings.data.insert(key.to_owned(), text.to_owned());
        Ok(())
    }

    /// Keeps only the fields that Coracle uses, because any other field could be a credential.
    fn take_service(&mut self, key: &str, text: &str, unused: &mut Vec<String>) -> Result<(), String> {
        let (kind, _) = service::split_key(key).ok_or("a service's key is `service.TYPE` or `service.TYPE.NAME`")?;
        let mut service = if let Some(kind) = ServiceKind::named(kind) {
            Service::read(kind, key, &yaml(text)?, unused)?
        } else {
            unused.push(format!("`{key}`"));
            Service::default()
        };
        for field in service.fields(key) {
            SecretArn::find(field.text).map_err(|error| error.to_string())?;
            if field.is_literal_secret() {
                let literal = std::mem::replace(field.text, OMITTED.to_owned());
                self.hide(field.id, &literal);
            }
        }
        self.settings
            .data
            .insert(key.to_owned(), format!("{:#}\n", json!(service)));
        Ok(())
    }

    /// Returns the settings that replace `old`. `sealed` holds the sealed `literals`, in the same order.
    pub fn define(self, sealed: Vec<Sealed<SecretValue>>, old: Option<&NotificationSettings>) -> NotificationSettings {
        let Self { mut settings, literals } = self;
        for (id, held) in &mut settings.values {
            if matches!(held, StoredSecret::Omitted)
                && let Some(kept) = old.and_then(|old| old.values.get(id))
            {
                held.clone_from(kept);
            }
        }
        settings
            .values
            .extend(literals.into_keys().zip(sealed.into_iter().map(StoredSecret::Sealed)));
        settings
    }
}

impl NotificationSettings {
    /// Returns a message that lists the values that an export omitted and that are still missing.
    pub fn lacks(&self) -> Option<String> {
        let omitted = self
            .values
            .iter()
            .filter(|(_, held)| matches!(held, StoredSecret::Omitted));
        let ids = some_of(omitted.map(|(id, _)| format!("`{id}`")), ", ");
        (!ids.is_empty()).then(|| format!("an export left out {ids}; apply it again with the values"))
    }

    /// Returns the object for an export. `None` if it is only discovered in the control namespace, because applying a
    /// copy would hide later changes there.
    pub fn exported(&self) -> Option<Value> {
        let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}});
        if self.name == SECRET_NAME {
            let shown = |held: &StoredSecret| {
                if let StoredSecret::Managed(arn) = held {
                    arn.to_string()
                } else {
                    OMITTED.to_owned()
                }
            };
            object.put(&["kind"], "Secret".into());
            object.put(
                &["stringData"],
                self.values
                    .iter()
                    .map(|(key, held)| (key.clone(), shown(held)))
                    .collect(),
            );
        } else {
            object.put(&["data"], json!(self.data));
        }
        if self.imported {
            object.annotate(IMPORTED, "true");
        }
        (self.imported || self.origin == Origin::Applied).then_some(object)
    }
}
