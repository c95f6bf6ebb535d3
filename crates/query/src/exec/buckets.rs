//! Sorts rows into buckets by the hash of their keys, so that each bucket can be worked on alone: by one thread, within
//! the processor's cache, and after a wait on disk if memory is short.

use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_types::Result;
use parking_lot::Mutex;

use super::memory::Reservation;
use super::spill::{Extent, Spill};
use super::{Env, keys};
use crate::batch::Batch;

pub(super) const BUCKETS: usize = 128;

/// Cuts a batch into `parts` by its keys, keeping the order within each. Splits with different salts are independent.
pub(crate) fn split(batch: &Batch, keys: &[ArrayRef], parts: usize, salt: u64) -> Result<Vec<Batch>> {
    let part_of = keys::parts_of(keys, batch.rows, parts, salt)?;
    let mut next = vec![0u32; parts];
    part_of.iter().for_each(|&part| next[part as usize] += 1);
    let mut total = 0;
    for count in &mut next {
        total += std::mem::replace(count, total);
    }
    let (starts, mut order) = (next.clone(), vec![0u32; batch.rows]);
    for (row, &part) in part_of.iter().enumerate() {
        order[next[part as usize] as usize] = row as u32;
        next[part as usize] += 1;
    }
    let sorted = batch.take(order)?.flattened()?.repacked()?;
    Ok(starts.into_iter().zip(next).map(|(start, end)| sorted.slice(start as usize, (end - start) as usize)).collect())
}

pub(super) struct Buckets {
    env: Arc<Env>,
    keys: Vec<usize>,
    salt: u64,
    contents: Mutex<Contents>,
}

struct Contents {
    buckets: Vec<Bucket>,
    reservation: Reservation,
    spill: Option<Arc<Spill>>,
}

#[derive(Default)]
struct Bucket {
    /// Older than those that are held.
    spilled: Vec<Extent>,
    held: Vec<Batch>,
    bytes: usize,
}

impl Buckets {
    /// `keys` are positions in the batches. Buckets with the same salt agree on where a key goes.
    pub fn new(keys: Vec<usize>, salt: u64, env: &Arc<Env>) -> Self {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        Self {
            env: env.clone(),
            keys,
            salt,
            contents: Mutex::new(Contents { buckets, reservation: env.memory.reserve("buckets"), spill: None }),
        }
    }

    pub fn add(&self, batch: &Batch) -> Result<()> {
        let pieces = split(batch, &batch.pick(&self.keys).columns, BUCKETS, self.salt)?;
        // Any piece tells the size of a row well enough.
        let row_bytes =
            pieces.iter().max_by_key(|piece| piece.rows).map_or(0, |piece| piece.bytes().div_ceil(piece.rows.max(1)));
        self.keep(pieces.into_iter().enumerate(), row_bytes)
    }

    /// Adds rows that are known to belong in one bucket.
    pub fn put(&self, bucket: usize, batch: Batch) -> Result<()> {
        let row_bytes = batch.bytes().div_ceil(batch.rows.max(1));
        self.keep([(bucket, batch)].into_iter(), row_bytes)
    }

    fn keep(&self, pieces: impl Iterator<Item = (usize, Batch)>, row_bytes: usize) -> Result<()> {
        let contents = &mut *self.contents.lock();
        let mut total = contents.reservation.size();
        for (index, piece) in pieces.filter(|(_, piece)| piece.rows > 0) {
            let (bucket, bytes) = (&mut contents.buckets[index], piece.rows * row_bytes);
            bucket.held.push(piece);
            (bucket.bytes, total) = (bucket.bytes + bytes, total + bytes);
        }
        if contents.reservation.fits(total) {
            return Ok(());
        }
        let spill = match &contents.spill {
            Some(spill) => spill,
            None => contents.spill.insert(Arc::new(Spill::create(&self.env)?)),
        };
        for bucket in contents.buckets.iter_mut().filter(|bucket| !bucket.held.is_empty()) {
            bucket.spilled.push(spill.write(&Batch::concat(&std::mem::take(&mut bucket.held))?)?);
            bucket.bytes = 0;
        }
        contents.reservation.free();
        Ok(())
    }

    /// Takes out the rows of a bucket that are in memory.
    pub fn take_held(&self, bucket: usize) -> Result<Vec<Batch>> {
        let contents = &mut *self.contents.lock();
        let Bucket { held, bytes, .. } = &mut contents.buckets[bucket];
        contents.reservation.resize(contents.reservation.size().saturating_sub(std::mem::take(bytes)))?;
        Ok(std::mem::take(held))
    }

    /// Takes out all the rows of a bucket, oldest first, in batches that are large enough to be worth a call.
    pub fn take(&self, bucket: usize) -> Result<impl Iterator<Item = Result<Batch>> + Send + use<>> {
        let held = self.take_held(bucket)?;
        let contents = &mut *self.contents.lock();
        let (spill, extents) = (contents.spill.clone(), std::mem::take(&mut contents.buckets[bucket].spilled));
        let spilled = extents.into_iter().filter_map(move |extent| Some(spill.as_ref()?.read(extent)));
        Ok(spilled.chain(coalesced(held)))
    }
}

/// Joins small batches into ones that still fit the processor's cache.
pub(super) fn coalesced(pieces: Vec<Batch>) -> impl Iterator<Item = Result<Batch>> {
    const ENOUGH_ROWS: usize = 8192;
    let mut pieces = pieces.into_iter();
    std::iter::from_fn(move || {
        let (mut run, mut rows) = (Vec::new(), 0);
        while rows < ENOUGH_ROWS
            && let Some(piece) = pieces.next()
        {
            rows += piece.rows;
            run.push(piece);
        }
        (rows > 0).then(|| Batch::concat(&run))
    })
}
