//! A part on disk.

pub(crate) mod meta;
pub(crate) mod stripe;
mod transfer;
pub(crate) mod writer;

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;
use pando_types::{Error, ErrorCode, Result, Value, fail};
use parking_lot::RwLock;

use self::meta::{Extent, META_FILE, Meta, stream_file};
use crate::index::Stats;
use crate::{ColumnId, CompiledSchema, Disk, Entry, Place};

pub use meta::checksum;
pub use transfer::PartImport;

/// Immutable rows of one partition, in the order of the sorting key.
pub struct Part {
    disk: Arc<dyn Disk>,
    /// Held for reading during each read, so that a rename cannot pull a file from under one.
    path: RwLock<PathBuf>,
    pub(crate) meta: Arc<Meta>,
    meta_bytes: u64,
    totals: OnceLock<foldhash::HashMap<ColumnId, Stats>>,
    damaged: AtomicBool,
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Part({}, {} rows)", self.path().display(), self.rows())
    }
}

impl Part {
    /// Checks the description and the sizes of the files. Blocks are checked when they are read.
    pub fn open(place: Place) -> Result<Self> {
        let description = match place.disk.entry(&place.path)? {
            Some(Entry::Folder) => place.path.join(META_FILE),
            Some(Entry::File { .. }) => place.path.clone(),
            None => fail!(FILE_DOESNT_EXIST, "There is no part at {}", place.path.display()),
        };
        let (meta, meta_bytes) = Meta::read(&*place.disk, &description)?;
        let part = Self::new(place, Arc::new(meta), meta_bytes);
        for (name, bytes) in part.files() {
            if part.disk.entry(&file_path(&part.path(), &name))? != Some(Entry::File { bytes }) {
                return Err(part.damage(
                    ErrorCode::CORRUPTED_DATA,
                    format_args!("file '{name}' is missing or has the wrong size"),
                ));
            }
        }
        Ok(part)
    }

    fn new(Place { disk, path }: Place, meta: Arc<Meta>, meta_bytes: u64) -> Self {
        Self {
            disk,
            path: RwLock::new(path),
            meta,
            meta_bytes,
            totals: OnceLock::new(),
            damaged: AtomicBool::new(false),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.path.read().clone()
    }

    pub fn rows(&self) -> u64 {
        self.meta.rows()
    }

    pub fn granules(&self) -> usize {
        self.meta.granules()
    }

    pub fn has_file_per_column(&self) -> bool {
        self.meta.file_per_column
    }

    /// The size on disk.
    pub fn bytes(&self) -> u64 {
        self.meta_bytes + self.meta.streams().map(|(_, extents)| stored_bytes(extents)).sum::<u64>()
    }

    pub fn uncompressed_bytes(&self) -> u64 {
        self.meta.columns.keys().map(|&id| self.column_bytes(id).1).sum()
    }

    /// The mean size of a block's rows before encoding, which is the most that a merge holds of the part.
    pub fn block_bytes(&self) -> u64 {
        self.uncompressed_bytes() / (self.meta.block_starts.len() as u64 - 1).max(1)
    }

    /// A column's size on disk, and before encoding.
    pub fn column_bytes(&self, id: ColumnId) -> (u64, u64) {
        let blocks = self.meta.columns.get(&id).map_or(&[][..], |column| &column.blocks);
        (stored_bytes(blocks), blocks.iter().map(|block| block.plain_bytes).sum())
    }

    pub fn partition_id(&self) -> &str {
        &self.meta.partition_id
    }

    pub fn partition_value(&self) -> &[Value] {
        &self.meta.partition_value
    }

    /// The Unix time from which merging this part would remove something, by the TTL that it was written under.
    pub fn next_expiry(&self, schema: &CompiledSchema) -> Option<i64> {
        let whole = schema.settings.get("ttl_only_drop_parts").is_some_and(|value| value == "1" || value == "true");
        self.meta.expiry.next(whole).filter(|_| !schema.ttl.is_empty())
    }

    /// Whether a read has found bytes missing or changed.
    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    /// The name and size of each file. A part that is a single file has one, with an empty name.
    pub fn files(&self) -> Vec<(String, u64)> {
        if !self.meta.file_per_column {
            return vec![(String::new(), self.bytes())];
        }
        let streams = self.meta.streams().map(|(id, extents)| (stream_file(id), stored_bytes(extents)));
        streams.chain([(META_FILE.to_owned(), self.meta_bytes)]).collect()
    }

    /// Makes the part's bytes and its name survive a crash.
    pub fn sync(&self) -> Result<()> {
        self.sync_contents()?;
        Ok(self.disk.sync_parent(&self.path.read())?)
    }

    /// Syncs all but the name, which is enough before [`Self::rename`].
    pub fn sync_contents(&self) -> Result<()> {
        let path = self.path.read();
        if self.meta.file_per_column {
            self.disk.sync_all(&Vec::from_iter(self.files().iter().map(|(name, _)| path.join(name))))?;
        }
        Ok(self.disk.sync(&path)?)
    }

    /// Moves the part, durably. Reads that are under way carry on.
    pub fn rename(&self, to: impl Into<PathBuf>) -> Result<()> {
        let to = to.into();
        let from = {
            let mut path = self.path.write();
            self.disk.rename(&path, &to)?;
            std::mem::replace(&mut *path, to.clone())
        };
        self.disk.sync_parent(&to)?;
        // A file's old name may come back after a crash and do no harm, but clearing a folder's would empty the part.
        if self.meta.file_per_column && from.parent() != to.parent() {
            self.disk.sync_parent(&from)?;
        }
        Ok(())
    }

    /// A second part on the same disk that shares this one's files. It is not synced.
    pub fn link(&self, to: impl Into<PathBuf>) -> Result<Self> {
        let place = Place { disk: self.disk.clone(), path: to.into() };
        if self.meta.file_per_column {
            self.disk.create_dir(&place.path)?;
        }
        self.files().iter().try_for_each(|(name, _)| self.link_file(name, &place.path))?;
        Ok(Self::new(place, self.meta.clone(), self.meta_bytes))
    }

    fn link_file(&self, name: &str, other_part: &Path) -> Result<()> {
        let linked = self.disk.hard_link(&file_path(&self.path.read(), name), &file_path(other_part, name));
        linked.map_err(|error| self.read_failure(error))
    }

    pub fn remove(&self) -> Result<()> {
        Ok(self.disk.remove(&self.path.read())?)
    }

    /// Checks every byte on disk against its checksum.
    pub fn verify(&self) -> Result<()> {
        let reopened = Self::open(Place { disk: self.disk.clone(), path: self.path() });
        reopened.inspect_err(|error| _ = self.damaged.fetch_or(is_about_the_bytes(error), Ordering::Relaxed))?;
        let check = |(id, extents): (_, &[Extent])| {
            extents.iter().try_for_each(|extent| self.read_extent(id, extent).map(drop))
        };
        self.meta.streams().try_for_each(check)
    }

    pub(crate) fn read_extent(&self, id: ColumnId, extent: &Extent) -> Result<Buffer> {
        let name = if self.meta.file_per_column { stream_file(id) } else { String::new() };
        let bytes = self.read_file(&name, extent.offset..extent.offset + u64::from(extent.length))?;
        if crc32fast::hash(&bytes) != extent.checksum {
            let problem = format_args!("the block at byte {} of stream {} fails its checksum", extent.offset, id.0);
            return Err(self.damage(ErrorCode::CHECKSUM_DOESNT_MATCH, problem));
        }
        Ok(bytes)
    }

    fn read_file(&self, name: &str, range: Range<u64>) -> Result<Buffer> {
        let bytes = self.disk.read_range(&file_path(&self.path.read(), name), range);
        bytes.map_err(|error| self.read_failure(error))
    }

    fn read_failure(&self, error: std::io::Error) -> Error {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::UnexpectedEof => self.damage(ErrorCode::CORRUPTED_DATA, error),
            _ => Error::from(error).context(format!("Part {}", self.path().display())),
        }
    }

    pub(crate) fn damage(&self, code: ErrorCode, problem: impl std::fmt::Display) -> Error {
        self.damaged.store(true, Ordering::Relaxed);
        Error::new(code, format!("Part {} is damaged: {problem}", self.path().display()))
    }

    /// A column's statistics over some granules.
    pub(crate) fn stats(&self, id: ColumnId, granules: Range<usize>) -> Option<Stats> {
        if granules.len() < self.granules() {
            return Some(Stats::union(&self.meta.columns.get(&id)?.granules[granules]));
        }
        let totals = || self.meta.columns.iter().map(|(id, column)| (*id, Stats::union(&column.granules))).collect();
        self.totals.get_or_init(totals).get(&id).copied()
    }
}

/// Whether a failure to open a part shows damage. A full table of open files, or a newer format, does not.
pub fn is_about_the_bytes(error: &Error) -> bool {
    error.kind() == pando_types::ErrorKind::Damaged
        || [ErrorCode::FILE_DOESNT_EXIST, ErrorCode::CANNOT_READ_ALL_DATA].contains(&error.code)
}

fn stored_bytes(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| u64::from(extent.length)).sum()
}

fn file_path(part: &Path, name: &str) -> PathBuf {
    if name.is_empty() { part.to_owned() } else { part.join(name) }
}
