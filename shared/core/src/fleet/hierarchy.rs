//! How long an app waits for an ancestor, and whether its dependencies can be met.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use coracle_protocol::{AppName, Timestamp, shorten};

use crate::{app::AncestorWait, revision::ResolvedRef};

/// Whether a parent app or an ApplicationSet has applied the latest commit's version of a child's definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParentState {
    Registered,
    Pending,
    /// The parent is not worth waiting for, for this reason.
    Stalled(String),
}

impl AncestorWait {
    /// Returns the wait for the ancestor `who`, or `None` if it is up to date. With `may_hold`, the wait blocks a new
    /// commit for up to `timeout`. Otherwise it is only a warning.
    pub fn after(
        earlier: Option<&Self>,
        who: &str,
        parent_state: &ParentState,
        may_hold: bool,
        timeout: Duration,
        now: Timestamp,
    ) -> Option<Self> {
        let since = |holds| {
            earlier
                .filter(|earlier| earlier.holds == holds)
                .map_or(now, |earlier| earlier.since)
        };
        let until = since(true) + timeout;
        let why = match parent_state {
            ParentState::Registered => return None,
            ParentState::Pending if may_hold && now < until => {
                let message = format!("waiting until {until} for {who} to apply the definitions in the latest commit");
                return Some(Self {
                    message,
                    since: since(true),
                    holds: true,
                    refs: Vec::new(),
                });
            }
            ParentState::Pending => "is slow to sync",
            ParentState::Stalled(why) => why,
        };
        Some(Self::warning(who, why, since(false)))
    }

    pub(super) fn warning(who: &str, why: &str, since: Timestamp) -> Self {
        let message = shorten(&format!("{who} {why}, so this definition may be older than the commit"));
        Self {
            message,
            since,
            holds: false,
            refs: Vec::new(),
        }
    }

    /// Remembers the `refs` that the wait blocks. A warning blocks none.
    pub fn with_refs(self, refs: &[ResolvedRef]) -> Self {
        let refs = if self.holds { refs.to_vec() } else { Vec::new() };
        Self { refs, ..self }
    }

    /// Dates each of `refs` from when the `earlier` wait first saw its commit. A new app resolves its refs again in each
    /// step, so otherwise no poll would ever be late enough to confirm that its ancestors are up to date.
    pub fn backdate(earlier: Option<&Self>, refs: &[ResolvedRef]) -> Vec<ResolvedRef> {
        let blocked = earlier.map_or(&[][..], |earlier| earlier.refs.as_slice());
        let first_seen = |own: &ResolvedRef| {
            let first = blocked.iter().find(|first| first.resolution == own.resolution);
            first.unwrap_or(own).clone()
        };
        refs.iter().map(first_seen).collect()
    }
}

/// Fails if `app` depends on an unknown app, or on itself through a cycle. `graph` maps each name that is reachable
/// from `app` to its dependencies, or to `None` if there is no such app.
pub fn check_dependencies(app: &AppName, graph: &BTreeMap<AppName, Option<Vec<AppName>>>) -> Result<(), String> {
    let of = |name: &AppName| graph.get(name).and_then(Option::as_ref);
    if let Some(unknown) = of(app).into_iter().flatten().find(|name| of(name).is_none()) {
        return Err(format!("`coracle/depends-on`: there is no app `{unknown}`"));
    }
    let mut paths = VecDeque::from([vec![app]]);
    let mut seen = BTreeSet::new();
    while let Some(path) = paths.pop_front() {
        for next in path
            .last()
            .and_then(|last| of(last))
            .into_iter()
            .flatten()
            .filter(|next| seen.insert(*next))
        {
            let longer = [path.as_slice(), &[next]].concat();
            if next == app {
                let names: Vec<_> = longer.iter().map(|name| name.as_str()).collect();
                return Err(format!("`coracle/depends-on` makes a cycle: {}", names.join(" -> ")));
            }
            paths.push_back(longer);
        }
    }
    Ok(())
}
