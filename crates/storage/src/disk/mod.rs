//! The file operations that storage needs, so that a simulation can swap in a disk that loses writes.
//!
//! The durability rules are POSIX's: a file's bytes survive a crash once the file is synced, and a name (a new file,
//! a rename, a removal) once the folder that holds it is synced.

mod local;
mod memory;

use std::fmt::Debug;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::buffer::Buffer;

pub use local::LocalDisk;
pub use memory::MemoryDisk;

pub trait Disk: Debug + Send + Sync {
    /// Creates a folder and any missing parents, durably.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Creates a new file. It is an error if the name is taken.
    fn create(&self, path: &Path) -> io::Result<Box<dyn Write + Send>>;
    /// Reads exactly `range` of a file.
    fn read_range(&self, path: &Path, range: Range<u64>) -> io::Result<Buffer>;
    /// What the path names, or `None` if nothing.
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>>;
    /// The names in a folder, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with all that it holds. A missing path is not an error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's bytes, or the names in a folder, survive a crash.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Creates several folders within one, durably.
    fn create_dirs(&self, parent: &Path, names: &[&str]) -> io::Result<()> {
        names.iter().try_for_each(|name| self.create_dir(&parent.join(name)))
    }

    /// Syncs several files, in any order.
    fn sync_all(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().try_for_each(|path| self.sync(path))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.entry(path)?.is_some())
    }

    fn read(&self, path: &Path) -> io::Result<Buffer> {
        match self.entry(path)? {
            Some(Entry::File { bytes }) => self.read_range(path, 0..bytes),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Replaces a small file, durably and all at once.
    fn write_atomically(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let staged = path.with_added_extension("new");
        self.remove(&staged)?;
        self.create(&staged)?.write_all(bytes)?;
        self.sync(&staged)?;
        self.rename(&staged, path)?;
        self.sync_parent(path)
    }

    /// Makes the name `path`, or its absence, survive a crash.
    fn sync_parent(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |parent| self.sync(parent))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    File { bytes: u64 },
    Folder,
}

/// Where a part is, or is to be written.
#[derive(Clone, Debug)]
pub struct Place {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
}
