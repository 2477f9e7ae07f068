//! The SCM provider generator: the API that it calls, and the parameters of each repository's branch.

use std::time::Duration;

use coracle_protocol::{GitProvider, GroupScope, HostedBranch, HostedRepository};
use serde::Deserialize;
use serde_json::json;

use super::{
    MapKey, ProviderQuery, RepositoryFilters, SecretKey, generator::poll_interval, params, params::Params,
    repository_filters::Filter,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ScmProvider {
    github: Option<GitHub>,
    gitlab: Option<GitLab>,
    filters: Vec<Filter>,
    clone_protocol: String,
    requeue_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GitHub {
    organization: String,
    api: String,
    token_ref: Option<SecretKey>,
    app_secret_name: String,
    all_branches: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GitLab {
    group: String,
    api: String,
    token_ref: Option<SecretKey>,
    all_branches: bool,
    include_subgroups: bool,
    include_shared_projects: Option<bool>,
    topic: String,
    insecure: bool,
    ca_ref: Option<MapKey>,
}

impl ScmProvider {
    /// Returns an error that does not depend on a matrix's parameters, or an empty string if there is none.
    pub(super) fn problem(&self) -> &'static str {
        let protocol = self.clone_protocol.as_str();
        match (&self.github, &self.gitlab) {
            _ if !["", "ssh", "https"].contains(&protocol) && !protocol.contains("{{") => {
                "takes a `cloneProtocol` of `ssh` or `https`"
            }
            (Some(github), None) if github.organization.is_empty() => "needs an `organization`",
            (None, Some(gitlab)) if gitlab.group.is_empty() => "needs a `group`",
            (Some(_), None) | (None, Some(_)) => "",
            _ => "needs either `github` or `gitlab`",
        }
    }

    pub fn poll(&self) -> Option<Duration> {
        poll_interval(self.requeue_after_seconds)
    }

    pub fn query(&self) -> Result<ProviderQuery<'_>, String> {
        match (&self.github, &self.gitlab) {
            (Some(github), _) => Ok(ProviderQuery {
                token: github.token_ref.as_ref(),
                app_secret: Some(github.app_secret_name.as_str()).filter(|name| !name.is_empty()),
                ..ProviderQuery::new(GitProvider::GitHub, &github.api, github.organization.clone())?
            }),
            (_, Some(gitlab)) => Ok(ProviderQuery {
                token: gitlab.token_ref.as_ref(),
                authority: gitlab.ca_ref.as_ref(),
                insecure: gitlab.insecure,
                ..ProviderQuery::new(GitProvider::GitLab, &gitlab.api, gitlab.group.replace("%2F", "/"))?
            }),
            (None, None) => Err(self.problem().into()),
        }
    }

    pub fn scope(&self) -> GroupScope {
        self.gitlab
            .as_ref()
            .map_or_else(GroupScope::default, |gitlab| GroupScope {
                subgroups: gitlab.include_subgroups,
                shared: gitlab.include_shared_projects.unwrap_or(true),
                topic: gitlab.topic.clone(),
            })
    }

    pub fn all_branches(&self) -> bool {
        self.github.as_ref().is_some_and(|github| github.all_branches)
            || self.gitlab.as_ref().is_some_and(|gitlab| gitlab.all_branches)
    }

    pub fn filters(&self) -> Result<RepositoryFilters, String> {
        RepositoryFilters::new(&self.filters)
    }

    pub fn url<'a>(&self, repository: &'a HostedRepository) -> Result<&'a str, String> {
        let url = match self.clone_protocol.as_str() {
            "" | "ssh" => &repository.ssh_url,
            "https" => &repository.https_url,
            other => return Err(format!("`cloneProtocol` must be `ssh` or `https`, and is `{other}`")),
        };
        url.as_deref()
            .ok_or_else(|| format!("`{}` has no URL for this `cloneProtocol`", repository.path()))
    }

    /// The parameters are flat strings, so they are the same in both template syntaxes.
    pub fn params(&self, repository: &HostedRepository, branch: &HostedBranch) -> Result<Params, String> {
        let url = self.url(repository)?;
        let sha = branch.head.as_str();
        let fields = json!({
            "organization": repository.owner,
            "repository": repository.name,
            "repository_id": repository.id.to_string(),
            "url": url,
            "branch": branch.name,
            "branchNormalized": params::normalized(&branch.name),
            "sha": sha,
            "short_sha": sha.get(..8),
            "short_sha_7": sha.get(..7),
            "labels": repository.topics.join(","),
        });
        params::shaped(fields, false)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{assert_error, commit};

    fn read(settings: Value) -> ScmProvider {
        serde_json::from_value(settings).unwrap()
    }

    #[test]
    fn a_branch_has_argo_cds_parameters_and_an_ssh_url_by_default() {
        let repository = HostedRepository {
            id: 123_456_789,
            owner: "team".into(),
            name: "shop".into(),
            ssh_url: Some("git@git.test:team/shop.git".into()),
            topics: vec!["a".into(), "b".into()],
            ..HostedRepository::default()
        };
        let branch = HostedBranch {
            name: "Feature/One_".into(),
            head: commit('a'),
        };
        let expected = json!({
            "organization": "team", "repository": "shop", "repository_id": "123456789", "labels": "a,b",
            "url": "git@git.test:team/shop.git", "branch": "Feature/One_", "branchNormalized": "feature-one",
            "sha": "a".repeat(40), "short_sha": "aaaaaaaa", "short_sha_7": "aaaaaaa",
        });
        let params = read(json!({})).params(&repository, &branch).unwrap();
        assert_eq!(Value::Object(params), expected);
        assert_error(
            read(json!({"cloneProtocol": "https"})).url(&repository),
            "`team/shop` has no URL",
        );
    }

    #[test]
    fn a_gitlab_group_includes_shared_projects_but_not_subgroups_by_default() {
        let generator = read(json!({"gitlab": {"group": "a/b", "api": "https://g.test/"}}));
        let scope = generator.scope();
        assert!(scope.shared && !scope.subgroups);
        let query = generator.query().unwrap();
        assert_eq!(
            (query.api.as_str(), query.url.as_str()),
            ("https://g.test/api/v4", "https://g.test/a/b")
        );
    }
}
