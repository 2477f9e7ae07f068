//! Both tools generate the same apps from the same ApplicationSet.

use coracle_rig::{ArgoCd, poll_server};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    both::Both,
    inputs::{self, Observation},
};
use crate::{
    manifests::{config_map, defined},
    replies::name_of,
    world::World,
};

const FOLDERS: [&str; 3] = ["apps/shop", "apps/Back_Office", "apps/retired"];
const FILES: [(&str, &str); 2] = [
    ("envs/dev.yaml", "{env: dev, web: {replicas: 1}, zones: [a]}"),
    ("envs/eu/prod.yaml", "{env: prod, web: {replicas: 3}, zones: [b, c]}"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Set {
    spec: Value,
    /// The template's metadata. The name must start with the set's.
    metadata: Value,
}

/// Waits until a set has generated its apps or has failed, and returns the message if it has failed.
fn wait_for_error(name: &str, read: impl Fn() -> Value) -> Option<String> {
    poll_server(&format!("the set `{name}` to generate its apps"), || {
        let set = read();
        let holding = |kind: &str| {
            let mut conditions = set["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == kind && condition["status"] == "True")
        };
        match (holding("ErrorOccurred"), holding("ResourcesUpToDate")) {
            (None, None) => Err(format!("{set:#}")),
            (error, _) => Ok(error.map(|condition| condition["message"].to_string())),
        }
    })
}

fn belongs_to(app: &str, set: &str) -> bool {
    app.starts_with(&format!("{set}-"))
}

fn by_name(apps: impl Iterator<Item = Value>) -> Observation {
    let mut generated = Map::new();
    for app in apps {
        let metadata = &app["metadata"];
        let definition = json!({
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "finalizers": metadata["finalizers"],
            "spec": app["spec"],
        });
        generated.insert(name_of(&app).to_owned(), definition);
    }
    Observation::of(generated.into())
}

fn generated_by_argo_cd(argo_cd: &ArgoCd, set: &str) -> Observation {
    if let Some(message) = wait_for_error(set, || argo_cd.application_set(set).unwrap()) {
        return Observation::error(message);
    }
    let apps = argo_cd.applications().into_iter();
    by_name(apps.filter(|app| belongs_to(name_of(app), set)))
}

/// Coracle may refuse a set as soon as it is applied.
fn generated_by_coracle(world: &World, definition: &Value) -> Observation {
    let set = name_of(definition);
    let applied = world.try_apply(&definition.to_string());
    if applied.code != 0 {
        return Observation::error(applied.stderr);
    }
    if let Some(message) = wait_for_error(set, || world.serve.get(&format!("/applicationsets/{set}"))) {
        return Observation::error(message);
    }
    let names = world.apps("").into_iter().filter(|app| belongs_to(app, set));
    by_name(names.map(|app| world.definition(&app)))
}

#[test]
#[ignore = "it starts Argo CD: run `make test-peers`"]
fn both_tools_generate_the_same_apps() {
    let both = Both::new();
    let repo = &both.world.repo;
    for folder in FOLDERS {
        repo.write(&format!("{folder}/map.yaml"), config_map("settings", "1"));
    }
    for (path, text) in FILES {
        repo.write(path, text);
    }
    repo.push("first");
    let mut app = both.app("generated");
    app["spec"]["source"]["path"] = FOLDERS[0].into();

    let faults: String = inputs::read::<Set>("generators", repo.url())
        .iter()
        .filter_map(|input| {
            let mut set = defined("ApplicationSet", &input.name, input.given.spec.clone());
            set["spec"]["template"] = json!({"metadata": input.given.metadata, "spec": app["spec"]});
            both.argo_cd.create(&set);
            let coracle = generated_by_coracle(&both.world, &set);
            input.fault(&generated_by_argo_cd(both.argo_cd, &input.name), &coracle)
        })
        .collect();
    assert!(faults.is_empty(), "{faults}");
}
