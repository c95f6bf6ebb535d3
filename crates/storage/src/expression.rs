//! How storage computes keys, defaults and mutations without knowing SQL. The query engine implements these traits.

use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_types::{DataType, Field, Result};

use crate::Column;

pub trait Expressions: Send + Sync {
    /// Compiles `sql` over a table's columns. `ALIAS` columns are expanded, so only stored ones become inputs.
    fn compile(&self, sql: &str, columns: &[Column], options: &CompileOptions) -> Result<Arc<dyn Expression>>;

    /// Folds each group of rows of an `AggregateFunction` or `SimpleAggregateFunction` column into one row.
    /// `groups` gives each row's group, from 0 to `group_count - 1`; rows are folded in order.
    fn combine(&self, ty: &DataType, values: &ArrayRef, groups: &[usize], group_count: usize) -> Result<ArrayRef>;
}

#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    /// Casts the result to this type. A condition asks for `Bool`, and gets 1 where it holds and 0 elsewhere, NULL included.
    pub result: Option<DataType>,
    /// Makes the result the same on every replica: `now()` is this Unix time, and random functions are a hash of it, the
    /// inputs and the row's position in the call. Without it, both are fresh in each call of [`Expression::evaluate`].
    pub fixed_time: Option<u32>,
}

pub trait Expression: Send + Sync {
    /// The columns that [`Self::evaluate`] takes, in order.
    fn inputs(&self) -> &[Field];

    fn result_type(&self) -> &DataType;

    /// Whether some input makes it return an error.
    fn can_fail(&self) -> bool;

    /// Whether it reads no clock, random source or server name.
    fn is_deterministic(&self) -> bool;

    fn evaluate(&self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef>;
}
