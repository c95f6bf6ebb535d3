//! Columns that come as a dictionary and a code for each row, and finding equal keys by their codes alone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray};
use arrow::datatypes::UInt32Type;
use multiversion::multiversion;
use num_traits::{AsPrimitive, PrimInt, WrappingSub};
use pando_functions::columns::{self, Number};
use pando_functions::with_integer;
use pando_types::kernels::bounds;
use pando_types::{Result, fail};

pub(super) type Coded = DictionaryArray<UInt32Type>;

/// Below this many rows, hashing each is as quick.
const FEWEST_ROWS: usize = 1024;

pub(super) fn coded(entries: ArrayRef, codes: Vec<u32>) -> Result<ArrayRef> {
    if !codes.is_empty() && bounds(&codes).1 as usize >= entries.len() {
        fail!(CORRUPTED_DATA, "A row names an entry that its dictionary lacks");
    }
    // SAFETY: each code is below the number of entries.
    Ok(Arc::new(unsafe { Coded::new_unchecked(codes.into(), entries) }))
}

pub(super) fn as_coded(array: &ArrayRef) -> Option<&Coded> {
    array.as_dictionary_opt()
}

/// The rows of a batch, grouped by keys that take few values.
pub(super) struct Repeats {
    /// The first row of each group.
    pub firsts: Vec<u32>,
    codes: Vec<u32>,
    /// For each code, its first row, if it has one.
    table: Vec<u32>,
}

const UNUSED: u32 = u32::MAX;
const FEW_KEYS: usize = 512;

impl Repeats {
    /// Works where each key is coded or is an integer from a narrow range, and they have fewer combinations than rows.
    /// A dictionary may hold a value twice, so two groups can have equal keys.
    pub fn find(keys: &[ArrayRef], rows: usize) -> Option<Self> {
        if rows < FEWEST_ROWS || keys.is_empty() {
            return None;
        }
        let (mut codes, mut size) = (Vec::new(), 1);
        for key in keys {
            // A filter can leave a dictionary more entries than rows.
            let room = 4 * rows / size;
            size *= match as_coded(key) {
                Some(coded) => Some(coded.values().len()).filter(|&entries| entries <= room).inspect(|&entries| {
                    append_digits(&mut codes, coded.keys().values(), 0, entries as u32);
                })?,
                None if key.data_type().is_integer() && key.null_count() == 0 => {
                    with_integer!(key.data_type(), T => append_integers(&mut codes, T::slice(key), room / 4))?
                }
                None => return None,
            };
        }
        let mut table = vec![UNUSED; size];
        if size > FEW_KEYS {
            codes.iter().zip(0..rows as u32).rev().for_each(|(&code, row)| table[code as usize] = row);
        } else {
            // So few keys are nearly all met early, after which this branch is predictable, or the loop is over.
            let mut unmet = size;
            for (row, &code) in codes.iter().enumerate() {
                if table[code as usize] == UNUSED {
                    (table[code as usize], unmet) = (row as u32, unmet - 1);
                    if unmet == 0 {
                        break;
                    }
                }
            }
        }
        Some(Self { firsts: table.iter().copied().filter(|&row| row != UNUSED).collect(), codes, table })
    }

    /// Given a number for each group, gives each row its group's.
    pub fn spread(mut self, numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
        self.table.iter_mut().filter(|row| **row != UNUSED).zip(numbers).for_each(|(entry, number)| *entry = number);
        let (table, (chunks, rest)) = (&self.table[..], self.codes.as_chunks_mut::<8>());
        chunks.iter_mut().for_each(|codes| (0..8).for_each(|lane| codes[lane] = table[codes[lane] as usize]));
        rest.iter_mut().for_each(|code| *code = table[*code as usize]);
        self.codes
    }
}

/// How far the greatest of some integers is from the least. For anything else, as far as can be.
pub(super) fn range_of<'a>(arrays: impl Iterator<Item = &'a ArrayRef>) -> i128 {
    let ends = |array: &ArrayRef| match array.data_type().is_integer() {
        true => with_integer!(array.data_type(), T => <[T; 2]>::from(bounds(T::slice(array))).map(i128::from)),
        false => [0, i128::MAX],
    };
    let (low, high) = bounds(&arrays.flat_map(ends).collect::<Vec<_>>());
    high.saturating_sub(low)
}

/// Gives the size of the values' range, if it is within `room`.
fn append_integers<T: PrimInt + WrappingSub + AsPrimitive<u32> + Into<i128>>(
    codes: &mut Vec<u32>,
    values: &[T],
    room: usize,
) -> Option<usize> {
    let span = |values: &[T]| {
        let (low, high) = bounds(values);
        usize::try_from(high.into() - low.into() + 1).ok().filter(|&span| span <= room).map(|span| (low, span))
    };
    let (low, span) = span(&values[..FEWEST_ROWS / 4]).and_then(|_| span(values))?;
    append_digits(codes, values, low, span as u32);
    Some(span)
}

#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
fn append_digits<T: AsPrimitive<u32>>(codes: &mut Vec<u32>, values: &[T], low: T, radix: u32) {
    let digit = |value: T| value.as_().wrapping_sub(low.as_());
    if codes.is_empty() {
        *codes = columns::map(values, digit);
        return;
    }
    for (code, &value) in codes.iter_mut().zip(values) {
        *code = *code * radix + digit(value);
    }
}
