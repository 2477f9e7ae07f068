//! The release archive, packed from this build by the project's own tools, and an earlier release's stack.

use std::{
    env, fs, panic,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, OnceLock},
};

use tempfile::TempDir;

use crate::{binary, command, paths::system_program, project_root, run, scratch_dir};

/// An unpacked release archive.
pub struct Release {
    dir: TempDir,
}

/// With all four renderers, a dev build of `reconcile` would exceed Lambda's 250 MiB.
static LAYER: LazyLock<TempDir> = LazyLock::new(|| {
    let layer = scratch_dir("layer");
    let mut install = infra_tool("install.py");
    run(install.arg("layer").arg(layer.path()).arg(architecture()), "").success();
    for renderer in ["bin/helm3", "bin/sops"] {
        fs::remove_file(layer.path().join(renderer)).unwrap();
    }
    layer
});

impl Release {
    /// The release that all of this process's tests share. `CORACLE_TEST_ARCHIVE` may name one that `make dist` packed.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Option<Release>> = OnceLock::new();
        SHARED
            .get_or_init(|| panic::catch_unwind(Self::prepare).ok())
            .as_ref()
            .expect("the release archive could not be packed or unpacked")
    }

    /// The folder that holds `bin`, `stack` and `terraform`.
    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    fn prepare() -> Self {
        let (work, dir) = (scratch_dir("packing"), scratch_dir("release"));
        let archive = match env::var_os("CORACLE_TEST_ARCHIVE") {
            Some(given) => project_root().join(given),
            None => pack(work.path()),
        };
        let mut tar = on_this_machine("tar");
        tar.args(["--extract", "--gzip", "--strip-components=1", "--file"])
            .arg(archive);
        run(tar.current_dir(&dir), "").success();
        Self { dir }
    }
}

/// Packages the template and the functions that `make released` built from `commit`.
pub(super) fn released_stack(commit: &str) -> TempDir {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let built = cache.join("coracle/released").join(commit);
    assert!(built.exists(), "{} is missing; run `make released`", built.display());
    let (functions, stack) = (scratch_dir("functions"), scratch_dir("stack"));
    for name in ["coracle-api", "coracle-reconcile", "coracle-sweep", "coracle-webhook"] {
        strip(&built.join(name), functions.path());
    }
    package_stack(&built.join("template.yaml"), functions.path(), stack.path());
    stack
}

/// Returns the archive, which is somewhere in `work`.
fn pack(work: &Path) -> PathBuf {
    for name in ["api", "plugin", "reconcile", "sweep", "webhook"] {
        strip(&binary(&format!("coracle-{name}")), work);
    }
    strip(&binary("coracle"), work);
    let stack = work.join("stack");
    package_stack(&project_root().join("template.yaml"), work, &stack);
    let mut archive = infra_tool("archive.py");
    archive.arg("--stack").arg(stack).arg(work.join("coracle"));
    run(archive.arg(work).arg("0"), "").success().trim_end().into()
}

fn package_stack(template: &Path, functions: &Path, stack: &Path) {
    let mut package = infra_tool("package_stack.py");
    package
        .args(["--architecture", architecture(), "--compression", "0"])
        .args(["--version", env!("CARGO_PKG_VERSION")]);
    for (flag, path) in [
        ("--template", template),
        ("--functions", functions),
        ("--layer", LAYER.path()),
    ] {
        package.arg(flag).arg(path);
    }
    run(package.arg(stack), "").success();
}

/// Copies a program into `dir` without its debugging data, which is most of a dev build.
fn strip(program: &Path, dir: &Path) {
    let copy = dir.join(program.file_name().unwrap());
    run(on_this_machine("strip").arg("-o").arg(copy).arg(program), "").success();
}

/// Lambda's name for this machine's processor.
fn architecture() -> &'static str {
    match env::consts::ARCH {
        "aarch64" => "arm64",
        other => other,
    }
}

fn infra_tool(script: &str) -> Command {
    let mut python = on_this_machine("python3");
    python.arg("-B").arg(project_root().join("infra/tools").join(script));
    python
}

/// A command that finds the machine's programs, and the cache that `make tools` filled.
fn on_this_machine(program: &str) -> Command {
    let mut program = command(system_program(program));
    for name in ["PATH", "HOME", "XDG_CACHE_HOME"] {
        program.envs(env::var_os(name).map(|value| (name, value)));
    }
    program
}
