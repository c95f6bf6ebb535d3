//! `ORDER BY`. Rows that don't fit in memory are sorted in runs, which wait on disk and are then merged.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{StreamExt, stream};
use pando_storage::{Direction, Given};
use pando_types::Result;

use super::spill::{Extent, Spill};
use super::{BATCH_ROWS, Env, Lane, execute, lanes, position};
use crate::batch::Batch;
use crate::plan::{Plan, Slot, SortKey};

/// The share of a run that is read back at a time.
const PIECES_PER_RUN: usize = 256;

/// Sorting keys, as positions in batches.
#[derive(Clone)]
pub(super) struct Order(pub Vec<(usize, Direction)>);

impl Order {
    pub fn new(keys: &[SortKey], columns: &[Slot]) -> Self {
        let key = |key: &SortKey| {
            (position(columns, key.column.id), Direction { descending: key.descending, nulls_first: key.nulls_first })
        };
        Self(keys.iter().map(key).collect())
    }

    /// The batch's rows from first to last. Those that tie keep their order.
    pub fn of(&self, batch: &Batch, given: Given) -> Vec<u32> {
        pando_storage::SortKey::directed(
            self.0.iter().map(|&(position, direction)| (&batch.columns[position], direction)),
            batch.rows,
        )
        .order(given)
    }

    /// The memory that holding and sorting a batch takes.
    pub fn bytes_for(&self, batch: &Batch) -> usize {
        2 * batch.bytes() + batch.rows * 8 * (self.0.len() + 2)
    }
}

pub(super) async fn run(input: Plan, keys: Vec<SortKey>, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let order = Order::new(&keys, &input.outputs());
    let mut lane = lanes::into_one(execute(input, env).await?, env);
    let (mut reservation, mut merge) = (env.memory.reserve("ORDER BY"), None);
    loop {
        let (taken, is_last) =
            lanes::take_while(&mut lane, |batch| reservation.fits(reservation.size() + order.bytes_for(batch))).await?;
        if taken.is_empty() {
            break;
        }
        let rows = Batch::concat(&taken)?;
        drop(taken);
        let sorted = order.of(&rows, Given::Shuffled);
        if is_last && merge.is_none() {
            return Ok(vec![lanes::holding(in_order(rows, sorted, env), reservation)]);
        }
        let Merge { spill, runs, .. } = match &mut merge {
            Some(merge) => merge,
            None => merge.insert(Merge { spill: Spill::create(env)?, runs: Vec::new(), order: order.clone() }),
        };
        let pieces = sorted
            .chunks(sorted.len().div_ceil(PIECES_PER_RUN).max(256))
            .map(|piece| spill.write(&rows.take(piece.to_vec())?));
        runs.push(Run { loaded: Vec::new(), waiting: pieces.collect::<Result<_>>()? });
        reservation.free();
    }
    Ok(vec![lanes::from_iter(std::iter::from_fn(move || merge.as_mut()?.next_batch().transpose()))])
}

/// Fetching rows from all over memory is much of a sort's time, so each thread fetches a batch.
fn in_order(rows: Batch, sorted: Vec<u32>, env: &Arc<Env>) -> Lane {
    let starts = (0..sorted.len()).step_by(BATCH_ROWS);
    let (sorted, threads, env) = (arrow::array::UInt32Array::from(sorted), env.threads, env.clone());
    let fetch = move |start: usize| {
        let (rows, piece) = (rows.clone(), sorted.slice(start, BATCH_ROWS.min(sorted.len() - start)));
        env.spawn(async move { rows.take(piece) })
    };
    stream::iter(starts).map(fetch).buffered(threads).boxed()
}

struct Merge {
    spill: Spill,
    runs: Vec<Run>,
    order: Order,
}

struct Run {
    loaded: Vec<Batch>,
    waiting: VecDeque<Extent>,
}

impl Merge {
    /// Sorts the runs' loaded rows together, and gives those up to the first that ends a run's loaded rows.
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (mut pieces, mut ends, mut total) = (Vec::new(), Vec::new(), 0);
        for run in &mut self.runs {
            // With two pieces loaded, runs whose keys interleave each give a piece or so at every turn.
            while run.loaded.len() < 2
                && let Some(extent) = run.waiting.pop_front()
            {
                run.loaded.push(self.spill.read(extent)?);
            }
            total += run.loaded.iter().map(|piece| piece.rows as u32).sum::<u32>();
            pieces.extend(run.loaded.iter().cloned());
            ends.push(total);
        }
        if pieces.is_empty() {
            return Ok(None);
        }
        let rows = Batch::concat(&pieces)?;
        let (mut sorted, mut given) = (self.order.of(&rows, Given::Runs), vec![0; ends.len()]);
        let ends_a_run = |&row: &u32| {
            let run = ends.partition_point(|&end| end <= row);
            given[run] += 1;
            row + 1 == ends[run] && !self.runs[run].waiting.is_empty()
        };
        let last = sorted.iter().position(ends_a_run);
        sorted.truncate(last.map_or(usize::MAX, |last| last + 1));
        for (run, mut given) in self.runs.iter_mut().zip(given) {
            run.loaded.retain_mut(|piece| {
                let dropped = piece.rows.min(given);
                (*piece, given) = (piece.slice(dropped, piece.rows - dropped), given - dropped);
                piece.rows > 0
            });
        }
        rows.take(sorted).map(Some)
    }
}
