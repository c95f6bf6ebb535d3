//! The machine's own file system.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;

use arrow::buffer::Buffer;
use rustix::buffer::spare_capacity;

use super::{Disk, Entry};

/// The disk is told to start writing whenever this much has gathered.
const WRITEBACK_BYTES: usize = 2 << 20;
/// A sync mostly waits, and a disk serves several in the time of one.
const SYNCS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct LocalDisk;

/// A file whose bytes go to the disk as they come, which leaves little for its sync to wait for.
struct EagerFile {
    file: File,
    waiting: usize,
}

impl Write for EagerFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.waiting += written;
        if self.waiting >= WRITEBACK_BYTES {
            self.waiting = 0;
            #[cfg(target_os = "linux")]
            // SAFETY: the descriptor is open, and the call touches no memory. Since it waits for nothing, a failure of
            // the disk is left for the sync to report.
            unsafe {
                libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(&self.file), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
            }
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Disk for LocalDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> =
            path.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).collect();
        fs::create_dir_all(path)?;
        missing.into_iter().try_for_each(|folder| self.sync_parent(folder))
    }

    fn create_dirs(&self, parent: &Path, names: &[&str]) -> io::Result<()> {
        self.create_dir(parent)?;
        names.iter().try_for_each(|name| fs::create_dir_all(parent.join(name)))?;
        self.sync(parent)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn Write + Send>> {
        Ok(Box::new(EagerFile { file: File::create_new(path)?, waiting: 0 }))
    }

    /// Opens the file for each read. That costs microseconds a block, and no number of parts can exhaust descriptors.
    fn read_range(&self, path: &Path, range: Range<u64>) -> io::Result<Buffer> {
        let file = File::open(path)?;
        let length = (range.end - range.start) as usize;
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let offset = range.start + bytes.len() as u64;
            if rustix::io::retry_on_intr(|| rustix::io::pread(&file, spare_capacity(&mut bytes), offset))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        bytes.truncate(length);
        Ok(Buffer::from_vec(bytes))
    }

    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => Ok(Some(Entry::Folder)),
            Ok(found) => Ok(Some(Entry::File { bytes: found.len() })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.entry(path)? {
            Some(Entry::Folder) => fs::remove_dir_all(path),
            Some(Entry::File { .. }) => fs::remove_file(path),
            None => Ok(()),
        }
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(if path.as_os_str().is_empty() { Path::new(".") } else { path })?.sync_all()
    }

    fn sync_all(&self, paths: &[PathBuf]) -> io::Result<()> {
        thread::scope(|scope| {
            let lots = paths.chunks(paths.len().div_ceil(SYNCS_AT_ONCE).max(1));
            let syncs = lots.map(|lot| || lot.iter().try_for_each(|path| self.sync(path)));
            let threads =
                syncs.map(|sync| thread::Builder::new().spawn_scoped(scope, sync)).collect::<io::Result<Vec<_>>>()?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("syncing does not panic"))
        })
    }
}
