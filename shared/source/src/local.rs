//! Rendering and reading what is on this machine.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use coracle_protocol::{AppName, Fault, Render, Tool};
use serde_json::Value;

use crate::{
    blocking,
    files::{Disk, Files, read_bounded},
    limits::RENDER_TIME,
    read_documents,
    render::{self, Job, KUSTOMIZATION_NAMES, Variables},
};

/// Helm's limit.
const MAX_RELEASE_NAME: usize = 53;

#[derive(Clone, Copy, Debug)]
pub struct LocalOptions<'a> {
    pub tool: &'a Tool,
    /// Without one, a Helm release is named after its folder.
    pub app: Option<&'a AppName>,
    /// It may be empty.
    pub namespace: &'a str,
}

/// Renders a file, directory, chart or kustomization, with no network or cluster.
///
/// Nothing outside the enclosing Git work tree is read. Where there is none, nothing outside the folder is, but for
/// what a kustomization or `valueFiles` reach by a relative path.
pub async fn render_local(path: &Path, options: &LocalOptions<'_>) -> Result<Render, Fault> {
    let (path, tool) = (path.to_owned(), options.tool.clone());
    let (app, namespace) = (options.app.cloned(), options.namespace.to_owned());
    blocking::run(RENDER_TIME, move |caller| {
        let path = path.canonicalize().map_err(|error| unreadable(&path, &error))?;
        let root = root_of(&path, &tool);
        let relative = path.strip_prefix(&root).unwrap_or(&path).to_string_lossy().into_owned();
        let mut disk = Disk { root };
        let files = Files::new(&mut disk, caller);
        if !path.is_dir() {
            return render::file(files, &relative);
        }
        let release = app.as_ref().map_or_else(|| release_name(&path), |app| app.short().to_owned());
        let name = app.as_ref().map_or_else(|| release.clone(), AppName::instance);
        let variables = Variables::local(&name, &namespace, &relative);
        render::folder(files, &Job { path: relative, tool, release, namespace, cluster: None, variables })
    })
    .await
}

fn root_of(path: &Path, tool: &Tool) -> PathBuf {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let work_tree = folder.ancestors().find(|folder| folder.join(".git").exists());
    let reaches_out = path.is_dir()
        && (KUSTOMIZATION_NAMES.iter().any(|name| folder.join(name).exists())
            || tool.helm.as_ref().is_some_and(|helm| !helm.value_files.is_empty()));
    work_tree.or_else(|| folder.ancestors().last().filter(|_| reaches_out)).unwrap_or(folder).to_owned()
}

fn release_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let name: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(MAX_RELEASE_NAME).collect();
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("release-name").to_owned()
}

/// The documents of a file, or of each `.yaml`, `.yml` and `.json` file in a directory, with the file's name.
pub fn read_path(path: &Path, recurse: bool) -> Result<Vec<(String, Vec<Value>)>, Fault> {
    let files = if path.is_dir() { manifests_in(path, recurse)? } else { vec![path.to_owned()] };
    let read = |file: &PathBuf| {
        let name = file.display().to_string();
        let documents = read_documents(&name, &read_bounded(file).map_err(|error| unreadable(file, &error))?)?;
        Ok((name, documents))
    };
    files.iter().map(read).collect()
}

fn manifests_in(folder: &Path, recurse: bool) -> Result<Vec<PathBuf>, Fault> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).map_err(|error| unreadable(&folder, &error))? {
            let path = entry.map_err(|error| unreadable(&folder, &error))?.path();
            if !path.is_dir() {
                files.extend(render::is_manifest_name(&path.to_string_lossy()).then_some(path));
            } else if recurse && !path.is_symlink() && !path.ends_with(".git") {
                folders.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}

fn unreadable(path: &Path, error: &io::Error) -> Fault {
    Fault::lasting(match error.kind() {
        io::ErrorKind::NotFound => format!("`{}` does not exist", path.display()),
        _ => format!("could not read `{}`: {error}", path.display()),
    })
}
