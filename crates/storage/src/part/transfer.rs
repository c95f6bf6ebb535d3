//! A part as one stream of bytes, for sending to another replica.
//!
//! The stream is a 4-byte length, the list of files with their sizes, then the files. It needs no checksum or version
//! of its own, since the receiver verifies the part that results.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use pando_types::{Result, error, fail};

use super::{Part, file_path};
use crate::Place;

const CHUNK_BYTES: u64 = 1 << 20;
/// Enough for tens of thousands of columns.
const MAX_LIST_BYTES: usize = 1 << 20;

impl Part {
    pub fn export(self: &Arc<Self>) -> impl Iterator<Item = Result<Bytes>> + Send + use<> {
        let (part, files) = (self.clone(), self.files());
        let list = postcard::to_vec(&files).expect("names and sizes can be serialised");
        let header = [&(list.len() as u32).to_le_bytes()[..], &list].concat();
        let chunks = files.into_iter().flat_map(|(name, size)| {
            (0..size)
                .step_by(CHUNK_BYTES as usize)
                .map(move |start| (name.clone(), start..size.min(start + CHUNK_BYTES)))
        });
        let read =
            move |(name, range): (String, _)| part.read_file(&name, range).map(|bytes| Bytes::copy_from_slice(&bytes));
        [Ok(header.into())].into_iter().chain(chunks.map(read))
    }

    /// A copy on any disk, with every checksum verified. It is not synced.
    pub fn copy(self: &Arc<Self>, place: Place) -> Result<Part> {
        let mut import = PartImport::new(place);
        self.export().try_for_each(|chunk| import.write(&chunk?))?;
        import.finish()
    }

    /// The same for each copy. It covers the checksums of all the blocks.
    pub fn fingerprint(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.meta.to_bytes())
    }
}

/// Receives what [`Part::export`] gave, cut anywhere. Dropping it unfinished removes what it wrote.
pub struct PartImport {
    place: Place,
    header: Vec<u8>,
    /// The files not yet begun; `None` until the list has arrived.
    waiting: Option<VecDeque<(String, u64)>>,
    /// The file being written, and how many bytes it lacks.
    current: Option<(Box<dyn Write + Send>, u64)>,
    remove_on_drop: bool,
}

impl PartImport {
    pub fn new(place: Place) -> Self {
        Self { place, header: Vec::new(), waiting: None, current: None, remove_on_drop: false }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Some(waiting) = &mut self.waiting else { return self.write_header(bytes) };
        loop {
            if let Some((file, lacking)) = &mut self.current {
                let (now, later) = bytes.split_at(bytes.len().min(*lacking as usize));
                file.write_all(now)?;
                (*lacking, bytes) = (*lacking - now.len() as u64, later);
                if *lacking > 0 {
                    return Ok(());
                }
            }
            self.current = None;
            match waiting.pop_front() {
                Some((name, size)) => {
                    self.current = Some((self.place.disk.create(&file_path(&self.place.path, &name))?, size))
                }
                None if bytes.is_empty() => return Ok(()),
                None => fail!(CORRUPTED_DATA, "A part's stream goes on after its last file"),
            }
        }
    }

    fn write_header(&mut self, bytes: &[u8]) -> Result<()> {
        self.header.extend_from_slice(bytes);
        let Some((length, rest)) = self.header.split_first_chunk() else { return Ok(()) };
        let malformed = || error!(CORRUPTED_DATA, "A part's stream does not start with a list of files");
        let length = Some(u32::from_le_bytes(*length) as usize)
            .filter(|&length| length <= MAX_LIST_BYTES)
            .ok_or_else(malformed)?;
        let Some((list, rest)) = rest.split_at_checked(length) else { return Ok(()) };
        let files: VecDeque<(String, u64)> = postcard::from_bytes(list).map_err(|_| malformed())?;
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
        };
        let is_one_file = files.len() == 1 && files[0].0.is_empty();
        if !is_one_file && !files.iter().all(|(name, _)| is_plain(name)) {
            return Err(malformed());
        }
        super::writer::claim(&self.place, !is_one_file)?;
        let rest = rest.to_vec();
        (self.waiting, self.remove_on_drop) = (Some(files), true);
        self.write(&rest)
    }

    /// The part, with every checksum verified. It is not synced.
    pub fn finish(mut self) -> Result<Part> {
        if self.current.is_some() || self.waiting.is_none() {
            fail!(CANNOT_READ_ALL_DATA, "A part's stream ended early");
        }
        let part = Part::open(self.place.clone())?;
        part.verify()?;
        self.remove_on_drop = false;
        Ok(part)
    }
}

impl Drop for PartImport {
    fn drop(&mut self) {
        if self.remove_on_drop {
            super::writer::discard(&self.place);
        }
    }
}
