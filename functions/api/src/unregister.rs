//! Removing a repository's credential and settings.

use axum::http::StatusCode;
use coracle_core::spec::RepositoryDefinition;
use coracle_protocol::{ClusterKey, RepoUrl, Subject, api::RepositoryId};
use coracle_store::{Write, keys};

use crate::{
    ApiState,
    error::ApiError,
    extract::{Params, bad},
};

pub(crate) async fn repository(
    api: ApiState,
    Params(RepositoryId { id, project }): Params<RepositoryId>,
) -> Result<StatusCode, ApiError> {
    let (text, template) = id.strip_suffix('*').map_or((id.as_str(), false), |text| (text, true));
    let url = text.parse::<RepoUrl>().map_err(bad)?;
    let mut found = api
        .store
        .list(&if template {
            keys::templates()
        } else {
            keys::repositories()
        })
        .await?;
    // `repo list` shows no scheme or port, so a URL that is copied from it may match several repositories.
    found.retain(|one| one.value.url.address() == url.address() || (url.is_bare() && one.value.url.key() == url.key()));
    // If no project is given, choose the Secret for all projects, or else the URL's only Secret.
    if project.is_some() || found.iter().any(|one| one.value.settings.project.is_none()) {
        found.retain(|one| one.value.settings.project == project);
    }
    let stored = match found.as_slice() {
        [one] => one,
        [] => return Err(ApiError::not_found("registered repository", id)),
        several => {
            let urls: Vec<_> = several.iter().map(|one| describe(&one.value)).collect();
            let error = format!("`{id}` is registered under several URLs or projects; give one of them");
            return Err(ApiError::conflict(error).with_details(&urls));
        }
    };
    if let Some(secret) = stored.value.origin.secret() {
        let error = format!("it is read from the Secret `{secret}` in the control namespace; delete that instead");
        return Err(ApiError::conflict(error));
    }
    // The default cluster's drift check finds any Secret that this definition overrode.
    let mut subjects = vec![Subject::Cluster(ClusterKey::of_default())];
    subjects.extend((!template).then(|| Subject::Repository(url.key())));
    let item_key = keys::repository(&stored.value.url, &stored.value.settings);
    let delete = Write::delete(&item_key).if_version(Some(&stored.version));
    api.write_and_recheck(vec![delete], subjects).await?;
    Ok(StatusCode::OK)
}

fn describe(RepositoryDefinition { url, settings, .. }: &RepositoryDefinition) -> String {
    settings
        .project
        .as_ref()
        .map_or_else(|| url.to_string(), |project| format!("{url} --project {project}"))
}
