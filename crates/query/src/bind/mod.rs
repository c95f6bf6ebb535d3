//! Turns a syntax tree into a typed plan, by ClickHouse's rules for names and types.
//!
//! Binding is ordinary recursive code, which runs on a thread that may block: it waits for the catalog, and for scalar
//! subqueries, whose results become constants.
//!
//! [`Binder`] is one type in several files. `select` takes a query's clauses in order, `expr` binds what is in them, and
//! `scope` holds the names that they can see.

mod asof;
mod budget;
mod calls;
mod expr;
mod fill;
mod freeze;
mod grouping;
mod join;
mod lambda;
mod membership;
mod ordering;
mod pending;
mod projection;
mod sample;
mod scope;
mod select;
mod set_operation;
mod surroundings;
mod table;
mod table_function;
mod totals;
mod window;

use std::sync::Arc;
use std::time::SystemTime;

use pando_sql::{self as ast, Query};
use pando_storage::Column;
use pando_types::{Result, Settings, TimeZone, error, fail};

use self::budget::Budget;
use self::scope::Scope;
use crate::exec::Env;
use crate::plan::{Expr, Id, Ids, Node, Plan, Slot};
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
    budget: Budget,
}

impl Binder {
    pub fn new(env: &Arc<Env>) -> Self {
        let QueryContext { database, settings, zone, inserted, .. } = env.context.clone();
        Self {
            env: Some(env.clone()),
            ids: env.ids.clone(),
            budget: Budget::new(&settings),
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
            budget: Budget::new(&Settings::default()),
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

    /// `plan` with only new columns, which hold `exprs`.
    fn project(&self, plan: Plan, exprs: impl IntoIterator<Item = Expr>) -> Plan {
        plan.then(Node::Project(exprs.into_iter().map(|expr| (self.ids.next(), expr)).collect()))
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
        let batch = self.env()?.run_to_batch(self.project(one_row, [expr.clone()]))?;
        Ok(Expr::constant(expr.ty, pando_types::Value::from_array(&batch.columns[0], 0)))
    }
}
