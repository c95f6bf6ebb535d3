//! The frames of sorted rows, and any aggregate function over each of them.

use std::ops::Range;

use arrow::array::ArrayRef;
use pando_functions::columns::{map, take, test};
use pando_functions::{Accumulator, Aggregate, Groups};
use pando_storage::Direction;
use pando_types::kernels::set_positions;
use pando_types::{Result, Value};

use crate::batch::Batch;
use crate::plan::Frame;

/// Where sorted rows' partitions, and their groups of rows that tie, begin and end.
pub(super) struct Layout {
    pub partitions: Bounds,
    pub peers: Bounds,
    /// The key that the offsets of a `RANGE` frame measure.
    pub measured: Option<(ArrayRef, Direction)>,
}

/// Where each run of rows starts, and then where the last ends.
pub(super) type Bounds = Vec<u32>;

/// Some consecutive rows.
pub(super) type Span = Range<u32>;

/// So many rows' states fit the cache.
const RUNNING_ROWS: usize = 8192;

pub(super) struct Row {
    pub index: usize,
    pub partition: Range<usize>,
    pub peers: Range<usize>,
    /// Within the partition.
    pub earlier_peer_groups: usize,
}

impl Layout {
    #[inline(always)]
    pub fn each_row<T>(&self, mut value: impl FnMut(Row) -> T) -> Vec<T> {
        let (mut partition, mut peers, mut first_peers) = (0, 0, 0);
        let row = |index: u32| {
            peers += usize::from(index == self.peers[peers + 1]);
            if index == self.partitions[partition + 1] {
                (partition, first_peers) = (partition + 1, peers);
            }
            let run = |bounds: &[u32], run: usize| bounds[run] as usize..bounds[run + 1] as usize;
            value(Row {
                index: index as usize,
                partition: run(&self.partitions, partition),
                peers: run(&self.peers, peers),
                earlier_peer_groups: peers - first_peers,
            })
        };
        (0..self.peers[self.peers.len() - 1]).map(row).collect()
    }

    pub fn frames(&self, frame: Frame) -> Vec<Span> {
        if frame.rows {
            return self.frames_by(frame, |row, offset, past| {
                (row.index as i64).saturating_add(offset).saturating_add(past.into()).max(0) as usize
            });
        }
        let among_peers = |row: &Row, past: bool| if past { row.peers.end } else { row.peers.start };
        let measures = [frame.start, frame.end].iter().any(|offset| offset.is_some_and(|offset| offset != 0));
        let Some((key, direction)) = self.measured.as_ref().filter(|_| measures) else {
            return self.frames_by(frame, |row, _, past| among_peers(row, past));
        };
        let keys = Value::all_of(key);
        self.frames_by(frame, |row, offset, past| {
            let Some(bound) = shifted(&keys[row.index], if direction.descending { -offset } else { offset }) else {
                return among_peers(row, past);
            };
            let is_before = |key: &Value| match shifted(key, 0) {
                None => direction.nulls_first,
                Some(_) if *key == bound => past,
                Some(_) => (*key < bound) != direction.descending,
            };
            row.partition.start + keys[row.partition.clone()].partition_point(is_before)
        })
    }

    /// `edge` gives the first row after the bound at an offset if told to go past it, or else the first not before it.
    #[inline(always)]
    fn frames_by(&self, frame: Frame, edge: impl Fn(&Row, i64, bool) -> usize) -> Vec<Span> {
        self.each_row(|row| {
            let Range { start: first, end: last } = row.partition;
            let start = frame.start.map_or(first, |offset| edge(&row, offset, false).max(first).min(last));
            let end = frame.end.map_or(last, |offset| edge(&row, offset, true).min(last).max(start));
            start as u32..end as u32
        })
    }
}

/// NULL and NaN are no distance from anything.
fn shifted(key: &Value, by: i64) -> Option<Value> {
    match key {
        Value::Float(number) => (!number.is_nan()).then_some(Value::Float(number + by as f64)),
        _ => Some(Value::Int128(key.as_i128()?.saturating_add(by.into()))),
    }
}

pub(super) fn aggregate(function: &Aggregate, arguments: &Batch, frame: Frame, layout: &Layout) -> Result<ArrayRef> {
    let frames = layout.frames(frame);
    if frames.windows(2).all(|pair| pair[0] == pair[1] || pair[0].end == pair[1].start) && covers_own_rows(&frames) {
        return of_disjoint(function, arguments, &frames);
    }
    // States that grow with their rows would take quadratic memory if each row had one.
    if frame.start.is_none() && *function.state_type().base() == pando_types::DataType::String {
        return of_growing(function, arguments, &frames);
    }
    if frame.start.is_none() && frames.iter().all(|frame| !frame.is_empty()) {
        let results = running_results(function, arguments, &frames)?;
        let ends_with_own_row = frames.iter().zip(1..).all(|(frame, end)| frame.end == end);
        return if ends_with_own_row {
            Ok(results)
        } else {
            take(&results, frames.iter().map(|frame| frame.end - 1).collect())
        };
    }
    by_doubling(function, arguments, &frames)
}

/// For each row, the result of it and all before it in its partition, which is where its frame starts.
fn running_results(function: &Aggregate, arguments: &Batch, frames: &[Span]) -> Result<ArrayRef> {
    let (each_alone, mut results, mut carried) = (Vec::from_iter(0..RUNNING_ROWS as u32), Vec::new(), None);
    for (frames, first) in frames.chunks(RUNNING_ROWS).zip((0..).step_by(RUNNING_ROWS)) {
        let (rows, mut alone) = (frames.len(), function.accumulator());
        if let Some(earlier) = carried.take().filter(|_| frames[0].start < first) {
            alone.merge(&earlier, Groups::Each(&[0], rows))?;
        }
        alone.update(&arguments.slice(first as usize, rows).columns, Groups::Each(&each_alone[..rows], rows))?;
        let places = frames.iter().zip(first..).map(|(frame, row)| row - frame.start.max(first));
        let mut totals = running(function, &alone.states(rows)?, &Vec::from_iter(places))?;
        carried = Some(totals.states(rows)?.slice(rows - 1, 1));
        results.push(Batch { columns: vec![totals.results(rows)?], rows });
    }
    Ok(Batch::concat(&results)?.columns.remove(0))
}

/// For each state, it and all before it in its partition. `places` count from 0 in each partition.
///
/// Neighbours are merged in pairs, whose running states then leave at most one to add, so the work is linear.
fn running(function: &Aggregate, states: &ArrayRef, places: &[u32]) -> Result<Box<dyn Accumulator>> {
    let (mut totals, rows) = (function.accumulator(), places.len());
    let opens_pair = test(places, |place| place % 2 == 0);
    let openers: Vec<u32> = set_positions(&opens_pair);
    if openers.len() < rows {
        let mut pairs_so_far = 0;
        let pair_of = |&place: &u32| {
            pairs_so_far += 1 - place % 2;
            pairs_so_far - 1
        };
        let (pair_of, mut pairs) = (Vec::from_iter(places.iter().map(pair_of)), function.accumulator());
        pairs.merge(states, Groups::Each(&pair_of, openers.len()))?;
        let pair_places = map(&openers, |row| places[row as usize] / 2);
        let earlier = running(function, &pairs.states(openers.len())?, &pair_places)?.states(openers.len())?;
        let takers: Vec<u32> = set_positions(&test(places, |place| place > 0));
        let last_whole_pair = map(&takers, |row| pair_of[row as usize] + places[row as usize] % 2 - 1);
        totals.merge(&take(&earlier, last_whole_pair)?, Groups::Each(&takers, rows))?;
    }
    totals.merge(&take(states, openers.clone())?, Groups::Each(&openers, rows))?;
    Ok(totals)
}

fn covers_own_rows(frames: &[Span]) -> bool {
    frames.iter().zip(0..).all(|(frame, row)| frame.contains(&row))
}

/// Where the frames cut the rows into groups, as whole partitions do.
fn of_disjoint(function: &Aggregate, arguments: &Batch, frames: &[Span]) -> Result<ArrayRef> {
    let runs = frames.chunk_by(|a, b| a == b).zip(0u32..);
    let groups: Vec<u32> = runs.flat_map(|(run, group)| std::iter::repeat_n(group, run.len())).collect();
    let (mut accumulator, count) = (function.accumulator(), groups.last().map_or(0, |&last| last as usize + 1));
    accumulator.update(&arguments.columns, Groups::Each(&groups, count))?;
    take(&accumulator.results(count)?, groups)
}

/// Where each frame begins with its partition, and so extends the one before.
fn of_growing(function: &Aggregate, arguments: &Batch, frames: &[Span]) -> Result<ArrayRef> {
    let (mut accumulator, mut added) = (function.accumulator(), 0..0);
    let (mut results, mut result_of_row) = (Vec::new(), Vec::with_capacity(frames.len()));
    for run in frames.chunk_by(|a, b| a == b) {
        if run[0].start != added.start {
            (accumulator, added) = (function.accumulator(), run[0].start..run[0].start);
        }
        let more = arguments.slice(added.end as usize, (run[0].end - added.end) as usize);
        accumulator.update(&more.columns, Groups::One(more.rows))?;
        added.end = run[0].end;
        result_of_row.resize(result_of_row.len() + run.len(), results.len() as u32);
        results.push(Batch { columns: vec![accumulator.results(1)?], rows: 1 });
    }
    take(&Batch::concat(&results)?.columns[0], result_of_row)
}

/// Each frame is made of spans whose lengths are powers of two, from left to right. Each round has the states of all
/// the spans of one length, gives them to the frames that need one, and merges neighbours into spans twice as long.
fn by_doubling(function: &Aggregate, arguments: &Batch, frames: &[Span]) -> Result<ArrayRef> {
    let (rows, longest) = (frames.len(), frames.iter().map(Range::len).max().unwrap_or(0));
    let each_alone: Vec<u32> = (0..rows as u32).collect();
    let (mut totals, mut spans) = (function.accumulator(), function.accumulator());
    spans.update(&arguments.columns, Groups::Each(&each_alone, rows))?;
    let mut length = 1;
    while length <= longest {
        let states = spans.states(rows)?;
        let takers = frames.iter().zip(0u32..).filter(|(frame, _)| frame.len() & length != 0);
        let (starts, takers): (Vec<u32>, Vec<u32>) =
            takers.map(|(frame, row)| (frame.start + (frame.len() & (length - 1)) as u32, row)).unzip();
        totals.merge(&take(&states, starts)?, Groups::Each(&takers, rows))?;
        if 2 * length <= longest {
            spans.merge(&states.slice(length, rows - length), Groups::Each(&each_alone[..rows - length], rows))?;
        }
        length *= 2;
    }
    totals.results(rows)
}
