//! `CAST`, and the `to…` functions that spell it another way.

use pando_types::{DataType, Result, TimeZone, Value, error};

use crate::cast::{parse_plain_time, range_of};
use crate::kernel::{Call, Kernel, any};
use crate::registry::Registry;
use crate::{Cast, Datum, exact_constant};

const PLAIN_TARGETS: &str =
    "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 BFloat16 Float32 Float64 Bool UUID IPv4 IPv6";

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("CAST _CAST", |call| {
        call.count(2..=2)?;
        cast(call.ty(0), call.text(1)?.parse()?, call.zone)
    });
    all.add_seeing_nulls("accurateCast", |call| accurate(call, false));
    all.add_seeing_nulls("accurateCastOrNull", |call| accurate(call, true));
    all.add_seeing_nulls("toLowCardinality", |call| {
        call.expect(&[DataType::is_scalar])?;
        Ok(Kernel::identity(DataType::LowCardinality(Box::new(call.ty(0).plain().clone()))))
    });
    all.add("toString", |call| {
        call.expect_some(&[any, DataType::is_string], 1)?;
        cast(&call.ty(0).in_zone(call.named_zone(1)?), DataType::String, call.zone)
    });
    all.add("toFixedString", |call| {
        call.expect(&[DataType::is_string, DataType::is_integer])?;
        cast(call.ty(0), format!("FixedString({})", call.integer(1)?).parse()?, call.zone)
    });
    all.add("toTimezone", |call| {
        call.expect(&[|ty| ty.is_date_or_time() && !ty.is_date(), DataType::is_string])?;
        Ok(Kernel::identity(call.ty(0).in_zone(call.named_zone(1)?)).rising(true))
    });
    all.add("toUnixTimestamp", |call| {
        call.count(1..=2)?;
        let through = if call.ty(0).is_number() || matches!(call.ty(0), DataType::DateTime64 { .. }) {
            call.ty(0).clone()
        } else {
            DataType::DateTime(call.named_zone(1)?)
        };
        let nullable = call.has_nullable && call.ty(0).is_string();
        cast(call.ty(0), through.nullable_if(nullable), call.zone)?
            .cast_to(&DataType::UInt32.nullable_if(nullable), call.zone)
    });
    for name in PLAIN_TARGETS.split(' ') {
        family(all, name, move |call| call.count(1..=1).and_then(|_| Ok((name.parse()?, None))));
    }
    for name in ["Date", "Date32"] {
        family(all, name, move |call| call.count(1..=2).and_then(|_| Ok((name.parse()?, call.named_zone(1)?))));
    }
    for name in ["Decimal32", "Decimal64", "Decimal128"] {
        family(all, name, move |call| {
            call.count(2..=2).and_then(|_| Ok((format!("{name}({})", call.integer(1)?).parse()?, None)))
        });
    }
    family(all, "DateTime", |call| time_target(call, "DateTime", 0));
    family(all, "DateTime64", |call| time_target(call, "DateTime64", 3));
    for (unit, scale) in [("Milli", 3), ("Micro", 6), ("Nano", 9)] {
        all.add(&format!("toUnixTimestamp64{unit}"), move |call| {
            call.expect(&[|ty| matches!(ty, DataType::DateTime64 { .. })])?;
            Ok(Kernel::identity(DataType::Int64).takes([DataType::DateTime64 { scale, zone: None }]).rising(true))
        });
        all.add(&format!("fromUnixTimestamp64{unit}"), move |call| {
            call.expect_some(&[DataType::is_integer, DataType::is_string], 1)?;
            Ok(Kernel::identity(DataType::DateTime64 { scale, zone: call.named_zone(1)? }).takes([DataType::Int64]))
        });
    }
}

/// From a value, an optional scale and an optional zone.
fn time_target(call: &Call, name: &str, default_scale: i64) -> Result<(DataType, Option<TimeZone>)> {
    let has_scale = call.count(1..=3)? > 1 && call.ty(1).is_integer();
    let scale = if has_scale { call.integer(1)? } else { default_scale };
    Ok((format!("{name}({scale})").parse()?, call.named_zone(1 + usize::from(has_scale))?))
}

/// The endings of the functions that read text: whether they go on after a failure, and whether they then give NULL.
pub(super) const FAILURES: [(&str, bool, bool); 3] =
    [("", false, false), ("OrZero", true, false), ("OrNull", true, true)];

pub(super) fn reading(parse: Cast, result: DataType) -> Kernel {
    let can_fail = parse.can_fail();
    let kernel = Kernel::new(result, move |args, _| parse.apply(&args[0].array)).takes([DataType::String]).costly();
    if can_fail { kernel.can_fail() } else { kernel }
}

/// `to<name>`, and the `OrZero` and `OrNull` forms that read text without failing.
fn family(
    all: &mut Registry,
    name: &str,
    target: impl Fn(&Call) -> Result<(DataType, Option<TimeZone>)> + Copy + Send + Sync + 'static,
) {
    for (suffix, lenient, nullable) in FAILURES {
        let alias = if name == "Date" && !lenient { " date" } else { "" };
        all.add(&format!("to{name}{suffix}{alias}"), move |call| {
            let (to, named) = target(call)?;
            let (to, zone) = (to.in_zone(named), named.unwrap_or(call.zone));
            // As with `CAST` to a Nullable type, Nullable text that cannot be read becomes NULL.
            let (base, reads_nullable) = (to.clone(), call.has_nullable && call.ty(0).is_string());
            match lenient {
                false => cast(&call.ty(0).in_zone(named), to.nullable_if(reads_nullable), zone),
                true if !call.ty(0).is_string() => Err(call.illegal()),
                true => {
                    let to = to.nullable_if(nullable);
                    Ok(reading(
                        match base.is_time() {
                            true => Cast::parsing_with(&to, true, move |bytes| parse_plain_time(&base, bytes, zone)),
                            false => Cast::parsing(&to, zone, true),
                        },
                        to,
                    ))
                }
            }
        });
    }
}

fn cast(from: &DataType, to: DataType, zone: TimeZone) -> Result<Kernel> {
    use DataType as T;
    let cast = Cast::new(from, &to, zone)?;
    let widens = from.is_integer()
        && to.is_integer()
        && crate::supertype([from.base(), to.base()]).is_ok_and(|common| common == *to.base());
    let keeps_time_order = matches!(
        (from.base(), to.base()),
        (T::DateTime(_), T::Date | T::Date32 | T::DateTime(_) | T::DateTime64 { .. } | T::UInt32)
            | (T::Date, T::Date | T::Date32)
    );
    let (can_fail, costly) = (cast.can_fail(), from.is_string() && !to.is_string());
    let mut kernel = Kernel::new(to, move |args, _| cast.apply(&args[0].array)).rising(widens || keeps_time_order);
    (kernel.traits.can_fail, kernel.traits.costly) = (can_fail, costly);
    Ok(kernel)
}

fn accurate(call: &Call, or_null: bool) -> Result<Kernel> {
    call.count(2..=2)?;
    let (from, to, zone) = (call.ty(0).clone(), call.text(1)?.parse::<DataType>()?.nullable_if(or_null), call.zone);
    let plain = cast(&from, to.clone(), zone)?;
    let must_be_exact = match from.base() {
        _ if from.is_string() => to.is_integer(),
        _ if from.is_decimal() => false,
        _ => {
            from.is_number()
                && (to.is_integer() && *to.base() != DataType::Bool
                    || to.is_float()
                    || to.is_date()
                    || matches!(to.base(), DataType::DateTime(_)))
        }
    };
    if !(must_be_exact || or_null && plain.traits.can_fail) {
        return Ok(plain);
    }
    let (constant_type, result) = (from.clone(), to.clone());
    let convert = move |value: &Value| match must_be_exact {
        true if to.is_date_or_time() => {
            let fits = |seconds| (range_of(&to).0..=range_of(&DataType::DateTime(None)).1).contains(&seconds);
            value.as_f64().filter(|&number| fits(number as i64)).and_then(|_| one(&plain, &constant_type, value))
        }
        true if value.as_f64().is_some_and(|number| !number.is_finite()) && to.is_float() => Some(value.clone()),
        true => exact_constant(value, &constant_type, &to, zone).ok().flatten(),
        false => one(&plain, &constant_type, value),
    };
    let failure = error!(CANNOT_CONVERT_TYPE, "A value of type {from} cannot be converted to {result} exactly");
    let row = move |row: Vec<Value>| convert(&row[0]).or(or_null.then_some(Value::Null)).ok_or_else(|| failure.clone());
    Ok(Kernel::by_row(result, row).can_fail())
}

fn one(kernel: &Kernel, ty: &DataType, value: &Value) -> Option<Value> {
    Some(Value::from_array(&(kernel.run)(&[Datum::constant(ty, value).ok()?], 1).ok()?, 0))
}
