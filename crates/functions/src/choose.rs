//! Makes a column from two others, row by row.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Scalar};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use multiversion::multiversion;
use pando_types::{Result, with_nulls};

use crate::columns::{Datum, INLINE_BYTES, Number, bits_array, map, zip_map};
use crate::with_number;

/// Each row from `then` where the condition holds, and from `otherwise` where it does not.
pub(crate) fn choose(condition: &BooleanBuffer, then: &Datum, otherwise: &Datum) -> Result<ArrayRef> {
    let (then, otherwise, rows) = (then.clone().without_bits(), otherwise.clone().without_bits(), condition.len());
    let nulls_in = |datum: &Datum| datum.array.null_count() > 0;
    match condition.count_set_bits() {
        0 if !nulls_in(&otherwise) => return otherwise.into_array(rows),
        all if all == rows && !nulls_in(&then) => return then.into_array(rows),
        _ => {}
    }
    let values = match then.array.data_type() {
        ty if ty.is_primitive() => {
            with_number!(ty, T => T::array(select(condition, T::slice(&then.array), T::slice(&otherwise.array))))
        }
        _ if then.array.as_binary_view_opt().is_some() => strings(condition, &then, &otherwise),
        _ => {
            let operand = |datum: Datum| -> Box<dyn arrow::array::Datum> {
                if datum.constant { Box::new(Scalar::new(datum.array)) } else { Box::new(datum.array) }
            };
            return Ok(zip(&condition.clone().into(), &*operand(then), &*operand(otherwise))?);
        }
    };
    if !nulls_in(&then) && !nulls_in(&otherwise) {
        return Ok(values);
    }
    let valid = &(condition & &then.validity(rows)) | &(&!condition & &otherwise.validity(rows));
    Ok(with_nulls(&values, Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)))
}

/// `own` and `others` each have a value for every row, or one for all.
fn select<T: Copy>(condition: &BooleanBuffer, own: &[T], others: &[T]) -> Vec<T> {
    let flags = Datum::from(bits_array(condition.clone())).without_bits().array;
    let (flags, pick) = (u8::slice(&flags), |flag: u8, own, other| select_unpredictable(flag != 0, own, other));
    match (own, others) {
        (&[own], &[other]) => map(flags, |flag| pick(flag, own, other)),
        (&[own], others) => zip_map(flags, others, |flag, other| pick(flag, own, other)),
        (own, &[other]) => zip_map(flags, own, |flag, own| pick(flag, own, other)),
        _ => blend(flags, own, others.to_vec()),
    }
}

#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
fn blend<T: Copy>(flags: &[u8], own: &[T], mut values: Vec<T>) -> Vec<T> {
    for ((value, &flag), &own) in values.iter_mut().zip(flags).zip(own) {
        *value = select_unpredictable(flag != 0, own, *value);
    }
    values
}

/// No text is copied: the result has the buffers of both.
fn strings(condition: &BooleanBuffer, then: &Datum, otherwise: &Datum) -> ArrayRef {
    let (own, others) = (then.array.as_binary_view(), otherwise.array.as_binary_view());
    let shift = (own.data_buffers().len() as u128) << 64;
    let moved = |view: u128| view + select_unpredictable(view as u32 as usize > INLINE_BYTES, shift, 0);
    let views = match shift == 0 || others.data_buffers().is_empty() {
        true => select(condition, own.views(), others.views()),
        false => select(condition, own.views(), &map(others.views(), moved)),
    };
    let buffers = [own.data_buffers(), others.data_buffers()].concat();
    // SAFETY: each view is from a valid array, and those of the second name its buffers where they now stand.
    Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) })
}
