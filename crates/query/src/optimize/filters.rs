//! Moves conditions toward the scans, and finds the keys of joins among them.

use std::collections::HashMap;

use pando_functions::comparison_type;
use pando_types::Result;

use super::Rewriter;
use crate::plan::{Expr, Id, Join, JoinKind, Node, Plan, Slot};

/// Subqueries that each use a column twice would double a condition at every level.
const MAX_PUSHED_NODES: usize = 10_000;

fn reads_only(condition: &Expr, columns: &[Slot]) -> bool {
    condition.columns().iter().all(|id| columns.iter().any(|slot| slot.id == *id))
}

/// Takes out the conditions that may move. One that can fail never overtakes one that stays, which may be its guard.
fn take_movable(conditions: &mut Vec<Expr>, may_move: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut one_stayed = false;
    let moves = |condition: &mut Expr| {
        let moves = !condition.is_volatile() && may_move(condition) && !(one_stayed && condition.can_fail());
        one_stayed |= !moves;
        moves
    };
    conditions.extract_if(.., moves).collect()
}

/// `plan` with `conditions` applied, each as low as it can go.
pub(crate) fn push_filters(
    Plan { node, mut inputs }: Plan,
    mut conditions: Vec<Expr>,
    rewriter: Rewriter,
) -> Result<Plan> {
    let mut below = vec![Vec::new(); inputs.len()];
    match &node {
        Node::Filter(own) => {
            let own = own
                .iter()
                .flat_map(Expr::conjuncts)
                .filter(|own| own.as_constant().and_then(|value| value.as_f64()).is_none_or(|x| x == 0.0));
            return push_filters(inputs.remove(0), own.chain(conditions).collect(), rewriter);
        }
        Node::Join(join) => return push_into_join(join.clone(), inputs, conditions, rewriter),
        Node::Project(exprs) if !conditions.is_empty() => {
            let definitions: HashMap<Id, Expr> = exprs.iter().cloned().collect();
            let is_tame = |condition: &Expr| {
                let lowered = condition.substitute(&definitions);
                !lowered.is_volatile() && lowered.size() <= MAX_PUSHED_NODES
            };
            below[0] = take_movable(&mut conditions, is_tame)
                .iter()
                .flat_map(|moved| moved.substitute(&definitions).conjuncts())
                .collect();
        }
        Node::Aggregate { keys, .. } if !keys.is_empty() => {
            below[0] = take_movable(&mut conditions, |condition| reads_only(condition, keys))
        }
        Node::Sort { limit: None, .. } => below[0] = std::mem::take(&mut conditions),
        Node::Unnest { .. } => {
            let columns = inputs[0].outputs();
            below[0] =
                take_movable(&mut conditions, |condition| reads_only(condition, &columns) && !condition.can_fail());
        }
        Node::Union(columns) => {
            for (input, below) in inputs.iter().zip(&mut below) {
                let renamed =
                    columns.iter().zip(input.outputs()).map(|(own, theirs)| (own.id, theirs.expr())).collect();
                below.extend(conditions.iter().map(|condition| condition.substitute(&renamed)));
            }
            conditions.clear();
        }
        _ => {}
    }
    let inputs = inputs
        .into_iter()
        .zip(below)
        .map(|(input, below)| push_filters(input, below, rewriter))
        .collect::<Result<_>>()?;
    Ok(Plan { node, inputs }.filter(conditions))
}

fn push_into_join(mut join: Join, inputs: Vec<Plan>, mut above: Vec<Expr>, rewriter: Rewriter) -> Result<Plan> {
    let (kind, sides) = (join.kind, [inputs[0].outputs(), inputs[1].outputs()]);
    let take_for = |conditions: &mut Vec<Expr>, side: usize, allowed: bool| {
        take_movable(conditions, |condition| allowed && !condition.can_fail() && reads_only(condition, &sides[side]))
    };
    // Filtering early must not change which rows count as unmatched, or which match comes first.
    let mut below = [
        take_for(&mut above, 0, !kind.keeps_unmatched_right() && kind != JoinKind::InnerAny),
        take_for(&mut above, 1, matches!(kind, JoinKind::Inner | JoinKind::Right)),
    ];
    below[0].extend(take_for(&mut join.residual, 0, !kind.keeps_unmatched_left()));
    below[1].extend(take_for(&mut join.residual, 1, !kind.keeps_unmatched_right()));
    if kind == JoinKind::Inner {
        join.residual.extend(take_movable(&mut above, |condition| {
            !condition.can_fail() && key_pair(condition, &sides).is_some()
        }));
    }

    let mut computed = [Vec::new(), Vec::new()];
    for condition in std::mem::take(&mut join.residual) {
        let pair =
            key_pair(&condition, &sides).and_then(|pair| Some((comparison_type(&pair[0].ty, &pair[1].ty).ok()?, pair)));
        let Some((common, pair)) = pair else {
            join.residual.push(condition);
            continue;
        };
        let mut key = |side: usize| -> Result<Slot> {
            let key = pair[side].clone();
            let key = if key.ty.base() == common.base() {
                key
            } else {
                key.clone().cast(&common.base().nullable_if(key.ty.is_nullable()), rewriter.zone)?
            };
            let slot = Slot { id: key.as_column().unwrap_or_else(|| rewriter.ids.next()), ty: key.ty.clone() };
            computed[side].extend(key.as_column().is_none().then_some((slot.id, key)));
            Ok(slot)
        };
        join.keys.push((key(0)?, key(1)?));
    }
    let lower = |((input, conditions), computed)| Ok(push_filters(input, conditions, rewriter)?.extend(computed));
    let inputs = inputs.into_iter().zip(below).zip(computed).map(lower).collect::<Result<_>>()?;
    Ok(Plan { node: Node::Join(join), inputs }.filter(above))
}

/// The left and right operands of an equality between the two sides.
fn key_pair(condition: &Expr, sides: &[Vec<Slot>; 2]) -> Option<[Expr; 2]> {
    let Some(("equals", [a, b])) = condition.as_call() else { return None };
    let is_of = |operand: &Expr, side: usize| {
        !operand.columns().is_empty() && !operand.is_volatile() && reads_only(operand, &sides[side])
    };
    [[a, b], [b, a]]
        .into_iter()
        .find(|[left, right]| is_of(left, 0) && is_of(right, 1))
        .map(|pair| pair.map(Expr::clone))
}
