//! The vector forms that move values by a mask, against plain loops.

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::ArrowNativeType;
use pando_types::kernels::{compact, spread};
use rand::prelude::*;

fn check<T: ArrowNativeType>(random: &mut StdRng) {
    let (rows, offset) = (random.random_range(0..700), random.random_range(0..70));
    let share = [0.0, 0.03, 0.2, 0.5, 0.97, 1.0][random.random_range(0..6)];
    let mask = BooleanBuffer::from_iter((0..offset + rows).map(|_| random.random_bool(share))).slice(offset, rows);
    let values = Vec::from_iter((0..rows).map(|_| T::usize_as(random.random::<u64>() as usize | 1)));

    let mut kept = values.clone();
    compact(&mut kept, &mask);
    assert_eq!(kept, Vec::from_iter(mask.set_indices().map(|row| values[row])));

    let (mut places, filler) = (vec![T::usize_as(2); rows], T::usize_as(2));
    spread(&kept, &mask, &mut places);
    assert_eq!(places, Vec::from_iter((0..rows).map(|row| if mask.value(row) { values[row] } else { filler })));
}

#[test]
fn values_of_every_width_are_kept_and_dealt_out_by_any_mask() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        check::<u8>(random);
        check::<u16>(random);
        check::<u32>(random);
        check::<u64>(random);
    }
}
