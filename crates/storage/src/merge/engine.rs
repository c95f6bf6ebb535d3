//! What each engine makes of rows whose sorting keys are equal.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Int8Type, UInt8Type};
use itertools::Itertools;
use pando_types::{DataType, Result, fail};

use super::sums::Folding;
use crate::compiled::{Formula, evaluate_all};
use crate::rows::{Arranged, Rows};
use crate::sort::{Given, SortKey};
use crate::{Column, CompiledSchema, MergeRule, TableSchema};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Insert,
    Merge { cleanup: bool },
    Final,
}

/// A [`MergeRule`] bound to columns.
pub enum Engine {
    KeepAll,
    Replacing {
        version: Option<Column>,
        is_deleted: Option<Box<Column>>,
    },
    Folding(Folding),
    Collapsing {
        sign: Column,
    },
    /// The version is the last member of the sorting key.
    VersionedCollapsing {
        sign: Column,
    },
}

impl Engine {
    pub fn new<'a>(schema: &TableSchema, keys: impl Iterator<Item = &'a Formula>) -> Result<Self> {
        let column = |name: &str, role: &str, wanted: &str, fits: fn(&DataType) -> bool| -> Result<Column> {
            let column = schema.stored(name)?;
            if !fits(&column.ty) {
                fail!(BAD_ARGUMENTS, "The {role} column {name} must be {wanted}, not {}", column.ty);
            }
            Ok(column.clone())
        };
        let sign = |name| column(name, "sign", "Int8", |ty| *ty == DataType::Int8);
        let version = |name| {
            column(name, "version", "an integer, a date or a time", |ty| {
                (ty.is_integer() || ty.is_date_or_time()) && !ty.is_nullable()
            })
        };
        let flag = |name| column(name, "is_deleted", "UInt8", |ty| matches!(ty, DataType::UInt8 | DataType::Bool));
        let key_columns = keys.flat_map(|formula| &formula.inputs).map(|column| column.id).collect_vec();
        Ok(match &schema.engine {
            MergeRule::KeepAll => Self::KeepAll,
            MergeRule::Replacing { version: version_name, is_deleted } => Self::Replacing {
                version: version_name.as_deref().map(version).transpose()?,
                is_deleted: is_deleted.as_deref().map(flag).transpose()?.map(Box::new),
            },
            MergeRule::Summing { columns } => Self::Folding(Folding::new(schema, &key_columns, Some(columns))?),
            MergeRule::Aggregating => Self::Folding(Folding::new(schema, &key_columns, None)?),
            MergeRule::Collapsing { sign: name } => Self::Collapsing { sign: sign(name)? },
            MergeRule::VersionedCollapsing { sign: name, version: version_name } => {
                version(version_name)?;
                Self::VersionedCollapsing { sign: sign(name)? }
            }
        })
    }

    pub fn keeps_all(&self) -> bool {
        matches!(self, Self::KeepAll)
    }

    /// Whether each row that it gives is one of those that it took.
    pub fn only_picks_rows(&self) -> bool {
        !matches!(self, Self::Folding(_))
    }

    /// The columns that decide which rows survive.
    pub fn deciding_columns(&self) -> Vec<&Column> {
        match self {
            Self::KeepAll | Self::Folding(_) => Vec::new(),
            Self::Replacing { version, .. } => version.iter().collect(),
            Self::Collapsing { sign } | Self::VersionedCollapsing { sign } => vec![sign],
        }
    }
}

impl CompiledSchema {
    /// Sorts rows, given oldest first, and applies the engine. Unless they are being inserted, each input is sorted.
    pub(crate) fn sort_and_reduce(&self, rows: &mut Arranged<impl Rows>, purpose: Purpose) -> Result<()> {
        let is_sorted = purpose != Purpose::Insert && rows.inputs().len() == 1;
        if rows.len() == 0 || self.engine.keeps_all() && (is_sorted || self.sorting_key.is_empty()) {
            return Ok(());
        }
        let key = SortKey::new(&evaluate_all(&self.sorting_key, rows)?, rows.len());
        let order = match purpose {
            _ if is_sorted => (0..rows.len() as u32).collect(),
            Purpose::Insert => key.order(Given::Shuffled),
            Purpose::Merge { .. } | Purpose::Final => key.order(Given::Runs),
        };
        let groups = key.groups(&order);
        let picked = match &self.engine {
            Engine::KeepAll => order.clone(),
            Engine::Folding(folding) => return folding.fold(self, rows, &groups.collect_vec(), purpose),
            Engine::Replacing { version, is_deleted } => {
                let mut newest = match version {
                    Some(version) => {
                        let versions = SortKey::new(&[rows.column(version)?], rows.len());
                        groups
                            .filter_map(|group| group.iter().copied().max_by(|&a, &b| versions.compare(a, b)))
                            .collect_vec()
                    }
                    None => groups.map(|group| group[group.len() - 1]).collect(),
                };
                if let Some(column) = is_deleted {
                    let flags = rows.column(column)?;
                    let flags = flags.as_primitive::<UInt8Type>().values();
                    if let (Purpose::Insert, Some(flag)) = (purpose, flags.iter().find(|&&flag| flag > 1)) {
                        fail!(INCORRECT_DATA, "Column {} must hold 0 or 1, not {flag}", column.name);
                    }
                    if matches!(purpose, Purpose::Final | Purpose::Merge { cleanup: true }) {
                        newest.retain(|&row| flags[row as usize] == 0);
                    }
                }
                newest
            }
            Engine::Collapsing { sign } => {
                let is_state = states(&rows.column(sign)?, sign, purpose)?;
                groups.flat_map(|group| collapse(group, &is_state, purpose)).flatten().collect()
            }
            Engine::VersionedCollapsing { sign } => {
                let is_state = states(&rows.column(sign)?, sign, purpose)?;
                let mut kept = Vec::new();
                groups.for_each(|group| cancel_pairs(group, &is_state, &mut kept));
                kept
            }
        };
        rows.pick(picked)
    }
}

/// For each row, whether it is a state rather than a cancellation.
fn states(signs: &ArrayRef, column: &Column, purpose: Purpose) -> Result<Vec<bool>> {
    let signs = signs.as_primitive::<Int8Type>().values();
    if let (Purpose::Insert, Some(sign)) = (purpose, signs.iter().find(|sign| sign.unsigned_abs() != 1)) {
        fail!(INCORRECT_DATA, "Column {} must hold 1 or -1, not {sign}", column.name);
    }
    Ok(signs.iter().map(|&sign| sign > 0).collect())
}

/// Leaves at most the first cancellation, for a state in some older part, and the last state.
fn collapse(group: &[u32], is_state: &[bool], purpose: Purpose) -> [Option<u32>; 2] {
    let is_state = |row: &u32| is_state[*row as usize];
    let states = group.iter().filter(|row| is_state(row)).count();
    let cancellations = group.len() - states;
    if states == cancellations && !group.last().is_some_and(is_state) {
        return [None, None];
    }
    let first_cancellation = group.iter().copied().find(|row| !is_state(row));
    let last_state = group.iter().copied().rfind(is_state);
    [
        first_cancellation.filter(|_| cancellations >= states && purpose != Purpose::Final),
        last_state.filter(|_| states >= cancellations),
    ]
}

/// Each row cancels the latest surviving one of the other sign, if there is one.
fn cancel_pairs(group: &[u32], is_state: &[bool], kept: &mut Vec<u32>) {
    let start = kept.len();
    for &row in group {
        match kept[start..].last() {
            Some(&last) if is_state[last as usize] != is_state[row as usize] => drop(kept.pop()),
            _ => kept.push(row),
        }
    }
}
