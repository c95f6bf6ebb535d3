//! The syntax tree. It records what was written; names and types are resolved later.

mod alter;
mod expr;
mod query;
mod schema;
mod statement;

pub use alter::*;
pub use expr::*;
pub use query::*;
pub use schema::*;
pub use statement::*;

/// Where a node begins in the statement's text. Lines and columns count from 1; 0 means "made up by the server".
///
/// All positions compare equal, so two trees are equal when they say the same thing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl PartialEq for Position {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// `[database.]table`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct TableName {
    pub database: Option<String>,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: Some(database.into()), table: table.into() }
    }
}

/// `name = value` in a `SETTINGS` clause or a `SET` statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub name: String,
    /// The value as text, without quotes; `None` for `name = DEFAULT`.
    pub value: Option<String>,
}
