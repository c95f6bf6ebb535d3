//! `SELECT` and its set operations.

use super::{Expr, Position, Setting, TableName, Window};

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Select(Box<Select>),
    /// Two or more operands, combined from the left. The `WITH` of the first `SELECT` is visible in the others.
    Set {
        operator: SetOperator,
        quantifier: Option<Quantifier>,
        operands: Vec<Query>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantifier {
    All,
    Distinct,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub with: Vec<With>,
    /// `DISTINCT ON (…)` is parsed as `LIMIT 1 BY …`.
    pub distinct: bool,
    pub projection: Vec<Expr>,
    pub from: Option<FromClause>,
    pub prewhere: Option<Expr>,
    /// `WHERE`.
    pub filter: Option<Expr>,
    pub group_by: Option<GroupBy>,
    pub with_totals: bool,
    pub having: Option<Expr>,
    pub windows: Vec<(String, Window)>,
    pub qualify: Option<Expr>,
    /// `ORDER BY ALL` is one element, the identifier `ALL`.
    pub order_by: Vec<OrderBy>,
    /// `INTERPOLATE (column [AS expression], …)`; an empty list stands for every column.
    pub interpolate: Option<Vec<(String, Option<Expr>)>>,
    pub limit_by: Option<LimitBy>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub with_ties: bool,
    pub settings: Vec<Setting>,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum With {
    /// `WITH expression AS alias`.
    Expr(Expr),
    /// `WITH name AS (SELECT …)`.
    Query { name: String, query: Query },
}

#[derive(Clone, Debug, PartialEq)]
pub struct FromClause {
    pub table: TableRef,
    /// Applied in order, each to the result of those before it.
    pub joins: Vec<Join>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRef {
    pub source: TableSource,
    pub alias: Option<String>,
    pub is_final: bool,
    pub sample: Option<Sample>,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableSource {
    Table(TableName),
    Function(TableFunction),
    Subquery(Box<Query>),
}

/// `numbers(10)`, `remote(…)`. Also the shape of a table's engine.
#[derive(Clone, Debug, PartialEq)]
pub struct TableFunction {
    pub name: String,
    pub arguments: Vec<Expr>,
}

/// `SAMPLE size [OFFSET offset]`; each is a number or a division of two.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub size: Expr,
    pub offset: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Join {
    Table(Box<TableJoin>),
    Array { left: bool, arrays: Vec<Expr> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableJoin {
    pub global: bool,
    pub kind: JoinKind,
    pub strictness: Option<Strictness>,
    pub table: TableRef,
    pub constraint: JoinConstraint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// `CROSS JOIN`, or a comma.
    Cross,
    Paste,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    All,
    Any,
    Semi,
    Anti,
    Asof,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JoinConstraint {
    None,
    On(Expr),
    Using(Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupBy {
    Keys(Vec<Expr>),
    Rollup(Vec<Expr>),
    Cube(Vec<Expr>),
    Sets(Vec<Vec<Expr>>),
    /// `GROUP BY ALL`: every selected expression that is not an aggregate.
    All,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderBy {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
    pub collation: Option<String>,
    pub fill: Option<Box<Fill>>,
}

/// `WITH FILL [FROM …] [TO …] [STEP …]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fill {
    pub from: Option<Expr>,
    pub to: Option<Expr>,
    pub step: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LimitBy {
    pub limit: Expr,
    pub offset: Option<Expr>,
    pub keys: Vec<Expr>,
}

impl From<Select> for Query {
    fn from(select: Select) -> Self {
        Self::Select(Box::new(select))
    }
}

impl From<TableSource> for FromClause {
    fn from(source: TableSource) -> Self {
        let table = TableRef { source, alias: None, is_final: false, sample: None, position: Position::default() };
        Self { table, joins: Vec::new() }
    }
}

impl From<Expr> for OrderBy {
    fn from(expr: Expr) -> Self {
        Self { expr, descending: false, nulls_first: None, collation: None, fill: None }
    }
}

impl Query {
    /// The `SELECT` that names the result's columns.
    pub fn first_select(&self) -> &Select {
        match self {
            Self::Select(select) => select,
            Self::Set { operands, .. } => operands[0].first_select(),
        }
    }

    /// The `SELECT` whose `SETTINGS` clause ends the text, and so holds for the whole statement.
    pub fn last_select(&self) -> &Select {
        match self {
            Self::Select(select) => select,
            Self::Set { operands, .. } => operands[operands.len() - 1].last_select(),
        }
    }
}
