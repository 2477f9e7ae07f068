//! Answers a user's request that needs Git or a cluster, but not the app's own step. Each query is its own subject and
//! only reads the app's state, so it neither waits for the app's steps nor delays them.

mod ancestry;
mod delete_resource;
mod doctor;
mod logs;
mod restart;
mod tree;
mod validate;
mod view;

use coracle_core::app::{Answer, Command, CommandKind, NEVER_STARTED, QueryKind, Request};
use coracle_protocol::Fault;
use serde_json::{Value, json};

use self::view::View;
use crate::{Invocation, StepError, step::Step};

pub(crate) async fn run(step: &Step<'_>, invocation: &Invocation) -> Result<(), StepError> {
    for request in step.inbox().await? {
        let mut writes = vec![step.consume(&request)];
        if let Request::Command(command) = &request.value {
            let answer = match Box::pin(reply(step, invocation, command)).await {
                Err(fault) => Answer::Refused(fault.message),
                Ok(reply) => step.answer_with(&reply, "").await?,
            };
            writes.push(step.store.answer(step.subject, &command.id, &answer)?);
        }
        step.store.save(step.lease, writes).await?;
    }
    Ok(())
}

async fn reply(step: &Step<'_>, invocation: &Invocation, command: &Command) -> Result<Value, Fault> {
    let CommandKind::Inspect(query) = &command.kind else {
        return Err(Fault::permanent("that command is for an app or an ApplicationSet"));
    };
    step.check_crash_backoff()?;
    if step.now() >= command.deadline {
        return Err(Fault::transient(NEVER_STARTED));
    }
    let open = |app| Box::pin(View::open(step, app));
    Ok(match &**query {
        QueryKind::Tree { app } => json!(Box::pin(open(app).await?.tree()).await),
        QueryKind::Logs { app, request } => json!(Box::pin(open(app).await?.logs(request)).await?),
        QueryKind::Restart { app, request, at } => {
            json!(Box::pin(open(app).await?.restart(request, *at, command.deadline)).await?)
        }
        QueryKind::DeleteResource { app, request, key, uid } => {
            json!(Box::pin(open(app).await?.delete_resource(key, uid, request, command.deadline)).await?)
        }
        QueryKind::Ancestry { app, request } => json!(Box::pin(ancestry::answer(step, app, request)).await?),
        QueryKind::ValidateApp { manifest } => Box::pin(validate::app(step, manifest)).await.map(|()| Value::Null)?,
        QueryKind::ValidateRepository { repository } => Box::pin(validate::repository(step, repository))
            .await
            .map(|()| Value::Null)?,
        QueryKind::Doctor => json!(Box::pin(doctor::examine(step, invocation)).await?),
    })
}
