//! A renderer's only way into a repository. It cannot lead outside, and it notes everything that was looked at.

mod disk;
pub(crate) mod path;

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{Fault, Reads};
use sha2::{Digest, Sha256};

pub(crate) use self::disk::{Disk, read_bounded};
use crate::{
    blocking::Caller,
    limits::{MAX_ENTRIES, MAX_INPUT_BYTES, MAX_LINKS_IN_PATH, MAX_PATH_BYTES, MIB},
};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    File,
    Folder,
    Link,
    Submodule,
}

/// A commit or a folder on disk. It is only given paths whose folders exist and are not links.
pub(crate) trait Tree {
    fn kind(&mut self, path: &str) -> Result<Option<Kind>, Fault>;
    /// Sorted by name.
    fn list(&mut self, folder: &str) -> Result<Vec<(String, Kind)>, Fault>;
    fn read(&mut self, file: &str) -> Result<Vec<u8>, Fault>;
    fn target(&mut self, link: &str) -> Result<String, Fault>;
}

/// Where a path leads once its links are followed.
pub(crate) enum Found {
    File(String),
    Folder(String),
}

/// A file beneath a folder: its path from there, and where it really is.
pub(crate) struct Beneath {
    pub(crate) relative: String,
    pub(crate) real: String,
}

pub(crate) struct Files<'a> {
    tree: &'a mut dyn Tree,
    caller: &'a Caller,
    looked_at: BTreeSet<String>,
    links: BTreeMap<String, String>,
    contents: Sha256,
    entries: usize,
    bytes: usize,
}

impl<'a> Files<'a> {
    pub(crate) fn new(tree: &'a mut dyn Tree, caller: &'a Caller) -> Self {
        Self {
            tree,
            caller,
            looked_at: BTreeSet::new(),
            links: BTreeMap::new(),
            contents: Sha256::new(),
            entries: 0,
            bytes: 0,
        }
    }

    pub(crate) fn caller(&self) -> &'a Caller {
        self.caller
    }

    /// The links that were followed, with their targets. None leads outside.
    pub(crate) fn links(&self) -> &BTreeMap<String, String> {
        &self.links
    }

    /// What was looked at, leaving out what a folder already stands for.
    pub(crate) fn into_reads(self) -> Reads {
        let covered = |path: &str| {
            let folders = path.match_indices('/').filter_map(|(at, _)| path.get(..at));
            !path.is_empty() && folders.chain([""]).any(|folder| self.looked_at.contains(folder))
        };
        let paths = self.looked_at.iter().filter(|path| !covered(path)).cloned().collect();
        let contents = hex::encode(self.contents.chain_update(format!("{:?}", self.links)).finalize());
        Reads { paths, contents, ..Reads::default() }
    }

    pub(crate) fn find(&mut self, wanted: &str) -> Result<Option<Found>, Fault> {
        let names = |path: &str| -> Vec<String> {
            path.rsplit('/').filter(|name| !matches!(*name, "" | ".")).map(str::to_owned).collect()
        };
        let outside = || Fault::lasting(format!("`{wanted}` leads outside the repository through a symbolic link"));
        let (mut at, mut ahead, mut links) = (String::new(), names(wanted), 0);
        self.count(1)?;
        while let Some(name) = ahead.pop() {
            if name == ".." {
                at = Some(path::split(&at).0.to_owned()).filter(|_| !at.is_empty()).ok_or_else(outside)?;
                continue;
            }
            let next = path::child(&at, &name);
            if next.len() > MAX_PATH_BYTES {
                return Err(too_long(&next));
            }
            let kind = self.tree.kind(&next)?;
            // A folder on the way is implied by what is read beneath it, unless the way turns back.
            if kind != Some(Kind::Folder) || ahead.last().is_some_and(|name| name == "..") {
                self.looked_at.insert(next.clone());
            }
            match kind {
                Some(Kind::Folder) => at = next,
                Some(Kind::File) if ahead.is_empty() => return Ok(Some(Found::File(next))),
                Some(Kind::File) | None => return Ok(None),
                Some(Kind::Submodule) => return Err(submodule(&next)),
                Some(Kind::Link) => {
                    links += 1;
                    let target = self.tree.target(&next)?;
                    if target.len() > MAX_PATH_BYTES {
                        return Err(Fault::lasting(format!(
                            "`{next}` links to a path longer than {MAX_PATH_BYTES} bytes"
                        )));
                    } else if links > MAX_LINKS_IN_PATH {
                        return Err(endless(wanted));
                    } else if target.starts_with('/') {
                        return Err(outside());
                    }
                    ahead.extend(names(&target));
                    self.links.insert(next, target);
                }
            }
        }
        Ok(Some(Found::Folder(at)))
    }

    pub(crate) fn require(&mut self, wanted: &str) -> Result<Found, Fault> {
        self.find(wanted)?.ok_or_else(|| missing(wanted))
    }

    /// `folder` is one that [`Self::find`] gave, or one listed in such a folder.
    pub(crate) fn list(&mut self, folder: &str) -> Result<Vec<(String, Kind)>, Fault> {
        if folder.len() > MAX_PATH_BYTES {
            return Err(too_long(folder));
        }
        self.looked_at.insert(folder.to_owned());
        let entries = self.tree.list(folder)?;
        self.count(entries.len())?;
        Ok(entries)
    }

    /// `file` is one that [`Self::find`] gave.
    pub(crate) fn read(&mut self, file: &str) -> Result<Vec<u8>, Fault> {
        self.caller.check()?;
        let bytes = self.tree.read(file)?;
        self.contents.update(format!("{file}\0{}\0", bytes.len()));
        self.contents.update(&bytes);
        self.bytes += bytes.len();
        if self.bytes > MAX_INPUT_BYTES {
            let limit = MAX_INPUT_BYTES / MIB;
            return Err(Fault::lasting(format!("with `{file}`, the source's files come to more than {limit} MiB")));
        }
        if bytes.starts_with(LFS_POINTER) {
            return Err(Fault::lasting(format!("`{file}` is a Git LFS pointer, and Git LFS is not supported")));
        }
        Ok(bytes)
    }

    /// Every file beneath a folder, through links too, sorted by path.
    pub(crate) fn walk(&mut self, folder: &str) -> Result<Vec<Beneath>, Fault> {
        let (mut found, mut folders) = (Vec::new(), vec![(String::new(), folder.to_owned(), 0)]);
        while let Some((prefix, folder, links)) = folders.pop() {
            for (name, kind) in self.list(&folder)? {
                let (relative, entry) = (path::child(&prefix, &name), path::child(&folder, &name));
                let links = links + usize::from(kind == Kind::Link);
                if links > MAX_LINKS_IN_PATH {
                    return Err(endless(&entry));
                }
                match self.require(&entry)? {
                    Found::File(real) => found.push(Beneath { relative, real }),
                    Found::Folder(real) => folders.push((relative, real, links)),
                }
            }
        }
        found.sort_by(|a, b| a.relative.cmp(&b.relative));
        Ok(found)
    }

    fn count(&mut self, entries: usize) -> Result<(), Fault> {
        self.entries += entries;
        if self.entries > MAX_ENTRIES {
            return Err(Fault::lasting(format!("the render looks at more than {MAX_ENTRIES} files and folders")));
        }
        self.caller.check()
    }
}

fn too_long(path: &str) -> Fault {
    Fault::lasting(format!("a path is longer than {MAX_PATH_BYTES} bytes: `{path}`"))
}

fn endless(path: &str) -> Fault {
    Fault::lasting(format!("`{path}` has symbolic links that never end, or more than {MAX_LINKS_IN_PATH} of them"))
}

pub(crate) fn missing(path: &str) -> Fault {
    Fault::lasting(format!("`{path}` does not exist in the repository"))
}

pub(crate) fn submodule(path: &str) -> Fault {
    Fault::lasting(format!("`{path}` is a Git submodule, and submodules are not supported"))
}
