//! Recording queries, which a worker answers outside any app's step, and running the API's own `doctor` checks.

use std::time::Duration;

use axum::{Json, extract::Path};
use coracle_core::{
    app::{CommandKind, QueryKind},
    inspect::{delete_resource::choose, deployed::commit_id, doctor},
    k8s::kind::Kind,
    util::reply::weight,
};
use coracle_protocol::{
    AppName, Subject,
    api::RequestStatus,
    inspect::{AncestryRequest, CheckStatus, DeleteResourceRequest, DoctorReply, LogsRequest, RestartRequest, Topic},
};
use coracle_store::{PublicKey, keys};

use crate::{
    Api, ApiState,
    commands::{CommandId, Reply, progress},
    error::ApiError,
    extract::{Body, Named, bad},
    guard::Caller,
};

/// The prefix of a query's id. No command's id begins with it.
const QUERY_PREFIX: char = 'q';
const MAX_QUERY_BYTES: usize = 4096;

impl Api {
    async fn query(&self, app: &AppName, caller: Caller, query: QueryKind) -> Reply {
        self.definition(Kind::App, app).await?;
        if weight(&query) > MAX_QUERY_BYTES {
            return Err(bad("a query may take up to 4 KiB"));
        }
        self.start_query(caller, query).await
    }

    pub(crate) async fn start_query(&self, caller: Caller, query: QueryKind) -> Reply {
        let id = self.ids.next();
        let subject = Subject::Query(id.clone());
        let (status, mut accepted) = self
            .ask_as(id, subject, caller, CommandKind::Inspect(query.into()), Duration::ZERO)
            .await?;
        accepted.id.insert(0, QUERY_PREFIX);
        Ok((status, accepted))
    }
}

/// Returns the subject under which a request is stored, and the request's id without its prefix.
pub(crate) fn locate(id: &str, otherwise: Subject) -> (Subject, &str) {
    id.strip_prefix(QUERY_PREFIX)
        .map_or((otherwise, id), |id| (Subject::Query(id.to_owned()), id))
}

pub(crate) async fn tree(api: ApiState, Named(app): Named, caller: Caller) -> Reply {
    api.query(&app, caller, QueryKind::Tree { app: app.clone() }).await
}

pub(crate) async fn logs(api: ApiState, Named(app): Named, caller: Caller, Body(request): Body<LogsRequest>) -> Reply {
    if !(1..=LogsRequest::MAX_TAIL).contains(&request.tail) {
        return Err(bad(format!("`tail` must be from 1 to {}", LogsRequest::MAX_TAIL)));
    }
    let usable = PublicKey::decode(&request.public_key).and_then(|key| key.seal(&()));
    usable.map_err(|_| bad("`publicKey` must be an X25519 public key, in base64"))?;
    api.query(
        &app,
        caller,
        QueryKind::Logs {
            app: app.clone(),
            request,
        },
    )
    .await
}

pub(crate) async fn restart(
    api: ApiState,
    Named(app): Named,
    caller: Caller,
    Body(request): Body<RestartRequest>,
) -> Reply {
    api.query(
        &app,
        caller,
        QueryKind::Restart {
            app: app.clone(),
            request,
            at: api.clock.now(),
        },
    )
    .await
}

/// The object is chosen here, so that the stored query names one UID however often a worker starts it.
pub(crate) async fn delete_resource(
    api: ApiState,
    Named(app): Named,
    caller: Caller,
    Body(request): Body<DeleteResourceRequest>,
) -> Reply {
    let (stored, _) = api.load(&app).await?;
    let resources = stored.state.comparison.as_ref().map(|comparison| &comparison.resources);
    let owner = Subject::App(app.clone());
    let resources = api.store.blob_or_default(&owner, resources).await?;
    let (key, uid) = choose(&resources, &request).map_err(|why| ApiError::conflict(format!("`{app}`: {why}")))?;
    let query = QueryKind::DeleteResource {
        app: app.clone(),
        request,
        key: key.clone(),
        uid: uid.to_owned(),
    };
    api.query(&app, caller, query).await
}

pub(crate) async fn ancestry(
    api: ApiState,
    Named(app): Named,
    caller: Caller,
    Body(mut request): Body<AncestryRequest>,
) -> Reply {
    request.commit = commit_id(&request.commit).map_err(bad)?;
    api.query(
        &app,
        caller,
        QueryKind::Ancestry {
            app: app.clone(),
            request,
        },
    )
    .await
}

/// Runs the `doctor` checks that need no worker. It replies even if the table is unavailable.
pub(crate) async fn api_checks(api: ApiState) -> Json<DoctorReply> {
    let item_key = keys::self_check();
    let (last, dead_letters) = futures_util::join!(api.store.value(&item_key), api.queue.dead_letters());
    let mut checks = match last {
        Ok(last) => {
            let table = Topic::Table.is(CheckStatus::Passed, "it answers");
            let sweep = doctor::sweep(last.as_ref(), &api.settings, api.clock.now());
            [table, sweep]
                .into_iter()
                .chain(doctor::rotation(last.as_ref()))
                .collect()
        }
        Err(error) => vec![doctor::broken_table(error)],
    };
    checks.push(doctor::dead_letters(dead_letters));
    Json(DoctorReply { checks })
}

pub(crate) async fn examine(api: ApiState, caller: Caller) -> Reply {
    api.start_query(caller, QueryKind::Doctor).await
}

pub(crate) async fn status(
    api: ApiState,
    Path(CommandId { id }): Path<CommandId>,
) -> Result<Json<RequestStatus>, ApiError> {
    let (subject, id) = locate(&id, Subject::Query(String::new()));
    progress(&api, &subject, id).await
}
