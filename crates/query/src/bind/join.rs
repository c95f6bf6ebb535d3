//! Binds `JOIN` and `ARRAY JOIN`.

use std::rc::Rc;

use pando_functions::{comparison_type, supertype};
use pando_sql::{self as ast, JoinConstraint, Strictness, TableJoin};
use pando_types::{DataType, Result, error, fail};

use super::Binder;
use super::scope::{Definition, Scope, ScopeColumn, Shown};
use super::table::Relation;
use crate::plan::{Expr, Join, JoinKind, Node, Plan};
use crate::settings::JOIN_USE_NULLS;

/// The operator that runs a join, and whether it takes the tables the other way round.
fn operator_for(join: &TableJoin) -> Result<(JoinKind, bool)> {
    use ast::JoinKind::{Cross, Full, Inner, Left, Right};
    Ok(match (join.kind, join.strictness.unwrap_or(Strictness::All)) {
        (Inner | Cross, Strictness::All) => (JoinKind::Inner, false),
        (Left, Strictness::All) => (JoinKind::Left, false),
        (Right, Strictness::All) => (JoinKind::Right, false),
        (Full, Strictness::All) => (JoinKind::Full, false),
        (Inner, Strictness::Any) => (JoinKind::InnerAny, false),
        (side @ (Left | Right), Strictness::Any) => (JoinKind::LeftAny, side == Right),
        (side @ (Inner | Left | Right), Strictness::Semi) => (JoinKind::Semi, side == Right),
        (side @ (Inner | Left | Right), Strictness::Anti) => (JoinKind::Anti, side == Right),
        (kind, strictness) => {
            fail!(NOT_IMPLEMENTED, "{} is not supported", format!("{strictness:?} {kind:?} JOIN").to_uppercase())
        }
    })
}

impl Binder {
    /// Joins a table to `plan`, whose columns are the scope's.
    pub(super) fn join(&mut self, plan: Plan, join: &TableJoin, scope: &mut Scope) -> Result<Plan> {
        let (kind, swapped) = operator_for(join)?;
        let mut left = Relation { plan, columns: std::mem::take(&mut scope.columns) };
        let mut right = self.table(&join.table)?;
        let global;
        (right.plan, global) = self.right_side(right.plan, join.global || swapped || !scope.runs_on_shards)?;

        let (mut left_may_miss, mut right_may_miss) = (kind.keeps_unmatched_right(), kind.keeps_unmatched_left());
        if swapped {
            (left_may_miss, right_may_miss) = (right_may_miss, left_may_miss);
        }
        let left_present = self.ids.slot(DataType::UInt8);
        if left_may_miss {
            left = self.as_optional_side(left)?;
            left.plan = left.plan.extend(vec![(left_present.id, Expr::constant(DataType::UInt8, 1u8))]);
        }
        if right_may_miss {
            right = self.as_optional_side(right)?;
        }

        let mut conditions = Vec::new();
        if let JoinConstraint::Using(names) = &join.constraint {
            for name in names {
                let ((left_key, shown_name), (right_key, _)) =
                    (self.using_key(name, &mut left, scope)?, self.using_key(name, &mut right, &Scope::default())?);
                conditions.push(self.call("equals", vec![left_key.clone(), right_key.clone()])?);
                let common = supertype([&left_key.ty, &right_key.ty])
                    .or_else(|_| comparison_type(&left_key.ty, &right_key.ty))?;
                let merged = match (left_may_miss, right_may_miss) {
                    (true, true) => self.call("if", vec![left_present.expr(), left_key, right_key])?,
                    (true, false) => right_key,
                    (false, _) => left_key,
                };
                let merged = if merged.ty.base() == common.base() {
                    merged
                } else {
                    merged.clone().cast(&common.base().nullable_if(merged.ty.is_nullable()), self.zone)?
                };
                scope.columns.push(ScopeColumn::new(&Rc::from([]), &shown_name, merged, Shown::Always));
            }
        }
        scope.columns.extend(left.columns.into_iter().chain(right.columns));
        scope.forget_bound_aliases();
        if let JoinConstraint::On(condition) = &join.constraint {
            conditions = self.condition(condition, scope)?.conjuncts();
            if conditions.iter().any(|condition| scope.reads(condition, |_| true)) {
                fail!(
                    INVALID_JOIN_ON_EXPRESSION,
                    "Aggregate functions, window functions and arrayJoin cannot be used in ON"
                );
            }
        }
        let inputs = if swapped { vec![right.plan, left.plan] } else { vec![left.plan, right.plan] };
        // The optimiser finds the keys among the conditions.
        Ok(Plan { node: Node::Join(Join { kind, keys: Vec::new(), residual: conditions, global }), inputs })
    }

    /// Computes a side's columns before the join, so that where it has no row they hold defaults, or NULL.
    fn as_optional_side(&mut self, side: Relation) -> Result<Relation> {
        let (mut scope, mut exprs) = (Scope::of(side.columns), Vec::new());
        for index in 0..scope.columns.len() {
            let expr = self.column(index, &mut scope)?;
            exprs.push(expr.clone().cast(&expr.ty.nullable_if(self.settings.get(JOIN_USE_NULLS)), self.zone)?);
        }
        let (plan, slots) = self.with_columns(side.plan, exprs);
        scope
            .columns
            .iter_mut()
            .zip(slots)
            .for_each(|(column, slot)| column.definition = Definition::Bound(slot.expr()));
        Ok(Relation { plan, columns: scope.columns })
    }

    /// One side's column for a name in `USING`, which `*` shows once for both sides.
    fn using_key(&mut self, name: &ast::Expr, side: &mut Relation, aliases: &Scope) -> Result<(Expr, String)> {
        let name =
            name.as_name().ok_or_else(|| error!(NOT_IMPLEMENTED, "USING takes the names of columns, not {name}"))?;
        let mut own = Scope::of(side.columns.clone());
        if own.find(std::slice::from_ref(&name)).is_none() {
            own.aliases = aliases.aliases.clone();
        }
        let key = self.row_expr(&ast::Expr::identifier(&name), &mut own)?;
        for column in side.columns.iter_mut().filter(|column| column.name == name && column.shown == Shown::Always) {
            column.shown = Shown::Qualified;
        }
        Ok((key, name))
    }

    pub(super) fn array_join(
        &mut self,
        plan: Plan,
        left: bool,
        arrays: &[ast::Expr],
        scope: &mut Scope,
    ) -> Result<Plan> {
        let (mut names, mut exprs) = (Vec::new(), Vec::new());
        for array in arrays {
            let name = array.alias.clone().or_else(|| array.as_name()).unwrap_or_else(|| array.column_name());
            let prefix = array
                .as_name()
                .map(|nested| nested + ".")
                .filter(|_| !matches!(&array.kind, ast::ExprKind::Identifier(parts) if scope.find(parts).is_some()));
            let members: Vec<_> = (0..scope.columns.len())
                .filter(|&at| prefix.as_ref().is_some_and(|p| scope.columns[at].name.starts_with(p)))
                .collect();
            if members.is_empty() {
                names.push(name.clone());
                exprs.push(self.row_expr(&ast::Expr { alias: None, ..array.clone() }, scope)?);
            }
            for index in members {
                names.push(format!("{name}.{}", &scope.columns[index].name[prefix.as_ref().map_or(0, String::len)..]));
                exprs.push(self.column(index, scope)?);
            }
        }
        let (plan, slots) = self.with_columns(plan, exprs);
        let mut pairs = Vec::new();
        for (name, array) in names.into_iter().zip(slots) {
            let member = self.ids.slot(
                array.ty.element().ok_or_else(|| error!(TYPE_MISMATCH, "ARRAY JOIN takes arrays, not {}", array.ty))?,
            );
            match scope.find(&name.split('.').map(str::to_owned).collect::<Vec<_>>()) {
                Some((index, [])) => scope.columns[index].definition = Definition::Bound(member.expr()),
                _ => scope.columns.push(ScopeColumn::new(&Rc::from([]), &name, member.expr(), Shown::Never)),
            }
            pairs.push((array, member));
        }
        scope.forget_bound_aliases();
        Ok(plan.then(Node::Unnest { arrays: pairs, left }))
    }
}
