//! Aggregate functions, and the combinators that change them by a suffix.
//!
//! An [`Accumulator`] holds the states of many groups side by side. States leave it as one array, which another
//! accumulator can merge: that is how threads, shards, spills and `AggregateFunction` columns all combine their work.

mod collections;
mod combinators;
mod contenders;
mod distinct;
mod extremes;
mod fold;
mod frequent;
mod keyed;
mod picked;
mod pile;
mod placed;
mod quantiles;
mod sample;
mod sequences;
mod sketches;
mod statistics;
mod stored;
mod sums;
mod uniques;

use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_types::{DataType, Result, TimeZone, Value, error, fail, text};

use crate::Listing;
use crate::kernel::{Argument, Call};

/// Ends the names of the functions that take NULL as a value like any other.
const RESPECT_NULLS: &str = "_respect_nulls";

/// Which group each row of a batch belongs to.
#[derive(Clone, Copy)]
pub enum Groups<'a> {
    /// This many rows, all in group 0.
    One(usize),
    /// A group per row, and the number of groups that there are so far.
    Each(&'a [u32], usize),
}

impl Groups<'_> {
    pub fn rows(self) -> usize {
        match self {
            Self::One(rows) => rows,
            Self::Each(ids, _) => ids.len(),
        }
    }

    pub fn count(self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Each(_, count) => count,
        }
    }

    /// Calls `visit` with each row and its group.
    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        // With a single call, `visit` is always inlined, and the compiler makes a loop for each case.
        for row in 0..self.rows() {
            visit(row, self.group_of(row));
        }
    }

    /// The group of each member of the rows' arrays.
    fn of_members(self, offsets: &arrow::buffer::OffsetBuffer<i32>) -> Vec<u32> {
        match self {
            Self::One(_) => vec![0; offsets[offsets.len() - 1] as usize],
            Self::Each(ids, _) => crate::columns::map(&crate::columns::owners(offsets), |row| ids[row as usize]),
        }
    }

    #[inline(always)]
    fn group_of(self, row: usize) -> usize {
        match self {
            Self::One(_) => 0,
            Self::Each(ids, _) => ids[row] as usize,
        }
    }
}

pub trait Accumulator: Send + std::any::Any {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()>;

    /// Adds what [`Self::states`] gave.
    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()>;

    /// Adds the states of another accumulator of the same function. `groups` has a row for each of its groups.
    fn absorb(&mut self, mut other: Box<dyn Accumulator>, groups: Groups) -> Result<()> {
        self.merge(&other.states(groups.rows())?, groups)
    }

    /// The states of the first `groups` groups, of type [`Aggregate::state_type`].
    fn states(&mut self, groups: usize) -> Result<ArrayRef>;

    /// The results of the first `groups` groups. More rows may be added afterwards.
    fn results(&mut self, groups: usize) -> Result<ArrayRef>;

    /// Roughly the memory held.
    fn bytes(&self) -> usize;
}

/// A resolved aggregate function.
#[derive(Clone)]
pub struct Aggregate {
    result: DataType,
    state: DataType,
    make: Arc<dyn Fn() -> Box<dyn Accumulator> + Send + Sync>,
    /// Whether, given Nullable arguments, a group with no value gives NULL, as `sum` does and `count` doesn't.
    null_when_empty: bool,
}

/// A call that is being resolved, with no LowCardinality left in its types, and no Nullable unless it respects NULLs.
struct AggregateCall<'a> {
    call: Call<'a>,
    parameters: &'a [Value],
}

impl<'a> std::ops::Deref for AggregateCall<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

impl AggregateCall<'_> {
    /// The parameter at `index`, which is a count from 1 to `most`.
    fn size(&self, index: usize, default: Option<u64>, most: u64) -> Result<usize> {
        let size = self.parameters.get(index).map_or(default, Value::as_u64).filter(|size| (1..=most).contains(size));
        let wrong =
            || error!(BAD_ARGUMENTS, "Parameter {} of {} must be an integer from 1 to {most}", index + 1, self.name);
        size.map(|size| size as usize).ok_or_else(wrong)
    }
}

type Resolver = fn(&AggregateCall) -> Result<Aggregate>;

/// A function's names, its most parameters, and how to resolve it.
type Declaration = (&'static str, usize, Resolver);

fn declarations() -> impl Iterator<Item = &'static Declaration> {
    [
        sums::FUNCTIONS,
        extremes::FUNCTIONS,
        collections::FUNCTIONS,
        quantiles::FUNCTIONS,
        statistics::FUNCTIONS,
        sketches::FUNCTIONS,
        sequences::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

pub(crate) fn listings() -> impl Iterator<Item = Listing> {
    declarations().map(|(names, ..)| Listing::new("Aggregates", names))
}

/// The name that a function has whichever alias calls it, with its combinators.
fn canonical_name(name: &str) -> String {
    match (find(name), combinators::split(name)) {
        // The sketches share a declaration, but their states are different types to clients.
        (Some(_), _) if name.starts_with("uniq") => name.to_owned(),
        (Some((names, ..)), _) => names.split(' ').next().unwrap_or(name).to_owned(),
        (None, Some((inner, _))) => canonical_name(inner) + &name[inner.len()..],
        (None, None) => name.to_owned(),
    }
}

/// Reads the literals that an `AggregateFunction` type holds.
pub(crate) fn parse_parameters(literals: &[String]) -> Result<Vec<Value>> {
    let parse = |literal: &String| match (literal.parse::<u64>(), literal.parse::<i64>()) {
        (Ok(whole), _) => Ok(Value::UInt(whole)),
        (_, Ok(whole)) => Ok(Value::Int(whole)),
        _ => {
            let ty = if literal.starts_with('\'') { DataType::String } else { DataType::Float64 };
            Ok(text::parse_quoted(&ty, literal.as_bytes(), TimeZone::UTC)?.0)
        }
    };
    literals.iter().map(parse).collect()
}

fn find(name: &str) -> Option<&'static Declaration> {
    declarations().find(|(names, ..)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
}

/// The name of the function that `RESPECT NULLS` makes of this one.
pub fn respecting_nulls(name: &str) -> Result<String> {
    let respecting = format!("{name}{RESPECT_NULLS}");
    match (find(&respecting), combinators::split(name)) {
        (Some(_), _) => Ok(respecting),
        (None, Some((inner, _))) => Ok(respecting_nulls(inner)? + &name[inner.len()..]),
        (None, None) => fail!(NOT_IMPLEMENTED, "Function {name} does not support RESPECT NULLS"),
    }
}

pub fn is_aggregate(name: &str) -> bool {
    find(name).is_some() || combinators::split(name).is_some()
}

impl Aggregate {
    pub fn resolve(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Self> {
        let Some((names, most_parameters, resolve)) = find(name) else {
            let unknown =
                || error!(UNKNOWN_AGGREGATE_FUNCTION, "Aggregate function {name} does not exist or is not supported");
            let (inner, combinator) = combinators::split(name).ok_or_else(unknown)?;
            return combinator(inner, parameters, arguments);
        };
        let name = names.split(' ').next().unwrap_or(name);
        if parameters.len() > *most_parameters {
            fail!(
                NUMBER_OF_ARGUMENTS_DOESNT_MATCH,
                "Aggregate function {name} takes at most {most_parameters} parameters"
            );
        }
        // A column of NULLs stands in for any type; its rows never reach the function.
        let base = |ty: &DataType| {
            if *ty.base() == DataType::Nothing { DataType::UInt8 } else { ty.base().without_low_cardinality() }
        };
        let sees_nulls = name.ends_with(RESPECT_NULLS);
        let seen = |ty: &DataType| Argument::from(base(ty).nullable_if(sees_nulls && ty.is_nullable()));
        let call = Call {
            name,
            arguments: arguments.iter().map(seen).collect(),
            zone: TimeZone::UTC,
            has_nullable: !sees_nulls && arguments.iter().any(DataType::is_nullable),
        };
        let call = AggregateCall { call, parameters };
        let aggregate = resolve(&call)?;
        let mut aggregate = if call.has_nullable { combinators::skipping_nulls(aggregate) } else { aggregate };
        let is_count = aggregate.result == DataType::UInt64;
        if !is_count && arguments.iter().any(|ty| ty.is_nullable() && *ty.base() == DataType::Nothing) {
            aggregate = aggregate.always_null();
        }
        Ok(aggregate)
    }

    /// The function that takes a column of this `AggregateFunction` or `SimpleAggregateFunction` type and merges it.
    pub fn of_state_type(ty: &DataType) -> Result<Self> {
        match ty {
            DataType::AggregateFunction { function, .. } => {
                Self::resolve(&format!("{function}Merge"), &[], std::slice::from_ref(ty))
            }
            DataType::SimpleAggregateFunction { function, inner } => {
                Self::resolve(function, &[], std::slice::from_ref(inner))
            }
            _ => fail!(ILLEGAL_TYPE_OF_ARGUMENT, "{ty} does not hold the states of an aggregate function"),
        }
    }

    pub fn result_type(&self) -> &DataType {
        &self.result
    }

    pub fn state_type(&self) -> &DataType {
        &self.state
    }

    pub fn accumulator(&self) -> Box<dyn Accumulator> {
        (self.make)()
    }

    /// The result for each row alone.
    pub(crate) fn of_each_row(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let mut accumulator = self.accumulator();
        accumulator.update(arguments, Groups::Each(&(0..rows as u32).collect::<Vec<_>>(), rows))?;
        accumulator.results(rows)
    }

    fn new<A: Accumulator + 'static>(
        result: DataType,
        state: DataType,
        make: impl Fn() -> A + Send + Sync + 'static,
    ) -> Self {
        Self { result, state, make: Arc::new(move || Box::new(make())), null_when_empty: true }
    }

    fn never_null(self) -> Self {
        Self { null_when_empty: false, ..self }
    }
}

/// An accumulator as the type that made it.
fn as_same<A: Accumulator>(other: Box<dyn Accumulator>) -> Result<Box<A>> {
    let other: Box<dyn std::any::Any> = other;
    other.downcast().map_err(|_| error!(LOGICAL_ERROR, "Two accumulators are of different functions"))
}

/// The states of at least `groups` groups.
fn grown<T: Clone + Default>(states: &mut Vec<T>, groups: usize) -> &mut [T] {
    if states.len() < groups {
        states.resize(groups, T::default());
    }
    &mut states[..groups]
}
