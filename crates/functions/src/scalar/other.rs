//! Functions for looking at queries and testing them, and numbers drawn for people.

use std::io::Write;
use std::time::Duration;

use pando_types::{DataType, Result, Value, default_array, error, fail};

use crate::Aggregate;
use crate::columns::{Datum, Number, build_strings};
use crate::kernel::{Call, Kernel, MANY, any};
use crate::registry::Registry;

/// ClickHouse's limit on one call of `sleep`.
const MAX_SLEEP: Duration = Duration::from_secs(3);

pub(super) fn register(all: &mut Registry) {
    all.add_bound("one argument", &["toTypeName"]);
    all.add_bound("one constant string", &["formatQuerySingleLine"]);
    all.add_seeing_nulls("materialize", |call| {
        call.expect(&[any]).map(|()| Kernel::identity(call.ty(0).clone()).volatile())
    });
    all.add_seeing_nulls("identity", |call| call.expect(&[any]).map(|()| Kernel::identity(call.ty(0).clone())));
    all.add_seeing_nulls("ignore", |_| Kernel::constant(DataType::UInt8, 0u8));
    all.add("defaultValueOfTypeName", |call| {
        let ty: DataType = call.count(1..=1).and_then(|_| call.text(0))?.parse()?;
        Kernel::constant(ty.clone(), ty.default_value())
    });
    all.add_seeing_nulls("byteSize", |call| {
        call.count(1..=MANY)?;
        let types: Vec<_> = call.types().cloned().collect();
        let total = move |values: Vec<Value>| types.iter().zip(&values).map(|(ty, value)| byte_size(ty, value)).sum();
        Ok(Kernel::by_row(DataType::UInt64, move |values| Ok(Value::UInt(total(values)))))
    });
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
        let result = aggregate.result_type().clone();
        Ok(Kernel::new(result, move |args, rows| aggregate.of_each_row(std::slice::from_ref(&args[0].array), rows))
            .can_fail())
    });
    all.add("formatReadableSize format_bytes", readable(1024.0, " B, KiB, MiB, GiB, TiB, PiB, EiB, ZiB, YiB"));
    all.add("formatReadableQuantity", readable(1000.0, ", thousand, million, billion, trillion, quadrillion, quintillion, sextillion, septillion, octillion, nonillion"));
    all.add("bar", bar);
}

/// What a value takes in ClickHouse's memory, which is what applications have come to count and bill.
fn byte_size(ty: &DataType, value: &Value) -> u64 {
    const OFFSET: u64 = 8;
    let members = value.as_slice().unwrap_or_default();
    let size = match ty.base() {
        DataType::Nothing => 0,
        DataType::BFloat16 => 2,
        DataType::Uuid | DataType::IPv6 => 16,
        DataType::FixedString(length) => *length as u64,
        DataType::Tuple(elements) => elements.iter().zip(members).map(|(own, value)| byte_size(&own.ty, value)).sum(),
        _ if let Some(element) = ty.element() => {
            OFFSET + members.iter().map(|member| byte_size(&element, member)).sum::<u64>()
        }
        _ if let Some(width) = ty.width() => width as u64,
        _ => OFFSET + value.as_bytes().map_or(0, <[u8]>::len) as u64,
    };
    size + u64::from(ty.is_nullable())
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

fn readable(base: f64, units: &'static str) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&[DataType::is_number])?;
        let units: Vec<_> = units.split(',').collect();
        let run = move |args: &[Datum], rows| {
            let numbers = f64::slice(&args[0].array);
            build_strings(rows, |row, out| {
                let (mut number, mut power) = (numbers[row], 0);
                while number.abs() >= base && power + 1 < units.len() {
                    (number, power) = (number / base, power + 1);
                }
                // Only odd eighths lie halfway between two hundredths, and Rust would round them to the even one.
                if (number.abs() * 8.0) % 2.0 == 1.0 {
                    number = (number * 100.0).round() / 100.0;
                }
                Ok(if number.is_nan() {
                    write!(out, "nan{}", units[0])
                } else {
                    write!(out, "{number:.2}{}", units[power])
                }?)
            })
        };
        Ok(Kernel::new(DataType::String, run).takes([DataType::Float64]))
    }
}

fn bar(call: &Call) -> Result<Kernel> {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    call.expect_some(&[DataType::is_number as fn(&DataType) -> bool; 4], 1)?;
    let run = |args: &[Datum], rows| {
        let numbers: Vec<_> = args.iter().map(Datum::numbers::<f64>).collect();
        build_strings(rows, |row, out| {
            let [x, low, high, width] = [0, 1, 2, 3].map(|index| numbers.get(index).map_or(80.0, |number| number(row)));
            if !(1.0..=1000.0).contains(&width) {
                fail!(ARGUMENT_OUT_OF_BOUND, "The width of a bar must be from 1 to 1000");
            }
            let filled = if x <= low {
                0.0
            } else if x >= high {
                width
            } else {
                (x - low) / (high - low) * width
            };
            (0..filled as usize).for_each(|_| out.extend_from_slice("█".as_bytes()));
            out.extend_from_slice(EIGHTHS[(filled.fract() * 8.0) as usize].as_bytes());
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).takes(vec![DataType::Float64; 4]).can_fail())
}
