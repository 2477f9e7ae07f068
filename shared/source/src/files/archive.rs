//! A downloaded tar archive, as a tree in memory.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::Arc,
};

use bytes::Bytes;
use coracle_cache::Cache;
use coracle_protocol::Fault;
use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::{Kind, ReadBudget, Tree, missing, path};
use crate::{
    limits::{MAX_PATH_BYTES, MAX_UNPACKED_BYTES},
    net::sized,
};

/// The estimated memory of an entry, without its path and content.
const ENTRY_BYTES: usize = 128;

/// The key is the archive itself, so only a caller that could download an archive finds it here.
pub(crate) type UnpackedArchives = Cache<Archive, Arc<Unpacked>>;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Archive {
    pub(crate) bytes: Bytes,
    /// A chart's archive has one top-level folder, which becomes the root.
    pub(crate) is_chart: bool,
}

#[derive(Default)]
pub(crate) struct Unpacked {
    /// The entries by folder, then by name. A link's bytes are its target.
    folders: BTreeMap<String, BTreeMap<String, (Kind, Vec<u8>)>>,
    tar_bytes: usize,
    /// What the archive counts towards a render's limit on files and folders.
    entries: usize,
    memory: usize,
}

impl Archive {
    /// Unpacks the archive once for all the renders that use it. It counts towards the limits of each of them.
    pub(crate) fn open(&self, cache: &UnpackedArchives, budget: &ReadBudget) -> Result<Arc<Unpacked>, Fault> {
        let caller = budget.caller();
        let unpack = async |_| {
            let unpacked = self.unpack(&ReadBudget::new(caller))?;
            let memory = self.bytes.len() + unpacked.memory;
            Ok(sized(Arc::new(unpacked), memory))
        };
        let unpacked = caller.wait(cache.get_or_fetch(self.clone(), |_| true, unpack))?;
        budget.unpacks(unpacked.tar_bytes)?;
        budget.count(unpacked.entries)?;
        Ok(unpacked)
    }

    fn unpack(&self, budget: &ReadBudget) -> Result<Unpacked, Fault> {
        let damaged = |_: io::Error| Fault::permanent("the archive is damaged, or is not a tar archive");
        let mut inflated = Vec::new();
        let tar = if self.bytes.starts_with(&[0x1F, 0x8B]) {
            MultiGzDecoder::new(&*self.bytes)
                .take(MAX_UNPACKED_BYTES as u64 + 1)
                .read_to_end(&mut inflated)
                .map_err(damaged)?;
            inflated.as_slice()
        } else {
            &self.bytes
        };
        budget.unpacks(tar.len())?;
        let mut unpacked = Unpacked {
            tar_bytes: tar.len(),
            ..Unpacked::default()
        };
        for entry in tar::Archive::new(tar).entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let mut bytes = Vec::new();
            // Helm has written names with backslashes on Windows.
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            if name.starts_with('/') || name.split('/').any(|part| part == "..") || name.len() > MAX_PATH_BYTES {
                return Err(Fault::permanent(format!(
                    "the archive's entry `{name}` leads outside its folder, or is too long"
                )));
            }
            let kind = match entry.header().entry_type() {
                EntryType::XGlobalHeader => continue,
                EntryType::Directory => Kind::Folder,
                EntryType::Regular if entry.read_to_end(&mut bytes).map_err(damaged)? as u64 == entry.size() => {
                    Kind::File
                }
                EntryType::Symlink => {
                    bytes = entry.link_name_bytes().unwrap_or_default().into_owned();
                    Kind::Link
                }
                _ => {
                    return Err(Fault::permanent(format!(
                        "the archive's entry `{name}` is not a whole file, a folder or a symbolic link"
                    )));
                }
            };
            let name = path::join("", &name)?;
            let name = if self.is_chart {
                name.split_once('/').map_or("", |(_, rest)| rest)
            } else {
                &name
            };
            unpacked.add(name, kind, bytes, budget)?;
        }
        Ok(unpacked)
    }
}

impl Unpacked {
    fn add(&mut self, entry: &str, kind: Kind, bytes: Vec<u8>, budget: &ReadBudget) -> Result<(), Fault> {
        let mut at = entry;
        let mut content = (kind, bytes);
        while !at.is_empty() {
            budget.count(1)?;
            self.entries += 1;
            self.memory += ENTRY_BYTES + at.len() + content.1.capacity();
            let (folder, name) = path::split(at);
            let kind = content.0;
            match self
                .folders
                .entry(folder.to_owned())
                .or_default()
                .insert(name.to_owned(), content)
            {
                None => (at, content) = (folder, (Kind::Folder, Vec::new())),
                Some((earlier, _)) if earlier == kind => break,
                Some(_) => {
                    return Err(Fault::permanent(format!(
                        "the archive has entries of different types for `{at}`"
                    )));
                }
            }
        }
        Ok(())
    }

    fn entry(&self, entry: &str) -> Option<&(Kind, Vec<u8>)> {
        let (folder, name) = path::split(entry);
        self.folders.get(folder)?.get(name)
    }
}

impl Tree for Arc<Unpacked> {
    fn kind(&mut self, path: &str) -> Result<Option<Kind>, Fault> {
        Ok(self.entry(path).map(|(kind, _)| *kind))
    }

    fn list(&mut self, folder: &str) -> Result<Vec<(String, Kind)>, Fault> {
        Ok(self
            .folders
            .get(folder)
            .into_iter()
            .flatten()
            .map(|(name, (kind, _))| (name.clone(), *kind))
            .collect())
    }

    fn read(&mut self, file: &str) -> Result<Vec<u8>, Fault> {
        self.entry(file)
            .map(|(_, bytes)| bytes.clone())
            .ok_or_else(|| missing(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        blocking,
        limits::{MAX_DERIVED_CACHE_BYTES, MAX_ENTRIES, RENDER_TIME},
    };

    fn archive(content: &str) -> Archive {
        let mut builder = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, "a.yaml", content.as_bytes()).unwrap();
        Archive {
            bytes: builder.into_inner().unwrap().into(),
            is_chart: false,
        }
    }

    #[tokio::test]
    async fn an_archive_is_unpacked_once_and_counts_towards_the_limits_of_each_render() {
        let checked = blocking::run(RENDER_TIME, |caller| {
            let cache = UnpackedArchives::new(MAX_DERIVED_CACHE_BYTES);
            let open = |content, budget: &ReadBudget| archive(content).open(&cache, budget);
            let first = open("1", &ReadBudget::new(caller))?;
            assert!(Arc::ptr_eq(&first, &open("1", &ReadBudget::new(caller))?));
            assert_eq!(open("2", &ReadBudget::new(caller))?.read("a.yaml")?, b"2");

            let no_bytes_left = ReadBudget::new(caller);
            no_bytes_left.unpacks(MAX_UNPACKED_BYTES)?;
            assert!(open("1", &no_bytes_left).is_err());
            let no_entries_left = ReadBudget::new(caller);
            no_entries_left.count(MAX_ENTRIES)?;
            assert!(open("1", &no_entries_left).is_err());
            Ok(())
        });
        checked.await.unwrap();
    }
}
