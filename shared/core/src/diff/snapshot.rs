//! A stored render, and the digests that say whether it is still current.

use coracle_protocol::{Discovery, Fault, Render, Revision, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Digest, DigestInput, Hasher, Json,
    k8s::{
        SyncOptions, nondeterministic,
        object::{Desired, Placement, hook::runs_on_deletion},
    },
    revision::{PathSet, PathsRead},
    util::{Blob, Sealed},
};

/// One render, frozen with everything needed to apply it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub sources: Vec<Source>,
    pub placement: Placement,
    pub options: SyncOptions,
    pub render: Render,
}

impl Snapshot {
    /// Returns the digest of what a sync would apply, and where.
    pub fn digest(&self, hasher: &Hasher) -> Digest {
        // The sort must be stable, because the last copy of a repeated object wins.
        let mut objects: Vec<_> = self.render.objects.iter().collect();
        objects.sort_by_key(|object| {
            (
                object.text("/kind"),
                object.text("/metadata/name"),
                object.text("/metadata/generateName"),
            )
        });
        hasher.of(&(
            objects
                .into_iter()
                .map(|object| hasher.value(object))
                .collect::<Vec<_>>(),
            &self.placement,
        ))
    }

    pub fn files_digest(&self, revision: &Revision, hasher: &Hasher) -> Digest {
        let reads = &self.render.reads;
        hasher.of(&(
            &self.sources,
            &self.placement,
            &reads.contents,
            reads.commit.then_some(revision),
        ))
    }

    /// Returns the digest of the whole snapshot. `render_digest` covers the objects, so they are not hashed twice.
    pub fn content_digest(&self, render_digest: &Digest, hasher: &Hasher) -> Digest {
        let Self {
            sources,
            placement,
            options,
            render,
        } = self;
        let Render {
            objects: _,
            skipped,
            reads,
            mask_values,
            nondeterministic,
            warnings,
        } = render;
        let mut rest = json!({
            "sources": sources.digest_input(),
            "placement": placement.digest_input(),
            "options": options.digest_input(),
            "render": {
                "objects": [],
                "skipped": skipped,
                "reads": reads.digest_input(),
                "concealed": mask_values,
                "volatile": nondeterministic.digest_input(),
            },
        });
        if !warnings.is_empty() {
            rest.put(&["render", "warnings"], json!(warnings));
        }
        hasher.of(&(render_digest, rest))
    }

    /// Returns the paths that the render read, or `None` if any commit may change the render.
    pub fn paths_read(&self, revision: &Revision) -> Option<PathsRead> {
        let reads = &self.render.reads;
        let all = [&reads.paths]
            .into_iter()
            .chain(&reads.further_paths)
            .zip(&self.sources);
        let paths: Vec<_> = all
            .map(|(paths, source)| source.reference().is_git().then(|| PathSet::of_render(paths.clone())))
            .collect();
        (!reads.commit && paths.len() == self.sources.len()).then(|| PathsRead {
            revision: revision.clone(),
            paths,
        })
    }

    /// Returns the objects and hooks to apply. For an app that is being deleted, these are only its deletion hooks.
    pub fn desired(&self, discovery: &Discovery, deleting: bool) -> Result<Desired, Fault> {
        if deleting {
            let hooks: Vec<_> = self
                .render
                .objects
                .iter()
                .filter(|object| runs_on_deletion(object))
                .cloned()
                .collect();
            let options = SyncOptions {
                namespace_metadata: None,
                ..self.options.clone()
            };
            return Desired::prepare(&hooks, &self.placement, &options, discovery);
        }
        let mut desired = Desired::prepare(&self.render.objects, &self.placement, &self.options, discovery)?;
        if self.render.mask_values && desired.manifests.keys().any(|key| self.placement.registers(key)) {
            return Err(Fault::permanent(
                "it has decrypted inputs and defines apps, sets or projects, which every viewer can read; \
                 give the encrypted files an app of their own",
            ));
        }
        nondeterministic::keep(&mut desired, &self.render.nondeterministic);
        Ok(desired)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotRef {
    /// The digest of the commit and the settings that were rendered.
    pub inputs: Digest,
    /// The digest of what the remote refs resolved to.
    #[serde(default)]
    pub remotes: Digest,
    /// Whether a chart read the cluster with Helm's `lookup`. No drift check watches what it read.
    #[serde(default)]
    pub looked_up: bool,
    /// The digest of the cluster's version and APIs, if the render read them.
    pub capabilities: Option<Digest>,
    #[serde(rename = "reading", default)]
    pub paths_read: Option<PathsRead>,
    /// The digest of the settings and files that were read. A chart's random values do not change it.
    #[serde(rename = "basis")]
    pub files_digest: Digest,
    /// The digest of the whole snapshot.
    pub content: Digest,
    /// The digest of what a sync would apply, and where.
    pub render: Digest,
    pub blob: Blob<Sealed<Snapshot>>,
}
