//! Aggregate functions, and the combinators that change them by a suffix.
//!
//! An [`Accumulator`] holds the states of many groups side by side. States leave it as one array, which another
//! accumulator can merge: that is how threads, shards, spills and `AggregateFunction` columns all combine their work.

mod collections;
mod combinators;
mod extremes;
mod fold;
mod statistics;
mod sums;

use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_types::{DataType, Result, TimeZone, Value, error, fail};

use crate::kernel::{Argument, Call};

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
    #[inline]
    fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        match self {
            Self::One(rows) => (0..rows).for_each(|row| visit(row, 0)),
            Self::Each(ids, _) => ids.iter().enumerate().for_each(|(row, &group)| visit(row, group as usize)),
        }
    }

    fn group_of(self, row: usize) -> usize {
        match self {
            Self::One(_) => 0,
            Self::Each(ids, _) => ids[row] as usize,
        }
    }
}

pub trait Accumulator: Send {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()>;

    /// Adds what [`Self::states`] gave.
    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()>;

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

/// A call that is being resolved, with no Nullable or LowCardinality left in its types.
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

type Resolver = fn(&AggregateCall) -> Result<Aggregate>;

/// A function's names, its most parameters, and how to resolve it.
type Declaration = (&'static str, usize, Resolver);

fn declarations() -> impl Iterator<Item = &'static Declaration> {
    [sums::FUNCTIONS, extremes::FUNCTIONS, collections::FUNCTIONS, statistics::FUNCTIONS].into_iter().flatten()
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    declarations().filter_map(|(names, ..)| names.split(' ').next())
}

fn find(name: &str) -> Option<&'static Declaration> {
    declarations().find(|(names, ..)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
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
        let base = |ty: &DataType| if *ty.base() == DataType::Nothing { DataType::UInt8 } else { ty.base().clone() };
        let call = Call {
            name,
            arguments: arguments.iter().map(|ty| Argument::from(base(ty))).collect(),
            zone: TimeZone::UTC,
        };
        let aggregate = resolve(&AggregateCall { call, parameters })?;
        Ok(if arguments.iter().any(DataType::is_nullable) { combinators::skipping_nulls(aggregate) } else { aggregate })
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

/// The states of at least `groups` groups.
fn grown<T: Clone + Default>(states: &mut Vec<T>, groups: usize) -> &mut [T] {
    if states.len() < groups {
        states.resize(groups, T::default());
    }
    &mut states[..groups]
}
