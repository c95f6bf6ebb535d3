//! One value, outside any array.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, PrimitiveArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as Arrow, *};

use crate::{DataType, Result, error, fail, list_array, tuple_array};

/// A value as Arrow holds it: a date is its day number, a decimal its unscaled digits, a map an array of pairs.
///
/// Values are totally ordered as ClickHouse sorts them: numbers by size whatever their variant, then NaN, then NULL.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Value {
    Null,
    UInt(u64),
    Int(i64),
    Int128(i128),
    Float(f64),
    Bytes(Vec<u8>),
    Array(Vec<Value>),
    Tuple(Vec<Value>),
}

impl Value {
    pub fn from_array(array: &dyn Array, row: usize) -> Self {
        macro_rules! number {
            ($variant:ident, $arrow:ty) => {
                Self::$variant(array.as_primitive::<$arrow>().value(row).into())
            };
        }
        match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            Arrow::Boolean => Self::UInt(array.as_boolean().value(row).into()),
            Arrow::UInt8 => number!(UInt, UInt8Type),
            Arrow::UInt16 => number!(UInt, UInt16Type),
            Arrow::UInt32 => number!(UInt, UInt32Type),
            Arrow::UInt64 => number!(UInt, UInt64Type),
            Arrow::Int8 => number!(Int, Int8Type),
            Arrow::Int16 => number!(Int, Int16Type),
            Arrow::Int32 => number!(Int, Int32Type),
            Arrow::Int64 => number!(Int, Int64Type),
            Arrow::Decimal128(..) => number!(Int128, Decimal128Type),
            Arrow::Float32 => number!(Float, Float32Type),
            Arrow::Float64 => number!(Float, Float64Type),
            Arrow::BinaryView => Self::Bytes(array.as_binary_view().value(row).to_vec()),
            Arrow::List(_) => Self::Array(Self::all_of(&array.as_list::<i32>().value(row))),
            Arrow::Struct(_) => {
                Self::Tuple(array.as_struct().columns().iter().map(|c| Self::from_array(c, row)).collect())
            }
            other => unreachable!("no type has the Arrow form {other}"),
        }
    }

    pub fn all_of(array: &dyn Array) -> Vec<Self> {
        (0..array.len()).map(|row| Self::from_array(array, row)).collect()
    }

    /// The values as a column of type `ty`. One that doesn't fit the type's Arrow form is an error.
    pub fn to_array(ty: &DataType, values: &[Self]) -> Result<ArrayRef> {
        if !ty.is_nullable() && values.iter().any(Self::is_null) {
            fail!(CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN, "Cannot put NULL in a column of type {ty}");
        }
        build(&ty.to_arrow(), &values.iter().collect::<Vec<_>>()).map_err(|error| error.context(format!("Type {ty}")))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_i128(&self) -> Option<i128> {
        match *self {
            Self::UInt(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::Int128(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_u64(&self) -> Option<u64> {
        self.as_i128()?.try_into().ok()
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.as_i128()?.try_into().ok()
    }

    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Float(number) => Some(number),
            _ => self.as_i128().map(|number| number as f64),
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// The members of an array or a tuple.
    pub fn as_slice(&self) -> Option<&[Self]> {
        match self {
            Self::Array(members) | Self::Tuple(members) => Some(members),
            _ => None,
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Float(number) if number.is_nan() => 1,
            Self::UInt(_) | Self::Int(_) | Self::Int128(_) | Self::Float(_) => 0,
            Self::Bytes(_) => 2,
            Self::Array(_) | Self::Tuple(_) => 3,
            Self::Null => 4,
        }
    }
}

fn build(arrow: &Arrow, values: &[&Value]) -> Result<ArrayRef> {
    fn each<'a, T>(values: &[&'a Value], get: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<Option<T>>> {
        let one = |value: &&'a Value| match value {
            Value::Null => Ok(None),
            _ => get(value).map(Some).ok_or_else(|| error!(TYPE_MISMATCH, "{value:?} does not fit")),
        };
        values.iter().map(one).collect()
    }
    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(arrow: &Arrow, values: &[&Value]) -> Result<ArrayRef> {
        let numbers = each(values, |value| T::Native::try_from(value.as_i128()?).ok())?;
        Ok(Arc::new(PrimitiveArray::<T>::from_iter(numbers).with_data_type(arrow.clone())))
    }
    match arrow {
        Arrow::UInt8 => integers::<UInt8Type>(arrow, values),
        Arrow::UInt16 => integers::<UInt16Type>(arrow, values),
        Arrow::UInt32 => integers::<UInt32Type>(arrow, values),
        Arrow::UInt64 => integers::<UInt64Type>(arrow, values),
        Arrow::Int8 => integers::<Int8Type>(arrow, values),
        Arrow::Int16 => integers::<Int16Type>(arrow, values),
        Arrow::Int32 => integers::<Int32Type>(arrow, values),
        Arrow::Int64 => integers::<Int64Type>(arrow, values),
        Arrow::Decimal128(..) => integers::<Decimal128Type>(arrow, values),
        Arrow::Float32 => {
            Ok(Arc::new(PrimitiveArray::<Float32Type>::from(each(values, |v| Some(v.as_f64()? as f32))?)))
        }
        Arrow::Float64 => Ok(Arc::new(PrimitiveArray::<Float64Type>::from(each(values, Value::as_f64)?))),
        Arrow::BinaryView => Ok(Arc::new(BinaryViewArray::from(each(values, Value::as_bytes)?))),
        Arrow::List(element) => {
            let lists: Vec<_> = each(values, Value::as_slice)?.into_iter().map(Option::unwrap_or_default).collect();
            let members = build(element.data_type(), &lists.iter().copied().flatten().collect::<Vec<_>>())?;
            list_array(OffsetBuffer::from_lengths(lists.iter().map(|list| list.len())), members)
        }
        Arrow::Struct(elements) => {
            let rows = each(values, |value| value.as_slice().filter(|members| members.len() == elements.len()))?;
            let column = |(index, element): (usize, &FieldRef)| {
                let members: Vec<_> = rows.iter().map(|row| row.map_or(&Value::Null, |row| &row[index])).collect();
                build(element.data_type(), &members)
            };
            let tuples = tuple_array(elements.iter().enumerate().map(column).collect::<Result<_>>()?, values.len())?;
            Ok(crate::with_nulls(&tuples, rows.contains(&None).then(|| rows.iter().map(Option::is_some).collect())))
        }
        other => unreachable!("no type has the Arrow form {other}"),
    }
}

/// Exact, where converting either side to the other's type would round.
fn compare_integer_to_float(integer: i128, float: f64) -> Ordering {
    integer.cmp(&(float as i128)).then(0.0.partial_cmp(&float.fract()).unwrap_or(Ordering::Equal))
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank()).then_with(|| match (self, other) {
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).unwrap_or(Ordering::Equal),
            (a, Self::Float(b)) => compare_integer_to_float(a.as_i128().unwrap_or_default(), *b),
            (Self::Float(a), b) => compare_integer_to_float(b.as_i128().unwrap_or_default(), *a).reverse(),
            (a, b) => a.as_i128().cmp(&b.as_i128()).then_with(|| a.as_slice().cmp(&b.as_slice())),
        })
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bytes(bytes) => bytes.hash(state),
            Self::Array(members) | Self::Tuple(members) => members.hash(state),
            Self::Float(number) if number.fract() == 0.0 => Some(*number as i128).hash(state),
            Self::Float(number) if !number.is_nan() => number.to_bits().hash(state),
            other => other.as_i128().hash(state),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => UInt, u8 => UInt, u16 => UInt, u32 => UInt, u64 => UInt, i8 => Int, i16 => Int, i32 => Int, i64 => Int);
value_from!(i128 => Int128, f32 => Float, f64 => Float, &str => Bytes, String => Bytes, &[u8] => Bytes);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
