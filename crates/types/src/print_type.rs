//! Writes a type's name, which is also how the type is stored.

use std::fmt;

use crate::{DataType, EnumValues, Field, text};

impl DataType {
    /// The name with each element of a named tuple on a line of its own, as `toTypeName` gives it.
    pub fn pretty_name(&self) -> String {
        match self {
            Self::Array(element) => format!("Array({})", element.pretty_name()),
            Self::Map(key, value) => format!("Map({}, {})", key.pretty_name(), value.pretty_name()),
            Self::Tuple(elements) if elements.iter().all(|element| element.name.is_empty()) => {
                format!("Tuple({})", comma_separated(elements.iter().map(|element| element.ty.pretty_name())))
            }
            Self::Tuple(elements) => {
                let line = |Field { name, ty }: &Field| {
                    format!("\n{} {}", text::quote_identifier_if_needed(name), ty.pretty_name())
                };
                format!("Tuple({})", elements.iter().map(line).collect::<Vec<_>>().join(",").replace('\n', "\n    "))
            }
            other => other.to_string(),
        }
    }
}

fn comma_separated(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = |values: &EnumValues| {
            comma_separated(values.iter().map(|(name, number)| format!("{} = {number}", text::quote_string(name))))
        };
        match self {
            Self::Decimal { precision, scale } => write!(f, "Decimal({precision}, {scale})"),
            Self::DateTime(None) => f.write_str("DateTime"),
            Self::DateTime(Some(zone)) => write!(f, "DateTime('{zone}')"),
            Self::DateTime64 { scale, zone: None } => write!(f, "DateTime64({scale})"),
            Self::DateTime64 { scale, zone: Some(zone) } => write!(f, "DateTime64({scale}, '{zone}')"),
            Self::Interval(unit) => write!(f, "Interval{unit:?}"),
            Self::Uuid => f.write_str("UUID"),
            Self::Enum8(values) => write!(f, "Enum8({})", members(values)),
            Self::Enum16(values) => write!(f, "Enum16({})", members(values)),
            Self::Array(element) => write!(f, "Array({element})"),
            Self::Tuple(elements) => {
                let element = |Field { name, ty }: &Field| match name.is_empty() {
                    true => ty.to_string(),
                    false => format!("{} {ty}", text::quote_identifier_if_needed(name)),
                };
                write!(f, "Tuple({})", comma_separated(elements.iter().map(element)))
            }
            Self::Map(key, value) => write!(f, "Map({key}, {value})"),
            Self::Nullable(inner) => write!(f, "Nullable({inner})"),
            Self::LowCardinality(inner) => write!(f, "LowCardinality({inner})"),
            Self::AggregateFunction { function, parameters, arguments } => {
                write!(f, "AggregateFunction({function}")?;
                if !parameters.is_empty() {
                    write!(f, "({})", comma_separated(parameters))?;
                }
                arguments.iter().try_for_each(|argument| write!(f, ", {argument}"))?;
                f.write_str(")")
            }
            Self::SimpleAggregateFunction { function, inner } => {
                write!(f, "SimpleAggregateFunction({function}, {inner})")
            }
            Self::FixedString(length) => write!(f, "FixedString({length})"),
            // The remaining variants are spelled as in SQL.
            simple => write!(f, "{simple:?}"),
        }
    }
}

impl serde::Serialize for DataType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for DataType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
