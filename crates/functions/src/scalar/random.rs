//! Random values.

use arrow::array::{Array, ArrayRef, new_null_array};
use pando_types::{DataType, Result, with_nulls};

use super::{hash_rows, mix64};
use crate::columns::{Datum, Number, build_strings, fill_nulls, map};
use crate::kernel::Kernel;
use crate::registry::Registry;

/// Turns 64 random bits per row into a column.
type Shape = fn(Vec<u64>) -> Result<ArrayRef>;

const FUNCTIONS: [(&str, DataType, Shape); 4] = [
    ("rand rand32", DataType::UInt32, |bits| Ok(u32::array(map(&bits, |bits| bits as u32)))),
    ("rand64", DataType::UInt64, |bits| Ok(u64::array(bits))),
    ("randCanonical", DataType::Float64, |bits| {
        Ok(f64::array(map(&bits, |bits| (bits >> 11) as f64 / (1u64 << 53) as f64)))
    }),
    ("generateUUIDv4 uuid", DataType::Uuid, |bits| {
        build_strings(bits.len(), |row, out| {
            let (version, variant) = (bits[row] & !0xF000 | 0x4000, mix64(!bits[row]) >> 2 | 1 << 63);
            out.extend([variant, version].map(u64::to_be_bytes).as_flattened());
            Ok(())
        })
    }),
];

pub(super) fn register(all: &mut Registry) {
    for (names, result, shape) in FUNCTIONS {
        all.add_seeing_nulls(names, move |call| {
            call.count(0..=1)?;
            let run = move |_: &[Datum], rows| {
                let mut bits = vec![0u64; rows];
                rand::fill(bits.as_mut_slice());
                shape(bits)
            };
            Ok(Kernel::new(result.clone(), run).volatile())
        });
    }
}

/// Each function's twin `<name>Seeded` hashes its arguments and the row's position instead, so that every replica
/// gets the same values.
pub(super) fn register_seeded(all: &mut Registry) {
    for (names, result, shape) in FUNCTIONS {
        all.add_seeing_nulls(&format!("{}Seeded", names.split(' ').next().unwrap_or(names)), move |_| {
            let run = move |args: &[Datum], rows| {
                let positions = Ok(u64::array((0..rows as u64).collect()));
                let visible = |array: ArrayRef| match array.null_count() {
                    0 => Ok(array),
                    _ => fill_nulls(&array, &with_nulls(&new_null_array(array.data_type(), 1), None)),
                };
                let columns =
                    args.iter().map(|argument| visible(argument.clone().into_array(rows)?)).chain([positions]);
                shape(hash_rows(&columns.collect::<Result<Vec<_>>>()?))
            };
            Ok(Kernel::new(result.clone(), run).volatile())
        });
    }
}
