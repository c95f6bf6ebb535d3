//! The Memory engine, which temporary tables have too.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, interleave, not};
use arrow::datatypes::{SchemaRef, UInt8Type};
use itertools::Itertools;
use pando_query::Engine;
use pando_storage::{Column, Command, CompileOptions, TableSchema};
use pando_types::{DataType, Result, arrow_schema, batch_of, default_array, fail};
use parking_lot::RwLock;

pub struct MemoryTable(RwLock<Contents>);

struct Contents {
    layout: SchemaRef,
    batches: Vec<RecordBatch>,
}

fn layout(schema: &TableSchema) -> SchemaRef {
    arrow_schema(&schema.stored_columns().map(Column::field).collect_vec())
}

impl MemoryTable {
    pub fn new(schema: &TableSchema) -> Self {
        Self(RwLock::new(Contents { layout: layout(schema), batches: Vec::new() }))
    }

    pub fn batches(&self) -> Vec<RecordBatch> {
        self.0.read().batches.clone()
    }

    /// Adds batches of the stored columns, all or none.
    pub fn append(&self, batches: Vec<RecordBatch>) -> Result<()> {
        let mut contents = self.0.write();
        if batches.iter().any(|batch| batch.schema() != contents.layout) {
            fail!(INCOMPATIBLE_COLUMNS, "The table's columns changed during the insert");
        }
        contents.batches.extend(batches);
        Ok(())
    }

    pub fn clear(&self) {
        self.0.write().batches.clear();
    }

    /// Moves the rows from one schema to the next and applies `commands`, all or nothing.
    pub fn alter(&self, old: &TableSchema, new: &TableSchema, commands: &[Command], engine: &Engine) -> Result<()> {
        let rewriter = Rewriter { schema: new, engine };
        let mut contents = self.0.write();
        let rewrite =
            |batch| commands.iter().try_fold(rewriter.reshape(batch, old)?, |batch, it| rewriter.apply(&batch, it));
        *contents = Contents { batches: contents.batches.iter().map(rewrite).try_collect()?, layout: layout(new) };
        Ok(())
    }
}

struct Rewriter<'a> {
    schema: &'a TableSchema,
    engine: &'a Engine,
}

impl Rewriter<'_> {
    fn evaluate(&self, sql: &str, ty: &DataType, batch: &RecordBatch) -> Result<ArrayRef> {
        let options = CompileOptions { result: Some(ty.clone()), fixed_time: None };
        let expression = self.engine.expressions().compile(sql, &self.schema.columns, &options)?;
        let input = |name| Ok(batch.column(batch.schema().index_of(name)?).clone());
        let inputs = expression.inputs().iter().map(|field| input(&field.name)).collect::<Result<Vec<_>>>()?;
        expression.evaluate(&inputs, batch.num_rows())
    }

    fn holds(&self, condition: &str, batch: &RecordBatch) -> Result<BooleanArray> {
        let flags = self.evaluate(condition, &DataType::Bool, batch)?;
        Ok(BooleanArray::from_unary(flags.as_primitive::<UInt8Type>(), |flag| flag != 0))
    }

    /// As in ClickHouse, old rows get the default of a new column's type, whatever its own `DEFAULT`.
    fn reshape(&self, batch: &RecordBatch, old: &TableSchema) -> Result<RecordBatch> {
        let before = |column: &Column| old.stored_columns().find_position(|before| before.id == column.id);
        let kept = |column: &Column| match before(column) {
            Some((index, before)) => self.engine.cast(batch.column(index), &before.ty, &column.ty),
            None => default_array(&column.ty, batch.num_rows()),
        };
        batch_of(layout(self.schema), self.schema.stored_columns().map(kept).try_collect()?, batch.num_rows())
    }

    fn reset(&self, batch: &RecordBatch, name: &str) -> Result<RecordBatch> {
        self.replace(batch, |column, values| match &column.default {
            _ if column.name != name => Ok(values.clone()),
            Some(default) => self.evaluate(&default.expression, &column.ty, batch),
            None => default_array(&column.ty, values.len()),
        })
    }

    fn replace(
        &self,
        batch: &RecordBatch,
        new: impl Fn(&Column, &ArrayRef) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.schema.stored_columns().zip(batch.columns()).map(|(column, values)| new(column, values));
        batch_of(batch.schema(), columns.try_collect()?, batch.num_rows())
    }

    fn apply(&self, batch: &RecordBatch, command: &Command) -> Result<RecordBatch> {
        match command {
            Command::Delete { condition } => Ok(filter_record_batch(batch, &not(&self.holds(condition, batch)?)?)?),
            Command::Update { assignments, condition } => self.update(batch, assignments, condition),
            Command::Clear { column } | Command::MaterializeColumn { column } => self.reset(batch, column),
            Command::Convert { .. } => Ok(batch.clone()),
            _ => fail!(NOT_IMPLEMENTED, "A Memory table has no indexes and no TTL"),
        }
    }

    fn update(&self, batch: &RecordBatch, assignments: &[(String, String)], condition: &str) -> Result<RecordBatch> {
        if let Some((name, _)) =
            assignments.iter().find(|(name, _)| !self.schema.column(name).is_some_and(Column::is_ordinary))
        {
            fail!(CANNOT_UPDATE_COLUMN, "The table has no column {name} that can be updated");
        }
        let chosen = self.holds(condition, batch)?;
        let rows = filter_record_batch(batch, &chosen)?;
        let mut next = 0..;
        let source = |(row, is_chosen)| if is_chosen { (1, next.next().unwrap_or_default()) } else { (0, row) };
        let sources = chosen.values().iter().enumerate().map(source).collect_vec();
        self.replace(batch, |column, values| match assignments.iter().find(|(name, _)| *name == column.name) {
            Some((_, sql)) => Ok(interleave(&[values, &self.evaluate(sql, &column.ty, &rows)?], &sources)?),
            None => Ok(values.clone()),
        })
    }
}
