//! Finds the credentials with which an ApplicationSet's generator calls a Git provider.

use coracle_core::{
    Json,
    appset::{AppSet, ProviderQuery},
    k8s::ApiRejection,
    spec::{project::Repositories, provider::Reporting},
    util::text::decode_base64,
};
use coracle_protocol::{ClusterKey, Fault, ObjectKey, Permission, ProviderAccess, Secret, Trust};
use coracle_store::keys;
use serde_json::Value;

use crate::{connect::BreakerPolicy, step::Step};

/// Reads a Secret or a ConfigMap in the default cluster.
pub(super) async fn read_object(step: &Step<'_>, key: &ObjectKey) -> Result<Option<Value>, Fault> {
    let session = step.connect(&ClusterKey::of_default(), BreakerPolicy::Respect).await?;
    session.get(key, "v1").await.map_err(ApiRejection::into_fault)
}

/// Reads one key of a Secret or a ConfigMap. As in Argo CD, the object must be in the set's own namespace.
async fn value_of(step: &Step<'_>, set: &AppSet, kind: &str, name: &str, field: &str) -> Result<String, Fault> {
    let key = ObjectKey::new("", kind, set.manifest.text("/metadata/namespace"), name);
    let object = Box::pin(read_object(step, &key)).await?.unwrap_or_default();
    let text = object.at("/data").get(field).and_then(Value::as_str);
    let text = text.and_then(|text| match kind {
        "Secret" => decode_base64(text),
        _ => Some(text.to_owned()),
    });
    text.map(|text| text.trim().to_owned())
        .ok_or_else(|| Fault::permanent(format!("there is no {key} with the key `{field}`")))
}

/// `permission` is what a GitHub App's token is requested with.
pub(super) async fn sign_in(
    step: &Step<'_>,
    set: &AppSet,
    query: &ProviderQuery<'_>,
    permitted: &Repositories,
    permission: Permission,
) -> Result<ProviderAccess, Fault> {
    let ProviderQuery {
        provider, api, path, ..
    } = query.clone();
    let authorities = step.any_credentials().trusted(&api).await?;
    let mut access = ProviderAccess {
        provider,
        api,
        path,
        token: None,
        app: None,
        trust: Trust {
            authorities,
            anyone: query.insecure,
            proxy: None,
        },
    };
    if let Some(token) = query.token {
        access.token = Some(Secret::new(
            value_of(step, set, "Secret", &token.secret_name, &token.key).await?,
        ));
    } else if let Some(registered) = registered(step, set, query).await? {
        // A stored credential goes only to the API that its Secret names, with that Secret's TLS settings.
        let signed_in = step
            .sign_in_as(permitted.clone(), &registered, &[permission], false)
            .await?;
        return Ok(ProviderAccess {
            path: access.path,
            ..signed_in
        });
    } else if let Some(name) = query.app_secret {
        return Err(Fault::permanent(format!(
            "`{name}` is no repository Secret with a credential for this API"
        )));
    }
    if let Some(authority) = query.authority {
        access.trust.authorities = value_of(step, set, "ConfigMap", &authority.config_map_name, &authority.key).await?;
    }
    Ok(access)
}

/// Finds the stored credential to use: the Secret that `appSecretName` names, or else the one for the query's URL.
async fn registered(step: &Step<'_>, set: &AppSet, query: &ProviderQuery<'_>) -> Result<Option<Reporting>, Fault> {
    let name = query.app_secret.filter(|_| set.name.namespace().is_none());
    let templates = if name.is_some() {
        step.store.values(&keys::templates()).await?
    } else {
        Vec::new()
    };
    let named = templates.into_iter().find(|one| one.origin.secret() == name);
    let found = match named {
        Some(named) => Reporting::of(&named.url, &[&named], Some(query.provider)).map(|reporting| {
            let url = if named.url.covers(&query.url) {
                query.url.clone()
            } else {
                named.url.clone()
            };
            Reporting { url, ..reporting }
        }),
        None => step.reporting_by_key(&query.url.key(), Some(query.provider)).await?,
    };
    Ok(found.filter(|found| found.provider == query.provider && found.api.address() == query.api.address()))
}
