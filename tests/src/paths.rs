//! Paths of the project and its tools. They are found at run time, since clones in different folders may share one
//! build.

use std::{env, os::unix::fs::symlink, path::PathBuf};

use tempfile::TempDir;

use crate::scratch_dir;

pub fn project_root() -> PathBuf {
    let here = env::current_dir().unwrap();
    let root = here.ancestors().find(|dir| dir.join("infra/tools/pins.ini").exists());
    root.expect("the rig must be run from inside the project").to_owned()
}

/// A program that `make tools` installed.
pub fn tool(name: &str) -> PathBuf {
    existing(project_root().join(".tools/bin").join(name), "make tools")
}

/// One of the project's own programs, from the same build as the running one.
pub fn binary(name: &str) -> PathBuf {
    let running = env::current_exe().unwrap();
    let dir = running.parent().unwrap();
    let dir = if dir.ends_with("deps") {
        dir.parent().unwrap()
    } else {
        dir
    };
    existing(dir.join(name), "make build")
}

/// A program that the machine is expected to have.
pub fn system_program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path)
        .map(|dir| dir.join(name))
        .find(|program| program.is_file());
    found.unwrap_or_else(|| panic!("`{name}` is not on PATH"))
}

/// A directory with only what the Lambda layer holds. As a whole `PATH`, it shows that Coracle needs no `git`.
pub(crate) fn layer() -> TempDir {
    let dir = scratch_dir("layer");
    for name in ["helm", "helm3", "kustomize", "sops"] {
        symlink(tool(name), dir.path().join(name)).unwrap();
    }
    dir
}

fn existing(path: PathBuf, remedy: &str) -> PathBuf {
    assert!(path.exists(), "{} is missing; run `{remedy}`", path.display());
    path
}
