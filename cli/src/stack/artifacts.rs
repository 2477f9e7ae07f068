//! Finds and verifies a release's template, functions and layer.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use coracle_core::{Json, stack::parameters::ARTIFACT_BUCKET};
use coracle_host::optional;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

const MANIFEST: &str = "manifest.json";
const TEMPLATE: &str = "template.json";
/// CloudFormation's limit for a template that is sent in the request.
const MAX_TEMPLATE_BYTES: usize = 51_200;

#[derive(Deserialize)]
pub(super) struct Manifest {
    pub(super) version: String,
    pub(super) architecture: String,
    pub(super) files: Vec<Artifact>,
}

#[derive(Deserialize)]
pub(super) struct Artifact {
    pub(super) name: String,
    pub(super) sha256: String,
    /// Its key in the bucket, which the template names.
    pub(super) key: String,
}

pub(super) struct Artifacts {
    dir: PathBuf,
    pub(super) manifest: Manifest,
    pub(super) template: Value,
    pub(super) template_body: String,
}

impl Artifacts {
    pub(super) fn load(given: Option<&Path>) -> Result<Self> {
        let given = given.map(Path::to_path_buf);
        let dir = match given.or_else(|| optional("CORACLE_ARTIFACTS").map(PathBuf::from)) {
            Some(dir) => dir,
            None => in_archive()?,
        };
        ensure!(
            dir.join(MANIFEST).is_file(),
            "{} has no {MANIFEST}\n\nhint: run the `coracle` of an unpacked release archive, or give `--artifacts` \
             such an archive's folder `stack`",
            dir.display()
        );
        Self::read_all(&dir)
            .map_err(|error| anyhow!("{error:#}\n\nhint: download the release's archive, and unpack it again"))
    }

    fn read_all(dir: &Path) -> Result<Self> {
        let text_of = |name: &str| {
            let path = dir.join(name);
            fs::read_to_string(&path).with_context(|| format!("could not read {}", path.display()))
        };
        let malformed = |name: &str| format!("{} is malformed", dir.join(name).display());
        let manifest: Manifest = serde_json::from_str(&text_of(MANIFEST)?).with_context(|| malformed(MANIFEST))?;
        let template_body = text_of(TEMPLATE)?;
        let template: Value = serde_json::from_str(&template_body).with_context(|| malformed(TEMPLATE))?;
        ensure!(
            template_body.len() <= MAX_TEMPLATE_BYTES,
            "{TEMPLATE} is larger than the {MAX_TEMPLATE_BYTES} bytes that CloudFormation takes"
        );
        ensure!(
            template.at("/Parameters").get(ARTIFACT_BUCKET).is_some(),
            "{TEMPLATE} has no parameter `{ARTIFACT_BUCKET}`"
        );
        let artifacts = Self {
            dir: dir.to_owned(),
            manifest,
            template,
            template_body,
        };
        for file in &artifacts.manifest.files {
            ensure!(
                artifacts.template_body.contains(&file.key),
                "{TEMPLATE} does not use {}, so it is from another build than {MANIFEST}",
                file.name
            );
            artifacts.read(file)?;
        }
        Ok(artifacts)
    }

    /// Returns the file's bytes, if they have the manifest's checksum.
    pub(super) fn read(&self, file: &Artifact) -> Result<Vec<u8>> {
        ensure!(
            !file.name.contains('/'),
            "{MANIFEST} names {}, which is outside its folder",
            file.name
        );
        let path = self.dir.join(&file.name);
        let bytes = fs::read(&path).with_context(|| format!("could not read {}", path.display()))?;
        ensure!(
            hex::encode(Sha256::digest(&bytes)) == file.sha256,
            "{} does not have the SHA-256 checksum that {MANIFEST} gives",
            path.display()
        );
        Ok(bytes)
    }
}

/// The program is `bin/coracle` in its archive, and is often reached through a link.
fn in_archive() -> Result<PathBuf> {
    let program = env::current_exe().and_then(fs::canonicalize);
    let program = program.context("could not find this program's own file; give `--artifacts`")?;
    let root = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    Ok(root.join("stack"))
}
