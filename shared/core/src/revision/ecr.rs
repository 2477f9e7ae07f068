//! Which references a push to an ECR repository can move.

use std::collections::BTreeSet;

use coracle_protocol::{Content, EcrRepository, Reference, RepoKey, RepoUrl};

use super::immutable;
use crate::spec::RepositoryDefinition;

/// The repository that was pushed to, under each host name that an app may know it by.
pub struct EcrPush<'a> {
    name: &'a str,
    hosts: BTreeSet<String>,
}

fn key_of(url: &str) -> Option<RepoKey> {
    url.parse::<RepoUrl>().ok().map(|url| url.key())
}

impl<'a> EcrPush<'a> {
    /// A definition can mark another host as ECR. It names only a region, so it counts for every account.
    pub fn new(repository: &'a EcrRepository, definitions: &[RepositoryDefinition]) -> Self {
        let EcrRepository { account, region, name } = repository;
        let mut hosts = BTreeSet::from([
            format!("{account}.dkr.ecr.{region}.amazonaws.com"),
            format!("{account}.dkr.ecr.{region}.amazonaws.com.cn"),
            format!("{account}.dkr.ecr-fips.{region}.amazonaws.com"),
            format!("{account}.dkr-ecr.{region}.on.aws"),
            format!("{account}.dkr-ecr-fips.{region}.on.aws"),
        ]);
        let marked = definitions
            .iter()
            .filter(|one| one.settings.ecr_region.as_ref() == Some(region));
        hosts.extend(marked.map(|one| one.url.host().to_owned()));
        Self { name, hosts }
    }

    /// Returns the keys that the repository may be polled under. A chart's key leaves out the chart's name, which can
    /// be any number of the path's last segments.
    pub fn keys(&self) -> BTreeSet<RepoKey> {
        let parents = self.name.match_indices('/').filter_map(|(at, _)| self.name.get(..at));
        parents
            .chain(["", self.name])
            .flat_map(|path| self.keys_of(path))
            .collect()
    }

    fn keys_of(&self, path: &str) -> Vec<RepoKey> {
        let urls = self.hosts.iter().map(|host| format!("oci://{host}/{path}"));
        urls.filter_map(|url| key_of(&url)).collect()
    }

    /// Whether the push can change what `reference` resolves to.
    pub fn can_move(&self, reference: &Reference) -> bool {
        if !reference.url.is_registry() || immutable(reference, None).is_some() {
            return false;
        }
        let pushed = self.keys_of(self.name);
        let is_pushed = |url: &str| key_of(url).is_some_and(|key| pushed.contains(&key));
        let url = reference.url.as_str().trim_end_matches('/');
        match &reference.content {
            // The URL is either the chart's parent or the chart's own.
            Content::Chart(chart) => {
                is_pushed(&format!("{url}/{chart}")) || (url.ends_with(&format!("/{chart}")) && is_pushed(url))
            }
            _ => is_pushed(url),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::repositories::ecr_region;

    const HOST: &str = "111122223333.dkr.ecr.eu-west-1.amazonaws.com";

    fn repository() -> EcrRepository {
        EcrRepository {
            account: "111122223333".into(),
            region: "eu-west-1".into(),
            name: "team/charts/api".into(),
        }
    }

    #[test]
    fn a_push_moves_only_the_ranges_and_tags_of_its_own_repository() {
        let repository = repository();
        let push = EcrPush::new(&repository, &[]);
        let digest = format!("sha256:{}", "a".repeat(64));
        for (url, chart, target, moves) in [
            ("HOST/team/charts", "api", "1.x", true),
            ("HOST", "team/charts/api", "*", true),
            ("oci://HOST/team/", "charts/api", "1.x", true),
            ("oci://HOST/team/charts/api", "api", "1.x", true),
            ("oci://HOST/team/charts/api", "", "latest", true),
            ("111122223333.dkr-ecr.eu-west-1.on.aws/team/charts", "api", "1.x", true),
            ("HOST/team/charts", "api", "1.0.0", false),
            ("oci://HOST/team/charts/api", "", digest.as_str(), false),
            ("HOST/team/charts", "web", "1.x", false),
            ("HOST/team/charts/api", "chart", "1.x", false),
            ("oci://HOST/team/charts", "", "latest", false),
            ("https://HOST/team/charts", "api", "1.x", false),
            (
                "444455556666.dkr.ecr.eu-west-1.amazonaws.com/team/charts",
                "api",
                "1.x",
                false,
            ),
            (
                "111122223333.dkr.ecr.eu-west-2.amazonaws.com/team/charts",
                "api",
                "1.x",
                false,
            ),
        ] {
            let reference = Reference {
                url: url.replace("HOST", HOST).parse().unwrap(),
                target: target.into(),
                content: match chart {
                    "" => Content::Tree,
                    chart => Content::Chart(chart.into()),
                },
            };
            assert_eq!(push.can_move(&reference), moves, "{url} {chart} {target}");
            assert!(!moves || push.keys().contains(&reference.url.key()), "{url}");
        }
    }

    #[test]
    fn each_host_is_one_that_coracle_signs_in_to_as_ecr() {
        let repository = repository();
        for host in EcrPush::new(&repository, &[]).hosts {
            assert_eq!(ecr_region(&host.parse().unwrap()), Some("eu-west-1"), "{host}");
        }
    }
}
