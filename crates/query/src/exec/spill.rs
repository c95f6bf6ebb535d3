//! Batches that wait on disk, in a file that has no name and so cannot outlive its query.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use pando_types::Result;

use super::Env;
use crate::batch::Batch;

pub(super) struct Spill {
    file: File,
    length: AtomicU64,
}

#[derive(Clone, Copy)]
pub(super) struct Extent {
    start: u64,
    length: usize,
}

impl Spill {
    pub fn create(env: &Env) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(&env.resources.spill_folder)?, length: AtomicU64::new(0) })
    }

    pub fn write(&self, batch: &Batch) -> Result<Extent> {
        let bytes = batch.encode()?;
        let start = self.length.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(&bytes, start)?;
        Ok(Extent { start, length: bytes.len() })
    }

    pub fn read(&self, extent: Extent) -> Result<Batch> {
        let mut bytes = vec![0; extent.length];
        self.file.read_exact_at(&mut bytes, extent.start)?;
        Batch::decode(&bytes)
    }
}
