//! When rows and values expire.

use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use pando_types::{DataType, Result, fail};
use serde::{Deserialize, Serialize};

use crate::compiled::{Compiler, Formula};
use crate::rows::{Rows, holds};
use crate::{Column, RowTtl, TableSchema};

const NEVER: i64 = i64::MAX;

pub struct Rules {
    rows: Vec<Rule>,
    pub columns: Vec<(Column, Rule)>,
}

pub struct Rule {
    expiry: Formula,
    condition: Option<Formula>,
}

/// Unix times at which a merge would have something to remove.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Expiry {
    pub first_row: i64,
    pub last_row: i64,
    pub first_value: i64,
}

impl Expiry {
    /// That of no rows.
    pub const EMPTY: Self = Self { first_row: NEVER, last_row: i64::MIN, first_value: NEVER };

    pub fn union(self, other: Self) -> Self {
        Self {
            first_row: self.first_row.min(other.first_row),
            last_row: self.last_row.max(other.last_row),
            first_value: self.first_value.min(other.first_value),
        }
    }

    /// `whole` waits until every row has expired.
    pub fn next(self, whole: bool) -> Option<i64> {
        let rows = if whole { self.last_row } else { self.first_row };
        Some(rows.min(self.first_value)).filter(|&time| time != NEVER && time != i64::MIN)
    }
}

impl Rule {
    fn new(schema: &TableSchema, compiler: &Compiler, expiry: &str, condition: Option<&str>) -> Result<Self> {
        let ty = compiler.formula(schema, expiry, None)?.ty;
        if !ty.is_date_or_time() || ty.is_nullable() {
            fail!(BAD_TTL_EXPRESSION, "A TTL must be a date or a time, but {expiry} is {ty}");
        }
        Ok(Self {
            expiry: compiler.formula(schema, expiry, Some(&DataType::DateTime64 { scale: 0, zone: None }))?,
            condition: condition.map(|sql| compiler.formula(schema, sql, Some(&DataType::Bool))).transpose()?,
        })
    }

    /// As in ClickHouse, a time of zero never comes.
    fn times(&self, rows: &dyn Rows) -> Result<Vec<i64>> {
        let times = self.expiry.evaluate(rows)?;
        let times = times.as_primitive::<Int64Type>().values().iter();
        let mut times = times.map(|&time| if time == 0 { NEVER } else { time }).collect_vec();
        if let Some(condition) = &self.condition {
            (!&holds(condition, rows)?).set_indices().for_each(|row| times[row] = NEVER);
        }
        Ok(times)
    }

    pub fn expired(&self, rows: &dyn Rows, now: u32) -> Result<BooleanBuffer> {
        Ok(self.times(rows)?.into_iter().map(|time| time <= now.into()).collect())
    }
}

impl Rules {
    pub fn new(schema: &TableSchema, compiler: &Compiler) -> Result<Self> {
        let row_rule = |ttl: &RowTtl| Rule::new(schema, compiler, &ttl.expiry, ttl.condition.as_deref());
        let column_rule = |column: &Column| {
            Some(Rule::new(schema, compiler, column.ttl.as_ref()?, None).map(|rule| (column.clone(), rule)))
        };
        Ok(Self {
            rows: schema.ttl.iter().map(row_rule).try_collect()?,
            columns: schema.stored_columns().filter_map(column_rule).try_collect()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.columns.is_empty()
    }

    pub fn removes_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Column> {
        let rules = self.rows.iter().chain(self.columns.iter().map(|(_, rule)| rule));
        rules.flat_map(|rule| rule.condition.iter().chain([&rule.expiry])).flat_map(|formula| &formula.inputs)
    }

    fn row_times(&self, rows: &dyn Rows) -> Result<Vec<i64>> {
        self.rows.iter().try_fold(vec![NEVER; rows.len()], |earliest, rule| {
            Ok(rule.times(rows)?.into_iter().zip(earliest).map(|(a, b)| a.min(b)).collect())
        })
    }

    pub fn surviving(&self, rows: &dyn Rows, now: u32) -> Result<BooleanBuffer> {
        Ok(self.row_times(rows)?.into_iter().map(|time| time > now.into()).collect())
    }

    /// Values that had expired by `applied_at` have been reset already, and call for no more work.
    pub fn expiry(&self, rows: &dyn Rows, applied_at: Option<u32>) -> Result<Expiry> {
        let mut expiry = Expiry::EMPTY;
        if self.is_empty() {
            return Ok(Expiry { last_row: NEVER, ..expiry });
        }
        if let Some((first, last)) = self.row_times(rows)?.into_iter().minmax().into_option() {
            (expiry.first_row, expiry.last_row) = (first, last);
        }
        for (_, rule) in &self.columns {
            let pending =
                rule.times(rows)?.into_iter().filter(|&time| applied_at.is_none_or(|done| time > done.into()));
            expiry.first_value = pending.fold(expiry.first_value, i64::min);
        }
        Ok(expiry)
    }
}
