//! The step of an ApplicationSet, or "set": generates its apps, and makes the stored apps match them.

mod apps;
mod credentials;
mod generate;
mod plugin;
mod pull_requests;
mod rollout;
mod scm_provider;

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    Digest,
    app::{Answer, Attempt, Command, CommandKind, Failure, NEVER_STARTED, Request},
    appset::{AppSet, Generated, Polling, Removals, SetState, polled_generator, set_due},
    k8s::kind::Kind,
    revision::{Resolution, ResolvedRef, commit_log::Until},
    spec::{AppDefinition, ClusterDefinition, owner, project::Repositories, project_of},
    sync::deletion::Removed,
};
use coracle_protocol::{AppName, DEFAULT_CLUSTER_SERVER, Fault, Priority, Subject, Timestamp};
use coracle_store::{StoreError, Write, keys, keys::ItemKey};
use serde_json::Value;

pub(crate) use self::generate::Generation;
use self::{apps::Apps, rollout::RolloutInputs};
use crate::{
    StepError,
    connect::BreakerPolicy,
    step::{CLOCK_SKEW, Requeue, Save, Step},
};

const SOON: Duration = Duration::from_secs(2);

/// The clusters and repositories that a set's generators may use.
pub(crate) struct Inputs {
    clusters: Vec<ClusterDefinition>,
    pub(crate) permitted: Repositories,
    digest: Digest,
}

impl Inputs {
    /// A set outside the control namespace belongs to a tenant, and may read only what its project's apps may.
    pub(crate) async fn of(step: &Step<'_>, set: &AppSet) -> Result<Self, Fault> {
        let clusters = step.store.list(&keys::clusters()).await?;
        // A templated project name matches no project, so such a set gets only the shared credentials, as in Argo CD.
        let name = project_of(&set.spec.template);
        let mut permitted = Repositories::any_for(name);
        let mut rules = Value::Null;
        if set.name.namespace().is_some() {
            let project = Box::pin(step.project(name)).await?;
            project.admit_namespace(&set.name, false)?;
            permitted = project.repositories;
            rules = project.manifest;
        }
        let used = clusters.iter().filter(|_| set.uses_clusters());
        let mut versions: Vec<_> = used.map(|one| (one.key.clone(), one.version.clone())).collect();
        // A set must generate again when the stack gains or loses its default cluster.
        if set.uses_clusters() && !step.settings.has_default_cluster {
            versions.push((DEFAULT_CLUSTER_SERVER.into(), "absent".into()));
        }
        let digest = SetState::inputs_digest(&set.manifest, &versions, &rules);
        Ok(Self {
            clusters: clusters.into_iter().map(|one| one.value).collect(),
            permitted,
            digest,
        })
    }

    fn with(&self, refs: &[ResolvedRef]) -> Digest {
        SetState::generation_digest(&self.digest, refs)
    }

    async fn generate(&self, step: &Step<'_>, set: &AppSet, known: &[ResolvedRef]) -> Output {
        let mut generation = Generation::new(step, set, self, known);
        let apps = step.with_deadline("generating", Box::pin(generation.apps())).await;
        Output {
            apps,
            refs: generation.refs,
            polling: generation.polling,
            globs: generation.globs,
        }
    }
}

/// The apps that a set generated, and what it read to generate them.
struct Output {
    apps: Result<Vec<Generated>, Fault>,
    refs: Vec<ResolvedRef>,
    polling: Polling,
    globs: Option<BTreeSet<String>>,
}

struct SetStep<'a> {
    step: &'a Step<'a>,
    item_key: &'a ItemKey<SetState>,
    /// The state as the table has it.
    saved: Option<SetState>,
    state: SetState,
    /// The last commits at which the set's earlier apps were still generated.
    moved_from: Vec<Resolution>,
    /// `None` if the stored removals could not be read.
    removals: Option<Removals>,
    /// Whether the set has more work to do, or waits for something that will not wake it.
    requeue_soon: bool,
    /// When to check again on the app or set that a deletion waits for.
    deletion_due: Option<Timestamp>,
    /// Whether this step generated the apps, and all of them are valid.
    is_generated: bool,
    /// The apps that this step has created or updated. They are woken after the set's save, which they would wait for.
    written: Vec<Subject>,
    rollout_inputs: Option<RolloutInputs>,
}

pub(crate) async fn run(step: &Step<'_>, name: &AppName) -> Result<(), StepError> {
    let store = step.store;
    let inbox = step.inbox().await?;
    let own = keys::sets().item(name);
    let item_key = keys::set_states().item(name);
    let (definition, stored) = futures_util::try_join!(store.get(&own), store.get(&item_key))?;
    let earlier_due = stored.as_ref().and_then(|stored| stored.due);
    let before = stored.map(|stored| stored.value);
    let state = before.clone().unwrap_or_default();
    let removals = match store.blob_or_default(step.subject, state.removals.as_ref()).await {
        Err(StoreError::Unreadable { .. }) => None,
        removals => Some(removals?),
    };
    let mut set = SetStep {
        step,
        item_key: &item_key,
        saved: before.clone(),
        state,
        moved_from: Vec::new(),
        removals,
        requeue_soon: false,
        deletion_due: None,
        is_generated: false,
        written: Vec::new(),
        rollout_inputs: None,
    };
    let mut writes = Vec::new();
    let is_polled = definition
        .as_ref()
        .is_some_and(|definition| polled_generator(&definition.value.manifest).is_some());
    for request in &inbox {
        // Any request may change which apps the set has.
        set.state.rollout_cache = None;
        // The request may come from a pull request webhook, so the Git provider or the plugin must be asked again.
        if is_polled {
            set.state.polling.stale_at = Some(Timestamp::default());
        }
        writes.push(step.consume(request));
        if let Request::Command(command) = &request.value {
            writes.push(store.answer(step.subject, &command.id, &Box::pin(set.answer(command)).await?)?);
        }
    }
    let stays = match &definition {
        Some(definition) => Box::pin(set.advance(&definition.value)).await,
        None => Ok(false),
    };
    // The next attempt would find these apps unchanged, and would not wake them.
    if stays.is_err() {
        step.engine.wake(Priority::Urgent, set.written.clone()).await;
    }
    let stays = stays?;
    let due = if set.requeue_soon {
        step.now() + SOON
    } else {
        set_due(&set.state, step.settings, step.now())
    };
    let due = set.deletion_due.map_or(due, |deletion_due| deletion_due.min(due));
    if stays {
        if let Some(removals) = set.removals.take() {
            set.keep_removals(removals, false).await?;
        }
    } else if let Some(definition) = &definition {
        writes.push(Write::delete(&own).if_version(Some(&definition.version)));
    }
    let after = stays.then_some(set.state);
    let refs = |state: &Option<SetState>| state.as_ref().map(|state| state.refs.clone()).unwrap_or_default();
    let earlier = refs(&before);
    let now = refs(&after);
    let [subscribed, following] =
        [&before, &after].map(|state| state.as_ref().map(SetState::following).unwrap_or_default());
    // A poll may have just skipped the set because of globs that no longer hold.
    let has_new_globs = before
        .as_ref()
        .zip(after.as_ref())
        .is_some_and(|(before, after)| before.globs.is_some() && before.globs != after.globs);
    let repoll = following.keys().filter(|_| has_new_globs).cloned().collect();
    let mut repositories = step.follow(subscribed, following, &repoll, &mut writes)?;
    // A commit that the set resolved by itself counts as unconfirmed until a poll sees it too, so queue that poll.
    let is_own_find = |own: &&ResolvedRef| !own.by_poll && earlier.iter().all(|one| one.resolution != own.resolution);
    repositories.extend(now.iter().filter(is_own_find).map(|own| own.resolution.repository()));
    let repositories: Vec<_> = repositories.into_iter().map(Subject::Repository).collect();
    let has_changed = before.as_ref().map(SetState::signal) != after.as_ref().map(SetState::signal);
    let owner = definition
        .and_then(|definition| owner::owner(&definition.value))
        .filter(|_| has_changed);
    let requeue = Requeue::at(stays.then_some(due), Priority::Scheduled, earlier_due, step.now())
        .waking(Priority::Scheduled, repositories)
        .waking(Priority::Urgent, set.written)
        .waking(Priority::Urgent, owner.and_then(|(kind, name)| kind.subject(&name)));
    let save = Save::of(&item_key, before.as_ref(), after.as_ref(), requeue)?;
    step.save(Save { writes, ..save }).await?;
    if has_changed {
        step.wake_waiters().await;
    }
    if let Some(inputs) = set.rollout_inputs {
        Box::pin(inputs.consume(step)).await;
    }
    Ok(())
}

impl SetStep<'_> {
    /// Stores `removals`. With `at_once`, a change to the held deletions is saved immediately. That save leaves out the
    /// rest of the new state, which is not true yet.
    async fn keep_removals(&mut self, removals: Removals, at_once: bool) -> Result<(), StoreError> {
        let step = self.step;
        let held = removals.summary();
        let blob = Some(
            step.store
                .put_blob(step.subject, &removals, self.state.removals.as_ref())
                .await?,
        );
        if at_once && held != self.state.held {
            let state = SetState {
                held: held.clone(),
                removals: blob.clone(),
                ..self.saved.clone().unwrap_or_default()
            };
            step.store
                .save(
                    step.lease,
                    vec![Write::put(self.item_key, &state)?.due(step.subject, step.now())],
                )
                .await?;
        }
        self.state.held = held;
        self.state.removals = blob;
        self.removals = Some(removals);
        Ok(())
    }

    /// Returns the latest change that dropped an app. That is this step's change, unless every dropped app was already
    /// dropped.
    fn latest_removal(
        &self,
        dropped_before: &BTreeSet<AppName>,
        removals: &Removals,
        earlier: Option<Removed>,
    ) -> Option<Removed> {
        let dropped = removals.dropped();
        if dropped.iter().all(|app| dropped_before.contains(*app)) {
            return earlier.filter(|_| !dropped.is_empty());
        }
        let after = self.state.refs.iter().map(|own| &own.resolution);
        Some(Removed::between(&self.moved_from, after, self.step.now()))
    }

    async fn answer(&mut self, command: &Command) -> Result<Answer, StoreError> {
        let step = self.step;
        let refused = |why: &str| Ok(Answer::Refused(why.to_owned()));
        match &command.kind {
            _ if step.now() >= command.deadline => refused(NEVER_STARTED),
            CommandKind::ConfirmDeletion { held }
                if self
                    .removals
                    .as_ref()
                    .and_then(Removals::summary)
                    .is_some_and(|(own, _)| own == *held) =>
            {
                self.removals.iter_mut().for_each(Removals::confirm);
                Ok(Answer::Done)
            }
            CommandKind::ConfirmDeletion { .. } => {
                refused("the apps that wait for confirmation have changed: look at the set, and confirm again")
            }
            CommandKind::Generate { manifest } => match preview(step, manifest).await {
                Err(fault) => refused(&fault.message),
                Ok(apps) => step.answer_with(&apps, "").await,
            },
            _ => refused("that command is for an app, not for an ApplicationSet"),
        }
    }

    /// Generates and reconciles the apps, or continues the set's deletion. Returns whether the set still exists.
    async fn advance(&mut self, definition: &AppDefinition) -> Result<bool, StoreError> {
        let step = self.step;
        let at = step.now();
        let set = AppSet::read(&definition.manifest, step.settings, &mut Vec::new()).map_err(Fault::permanent);
        self.state.busy = None;
        self.state.rollout_error = None;
        let cache = self.state.rollout_cache.take();
        let fault = match (step.check_crash_backoff().and(set), &definition.deletion) {
            (Err(fault), _) => Some(fault),
            (Ok(set), Some(deletion)) => {
                self.state.refs = Vec::new();
                self.state.ancestor = None;
                self.removals = Some(Removals::default());
                if Apps::read(step, &set).await?.leave(deletion, self).await? {
                    return Ok(false);
                }
                None
            }
            (Ok(set), None) if set.rolls() && Box::pin(self.continue_rollout(&set, cache.as_ref())).await? => {
                return Ok(true);
            }
            (Ok(set), None) => match Box::pin(self.generate(definition, &set)).await? {
                None => return Ok(true),
                Some(Ok(generated)) => {
                    Box::pin(Apps::read(step, &set).await?.reconcile(definition, &generated, self)).await?
                }
                Some(Err(fault)) => Some(fault),
            },
        };
        let consecutive_failures = fault.as_ref().map_or(0, |_| {
            self.state
                .attempt
                .as_ref()
                .map_or(0, |attempt| attempt.consecutive_failures)
                .saturating_add(1)
        });
        let state = &mut self.state;
        let since = Attempt::failing_since(state.attempt.as_ref(), state.failing_since, &definition.digest(), at);
        state.failing_since = (!self.is_generated).then_some(since);
        state.attempt = Some(Attempt {
            definition: definition.digest(),
            at,
            failure: fault.map(Failure::from),
            consecutive_failures,
        });
        Ok(true)
    }

    /// Returns the generated apps, or `None` while the set must wait for an ancestor before it uses the latest commit.
    async fn generate(
        &mut self,
        definition: &AppDefinition,
        set: &AppSet,
    ) -> Result<Option<Result<Vec<Generated>, Fault>>, StoreError> {
        let step = self.step;
        let state = &mut self.state;
        // Resolve the refs again after an edit, because the user may have just pushed the commit that the edit needs.
        let unchanged = state.has_attempted(definition);
        let references: Vec<_> = state
            .refs
            .iter()
            .filter(|_| unchanged)
            .map(|own| own.resolution.reference.clone())
            .collect();
        let known = async {
            let followed: &[ResolvedRef] = if unchanged { &state.refs } else { &[] };
            let commit_logs = step.commit_logs(followed).await?;
            Ok(step
                .look_up(followed, &references, Some(&commit_logs), BreakerPolicy::Respect)
                .await)
        };
        let (inputs, known) = match futures_util::try_join!(Inputs::of(step, set), known) {
            Ok(both) => both,
            Err(fault) => return Ok(Some(Err(fault))),
        };
        if let Some((_, fault)) = state
            .polling
            .limited
            .as_ref()
            .filter(|(until, _)| step.now() + CLOCK_SKEW < *until)
        {
            return Ok(Some(Err(fault.clone())));
        }
        let is_stale = state.polling.stale_at.is_some_and(|at| at <= step.now() + CLOCK_SKEW);
        let kept = match state
            .generated
            .as_ref()
            .filter(|(digest, _)| !is_stale && *digest == inputs.with(&known))
        {
            Some((_, blob)) => step.store.blob(step.subject, blob).await.ok(),
            None => None,
        };
        let Output {
            apps: generated,
            refs,
            mut polling,
            globs,
        } = match kept {
            Some(apps) => Output {
                apps: Ok(apps),
                refs: known,
                polling: state.polling.clone(),
                globs: state.globs.clone(),
            },
            None => inputs.generate(step, set, &known).await,
        };
        // With a polled generator, the stored apps count as stale until the new ones are stored below.
        let is_polled = polled_generator(&set.manifest).is_some();
        let stale_at = std::mem::replace(&mut polling.stale_at, is_polled.then(Timestamp::default));
        state.polling = polling;
        let before = &state.refs;
        let timeout = step.settings.sync_timeout;
        let (wait, ancestors) = step
            .wait_for_ancestors(Kind::Set, definition, &refs, before, state.ancestor.as_ref(), timeout)
            .await?;
        if wait.as_ref().is_some_and(|wait| wait.holds) {
            state.ancestor = wait;
            return Ok(None);
        }
        // An app that an edit drops must not be taken for one that the skipped commits have moved.
        let commit_logs = step.commit_logs(&state.refs).await.unwrap_or_default();
        let causes = if unchanged {
            Vec::new()
        } else {
            ancestors.possible_causes(before, &commit_logs, timeout, step.now())
        };
        state.fast_forward(&commit_logs, Until::Before(&causes));
        self.moved_from = state.refs.iter().map(|own| own.resolution.clone()).collect();
        state.ancestor = wait;
        if let Ok(apps) = &generated {
            let blob = step
                .store
                .put_blob(step.subject, apps, state.generated.as_ref().map(|(_, blob)| blob))
                .await?;
            state.generated = Some((inputs.with(&refs), blob));
            state.polling.stale_at = stale_at;
            // These apps may be reused after a failure, so the globs must stay theirs.
            state.globs = globs;
        }
        state.refs = refs;
        Ok(Some(generated))
    }
}

async fn preview(step: &Step<'_>, manifest: &Value) -> Result<Value, Fault> {
    let settings = step.settings;
    let set = AppSet::read(manifest, settings, &mut Vec::new()).map_err(Fault::permanent)?;
    let wanted = set.wanted(
        &Inputs::of(step, &set).await?.generate(step, &set, &[]).await.apps?,
        settings,
    );
    wanted
        .fault()
        .map_or_else(|| Ok(wanted.apps.into_values().map(|app| app.manifest).collect()), Err)
}
