//! Compiles Lua scripts and jq expressions before they are sent, since the API links neither interpreter.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use coracle_core::{
    Json,
    spec::{SCRIPTS_NAME, config::Config},
};
use coracle_protocol::{ScriptLibrary, api::Document, read_text_file};
use coracle_script::{check_jq, check_lua};
use serde_json::Value;

/// Reads each `GROUP/KIND/health.lua`, and `KIND/health.lua` for the core group.
pub(crate) fn read_library(dir: &Path) -> Result<ScriptLibrary> {
    let mut library = ScriptLibrary::new();
    for (group, path) in folders(dir)? {
        let kinds = folders(&path)?
            .into_iter()
            .map(|(kind, path)| (format!("{group}/{kind}"), path));
        for (name, path) in kinds.chain([(group.clone(), path)]) {
            let file = path.join("health.lua");
            if file.is_file() {
                let source = read_text_file(&file).with_context(|| format!("could not read {}", file.display()))?;
                check_lua(&source).map_err(|cause| anyhow!("{}: {cause}", file.display()))?;
                library.insert(name, source);
            }
        }
    }
    ensure!(
        !library.is_empty(),
        "{} holds no script laid out as GROUP/KIND/health.lua",
        dir.display()
    );
    Ok(library)
}

fn folders(dir: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("could not read {}", dir.display()))?;
    let named = entries
        .iter()
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    Ok(named
        .filter(|(name, path)| path.is_dir() && !name.starts_with('.'))
        .collect())
}

/// Compiles every script and jq expression. The API validates the rest of each document.
pub(crate) fn check(documents: &[Document]) -> Result<()> {
    let mut errors = Vec::new();
    for Document { origin, object } in documents {
        let causes = if object.text("/kind") == "Application" {
            let expressions = object
                .list("/spec/ignoreDifferences")
                .iter()
                .flat_map(|rule| rule.list("/jqPathExpressions").iter());
            expressions
                .filter_map(|one| jq_error("`spec.ignoreDifferences`", one.as_str()?))
                .collect()
        } else if is_settings(object) {
            read_settings(object)
                .map(|config| settings_errors(&config))
                .unwrap_or_default()
        } else if (object.text("/kind"), object.text("/metadata/name")) == ("ConfigMap", SCRIPTS_NAME) {
            object
                .entries("/data")
                .filter_map(|(kind, source)| Some(format!("{kind}: {}", check_lua(source.as_str()?).err()?)))
                .collect()
        } else {
            continue;
        };
        let label = format!("{origin}: {} {}", object.text("/kind"), object.text("/metadata/name"));
        errors.extend(causes.iter().map(|cause| format!("{label}: {cause}")));
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

pub(crate) fn is_settings(object: &Value) -> bool {
    object.text("/kind") == "ConfigMap" && object.text("/metadata/name") == "argocd-cm"
}

pub(crate) fn read_settings(config_map: &Value) -> Result<Config, Vec<String>> {
    let entries = config_map.entries("/data");
    let data = entries.filter(|(_, value)| !value.is_null()).map(|(key, value)| {
        (
            key.clone(),
            value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        )
    });
    Config::read(&data.collect(), &mut Vec::new())
}

fn settings_errors(config: &Config) -> Vec<String> {
    let scripts = config.scripts().into_iter();
    let lua = scripts.filter_map(|(label, source)| Some(format!("{label}: {}", check_lua(source).err()?)));
    let jq = config.ignore_rules().iter().flat_map(|rule| {
        let place = format!(
            "`ignoreDifferences` of `{}`",
            format!("{}/{}", rule.group, rule.kind).trim_matches('/')
        );
        rule.jq_path_expressions
            .iter()
            .filter_map(move |expression| jq_error(&place, expression))
    });
    lua.chain(jq).collect()
}

fn jq_error(place: &str, expression: &str) -> Option<String> {
    let cause = check_jq(expression).err()?;
    Some(format!(
        "{place}: `{}` is not a jq path: {cause}",
        coracle_protocol::shorten(expression.trim())
    ))
}
