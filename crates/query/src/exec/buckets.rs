//! Sorts rows into buckets by the hash of their keys, so that each bucket can be worked on alone: by one thread, within
//! the processor's cache, and after a wait on disk if memory is short.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_types::Result;
use parking_lot::Mutex;

use super::memory::Reservation;
use super::spill::{Extent, Spill};
use super::{Env, keys};
use crate::batch::Batch;

pub(super) const BUCKETS: usize = 256;
/// A batch of this many rows is worth an operator's call, and still fits the cache.
const ENOUGH_ROWS: usize = 8192;

/// A batch whose rows are in the order of their parts, and in their first order within each.
pub(crate) struct Run {
    rows: Batch,
    /// Where each part starts, then where the last ends.
    starts: Vec<u32>,
}

impl Run {
    /// Runs with the same salt agree on where a key goes, and those with different salts are independent.
    pub fn new(batch: &Batch, keys: &[ArrayRef], parts: usize, salt: u64) -> Result<Self> {
        let part_of = keys::parts_of(keys, batch.rows, parts, salt)?;
        let mut starts = vec![0u32; parts + 1];
        part_of.iter().for_each(|&part| starts[part as usize + 1] += 1);
        (1..=parts).for_each(|part| starts[part] += starts[part - 1]);
        let (mut next, mut order) = (starts.clone(), vec![0u32; batch.rows]);
        for (&part, row) in part_of.iter().zip(0..) {
            let place = &mut next[part as usize];
            order[*place as usize] = row;
            *place += 1;
        }
        Ok(Self { rows: batch.take(order)?.flattened()?.repacked()?, starts })
    }

    pub fn rows_of(&self, parts: Range<usize>) -> Batch {
        let (start, end) = (self.starts[parts.start] as usize, self.starts[parts.end] as usize);
        if start == end { Batch::default() } else { self.rows.slice(start, end - start) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(self.starts.as_slice())
    }
}

/// The rows that some runs have in these buckets, oldest first.
pub(super) fn gathered(runs: Arc<[Arc<Run>]>, buckets: Range<usize>) -> impl Iterator<Item = Result<Batch>> + Send {
    let mut pieces = (0..runs.len()).map(move |run| runs[run].rows_of(buckets.clone())).filter(|piece| piece.rows > 0);
    std::iter::from_fn(move || {
        let (mut taken, mut rows) = (Vec::new(), 0);
        while rows < ENOUGH_ROWS
            && let Some(piece) = pieces.next()
        {
            rows += piece.rows;
            taken.push(piece);
        }
        (rows > 0).then(|| Batch::concat(&taken))
    })
}

/// Buckets that lanes are still filling.
pub(super) struct Buckets {
    env: Arc<Env>,
    keys: Vec<usize>,
    salt: u64,
    contents: Mutex<Contents>,
}

struct Contents {
    held: Vec<Arc<Run>>,
    reservation: Reservation,
    /// With each bucket's rows in it, which are older than those that are held.
    spill: Option<(Spill, Vec<Vec<Extent>>)>,
    rows: usize,
}

impl Contents {
    fn empty(env: &Env) -> Self {
        Self { held: Vec::new(), reservation: env.memory.reserve("buckets"), spill: None, rows: 0 }
    }

    fn move_to_disk(&mut self, env: &Env) -> Result<()> {
        let (spill, extents) = match &mut self.spill {
            Some(spill) => spill,
            None => self.spill.insert((Spill::create(env)?, vec![Vec::new(); BUCKETS])),
        };
        let runs: Arc<[_]> = std::mem::take(&mut self.held).into();
        for (bucket, extents) in extents.iter_mut().enumerate() {
            for batch in gathered(runs.clone(), bucket..bucket + 1) {
                extents.push(spill.write(&batch?)?);
            }
        }
        self.reservation.free();
        Ok(())
    }
}

impl Buckets {
    /// `keys` are positions in the batches.
    pub fn new(keys: Vec<usize>, salt: u64, env: &Arc<Env>) -> Self {
        Self { env: env.clone(), keys, salt, contents: Mutex::new(Contents::empty(env)) }
    }

    pub fn add(&self, batch: &Batch) -> Result<()> {
        self.keep(Run::new(batch, &batch.pick(&self.keys).columns, BUCKETS, self.salt)?)
    }

    /// Adds rows that are known to belong in one bucket.
    pub fn put(&self, bucket: usize, rows: Batch) -> Result<()> {
        let starts = (0..=BUCKETS).map(|other| if other <= bucket { 0 } else { rows.rows as u32 }).collect();
        self.keep(Run { rows, starts })
    }

    fn keep(&self, run: Run) -> Result<()> {
        let (bytes, contents) = (run.bytes(), &mut *self.contents.lock());
        contents.rows += run.rows.rows;
        contents.held.push(Arc::new(run));
        match contents.reservation.fits(contents.reservation.size() + bytes) {
            true => Ok(()),
            false => contents.move_to_disk(&self.env),
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.contents.lock().reservation.size()
    }

    /// The rows of one bucket that are in memory, which stay there.
    pub fn peek(&self, bucket: usize) -> impl Iterator<Item = Result<Batch>> + use<> {
        gathered(self.contents.lock().held.as_slice().into(), bucket..bucket + 1)
    }

    /// Takes out the rows that are in memory.
    pub fn take_held(&self) -> Arc<Filled> {
        let (mut taken, contents) = (Contents::empty(&self.env), &mut *self.contents.lock());
        std::mem::swap(&mut taken.held, &mut contents.held);
        std::mem::swap(&mut taken.reservation, &mut contents.reservation);
        contents.rows -= taken.held.iter().map(|run| run.rows.rows).sum::<usize>();
        Filled::of(taken)
    }

    /// Takes out all the rows. They hold their memory until the last bucket is done, so if that is much of the query's,
    /// they go to disk and leave it to the operators above.
    pub fn finish(&self) -> Result<Arc<Filled>> {
        let mut contents = std::mem::replace(&mut *self.contents.lock(), Contents::empty(&self.env));
        if contents.spill.is_some() || contents.reservation.size() > self.env.memory.limit / 4 {
            contents.move_to_disk(&self.env)?;
        }
        Ok(Filled::of(contents))
    }
}

/// Buckets that are ready to be read.
pub(super) struct Filled {
    held: Arc<[Arc<Run>]>,
    contents: Contents,
}

impl Filled {
    fn of(mut contents: Contents) -> Arc<Self> {
        Arc::new(Self { held: std::mem::take(&mut contents.held).into(), contents })
    }

    /// The rows of some buckets, each one's oldest first.
    pub fn read(self: &Arc<Self>, buckets: Range<usize>) -> impl Iterator<Item = Result<Batch>> + Send + use<> {
        let extents = self.contents.spill.as_ref().map(|(_, extents)| extents[buckets.clone()].concat());
        let filled = self.clone();
        let spilled = extents.into_iter().flatten();
        let spilled = spilled.filter_map(move |extent| Some(filled.contents.spill.as_ref()?.0.read(extent)));
        spilled.chain(gathered(self.held.clone(), buckets))
    }

    /// Neighbouring buckets with few rows make one job, which all of `sides` are read for. Gives each job's buckets.
    pub fn jobs(sides: &[&Self], threads: usize) -> Vec<Range<usize>> {
        let rows: usize = sides.iter().map(|side| side.contents.rows).sum();
        let is_short_of_memory = sides.iter().any(|side| side.contents.spill.is_some());
        let count = if is_short_of_memory { BUCKETS } else { (rows / (2 * ENOUGH_ROWS)).max(4 * threads) };
        let size = BUCKETS / count.next_power_of_two().min(BUCKETS);
        (0..BUCKETS).step_by(size).map(|first| first..first + size).collect()
    }
}
