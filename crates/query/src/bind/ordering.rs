//! Binds the last steps of a `SELECT`: `DISTINCT`, `ORDER BY`, `LIMIT BY` and `LIMIT`.

use pando_sql::{self as ast, Select};
use pando_types::{Result, fail};

use super::Binder;
use super::expr::whole_number;
use super::scope::{OrderExpr, Scope};
use super::select::Late;
use crate::plan::{Expr, Node, Plan, Slot, SortKey};

/// Whether rows come in an order that the user can count on.
fn is_ordered(plan: &Plan) -> bool {
    match plan.node {
        Node::Sort { .. } | Node::Numbers { .. } => true,
        Node::Aggregate { .. } => false,
        _ => plan.inputs.first().is_some_and(is_ordered),
    }
}

impl Binder {
    pub(super) fn order_by(
        &mut self,
        keys: &[ast::OrderBy],
        outputs: &[Expr],
        scope: &mut Scope,
    ) -> Result<Vec<OrderExpr>> {
        let mut bound = Vec::new();
        for key in keys {
            if key.collation.is_some() {
                fail!(NOT_IMPLEMENTED, "COLLATE is not supported ({})", key.expr.position);
            }
            let is_all = keys.len() == 1 && key.expr.as_name().is_some_and(|name| name.eq_ignore_ascii_case("all"));
            let exprs = if is_all { outputs.to_vec() } else { self.keys([&key.expr], outputs, scope)? };
            let (descending, nulls_first) = (key.descending, key.nulls_first.unwrap_or(false));
            bound.extend(exprs.into_iter().map(|expr| OrderExpr { expr, descending, nulls_first }));
        }
        Ok(bound)
    }

    pub(super) fn sort_keys(&self, plan: Plan, order: Vec<OrderExpr>) -> (Plan, Vec<SortKey>) {
        let order: Vec<_> = order.into_iter().filter(|key| key.expr.as_constant().is_none()).collect();
        let (plan, slots) = self.with_columns(plan, order.iter().map(|key| key.expr.clone()));
        let key = |(column, OrderExpr { descending, nulls_first, .. })| SortKey { column, descending, nulls_first };
        (plan, slots.into_iter().zip(order).map(key).collect())
    }

    fn count(&mut self, expr: Option<&ast::Expr>, scope: &mut Scope) -> Result<Option<usize>> {
        let Some(expr) = expr else { return Ok(None) };
        let bound = self.expr(expr, scope)?;
        match whole_number(&self.evaluated(bound)?) {
            Some(count) => Ok(Some(count as usize)),
            None => {
                fail!(BAD_ARGUMENTS, "LIMIT and OFFSET take a whole number that is not negative ({})", expr.position)
            }
        }
    }

    /// Adds these steps to `plan`, and then the one that gives the outputs.
    pub(super) fn finish(
        &mut self,
        mut plan: Plan,
        select: &Select,
        mut late: Late,
        names: &[String],
        scope: &mut Scope,
    ) -> Result<Plan> {
        let (count, offset) =
            (self.count(select.limit.as_ref(), scope)?, self.count(select.offset.as_ref(), scope)?.unwrap_or(0));
        // Outputs are computed last, for only the rows that are left, unless computing them twice could differ.
        let early: Vec<_> =
            late.outputs.iter().filter(|output| select.distinct || output.is_volatile()).cloned().collect();
        let mut distinct;
        (plan, distinct) = self.with_columns(plan, early.iter().cloned());
        for expr in late.exprs_mut() {
            *expr = expr.rewrite(&mut |part| {
                early.iter().position(|output| output == part).map(|index| distinct[index].expr())
            });
        }
        distinct.sort_by_key(|slot| slot.id);
        distinct.dedup();

        let needs_only_outputs =
            late.exprs_mut().flat_map(|expr| expr.columns()).all(|id| distinct.iter().any(|slot| slot.id == id));
        let keeps_its_order = late.order_by.is_empty() && (count.is_some() || is_ordered(&plan));
        let mut first_of_each = None;
        match select.distinct {
            true if needs_only_outputs && !keeps_its_order => {
                plan = plan.then(Node::Aggregate { keys: distinct, calls: Vec::new() })
            }
            true => first_of_each = Some(Node::Limit { offset: 0, count: Some(1), by: distinct }),
            false => {}
        }
        let (keys, by);
        (plan, by) = self.with_columns(plan, late.limit_by);
        let mut fill = None;
        if select.order_by.iter().any(|key| key.fill.is_some()) {
            // The new rows get defaults in place of whole outputs, even constant ones.
            let count = late.outputs.len();
            let mut slots;
            (plan, slots) = self
                .with_columns(plan, late.outputs.into_iter().chain(late.order_by.iter().map(|key| key.expr.clone())));
            late.order_by.iter_mut().zip(slots.split_off(count)).for_each(|(key, slot)| key.expr = slot.expr());
            late.outputs = slots.iter().map(Slot::expr).collect();
            (plan, keys) = self.sort_keys(plan, late.order_by);
            fill = Some(Node::Fill(self.fill(
                select,
                &keys,
                &names.iter().zip(&slots).collect::<Vec<_>>(),
                &plan.outputs(),
                scope,
            )?));
        } else if select.interpolate.is_some() || select.with_ties && select.order_by.is_empty() {
            fail!(SYNTAX_ERROR, "INTERPOLATE needs WITH FILL, and WITH TIES needs ORDER BY ({})", select.position);
        } else {
            (plan, keys) = self.sort_keys(plan, late.order_by);
        }
        let limit = count
            .map(|count| count.saturating_add(offset))
            .filter(|_| first_of_each.is_none() && select.limit_by.is_none() && fill.is_none() && !select.with_ties);
        let last = match count {
            // Then nothing below needs to run.
            Some(0) if !super::totals::are_in(&plan) => {
                Some(Node::Filter(vec![Expr::constant(pando_types::DataType::UInt8, 0u8)]))
            }
            Some(count) if select.with_ties => {
                Some(Node::LimitWithTies { offset, count, keys: keys.iter().map(|key| key.column.clone()).collect() })
            }
            _ => (count.is_some() || offset > 0).then_some(Node::Limit { offset, count, by: Vec::new() }),
        };
        let limit_by = match &select.limit_by {
            Some(limit) => Some(Node::Limit {
                offset: self.count(limit.offset.as_ref(), scope)?.unwrap_or(0),
                count: self.count(Some(&limit.limit), scope)?,
                by,
            }),
            None => None,
        };
        let steps = [
            (!keys.is_empty()).then_some(Node::Sort { keys, limit }),
            first_of_each,
            limit_by,
            fill,
            last,
            Some(Node::Project(late.outputs.into_iter().map(|output| (self.ids.next(), output)).collect())),
        ];
        Ok(steps.into_iter().flatten().fold(plan, Plan::then))
    }
}
