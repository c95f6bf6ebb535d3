//! The loops and array plumbing that kernels and operators share.

mod joined;
mod lists;
mod strings;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType as Arrow, *};
use multiversion::multiversion;
use pando_types::{DataType, Result, Value, with_nulls};

pub use pando_types::kernels::test;

pub(crate) use self::joined::Joined;
pub(crate) use self::lists::counts_before;
pub use self::lists::{aligned_members, append_range, list_parts, owners};
pub use self::strings::{INLINE_BYTES, build_strings};
pub(crate) use self::strings::{as_bytes, check_text, cut_strings, map_bytes, split_strings, strings_at, strings_of};
use crate::headroom::check_copies;

/// A column, or one value that stands for all its rows.
///
/// A `UInt8` or `Bool` that holds only truth values may be an Arrow `Boolean` array here, so that a filter never pays
/// for bytes. [`Self::into_array`] gives the type's usual form.
#[derive(Clone, Debug)]
pub struct Datum {
    pub array: ArrayRef,
    pub constant: bool,
}

impl From<ArrayRef> for Datum {
    fn from(array: ArrayRef) -> Self {
        Self { array, constant: false }
    }
}

impl Datum {
    pub fn constant(ty: &DataType, value: &Value) -> Result<Self> {
        Ok(Self { array: Value::to_array(ty, std::slice::from_ref(value))?, constant: true })
    }

    pub fn into_array(self, rows: usize) -> Result<ArrayRef> {
        let Self { array, constant } = self.without_bits();
        if constant && rows != 1 { take(&array, vec![0; rows]) } else { Ok(array) }
    }

    pub(crate) fn without_bits(self) -> Self {
        let Some(bits) = self.array.as_boolean_opt() else { return self };
        // Eight bits become eight bytes at once: each byte keeps its own bit, and a carry moves that to the top.
        let spread = |byte: u8| u64::from(byte).wrapping_mul(0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        let to_bytes =
            |byte: u8| (spread(byte).wrapping_add(0x7F7F_7F7F_7F7F_7F7F) >> 7 & 0x0101_0101_0101_0101).to_le();
        let bytes = Buffer::from_vec(map(&bits.values().sliced()[..bits.len().div_ceil(8)], to_bytes));
        let array = PrimitiveArray::<UInt8Type>::new(ScalarBuffer::new(bytes, 0, bits.len()), bits.nulls().cloned());
        Self { array: Arc::new(array), ..self }
    }

    /// Where the value is neither zero nor NULL.
    pub fn truth(&self, rows: usize) -> BooleanBuffer {
        let (bits, nulls) = self.bits(rows);
        nulls.map_or_else(|| bits.clone(), |nulls| &bits & nulls.inner())
    }

    /// Where the value is not zero, and where it is NULL.
    pub(crate) fn bits(&self, rows: usize) -> (BooleanBuffer, Option<NullBuffer>) {
        let bits = match self.array.as_boolean_opt() {
            Some(bits) => bits.values().clone(),
            None => {
                crate::with_number!(self.array.data_type(), T => test(T::slice(&self.array), |x| x != T::default()))
            }
        };
        (if self.constant { all_bits(bits.value(0), rows) } else { bits }, self.nulls(rows))
    }

    pub(crate) fn nulls(&self, rows: usize) -> Option<NullBuffer> {
        let nulls = self.array.nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if self.constant { NullBuffer::new_null(rows) } else { nulls.clone() })
    }

    pub(crate) fn validity(&self, rows: usize) -> BooleanBuffer {
        self.nulls(rows).map_or_else(|| all_bits(true, rows), NullBuffer::into_inner)
    }

    #[inline]
    pub(crate) fn position(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub(crate) fn value(&self, row: usize) -> Value {
        Value::from_array(&self.array, self.position(row))
    }

    /// Reads numbers by row, whether or not this is a constant.
    pub(crate) fn numbers<'a, T: Number>(&'a self) -> impl Fn(usize) -> T + 'a {
        let numbers = T::slice(&self.array);
        move |row| numbers[self.position(row)]
    }

    /// Appends a row's string, whether or not this is a constant.
    pub(crate) fn appender(&self) -> impl Fn(usize, &mut Vec<u8>) {
        let strings = self.array.as_binary_view();
        move |row, out| pando_types::kernels::append_row(out, strings, self.position(row))
    }

    /// Reads strings by row, whether or not this is a constant.
    pub(crate) fn strings<'a>(&'a self) -> impl Fn(usize) -> &'a [u8] {
        let strings = self.array.as_binary_view();
        move |row| strings.value(self.position(row))
    }
}

/// A Rust number that some type's Arrow form holds.
pub trait Number: ArrowNativeTypeOp + Into<Value> + serde::Serialize + serde::de::DeserializeOwned {
    type Arrow: ArrowPrimitiveType<Native = Self>;
    const ARROW: Arrow;

    fn slice(array: &dyn Array) -> &[Self] {
        array.as_primitive::<Self::Arrow>().values()
    }

    fn array(values: Vec<Self>) -> ArrayRef {
        Arc::new(PrimitiveArray::<Self::Arrow>::new(values.into(), None).with_data_type(Self::ARROW))
    }
}

macro_rules! numbers {
    ($($native:ty: $arrow:ty),*) => {$(
        impl Number for $native {
            type Arrow = $arrow;
            const ARROW: Arrow = <$arrow>::DATA_TYPE;
        }
    )*};
}

numbers!(u8: UInt8Type, u16: UInt16Type, u32: UInt32Type, u64: UInt64Type, f32: Float32Type, f64: Float64Type);
numbers!(i8: Int8Type, i16: Int16Type, i32: Int32Type, i64: Int64Type);

impl Number for i128 {
    type Arrow = Decimal128Type;
    const ARROW: Arrow = Arrow::Decimal128(pando_types::MAX_DECIMAL_PRECISION, 0);
}

#[doc(hidden)]
#[macro_export]
macro_rules! dispatch {
    ($arrow:expr, [$($variant:ident $native:ty),*], $T:ident => $body:expr) => {
        match $arrow {
            $(arrow::datatypes::DataType::$variant { .. } => {
                type $T = $native;
                $body
            })*
            other => unreachable!("{other} was checked when the call was resolved"),
        }
    };
}

/// Runs `body` with `T` naming the Rust number that an Arrow type holds.
#[macro_export]
macro_rules! with_number {
    ($arrow:expr, $($rest:tt)+) => {
        $crate::dispatch!($arrow, [UInt8 u8, UInt16 u16, UInt32 u32, UInt64 u64, Int8 i8, Int16 i16, Int32 i32, Int64 i64,
            Decimal128 i128, Float32 f32, Float64 f64], $($rest)+)
    };
}

/// [`with_number!`] for integers of up to 64 bits.
#[macro_export]
macro_rules! with_integer {
    ($arrow:expr, $($rest:tt)+) => {
        $crate::dispatch!($arrow, [UInt8 u8, UInt16 u16, UInt32 u32, UInt64 u64, Int8 i8, Int16 i16, Int32 i32, Int64 i64], $($rest)+)
    };
}

/// A loop that is compiled twice, so that it gets wide vectors on the processors that have them.
#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
pub fn map<T: Copy, U>(inputs: &[T], f: impl Fn(T) -> U) -> Vec<U> {
    // `collect` would be a call out of this function, into code without the processor's features.
    let mut outputs = Vec::with_capacity(inputs.len());
    for (output, &input) in outputs.spare_capacity_mut().iter_mut().zip(inputs) {
        output.write(f(input));
    }
    // SAFETY: the capacity is at least `inputs.len()`, so the loop wrote that many elements.
    unsafe { outputs.set_len(inputs.len()) };
    outputs
}

pub(crate) fn map_pairs<A: Number, B: Number, U>(a: &Datum, b: &Datum, f: impl Fn(A, B) -> U) -> Vec<U> {
    match (A::slice(&a.array), B::slice(&b.array)) {
        (lefts, &[right]) => map(lefts, |left| f(left, right)),
        (&[left], rights) => map(rights, |right| f(left, right)),
        (lefts, rights) => zip_map(lefts, rights, f),
    }
}

/// [`map`] over two columns.
#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
pub fn zip_map<A: Copy, B: Copy, U>(lefts: &[A], rights: &[B], f: impl Fn(A, B) -> U) -> Vec<U> {
    let count = lefts.len().min(rights.len());
    let mut outputs = Vec::with_capacity(count);
    for ((output, &left), &right) in outputs.spare_capacity_mut().iter_mut().zip(lefts).zip(rights) {
        output.write(f(left, right));
    }
    // SAFETY: the capacity is at least `count`, so the loop wrote that many elements.
    unsafe { outputs.set_len(count) };
    outputs
}

pub fn all_bits(set: bool, rows: usize) -> BooleanBuffer {
    if set { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }
}

pub fn bits_array(bits: BooleanBuffer) -> ArrayRef {
    Arc::new(BooleanArray::new(bits, None))
}

pub fn take(array: &dyn Array, positions: Vec<u32>) -> Result<ArrayRef> {
    check_copies(array, &positions)?;
    Ok(arrow::compute::take(array, &UInt32Array::from(positions), None)?)
}

pub(crate) fn whole_arrays(arguments: &[Datum], rows: usize) -> Result<Vec<ArrayRef>> {
    arguments.iter().map(|argument| argument.clone().into_array(rows)).collect()
}

/// The rows of each array that `keep` selects.
pub fn filter(arrays: &[ArrayRef], keep: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let is_dense = keep.count_set_bits() > keep.len() / 16;
    let is_quick = |array: &ArrayRef| is_dense && array.null_count() == 0 && array.data_type().is_primitive();
    let predicate = std::cell::LazyCell::new(|| {
        let builder = arrow::compute::FilterBuilder::new(&BooleanArray::new(keep.clone(), None));
        if arrays.len() > 1 { builder.optimize() } else { builder }.build()
    });
    let filtered = |array: &ArrayRef| match is_quick(array) {
        true => Ok(crate::with_number!(array.data_type(), T => T::array(compacted(T::slice(array), keep)))),
        false => Ok(predicate.filter(array)?),
    };
    arrays.iter().map(filtered).collect()
}

pub(crate) fn compacted<T: Number>(values: &[T], keep: &BooleanBuffer) -> Vec<T> {
    let mut values = values.to_vec();
    pando_types::kernels::compact(&mut values, keep);
    values
}

/// Undoes [`filter`]. The other rows repeat a neighbour's value, so `selected` must not be empty.
pub fn spread(selected: &dyn Array, kept: &BooleanBuffer) -> Result<ArrayRef> {
    let mut seen = 0u32;
    let position = |is_kept| {
        seen += u32::from(is_kept);
        seen.saturating_sub(1)
    };
    take(selected, kept.iter().map(position).collect())
}

/// Makes more rows NULL.
pub fn add_nulls(array: ArrayRef, nulls: Option<&NullBuffer>) -> ArrayRef {
    if nulls.is_none() { array } else { with_nulls(&array, NullBuffer::union(array.nulls(), nulls)) }
}

/// Replaces each NULL with the one value in `replacement`.
pub fn fill_nulls(array: &ArrayRef, replacement: &ArrayRef) -> Result<ArrayRef> {
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(with_nulls(array, None)) };
    crate::choose::choose(nulls.inner(), &array.clone().into(), &Datum { array: replacement.clone(), constant: true })
}
