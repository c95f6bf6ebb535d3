//! Rounding, and functions of real numbers.

use std::f64::consts;
use std::hint::select_unpredictable;

use num_traits::{AsPrimitive, Float, PrimInt};
use pando_types::kernels::bounds;
use pando_types::{DataType, MAX_DECIMAL_PRECISION, Result, fail};

use crate::columns::{Datum, Number};
use crate::dispatch;
use crate::divisor::Divisor;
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
    all.add("exp10", real(pxfm::f_exp10));
    all.add("log ln", real(f64::ln));
    all.add("log2", real(f64::log2));
    all.add("log10", real(f64::log10));
    all.add("sin", real(pxfm::f_sin));
    all.add("cos", real(pxfm::f_cos));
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
                Some(digits) => rounding_floats::<T>(ty, rounding, digits),
                None => Kernel::binary(ty.clone(), move |x: T, digits: i64| {
                    to_places(x, unit_of(limited(digits)), digits >= 0, |x| whole(x, rounding))
                }),
            }),
            ty.clone(),
        ),
        Some(digits) if digits >= scale => return Ok(Kernel::identity(ty.clone())),
        Some(digits) if ty.is_decimal() && ty.width() == Some(8) && scale - digits < 18 => {
            return Ok(rounding_decimals(ty, rounding, scale - digits));
        }
        Some(digits) => (Kernel::unary(wide.clone(), round_exactly(rounding, scale - digits)), wide),
        None => {
            (Kernel::binary(wide.clone(), move |x, digits| round_exactly(rounding, scale - limited(digits))(x)), wide)
        }
    };
    let kernel = kernel.takes([takes, DataType::Int64]);
    if ty.is_integer() { Ok(kernel.held_as(ty.clone())) } else { kernel.cast_to(ty, call.zone) }
}

/// A loop for each way of rounding, so that none has a branch and all use vectors.
fn rounding_floats<T: Float + Number + Into<f64>>(ty: &DataType, rounding: Rounding, digits: i32) -> Kernel
where
    f64: AsPrimitive<T>,
{
    fn by<T: Float + Number>(ty: &DataType, digits: i32, whole: impl Fn(T) -> T + Send + Sync + 'static) -> Kernel
    where
        f64: AsPrimitive<T>,
    {
        let unit = unit_of::<T>(digits);
        match digits {
            0 => Kernel::unary(ty.clone(), whole),
            1.. => Kernel::unary(ty.clone(), move |x: T| to_places(x, unit, true, &whole)),
            _ => Kernel::unary(ty.clone(), move |x: T| to_places(x, unit, false, &whole)),
        }
    }
    match rounding {
        Rounding::Nearest | Rounding::NearestEven => by(ty, digits, |x: T| whole(x, Rounding::Nearest)),
        Rounding::Down => by(ty, digits, T::floor),
        Rounding::Up => by(ty, digits, T::ceil),
        Rounding::TowardZero => by(ty, digits, T::trunc),
    }
}

fn unit_of<T: Number>(digits: i32) -> T
where
    f64: AsPrimitive<T>,
{
    10f64.powi(digits.abs().min(19)).as_()
}

#[inline(always)]
fn whole<T: Float + Number + Into<f64>>(x: T, rounding: Rounding) -> T
where
    f64: AsPrimitive<T>,
{
    match rounding {
        Rounding::Nearest | Rounding::NearestEven => Into::<f64>::into(x).round_ties_even().as_(),
        Rounding::Down => x.floor(),
        Rounding::Up => x.ceil(),
        Rounding::TowardZero => x.trunc(),
    }
}

/// Rounds to a multiple of `unit`, or if the places are `after_point`, of its inverse.
#[inline(always)]
fn to_places<T: Float>(x: T, unit: T, after_point: bool, whole: impl Fn(T) -> T) -> T {
    match after_point {
        true => select_unpredictable((x * unit).is_infinite(), x, whole(x * unit) / unit),
        false => whole(x / unit) * unit,
    }
}

/// For decimals of 64 bits. Only the least and the greatest are widened, to see whether any rounds out of range.
fn rounding_decimals(ty: &DataType, rounding: Rounding, dropped: i32) -> Kernel {
    let (name, unit) = (ty.to_string(), 10i64.pow(dropped as u32));
    let by = Divisor::new(unit as u64);
    let run = move |args: &[Datum], _| {
        let numbers = i64::slice(&args[0].array);
        let fits = |end: i64| i64::try_from(round_exactly(rounding, dropped)(end.into())).is_ok();
        if !<[i64; 2]>::from(bounds(numbers)).into_iter().all(fits) {
            fail!(DECIMAL_OVERFLOW, "A value does not fit {name}");
        }
        let round = |x: i64| {
            // Flipping a negative number's bits makes the unsigned quotient that of rounding down.
            let below = by.wide((x ^ x >> 63) as u64) as i64 ^ x >> 63;
            let up = rounds_up(rounding, x, below, x.wrapping_sub(below.wrapping_mul(unit)), unit);
            (below + i64::from(up)) * unit
        };
        Ok(i64::array(numbers.iter().copied().map(round).collect()))
    };
    Kernel::new(ty.clone(), run).can_fail()
}

/// Rounds an integer, or a decimal's unscaled digits, so that the last `dropped` digits are zeros.
fn round_exactly(rounding: Rounding, dropped: i32) -> impl Fn(i128) -> i128 {
    let unit = 10i128.pow(dropped.clamp(0, MAX_DECIMAL_PRECISION.into()) as u32);
    move |x| {
        let below = x.div_euclid(unit);
        (below + i128::from(rounds_up(rounding, x, below, x.rem_euclid(unit), unit))).saturating_mul(unit)
    }
}

/// `x` is `below` units, and `above_by` more.
#[inline(always)]
fn rounds_up<T: PrimInt>(rounding: Rounding, x: T, below: T, above_by: T, unit: T) -> bool {
    let zero = T::zero();
    let nearer = |at_a_tie: bool| (above_by > unit - above_by) | (above_by == unit - above_by) & at_a_tie;
    match rounding {
        Rounding::Nearest => nearer(x > zero),
        Rounding::NearestEven => nearer(below & T::one() != zero),
        Rounding::Down => false,
        Rounding::Up => above_by != zero,
        Rounding::TowardZero => (above_by != zero) & (x < zero),
    }
}
