//! Chooses the stored repository Secret that applies to a URL.

use std::collections::BTreeSet;

use coracle_protocol::{RepoUrl, is_region};

use super::{Password, RepositoryDefinition};

/// Returns the URLs whose Secrets may apply to `url`, closest first. A registry's Secret applies to everything under
/// it.
pub fn candidates(url: &RepoUrl) -> Vec<RepoUrl> {
    let parent = |url: &RepoUrl| {
        let (parent, _) = url
            .as_str()
            .trim_end_matches('/')
            .rsplit_once('/')
            .filter(|_| url.is_registry())?;
        parent.parse().ok().filter(|parent: &RepoUrl| parent.covers(url))
    };
    std::iter::successors(Some(url.clone()), parent).collect()
}

/// The Secrets that may apply to one URL, across all projects.
#[derive(Clone, Debug, Default)]
pub struct Registered {
    pub own: Vec<RepositoryDefinition>,
    pub templates: Vec<RepositoryDefinition>,
}

impl Registered {
    pub fn projects(&self) -> Vec<&str> {
        let all = self
            .own
            .iter()
            .chain(&self.templates)
            .filter_map(|one| one.settings.project.as_deref());
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Returns the repository's own Secret, and the template that supplies its credential. Secrets that are scoped to
    /// `project` are preferred.
    pub fn for_project(&self, project: Option<&str>) -> [Option<RepositoryDefinition>; 2] {
        let serves =
            |one: &&RepositoryDefinition| one.settings.project.as_deref().is_none_or(|own| Some(own) == project);
        let rank = |one: &&RepositoryDefinition| (one.url.address().len(), one.settings.project.is_some());
        // A project's Secret with no credential does not hide the one that all projects share for the same URL.
        let own = self
            .own
            .iter()
            .filter(serves)
            .max_by_key(|one| (rank(one).0, one.has_credential(), rank(one).1));
        // As in Argo CD, a template is used only where the repository's own Secret has no credential.
        let needs_template = own.is_none_or(|own| !own.has_credential() && own.password != Password::Omitted);
        let template = self
            .templates
            .iter()
            .filter(serves)
            .filter(|_| needs_template)
            .max_by_key(rank);
        [own.cloned(), template.cloned()]
    }

    /// Returns each choice of Secrets to try for work that belongs to no project, such as reading refs for all of a
    /// repository's apps at once.
    pub fn for_any_project(&self) -> Vec<[Option<RepositoryDefinition>; 2]> {
        let shared = self.for_project(None);
        let scoped = self
            .projects()
            .into_iter()
            .map(|project| self.for_project(Some(project)));
        if shared.iter().flatten().any(RepositoryDefinition::has_credential) {
            [shared].into_iter().chain(scoped).collect()
        } else {
            scoped.chain([shared]).collect()
        }
    }
}

/// Returns the region if the host name is ECR's. Only AWS serves such hosts, so only AWS sees the role's token.
pub fn ecr_region(url: &RepoUrl) -> Option<&str> {
    let labels: Vec<_> = url.host().split('.').collect();
    let (account, region) = match labels.as_slice() {
        [account, "dkr", "ecr" | "ecr-fips", region, "amazonaws", "com"]
        | [account, "dkr", "ecr", region, "amazonaws", "com", "cn"]
        | [account, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"] => (*account, *region),
        _ => return None,
    };
    let is_account = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    (url.is_registry() && url.port() == 443 && is_account && is_region(region)).then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_inherits_from_above() {
        let all = |text: &str| {
            candidates(&text.parse().unwrap())
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            all("oci://r.test/a/b"),
            ["oci://r.test/a/b", "oci://r.test/a", "oci://r.test"]
        );
        assert_eq!(all("https://g.test/a/b"), ["https://g.test/a/b"]);
    }

    #[test]
    fn the_roles_token_is_for_ecrs_own_names_only() {
        let region = |text: &str| ecr_region(&text.parse().unwrap()).map(str::to_owned);
        for host in [
            "123456789012.dkr.ecr.eu-west-1.amazonaws.com/charts",
            "oci://123456789012.dkr-ecr.eu-west-1.on.aws",
        ] {
            assert_eq!(region(host).as_deref(), Some("eu-west-1"));
        }
        for host in [
            "123456789012.dkr.ecr.eu-west-1.amazonaws.com.example.test",
            "123456789012.dkr.ecr.s3.amazonaws.com",
            "http://123456789012.dkr.ecr.eu-west-1.amazonaws.com",
        ] {
            assert_eq!(region(host), None, "{host}");
        }
    }
}
