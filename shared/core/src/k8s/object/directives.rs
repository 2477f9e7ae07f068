//! The sync and compare options in an object's annotations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Json,
    util::{
        digest::{digest_fields, digest_variants},
        json::words,
    },
};

const WAVE: &str = "argocd.argoproj.io/sync-wave";
pub(super) const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// The annotations and labels that make Helm and Flux keep an object after it is removed from its source.
const KEEP_MARKS: [(&str, &str); 2] = [
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "one for each of Argo CD's switches")]
pub struct Directives {
    pub wave: i32,
    /// What to do when the object is removed from Git.
    pub prune: Option<Removal>,
    /// What to do when the object's app is deleted.
    pub delete: Option<Removal>,
    pub prune_last: bool,
    pub replace: bool,
    /// Whether to delete and recreate the object when an immutable field has changed.
    pub force: bool,
    pub kind_may_be_missing: bool,
    /// `Validate=false` changes nothing, because unknown fields are always dropped. Stored digests include it.
    pub skip_validation: bool,
    pub ignore_extraneous: bool,
    pub ignore_health: bool,
}

digest_fields!(Directives {
    wave: "wave",
    prune: "prune",
    delete: "delete",
    prune_last: "pruneLast",
    replace: "replace",
    force: "force",
    kind_may_be_missing: "kindMayBeMissing",
    skip_validation: "skipValidation",
    ignore_extraneous: "ignoreExtraneous",
    ignore_health: "ignoreHealth",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Removal {
    Allow,
    Confirm,
    Never,
}

digest_variants!(Removal {
    Allow: "Allow",
    Confirm: "Confirm",
    Never: "Never"
});

impl Directives {
    pub fn read(object: &Value) -> Result<Self, String> {
        let mut directives = Self {
            wave: wave(object)?,
            ..Self::default()
        };
        for option in words(object.annotation(SYNC_OPTIONS)) {
            // Argo CD reads these on an Application only, yet charts often put them on objects.
            let for_apps = ["CreateNamespace", "ApplyOutOfSyncOnly", "RespectIgnoreDifferences"];
            if !directives.set(option) && !is_switch(option, &for_apps) {
                return Err(format!("the sync option `{option}` is not supported"));
            }
        }
        if is_kept_for_another_tool(object) {
            directives = directives.protected();
        }
        for option in words(object.annotation("argocd.argoproj.io/compare-options")) {
            directives.ignore_extraneous |= option == "IgnoreExtraneous";
            if option != "IgnoreExtraneous" && !is_switch(option, &["ServerSideDiff", "IncludeMutationWebhook"]) {
                return Err(format!("the compare option `{option}` is not supported"));
            }
        }
        directives.ignore_health = object.annotation("argocd.argoproj.io/ignore-healthcheck") == Some("true");
        Ok(directives)
    }

    /// Reads a live object's directives. Invalid annotations prevent pruning and deletion, in case they were meant to.
    pub fn of_live(live: &Value) -> Self {
        Self::read(live).unwrap_or(Self::default().protected())
    }

    pub(crate) fn protected(self) -> Self {
        Self {
            prune: Some(Removal::Never),
            delete: Some(Removal::Never),
            ..self
        }
    }

    pub fn protects(&self) -> bool {
        [self.prune, self.delete].contains(&Some(Removal::Never))
    }

    /// Sets a sync option that is valid on both objects and apps. Returns `false` for any other option.
    pub(crate) fn set(&mut self, option: &str) -> bool {
        let (name, value) = option.split_once('=').unwrap_or_default();
        let removal = match (name, value) {
            (_, "true") => Removal::Allow,
            (_, "false") => Removal::Never,
            ("Prune" | "Delete", "confirm") => Removal::Confirm,
            _ => return false,
        };
        let is_on = value == "true";
        match name {
            "Prune" => self.prune = Some(removal),
            "Delete" => self.delete = Some(removal),
            "PruneLast" => self.prune_last = is_on,
            "Validate" => self.skip_validation = !is_on,
            "Replace" => self.replace = is_on,
            "Force" => self.force = is_on,
            "SkipDryRunOnMissingResource" => self.kind_may_be_missing = is_on,
            "ServerSideApply" => {}
            _ => return false,
        }
        true
    }
}

fn is_kept_for_another_tool(object: &Value) -> bool {
    let mut marks = object
        .entries("/metadata/annotations")
        .chain(object.entries("/metadata/labels"));
    marks.any(|(name, value)| {
        let value = value.text("").trim();
        KEEP_MARKS
            .iter()
            .any(|(key, word)| name.eq_ignore_ascii_case(key) && value.eq_ignore_ascii_case(word))
    })
}

fn is_switch(option: &str, names: &[&str]) -> bool {
    matches!(option.split_once('='), Some((name, "true" | "false")) if names.contains(&name))
}

fn wave(object: &Value) -> Result<i32, String> {
    let Some((name, text)) = [WAVE, "helm.sh/hook-weight"]
        .iter()
        .find_map(|name| Some((name, object.annotation(name)?)))
    else {
        return Ok(0);
    };
    text.trim()
        .parse()
        .map_err(|_| format!("`{name}` must be a whole number, and is `{text}`"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::assert_error;

    fn annotated(name: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {name: value}}})
    }

    #[test]
    fn every_tools_keep_annotation_protects_in_any_letter_case() {
        for (name, value) in [
            (SYNC_OPTIONS, "Prune=false"),
            ("helm.sh/resource-policy", "keep"),
            ("helm.sh/Resource-Policy", " KEEP"),
            ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
            ("kustomize.toolkit.fluxcd.io/prune", "Disabled"),
        ] {
            assert_eq!(
                Directives::read(&annotated(name, value)).unwrap().prune,
                Some(Removal::Never),
                "{name}"
            );
        }
    }

    #[test]
    fn a_misspelt_option_is_an_error_in_git_and_a_protection_in_the_cluster() {
        let object = annotated(SYNC_OPTIONS, "Validate=false, prune=false");
        assert_eq!(
            Directives::read(&object).unwrap_err(),
            "the sync option `prune=false` is not supported"
        );
        assert_eq!(Directives::of_live(&object).prune, Some(Removal::Never));
        assert!(Directives::read(&annotated(SYNC_OPTIONS, "CreateNamespace=banana")).is_err());
        assert!(Directives::read(&annotated("argocd.argoproj.io/compare-options", "IgnoreExtranous")).is_err());
        assert_error(Directives::read(&annotated(WAVE, "first")), "`first`");
    }
}
