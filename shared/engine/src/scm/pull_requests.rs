//! Finds a repository's open pull requests and merge groups. Git's refs show when they change, so the Git provider's
//! API is rarely called for an idle repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_core::{
    app::Undelivered,
    scm::{OpenPullRequest, PreviewId, PullRequestsState, wanted_previews},
    spec::provider::Reporting,
    util::schedule::FULL_DIFF_INTERVAL,
};
use coracle_protocol::{
    Backoff, Content, GitProvider, Permission, Priority, Reference, Refs, RepoKey, RepoUrl, Subject,
};
use coracle_report::ProviderError;
use coracle_store::{StoreError, Write, keys};

use crate::{
    Engine, StepError,
    connect::BreakerPolicy,
    step::{CLOCK_SKEW, Requeue, Save, Step},
};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), 2, Duration::from_mins(15));
/// How many subjects one transaction updates. Each takes up to two of its actions.
const IN_ONE_SAVE: usize = 40;

/// Handles a pull request webhook. Nothing that the event says is trusted: it only makes the affected subjects ask the
/// Git provider.
pub(crate) async fn announced(engine: &Engine, names: &[RepoKey]) -> Result<(), StepError> {
    let store = &engine.store;
    let mut subjects = Vec::new();
    for name in names {
        if !store.page(&keys::subscriptions(name), None, 1).await?.is_empty() {
            subjects.push(Subject::PullRequests(name.clone()));
        }
    }
    for set in store.list(&keys::set_states()).await? {
        let is_concerned = names.iter().any(|name| set.value.polling.repositories.contains(name));
        subjects.extend(set.key.parse().ok().filter(|_| is_concerned).map(Subject::Set));
    }
    for some in subjects.chunks(IN_ONE_SAVE) {
        store
            .write(some.iter().map(|one| store.recheck(one)).collect::<Result<_, _>>()?)
            .await?;
    }
    engine.wake(Priority::Scheduled, subjects).await;
    Ok(())
}

impl Step<'_> {
    /// Returns the first Git repository among `references` that has previews turned on.
    pub(crate) async fn previewed<'a>(
        &self,
        references: impl IntoIterator<Item = &'a Reference>,
    ) -> Result<Option<(RepoUrl, Reporting)>, StoreError> {
        let in_git = references
            .into_iter()
            .filter(|one| matches!(one.content, Content::Tree | Content::PrefixedTree(_)));
        for url in in_git.map(|one| &one.url).collect::<BTreeSet<_>>() {
            if let Some(reporting) = self.reporting(url).await?.filter(|reporting| reporting.previews) {
                return Ok(Some((url.clone(), reporting)));
            }
        }
        Ok(None)
    }
}

pub(crate) async fn run(step: &Step<'_>, key: &RepoKey) -> Result<(), StepError> {
    let store = step.store;
    let item_key = keys::pull_requests_state(key);
    let now = step.now();
    let mut writes = step.consume_inbox().await?;
    let subscriptions = store.list(&keys::subscriptions(key)).await?;
    let stored = store.get(&item_key).await?;
    let references: Vec<_> = subscriptions
        .iter()
        .flat_map(|one| one.value.seen())
        .map(|one| &one.reference)
        .collect();
    let Some((url, reporting)) = step.previewed(references).await? else {
        reconcile(step, key, BTreeMap::new()).await?;
        writes.extend(stored.map(|_| Write::delete(&item_key)));
        writes.extend(step.publish_undelivered(&Undelivered::default()).await?);
        return Ok(store.save(step.lease, writes).await.map(drop)?);
    };
    let (earlier_due, mut state) = stored.map(|stored| (stored.due, stored.value)).unwrap_or_default();
    let prefix = if reporting.provider == GitProvider::GitHub {
        "refs/pull/"
    } else {
        "refs/merge-requests/"
    };
    let reference = Reference {
        url: url.clone(),
        target: prefix.into(),
        content: Content::PullRequests,
    };
    let heads = step
        .resolve(vec![(&reference, None)], BreakerPolicy::Respect)
        .await
        .pop()
        .and_then(|one| one.commit.ok());
    let seen = heads.map(|heads| PullRequestsState::digest(&heads, reporting.fork_previews));
    // Refs are not enough, because reopening a pull request or changing its target branch moves no ref.
    let is_stale = !writes.is_empty()
        || now.since(state.listed_at) >= FULL_DIFF_INTERVAL
        || (seen.is_some() && seen != state.seen);
    if state
        .retry_state
        .as_ref()
        .map_or(is_stale, |(_, _, until)| *until <= now + CLOCK_SKEW)
    {
        let listing = Box::pin(list(step, &url, &reporting, state.retry_state.is_some()));
        match step.with_deadline("listing the pull requests", listing).await {
            Ok(open) => {
                // If a ref has moved but the list shows no change, the list may be stale, so it is read once more.
                let moved = reconcile(step, key, open).await?;
                let is_sure = moved || seen == state.seen || state.needs_second_list;
                state = PullRequestsState {
                    seen: if is_sure { seen } else { state.seen },
                    needs_second_list: !is_sure,
                    listed_at: now,
                    retry_state: None,
                };
            }
            Err(ProviderError { fault, retry_after }) => {
                let tries = state
                    .retry_state
                    .take()
                    .map_or(0, |(_, tries, _)| tries.saturating_add(1));
                let delay = RETRY_BACKOFF.jittered(tries, key).max(retry_after.unwrap_or_default());
                state.retry_state = Some((fault, tries, step.now() + delay));
            }
        }
    }
    let mut undelivered = Undelivered::default();
    if let Some((fault, ..)) = &state.retry_state {
        let apps = subscriptions.iter().filter_map(|one| one.key.parse().ok());
        undelivered.add(
            &format!("the open pull requests of `{url}` could not be listed, so none is previewed: {fault}"),
            apps,
        );
    }
    let requeue = match &state.retry_state {
        Some((_, _, until)) => Requeue::at(Some(*until), Priority::Scheduled, earlier_due, step.now()),
        None => Requeue::by_sweep(now + step.settings.drift_interval),
    };
    writes.extend(step.publish_undelivered(&undelivered).await?);
    step.save(Save {
        state: Some(Write::put(&item_key, &state)?),
        writes,
        requeue,
        ..Save::default()
    })
    .await?;
    Ok(())
}

async fn list(
    step: &Step<'_>,
    url: &RepoUrl,
    reporting: &Reporting,
    refresh: bool,
) -> Result<BTreeMap<PreviewId, OpenPullRequest>, ProviderError> {
    let access = step.sign_in_to(reporting, &[Permission::ReadRequests], refresh).await?;
    let open = step.engine.providers.requests(&access, None).await?;
    let refs = if reporting.provider == GitProvider::GitHub && !open.is_empty() {
        let credentials = step.any_credentials();
        step.engine.sources.refs(url, credentials).await?
    } else {
        Refs::new()
    };
    Ok(wanted_previews(url, &open, &refs, reporting.fork_previews))
}

/// Stores the open pull requests, and wakes the preview of each one that is new, changed or closed. Returns whether
/// there was any.
async fn reconcile(
    step: &Step<'_>,
    key: &RepoKey,
    mut open: BTreeMap<PreviewId, OpenPullRequest>,
) -> Result<bool, StoreError> {
    let partition = keys::open_pull_requests(key);
    let mut changes = Vec::new();
    for known in step.store.list(&partition).await? {
        let Some(id) = PreviewId::parse(&known.key) else {
            continue;
        };
        let request = open.remove(&id);
        if request.as_ref() != Some(&known.value) {
            changes.push((id, request));
        }
    }
    changes.extend(open.into_iter().map(|(id, request)| (id, Some(request))));
    for some in changes.chunks(IN_ONE_SAVE) {
        let mut writes = Vec::new();
        let mut subjects = Vec::new();
        for (id, request) in some {
            let item_key = partition.stored(&id.to_string());
            let subject = id.subject(key);
            writes.push(Write::put_or_delete(&item_key, request.as_ref())?);
            writes.push(step.store.recheck(&subject)?);
            subjects.push(subject);
        }
        step.store.save(step.lease, writes).await?;
        step.engine.wake(Priority::Scheduled, subjects).await;
    }
    Ok(!changes.is_empty())
}
