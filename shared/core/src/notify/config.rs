//! The services, triggers and templates in the stored notification settings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    MAP_NAME, NotificationSettings, OMITTED, SECRET_NAME, Service, ServiceKind, StoredSecret, Template, references,
    service::split_key, settings::yaml, subscribers, subscribers::ForAll,
};
use crate::{Json, app::Trigger};

#[derive(Clone, Debug)]
pub struct NotificationConfig {
    pub map: NotificationSettings,
    pub secret: NotificationSettings,
    pub(super) for_all: Result<Vec<ForAll>, String>,
    /// The template names of each trigger that the ConfigMap defines.
    sends: BTreeMap<Trigger, Vec<String>>,
}

/// Returns the `send` list of each of a trigger's entries.
pub(super) fn sends(text: &str) -> Result<Vec<Vec<String>>, String> {
    match yaml(text)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(all) if all.iter().all(Value::is_object) => {
            all.iter().map(|entry| subscribers::listed(entry, "send")).collect()
        }
        _ => Err("it must be a list, each with a `send`".into()),
    }
}

impl NotificationConfig {
    pub fn new(stored: impl IntoIterator<Item = NotificationSettings>) -> Self {
        let mut map = NotificationSettings::default();
        let mut secret = NotificationSettings::default();
        for one in stored {
            let place = if one.name == SECRET_NAME { &mut secret } else { &mut map };
            *place = one;
        }
        let first = |(key, text): (&String, &String)| {
            Some((
                Trigger::named(key.strip_prefix("trigger.")?)?,
                sends(text).ok()?.into_iter().next()?,
            ))
        };
        let sends = map.data.iter().filter_map(first).collect();
        let mut notification_config = Self {
            map,
            secret,
            for_all: Ok(Vec::new()),
            sends,
        };
        notification_config.for_all = notification_config
            .key("subscriptions")
            .and_then(|text| subscribers::for_all(text.unwrap_or_default()));
        notification_config
    }

    /// Returns an empty configuration that reports `cause` on every app.
    pub fn unreadable(cause: String) -> Self {
        Self {
            for_all: Err(cause),
            ..Self::new([])
        }
    }

    pub(super) fn key(&self, key: &str) -> Result<Option<&str>, String> {
        match self.map.faults.get(key) {
            Some(cause) => Err(format!("`{key}` in `{MAP_NAME}`: {cause}")),
            None => Ok(self.map.data.get(key).map(String::as_str)),
        }
    }

    pub(super) fn context(&self) -> Result<Value, String> {
        yaml(self.key("context")?.unwrap_or_default())
    }

    /// Returns a service's ConfigMap key, kind and options. SNS and EventBridge work without an entry in the ConfigMap.
    pub fn service(&self, name: &str) -> Result<(String, ServiceKind, Service), String> {
        let mut keys = self.map.data.keys().chain(self.map.faults.keys());
        let Some((key, (kind, _))) = keys.find_map(|key| Some((key, split_key(key).filter(|(_, own)| *own == name)?)))
        else {
            let kind =
                ServiceKind::named(name).filter(|kind| matches!(kind, ServiceKind::Sns | ServiceKind::EventBridge));
            let kind = kind.ok_or_else(|| format!("`{MAP_NAME}` defines no such service"))?;
            return Ok((format!("service.{name}"), kind, Service::default()));
        };
        let kind = ServiceKind::named(kind).ok_or_else(|| {
            format!("services of the type `{kind}` are not supported; use `slack`, `webhook`, `sns` or `eventbridge`")
        })?;
        let service = serde_json::from_str(self.key(key)?.unwrap_or_default());
        Ok((
            key.clone(),
            kind,
            service.map_err(|_| format!("`{key}` cannot be read; apply `{MAP_NAME}` again"))?,
        ))
    }

    /// Checks that each of a service's secrets has a value, without decrypting any.
    pub fn check_secrets(&self, key: &str, service: &mut Service) -> Result<(), String> {
        let lacks = |settings: &NotificationSettings, id: &str| {
            matches!(settings.values.get(id), None | Some(StoredSecret::Omitted))
        };
        for field in service.fields(key) {
            if field.text == OMITTED && lacks(&self.map, &field.id) {
                return Err(format!("an export left out `{}`; apply `{MAP_NAME}` with it", field.id));
            }
            if let Some(missing) = references(field.text).find(|key| lacks(&self.secret, key)) {
                return Err(format!("`{SECRET_NAME}` has no value for `{missing}`"));
            }
        }
        Ok(())
    }

    /// Returns the name and text of each template that a trigger sends.
    pub(super) fn templates(&self, trigger: Trigger) -> Result<Vec<(&str, &str)>, String> {
        self.key(&format!("trigger.{trigger}"))?;
        let mut found = Vec::new();
        for name in self.sends.get(&trigger).into_iter().flatten() {
            let text = self.key(&format!("template.{name}"))?;
            found.push((
                name.as_str(),
                text.ok_or_else(|| format!("`{MAP_NAME}` has no `template.{name}`"))?,
            ));
        }
        Ok(found)
    }

    /// Merges a trigger's templates. Later templates override earlier ones.
    pub fn template(&self, trigger: Trigger) -> Result<Template, String> {
        self.templates(trigger)?
            .into_iter()
            .try_fold(Template::default(), |all, (name, text)| {
                Ok(all.under(Template::read(text).map_err(|cause| format!("`template.{name}`: {cause}"))?))
            })
    }

    /// Returns the `named` triggers of a subscription, or the default ones if it names none.
    pub(super) fn triggers(&self, named: &[String], service: Option<&str>) -> Result<Vec<String>, String> {
        if !named.is_empty() {
            return Ok(named.to_vec());
        }
        let own = service
            .map(|service| self.key(&format!("defaultTriggers.{service}")))
            .transpose()?
            .flatten();
        let listed = yaml(own.or(self.key("defaultTriggers")?).unwrap_or_default())?;
        if listed.list("").is_empty() {
            return Err(format!(
                "it names no trigger, and `{MAP_NAME}` has no `defaultTriggers`"
            ));
        }
        subscribers::names(&listed)
    }
}
