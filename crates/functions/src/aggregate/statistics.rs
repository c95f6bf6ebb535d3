//! Variances, and folds of bits.

use std::marker::PhantomData;

use arrow::array::ArrayRef;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, Value};

use super::fold::{Fold, folding};
use super::{Aggregate, AggregateCall, Declaration, Groups};
use crate::columns::Number;
use crate::{Cast, with_integer};

pub(super) const FUNCTIONS: &[Declaration] = &[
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

const LANES: usize = 4;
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
        let one = |x: f64, y: f64| Moments { count: 1.0, sums: [x, y], products: [x * x, x * y, y * y] };
        if let Groups::Each(ids, _) = groups {
            for ((&id, &x), &y) in ids.iter().zip(xs).zip(ys) {
                self.merge(&mut states[id as usize], one(x, y));
            }
            return Ok(());
        }
        let done = if xs.len() >= MANY_ROWS { xs.len() / LANES * LANES } else { 0 };
        self.merge(&mut states[0], moments_in_lanes(xs[..done].as_chunks().0, ys[..done].as_chunks().0));
        xs.iter().zip(ys).skip(done).for_each(|(&x, &y)| self.merge(&mut states[0], one(x, y)));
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

/// Is stored in 128 bits, whatever its own width.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
#[serde(from = "Option<i128>", into = "Option<i128>", bound = "T: Number + Into<i128>, i128: AsPrimitive<T>")]
struct Combined<T: Number>(Option<T>);

impl<T: Number> From<Option<i128>> for Combined<T>
where
    i128: AsPrimitive<T>,
{
    fn from(wide: Option<i128>) -> Self {
        Self(wide.map(i128::as_))
    }
}

impl<T: Number + Into<i128>> From<Combined<T>> for Option<i128> {
    fn from(combined: Combined<T>) -> Self {
        combined.0.map(T::into)
    }
}

impl<T: Number + Into<i128>, Combine: Fn(i128, i128) -> i128 + Send + Sync + 'static> Bits<T, Combine>
where
    i128: AsPrimitive<T>,
{
    /// Going back to `T` at each step lets the compiler work in that width.
    #[inline(always)]
    fn combine(&self, a: T, b: T) -> T {
        (self.0)(a.into(), b.into()).as_()
    }

    /// The bits so far. With no rows, the operation's identity: all ones for `and`, the only one that makes 0 of -1 and 0.
    #[inline(always)]
    fn so_far(&self, state: Combined<T>) -> T {
        state.0.unwrap_or(if (self.0)(-1, 0) == 0 { -1i128 } else { 0 }.as_())
    }

    #[inline(always)]
    fn add(&self, state: &mut Combined<T>, number: T) {
        state.0 = Some(self.combine(self.so_far(*state), number));
    }
}

impl<T: Number + Into<i128>, Combine: Fn(i128, i128) -> i128 + Send + Sync + 'static> Fold for Bits<T, Combine>
where
    i128: AsPrimitive<T>,
{
    type State = Combined<T>;

    fn update(&self, states: &mut [Combined<T>], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let numbers = T::slice(&arguments[0]);
        match groups {
            Groups::One(_) => {
                self.merge(&mut states[0], Combined(numbers.iter().copied().reduce(|a, b| self.combine(a, b))))
            }
            Groups::Each(ids, _) => {
                ids.iter().zip(numbers).for_each(|(&id, &number)| self.add(&mut states[id as usize], number))
            }
        }
        Ok(())
    }

    fn merge(&self, into: &mut Combined<T>, other: Combined<T>) {
        other.0.into_iter().for_each(|number| self.add(into, number));
    }

    fn result(&self, state: &Combined<T>) -> Result<Value> {
        Ok(self.so_far(*state).into())
    }
}
