//! Validates an app or a repository before it is stored.

use coracle_core::spec::{App, RepoKind, RepositoryDefinition, project::Project, project_of};
use coracle_protocol::{Content, Fault, Reference, Revision, Source};
use coracle_source::RenderRequest;
use serde_json::Value;

use crate::{
    connect::{BreakerPolicy, ControlConfig},
    step::Step,
};

/// Checks the project, the cluster and the revisions, and renders the app.
pub(super) async fn app(step: &Step<'_>, manifest: &Value) -> Result<(), Fault> {
    let app =
        App::read(manifest, step.settings, &mut Vec::new()).map_err(|errors| Fault::permanent(errors.join("; ")))?;
    let ControlConfig { project, rendering, .. } = ControlConfig::load(step, project_of(manifest), None).await?;
    project.admit_app(&app)?;
    let cluster = step.cluster_key(&app.spec.destination).await?;
    let session = step.connect(&cluster, BreakerPolicy::Bypass).await?;
    project.admit_destination(&session.cluster_ref, &app.spec.destination.namespace)?;

    let mut sources = Vec::new();
    for source in app.sources() {
        let revision = resolve(step, source, &project).await?;
        sources.extend(revision.map(|revision| (source.clone(), revision)));
    }
    // An app may be created before the first push to its repository, and then there is nothing to render.
    if sources.len() < app.sources().len() {
        return Ok(());
    }
    let request = RenderRequest {
        sources,
        app: app.name.clone(),
        project: project.name.to_string(),
        namespace: app.spec.destination.namespace.clone(),
        cluster: session.discovery.clone(),
        live: app
            .helm_lookup()
            .then(|| std::sync::Arc::new(crate::app::compare::Answers::new(&session)) as _),
        settings: rendering,
        memory: step.render_memory.clone(),
        credentials: step.credentials_for_render(&project),
    };
    step.with_deadline("the render", step.engine.sources.render(request))
        .await
        .map(drop)
}

/// Returns `None` for a Git repository that answers and is empty.
async fn resolve(step: &Step<'_>, source: &Source, project: &Project) -> Result<Option<Revision>, Fault> {
    let reference = source.reference();
    let found = step
        .resolve(vec![(&reference, None)], BreakerPolicy::Bypass)
        .await
        .pop();
    match found.map(|found| found.commit).transpose() {
        Err(fault) if reference.is_git() && !fault.transient => {
            let credentials = step.credentials(project.repositories.clone());
            let refs = step
                .with_deadline(
                    "reading the repository",
                    step.engine.sources.refs(&reference.url, credentials),
                )
                .await;
            if refs.is_ok_and(|refs| refs.is_empty()) {
                Ok(None)
            } else {
                Err(fault)
            }
        }
        found => found,
    }
}

/// Checks that the host answers and accepts the credential. What the repository holds does not matter.
pub(super) async fn repository(step: &Step<'_>, repository: &RepositoryDefinition) -> Result<(), Fault> {
    let RepositoryDefinition { url, settings, .. } = repository;
    // There is nothing to check for a credential template, which covers many repositories, or for a public registry,
    // which has no path that every user may read.
    if settings.template || (url.is_registry() && !repository.has_credential()) {
        return Ok(());
    }
    let credentials = step.credentials_trying(repository);
    if url.is_registry() {
        return step
            .with_deadline("signing in", step.engine.sources.sign_in_to_registry(url, credentials))
            .await;
    }
    let content = if settings.kind == RepoKind::Git {
        Content::Tree
    } else {
        Content::Chart(String::new())
    };
    let any = [Reference {
        url: url.clone(),
        target: "HEAD".into(),
        content,
    }];
    step.with_deadline(
        "reading the repository",
        step.engine.sources.resolve(url, &any, credentials),
    )
    .await
    .map(drop)
}
