//! Columns as other programs hold them in Arrow and Parquet, where the Arrow type carries the meaning.

pub mod parquet;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, FixedSizeBinaryArray, ListArray, MapArray, NullArray, RecordBatch,
    StructArray, UInt32Array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Int64Type, TimeUnit};
use itertools::Itertools;
use pando_types::{DataType, Field, MAX_DECIMAL_PRECISION, Result, TimeZone, Value};
use pando_types::{default_array, error, fail, list_array, text, tuple_array, with_nulls};

const EXTENSION: &str = "ARROW:extension:name";
const UUID_EXTENSION: &str = "arrow.uuid";
const UNITS: [TimeUnit; 4] = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

pub trait WriteBatches: Send {
    /// Takes a batch, or `None` after the last, and gives the buffer that holds what is ready to send.
    fn put(&mut self, batch: Option<&RecordBatch>) -> Result<&mut Vec<u8>>;
}

pub fn unreadable(cause: impl std::fmt::Display) -> pando_types::Error {
    error!(INCORRECT_DATA, "The input is damaged, or in another format: {cause}")
}

/// Arrow's own cast, which here fails instead of making NULLs.
fn cast(array: &dyn Array, to: &Arrow) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &strict).map_err(|cause| error!(CANNOT_CONVERT_TYPE, "{cause}"))
}

/// The same numbers under another type of their width.
fn relabelled(array: &dyn Array, to: Arrow) -> Result<ArrayRef> {
    Ok(arrow::array::make_array(array.to_data().into_builder().data_type(to).build()?))
}

/// Turns UUIDs as they are held into UUIDs as they are written, and back.
fn swapped_halves(uuids: &ArrayRef) -> ArrayRef {
    let swapped = uuids.as_binary_view().iter().map(|uuid| Some(text::swap_uuid_halves(*uuid?.as_array()?)));
    Arc::new(BinaryViewArray::from_iter(swapped))
}

#[derive(Clone, Copy)]
pub struct Export {
    /// Parquet has no seconds, and names an enum's values where Arrow numbers them.
    pub for_parquet: bool,
    pub strings_as_text: bool,
    pub zone: TimeZone,
}

impl Export {
    pub fn column(self, Field { name, ty }: &Field, values: &ArrayRef) -> Result<(Arc<ArrowField>, ArrayRef)> {
        let values = self.values(ty, values).map_err(|error| error.context(format!("Column {name}")))?;
        let field = ArrowField::new(name, values.data_type().clone(), ty.is_nullable() || *ty == DataType::Nothing);
        let extension = (*ty.base() == DataType::Uuid).then(|| (EXTENSION.to_owned(), UUID_EXTENSION.to_owned()));
        Ok((Arc::new(field.with_metadata(extension.into_iter().collect())), values))
    }

    fn values(self, ty: &DataType, values: &ArrayRef) -> Result<ArrayRef> {
        use DataType as T;
        let fixed = |values: &ArrayRef, size: usize| -> Result<ArrayRef> {
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                values.as_binary_view().iter(),
                size as i32,
            )?))
        };
        match ty.base() {
            T::Nothing => Ok(Arc::new(NullArray::new(values.len()))),
            T::Bool => cast(values, &Arrow::Boolean),
            T::Date | T::Date32 => relabelled(&cast(values, &Arrow::Int32)?, Arrow::Date32),
            T::DateTime(_) if !self.for_parquet => Ok(values.clone()),
            T::DateTime(_) | T::DateTime64 { .. } => {
                let thousands = ty.scale().div_ceil(3).max(self.for_parquet.into());
                let factor = arrow::array::Int64Array::new_scalar(10i64.pow((3 * thousands - ty.scale()).into()));
                let ticks = arrow::compute::kernels::numeric::mul(&cast(values, &Arrow::Int64)?, &factor);
                let ticks = ticks
                    .map_err(|_| error!(DECIMAL_OVERFLOW, "A time is out of the range of the format's timestamps"))?;
                let zone = ty.zone().unwrap_or(self.zone).name().into();
                relabelled(
                    ticks.as_primitive::<Int64Type>(),
                    Arrow::Timestamp(UNITS[usize::from(thousands)], Some(zone)),
                )
            }
            T::Decimal { precision, scale } => relabelled(
                &cast(values, &Arrow::Decimal128(MAX_DECIMAL_PRECISION, 0))?,
                Arrow::Decimal128(*precision, *scale as i8),
            ),
            T::Enum8(members) | T::Enum16(members) if self.for_parquet => {
                let name = |number: Value| {
                    members.iter().find(|(_, own)| Some((*own).into()) == number.as_i64()).map(|(name, _)| name)
                };
                Ok(Arc::new(arrow::array::StringArray::from_iter(Value::all_of(values).into_iter().map(name))))
            }
            T::String if self.strings_as_text => cast(&cast(values, &Arrow::Binary)?, &Arrow::Utf8).map_err(|_| {
                let format = if self.for_parquet { "parquet" } else { "arrow" };
                error!(
                    INCORRECT_DATA,
                    "A string is not UTF-8. To write bytes, set output_format_{format}_string_as_string=0"
                )
            }),
            T::String | T::AggregateFunction { .. } => cast(values, &Arrow::Binary),
            T::FixedString(size) => fixed(values, *size),
            T::IPv6 => fixed(values, 16),
            T::Uuid => fixed(&swapped_halves(values), 16),
            T::Array(element) => {
                let lists = values.as_list::<i32>();
                let (field, members) = self.column(&Field::new("item", (**element).clone()), lists.values())?;
                Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), members, None)?))
            }
            T::Map(key, value) => {
                let (lists, pair) = (
                    values.as_list::<i32>(),
                    vec![Field::new("key", (**key).clone()), Field::new("value", (**value).clone())],
                );
                let (field, pairs) = self.column(&Field::new("entries", T::Tuple(pair)), lists.values())?;
                Ok(Arc::new(MapArray::try_new(field, lists.offsets().clone(), pairs.as_struct().clone(), None, false)?))
            }
            T::Tuple(elements) => {
                let element = |((element, values), place): ((&Field, _), u32)| {
                    let name = if element.name.is_empty() { place.to_string() } else { element.name.clone() };
                    self.column(&Field::new(name, element.ty.clone()), values)
                };
                let (fields, columns): (Vec<_>, _) = elements
                    .iter()
                    .zip(values.as_struct().columns())
                    .zip(1..)
                    .map(element)
                    .process_results(|all| all.unzip())?;
                Ok(Arc::new(StructArray::try_new_with_length(
                    fields.into(),
                    columns,
                    values.nulls().cloned(),
                    values.len(),
                )?))
            }
            _ => Ok(values.clone()),
        }
    }
}

/// A foreign column as the nearest of our types. `wanted` tells whether 16 bytes are a UUID, where the field doesn't.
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
