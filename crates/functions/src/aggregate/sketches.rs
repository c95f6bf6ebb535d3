//! Approximate summaries whose states have a bounded size: histograms, quantiles and t-digests.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use pando_types::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, folding};
use super::frequent::frequent;
use super::quantiles::levels;
use super::{Aggregate, AggregateCall, Declaration, Groups};
use crate::Cast;
use crate::columns::Number;
use crate::kernel::{MANY, any};

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("topK", 2, |call| call.expect(&[any]).and_then(|()| frequent(call))),
    ("topKWeighted", 2, |call| call.expect(&[any, DataType::is_integer]).and_then(|()| frequent(call))),
    ("histogram", 1, |call| {
        call.expect(&[|ty| ty.is_integer() || ty.is_float()])?;
        let bin = DataType::tuple([const { DataType::Float64 }; 3]);
        clustering(call, DataType::array(bin), Summary::Histogram { bins: call.size(0, None, 250)? })
    }),
    ("quantileTDigest medianTDigest", 1, |call| digest(call, false)),
    ("quantilesTDigest", MANY, |call| digest(call, true)),
    ("quantileBFloat16 medianBFloat16", 1, |call| truncated(call, false)),
    ("quantilesBFloat16", MANY, |call| truncated(call, true)),
];

fn truncated(call: &AggregateCall, as_array: bool) -> Result<Aggregate> {
    call.expect(&[|ty| ty.is_integer() || ty.is_float()])?;
    let (to_float, levels) = (crate::cast::wrapping(call.ty(0), &DataType::Float32), levels(call, as_array)?);
    let result = if as_array { DataType::array(DataType::Float64) } else { DataType::Float64 };
    Ok(folding(result, Truncated { to_float, levels, as_array }))
}

/// Counts numbers by the upper half of their bits as a `Float32`, which keeps two or three digits.
struct Truncated {
    to_float: Cast,
    levels: Vec<f64>,
    as_array: bool,
}

impl Fold for Truncated {
    type State = BTreeMap<u16, u64>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let floats = self.to_float.apply(&arguments[0])?;
        let floats = f32::slice(&floats);
        groups.for_each(|row, group| {
            if !floats[row].is_nan() {
                *states[group].entry((floats[row].to_bits() >> 16) as u16).or_default() += 1;
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        other.into_iter().for_each(|(bits, count)| *into.entry(bits).or_default() += count);
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        let mut counts =
            Vec::from_iter(state.iter().map(|(&bits, &count)| (f32::from_bits(u32::from(bits) << 16), count)));
        counts.sort_by(|a, b| a.0.total_cmp(&b.0));
        let total = state.values().sum::<u64>() as f64;
        let quantile = |level: &f64| {
            let mut so_far = 0;
            let found = counts.iter().find(|(_, count)| {
                so_far += count;
                so_far as f64 >= total * level
            });
            Value::Float(found.map_or(f64::NAN, |(number, _)| f64::from(*number)))
        };
        Ok(if self.as_array {
            Value::Array(self.levels.iter().map(quantile).collect())
        } else {
            quantile(&self.levels[0])
        })
    }

    fn heap_bytes(state: &Self::State) -> usize {
        2 * state.len() * size_of::<(u16, u64)>()
    }
}

/// Neighbouring numbers that have been joined into one.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Centroid {
    mean: f64,
    weight: f64,
}

impl Centroid {
    fn single(key: i64) -> Self {
        Self { mean: f64::from_bits(sortable(key) as u64), weight: 1.0 }
    }

    fn join(&mut self, other: Self) {
        self.weight += other.weight;
        if self.mean != other.mean {
            self.mean += other.weight * (other.mean - self.mean) / self.weight;
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
struct Clusters {
    centroids: Vec<Centroid>,
    /// How many there were after they were last thinned.
    settled: usize,
    range: Option<(f64, f64)>,
    /// A t-digest's numbers since then, each as [`sortable`] bits.
    singles: Vec<i64>,
}

type Stored = (Vec<Centroid>, usize, Option<(f64, f64)>);

impl From<Stored> for Clusters {
    fn from((centroids, settled, range): Stored) -> Self {
        Self { centroids, settled, range, singles: Vec::new() }
    }
}

impl From<Clusters> for Stored {
    fn from(Clusters { mut centroids, settled, range, singles }: Clusters) -> Self {
        centroids.extend(singles.into_iter().map(Centroid::single));
        (centroids, settled, range)
    }
}

/// Turns a float's bits into an integer that sorts as it does, and back.
fn sortable(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

enum Summary {
    Histogram { bins: usize },
    Quantiles { levels: Vec<f64>, as_array: bool, whole: bool },
}

struct Clustering {
    to_float: Cast,
    summary: Summary,
}

/// How many numbers a t-digest takes between two thinnings.
const DIGEST_BUFFER: usize = 2048;
/// A t-digest's centroid in the middle of the distribution holds up to this share of the numbers.
const DIGEST_ERROR: f64 = 0.01;

fn clustering(call: &AggregateCall, result: DataType, summary: Summary) -> Result<Aggregate> {
    Ok(folding(result, Clustering { to_float: crate::cast::wrapping(call.ty(0), &DataType::Float64), summary }))
}

fn digest(call: &AggregateCall, as_array: bool) -> Result<Aggregate> {
    call.expect(&[|ty| ty.is_integer() || ty.is_float() || matches!(ty, DataType::Date | DataType::DateTime(_))])?;
    let whole = !call.ty(0).is_number();
    let one = if whole { call.ty(0).clone() } else { DataType::Float32 };
    let summary = Summary::Quantiles { levels: levels(call, as_array)?, as_array, whole };
    clustering(call, if as_array { DataType::array(one) } else { one }, summary)
}

impl Clustering {
    fn add(&self, state: &mut Clusters, centroid: Centroid) {
        state.centroids.push(centroid);
        let most =
            if let Summary::Histogram { bins } = self.summary { 2 * bins - 1 } else { state.settled + DIGEST_BUFFER };
        if state.centroids.len() > most {
            self.thin(state);
        }
    }

    #[inline(never)]
    fn thin(&self, Clusters { centroids, settled, singles, .. }: &mut Clusters) {
        centroids.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        match self.summary {
            Summary::Histogram { bins } => thin_histogram(centroids, bins),
            Summary::Quantiles { .. } => {
                singles.sort_unstable();
                *centroids = thinned_digest(centroids, singles);
                singles.clear();
            }
        }
        *settled = centroids.len();
    }
}

fn thin_histogram(centroids: &mut Vec<Centroid>, bins: usize) {
    centroids.dedup_by(|next, kept| next.mean == kept.mean && (kept.join(*next), true).1);
    while centroids.len() > bins {
        let cost = |at: usize| {
            (centroids[at].weight + centroids[at + 1].weight) * (centroids[at + 1].mean - centroids[at].mean)
        };
        let cheapest = (0..centroids.len() - 1).min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(0);
        let next = centroids.remove(cheapest + 1);
        centroids[cheapest].join(next);
    }
}

/// Goes through both sorted lists together, and joins each centroid to the one before while that has room.
fn thinned_digest(centroids: &[Centroid], singles: &[i64]) -> Vec<Centroid> {
    let total = centroids.iter().map(|centroid| centroid.weight).sum::<f64>() + singles.len() as f64;
    let (per_weight, mut rest, mut singles) = (1.0 / total, centroids, singles);
    let room = |rank: f64| 4.0 * DIGEST_ERROR * rank * (1.0 - rank * per_weight);
    let mut all = std::iter::from_fn(|| match (rest.first(), singles.first()) {
        (Some(next), Some(&single)) if sortable(next.mean.to_bits() as i64) <= single => {
            rest.split_off_first().copied()
        }
        (_, Some(_)) => singles.split_off_first().map(|&single| Centroid::single(single)),
        (_, None) => rest.split_off_first().copied(),
    });
    let Some(mut kept) = all.next() else { return Vec::new() };
    // What has joined `kept` moves its mean only when it is closed, so that no step waits for a division.
    let closed = |kept: Centroid, pull: f64| Centroid { mean: kept.mean + pull / kept.weight, ..kept };
    let (mut thinned, mut before, mut pull) = (Vec::with_capacity(centroids.len() + 64), 0.0, 0.0);
    for next in all {
        let (weight, gap) =
            (kept.weight + next.weight, if next.mean == kept.mean { 0.0 } else { next.mean - kept.mean });
        let fits =
            weight <= room(before + kept.weight / 2.0) && weight <= room(before + kept.weight + next.weight / 2.0);
        let pulled = pull + gap * next.weight;
        if fits && pulled.is_finite() {
            (kept.weight, pull) = (weight, pulled);
        } else {
            thinned.push(closed(kept, pull));
            (before, kept, pull) = (before + kept.weight, next, 0.0);
        }
    }
    thinned.push(closed(kept, pull));
    thinned
}

/// Interpolates between the middles of centroids, except that a single number is taken to fill its whole rank.
fn quantile(centroids: &[Centroid], level: f64) -> f64 {
    let rank = level * centroids.iter().map(|centroid| centroid.weight).sum::<f64>();
    let single = |centroid: &Centroid| if centroid.weight == 1.0 { 0.5 } else { 0.0 };
    let Some(mut previous) = centroids.first() else { return f64::NAN };
    let (mut before, mut previous_middle) = (0.0, 0.0);
    for centroid in centroids {
        let middle = before + centroid.weight / 2.0;
        let (left, right) = (previous_middle + single(previous), middle - single(centroid));
        match rank {
            _ if rank > middle => (before, previous, previous_middle) = (before + centroid.weight, centroid, middle),
            _ if rank <= left => break,
            _ if rank >= right => return centroid.mean,
            _ => return previous.mean + (centroid.mean - previous.mean) * (rank - left) / (right - left),
        }
    }
    previous.mean
}

impl Fold for Clustering {
    type State = Clusters;

    fn update(&self, states: &mut [Clusters], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let floats = self.to_float.apply(&arguments[0])?;
        let numbers = f64::slice(&floats);
        if let Summary::Quantiles { .. } = self.summary {
            groups.for_each(|row, group| {
                let (number, state) = (numbers[row], &mut states[group]);
                if !number.is_nan() {
                    state.singles.push(sortable(number.to_bits() as i64));
                }
                if state.singles.len() > DIGEST_BUFFER {
                    self.thin(state);
                }
            });
            return Ok(());
        }
        groups.for_each(|row, group| {
            let (mean, state) = (numbers[row], &mut states[group]);
            if mean.is_finite() {
                state.range = Some(state.range.map_or((mean, mean), |(low, high)| (low.min(mean), high.max(mean))));
                self.add(state, Centroid { mean, weight: 1.0 });
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Clusters, other: Clusters) {
        into.range = into.range.into_iter().chain(other.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        other.centroids.into_iter().for_each(|centroid| self.add(into, centroid));
        into.singles.extend(other.singles);
        if into.singles.len() > DIGEST_BUFFER {
            self.thin(into);
        }
    }

    fn result(&self, state: &Clusters) -> Result<Value> {
        let mut thinned = state.clone();
        self.thin(&mut thinned);
        let centroids = thinned.centroids;
        let Summary::Quantiles { levels, as_array, whole } = &self.summary else {
            let (low, high) = state.range.unwrap_or_default();
            let bin = |(at, own): (usize, &Centroid)| {
                let sides = [(at.checked_sub(1).map(|at| &centroids[at]), low), (centroids.get(at + 1), high)];
                let [start, end] =
                    sides.map(|(neighbour, edge)| neighbour.map_or(edge, |other| (other.mean + own.mean) / 2.0));
                let height = sides.map(|(neighbour, _)| (neighbour.unwrap_or(own).weight + 3.0 * own.weight) / 8.0);
                Value::Tuple([start, end, height[0] + height[1]].map(Value::Float).into())
            };
            return Ok(Value::Array(centroids.iter().enumerate().map(bin).collect()));
        };
        let mut results = levels.iter().map(|&level| quantile(&centroids, level));
        let value = |number: f64| if *whole { Value::UInt(number as u64) } else { Value::Float(number) };
        Ok(if *as_array {
            Value::Array(results.map(value).collect())
        } else {
            value(results.next().unwrap_or_default())
        })
    }

    fn heap_bytes(state: &Clusters) -> usize {
        state.centroids.capacity() * size_of::<Centroid>() + state.singles.capacity() * size_of::<i64>()
    }
}
