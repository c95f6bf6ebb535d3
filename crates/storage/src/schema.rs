//! What a table is: its columns, keys, engine and indexes.
//!
//! Expressions are kept as SQL text over column names, as the printer words them, and compiled through
//! [`Expressions`](crate::Expressions). Renaming a column rewrites that text; stored bytes know only [`ColumnId`]s.

use std::collections::BTreeMap;

use pando_types::{DataType, Field};
use serde::{Deserialize, Serialize};

/// Names a column or a skip index for as long as it exists, and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    pub columns: Vec<Column>,
    /// The id that the next new column or index takes.
    pub next_id: u32,
    pub engine: MergeRule,
    /// One expression per element of the key; empty for `tuple()`.
    pub partition_key: Vec<String>,
    pub sorting_key: Vec<String>,
    /// A prefix of the sorting key, if the table names one of its own.
    pub primary_key: Option<Vec<String>>,
    pub sampling_key: Option<String>,
    pub ttl: Vec<RowTtl>,
    pub indexes: Vec<SkipIndex>,
    pub settings: BTreeMap<String, String>,
    pub comment: Option<String>,
    #[serde(default)]
    pub constraints: Vec<Constraint>,
    #[serde(default)]
    pub projections: Vec<Projection>,
}

/// Holds for inserted rows. Rows that are already stored, and mutations, are not held to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    /// Otherwise it is only assumed.
    pub is_checked: bool,
    pub condition: String,
}

/// Kept only to be shown. A projection never changes an answer, so nothing is stored for one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    pub name: String,
    pub query: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub ty: DataType,
    pub default: Option<ColumnDefault>,
    /// The members of `CODEC(...)`, such as `Delta(4)` and `ZSTD(1)`.
    pub codecs: Vec<String>,
    pub ttl: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDefault {
    pub kind: DefaultKind,
    pub expression: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DefaultKind {
    /// Computed when an insert leaves it out.
    Default,
    /// Always computed on insert, stored, and left out of `*`.
    Materialized,
    /// Computed by each query, never stored, and left out of `*`.
    Alias,
    /// Given by an insert for other columns' defaults to read, and then dropped.
    Ephemeral,
}

/// What a merge does with rows whose sorting keys are equal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MergeRule {
    #[default]
    KeepAll,
    Replacing {
        version: Option<String>,
        is_deleted: Option<String>,
    },
    /// With no columns named, sums every number outside the keys.
    Summing {
        columns: Vec<String>,
    },
    Aggregating,
    Collapsing {
        sign: String,
    },
    VersionedCollapsing {
        sign: String,
        version: String,
    },
}

/// Rows go once `expiry` has passed, if `condition` holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowTtl {
    pub expiry: String,
    pub condition: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkipIndex {
    pub id: ColumnId,
    pub name: String,
    /// One expression per element, if the index is on a tuple.
    pub expressions: Vec<String>,
    pub kind: SkipIndexKind,
    /// Granules per entry.
    pub granularity: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SkipIndexKind {
    MinMax,
    /// 0 puts no limit on the number of values.
    Set {
        max_values: u64,
    },
    BloomFilter {
        false_positives: f64,
    },
    Tokens {
        bytes: u64,
        hashes: u32,
        seed: u64,
    },
    Ngrams {
        length: u32,
        bytes: u64,
        hashes: u32,
        seed: u64,
    },
    /// Tokens, in a filter that is sized for them. The arguments are kept only to be shown: whichever tokenizer they
    /// name, the index rules out no row that passes.
    Text {
        arguments: Vec<String>,
    },
}

impl Column {
    pub fn new(id: ColumnId, name: impl Into<String>, ty: DataType) -> Self {
        Self { id, name: name.into(), ty, default: None, codecs: Vec::new(), ttl: None, comment: None }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.ty.clone())
    }

    pub fn is_stored(&self) -> bool {
        self.default.as_ref().is_none_or(|default| !matches!(default.kind, DefaultKind::Alias | DefaultKind::Ephemeral))
    }

    pub fn is_ephemeral(&self) -> bool {
        self.default.as_ref().is_some_and(|default| default.kind == DefaultKind::Ephemeral)
    }

    /// Whether `SELECT *` shows it and `INSERT` takes it.
    pub fn is_ordinary(&self) -> bool {
        self.default.as_ref().is_none_or(|default| default.kind == DefaultKind::Default)
    }
}

impl TableSchema {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_stored())
    }

    /// A table setting that holds a number.
    pub fn number_setting(&self, name: &str) -> Option<usize> {
        self.settings.get(name)?.trim_matches('\'').parse().ok()
    }

    /// The table as an insert sees it, for which an ephemeral column is as real as any other.
    pub fn while_inserting(&self) -> Self {
        let mut schema = self.clone();
        for default in schema.columns.iter_mut().filter(|column| column.is_ephemeral()).flat_map(|it| &mut it.default) {
            default.kind = DefaultKind::Default;
        }
        schema
    }

    pub fn take_id(&mut self) -> ColumnId {
        self.next_id += 1;
        ColumnId(self.next_id - 1)
    }
}
