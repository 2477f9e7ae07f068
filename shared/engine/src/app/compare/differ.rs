//! Applies the user's rules to one object: which fields are ignored, what is healthy, and what the project permits.

use coracle_core::{
    Digest, Hasher,
    diff::{Live, Present, Resource, Snapshot, StatedFields},
    k8s::{
        ApiRejection, discovery, health,
        kind::{Kind, is_definition},
        nondeterministic,
        object::{Desired, History, Ignored, Manifest, Ownership, Use, autoscales, replicas_differ},
    },
    spec::{App, Handover, config::rule_applies},
    sync::Inventory,
};
use coracle_protocol::{Fault, HealthScript, IgnoreRule, ObjectKey};
use serde_json::Value;

use super::{assessor::Assessor, update::Update};
use crate::{
    connect::{ControlConfig, Session},
    step::Step,
};

#[derive(Clone, Copy)]
pub(crate) struct Differ<'a> {
    pub(crate) step: &'a Step<'a>,
    pub(crate) session: &'a Session,
    pub(crate) hasher: &'a Hasher,
    pub(crate) app: &'a App,
    pub(crate) control: &'a ControlConfig,
    pub(crate) stated: Option<&'a StatedFields>,
    pub(crate) handover: Option<&'a Handover>,
}

impl Differ<'_> {
    fn rules<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = &'a IgnoreRule> {
        self.app
            .spec
            .ignore_differences
            .iter()
            .chain(self.control.config.ignore_rules())
            .filter(|rule| rule_applies(rule, key))
    }

    /// The label by which the Argo CD that this app came from tracks its objects.
    pub(crate) fn tracking_label(&self) -> Option<&str> {
        self.handover?.tracking_label.as_deref()
    }

    fn script(&self, key: &ObjectKey) -> Option<HealthScript> {
        self.control
            .config
            .health_script(&self.control.library, &key.group, &key.kind)
    }

    pub(crate) fn digest(&self, manifest: &Manifest) -> Digest {
        let rules: Vec<_> = self.rules(&manifest.key).collect();
        manifest.digest(&rules, self.script(&manifest.key).as_ref(), self.hasher)
    }

    pub(crate) fn desired(&self, snapshot: &Snapshot, inventory: &Inventory) -> Result<Desired, Fault> {
        let cluster = &self.session.key;
        let discovery = &self.session.discovery;
        let has_objects = inventory.within(cluster).any(|(_, entry)| !entry.hook);
        // Without automatic sync, an empty render cannot prune anything by itself.
        let allow_empty = self.app.automated().is_none_or(|policy| policy.allow_empty);
        let desired = snapshot
            .desired(discovery, false)?
            .unless_empty(allow_empty, &snapshot.render, has_objects)?;
        desired.without(|key| self.control.config.excludes(cluster, key))
    }

    /// Checks that the project permits what is to be applied. `snapshot` is `None` if only hooks and deletions are
    /// left.
    pub(crate) async fn admit(&self, snapshot: Option<&Snapshot>, desired: &Desired) -> Result<(), Fault> {
        let project = &self.control.project;
        let cluster_ref = &self.session.cluster_ref;
        project.admit(cluster_ref, desired, |key| {
            self.control.config.excludes(&cluster_ref.server, key)
        })?;
        let Some(Snapshot {
            sources,
            placement,
            options,
            ..
        }) = snapshot
        else {
            return Ok(());
        };
        project.admit_sources(sources)?;
        project.admit_destination(cluster_ref, &placement.namespace)?;
        let namespace = ObjectKey::new("", "Namespace", "", &placement.namespace);
        match project.admit_object(cluster_ref, &namespace) {
            Err(fault)
                if options.create_namespace
                    && !namespace.name.is_empty()
                    && self.session.get(&namespace, "v1").await == Ok(None) =>
            {
                Err(fault.context("`CreateNamespace`"))
            }
            _ => Ok(()),
        }
    }

    /// An app never deletes itself, its own project, or an object that the project does not let it create.
    pub(crate) fn may_delete(&self, key: &ObjectKey) -> bool {
        let project = &self.control.project;
        let settings = self.step.settings;
        let needs = [
            Kind::App.key(&self.app.name, settings),
            Kind::Project.key(&project.name, settings),
        ];
        !(self.session.key.is_default() && needs.contains(key))
            && project.admit_object(&self.session.cluster_ref, key).is_ok()
    }

    /// Whether the object is an app, a set or a project, which is stored in the table.
    pub(crate) fn is_virtual(&self, key: &ObjectKey) -> bool {
        self.session.key.is_default() && is_definition(key)
    }

    pub(crate) fn resource(&self, manifest: &Manifest, live: Live) -> Resource {
        Resource {
            key: manifest.key.clone(),
            api_version: manifest.api_version().to_owned(),
            desired: Some(self.digest(manifest)),
            job: self.job(manifest),
            live,
        }
    }

    pub(crate) fn job(&self, manifest: &Manifest) -> Option<Digest> {
        manifest.ttl().map(|_| self.hasher.value(&manifest.body))
    }

    pub(crate) fn assessor(&self, key: &ObjectKey) -> Assessor<'_> {
        Assessor {
            step: self.step,
            session: self.session,
            hasher: self.hasher,
            script: self.script(key),
        }
    }

    pub(crate) async fn present(&self, key: &ObjectKey, live: &Value) -> Result<Present, ApiRejection> {
        self.assessor(key).present(key, live).await
    }

    pub(crate) fn history(&self, key: &ObjectKey) -> History<'_> {
        History {
            app: &self.app.name,
            record: self.stated.and_then(|stated| stated.get(&self.session.key, key)),
        }
    }

    /// Prepares the update of an object that exists.
    pub(crate) async fn update<'u>(
        &'u self,
        original: &'u Manifest,
        live: &'u Value,
        purpose: Use,
    ) -> Result<Update<'u>, ApiRejection> {
        let manifest =
            &*nondeterministic::with_live_values(original, live).map_err(|why| ApiRejection::Blocked(why.into()))?;
        let key = &original.key;
        let body = &manifest.body;
        let mut ignored = Ignored::default();
        for rule in self.rules(key) {
            ignored.add(rule, body, live);
            for expression in &rule.jq_path_expressions {
                let scripts = &self.step.engine.scripts;
                let failed = |fault: Fault| {
                    let cause = self.session.secrecy().scrub(&fault.message, [body, live]);
                    ApiRejection::Blocked(format!("the jq path `{expression}`: {cause}").into())
                };
                ignored
                    .in_live
                    .extend(scripts.paths(expression, live).await.map_err(failed)?);
                ignored
                    .in_manifest
                    .extend(scripts.paths(expression, body).await.map_err(failed)?);
            }
        }
        let contested = replicas_differ(manifest, live, self.history(key)) && !ignored.has_replicas();
        let scaled = contested && (manifest.autoscaled || self.has_autoscaler(key).await?);
        if scaled {
            ignored.add_pointer("/spec/replicas", body, live);
        }
        let is_served = |version: &str| discovery::writable(&self.session.discovery, key, version).is_ok();
        let ownership = Ownership::new(key, manifest, live, self.history(key), ignored).with_served_versions(is_served);
        Ok(Update {
            differ: self,
            manifest: original,
            live,
            ownership: self.learn_defaults(key, manifest.api_version(), ownership).await?,
            is_autoscaled: scaled && body.pointer("/spec/replicas").is_some(),
            has_stray_replicas: contested && !scaled,
            purpose,
        })
    }

    /// Asks the server which of the fields that other managers own are only defaults.
    pub(crate) async fn learn_defaults<'o>(
        &self,
        key: &ObjectKey,
        api_version: &str,
        ownership: Ownership<'o>,
    ) -> Result<Ownership<'o>, ApiRejection> {
        let Some(probe) = ownership.without_possible_defaults() else {
            return Ok(ownership);
        };
        let Ok(target) = self.session.writable(key, api_version) else {
            return Ok(ownership);
        };
        let answer = self.session.cluster.dry_run_put(target, &probe, &mut Vec::new()).await;
        match answer.map_err(|error| self.session.rejection(error, [&probe])) {
            Ok(answer) => Ok(ownership.with_defaults_from(&answer)),
            Err(transient @ (ApiRejection::Unavailable(_) | ApiRejection::Conflict(_))) => Err(transient),
            // The object needs some of those fields, so all of them count as content.
            Err(_) => Ok(ownership),
        }
    }

    async fn has_autoscaler(&self, key: &ObjectKey) -> Result<bool, ApiRejection> {
        let scalers = self
            .session
            .list("autoscaling", "HorizontalPodAutoscaler", &key.namespace, "")
            .await?;
        Ok(scalers
            .iter()
            .any(|scaler| autoscales(scaler, key) && !health::is_terminating(scaler)))
    }
}
