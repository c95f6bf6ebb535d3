//! The frames of sorted rows, and any aggregate function over each of them.

use std::ops::Range;

use arrow::array::ArrayRef;
use pando_functions::columns::{map, take, test};
use pando_functions::{Accumulator, Aggregate, Groups};
use pando_storage::Direction;
use pando_types::{Result, Value};

use crate::batch::Batch;
use crate::plan::Frame;

/// Where sorted rows' partitions, and their groups of rows that tie, begin and end.
pub(super) struct Layout {
    pub partitions: Vec<Range<usize>>,
    pub peers: Vec<Range<usize>>,
    /// The key that the offsets of a `RANGE` frame measure.
    pub measured: Option<(ArrayRef, Direction)>,
}

pub(super) struct Row<'a> {
    pub index: usize,
    pub partition: &'a Range<usize>,
    pub peers: &'a Range<usize>,
    /// Within the partition.
    pub earlier_peer_groups: usize,
}

impl Layout {
    pub fn each_row<T>(&self, mut value: impl FnMut(Row) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.partitions.last().map_or(0, |last| last.end));
        let (mut partition, mut earlier_peer_groups) = (0, 0);
        for peers in &self.peers {
            if peers.start >= self.partitions[partition].end {
                (partition, earlier_peer_groups) = (partition + 1, 0);
            }
            let partition = &self.partitions[partition];
            values.extend(peers.clone().map(|index| value(Row { index, partition, peers, earlier_peer_groups })));
            earlier_peer_groups += 1;
        }
        values
    }

    pub fn frames(&self, frame: Frame) -> Vec<Range<usize>> {
        let measures =
            !frame.rows && [frame.start, frame.end].iter().any(|offset| offset.is_some_and(|offset| offset != 0));
        let keys = self.measured.as_ref().filter(|_| measures).map(|(key, direction)| (Value::all_of(key), *direction));
        self.each_row(|row| {
            // The first row after the bound if `past`, or else the first that is not before it.
            let edge = |offset: i64, past: bool| match &keys {
                _ if frame.rows => row
                    .index
                    .saturating_add_signed(offset as isize)
                    .saturating_add(usize::from(past && offset >= -(row.index as i64))),
                Some((keys, direction))
                    if let Some(bound) =
                        shifted(&keys[row.index], if direction.descending { -offset } else { offset }) =>
                {
                    let is_before = |key: &Value| match shifted(key, 0) {
                        None => direction.nulls_first,
                        Some(_) => {
                            if *key == bound {
                                past
                            } else {
                                (*key < bound) != direction.descending
                            }
                        }
                    };
                    row.partition.start + keys[row.partition.clone()].partition_point(is_before)
                }
                _ => {
                    if past {
                        row.peers.end
                    } else {
                        row.peers.start
                    }
                }
            };
            let within = |index: usize| index.clamp(row.partition.start, row.partition.end);
            let start = frame.start.map_or(row.partition.start, |offset| within(edge(offset, false)));
            start..frame.end.map_or(row.partition.end, |offset| within(edge(offset, true))).max(start)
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
    if frames.iter().all(|frame| !frame.is_empty())
        && frames.windows(2).all(|pair| pair[0] == pair[1] || pair[0].end == pair[1].start)
        && covers_own_rows(&frames)
    {
        return of_disjoint(function, arguments, &frames);
    }
    // States that grow with their rows would take quadratic memory if each row had one.
    if frame.start.is_none() && *function.state_type().base() == pando_types::DataType::String {
        return of_growing(function, arguments, &frames);
    }
    if frame.start.is_none() && frames.iter().all(|frame| !frame.is_empty()) {
        let places = layout.each_row(|row| (row.index - row.partition.start) as u32);
        let mut alone = function.accumulator();
        alone.update(&arguments.columns, Groups::Each(&Vec::from_iter(0..places.len() as u32), places.len()))?;
        let results = running(function, &alone.states(places.len())?, &places)?.results(places.len())?;
        return take(&results, frames.iter().map(|frame| frame.end as u32 - 1).collect());
    }
    by_doubling(function, arguments, &frames)
}

/// For each state, it and all before it in its partition. `places` count from 0 in each partition.
///
/// Neighbours are merged in pairs, whose running states then leave at most one to add, so the work is linear.
fn running(function: &Aggregate, states: &ArrayRef, places: &[u32]) -> Result<Box<dyn Accumulator>> {
    let (mut totals, rows) = (function.accumulator(), places.len());
    let opens_pair = test(places, |place| place % 2 == 0);
    let openers: Vec<u32> = opens_pair.set_indices_u32().collect();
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
        let takers: Vec<u32> = test(places, |place| place > 0).set_indices_u32().collect();
        let last_whole_pair = map(&takers, |row| pair_of[row as usize] + places[row as usize] % 2 - 1);
        totals.merge(&take(&earlier, last_whole_pair)?, Groups::Each(&takers, rows))?;
    }
    totals.merge(&take(states, openers.clone())?, Groups::Each(&openers, rows))?;
    Ok(totals)
}

fn covers_own_rows(frames: &[Range<usize>]) -> bool {
    frames.iter().enumerate().all(|(row, frame)| frame.contains(&row))
}

/// Where the frames cut the rows into groups, as whole partitions do.
fn of_disjoint(function: &Aggregate, arguments: &Batch, frames: &[Range<usize>]) -> Result<ArrayRef> {
    let runs = frames.chunk_by(|a, b| a == b).zip(0u32..);
    let groups: Vec<u32> = runs.flat_map(|(run, group)| std::iter::repeat_n(group, run.len())).collect();
    let (mut accumulator, count) = (function.accumulator(), groups.last().map_or(0, |&last| last as usize + 1));
    accumulator.update(&arguments.columns, Groups::Each(&groups, count))?;
    take(&accumulator.results(count)?, groups)
}

/// Where each frame begins with its partition, and so extends the one before.
fn of_growing(function: &Aggregate, arguments: &Batch, frames: &[Range<usize>]) -> Result<ArrayRef> {
    let (mut accumulator, mut added) = (function.accumulator(), 0..0);
    let (mut results, mut result_of_row) = (Vec::new(), Vec::with_capacity(frames.len()));
    for run in frames.chunk_by(|a, b| a == b) {
        if run[0].start != added.start {
            (accumulator, added) = (function.accumulator(), run[0].start..run[0].start);
        }
        let more = arguments.slice(added.end, run[0].end - added.end);
        accumulator.update(&more.columns, Groups::One(more.rows))?;
        added.end = run[0].end;
        result_of_row.resize(result_of_row.len() + run.len(), results.len() as u32);
        results.push(Batch { columns: vec![accumulator.results(1)?], rows: 1 });
    }
    take(&Batch::concat(&results)?.columns[0], result_of_row)
}

/// Each frame is made of spans whose lengths are powers of two, from left to right. Each round has the states of all
/// the spans of one length, gives them to the frames that need one, and merges neighbours into spans twice as long.
fn by_doubling(function: &Aggregate, arguments: &Batch, frames: &[Range<usize>]) -> Result<ArrayRef> {
    let (rows, longest) = (frames.len(), frames.iter().map(Range::len).max().unwrap_or(0));
    let each_alone: Vec<u32> = (0..rows as u32).collect();
    let (mut totals, mut spans) = (function.accumulator(), function.accumulator());
    spans.update(&arguments.columns, Groups::Each(&each_alone, rows))?;
    let mut length = 1;
    while length <= longest {
        let states = spans.states(rows)?;
        let takers = frames.iter().zip(0u32..).filter(|(frame, _)| frame.len() & length != 0);
        let (starts, takers): (Vec<u32>, Vec<u32>) =
            takers.map(|(frame, row)| ((frame.start + (frame.len() & (length - 1))) as u32, row)).unzip();
        totals.merge(&take(&states, starts)?, Groups::Each(&takers, rows))?;
        if 2 * length <= longest {
            spans.merge(&states.slice(length, rows - length), Groups::Each(&each_alone[..rows - length], rows))?;
        }
        length *= 2;
    }
    totals.results(rows)
}
