//! The objects of one fetch. They are kept in an unnamed file, which cannot be truncated, deleted or left behind.

use std::{
    fs::{self, File},
    io::{self, BufRead},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use coracle_protocol::{Fault, Revision};
use gix::{
    hash::Kind::Sha1,
    objs::{Data, Find},
    odb::pack::{
        cache,
        data::{
            self,
            decode::entry::ResolvedBase,
            input::{BytesToEntriesIter, EntriesToBytesIter, EntryDataMode, LookupRefDeltaObjectsIter, Mode},
        },
        index,
    },
    oid,
    progress::Discard,
    zlib::{Compression, Inflate},
};

use crate::{
    blocking::Caller,
    limits::{MAX_GIT_OBJECT_BYTES, MAX_GIT_OBJECTS},
};

/// Each thread holds whole objects in memory, so the count must not depend on the number of CPUs.
const INDEXING_THREADS: usize = 2;

pub(super) struct Pack {
    data: data::File,
    index: index::File<Vec<u8>>,
}

impl Pack {
    /// Stores and indexes a pack, checking every object. Deltas may build on objects in `earlier`.
    pub(super) fn receive(
        stream: impl BufRead,
        earlier: impl Find,
        folder: &Path,
        caller: &Caller,
    ) -> gix::Result<Self> {
        let file = nameless_file(folder).map_err(gix::Error::from_error)?;
        let entries = BytesToEntriesIter::new_from_header(stream, Mode::Verify, EntryDataMode::KeepAndCrc32, Sha1)?;
        if entries.len() > MAX_GIT_OBJECTS {
            let cause = format!("the commit has more than {MAX_GIT_OBJECTS} files and folders");
            return Err(gix::Error::from_error(Fault::permanent(cause)));
        }
        let version = entries.version();
        let entries = LookupRefDeltaObjectsIter::new(entries, earlier, Compression::BEST_SPEED);
        let mut index = Vec::new();
        index::write_data_iter_to_stream(
            index::Version::default(),
            || Ok((entry_bytes, map(&file).map_err(io::Error::other)?)),
            &mut EntriesToBytesIter::new(entries, &file, version, Sha1),
            Some(INDEXING_THREADS),
            &mut Discard,
            &mut index,
            caller.gone(),
            Sha1,
            Some(MAX_GIT_OBJECT_BYTES),
            version,
        )?;
        Ok(Self {
            data: map(&file)?,
            index: index::File::from_data(index, PathBuf::new(), Sha1)?,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.data.data_len()
    }

    pub(super) fn contains(&self, id: &oid) -> bool {
        self.index.lookup(id).is_some()
    }

    pub(super) fn commits_beginning(&self, prefix: &str) -> Vec<Revision> {
        let is_commit =
            |id: &oid| matches!(self.try_find(id, &mut Vec::new()), Ok(Some(found)) if found.kind.is_commit());
        let ids = self.index.iter().map(|entry| (entry.oid.to_string(), entry.oid));
        ids.filter(|(text, id)| text.starts_with(prefix) && is_commit(id))
            .filter_map(|(text, _)| Revision::commit(&text))
            .collect()
    }

    fn entry(&self, id: &oid) -> gix::Result<Option<data::Entry>> {
        self.index
            .lookup(id)
            .map(|at| self.data.entry(self.index.pack_offset_at_index(at)))
            .transpose()
    }
}

impl Find for Pack {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        let Some(entry) = self.entry(id)? else { return Ok(None) };
        let base = |id: &oid, _: &mut Vec<u8>| Ok(self.entry(id)?.map(ResolvedBase::InPack));
        let outcome = self
            .data
            .decode_entry(entry, buffer, &mut Inflate::default(), &base, &mut cache::Never)?;
        Ok(Some(Data::new(buffer, outcome.kind, Sha1)))
    }
}

fn nameless_file(folder: &Path) -> io::Result<File> {
    // The folder may be deleted at any moment, even between these two calls.
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempfile_in(folder))
        .or_else(|_| tempfile::tempfile())
}

/// Memory-maps the pack. The mapping outlives the descriptor. gix maps only by path, and Lambda has no `/dev/fd`.
fn map(file: &File) -> gix::Result<data::File> {
    let descriptors = if cfg!(target_os = "linux") {
        "/proc/self/fd"
    } else {
        "/dev/fd"
    };
    let pack = data::File::at(format!("{descriptors}/{}", file.as_raw_fd()), Sha1)?;
    Ok(pack.with_alloc_limit_bytes(Some(MAX_GIT_OBJECT_BYTES)))
}

fn entry_bytes(range: data::EntryRange, pack: &data::File) -> Option<&[u8]> {
    pack.entry_slice(range)
}
