//! The columns and tables that expressions and queries name.

use std::collections::BTreeSet;

use pando_sql::{Expr, ExprKind, Query, Select, TableName, TableRef, TableSource, VisitMut, With, parse_expression};
use pando_storage::{MergeRule, TableSchema};
use pando_types::Result;

/// Calls a function on each name that is not a lambda's parameter.
struct Identifiers<F> {
    parameters: Vec<String>,
    found: F,
}

impl<F: FnMut(&mut Vec<String>)> VisitMut for Identifiers<F> {
    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        let outer = self.parameters.len();
        match &mut expr.kind {
            ExprKind::Identifier(parts) if !self.parameters.contains(&parts[0]) => (self.found)(parts),
            ExprKind::Lambda { parameters, .. } => self.parameters.extend_from_slice(parameters),
            _ => {}
        }
        expr.walk(self)?;
        self.parameters.truncate(outer);
        Ok(())
    }
}

fn identifiers<F: FnMut(&mut Vec<String>)>(found: F) -> Identifiers<F> {
    Identifiers { parameters: Vec::new(), found }
}

/// The columns that a table's own expression may mean: `a.b` is a column, or else a member of `a`.
pub fn columns_in(sql: &str) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    identifiers(|parts| names.extend([parts.join("."), parts[0].clone()])).expr(&mut parse_expression(sql)?)?;
    Ok(names)
}

/// Every name in a query that could be a column's.
pub fn columns_in_query(query: &Query) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    identifiers(|parts| names.extend((0..parts.len()).map(|skipped| parts[skipped..].join("."))))
        .query(&mut query.clone())?;
    Ok(names)
}

/// The names in a projection's query that it does not define itself.
pub fn columns_in_projection(sql: &str) -> Result<Vec<Vec<String>>> {
    struct Aliases(Vec<String>);
    impl VisitMut for Aliases {
        fn expr(&mut self, expr: &mut Expr) -> Result<()> {
            self.0.extend(expr.alias.clone());
            expr.walk(self)
        }
    }
    let (mut query, mut aliases, mut names) = (pando_sql::parse_query(sql)?, Aliases(Vec::new()), Vec::new());
    aliases.query(&mut query)?;
    Identifiers { parameters: aliases.0, found: |parts: &mut Vec<String>| names.push(parts.clone()) }
        .query(&mut query)?;
    Ok(names)
}

pub fn rename_column(schema: &mut TableSchema, from: &str, to: &str) -> Result<()> {
    for sql in expressions(schema) {
        let mut expr = parse_expression(&*sql)?;
        identifiers(|parts| {
            if parts.join(".") == from {
                *parts = vec![to.to_owned()];
            } else if parts[0] == from {
                parts[0] = to.to_owned();
            }
        })
        .expr(&mut expr)?;
        *sql = expr.to_string();
    }
    let columns = schema.columns.iter_mut().map(|column| &mut column.name);
    columns
        .chain(engine_columns(&mut schema.engine))
        .filter(|name| *name == from)
        .for_each(|name| *name = to.to_owned());
    Ok(())
}

/// The text of every expression in a schema.
pub fn expressions(schema: &mut TableSchema) -> impl Iterator<Item = &mut String> {
    let keys = schema.partition_key.iter_mut().chain(&mut schema.sorting_key);
    let keys = keys.chain(schema.primary_key.iter_mut().flatten()).chain(&mut schema.sampling_key);
    let rules = schema.ttl.iter_mut().flat_map(|rule| rule.condition.iter_mut().chain([&mut rule.expiry]));
    let columns = schema.columns.iter_mut();
    let columns =
        columns.flat_map(|column| column.default.iter_mut().map(|it| &mut it.expression).chain(&mut column.ttl));
    let indexes = schema.indexes.iter_mut().flat_map(|index| &mut index.expressions);
    keys.chain(rules).chain(columns).chain(indexes).chain(schema.constraints.iter_mut().map(|it| &mut it.condition))
}

/// The columns that are the engine's arguments.
pub fn engine_columns(rule: &mut MergeRule) -> Vec<&mut String> {
    match rule {
        MergeRule::KeepAll | MergeRule::Aggregating => Vec::new(),
        MergeRule::Replacing { version, is_deleted } => version.iter_mut().chain(is_deleted).collect(),
        MergeRule::Summing { columns } => columns.iter_mut().collect(),
        MergeRule::Collapsing { sign } => vec![sign],
        MergeRule::VersionedCollapsing { sign, version } => vec![sign, version],
    }
}

struct Qualifier<'a> {
    database: &'a str,
    is_table: &'a dyn Fn(&TableName) -> bool,
    /// What `WITH` has defined.
    defined: Vec<String>,
}

impl VisitMut for Qualifier<'_> {
    fn query(&mut self, query: &mut Query) -> Result<()> {
        let outer = self.defined.len();
        query.walk(self)?;
        // The `WITH` of a set operation's first `SELECT` holds in the others.
        if matches!(query, Query::Set { .. }) {
            self.defined.truncate(outer);
        }
        Ok(())
    }

    fn select(&mut self, select: &mut Select) -> Result<()> {
        let mut with = std::mem::take(&mut select.with);
        for each in &mut with {
            match each {
                With::Query { name, query } => {
                    self.subquery(query)?;
                    self.defined.push(name.clone());
                }
                With::Expr(expr) => {
                    self.expr(expr)?;
                    self.defined.extend(expr.alias.clone());
                }
            }
        }
        select.walk(self)?;
        select.with = with;
        Ok(())
    }

    fn table(&mut self, table: &mut TableRef) -> Result<()> {
        match &mut table.source {
            TableSource::Table(name) if name.database.is_none() && !self.defined.contains(&name.table) => {
                name.database = Some(self.database.to_owned());
                Ok(())
            }
            TableSource::Subquery(query) => self.subquery(query),
            _ => table.walk(self),
        }
    }

    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        match &mut expr.kind {
            ExprKind::Subquery(query) => return self.subquery(query),
            ExprKind::Function(call) if matches!(call.name.as_str(), "in" | "notIn" | "globalIn" | "globalNotIn") => {
                if let Some(Expr { kind: ExprKind::Identifier(parts), .. }) = call.arguments.get_mut(1)
                    && let [table] = &parts[..]
                    && !self.defined.contains(table)
                    && (self.is_table)(&TableName::new(self.database, table))
                {
                    parts.insert(0, self.database.to_owned());
                }
            }
            _ => {}
        }
        expr.walk(self)
    }
}

impl Qualifier<'_> {
    fn subquery(&mut self, query: &mut Query) -> Result<()> {
        let outer = self.defined.len();
        self.query(query)?;
        self.defined.truncate(outer);
        Ok(())
    }
}

/// Gives a database to each table that has none, so that a stored query means the same to every reader.
pub fn qualify_tables(query: &mut Query, database: &str, is_table: &dyn Fn(&TableName) -> bool) -> Result<()> {
    Qualifier { database, is_table, defined: Vec::new() }.query(query)
}

struct Renamer<'a>(&'a dyn Fn(&TableName) -> TableName);

impl VisitMut for Renamer<'_> {
    fn table(&mut self, table: &mut TableRef) -> Result<()> {
        if let TableSource::Table(name @ TableName { database: Some(_), .. }) = &mut table.source {
            let new = self.0(name);
            // Its columns may be written with its old name in front.
            if new.table != name.table {
                table.alias.get_or_insert_with(|| name.table.clone());
            }
            *name = new;
        }
        table.walk(self)
    }

    /// Finds the table after `IN`, and the one in `database.table.column`.
    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let ExprKind::Identifier(parts) = &mut expr.kind
            && let [database, table, ..] = &parts[..]
            && let (old, new) = (TableName::new(database, table), self.0(&TableName::new(database, table)))
            && old != new
        {
            match parts.len() {
                2 => *parts = new.database.into_iter().chain([new.table]).collect(),
                _ => drop(parts.remove(0)),
            }
        }
        expr.walk(self)
    }
}

/// Makes a stored query read its tables under new names.
pub fn rename_tables(query: &mut Query, new_name: &dyn Fn(&TableName) -> TableName) -> Result<()> {
    Renamer(new_name).query(query)
}

/// The table whose inserts feed a materialized view: the first that its qualified query reads from.
pub fn source_table(query: &Query) -> Option<&TableName> {
    fn first<'a>(query: &'a Query, outer: &[&'a With]) -> Option<&'a TableName> {
        let select = query.first_select();
        let visible: Vec<_> = outer.iter().copied().chain(&select.with).collect();
        match &select.from.as_ref()?.table.source {
            TableSource::Table(name) if name.database.is_some() => Some(name),
            TableSource::Table(TableName { table, .. }) => {
                visible.iter().enumerate().rev().find_map(|(at, with)| match with {
                    With::Query { name, query } if name == table => first(query, &visible[..at]),
                    _ => None,
                })
            }
            TableSource::Subquery(query) => first(query, &visible),
            TableSource::Function(_) => None,
        }
    }
    first(query, &[])
}
