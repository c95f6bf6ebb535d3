//! Other programs' Arrow columns as the nearest of our types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryViewArray, ListArray, UInt32Array};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField};
use pando_types::kernels::{VIEW_PADDING, strings_in};
use pando_types::{DataType, Field, MAX_DECIMAL_PRECISION, Result, TimeZone};
use pando_types::{default_array, fail, list_array, tuple_array, with_nulls};

use super::{EXTENSION, UNITS, UUID_EXTENSION, cast, relabelled, swapped_halves};

/// Arrow's own cast takes a branch on each string's length, which costs more than copying the text to pad it.
fn viewed(strings: &BinaryArray) -> Option<BinaryViewArray> {
    let (offsets, first) = (strings.value_offsets(), strings.value_offsets()[0]);
    let text = [&strings.value_data()[first as usize..offsets[strings.len()] as usize], &[0; VIEW_PADDING]].concat();
    strings_in(text.into(), offsets.array_windows().map(|[start, end]| ((start - first) as u32, (end - start) as u32)))
}

/// `wanted` tells whether 16 bytes are a UUID, where the field doesn't.
pub fn import(field: &ArrowField, values: &ArrayRef, wanted: Option<&DataType>) -> Result<(DataType, ArrayRef)> {
    use DataType as T;
    let simple = |ty: DataType| cast(values, &ty.to_arrow()).map(|values| (ty, values));
    let (ty, held) = match *values.data_type() {
        Arrow::Null => return Ok((T::Nothing.nullable(), default_array(&T::Nothing.nullable(), values.len())?)),
        Arrow::Dictionary(_, ref plain) => return import(field, &cast(values, plain)?, wanted),
        Arrow::Boolean => simple(T::Bool)?,
        ref number if number.is_integer() => {
            simple(T::integer(number.is_signed_integer(), number.primitive_width().unwrap_or(8)))?
        }
        Arrow::Float16 | Arrow::Float32 => simple(T::Float32)?,
        Arrow::Float64 => simple(T::Float64)?,
        Arrow::Date32 => simple(T::Date32)?,
        Arrow::Date64 => simple(T::DateTime64 { scale: 3, zone: Some(TimeZone::UTC) })?,
        Arrow::Timestamp(unit, ref zone) => {
            let scale = 3 * UNITS.iter().position(|known| *known == unit).unwrap_or(0) as u8;
            simple(T::DateTime64 {
                scale,
                zone: Some(zone.as_ref().and_then(|zone| zone.parse().ok()).unwrap_or(TimeZone::UTC)),
            })?
        }
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale)
            if (1..=MAX_DECIMAL_PRECISION).contains(&precision) && (0..=precision as i8).contains(&scale) =>
        {
            let ty = T::Decimal { precision, scale: scale as u8 };
            let wide = cast(values, &Arrow::Decimal128(MAX_DECIMAL_PRECISION, scale))?;
            (ty.clone(), cast(&relabelled(&wide, Arrow::Decimal128(MAX_DECIMAL_PRECISION, 0))?, &ty.to_arrow())?)
        }
        Arrow::Utf8View => (T::String, Arc::new(values.as_string_view().clone().to_binary_view()) as ArrayRef),
        Arrow::Binary if let Some(strings) = viewed(values.as_binary()) => (T::String, Arc::new(strings) as ArrayRef),
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView => simple(T::String)?,
        Arrow::FixedSizeBinary(size @ 1..) => {
            let is_uuid = wanted.map(T::base) == Some(&T::Uuid)
                || field.metadata().get(EXTENSION).is_some_and(|name| name == UUID_EXTENSION);
            let zeros = vec![0; size as usize];
            let all = values.as_fixed_size_binary().iter().map(|bytes| bytes.unwrap_or(&zeros));
            let bytes: ArrayRef = Arc::new(BinaryViewArray::from_iter_values(all));
            if is_uuid && size == 16 {
                (T::Uuid, swapped_halves(&bytes))
            } else {
                (T::FixedString(size as usize), bytes)
            }
        }
        Arrow::List(ref member)
        | Arrow::LargeList(ref member)
        | Arrow::FixedSizeList(ref member, _)
        | Arrow::Map(ref member, _) => {
            let lists = match values.as_map_opt() {
                Some(maps) => ListArray::try_new(
                    member.clone(),
                    maps.offsets().clone(),
                    Arc::new(maps.entries().clone()),
                    maps.nulls().cloned(),
                )?,
                None => cast(values, &Arrow::List(member.clone()))?.as_list().clone(),
            };
            // Taking every row leaves nothing under a NULL, which then reads as an empty array.
            let lists: ArrayRef = match lists.null_count() {
                0 => Arc::new(lists),
                _ => arrow::compute::take(&lists, &UInt32Array::from_iter_values(0..lists.len() as u32), None)?,
            };
            let (member, members) =
                import(member, lists.as_list::<i32>().values(), wanted.and_then(T::element).as_ref())?;
            let ty = match &member {
                T::Tuple(pair)
                    if values.as_map_opt().is_some()
                        && let [key, value] = &pair[..] =>
                {
                    T::Map(Box::new(key.ty.base().clone()), Box::new(value.ty.clone()))
                }
                _ => T::array(member),
            };
            return Ok((ty, list_array(lists.as_list::<i32>().offsets().clone(), members)?));
        }
        Arrow::Struct(ref fields) => {
            let (mut elements, mut columns) = (Vec::new(), Vec::new());
            let wanted = if let Some(T::Tuple(wanted)) = wanted.map(T::base) { wanted.as_slice() } else { &[] };
            for (place, (field, column)) in fields.iter().zip(values.as_struct().columns()).enumerate() {
                // A struct that is NULL reads as a tuple of NULLs, or of defaults.
                let (ty, column) = import(field, column, wanted.get(place).map(|element| &element.ty))?;
                let sources: Vec<_> =
                    (0..values.len()).map(|row| if values.is_null(row) { (1, 0) } else { (0, row) }).collect();
                columns.push(arrow::compute::interleave(&[&column, &default_array(&ty, 1)?], &sources)?);
                elements.push(Field::new(field.name(), ty));
            }
            return Ok((T::Tuple(elements), tuple_array(columns, values.len())?));
        }
        ref other => fail!(UNKNOWN_TYPE, "Column {} has the Arrow type {other}, which is not supported", field.name()),
    };
    Ok((
        ty.nullable_if(field.is_nullable()),
        with_nulls(&held, values.nulls().filter(|_| field.is_nullable()).cloned()),
    ))
}
