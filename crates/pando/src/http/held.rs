//! The start of a result, held back so that an early error still gets its own status.

use std::path::PathBuf;

use pando_types::Result;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

/// More than this goes to a file, which has no name and so vanishes with the reply.
const MEMORY_BYTES: usize = 16 << 20;
const CHUNK_BYTES: u64 = 1 << 20;

pub struct Held {
    folder: PathBuf,
    file: Option<File>,
    bytes_in_file: usize,
    /// What follows the file's bytes.
    pub tail: Vec<u8>,
}

impl Held {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, bytes_in_file: 0, tail: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.bytes_in_file + self.tail.len()
    }

    pub fn is_in_memory(&self) -> bool {
        self.file.is_none()
    }

    pub async fn make_room(&mut self) -> Result<()> {
        if self.tail.len() >= MEMORY_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile_in(&self.folder)?.into()),
            };
            file.write_all(&self.tail).await?;
            self.bytes_in_file += self.tail.len();
            self.tail.clear();
        }
        Ok(())
    }

    /// Ends the writing.
    pub async fn rewind(&mut self) -> Result<()> {
        if let Some(file) = &mut self.file {
            file.flush().await?;
            file.rewind().await?;
        }
        Ok(())
    }

    /// The next bytes, or none once all have been taken.
    pub async fn take(&mut self) -> Result<Vec<u8>> {
        let mut chunk = Vec::new();
        if let Some(file) = &mut self.file {
            file.take(CHUNK_BYTES).read_to_end(&mut chunk).await?;
        }
        if chunk.is_empty() {
            (self.file, chunk) = (None, std::mem::take(&mut self.tail));
        }
        Ok(chunk)
    }
}
