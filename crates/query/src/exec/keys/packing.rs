//! Puts the bits of several key columns side by side in one word for each row, and takes them out again.

use arrow::array::{Array, ArrayData, ArrayRef};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType as Arrow;
use pando_functions::columns;
use pando_types::Result;

use super::words::Word;
use super::{Column, bits_of, with_bits};
use crate::batch::Batch;

pub(super) fn pack<W: Word>(columns: &[Column], fields: &[(usize, u32)], numbered: &Batch, previous: &[u32]) -> Vec<W> {
    fn add<W: Word, T: Copy + Into<u64>>(words: &mut Vec<W>, values: &[T], shift: usize) {
        let widened = |value: T| <W as From<u64>>::from(value.into());
        match (words.is_empty(), shift) {
            (true, 0) => *words = columns::map(values, widened),
            (true, _) => *words = columns::map(values, |value| widened(value) << 1),
            // Shifting 128 bits by a number that is known only at run time takes several steps.
            (false, 32) => words.iter_mut().zip(values).for_each(|(word, &value)| *word = *word | widened(value) << 32),
            (false, _) => {
                words.iter_mut().zip(values).for_each(|(word, &value)| *word = *word | widened(value) << shift)
            }
        }
    }
    if let &[(low, 0), (high, u64::BITS)] = fields
        && !columns[low].nullable
        && !columns[high].nullable
        && columns[high].value_bits() == u64::BITS
    {
        let ([lows, highs], wide) =
            ([low, high].map(|index| bits_of(&numbered.columns[index])), <W as From<u64>>::from);
        return columns::zip_map(&lows, &highs, |low, high| wide(low) | wide(high) << 64);
    }
    let mut words = Vec::new();
    add(&mut words, previous, 0);
    for &(index, shift) in fields {
        let (array, column, shift) = (&numbered.columns[index], &columns[index], shift as usize);
        with_bits!(array, values => add(&mut words, &values, shift + usize::from(column.nullable)));
        if let Some(nulls) = array.nulls().filter(|_| column.nullable) {
            let below = (W::one() << shift) - W::one();
            (!nulls.inner()).set_indices().for_each(|row| words[row] = words[row] & below | W::one() << shift);
        }
    }
    words.resize(numbered.rows, W::zero());
    words
}

/// Undoes [`pack`] for the keys with the given numbers, or for all. Gives their numbers in the previous step.
pub(super) fn unpack<W: Word>(
    columns: &[Column],
    fields: &[(usize, u32)],
    keys: &[W],
    numbers: Option<Vec<u32>>,
    has_previous: bool,
    unpacked: &mut [Option<ArrayRef>],
) -> Result<Option<Vec<u32>>> {
    let picked = numbers.map(|numbers| columns::map(&numbers, |number| keys[number as usize]));
    let words = picked.as_deref().unwrap_or(keys);
    for &(index, shift) in fields {
        let (column, shift) = (&columns[index], shift as usize);
        let field = |word: W| -> u64 { (word >> (shift + usize::from(column.nullable))).as_() };
        let values = match column.value_bits() {
            8 => Buffer::from_vec(columns::map(words, |word| field(word) as u8)),
            16 => Buffer::from_vec(columns::map(words, |word| field(word) as u16)),
            32 => Buffer::from_vec(columns::map(words, |word| field(word) as u32)),
            _ => Buffer::from_vec(columns::map(words, field)),
        };
        let nulls =
            column.nullable.then(|| NullBuffer::new(columns::test(words, |word| (word >> shift).as_() & 1 == 0)));
        let ty = if column.strings.is_some() { Arrow::UInt32 } else { column.arrow.clone() };
        let data = ArrayData::builder(ty).len(words.len()).add_buffer(values).nulls(nulls).build()?;
        unpacked[index] = Some(arrow::array::make_array(data));
    }
    Ok(has_previous.then(|| columns::map(words, |word| word.as_() as u32)))
}
