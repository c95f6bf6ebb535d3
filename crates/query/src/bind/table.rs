//! Binds one table of a `FROM` clause: a stored table, a view, a subquery or a table function.

use std::rc::Rc;

use pando_sql::{Query, Sample, TableFunction, TableName, TableRef, TableSource, With};
use pando_storage::{Column, MergeRule};
use pando_types::{DataType, Field, Result, Value, error, fail, text};

use super::expr::located;
use super::scope::{Definition, Scope, ScopeColumn, Shown};
use super::{Binder, Bound};
use crate::batch::Batch;
use crate::plan::{Expr, Node, Plan, Scan, Slot};
use crate::settings::FINAL;
use crate::{Source, Table};

/// The shares of `SAMPLE` are counted in parts of this, which the usual denominators divide.
const WHOLE: u128 = 720_720 * 1_000_000_000_000;

fn share(written: &pando_sql::Expr) -> Result<u128> {
    let billionths =
        |number: &pando_sql::Expr| text::parse_decimal(number.to_string().as_bytes(), 18, 9).ok()?.try_into().ok();
    let (above, below): (Option<u128>, _) = match written.as_call("divide") {
        Some([above, below]) => (billionths(above), billionths(below)),
        _ => (billionths(written), Some(1_000_000_000)),
    };
    let share = above.zip(below).and_then(|(above, below)| (above * WHOLE).checked_div(below));
    share.ok_or_else(|| error!(BAD_ARGUMENTS, "SAMPLE takes a number, or a ratio of two, and not {written}"))
}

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

    /// Keeps the rows whose sampling key lies in a share of its type's range.
    fn sample(&mut self, Relation { plan, columns }: Relation, sample: &Sample) -> Result<Relation> {
        let source = match &plan.node {
            Node::Scan(Scan { source: Some(Source::Distributed(on_shards)), .. }) => {
                Some(self.pinned_table(&on_shards.table)?.source)
            }
            Node::Scan(scan) => scan.source.clone(),
            _ => None,
        };
        let Some(key) =
            source.and_then(
                |source| if let Source::Parts(parts) = source { parts.schema().sampling_key.clone() } else { None },
            )
        else {
            fail!(NOT_IMPLEMENTED, "SAMPLE needs a table that has SAMPLE BY")
        };
        let key = self.row_expr(&pando_sql::parse_expression(key)?, &mut Scope::of(columns.clone()))?;
        let (size, offset) = (share(&sample.size)?, sample.offset.as_ref().map_or(Ok(0), share)?);
        if !key.ty.is_unsigned() || size > WHOLE {
            fail!(NOT_IMPLEMENTED, "SAMPLE takes a share from 0 to 1, of a key that is an unsigned integer");
        }
        let (bits, mut conditions) = (8 * key.ty.width().unwrap_or(8), Vec::new());
        for (test, edge) in [("greaterOrEquals", offset), ("less", offset + size)] {
            if size > 0 && (edge < WHOLE || test != "less") {
                let edge = ((edge.min(WHOLE) << bits) / WHOLE).min(u64::MAX.into()) as u64;
                conditions.push(self.call(test, vec![key.clone(), Expr::constant(DataType::UInt64, edge)])?);
            }
        }
        Ok(Relation { plan: plan.filter(conditions), columns })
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

    fn numbers(&self, start: u64, count: Option<u64>, step: u64, qualifiers: Vec<Vec<String>>) -> Relation {
        let plan = Node::Numbers { column: self.ids.slot(DataType::UInt64), start, count, step }.into();
        relation_of(Bound { plan, names: vec!["number".into()] }, qualifiers)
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
    fn pinned_table(&self, name: &TableName) -> Result<Table> {
        let (env, context) = (self.env()?, self.context()?);
        let mut table = env.wait_for(context.catalog.table(name, &context))?;
        if let Source::Parts(parts) = &table.source
            && env.reads_rows
        {
            let (before, key) = (parts.schema(), table.name.clone().map(|name| (name.database, name.table)));
            // A failure is reported if the table is read here, which a subquery for the shards is not.
            if let Ok(snapshot) = env.wait_for(env.snapshot(key.as_ref(), parts))
                && (before.columns == table.columns || before.columns != snapshot.schema.columns)
            {
                table.columns.clone_from(&snapshot.schema.columns);
            }
        }
        Ok(table)
    }

    fn table_function(
        &mut self,
        call: &TableFunction,
        is_final: bool,
        qualifiers: Vec<Vec<String>>,
    ) -> Result<Relation> {
        match (call.name.to_ascii_lowercase().as_str(), call.arguments.as_slice()) {
            ("view", [pando_sql::Expr { kind: pando_sql::ExprKind::Subquery(query), .. }]) => {
                Ok(relation_of(self.query(query)?, qualifiers))
            }
            ("values", [_, ..]) => self.values(call, qualifiers),
            ("numbers" | "numbers_mt", arguments) => {
                let numbers =
                    arguments.iter().map(|argument| Ok(self.constant(argument)?.as_constant().and_then(whole_number)));
                match numbers.collect::<Result<Option<Vec<_>>>>()?.as_deref() {
                    Some([]) => Ok(self.numbers(0, None, 1, qualifiers)),
                    Some(&[count]) => Ok(self.numbers(0, Some(count), 1, qualifiers)),
                    Some(&[start, count]) => Ok(self.numbers(start, Some(count), 1, qualifiers)),
                    Some(&[start, span, step]) if step > 0 => {
                        Ok(self.numbers(start, Some(span.div_ceil(step)), step, qualifiers))
                    }
                    _ => fail!(
                        BAD_ARGUMENTS,
                        "numbers takes a count, or a start, a count and optionally a step, all whole and not negative"
                    ),
                }
            }
            _ => {
                let context = self.context()?;
                let table = self.env()?.wait_for(context.catalog.table_function(call, &context))?;
                self.read(table, is_final, qualifiers)
            }
        }
    }

    /// `values('a Int8, b String', (1, 'x'), …)`, where the structure may be left out.
    fn values(&mut self, call: &TableFunction, qualifiers: Vec<Vec<String>>) -> Result<Relation> {
        let structure = call.arguments[0].as_str().and_then(|text| match format!("Tuple({text})").parse() {
            Ok(DataType::Tuple(fields))
                if call.arguments.len() > 1 && fields.iter().all(|field| !field.name.is_empty()) =>
            {
                Some(fields)
            }
            _ => None,
        });
        let row = |row: &pando_sql::Expr| {
            row.tuple_members().iter().map(|member| self.constant(member)).collect::<Result<Vec<_>>>()
        };
        let rows = call.arguments.iter().skip(structure.is_some().into()).map(row).collect::<Result<Vec<_>>>()?;
        let width = structure.as_ref().map_or(rows[0].len(), Vec::len);
        if rows.iter().any(|row| row.len() != width) {
            fail!(BAD_ARGUMENTS, "Each row of values must have {width} members");
        }
        let inferred = |index: usize| {
            Ok(Field::new(
                format!("c{}", index + 1),
                pando_functions::supertype(rows.iter().map(|row| &row[index].ty))?,
            ))
        };
        let fields = structure.map_or_else(|| (0..width).map(inferred).collect::<Result<_>>(), Ok)?;
        let column = |(index, field): (usize, &Field)| {
            let value = |row: &Vec<Expr>| {
                let cast = if field.ty.is_integer() { "accurateCast" } else { "CAST" };
                Ok(self
                    .evaluated(self.call(cast, vec![row[index].clone(), Expr::string(&field.ty.to_string())])?)?
                    .argument()
                    .constant
                    .unwrap_or(Value::Null))
            };
            Value::to_array(&field.ty, &rows.iter().map(value).collect::<Result<Vec<_>>>()?)
        };
        let batch = Batch { columns: fields.iter().enumerate().map(column).collect::<Result<_>>()?, rows: rows.len() };
        let (names, columns) = fields.into_iter().map(|field| (field.name, self.ids.slot(field.ty))).unzip();
        Ok(relation_of(Bound { plan: Node::Values { columns, batch }.into(), names }, qualifiers))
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

    fn read(&mut self, table: Table, is_final: bool, qualifiers: Vec<Vec<String>>) -> Result<Relation> {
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
            Ok((self.ids.next(), outputs[index].expr().cast(&column.ty, self.zone)?))
        };
        let plan = plan.then(Node::Project(table.columns.iter().map(column).collect::<Result<_>>()?));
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

/// A count, which may be written as `1e6`.
pub(super) fn whole_number(value: &Value) -> Option<u64> {
    value.as_u64().or(value.as_f64().filter(|x| *x >= 0.0 && x.fract() == 0.0).map(|x| x as u64))
}

fn relation_of(Bound { plan, names }: Bound, qualifiers: Vec<Vec<String>>) -> Relation {
    let qualifiers = Rc::from(qualifiers);
    let column = |(name, slot): (&String, Slot)| ScopeColumn::new(&qualifiers, name, slot.expr(), Shown::Always);
    Relation { columns: names.iter().zip(plan.outputs()).map(column).collect(), plan }
}
