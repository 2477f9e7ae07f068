//! The step of a pull request's or a merge group's preview: previews as many of the affected apps as there is time for.
//! It takes no app's lease.

mod app;
mod appset;
mod credentials;

use std::time::Duration;

use coracle_core::{
    app::{Report, Topic},
    k8s::kind::Kind,
    preview::{AppChange, Entry, Job, NewDefinition, Preview, PreviewState, Problem, Target, Work},
    scm::{OpenPullRequest, PreviewId},
    spec::AppDefinition,
};
use coracle_protocol::{
    AppName, Backoff, CommitStatus, Fault, Merge, Permission, Priority, ProviderAccess, RepoKey, StatusState, Timestamp,
};
use coracle_report::ProviderError;
use coracle_store::{StoreError, Write, keys};

pub(crate) use self::credentials::PreviewCredentials;
use crate::{
    StepError,
    step::{CLOCK_SKEW, Requeue, Save, Step},
};

/// How long to wait for the Git provider's trial merge. `TIMEOUT` limits the whole preview.
const MERGE_TIMEOUT: Duration = Duration::from_mins(5);
const TIMEOUT: Duration = Duration::from_mins(30);
/// The total number of attempts at a preview that meets transient faults.
const MAX_ATTEMPTS: u32 = 6;
/// After this long, the preview goes to the back of the queue, which it shares with polls and drift checks.
const TIME_SLICE: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(15), 3, TIMEOUT);

struct PreviewContext<'a> {
    step: &'a Step<'a>,
    target: &'a Target,
    work: &'a Work,
    from_fork: bool,
}

enum Progress {
    Until(Timestamp),
    Done(Preview),
    Closed,
}

struct PreviewStep<'a> {
    step: &'a Step<'a>,
    id: &'a PreviewId,
    state: PreviewState,
    reports: Vec<Report>,
}

pub(crate) async fn run(step: &Step<'_>, key: &RepoKey, id: &PreviewId) -> Result<(), StepError> {
    let store = step.store;
    let item_key = keys::previews(key).stored(&id.to_string());
    let request_key = keys::open_pull_requests(key).stored(&id.to_string());
    let mut writes = step.consume_inbox().await?;
    let mut request = store.value(&request_key).await?;
    let stored = store.get(&item_key).await?;
    let (earlier_due, before) = stored.map_or((None, None), |stored| (stored.due, Some(stored.value)));
    let mut own = before.clone().map(|state| PreviewStep {
        step,
        id,
        state,
        reports: Vec::new(),
    });
    if let Some(own) = own.as_mut().filter(|own| Some(&own.state.request) != request.as_ref()) {
        own.leave();
    }
    let own = match (own, &request) {
        // Continue the same preview, unless it has a result and a recheck asks for a new one.
        (Some(own), Some(request))
            if own.state.request == *request && (writes.is_empty() || own.state.attempts == 0) =>
        {
            Some(own)
        }
        (earlier, Some(request)) => Some(PreviewStep::begin(step, id, request, earlier)),
        (earlier, None) => earlier,
    };
    let Some(mut own) = own else {
        return Ok(step.store.save(step.lease, writes).await.map(drop)?);
    };
    // A new preview's first step only reports the pending status.
    let is_due = own.reports.is_empty() && own.state.next.is_some_and(|next| next <= step.now() + CLOCK_SKEW);
    if is_due && !Box::pin(own.advance(key)).await? {
        // The pull request is closed. If a later list finds it open, its preview starts again.
        writes.push(Write::delete(&request_key));
        request = None;
    }
    let outboxes = step.record_reports(&own.reports, &mut writes)?;
    let after = request.map(|_| own.state);
    let due = after.as_ref().and_then(|state| state.next);
    let requeue = Requeue::at(due, Priority::Scheduled, earlier_due, step.now()).waking(Priority::Scheduled, outboxes);
    let save = Save::of(&item_key, before.as_ref(), after.as_ref(), requeue)?;
    step.save(Save { writes, ..save }).await?;
    Ok(())
}

impl<'a> PreviewStep<'a> {
    fn begin(step: &'a Step<'a>, id: &'a PreviewId, request: &OpenPullRequest, earlier: Option<Self>) -> Self {
        let (reports, reported_at, result) = earlier
            .map(|Self { state, reports, .. }| (reports, state.reported_at, state.result))
            .unwrap_or_default();
        let now = step.now();
        let state = PreviewState {
            request: request.clone(),
            began_at: now,
            reported_at,
            target: None,
            work: None,
            result,
            attempts: 0,
            next: Some(now),
        };
        let mut own = Self {
            step,
            id,
            state,
            reports,
        };
        own.report_status(
            StatusState::Pending.because("Comparing the merge with the cluster"),
            Vec::new(),
        );
        own
    }

    fn report(&mut self, topic: Topic) {
        let state = &mut self.state;
        state.reported_at = self.step.now().max(state.reported_at + Duration::from_millis(1));
        self.reports.push(Report {
            url: state.request.url.clone(),
            at: state.reported_at,
            topic,
        });
    }

    fn report_status(&mut self, status: CommitStatus, apps: Vec<AppName>) {
        self.report(Topic::Preview {
            number: self.id.number,
            commit: self.state.request.head.clone(),
            status,
            apps,
        });
    }

    fn leave(&mut self) {
        self.report(Topic::Left {
            number: self.id.number,
            commit: self.state.request.head.clone(),
        });
    }

    /// Continues the preview, and reports its result once there is one. Returns whether the pull request is still open.
    async fn advance(&mut self, key: &RepoKey) -> Result<bool, StoreError> {
        let step = self.step;
        let head = self.state.request.head.clone();
        let progress = match &step.crash_backoff {
            Some(crash_backoff) => Err(crash_backoff.fault.clone().into()),
            None if step.now().since(self.state.began_at) > TIMEOUT => {
                Err(Fault::permanent("the preview took over 30 minutes").into())
            }
            None => Box::pin(self.work(key)).await,
        };
        let (preview, min_delay) = match progress {
            Ok(Progress::Until(next)) => {
                self.state.next = Some(next);
                return Ok(true);
            }
            Ok(Progress::Closed) => {
                self.leave();
                return Ok(false);
            }
            Ok(Progress::Done(preview)) => (preview, None),
            Err(ProviderError { fault, retry_after }) => (Preview::failed(&head, fault), retry_after),
        };
        let state = &mut self.state;
        let now = step.now();
        let result = step
            .store
            .put_blob(step.subject, &preview, state.result.as_ref())
            .await?;
        let is_news = state.attempts == 0
            || state
                .result
                .as_ref()
                .is_none_or(|last| last.checksum != result.checksum);
        let delay = RETRY_BACKOFF
            .jittered(state.attempts, step.subject)
            .max(min_delay.unwrap_or_default());
        state.result = Some(result);
        state.work = None;
        state.attempts = state.attempts.saturating_add(1);
        state.next = (preview.may_improve() && state.attempts < MAX_ATTEMPTS).then_some(now + delay);
        state.began_at = state.next.unwrap_or(state.began_at);
        if self.id.merge_group.is_some() {
            self.report_merge_group(&preview);
        } else if is_news {
            self.report(Topic::Comment {
                number: self.id.number,
                apps: preview.apps(),
            });
            self.report_status(preview.status(), preview.apps());
        }
        Ok(true)
    }

    /// A failure removes the pull request from the merge queue at once, so it is reported only when no retry is left.
    fn report_merge_group(&mut self, preview: &Preview) {
        let mut status = preview.status();
        if self.state.next.is_some() {
            status = StatusState::Pending.because(format!("Trying again: {}", status.description));
        }
        self.report_status(status, preview.apps());
    }

    async fn work(&mut self, key: &RepoKey) -> Result<Progress, ProviderError> {
        let step = self.step;
        let target = match self.state.target.clone() {
            Some(target) => target,
            None => {
                match step
                    .with_deadline("asking for the merge", Box::pin(self.target(key)))
                    .await?
                {
                    Ok(target) => self.state.target.insert(target).clone(),
                    Err(progress) => return Ok(progress),
                }
            }
        };
        let mut work = match &self.state.work {
            Some(blob) => step.store.blob(step.subject, blob).await,
            None => first_jobs(step, &target).await,
        }
        .map_err(Fault::from)?;
        let mut is_first = true;
        let began_at = step.now();
        while let Some(job) = work.next().cloned() {
            let context = PreviewContext {
                step,
                target: &target,
                work: &work,
                from_fork: self.state.request.from_fork,
            };
            let done = if is_first || step.now().since(began_at) < TIME_SLICE {
                tokio::time::timeout(step.time_left(), Box::pin(context.of(&job)))
                    .await
                    .ok()
            } else {
                None
            };
            let (entry, children) = match done {
                Some(done) if is_first || !step.time_left().is_zero() => done,
                None if is_first => failed(&job, Fault::transient("it took longer than one step has")),
                _ => {
                    let blob = step
                        .store
                        .put_blob(step.subject, &work, None)
                        .await
                        .map_err(Fault::from)?;
                    self.state.work = Some(blob);
                    return Ok(Progress::Until(step.now()));
                }
            };
            work.record(entry, children);
            is_first = false;
            step.keep_lease().await;
        }
        Ok(Progress::Done(work.finish(&self.state.request.head)))
    }

    /// Asks the Git provider for its trial merge. The merge is used only once Git shows that it merges this exact head
    /// commit.
    async fn target(&self, key: &RepoKey) -> Result<Result<Target, Progress>, ProviderError> {
        let step = self.step;
        let OpenPullRequest {
            url,
            head,
            target_branch,
            ..
        } = &self.state.request;
        let Some(reporting) = step.reporting(url).await.map_err(Fault::from)? else {
            return Ok(Err(Progress::Closed));
        };
        let access = step
            .sign_in_to(
                &reporting,
                &[Permission::ReadRequests, Permission::ReadContents],
                self.state.attempts > 0,
            )
            .await?;
        if self.id.merge_group.is_some() {
            return self.merge_group_target(key, &access).await.map(Ok);
        }
        match step.engine.providers.merge(&access, self.id.number).await? {
            Merge::Closed => return Ok(Err(Progress::Closed)),
            Merge::Conflict => {
                return Err(Fault::permanent(
                    "it has conflicts with its target branch, so there is no merge to preview",
                )
                .into());
            }
            Merge::NotYet => {}
            Merge::Commit { commit, default_branch } => {
                let sources = &step.engine.sources;
                sources.fetch(url, &commit, step.any_credentials()).await?;
                let facts = sources.commit(url, &commit, step.any_credentials()).await?;
                if let [base, merged] = facts.parents.as_slice()
                    && merged == head
                {
                    return Ok(Ok(Target {
                        repository: key.clone(),
                        branch: target_branch.clone(),
                        is_default: default_branch == *target_branch,
                        base: base.clone(),
                        merge: commit,
                    }));
                }
            }
        }
        match step.now().since(self.state.began_at) {
            waited if waited > MERGE_TIMEOUT => {
                Err(Fault::transient("the Git provider has made no trial merge of this commit").into())
            }
            waited => Ok(Err(Progress::Until(
                step.now() + (waited / 2).max(Duration::from_secs(1)),
            ))),
        }
    }

    /// Compares a merge group with the head of its target branch, because merging it also merges the groups ahead of
    /// it. The group's parent would not do: it is unmerged too, and a preview trusts its base with credentials.
    async fn merge_group_target(&self, key: &RepoKey, access: &ProviderAccess) -> Result<Target, ProviderError> {
        let engine = self.step.engine;
        let request = &self.state.request;
        let branch = request.target_branch.clone();
        let credentials = self.step.any_credentials();
        let mut refs = engine.sources.refs(&request.url, credentials).await?;
        let base = refs
            .remove(&format!("refs/heads/{branch}"))
            .ok_or_else(|| Fault::permanent(format!("the target branch `{branch}` does not exist")))?;
        Ok(Target {
            repository: key.clone(),
            is_default: engine.providers.default_branch(access, self.id.number).await? == branch,
            branch,
            base,
            merge: request.head.clone(),
        })
    }
}

async fn first_jobs(step: &Step<'_>, target: &Target) -> Result<Work, StoreError> {
    let store = step.store;
    let settings = step.settings;
    let sets = store.values(&keys::sets()).await?;
    let definitions: Vec<_> = sets.iter().collect();
    let names: Vec<_> = definitions.iter().map(|set| &set.name).collect();
    let mut states = store.get_many(&keys::set_states(), names).await?;
    let apps = Box::pin(store.apps_that_may_follow(&target.repository, definitions, settings)).await?;
    let with_state = |set: AppDefinition| {
        let state = states.remove(&set.name).map(|state| state.value);
        (set, state.unwrap_or_default())
    };
    let sets: Vec<_> = sets.into_iter().map(with_state).collect();
    Ok(Work::new(target, &apps, &sets, settings))
}

fn failed(job: &Job, fault: Fault) -> (Entry, Vec<Job>) {
    (
        Entry {
            errors: vec![Problem { key: None, fault }],
            ..Entry::new(job.kind, &job.name, AppChange::Stays)
        },
        Vec::new(),
    )
}

impl PreviewContext<'_> {
    /// Runs one job. Returns its entry in the preview, and a job for each definition that it would change.
    async fn of(&self, job: &Job) -> (Entry, Vec<Job>) {
        let stored = match self
            .step
            .store
            .value(&keys::definitions(job.kind).item(&job.name))
            .await
        {
            Ok(stored) => stored,
            Err(error) => return failed(job, error.into()),
        };
        let mut entry = Entry::new(job.kind, &job.name, job.app_change(stored.is_some()));
        let children = match job.kind {
            Kind::Set => Box::pin(appset::preview(self, job, stored.as_ref(), &mut entry)).await,
            _ => Box::pin(app::preview(self, job, stored.as_ref(), &mut entry)).await,
        };
        let children = async {
            let mut children = children?;
            for project in children
                .clone()
                .iter()
                .filter(|child| child.kind == Kind::Project && child.new_definition != NewDefinition::Gone)
            {
                let members = self.step.store.apps_governed_by(&project.name).await?;
                children.extend(members.into_iter().map(|app| Job {
                    kind: Kind::App,
                    name: app.name,
                    new_definition: NewDefinition::Same,
                }));
            }
            Ok(children)
        };
        let children = children.await.unwrap_or_else(|fault| {
            entry.errors.push(Problem { key: None, fault });
            Vec::new()
        });
        (entry, children)
    }
}
