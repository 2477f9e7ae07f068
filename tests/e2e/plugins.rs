//! `ConfigManagementPlugin`s.

use std::{fs, path::Path};

use coracle_rig::{Function, Moto, User, http_client, unique};
use serde_json::{Value, json};

use crate::{
    assertions::assert_contains,
    lambda_world::LambdaWorld,
    manifests::{defined, with_source},
    replies::condition,
    world::{NO_SCHEDULE, World},
};

const PRINT: &str = r#"echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {value: '$value'}}""#;

fn shell(script: &str) -> Value {
    json!({"command": ["/bin/sh", "-c"], "args": [script]})
}

fn plugin(name: &str, spec: Value) -> Value {
    defined("ConfigManagementPlugin", name, spec)
}

#[test]
fn a_plugin_gets_the_repository_its_settings_and_nothing_of_the_environment() {
    let world = World::new(&[NO_SCHEDULE[0], ("AWS_SECRET_ACCESS_KEY", "CANARY")]);
    let commit = world
        .repo
        .write("shop/own", "own\n")
        .write("shared/text", "shared\n")
        .push("first")
        .commit;
    let call = json!({
        "name": "echo-v2", "env": [{"name": "TIER", "value": "$ARGOCD_APP_NAME-web"}],
        "parameters": [{"name": "a-b", "string": "1"}, {"name": "list", "array": ["x", "y"]}, {"name": "map", "map": {"k.k": "z"}}],
    });
    world.apply_shop_with(json!({"plugin": call}));
    world.fails("shop", "there is no plugin `echo-v2`");
    let generate = |lead: &str| {
        let words = "$made $ARGOCD_ENV_TIER $PARAM_A_B$PARAM_LIST_1$PARAM_MAP_K_K $ARGOCD_APP_REVISION ${KUBE_VERSION%.*} ${#ARGOCD_APP_PARAMETERS}";
        shell(&format!(
            "read made < made; value=\"{lead} {words}$AWS_SECRET_ACCESS_KEY$CORACLE_TOKEN\"; {PRINT}"
        ))
    };
    let init = shell("read own < own; read text < ../shared/text; echo $own+$text > made; echo 'not: manifests'");
    let length = call["parameters"].to_string().len();
    for lead in ["first", "changed"] {
        world.apply(&plugin(
            "echo",
            json!({"version": "v2", "init": init, "generate": generate(lead)}),
        ));
        world.settled("shop");
        assert_eq!(
            world.value("a").unwrap(),
            format!("{lead} own+shared shop-web 1yz {commit} 1.34 {length}")
        );
    }
    let again = world.try_apply(&world.coracle("export")).success();
    assert_contains(&again, "echo-v2 unchanged");
}

#[test]
fn a_plugin_claims_a_folder_by_a_name_a_glob_or_a_command() {
    let world = World::new(NO_SCHEDULE);
    for (name, discover) in [
        ("by-name", json!({"fileName": "./name.*"})),
        ("by-glob", json!({"find": {"glob": "**/glob.txt"}})),
        (
            "by-command",
            json!({"find": shell("test -e command.txt && echo found")}),
        ),
    ] {
        world.apply(&plugin(
            name,
            json!({"discover": discover, "generate": shell(&format!("value={name}; {PRINT}"))}),
        ));
    }
    world.write_config_map("a", "plain");
    world.repo.write("glob.txt", "outside");
    world.deploy_app("shop");
    world.assert_value("a", "plain");
    for (file, claimed) in [
        ("name.txt", "by-name"),
        ("deep/glob.txt", "by-glob"),
        ("command.txt", "by-command"),
    ] {
        world.repo.write(&format!("shop/{file}"), "").push(file);
        world.settled("shop");
        world.assert_value("a", claimed);
    }
    world.apply_shop_with(json!({"directory": {"recurse": true}}));
    world.wait_for_value("a", "plain");
}

#[test]
fn a_plugin_runs_the_repositorys_script_only_with_preserve_file_mode() {
    let world = World::new(NO_SCHEDULE);
    let script = format!(
        "#!/bin/sh\ncase $KUBE_API_VERSIONS in *batch/v1/Job*) value=$ARGOCD_APP_REVISION_SHORT_8;; esac\n{PRINT}"
    );
    let commit = world.repo.write("shop/generate", script).push("first").commit;
    let define = |mode: bool| {
        world.apply(&plugin(
            "own",
            json!({"preserveFileMode": mode, "generate": shell("./generate")}),
        ));
    };
    define(false);
    world.apply_shop_with(json!({"plugin": {"name": "own"}}));
    world.fails("shop", "Permission denied");
    define(true);
    world.settled("shop");
    assert_eq!(world.value("a").as_deref(), commit.get(..8));
}

#[test]
fn a_plugin_that_fails_hangs_or_prints_no_manifests_is_an_error_with_its_output_scrubbed() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/password", "CANARY\n");
    let good = format!("value=1; {PRINT}");
    // A process that the plugin leaves running must not block the render.
    world.apply(&plugin(
        "odd",
        json!({"generate": shell(&format!("(while :; do :; done) & {good}"))}),
    ));
    world.deploy(&world.shop_with(json!({"plugin": {"name": "odd"}})));
    let noise =
        "read word < password; i=0; while [ $i -lt 500 ]; do echo $word >&2; i=$((i+1)); done; echo file not found >&2";
    for (step, script, cause) in [
        (
            "generate",
            format!("{good}; exit 3"),
            "`generate` failed with exit status: 3",
        ),
        ("init", "exit 1".into(), "`init` failed"),
        (
            "generate",
            format!("{good}; while :; do :; done"),
            "`generate` timed out after 3 s",
        ),
        ("generate", "echo '# nothing'".into(), "`generate` printed no manifest"),
        (
            "generate",
            format!("{good}; echo ---; echo Done"),
            "a manifest must be a map",
        ),
    ] {
        let mut odd = plugin("odd", json!({"generate": shell(&good)}));
        odd["spec"][step] = shell(&format!("{noise}; {script}"));
        odd["metadata"]["annotations"] = json!({"coracle/timeout": "3s"});
        world.apply(&odd);
        world.fails("shop", cause);
        assert_contains(&world.status("shop")["conditions"].to_string(), "file not found");
    }
    world.assert_value("a", "1");
}

#[test]
fn under_serve_a_plugin_cannot_read_the_servers_files_or_its_environment() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/own", "own\n");
    let key = world.serve.data_dir().join("sealing-key");
    let kubeconfig = world.kube.kubeconfig(User::Coracle);
    assert!(key.exists() && kubeconfig.exists());
    let files = format!("own {} {} /proc/$PPID/environ", key.display(), kubeconfig.display());
    let script = format!("for file in {files}; do (: < $file) 2>/dev/null && value=$value$file; done; {PRINT}");
    world.apply(&plugin("curious", json!({"generate": shell(&script)})));
    world.deploy(&world.shop_with(json!({"plugin": {"name": "curious"}})));
    world.assert_value("a", "own");
}

fn with_plugin(world: &LambdaWorld, script: &str) -> Value {
    world.repo.write("shop/own", "own\n");
    world.apply(&[plugin("own", json!({"generate": shell(script)}))]);
    with_source(world.app("shop"), json!({"plugin": {"name": "own"}}))
}

#[test]
fn on_lambda_a_plugin_runs_in_its_own_function_and_leaves_nothing_there() {
    let bucket = format!("{}/{}", Moto::shared().url(), unique("plugins"));
    http_client().put(&bucket).send().unwrap().error_for_status().unwrap();
    let function = Function::start("coracle-plugin", &[]);
    let world = LambdaWorld::new(&[
        ("CORACLE_PLUGIN_INVOKE_URL", &function.invoke_url()),
        ("CORACLE_PLUGIN_BUCKET_URL", &bucket),
    ]);
    // The process that it leaves behind is in a session of its own.
    let litter = format!(
        "echo > {}/litter; /usr/bin/setsid /bin/sleep 600 >/dev/null 2>&1 &",
        function.tmp().display()
    );
    world.deploy(with_plugin(
        &world,
        &format!("read own < own; {litter} value=\"$own $PPID $!\"; {PRINT}"),
    ));

    let value = world.value("a").unwrap();
    let [own, parent, left_behind] = value.split(' ').collect::<Vec<_>>().try_into().unwrap();
    assert_eq!((own, parent), ("own", &*function.id().to_string()));
    assert!(!Path::new("/proc").join(left_behind).exists());
    assert_eq!(fs::read_dir(function.tmp()).unwrap().count(), 0);
    assert!(
        !http_client()
            .get(&bucket)
            .send()
            .unwrap()
            .text()
            .unwrap()
            .contains("<Key>")
    );
}

#[test]
fn on_lambda_no_plugin_runs_unless_the_stack_has_a_function_for_it() {
    let world = LambdaWorld::new(&[]);
    let app = with_plugin(&world, PRINT);
    world.repo.push("first");
    world.apply(&[app]);
    world.wait("shop", "the remedy", |status| {
        condition(status, "ComparisonError").contains("EnablePlugins=true")
    });
}
