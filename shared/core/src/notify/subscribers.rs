//! Finds an app's subscribers from its annotations, its project's annotations, and the global subscriptions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    NotificationConfig, ServiceKind,
    service::{option, text},
    settings::yaml,
};
use crate::{
    Json,
    app::{Event, Trigger},
    spec::smoke_test::is_smoke_test,
    util::labels::{LabelSelector, strings_at},
};

const PREFIX: &str = "notifications.argoproj.io/";
/// These limits bound the writes that one event causes, and the length of an app's status.
const MOST_ADDRESSES: usize = 30;
const MOST_PROBLEMS: usize = 10;
const MAX_ADDRESS_BYTES: usize = 400;

/// `SERVICE:RECIPIENT`, or `SERVICE` alone. Each address is its own subject, so a slow one does not delay the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Address(pub String);

impl Address {
    fn new(service: &str, recipient: &str) -> Self {
        Self(if recipient.is_empty() {
            service.to_owned()
        } else {
            format!("{service}:{recipient}")
        })
    }

    pub fn service(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(service, _)| service)
    }

    pub fn recipient(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, recipient)| recipient)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An entry of the ConfigMap's `subscriptions`.
#[derive(Clone, Debug)]
pub(super) struct ForAll {
    recipients: Vec<String>,
    triggers: Vec<String>,
    selector: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscribers {
    pub triggers: BTreeMap<Address, BTreeSet<Trigger>>,
    /// Why some subscriptions cannot be served.
    pub problems: BTreeSet<String>,
}

pub(super) fn names(listed: &Value) -> Result<Vec<String>, String> {
    let name = |one: &Value| one.as_str().map(|name| name.trim().to_owned());
    let names = (listed.is_null() || listed.is_array()).then(|| listed.list("").iter().map(name).collect());
    names.flatten().ok_or_else(|| "it must be a list of strings".into())
}

fn entries(text: &str) -> Result<Vec<Value>, String> {
    match yaml(text)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(all) if all.iter().all(Value::is_object) => Ok(all),
        _ => Err("it must be a list of maps".into()),
    }
}

pub(super) fn listed(entry: &Value, name: &str) -> Result<Vec<String>, String> {
    names(option(entry, name)).map_err(|cause| format!("`{name}`: {cause}"))
}

pub(super) fn for_all(source: &str) -> Result<Vec<ForAll>, String> {
    let read = |entry: &Value| {
        let is_known =
            |name: &str| ["recipients", "triggers", "selector"].contains(&name.to_ascii_lowercase().as_str());
        // A misspelt selector would otherwise select every app.
        if !entry.entries("").all(|(name, _)| is_known(name)) {
            return Err("an entry may have `recipients`, `triggers` and a `selector`".to_owned());
        }
        let selector = match text(entry, "selector")?.trim() {
            "" => LabelSelector::default(),
            selector => selector.parse().map_err(|cause| format!("`selector`: {cause}"))?,
        };
        Ok(ForAll {
            recipients: listed(entry, "recipients")?,
            triggers: listed(entry, "triggers")?,
            selector,
        })
    };
    entries(source)?.iter().map(read).collect()
}

impl Subscribers {
    pub fn of(notification_config: &NotificationConfig, app: &Value, project: Option<&Value>) -> Self {
        let mut subscribers = Self::default();
        if is_smoke_test(app) {
            return subscribers;
        }
        match &notification_config.for_all {
            Ok(entries) => {
                let labels = strings_at(app, "/metadata/labels");
                for ForAll {
                    recipients, triggers, ..
                } in entries.iter().filter(|one| one.selector.matches(&labels))
                {
                    let triggers = notification_config.triggers(triggers, None);
                    for recipient in recipients {
                        let written = Address(recipient.clone());
                        subscribers.add(
                            notification_config,
                            &Address::new(written.service(), written.recipient()),
                            &triggers,
                        );
                    }
                }
            }
            Err(cause) => subscribers.complain(format!("the subscriptions for all apps cannot be served: {cause}")),
        }
        for (key, value) in project
            .into_iter()
            .chain([app])
            .flat_map(|one| one.entries("/metadata/annotations"))
        {
            if let Some(name) = key.strip_prefix(PREFIX)
                && let Err(cause) = subscribers.annotated(notification_config, name, value.text(""))
            {
                subscribers.complain(format!("the annotation `{key}` cannot be served: {cause}"));
            }
        }
        subscribers
    }

    fn annotated(&mut self, notification_config: &NotificationConfig, name: &str, value: &str) -> Result<(), String> {
        match name.split('.').collect::<Vec<_>>().as_slice() {
            ["subscribe", service] => self.subscribe(notification_config, &[], service, value.split(';')),
            ["subscribe", trigger, service] => {
                self.subscribe(notification_config, &[(*trigger).to_owned()], service, value.split(';'));
            }
            ["subscriptions"] => {
                for entry in entries(value)? {
                    let destinations = option(&entry, "destinations").list("");
                    if destinations.is_empty() {
                        return Err("each entry needs a list of `destinations`".into());
                    }
                    for destination in destinations {
                        let service = text(destination, "service")?;
                        let recipients = listed(destination, "recipients")?;
                        self.subscribe(
                            notification_config,
                            &listed(&entry, "trigger")?,
                            &service,
                            recipients.iter().map(String::as_str),
                        );
                    }
                }
            }
            _ => return Err("it is not `subscribe.TRIGGER.SERVICE`, `subscribe.SERVICE` or `subscriptions`".into()),
        }
        Ok(())
    }

    fn subscribe<'a>(
        &mut self,
        notification_config: &NotificationConfig,
        triggers: &[String],
        service: &str,
        recipients: impl Iterator<Item = &'a str>,
    ) {
        let triggers = notification_config.triggers(triggers, Some(service));
        let recipients: Vec<_> = recipients
            .map(str::trim)
            .filter(|recipient| !recipient.is_empty())
            .collect();
        for recipient in recipients
            .iter()
            .copied()
            .chain(recipients.is_empty().then_some(""))
            .take(MOST_ADDRESSES + 1)
        {
            self.add(notification_config, &Address::new(service, recipient), &triggers);
        }
    }

    fn add(
        &mut self,
        notification_config: &NotificationConfig,
        address: &Address,
        triggers: &Result<Vec<String>, String>,
    ) {
        if address.0.len() > MAX_ADDRESS_BYTES || address.0.contains(char::is_control) {
            return self.complain(format!(
                "a recipient must be one line of up to {MAX_ADDRESS_BYTES} bytes"
            ));
        }
        if self.triggers.len() == MOST_ADDRESSES && !self.triggers.contains_key(address) {
            return self.complain(format!("only the first {MOST_ADDRESSES} of its recipients are served"));
        }
        for cause in self
            .admit(notification_config, address, triggers)
            .unwrap_or_else(|cause| vec![cause])
        {
            self.complain(format!("the subscription of `{address}` cannot be served: {cause}"));
        }
    }

    /// Adds a subscription and returns its problems. It is added even if a secret or a template is missing, because
    /// that may arrive while its messages are retried.
    fn admit(
        &mut self,
        notification_config: &NotificationConfig,
        address: &Address,
        triggers: &Result<Vec<String>, String>,
    ) -> Result<Vec<String>, String> {
        let (key, kind, mut service) = notification_config.service(address.service())?;
        service.recipient(kind, address.recipient())?;
        let mut causes: Vec<_> = notification_config
            .check_secrets(&key, &mut service)
            .err()
            .into_iter()
            .collect();
        for name in triggers.as_ref()? {
            let Some(trigger) = Trigger::named(name) else {
                causes.push(format!(
                    "`{name}` is not one of Coracle's triggers, and no `when` is evaluated"
                ));
                continue;
            };
            let is_templated = matches!(kind, ServiceKind::Slack | ServiceKind::Webhook);
            causes.extend(notification_config.templates(trigger).err().filter(|_| is_templated));
            self.triggers.entry(address.clone()).or_default().insert(trigger);
        }
        Ok(causes)
    }

    fn complain(&mut self, problem: String) {
        if self.problems.len() < MOST_PROBLEMS {
            self.problems.insert(problem);
        }
    }

    pub fn wants(&self, trigger: Trigger) -> bool {
        self.triggers.values().any(|triggers| triggers.contains(&trigger))
    }

    /// Returns the addresses for an event. `true` marks a quiet notification, which only cancels a delayed warning.
    pub(super) fn addresses(&self, event: &Event) -> Vec<(Address, bool)> {
        let is_quiet = |triggers: &BTreeSet<Trigger>| {
            let hears_trouble = triggers.iter().any(|trigger| trigger.is_trouble());
            let heard = !triggers.is_disjoint(&event.ends);
            match (event.trigger, triggers.contains(&event.trigger)) {
                (Trigger::Recovered, true) => (heard || !hears_trouble).then_some(false),
                (Trigger::Recovered, false) => heard.then_some(true),
                (Trigger::Deleted, false) => hears_trouble.then_some(true),
                (_, subscribes) => subscribes.then_some(false),
            }
        };
        self.triggers
            .iter()
            .filter_map(|(address, triggers)| Some((address.clone(), is_quiet(triggers)?)))
            .collect()
    }
}
