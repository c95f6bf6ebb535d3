//! Writes Native blocks.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN, UInt32Array};
use foldhash::HashMap;
use pando_types::{DataType, Field, Result, Value, default_array, kernels, with_nulls};

use super::{REVISION_WITH_LOW_CARDINALITY, REVISION_WITH_SERIALIZATION_KIND, REVISION_WITH_TIME_ZONES};
use super::{WriteExt, dictionaries_in, fixed_length, flip_if_uuid, number_bytes, numbers};

/// Not a bucket of a two-level aggregation, and no overflow rows.
const BLOCK_INFO: [u8; 8] = [1, 0, 2, 0xff, 0xff, 0xff, 0xff, 0];
/// The block has its own dictionary, which replaces the previous one.
const DICTIONARY_FLAGS: u64 = 0x600;

/// With no `columns`, a block of no rows: a header.
pub fn block(fields: &[Field], columns: &[ArrayRef], revision: u64, out: &mut Vec<u8>) -> Result<()> {
    if revision > 0 {
        out.extend(BLOCK_INFO);
    }
    let rows = columns.first().map_or(0, Array::len);
    out.varint(fields.len() as u64);
    out.varint(rows as u64);
    for (index, field) in fields.iter().enumerate() {
        let ty = match &field.ty {
            DataType::DateTime(Some(_)) if revision < REVISION_WITH_TIME_ZONES => &DataType::DateTime(None),
            DataType::LowCardinality(inner) if (1..REVISION_WITH_LOW_CARDINALITY).contains(&revision) => inner,
            ty => ty,
        };
        out.string(&field.name);
        out.string(ty.to_string());
        out.extend((revision >= REVISION_WITH_SERIALIZATION_KIND).then_some(0));
        if rows > 0 {
            (0..dictionaries_in(ty)).for_each(|_| out.extend(1u64.to_le_bytes()));
            column(ty, &columns[index], out)?;
        }
    }
    Ok(())
}

fn column(ty: &DataType, values: &ArrayRef, out: &mut Vec<u8>) -> Result<()> {
    match ty {
        _ if values.is_empty() => {}
        DataType::SimpleAggregateFunction { inner, .. } => column(inner, values, out)?,
        DataType::LowCardinality(inner) => low_cardinality(inner, values, out)?,
        DataType::Nullable(inner) => {
            let start = out.len();
            out.resize(start + values.len(), 0);
            null_rows(values).for_each(|row| out[start + row] = 1);
            column(inner, &nulls_as_defaults(inner, values)?, out)?;
        }
        DataType::Tuple(elements) if elements.is_empty() => out.resize(out.len() + values.len(), b'0'),
        DataType::Tuple(elements) => {
            elements
                .iter()
                .zip(values.as_struct().columns())
                .try_for_each(|(element, values)| column(&element.ty, values, out))?;
        }
        DataType::BFloat16 => {
            let numbers = values.as_primitive::<arrow::datatypes::Float32Type>().values();
            out.extend(numbers.iter().flat_map(|&number| pando_types::to_bfloat16(number).to_le_bytes()));
        }
        _ if let Some(element) = ty.element() => {
            let list = values.as_list::<i32>();
            let (start, end) = (list.offsets()[0], list.offsets()[list.len()]);
            out.extend(list.offsets()[1..].iter().flat_map(|&offset| ((offset - start) as u64).to_le_bytes()));
            column(&element, &list.values().slice(start as usize, (end - start) as usize), out)?;
        }
        _ if let Some(width) = ty.width() => {
            out.extend_from_slice(&number_bytes(values, width));
        }
        _ if let Some(length) = fixed_length(ty) => {
            let start = out.len();
            for (bytes, rows) in values.as_binary_view().bytes_iter().zip(1..) {
                out.extend_from_slice(bytes);
                out.resize(start + rows * length, 0);
            }
            flip_if_uuid(ty, &mut out[start..]);
        }
        _ => strings(values.as_binary_view(), out),
    }
    Ok(())
}

fn strings(strings: &BinaryViewArray, out: &mut Vec<u8>) {
    out.reserve(kernels::total_length(strings, 0) + strings.len() + 64);
    (0..strings.len()).for_each(|row| string(strings, row, out));
}

/// One of an array's strings, after its length.
#[inline(always)]
pub(super) fn string(strings: &BinaryViewArray, row: usize, out: &mut Vec<u8>) {
    let view = strings.views()[row];
    let ByteView { length, buffer_index, offset, .. } = view.into();
    if length <= MAX_INLINE_VIEW_LEN {
        kernels::append_first(out, (view >> 32 << 8 | u128::from(length)).to_le_bytes(), 1 + length as usize);
    } else {
        out.varint(length.into());
        kernels::append(out, &strings.data_buffers()[buffer_index as usize][offset as usize..], length as usize);
    }
}

/// Clients decode what lies under a NULL, so it must be a valid value, and must not be one that the query hid.
fn nulls_as_defaults(ty: &DataType, values: &ArrayRef) -> Result<ArrayRef> {
    if values.null_count() == 0 {
        return Ok(values.clone());
    }
    let default = default_array(ty, 1)?;
    if let Some(width) = ty.width() {
        let (mut bytes, default) = (number_bytes(values, width).to_vec(), number_bytes(&default, width));
        null_rows(values).for_each(|row| bytes[row * width..][..width].copy_from_slice(&default));
        return numbers(ty, bytes, None);
    }
    if let Some(strings) = values.as_binary_view_opt() {
        // A type of fixed length pads the empty string with zeros.
        let mut views = strings.views().to_vec();
        null_rows(values).for_each(|row| views[row] = 0);
        // SAFETY: each view is empty, or is one of a valid array with the same buffers.
        return Ok(Arc::new(unsafe {
            BinaryViewArray::new_unchecked(views.into(), strings.data_buffers().to_vec(), None)
        }));
    }
    let is_null = arrow::compute::is_null(values)?;
    Ok(arrow::compute::kernels::zip::zip(&is_null, &arrow::array::Scalar::new(default), &with_nulls(values, None))?)
}

fn null_rows(values: &ArrayRef) -> impl Iterator<Item = usize> {
    let are_null = values.nulls().map(|nulls| !nulls.inner());
    are_null.map_or_default(|are_null| are_null.set_indices().collect::<Vec<_>>()).into_iter()
}

fn low_cardinality(inner: &DataType, values: &ArrayRef, out: &mut Vec<u8>) -> Result<()> {
    // No entry may repeat, and the first is there already: NULL, or else the type's default.
    let first = Some(inner.default_value()).filter(|value| !value.is_null());
    let key = |value: Value| match value {
        Value::Null => None,
        // Values count the two zeros as equal, and a dictionary must not.
        Value::Float(number) => Some(Value::UInt(number.to_bits())),
        other => Some(other),
    };
    let (firsts, indexes) = match values.as_binary_view_opt() {
        // A short string is all in its view, which is quicker to hash and to compare.
        Some(strings)
            if inner.base() == &DataType::String && kernels::total_length(strings, MAX_INLINE_VIEW_LEN) == 0 =>
        {
            let views = strings.views().iter().enumerate().map(|(row, &view)| strings.is_valid(row).then_some(view));
            number_distinct(views, first.map(|_| 0))
        }
        Some(strings) => number_distinct(strings.iter(), first.as_ref().and_then(Value::as_bytes)),
        None => number_distinct((0..values.len()).map(|row| key(Value::from_array(values, row))), first.and_then(key)),
    };
    let width = [1, 2, 4].into_iter().find(|width| (firsts.len() as u64) < 1 << (8 * width)).unwrap_or(4usize);
    out.extend((DICTIONARY_FLAGS | u64::from(width.ilog2())).to_le_bytes());
    out.extend((firsts.len() as u64 + 1).to_le_bytes());
    column(inner.base(), &default_array(inner.base(), 1)?, out)?;
    column(inner.base(), &arrow::compute::take(values, &UInt32Array::from(firsts), None)?, out)?;
    out.extend((indexes.len() as u64).to_le_bytes());
    match width {
        1 => out.extend(indexes.iter().map(|&index| index as u8)),
        2 => out.extend(indexes.iter().flat_map(|&index| (index as u16).to_le_bytes())),
        _ => out.extend(indexes.iter().flat_map(|index| index.to_le_bytes())),
    }
    Ok(())
}

/// The first row of each distinct value, and each row's index among them. Index 0 is kept for NULL and `first`.
fn number_distinct<T: Hash + Eq>(values: impl Iterator<Item = Option<T>>, first: Option<T>) -> (Vec<u32>, Vec<u32>) {
    let (mut known, mut firsts) = (HashMap::from_iter(first.map(|first| (first, 0))), Vec::new());
    let mut index = |value, row| {
        *known.entry(value).or_insert_with(|| {
            firsts.push(row);
            firsts.len() as u32
        })
    };
    let indexes = values.zip(0..).map(|(value, row)| value.map_or(0, |value| index(value, row))).collect();
    (firsts, indexes)
}
