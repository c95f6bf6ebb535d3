//! Calls that need an operator of their own: aggregates, window functions and `arrayJoin`.
//!
//! A column stands for each, and the operator is added where that column is first read. `grouping` plans the aggregates.

use pando_types::{DataType, Result, fail};

use super::Binder;
use super::scope::{Pending, Scope};
use crate::plan::{Expr, Node, Plan, Window};

impl Binder {
    /// A column that stands for a call until its operator is planned.
    pub(super) fn defer(&self, pending: Pending, ty: DataType, scope: &mut Scope) -> Result<Expr> {
        if pending.columns().iter().any(|id| scope.members.contains(id)) {
            fail!(
                BAD_ARGUMENTS,
                "Aggregate functions, window functions and arrayJoin cannot read a lambda's parameter"
            );
        }
        if let Some((slot, _)) = scope.pending.iter().find(|(_, known)| *known == pending) {
            return Ok(slot.expr());
        }
        let slot = self.ids.slot(ty);
        scope.pending.push((slot.clone(), pending));
        Ok(slot.expr())
    }

    /// Adds the operators for the window functions and `arrayJoin`s that `exprs` read.
    pub(super) fn plan_pending<'a>(
        &mut self,
        mut plan: Plan,
        exprs: impl IntoIterator<Item = &'a Expr>,
        scope: &mut Scope,
    ) -> Result<Plan> {
        let needed = scope.needed_by(exprs.into_iter().flat_map(Expr::columns).collect());
        let mut due: Vec<_> = scope.pending.extract_if(.., |(slot, _)| needed.contains(&slot.id)).collect();
        while let Some((slot, first)) = due.first().cloned() {
            match &first {
                Pending::Unnest(array) => {
                    let arrays;
                    (plan, arrays) = self.with_columns(plan, [array.clone()]);
                    plan = plan.then(Node::Unnest { arrays: vec![(arrays[0].clone(), slot)], left: false });
                    due.remove(0);
                }
                Pending::Window { partition_by, order_by, .. } => {
                    // Calls over the same window share one sort, unless they wait for another pending call.
                    let waiting: Vec<_> = due.iter().map(|(slot, _)| slot.id).collect();
                    let shares_it = |(_, other): &mut (_, Pending)| {
                        matches!(other, Pending::Window { partition_by: by, order_by: order, .. } if by == partition_by && order == order_by)
                            && !other.columns().iter().any(|id| waiting.contains(id))
                    };
                    let (mut computed, mut calls) = (Vec::new(), Vec::new());
                    for (output, pending) in due.extract_if(.., shares_it) {
                        if let Pending::Window { call, frame, .. } = pending {
                            calls.push((self.planned_call(call, output, &mut computed), frame));
                        }
                    }
                    let partition_by = self.slots_for(partition_by.iter().cloned(), &mut computed);
                    let keys;
                    (plan, keys) = self.sort_keys(plan.extend(computed), order_by.clone());
                    plan = plan.then(Node::Window(Window { partition_by, order_by: keys, calls }));
                }
                Pending::Aggregate(_) | Pending::Grouping(_) => {
                    fail!(ILLEGAL_AGGREGATION, "An aggregate function cannot be used here")
                }
            }
        }
        Ok(plan)
    }
}
