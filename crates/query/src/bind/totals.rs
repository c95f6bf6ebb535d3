//! Binds `WITH TOTALS`, and carries its row out to the query's result.

use std::collections::HashMap;

use pando_types::{DataType, Result, fail};

use super::Binder;
use super::expr::default_of;
use super::scope::{CallOf, Scope};
use super::select::Late;
use crate::plan::{AggregateCall, Expr, Node, Plan, Slot};

impl Binder {
    /// Adds a `-State` twin of each call, and returns the calls that merge those into totals.
    pub(super) fn add_state_twins(&self, calls: &mut Vec<(Slot, CallOf)>) -> Result<Vec<AggregateCall>> {
        let mut merges = Vec::new();
        for (output, call) in calls.clone() {
            let twin = CallOf { function: format!("{}State", call.function), ..call.clone() };
            let states = self.ids.slot(twin.resolve()?.result_type().clone());
            let merge = CallOf {
                function: format!("{}Merge", call.function),
                parameters: call.parameters,
                arguments: vec![states.expr()],
            };
            merges.push(self.planned_call(merge, output, &mut Vec::new()));
            calls.push((states, twin));
        }
        Ok(merges)
    }

    /// Totals cover the groups that pass `HAVING`. Their outputs are settled once the whole query is bound.
    pub(super) fn totals(
        &mut self,
        plan: Plan,
        mut calls: Vec<AggregateCall>,
        keys: &[Slot],
        has_sets: bool,
        late: &mut Late,
        scope: &mut Scope,
    ) -> Result<Plan> {
        if has_sets && !late.having.is_empty() {
            fail!(NOT_IMPLEMENTED, "WITH TOTALS and HAVING cannot both go with ROLLUP, CUBE or GROUPING SETS");
        }
        let mut plan = self.filtered(plan, std::mem::take(&mut late.having), scope)?;
        if let Some(set_number) = keys.last().filter(|_| has_sets) {
            let first_set;
            (plan, first_set) = self.with_columns(
                plan,
                [self.call("equals", vec![set_number.expr(), Expr::constant(DataType::UInt8, 1u8)])?],
            );
            for call in &mut calls {
                call.function.push_str("If");
                call.arguments.extend(first_set.iter().cloned());
            }
        }
        Ok(plan.then(Node::Totals { calls, outputs: Vec::new() }))
    }
}

pub(super) fn are_in(plan: &Plan) -> bool {
    matches!(plan.node, Node::Totals { .. }) || plan.inputs.iter().any(are_in)
}

pub(super) fn without(Plan { node, mut inputs }: Plan) -> Plan {
    match node {
        Node::Totals { .. } => without(inputs.remove(0)),
        node => Plan { node, inputs: inputs.into_iter().map(without).collect() },
    }
}

/// Tells the totals of a whole query how its columns come from theirs. No filter or limit applies to that row.
pub(super) fn settle(plan: &mut Plan) -> Result<()> {
    if are_in(plan) { descend(plan, plan.outputs().iter().map(Slot::expr).collect()) } else { Ok(()) }
}

fn descend(Plan { node, inputs }: &mut Plan, wanted: Vec<Expr>) -> Result<()> {
    let first = inputs.iter().position(are_in).unwrap_or(0);
    let lowered = |definitions: HashMap<_, _>| wanted.iter().map(|expr| expr.substitute(&definitions)).collect();
    let wanted = match node {
        Node::Totals { calls, outputs } => {
            let keys = inputs[0].outputs().into_iter().filter(|slot| calls.iter().all(|call| call.output != *slot));
            *outputs = lowered(keys.map(|slot| (slot.id, default_of(&slot.ty))).collect());
            return Ok(());
        }
        Node::Project(exprs) => lowered(exprs.iter().cloned().collect()),
        Node::Union(_) if inputs[first + 1..].iter().any(are_in) => {
            fail!(NOT_IMPLEMENTED, "Only one query of a union may have WITH TOTALS")
        }
        Node::Union(columns) => {
            lowered(columns.iter().zip(inputs[first].outputs()).map(|(own, theirs)| (own.id, theirs.expr())).collect())
        }
        Node::Join(_) | Node::Window(_) | Node::Unnest { .. } => {
            fail!(NOT_IMPLEMENTED, "WITH TOTALS is not supported before a join, a window function or arrayJoin")
        }
        _ => wanted,
    };
    descend(&mut inputs[first], wanted)
}
