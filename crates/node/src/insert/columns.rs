//! From the columns that an insert gives to those that its table stores: casts, defaults and constraints.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{filter, interleave};
use arrow::datatypes::SchemaRef;
use arrow::datatypes::UInt8Type;
use pando_formats::{InputBlock, InputColumn};
use pando_query::{Engine, Table};
use pando_storage::{Column, ColumnId, CompileOptions, Constraint, Expression, TableSchema};
use pando_types::{DataType, Field, Result, Settings, arrow_schema, batch_of, default_array, error, fail, list_array};
use parking_lot::Mutex;

pub(crate) struct Completer {
    engine: Engine,
    pub columns: Vec<Column>,
    /// The same as defaults see them, with the ephemeral ones holding values.
    scope: Vec<Column>,
    /// Those that are checked.
    constraints: Vec<(Constraint, Arc<dyn Expression>)>,
    /// Of the stored columns.
    pub fields: Vec<Field>,
    arrow_schema: SchemaRef,
    null_as_default: bool,
    /// Compiled when first needed.
    defaults: Mutex<BTreeMap<ColumnId, Arc<dyn Expression>>>,
}

enum Slot {
    Busy,
    Done(ArrayRef),
}

/// The `n` of an array named `n.a`, whose sizes equal those of `n.b`.
fn nest_of(field: &Field) -> Option<&str> {
    field.name.split_once('.').filter(|_| matches!(field.ty, DataType::Array(_))).map(|(nest, _)| nest)
}

fn sizes(arrays: &ArrayRef) -> impl Iterator<Item = usize> {
    arrays.as_list::<i32>().offsets().lengths()
}

impl Completer {
    pub fn new(engine: Engine, schema: &TableSchema, null_as_default: bool) -> Result<Completer> {
        let fields = Vec::from_iter(schema.stored_columns().map(Column::field));
        let (columns, arrow_schema) = (schema.columns.clone(), arrow_schema(&fields));
        let scope = schema.while_inserting().columns;
        let options = CompileOptions { result: Some(DataType::Bool), fixed_time: None };
        let compile = |constraint: &Constraint| {
            Ok((constraint.clone(), engine.expressions().compile(&constraint.condition, &scope, &options)?))
        };
        let constraints = schema.constraints.iter().filter(|it| it.is_checked).map(compile).collect::<Result<_>>()?;
        let defaults = Mutex::default();
        Ok(Completer { engine, columns, scope, constraints, fields, arrow_schema, null_as_default, defaults })
    }

    /// For rows that are read as a table of these columns.
    pub fn of_fields(engine: &Engine, fields: &[Field], settings: &Settings) -> Result<Completer> {
        let schema = TableSchema { columns: Table::of_batches(fields, Vec::new()).columns, ..TableSchema::default() };
        Completer::new(engine.clone(), &schema, settings.get(super::INSERT_NULL_AS_DEFAULT))
    }

    /// Whether an insert may give this column.
    pub fn takes(&self, name: &str) -> bool {
        self.scope.iter().any(|column| column.name == name && column.is_stored())
    }

    /// Whether the block can be taken as it is, so that completing it costs nothing.
    pub fn has_nothing_to_do(&self, block: &InputBlock) -> bool {
        let is_given =
            |field: &Field| block.columns.iter().any(|given| given.field == *field && given.omitted.is_none());
        self.constraints.is_empty() && self.fields.iter().all(|field| is_given(field) && nest_of(field).is_none())
    }

    pub fn complete(&self, block: &InputBlock) -> Result<RecordBatch> {
        if let Some(given) = block.columns.iter().find(|given| !self.takes(&given.field.name)) {
            fail!(NO_SUCH_COLUMN_IN_TABLE, "There is no column {} to insert into", given.field.name)
        }
        let mut slots = BTreeMap::new();
        let columns: Vec<_> =
            self.fields.iter().map(|field| self.values(&field.name, block, &mut slots)).collect::<Result<_>>()?;
        let mut nests = BTreeMap::new();
        for (field, values) in self.fields.iter().zip(&columns) {
            let Some(nest) = nest_of(field) else { continue };
            if !sizes(nests.entry(nest).or_insert(values)).eq(sizes(values)) {
                fail!(
                    SIZES_OF_ARRAYS_DONT_MATCH,
                    "The arrays of the Nested column {nest} must have equal sizes in each row"
                );
            }
        }
        for (Constraint { name, condition, .. }, expression) in &self.constraints {
            let inputs = expression.inputs().iter().map(|input| self.values(&input.name, block, &mut slots));
            let holds = expression.evaluate(&inputs.collect::<Result<Vec<_>>>()?, block.rows)?;
            if let Some(row) = holds.as_primitive::<UInt8Type>().values().iter().position(|&holds| holds == 0) {
                fail!(VIOLATED_CONSTRAINT, "Constraint {name} ({condition}) is violated at row {} of a block", row + 1);
            }
        }
        batch_of(self.arrow_schema.clone(), columns, block.rows)
    }

    /// A column's values, after those of the columns that its default reads.
    fn values(&self, name: &str, block: &InputBlock, slots: &mut BTreeMap<ColumnId, Slot>) -> Result<ArrayRef> {
        let column = self.columns.iter().find(|column| column.name == name);
        let column =
            column.ok_or_else(|| error!(UNKNOWN_IDENTIFIER, "A default reads {name}, which is not a column"))?;
        match slots.get(&column.id) {
            Some(Slot::Done(values)) => return Ok(values.clone()),
            Some(Slot::Busy) => fail!(CYCLIC_ALIASES, "The default of column {name} depends on itself"),
            None => drop(slots.insert(column.id, Slot::Busy)),
        }
        let given = block.columns.iter().find(|given| given.field.name == name);
        let cast = |values: &ArrayRef, from: &DataType| {
            if *from == column.ty { Ok(values.clone()) } else { self.engine.cast(values, from, &column.ty) }
                .map_err(|error| error.context(format_args!("Column {name}")))
        };
        let values = match given.map(|given| (given, self.gaps(given, column))) {
            None => self.defaults(column, block, None, slots)?,
            Some((given, None)) => cast(&given.values, &given.field.ty)?,
            Some((given, Some(gaps))) => {
                let present = cast(&filter(&given.values, &BooleanArray::from(!&gaps))?, &given.field.ty)?;
                let defaults = self.defaults(column, block, Some(&gaps), slots)?;
                let mut taken = [0, 0];
                let places = gaps.iter().map(usize::from).map(|source| {
                    taken[source] += 1;
                    (source, taken[source] - 1)
                });
                interleave(&[&present, &defaults], &Vec::from_iter(places))?
            }
        };
        slots.insert(column.id, Slot::Done(values.clone()));
        Ok(values)
    }

    /// The rows that take the column's default, if there are any.
    fn gaps(&self, given: &InputColumn, column: &Column) -> Option<BooleanBuffer> {
        let nulls = given
            .values
            .nulls()
            .filter(|_| self.null_as_default && !column.ty.is_nullable())
            .map(|nulls| !nulls.inner());
        let omitted = given.omitted.clone().filter(|_| column.default.is_some());
        omitted.into_iter().chain(nulls).reduce(|one, other| &one | &other).filter(BooleanBuffer::has_true)
    }

    /// Defaults are computed only for the rows that want them, so no other row can make one fail.
    fn defaults(
        &self,
        column: &Column,
        block: &InputBlock,
        rows: Option<&BooleanBuffer>,
        slots: &mut BTreeMap<ColumnId, Slot>,
    ) -> Result<ArrayRef> {
        let count = rows.map_or(block.rows, BooleanBuffer::count_set_bits);
        let Some(default) = &column.default else {
            let field = column.field();
            let is_sibling =
                |given: &&InputColumn| nest_of(&field).is_some() && nest_of(&given.field) == nest_of(&field);
            return match (block.columns.iter().find(is_sibling).filter(|_| rows.is_none()), field.ty.element()) {
                (Some(sibling), Some(member)) => {
                    let members = default_array(&member, sizes(&sibling.values).sum())?;
                    list_array(OffsetBuffer::from_lengths(sizes(&sibling.values)), members)
                }
                _ => default_array(&column.ty, count),
            };
        };
        let known = self.defaults.lock().get(&column.id).cloned();
        let expression = match known {
            Some(expression) => expression,
            None => {
                let options = CompileOptions { result: Some(column.ty.clone()), fixed_time: None };
                let compiled = self.engine.expressions().compile(&default.expression, &self.scope, &options)?;
                self.defaults.lock().entry(column.id).or_insert(compiled).clone()
            }
        };
        let inputs = expression.inputs().iter().map(|input| {
            let values = self.values(&input.name, block, slots)?;
            Ok(rows.map_or(Ok(values.clone()), |rows| filter(&values, &BooleanArray::from(rows.clone())))?)
        });
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        expression
            .evaluate(&inputs, count)
            .map_err(|error| error.context(format_args!("The default of column {}", column.name)))
    }
}
