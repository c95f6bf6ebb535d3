//! Makes a column from two others, row by row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Scalar};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use pando_types::{Result, with_nulls};

use crate::columns::{Datum, INLINE_BYTES, Number, compacted, map};
use crate::with_number;

/// Each row from `then` where the condition holds, and from `otherwise` where it does not.
pub(crate) fn choose(condition: &BooleanBuffer, then: &Datum, otherwise: &Datum) -> Result<ArrayRef> {
    let (then, otherwise, rows) = (then.clone().without_bits(), otherwise.clone().without_bits(), condition.len());
    let values = match then.array.data_type() {
        ty if ty.is_primitive() => with_number!(ty, T => T::array(numbers(condition, &then, &otherwise))),
        _ if then.array.as_binary_view_opt().is_some() => strings(condition, &then, &otherwise),
        _ => {
            let operand = |datum: Datum| -> Box<dyn arrow::array::Datum> {
                if datum.constant { Box::new(Scalar::new(datum.array)) } else { Box::new(datum.array) }
            };
            return Ok(zip(&condition.clone().into(), &*operand(then), &*operand(otherwise))?);
        }
    };
    if then.array.null_count() + otherwise.array.null_count() == 0 {
        return Ok(values);
    }
    let valid = &(condition & &then.validity(rows)) | &(&!condition & &otherwise.validity(rows));
    Ok(with_nulls(&values, Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)))
}

fn numbers<T: Number>(condition: &BooleanBuffer, then: &Datum, otherwise: &Datum) -> Vec<T> {
    let (own, others) = (T::slice(&then.array), T::slice(&otherwise.array));
    let picked = if then.constant { vec![own[0]; condition.count_set_bits()] } else { compacted(own, condition) };
    let mut values = if otherwise.constant { vec![others[0]; condition.len()] } else { others.to_vec() };
    pando_types::kernels::spread(&picked, condition, &mut values);
    values
}

/// No text is copied: the result has the buffers of both.
fn strings(condition: &BooleanBuffer, then: &Datum, otherwise: &Datum) -> ArrayRef {
    let (own, others) = (then.array.as_binary_view(), otherwise.array.as_binary_view());
    let shift = (own.data_buffers().len() as u128) << 64;
    let moved = map(others.views(), |view| if view as u32 as usize > INLINE_BYTES { view + shift } else { view });
    let mut views = if otherwise.constant { vec![moved[0]; condition.len()] } else { moved };
    let picked = own.views().as_ref();
    condition.set_indices().for_each(|row| views[row] = picked[then.position(row)]);
    let buffers = [own.data_buffers(), others.data_buffers()].concat();
    // SAFETY: each view is from a valid array, and those of the second name its buffers where they now stand.
    Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) })
}
