//! Checks whether one commit descends from another. Git's protocol has no such query, so the history is fetched without
//! its files.

use std::collections::{BTreeSet, HashSet};

use coracle_core::revision;
use coracle_protocol::{Fault, Reference, RepoUrl, Revision};
use gix::{
    ObjectId,
    hash::Kind::Sha1,
    objs::{CommitRefIter, Find as _},
};

use super::{
    pack::Pack,
    remote::{Remote, object_id},
};
use crate::{
    Ancestry,
    blocking::{self, Caller},
    fetcher::Fetcher,
    limits::FETCH_TIME,
};

impl Fetcher {
    pub(crate) async fn is_on_branch_or_tag(&self, url: &RepoUrl, commit: &Revision) -> Result<bool, Fault> {
        let remote = self.remote(url).await?;
        let commit = object_id(commit)?;
        let search = blocking::run(FETCH_TIME, move |caller| remote.is_on_branch_or_tag(commit, caller));
        self.limited(url, search).await
    }

    pub(crate) async fn ancestry(
        &self,
        reference: &Reference,
        commit: &str,
        descendant: Option<&Revision>,
    ) -> Result<Option<Ancestry>, Fault> {
        let remote = self.remote(&reference.url).await?;
        let target = reference.target.clone();
        let commit = commit.to_owned();
        let tip = descendant.map(object_id).transpose()?;
        let search = blocking::run(FETCH_TIME, move |caller| remote.ancestry(target, &commit, tip, caller));
        self.limited(&reference.url, search).await
    }
}

impl Remote {
    fn tips(&self, named: &[String], caller: &Caller) -> Result<BTreeSet<ObjectId>, Fault> {
        self.refs(named, caller)?.values().map(object_id).collect()
    }

    fn is_on_branch_or_tag(&self, commit: ObjectId, caller: &Caller) -> Result<bool, Fault> {
        let tips = self.tips(&[], caller)?;
        if tips.is_empty() || tips.contains(&commit) {
            return Ok(!tips.is_empty());
        }
        reaches(&self.history(&tips, caller)?, tips, commit, caller)
    }

    fn ancestry(
        &self,
        target: String,
        prefix: &str,
        descendant: Option<ObjectId>,
        caller: &Caller,
    ) -> Result<Option<Ancestry>, Fault> {
        let tips = self.tips(&[target], caller)?;
        if tips.is_empty() {
            return Ok(None);
        }
        let with_descendant: BTreeSet<_> = tips.iter().copied().chain(descendant).collect();
        let pack = match self.history(&with_descendant, caller) {
            // A force push may have removed the descendant.
            Err(Fault { transient: false, .. }) if with_descendant != tips => self.history(&tips, caller),
            pack => pack,
        }?;
        let found = pack.commits_beginning(prefix);
        let whole = Revision::commit(prefix).filter(|whole| found.contains(whole));
        let Some(commit) = whole.or(revision::expand(prefix, &found)?) else {
            return Ok(None);
        };
        let contained = reaches(&pack, descendant, object_id(&commit)?, caller)?;
        Ok(Some(Ancestry { commit, contained }))
    }
}

fn reaches(
    pack: &Pack,
    from: impl IntoIterator<Item = ObjectId>,
    to: ObjectId,
    caller: &Caller,
) -> Result<bool, Fault> {
    let mut ahead = Vec::from_iter(from);
    let mut seen = HashSet::new();
    let mut buffer = Vec::new();
    while let Some(id) = ahead.pop() {
        caller.check()?;
        if id == to {
            return Ok(true);
        }
        if let Some(commit) = pack
            .try_find(&id, &mut buffer)
            .map_err(Fault::permanent)?
            .filter(|one| one.kind.is_commit())
        {
            ahead.extend(
                CommitRefIter::from_bytes(commit.data, Sha1)
                    .parent_ids()
                    .filter(|id| seen.insert(*id)),
            );
        }
    }
    Ok(false)
}
