//! `CAST`, and the `to…` functions that spell it another way.

use pando_types::{DataType, Result, TimeZone, Value, fail};

use crate::kernel::{Call, Kernel};
use crate::registry::Registry;
use crate::{Cast, exact_constant};

const PLAIN_TARGETS: &str = "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float32 Float64 Bool UUID IPv4 IPv6";

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("CAST _CAST", |call| {
        call.count(2..=2)?;
        cast(call.ty(0), call.text(1)?.parse()?, call.zone)
    });
    all.add_seeing_nulls("accurateCast", |call| accurate(call, false));
    all.add_seeing_nulls("accurateCastOrNull", |call| accurate(call, true));
    all.add_seeing_nulls("toLowCardinality", |call| {
        call.expect(&[DataType::can_be_nullable])?;
        Ok(Kernel::identity(DataType::LowCardinality(Box::new(call.ty(0).plain().clone()))))
    });
    all.add("toString", |call| {
        call.count(1..=2)?;
        cast(&in_zone(call.ty(0), call.named_zone(1)?), DataType::String, call.zone)
    });
    all.add("toFixedString", |call| {
        call.expect(&[DataType::is_string, DataType::is_integer])?;
        cast(call.ty(0), format!("FixedString({})", call.integer(1)?).parse()?, call.zone)
    });
    all.add("toTimezone", |call| {
        call.expect(&[|ty| ty.is_date_or_time() && !ty.is_date(), DataType::is_string])?;
        Ok(Kernel::identity(in_zone(call.ty(0), call.named_zone(1)?)).rising(true))
    });
    all.add("toUnixTimestamp", |call| {
        call.count(1..=2)?;
        cast(call.ty(0), DataType::DateTime(call.named_zone(1)?), call.zone)?.cast_to(&DataType::UInt32, call.zone)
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
    family(all, "DateTime", |call| call.count(1..=2).and_then(|_| Ok((DataType::DateTime(None), call.named_zone(1)?))));
    family(all, "DateTime64", |call| {
        call.count(2..=3).and_then(|_| Ok((format!("DateTime64({})", call.integer(1)?).parse()?, call.named_zone(2)?)))
    });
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

/// `to<name>`, and the `OrZero` and `OrNull` forms that read text without failing.
fn family(
    all: &mut Registry,
    name: &str,
    target: impl Fn(&Call) -> Result<(DataType, Option<TimeZone>)> + Copy + Send + Sync + 'static,
) {
    all.add(&format!("to{name}"), move |call| {
        let (to, zone) = target(call)?;
        cast(&in_zone(call.ty(0), zone), in_zone(&to, zone), zone.unwrap_or(call.zone))
    });
    for (suffix, nullable) in [("OrZero", false), ("OrNull", true)] {
        all.add(&format!("to{name}{suffix}"), move |call| {
            let (to, zone) = target(call)?;
            if !call.ty(0).is_string() {
                return Err(call.illegal());
            }
            let to = in_zone(&to, zone).nullable_if(nullable);
            let parse = Cast::parsing(&to, call.zone, true);
            Ok(Kernel::new(to, move |args, _| parse.apply(&args[0].array)).takes([DataType::String]).costly())
        });
    }
}

fn in_zone(ty: &DataType, zone: Option<TimeZone>) -> DataType {
    match *ty {
        DataType::DateTime(_) => DataType::DateTime(zone),
        DataType::DateTime64 { scale, .. } => DataType::DateTime64 { scale, zone },
        _ => ty.clone(),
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
    if !(from.is_number() || from.is_string()) || !to.is_integer() {
        return Ok(plain);
    }
    let convert = Kernel::by_row(to.clone(), move |row| match exact_constant(&row[0], &from, &to, zone) {
        Ok(Some(value)) => Ok(value),
        _ if or_null => Ok(Value::Null),
        _ => fail!(CANNOT_CONVERT_TYPE, "A value of type {from} cannot be converted to {to} exactly"),
    });
    Ok(convert.can_fail())
}
