//! Collects the events of an app's step, so that they are saved together with the state that they describe.

use std::{collections::BTreeMap, mem};

use coracle_core::{
    app::{AppState, Event, Trigger, view, view::StatusInputs},
    notify::{EventBatch, Subscribers},
    spec::{AppDefinition, Pause, project_of},
};
use coracle_protocol::Timestamp;
use coracle_store::{StoreError, Write, keys};

use super::fan_out;
use crate::step::Step;

pub(crate) struct PendingEvents {
    /// `None` while no notifications should be sent for the app.
    definition: Option<AppDefinition>,
    is_new: bool,
    events: Vec<Event>,
}

impl PendingEvents {
    pub(crate) fn open(state: &mut AppState, is_new: bool, now: Timestamp) -> Self {
        // `terminate-op` may have ended the operation.
        Self {
            definition: None,
            is_new,
            events: state.operation_events(now),
        }
    }

    /// Sets the app that the events are about. An imported app sends nothing until it is resumed, because Argo CD still
    /// sends its notifications.
    pub(crate) fn about(&mut self, definition: &AppDefinition, pause: Option<&Pause>) {
        self.is_new &= !definition.provenance.imported && definition.restore.is_none();
        self.definition = pause.is_none_or(|pause| !pause.imported).then(|| definition.clone());
    }

    pub(crate) fn operation_ended(&mut self, state: &mut AppState, now: Timestamp) {
        self.events.extend(state.operation_events(now));
    }

    /// Marks the events as notified in `state`. If anyone subscribes to them, returns the event batch's write, which
    /// must be saved together with `state`.
    pub(crate) async fn take(
        &mut self,
        step: &Step<'_>,
        state: &mut AppState,
        is_gone: bool,
    ) -> Result<Option<Write>, StoreError> {
        let now = step.now();
        let store = step.store;
        let mut events = if mem::take(&mut self.is_new) {
            state.announce(Trigger::Created, now)
        } else {
            Vec::new()
        };
        events.append(&mut self.events);
        events.extend(if is_gone {
            state.announce(Trigger::Deleted, now)
        } else {
            state.events(now)
        });
        let Some(definition) = self.definition.as_ref().filter(|_| !events.is_empty()) else {
            return Ok(None);
        };

        let subscribers = step.subscribers(definition).await?;
        if !subscribers.hears(&events) {
            return Ok(None);
        }
        let resources = state.comparison.as_ref().map(|comparison| &comparison.resources);
        let resources = store.blob_or_default(step.subject, resources).await.unwrap_or_default();
        let status_inputs = StatusInputs {
            definition,
            state,
            pause: None,
            repositories: &BTreeMap::new(),
            cluster: None,
            resources: &resources,
            tasks: &[],
            history: &[],
            undelivered: &[],
        };
        let app = view::application(&status_inputs, step.settings, now);
        EventBatch::new(app, events, &subscribers)
            .map(|event_batch| fan_out::post(&event_batch, now))
            .transpose()
    }
}

impl Step<'_> {
    pub(crate) async fn subscribers(&self, app: &AppDefinition) -> Result<Subscribers, StoreError> {
        let store = self.store;
        let project = project_of(&app.manifest);
        let read = || async {
            let item_key = keys::projects().stored(project);
            let (notification_config, project) =
                futures_util::join!(Box::pin(store.notification_config()), Box::pin(store.value(&item_key)));
            // Ignore an unreadable project. It has blocked the app, and the save that reports this must not fail.
            let project = match project {
                Err(error @ StoreError::Failed { .. }) => return Err(error),
                read => read.unwrap_or_default(),
            };
            Ok::<_, StoreError>((notification_config?, project))
        };
        let (notification_config, project) = self
            .cache
            .subscribers_of
            .get(project.to_owned(), self.since(), read)
            .await?;
        Ok(Subscribers::of(
            &notification_config,
            &app.manifest,
            project.as_ref().map(|one| &one.manifest),
        ))
    }
}
