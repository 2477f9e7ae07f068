//! Builds a notification's message, and sends it to its service.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_cluster::{ClusterError, ServiceCall};
use coracle_core::{
    Json,
    notify::{
        Address, Commits, JSON_TEXT, Notification, NotificationConfig, OMITTED, Service, ServiceKind, StoredSecret,
        references, slack, substituted, webhook,
        webhook::{Inside, Post},
        wording,
    },
    spec::project_of,
};
use coracle_protocol::{ClusterKey, Fault, RepoKey, Secret, SecretArn, Trust};
use coracle_report::{HttpCall, ProviderError, SnsMessage};
use coracle_store::{StoreError, keys};
use serde_json::Value;

use crate::{
    connect::{BreakerPolicy, Session},
    step::Step,
};

/// If Git takes longer than this, the message is sent without the commit's author.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(8);
const COMMITS_IN_A_MESSAGE: usize = 4;

/// Sends to one address. It keeps the fetched commits and the cluster session for the rest of the step.
pub(super) struct Sender<'a> {
    step: &'a Step<'a>,
    address: &'a Address,
    notification_config: NotificationConfig,
    commits: Commits,
    unreachable_repositories: BTreeSet<RepoKey>,
    session: Option<Session>,
    /// The secrets that the last message read from Secrets Manager.
    managed: Vec<SecretArn>,
}

impl<'a> Sender<'a> {
    pub(super) async fn new(step: &'a Step<'a>, address: &'a Address) -> Result<Self, StoreError> {
        Ok(Self {
            step,
            address,
            notification_config: step.store.notification_config().await?,
            commits: Commits::new(),
            unreachable_repositories: BTreeSet::new(),
            session: None,
            managed: Vec::new(),
        })
    }

    pub(super) fn is_chat(&self) -> bool {
        matches!(
            self.notification_config.service(self.address.service()),
            Ok((_, ServiceKind::Slack, _))
        )
    }

    /// Sends one message. Only a chat message can hold several notifications. Returns a warning if the user's template
    /// could not be used.
    pub(super) async fn send(&mut self, notifications: &[&Notification]) -> Result<Option<String>, ProviderError> {
        if let Some(crash_backoff) = &self.step.crash_backoff {
            return Err(ProviderError {
                fault: crash_backoff.fault.clone(),
                retry_after: Some(crash_backoff.until.since(self.step.now())),
            });
        }
        let sent = Box::pin(self.try_send(notifications)).await;
        // A secret may have been rotated since it was read.
        for arn in self.managed.drain(..).filter(|_| {
            sent.as_ref()
                .is_err_and(|provider_error| !provider_error.fault.transient)
        }) {
            self.step.engine.vault.forget(&arn);
        }
        sent
    }

    async fn try_send(&mut self, notifications: &[&Notification]) -> Result<Option<String>, ProviderError> {
        let Some(first) = notifications.first() else {
            return Ok(None);
        };
        let (kind, service) = self.open_service().await?;
        let recipient = service
            .recipient(kind, self.address.recipient())
            .map_err(Fault::permanent)?;
        self.fetch_commits(notifications).await?;
        let channels = &self.step.engine.channels;
        let trigger = first.event.trigger.name();
        match kind {
            ServiceKind::Slack => {
                let templated = if notifications.len() == 1 {
                    self.for_slack(first).await
                } else {
                    Ok(None)
                };
                let (message, mut warning) = match templated {
                    Err(fault) if fault.transient => return Err(fault.into()),
                    Err(fault) => (None, Some(fault.message)),
                    Ok(message) => (message, None),
                };
                if let Some(message) = message {
                    match slack::judge(&self.call(slack::post(&service, recipient, message)).await?)? {
                        slack::Reply::Posted => return Ok(None),
                        slack::Reply::Malformed(fault) => warning = Some(fault.message),
                    }
                }
                let message = slack::message(notifications, &self.commits);
                return match slack::judge(&self.call(slack::post(&service, recipient, message)).await?)? {
                    slack::Reply::Posted => Ok(warning),
                    slack::Reply::Malformed(fault) => Err(fault.into()),
                };
            }
            ServiceKind::Webhook => {
                let request = self.for_webhook(first).await?;
                self.call(webhook::post(&service, request, &first.id(), self.step.now()).map_err(Fault::permanent)?)
                    .await?;
            }
            ServiceKind::Sns => {
                let attributes = [
                    ("trigger", trigger),
                    ("app", first.app.as_str()),
                    ("project", project_of(&first.view)),
                ];
                let message = SnsMessage {
                    subject: wording::headline(first),
                    body: wording::body(first, &self.commits).to_string(),
                    attributes: attributes
                        .map(|(name, value)| (name.to_owned(), value.to_owned()))
                        .into(),
                };
                channels.publish(recipient, &first.id(), &message).await?;
            }
            ServiceKind::EventBridge => {
                channels
                    .put_event(recipient, trigger, &wording::body(first, &self.commits))
                    .await?;
            }
        }
        Ok(None)
    }

    async fn open_service(&mut self) -> Result<(ServiceKind, Service), Fault> {
        let (key, kind, mut service) = self
            .notification_config
            .service(self.address.service())
            .map_err(Fault::permanent)?;
        self.notification_config
            .check_secrets(&key, &mut service)
            .map_err(Fault::permanent)?;
        for field in service.fields(&key) {
            let held = match SecretArn::find(field.text) {
                Ok(Some(arn)) => Some(StoredSecret::Managed(arn)),
                _ => self
                    .notification_config
                    .map
                    .values
                    .get(&field.id)
                    .filter(|_| field.text == OMITTED)
                    .cloned(),
            };
            if let Some(held) = held {
                self.open(&field.id, held).await?.expose().clone_into(field.text);
            }
            let text = field.text.clone();
            *field.text = substituted(
                &text,
                &self.secrets(|key| references(&text).any(|own| own == key)).await?,
            );
        }
        Ok((kind, service))
    }

    async fn open(&mut self, what: &str, held: StoredSecret) -> Result<Secret, Fault> {
        match held {
            StoredSecret::Sealed(sealed) => {
                let keys = self.step.keys.map_err(Fault::clone)?;
                Ok(keys.open(&format!("`{what}`"), &sealed)?.notification_value)
            }
            StoredSecret::Managed(arn) => {
                self.managed.push(arn.clone());
                self.step
                    .engine
                    .vault
                    .read(&arn)
                    .await
                    .map_err(|fault| fault.context(format!("`{what}`")))
            }
            StoredSecret::Omitted => Err(Fault::permanent(format!("an export left out `{what}`"))),
        }
    }

    async fn secrets(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Secret>, Fault> {
        let mut wanted = self.notification_config.secret.values.clone();
        let mut opened = BTreeMap::new();
        wanted.retain(|key, _| is_wanted(key));
        for (key, held) in wanted {
            let value = self.open(&key, held).await?;
            opened.insert(key, value);
        }
        Ok(opened)
    }

    async fn fetch_commits(&mut self, notifications: &[&Notification]) -> Result<(), Fault> {
        let engine = self.step.engine;
        let mut asked = 0;
        for notification in notifications {
            for (url, commit) in notification.commits() {
                if self.commits.contains_key(&commit)
                    || self.unreachable_repositories.contains(&url.key())
                    || asked == COMMITS_IN_A_MESSAGE
                {
                    continue;
                }
                asked += 1;
                let project = match Box::pin(self.step.project(project_of(&notification.view))).await {
                    Ok(project) => project,
                    Err(fault) if fault.transient => return Err(fault),
                    Err(_) => continue,
                };
                let fetch = engine
                    .sources
                    .commit(&url, &commit, self.step.credentials(project.repositories));
                match tokio::time::timeout(COMMIT_TIMEOUT, fetch).await {
                    Ok(Ok(facts)) => self.commits.extend([(commit, facts)]),
                    _ => self.unreachable_repositories.extend([url.key()]),
                }
            }
        }
        Ok(())
    }

    async fn data(&self, kind: ServiceKind, notification: &Notification) -> Result<Value, Fault> {
        let item_key = keys::projects().stored(project_of(&notification.view));
        let project = self.step.store.value(&item_key).await?.map(|project| project.manifest);
        self.notification_config
            .data((kind, self.address), notification, project.as_ref(), &self.commits)
            .map_err(Fault::permanent)
    }

    async fn for_slack(&self, notification: &Notification) -> Result<Option<Value>, Fault> {
        let template = self
            .notification_config
            .template(notification.event.trigger)
            .map_err(Fault::permanent)?;
        if !template.speaks_to_slack() {
            return Ok(None);
        }
        let data = self.data(ServiceKind::Slack, notification).await?;
        let scripts = &self.step.engine.scripts;
        let plain = scripts.expand(&template.plain, &data, &[]).await?;
        let lists = scripts.expand(&template.json, &data, &[JSON_TEXT.to_owned()]).await?;
        slack::templated(&plain, &lists).map(Some).map_err(Fault::permanent)
    }

    /// Returns the request's method, path and body. If the template fails, no default body is sent, because the
    /// receiver expects the template's format.
    async fn for_webhook(&mut self, notification: &Notification) -> Result<[String; 3], Fault> {
        let mut template = self
            .notification_config
            .template(notification.event.trigger)
            .map_err(Fault::permanent)?;
        let Some(texts) = template.webhooks.remove(self.address.service()) else {
            return Ok([
                "POST".into(),
                String::new(),
                wording::body(notification, &self.commits).to_string(),
            ]);
        };
        let is_named = |key: &str| texts.iter().any(|text| text.contains(".secrets") && text.contains(key));
        let secrets = self.secrets(is_named).await?;
        let mut data = self.data(ServiceKind::Webhook, notification).await?;
        data.put(
            &["secrets"],
            secrets
                .iter()
                .map(|(key, value)| (key.clone(), value.expose()))
                .collect(),
        );
        let expanded = self
            .step
            .engine
            .scripts
            .expand(&texts, &data, &[JSON_TEXT.to_owned()])
            .await
            .map_err(|fault| {
                let withheld = "its template failed, and the cause is withheld since the template reads `.secrets`";
                if secrets.is_empty() {
                    fault
                } else {
                    Fault {
                        message: withheld.into(),
                        ..fault
                    }
                }
            })?;
        expanded
            .try_into()
            .map_err(|_| Fault::transient("its template gave no result"))
    }

    async fn call(&mut self, post: Post) -> Result<Vec<u8>, ProviderError> {
        if let Some(inside) = post
            .inside(&self.step.settings.control_namespace)
            .map_err(Fault::permanent)?
        {
            return Box::pin(self.call_inside(inside, post)).await;
        }
        let Post {
            method,
            url,
            headers,
            body,
            insecure,
        } = post;
        let trust = Trust {
            anyone: insecure,
            ..Trust::default()
        };
        self.step
            .engine
            .channels
            .call(&HttpCall {
                method,
                url,
                headers,
                body: body.into(),
                trust,
            })
            .await
    }

    async fn call_inside(
        &mut self,
        Inside {
            namespace,
            service,
            path,
        }: Inside,
        post: Post,
    ) -> Result<Vec<u8>, ProviderError> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                self.step
                    .connect(&ClusterKey::of_default(), BreakerPolicy::Respect)
                    .await?
            }
        };
        let call = ServiceCall {
            namespace,
            service,
            path,
            method: post.method,
            headers: post.headers,
            body: post.body,
        };
        let cluster = &self.session.insert(session).cluster;
        cluster.call_service(&call).await.map_err(|(error, retry_after)| {
            let transient =
                !matches!(error, ClusterError::Refused { code, .. } if code < 500 && code != 408 && code != 429);
            let fault = Fault {
                transient,
                ..Fault::permanent(error)
            };
            ProviderError {
                fault: fault.context("through the API server's service proxy"),
                retry_after,
            }
        })
    }
}
