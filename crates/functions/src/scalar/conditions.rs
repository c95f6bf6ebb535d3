//! Three-valued logic, choosing between values, and testing for NULL.
//!
//! These kernels see every argument for every row. Keeping a branch that can fail away from the rows that don't
//! take it is the caller's job.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use pando_types::{DataType, Result, Value, default_array, fail};

use crate::choose::choose;
use crate::columns::{Datum, all_bits, bits_array, fill_nulls};
use crate::kernel::{Call, Kernel, MANY, any};
use crate::registry::Registry;
use crate::supertype::supertype_of;

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("and", |call| connective(call, false));
    all.add_seeing_nulls("or", |call| connective(call, true));
    all.add("not", |call| {
        call.count(1..=1)?;
        Ok(Kernel::new(logic_type(call)?, |args, rows| Ok(bits_array(!&args[0].truth(rows)))).takes_bits())
    });
    all.add("xor", |call| {
        call.count(2..=MANY)?;
        let parity =
            |args: &[Datum], rows| args.iter().fold(all_bits(false, rows), |odd, next| &odd ^ &next.truth(rows));
        Ok(Kernel::new(logic_type(call)?, move |args, rows| Ok(bits_array(parity(args, rows)))).takes_bits())
    });
    all.add_seeing_nulls("if", |call| call.count(3..=3).and_then(|_| branches(call)));
    all.add_seeing_nulls("multiIf caseWithoutExpression caseWithoutExpr", branches);
    all.add_bound("a value, pairs of a candidate and its result, and a default", &["caseWithExpression"]);
    all.add_bound("a value, two constant arrays and optionally a default", &["transform"]);
    all.add_bound("two arguments", &["nullIf", "ifNotFinite"]);
    all.add_seeing_nulls("isNull", |call| null_test(call, |valid| !&valid));
    all.add_seeing_nulls("isNotNull", |call| null_test(call, |valid| valid));
    all.add_seeing_nulls("ifNull", |call| call.count(2..=2).and_then(|_| coalesce(call)));
    all.add_seeing_nulls("coalesce", coalesce);
    all.add_seeing_nulls("toNullable", |call| {
        call.expect(&[DataType::can_be_nullable]).map(|()| Kernel::identity(call.ty(0).nullable()))
    });
    all.add_seeing_nulls("assumeNotNull", |call| {
        call.expect(&[any])?;
        let default = default_array(call.ty(0).base(), 1)?;
        Ok(Kernel::new(call.ty(0).base().clone(), move |args, _| fill_nulls(&args[0].array, &default))
            .keeps_dictionary())
    });
}

fn logic_type(call: &Call) -> Result<DataType> {
    if !call.types().all(DataType::is_condition) {
        return Err(call.illegal());
    }
    let base = if call.types().any(|ty| *ty.base() == DataType::Bool) { DataType::Bool } else { DataType::UInt8 };
    Ok(base.nullable_if(call.types().any(DataType::is_nullable)))
}

/// `and`, which one false operand decides, or `or`, which a true one does. Undecided rows with a NULL are NULL.
fn connective(call: &Call, deciding: bool) -> Result<Kernel> {
    call.count(2..=MANY)?;
    let run = move |args: &[Datum], rows| {
        let (mut decided, mut all_nulls) = (all_bits(false, rows), None);
        for argument in args {
            let (bits, nulls) = argument.bits(rows);
            let decides = if deciding { bits } else { !&bits };
            decided = &decided | &nulls.as_ref().map_or_else(|| decides.clone(), |nulls| &decides & nulls.inner());
            all_nulls = NullBuffer::union(all_nulls.as_ref(), nulls.as_ref());
        }
        let nulls = all_nulls.map(|nulls| NullBuffer::new(nulls.inner() | &decided));
        Ok(Arc::new(BooleanArray::new(if deciding { decided } else { !&decided }, nulls)) as ArrayRef)
    };
    Ok(Kernel::new(logic_type(call)?, run).takes_bits())
}

/// Conditions and their values in turn, and then the value for the remaining rows.
fn branches(call: &Call) -> Result<Kernel> {
    let count = call.count(3..=MANY)?;
    if count % 2 == 0 {
        fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "Function {} takes an odd number of arguments", call.name);
    }
    let is_value = |index: &usize| index % 2 == 1 || *index == count - 1;
    if !(0..count).filter(|index| !is_value(index)).all(|index| call.ty(index).is_condition()) {
        return Err(call.illegal());
    }
    let result =
        supertype_of((0..count).filter(is_value).map(|index| &call.arguments[index]))?.without_low_cardinality();
    let takes: Vec<_> = (0..count)
        .map(|index| match is_value(&index) {
            true if count == 3 => with_padding(call.ty(index), &result),
            true => result.clone(),
            false => call.ty(index).clone(),
        })
        .collect();
    let run = |args: &[Datum], rows| {
        let (cases, otherwise) = args.as_chunks::<2>();
        let mut cases = cases.iter().rev();
        cases
            .try_fold(otherwise[0].clone(), |rest, [condition, value]| {
                choose(&condition.truth(rows), value, &rest).map(Datum::from)
            })?
            .into_array(rows)
    };
    Ok(Kernel::new(result, run).takes(takes).takes_bits())
}

/// What a value is cast to where it meets others in `common`, if a `FixedString` is to keep its padding there.
fn with_padding(own: &DataType, common: &DataType) -> DataType {
    if own.is_string() && common.is_string() { own } else { common }.clone()
}

fn null_test(call: &Call, from_validity: fn(BooleanBuffer) -> BooleanBuffer) -> Result<Kernel> {
    call.count(1..=1)?;
    Ok(Kernel::new(DataType::UInt8, move |args, rows| Ok(bits_array(from_validity(args[0].validity(rows)))))
        .takes_bits())
}

fn coalesce(call: &Call) -> Result<Kernel> {
    let needed = call.types().position(|ty| !ty.is_nullable()).map_or(call.arguments.len(), |last| last + 1);
    if needed == 0 {
        return Kernel::constant(DataType::Nothing.nullable(), Value::Null);
    }
    let common = supertype_of(&call.arguments[..needed])?.without_low_cardinality();
    let result = common.base().nullable_if(call.ty(needed - 1).is_nullable());
    let run = move |args: &[Datum], rows| {
        let mut earlier = args[..needed - 1].iter().rev();
        earlier
            .try_fold(args[needed - 1].clone(), |rest, value| {
                choose(&value.validity(rows), value, &rest).map(Datum::from)
            })?
            .into_array(rows)
    };
    Ok(Kernel::new(result, run).takes(call.types().take(needed).map(|ty| with_padding(ty, &common))).keeps_dictionary())
}
