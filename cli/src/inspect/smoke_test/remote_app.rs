//! The API calls of a smoke test, and a record of what they may have created.

use coracle_core::inspect::smoke_test::{ScratchApp, Stage, Verdict, describe, existing_objects};
use coracle_protocol::{
    Application, ConditionType, CreateRequest, ObjectKey, OperationPhase, OperationState,
    api::{ApplyReply, RequestStatus},
    inspect::DeleteResourceRequest,
};
use reqwest::Method;

use super::report::Failure;
use crate::{
    client::{APPS, Client, PollInterval, is_gone, status_of},
    inspect::delete_resource,
};

const NO_ANSWER: &str = "no worker has taken the request";

pub(super) struct RemoteApp<'a> {
    client: &'a Client,
    pub(super) scratch: ScratchApp,
    /// Whether this run may have stored the app, and has not seen it go.
    pub(super) is_stored: bool,
    /// The objects that this run may have created, and has not seen go.
    pub(super) objects: Vec<ObjectKey>,
    /// What the last wait saw, for the message if it runs out of time.
    pub(super) last_seen: String,
}

impl<'a> RemoteApp<'a> {
    pub(super) fn new(client: &'a Client, scratch: ScratchApp) -> Self {
        Self {
            client,
            scratch,
            is_stored: false,
            objects: Vec::new(),
            last_seen: String::new(),
        }
    }

    /// Creates or changes the app. Do not cancel it, or the app could be stored after the cleanup has looked for it.
    pub(super) async fn define(&mut self, stage: Stage) -> Result<(), Failure> {
        let request = CreateRequest {
            object: self.scratch.manifest(stage),
            upsert: self.is_stored,
        };
        let reply: anyhow::Result<ApplyReply> = self.client.send(self.client.post(APPS).json(&request)).await;
        let status = reply.as_ref().err().and_then(status_of);
        let is_refused = status.is_some_and(|status| status.is_client_error());
        // After any other error, such as a timeout, the app may have been stored.
        self.is_stored |= !is_refused;
        reply?;
        Ok(())
    }

    /// Only reads the app's status. A refresh would do the work of the drift check that is under test.
    pub(super) async fn wait(&mut self, judge: impl Fn(&Application) -> Verdict) -> Result<Application, Failure> {
        self.last_seen = "the API has not answered".into();
        let mut poll_interval = PollInterval::default();
        loop {
            let app = self.client.application(&self.scratch.name).await?;
            match judge(&app) {
                Verdict::Passed => return Ok(app),
                Verdict::Failed { cause, remedy } => return Err(Failure::new(cause).remedy(remedy)),
                Verdict::Pending(seen) => self.last_seen = seen,
            }
            poll_interval.pause().await;
        }
    }

    pub(super) async fn delete_object(&mut self, key: &ObjectKey) -> Result<(), Failure> {
        self.last_seen = NO_ANSWER.into();
        let request = DeleteResourceRequest {
            kind: key.kind.clone(),
            name: key.name.clone(),
            ..DeleteResourceRequest::default()
        };
        match delete_resource::send(self.client, &self.scratch.name, &request)
            .await?
            .held
        {
            Some(reason) => Err(Failure::new(format!("{key} was not deleted: {reason}"))),
            None => Ok(()),
        }
    }

    /// Deletes the app, and waits until it is gone. With `cascade`, it also confirms the deletion of the Namespace.
    pub(super) async fn delete(&mut self, cascade: bool) -> Result<(), Failure> {
        self.last_seen = NO_ANSWER.into();
        let request = self.client.among(APPS, Method::DELETE, &self.scratch.name, "");
        match self.client.send::<()>(request.query(&[("cascade", cascade)])).await {
            Err(error) if !is_gone(&error) => return Err(error.into()),
            _ => {}
        }
        let mut poll_interval = PollInterval::default();
        loop {
            let app = match self.client.application(&self.scratch.name).await {
                Err(error) if is_gone(&error) => break,
                app => app?,
            };
            if cascade {
                self.advance_deletion(&app).await?;
            }
            poll_interval.pause().await;
        }
        self.is_stored = false;
        Ok(())
    }

    async fn advance_deletion(&mut self, app: &Application) -> Result<(), Failure> {
        self.last_seen = describe(app);
        if let Some(existing) = existing_objects(app) {
            self.objects = existing;
        }
        let operation = app.status.operation_state.as_ref();
        let is_running = operation.is_some_and(|operation| operation.phase == OperationPhase::Running);
        if is_running || app.status.condition(&ConditionType::DeletionHeldWarning).is_none() {
            return Ok(());
        }
        match self.confirm_deletion().await {
            Ok(Some(operation)) if operation.phase != OperationPhase::Succeeded => {
                return Err(Failure::new(operation.message));
            }
            Ok(_) => {}
            // The API refuses a confirmation if the held objects have just changed, so the next poll tries again.
            Err(error) => self.last_seen = format!("{error:#}"),
        }
        Ok(())
    }

    async fn confirm_deletion(&mut self) -> anyhow::Result<Option<OperationState>> {
        let client = self.client;
        let name = &self.scratch.name;
        let last_seen = &mut self.last_seen;
        let command = client.send(client.post_to(name, "/confirm-deletion")).await?;
        let record = |status: &RequestStatus| {
            let operation = status.operation_state.as_ref();
            *last_seen = operation.map_or_else(|| NO_ANSWER.into(), |operation| operation.message.clone());
        };
        Ok(client.follow(APPS, name, &command, record).await?.value.operation_state)
    }
}
