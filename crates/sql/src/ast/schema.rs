//! What `CREATE TABLE` and `CREATE VIEW` declare.

use pando_types::DataType;

use super::{Expr, Query, Select, Setting, TableFunction, TableName};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CreateTable {
    pub name: TableName,
    pub uuid: Option<String>,
    pub kind: TableKind,
    pub if_exists: IfExists,
    /// `Nested` columns are already flattened into arrays.
    pub columns: Vec<ColumnDef>,
    pub indexes: Vec<IndexDef>,
    pub constraints: Vec<ConstraintDef>,
    pub projections: Vec<ProjectionDef>,
    /// `AS other`: the columns, and the engine if none is given, are those of another table.
    pub like: Option<TableName>,
    /// `AS function(…)`.
    pub function: Option<TableFunction>,
    pub storage: Storage,
    /// A view's query, or the rows that a table starts with.
    pub query: Option<Query>,
    /// `EMPTY AS SELECT`: the query gives the columns and no rows.
    pub empty: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum TableKind {
    #[default]
    Table,
    Temporary,
    View,
    MaterializedView {
        to: Option<TableName>,
        populate: bool,
    },
}

/// What `CREATE` does when the name is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IfExists {
    #[default]
    Fail,
    Keep,
    Replace,
}

/// The engine and its clauses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    pub engine: Option<TableFunction>,
    pub partition_by: Option<Expr>,
    pub primary_key: Option<Expr>,
    pub order_by: Option<Expr>,
    pub sample_by: Option<Expr>,
    pub ttl: Vec<TtlRule>,
    pub settings: Vec<Setting>,
}

/// `expression [DELETE] [WHERE condition]`.
#[derive(Clone, Debug, PartialEq)]
pub struct TtlRule {
    pub expires: Expr,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnDef {
    pub name: String,
    /// Missing when the default gives it, or when `MODIFY COLUMN` leaves it alone.
    pub ty: Option<DataType>,
    pub default: Option<ColumnDefault>,
    pub comment: Option<String>,
    /// The members of `CODEC(…)`: identifiers and calls.
    pub codec: Vec<Expr>,
    pub ttl: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefault {
    pub kind: DefaultKind,
    pub expr: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultKind {
    Default,
    Materialized,
    Alias,
    Ephemeral,
}

/// `INDEX name expression TYPE kind(…) GRANULARITY n`.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexDef {
    pub name: String,
    pub expr: Expr,
    pub kind: TableFunction,
    pub granularity: u64,
}

/// `CONSTRAINT name CHECK condition`, or `ASSUME` for one that is not checked.
#[derive(Clone, Debug, PartialEq)]
pub struct ConstraintDef {
    pub name: String,
    pub is_checked: bool,
    pub condition: Expr,
}

/// `PROJECTION name (SELECT …)`, whose query has no `FROM`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProjectionDef {
    pub name: String,
    pub select: Box<Select>,
}

impl ColumnDefault {
    /// What `EPHEMERAL` stands for when no expression follows it.
    pub fn bare_ephemeral(ty: &DataType) -> Self {
        let expr = Expr::call("defaultValueOfTypeName", vec![Expr::string(ty.to_string())]);
        Self { kind: DefaultKind::Ephemeral, expr }
    }
}

impl DefaultKind {
    pub const ALL: [Self; 4] = [Self::Default, Self::Materialized, Self::Alias, Self::Ephemeral];

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Default => "DEFAULT",
            Self::Materialized => "MATERIALIZED",
            Self::Alias => "ALIAS",
            Self::Ephemeral => "EPHEMERAL",
        }
    }
}
