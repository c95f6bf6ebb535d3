//! The engines that fold a group of rows into one: Summing and Aggregating.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, UInt32Array, downcast_primitive_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::ArrowPrimitiveType;
use itertools::Itertools;
use pando_types::{DataType, Result, fail, list_array};

use super::engine::Purpose;
use crate::rows::{Arranged, Rows, take};
use crate::sort::{Given, SortKey};
use crate::{Column, ColumnId, CompiledSchema, TableSchema};

/// Every other column takes the value of the group's first row.
pub struct Folding {
    summed: Vec<Column>,
    states: Vec<Column>,
    maps: Vec<SummedMap>,
}

/// A nested table whose name ends in `Map`: arrays of keys, and arrays of numbers that are summed by key.
struct SummedMap {
    keys: Vec<Column>,
    values: Vec<Column>,
}

impl Folding {
    /// `summed` is `None` for the Aggregating engine, and empty to sum all that can be.
    pub fn new(schema: &TableSchema, key_columns: &[ColumnId], summed: Option<&Vec<String>>) -> Result<Self> {
        let mut folding = Self { summed: Vec::new(), states: Vec::new(), maps: Vec::new() };
        let mut nested = BTreeMap::<&str, Vec<&Column>>::new();
        let is_chosen =
            |name: &str| summed.is_some_and(|names| names.is_empty() || names.iter().any(|chosen| chosen == name));
        for column in schema.stored_columns().filter(|column| !key_columns.contains(&column.id)) {
            match (&column.ty, column.name.split_once('.')) {
                (DataType::AggregateFunction { .. } | DataType::SimpleAggregateFunction { .. }, _) => {
                    folding.states.push(column.clone())
                }
                (DataType::Array(_), Some((table, _))) if table.ends_with("Map") && summed.is_some() => {
                    nested.entry(table).or_default().push(column);
                }
                (ty, _) if ty.is_number() && is_chosen(&column.name) => folding.summed.push(column.clone()),
                _ => {}
            }
        }
        for name in summed.into_iter().flatten().filter(|name| !nested.contains_key(name.as_str())) {
            if key_columns.contains(&schema.stored(name)?.id) {
                fail!(BAD_ARGUMENTS, "Column {name} cannot be both summed and part of a key");
            }
        }
        folding.maps = nested.into_values().filter_map(|columns| SummedMap::new(&columns)).collect();
        Ok(folding)
    }

    pub fn fold(
        &self,
        schema: &CompiledSchema,
        rows: &mut Arranged<impl Rows>,
        groups: &[&[u32]],
        purpose: Purpose,
    ) -> Result<()> {
        let mut folded = Vec::new();
        // As in ClickHouse, a row is not stored if it has only sums, and all of them come to nothing. FINAL shows it.
        let mut significant = BooleanBuffer::new_unset(groups.len());
        for column in &self.summed {
            let (sums, nonzero) = sum(&rows.column(column)?, groups);
            // The nothing of a Nullable column is NULL, not zero.
            let present = || (0..sums.len()).map(|group| sums.is_valid(group)).collect();
            significant |= &if column.ty.is_nullable() { present() } else { nonzero };
            folded.push((column, sums));
        }
        for map in &self.maps {
            map.fold(rows, groups, &mut folded)?;
        }
        if !self.states.is_empty() {
            let order = UInt32Array::from(groups.concat());
            let numbers = groups
                .iter()
                .enumerate()
                .flat_map(|(number, group)| std::iter::repeat_n(number, group.len()))
                .collect_vec();
            for column in &self.states {
                let states = take(&rows.column(column)?, &order)?;
                folded.push((column, schema.expressions().combine(&column.ty, &states, &numbers, groups.len())?));
            }
        }
        rows.pick(groups.iter().map(|group| group[0]).collect())?;
        let drops_zeros = self.states.is_empty() && self.maps.is_empty() && !folded.is_empty();
        folded.into_iter().for_each(|(column, values)| rows.replace(column, values));
        if drops_zeros && purpose != Purpose::Final { rows.retain(&significant) } else { Ok(()) }
    }
}

/// Each group's sum in the values' own type, wrapping on overflow, and whether it is other than zero.
fn sum(values: &dyn Array, groups: &[&[u32]]) -> (ArrayRef, BooleanBuffer) {
    fn typed<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, groups: &[&[u32]]) -> (ArrayRef, BooleanBuffer) {
        let total = |group: &&[u32]| {
            let present = group.iter().map(|&row| row as usize).filter(|&row| values.is_valid(row));
            present.map(|row| values.value(row)).reduce(ArrowNativeTypeOp::add_wrapping)
        };
        let sums = groups.iter().map(total).collect::<PrimitiveArray<T>>().with_data_type(values.data_type().clone());
        let nonzero = sums.iter().map(|sum| sum.is_some_and(|sum| !sum.is_zero())).collect();
        (Arc::new(sums), nonzero)
    }
    downcast_primitive_array! {
        values => typed(values, groups),
        other => unreachable!("only numbers are summed, not {other}"),
    }
}

impl SummedMap {
    /// The first column is a key, and so is any whose name ends in `Key`, `ID` or `Type`.
    fn new(columns: &[&Column]) -> Option<Self> {
        let is_key = |column: &Column| {
            column.id == columns[0].id || ["Key", "ID", "Type"].iter().any(|suffix| column.name.ends_with(suffix))
        };
        let (keys, values): (Vec<_>, Vec<_>) = columns.iter().copied().cloned().partition(is_key);
        let keys_fit = keys.iter().filter_map(|column| column.ty.element()).all(|ty| !ty.is_float() && ty.is_scalar());
        let values_fit = values.iter().filter_map(|column| column.ty.element()).all(|ty| ty.is_number());
        (keys_fit && values_fit && !values.is_empty()).then_some(Self { keys, values })
    }

    /// Adds the folded columns to `out`. An entry whose sums are all zero goes.
    fn fold<'a>(&'a self, rows: &dyn Rows, groups: &[&[u32]], out: &mut Vec<(&'a Column, ArrayRef)>) -> Result<()> {
        let order = UInt32Array::from(groups.concat());
        let lists: Vec<_> =
            self.keys.iter().chain(&self.values).map(|column| take(&rows.column(column)?, &order)).try_collect()?;
        let Ok(offsets) = lists.iter().map(|list| list.as_list::<i32>().offsets()).all_equal_value() else {
            fail!(SIZES_OF_ARRAYS_DONT_MATCH, "The arrays of {} and its siblings differ in length", self.keys[0].name);
        };
        let items = lists.iter().map(|list| list.as_list::<i32>().values().clone()).collect_vec();
        let (keys, values) = items.split_at(self.keys.len());
        let row_groups = groups.iter().zip(0u32..).flat_map(|(group, number)| std::iter::repeat_n(number, group.len()));
        let owners = row_groups.zip(offsets.lengths()).flat_map(|(number, length)| std::iter::repeat_n(number, length));
        let owners = UInt32Array::from_iter_values(owners);

        let key = SortKey::new(&[&[Arc::new(owners.clone()) as ArrayRef], keys].concat(), owners.len());
        let item_order = key.order(Given::Shuffled);
        let entries = key.groups(&item_order).collect_vec();
        let (sums, nonzero): (Vec<_>, Vec<_>) = values.iter().map(|values| sum(values, &entries)).unzip();
        let kept = nonzero.iter().fold(BooleanBuffer::new_unset(entries.len()), |any, nonzero| &any | nonzero);
        let firsts = UInt32Array::from_iter_values(kept.set_indices().map(|entry| entries[entry][0]));
        let kept = UInt32Array::from_iter_values(kept.set_indices_u32());

        let mut lengths = vec![0; groups.len()];
        firsts.values().iter().for_each(|&item| lengths[owners.value(item as usize) as usize] += 1);
        let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
        let items = keys.iter().map(|keys| take(keys, &firsts)).chain(sums.iter().map(|sums| take(sums, &kept)));
        for (column, items) in self.keys.iter().chain(&self.values).zip(items) {
            out.push((column, list_array(offsets.clone(), items?)?));
        }
        Ok(())
    }
}
