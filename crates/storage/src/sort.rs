//! Sorts rows by a key of any types, by sorting plain integers.
//!
//! Each member of the key becomes one or more *digits*: unsigned numbers that sort as the values do, with only as many
//! bits as these rows need. A string's digit is its rank among the distinct strings. The leading bits of a row's digits
//! and its position are packed in one `u64`, so the sort is stable, and only rows that tie need any more bits.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ListArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType as ArrowType, Decimal128Type};
use multiversion::multiversion;
use pando_types::{Value, with_nulls};

use crate::encoding::find_repeats;
use crate::ordinal::{Ordinal, with_ordinal_type};

/// From this many rows, a second core gains more than the parallel sort loses.
const PARALLEL_SORT_ROWS: usize = 1 << 18;

pub struct SortKey {
    digits: Vec<Digit>,
    rows: usize,
}

struct Digit {
    values: Vec<u64>,
    bits: u32,
}

/// What is known of the rows' order beforehand.
#[derive(Clone, Copy, PartialEq)]
pub enum Given {
    Shuffled,
    /// A few sorted runs, one after another.
    Runs,
}

/// NaN goes between the numbers and NULL, whichever way the numbers run.
#[derive(Clone, Copy, Default)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn new(members: &[ArrayRef], rows: usize) -> Self {
        Self::directed(members.iter().map(|member| (member, Direction::default())), rows)
    }

    pub fn directed<'a>(members: impl Iterator<Item = (&'a ArrayRef, Direction)>, rows: usize) -> Self {
        let mut key = Self { digits: Vec::new(), rows };
        members.for_each(|(member, direction)| key.add(member, direction));
        key
    }

    fn add(&mut self, array: &ArrayRef, direction: Direction) {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let mut push = |mut values: Vec<u64>| {
            if array.data_type().is_floating() && direction.descending != direction.nulls_first {
                values.iter_mut().filter(|value| **value == u64::MAX).for_each(|nan| *nan = 0);
            }
            if direction.descending {
                values.iter_mut().for_each(|value| *value = !*value);
            }
            // What lies under a NULL must not tell NULLs apart.
            if let Some(nulls) = nulls {
                self.digits.push(Digit {
                    values: nulls.iter().map(|valid| u64::from(valid == direction.nulls_first)).collect(),
                    bits: 1,
                });
                let filler = nulls.valid_indices().next().map_or(0, |row| values[row]);
                (!nulls.inner()).set_indices().for_each(|row| values[row] = filler);
            }
            let bits = rebase(&mut values);
            self.digits.extend((bits > 0).then_some(Digit { values, bits }));
        };
        with_ordinal_type! { array.data_type(),
            T => push(array.as_primitive::<T>().values().iter().map(|value| value.ordinal()).collect()),
            _ => match array.data_type() {
                ArrowType::Decimal128(..) => {
                    let values = array.as_primitive::<Decimal128Type>().values();
                    push(values.iter().map(|value| ((value >> 64) as i64).ordinal()).collect());
                    push(values.iter().map(|&value| value as u64).collect());
                }
                ArrowType::BinaryView => push(string_ranks(array.as_binary_view())),
                ArrowType::List(_) => push(list_ranks(array.as_list(), direction)),
                ArrowType::Struct(_) => {
                    if nulls.is_some() {
                        push(vec![0; array.len()]);
                    }
                    for field in array.as_struct().columns() {
                        self.add(&with_nulls(field, NullBuffer::union(field.nulls(), nulls)), direction);
                    }
                }
                _ => push(ranks(Value::all_of(array))),
            }
        }
    }

    /// The positions of the rows, in sorted order.
    pub fn order(&self, given: Given) -> Vec<u32> {
        let position_bits = usize::BITS - self.rows.leading_zeros();
        let mut entries: Vec<u64> = (0..self.rows as u64).collect();
        self.sort_from(0, &mut entries, position_bits, given);
        entries.iter().map(|entry| (entry & low_bits(position_bits)) as u32).collect()
    }

    /// Sorts rows whose keys agree in their first `start` bits.
    fn sort_from(&self, start: u32, entries: &mut [u64], position_bits: u32, given: Given) {
        let (end, position) = (start + u64::BITS - position_bits, low_bits(position_bits));
        entries.iter_mut().for_each(|entry| *entry &= position);
        let mut digit_end = 0;
        for Digit { values, bits } in &self.digits {
            digit_end += bits;
            let (from, to) = (start.max(digit_end - bits), end.min(digit_end));
            if from < to {
                let (dropped, mask, shift) = (digit_end - to, low_bits(to - from), position_bits + end - to);
                entries
                    .iter_mut()
                    .for_each(|entry| *entry |= (values[(*entry & position) as usize] >> dropped & mask) << shift);
            }
        }
        match given {
            Given::Shuffled if entries.len() < PARALLEL_SORT_ROWS => entries.sort_unstable(),
            Given::Shuffled if !has_long_runs(entries) => sort_in_parallel(entries, rayon::current_num_threads()),
            #[expect(clippy::stable_sort_primitive, reason = "the stable sort finds sorted runs and merges them")]
            _ => entries.sort(),
        }
        if digit_end > end {
            for ties in entries.chunk_by_mut(|a, b| (a ^ b) <= position).filter(|ties| ties.len() > 1) {
                self.sort_from(end, ties, position_bits, given);
            }
        }
    }

    pub fn compare(&self, a: u32, b: u32) -> Ordering {
        let digits = |row: u32| self.digits.iter().map(move |digit| digit.values[row as usize]);
        digits(a).cmp(digits(b))
    }

    /// Cuts sorted positions into the groups whose keys are equal.
    pub fn groups<'a>(&self, order: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        order.chunk_by(|&a, &b| self.compare(a, b).is_eq())
    }
}

/// Sorted batches that several threads read come this way. The stable sort takes a run from the square root of all on.
fn has_long_runs(entries: &[u64]) -> bool {
    let most = entries.len().isqrt() / 4;
    entries.array_windows().filter(|[a, b]| a > b).nth(most).is_none()
}

/// Splits at the median and sorts the halves apart, since the standard sort is three times as fast as Rayon's.
fn sort_in_parallel(entries: &mut [u64], threads: usize) {
    if threads <= 1 || entries.len() < PARALLEL_SORT_ROWS || entries.is_sorted() {
        return entries.sort_unstable();
    }
    let (low, _, high) = entries.select_nth_unstable(entries.len() / 2);
    rayon::join(|| sort_in_parallel(low, threads.div_ceil(2)), || sort_in_parallel(high, threads.div_ceil(2)));
}

fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// Subtracts the minimum, and gives the bits that the rest takes.
#[multiversion(targets = "simd")]
fn rebase(values: &mut [u64]) -> u32 {
    let (low, high) = pando_types::kernels::bounds(values);
    values.iter_mut().for_each(|value| *value -= low);
    u64::BITS - high.saturating_sub(low).leading_zeros()
}

fn string_ranks(strings: &BinaryViewArray) -> Vec<u64> {
    let (firsts, codes) = find_repeats(strings);
    let ranks = ranks(firsts.iter().map(|&row| strings.value(row as usize)));
    codes.iter().map(|&code| ranks[code as usize]).collect()
}

/// Ranks that sort the lists once `direction` is applied to them. It also places NaN and NULL among their members.
fn list_ranks(lists: &ListArray, direction: Direction) -> Vec<u64> {
    let offsets = lists.offsets();
    let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let key = SortKey::directed([(&lists.values().slice(first, last - first), direction)].into_iter(), last - first);
    let mut members = vec![0; key.rows];
    for (equal, rank) in key.groups(&key.order(Given::Shuffled)).zip(0u32..) {
        equal.iter().for_each(|&member| members[member as usize] = if direction.descending { !rank } else { rank });
    }
    ranks(offsets.windows(2).map(|ends| &members[ends[0] as usize - first..ends[1] as usize - first]))
}

/// For each value, how many distinct ones are below it.
fn ranks<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<u64> {
    let mut sorted: Vec<(T, usize)> = values.into_iter().zip(0..).collect();
    sorted.sort();
    let mut ranks = vec![0; sorted.len()];
    for (equal, rank) in sorted.chunk_by(|a, b| a.0 == b.0).zip(0..) {
        equal.iter().for_each(|&(_, position)| ranks[position] = rank);
    }
    ranks
}
