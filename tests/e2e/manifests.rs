//! Puts manifests in a world's repository, without committing them. They go to the folder of the app `shop`, unless a
//! method takes a folder. This file also has the changes that tests often make to a manifest.

use coracle_rig::Repo;
use serde_json::{Value, json};

use crate::world::{World, annotated, config_map, patched};

/// The `Chart.yaml` of a chart called `shop`.
pub(crate) const CHART: &str = "{apiVersion: v2, name: shop, version: 1.0.0}";

impl<K> World<K> {
    /// Writes `shop/NAME.yaml`.
    pub(crate) fn write_config_map(&self, name: &str, value: &str) -> &Repo {
        self.write_config_map_in("shop", name, value)
    }

    /// Writes `FOLDER/NAME.yaml`.
    pub(crate) fn write_config_map_in(&self, folder: &str, name: &str, value: &str) -> &Repo {
        let path = format!("{folder}/{name}.yaml");
        self.repo.write(&path, config_map(name, value))
    }

    /// Writes `shop/NAME.json`.
    pub(crate) fn write_object(&self, object: &Value) -> &Repo {
        self.repo.write(&path_of(object), object.to_string())
    }

    /// Writes `shop/NAME.json`. The annotations are as for [`annotated`].
    pub(crate) fn write_annotated(&self, object: Value, annotations: &[(&str, &str)]) -> &Repo {
        let path = path_of(&object);
        self.repo.write(&path, annotated(object, annotations))
    }

    /// Writes `shop/hook.json`, so a second hook replaces the first.
    pub(crate) fn write_hook(&self, phase: &str, object: Value) -> &Repo {
        self.repo.write("shop/hook.json", annotated(object, &[("hook", phase)]))
    }

    /// Writes `PARENT/hook.json`. The hook names the world's namespace, since a parent's is the control namespace.
    pub(crate) fn write_parent_hook(&self, parent: &str, phase: &str, mut object: Value) -> &Repo {
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        let path = format!("{parent}/hook.json");
        self.repo.write(&path, annotated(object, &[("hook", phase)]))
    }

    /// Makes `shop` a Helm chart with no templates yet.
    pub(crate) fn write_chart_yaml(&self) -> &Repo {
        self.repo.write("shop/Chart.yaml", CHART)
    }
}

pub(crate) fn renamed(object: Value, name: &str) -> Value {
    patched(object, json!({"metadata": {"name": name}}))
}

pub(crate) fn in_namespace(object: Value, namespace: &str) -> Value {
    patched(object, json!({"metadata": {"namespace": namespace}}))
}

/// Lays a JSON merge patch over the object's `spec`.
pub(crate) fn with_spec(mut object: Value, patch: Value) -> Value {
    object["spec"] = patched(object["spec"].take(), patch);
    object
}

fn path_of(object: &Value) -> String {
    format!("shop/{}.json", object["metadata"]["name"].as_str().unwrap())
}
