//! Rows on their way between operators.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType as Arrow, Field, Schema, SchemaRef};
use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use pando_functions::columns::{self, INLINE_BYTES};
use pando_types::{DataType, Result, batch_of, default_array, error, kernels, list_array, tuple_array};

use crate::plan::Slot;

/// Columns without names: the plan knows what each is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl From<RecordBatch> for Batch {
    fn from(batch: RecordBatch) -> Self {
        let (_, columns, rows) = batch.into_parts();
        Self { columns, rows }
    }
}

/// The schema under which batches of these types pass through Arrow and DataFusion.
pub(crate) fn anonymous_schema(types: impl IntoIterator<Item = Arrow>) -> SchemaRef {
    Arc::new(Schema::new(
        types.into_iter().enumerate().map(|(index, ty)| Field::new(index.to_string(), ty, true)).collect::<Vec<_>>(),
    ))
}

impl Batch {
    pub fn defaults<'a>(types: impl IntoIterator<Item = &'a DataType>, rows: usize) -> Result<Self> {
        Ok(Self { columns: types.into_iter().map(|ty| default_array(ty, rows)).collect::<Result<_>>()?, rows })
    }

    /// `batches` must not be empty.
    pub fn concat(batches: &[Self]) -> Result<Self> {
        if let [only] = batches {
            return Ok(only.clone());
        }
        let column =
            |index: usize| kernels::concat(&batches.iter().map(|batch| &*batch.columns[index]).collect::<Vec<_>>());
        let columns = (0..batches[0].columns.len()).map(column).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: batches.iter().map(|batch| batch.rows).sum() })
    }

    pub fn concat_of(columns: &[Slot], batches: &[Self]) -> Result<Self> {
        if batches.is_empty() { Self::defaults(columns.iter().map(|slot| &slot.ty), 0) } else { Self::concat(batches) }
    }

    pub fn pick(&self, positions: &[usize]) -> Self {
        Self { columns: positions.iter().map(|&position| self.columns[position].clone()).collect(), rows: self.rows }
    }

    pub fn beside(mut self, more: impl IntoIterator<Item = ArrayRef>) -> Self {
        self.columns.extend(more);
        self
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        Self { columns: self.columns.iter().map(|column| column.slice(start, rows)).collect(), rows }
    }

    pub fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.rows).step_by(size).map(move |start| self.slice(start, size.min(self.rows - start)))
    }

    pub fn filter(&self, keep: &BooleanBuffer) -> Result<Self> {
        let rows = keep.count_set_bits();
        Ok(if rows == self.rows { self.clone() } else { Self { columns: columns::filter(&self.columns, keep)?, rows } })
    }

    pub fn take(&self, rows: impl Into<UInt32Array>) -> Result<Self> {
        let rows = rows.into();
        if rows.null_count() == 0 {
            self.columns.iter().try_for_each(|column| pando_functions::check_copies(column, rows.values()))?;
        }
        Ok(Self { columns: arrow::compute::take_arrays(&self.columns, &rows, None)?, rows: rows.len() })
    }

    /// The bytes of these rows, though they may share larger buffers with others.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| array_bytes(column)).sum()
    }

    /// Lets go of the string buffers that these rows use only a little of. For rows that are kept, or sent.
    pub fn compacted(&self) -> Result<Self> {
        self.map(|column| compact(column, false))
    }

    /// Lays the strings out in the order of the rows.
    pub fn repacked(&self) -> Result<Self> {
        self.map(repacked)
    }

    pub fn flattened(&self) -> Result<Self> {
        self.map(flattened)
    }

    fn map(&self, change: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        Ok(Self { columns: self.columns.iter().map(change).collect::<Result<_>>()?, rows: self.rows })
    }

    /// As Arrow IPC, which is checked as it is read.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let batch = self.compacted()?.to_record_batch()?;
        let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let batch = StreamReader::try_new(bytes, None)?.next();
        Ok(batch.ok_or_else(|| error!(INCORRECT_DATA, "The rows of a batch are missing"))??.into())
    }

    pub fn into_record_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        batch_of(schema.clone(), self.columns, self.rows)
    }

    pub fn to_record_batch(&self) -> Result<RecordBatch> {
        self.clone().into_record_batch(&anonymous_schema(self.columns.iter().map(|column| column.data_type().clone())))
    }
}

/// A coded column in its type's usual form.
pub(crate) fn flattened(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(coded) = array.as_any_dictionary_opt() else { return Ok(array.clone()) };
    Ok(arrow::compute::take(coded.values(), coded.keys(), None)?)
}

fn array_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        Arrow::BinaryView => {
            let strings = array.as_binary_view();
            let held: usize = strings.data_buffers().iter().map(|buffer| buffer.len()).sum();
            let long = || kernels::total_length(strings, INLINE_BYTES as u32);
            16 * strings.len() + if held == 0 { 0 } else { held.min(long()) }
        }
        Arrow::List(_) => 4 * array.len() + array_bytes(&columns::list_parts(array).1),
        Arrow::Struct(_) => array.as_struct().columns().iter().map(|column| array_bytes(column)).sum(),
        other => other.primitive_width().unwrap_or(1) * array.len(),
    }
}

/// The same values, with their strings laid out in the order of the rows and no other bytes.
pub fn repacked(array: &ArrayRef) -> Result<ArrayRef> {
    compact(array, true)
}

fn compact(array: &ArrayRef, always: bool) -> Result<ArrayRef> {
    match array.data_type() {
        Arrow::BinaryView => {
            let strings = array.as_binary_view();
            let held: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
            Ok(if held > 0 && (always || held > 2 * kernels::total_length(strings, INLINE_BYTES as u32) + 256) {
                Arc::new(kernels::repacked(strings))
            } else {
                array.clone()
            })
        }
        Arrow::List(_) => {
            let (offsets, members) = columns::list_parts(array);
            list_array(offsets, compact(&members, always)?)
        }
        Arrow::Struct(_) => {
            let elements = array.as_struct().columns().iter().map(|column| compact(column, always));
            Ok(columns::add_nulls(tuple_array(elements.collect::<Result<_>>()?, array.len())?, array.nulls()))
        }
        _ => Ok(array.clone()),
    }
}

impl serde::Serialize for Batch {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.encode().map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> serde::Deserialize<'de> for Batch {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(<&[u8]>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
