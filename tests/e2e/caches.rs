//! Damage to Coracle's caches and scratch files may delay a deployment, but never changes its result.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use coracle_rig::{scratch_dir, tool};

use crate::{
    manifests::config_map,
    push::{Layout, chart, directory, kustomization},
    world::{QUICK_SCHEDULE, World},
};

/// Empties whatever is in the Git cache and deletes its folder, over and over, while `work` runs.
fn while_wrecking(cache: &Path, work: impl FnOnce()) {
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                for entry in fs::read_dir(cache).into_iter().flatten().flatten() {
                    fs::write(entry.path(), "").ok();
                }
                fs::remove_dir_all(cache).ok();
            }
        });
        work();
    });
}

/// Writes a wrapper that runs a line of shell and then the real tool, and returns its path.
pub(crate) fn wrap_tool(dir: &Path, name: &str, line: &str) -> String {
    let path = dir.join(name);
    let script = format!("#!/bin/sh\n{line}\nexec '{}' \"$@\"\n", tool(name).display());
    fs::write(&path, script).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.display().to_string()
}

/// Deploys one commit for each accident: a shell command that runs once, in the scratch copy, as a renderer starts.
fn deploys_despite(layout: Layout, accidents: &[String]) {
    let dir = scratch_dir("accidents");
    let accident = dir.path().join("accident");
    let strike = format!("[ -e '{0}' ] && . '{0}' && rm '{0}'", accident.display());
    let [helm, kustomize] = ["helm", "kustomize"].map(|name| wrap_tool(dir.path(), name, &strike));
    let renderers = [("CORACLE_HELM", &*helm), ("CORACLE_KUSTOMIZE", &*kustomize)];
    let world = World::new(&[QUICK_SCHEDULE, &renderers].concat());
    while_wrecking(&world.serve.data_dir().join("cache"), || {
        layout(&world.repo, &["a", "b", "only-0"], "0");
        world.deploy_app("shop");
        let before = ["a", "b"].map(|name| world.uid(name));
        for (round, command) in (1..).zip(accidents) {
            let (gone, new) = (format!("only-{}", round - 1), format!("only-{round}"));
            if !command.is_empty() {
                fs::write(&accident, command).unwrap();
            }
            layout(&world.repo, &["a", "b", &new], &new);
            world.synced("shop", &world.push());
            assert!(!accident.exists(), "`{command}` did not strike");
            let values = ["a", "b", &new, &gone].map(|name| world.value(name).unwrap_or_default());
            assert_eq!(values, [&new, &new, &new, ""], "after `{command}`");
            assert_eq!(["a", "b"].map(|name| world.uid(name)), before, "after `{command}`");
        }
    });
}

/// Returns commands that damage the scratch copy. Cut to `bytes`, `file` must still be valid but lack objects.
fn accidents(file: &str, bytes: usize) -> [String; 4] {
    [
        "rm -r \"$HOME\"".into(),
        format!("rm {file}"),
        format!(": > {file}"),
        format!("truncate -s {bytes} {file}"),
    ]
}

#[test]
fn a_directory_whose_git_cache_is_deleted_again_and_again() {
    // A directory is read straight from the cache, with no scratch copy.
    deploys_despite(directory, &vec![String::new(); 8]);
}

#[test]
fn a_chart_whose_scratch_copy_is_deleted_or_cut_short_too() {
    let in_two_files: Layout = |repo, names, value| {
        chart(repo, &names[2..], value);
        let first: Vec<_> = names[..2]
            .iter()
            .map(|name| config_map(name, "{{ .Values.value }}"))
            .collect();
        repo.write("shop/templates/first.yaml", first.join("---\n"));
    };
    deploys_despite(
        in_two_files,
        &accidents(
            "shop/templates/first.yaml",
            config_map("a", "{{ .Values.value }}").len(),
        ),
    );
}

#[test]
fn a_kustomization_whose_scratch_copy_is_deleted_or_cut_short_too() {
    deploys_despite(
        kustomization,
        &accidents("base/maps.yaml", config_map("a", "unpatched").len()),
    );
}
