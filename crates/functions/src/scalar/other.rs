//! Random numbers, and functions for looking at queries and testing them.

use std::time::Duration;

use arrow::array::Array;
use pando_types::{DataType, Result, Value, default_array, error, fail};

use super::{hash_rows, mix64};
use crate::columns::{Datum, Number, build_strings};
use crate::kernel::{Call, Kernel, any};
use crate::registry::Registry;
use crate::{Aggregate, Groups};

/// ClickHouse's limit on one call of `sleep`.
const MAX_SLEEP: Duration = Duration::from_secs(3);

pub(super) fn register(all: &mut Registry) {
    random(all, "rand", " rand32", DataType::UInt32, |bits| {
        Ok(u32::array(bits.iter().map(|&bits| bits as u32).collect()))
    });
    random(all, "rand64", "", DataType::UInt64, |bits| Ok(u64::array(bits)));
    random(all, "randCanonical", "", DataType::Float64, |bits| {
        Ok(f64::array(bits.iter().map(|&bits| (bits >> 11) as f64 / (1u64 << 53) as f64).collect()))
    });
    random(all, "generateUUIDv4", "", DataType::Uuid, |bits| {
        build_strings(bits.len(), |row, out| {
            let (version, variant) = (bits[row] & !0xF000 | 0x4000, mix64(!bits[row]) >> 2 | 1 << 63);
            out.extend([variant, version].map(u64::to_be_bytes).as_flattened());
            Ok(())
        })
    });
    all.add_seeing_nulls("materialize", |call| {
        call.expect(&[any]).map(|()| Kernel::identity(call.ty(0).clone()).volatile())
    });
    all.add_seeing_nulls("identity", |call| call.expect(&[any]).map(|()| Kernel::identity(call.ty(0).clone())));
    all.add_seeing_nulls("ignore", |_| Kernel::constant(DataType::UInt8, 0u8));
    all.add("throwIf", |call| {
        let given = call.expect_some(&[DataType::is_number, DataType::is_string], 1)?;
        let message = if given == 2 { call.text(1)? } else { "Value passed to 'throwIf' function is non-zero" };
        let failure = error!(FUNCTION_THROW_IF_VALUE_IS_NON_ZERO, "{message}");
        let run = move |args: &[Datum], rows| {
            if args[0].truth(rows).count_set_bits() > 0 {
                Err(failure.clone())
            } else {
                default_array(&DataType::UInt8, rows)
            }
        };
        Ok(Kernel::new(DataType::UInt8, run).can_fail().takes_bits())
    });
    all.add("sleep", |call| sleep(call, false));
    all.add("sleepEachRow", |call| sleep(call, true));
    all.add("finalizeAggregation", |call| {
        call.count(1..=1)?;
        let aggregate = Aggregate::of_state_type(call.ty(0))?;
        let kernel = Kernel::new(aggregate.result_type().clone(), move |args, _| {
            let (states, mut accumulator) = (&args[0].array, aggregate.accumulator());
            accumulator.update(
                std::slice::from_ref(states),
                Groups::Each(&(0..states.len() as u32).collect::<Vec<_>>(), states.len()),
            )?;
            accumulator.results(states.len())
        });
        Ok(kernel.can_fail())
    });
    all.add("formatReadableSize", readable(1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]));
    all.add(
        "formatReadableQuantity",
        readable(1000.0, &["", " thousand", " million", " billion", " trillion", " quadrillion"]),
    );
    all.add("IPv4NumToString inet_ntoa", |call| {
        call.expect(&[|ty| ty.is_unsigned() || *ty == DataType::IPv4])?;
        Kernel::identity(DataType::IPv4).takes([DataType::IPv4]).cast_to(&DataType::String, call.zone)
    });
    all.add("IPv4StringToNum inet_aton", |call| {
        call.expect(&[DataType::is_string]).map(|()| Kernel::identity(DataType::UInt32).takes([DataType::IPv4]))
    });
}

/// A random function, and its twin `<name>Seeded`, which hashes its arguments and the row's position instead, so that
/// every replica gets the same values.
fn random(
    all: &mut Registry,
    name: &str,
    aliases: &str,
    result: DataType,
    shape: fn(Vec<u64>) -> Result<arrow::array::ArrayRef>,
) {
    let fresh = result.clone();
    all.add_seeing_nulls(&format!("{name}{aliases}"), move |call| {
        call.count(0..=1)?;
        let run = move |_: &[Datum], rows| {
            let mut bits = vec![0u64; rows];
            rand::fill(bits.as_mut_slice());
            shape(bits)
        };
        Ok(Kernel::new(fresh.clone(), run).volatile())
    });
    all.add_seeing_nulls(&format!("{name}Seeded"), move |_| {
        let run = move |args: &[Datum], rows| {
            let positions = Ok(u64::array((0..rows as u64).collect()));
            let visible = |array: arrow::array::ArrayRef| match array.null_count() {
                0 => Ok(array),
                _ => crate::columns::fill_nulls(
                    &array,
                    &pando_types::with_nulls(&arrow::array::new_null_array(array.data_type(), 1), None),
                ),
            };
            let columns = args.iter().map(|argument| visible(argument.clone().into_array(rows)?)).chain([positions]);
            shape(hash_rows(&columns.collect::<Result<Vec<_>>>()?))
        };
        Ok(Kernel::new(result.clone(), run).volatile())
    });
}

fn sleep(call: &Call, each_row: bool) -> Result<Kernel> {
    call.count(1..=1)?;
    let pause = call.constant(0, "number of seconds", |seconds| Duration::try_from_secs_f64(seconds.as_f64()?).ok())?;
    let run = move |_: &[Datum], rows: usize| {
        let pause = pause.saturating_mul(if each_row { rows as u32 } else { 1 });
        if pause > MAX_SLEEP {
            fail!(LIMIT_EXCEEDED, "A block may sleep for at most {} seconds", MAX_SLEEP.as_secs());
        }
        std::thread::sleep(pause);
        default_array(&DataType::UInt8, rows)
    };
    Ok(Kernel::new(DataType::UInt8, run).volatile().can_fail())
}

fn readable(base: f64, units: &'static [&str]) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&[DataType::is_number])?;
        let format = move |row: Vec<Value>| {
            let number = row[0].as_f64().unwrap_or_default();
            let power = (1..units.len()).take_while(|&power| number.abs() >= base.powi(power as i32)).count();
            Ok(format!("{:.2}{}", number / base.powi(power as i32), units[power]).into())
        };
        Ok(Kernel::by_row(DataType::String, format).takes([DataType::Float64]))
    }
}
