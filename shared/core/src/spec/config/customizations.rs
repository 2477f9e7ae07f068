//! `resource.customizations`, in both its single-key and its split-key forms.

use std::collections::BTreeMap;

use coracle_protocol::{HealthScript, IgnoreRule};
use serde::Deserialize;
use serde_json::Value;

use super::{Script, check_rule, from_yaml, quote};
use crate::util::glob;

const UNUSED: [&str; 3] = ["actions", "ignoreResourceUpdates", "knownTypeFields"];

/// By `GROUP/KIND`, or `KIND` for the core group.
#[derive(Default)]
pub(super) struct Customizations(BTreeMap<String, Customization>);

#[derive(Default)]
struct Customization {
    label: String,
    source: String,
    open_libs: bool,
    rule: Option<IgnoreRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Paths {
    json_pointers: Vec<String>,
    jq_path_expressions: Vec<String>,
    managed_fields_managers: Vec<String>,
}

impl Customizations {
    pub(super) fn read_single(&mut self, text: &str, unused: &mut Vec<String>) -> Result<(), String> {
        for (target, fields) in from_yaml::<BTreeMap<String, BTreeMap<String, Value>>>(text)? {
            for (field, value) in fields {
                let label = format!("`{field}` of `{target}` in `resource.customizations`");
                let aspect = match field.as_str() {
                    "health.lua" => "health",
                    "health.lua.useOpenLibs" => "useOpenLibs",
                    "health" | "useOpenLibs" => return Err(format!("`{target}`: `{field}` is not a field here")),
                    other => other,
                };
                // JSON is YAML too, so `ignoreDifferences` may be a map as well as a string.
                let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let result = self.set(&target, aspect, &value, label, unused);
                result.map_err(|cause| format!("`{field}` of `{target}`: {cause}"))?;
            }
        }
        Ok(())
    }

    /// `key` is what follows `resource.customizations.`.
    pub(super) fn read_split(&mut self, key: &str, value: &str, unused: &mut Vec<String>) -> Result<(), String> {
        let (aspect, target) = key.split_once('.').unwrap_or((key, ""));
        let target = if target == "all" {
            "*/*".into()
        } else {
            target.replace('_', "/")
        };
        self.set(
            &target,
            aspect,
            value,
            format!("`resource.customizations.{key}`"),
            unused,
        )
    }

    fn set(
        &mut self,
        target: &str,
        aspect: &str,
        value: &str,
        label: String,
        unused: &mut Vec<String>,
    ) -> Result<(), String> {
        if UNUSED.contains(&aspect) {
            unused.push(label);
            return Ok(());
        }
        let (group, kind) = target.split_once('/').unwrap_or(("", target));
        if kind.is_empty() || kind.contains('/') {
            return Err("it must name a group and a kind, or a kind alone for the core group".into());
        }
        glob::check(target)?;
        let entry = self
            .0
            .entry(if group.is_empty() { kind } else { target }.to_owned())
            .or_default();
        match aspect {
            "health" => (entry.label, entry.source) = (label, value.to_owned()),
            "useOpenLibs" => entry.open_libs = boolean(value)?,
            "ignoreDifferences" => {
                let paths: Paths = from_yaml(value)?;
                let rule = IgnoreRule {
                    group: group.into(),
                    kind: kind.into(),
                    json_pointers: paths.json_pointers,
                    jq_path_expressions: paths.jq_path_expressions,
                    managed_fields_managers: paths.managed_fields_managers,
                    ..IgnoreRule::default()
                };
                check_rule(&rule)?;
                entry.rule = Some(rule);
            }
            _ => return Err(format!("`{aspect}` is not a customization that Argo CD has")),
        }
        Ok(())
    }

    pub(super) fn finish(self) -> (BTreeMap<String, Script>, Vec<IgnoreRule>) {
        let mut scripts = BTreeMap::new();
        let mut rules = Vec::new();
        for (
            target,
            Customization {
                label,
                source,
                open_libs,
                rule,
            },
        ) in self.0
        {
            rules.extend(rule);
            if !source.trim().is_empty() {
                scripts.insert(
                    target,
                    Script {
                        label,
                        script: HealthScript { source, open_libs },
                    },
                );
            }
        }
        (scripts, rules)
    }
}

/// Parses a boolean as Go's `strconv.ParseBool` does.
fn boolean(value: &str) -> Result<bool, String> {
    match value.trim() {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(format!("{} is neither `true` nor `false`", quote(value))),
    }
}
