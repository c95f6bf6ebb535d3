//! Our columns in the Arrow types that other programs expect.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, NullArray, StructArray};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Int64Type};
use itertools::Itertools;
use pando_types::error;
use pando_types::{DataType, Field, MAX_DECIMAL_PRECISION, Result, TimeZone, Value};

use super::{EXTENSION, UNITS, UUID_EXTENSION, cast, relabelled, swapped_halves};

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
