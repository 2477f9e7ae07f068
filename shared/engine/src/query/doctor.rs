//! Runs the `doctor` checks that only a worker can run. Each check connects again, and relies on no earlier poll or
//! drift check.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_core::{
    fleet::clusters::existing,
    inspect::doctor::{self, Permission},
    k8s::{discovery, kind::is_definition},
    revision,
    spec::{ClusterDefinition, RepoKind, RepositoryDefinition},
};
use coracle_protocol::{
    Content, Fault, Reference, RepoUrl, Subject,
    inspect::{Check, CheckStatus, DoctorReply, Topic},
};
use coracle_store::{StoreError, keys};
use futures_util::{FutureExt as _, StreamExt as _, TryStreamExt as _, future::BoxFuture, stream};

use crate::{
    Invocation,
    connect::{BreakerPolicy, Session, read_fault},
    step::{FAN_OUT, Step},
};

/// This is longer than the timeout for a host that never answers.
const TIMEOUT: Duration = Duration::from_secs(25);
const MAX_REVIEWS: usize = 300;

/// A topic, the name of what is checked, and the future that runs its checks.
type Probe<'a> = (Topic, String, BoxFuture<'a, Vec<Check>>);

pub(super) async fn examine(step: &Step<'_>, invocation: &Invocation) -> Result<DoctorReply, Fault> {
    let mut checks = Vec::from(doctor::secrets(step.keys.err(), invocation.webhook_fault.as_ref()));
    let repositories = repositories(step, &mut checks).await?;
    let clusters = existing(step.store.values(&keys::clusters()).await?, step.settings);
    checks.extend(clusters.is_empty().then(doctor::no_clusters));

    let repositories = repositories
        .into_iter()
        .map(|(name, references)| (Topic::Repository, name, repository(step, references).boxed()))
        .collect();
    let clusters = clusters
        .iter()
        .map(|one| (Topic::Cluster, one.name.clone(), cluster(step, one).boxed()))
        .collect();
    let (repositories, clusters, renderers) = futures_util::join!(
        run(step, repositories),
        run(step, clusters),
        step.engine.sources.renderers()
    );
    checks.extend(repositories.into_iter().chain(clusters));
    checks.extend(
        renderers
            .into_iter()
            .map(|(name, version)| doctor::renderer(name, version)),
    );
    Ok(DoctorReply { checks })
}

async fn run(step: &Step<'_>, probes: Vec<Probe<'_>>) -> Vec<Check> {
    let until = (step.now() + TIMEOUT).min(step.stop);
    let bounded = probes.into_iter().map(|(topic, name, probe)| {
        async move {
            let left = until.since(step.now());
            let found = if left.is_zero() {
                vec![topic.is(CheckStatus::Skipped, "there was no time left for it")]
            } else {
                let late = topic.is(
                    CheckStatus::Failed,
                    format!("it did not answer within {} s", left.as_secs()),
                );
                tokio::time::timeout(left, probe)
                    .await
                    .unwrap_or_else(|_| vec![late.remedy("check that it is up and can be reached, and run this again")])
            };
            found.into_iter().map(|check| check.of(&name)).collect::<Vec<_>>()
        }
        .boxed()
    });
    let bounded: Vec<_> = bounded.collect();
    stream::iter(bounded).buffer_unordered(FAN_OUT).concat().await
}

/// Returns the refs to resolve in each followed or registered repository. Also adds the webhook checks to `checks`.
async fn repositories(
    step: &Step<'_>,
    checks: &mut Vec<Check>,
) -> Result<BTreeMap<String, Vec<Reference>>, StoreError> {
    let store = step.store;
    let settings = step.settings;
    let deliveries = store.list(&keys::deliveries()).await?;
    let mut deliveries: BTreeMap<_, _> = deliveries.into_iter().map(|one| (one.key, one.value.at)).collect();
    let mut all = BTreeMap::new();
    for state in store.list(&keys::repository_states()).await? {
        let found = store
            .blob(&Subject::Repository(state.value.key.clone()), &state.value.resolutions)
            .await?;
        let references: Vec<_> = found.into_iter().map(|one| one.reference).collect();
        let last = deliveries.remove(&state.key);
        if references
            .iter()
            .any(|one| one.is_git() && revision::immutable(one, None).is_none())
        {
            checks.push(doctor::webhook(last, true, settings, step.now()).of(&state.key));
        }
        all.insert(state.key, references);
    }
    checks.extend(
        deliveries
            .into_iter()
            .map(|(name, at)| doctor::webhook(Some(at), false, settings, step.now()).of(name)),
    );
    for RepositoryDefinition { url, settings, .. } in store.values(&keys::repositories()).await? {
        let is_git = settings.kind == RepoKind::Git;
        let head = Reference {
            url: url.clone(),
            target: "HEAD".into(),
            content: Content::Tree,
        };
        all.entry(url.key().to_string())
            .or_insert_with(|| is_git.then_some(head).into_iter().collect());
    }
    Ok(all)
}

async fn repository(step: &Step<'_>, references: Vec<Reference>) -> Vec<Check> {
    // An immutable ref resolves without a call to the host, so ask for a mutable one instead.
    let moving = |one: Reference| match (revision::immutable(&one, None), &one.content) {
        (None, _) => Some(one),
        (_, Content::Chart(_)) => Some(Reference {
            target: "*".into(),
            ..one
        }),
        _ => (!one.url.is_registry()).then(|| Reference {
            target: "HEAD".into(),
            ..one
        }),
    };
    let references: Vec<_> = references
        .into_iter()
        .filter_map(moving)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    if references.is_empty() {
        return vec![Topic::Repository.is(CheckStatus::Skipped, "no app follows a chart or a tag in it to ask for")];
    }
    let mut failed = None;
    for alike in references.chunk_by(|one, next| one.url == next.url) {
        let found = step
            .resolve(alike.iter().map(|one| (one, None)).collect(), BreakerPolicy::Bypass)
            .await;
        failed = failed.or(found.into_iter().find(|one| one.commit.is_err()));
    }
    let Some(failed) = failed else {
        return vec![doctor::repository(None, false)];
    };
    let lacks_key = step.keys.is_err() && needs_sealing_key(step, &failed.reference.url).await;
    vec![doctor::repository(failed.commit.as_ref().err(), lacks_key)]
}

/// Whether the credential that is tried first for this URL is sealed. A failed check reports that credential's fault.
async fn needs_sealing_key(step: &Step<'_>, url: &RepoUrl) -> bool {
    let credentials = step.any_credentials();
    let definitions = credentials.definitions(url).await.unwrap_or_default();
    definitions
        .iter()
        .flatten()
        .any(RepositoryDefinition::needs_sealing_key)
}

async fn cluster(step: &Step<'_>, definition: &ClusterDefinition) -> Vec<Check> {
    let session = step.connect(&definition.server, BreakerPolicy::Bypass).await;
    let reached = doctor::cluster(
        session.as_ref().map(|session| &*session.discovery.server_version),
        step.keys.is_err() && definition.needs_sealing_key(),
    );
    let permissions = match &session {
        Err(_) => Topic::Rights.is(CheckStatus::Skipped, "Coracle could not sign in"),
        Ok(session) => Box::pin(permissions(step, session)).await.unwrap_or_else(|fault| {
            Topic::Rights
                .is(CheckStatus::Failed, fault)
                .remedy("let Coracle create SelfSubjectAccessReviews")
        }),
    };
    vec![reached, permissions]
}

async fn permissions(step: &Step<'_>, session: &Session) -> Result<Check, Fault> {
    let cluster = session.cluster.inspect();
    if cluster.allows("*", "*", "*", "").await.map_err(read_fault)? {
        return Ok(Topic::Rights.is(CheckStatus::Passed, "Coracle may do anything there"));
    }
    let mut seen = Vec::new();
    for subscription in step.store.cluster_subscriptions(&session.key).await? {
        let owner = Subject::App(subscription.app);
        seen.push(step.store.blob(&owner, &subscription.seen).await?);
    }
    let mut needed = BTreeSet::new();
    let mut undiscovered = None;
    for object in seen
        .iter()
        .flat_map(|seen| &seen.objects)
        .filter(|one| session.scope.covers(&one.key.namespace))
    {
        let key = &object.key;
        let namespace = &*object.key.namespace;
        // The default cluster's virtual resources are in the table, so they need no permission.
        let registered = session.virtual_resources.is_some() && is_definition(key);
        let kind = discovery::readable(&session.discovery, key, &object.api_version);
        undiscovered = undiscovered.or(kind.as_ref().err().cloned());
        if let Ok(Some(kind)) = kind
            && !registered
        {
            needed.extend(doctor::VERBS.map(|verb| Permission {
                namespace,
                group: &kind.group,
                resource: &kind.plural,
                verb,
            }));
        }
        if coracle_core::inspect::tree::is_listed(key) {
            needed.extend(doctor::TO_INSPECT.map(|(verb, resource)| Permission {
                namespace,
                group: "",
                resource,
                verb,
            }));
        }
    }
    let reviews = needed.iter().take(MAX_REVIEWS).map(|permission| {
        let review = cluster.allows(
            permission.verb,
            permission.group,
            permission.resource,
            permission.namespace,
        );
        review
            .map(|allowed| allowed.map(|allowed| (!allowed).then(|| permission.clone())))
            .boxed()
    });
    let reviews: Vec<_> = reviews.collect();
    let answers: Vec<_> = stream::iter(reviews)
        .buffered(FAN_OUT)
        .try_collect()
        .await
        .map_err(read_fault)?;
    let asked = answers.len();
    let check = doctor::permissions(&answers.into_iter().flatten().collect(), asked, needed.len());
    let unchecked = undiscovered.filter(|_| check.status == CheckStatus::Passed);
    Ok(unchecked.map_or(check, |fault| {
        Topic::Rights.is(
            CheckStatus::Skipped,
            fault.context("permissions could not be checked for every kind"),
        )
    }))
}
