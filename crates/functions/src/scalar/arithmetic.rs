//! Arithmetic. A result is wide enough for any operands, up to 64 bits, where it wraps.

use arrow::datatypes::ArrowNativeTypeOp;
use pando_types::{DataType, MAX_DECIMAL_PRECISION, Result, error, fail};

use super::date_arithmetic;
use crate::cast::WIDE;
use crate::divisor::Divisor;
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;
use crate::{dispatch, with_number};

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Plus,
    Minus,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, PartialEq)]
enum Division {
    Quotient,
    Remainder,
    PositiveRemainder,
}

pub(super) fn register(all: &mut Registry) {
    all.add("plus", |call| arithmetic(call, Operator::Plus));
    all.add("minus", |call| arithmetic(call, Operator::Minus));
    all.add("multiply", |call| arithmetic(call, Operator::Multiply));
    all.add("divide", |call| arithmetic(call, Operator::Divide));
    all.add("intDiv", |call| division(call, Division::Quotient, false));
    all.add("intDivOrZero", |call| division(call, Division::Quotient, true));
    all.add("modulo mod", |call| division(call, Division::Remainder, false));
    all.add("moduloOrZero", |call| division(call, Division::Remainder, true));
    all.add("positiveModulo pmod positive_modulo", |call| division(call, Division::PositiveRemainder, false));
    all.add("negate", |call| {
        call.expect(&[|ty| ty.is_number() || matches!(ty, DataType::Interval(_))])?;
        let ty = if call.ty(0).is_unsigned() { DataType::integer(true, 2 * widest(call)) } else { call.ty(0).clone() };
        Ok(with_number!(ty.to_arrow(), T => Kernel::unary(ty.clone(), T::neg_wrapping)).takes([ty]))
    });
    all.add("abs", |call| {
        call.expect(&[DataType::is_number])?;
        let ty = call.ty(0);
        let result = if ty.is_integer() { DataType::integer(false, widest(call)) } else { ty.clone() };
        let magnitude = with_number!(ty.to_arrow(), T => {
            Kernel::unary(ty.clone(), |x: T| if x.is_lt(T::ZERO) { x.neg_wrapping() } else { x })
        });
        magnitude.cast_to(&result, call.zone)
    });
    all.add("sign", |call| {
        call.expect(&[DataType::is_number])?;
        Ok(Kernel::unary(DataType::Int8, |x: f64| if x < 0.0 { -1 } else { i8::from(x != 0.0) })
            .takes([DataType::Float64]))
    });
    all.add("gcd", |call| divisors(call, |_, _, divisor| divisor));
    all.add("lcm", |call| divisors(call, |a, b, divisor| (a / divisor).wrapping_mul(b)));
}

/// A function of two magnitudes and their greatest common divisor.
fn divisors(call: &Call, finish: fn(u64, u64, u64) -> u64) -> Result<Kernel> {
    call.expect(&[DataType::is_integer, DataType::is_integer])?;
    let compute = move |a: i128, b: i128| {
        let (a, b) = (a.unsigned_abs() as u64, b.unsigned_abs() as u64);
        let (mut divisor, mut rest) = (a, b);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        (a > 0 && b > 0).then(|| finish(a, b, divisor))
    };
    let failure = error!(ILLEGAL_DIVISION, "An argument of {} is zero", call.name);
    let result = DataType::integer(any_signed(call), 2 * widest(call));
    Kernel::partial(DataType::UInt64, failure, compute).takes([WIDE, WIDE]).cast_to(&result, call.zone)
}

pub(super) fn widest(call: &Call) -> usize {
    call.types().filter_map(DataType::width).max().unwrap_or(1)
}

pub(super) fn any_signed(call: &Call) -> bool {
    call.types().any(|ty| !ty.is_unsigned() && *ty != DataType::IPv4)
}

fn arithmetic(call: &Call, operator: Operator) -> Result<Kernel> {
    call.count(2..=2)?;
    if matches!(operator, Operator::Plus | Operator::Minus) && date_arithmetic::is_operation(call) {
        return date_arithmetic::operator(call, operator == Operator::Minus);
    }
    if let (DataType::Interval(_), Operator::Plus | Operator::Minus, true) =
        (call.ty(0), operator, call.ty(0) == call.ty(1))
    {
        let sign = if operator == Operator::Plus { 1 } else { -1 };
        return Ok(Kernel::binary(call.ty(0).clone(), move |a: i64, b: i64| a.wrapping_add(b.wrapping_mul(sign))));
    }
    call.expect(&[|ty| ty.is_number() || *ty == DataType::IPv4, |ty| ty.is_number() || *ty == DataType::IPv4])?;
    let has_float = call.types().any(DataType::is_float);
    if !has_float && call.types().any(DataType::is_decimal) {
        return decimal(call, operator);
    }
    let ty = match has_float || operator == Operator::Divide {
        true => DataType::Float64,
        false => DataType::integer(any_signed(call) || operator == Operator::Minus, 2 * widest(call)),
    };
    if let Some(kernel) = widening(call, operator, &ty) {
        return Ok(kernel);
    }
    let kernel = dispatch!(ty.to_arrow(), [UInt16 u16, UInt32 u32, UInt64 u64, Int16 i16, Int32 i32, Int64 i64, Float64 f64], T => {
        match operator {
            Operator::Plus => Kernel::binary(ty.clone(), T::add_wrapping),
            Operator::Minus => Kernel::binary(ty.clone(), T::sub_wrapping),
            Operator::Multiply => Kernel::binary(ty.clone(), T::mul_wrapping),
            Operator::Divide => Kernel::binary(ty.clone(), |a: f64, b: f64| a / b),
        }
    });
    Ok(kernel.takes([ty.clone(), ty]))
}

/// Widens operands of 32 bits as it goes, which spares two columns of 64 bits. No result can overflow.
fn widening(call: &Call, operator: Operator, result: &DataType) -> Option<Kernel> {
    let (ty, is_signed) = (result.clone(), any_signed(call));
    let fits = |ty: &DataType| ty.is_integer() && !(is_signed && *ty == DataType::UInt32);
    if widest(call) != 4 || !call.types().all(fits) {
        return None;
    }
    let kernel = match (operator, is_signed) {
        (Operator::Plus, false) => Kernel::binary(ty, |a: u32, b: u32| u64::from(a) + u64::from(b)),
        (Operator::Minus, false) => Kernel::binary(ty, |a: u32, b: u32| i64::from(a) - i64::from(b)),
        (Operator::Multiply, false) => Kernel::binary(ty, |a: u32, b: u32| u64::from(a) * u64::from(b)),
        (Operator::Plus, true) => Kernel::binary(ty, |a: i32, b: i32| i64::from(a) + i64::from(b)),
        (Operator::Minus, true) => Kernel::binary(ty, |a: i32, b: i32| i64::from(a) - i64::from(b)),
        (Operator::Multiply, true) => Kernel::binary(ty, |a: i32, b: i32| i64::from(a) * i64::from(b)),
        (Operator::Divide, _) => return None,
    };
    Some(kernel.takes(vec![DataType::integer(is_signed, 4); 2]))
}

fn decimal(call: &Call, operator: Operator) -> Result<Kernel> {
    let precision = match call.types().filter(|ty| ty.is_decimal()).filter_map(DataType::width).max() {
        Some(4) => 9,
        Some(8) => 18,
        _ => MAX_DECIMAL_PRECISION,
    };
    let (left, right) = (call.ty(0).scale(), call.ty(1).scale());
    let (scales, scale) = match operator {
        Operator::Plus | Operator::Minus => ([left.max(right); 2], left.max(right)),
        Operator::Multiply => ([left, right], left + right),
        Operator::Divide if call.ty(0).is_integer() => ([right, right], right),
        Operator::Divide => ([left, right], left),
    };
    if scale > precision {
        fail!(ARGUMENT_OUT_OF_BOUND, "The result of {} would have a scale of {scale}, above its precision", call.name);
    }
    let (ty, overflow) = (DataType::Decimal { precision, scale }, error!(DECIMAL_OVERFLOW, "Decimal math overflow"));
    let kernel = dispatch!(ty.to_arrow(), [Int32 i32, Int64 i64, Decimal128 i128], T => match operator {
        Operator::Plus => Kernel::partial(ty, overflow, T::checked_add),
        Operator::Minus => Kernel::partial(ty, overflow, T::checked_sub),
        Operator::Multiply => Kernel::partial(ty, overflow, T::checked_mul),
        Operator::Divide => {
            let (unit, failure) = (T::pow(10, right.into()), error!(ILLEGAL_DIVISION, "Division by zero, or decimal overflow"));
            Kernel::partial(ty, failure, move |a: T, b: T| a.checked_mul(unit)?.checked_div(b))
        }
    });
    Ok(kernel.takes(scales.map(|scale| DataType::Decimal { precision, scale })))
}

#[allow(clippy::useless_conversion, reason = "the dispatch includes i128")]
fn division(call: &Call, kind: Division, or_zero: bool) -> Result<Kernel> {
    let is_whole =
        |ty: &DataType| ty.is_integer() || matches!(ty, DataType::Date | DataType::DateTime(_) | DataType::IPv4);
    call.count(2..=2)?;
    if kind == Division::Quotient
        && !or_zero
        && call.types().any(DataType::is_decimal)
        && !call.types().any(DataType::is_float)
    {
        call.expect(&[DataType::is_number, DataType::is_number])?;
        let quotient = decimal(call, Operator::Divide)?;
        let whole = DataType::integer(true, quotient.result.width().unwrap_or(8));
        return quotient.cast_to(&whole, call.zone);
    }
    if !call.types().all(|ty| is_whole(ty) || ty.is_float()) {
        return Err(call.illegal());
    }
    let is_signed = |ty: &DataType| ty.is_signed() || ty.is_float();
    let (left, right) = (call.ty(0), call.ty(1));
    let (signed, width) = (call.types().any(is_signed), |ty: &DataType| ty.width().unwrap_or(8));
    let has_float = call.types().any(DataType::is_float);
    let result = match kind {
        Division::Quotient => DataType::integer(signed, width(left)),
        _ if has_float => DataType::Float64,
        Division::Remainder if is_signed(left) => DataType::integer(true, 2 * width(right)),
        _ => DataType::integer(false, width(right)),
    };
    let by_zero = error!(ILLEGAL_DIVISION, "Division by zero, or of the least signed number by -1");
    let common = match (signed, widest(call)) {
        _ if has_float => DataType::Float64,
        (false, width) => DataType::integer(false, width.max(4)),
        (true, _) if call.types().any(|ty| *ty == DataType::UInt64) => WIDE,
        (true, _) => DataType::Int64,
    };
    let divisor = call.arguments[1].constant.as_ref().and_then(|divisor| divisor.as_i128()).filter(|_| !has_float);
    // The least signed number has no opposite.
    let least = (left.is_signed() && right.is_signed()).then(|| -1i128 << (8 * width(left) - 1));
    let overflows = move |a: i128, b: i128| b == -1 && Some(a) == least;
    let mut kernel = match (has_float, kind) {
        (true, Division::Quotient) => Kernel::partial(common.clone(), by_zero, move |a: f64, b: f64| {
            Some(a / b).filter(|quotient| quotient.is_finite()).or(or_zero.then_some(0.0))
        }),
        (true, Division::Remainder) => {
            Kernel::binary(common.clone(), move |a: f64, b: f64| if or_zero && b == 0.0 { 0.0 } else { a % b })
        }
        (true, Division::PositiveRemainder) => Kernel::binary(common.clone(), f64::rem_euclid),
        (false, _) if let Some(by) = divisor.and_then(|by| u64::try_from(by).ok()).filter(|&by| by > 1 && !signed) => {
            by_constant(&common, by, kind)
        }
        (false, _) => dispatch!(common.to_arrow(), [UInt32 u32, UInt64 u64, Int64 i64, Decimal128 i128], T => {
            Kernel::partial(common.clone(), by_zero, move |a: T, b: T| match kind {
                _ if b == 0 || overflows(a.into(), b.into()) => or_zero.then_some(0),
                Division::Quotient => Some(a.wrapping_div(b)),
                Division::Remainder => Some(a.wrapping_rem(b)),
                Division::PositiveRemainder => Some(a.wrapping_rem_euclid(b)),
            })
        }),
    };

    kernel.traits.can_fail &= !or_zero && divisor.is_none_or(|divisor| matches!(divisor, -1 | 0));
    let rising = kind == Division::Quotient && is_signed(left) == signed && divisor.is_some_and(|divisor| divisor > 0);
    Ok(kernel.takes([common.clone(), common]).cast_to(&result, call.zone)?.rising(rising))
}

/// For unsigned numbers, and a divisor of their type that is at least 2.
fn by_constant(ty: &DataType, divisor: u64, kind: Division) -> Kernel {
    let (by, narrow) = (Divisor::new(divisor), divisor as u32);
    match (ty, kind == Division::Quotient) {
        (DataType::UInt32, true) => Kernel::unary(ty.clone(), move |number| by.narrow(number)),
        (DataType::UInt32, false) => Kernel::unary(ty.clone(), move |number: u32| number - by.narrow(number) * narrow),
        (_, true) => Kernel::unary(ty.clone(), move |number| by.wide(number)),
        (_, false) => Kernel::unary(ty.clone(), move |number: u64| number - by.wide(number) * divisor),
    }
}
