//! Looks at every file of a chart, those in its packed dependencies too.

use std::io::{self, Read};

use coracle_protocol::Fault;
use flate2::read::MultiGzDecoder;

use crate::limits::{MAX_ARCHIVE_NESTING, MAX_UNPACKED_BYTES, MIB};

type Visitor<'a> = dyn FnMut(&str, &[u8]) -> Result<(), Fault> + 'a;

pub(super) fn visit<'a>(
    files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    visitor: &mut Visitor<'_>,
) -> Result<(), Fault> {
    let mut walk = Walk { visitor, unpacked_bytes: 0 };
    files.into_iter().try_for_each(|(name, bytes)| walk.file(name, bytes, 0))
}

struct Walk<'a, 'b> {
    visitor: &'a mut Visitor<'b>,
    unpacked_bytes: usize,
}

impl Walk<'_, '_> {
    fn file(&mut self, name: &str, bytes: &[u8], nesting: usize) -> Result<(), Fault> {
        // Helm tidies the names in an archive first, so these tests are loose on purpose.
        if !(name.contains("charts") && name.contains(".tgz") && bytes.starts_with(&[0x1F, 0x8B])) {
            return (self.visitor)(name, bytes);
        }
        if nesting == MAX_ARCHIVE_NESTING {
            return Err(Fault::lasting(format!(
                "archives are nested more than {MAX_ARCHIVE_NESTING} deep at `{name}`"
            )));
        }
        let damaged = |_: io::Error| Fault::lasting(format!("`{name}` is a damaged archive"));
        let (mut tar, room) = (Vec::new(), MAX_UNPACKED_BYTES - self.unpacked_bytes);
        self.unpacked_bytes +=
            MultiGzDecoder::new(bytes).take(room as u64 + 1).read_to_end(&mut tar).map_err(damaged)?;
        if self.unpacked_bytes > MAX_UNPACKED_BYTES {
            let limit = MAX_UNPACKED_BYTES / MIB;
            return Err(Fault::lasting(format!("with `{name}`, the chart's archives unpack to more than {limit} MiB")));
        }
        for entry in tar::Archive::new(tar.as_slice()).entries().map_err(damaged)? {
            let (mut entry, mut content) = (entry.map_err(damaged)?, Vec::new());
            // A sparse file is larger than its archive.
            if entry.size() > tar.len() as u64 {
                return Err(damaged(io::ErrorKind::FileTooLarge.into()));
            }
            entry.read_to_end(&mut content).map_err(damaged)?;
            self.file(&format!("{name}/{}", String::from_utf8_lossy(&entry.path_bytes())), &content, nesting + 1)?;
        }
        Ok(())
    }
}
