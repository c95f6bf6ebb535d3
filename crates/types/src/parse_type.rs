//! Reads a type's name, such as `Map(String, Array(Nullable(Decimal(10, 2))))`.

use std::str::FromStr;

use crate::{DataType, EnumValues, Error, Field, IntervalUnit, MAX_DECIMAL_PRECISION, Result, TimeZone};
use crate::{error, fail, text};

/// Types nest by recursion everywhere, so their depth is bounded here, where they come in.
const MAX_DEPTH: usize = 32;
/// ClickHouse's own limit, in bytes.
const MAX_FIXED_STRING: i64 = 0xFF_FFFF;

impl FromStr for DataType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut parser = Parser { rest: name, depth: 0 };
        let ty = parser.data_type()?;
        match parser.rest.trim() {
            "" => Ok(ty),
            rest => fail!(SYNTAX_ERROR, "Unexpected {rest:?} after the type {ty}"),
        }
    }
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn data_type(&mut self) -> Result<DataType> {
        if self.depth == MAX_DEPTH {
            fail!(TOO_DEEP_RECURSION, "A type may nest at most {MAX_DEPTH} levels deep");
        }
        self.depth += 1;
        let name = self.word().ok_or_else(|| self.expected("a type"))?;
        let ty = if self.eat('(') {
            let ty = self.with_arguments(name)?;
            self.expect(')')?;
            ty
        } else {
            without_arguments(name)?
        };
        self.depth -= 1;
        Ok(self.with_suffix(ty))
    }

    /// Takes the second word of `INT UNSIGNED` or `DOUBLE PRECISION`, if there is one.
    fn with_suffix(&mut self, ty: DataType) -> DataType {
        let mut ahead = *self;
        let ty = match ahead.word().map(str::to_ascii_lowercase).as_deref() {
            Some(sign @ ("signed" | "unsigned")) if ty.is_signed() => {
                DataType::integer(sign == "signed", ty.width().unwrap_or(8))
            }
            Some("precision") if ty == DataType::Float64 => ty,
            Some("varying") if ty == DataType::String => ty,
            _ => return ty,
        };
        *self = ahead;
        ty
    }

    fn with_arguments(&mut self, name: &str) -> Result<DataType> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "array" => DataType::array(self.data_type()?),
            "nullable" => match self.data_type()? {
                inner if inner.can_be_nullable() && !inner.is_nullable() && !inner.is_low_cardinality() => {
                    DataType::Nullable(Box::new(inner))
                }
                inner => fail!(ILLEGAL_TYPE_OF_ARGUMENT, "Nested type {inner} cannot be inside Nullable type"),
            },
            "lowcardinality" => match self.data_type()? {
                inner if inner.is_scalar() && !inner.is_low_cardinality() => DataType::LowCardinality(Box::new(inner)),
                inner => fail!(ILLEGAL_TYPE_OF_ARGUMENT, "LowCardinality cannot hold {inner}"),
            },
            "map" => {
                let key = self.data_type()?;
                if key.is_nullable() {
                    fail!(BAD_ARGUMENTS, "A Map cannot have a key of type {key}");
                }
                self.expect(',')?;
                DataType::Map(Box::new(key), Box::new(self.data_type()?))
            }
            "tuple" if self.peek() == Some(')') => DataType::Tuple(Vec::new()),
            "tuple" => DataType::Tuple(self.list(Self::tuple_element)?),
            "fixedstring" | "binary" => DataType::FixedString(self.integer_in(1, MAX_FIXED_STRING)? as usize),
            // Other databases' widths for display, and limits on length, mean nothing here.
            "varchar" | "char" | "nvarchar" | "varbinary" | "string" | "tinyint" | "smallint" | "mediumint" | "int"
            | "integer" | "bigint" | "float" | "double" => {
                self.list(|parser| parser.integer_in(0, i64::MAX))?;
                without_arguments(name)?
            }
            "decimal" | "numeric" | "dec" => {
                let precision = self.integer_in(1, MAX_DECIMAL_PRECISION.into())? as u8;
                if self.eat(',') { self.decimal(precision)? } else { DataType::Decimal { precision, scale: 0 } }
            }
            "decimal32" => self.decimal(9)?,
            "decimal64" => self.decimal(18)?,
            "decimal128" => self.decimal(MAX_DECIMAL_PRECISION)?,
            "datetime" | "datetime32" if self.peek() == Some('\'') => DataType::DateTime(Some(self.zone()?)),
            kind @ ("datetime" | "datetime64") => {
                let scale = self.integer_in(0, 9)? as u8;
                let zone = self.eat(',').then(|| self.zone()).transpose()?;
                if kind == "datetime" && scale == 0 {
                    DataType::DateTime(zone)
                } else {
                    DataType::DateTime64 { scale, zone }
                }
            }
            "enum8" => DataType::Enum8(self.enum_values(i8::MIN.into(), i8::MAX.into())?),
            "enum16" => DataType::Enum16(self.enum_values(i16::MIN.into(), i16::MAX.into())?),
            "enum" => match self.enum_values(i16::MIN.into(), i16::MAX.into())? {
                values if values.iter().all(|(_, number)| i8::try_from(*number).is_ok()) => DataType::Enum8(values),
                values => DataType::Enum16(values),
            },
            "aggregatefunction" => {
                let function = self.word().ok_or_else(|| self.expected("an aggregate function"))?.to_owned();
                let mut parameters = Vec::new();
                if self.eat('(') {
                    parameters = self.list(Self::literal)?;
                    self.expect(')')?;
                }
                let arguments = if self.eat(',') { self.list(Self::data_type)? } else { Vec::new() };
                DataType::AggregateFunction { function, parameters, arguments }
            }
            "simpleaggregatefunction" => {
                let function = self.word().ok_or_else(|| self.expected("an aggregate function"))?.to_owned();
                self.expect(',')?;
                DataType::SimpleAggregateFunction { function, inner: Box::new(self.data_type()?) }
            }
            _ => fail!(UNKNOWN_TYPE, "The data type {name}(...) is unknown or not supported"),
        })
    }

    fn decimal(&mut self, precision: u8) -> Result<DataType> {
        Ok(DataType::Decimal { precision, scale: self.integer_in(0, precision.into())? as u8 })
    }

    fn zone(&mut self) -> Result<TimeZone> {
        self.quoted('\'')?.parse()
    }

    fn tuple_element(&mut self) -> Result<Field> {
        if let Some(quote @ ('`' | '"')) = self.peek() {
            return Ok(Field::new(self.quoted(quote)?, self.data_type()?));
        }
        let mut ahead = *self;
        match (ahead.word(), ahead.peek()) {
            (Some(name), Some(next)) if next.is_ascii_alphabetic() => {
                *self = ahead;
                Ok(Field::new(name, self.data_type()?))
            }
            _ => Ok(Field::new("", self.data_type()?)),
        }
    }

    fn enum_values(&mut self, min: i64, max: i64) -> Result<EnumValues> {
        let (mut previous, mut numbered) = (0, Vec::new());
        let mut values = self.list(|parser| {
            let name = parser.quoted('\'')?;
            numbered.push(parser.peek() == Some('='));
            previous = if parser.eat('=') { parser.integer_in(min, max)? } else { previous + 1 };
            if previous > max {
                fail!(ARGUMENT_OUT_OF_BOUND, "The enum has no number left for '{name}'");
            }
            Ok((name, previous as i16))
        })?;
        if numbered[1..].contains(&true) && numbered.contains(&false) {
            fail!(BAD_ARGUMENTS, "An enum's names must all have numbers, or else none but the first");
        }
        values.sort();
        let names_repeat = values.windows(2).any(|pair| pair[0].0 == pair[1].0);
        values.sort_by_key(|(_, number)| *number);
        if names_repeat || values.windows(2).any(|pair| pair[0].1 == pair[1].1) {
            fail!(SYNTAX_ERROR, "An enum's names and numbers must each be distinct");
        }
        Ok(values.into())
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn literal(&mut self) -> Result<String> {
        if self.peek() == Some('\'') {
            return Ok(text::quote_string(&self.quoted('\'')?));
        }
        let number = self.take(|c| c.is_ascii_digit() || "+-.eE".contains(c));
        number.map(str::to_owned).ok_or_else(|| self.expected("a number or a string"))
    }

    fn integer_in(&mut self, min: i64, max: i64) -> Result<i64> {
        let digits = self.take(|c| c.is_ascii_digit() || c == '-').ok_or_else(|| self.expected("an integer"))?;
        let number = digits.parse().ok().filter(|number| (min..=max).contains(number));
        number.ok_or_else(|| error!(ARGUMENT_OUT_OF_BOUND, "{digits} in a type is outside {min} to {max}"))
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        if self.peek() != Some(quote) {
            return Err(self.expected("a quoted string"));
        }
        let (bytes, length) = text::unquote(self.rest.trim_start().as_bytes())?;
        self.rest = &self.rest.trim_start()[length..];
        String::from_utf8(bytes).map_err(|_| error!(SYNTAX_ERROR, "Names inside a type must be UTF-8"))
    }

    fn word(&mut self) -> Option<&'a str> {
        self.take(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    fn take(&mut self, accept: impl Fn(char) -> bool) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let (taken, rest) = text.split_at(text.find(|c| !accept(c)).unwrap_or(text.len()));
        (!taken.is_empty()).then(|| {
            self.rest = rest;
            taken
        })
    }

    fn peek(&self) -> Option<char> {
        self.rest.trim_start().chars().next()
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.trim_start().strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, wanted: char) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("'{wanted}'"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let found: String = self.rest.trim_start().chars().take(20).collect();
        error!(SYNTAX_ERROR, "Expected {what} in a type, found {found:?}")
    }
}

fn without_arguments(name: &str) -> Result<DataType> {
    use DataType as T;
    if let Some(unit) = name.strip_prefix("Interval").and_then(IntervalUnit::named) {
        return Ok(T::Interval(unit));
    }
    Ok(match name.to_ascii_lowercase().as_str() {
        "nothing" => T::Nothing,
        "bool" | "boolean" => T::Bool,
        "uint8" => T::UInt8,
        "uint16" => T::UInt16,
        "uint32" => T::UInt32,
        "uint64" => T::UInt64,
        "int8" | "tinyint" => T::Int8,
        "int16" | "smallint" => T::Int16,
        "int32" | "int" | "integer" | "mediumint" => T::Int32,
        "int64" | "bigint" => T::Int64,
        "bfloat16" => T::BFloat16,
        "float32" | "float" | "real" => T::Float32,
        "float64" | "double" => T::Float64,
        "decimal" | "numeric" | "dec" => T::Decimal { precision: 10, scale: 0 },
        "string" | "text" | "varchar" | "char" | "character" | "nvarchar" | "varbinary" | "blob" | "bytea"
        | "tinytext" | "mediumtext" | "longtext" => T::String,
        "date" => T::Date,
        "date32" => T::Date32,
        "datetime" | "datetime32" | "timestamp" => T::DateTime(None),
        "datetime64" => T::DateTime64 { scale: 3, zone: None },
        "uuid" => T::Uuid,
        "ipv4" | "inet4" => T::IPv4,
        "ipv6" | "inet6" => T::IPv6,
        _ => fail!(UNKNOWN_TYPE, "The data type {name} is unknown or not supported"),
    })
}
