//! A fetched commit, read straight from its packs. No attribute or filter applies, and unread files cost nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet, hash_map::Entry},
    ops::Deref,
    sync::Arc,
};

use coracle_core::revision::ChangedPaths;
use coracle_protocol::{CommitFacts, Fault, Revision, Timestamp, shorten};
use gix::{
    ObjectId,
    hash::Kind::Sha1,
    objs::{self, CommitRefIter, Data, Find, TreeRef},
    oid,
};

use super::{
    listing::{Entries, Listing},
    pack::Pack,
};
use crate::{
    blocking::Caller,
    files::{Kind, Tree, missing, path},
    limits::{MAX_LISTING_BYTES, MAX_PACK_BYTES, MAX_PACK_CHAIN, MIB},
};

/// The pack of a full fetch, and the packs of the incremental fetches on top of it.
#[derive(Clone, Default)]
pub(super) struct Packs(Vec<Arc<Pack>>);

impl Packs {
    pub(super) fn with(mut self, pack: Pack) -> Self {
        self.0.push(Arc::new(pack));
        self
    }

    pub(super) fn has_room(&self) -> bool {
        self.len() < MAX_PACK_CHAIN && self.iter().map(|pack| pack.bytes()).sum::<usize>() < MAX_PACK_BYTES
    }

    pub(super) fn holds(&self, id: &oid) -> bool {
        self.iter().any(|pack| pack.contains(id))
    }

    fn object(&self, id: &oid, kind: objs::Kind) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        match self
            .try_find(id, &mut bytes)
            .map_err(Fault::permanent)?
            .map(|object| object.kind)
        {
            Some(found) if found == kind => Ok(bytes),
            Some(found) => Err(Fault::permanent(format!("{id} is a {found}, not a {kind}"))),
            None => Err(Fault::permanent(format!(
                "{kind} not found: the host did not send {id}"
            ))),
        }
    }

    /// Checks that the packs hold every object of the commit. Only the newest pack's trees are opened, since older packs
    /// were checked for the commits that they were fetched for.
    fn check_complete(&self, root: ObjectId, caller: &Caller) -> Result<(), Fault> {
        let mut seen = HashSet::new();
        // Queue each tree only once, so that repeated entries take no memory.
        let mut meet = |id: &oid, is_tree: bool| {
            if !self.holds(id) {
                return Err(Fault::permanent(format!("the host did not send the object {id}")));
            }
            let is_new = is_tree && self.last().is_some_and(|pack| pack.contains(id)) && seen.insert(id.to_owned());
            Ok(is_new.then(|| id.to_owned()))
        };
        let mut ahead = Vec::from_iter(meet(&root, true)?);
        while let Some(id) = ahead.pop() {
            caller.check()?;
            let bytes = self.object(&id, objs::Kind::Tree)?;
            let entries = TreeRef::from_bytes(&bytes, Sha1).map_err(Fault::permanent)?.entries;
            for entry in entries.iter().filter(|entry| !entry.mode.is_commit()) {
                ahead.extend(meet(entry.oid, entry.mode.is_tree())?);
            }
        }
        Ok(())
    }
}

impl Deref for Packs {
    type Target = [Arc<Pack>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Find for Packs {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        self.iter()
            .find(|pack| pack.contains(id))
            .map_or(Ok(None), |pack| pack.try_find(id, buffer))
    }
}

pub(crate) struct Snapshot {
    commit: ObjectId,
    root: ObjectId,
    packs: Packs,
}

impl Snapshot {
    pub(super) fn new(commit: ObjectId, packs: Packs, caller: &Caller) -> Result<Self, Fault> {
        let bytes = packs.object(&commit, objs::Kind::Commit)?;
        let root = CommitRefIter::from_bytes(&bytes, Sha1)
            .tree_id()
            .map_err(Fault::permanent)?;
        packs.check_complete(root, caller)?;
        Ok(Self { commit, root, packs })
    }

    pub(super) fn commit(&self) -> ObjectId {
        self.commit
    }

    pub(crate) fn facts(&self) -> Result<CommitFacts, Fault> {
        let bytes = self.packs.object(&self.commit, objs::Kind::Commit)?;
        let commit = || CommitRefIter::from_bytes(&bytes, Sha1);
        let author = commit().author().map_err(Fault::permanent)?;
        let committer = commit().committer().map_err(Fault::permanent)?;
        Ok(CommitFacts {
            committed_at: Timestamp::from_millis(committer.seconds().saturating_mul(1000)),
            author: shorten(&format!("{} <{}>", author.name, author.email)),
            date: Timestamp::from_millis(author.seconds().saturating_mul(1000)),
            message: shorten(commit().message().map_err(Fault::permanent)?.to_string().trim()),
            parents: commit()
                .parent_ids()
                .filter_map(|id| Revision::commit(&id.to_string()))
                .collect(),
        })
    }

    pub(super) fn packs(&self) -> &Packs {
        &self.packs
    }
}

pub(super) struct Reader {
    snapshot: Arc<Snapshot>,
    folders: HashMap<ObjectId, Arc<Listing>>,
    bytes: usize,
}

impl Reader {
    pub(super) fn new(snapshot: &Arc<Snapshot>) -> Self {
        Self {
            snapshot: Arc::clone(snapshot),
            folders: HashMap::new(),
            bytes: 0,
        }
    }

    /// Returns the path and commit of the submodule at or above `folder`, if there is one.
    pub(super) fn submodule_of(&mut self, folder: &str) -> Result<Option<(String, ObjectId)>, Fault> {
        let (place, kind, id) = self.towards(folder)?.ok_or_else(|| missing(folder))?;
        Ok((kind == Kind::Submodule).then_some((place, id)))
    }

    /// Returns the path, kind and id of the entry at `wanted`, or of the first link, file or submodule on the way.
    fn towards(&mut self, wanted: &str) -> Result<Option<(String, Kind, ObjectId)>, Fault> {
        let mut found = (String::new(), Kind::Folder, self.snapshot.root);
        for name in wanted.split_terminator('/') {
            if found.1 != Kind::Folder {
                break;
            }
            let Some((kind, id)) = self.load(found.2)?.get(name) else {
                return Ok(None);
            };
            found = (path::child(&found.0, name), *kind, *id);
        }
        Ok(Some(found))
    }

    fn entries(&mut self, folder: &str) -> Result<&Entries, Fault> {
        match self.towards(folder)? {
            Some((_, Kind::Folder, id)) => self.load(id),
            _ => Err(missing(folder)),
        }
    }

    fn load(&mut self, id: ObjectId) -> Result<&Entries, Fault> {
        let vacant = match self.folders.entry(id) {
            Entry::Occupied(known) => return Ok(&known.into_mut().entries),
            Entry::Vacant(vacant) => vacant,
        };
        let mut count = |bytes| {
            self.bytes += bytes;
            if self.bytes > MAX_LISTING_BYTES {
                let limit = MAX_LISTING_BYTES / MIB;
                return Err(Fault::permanent(format!(
                    "the listings of its folders come to more than {limit} MiB"
                )));
            }
            Ok(())
        };
        let packs = &self.snapshot.packs;
        let listing = if let Some(cached) = Listing::cached(id).filter(|_| packs.holds(&id)) {
            count(cached.bytes)?;
            cached
        } else {
            let tree = packs.object(&id, objs::Kind::Tree)?;
            count(tree.len())?;
            Listing::parse(id, &tree)?
        };
        Ok(&vacant.insert(listing).entries)
    }

    fn entry(&mut self, path: &str) -> Result<Option<(Kind, ObjectId)>, Fault> {
        let (folder, name) = path::split(path);
        Ok(self.entries(folder)?.get(name).copied())
    }
}

/// Whether `paths` are the same in all of the commits. `.gitmodules` is compared too, since any path may lead into a
/// submodule whose URL it sets.
pub(crate) fn are_same(snapshots: &[Arc<Snapshot>], paths: &BTreeSet<String>) -> Result<bool, Fault> {
    let contents = |snapshot| {
        let mut reader = Reader::new(snapshot);
        paths
            .iter()
            .map(String::as_str)
            .chain([".gitmodules"])
            .map(|path| reader.towards(path))
            .collect::<Result<Vec<_>, _>>()
    };
    let all = snapshots.iter().map(contents).collect::<Result<Vec<_>, _>>()?;
    Ok(all.iter().all(|one| Some(one) == all.first()))
}

/// Returns the paths that differ. A folder that only one commit has is listed without its contents.
pub(super) fn changes(from: &Arc<Snapshot>, to: &Arc<Snapshot>, caller: &Caller) -> Result<ChangedPaths, Fault> {
    let mut old = Reader::new(from);
    let mut new = Reader::new(to);
    let mut changed = ChangedPaths::default();
    let mut ahead = vec![(String::new(), from.root, to.root)];
    let mut bytes = 0;
    while let Some((folder, before, after)) = ahead.pop() {
        caller.check()?;
        let before = old.load(before)?;
        let after = new.load(after)?;
        let names = before
            .keys()
            .chain(after.keys().filter(|name| !before.contains_key(*name)));
        for name in names.filter(|name| before.get(*name) != after.get(*name)) {
            let entry = path::child(&folder, name);
            // A few trees that refer to each other repeatedly can expand to any number of paths.
            bytes += entry.len();
            if bytes > MAX_LISTING_BYTES {
                return Ok(ChangedPaths {
                    paths: [String::new()].into(),
                    has_folders: true,
                });
            }
            match (before.get(name), after.get(name)) {
                (Some((Kind::Folder, before)), Some((Kind::Folder, after))) => ahead.push((entry, *before, *after)),
                (before, after) => {
                    let mut kinds = before.into_iter().chain(after).map(|(kind, _)| kind);
                    changed.has_folders |= kinds.any(|kind| matches!(kind, Kind::Folder | Kind::Submodule));
                    changed.paths.insert(entry);
                }
            }
        }
    }
    Ok(changed)
}

impl Tree for Reader {
    fn kind(&mut self, path: &str) -> Result<Option<Kind>, Fault> {
        Ok(self.entry(path)?.map(|(kind, _)| kind))
    }

    fn list(&mut self, folder: &str) -> Result<Vec<(String, Kind)>, Fault> {
        Ok(self
            .entries(folder)?
            .iter()
            .map(|(name, (kind, _))| (name.clone(), *kind))
            .collect())
    }

    fn read(&mut self, file: &str) -> Result<Vec<u8>, Fault> {
        let (_, id) = self.entry(file)?.ok_or_else(|| missing(file))?;
        self.snapshot.packs.object(&id, objs::Kind::Blob)
    }
}
