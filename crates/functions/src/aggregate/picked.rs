//! `argMin`, `argMax`, `any` and `anyLast` of numbers, which need no more than two words for a group.

use arrow::array::{ArrayRef, AsArray};
use pando_types::{DataType, Result, tuple_array};

use super::extremes::Rule;
use super::{Accumulator, Groups, grown};
use crate::columns::{self, Number};
use crate::with_integer;

/// Its states have the same form as those that hold values of any type.
pub(super) struct Picked {
    rule: Rule,
    types: Vec<DataType>,
    /// The first argument and the last.
    held: Vec<Option<[u64; 2]>>,
}

/// Flipping this bit makes signed numbers sort as unsigned ones do.
fn sign_bit(ty: &arrow::datatypes::DataType) -> u64 {
    u64::from(ty.is_signed_integer()) << 63
}

#[allow(clippy::unnecessary_cast, reason = "one of the types is u64 already")]
fn to_words(column: &ArrayRef) -> Vec<u64> {
    match column.data_type() {
        arrow::datatypes::DataType::Float64 => columns::map(f64::slice(column), f64::to_bits),
        ty => {
            let sign = sign_bit(ty);
            with_integer!(ty, T => columns::map(T::slice(column), |number| number as u64 ^ sign))
        }
    }
}

impl Picked {
    pub fn suits(types: &[DataType], rule: Rule) -> bool {
        let is_whole = |ty: &DataType| ty.to_arrow().is_integer() && ty.enum_values().is_none();
        let is_key = !matches!(rule, Rule::Beats(_)) || types.last().is_some_and(is_whole);
        is_key && !types[0].is_nullable() && (is_whole(&types[0]) || types[0] == DataType::Float64)
    }

    pub fn new(types: Vec<DataType>, rule: Rule) -> Self {
        Self { rule, types, held: Vec::new() }
    }

    fn offer(&mut self, columns: &[ArrayRef], groups: Groups, is_present: impl Fn(usize) -> bool) {
        let (values, keys) = (to_words(&columns[0]), to_words(&columns[columns.len() - 1]));
        let (held, rule) = (grown(&mut self.held, groups.count()), self.rule);
        groups.for_each(|row, group| {
            let wins = held[group].is_none_or(|[_, best]| match rule {
                Rule::First => false,
                Rule::Last => true,
                Rule::Beats(better) => keys[row].cmp(&best) == better,
            });
            if wins && is_present(row) {
                held[group] = Some([values[row], keys[row]]);
            }
        });
    }

    #[allow(clippy::unnecessary_cast, reason = "one of the types is u64 already")]
    fn column(&mut self, index: usize, groups: usize) -> ArrayRef {
        let (ty, held) = (self.types[index].to_arrow(), &*grown(&mut self.held, groups));
        let sign = sign_bit(&ty);
        let word = |held: Option<[u64; 2]>| held.map_or(0, |words| words[index] ^ sign);
        match ty {
            arrow::datatypes::DataType::Float64 => f64::array(columns::map(held, |held| f64::from_bits(word(held)))),
            ty => with_integer!(ty, T => T::array(columns::map(held, |held| word(held) as T))),
        }
    }
}

impl Accumulator for Picked {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        self.offer(arguments, groups, |_| true);
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (columns, present) = states.as_struct().columns().split_at(self.types.len());
        let present = u8::slice(&present[0]);
        self.offer(columns, groups, |row| present[row] != 0);
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let mut columns: Vec<_> = (0..self.types.len()).map(|index| self.column(index, groups)).collect();
        columns.push(u8::array(self.held[..groups].iter().map(|held| held.is_some().into()).collect()));
        tuple_array(columns, groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        Ok(self.column(0, groups))
    }

    fn bytes(&self) -> usize {
        size_of_val(self.held.as_slice())
    }
}
