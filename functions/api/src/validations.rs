//! Asks a worker to validate an app or a repository before it is stored, as `argocd app create` and `repo add` do.

use coracle_core::{
    app::QueryKind,
    apply::{AnyDefinition, Checked, Definition, check},
};
use coracle_protocol::api::{Document, ValidationRequest};

use crate::{ApiState, commands::Reply, error::ApiError, extract::Body, guard::Caller, masking::refuse_masked};

pub(crate) async fn validate(
    api: ApiState,
    caller: Caller,
    Body(ValidationRequest {
        mut object,
        keep_stored_settings,
    }): Body<ValidationRequest>,
) -> Reply {
    refuse_masked(&object)?;
    if keep_stored_settings {
        object = api.with_stored_settings(&object).await?;
    }
    let document = Document {
        origin: String::new(),
        object,
    };
    let Checked { mut definitions, .. } =
        check(&[document], &api.settings).map_err(|errors| ApiError::invalid(&errors))?;
    api.check_projects(&definitions).await?;
    let query = match definitions.pop() {
        Some(Definition::App(app)) => Some(QueryKind::ValidateApp { manifest: app.manifest }),
        Some(Definition::Repository(secret)) => {
            match api.define_repository(*secret, keep_stored_settings, &mut None).await? {
                (.., AnyDefinition::Repository(repository)) => Some(QueryKind::ValidateRepository {
                    repository: Box::new(repository),
                }),
                _ => None,
            }
        }
        _ => None,
    };
    let query =
        query.ok_or_else(|| ApiError::invalid(&["it is neither an Application nor a repository's Secret".into()]))?;
    api.start_query(caller, query).await
}
