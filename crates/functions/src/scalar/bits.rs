//! Operations on the bits of integers and strings.

use pando_types::{DataType, Result, error, fail};

use super::arithmetic::{any_signed, widest};
use crate::columns::{Datum, build_strings};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;
use crate::with_integer;

macro_rules! bitwise {
    ($operation:expr) => {
        |call| {
            if call.count(2..=2).is_ok() && call.types().all(DataType::is_string) {
                return of_bytes(call, $operation);
            }
            let ty = operand_type(call)?;
            let result = if call.types().all(|ty| *ty == DataType::Bool) { DataType::Bool } else { ty.clone() };
            Ok(with_integer!(ty.to_arrow(), T => Kernel::binary::<T, T, T>(result, $operation)).takes([ty.clone(), ty]))
        }
    };
}

pub(super) fn register(all: &mut Registry) {
    all.add("bitAnd bitwise_and", bitwise!(|a, b| a & b));
    all.add("bitOr bitwise_or", bitwise!(|a, b| a | b));
    all.add("bitXor bitwise_xor", bitwise!(|a, b| a ^ b));
    all.add("bitShiftLeft", |call| shift(call, true));
    all.add("bitShiftRight", |call| shift(call, false));
    all.add("bitNot", |call| {
        call.expect(&[|ty| ty.is_string() || ty.is_integer() && *ty != DataType::Bool])?;
        if call.ty(0).is_string() {
            let inverted = super::strings::rewriting(|bytes, out| out.extend(bytes.iter().map(|byte| !byte)));
            return Ok(inverted(call)?.giving(call.ty(0).clone()));
        }
        Ok(with_integer!(call.ty(0).to_arrow(), T => Kernel::unary(call.ty(0).clone(), |x: T| !x)))
    });
    all.add("bitCount", |call| {
        call.expect(&[|ty| ty.is_integer() || ty.is_float() || *ty == DataType::String])?;
        let ones = |bytes: &[u8]| bytes.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>();
        Ok(match call.ty(0) {
            DataType::String => Kernel::of_string(DataType::UInt64, ones),
            ty => crate::with_number!(ty.to_arrow(), T => Kernel::unary(DataType::UInt8, move |x: T| ones(&x.to_le_bytes()) as u8)),
        })
    });
    all.add("bitTest", |call| {
        call.expect(&[DataType::is_integer, DataType::is_integer])?;
        let (bits, outside) =
            (8 * call.ty(0).width().unwrap_or(8) as u64, error!(ARGUMENT_OUT_OF_BOUND, "The number has no such bit"));
        let test = move |number: u64, bit: u64| (bit < bits).then(|| (number >> bit & 1) as u8);
        Ok(Kernel::partial(DataType::UInt8, outside, test).takes([DataType::UInt64, DataType::UInt64]))
    });
}

fn of_bytes(call: &Call, operation: fn(u8, u8) -> u8) -> Result<Kernel> {
    if call.ty(0) != call.ty(1) {
        return Err(call.illegal());
    }
    let run = move |args: &[Datum], rows| {
        let (left, right) = (args[0].strings(), args[1].strings());
        build_strings(rows, |row, out| {
            if left(row).len() != right(row).len() {
                fail!(BAD_ARGUMENTS, "The strings of an operation on bits must have equal lengths");
            }
            out.extend(left(row).iter().zip(right(row)).map(|(&a, &b)| operation(a, b)));
            Ok(())
        })
    };
    Ok(Kernel::new(call.ty(0).clone(), run).can_fail())
}

fn operand_type(call: &Call) -> Result<DataType> {
    call.expect(&[DataType::is_integer, DataType::is_integer])?;
    Ok(DataType::integer(any_signed(call), widest(call)))
}

/// Shifting by the width of the first argument, or more, gives 0.
fn shift(call: &Call, left: bool) -> Result<Kernel> {
    let (ty, bits) = (operand_type(call)?, 8 * call.ty(0).width().unwrap_or(8) as u64);
    let (negative, may_be_negative) =
        (error!(ARGUMENT_OUT_OF_BOUND, "Cannot shift by a negative number"), call.ty(1).is_signed());
    let mut kernel = with_integer!(ty.to_arrow(), T => Kernel::partial(ty.clone(), negative, move |x: T, by: u64| match by {
        _ if by < bits => Some(if left { x << by } else { x >> by }),
        _ => (!may_be_negative || by.cast_signed() > 0).then_some(0),
    }));
    kernel.traits.can_fail = may_be_negative;
    Ok(kernel.takes([ty, DataType::UInt64]))
}
