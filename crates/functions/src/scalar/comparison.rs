//! Comparisons. NaN compares false, and numbers of different types compare by their true size.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray, Scalar};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp;
use arrow::datatypes::DataType as Arrow;
use pando_types::{DataType, Result, text};

use crate::choose::choose;
use crate::columns::{Datum, INLINE_BYTES, Number, add_nulls, all_bits, bits_array, map_pairs, test, zip_map};
use crate::floats::comparator;
use crate::kernel::{Call, Kernel, MANY};
use crate::registry::Registry;
use crate::supertype::supertype_of;
use crate::{comparison_type, exact_constant, with_integer, with_number};

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

pub(super) fn register(all: &mut Registry) {
    all.add("equals", |call| comparison(call, Comparison::Equal));
    all.add("notEquals", |call| comparison(call, Comparison::NotEqual));
    all.add("less", |call| comparison(call, Comparison::Less));
    all.add("lessOrEquals", |call| comparison(call, Comparison::LessOrEqual));
    all.add("greater", |call| comparison(call, Comparison::Greater));
    all.add("greaterOrEquals", |call| comparison(call, Comparison::GreaterOrEqual));
    all.add_bound("one subquery", &["exists"]);
    all.add_bound("two arguments", &["in", "notIn", "globalIn", "globalNotIn"]);
    all.add_seeing_nulls("least", |call| extreme(call, Comparison::LessOrEqual));
    all.add_seeing_nulls("greatest", |call| extreme(call, Comparison::GreaterOrEqual));
    for (name, wanted) in [("isNotDistinctFrom", true), ("isDistinctFrom", false)] {
        all.add_seeing_nulls(name, move |call| {
            call.count(2..=2)?;
            let common = comparison_type(call.ty(0), call.ty(1))?;
            let run = move |args: &[Datum], rows| {
                same(&args[0], &args[1], rows).map(|same| bits_array(if wanted { same } else { !&same }))
            };
            Ok(Kernel::new(DataType::UInt8, run).takes([common.clone(), common]).keeps_dictionary())
        });
    }
}

impl Comparison {
    /// The same test with its operands swapped.
    fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    #[inline]
    fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        }
    }
}

fn comparison(call: &Call, comparison: Comparison) -> Result<Kernel> {
    call.count(2..=2)?;
    let common = operand_type(call)?;
    if let DataType::Tuple(_) = common {
        let run = move |args: &[Datum], rows| {
            let (holds, fails) = by_elements(&args[0], comparison, &args[1], rows)?;
            let known = Some(NullBuffer::new(&holds | &fails)).filter(|known| known.null_count() > 0);
            Ok(add_nulls(bits_array(holds), known.as_ref()))
        };
        let result = DataType::UInt8.nullable_if(call.types().any(has_nullable_element));
        return Ok(Kernel::new(result, run).takes([common.clone(), common]));
    }
    if common == DataType::Float64
        && let Some(integer) = rounds_an_integer(call)
    {
        let comparison = if integer == 0 { comparison } else { comparison.mirrored() };
        let holds = move |integer: i128, float: f64| {
            let order = (integer as f64).partial_cmp(&float);
            u8::from(comparison.holds(order.map(|order| order.then_with(|| integer.cmp(&(float as i128))))))
        };
        let mut takes = [crate::cast::WIDE, common];
        takes.rotate_left(integer);
        let run = move |args: &[Datum], _| Ok(u8::array(map_pairs(&args[integer], &args[1 - integer], holds)));
        return Ok(Kernel::new(DataType::UInt8, run).takes(takes));
    }
    if common == DataType::String && call.types().any(|ty| matches!(ty, DataType::FixedString(_))) {
        // The padding of a FixedString makes trailing zero bytes count for nothing, on either side.
        let unpadded = |side: &Datum| Datum { array: crate::cast::without_padding(&side.array), ..*side };
        let run = move |args: &[Datum], rows| {
            Ok(bits_array(compare(&unpadded(&args[0]), comparison, &unpadded(&args[1]), rows)?))
        };
        return Ok(Kernel::new(DataType::UInt8, run).takes([common.clone(), common]));
    }
    let run = move |args: &[Datum], rows| Ok(bits_array(compare(&args[0], comparison, &args[1], rows)?));
    Ok(Kernel::new(DataType::UInt8, run).takes([common.clone(), common]))
}

/// Which argument is an integer whose rounding to a float could change how it compares.
fn rounds_an_integer(call: &Call) -> Option<usize> {
    let is_small = |value: &pando_types::Value| value.as_f64().is_some_and(|number| number.abs() < 2f64.powi(53));
    let has_small_constant = call.arguments.iter().any(|argument| argument.constant.as_ref().is_some_and(is_small));
    call.types().position(|ty| matches!(ty, DataType::Int64 | DataType::UInt64)).filter(|_| !has_small_constant)
}

/// A constant takes the other side's type where that loses nothing, so that a column is compared as it is stored.
fn operand_type(call: &Call) -> Result<DataType> {
    for (constant, other) in [(&call.arguments[1], &call.arguments[0]), (&call.arguments[0], &call.arguments[1])] {
        let Some(value) = constant.constant.as_ref().filter(|_| constant.ty.is_string() || other.constant.is_none())
        else {
            continue;
        };
        match exact_constant(value, &constant.ty, &other.ty, call.zone) {
            Ok(Some(_)) => return Ok(other.ty.clone()),
            Ok(None) if constant.ty.is_string() && other.ty.is_date() => {
                return Ok(DataType::DateTime64 { scale: 0, zone: None });
            }
            Err(_)
                if other.ty.is_integer()
                    && value.as_bytes().is_some_and(|text| text::parse_integer::<i128>(text).is_ok()) =>
            {
                return Ok(crate::cast::WIDE);
            }
            Err(error) if constant.ty.is_string() => return Err(error),
            _ => {}
        }
    }
    comparison_type(call.ty(0), call.ty(1)).map_err(|_| call.illegal())
}

fn has_nullable_element(ty: &DataType) -> bool {
    ty.is_nullable()
        || matches!(ty, DataType::Tuple(elements) if elements.iter().any(|one| has_nullable_element(&one.ty)))
}

/// Where a comparison holds, and where it fails. It does neither where it depends on a NULL among tuples' elements.
fn by_elements(
    left: &Datum,
    comparison: Comparison,
    right: &Datum,
    rows: usize,
) -> Result<(BooleanBuffer, BooleanBuffer)> {
    use Comparison::*;
    let (holds, fails) = match (left.array.as_struct_opt(), comparison) {
        (None, _) => {
            let holds = compare(left, comparison, right, rows)?;
            (holds.clone(), !&holds)
        }
        (Some(_), NotEqual) => by_elements(left, Equal, right, rows).map(|(holds, fails)| (fails, holds))?,
        (Some(tuples), _) => {
            let if_equal = all_bits(!matches!(comparison, Less | Greater), rows);
            let (mut holds, mut fails) = (if_equal.clone(), !&if_equal);
            for index in (0..tuples.num_columns()).rev() {
                let [a, b] =
                    [left, right].map(|side| Datum { array: side.array.as_struct().column(index).clone(), ..*side });
                let (equal, unequal) = by_elements(&a, Equal, &b, rows)?;
                (holds, fails) = (&holds & &equal, &fails | &unequal);
                if comparison != Equal {
                    let (before, not_before) = by_elements(
                        &a,
                        if matches!(comparison, Less | LessOrEqual) { Less } else { Greater },
                        &b,
                        rows,
                    )?;
                    (holds, fails) = (&holds | &before, &fails & &not_before);
                }
            }
            (holds, fails)
        }
    };
    let valid = &left.validity(rows) & &right.validity(rows);
    Ok((&holds & &valid, &fails & &valid))
}

/// Equality in which NULL equals NULL.
pub(super) fn same(left: &Datum, right: &Datum, rows: usize) -> Result<BooleanBuffer> {
    let equal = compare(left, Comparison::Equal, right, rows)?;
    if left.array.null_count() + right.array.null_count() == 0 {
        return Ok(equal);
    }
    let (left, right) = (left.validity(rows), right.validity(rows));
    Ok(&(&equal & &(&left & &right)) | &!&(&left | &right))
}

fn compare(left: &Datum, comparison: Comparison, right: &Datum, rows: usize) -> Result<BooleanBuffer> {
    if left.constant && !right.constant {
        return compare(right, comparison.mirrored(), left, rows);
    }
    match left.array.data_type() {
        Arrow::BinaryView => compare_strings(left, comparison, right),
        Arrow::List(_) | Arrow::Struct(_) => {
            let order = comparator(&left.array, &right.array, false)?;
            Ok(BooleanBuffer::collect_bool(rows, |row| {
                comparison.holds(Some(order(left.position(row), right.position(row))))
            }))
        }
        number => {
            Ok(with_number!(number, T => compare_numbers(T::slice(&left.array), comparison, T::slice(&right.array))))
        }
    }
}

fn compare_numbers<T: Number>(lefts: &[T], comparison: Comparison, rights: &[T]) -> BooleanBuffer {
    fn by<T: Number>(lefts: &[T], rights: &[T], holds: impl Fn(T, T) -> bool) -> BooleanBuffer {
        match rights {
            &[right] => test(lefts, |left| holds(left, right)),
            _ => test(&zip_map(lefts, rights, holds), |holds| holds),
        }
    }
    match comparison {
        Comparison::Equal => by(lefts, rights, |left, right| left == right),
        Comparison::NotEqual => !&compare_numbers(lefts, Comparison::Equal, rights),
        Comparison::Less => by(lefts, rights, |left, right| left < right),
        Comparison::LessOrEqual => by(lefts, rights, |left, right| left <= right),
        Comparison::Greater => by(lefts, rights, |left, right| left > right),
        Comparison::GreaterOrEqual => by(lefts, rights, |left, right| left >= right),
    }
}

fn compare_strings(left: &Datum, comparison: Comparison, right: &Datum) -> Result<BooleanBuffer> {
    // A short string is its view, so testing for one reads no buffer.
    if let (Comparison::Equal | Comparison::NotEqual, &[view]) =
        (comparison, right.array.as_binary_view().views().as_ref())
        && view as u32 as usize <= INLINE_BYTES
    {
        return Ok(test(left.array.as_binary_view().views(), |other| {
            (other == view) == (comparison == Comparison::Equal)
        }));
    }
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    let bits = if right.constant {
        kernel(&left.array, &Scalar::new(&right.array))
    } else {
        kernel(&left.array, &right.array)
    };
    Ok(bits?.into_parts().0)
}

/// `least` and `greatest`, which pass over NULL and NaN.
fn extreme(call: &Call, better: Comparison) -> Result<Kernel> {
    let count = call.count(1..=MANY)?;
    let is_least = better == Comparison::LessOrEqual;
    let (ty, result) = match call.types().collect::<Vec<_>>()[..] {
        [DataType::Int64, DataType::UInt64] | [DataType::UInt64, DataType::Int64] => {
            (crate::cast::WIDE, DataType::integer(is_least, 8))
        }
        _ => supertype_of(&call.arguments).map(|ty| (ty.without_low_cardinality(), ty.without_low_cardinality()))?,
    };
    let run = move |args: &[Datum], rows| {
        args[1..].iter().try_fold(args[0].clone().into_array(rows)?, |best, next| {
            if best.data_type().is_integer() && best.null_count() + next.array.null_count() == 0 {
                return Ok(with_integer!(best.data_type(), T => T::array(match is_least {
                    true => map_pairs(&best.clone().into(), next, <T as Ord>::min),
                    false => map_pairs(&best.clone().into(), next, <T as Ord>::max),
                })));
            }
            let plain = |array| Datum::from(pando_types::with_nulls(array, None));
            let next = next.clone().into_array(rows)?;
            let mut wins = if best.data_type().is_nested() {
                let order = comparator(&next, &best, !is_least)?;
                BooleanBuffer::collect_bool(rows, |row| order(row, row).is_le())
            } else {
                compare(&plain(&next), better, &plain(&best), rows)?
            };
            if best.data_type().is_floating() {
                wins = &wins | &compare(&plain(&best), Comparison::NotEqual, &plain(&best), rows)?;
            }
            wins = best.nulls().map_or(wins.clone(), |nulls| &wins | &!nulls.inner());
            wins = next.nulls().map_or(wins.clone(), |nulls| &wins & nulls.inner());
            choose(&wins, &next.into(), &best.into())
        })
    };
    Ok(Kernel::new(ty.clone(), run).takes(vec![ty; count]).held_as(result).keeps_dictionary())
}
