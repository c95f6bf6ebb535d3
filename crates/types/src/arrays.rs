//! Builds Arrow arrays and schemas in the one form that each type has.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Schema, SchemaRef};

use crate::data_type::arrow_struct;
use crate::{DataType, Field, Result, Value};

pub fn arrow_schema<'a>(fields: impl IntoIterator<Item = &'a Field>) -> SchemaRef {
    let fields = fields.into_iter().map(|field| ArrowField::new(&field.name, field.ty.to_arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A batch that keeps its row count even when it has no columns.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// `rows` copies of the type's default value.
pub fn default_array(ty: &DataType, rows: usize) -> Result<ArrayRef> {
    let one = Value::to_array(ty, &[ty.default_value()])?;
    Ok(arrow::compute::take(&one, &UInt32Array::from(vec![0; rows]), None)?)
}

/// An `Array`, or a `Map` if `values` holds pairs.
pub fn list_array(offsets: OffsetBuffer<i32>, values: ArrayRef) -> Result<ArrayRef> {
    let element = Arc::new(ArrowField::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(element, offsets, values, None)?))
}

pub fn tuple_array(elements: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let Arrow::Struct(fields) = arrow_struct(elements.iter().map(|element| element.data_type().clone())) else {
        unreachable!("arrow_struct makes a struct")
    };
    Ok(Arc::new(StructArray::try_new_with_length(fields, elements, None, rows)?))
}

/// The same values with other NULLs. Values that were hidden by a NULL show as whatever the array held there.
pub fn with_nulls(array: &ArrayRef, nulls: Option<NullBuffer>) -> ArrayRef {
    use arrow::array::{AsArray, BinaryViewArray, PrimitiveArray, downcast_primitive_array};
    if array.nulls() == nulls.as_ref() {
        return array.clone();
    }
    fn primitive<T: arrow::datatypes::ArrowPrimitiveType>(
        array: &PrimitiveArray<T>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(array.values().clone(), nulls).with_data_type(array.data_type().clone()))
    }
    downcast_primitive_array! {
        array => primitive(array, nulls),
        Arrow::BinaryView => {
            let (views, buffers, _) = array.as_binary_view().clone().into_parts();
            assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == views.len()));
            // SAFETY: the views and buffers come unchanged from a valid array, where even a NULL's view is valid.
            Arc::new(unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) })
        }
        Arrow::Struct(fields) => {
            Arc::new(StructArray::try_new_with_length(fields.clone(), array.as_struct().columns().to_vec(), nulls, array.len()).expect("the NULLs match the array's length"))
        }
        _ => make_array(array.to_data().into_builder().nulls(nulls).build().expect("the NULLs match the array's length")),
    }
}
