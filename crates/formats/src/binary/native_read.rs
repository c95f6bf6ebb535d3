//! Reads Native blocks.

use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, UInt64Array, make_view, new_empty_array};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Int16Type, UInt16Type, UInt64Type};
use itertools::Itertools;
use pando_types::{DataType, Field, Result, fail, list_array, tuple_array, with_nulls};

use super::{
    REVISION_WITH_SERIALIZATION_KIND, ReadExt, checked_length, dictionaries_in, fixed_length, flip_if_uuid, numbers,
};
use crate::{InputBlock, InputColumn, Limits};

/// The flags of a `LowCardinality` column.
const SHARED_DICTIONARY: u64 = 0x100;
const OWN_DICTIONARY: u64 = 0x200;

pub fn block(input: &mut dyn BufRead, revision: u64, limits: &Limits) -> Result<InputBlock> {
    let mut input = input.take(limits.block_bytes as u64);
    columns(&mut input, revision, limits)
        .map_err(|error| if input.limit() == 0 { limits.block_is_too_large() } else { error })
}

fn columns(input: &mut dyn BufRead, revision: u64, limits: &Limits) -> Result<InputBlock> {
    if revision > 0 {
        skip_block_info(input)?;
    }
    let (count, rows) = (input.length()?, input.length()?);
    let mut next_column = || -> Result<InputColumn> {
        let (name, ty) = (input.string()?, input.string()?.parse::<DataType>()?);
        if revision >= REVISION_WITH_SERIALIZATION_KIND && input.byte()? != 0 {
            fail!(NOT_IMPLEMENTED, "Column {name} is sent in a custom serialization, which is not supported");
        }
        let values = whole_column(input, &ty, rows, limits).map_err(|error| error.context(format!("Column {name}")))?;
        Ok(InputColumn { field: Field::new(name, ty), values, omitted: None })
    };
    let columns = std::iter::repeat_with(&mut next_column).take(count).collect::<Result<Vec<_>>>()?;
    if columns.is_empty() && rows > 0 {
        fail!(INCORRECT_DATA, "A Native block has {rows} rows but no columns");
    }
    Ok(InputBlock { rows, columns })
}

fn skip_block_info(input: &mut dyn BufRead) -> Result<()> {
    loop {
        match input.varint()? {
            0 => return Ok(()),
            1 => drop(input.byte()?),
            2 => drop(input.array::<4>()?),
            field => fail!(INCORRECT_DATA, "A block's header has the unknown field {field}"),
        }
    }
}

fn whole_column(input: &mut dyn BufRead, ty: &DataType, rows: usize, limits: &Limits) -> Result<ArrayRef> {
    for _ in 0..if rows > 0 { dictionaries_in(ty) } else { 0 } {
        if input.u64()? != 1 {
            fail!(INCORRECT_DATA, "A LowCardinality column has an unknown version");
        }
    }
    let values = column(input, ty, rows, limits)?;
    check_enums(ty, &values)?;
    Ok(values)
}

fn column(input: &mut dyn BufRead, ty: &DataType, rows: usize, limits: &Limits) -> Result<ArrayRef> {
    if rows == 0 {
        return Ok(new_empty_array(&ty.to_arrow()));
    }
    // A row of one byte, such as an empty string or an index into a dictionary, can take 16 once it is read.
    if rows * ty.width().unwrap_or(size_of::<u128>()) > limits.block_bytes {
        return Err(limits.block_is_too_large());
    }
    match ty {
        DataType::SimpleAggregateFunction { inner, .. } => column(input, inner, rows, limits),
        DataType::LowCardinality(inner) => low_cardinality(input, inner, rows, limits),
        DataType::Nullable(inner) => {
            let nulls: NullBuffer = input.exactly(rows)?.iter().map(|&is_null| is_null == 0).collect();
            Ok(with_nulls(&column(input, inner, rows, limits)?, Some(nulls).filter(|nulls| nulls.null_count() > 0)))
        }
        DataType::Tuple(elements) => {
            if elements.is_empty() {
                input.exactly(rows)?;
            }
            tuple_array(elements.iter().map(|element| column(input, &element.ty, rows, limits)).try_collect()?, rows)
        }
        DataType::BFloat16 => {
            let bits = column(input, &DataType::UInt16, rows, limits)?;
            Ok(Arc::new(bits.as_primitive::<UInt16Type>().unary::<_, Float32Type>(pando_types::from_bfloat16)))
        }
        _ if let Some(element) = ty.element() => {
            let ends = column(input, &DataType::UInt64, rows, limits)?;
            let ends = ends.as_primitive::<UInt64Type>().values();
            if !ends.is_sorted() {
                fail!(INCORRECT_DATA, "The offsets of an array column go backwards");
            }
            let items = column(input, &element, checked_length(ends[rows - 1])?, limits)?;
            list_array(OffsetBuffer::new([0].into_iter().chain(ends.iter().map(|&end| end as i32)).collect()), items)
        }
        _ if let Some(width) = ty.width() => numbers(ty, input.exactly(rows * width)?, None),
        _ if let Some(length) = fixed_length(ty) => {
            let mut bytes = input.exactly(checked_length((rows as u64).saturating_mul(length as u64))?)?;
            flip_if_uuid(ty, &mut bytes);
            let views =
                (0..rows).map(|row| make_view(&bytes[row * length..][..length], 0, (row * length) as u32)).collect();
            Ok(Arc::new(BinaryViewArray::try_new(views, [bytes.into()], None)?))
        }
        _ => strings(input, rows, limits),
    }
}

/// Views point into one copy of the bytes as they arrived, lengths and all, so no string is copied on its own.
fn strings(input: &mut dyn BufRead, rows: usize, limits: &Limits) -> Result<ArrayRef> {
    let (mut views, mut buffers) = (Vec::with_capacity(rows.min(1 << 17)), Vec::<Buffer>::new());
    while views.len() < rows {
        let available = input.fill_buf()?;
        let available = &available[..available.len().min(i32::MAX as usize)];
        let (mut at, mut is_referenced) = (0, false);
        while views.len() < rows
            && let Some(head) = available[at..].first_chunk::<14>()
            && head[0] & head[1] < 0x80
        {
            let is_long = head[0] >= 0x80;
            let length = if is_long { usize::from(head[0] & 0x7f) | usize::from(head[1]) << 7 } else { head[0].into() };
            let start = at + 1 + usize::from(is_long);
            if start + length > available.len() || length > limits.value_bytes {
                break;
            }
            let mut first = [0; 16];
            first[..12].copy_from_slice(&available[start..start + 12]);
            let first = u128::from_le_bytes(first);
            let inline = first & ((1 << (8 * length.min(12))) - 1);
            let reference = first & u128::from(u32::MAX) | (buffers.len() as u128) << 32 | (start as u128) << 64;
            views.push((if length <= 12 { inline } else { reference }) << 32 | length as u128);
            (at, is_referenced) = (start + length, is_referenced | (length > 12));
        }
        buffers.extend(is_referenced.then(|| available[..at].into()));
        input.consume(at);
        // The loop above leaves a very long string, and one that has not wholly arrived.
        if views.len() < rows {
            let length = input.length()?;
            if length > limits.value_bytes {
                return Err(limits.value_is_too_large());
            }
            let bytes = input.exactly(length)?;
            views.push(make_view(&bytes, buffers.len() as u32, 0));
            buffers.extend((bytes.len() > 12).then(|| bytes.into()));
        }
    }
    // SAFETY: a long view names the buffer that was pushed after it, and lies within it; a short one is padded with zeros.
    Ok(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) }))
}

fn low_cardinality(input: &mut dyn BufRead, inner: &DataType, rows: usize, limits: &Limits) -> Result<ArrayRef> {
    let flags = input.u64()?;
    if flags & SHARED_DICTIONARY != 0 || flags & OWN_DICTIONARY == 0 || flags & 0xff > 3 {
        fail!(INCORRECT_DATA, "A LowCardinality column has the unsupported flags {flags:#x}");
    }
    let size = checked_length(input.u64()?)?;
    let mut dictionary = column(input, inner.base(), size, limits)?;
    if inner.is_nullable() {
        dictionary = with_nulls(&dictionary, Some((0..size).map(|index| index > 0).collect()));
    }
    if input.u64()? != rows as u64 {
        fail!(INCORRECT_DATA, "A LowCardinality column has the wrong number of rows");
    }
    let indexes = column(input, &DataType::integer(false, 1 << (flags & 0xff)), rows, limits)?;
    let indexes = arrow::compute::cast(&indexes, &ArrowType::UInt64)?;
    let indexes: &UInt64Array = indexes.as_primitive();
    if arrow::compute::max(indexes).is_some_and(|index| index >= size as u64) {
        fail!(INCORRECT_DATA, "A LowCardinality column points beyond its dictionary");
    }
    Ok(arrow::compute::take(&dictionary, indexes, None)?)
}

/// Binary input can hold numbers that an enum has no name for.
pub fn check_enums(ty: &DataType, values: &ArrayRef) -> Result<()> {
    match ty.base() {
        DataType::Enum8(members) | DataType::Enum16(members) => {
            let numbers = arrow::compute::cast(values, &ArrowType::Int16)?;
            let is_unknown = |number: &i16| members.binary_search_by_key(number, |member| member.1).is_err();
            match numbers.as_primitive::<Int16Type>().iter().flatten().find(is_unknown) {
                Some(number) => fail!(UNKNOWN_ELEMENT_OF_ENUM, "{ty} has no member numbered {number}"),
                None => Ok(()),
            }
        }
        DataType::Tuple(elements) => elements
            .iter()
            .zip(values.as_struct().columns())
            .try_for_each(|(element, values)| check_enums(&element.ty, values)),
        _ => ty.element().map_or(Ok(()), |element| check_enums(&element, values.as_list::<i32>().values())),
    }
}
