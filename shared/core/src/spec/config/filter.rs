//! `resource.inclusions` and `resource.exclusions`.

use coracle_protocol::{ClusterKey, ObjectKey};
use serde::Deserialize;

use super::from_yaml;
use crate::util::glob;

/// An empty list matches everything, so a misspelt field must be rejected rather than treated as absent.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Filter {
    api_groups: Vec<String>,
    kinds: Vec<String>,
    clusters: Vec<String>,
}

impl Filter {
    pub(super) fn covers(&self, cluster: &str) -> bool {
        any(&self.clusters, cluster)
    }

    pub(super) fn matches(&self, key: &ObjectKey) -> bool {
        any(&self.api_groups, &key.group) && any(&self.kinds, &key.kind)
    }
}

fn any(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| glob::matches(pattern, text))
}

pub(super) fn read(text: &str) -> Result<Vec<Filter>, String> {
    let mut filters: Vec<Filter> = from_yaml(text)?;
    for filter in &mut filters {
        for cluster in &mut filter.clusters {
            *cluster = ClusterKey::new(cluster).to_string();
        }
        for pattern in filter.api_groups.iter().chain(&filter.kinds).chain(&filter.clusters) {
            glob::check(pattern)?;
        }
    }
    Ok(filters)
}
