//! Limits on time, size and depth.

use std::time::Duration;

pub(crate) use coracle_yaml::MAX_OBJECTS_BYTES;

pub(crate) const MIB: usize = 1 << 20;

pub(crate) const REFS_TIME: Duration = Duration::from_secs(10);
pub(crate) const FETCH_TIME: Duration = Duration::from_mins(1);
/// The time to turn fetched sources into objects, including the programs that run and any further fetches.
pub(crate) const RENDER_TIME: Duration = Duration::from_mins(1);

/// The longest `Retry-After` that is obeyed, so that one wrong header cannot stop all calls to a host for days.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

pub(crate) const MAX_REDIRECTS: usize = 5;
pub(crate) const MAX_REFS_BYTES: usize = 32 * MIB;
/// The compressed size of one commit. Lambda's `/tmp` must hold the cache, plus a fetch and a scratch copy for each
/// step of a batch.
pub(crate) const MAX_PACK_BYTES: usize = 192 * MIB;
pub(crate) const MAX_GIT_OBJECT_BYTES: usize = 128 * MIB;
/// Every object takes memory while its pack is indexed, however small the object is.
pub(crate) const MAX_GIT_OBJECTS: usize = 1_000_000;
/// The total size of the Git trees that one render opens.
pub(crate) const MAX_LISTING_BYTES: usize = 32 * MIB;
pub(crate) const MAX_CACHE_BYTES: usize = 192 * MIB;
pub(crate) const MAX_CACHED_COMMITS: usize = 256;
/// After this many incremental fetches, a full fetch is made, which frees the objects that are no longer used.
pub(crate) const MAX_PACK_CHAIN: usize = 64;

pub(crate) const MAX_SUBMODULES: usize = 32;
pub(crate) const MAX_INDEX_BYTES: usize = 128 * MIB;
/// The size of a chart archive, an OCI artifact or a remote file.
pub(crate) const MAX_DOWNLOAD_BYTES: usize = 32 * MIB;
/// The size of a registry's manifest, token or page of tags.
pub(crate) const MAX_ANSWER_BYTES: usize = 4 * MIB;
pub(crate) const MAX_TAG_PAGES: usize = 100;
/// The memory for cached downloads. Parsed chart indexes may take as much again.
pub(crate) const MAX_MEMORY_CACHE_BYTES: usize = 64 * MIB;
/// The memory for each cache that only saves processor time: parsed Git trees, changed paths and unpacked archives.
pub(crate) const MAX_DERIVED_CACHE_BYTES: usize = 16 * MIB;
pub(crate) const MAX_CACHE_ENTRIES: usize = 256;
/// The number of remote bases, files and charts in one render.
pub(crate) const MAX_REMOTES: usize = 64;
pub(crate) const MAX_LOOKUPS: usize = 256;

/// The total size of what one render reads.
pub const MAX_INPUT_BYTES: usize = 64 * MIB;
/// The number of files and folders that one render accesses.
pub(crate) const MAX_ENTRIES: usize = 200_000;
pub(crate) const MAX_PATH_BYTES: usize = 2048;
pub(crate) const MAX_LINKS_IN_PATH: usize = 40;
pub(crate) const MAX_GLOB_BYTES: usize = 1024;
/// The unpacked size of the archives that one render downloads and, separately, of the archives inside one chart.
pub(crate) const MAX_UNPACKED_BYTES: usize = 100 * MIB;
pub(crate) const MAX_ARCHIVE_NESTING: usize = 8;
pub(crate) const MAX_OUTPUT_BYTES: usize = 32 * MIB;
/// A renderer's memory. Running out would make Lambda kill the whole function, including other apps' steps.
pub(crate) const MAX_RENDERER_BYTES: usize = 1024 * MIB;
/// Renderers that use more than this share a single [`MAX_RENDERER_BYTES`] among them.
pub(crate) const SMALL_RENDERER_BYTES: usize = 128 * MIB;

/// The number of objects in one render, including hooks.
pub(crate) const MAX_OBJECTS: usize = 10_000;

pub(crate) const MAX_WARNINGS: usize = 100;
