//! Many kinds, as people write them: no false drift in any, and no missed drift.

use std::collections::BTreeSet;

use coracle_rig::wait_for;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    diffs::{assert_no_drift, install},
    replies::{elements, name_of, time},
    world::{NO_SCHEDULE, World},
};

/// A needless apply shows only once the API server's clock has moved on.
pub(crate) fn assert_no_drift_two_seconds_apart(world: &World) -> Value {
    let first = time(&assert_no_drift(world)["reconciledAt"]);
    wait_for("a comparison two seconds after the first", || {
        let status = assert_no_drift(world);
        (time(&status["reconciledAt"]).duration_since(first) >= SignedDuration::from_secs(2)).then_some(status)
    })
}

fn kinds_that_read(status: &Value, verdict: &str) -> BTreeSet<String> {
    let resources = elements(&status["resources"]).filter(|resource| resource["status"] == verdict);
    resources
        .map(|resource| resource["kind"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn every_kind_is_synced_without_a_write_and_a_hand_edit_of_each_is_found() {
    let world = World::new(NO_SCHEDULE);
    let manifests = include_str!("kinds.yaml").replace("UNIQUE", &world.namespace);
    let documents = manifests.split("\n---\n").skip(1);
    let objects: Vec<(Value, &str)> = documents
        .map(|text| (serde_saphyr::from_str(text).unwrap(), text))
        .collect();
    let kinds: BTreeSet<_> = objects
        .iter()
        .map(|(object, _)| object["kind"].as_str().unwrap().to_owned())
        .collect();
    assert!(kinds.len() >= 25 && kinds.len() == objects.len());
    world.repo.write("shop/kinds.yaml", &manifests);
    install(&world);

    let writes = || {
        let mut audit = world.kube.audit();
        audit.retain(|entry| {
            entry.is_write()
                && entry
                    .name
                    .split('.')
                    .chain([&*entry.namespace])
                    .any(|part| part == world.namespace)
        });
        audit
    };
    let installed = writes().len();
    assert!(installed >= kinds.len());
    assert_eq!(
        kinds_that_read(&assert_no_drift_two_seconds_apart(&world), "Synced"),
        kinds
    );
    assert_eq!(writes()[installed..], []);

    for (object, text) in &objects {
        let edit = text.lines().find_map(|line| line.strip_prefix("# edit: ")).unwrap();
        let (path, value) = edit.split_once(' ').unwrap();
        let patch = json!([{"op": "replace", "path": path, "value": value.parse::<Value>().unwrap()}]);
        let group = object["apiVersion"]
            .as_str()
            .unwrap()
            .rsplit_once('/')
            .map_or("", |(group, _)| group);
        let (kind, name) = (object["kind"].as_str().unwrap(), name_of(object));
        let resource = format!("{kind}.{group}");
        world.kubectl(&format!(
            "patch {} {name} --type json -p {patch}",
            resource.trim_end_matches('.')
        ));
    }
    let status = world.refreshed("shop");
    assert_eq!(kinds_that_read(&status, "OutOfSync"), kinds, "{status:#}");
}
