//! Binds one `SELECT`, clause by clause in the order that they take effect.

use pando_sql::{self as ast, ExprKind, GroupBy, JoinConstraint, Literal, Select, With};
use pando_types::{Result, error, fail};

use super::scope::{OrderExpr, Scope};
use super::{Binder, Bound};
use crate::Source;
use crate::plan::{Expr, Node, Plan, Scan};

/// The expressions that are computed after grouping.
pub(super) struct Late {
    pub outputs: Vec<Expr>,
    pub having: Vec<Expr>,
    pub qualify: Vec<Expr>,
    pub order_by: Vec<OrderExpr>,
    pub limit_by: Vec<Expr>,
}

impl Late {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order_by.iter_mut().map(|key| &mut key.expr);
        [&mut self.outputs, &mut self.having, &mut self.qualify, &mut self.limit_by].into_iter().flatten().chain(order)
    }
}

/// The expressions in which a `SELECT` may define aliases.
fn clauses(select: &Select) -> impl Iterator<Item = &ast::Expr> {
    let with = select.with.iter().filter_map(|with| if let With::Expr(expr) = with { Some(expr) } else { None });
    let keys = match &select.group_by {
        Some(GroupBy::Keys(keys) | GroupBy::Rollup(keys) | GroupBy::Cube(keys)) => std::slice::from_ref(keys),
        Some(GroupBy::Sets(sets)) => sets.as_slice(),
        Some(GroupBy::All) | None => &[],
    };
    let on = select.from.iter().flat_map(|from| &from.joins).filter_map(|join| match join {
        ast::Join::Table(join) if let JoinConstraint::On(condition) = &join.constraint => Some(condition),
        _ => None,
    });
    let conditions = [&select.prewhere, &select.filter, &select.having, &select.qualify].into_iter().flatten();
    let order = select.order_by.iter().map(|key| &key.expr).chain(select.limit_by.iter().flat_map(|limit| &limit.keys));
    with.chain(&select.projection).chain(on).chain(conditions).chain(keys.iter().flatten()).chain(order)
}

/// The cluster of a table that is read as it is, or sampled, if it is a Distributed one.
fn cluster_of(table: &Plan) -> Option<&pando_cluster::Cluster> {
    match &table.node {
        Node::Scan(Scan { source: Some(Source::Distributed(source)), .. }) => Some(&source.cluster),
        Node::Filter(_) => cluster_of(&table.inputs[0]),
        _ => None,
    }
}

/// Within one `FROM`, a table's name means the other table that has it as an alias, if there is one.
fn with_aliases_resolved(from: &ast::FromClause) -> ast::FromClause {
    let mut from = from.clone();
    let joined = from
        .joins
        .iter_mut()
        .filter_map(|join| if let ast::Join::Table(join) = join { Some(&mut join.table) } else { None });
    let mut tables: Vec<_> = std::iter::once(&mut from.table).chain(joined).collect();
    let written: Vec<_> = tables.iter().map(|table| (table.alias.clone(), table.source.clone())).collect();
    for (index, table) in tables.iter_mut().enumerate() {
        let mut passed = vec![index];
        while let ast::TableSource::Table(ast::TableName { database: None, table: name }) = &table.source
            && let Some(other) =
                (0..written.len()).find(|other| !passed.contains(other) && written[*other].0.as_ref() == Some(name))
        {
            table.alias.get_or_insert(name.clone());
            table.source = written[other].1.clone();
            passed.push(other);
        }
    }
    from
}

impl Binder {
    pub(super) fn select(&mut self, select: &Select) -> Result<Bound> {
        if !select.settings.is_empty() {
            self.env()?.clone().context.catalog.apply_settings(&select.settings, &mut self.settings)?;
        }
        let mut scope = Scope::default();
        scope.named_windows = select.windows.clone();
        scope.inherit_aliases(&self.with);
        scope.collect_aliases(clauses(select))?;
        let replaced = scope.alias_replacements(&select.projection);
        self.with.extend(select.with.iter().cloned());

        let mut plan = self.from(select, &mut scope)?;
        for condition in [&select.prewhere, &select.filter].into_iter().flatten() {
            let bound = self.condition(condition, &mut scope)?;
            if scope.reads_aggregate_or_window(&bound) {
                fail!(
                    ILLEGAL_AGGREGATION,
                    "Aggregate and window functions cannot be used in WHERE ({})",
                    condition.position
                );
            }
            plan = self.filtered(plan, bound.conjuncts(), &mut scope)?;
        }
        scope.expanding = replaced;
        let (names, outputs): (Vec<_>, Vec<_>) = self.projection(&select.projection, &mut scope)?.into_iter().unzip();
        scope.expanding.clear();
        let mut late = Late {
            having: self.conditions(&select.having, &mut scope)?,
            qualify: self.conditions(&select.qualify, &mut scope)?,
            order_by: self.order_by(&select.order_by, &outputs, &mut scope)?,
            limit_by: self.keys(select.limit_by.iter().flat_map(|limit| &limit.keys), &outputs, &mut scope)?,
            outputs,
        };
        plan = self.group(plan, select, &mut late, &mut scope)?;
        plan = self.filtered(plan, std::mem::take(&mut late.having), &mut scope)?;
        plan = self
            .plan_pending(plan, late.exprs_mut().map(|expr| &*expr), &mut scope)?
            .filter(std::mem::take(&mut late.qualify));
        Ok(Bound { plan: self.finish(plan, select, late, &names, &mut scope)?, names })
    }

    fn from(&mut self, select: &Select, scope: &mut Scope) -> Result<Plan> {
        let from = select.from.as_ref().map(with_aliases_resolved);
        let first = match &from {
            Some(from) => self.table(&from.table)?,
            None => self.one_row(Vec::new())?,
        };
        scope.columns = first.columns;
        scope.tables =
            1 + from.iter().flat_map(|from| &from.joins).filter(|join| matches!(join, ast::Join::Table(_))).count();
        if let Some(cluster) = cluster_of(&first.plan) {
            (scope.runs_on_shards, scope.shard_count) = (true, cluster.shards.len());
        }
        from.iter().flat_map(|from| &from.joins).try_fold(first.plan, |plan, join| match join {
            ast::Join::Table(join) => self.join(plan, join, scope),
            ast::Join::Array { left, arrays } => self.array_join(plan, *left, arrays, scope),
        })
    }

    pub(super) fn condition(&mut self, condition: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        let bound = self.expr(condition, scope)?;
        if !bound.ty.is_condition() {
            fail!(
                ILLEGAL_TYPE_OF_COLUMN_FOR_FILTER,
                "A condition cannot be of type {} ({})",
                bound.ty,
                condition.position
            );
        }
        Ok(bound)
    }

    fn conditions(&mut self, clause: &Option<ast::Expr>, scope: &mut Scope) -> Result<Vec<Expr>> {
        clause.as_ref().map_or(Ok(Vec::new()), |condition| Ok(self.condition(condition, scope)?.conjuncts()))
    }

    pub(super) fn filtered(&mut self, plan: Plan, conditions: Vec<Expr>, scope: &mut Scope) -> Result<Plan> {
        Ok(self.plan_pending(plan, &conditions, scope)?.filter(conditions))
    }

    /// Keys for grouping or ordering, where a bare number is a position in the select list.
    pub(super) fn keys<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a ast::Expr>,
        outputs: &[Expr],
        scope: &mut Scope,
    ) -> Result<Vec<Expr>> {
        let mut bound = Vec::new();
        for key in keys {
            match (&key.kind, &key.alias) {
                (ExprKind::Literal(position @ (Literal::UInt(_) | Literal::Int(_))), None) if !outputs.is_empty() => {
                    let output = match *position {
                        Literal::Int(back) => outputs.iter().nth_back(!back as usize),
                        Literal::UInt(place @ 1..) => outputs.get(place as usize - 1),
                        _ => None,
                    };
                    let missing =
                        || error!(BAD_ARGUMENTS, "The select list has no position {position} ({})", key.position);
                    bound.push(output.ok_or_else(missing)?.clone());
                }
                _ => bound.extend(self.exprs([key], scope)?),
            }
        }
        Ok(bound)
    }
}
