//! The sealing key can be rotated, and the previous key can then be thrown away.

use std::fs;

use coracle_rig::{Moto, poll_server};
use serde_json::json;

use crate::{
    lambda_world::LambdaWorld,
    trust::add_private_repo,
    world::{QUICK_SCHEDULE, World},
};

#[test]
fn credentials_and_snapshots_outlast_a_rotation_and_the_loss_of_the_previous_key() {
    let mut world = World::new(QUICK_SCHEDULE);
    add_private_repo(&world, "");
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    let writes = world.writes();

    let [current, previous] = ["sealing-key", "sealing-key.previous"].map(|name| world.serve.data_dir().join(name));
    world.serve.kill();
    fs::rename(current, &previous).unwrap();
    world.serve.restart();
    poll_server("every record to be sealed again", || {
        let report = world.cli("doctor").stdout;
        if report.contains("every record is sealed with the current key") {
            Ok(())
        } else {
            Err(report)
        }
    });
    world.serve.kill();
    fs::remove_file(previous).unwrap();
    let renders = world.serve.log().matches("the app was rendered").count();
    world.serve.restart();

    // Healing needs the stored snapshot, and the comparison before it needs the repository's credential.
    world.settled("shop");
    assert_eq!(world.writes(), writes);
    world.kubectl("delete configmap a");
    world.wait_for_value("a", "1");
    assert!(renders > 0 && world.serve.log().matches("the app was rendered").count() == renders);
}

#[test]
fn on_lambda_a_new_worker_opens_the_clusters_credential_with_the_secrets_previous_value() {
    let mut world = LambdaWorld::new(&[]);
    world.write_config_map("a", "1");
    world.deploy(world.app("shop"));
    let id = world.aws.variable("CORACLE_SEALING_SECRET_ID");
    Moto::shared().call(
        "secretsmanager",
        "PutSecretValue",
        &json!({"SecretId": id, "SecretString": "n".repeat(64)}),
    );

    world.aws.reconcile = world.aws.environment();
    world.write_config_map("a", "2");
    world.synced("shop", &world.push());
    world.eventually("doctor to ask that the previous value be kept", || {
        world
            .aws
            .call("GET", "/api/v1/doctor", None)
            .to_string()
            .contains("still need the previous key")
    });
}
