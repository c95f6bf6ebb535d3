//! Quantiles, variances, and folds of bits.

use std::marker::PhantomData;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, Value, error, list_array};

use super::fold::{Fold, folding};
use super::{Accumulator, Aggregate, AggregateCall, Declaration, Groups, grown};
use crate::columns::{self, Number, list_parts};
use crate::kernel::MANY;
use crate::{Cast, with_integer, with_number};

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("quantileExact medianExact", 1, |call| quantiles(call, false, false)),
    ("quantilesExact", MANY, |call| quantiles(call, false, true)),
    ("quantile median", 1, |call| quantiles(call, true, false)),
    ("quantiles", MANY, |call| quantiles(call, true, true)),
    ("varPop var_pop", 0, |call| moments(call, 1, |m| m.covariance(0, 0, 0.0))),
    ("varSamp var_samp", 0, |call| moments(call, 1, |m| m.covariance(0, 0, 1.0))),
    ("stddevPop stddev_pop std", 0, |call| moments(call, 1, |m| m.covariance(0, 0, 0.0).sqrt())),
    ("stddevSamp stddev_samp", 0, |call| moments(call, 1, |m| m.covariance(0, 0, 1.0).sqrt())),
    ("covarPop covar_pop", 0, |call| moments(call, 2, |m| m.covariance(0, 1, 0.0))),
    ("covarSamp covar_samp", 0, |call| moments(call, 2, |m| m.covariance(0, 1, 1.0))),
    ("corr", 0, |call| {
        moments(call, 2, |m| m.covariance(0, 1, 0.0) / (m.covariance(0, 0, 0.0) * m.covariance(1, 1, 0.0)).sqrt())
    }),
    ("avgWeighted", 0, |call| moments(call, 2, |m| m.products[1] / m.sums[1])),
    ("groupBitAnd bit_and", 0, |call| bits(call, |a, b| a & b)),
    ("groupBitOr bit_or", 0, |call| bits(call, |a, b| a | b)),
    ("groupBitXor bit_xor", 0, |call| bits(call, |a, b| a ^ b)),
];

pub(super) fn levels(call: &AggregateCall, as_array: bool) -> Result<Vec<f64>> {
    let level = |level: &Value| level.as_f64().filter(|level| (0.0..=1.0).contains(level));
    match call.parameters.iter().map(level).collect::<Option<Vec<_>>>() {
        Some(levels) if !levels.is_empty() => Ok(levels),
        Some(_) if !as_array => Ok(vec![0.5]),
        _ => Err(error!(ARGUMENT_OUT_OF_BOUND, "The levels of {} must be numbers from 0 to 1", call.name)),
    }
}

/// `quantile` interpolates between neighbours. ClickHouse's does so over a random sample of 8192 values, and this one
/// over all of them.
fn quantiles(call: &AggregateCall, interpolates: bool, as_array: bool) -> Result<Aggregate> {
    call.expect(&[|ty| ty.is_number() || ty.is_date_or_time()])?;
    let levels = levels(call, as_array)?;
    let (ty, as_float) = (call.ty(0), interpolates && (call.ty(0).is_integer() || call.ty(0).is_float()));
    let one = if as_float { DataType::Float64 } else { ty.clone() };
    let result = if as_array { DataType::array(one) } else { one };
    Ok(with_number!(ty.to_arrow(), T => Aggregate::new(result, DataType::array(ty.clone()), move || {
        Quantiles::<T> { values: Vec::new(), count: 0, levels: levels.clone(), interpolates, as_float, as_array }
    })))
}

struct Quantiles<T> {
    values: Vec<Vec<T>>,
    count: usize,
    levels: Vec<f64>,
    interpolates: bool,
    as_float: bool,
    as_array: bool,
}

impl<T: Number + AsPrimitive<f64>> Accumulator for Quantiles<T>
where
    f64: AsPrimitive<T>,
{
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let (numbers, values) = (T::slice(&arguments[0]), grown(&mut self.values, groups.count()));
        let is_nan = |number: T| number.partial_cmp(&number).is_none();
        match groups {
            Groups::One(_) if !columns::test(numbers, is_nan).has_true() => values[0].extend_from_slice(numbers),
            _ => groups.for_each(|row, group| {
                if !is_nan(numbers[row]) {
                    values[group].push(numbers[row]);
                }
            }),
        }
        self.count += numbers.len();
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (offsets, numbers) = list_parts(states.as_list::<i32>());
        let (numbers, values) = (T::slice(&numbers), grown(&mut self.values, groups.count()));
        groups.for_each(|row, group| {
            values[group].extend_from_slice(&numbers[offsets[row] as usize..offsets[row + 1] as usize])
        });
        self.count += numbers.len();
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let values = grown(&mut self.values, groups);
        if i32::try_from(self.count).is_err() {
            return Err(error!(TOO_LARGE_ARRAY_SIZE, "A quantile can be taken of at most {} values", i32::MAX));
        }
        list_array(OffsetBuffer::from_lengths(values.iter().map(Vec::len)), T::array(values.concat()))
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let (mut exact, mut between) = (Vec::new(), Vec::new());
        for values in grown(&mut self.values, groups) {
            for level in &self.levels {
                let Some(last) = values.len().checked_sub(1) else {
                    exact.push(f64::NAN.as_());
                    between.push(f64::NAN);
                    continue;
                };
                let position = level * (last + usize::from(!self.interpolates)) as f64;
                let rank = (position as usize).min(last);
                let (low, high) = ranked(values, rank, if self.interpolates { last.min(rank + 1) } else { rank });
                let mixed = low.as_() * (1.0 - position.fract()) + high.as_() * position.fract();
                exact.push(if self.interpolates { mixed.as_() } else { low });
                between.push(mixed);
            }
        }
        let results = if self.as_float { f64::array(between) } else { T::array(exact) };
        if self.as_array {
            list_array(OffsetBuffer::from_repeated_length(self.levels.len(), groups), results)
        } else {
            Ok(results)
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(self.values.as_slice()) + self.count * size_of::<T>() * 3 / 2
    }
}

/// The values at two ranks, which are equal or neighbours.
fn ranked<T: Number>(values: &mut [T], first: usize, second: usize) -> (T, T) {
    const SAMPLE: usize = 1 << 14;
    /// Four standard deviations of a rank within the sample.
    const MARGIN: usize = 256;
    if values.len() > 16 * SAMPLE {
        // A sample brackets the answer, so that only the few values within the bracket have to be moved.
        let mut sample: Vec<T> = values.iter().step_by(values.len() / SAMPLE).copied().collect();
        let (guess, last) = (first / (values.len() / SAMPLE), sample.len() - 1);
        let [low, high] = [guess.saturating_sub(MARGIN), guess + MARGIN].map(|rank| rank.min(last));
        let (low, high) = (ranked(&mut sample, low, low).0, ranked(&mut sample, high, high).0);
        let (below, above) = (columns::test(values, |value| value < low), columns::test(values, |value| value > high));
        let (skipped, within) = (below.count_set_bits(), !&(&below | &above));
        let count = within.count_set_bits();
        if skipped <= first && second < skipped + count && count < values.len() / 4 {
            let mut few: Vec<T> = within.set_indices().map(|index| values[index]).collect();
            return ranked(&mut few, first - skipped, second - skipped);
        }
    }
    let (_, &mut low, above) = values.select_nth_unstable_by(first, |a, b| a.compare(*b));
    (low, above.iter().copied().filter(|_| second > first).min_by(|a, b| a.compare(*b)).unwrap_or(low))
}

/// Sums over rows of x and y, and of xx, xy and yy.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
struct Moments {
    count: f64,
    sums: [f64; 2],
    products: [f64; 3],
}

impl Moments {
    /// `lost` degrees of freedom: 0 for a population, 1 for a sample.
    fn covariance(&self, a: usize, b: usize, lost: f64) -> f64 {
        let spread = (self.products[a + b] - self.sums[a] * self.sums[b] / self.count) / (self.count - lost);
        if self.count <= lost {
            f64::NAN
        } else if a == b {
            spread.max(0.0)
        } else {
            spread
        }
    }
}

const LANES: usize = 8;
/// Fewer rows are added in their order, which gives ClickHouse's last digits.
const MANY_ROWS: usize = 1024;

#[multiversion::multiversion(targets("x86_64+avx2+bmi2+fma"))]
fn moments_in_lanes(xs: &[[f64; LANES]], ys: &[[f64; LANES]]) -> Moments {
    let mut totals = [[0.0; LANES]; 5];
    for (xs, ys) in xs.iter().zip(ys) {
        for (lane, (&x, &y)) in xs.iter().zip(ys).enumerate() {
            totals.iter_mut().zip([x, y, x * x, x * y, y * y]).for_each(|(total, term)| total[lane] += term);
        }
    }
    let [x, y, products @ ..] = totals.map(|lanes| lanes.iter().sum());
    Moments { count: (xs.len() * LANES) as f64, sums: [x, y], products }
}

struct OfMoments {
    to_float: Vec<Cast>,
    finish: fn(&Moments) -> f64,
}

fn moments(call: &AggregateCall, arguments: usize, finish: fn(&Moments) -> f64) -> Result<Aggregate> {
    call.expect(&[DataType::is_number as fn(&DataType) -> bool; 2][..arguments])?;
    let to_float = call.types().map(|ty| Cast::new(ty, &DataType::Float64, call.zone)).collect::<Result<_>>()?;
    let narrow = call.name != "avgWeighted" && call.types().all(|ty| *ty == DataType::Float32);
    Ok(folding(if narrow { DataType::Float32 } else { DataType::Float64 }, OfMoments { to_float, finish }))
}

impl Fold for OfMoments {
    type State = Moments;

    fn update(&self, states: &mut [Moments], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let floats = self
            .to_float
            .iter()
            .zip(arguments)
            .map(|(cast, argument)| cast.apply(argument))
            .collect::<Result<Vec<_>>>()?;
        let (xs, ys) = (f64::slice(&floats[0]), f64::slice(&floats[floats.len() - 1]));
        let mut done = 0;
        if let Groups::One(rows @ MANY_ROWS..) = groups {
            done = rows / LANES * LANES;
            self.merge(&mut states[0], moments_in_lanes(xs.as_chunks().0, ys.as_chunks().0));
        }
        for (row, (&x, &y)) in xs.iter().zip(ys).enumerate().skip(done) {
            let one = Moments { count: 1.0, sums: [x, y], products: [x * x, x * y, y * y] };
            self.merge(&mut states[groups.group_of(row)], one);
        }
        Ok(())
    }

    fn merge(&self, into: &mut Moments, other: Moments) {
        into.count += other.count;
        into.sums = std::array::from_fn(|index| into.sums[index] + other.sums[index]);
        into.products = std::array::from_fn(|index| into.products[index] + other.products[index]);
    }

    fn result(&self, state: &Moments) -> Result<Value> {
        Ok(Value::Float((self.finish)(state)))
    }
}

struct Bits<T, Combine>(Combine, PhantomData<T>);

fn bits(call: &AggregateCall, combine: impl Fn(i128, i128) -> i128 + Send + Sync + 'static) -> Result<Aggregate> {
    call.expect(&[DataType::is_integer])?;
    Ok(with_integer!(call.ty(0).to_arrow(), T => folding(call.ty(0).clone(), Bits(combine, PhantomData::<T>))))
}

impl<T: Number + Into<i128>, Combine: Fn(i128, i128) -> i128 + Send + Sync + 'static> Fold for Bits<T, Combine>
where
    i128: AsPrimitive<T>,
{
    type State = Option<i128>;

    fn update(&self, states: &mut [Option<i128>], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let numbers = T::slice(&arguments[0]);
        match groups {
            // Going back to `T` at each step lets the compiler work in that width.
            Groups::One(_) => {
                let all = numbers.iter().copied().reduce(|a, b| (self.0)(a.into(), b.into()).as_());
                self.merge(&mut states[0], all.map(T::into));
            }
            _ => groups.for_each(|row, group| self.merge(&mut states[group], Some(numbers[row].into()))),
        }
        Ok(())
    }

    fn merge(&self, into: &mut Option<i128>, other: Option<i128>) {
        *into = into.iter().copied().chain(other).reduce(&self.0);
    }

    fn result(&self, state: &Option<i128>) -> Result<Value> {
        // With no rows, the operation's identity: all ones for `and`, the only one that turns (-1, 0) into 0.
        let number: T = state.unwrap_or(if (self.0)(-1, 0) == 0 { -1 } else { 0 }).as_();
        Ok(number.into())
    }
}
