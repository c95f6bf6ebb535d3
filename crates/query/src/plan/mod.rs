//! What a query does, as a tree that can be sent to another node.
//!
//! Every column in a plan has an [`Id`] of its own, so an operator can be moved or a column dropped without
//! renumbering anything. Only `Filter`, `Project` and a few others hold expressions; the rest name columns.

mod explain;
mod expr;
mod node;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) use expr::{Expr, Kind, Set};
pub(crate) use node::*;
use pando_types::{DataType, Result};
use serde::{Deserialize, Serialize};

use crate::exec::Threshold;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Id(pub u32);

/// Hands out the ids of one query.
#[derive(Default)]
pub(crate) struct Ids(AtomicU32);

impl Ids {
    pub fn starting_at(first: Id) -> Self {
        Self(first.0.into())
    }

    pub fn next(&self) -> Id {
        Id(self.0.fetch_add(1, Ordering::Relaxed))
    }

    pub fn slot(&self, ty: DataType) -> Slot {
        Slot { id: self.next(), ty }
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub id: Id,
    pub ty: DataType,
}

impl Slot {
    pub fn expr(&self) -> Expr {
        Expr::new(self.ty.clone(), Kind::Column(self.id))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub node: Node,
    pub inputs: Vec<Plan>,
}

impl From<Node> for Plan {
    fn from(node: Node) -> Self {
        Self { node, inputs: Vec::new() }
    }
}

impl Plan {
    pub fn then(self, node: Node) -> Self {
        Self { node, inputs: vec![self] }
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Node::Filter(conditions)) }
    }

    /// Keeps every column, and adds some.
    pub fn extend(self, more: Vec<(Id, Expr)>) -> Self {
        if more.is_empty() {
            return self;
        }
        let kept = self.outputs().into_iter().map(|slot| (slot.id, slot.expr()));
        self.then(Node::Project(kept.chain(more).collect()))
    }

    /// Gives exactly these of its columns, in this order.
    pub fn select(self, columns: &[Slot]) -> Self {
        if self.outputs() == columns {
            self
        } else {
            self.then(Node::Project(columns.iter().map(|slot| (slot.id, slot.expr())).collect()))
        }
    }

    pub fn outputs(&self) -> Vec<Slot> {
        let inherited = || self.inputs.iter().flat_map(Self::outputs);
        match &self.node {
            Node::Scan(scan) => scan.columns.iter().map(|(_, slot)| slot.clone()).collect(),
            Node::Values { columns, .. } | Node::Union(columns) | Node::Received(Received { columns, .. }) => {
                columns.clone()
            }
            Node::Numbers { column, .. } => vec![column.clone()],
            Node::Project(exprs) => exprs.iter().map(|(id, expr)| Slot { id: *id, ty: expr.ty.clone() }).collect(),
            Node::Aggregate { keys, calls } => {
                keys.iter().chain(calls.iter().map(|call| &call.output)).cloned().collect()
            }
            Node::Window(window) => {
                inherited().chain(window.calls.iter().map(|(call, _)| call.output.clone())).collect()
            }
            Node::Unnest { arrays, .. } => inherited().chain(arrays.iter().map(|(_, member)| member.clone())).collect(),
            _ => inherited().collect(),
        }
    }

    /// The column of the first input's scan that a column merely passes on, if dropping a row there does no more than
    /// drop what comes of it here.
    pub fn origin_of(&self, id: Id, through_joins: bool) -> Option<Id> {
        let id = match &self.node {
            Node::Scan(scan) => return scan.columns.iter().map(|(_, slot)| slot.id).find(|own| *own == id),
            Node::Project(exprs) => exprs.iter().find(|(own, _)| *own == id)?.1.as_column()?,
            Node::Filter(_) => id,
            Node::Join(join)
                if through_joins && !join.kind.keeps_unmatched_right() && join.kind != JoinKind::InnerAny =>
            {
                id
            }
            _ => return None,
        };
        self.inputs[0].origin_of(id, through_joins)
    }

    /// Gives a threshold to the first input's scan.
    pub fn watch(&mut self, threshold: Arc<Threshold>) {
        match &mut self.node {
            Node::Scan(scan) => scan.threshold = Some(threshold),
            _ => self.inputs[0].watch(threshold),
        }
    }

    /// The scan whose batches become this plan's, one for one.
    pub fn streamed_scan(&mut self) -> Option<&mut Scan> {
        match &mut self.node {
            Node::Scan(scan) => Some(scan),
            Node::Filter(_) | Node::Project(_) => self.inputs[0].streamed_scan(),
            _ => None,
        }
    }

    pub fn threshold(&self) -> Option<&Arc<Threshold>> {
        match &self.node {
            Node::Scan(scan) => scan.threshold.as_ref(),
            _ => self.inputs.first()?.threshold(),
        }
    }

    /// Whether `test` holds for a node of this plan, or of a subquery in it.
    pub fn any(&self, test: &impl Fn(&Node) -> bool) -> bool {
        test(&self.node)
            || self.inputs.iter().any(|input| input.any(test))
            || self.node.sets().iter().any(|set| set.plan.any(test))
    }

    /// Rebuilds each node after its inputs, in subqueries too.
    pub fn transform(mut self, change: &mut impl FnMut(Self) -> Result<Self>) -> Result<Self> {
        self.inputs = self.inputs.into_iter().map(|input| input.transform(change)).collect::<Result<_>>()?;
        for set in self.node.sets() {
            self.node.replace_set(Set { plan: set.plan.clone().transform(change)?, ..*set });
        }
        change(self)
    }
}
