//! Carries the row of `WITH TOTALS` out to the query's result.

use std::collections::HashMap;

use pando_types::{Result, fail};

use crate::plan::{Expr, Node, Plan, Slot};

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
            *outputs =
                lowered(keys.map(|slot| (slot.id, Expr::constant(slot.ty.clone(), slot.ty.default_value()))).collect());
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
