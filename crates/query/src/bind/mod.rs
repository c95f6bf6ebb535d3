//! Turns a syntax tree into a typed plan, by ClickHouse's rules for names and types.
//!
//! Binding is ordinary recursive code, which runs on a thread that may block: it waits for the catalog, and for scalar
//! subqueries, whose results become constants.

mod asof;
mod calls;
mod expr;
mod fill;
mod freeze;
mod grouping;
mod join;
mod lambda;
mod membership;
mod projection;
mod scope;
mod select;
mod table;
mod totals;
mod window;

use std::sync::Arc;
use std::time::SystemTime;

use pando_sql::{self as ast, Quantifier, Query, SetOperator};
use pando_storage::Column;
use pando_types::{Result, Settings, TimeZone, error, fail};
use scope::Scope;

use crate::exec::Env;
use crate::plan::{Expr, Id, Ids, Join, JoinKind, Node, Plan, Slot, Window};
use crate::{QueryContext, Table};

/// Views and `WITH` can nest queries more deeply than the text does.
const MAX_QUERY_DEPTH: usize = 100;
/// What a query counts as, besides its expressions. Each use of a view or of a query in `WITH` is a new one.
const ELEMENTS_IN_A_QUERY: usize = 20;

/// A plan and the names of its columns.
pub(crate) struct Bound {
    pub plan: Plan,
    pub names: Vec<String>,
}

pub(crate) struct Binder {
    /// Missing for a table's own expressions, which may read nothing but their row.
    env: Option<Arc<Env>>,
    ids: Arc<Ids>,
    zone: TimeZone,
    /// Differs from the query's inside a view, or a subquery with a `SETTINGS` clause.
    database: String,
    settings: Settings,
    now: SystemTime,
    /// Whether the clock, a random source or the server was consulted.
    pub consulted_surroundings: bool,
    /// Makes random functions a hash of these values.
    seed: Option<Vec<Expr>>,
    inserted: Option<(ast::TableName, Table)>,
    /// What the enclosing queries' `WITH` clauses define, outermost first.
    with: Vec<ast::With>,
    query_depth: usize,
    budget: expr::Budget,
}

impl Binder {
    pub fn new(env: &Arc<Env>) -> Self {
        let QueryContext { database, settings, zone, inserted, .. } = env.context.clone();
        Self {
            env: Some(env.clone()),
            ids: env.ids.clone(),
            budget: expr::Budget::new(&settings),
            database,
            settings,
            inserted,
            ..Self::detached(zone, SystemTime::now())
        }
    }

    pub fn detached(zone: TimeZone, now: SystemTime) -> Self {
        Self {
            env: None,
            ids: Arc::default(),
            zone,
            database: String::new(),
            settings: Settings::default(),
            now,
            consulted_surroundings: false,
            seed: None,
            inserted: None,
            with: Vec::new(),
            query_depth: 0,
            budget: expr::Budget::new(&Settings::default()),
        }
    }

    /// Binds an expression over a table's columns, and says which column each of its ids stands for.
    pub fn table_expression(
        &mut self,
        expr: &ast::Expr,
        columns: &[Column],
        seed: Option<u32>,
    ) -> Result<(Expr, Vec<(String, Slot)>)> {
        let (mut scope, stored) = self.table_scope(columns, Vec::new());
        scope.collect_aliases([expr])?;
        let mut bound = self.row_expr(expr, &mut scope)?;
        if let Some(seed) = seed.filter(|_| bound.is_volatile()) {
            let read = bound.columns();
            let inputs = stored.iter().filter(|(_, slot)| read.contains(&slot.id)).map(|(_, slot)| slot.expr());
            self.seed = Some(inputs.chain([Expr::constant(pando_types::DataType::UInt32, seed)]).collect());
            scope.forget_bound_aliases();
            bound = self.row_expr(expr, &mut scope)?;
        }
        Ok((bound, stored))
    }

    pub fn query(&mut self, query: &Query) -> Result<Bound> {
        if self.query_depth >= MAX_QUERY_DEPTH {
            fail!(TOO_DEEP_SUBQUERIES, "Subqueries and views may nest at most {MAX_QUERY_DEPTH} levels deep");
        }
        self.budget.spend(ELEMENTS_IN_A_QUERY, 0)?;
        let (outer_with, outer_settings) = (self.with.len(), self.settings.clone());
        self.query_depth += 1;
        let bound = match query {
            Query::Select(select) => self.select(select),
            Query::Set { operator, quantifier, operands } => self.set_operation(*operator, *quantifier, operands),
        };
        self.query_depth -= 1;
        self.with.truncate(outer_with);
        self.settings = outer_settings;
        let Bound { mut plan, names } = bound?;
        if self.query_depth == 0 {
            totals::settle(&mut plan)?;
        }
        Ok(Bound { plan, names })
    }

    /// A query whose rows are used as values, so that its totals mean nothing.
    fn subquery(&mut self, query: &Query) -> Result<Bound> {
        self.query_depth += 1;
        let bound = self.query(query);
        self.query_depth -= 1;
        bound.map(|Bound { plan, names }| Bound { plan: totals::without(plan), names })
    }

    fn set_operation(
        &mut self,
        operator: SetOperator,
        quantifier: Option<Quantifier>,
        operands: &[Query],
    ) -> Result<Bound> {
        if operator == SetOperator::Union && quantifier.is_none() {
            fail!(SYNTAX_ERROR, "UNION needs ALL or DISTINCT");
        }
        let Bound { plan, names } = self.query(&operands[0])?;
        self.with.extend(operands[0].first_select().with.iter().cloned());
        let mut plans = vec![plan];
        for operand in &operands[1..] {
            plans.push(self.query(operand)?.plan);
        }
        let outputs: Vec<_> = plans.iter().map(Plan::outputs).collect();
        if outputs.iter().any(|columns| columns.len() != names.len()) {
            fail!(
                UNION_ALL_RESULT_STRUCTURES_MISMATCH,
                "The queries of a set operation have different numbers of columns"
            );
        }
        let common = |index: usize| pando_functions::supertype(outputs.iter().map(|columns| &columns[index].ty));
        let types = (0..names.len()).map(common).collect::<Result<Vec<_>>>()?;
        let convert = |(plan, columns): (Plan, &Vec<Slot>)| {
            let exprs =
                columns.iter().zip(&types).map(|(slot, ty)| Ok((self.ids.next(), slot.expr().cast(ty, self.zone)?)));
            Ok(plan.then(Node::Project(exprs.collect::<Result<_>>()?)))
        };
        let mut plans = plans.into_iter().zip(&outputs).map(convert).collect::<Result<Vec<_>>>()?;
        let plan = match operator {
            SetOperator::Union => {
                Plan { node: Node::Union(types.into_iter().map(|ty| self.ids.slot(ty)).collect()), inputs: plans }
            }
            _ => {
                let (first, kind) =
                    (plans.remove(0), if operator == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti });
                plans.into_iter().try_fold(first, |left, right| {
                    self.rows_found_in(left, right, kind, quantifier != Some(Quantifier::Distinct))
                })?
            }
        };
        let keys = plan.outputs();
        Ok(Bound {
            names,
            plan: if quantifier == Some(Quantifier::Distinct) {
                plan.then(Node::Aggregate { keys, calls: Vec::new() })
            } else {
                plan
            },
        })
    }

    /// If `one_for_one`, each copy of a row on the right answers for one copy on the left.
    fn rows_found_in(&self, left: Plan, right: Plan, kind: JoinKind, one_for_one: bool) -> Result<Plan> {
        // Inside a tuple, NULL equals NULL, as these operations want.
        let keyed = |mut plan: Plan| -> Result<(Plan, Slot)> {
            if one_for_one {
                let call =
                    scope::CallOf { function: "rownumber".into(), parameters: Vec::new(), arguments: Vec::new() };
                let calls = vec![(
                    self.planned_call(call, self.ids.slot(pando_types::DataType::UInt64), &mut Vec::new()),
                    window::WHOLE_PARTITION,
                )];
                let window = Window { partition_by: plan.outputs(), order_by: Vec::new(), calls };
                plan = plan.then(Node::Window(window));
            }
            let row = self.call("tuple", plan.outputs().iter().map(Slot::expr).collect())?;
            let key = self.ids.slot(row.ty.clone());
            Ok((plan.extend(vec![(key.id, row)]), key))
        };
        let columns = left.outputs();
        let ((left, left_key), (right, right_key)) = (keyed(left)?, keyed(right)?);
        let join = Join { kind, keys: vec![(left_key, right_key)], residual: Vec::new(), global: true };
        Ok(Plan { node: Node::Join(join), inputs: vec![left, right] }.select(&columns))
    }

    fn env(&self) -> Result<&Arc<Env>> {
        self.env.as_ref().ok_or_else(|| {
            error!(NOT_IMPLEMENTED, "A table's own expressions cannot read other tables or the server's state")
        })
    }

    /// The query's context as it stands at this point of the text.
    fn context(&self) -> Result<QueryContext> {
        Ok(QueryContext {
            database: self.database.clone(),
            settings: self.settings.clone(),
            ..self.env()?.context.clone()
        })
    }

    fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        Expr::call(name, arguments, self.zone)
    }

    /// Columns that hold `exprs`. Those that are not columns already are added to `computed`.
    fn slots_for(&self, exprs: impl IntoIterator<Item = Expr>, computed: &mut Vec<(Id, Expr)>) -> Vec<Slot> {
        let slot = |expr: Expr| {
            let known =
                expr.as_column().or_else(|| computed.iter().find(|(_, other)| *other == expr).map(|(id, _)| *id));
            let slot = Slot { id: known.unwrap_or_else(|| self.ids.next()), ty: expr.ty.clone() };
            computed.extend(known.is_none().then_some((slot.id, expr)));
            slot
        };
        exprs.into_iter().map(slot).collect()
    }

    /// `plan` with columns that hold `exprs`.
    fn with_columns(&self, plan: Plan, exprs: impl IntoIterator<Item = Expr>) -> (Plan, Vec<Slot>) {
        let mut computed = Vec::new();
        let slots = self.slots_for(exprs, &mut computed);
        (plan.extend(computed), slots)
    }

    /// The value of an expression that reads no column.
    pub fn constant(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let mut scope = Scope::default();
        scope.inherit_aliases(&self.with);
        scope.collect_aliases([expr])?;
        let bound = self.row_expr(expr, &mut scope)?;
        self.evaluated(bound)
    }

    /// Runs what folding left: a random function, a subquery's `IN`, or a call that fails.
    fn evaluated(&self, expr: Expr) -> Result<Expr> {
        if expr.as_constant().is_some() {
            return Ok(expr);
        }
        if !expr.columns().is_empty() {
            fail!(BAD_ARGUMENTS, "Expected a constant expression");
        }
        let one_row = Plan::from(Node::Values {
            columns: Vec::new(),
            batch: crate::batch::Batch { columns: Vec::new(), rows: 1 },
        });
        let batch = self.env()?.run_to_batch(one_row.then(Node::Project(vec![(self.ids.next(), expr.clone())])))?;
        Ok(Expr::constant(expr.ty, pando_types::Value::from_array(&batch.columns[0], 0)))
    }
}
