//! Rules out the granules of a part that hold no row for a predicate.
//!
//! Each index tells what values a *subject* (a column, or an expression that the schema names) can have in some
//! granules. The partition value, the minima and maxima and the primary index are in memory, and are tried on halves
//! of the part until single granules are left. Skip indexes are read from disk, only for the blocks that remain.
//! Before all that, a [`PartIndex`] has ruled out most of the parts that cannot match.

mod bloom;
mod parts;
mod range;
pub(crate) mod skip;
mod stats;

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use itertools::Itertools;
use pando_types::{Result, Value};

pub(crate) use self::parts::PartIndex;
use self::range::ValueRange;
pub(crate) use self::stats::Stats;
use crate::compiled::Formula;
use crate::read::Source;
use crate::{Column, CompiledSchema, Predicate, Subject, Test};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    Everything,
    /// Only what is equal in all rows that have the same sorting key.
    SortingKey,
}

/// For each granule, whether it may hold a row that passes.
pub(crate) fn prune(source: &Source, predicate: &Predicate, trust: Trust) -> Result<Vec<bool>> {
    let granules = source.part.granules();
    if granules == 0 || predicate.is_anything() {
        return Ok(vec![true; granules]);
    }
    let mut wanted = vec![false; granules];
    Pruner { source, predicate, trust }.descend(0..granules, &mut wanted);
    if trust == Trust::Everything {
        source.schema.indexes.iter().try_for_each(|index| skip::prune(source, index, predicate, &mut wanted))?;
    }
    Ok(wanted)
}

pub(crate) fn follows_from_sorting_key(schema: &CompiledSchema, formula: &Formula) -> bool {
    schema.sorting_key.iter().any(|member| member.sql == formula.sql)
        || formula.inputs.iter().all(|input| is_key_member(schema, input))
}

fn is_key_member(schema: &CompiledSchema, column: &Column) -> bool {
    schema.sorting_key.iter().filter_map(Formula::as_column).any(|member| member.id == column.id)
}

impl Predicate {
    pub(crate) fn is_anything(&self) -> bool {
        matches!(self, Self::And(none) if none.is_empty())
    }

    fn may_hold(&self, test: &impl Fn(&Subject, &Test) -> bool) -> bool {
        match self {
            Self::And(all) => all.iter().all(|each| each.may_hold(test)),
            Self::Or(any) => any.iter().any(|each| each.may_hold(test)),
            Self::Test(subject, wanted) => test(subject, wanted),
        }
    }

    fn mentions(&self, formula: &Formula) -> bool {
        match self {
            Self::And(members) | Self::Or(members) => members.iter().any(|member| member.mentions(formula)),
            Self::Test(subject, _) => subject.is_about(formula),
        }
    }
}

impl Subject {
    fn column(&self) -> Option<&str> {
        match self {
            Self::Column(name) | Self::Rising(name, _) => Some(name),
            Self::Expression(_) => None,
        }
    }

    fn is_about(&self, formula: &Formula) -> bool {
        match self {
            Self::Expression(sql) => *sql == formula.sql,
            _ => formula.as_column().map(|column| column.name.as_str()) == self.column(),
        }
    }

    /// The places in the partition key of the members whose values can rule rows out.
    fn partition_members(&self, schema: &CompiledSchema, trust: Trust) -> impl Iterator<Item = usize> {
        let is_trusted = move |member| trust == Trust::Everything || follows_from_sorting_key(schema, member);
        schema.partition_key.iter().positions(move |member| self.is_about(member) && is_trusted(member))
    }

    /// The column whose statistics can rule rows out, and its place in the schema.
    fn trusted_column<'a>(&self, schema: &'a CompiledSchema, trust: Trust) -> Option<(usize, &'a Column)> {
        let name = self.column()?;
        let found = schema.columns.iter().find_position(|column| column.name == name);
        found.filter(|(_, column)| trust == Trust::Everything || is_key_member(schema, column))
    }

    /// Whether the test can pass, given the range of the column or expression that the subject is about.
    fn may_pass(&self, range: &ValueRange, test: &Test) -> bool {
        match self {
            Self::Rising(_, function) => range.through(function).may_pass(test),
            _ => range.may_pass(test),
        }
    }
}

/// What a part says of itself, unless a change of type or a pending mutation has made that out of date.
impl Source {
    fn is_current(&self, formula: &Formula) -> bool {
        formula.inputs.iter().all(|input| self.stores_current(input))
    }

    fn partition_range(&self, member: usize) -> Option<ValueRange> {
        let value = self.part.partition_value().get(member)?;
        self.is_current(&self.schema.partition_key[member]).then(|| ValueRange::point(value.clone()))
    }

    fn column_range(&self, column: &Column, granules: Range<usize>) -> Option<ValueRange> {
        let stats = self.stores_current(column).then(|| self.part.stats(column.id, granules))??;
        Some(stats.range(&column.ty.to_arrow()))
    }
}

struct Pruner<'a> {
    source: &'a Source,
    predicate: &'a Predicate,
    trust: Trust,
}

impl Pruner<'_> {
    fn descend(&self, granules: Range<usize>, wanted: &mut [bool]) {
        if !self.may_hold(&granules) {
            return;
        }
        if granules.len() == 1 {
            return wanted[granules.start] = true;
        }
        let middle = granules.start.midpoint(granules.end);
        self.descend(granules.start..middle, wanted);
        self.descend(middle..granules.end, wanted);
    }

    fn may_hold(&self, granules: &Range<usize>) -> bool {
        let Source { schema, part, .. } = self.source;
        let marks = &part.meta.marks;
        let is_mentioned = |member: &Formula| self.predicate.mentions(member) && self.source.is_current(member);
        let width = schema.sorting_key.iter().take(marks[0].len()).rposition(is_mentioned).map_or(0, |last| last + 1);
        let (low, high) = (&marks[granules.start][..width], &marks[granules.end][..width]);
        any_box(Some(low), Some(high), &mut Vec::new(), &|key| {
            self.predicate.may_hold(&|subject, test| {
                let mut members = schema.sorting_key.iter().zip(key).filter(|(member, _)| subject.is_about(member));
                members.all(|(member, range)| !self.source.is_current(member) || subject.may_pass(range, test))
                    && self.known_ranges(subject, granules).all(|range| subject.may_pass(&range, test))
            })
        })
    }

    /// By the partition value, and by the statistics.
    fn known_ranges(&self, subject: &Subject, granules: &Range<usize>) -> impl Iterator<Item = ValueRange> {
        let Self { source, trust, .. } = *self;
        let (members, column) =
            (subject.partition_members(&source.schema, trust), subject.trusted_column(&source.schema, trust));
        let by_statistics = column.into_iter().filter_map(|(_, column)| source.column_range(column, granules.clone()));
        members.filter_map(|member| source.partition_range(member)).chain(by_statistics)
    }
}

/// Splits the keys from `low` to `high` into boxes, each a range for some leading members, and asks whether `holds` for
/// any. From (1, 5) to (3, 2), they are: between 1 and 3; 1, and 5 or more; 3, and 2 or less.
fn any_box(
    low: Option<&[Value]>,
    high: Option<&[Value]>,
    leading: &mut Vec<ValueRange>,
    holds: &dyn Fn(&[ValueRange]) -> bool,
) -> bool {
    let (low, high) = (low.and_then(<[_]>::split_first), high.and_then(<[_]>::split_first));
    let Some((_, rest)) = low.or(high) else { return holds(leading) };
    let mut within = |range, low, high| {
        leading.push(range);
        let found = any_box(low, high, leading, holds);
        leading.pop();
        found
    };
    let point = |value: &Value| ValueRange::point(value.clone());
    let bound = |end: Option<(&Value, _)>| match end {
        Some((value, _)) if rest.is_empty() => Included(value.clone()),
        Some((value, _)) => Excluded(value.clone()),
        None => Unbounded,
    };
    match (low, high) {
        (Some((first, low)), Some((last, high))) if first == last => within(point(first), Some(low), Some(high)),
        _ if within(ValueRange::sorted(bound(low), bound(high)), None, None) => true,
        _ if rest.is_empty() => false,
        _ => {
            low.is_some_and(|(first, low)| within(point(first), Some(low), None))
                || high.is_some_and(|(last, high)| within(point(last), None, Some(high)))
        }
    }
}
