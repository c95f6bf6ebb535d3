//! Rows whose columns are produced on demand, and the array operations that rearrange them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType as ArrowType, UInt8Type};
use foldhash::HashMap;
use pando_types::{Result, fail};
use rayon::prelude::*;

use crate::compiled::Formula;
use crate::{Column, ColumnId};

/// Below this many rows, work stays on the calling thread: it is quicker, and a simulation stays deterministic.
pub const PARALLEL_ROWS: usize = 8192;

/// Sorting, merging and writing ask for one column at a time, so each column is decoded, rearranged and encoded by one
/// thread while it is in that thread's cache.
pub trait Rows: Sync {
    fn len(&self) -> usize;

    fn column(&self, column: &Column) -> Result<ArrayRef>;

    /// The column as some values, and the order in which to take them unless it is theirs. A caller that wants it piece
    /// by piece can then arrange each piece just before using it.
    fn unarranged(&self, column: &Column) -> Result<(ArrayRef, Option<&UInt32Array>)> {
        Ok((self.column(column)?, None))
    }
}

impl Rows for RecordBatch {
    fn len(&self) -> usize {
        self.num_rows()
    }

    fn column(&self, column: &Column) -> Result<ArrayRef> {
        match self.column_by_name(&column.name) {
            Some(values) if *values.data_type() == column.ty.to_arrow() => Ok(values.clone()),
            _ => fail!(LOGICAL_ERROR, "The rows to store have no column {} of type {}", column.name, column.ty),
        }
    }
}

/// Rows described by a function.
pub struct Lazy<F>(pub usize, pub F);

impl<F: Fn(&Column) -> Result<ArrayRef> + Sync> Rows for Lazy<F> {
    fn len(&self) -> usize {
        self.0
    }

    fn column(&self, column: &Column) -> Result<ArrayRef> {
        self.1(column)
    }
}

/// The rows of several inputs, picked and reordered, with some columns replaced.
pub struct Arranged<R> {
    inputs: Vec<R>,
    /// Positions in the concatenation of the inputs. `None` is all of them, in order.
    order: Option<UInt32Array>,
    replaced: HashMap<ColumnId, ArrayRef>,
}

impl<R: Rows> Arranged<R> {
    pub fn new(inputs: Vec<R>) -> Self {
        Self { inputs, order: None, replaced: HashMap::default() }
    }

    pub fn inputs(&self) -> &[R] {
        &self.inputs
    }

    /// Whether these are just the inputs' rows, as they came.
    pub fn is_untouched(&self) -> bool {
        self.order.is_none() && self.replaced.is_empty()
    }

    /// Keeps the rows at `positions`, in that order.
    pub fn pick(&mut self, positions: Vec<u32>) -> Result<()> {
        if positions.len() == self.len() && positions.iter().zip(0..).all(|(&position, row)| position == row) {
            return Ok(());
        }
        let positions = UInt32Array::from(positions);
        for values in self.replaced.values_mut() {
            *values = take(values, &positions)?;
        }
        self.order = Some(match &self.order {
            Some(order) => take(order, &positions)?.as_primitive().clone(),
            None => positions,
        });
        Ok(())
    }

    pub fn retain(&mut self, kept: &BooleanBuffer) -> Result<()> {
        self.pick(kept.set_indices_u32().collect())
    }

    pub fn replace(&mut self, column: &Column, values: ArrayRef) {
        self.replaced.insert(column.id, values);
    }

    /// Arranges values that `read` gives for each input.
    pub fn arrange(&self, ty: &ArrowType, read: impl Fn(&R) -> Result<ArrayRef>) -> Result<ArrayRef> {
        arranged(self.joined(ty, read)?, self.order.as_ref(), 0..self.len())
    }

    fn joined(&self, ty: &ArrowType, read: impl Fn(&R) -> Result<ArrayRef>) -> Result<ArrayRef> {
        if self.len() == 0 {
            return Ok(arrow::array::new_empty_array(ty));
        }
        concat(self.inputs.iter().map(read).collect::<Result<_>>()?)
    }
}

impl<R: Rows> Rows for Arranged<R> {
    fn len(&self) -> usize {
        self.order.as_ref().map_or_else(|| self.inputs.iter().map(R::len).sum(), Array::len)
    }

    fn column(&self, column: &Column) -> Result<ArrayRef> {
        self.unarranged(column).and_then(|(values, order)| arranged(values, order, 0..self.len()))
    }

    fn unarranged(&self, column: &Column) -> Result<(ArrayRef, Option<&UInt32Array>)> {
        Ok(match self.replaced.get(&column.id) {
            Some(values) => (values.clone(), None),
            None => (self.joined(&column.ty.to_arrow(), |input| input.column(column))?, self.order.as_ref()),
        })
    }
}

/// Some rows of what [`Rows::unarranged`] gave.
pub fn arranged(values: ArrayRef, order: Option<&UInt32Array>, rows: Range<usize>) -> Result<ArrayRef> {
    match order {
        Some(order) => take(&values, &order.slice(rows.start, rows.len())),
        None => Ok(values.slice(rows.start, rows.len())),
    }
}

/// Maps `items` on every core if they cover enough `rows` to be worth it.
pub fn map_in_parallel<T: Sync, U: Send>(
    rows: usize,
    items: &[T],
    each: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if rows < PARALLEL_ROWS {
        items.iter().map(each).collect()
    } else {
        items.par_iter().with_max_len(1).map(&each).collect()
    }
}

/// `arrays` is not empty.
pub fn concat(arrays: Vec<ArrayRef>) -> Result<ArrayRef> {
    pando_types::kernels::concat(&arrays.iter().map(Arc::as_ref).collect::<Vec<_>>())
}

pub fn take(values: &dyn Array, positions: &UInt32Array) -> Result<ArrayRef> {
    Ok(arrow::compute::take(values, positions, None)?)
}

pub fn filter(values: ArrayRef, mask: Option<&BooleanBuffer>) -> Result<ArrayRef> {
    let Some(mask) = mask else { return Ok(values) };
    Ok(arrow::compute::filter(&values, &BooleanArray::new(mask.clone(), None))?)
}

/// `old`, with the rows that `places` marks taken in turn from `new`.
pub fn patch(old: &ArrayRef, places: &BooleanBuffer, new: &ArrayRef) -> Result<ArrayRef> {
    if old.null_count() + new.null_count() == 0 && old.data_type() == new.data_type() {
        arrow::array::downcast_primitive_array!(
            old => return Ok(Arc::new(patch_numbers(old, places, new.as_primitive()))),
            _ => {}
        )
    }
    let mut positions: Vec<u32> = (0..old.len() as u32).collect();
    places.set_indices().zip(old.len() as u32..).for_each(|(row, position)| positions[row] = position);
    take(&concat(vec![old.clone(), new.clone()])?, &positions.into())
}

fn patch_numbers<T: ArrowPrimitiveType>(
    old: &PrimitiveArray<T>,
    places: &BooleanBuffer,
    new: &PrimitiveArray<T>,
) -> PrimitiveArray<T> {
    let mut values = old.values().to_vec();
    pando_types::kernels::spread(new.values(), places, &mut values);
    PrimitiveArray::new(values.into(), None).with_data_type(old.data_type().clone())
}

/// Where a formula of type `Bool` holds.
pub fn holds(condition: &Formula, rows: &dyn Rows) -> Result<BooleanBuffer> {
    Ok(!&crate::bits::equal(condition.evaluate(rows)?.as_primitive::<UInt8Type>().values(), 0))
}

/// About what the values would take in ClickHouse's Native format. It does not depend on how Arrow holds them.
pub fn plain_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        ArrowType::BinaryView => array.len() + pando_types::kernels::total_length(array.as_binary_view(), 0),
        ArrowType::Struct(_) => array.as_struct().columns().iter().map(|field| plain_bytes(field)).sum(),
        ArrowType::List(_) => {
            let list = array.as_list::<i32>();
            let (start, end) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
            8 * list.len() + plain_bytes(&list.values().slice(start, end - start))
        }
        fixed => array.len() * fixed.primitive_width().unwrap_or_default(),
    }
}
