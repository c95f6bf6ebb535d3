//! Mutations: changes to rows that are already in parts.
//!
//! A mutation carries the schema that it was made under, so it means the same after later renames, drops and changes
//! of type. Readers apply it to each block as they read; [`rewrite`] reads a part that way and stores the result.

mod rewrite;

use std::sync::{Arc, OnceLock};

use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use pando_types::{DataType, Result, error, fail};
use serde::{Deserialize, Serialize};

use crate::compiled::Formula;
use crate::read::{Change, SpanReader};
use crate::rows::{Lazy, Rows, holds, patch};
use crate::{Column, ColumnId, CompiledSchema, DefaultKind, Expressions, TableSchema};

pub use rewrite::{mutate, try_mutations};

#[derive(Clone, Serialize, Deserialize)]
pub struct Mutation {
    /// The table's schema once the statement has run.
    pub schema: TableSchema,
    /// The Unix time that `now()` gives, which also seeds random functions.
    pub time: u32,
    /// With none, a rewrite just drops the bytes of columns and indexes that the schema no longer has.
    pub commands: Vec<Command>,
    #[serde(skip)]
    plan: OnceLock<Arc<Plan>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Delete {
        condition: String,
    },
    /// Every expression sees the values from before the command.
    Update {
        assignments: Vec<(String, String)>,
        condition: String,
    },
    /// Casts stored values to the column's type.
    Convert {
        column: String,
    },
    Clear {
        column: String,
    },
    MaterializeColumn {
        column: String,
    },
    MaterializeIndex {
        index: String,
    },
    ClearIndex {
        index: String,
    },
    MaterializeTtl,
}

impl PartialEq for Mutation {
    fn eq(&self, other: &Self) -> bool {
        (&self.schema, self.time, &self.commands) == (&other.schema, other.time, &other.commands)
    }
}

impl std::fmt::Debug for Mutation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Mutation").field(&self.time).field(&self.commands).finish()
    }
}

impl Mutation {
    pub fn new(schema: TableSchema, time: u32, commands: Vec<Command>) -> Self {
        Self { schema, time, commands, plan: OnceLock::new() }
    }

    /// Refuses a mutation that makes no sense for its schema. Otherwise says whether some rows could still make it
    /// fail, in which case [`try_mutations`] has to decide.
    pub fn check(&self, expressions: &Arc<dyn Expressions>) -> Result<bool> {
        Ok(self.plan(expressions)?.can_fail())
    }

    pub(crate) fn may_delete(&self) -> bool {
        self.commands.iter().any(|command| matches!(command, Command::Delete { .. } | Command::MaterializeTtl))
    }

    pub(crate) fn plan(&self, expressions: &Arc<dyn Expressions>) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plan.get() {
            return Ok(plan.clone());
        }
        let schema = CompiledSchema::compile(self.schema.clone(), expressions.clone(), Some(self.time))?;
        let steps = self.commands.iter().map(|command| Step::new(&schema, command)).try_collect()?;
        Ok(self.plan.get_or_init(|| Arc::new(Plan { schema, time: self.time, steps })).clone())
    }
}

/// A mutation, compiled.
pub(crate) struct Plan {
    schema: Arc<CompiledSchema>,
    time: u32,
    steps: Vec<Step>,
}

enum Step {
    Delete(Formula),
    /// `derived` are the `MATERIALIZED` columns that follow from the assigned ones, in an order to compute them.
    Update {
        condition: Formula,
        assigned: Vec<(Column, Formula)>,
        derived: Vec<(Column, Formula)>,
    },
    Convert(Column),
    Clear(Column),
    MaterializeColumn(Column),
    MaterializeIndex(ColumnId),
    ClearIndex(ColumnId),
    MaterializeTtl,
}

impl Step {
    fn new(schema: &CompiledSchema, command: &Command) -> Result<Self> {
        let condition = |sql: &str| schema.formula(sql, Some(&DataType::Bool));
        let index = |name: &str| {
            let index = schema.indexes.iter().map(|index| &index.definition).find(|index| index.name == name);
            index.map(|index| index.id).ok_or_else(|| error!(BAD_ARGUMENTS, "The table has no index {name}"))
        };
        Ok(match command {
            Command::Delete { condition: sql } => Self::Delete(condition(sql)?),
            Command::Update { assignments, condition: sql } => {
                let assign = |(name, sql): &(String, String)| -> Result<_> {
                    let column = changeable(schema, name)?;
                    if !column.is_ordinary() {
                        fail!(CANNOT_UPDATE_COLUMN, "Cannot UPDATE the materialized column {name}");
                    }
                    Ok((column.clone(), schema.formula(sql, Some(&column.ty))?))
                };
                if let Some(name) = assignments.iter().map(|(name, _)| name).duplicates().next() {
                    fail!(CANNOT_UPDATE_COLUMN, "Column {name} is assigned twice");
                }
                let assigned: Vec<_> = assignments.iter().map(assign).try_collect()?;
                Self::Update { condition: condition(sql)?, derived: derived_from(schema, &assigned)?, assigned }
            }
            Command::Convert { column } => Self::Convert(schema.stored(column)?.clone()),
            Command::Clear { column } => Self::Clear(changeable(schema, column)?.clone()),
            Command::MaterializeColumn { column } => match changeable(schema, column)? {
                found if found.default.is_some() => Self::MaterializeColumn(found.clone()),
                _ => fail!(BAD_ARGUMENTS, "Column {column} has no expression to materialize"),
            },
            Command::MaterializeIndex { index: name } => Self::MaterializeIndex(index(name)?),
            Command::ClearIndex { index: name } => Self::ClearIndex(index(name)?),
            Command::MaterializeTtl => Self::MaterializeTtl,
        })
    }
}

/// A column whose values decide neither where a row is stored nor whether it survives a merge.
fn changeable<'a>(schema: &'a CompiledSchema, name: &str) -> Result<&'a Column> {
    let column = schema.stored(name)?;
    if schema.key_columns().chain(schema.engine.deciding_columns()).any(|key| key.id == column.id) {
        fail!(CANNOT_UPDATE_COLUMN, "Cannot change the values of the key column {name}");
    }
    Ok(column)
}

fn derived_from(schema: &CompiledSchema, assigned: &[(Column, Formula)]) -> Result<Vec<(Column, Formula)>> {
    let mut waiting = Vec::new();
    for column in schema.columns.iter().filter(|column| is_materialized(column)) {
        waiting.extend(schema.default_formula(column)?.map(|formula| (column.clone(), formula)));
    }
    let reads = |formula: &Formula, columns: &[(Column, Formula)]| {
        formula.inputs.iter().any(|input| columns.iter().any(|(column, _)| column.id == input.id))
    };
    let mut derived = Vec::new();
    while let Some(ready) = waiting.iter().position(|(_, formula)| !reads(formula, &waiting)) {
        let (column, formula) = waiting.remove(ready);
        if reads(&formula, assigned) || reads(&formula, &derived) {
            changeable(schema, &column.name)?;
            derived.push((column, formula));
        }
    }
    Ok(derived)
}

fn is_materialized(column: &Column) -> bool {
    column.default.as_ref().is_some_and(|default| default.kind == DefaultKind::Materialized)
}

impl Plan {
    fn can_fail(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Delete(condition) => condition.can_fail(),
            Step::Update { condition, assigned, derived } => {
                condition.can_fail() || assigned.iter().chain(derived).any(|(_, formula)| formula.can_fail())
            }
            Step::Convert(_) | Step::MaterializeColumn(_) | Step::MaterializeIndex(_) | Step::MaterializeTtl => true,
            Step::Clear(_) | Step::ClearIndex(_) => false,
        })
    }

    pub fn may_change(&self, id: ColumnId) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Update { assigned, derived, .. } => assigned.iter().chain(derived).any(|(column, _)| column.id == id),
            Step::Convert(column) | Step::Clear(column) | Step::MaterializeColumn(column) => column.id == id,
            Step::MaterializeTtl => self.schema.ttl.columns.iter().any(|(column, _)| column.id == id),
            Step::Delete(_) | Step::MaterializeIndex(_) | Step::ClearIndex(_) => false,
        })
    }

    /// Expressions are evaluated only for the rows that they affect, so those that were deleted, or that a condition
    /// leaves out, cannot make them fail.
    pub fn apply(&self, reader: &mut SpanReader) -> Result<()> {
        let schema = &*self.schema;
        let set = |reader: &mut SpanReader, column: &Column, values| {
            reader.set(column.id, Change::Values(column.ty.clone(), values))
        };
        let patched = |reader: &SpanReader, column: &Column, places: &BooleanBuffer, formula: Option<&Formula>| {
            let affected = reader.selected(schema, Some(places));
            let new = formula
                .map_or_else(|| schema.default_values(column, &affected), |formula| formula.evaluate(&affected))?;
            if new.len() == reader.len() { Ok(new) } else { patch(&reader.read(schema, column, None)?, places, &new) }
        };
        for step in &self.steps {
            match step {
                Step::Delete(condition) => {
                    let deleted = meeting(condition, reader, schema)?;
                    reader.retain(&!&deleted)?;
                }
                Step::Update { condition, assigned, derived } => {
                    let places = meeting(condition, reader, schema)?;
                    for together in [&assigned[..]].into_iter().chain(derived.chunks(1)).filter(|_| places.has_true()) {
                        let values =
                            together.iter().map(|(column, formula)| patched(reader, column, &places, Some(formula)));
                        let values: Vec<_> = values.try_collect()?;
                        together.iter().zip(values).for_each(|((column, _), values)| set(reader, column, values));
                    }
                }
                Step::Convert(column) if reader.held_type(column.id).is_some_and(|ty| *ty != column.ty) => {
                    set(reader, column, reader.read(schema, column, None)?);
                }
                // As in ClickHouse, stored values of a DEFAULT column may have been inserted, and are kept.
                Step::MaterializeColumn(column) if is_materialized(column) || reader.held_type(column.id).is_none() => {
                    let values = schema.default_values(column, &reader.selected(schema, None))?;
                    set(reader, column, values);
                }
                Step::Clear(column) => reader.set(column.id, Change::Cleared),
                Step::MaterializeTtl => {
                    let surviving = schema.ttl.surviving(&reader.selected(schema, None), self.time)?;
                    reader.retain(&surviving)?;
                    for (column, rule) in &schema.ttl.columns {
                        let expired = rule.expired(&reader.selected(schema, None), self.time)?;
                        if expired.has_true() {
                            set(reader, column, patched(reader, column, &expired, None)?);
                        }
                    }
                }
                Step::Convert(_) | Step::MaterializeColumn(_) | Step::MaterializeIndex(_) | Step::ClearIndex(_) => {}
            }
        }
        Ok(())
    }
}

/// The rows where a condition holds. One on a single column runs on its block's dictionary or runs, if it has them.
fn meeting(condition: &Formula, reader: &SpanReader, schema: &CompiledSchema) -> Result<BooleanBuffer> {
    if let [column] = &condition.inputs[..]
        && condition.is_deterministic()
        && !condition.can_fail()
        && let Some(met) = reader
            .test(column, None, &|values| holds(condition, &Lazy(values.len(), |_: &Column| Ok(values.clone()))))?
    {
        return Ok(met);
    }
    holds(condition, &reader.selected(schema, None))
}
