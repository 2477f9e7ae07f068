//! The pull request generator: the API that it calls, its filters, and the parameters of each pull request.

use std::time::Duration;

use coracle_protocol::{GitProvider, PullRequest};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    MapKey, ProviderQuery, SecretKey, generator::poll_interval, params, params::Params, repository_filters::compile,
};
use crate::Json;

const LONGEST_SLUG: usize = 50;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PullRequests {
    github: Option<GitHub>,
    gitlab: Option<GitLab>,
    filters: Vec<Filter>,
    requeue_after_seconds: Option<u32>,
    continue_on_repo_not_found_error: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GitHub {
    owner: String,
    repo: String,
    api: String,
    token_ref: Option<SecretKey>,
    app_secret_name: String,
    labels: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct GitLab {
    project: Value,
    api: String,
    token_ref: Option<SecretKey>,
    labels: Vec<String>,
    pull_request_state: String,
    insecure: bool,
    ca_ref: Option<MapKey>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Filter {
    #[serde(rename = "branchMatch")]
    branch: Option<String>,
    #[serde(rename = "targetBranchMatch")]
    target_branch: Option<String>,
    #[serde(rename = "titleMatch")]
    title: Option<String>,
}

/// Matches Argo CD's slug, except that non-ASCII letters are not transliterated.
fn slug(text: &str) -> String {
    let text = text
        .to_lowercase()
        .replace('&', "and")
        .replace('@', "at")
        .replace(['"', '\'', '’'], "");
    let slug = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    let end = slug
        .get(..=LONGEST_SLUG)
        .map_or(slug.len(), |start| start.rfind('-').unwrap_or(LONGEST_SLUG));
    slug.get(..end).unwrap_or_default().to_owned()
}

impl PullRequests {
    /// Returns an error that does not depend on a matrix's parameters, or an empty string if there is none.
    pub(super) fn problem(&self) -> &'static str {
        match (&self.github, &self.gitlab) {
            _ if self.continue_on_repo_not_found_error => {
                "does not support `continueOnRepoNotFoundError`: a token that lost its permissions would delete every app"
            }
            (Some(github), None) if github.owner.is_empty() || github.repo.is_empty() => {
                "needs an `owner` and a `repo`"
            }
            (None, Some(gitlab)) if !gitlab.project.is_u64() && gitlab.project.text("").is_empty() => {
                "needs a `project`"
            }
            (None, Some(gitlab))
                if !["", "opened", "closed", "merged", "locked"].contains(&&*gitlab.pull_request_state) =>
            {
                "takes a `pullRequestState` of `opened`, `closed`, `merged` or `locked`"
            }
            (Some(_), None) | (None, Some(_)) => "",
            _ => "needs either `github` or `gitlab`",
        }
    }

    /// Returns the poll interval. `None` means that the generator relies on webhook events alone.
    pub fn poll(&self) -> Option<Duration> {
        poll_interval(self.requeue_after_seconds)
    }

    pub fn query(&self) -> Result<ProviderQuery<'_>, String> {
        match (&self.github, &self.gitlab) {
            (Some(github), _) => {
                let path = format!("{}/{}", github.owner, github.repo);
                Ok(ProviderQuery {
                    token: github.token_ref.as_ref(),
                    app_secret: Some(github.app_secret_name.as_str()).filter(|name| !name.is_empty()),
                    ..ProviderQuery::new(GitProvider::GitHub, &github.api, path)?
                })
            }
            (_, Some(gitlab)) => {
                let project = &gitlab.project;
                let path = project
                    .as_str()
                    .map_or_else(|| project.to_string(), |path| path.replace("%2F", "/"));
                Ok(ProviderQuery {
                    token: gitlab.token_ref.as_ref(),
                    authority: gitlab.ca_ref.as_ref(),
                    insecure: gitlab.insecure,
                    ..ProviderQuery::new(GitProvider::GitLab, &gitlab.api, path)?
                })
            }
            (None, None) => Err(self.problem().into()),
        }
    }

    pub fn state(&self) -> Option<&str> {
        let state = self.gitlab.as_ref().map(|gitlab| gitlab.pull_request_state.as_str());
        state.filter(|state| !state.is_empty())
    }

    /// Returns the parameters of each pull request that has every label and matches every pattern of one filter.
    ///
    /// Anyone can open a pull request from a fork, so forks count only with `takes_forks`, or if the generator requires
    /// a label, which only a maintainer can add.
    pub fn params(&self, requests: &[PullRequest], takes_forks: bool, go: bool) -> Result<Vec<Params>, String> {
        let filter = |one: &Filter| {
            Ok([
                compile(one.branch.as_deref())?,
                compile(one.target_branch.as_deref())?,
                compile(one.title.as_deref())?,
            ])
        };
        let filters = self.filters.iter().map(filter).collect::<Result<Vec<_>, String>>()?;
        let labels: Vec<_> = self
            .github
            .iter()
            .flat_map(|one| &one.labels)
            .chain(self.gitlab.iter().flat_map(|one| &one.labels))
            .collect();
        let is_taken = |request: &&PullRequest| {
            let texts = [&request.branch, &request.target_branch, &request.title];
            let passes = |patterns: &[Option<Regex>; 3]| {
                let mut pairs = patterns.iter().zip(texts);
                pairs.all(|(pattern, text)| pattern.as_ref().is_none_or(|pattern| pattern.is_match(text)))
            };
            (!request.from_fork || takes_forks || !labels.is_empty())
                && labels.iter().all(|label| request.labels.contains(label))
                && (filters.is_empty() || filters.iter().any(passes))
        };
        let yielded = |request: &PullRequest| {
            let head = request.head.as_str();
            let mut fields = json!({
                "number": request.number.to_string(),
                "title": request.title,
                "author": request.author,
                "branch": request.branch,
                "branch_slug": slug(&request.branch),
                "target_branch": request.target_branch,
                "target_branch_slug": slug(&request.target_branch),
                "head_sha": head,
                "head_short_sha": head.get(..8),
                "head_short_sha_7": head.get(..7),
            });
            if go {
                fields.put(&["labels"], json!(request.labels));
            }
            params::shaped(fields, go)
        };
        requests.iter().filter(is_taken).map(yielded).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{commit, strings};

    fn read(settings: Value) -> PullRequests {
        serde_json::from_value(settings).unwrap()
    }

    #[test]
    fn a_slug_is_cut_between_words() {
        assert_eq!(slug("Feature/A_b--c&d"), "feature-a-b-candd");
        assert_eq!(slug(&"abcdefg/".repeat(9)), ["abcdefg"; 6].join("-"));
        assert_eq!(slug(&"é".repeat(60)), "");
        assert_eq!(slug(&"a".repeat(60)).len(), 50);
    }

    #[test]
    fn the_api_and_the_repository_are_derived_from_argo_cds_fields() {
        for (settings, expected) in [
            (
                json!({"github": {"owner": "o", "repo": "r"}}),
                "https://api.github.com github.com/o/r",
            ),
            (
                json!({"github": {"owner": "o", "repo": "r", "api": "https://api.github.com/"}}),
                "https://api.github.com github.com/o/r",
            ),
            (
                json!({"github": {"owner": "o", "repo": "r", "api": "https://g.test/"}}),
                "https://g.test/api/v3 g.test/o/r",
            ),
            (
                json!({"gitlab": {"project": 12}}),
                "https://gitlab.com/api/v4 gitlab.com/12",
            ),
            (
                json!({"gitlab": {"project": "a/b/c", "api": "https://g.test/lab/api/v4"}}),
                "https://g.test/lab/api/v4 g.test/lab/a/b/c",
            ),
        ] {
            let generator = read(settings);
            let query = generator.query().unwrap();
            assert_eq!(format!("{} {}", query.api, query.url.key()), expected);
        }
    }

    #[test]
    fn a_pull_request_needs_every_label_and_one_whole_filter() {
        let request = |number, branch: &str, title: &str, labels: &[&str]| PullRequest {
            number,
            title: title.into(),
            author: String::new(),
            branch: branch.into(),
            target_branch: "main".into(),
            head: commit('a'),
            labels: strings(labels),
            from_fork: false,
        };
        let filters = json!([{"branchMatch": "^feat", "targetBranchMatch": "main"}, {"titleMatch": "try"}]);
        let generator = read(json!({"github": {"owner": "o", "repo": "r", "labels": ["a", "b"]}, "filters": filters}));
        let all = [
            request(1, "feat/x", "", &["a", "b", "c"]),
            request(2, "feat/y", "", &["a"]),
            request(3, "fix", "", &["a", "b"]),
            request(4, "fix", "a try", &["b", "a"]),
        ];
        let taken = generator.params(&all, false, false).unwrap();
        assert_eq!(
            taken.iter().map(|params| &params["number"]).collect::<Vec<_>>(),
            ["1", "4"]
        );
    }
}
