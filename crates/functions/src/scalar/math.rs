//! Rounding, and functions of real numbers.

use std::f64::consts;

use num_traits::{AsPrimitive, Euclid, Float, PrimInt, SaturatingMul};
use pando_types::{DataType, MAX_DECIMAL_PRECISION, Result};

use crate::columns::Number;
use crate::dispatch;
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    /// Ties go to the even neighbour for floats, and away from zero for integers and decimals.
    Nearest,
    NearestEven,
    Down,
    Up,
    TowardZero,
}

pub(super) fn register(all: &mut Registry) {
    all.add("round", |call| round(call, Rounding::Nearest));
    all.add("roundBankers", |call| round(call, Rounding::NearestEven));
    all.add("floor", |call| round(call, Rounding::Down));
    all.add("ceil ceiling", |call| round(call, Rounding::Up));
    all.add("trunc truncate", |call| round(call, Rounding::TowardZero));
    all.add("sqrt", real(f64::sqrt));
    all.add("cbrt", real(f64::cbrt));
    all.add("exp", real(f64::exp));
    all.add("exp2", real(f64::exp2));
    all.add("exp10", real(|x| 10f64.powf(x)));
    all.add("log ln", real(f64::ln));
    all.add("log2", real(f64::log2));
    all.add("log10", real(f64::log10));
    all.add("sin", real(f64::sin));
    all.add("cos", real(f64::cos));
    all.add("tan", real(f64::tan));
    all.add("asin", real(f64::asin));
    all.add("acos", real(f64::acos));
    all.add("atan", real(f64::atan));
    all.add("radians", real(f64::to_radians));
    all.add("degrees", real(f64::to_degrees));
    all.add("pow power", real_pair(f64::powf));
    all.add("atan2", real_pair(f64::atan2));
    all.add("pi", |call| call.count(0..=0).and_then(|_| Kernel::constant(DataType::Float64, consts::PI)));
    all.add("e", |call| call.count(0..=0).and_then(|_| Kernel::constant(DataType::Float64, consts::E)));
    all.add("isNaN is_nan", class(f64::is_nan));
    all.add("isFinite is_finite", class(f64::is_finite));
    all.add("isInfinite is_infinite", class(f64::is_infinite));
}

fn real(f: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&[DataType::is_number]).map(|()| Kernel::unary(DataType::Float64, f).takes([DataType::Float64]))
    }
}

fn real_pair(f: fn(f64, f64) -> f64) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&[DataType::is_number, DataType::is_number])?;
        Ok(Kernel::binary(DataType::Float64, f).takes([DataType::Float64, DataType::Float64]))
    }
}

fn class(test: fn(f64) -> bool) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&[DataType::is_number])?;
        Ok(Kernel::unary(DataType::UInt8, move |x| u8::from(test(x))).takes([DataType::Float64]))
    }
}

fn round(call: &Call, rounding: Rounding) -> Result<Kernel> {
    let given = call.expect_some(&[|ty| ty.is_number() && *ty != DataType::BFloat16, DataType::is_integer], 1)?;
    let (ty, scale) = (call.ty(0), i32::from(call.ty(0).scale()));
    let limited = |digits: i64| digits.clamp(-308, 308) as i32;
    let constant = if given == 2 { call.integer(1).ok().map(limited) } else { Some(0) };
    let wide = DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: ty.scale() };
    let (kernel, takes) = match constant {
        _ if ty.is_float() => (
            dispatch!(ty.to_arrow(), [Float32 f32, Float64 f64], T => match constant {
                Some(digits) => Kernel::unary(ty.clone(), round_float::<T>(rounding, digits)),
                None => Kernel::binary(ty.clone(), move |x: T, digits: i64| round_float(rounding, limited(digits))(x)),
            }),
            ty.clone(),
        ),
        Some(digits) if digits >= scale => return Ok(Kernel::identity(ty.clone())),
        Some(digits) if ty.is_decimal() && ty.width() == Some(8) && scale - digits < 18 => {
            return Ok(Kernel::unary(ty.clone(), round_exactly::<i64>(rounding, scale - digits)));
        }
        Some(digits) => (Kernel::unary(wide.clone(), round_exactly::<i128>(rounding, scale - digits)), wide),
        None => (
            Kernel::binary(wide.clone(), move |x, digits| round_exactly::<i128>(rounding, scale - limited(digits))(x)),
            wide,
        ),
    };
    let kernel = kernel.takes([takes, DataType::Int64]);
    if ty.is_integer() { Ok(kernel.held_as(ty.clone())) } else { kernel.cast_to(ty, call.zone) }
}

fn round_float<T: Float + Number + Into<f64>>(rounding: Rounding, digits: i32) -> impl Fn(T) -> T
where
    f64: AsPrimitive<T>,
{
    let unit: T = 10f64.powi(digits.abs().min(19)).as_();
    let whole = move |x: T| match rounding {
        Rounding::Nearest | Rounding::NearestEven => Into::<f64>::into(x).round_ties_even().as_(),
        Rounding::Down => x.floor(),
        Rounding::Up => x.ceil(),
        Rounding::TowardZero => x.trunc(),
    };
    move |x| match digits {
        0.. if (x * unit).is_infinite() => x,
        0.. => whole(x * unit) / unit,
        _ => whole(x / unit) * unit,
    }
}

/// Rounds an integer, or a decimal's unscaled digits, so that the last `dropped` digits are zeros.
fn round_exactly<T>(rounding: Rounding, dropped: i32) -> impl Fn(T) -> T
where
    T: PrimInt + Euclid + SaturatingMul + From<u8>,
{
    let from = <T as From<u8>>::from;
    let (zero, unit) = (T::zero(), from(10).pow(dropped.clamp(0, MAX_DECIMAL_PRECISION.into()) as u32));
    move |x| {
        let (below, above_by) = x.div_rem_euclid(&unit);
        let nearer = |at_a_tie: bool| (above_by > unit - above_by) | (above_by == unit - above_by) & at_a_tie;
        let up = match rounding {
            Rounding::Nearest => nearer(x > zero),
            Rounding::NearestEven => nearer(below & T::one() != zero),
            Rounding::Down => false,
            Rounding::Up => above_by != zero,
            Rounding::TowardZero => (above_by != zero) & (x < zero),
        };
        (below + from(up.into())).saturating_mul(&unit)
    }
}
