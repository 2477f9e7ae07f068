//! A project's `sourceRepos`.

use coracle_protocol::Fault;
use globset::GlobSet;

use crate::{
    spec::{RepoSettings, RepositoryDefinition},
    util::glob,
};

#[derive(Clone, Debug, Default)]
pub struct Repositories {
    project: String,
    /// `None` allows whatever is not denied.
    allowed: Option<Vec<GlobSet>>,
    denied: Vec<GlobSet>,
    /// The repositories whose Secrets name this project. As in Argo CD, they need not be listed.
    own: Vec<String>,
}

/// Normalizes a URL: lower case, with no user, default port, `.git` suffix or empty path segment.
fn normalise(text: &str) -> String {
    let text = text.trim().to_lowercase();
    let (scheme, rest) = match text.split_once("://") {
        Some(("ssh" | "git+ssh", rest)) => ("ssh://", rest.to_owned()),
        Some(("https", rest)) => ("https://", rest.to_owned()),
        Some(("http", rest)) => ("http://", rest.to_owned()),
        Some(("oci", rest)) => ("", rest.to_owned()),
        None if text.split('/').next().is_some_and(|host| host.contains('@')) => ("ssh://", text.replacen(':', "/", 1)),
        _ => return text.trim_end_matches('/').trim_end_matches(".git").to_owned(),
    };
    let mut parts = rest.split('/').filter(|part| !matches!(*part, "" | "."));
    let host = parts.next().unwrap_or_default().rsplit('@').next().unwrap_or_default();
    let host = [":443", ":80", ":22", "."]
        .iter()
        .fold(host, |host, end| host.strip_suffix(end).unwrap_or(host));
    let whole = [host].into_iter().chain(parts).collect::<Vec<_>>().join("/");
    format!("{scheme}{}", whole.trim_end_matches(".git").trim_end_matches('/'))
}

impl Repositories {
    pub(super) fn read(project: &str, patterns: &[String]) -> Result<Self, String> {
        let compile = |pattern: &str| {
            glob::for_url(&if pattern == "*" {
                "**".into()
            } else {
                normalise(pattern)
            })
        };
        let denied: Vec<_> = patterns
            .iter()
            .filter_map(|pattern| pattern.strip_prefix('!'))
            .map(compile)
            .collect::<Result<_, _>>()?;
        let allowed: Vec<_> = patterns
            .iter()
            .filter(|pattern| !pattern.starts_with('!'))
            .map(|pattern| compile(pattern))
            .collect::<Result<_, _>>()?;
        let allowed = Some(allowed).filter(|allowed| !allowed.is_empty() || denied.is_empty());
        Ok(Self {
            project: project.to_owned(),
            allowed,
            denied,
            own: Vec::new(),
        })
    }

    /// Allows every URL, using the credentials that are available to this project.
    pub fn any_for(project: &str) -> Self {
        Self {
            project: project.to_owned(),
            ..Self::default()
        }
    }

    /// Returns the project's name. `None` for Coracle's own work, which belongs to no project.
    pub fn project(&self) -> Option<&str> {
        Some(self.project.as_str()).filter(|project| !project.is_empty())
    }

    pub fn may_use(&self, settings: &RepoSettings) -> bool {
        settings
            .project
            .as_deref()
            .zip(self.project())
            .is_none_or(|(owner, user)| owner == user)
    }

    /// Also permits those of the `registered` repositories that are scoped to this project.
    pub fn add_own<'a>(&mut self, registered: impl IntoIterator<Item = &'a RepositoryDefinition>) {
        let own = registered
            .into_iter()
            .filter(|one| one.settings.project.as_ref() == Some(&self.project));
        self.own = own.map(|one| normalise(one.url.as_str())).collect();
    }

    /// Checks a URL against `sourceRepos`. `url` must have no credential and no query.
    pub fn admit(&self, url: &str) -> Result<(), Fault> {
        let plain = normalise(url);
        let matches = |globs: &[GlobSet]| globs.iter().any(|glob| glob.is_match(&plain));
        // The host would decode a percent-encoded name, which could bypass a deny pattern.
        let disguised = !self.denied.is_empty() && plain.replace("%20", " ").contains('%');
        if matches(&self.denied)
            || disguised
            || !(self.allowed.as_deref().is_none_or(matches) || self.own.contains(&plain))
        {
            return Err(Fault::permanent(format!(
                "`{url}` is not permitted by `sourceRepos` of the project `{}`",
                self.project
            )));
        }
        Ok(())
    }
}
