//! Prints a value of any type as JSON.

use super::print::{is_quoted, write_list, write_value};
use crate::{DataType, TimeZone, Value};

#[derive(Clone, Copy, Default)]
pub struct JsonStyle {
    pub zone: TimeZone,
    pub quote_64bit: bool,
    /// Writes `nan` and `inf` as strings, instead of `null`.
    pub quote_denormals: bool,
    pub quote_decimals: bool,
    pub escape_slashes: bool,
    /// Replaces the bytes that are not UTF-8.
    pub repair_utf8: bool,
}

impl JsonStyle {
    pub fn string(&self, bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
        let repaired = self.repair_utf8.then(|| String::from_utf8_lossy(bytes.as_ref()));
        out.push(b'"');
        for &byte in repaired.as_ref().map_or(bytes.as_ref(), |text| text.as_bytes()) {
            match byte {
                b'"' | b'\\' => out.extend([b'\\', byte]),
                b'/' if self.escape_slashes => out.extend(b"\\/"),
                0x20.. => out.push(byte),
                _ if let Some(index) = b"\x08\x0c\n\r\t".iter().position(|&known| known == byte) => {
                    out.extend([b'\\', b"bfnrt"[index]])
                }
                _ => out.extend(format!("\\u{byte:04X}").bytes()),
            }
        }
        out.push(b'"');
    }

    fn value_as_string(&self, ty: &DataType, value: &Value, out: &mut Vec<u8>) {
        let mut bare = Vec::new();
        write_value(ty, value, self.zone, &mut bare);
        self.string(bare, out);
    }

    pub fn value(&self, ty: &DataType, value: &Value, out: &mut Vec<u8>) {
        match (ty.base(), value) {
            (_, Value::Null) => out.extend(b"null"),
            (_, Value::Float(number)) if !number.is_finite() && !self.quote_denormals => out.extend(b"null"),
            (_, Value::Float(number)) if !number.is_finite() => self.value_as_string(ty, value, out),
            (DataType::String, Value::Bytes(bytes)) => self.string(bytes, out),
            (DataType::Array(element), Value::Array(members)) => {
                write_list(b"[]", members, out, |member, out| self.value(element, member, out));
            }
            (DataType::Map(key, mapped), Value::Array(pairs)) => {
                write_list(b"{}", pairs.iter().filter_map(Value::as_slice), out, |pair, out| {
                    self.value_as_string(key, &pair[0], out);
                    out.push(b':');
                    self.value(mapped, &pair[1], out);
                })
            }
            (DataType::Tuple(elements), Value::Tuple(members)) => {
                let is_named = elements.first().is_some_and(|element| !element.name.is_empty());
                let brackets = if is_named { b"{}" } else { b"[]" };
                write_list(brackets, elements.iter().zip(members), out, |(element, member), out| {
                    if is_named {
                        self.string(&element.name, out);
                        out.push(b':');
                    }
                    self.value(&element.ty, member, out);
                });
            }
            (DataType::UInt64 | DataType::Int64, _) if self.quote_64bit => self.value_as_string(ty, value, out),
            (DataType::Decimal { .. }, _) if self.quote_decimals => self.value_as_string(ty, value, out),
            _ if is_quoted(ty) => self.value_as_string(ty, value, out),
            _ => write_value(ty, value, self.zone, out),
        }
    }
}
