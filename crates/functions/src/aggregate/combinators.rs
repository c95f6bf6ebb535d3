//! The suffixes that turn one aggregate function into another, and the skipping of NULLs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use pando_types::{DataType, Result, TimeZone, Value, default_array, error, fail, text, tuple_array, with_nulls};

use super::distinct::distinct_values;
use super::stored::{load, store};
use super::{Accumulator, Aggregate, Groups, as_same, canonical_name, grown, is_aggregate, keyed, parse_parameters};
use crate::columns::{self, Datum, Number};

type Combinator = fn(&str, &[Value], &[DataType]) -> Result<Aggregate>;

const COMBINATORS: [(&str, Combinator); 11] = [
    ("If", conditional),
    ("Array", over_arrays),
    ("Distinct", distinct),
    ("OrNull", |name, parameters, arguments| Ok(or_else(Aggregate::resolve(name, parameters, arguments)?, true))),
    ("OrDefault", |name, parameters, arguments| Ok(or_else(Aggregate::resolve(name, parameters, arguments)?, false))),
    ("SimpleState", simple_state),
    ("State", state),
    ("Merge", merge),
    ("Map", keyed::by_key),
    ("ForEach", super::placed::by_position),
    ("Resample", keyed::by_interval),
];

/// The function that `name` changes, and the combinator that changes it.
pub(super) fn split(name: &str) -> Option<(&str, Combinator)> {
    COMBINATORS.iter().find_map(|(suffix, combinator)| {
        Some((name.strip_suffix(suffix).filter(|inner| is_aggregate(inner))?, *combinator))
    })
}

type Feed = dyn Fn(&mut dyn Accumulator, &[ArrayRef], Groups) -> Result<()> + Send + Sync;
type Finish = dyn Fn(&mut dyn Accumulator, usize) -> Result<ArrayRef> + Send + Sync;

/// An accumulator that is fed or finished in another way, and whose states are unchanged.
struct Adapted {
    inner: Box<dyn Accumulator>,
    feed: Arc<Feed>,
    finish: Arc<Finish>,
}

impl Accumulator for Adapted {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        (self.feed)(&mut *self.inner, arguments, groups)
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        self.inner.merge(states, groups)
    }

    fn absorb(&mut self, other: Box<dyn Accumulator>, groups: Groups) -> Result<()> {
        self.inner.absorb(as_same::<Self>(other)?.inner, groups)
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        self.inner.states(groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        (self.finish)(&mut *self.inner, groups)
    }

    fn bytes(&self) -> usize {
        self.inner.bytes()
    }
}

impl Aggregate {
    fn adapted(self, feed: Arc<Feed>, finish: Arc<Finish>) -> Self {
        let make = self.make;
        Self {
            make: Arc::new(move || Box::new(Adapted { inner: make(), feed: feed.clone(), finish: finish.clone() })),
            ..self
        }
    }

    pub(super) fn finished_by(
        self,
        result: DataType,
        finish: impl Fn(&mut dyn Accumulator, usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self {
            result,
            ..self.adapted(Arc::new(|inner, arguments, groups| inner.update(arguments, groups)), Arc::new(finish))
        }
    }

    pub(super) fn always_null(self) -> Self {
        self.finished_by(DataType::Nothing.nullable(), |_, groups| default_array(&DataType::Nothing.nullable(), groups))
    }

    /// Takes the members of arrays as its rows.
    pub(crate) fn over_arrays(self) -> Self {
        self.fed_by(|inner, arguments, groups| {
            let (offsets, members) = columns::aligned_members(arguments)?;
            match groups {
                Groups::One(_) => inner.update(&members, Groups::One(members[0].len())),
                Groups::Each(_, count) => inner.update(&members, Groups::Each(&groups.of_members(&offsets), count)),
            }
        })
    }

    pub(super) fn fed_by(
        self,
        feed: impl Fn(&mut dyn Accumulator, &[ArrayRef], Groups) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.adapted(Arc::new(feed), Arc::new(|inner, groups| inner.results(groups)))
    }
}

pub(super) fn update_where(
    inner: &mut dyn Accumulator,
    arguments: &[ArrayRef],
    groups: Groups,
    keep: &BooleanBuffer,
) -> Result<()> {
    let kept = columns::filter(arguments, keep)?;
    match groups {
        Groups::One(_) => inner.update(&kept, Groups::One(keep.count_set_bits())),
        Groups::Each(ids, count) => inner.update(&kept, Groups::Each(&columns::compacted(ids, keep), count)),
    }
}

/// Leaves out the rows in which any argument is NULL.
pub(super) fn skipping_nulls(inner: Aggregate) -> Aggregate {
    let inner = if inner.null_when_empty && inner.result.can_be_nullable() { or_else(inner, true) } else { inner };
    inner.fed_by(|inner, arguments, groups| {
        let values: Vec<_> = arguments.iter().map(|argument| with_nulls(argument, None)).collect();
        match arguments.iter().fold(None, |all, argument| NullBuffer::union(all.as_ref(), argument.nulls())) {
            Some(nulls) if nulls.null_count() > 0 => update_where(inner, &values, groups, nulls.inner()),
            _ => inner.update(&values, groups),
        }
    })
}

fn conditional(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let Some((_, rest)) =
        arguments.split_last().filter(|(last, _)| last.is_integer() || *last.base() == DataType::Nothing)
    else {
        fail!(ILLEGAL_TYPE_OF_ARGUMENT, "The last argument of {name}If must be a condition");
    };
    let count = rest.len();
    let mut inner = Aggregate::resolve(name, parameters, rest)?;
    // With this combinator, ClickHouse makes no tuple Nullable that was not so before.
    if inner.result.is_nullable() && !inner.result.is_scalar() && rest.first().is_some_and(|first| !first.is_nullable())
    {
        let (result, default) = (inner.result.base().clone(), default_array(inner.result.base(), 1)?);
        inner = inner.finished_by(result, move |inner, groups| columns::fill_nulls(&inner.results(groups)?, &default));
    }
    Ok(inner.fed_by(move |inner, arguments, groups| {
        update_where(inner, &arguments[..count], groups, &Datum::from(arguments[count].clone()).truth(groups.rows()))
    }))
}

fn over_arrays(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let elements =
        arguments.iter().map(DataType::element).collect::<Option<Vec<_>>>().filter(|elements| !elements.is_empty());
    let elements =
        elements.ok_or_else(|| error!(ILLEGAL_TYPE_OF_ARGUMENT, "The arguments of {name}Array must be arrays"))?;
    Ok(Aggregate::resolve(name, parameters, &elements)?.over_arrays())
}

/// Gives a group with no rows NULL, or else the type's default.
fn or_else(inner: Aggregate, null: bool) -> Aggregate {
    let (result, state) = (inner.result.nullable_if(null), DataType::tuple([inner.state.clone(), DataType::Bool]));
    let null_when_empty = inner.null_when_empty;
    let made = Aggregate::new(result.clone(), state, move || OrElse {
        inner: inner.accumulator(),
        seen: Vec::new(),
        result: result.clone(),
    });
    Aggregate { null_when_empty, ..made }
}

struct OrElse {
    inner: Box<dyn Accumulator>,
    seen: Vec<u8>,
    result: DataType,
}

impl Accumulator for OrElse {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let seen = grown(&mut self.seen, groups.count());
        match groups {
            Groups::One(rows) => seen[0] |= u8::from(rows > 0),
            Groups::Each(ids, _) => ids.iter().for_each(|&group| seen[group as usize] = 1),
        }
        self.inner.update(arguments, groups)
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (seen, theirs) = (grown(&mut self.seen, groups.count()), u8::slice(states.as_struct().column(1)));
        groups.for_each(|row, group| seen[group] |= theirs[row]);
        self.inner.merge(states.as_struct().column(0), groups)
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        tuple_array(vec![self.inner.states(groups)?, u8::array(grown(&mut self.seen, groups).to_vec())], groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let seen = NullBuffer::new(columns::test(grown(&mut self.seen, groups), |seen| seen != 0));
        let results = columns::add_nulls(self.inner.results(groups)?, Some(&seen));
        if self.result.is_nullable() {
            Ok(results)
        } else {
            columns::fill_nulls(&results, &default_array(&self.result, 1)?)
        }
    }

    fn bytes(&self) -> usize {
        self.inner.bytes() + self.seen.len()
    }
}

fn distinct(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let inner = Aggregate::resolve(name, parameters, arguments)?;
    let is_one = arguments.len() == 1;
    let row = if is_one { arguments[0].clone() } else { DataType::tuple(arguments.iter().cloned()) };
    Ok(distinct_values(&row).finished_by(inner.result.clone(), move |values, groups| {
        let ((offsets, rows), mut accumulator) = (columns::list_parts(&values.results(groups)?), inner.accumulator());
        let arguments = if is_one { std::slice::from_ref(&rows) } else { rows.as_struct().columns() };
        accumulator.update(arguments, Groups::Each(&columns::owners(&offsets), groups))?;
        accumulator.results(groups)
    }))
}

fn simple_state(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    const SIMPLE: &str = "any anyLast min max sum sumWithOverflow groupBitAnd groupBitOr groupBitXor sumMap minMap maxMap groupArrayArray groupUniqArrayArray";
    if !SIMPLE.split(' ').any(|simple| simple == canonical_name(name)) {
        fail!(BAD_ARGUMENTS, "The result of {name} is not its whole state, so it cannot be a SimpleAggregateFunction");
    }
    let inner = Aggregate::resolve(name, parameters, arguments)?;
    Ok(Aggregate {
        result: DataType::SimpleAggregateFunction {
            function: canonical_name(name),
            inner: Box::new(inner.result.clone()),
        },
        ..inner
    })
}

fn state(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let inner = Aggregate::resolve(name, parameters, arguments)?;
    let literal = |parameter: &Value| {
        let mut out = Vec::new();
        text::write_quoted_value(
            if parameter.as_bytes().is_some() { &DataType::String } else { &DataType::Int64 },
            parameter,
            TimeZone::UTC,
            &mut out,
        );
        String::from_utf8_lossy(&out).into_owned()
    };
    let result = match name.ends_with("Merge") {
        true => arguments[0].clone(),
        false => DataType::AggregateFunction {
            function: canonical_name(name),
            parameters: parameters.iter().map(literal).collect(),
            arguments: arguments.iter().map(|ty| ty.plain().clone()).collect(),
        },
    };
    Ok(inner.finished_by(result, |inner, groups| store(&inner.states(groups)?)))
}

fn merge(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let [DataType::AggregateFunction { function, parameters: stored, arguments }] = arguments else {
        fail!(ILLEGAL_TYPE_OF_ARGUMENT, "Function {name}Merge takes one argument, of an AggregateFunction type");
    };
    // These combinators change only how rows come in, and not the state.
    let bare = |name: &str| {
        let mut name = canonical_name(name);
        while let Some(inner) =
            ["If", "Array"].iter().find_map(|suffix| name.strip_suffix(suffix)).filter(|inner| is_aggregate(inner))
        {
            name.truncate(inner.len());
        }
        name
    };
    if bare(function) != bare(name) {
        fail!(ILLEGAL_TYPE_OF_ARGUMENT, "Function {name}Merge cannot merge the states of {function}");
    }
    let stored = parse_parameters(stored)?;
    let inner = Aggregate::resolve(function, if parameters.is_empty() { &stored } else { parameters }, arguments)?;
    // A column's default, the empty string, is the state of no rows.
    let (state, empty) = (inner.state.clone(), store(&inner.accumulator().states(1)?)?);
    Ok(inner.fed_by(move |inner, arguments, groups| {
        inner.merge(&load(&arguments[0], &state, empty.as_binary_view().value(0))?, groups)
    }))
}
