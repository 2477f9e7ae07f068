//! An installed `coracle`, outside the checkout and with nothing on its `PATH`.

use std::{fs, path::Path};

use coracle_rig::{Kube, Output, Port, Process, User, binary, command, project_root, run, scratch_dir, unique_repo};
use serde_json::{Value, json};

use crate::{
    architecture::cargo,
    manifests::config_map,
    replies::{element_named, elements},
};

/// Serves from `coracle`, and syncs a plain folder, a chart and a kustomization with it.
fn sync_each_kind(coracle: &Path) -> [Output; 3] {
    let (kube, port, home) = (Kube::shared(), Port::reserve(), scratch_dir("elsewhere"));
    let (repo, namespace) = (unique_repo("team/shop"), kube.namespace("shop"));
    repo.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
    repo.write("chart/templates/a.yaml", config_map("chart", "1"))
        .write("plain/a.yaml", config_map("plain", "1"));
    repo.write("base/kustomization.yaml", "resources: [a.yaml]")
        .write("base/a.yaml", config_map("base", "1"));
    repo.push("first");
    let cli = |line: &str| {
        let mut cli = command(coracle);
        cli.current_dir(home.path())
            .env("PATH", home.path())
            .env("CORACLE_SERVER", port.url());
        cli.env("CORACLE_TOKEN", "token-of-this-test").args(line.split(' '));
        cli
    };
    let mut serve = cli(&format!(
        "serve --listen {} --data-dir data --kubeconfig",
        port.address()
    ));
    let serve = Process::start(serve.arg(kube.kubeconfig(User::Coracle)));
    serve.wait_until_listening(&[&port]);
    ["chart", "base", "plain"].map(|app| {
        let place = format!(
            "--repo {} --path {app} --dest-name in-cluster --dest-namespace {namespace}",
            repo.url()
        );
        run(&mut cli(&format!("app create {app} {place} --validate=false")), "").success();
        let sync = run(&mut cli(&format!("app sync {app}")), "");
        let live = kube.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{app}"));
        assert_eq!(live.is_some(), sync.code == 0, "{sync}");
        sync
    })
}

/// Runs `script` in `dir`. `$0` is the project's root, and `$1` is `coracle`.
fn shell_in(dir: &Path, script: &str) -> Output {
    let mut shell = command("/bin/sh");
    // The renderers and the YAML parser come from the cache that `make tools` filled.
    shell.envs(std::env::vars().filter(|(name, _)| ["PATH", "HOME", "XDG_CACHE_HOME"].contains(&name.as_str())));
    shell.current_dir(dir).args(["-ec", script]);
    run(shell.arg(project_root()).arg(binary("coracle")), "")
}

/// Writes into `dir` a copy of the template, and a few bytes in place of each function and of the layer.
fn write_stack_inputs(dir: &Path) {
    let script = r#"cp "$0/template.yaml" .
        mkdir -p functions/coracle-api layer/bin
        for name in api/bootstrap plugin reconcile sweep webhook; do echo $name >functions/coracle-$name; done
        echo helm >layer/bin/helm"#;
    shell_in(dir, script).success();
}

/// Packages those inputs. `more` ends the command line, with the output's folder last.
fn package_stack(dir: &Path, more: &str) -> Output {
    let tool = r#"python3 -B "$0/infra/tools/package_stack.py""#;
    let inputs = "--template template.yaml --functions functions --layer layer";
    let version = env!("CARGO_PKG_VERSION");
    shell_in(dir, &format!("{tool} {inputs} --version {version} {more}"))
}

#[test]
fn a_packaged_stack_is_reproducible_and_takes_its_code_from_a_bucket() {
    let dir = scratch_dir("stack");
    let shell = |script: &str| shell_in(dir.path(), script).success();
    write_stack_inputs(dir.path());
    package_stack(dir.path(), "--architecture arm64 first").success();
    shell("touch -d 2001-02-03 functions/* layer/bin/*; chmod 700 functions/*");
    package_stack(dir.path(), "--architecture arm64 second").success();
    shell("diff -r first second");

    let template: Value = serde_json::from_str(&shell("cat first/template.json")).unwrap();
    let key = shell("sha256sum <first/api.zip").replace("  -\n", ".zip");
    assert_eq!(
        template["Resources"]["ApiFunction"]["Properties"]["CodeUri"],
        json!({"Bucket": {"Ref": "ArtifactBucket"}, "Key": key})
    );
    assert_eq!(
        template["Parameters"]["Architecture"]["AllowedValues"],
        json!(["arm64"])
    );
    let list = "import sys, zipfile; [print(e.filename, oct(e.external_attr >> 16)) for e in zipfile.ZipFile(sys.argv[1]).infolist()]";
    assert_eq!(
        shell(&format!(
            "for zip in api renderers; do python3 -c '{list}' first/$zip.zip; done"
        )),
        "bootstrap 0o100755\nbin/helm 0o100755\n"
    );
}

#[test]
fn a_stack_that_aws_would_refuse_is_not_packaged() {
    let other_architecture = if cfg!(target_arch = "x86_64") {
        "arm64"
    } else {
        "x86_64"
    };
    for (change, error) in [
        ("truncate -s 250M layer/bin/helm", "reconcile.zip with renderers.zip"),
        (
            r"printf 'Mappings: {a: x%051200d}\n' 0 >>template.yaml",
            "CloudFormation allows 51,200",
        ),
        ("rm functions/coracle-sweep", "the function sweep is not built"),
        ("cp /bin/sh functions/coracle-sweep", "coracle-sweep is built for"),
    ] {
        let dir = scratch_dir("stack");
        write_stack_inputs(dir.path());
        shell_in(dir.path(), change).success();
        let refusal = package_stack(dir.path(), &format!("--architecture {other_architecture} stack"));
        assert!(refusal.code == 1 && refusal.stderr.contains(error), "{refusal}");
        assert!(!dir.path().join("stack/manifest.json").exists());
    }
}

#[test]
fn the_release_archive_syncs_every_source_type_and_the_bare_binary_names_missing_renderers() {
    let dir = scratch_dir("dist");
    let shell = |script: &str| shell_in(dir.path(), script).success();
    write_stack_inputs(dir.path());
    package_stack(dir.path(), "--architecture x86_64 stack").success();
    shell(r#"make -C "$0" archive BINARY="$1" STACK="$PWD/stack" DIST="$PWD" COMPRESSION=0"#);
    shell(
        "sha256sum --check *.sha256; tar xzf *.tar.gz; rm *.tar.gz*; mv coracle-* unpacked; ln -s unpacked/bin/coracle .",
    );
    assert_eq!(
        shell("ls unpacked/completions"),
        "_coracle\ncoracle.bash\ncoracle.fish\n"
    );
    assert_eq!(shell("ls unpacked/bin"), "coracle\nhelm\nhelm3\nkustomize\nsops\n");
    shell("diff -r stack unpacked/stack");
    shell(r#"cmp "$0/infra/cluster-access.yaml" unpacked/terraform/cluster-access/cluster-access.yaml"#);
    for sync in sync_each_kind(&dir.path().join("coracle")) {
        sync.success();
    }

    // This is all that `cargo install` leaves.
    fs::rename(dir.path().join("unpacked/bin/coracle"), dir.path().join("coracle")).unwrap();
    let [chart, base, plain] = sync_each_kind(&dir.path().join("coracle"));
    for (sync, program) in [(chart, "helm"), (base, "kustomize")] {
        let parts = [format!("`{program}` is not on PATH"), format!("/{program}/releases")];
        assert!(
            sync.code == 1 && parts.iter().all(|part| sync.stderr.contains(part)),
            "{sync}"
        );
    }
    plain.success();
}

/// `cargo install` builds the package alone, and the tests have built it with every feature that the workspace asks for.
#[test]
fn the_package_is_one_program_and_needs_no_feature_from_other_workspace_crates() {
    let metadata: Value = serde_json::from_str(&cargo("metadata --format-version=1 --no-deps")).unwrap();
    let package = element_named(&metadata["packages"], "coracle");
    let programs = elements(&package["targets"]).filter(|one| one["kind"][0] == "bin");
    assert_eq!(programs.map(|one| &one["name"]).collect::<Vec<_>>(), ["coracle"]);

    let [alone, all] = ["--package=coracle", "--workspace"]
        .map(|scope| {
            cargo(&format!(
                "tree {scope} --edges=normal,build --prefix=none --format={{p}}:{{f}}"
            ))
        })
        .map(|tree| tree.replace(" (*)", "").replace(",test-util", ""));
    let differing: Vec<_> = alone
        .lines()
        .filter(|line| !all.lines().any(|other| other == *line))
        .collect();
    assert!(
        differing.is_empty(),
        "the workspace builds these with more features: {differing:#?}"
    );
}
