//! Numbers as unsigned integers that sort the same way, for sorting and for statistics.

use pando_types::Value;

const SIGN: u64 = 1 << 63;

pub trait Ordinal: Copy + PartialOrd {
    fn ordinal(self) -> u64;

    /// The inverse of [`Self::ordinal`].
    fn value_of(ordinal: u64) -> Value;
}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(
        impl Ordinal for $unsigned {
            #[inline(always)]
            fn ordinal(self) -> u64 {
                self.into()
            }

            fn value_of(ordinal: u64) -> Value {
                Value::UInt(ordinal)
            }
        }

        impl Ordinal for $signed {
            #[inline(always)]
            fn ordinal(self) -> u64 {
                i64::from(self) as u64 ^ SIGN
            }

            fn value_of(ordinal: u64) -> Value {
                Value::Int((ordinal ^ SIGN) as i64)
            }
        }
    )*};
}

integers! { u8, i8; u16, i16; u32, i32; u64, i64; }

impl Ordinal for f64 {
    /// As in ClickHouse, the two zeros are equal, and every NaN comes last.
    #[inline(always)]
    fn ordinal(self) -> u64 {
        let bits = (self + 0.0).to_bits();
        if self.is_nan() { u64::MAX } else { bits ^ ((bits as i64 >> 63) as u64 | SIGN) }
    }

    fn value_of(ordinal: u64) -> Value {
        Value::Float(Self::from_bits(if ordinal >= SIGN { ordinal ^ SIGN } else { !ordinal }))
    }
}

impl Ordinal for f32 {
    #[inline(always)]
    fn ordinal(self) -> u64 {
        f64::from(self).ordinal()
    }

    fn value_of(ordinal: u64) -> Value {
        f64::value_of(ordinal)
    }
}

/// Evaluates `$body` with `$T` naming the Arrow primitive type of `$ty`, if its values are [`Ordinal`].
macro_rules! with_ordinal_type {
    ($ty:expr, $T:ident => $body:expr, _ => $otherwise:expr) => {
        $crate::ordinal::with_ordinal_type!(@each $ty, $T, $body, $otherwise,
            UInt8 UInt8Type, UInt16 UInt16Type, UInt32 UInt32Type, UInt64 UInt64Type, Int8 Int8Type, Int16 Int16Type,
            Int32 Int32Type, Int64 Int64Type, Float32 Float32Type, Float64 Float64Type)
    };
    (@each $ty:expr, $T:ident, $body:expr, $otherwise:expr, $($variant:ident $arrow:ident),*) => {
        match $ty {
            $(arrow::datatypes::DataType::$variant => {
                type $T = arrow::datatypes::$arrow;
                $body
            })*
            _ => $otherwise,
        }
    };
}

pub(crate) use with_ordinal_type;
