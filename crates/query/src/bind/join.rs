//! Binds `JOIN` and `ARRAY JOIN`.

use std::rc::Rc;

use itertools::Itertools;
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
        (Inner, Strictness::Asof) => (JoinKind::Inner, false),
        (Left, Strictness::Asof) => (JoinKind::Left, false),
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
        let reads_no_table = !right.plan.any(&|node| matches!(node, Node::Scan(_)));
        (right.plan, global) =
            self.right_side(right.plan, join.global || swapped || !scope.runs_on_shards || reads_no_table)?;

        let is_asof = join.strictness == Some(Strictness::Asof);
        if is_asof && !global {
            fail!(NOT_IMPLEMENTED, "An ASOF JOIN of a Distributed table with a local one needs GLOBAL");
        }
        if let JoinConstraint::Using(names) = &join.constraint {
            if !names.iter().map(ast::Expr::to_string).all_unique() {
                fail!(BAD_ARGUMENTS, "USING names a column twice");
            }
            names
                .iter()
                .filter_map(ast::Expr::as_name)
                .try_for_each(|name| self.unify(&name, [&mut left, &mut right]))?;
        }

        // The right side of a semi join never misses a row, but it has the types of one that may.
        let (mut left_may_miss, mut right_may_miss) =
            (kind.keeps_unmatched_right(), kind.keeps_unmatched_left() || kind == JoinKind::Semi);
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
            for (place, name) in (1..).zip(names) {
                let ((left_key, shown_name), (right_key, _)) =
                    (self.using_key(name, &mut left, scope)?, self.using_key(name, &mut right, &Scope::default())?);
                let test = if is_asof && place == names.len() { "greaterOrEquals" } else { "equals" };
                conditions.push(self.call(test, vec![left_key.clone(), right_key.clone()])?);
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
        if is_asof {
            return self.asof(left.plan, right.plan, conditions, kind == JoinKind::Inner);
        }
        let inputs = if swapped { vec![right.plan, left.plan] } else { vec![left.plan, right.plan] };
        // The optimiser finds the keys among the conditions.
        Ok(Plan { node: Node::Join(Join { kind, keys: Vec::new(), residual: conditions, global }), inputs })
    }

    /// Gives both sides' columns of a name in `USING` their common type, if they have one.
    fn unify(&mut self, name: &str, sides: [&mut Relation; 2]) -> Result<()> {
        let mut found = Vec::new();
        for side in sides {
            let Some(index) = side.columns.iter().position(|column| column.name == name) else { return Ok(()) };
            let key = self.column(index, &mut Scope::of(side.columns.clone()))?;
            found.push((&mut side.columns[index], key));
        }
        let Ok(common) = supertype(found.iter().map(|(_, key)| &key.ty)) else { return Ok(()) };
        for (column, key) in found {
            column.definition = Definition::Bound(key.cast(&common, self.zone)?);
        }
        Ok(())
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
        // For each array: the column that its members replace, or else the new name that they get.
        let (mut targets, mut exprs) = (Vec::new(), Vec::new());
        for array in arrays {
            let parts = if let ast::ExprKind::Identifier(parts) = &array.kind { parts.as_slice() } else { &[] };
            let (found, is_alias) = (scope.find(parts), !parts.is_empty() && self.names_an_alias(parts, scope));
            let members = if found.is_some() || is_alias { Vec::new() } else { scope.nested_in(parts) };
            if members.is_empty() {
                let replaced =
                    found.filter(|(_, rest)| rest.is_empty() && array.alias.is_none()).map(|(index, _)| index);
                let name = array.alias.clone().unwrap_or_else(|| array.column_name());
                targets.push((replaced, name, is_alias && array.alias.is_none()));
                exprs.push(self.expr(&ast::Expr { alias: None, ..array.clone() }, scope)?);
            }
            for (index, member) in members {
                let name = format!("{}.{member}", array.alias.as_deref().unwrap_or_default());
                targets.push((array.alias.is_none().then_some(index), name, false));
                exprs.push(self.column(index, scope)?);
            }
        }
        let plan = self.plan_pending(plan, &exprs, scope)?;
        let (plan, slots) = self.with_columns(plan, exprs);
        let (mut pairs, mut named) = (Vec::new(), Vec::new());
        for ((replaced, name, is_alias), array) in targets.into_iter().zip(slots) {
            let member = self.ids.slot(super::calls::unnested_type(&array.ty)?);
            match replaced {
                _ if is_alias => drop(scope.unnested.insert(name, member.expr())),
                Some(index) => scope.columns[index].definition = Definition::Bound(member.expr()),
                None => named.push(ScopeColumn::new(&Rc::from([]), &name, member.expr(), Shown::Never)),
            }
            pairs.push((array, member));
        }
        scope.columns.splice(..0, named);
        scope.forget_bound_aliases();
        Ok(plan.then(Node::Unnest { arrays: pairs, left }))
    }
}
