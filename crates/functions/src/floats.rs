//! Arrow compares and encodes floats by their bits. These make it treat zeros and NaN as SQL does, at any depth.

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType as Arrow;
use pando_types::{Result, list_array, tuple_array, with_nulls};

use crate::columns::{Number, map};

/// The same values with 0 for -0, so that equal values have equal bits.
pub fn with_one_zero(array: &ArrayRef) -> Result<ArrayRef> {
    map_floats(array, |number| number + 0.0)
}

/// Also gives every NaN the same bits, which come last in this direction.
pub fn comparable(array: &ArrayRef, descending: bool) -> Result<ArrayRef> {
    // Arrow puts a NaN beyond the infinity of its own sign.
    let last = f64::NAN.copysign(if descending { -1.0 } else { 1.0 });
    map_floats(array, |number| if number.is_nan() { last } else { number + 0.0 })
}

/// Compares rows of two arrays. NaN and then NULL come last in either direction.
pub(crate) fn comparator(left: &ArrayRef, right: &ArrayRef, descending: bool) -> Result<DynComparator> {
    let options = SortOptions { descending, nulls_first: false };
    Ok(make_comparator(&comparable(left, descending)?, &comparable(right, descending)?, options)?)
}

fn has_floats(ty: &Arrow) -> bool {
    match ty {
        Arrow::List(member) => has_floats(member.data_type()),
        Arrow::Struct(elements) => elements.iter().any(|element| has_floats(element.data_type())),
        other => other.is_floating(),
    }
}

fn map_floats(array: &ArrayRef, change: impl Fn(f64) -> f64 + Copy) -> Result<ArrayRef> {
    let changed = match array.data_type() {
        ty if !has_floats(ty) => return Ok(array.clone()),
        Arrow::Float32 => f32::array(map(f32::slice(array), |number| change(number.into()) as f32)),
        Arrow::Float64 => f64::array(map(f64::slice(array), change)),
        Arrow::List(_) => {
            let lists = array.as_list::<i32>();
            list_array(lists.offsets().clone(), map_floats(lists.values(), change)?)?
        }
        _ => {
            let elements = array.as_struct().columns().iter().map(|element| map_floats(element, change));
            tuple_array(elements.collect::<Result<_>>()?, array.len())?
        }
    };
    Ok(with_nulls(&changed, array.nulls().cloned()))
}
