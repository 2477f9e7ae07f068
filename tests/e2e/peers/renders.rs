//! Both tools render the same objects from the same source.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    both::Both,
    inputs::{self, Observation},
};
use crate::{
    manifests::patched,
    replies::{condition, name_of},
    world::World,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    /// A file's content is either text, or a value to write as JSON.
    files: BTreeMap<String, Value>,
    #[serde(default)]
    spec: Map<String, Value>,
}

/// Argo CD adds the app's namespace only when it applies an object, so that and the tracking annotation are left out.
fn by_name(objects: &[Value], namespace: &str) -> Observation {
    let untracked = json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": null}}});
    let mut rendered = Map::new();
    for object in objects {
        let key = format!("{}/{}", object["kind"].as_str().unwrap(), name_of(object));
        let mut object = object.clone();
        if object["metadata"]["annotations"].is_object() {
            object = patched(object, untracked.clone());
        }
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, value| match field.as_str() {
            "namespace" => value.as_str() != Some(namespace),
            "annotations" => !value.as_object().is_some_and(Map::is_empty),
            _ => true,
        });
        rendered.insert(key, object);
    }
    Observation::of(rendered.into())
}

fn rendered_by_coracle(world: &World, app: &str) -> Observation {
    let status = world.refreshed(app);
    let error = condition(&status, "ComparisonError");
    if !error.is_empty() {
        return Observation::error(error.to_owned());
    }
    let objects = world.cli_json(&format!("app manifests {app}"));
    by_name(objects.as_array().unwrap(), app)
}

#[test]
#[ignore = "it starts Argo CD: run `make test-peers`"]
fn both_tools_render_the_same_objects() {
    let both = Both::new();
    let repo = &both.world.repo;
    let inputs = inputs::read::<Source>("renders", repo.url());
    for input in &inputs {
        for (path, content) in &input.given.files {
            let text = content.as_str().map_or_else(|| content.to_string(), str::to_owned);
            repo.write(&format!("{}/{path}", input.name), text);
        }
    }
    repo.push("first");
    for input in &inputs {
        both.create_app(&input.name, json!(input.given.spec));
    }
    let faults: String = inputs
        .iter()
        .filter_map(|input| {
            let app = input.name.as_str();
            both.argo_cd.refreshed(app);
            let argo_cd = match both.argo_cd.manifests(app) {
                Ok(objects) => by_name(&objects, app),
                Err(message) => Observation::error(message),
            };
            input.fault(&argo_cd, &rendered_by_coracle(&both.world, app))
        })
        .collect();
    assert!(faults.is_empty(), "{faults}");
}
