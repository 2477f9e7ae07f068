//! The `filters` of an SCM provider generator.

use coracle_protocol::HostedRepository;
use regex_lite::Regex;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Filter {
    repository_match: Option<String>,
    label_match: Option<String>,
    branch_match: Option<String>,
    paths_exist: Option<Vec<String>>,
    paths_do_not_exist: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathCheck {
    pub path: String,
    pub exists: bool,
}

#[derive(Clone, Debug)]
struct Conditions {
    repository: Option<Regex>,
    label: Option<Regex>,
    branch: Option<Regex>,
    paths: Vec<PathCheck>,
}

/// Argo CD sorts filters into two groups, and a branch must pass one filter of each group that has any. Its manual says
/// that one filter of all is enough, but following the manual would deploy branches that Argo CD does not.
#[derive(Clone, Debug, Default)]
pub struct RepositoryFilters {
    /// The filters that look only at a repository's name and labels.
    of_repositories: Vec<Conditions>,
    /// The filters that look at a branch's name or paths.
    of_branches: Vec<Conditions>,
}

pub(super) fn compile(pattern: Option<&str>) -> Result<Option<Regex>, String> {
    pattern
        .map(|pattern| Regex::new(pattern).map_err(|error| format!("`{pattern}` in `filters`: {error}")))
        .transpose()
}

impl Conditions {
    fn new(filter: &Filter) -> Result<Self, String> {
        let mut paths = Vec::new();
        for (listed, exists) in [(&filter.paths_exist, true), (&filter.paths_do_not_exist, false)] {
            paths.extend(listed.iter().flatten().map(|path| PathCheck {
                path: path.trim_start_matches("./").trim_matches('/').to_owned(),
                exists,
            }));
        }
        Ok(Self {
            repository: compile(filter.repository_match.as_deref())?,
            label: compile(filter.label_match.as_deref())?,
            branch: compile(filter.branch_match.as_deref())?,
            paths,
        })
    }

    fn matches(&self, repository: &HostedRepository) -> bool {
        let has_label = |pattern: &Regex| repository.topics.iter().any(|topic| pattern.is_match(topic));
        let has_name = |pattern: &Regex| pattern.is_match(&repository.name);
        self.repository.as_ref().is_none_or(has_name) && self.label.as_ref().is_none_or(has_label)
    }
}

impl RepositoryFilters {
    pub(super) fn new(filters: &[Filter]) -> Result<Self, String> {
        let mut all = Self::default();
        for filter in filters {
            let conditions = Conditions::new(filter)?;
            if filter.branch_match.is_some() || filter.paths_exist.is_some() || filter.paths_do_not_exist.is_some() {
                all.of_branches.push(conditions);
            } else if filter.repository_match.is_some() || filter.label_match.is_some() {
                all.of_repositories.push(conditions);
            }
        }
        Ok(all)
    }

    /// Whether any branch of the repository could pass. If none could, its branches need not be listed.
    pub fn may_pass(&self, repository: &HostedRepository) -> bool {
        [&self.of_repositories, &self.of_branches]
            .into_iter()
            .all(|group| group.is_empty() || group.iter().any(|one| one.matches(repository)))
    }

    /// Returns what is left to check for a branch of a repository that [may pass](Self::may_pass). The branch passes if
    /// every check of one list holds.
    pub fn path_checks(&self, repository: &HostedRepository, branch: &str) -> Vec<Vec<PathCheck>> {
        if self.of_branches.is_empty() {
            return vec![Vec::new()];
        }
        self.of_branches
            .iter()
            .filter(|one| one.matches(repository) && one.branch.as_ref().is_none_or(|pattern| pattern.is_match(branch)))
            .map(|one| one.paths.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::strings;

    fn read(filters: Value) -> Result<RepositoryFilters, String> {
        RepositoryFilters::new(&serde_json::from_value::<Vec<Filter>>(filters).unwrap())
    }

    fn repository(name: &str, topics: &[&str]) -> HostedRepository {
        HostedRepository {
            name: name.into(),
            topics: strings(topics),
            ..HostedRepository::default()
        }
    }

    #[test]
    fn a_repository_needs_every_condition_of_one_filter() {
        let filters = json!([{"repositoryMatch": "^shop", "labelMatch": "^live$"}, {"repositoryMatch": "^cart"}, {}]);
        let filters = read(filters).unwrap();
        assert!(filters.may_pass(&repository("shop", &["go", "live"])));
        assert!(filters.may_pass(&repository("cart", &[])));
        assert!(!filters.may_pass(&repository("shop", &[])));
        assert!(read(json!([])).unwrap().may_pass(&repository("shop", &[])));
    }

    #[test]
    fn a_branch_needs_a_repository_filter_and_a_branch_filter_if_there_are_both() {
        let filters = read(json!([{"repositoryMatch": "^shop"}, {"branchMatch": "^main$"}])).unwrap();
        let shop = repository("shop", &[]);
        assert!(!filters.may_pass(&repository("cart", &[])));
        assert_eq!(filters.path_checks(&shop, "main").len(), 1);
        assert!(filters.path_checks(&shop, "next").is_empty());
    }

    #[test]
    fn paths_are_checked_only_where_the_rest_of_their_filter_matches() {
        let filters = json!([{"repositoryMatch": "^shop", "pathsExist": ["deploy/"], "pathsDoNotExist": ["./off"]}]);
        let filters = read(filters).unwrap();
        assert!(!filters.may_pass(&repository("cart", &[])));
        let expected = [("deploy", true), ("off", false)].map(|(path, exists)| PathCheck {
            path: path.into(),
            exists,
        });
        assert_eq!(
            filters.path_checks(&repository("shop", &[]), "main"),
            [expected.to_vec()]
        );
    }

    #[test]
    fn an_invalid_pattern_is_named() {
        let error = read(json!([{"labelMatch": "("}])).unwrap_err();
        assert!(error.starts_with("`(` in `filters`"), "{error}");
    }
}
