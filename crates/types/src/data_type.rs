//! The types, and the Arrow form of each.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField};

use crate::{TimeZone, Value};

pub const MAX_DECIMAL_PRECISION: u8 = 38;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    /// The type of no value: `NULL` is `Nullable(Nothing)` and `[]` is `Array(Nothing)`.
    Nothing,
    Bool,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Int8,
    Int16,
    Int32,
    Int64,
    /// Held as a `Float32` whose lower 16 bits are zero.
    BFloat16,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    FixedString(usize),
    /// Days since 1970.
    Date,
    Date32,
    /// Seconds since 1970. Without a zone, values are shown in the server's.
    DateTime(Option<TimeZone>),
    /// Ticks of 10^-`scale` seconds since 1970.
    DateTime64 {
        scale: u8,
        zone: Option<TimeZone>,
    },
    Interval(IntervalUnit),
    /// Held with its halves swapped, which makes byte order equal ClickHouse's sort order.
    Uuid,
    IPv4,
    IPv6,
    Enum8(EnumValues),
    Enum16(EnumValues),
    Array(Box<DataType>),
    /// The elements of an unnamed tuple have empty names.
    Tuple(Vec<Field>),
    Map(Box<DataType>, Box<DataType>),
    Nullable(Box<DataType>),
    LowCardinality(Box<DataType>),
    /// `parameters` are SQL literals, as in `quantiles(0.5, 0.9)`.
    AggregateFunction {
        function: String,
        parameters: Vec<String>,
        arguments: Vec<DataType>,
    },
    SimpleAggregateFunction {
        function: String,
        inner: Box<DataType>,
    },
}

/// An enum's names and numbers, in order of number.
pub type EnumValues = Arc<[(String, i16)]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum IntervalUnit {
    Nanosecond,
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl IntervalUnit {
    pub const ALL: [Self; 11] = {
        use IntervalUnit::*;
        [Nanosecond, Microsecond, Millisecond, Second, Minute, Hour, Day, Week, Month, Quarter, Year]
    };

    /// Takes `day`, `DAY` or `days`.
    pub fn named(name: &str) -> Option<Self> {
        let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
        Self::ALL.into_iter().find(|unit| format!("{unit:?}").eq_ignore_ascii_case(singular))
    }
}

/// A named column, or an element of a tuple.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: DataType,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: DataType) -> Self {
        Self { name: name.into(), ty }
    }
}

impl DataType {
    pub fn array(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub fn tuple(elements: impl IntoIterator<Item = Self>) -> Self {
        Self::Tuple(elements.into_iter().map(|ty| Field::new("", ty)).collect())
    }

    pub fn integer(signed: bool, bytes: usize) -> Self {
        match (signed, bytes) {
            (false, 1) => Self::UInt8,
            (false, 2) => Self::UInt16,
            (false, 4) => Self::UInt32,
            (false, _) => Self::UInt64,
            (true, 1) => Self::Int8,
            (true, 2) => Self::Int16,
            (true, 4) => Self::Int32,
            (true, _) => Self::Int64,
        }
    }

    /// This type with NULL added, if it can hold one.
    pub fn nullable(&self) -> Self {
        match self.plain() {
            _ if !self.can_be_nullable() => self.clone(),
            Self::Nullable(_) => self.clone(),
            plain if self.is_low_cardinality() => Self::LowCardinality(Box::new(plain.nullable())),
            plain => Self::Nullable(Box::new(plain.clone())),
        }
    }

    pub fn nullable_if(&self, wanted: bool) -> Self {
        if wanted { self.nullable() } else { self.clone() }
    }

    pub fn can_be_nullable(&self) -> bool {
        self.is_scalar() || matches!(self.base(), Self::Tuple(_))
    }

    /// Whether its values have no members.
    pub fn is_scalar(&self) -> bool {
        !matches!(self.base(), Self::Array(_) | Self::Tuple(_) | Self::Map(..) | Self::AggregateFunction { .. })
    }

    /// Whether `test` holds for this type, or for a member's at any depth.
    pub fn holds(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self.base() {
                Self::Tuple(elements) => elements.iter().any(|element| element.ty.holds(test)),
                other => other.element().is_some_and(|element| element.holds(test)),
            }
    }

    /// Without the wrappers that change only the name: `LowCardinality` and `SimpleAggregateFunction`.
    pub fn plain(&self) -> &Self {
        match self {
            Self::LowCardinality(inner) | Self::SimpleAggregateFunction { inner, .. } => inner.plain(),
            other => other,
        }
    }

    /// [`Self::plain`], at every depth.
    pub fn without_low_cardinality(&self) -> Self {
        let inner = |ty: &Self| Box::new(ty.without_low_cardinality());
        match self.plain() {
            Self::Array(element) => Self::Array(inner(element)),
            Self::Map(key, value) => Self::Map(inner(key), inner(value)),
            Self::Tuple(elements) => {
                Self::Tuple(elements.iter().map(|one| Field::new(&one.name, *inner(&one.ty))).collect())
            }
            other => other.clone(),
        }
    }

    /// [`Self::plain`], and without `Nullable`.
    pub fn base(&self) -> &Self {
        match self.plain() {
            Self::Nullable(inner) => inner.plain(),
            other => other,
        }
    }

    pub fn is_nullable(&self) -> bool {
        matches!(self.plain(), Self::Nullable(_))
    }

    pub fn is_low_cardinality(&self) -> bool {
        matches!(self, Self::LowCardinality(_))
    }

    /// Like the other `is_` tests below, this looks through wrappers. `Bool` counts, as in ClickHouse.
    pub fn is_unsigned(&self) -> bool {
        matches!(self.base(), Self::Bool | Self::UInt8 | Self::UInt16 | Self::UInt32 | Self::UInt64)
    }

    pub fn is_signed(&self) -> bool {
        matches!(self.base(), Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub fn is_integer(&self) -> bool {
        self.is_unsigned() || self.is_signed()
    }

    pub fn is_float(&self) -> bool {
        matches!(self.base(), Self::BFloat16 | Self::Float32 | Self::Float64)
    }

    /// Whether its values can be taken as true or false.
    pub fn is_condition(&self) -> bool {
        self.is_integer() || self.is_float() || *self.base() == Self::Nothing
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self.base(), Self::Decimal { .. })
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || self.is_decimal()
    }

    pub fn is_string(&self) -> bool {
        matches!(self.base(), Self::String | Self::FixedString(_))
    }

    pub fn is_date(&self) -> bool {
        matches!(self.base(), Self::Date | Self::Date32)
    }

    pub fn is_time(&self) -> bool {
        matches!(self.base(), Self::DateTime(_) | Self::DateTime64 { .. })
    }

    pub fn is_date_or_time(&self) -> bool {
        self.is_date() || self.is_time()
    }

    pub fn enum_values(&self) -> Option<&EnumValues> {
        match self.base() {
            Self::Enum8(values) | Self::Enum16(values) => Some(values),
            _ => None,
        }
    }

    /// Digits after the point of a `Decimal` or `DateTime64`; 0 for the rest.
    pub fn scale(&self) -> u8 {
        match self.base() {
            Self::Decimal { scale, .. } | Self::DateTime64 { scale, .. } => *scale,
            _ => 0,
        }
    }

    /// The zone that the type names, if it names one.
    pub fn zone(&self) -> Option<TimeZone> {
        match self.base() {
            Self::DateTime(zone) | Self::DateTime64 { zone, .. } => *zone,
            _ => None,
        }
    }

    /// A time type in another zone. Other types stay as they are.
    pub fn in_zone(&self, zone: Option<TimeZone>) -> Self {
        match *self {
            Self::DateTime(_) => Self::DateTime(zone),
            Self::DateTime64 { scale, .. } => Self::DateTime64 { scale, zone },
            _ => self.clone(),
        }
    }

    /// The element of an `Array`, or the key and value of a `Map` as a tuple.
    pub fn element(&self) -> Option<Self> {
        match self.base() {
            Self::Array(element) => Some((**element).clone()),
            Self::Map(key, value) => Some(Self::tuple([(**key).clone(), (**value).clone()])),
            _ => None,
        }
    }

    /// Bytes per value, for the types that Arrow holds as numbers.
    pub fn width(&self) -> Option<usize> {
        self.to_arrow().primitive_width()
    }

    pub fn to_arrow(&self) -> Arrow {
        match self {
            Self::Nothing | Self::Bool | Self::UInt8 => Arrow::UInt8,
            Self::UInt16 | Self::Date => Arrow::UInt16,
            Self::UInt32 | Self::DateTime(_) | Self::IPv4 => Arrow::UInt32,
            Self::UInt64 => Arrow::UInt64,
            Self::Int8 | Self::Enum8(_) => Arrow::Int8,
            Self::Int16 | Self::Enum16(_) => Arrow::Int16,
            Self::Int32 | Self::Date32 | Self::Decimal { precision: ..=9, .. } => Arrow::Int32,
            Self::Int64 | Self::DateTime64 { .. } | Self::Interval(_) | Self::Decimal { precision: ..=18, .. } => {
                Arrow::Int64
            }
            Self::Decimal { .. } => Arrow::Decimal128(MAX_DECIMAL_PRECISION, 0),
            Self::BFloat16 | Self::Float32 => Arrow::Float32,
            Self::Float64 => Arrow::Float64,
            Self::String | Self::FixedString(_) | Self::Uuid | Self::IPv6 | Self::AggregateFunction { .. } => {
                Arrow::BinaryView
            }
            Self::Array(element) => Arrow::new_list(element.to_arrow(), true),
            Self::Map(key, value) => Arrow::new_list(arrow_struct([key.to_arrow(), value.to_arrow()]), true),
            Self::Tuple(elements) => arrow_struct(elements.iter().map(|element| element.ty.to_arrow())),
            Self::Nullable(inner) | Self::LowCardinality(inner) | Self::SimpleAggregateFunction { inner, .. } => {
                inner.to_arrow()
            }
        }
    }

    /// What a column holds when nothing was put in it.
    pub fn default_value(&self) -> Value {
        match self.plain() {
            Self::Nullable(_) => Value::Null,
            Self::Enum8(values) | Self::Enum16(values) => Value::Int(values.first().map_or(0, |first| first.1.into())),
            Self::FixedString(length) => Value::Bytes(vec![0; *length]),
            Self::Uuid | Self::IPv6 => Value::Bytes(vec![0; 16]),
            Self::Array(_) | Self::Map(..) => Value::Array(Vec::new()),
            Self::Tuple(elements) => Value::Tuple(elements.iter().map(|element| element.ty.default_value()).collect()),
            other => match other.to_arrow() {
                Arrow::BinaryView => Value::Bytes(Vec::new()),
                Arrow::Decimal128(..) => Value::Int128(0),
                arrow if arrow.is_floating() => Value::Float(0.0),
                arrow if arrow.is_signed_integer() => Value::Int(0),
                _ => Value::UInt(0),
            },
        }
    }
}

/// The bits of the `BFloat16` that a number becomes. As in ClickHouse, the rest are cut off and not rounded.
pub fn to_bfloat16(number: f32) -> u16 {
    (number.to_bits() >> 16) as u16
}

pub fn from_bfloat16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// A struct's children are named by position, so that tuples which differ only in names share an Arrow form.
pub(crate) fn arrow_struct(children: impl IntoIterator<Item = Arrow>) -> Arrow {
    Arrow::Struct(
        children.into_iter().zip(1..).map(|(ty, n): (_, u32)| ArrowField::new(n.to_string(), ty, true)).collect(),
    )
}
