//! The private folder in which a program runs. It holds only copies of the files that were read for the program.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read as _, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use coracle_protocol::Fault;
use tempfile::TempDir;

use crate::{
    blocking::Caller,
    files::{Files, path},
};

const PREFIX: &str = "coracle-render-";
const REPOSITORY: &str = "repository";

/// The files that a program will see, by path from the root of the scratch copy.
#[derive(Default)]
pub(super) struct Inputs {
    files: BTreeMap<String, Vec<u8>>,
    /// Each link's path, and the relative path of its real target.
    links: BTreeMap<String, String>,
    pub(super) executable: bool,
}

impl Inputs {
    /// `path` may have `..` only at its start, for files next to the repository.
    pub(super) fn put(&mut self, path: String, bytes: Vec<u8>) {
        self.files.insert(path, bytes);
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// Adds the links that were followed in the repository.
    pub(super) fn link(&mut self, files: &mut Files<'_>) -> Result<(), Fault> {
        for (link, end) in files.links()? {
            // Point at the real target. The link's original text could resolve differently in the copy, where a folder
            // may have replaced another link.
            let target = path::between(path::split(&link).0, &end);
            self.links.insert(link, target);
        }
        Ok(())
    }

    /// Packs the inputs as a tar archive, for a program that runs elsewhere.
    pub(super) fn to_archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, bytes) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(if self.executable { 0o700 } else { 0o600 });
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, path, bytes.as_slice())?;
        }
        for (path, target) in &self.links {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            archive.append_link(&mut header, path, target)?;
        }
        archive.into_inner()
    }

    pub(super) fn from_archive(bytes: &[u8]) -> io::Result<Self> {
        let mut inputs = Self::default();
        for entry in tar::Archive::new(bytes).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.to_string_lossy().into_owned();
            if let Some(target) = entry.link_name()? {
                inputs.links.insert(path, target.to_string_lossy().into_owned());
                continue;
            }
            inputs.executable = entry.header().mode()? & 0o100 != 0;
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            inputs.put(path, content);
        }
        Ok(inputs)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(path, bytes)| (path.as_str(), bytes.as_slice()))
    }
}

pub(super) struct Scratch {
    /// The canonical path, which is the form that programs print.
    path: PathBuf,
    /// Each file and link that was written, with its length.
    written: Vec<(PathBuf, usize)>,
    _folder: TempDir,
    _in_use: File,
}

impl Scratch {
    pub(super) fn new(inputs: &Inputs, caller: &Caller) -> Result<Self, Fault> {
        let mut scratch = Self::empty(&std::env::temp_dir()).map_err(|error| unwritable(&error))?;
        let root = scratch.repository();
        let mut made = BTreeSet::new();
        let mut place = |path: &str, length| {
            let path = root.join(path);
            scratch.written.push((path.clone(), length));
            let folder = path.parent().filter(|folder| made.insert(folder.to_path_buf()));
            folder.map_or(Ok(()), fs::create_dir_all).map(|()| path)
        };
        let mut options = File::options();
        options
            .write(true)
            .create_new(true)
            .mode(if inputs.executable { 0o700 } else { 0o600 });
        for (path, bytes) in inputs.iter() {
            caller.check()?;
            let file = place(path, bytes.len()).and_then(|path| options.open(path));
            file.and_then(|mut file| file.write_all(bytes))
                .map_err(|error| unwritable(&error))?;
        }
        // Create links last, so that nothing is written through a link. A file already at a link's path is kept.
        for (path, target) in inputs
            .links
            .iter()
            .filter(|(path, _)| root.join(path).symlink_metadata().is_err())
        {
            place(path, target.len())
                .and_then(|path| symlink(target, path))
                .map_err(|error| unwritable(&error))?;
        }
        Ok(scratch)
    }

    fn empty(parent: &Path) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(private)
            .tempdir_in(parent)?;
        let in_use = File::open(&folder)?;
        in_use.lock()?;
        fs::create_dir(folder.path().join(REPOSITORY))?;
        Ok(Self {
            path: folder.path().canonicalize()?,
            written: Vec::new(),
            _folder: folder,
            _in_use: in_use,
        })
    }

    /// Returns the program's home folder.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn repository(&self) -> PathBuf {
        self.path.join(REPOSITORY)
    }

    pub(super) fn bytes(&self) -> usize {
        self.written.iter().map(|(_, length)| length).sum()
    }

    /// Adds a file next to the repository, and returns its path relative to the repository.
    pub(super) fn write(&mut self, name: &str, bytes: &[u8]) -> Result<String, Fault> {
        fs::write(self.path.join(name), bytes).map_err(|error| unwritable(&error))?;
        self.written.push((self.path.join(name), bytes.len()));
        Ok(format!("../{name}"))
    }

    /// Returns `outcome`, unless files were deleted or truncated while the program ran, which could make the render
    /// lose objects.
    pub(super) fn if_whole<T>(&self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        let whole = |(path, length): &(PathBuf, usize)| {
            fs::symlink_metadata(path).is_ok_and(|found| found.len() == *length as u64)
        };
        if self.written.iter().all(whole) {
            outcome
        } else {
            Err(Fault::transient(
                "the renderer's temporary files were deleted or cut short while it ran",
            ))
        }
    }
}

fn unwritable(error: &io::Error) -> Fault {
    Fault::transient(format!("could not write the renderer's temporary files: {error}"))
}

/// Removes folders left by killed processes, since Lambda's `/tmp` outlives them. A folder in use is safe, because it
/// is locked before it is filled.
pub(crate) fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.path().join(REPOSITORY).exists()
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            // Ignore errors, since the folder may belong to another user.
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let in_use = Scratch::empty(parent.path()).unwrap();
        let [abandoned, other] = [PREFIX, "other"].map(|name| parent.path().join(name).join(REPOSITORY));
        fs::create_dir_all(&abandoned).unwrap();
        fs::create_dir_all(&other).unwrap();
        sweep(parent.path());
        assert!(in_use.repository().exists() && other.exists() && !abandoned.exists());
    }
}
