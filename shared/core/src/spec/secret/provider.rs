//! The annotations on a repository Secret that configure its Git provider.

use coracle_protocol::{GitProvider, RepoSignIn, RepoUrl};
use serde_json::{Value, json};

use super::annotation;
use crate::spec::{
    ProviderSettings, RepoKind, RepoSettings,
    provider::{is_web, locate},
};

const FORGE: &str = "coracle/forge";
const API: &str = "coracle/forge-api";
const CONTEXT: &str = "coracle/forge-context";
const PREVIEWS: &str = "coracle/previews";
const FORK_PREVIEWS: &str = "coracle/fork-previews";
pub(super) const ANNOTATIONS: [&str; 5] = [FORGE, API, CONTEXT, PREVIEWS, FORK_PREVIEWS];

pub(super) fn read(object: &Value, url: &RepoUrl, rest: &RepoSettings) -> Result<ProviderSettings, String> {
    let text = |name| annotation(object, name);
    let wrong = |name: &str, need: &str| format!("the annotation `{name}` {need}");
    let flag = |name| match text(name) {
        None | Some("false") => Ok(false),
        Some("true") => Ok(true),
        Some(_) => Err(wrong(name, "must be \"true\" or \"false\"")),
    };
    let provider = match text(FORGE) {
        None | Some("none") => None,
        Some("github") => Some(GitProvider::GitHub),
        Some("gitlab") => Some(GitProvider::GitLab),
        Some(_) => return Err(wrong(FORGE, "must be `github`, `gitlab` or `none`")),
    };
    let api = text(API).map(|api| {
        api.parse()
            .ok()
            .filter(is_web)
            .ok_or_else(|| wrong(API, "must look like `https://HOST/api/v3`"))
    });
    let settings = ProviderSettings {
        provider,
        off: text(FORGE) == Some("none"),
        api: api.transpose()?,
        context: text(CONTEXT).map(str::to_owned),
        previews: flag(PREVIEWS)?,
        fork_previews: flag(FORK_PREVIEWS)?,
    };
    let is_name = |name: &String| name.len() <= 40 && coracle_protocol::is_namespace(name) && !name.contains("--");
    let of_app = matches!(&rest.sign_in, RepoSignIn::GitHubApp(app) if app.api.is_some());
    Err(if settings == ProviderSettings::default() {
        return Ok(settings);
    } else if rest.kind != RepoKind::Git || !is_web(url) {
        format!("`{FORGE}` and `{PREVIEWS}` need a token: put them on a Secret for the Git repository's HTTPS URL")
    } else if !settings.context.iter().all(is_name) {
        wrong(CONTEXT, "takes up to 40 lower-case letters, digits and single dashes")
    } else if settings.fork_previews && !settings.previews {
        wrong(FORK_PREVIEWS, &format!("needs `{PREVIEWS}`"))
    } else if settings.off && settings.previews {
        wrong(PREVIEWS, &format!("cannot go with `{FORGE}: none`"))
    } else if !settings.off && !of_app && locate(url, settings.provider, settings.api.as_ref()).is_none() {
        wrong(FORGE, "must say whether this host is `github` or `gitlab`")
    } else {
        return Ok(settings);
    })
}

pub(super) fn annotations(settings: &ProviderSettings) -> Value {
    json!({
        FORGE: if settings.off { json!("none") } else { json!(settings.provider) },
        API: settings.api,
        CONTEXT: settings.context,
        PREVIEWS: settings.previews.then_some("true"),
        FORK_PREVIEWS: settings.fork_previews.then_some("true"),
    })
}
