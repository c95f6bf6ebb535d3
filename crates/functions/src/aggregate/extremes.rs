//! Functions that keep one row of each group: the least, the greatest, the first or the last.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowNativeTypeOp, DataType as Arrow};
use pando_types::kernels::{compare_rows, prefix_rank};
use pando_types::{DataType, Result, Value, tuple_array, with_nulls};

use super::picked::Picked;
use super::{Accumulator, Aggregate, AggregateCall, Declaration, Groups, contenders, grown};
use crate::columns::{self, Datum, Number, bits_array};
use crate::with_number;

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("min", 0, |call| extreme(call, Ordering::Less)),
    ("max", 0, |call| extreme(call, Ordering::Greater)),
    ("argMin", 0, |call| chosen(call, 2, Rule::Beats(Ordering::Less))),
    ("argMax", 0, |call| chosen(call, 2, Rule::Beats(Ordering::Greater))),
    ("any any_value first_value", 0, |call| chosen(call, 1, Rule::First)),
    ("anyLast last_value", 0, |call| chosen(call, 1, Rule::Last)),
    (
        "any_respect_nulls anyRespectNulls any_value_respect_nulls anyValueRespectNulls first_value_respect_nulls \
         firstValueRespectNulls",
        0,
        |call| chosen(call, 1, Rule::First),
    ),
    ("anyLast_respect_nulls anyLastRespectNulls last_value_respect_nulls lastValueRespectNulls", 0, |call| {
        chosen(call, 1, Rule::Last)
    }),
];

fn extreme(call: &AggregateCall, better: Ordering) -> Result<Aggregate> {
    call.count(1..=1)?;
    let ty = call.ty(0);
    if ty.width().is_none() || ty.enum_values().is_some() {
        return chosen(call, 1, Rule::Beats(better));
    }
    Ok(with_number!(ty.to_arrow(), T => match better {
        Ordering::Less => Aggregate::new(ty.clone(), ty.nullable(), || Extreme::<T, false>(Vec::new())),
        _ => Aggregate::new(ty.clone(), ty.nullable(), || Extreme::<T, true>(Vec::new())),
    }))
}

/// `min` or `max` of numbers. NaN wins only where there is nothing else.
struct Extreme<T, const GREATEST: bool>(Vec<Option<T>>);

impl<T: Number, const GREATEST: bool> Extreme<T, GREATEST> {
    #[inline]
    fn better(best: T, next: T) -> T {
        let is_nan = best.partial_cmp(&best).is_none();
        std::hint::select_unpredictable(is_nan | if GREATEST { next > best } else { next < best }, next, best)
    }

    fn offer(best: &mut Option<T>, next: T) {
        *best = Some(Self::better(best.unwrap_or(next), next));
    }

    fn best_of(numbers: &[T]) -> Option<T> {
        let (whole, rest) = numbers.as_chunks::<16>();
        let lanes = whole.split_first().map(|(first, others)| fold_lanes(*first, others, Self::better));
        lanes.iter().flatten().chain(rest).copied().reduce(Self::better)
    }

    /// The first row that has the best number.
    fn first_row(numbers: &[T]) -> Option<u32> {
        let best = Self::best_of(numbers)?;
        // Nothing equals NaN, which is best only if all are.
        Some(columns::test(numbers, |number| number == best).set_indices_u32().next().unwrap_or(0))
    }
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi2+fma"))]
fn fold_lanes<T: Copy>(mut lanes: [T; 16], chunks: &[[T; 16]], fold: impl Fn(T, T) -> T) -> [T; 16] {
    for chunk in chunks {
        for (lane, &next) in lanes.iter_mut().zip(chunk) {
            *lane = fold(*lane, next);
        }
    }
    lanes
}

impl<T: Number, const GREATEST: bool> Accumulator for Extreme<T, GREATEST> {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let (numbers, best) = (T::slice(&arguments[0]), grown(&mut self.0, groups.count()));
        match groups {
            Groups::One(_) => Self::best_of(numbers).into_iter().for_each(|number| Self::offer(&mut best[0], number)),
            Groups::Each(ids, _) => {
                ids.iter().zip(numbers).for_each(|(&id, &number)| Self::offer(&mut best[id as usize], number));
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (numbers, best) = (T::slice(states), grown(&mut self.0, groups.count()));
        let nulls = states.nulls().filter(|nulls| nulls.null_count() > 0);
        groups.for_each(|row, group| {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                Self::offer(&mut best[group], numbers[row]);
            }
        });
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let results = self.results(groups)?;
        Ok(with_nulls(&results, Some(NullBuffer::new(columns::test(&self.0[..groups], |best| best.is_some())))))
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        Ok(T::array(grown(&mut self.0, groups).iter().map(|best| best.unwrap_or_default()).collect()))
    }

    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    First,
    Last,
    /// A row replaces the one held if its last argument compares this way.
    Beats(Ordering),
}

fn chosen(call: &AggregateCall, arguments: usize, rule: Rule) -> Result<Aggregate> {
    call.count(arguments..=arguments)?;
    let types: Vec<_> = call.types().cloned().collect();
    let state = DataType::tuple(types.iter().cloned().chain([DataType::Bool]));
    if Picked::suits(&types, rule) {
        return Ok(Aggregate::new(types[0].clone(), state, move || Picked::new(types.clone(), rule)));
    }
    Ok(Aggregate::new(types[0].clone(), state, move || Chosen {
        rule,
        types: types.clone(),
        held: Vec::new(),
        winners: Vec::new(),
        bytes: 0,
    }))
}

/// Keeps the arguments of one row, of any types.
struct Chosen {
    rule: Rule,
    types: Vec<DataType>,
    /// Empty for a group that has had no row.
    held: Vec<Vec<Value>>,
    /// Each group's best row in the current batch. Only that one is copied out of the batch.
    winners: Vec<Option<u32>>,
    bytes: usize,
}

impl Chosen {
    fn offer(&mut self, columns: &[ArrayRef], groups: Groups, present: Option<&BooleanBuffer>) -> Result<()> {
        let (held, winners) = (grown(&mut self.held, groups.count()), grown(&mut self.winners, groups.count()));
        let key = &columns[columns.len() - 1];
        let touched = match self.rule {
            Rule::First => find_winners(winners, groups, present, |_, _| false),
            Rule::Last => find_winners(winners, groups, present, |_, _| true),
            Rule::Beats(better) if let Some(strings) = key.as_binary_view_opt() => {
                let prefix = |row: usize| prefix_rank(strings.views()[row]);
                let order = |a, b| prefix(a).cmp(&prefix(b)).then_with(|| compare_rows(strings, a, b));
                match (groups, present) {
                    (Groups::One(_), None) => {
                        let beats = |row: u32, best: u32| order(row as usize, best as usize) == better;
                        let rows = contenders::among_strings(strings, better).into_iter();
                        winners[0] = rows.reduce(|best, row| if beats(row, best) { row } else { best });
                        vec![0]
                    }
                    _ => find_winners(winners, groups, present, |row, best| order(row, best) == better),
                }
            }
            Rule::Beats(better)
                if key.data_type().is_primitive() && matches!((groups, present), (Groups::One(_), None)) =>
            {
                winners[0] = with_number!(key.data_type(), T => match better {
                    Ordering::Less => Extreme::<T, false>::first_row(T::slice(key)),
                    _ => Extreme::<T, true>::first_row(T::slice(key)),
                });
                vec![0]
            }
            // NaN, and NULL within an array, win only where there is nothing else.
            Rule::Beats(better) if key.data_type().is_primitive() => {
                let key = crate::comparable(key, better.is_gt())?;
                with_number!(key.data_type(), T => {
                    let numbers = T::slice(&key);
                    find_winners(winners, groups, present, |row, best| numbers[row].compare(numbers[best]) == better)
                })
            }
            Rule::Beats(better) => {
                let order = crate::floats::comparator(key, key, better.is_gt())?;
                find_winners(winners, groups, present, |row, best| order(row, best).is_lt())
            }
        };
        for (group, row) in touched.into_iter().filter_map(|group| Some((group, winners[group].take()? as usize))) {
            let replaces = match (held[group].last(), self.rule) {
                (None, _) | (_, Rule::Last) => true,
                (_, Rule::First) => false,
                (Some(best), Rule::Beats(better)) => compare_to_value(key, row, best, better) == better,
            };
            if replaces {
                self.bytes -= held[group].iter().map(super::fold::value_bytes).sum::<usize>();
                held[group].clear();
                held[group].extend(columns.iter().map(|column| Value::from_array(column, row)));
                self.bytes += held[group].iter().map(super::fold::value_bytes).sum::<usize>();
            }
        }
        Ok(())
    }

    fn column(&mut self, index: usize, groups: usize) -> Result<ArrayRef> {
        let default = self.types[index].default_value();
        let values: Vec<_> =
            grown(&mut self.held, groups).iter().map(|held| held.get(index).unwrap_or(&default).clone()).collect();
        Value::to_array(&self.types[index], &values)
    }
}

/// Notes each group's best row among those that are present, and lists the groups that have one.
fn find_winners(
    winners: &mut [Option<u32>],
    groups: Groups,
    present: Option<&BooleanBuffer>,
    beats: impl Fn(usize, usize) -> bool,
) -> Vec<usize> {
    if let Groups::One(rows) = groups {
        let better = |best, row| if beats(row, best) { row } else { best };
        let best = present.map_or_else(|| (0..rows).reduce(better), |present| present.set_indices().reduce(better));
        winners[0] = best.map(|row| row as u32);
        return vec![0];
    }
    let mut touched = Vec::new();
    groups.for_each(|row, group| match winners[group] {
        _ if present.is_some_and(|present| !present.value(row)) => {}
        Some(best) if !beats(row, best as usize) => {}
        earlier => {
            touched.extend(earlier.is_none().then_some(group));
            winners[group] = Some(row as u32);
        }
    });
    touched
}

fn compare_to_value(array: &ArrayRef, row: usize, value: &Value, better: Ordering) -> Ordering {
    match (array.data_type(), value) {
        (Arrow::BinaryView, Value::Bytes(bytes)) => array.as_binary_view().value(row).cmp(bytes),
        _ => compare(&Value::from_array(array, row), value, better),
    }
}

/// The order of values, except that NaN and NULL lie at the end that is not `better`.
fn compare(a: &Value, b: &Value, better: Ordering) -> Ordering {
    let is_missing = |value: &Value| value.is_null() || value.as_f64().is_some_and(f64::is_nan);
    match a.as_slice().zip(b.as_slice()) {
        Some((a, b)) => {
            let mut members = a.iter().zip(b).map(|(a, b)| compare(a, b, better));
            members.find(|order| order.is_ne()).unwrap_or(a.len().cmp(&b.len()))
        }
        None if better.is_gt() && (is_missing(a) || is_missing(b)) => b.cmp(a),
        None => a.cmp(b),
    }
}

impl Accumulator for Chosen {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        self.offer(arguments, groups, None)
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (columns, present) = states.as_struct().columns().split_at(self.types.len());
        self.offer(columns, groups, Some(&Datum::from(present[0].clone()).truth(states.len())))
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let mut columns = (0..self.types.len()).map(|index| self.column(index, groups)).collect::<Result<Vec<_>>>()?;
        let present = bits_array(self.held[..groups].iter().map(|held| !held.is_empty()).collect());
        columns.push(Datum::from(present).into_array(groups)?);
        tuple_array(columns, groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        self.column(0, groups)
    }

    fn bytes(&self) -> usize {
        self.bytes + size_of_val(self.held.as_slice()) + size_of_val(self.winners.as_slice())
    }
}
