//! Binds one table of a `FROM` clause: a stored table, a view, a subquery or a table function.

use std::rc::Rc;

use futures::FutureExt;
use pando_sql::{Query, TableName, TableRef, TableSource, With};
use pando_storage::{Column, MergeRule};
use pando_types::{DataType, Result, error, fail};

use super::expr::located;
use super::scope::{Definition, Scope, ScopeColumn, Shown};
use super::{Binder, Bound};
use crate::batch::Batch;
use crate::plan::{Expr, Node, Plan, Scan, Slot};
use crate::settings::FINAL;
use crate::{Source, Table};

/// A plan, and the columns by which a query knows its rows.
pub(super) struct Relation {
    pub plan: Plan,
    pub columns: Vec<ScopeColumn>,
}

impl Binder {
    pub(super) fn table(&mut self, table: &TableRef) -> Result<Relation> {
        let qualifiers: Vec<_> = table.alias.iter().map(|alias| vec![alias.clone()]).collect();
        let relation = match &table.source {
            TableSource::Subquery(query) => self.query(query).map(|bound| relation_of(bound, qualifiers)),
            TableSource::Table(name) => self.named_table(name, table.is_final, qualifiers),
            TableSource::Function(call) => self.table_function(call, table.is_final, qualifiers),
        };
        let sampled =
            |relation| table.sample.iter().try_fold(relation, |relation, sample| self.sample(relation, sample));
        relation.and_then(sampled).map_err(|error| located(error, table.position))
    }

    /// What a query without `FROM` reads.
    pub(super) fn one_row(&self, qualifiers: Vec<Vec<String>>) -> Result<Relation> {
        if let Ok(env) = self.env()
            && env.reads_rows
        {
            env.context.progress.add_read(1, 1);
        }
        let node = Node::Values {
            columns: vec![self.ids.slot(DataType::UInt8)],
            batch: Batch::defaults([&DataType::UInt8], 1)?,
        };
        Ok(relation_of(Bound { plan: node.into(), names: vec!["dummy".into()] }, qualifiers))
    }

    fn named_table(&mut self, name: &TableName, is_final: bool, mut qualifiers: Vec<Vec<String>>) -> Result<Relation> {
        qualifiers.push(vec![name.table.clone()]);
        let defines_it = |with: &With| matches!(with, With::Query { name: own, .. } if name.database.is_none() && *own == name.table);
        if let Some(index) = self.with.iter().rposition(defines_it) {
            // A definition sees the others, but not itself.
            let definition = self.with.remove(index);
            let bound = if let With::Query { query, .. } = &definition { Some(self.query(query)) } else { None };
            self.with.insert(index, definition);
            return Ok(relation_of(bound.expect("only queries were searched")?, qualifiers));
        }
        let qualified = TableName::new(name.database.as_ref().unwrap_or(&self.database), &name.table);
        qualifiers.push(qualified.database.iter().chain([&name.table]).cloned().collect());
        match (qualified.database.as_deref(), name.table.as_str()) {
            (Some("system"), "one") => return self.one_row(qualifiers),
            (Some("system"), "numbers" | "numbers_mt") => return Ok(self.numbers(0, None, 1, qualifiers)),
            _ => {}
        }
        let table = match self.inserted.clone().filter(|(source, _)| *source == qualified) {
            Some((_, inserted)) => Table { name: None, ..inserted },
            None => self.pinned_table(name)?,
        };
        self.read(table, is_final, qualifiers)
    }

    /// Pinning a table's parts makes this replica catch up, which may bring an `ALTER` that the lookup did not see.
    pub(super) fn pinned_table(&self, name: &TableName) -> Result<Table> {
        let (env, context) = (self.env()?, self.context()?);
        let mut table = env.wait_for(context.catalog.table(name, &context))?;
        let Source::Parts(parts) = &table.source else { return Ok(table) };
        let (before, key) = (parts.schema(), table.name.clone().map(|name| (name.database, name.table)));
        let current = if env.reads_rows {
            env.wait_for(env.snapshot(key.as_ref(), parts)).map(|snapshot| snapshot.schema.columns.clone())
        } else {
            env.wait_for(parts.refresh_schema(&context).map(Ok)).map(|()| parts.schema().columns.clone())
        };
        // A failure is reported if the table is read here, which a subquery for the shards is not.
        if let Ok(current) = current
            && (before.columns == table.columns || before.columns != current)
        {
            table.columns = current;
        }
        Ok(table)
    }

    /// The scope of a table's columns, and the ids given to the stored ones.
    pub(super) fn table_scope(&self, columns: &[Column], qualifiers: Vec<Vec<String>>) -> (Scope, Vec<(String, Slot)>) {
        let (qualifiers, mut stored) = (Rc::<[_]>::from(qualifiers), Vec::new());
        let column = |column: &Column| {
            let definition = match column.default.as_ref().filter(|_| !column.is_stored()) {
                Some(alias) => Definition::Computed(alias.expression.clone(), column.ty.clone()),
                None => {
                    let slot = self.ids.slot(column.ty.clone());
                    stored.push((column.name.clone(), slot.clone()));
                    Definition::Bound(slot.expr())
                }
            };
            let shown = if column.is_ordinary() { Shown::Always } else { Shown::Never };
            ScopeColumn { qualifiers: qualifiers.clone(), name: column.name.clone(), definition, shown }
        };
        (Scope::of(columns.iter().map(column).collect()), stored)
    }

    pub(super) fn read(&mut self, table: Table, is_final: bool, qualifiers: Vec<Vec<String>>) -> Result<Relation> {
        let text = DataType::LowCardinality(Box::new(DataType::String));
        let (mut virtuals, mut is_final) = (Vec::new(), is_final || self.settings.get(FINAL));
        match &table.source {
            Source::View(query) => return self.view(&table, query, qualifiers),
            Source::Merge(query) => {
                let outer = self.settings.clone();
                self.settings.set(FINAL.name, u8::from(is_final).to_string());
                let relation = self.view(&table, query, qualifiers);
                self.settings = outer;
                return relation;
            }
            Source::Parts(parts) => is_final &= parts.schema().engine != MergeRule::KeepAll,
            Source::Distributed(_) => virtuals.push((crate::SHARD_NUMBER, DataType::UInt32)),
            Source::Rows(rows) => {
                virtuals.extend(rows.has_shards().then_some((crate::SHARD_NUMBER, DataType::UInt32)));
                is_final = false;
            }
        }
        if !matches!(table.source, Source::Rows(_)) {
            virtuals.extend([("_part", text.clone()), ("_partition_id", text)]);
        }
        let (Scope { mut columns, .. }, mut stored) = self.table_scope(&table.columns, qualifiers.clone());
        for ephemeral in table.columns.iter().filter(|column| column.is_ephemeral()) {
            columns.retain(|own| own.name != ephemeral.name);
        }
        let qualifiers = Rc::from(qualifiers);
        for (name, ty) in
            virtuals.into_iter().filter(|(name, _)| table.columns.iter().all(|column| column.name != *name))
        {
            let slot = self.ids.slot(ty);
            columns.push(ScopeColumn::new(&qualifiers, name, slot.expr(), Shown::Never));
            stored.push((name.to_owned(), slot));
        }
        let name = table.name.map(|name| (name.database, name.table));
        Ok(Relation {
            plan: Node::Scan(Scan {
                name,
                source: Some(table.source),
                columns: stored,
                is_final,
                threshold: None,
                is_folded: false,
            })
            .into(),
            columns,
        })
    }

    fn view(&mut self, table: &Table, query: &Query, qualifiers: Vec<Vec<String>>) -> Result<Relation> {
        let own_database =
            table.name.as_ref().and_then(|name| name.database.clone()).unwrap_or_else(|| self.database.clone());
        let outer = (std::mem::replace(&mut self.database, own_database), std::mem::take(&mut self.with));
        let bound = self.query(query);
        (self.database, self.with) = outer;
        let Bound { plan, names } = bound?;
        let outputs = plan.outputs();
        let column = |column: &Column| {
            let missing = || error!(THERE_IS_NO_COLUMN, "The view's query no longer gives the column {}", column.name);
            let index = names.iter().position(|name| *name == column.name).ok_or_else(missing)?;
            outputs[index].expr().cast(&column.ty, self.zone)
        };
        let plan = self.project(plan, table.columns.iter().map(column).collect::<Result<Vec<_>>>()?);
        let names = table.columns.iter().map(|column| column.name.clone()).collect();
        let mut relation = relation_of(Bound { plan, names }, qualifiers);
        for (column, _) in
            relation.columns.iter_mut().zip(&table.columns).filter(|(_, declared)| !declared.is_ordinary())
        {
            column.shown = Shown::Never;
        }
        Ok(relation)
    }

    /// Looks up the tables that another node named, and checks them against what that node expects.
    pub fn resolve_scans(&mut self, plan: Plan, shard_number: u32, database: Option<String>) -> Result<Plan> {
        self.inserted = None;
        plan.transform(&mut |plan| {
            let Node::Scan(Scan { name: Some((own, table)), source: None, columns, is_final, .. }) = &plan.node else {
                return Ok(plan);
            };
            let name = TableName { database: own.clone().or(database.clone()), table: table.clone() };
            let Relation { plan, columns: found } = self.named_table(&name, *is_final, Vec::new())?;
            if plan.any(&Node::is_distributed_scan) {
                fail!(
                    NOT_IMPLEMENTED,
                    "A Distributed table cannot stand for {name}, which reads a Distributed table itself"
                );
            }
            let mut scope = Scope::of(found);
            let column = |(column, slot): &(String, Slot)| {
                let expr = match scope.columns.iter().position(|found| found.name == *column) {
                    Some(index) => self.column(index, &mut scope)?,
                    None if column == crate::SHARD_NUMBER => Expr::constant(DataType::UInt32, shard_number),
                    None => fail!(NO_SUCH_COLUMN_IN_TABLE, "There is no column {column} in table {name}"),
                };
                Ok((slot.id, expr.cast(&slot.ty, self.zone)?))
            };
            Ok(plan.then(Node::Project(columns.iter().map(column).collect::<Result<_>>()?)))
        })
    }
}

pub(super) fn relation_of(Bound { plan, names }: Bound, qualifiers: Vec<Vec<String>>) -> Relation {
    let qualifiers = Rc::from(qualifiers);
    let column = |(name, slot): (&String, Slot)| ScopeColumn::new(&qualifiers, name, slot.expr(), Shown::Always);
    Relation { columns: names.iter().zip(plan.outputs()).map(column).collect(), plan }
}
