//! An installed `coracle`, outside the checkout and with nothing on its `PATH`.

use std::{fs, path::Path};

use coracle_rig::{Kube, Output, Port, Process, User, binary, command, project_root, run, scratch_dir, unique_repo};
use serde_json::Value;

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

#[test]
fn the_release_archive_syncs_every_source_type_and_the_bare_binary_names_missing_renderers() {
    let dir = scratch_dir("dist");
    let shell = |script: &str| {
        let mut shell = command("/bin/sh");
        // The renderers come from the cache that `make tools` filled.
        shell.envs(std::env::vars().filter(|(name, _)| ["PATH", "HOME", "XDG_CACHE_HOME"].contains(&name.as_str())));
        run(
            shell
                .current_dir(dir.path())
                .args(["-ec", script])
                .arg(project_root())
                .arg(binary("coracle")),
            "",
        )
        .success()
    };
    shell(r#"make -C "$0" archive BINARY="$1" DIST="$PWD" COMPRESSION=0"#);
    shell(
        "sha256sum --check *.sha256; tar xzf *.tar.gz; rm *.tar.gz*; mv coracle-* unpacked; ln -s unpacked/bin/coracle .",
    );
    assert_eq!(
        shell("ls unpacked/completions"),
        "_coracle\ncoracle.bash\ncoracle.fish\n"
    );
    assert_eq!(shell("ls unpacked/bin"), "coracle\nhelm\nhelm3\nkustomize\nsops\n");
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
