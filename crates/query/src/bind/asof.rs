//! Binds `ASOF JOIN`, as a window over the rows of both sides together.
//!
//! Within each value of the keys, the rows are sorted by time, and each left row takes the columns of the latest right
//! row before it. That costs one sort, however many rows share a key.

use pando_functions::comparison_type;
use pando_types::{DataType, Result, fail};

use super::Binder;
use super::expr::default_of;
use super::window::WHOLE_PARTITION;
use crate::plan::{AggregateCall, Expr, Node, Plan, Slot, SortKey, Window};

pub(super) fn reads_only(expr: &Expr, columns: &[Slot]) -> bool {
    expr.columns().iter().all(|id| columns.iter().any(|slot| slot.id == *id))
}

impl Binder {
    pub(super) fn asof(&self, left: Plan, right: Plan, conditions: Vec<Expr>, is_inner: bool) -> Result<Plan> {
        let (own, theirs) = (left.outputs(), right.outputs());
        let (mut keys, mut times, mut right_only) = (Vec::new(), Vec::new(), Vec::new());
        for condition in conditions {
            let (function, pair, swapped) = match condition.as_call() {
                _ if reads_only(&condition, &theirs) => {
                    right_only.push(condition);
                    continue;
                }
                Some((function, [a, b])) if reads_only(a, &own) && reads_only(b, &theirs) => (function, [a, b], false),
                Some((function, [a, b])) if reads_only(b, &own) && reads_only(a, &theirs) => (function, [b, a], true),
                _ => fail!(
                    INVALID_JOIN_ON_EXPRESSION,
                    "Each condition of an ASOF JOIN must compare one side with the other"
                ),
            };
            let common = comparison_type(&pair[0].ty, &pair[1].ty)?;
            let pair = [pair[0].clone().cast(&common, self.zone)?, pair[1].clone().cast(&common, self.zone)?];
            right_only.push(self.call("isNotNull", vec![pair[1].clone()])?);
            match function {
                "equals" => keys.push(pair),
                "greater" | "greaterOrEquals" | "less" | "lessOrEquals" if common.width().is_some() => {
                    times.push((pair, function.starts_with("less") != swapped, function.ends_with("OrEquals")))
                }
                _ => fail!(
                    INVALID_JOIN_ON_EXPRESSION,
                    "An ASOF JOIN takes equalities, and one inequality of numbers or times"
                ),
            }
        }
        let Ok([(time, descending, or_equal)]) = <[_; 1]>::try_from(times) else {
            fail!(INVALID_JOIN_ON_EXPRESSION, "An ASOF JOIN needs exactly one inequality")
        };

        // Both sides' columns, the keys, the time, and whether the row is the right side's.
        let mut shared = keys;
        shared.extend([time, [0u8, 1].map(|side| Expr::constant(DataType::UInt8, side))]);
        let widened = |(side, plan): (usize, Plan)| {
            let column = |(of, slot): (usize, &Slot)| {
                if of == side { slot.expr() } else { default_of(&slot.ty) }
            };
            let columns = own.iter().map(|slot| (0, slot)).chain(theirs.iter().map(|slot| (1, slot))).map(column);
            let exprs = columns.chain(shared.iter().map(|pair| pair[side].clone()));
            self.project(plan, exprs)
        };
        let inputs = [left, right.filter(right_only)].into_iter().enumerate().map(widened).collect();
        let carried: Vec<_> = theirs.iter().map(|slot| self.ids.slot(slot.ty.clone())).collect();
        let mut partition_by: Vec<_> = shared.iter().map(|[key, _]| self.ids.slot(key.ty.clone())).collect();
        let both = Plan { node: Node::Union([&own[..], &carried, &partition_by].concat()), inputs };

        let order = partition_by.split_off(partition_by.len() - 2);
        let (is_right, matched) = (order[1].clone(), self.ids.slot(DataType::UInt8));
        let order_by = order.into_iter().zip([descending, or_equal]).map(|(column, descending)| SortKey {
            column,
            descending,
            nulls_first: true,
        });
        let call = |(value, output): (&Slot, &Slot)| {
            let (function, arguments, output) =
                ("latestMarked".into(), vec![value.clone(), is_right.clone()], output.clone());
            (
                AggregateCall { function, parameters: Vec::new(), arguments, states: None, partial: false, output },
                WHOLE_PARTITION,
            )
        };
        let calls = carried.iter().zip(&theirs).chain([(&is_right, &matched)]).map(call).collect();
        let kept = [self.call("not", vec![is_right.expr()])?].into_iter().chain(is_inner.then(|| matched.expr()));
        let plan = both.then(Node::Window(Window { partition_by, order_by: order_by.collect(), calls }));
        Ok(plan.filter(kept.collect()).select(&[own, theirs].concat()))
    }
}
