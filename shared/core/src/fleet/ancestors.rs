//! Whether the parent apps and ApplicationSets above a definition have applied the latest commit's version of it.

use std::{collections::BTreeMap, time::Duration};

use coracle_protocol::{AppName, ObjectKey, RepoKey, SyncStatus, Timestamp};

use super::hierarchy::ParentState;
use crate::{
    app::{AncestorWait, AppState, Attempt, syncs_by_itself},
    appset::SetState,
    diff::Resource,
    k8s::kind::Kind,
    revision::{
        Freshness, RepoSubscription, Resolution, ResolvedRef,
        commit_log::{self, CommitLogs, Until},
        freshness,
    },
    spec::{AppDefinition, owner},
};

/// The limit also stops a chart that defines an app of itself, each time under a new name.
pub const MAX_ANCESTORS: usize = 16;

/// A definition, and whether it is that of an app or of an ApplicationSet.
pub type Defined = (Kind, AppDefinition);

pub struct Ancestor {
    pub definition: AppDefinition,
    pub state: AncestorState,
}

pub enum AncestorState {
    Set(Box<SetState>),
    Parent(Box<Parent>),
}

pub struct Parent {
    pub state: AppState,
    pub is_paused: bool,
    /// The definitions that the parent's last comparison found, by name, and whether each matched Git.
    children: BTreeMap<String, Vec<(ObjectKey, bool)>>,
}

/// The ancestors of a definition, from the top down.
#[derive(Default)]
pub struct Ancestors {
    chain: Vec<Link>,
    commit_logs: CommitLogs,
}

struct Link {
    ancestor: Ancestor,
    /// These are taken before the ancestor is fast-forwarded, because a parent knows its paths only at its own commit.
    subscriptions: BTreeMap<RepoKey, RepoSubscription>,
}

/// An ancestor that has not applied the definition beneath it.
pub struct Blocking {
    pub kind: Kind,
    pub name: AppName,
    pub state: ParentState,
    pub freshness: Freshness,
}

impl Parent {
    /// Whether the parent's comparison is needed to tell if it has applied these `children`. That grows with the number
    /// of its children, so each of them must not read it.
    pub fn needs_resources(state: &AppState, children: &[&AppDefinition]) -> bool {
        !state.caught_up && !children.iter().all(|child| is_written_by_running_sync(state, child))
    }

    /// `resources` may be left empty unless the parent [needs them](Self::needs_resources).
    pub fn new(state: AppState, is_paused: bool, resources: Vec<Resource>) -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for resource in resources {
            let is_synced = resource.sync_status() == SyncStatus::Synced;
            children
                .entry(resource.key.name.clone())
                .or_default()
                .push((resource.key, is_synced));
        }
        Self {
            state,
            is_paused,
            children,
        }
    }

    /// A name in the control namespace does not say which namespace that is, so all namesakes must match Git.
    fn matches_git(&self, kind: Kind, child: &AppName) -> bool {
        let is_child = |key: &ObjectKey| {
            Kind::of_key(key) == Some(kind) && child.namespace().is_none_or(|own| own == key.namespace)
        };
        let namesakes = self.children.get(child.short()).into_iter().flatten();
        let mut found = namesakes.filter(|(key, _)| is_child(key)).peekable();
        found.peek().is_some() && found.all(|(_, is_synced)| *is_synced)
    }

    fn has_applied(&self, kind: Kind, child: &AppDefinition) -> bool {
        self.state.caught_up || is_written_by_running_sync(&self.state, child) || self.matches_git(kind, &child.name)
    }

    /// Returns why the parent is not worth waiting for, if it is not.
    fn why_stalled(&self, definition: &AppDefinition) -> Option<String> {
        let state = &self.state;
        let has_failed = state.has_attempted(definition)
            && state.failure().is_some()
            && !state.waits_for_ancestor()
            && state.checkpoint.is_none();
        let why = match state.deferred.as_ref() {
            _ if definition.deletion.is_some() => "is being deleted",
            _ if self.is_paused => "is paused",
            _ if !syncs_by_itself(definition) => "is synced by hand",
            _ if state.automation.pin.is_some() => "is pinned",
            _ if has_failed || state.automation.failure().is_some() => "is failing",
            deferred => return deferred.map(|deferred| format!("is not syncing ({deferred})")),
        };
        Some(why.to_owned())
    }
}

/// Whether a parent's running sync has written `child` from the parent's latest render.
fn is_written_by_running_sync(parent: &AppState, child: &AppDefinition) -> bool {
    parent.running().is_some_and(|operation| {
        child.provenance.operation.as_ref() == Some(&operation.id)
            && !operation.flags.revision_override
            && parent
                .snapshot
                .as_ref()
                .is_some_and(|snapshot| snapshot.render == operation.render)
    })
}

impl Ancestor {
    fn kind(&self) -> Kind {
        match self.state {
            AncestorState::Set(_) => Kind::Set,
            AncestorState::Parent(_) => Kind::App,
        }
    }

    pub fn followed(&self) -> Vec<&ResolvedRef> {
        match &self.state {
            AncestorState::Set(set) => set.refs.iter().collect(),
            AncestorState::Parent(parent) => parent.state.followed().collect(),
        }
    }

    fn attempt(&self) -> Option<&Attempt> {
        match &self.state {
            AncestorState::Set(set) => set.attempt.as_ref(),
            AncestorState::Parent(parent) => parent.state.attempt.as_ref(),
        }
    }

    /// Returns the latest attempt, unless it was for an earlier version of the ancestor's own definition.
    fn current_attempt(&self) -> Option<&Attempt> {
        self.attempt()
            .filter(|attempt| attempt.definition == self.definition.digest())
    }

    fn waits_for_ancestor(&self) -> bool {
        match &self.state {
            AncestorState::Set(set) => set.ancestor.as_ref().is_some_and(|wait| wait.holds),
            AncestorState::Parent(parent) => parent.state.waits_for_ancestor(),
        }
    }

    /// Whether `child` is as this ancestor's own commit defines it. That commit need not be the latest.
    fn has_applied(&self, kind: Kind, child: &AppDefinition) -> bool {
        let has_succeeded = self.current_attempt().is_some_and(|attempt| attempt.failure.is_none());
        has_succeeded
            && match &self.state {
                AncestorState::Set(set) => !set.has_unwritten_apps,
                AncestorState::Parent(parent) => parent.has_applied(kind, child),
            }
    }

    fn state_for(&self, freshness: &Freshness, kind: Kind, child: &AppDefinition) -> ParentState {
        if *freshness == Freshness::Current && !self.waits_for_ancestor() && self.has_applied(kind, child) {
            return ParentState::Registered;
        }
        let why_stalled = match &self.state {
            AncestorState::Set(_) => self
                .current_attempt()
                .filter(|attempt| attempt.failure.is_some())
                .map(|_| "is failing".to_owned()),
            AncestorState::Parent(parent) => parent.why_stalled(&self.definition),
        };
        why_stalled.map_or(ParentState::Pending, ParentState::Stalled)
    }

    /// Returns what the definitions beneath this ancestor depend on.
    fn subscriptions(&self) -> BTreeMap<RepoKey, RepoSubscription> {
        match &self.state {
            AncestorState::Set(set) => set.following(),
            AncestorState::Parent(parent) => parent.state.render_subscriptions(),
        }
    }
}

impl Link {
    fn new(mut ancestor: Ancestor, commit_logs: &CommitLogs) -> Self {
        let subscriptions = ancestor.subscriptions();
        let refs = match &mut ancestor.state {
            AncestorState::Set(set) => &mut set.refs,
            AncestorState::Parent(parent) => &mut parent.state.refs,
        };
        commit_log::fast_forward(refs, &subscriptions, commit_logs, Until::Latest);
        Self {
            ancestor,
            subscriptions,
        }
    }

    /// Returns the commits after `refs` that may change what the ancestor renders or generates, back to one that
    /// `is_settled`.
    fn relevant_commits(
        &self,
        refs: &[ResolvedRef],
        commit_logs: &CommitLogs,
        is_settled: impl Fn(&ResolvedRef) -> bool,
    ) -> Vec<Resolution> {
        let mut commits = Vec::new();
        for ResolvedRef { resolution, .. } in refs {
            let key = resolution.repository();
            if let Some((subscription, commit_log)) = self.subscriptions.get(&key).zip(commit_logs.get(&key)) {
                commits.extend(subscription.relevant_commits(commit_log, resolution, &is_settled));
            }
        }
        commits
    }
}

impl Ancestors {
    /// Fast-forwards each ancestor, so that nobody waits for it to see a commit that changes none of its definitions.
    pub fn new(chain: Vec<Ancestor>, commit_logs: CommitLogs) -> Self {
        let links = chain.into_iter().map(|ancestor| Link::new(ancestor, &commit_logs));
        Self {
            chain: links.collect(),
            commit_logs,
        }
    }

    /// Pairs each ancestor with the definition directly beneath it.
    fn with_children<'a>(
        &'a self,
        kind: Kind,
        definition: &'a AppDefinition,
    ) -> Vec<(&'a Link, (Kind, &'a AppDefinition))> {
        let lower = self.chain.iter().skip(1).map(|link| &link.ancestor);
        let children = lower.map(|child| (child.kind(), &child.definition));
        self.chain.iter().zip(children.chain([(kind, definition)])).collect()
    }

    /// Returns an ancestor that has not applied the definition beneath it for the commits in `refs`. The check starts at
    /// the highest ancestor that shares a repository with `refs`, or at the top if `shared` is set.
    pub fn blocking(
        &self,
        kind: Kind,
        definition: &AppDefinition,
        refs: &[ResolvedRef],
        mut shared: bool,
    ) -> Option<Blocking> {
        let shares = |seen: &ResolvedRef| {
            refs.iter()
                .any(|own| own.resolution.repository() == seen.resolution.repository())
        };
        let mut stalled = None;
        for (Link { ancestor, .. }, (kind, child)) in self.with_children(kind, definition) {
            shared |= ancestor.followed().into_iter().any(shares);
            if !shared {
                continue;
            }
            let freshness = freshness(ancestor.followed(), &self.commit_logs, refs);
            let state = ancestor.state_for(&freshness, kind, child);
            let blocking = Blocking {
                kind: ancestor.kind(),
                name: ancestor.definition.name.clone(),
                state,
                freshness,
            };
            match blocking.state {
                ParentState::Registered => {}
                ParentState::Pending => return Some(blocking),
                ParentState::Stalled(_) => stalled = Some(blocking),
            }
        }
        stalled
    }

    /// Fast-forwards an app that was not woken for some commits, and gives it the wait that its own step would have.
    pub fn fast_forward_child(
        &self,
        definition: &AppDefinition,
        state: &mut AppState,
        commit_logs: &CommitLogs,
        now: Timestamp,
    ) {
        let Some(blocking) = self.blocking(Kind::App, definition, &state.refs, false) else {
            return state.fast_forward(commit_logs, Until::Latest);
        };
        let who = blocking.who();
        if let ParentState::Stalled(why) = &blocking.state {
            state.fast_forward(commit_logs, Until::Latest);
            state.ancestor = Some(AncestorWait::warning(&who, why, now));
            return;
        }
        let unapplied = self.unapplied_commits(definition, &state.refs, commit_logs);
        let mut latest = state.clone();
        latest.fast_forward(commit_logs, Until::Latest);
        state.fast_forward(commit_logs, Until::Before(&unapplied));
        // The polls since have found the app's files unchanged, so its comparison is not stale.
        for (own, latest) in state.refs.iter_mut().zip(latest.refs) {
            own.at = latest.at;
        }
        // A stored warning stays, because it is about the commit that the app is still at.
        state.ancestor.get_or_insert_with(|| AncestorWait {
            message: format!("waiting for {who} to apply the definitions in the latest commit"),
            since: now,
            holds: true,
            refs: Vec::new(),
        });
    }

    /// Returns the commits after an app's `refs` that may hold a version of its definition which it does not have yet.
    fn unapplied_commits(
        &self,
        definition: &AppDefinition,
        refs: &[ResolvedRef],
        commit_logs: &CommitLogs,
    ) -> Vec<Resolution> {
        let mut commits = Vec::new();
        // An ancestor's commit has reached the app only if every ancestor in between has applied it too.
        let mut has_reached_app = true;
        for (link, (kind, child)) in self.with_children(Kind::App, definition).into_iter().rev() {
            has_reached_app &= link.ancestor.has_applied(kind, child);
            let followed = link.ancestor.followed();
            let is_applied = |entry: &ResolvedRef| {
                has_reached_app
                    && followed
                        .iter()
                        .any(|own| own.resolution.commit == entry.resolution.commit)
            };
            commits.extend(link.relevant_commits(refs, commit_logs, is_applied));
        }
        commits
    }

    /// Returns the commits after `refs` that may be why an ancestor has just replaced a definition beneath it. A commit
    /// that was superseded more than `timeout` ago is not one, because no descendant waits that long.
    pub fn possible_causes(
        &self,
        refs: &[ResolvedRef],
        commit_logs: &CommitLogs,
        timeout: Duration,
        now: Timestamp,
    ) -> Vec<Resolution> {
        let is_old = |entry: &ResolvedRef| now.since(entry.at) > timeout;
        let links = self.chain.iter();
        links
            .flat_map(|link| link.relevant_commits(refs, commit_logs, is_old))
            .collect()
    }

    /// Returns when the nearest ancestor's last step began to compare or to generate.
    pub fn last_attempt_at(&self) -> Option<Timestamp> {
        Some(self.chain.last()?.ancestor.attempt()?.at)
    }
}

impl Blocking {
    /// Names the ancestor in a message.
    pub fn who(&self) -> String {
        format!("the {} `{}`", self.kind.word(), self.name)
    }
}

/// Returns why a definition may not have these owners, which are given nearest first: they would make a cycle, or be
/// nested too deep.
pub fn rejection(owners: &[Defined], kind: Kind, name: &AppName) -> Option<String> {
    let is_own = |(owner_kind, owner): &Defined| (*owner_kind, &owner.name) == (kind, name);
    let below: Vec<_> = owners
        .iter()
        .take_while(|owner| !is_own(owner))
        .map(|(_, owner)| owner)
        .collect();
    let top_owner = below.last().and_then(|top| owner::owner(top));
    if top_owner.is_some_and(|owner| owner == (kind, name.clone())) {
        let names: Vec<_> = below.iter().rev().map(|owner| owner.name.as_str()).collect();
        return Some(format!(
            "it would make a cycle: {name} -> {} -> {name}",
            names.join(" -> ")
        ));
    }
    (below.len() >= MAX_ANCESTORS).then(|| format!("apps and sets may be nested up to {MAX_ANCESTORS} deep"))
}
