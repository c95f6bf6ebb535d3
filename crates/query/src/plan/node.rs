//! The operators of a plan.

use std::sync::Arc;

use pando_cluster::Cluster;
use pando_functions::Aggregate;
use pando_types::{DataType, Result, Value, error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Expr, Id, Ids, Kind, Plan, Set, Slot};
use crate::Source;
use crate::batch::Batch;
use crate::distribute::Producer;
use crate::exec::{Lane, Threshold};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Node {
    Scan(Scan),
    Values {
        columns: Vec<Slot>,
        batch: Batch,
    },
    /// Without a count, for ever.
    Numbers {
        column: Slot,
        start: u64,
        count: Option<u64>,
        step: u64,
    },
    /// Keeps the rows for which all hold. One that can fail sees only the rows that passed those before it.
    Filter(Vec<Expr>),
    Project(Vec<(Id, Expr)>),
    /// Gives the keys and then the calls. Without keys, always one row.
    Aggregate {
        keys: Vec<Slot>,
        calls: Vec<AggregateCall>,
    },
    /// Passes its input on, and sets the query's totals to `outputs` of the calls over all of it.
    Totals {
        calls: Vec<AggregateCall>,
        outputs: Vec<Expr>,
    },
    Join(Join),
    Sort {
        keys: Vec<SortKey>,
        limit: Option<usize>,
    },
    /// Counts the rows of each value of `by` apart.
    Limit {
        offset: usize,
        count: Option<usize>,
        by: Vec<Slot>,
    },
    /// [`Self::Limit`] over sorted rows, which also keeps those that tie with the last.
    LimitWithTies {
        offset: usize,
        count: usize,
        keys: Vec<Slot>,
    },
    Fill(Fill),
    Window(Window),
    /// Adds a row for each member of the arrays, which have equal sizes. With `left`, one for an empty array too.
    Unnest {
        arrays: Vec<(Slot, Slot)>,
        left: bool,
    },
    /// The inputs' columns line up by position.
    Union(Vec<Slot>),
    /// Runs its input on these shards, and brings all the rows here.
    Gather(#[serde(skip)] Option<Shards>),
    Received(Received),
}

/// Rows that something which is already running sends.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Received {
    pub columns: Vec<Slot>,
    /// The tasks of a shuffle, each of which has a share for this node.
    pub from: Vec<Producer>,
    /// Filled once they have been opened.
    #[serde(skip)]
    pub lanes: Arc<Mutex<Vec<Lane>>>,
}

impl Received {
    pub fn here(columns: Vec<Slot>, lanes: Vec<Lane>) -> Plan {
        Node::Received(Self { columns, from: Vec::new(), lanes: Arc::new(Mutex::new(lanes)) }).into()
    }

    pub fn take_lanes(&self) -> Result<Vec<Lane>> {
        let lanes = std::mem::take(&mut *self.lanes.lock());
        if lanes.is_empty() {
            Err(error!(LOGICAL_ERROR, "Rows from another node can be read only once"))
        } else {
            Ok(lanes)
        }
    }
}

#[derive(Clone)]
pub(crate) struct Shards {
    pub cluster: Arc<Cluster>,
    /// Indexes into the cluster's shards.
    pub indexes: Vec<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// Database and table. Without it, the scan cannot leave this node.
    pub name: Option<(Option<String>, String)>,
    /// Missing in a scan that another node wrote, until the name is looked up here.
    #[serde(skip)]
    pub source: Option<Source>,
    pub columns: Vec<(String, Slot)>,
    pub is_final: bool,
    /// The top-k above this scan, whose worst row so far rules out others.
    #[serde(skip)]
    pub threshold: Option<Arc<Threshold>>,
    /// Whether its rows go straight into a few groups, which take small batches as readily as large ones.
    #[serde(skip)]
    pub is_folded: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AggregateCall {
    pub function: String,
    pub parameters: Vec<Value>,
    pub arguments: Vec<Slot>,
    /// A column of states to merge, in place of reading the arguments.
    pub states: Option<Slot>,
    /// Whether `output` holds states, for a later step to merge.
    pub partial: bool,
    pub output: Slot,
}

impl AggregateCall {
    pub fn resolve(&self) -> Result<Aggregate> {
        Aggregate::resolve(
            &self.function,
            &self.parameters,
            &self.arguments.iter().map(|slot| slot.ty.clone()).collect::<Vec<_>>(),
        )
    }

    pub fn inputs(&self) -> &[Slot] {
        self.states.as_ref().map_or(&self.arguments, std::slice::from_ref)
    }

    /// The same call in two steps: one that gives states, and one that merges them.
    pub fn split(self, ids: &Ids) -> Result<(Self, Self)> {
        let states = ids.slot(self.resolve()?.state_type().clone());
        Ok((Self { partial: true, output: states.clone(), ..self.clone() }, Self { states: Some(states), ..self }))
    }
}

/// Gives the left input's columns and then the right's. A missing side holds its types' defaults.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Join {
    pub kind: JoinKind,
    /// Pairs of one type, apart from being Nullable. NULL matches nothing.
    pub keys: Vec<(Slot, Slot)>,
    /// What else must hold for two rows to match.
    pub residual: Vec<Expr>,
    /// As for a [`Set`].
    pub global: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// One row for each key that both sides have.
    InnerAny,
    /// Each left row once, with its first match if it has one.
    LeftAny,
    /// Each left row that has a match, with the first.
    Semi,
    /// Each left row that has none.
    Anti,
}

impl JoinKind {
    pub fn keeps_unmatched_left(self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::LeftAny | Self::Anti)
    }

    /// Whether a left row's first match is all that counts.
    pub fn takes_one_match(self) -> bool {
        matches!(self, Self::InnerAny | Self::LeftAny | Self::Semi | Self::Anti)
    }

    pub fn keeps_unmatched_right(self) -> bool {
        matches!(self, Self::Right | Self::Full)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SortKey {
    pub column: Slot,
    pub descending: bool,
    pub nulls_first: bool,
}

/// Adds rows to sorted ones, where their keys skip values. The new rows' other columns hold defaults.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fill {
    /// Rows that differ in these are filled apart.
    pub groups: Vec<Slot>,
    pub keys: Vec<FillKey>,
    /// Columns that a new row computes from the row before it.
    pub interpolated: Vec<(Slot, Expr)>,
}

/// Its values are in the units that the column is held in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FillKey {
    pub column: Slot,
    pub descending: bool,
    pub from: Option<Value>,
    pub to: Option<Value>,
    pub step: Value,
    /// If the step is an interval on the calendar instead.
    pub unit: Option<DataType>,
}

/// Adds a column for each call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Window {
    pub partition_by: Vec<Slot>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<(AggregateCall, Frame)>,
}

/// Offsets are from the current row, negative before it. `None` is unbounded.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    /// Whether offsets count rows. Otherwise they measure the one ordering key, and rows that tie go together.
    pub rows: bool,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl Node {
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Filter(exprs) | Self::Totals { outputs: exprs, .. } | Self::Join(Join { residual: exprs, .. }) => {
                exprs.iter().collect()
            }
            Self::Project(exprs) => exprs.iter().map(|(_, expr)| expr).collect(),
            Self::Fill(fill) => fill.interpolated.iter().map(|(_, expr)| expr).collect(),
            _ => Vec::new(),
        }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Filter(exprs) | Self::Totals { outputs: exprs, .. } | Self::Join(Join { residual: exprs, .. }) => {
                exprs.iter_mut().collect()
            }
            Self::Project(exprs) => exprs.iter_mut().map(|(_, expr)| expr).collect(),
            Self::Fill(fill) => fill.interpolated.iter_mut().map(|(_, expr)| expr).collect(),
            _ => Vec::new(),
        }
    }

    /// The sets that its expressions use, each once.
    pub fn sets(&self) -> Vec<Arc<Set>> {
        let mut sets: Vec<_> = self.exprs().into_iter().flat_map(Expr::sets).collect();
        sets.sort_by_key(|set| set.id);
        sets.dedup();
        sets
    }

    /// What is looked up in a set, if that is one expression which can be computed for every row beforehand.
    pub fn tested_value(&self, set: &Arc<Set>, columns: &[Slot]) -> Option<Expr> {
        let mut values = Vec::new();
        for expr in self.exprs() {
            expr.visit(&mut |part| {
                values.extend(
                    if let Kind::In { value, set: own } = &*part.kind
                        && own == set
                    {
                        Some(value)
                    } else {
                        None
                    },
                )
            });
        }
        values.dedup();
        let [value] = values[..] else { return None };
        let is_of_row = value.columns().iter().all(|id| columns.iter().any(|slot| slot.id == *id));
        (is_of_row && !value.can_fail() && !value.is_volatile() && value.sets().is_empty()).then(|| value.clone())
    }

    /// Replaces the set that has the same id.
    pub fn replace_set(&mut self, new: Set) {
        let new = Arc::new(new);
        for expr in self.exprs_mut().into_iter().filter(|expr| expr.sets().contains(&new)) {
            *expr = expr.with_sets(&|old| if *old == new { new.clone() } else { old.clone() });
        }
    }

    pub fn is_distributed_scan(&self) -> bool {
        matches!(self, Self::Scan(Scan { source: Some(Source::Distributed(_)), .. }))
    }
}
