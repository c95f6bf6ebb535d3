//! Quantiles over all of a group's values.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use num_traits::AsPrimitive;
use pando_types::kernels::set_positions;
use pando_types::{DataType, Result, Value, error, list_array};

use super::{Accumulator, Aggregate, AggregateCall, Declaration, Groups, as_same, grown};
use crate::columns::{self, Number, list_parts};
use crate::kernel::MANY;
use crate::with_number;

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("quantileExact medianExact", 1, |call| quantiles(call, false, false)),
    ("quantilesExact", MANY, |call| quantiles(call, false, true)),
    ("quantile median", 1, |call| quantiles(call, true, false)),
    ("quantiles", MANY, |call| quantiles(call, true, true)),
];

pub(super) fn levels(call: &AggregateCall, as_array: bool) -> Result<Vec<f64>> {
    let level = |level: &Value| level.as_f64().filter(|level| (0.0..=1.0).contains(level));
    match call.parameters.iter().map(level).collect::<Option<Vec<_>>>() {
        Some(levels) if !levels.is_empty() => Ok(levels),
        Some(_) if !as_array => Ok(vec![0.5]),
        _ => Err(error!(ARGUMENT_OUT_OF_BOUND, "The levels of {} must be numbers from 0 to 1", call.name)),
    }
}

/// `quantile` interpolates between neighbours. ClickHouse's does so over a random sample of 8192 values, and this one
/// over all of them.
fn quantiles(call: &AggregateCall, interpolates: bool, as_array: bool) -> Result<Aggregate> {
    call.expect(&[|ty| ty.is_number() || ty.is_date_or_time()])?;
    let levels = levels(call, as_array)?;
    let (ty, as_float) = (call.ty(0), interpolates && (call.ty(0).is_integer() || call.ty(0).is_float()));
    let one = if as_float { DataType::Float64 } else { ty.clone() };
    let result = if as_array { DataType::array(one) } else { one };
    Ok(with_number!(ty.to_arrow(), T => Aggregate::new(result, DataType::array(ty.clone()), move || {
        Quantiles::<T> { values: Vec::new(), pieces: Vec::new(), count: 0, levels: levels.clone(), interpolates, as_float, as_array }
    })))
}

const PIECE_VALUES: usize = 1024;

struct Quantiles<T> {
    values: Vec<Vec<T>>,
    /// More values of group 0, from batches that had no other group. One list would be copied whenever it grew.
    pieces: Vec<Vec<T>>,
    count: usize,
    levels: Vec<f64>,
    interpolates: bool,
    as_float: bool,
    as_array: bool,
}

impl<T: Number + AsPrimitive<f64>> Accumulator for Quantiles<T>
where
    f64: AsPrimitive<T>,
{
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let (numbers, values) = (T::slice(&arguments[0]), grown(&mut self.values, groups.count()));
        let is_nan = |number: T| number.partial_cmp(&number).is_none();
        match groups {
            Groups::One(PIECE_VALUES..) if !columns::test(numbers, is_nan).has_true() => {
                self.pieces.push(numbers.to_vec())
            }
            _ => groups.for_each(|row, group| {
                if !is_nan(numbers[row]) {
                    values[group].push(numbers[row]);
                }
            }),
        }
        self.count += numbers.len();
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (offsets, numbers) = list_parts(states.as_list::<i32>());
        let (numbers, values) = (T::slice(&numbers), grown(&mut self.values, groups.count()));
        groups.for_each(|row, group| {
            values[group].extend_from_slice(&numbers[offsets[row] as usize..offsets[row + 1] as usize])
        });
        self.count += numbers.len();
        Ok(())
    }

    fn absorb(&mut self, other: Box<dyn Accumulator>, groups: Groups) -> Result<()> {
        let (Self { values: theirs, mut pieces, count, .. }, values) =
            (*as_same(other)?, grown(&mut self.values, groups.count()));
        match groups {
            Groups::Each(&[first, ..], _) if first != 0 => values[first as usize].extend(pieces.concat()),
            _ => self.pieces.append(&mut pieces),
        }
        theirs.into_iter().enumerate().for_each(|(row, theirs)| values[groups.group_of(row)].extend(theirs));
        self.count += count;
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let values = grown(&mut self.values, groups);
        if let Some(first) = values.first_mut() {
            self.pieces.drain(..).for_each(|piece| first.extend(piece));
        }
        if i32::try_from(self.count).is_err() {
            return Err(error!(TOO_LARGE_ARRAY_SIZE, "A quantile can be taken of at most {} values", i32::MAX));
        }
        list_array(OffsetBuffer::from_lengths(values.iter().map(Vec::len)), T::array(values.concat()))
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let (mut exact, mut between) = (Vec::new(), Vec::new());
        for (group, values) in grown(&mut self.values, groups).iter_mut().enumerate() {
            let pieces = if group == 0 { &mut self.pieces } else { &mut Vec::new() };
            let count = values.len() + pieces.iter().map(Vec::len).sum::<usize>();
            for level in &self.levels {
                let Some(last) = count.checked_sub(1) else {
                    exact.push(f64::NAN.as_());
                    between.push(f64::NAN);
                    continue;
                };
                let position = level * (last + usize::from(!self.interpolates)) as f64;
                let rank = (position as usize).min(last);
                let next = if self.interpolates { last.min(rank + 1) } else { rank };
                let (low, high) = bracketed(values, pieces, count, rank, next).unwrap_or_else(|| {
                    pieces.drain(..).for_each(|piece| values.extend(piece));
                    ranked(values, rank, next)
                });
                let mixed = low.as_() * (1.0 - position.fract()) + high.as_() * position.fract();
                exact.push(if self.interpolates { mixed.as_() } else { low });
                between.push(mixed);
            }
        }
        let results = if self.as_float { f64::array(between) } else { T::array(exact) };
        if self.as_array {
            list_array(OffsetBuffer::from_repeated_length(self.levels.len(), groups), results)
        } else {
            Ok(results)
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(self.values.as_slice()) + self.count * size_of::<T>() * 3 / 2
    }
}

/// [`ranked`] for many values. A sample brackets the answer, so that only the few within the bracket have to be moved.
/// `None` if that fails or would not pay.
fn bracketed<T: Number>(values: &[T], pieces: &[Vec<T>], count: usize, first: usize, second: usize) -> Option<(T, T)> {
    const SAMPLE: usize = 1 << 14;
    /// Four standard deviations of a rank within the sample.
    const MARGIN: usize = 256;
    /// So many values stay in the cache between the tests.
    const CHUNK: usize = 1 << 12;
    let step = Some(count / SAMPLE).filter(|&step| step > 16)?;
    let all = || std::iter::once(values).chain(pieces.iter().map(Vec::as_slice));
    let mut sample: Vec<T> = all().flat_map(|piece| piece.iter().step_by(step)).copied().collect();
    let (guess, last) = (first * sample.len() / count, sample.len() - 1);
    let [low, high] =
        [guess.saturating_sub(MARGIN), last.min(guess + MARGIN)].map(|rank| ranked(&mut sample, rank, rank).0);
    let (mut skipped, mut few) = (0, Vec::new());
    for chunk in all().flat_map(|piece| piece.chunks(CHUNK)) {
        let (below, above) = (columns::test(chunk, |value| value < low), columns::test(chunk, |value| value > high));
        skipped += below.count_set_bits();
        few.extend(set_positions(&!&(&below | &above)).into_iter().map(|index| chunk[index as usize]));
        if few.len() > count / 4 {
            return None;
        }
    }
    (skipped <= first && second < skipped + few.len()).then(|| ranked(&mut few, first - skipped, second - skipped))
}

/// The values at two ranks, which are equal or neighbours.
fn ranked<T: Number>(values: &mut [T], first: usize, second: usize) -> (T, T) {
    let (_, &mut low, above) = values.select_nth_unstable_by(first, |a, b| a.compare(*b));
    (low, above.iter().copied().filter(|_| second > first).min_by(|a, b| a.compare(*b)).unwrap_or(low))
}
