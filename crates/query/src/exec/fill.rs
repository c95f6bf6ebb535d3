//! `ORDER BY … WITH FILL`. Each key is filled within the rows that agree on the keys before it.
//!
//! The input is held in memory, and the new rows are made as they are asked for, so a `LIMIT` can end a vast range.

use std::iter::{empty, once};
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use itertools::Itertools;
use pando_functions::{Argument, Function};
use pando_types::{Result, Value};

use super::{Env, Lane, Program, Sets, execute, lanes, position, positions};
use crate::batch::Batch;
use crate::plan::{Fill, FillKey, Plan, Slot};

const ROWS_PER_BATCH: usize = 4096;

enum Row {
    Given(usize),
    /// The values of the groups, and then of the keys that have one.
    Made(Vec<Value>),
}

type Rows = Box<dyn Iterator<Item = Row> + Send>;

struct Filler {
    input: Batch,
    defaults: Vec<Value>,
    /// The positions of the groups and then the keys.
    ordering: Vec<usize>,
    groups: usize,
    /// Each with the function that adds its step, if that is an interval.
    keys: Vec<(FillKey, Option<Function>)>,
}

pub(super) async fn run(input: Plan, fill: Fill, sets: Sets, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let (columns, zone) = (input.outputs(), env.context.zone);
    let mut lane = lanes::into_one(execute(input, env).await?, env);
    let (mut reservation, mut batches) = (env.memory.reserve("WITH FILL"), Vec::new());
    while let Some(batch) = lane.try_next().await? {
        reservation.resize(reservation.size() + batch.bytes())?;
        batches.push(batch);
    }
    let with_adder = |key: &FillKey| {
        let plus =
            |unit: &_| Function::resolve("plus", &[key.column.ty.base(), unit].map(|ty| ty.clone().into()), zone);
        Ok((key.clone(), key.unit.as_ref().map(plus).transpose()?))
    };
    let filler = Arc::new(Filler {
        input: Batch::concat_of(&columns, &batches)?,
        ordering: positions(&columns, fill.groups.iter().chain(fill.keys.iter().map(|key| &key.column))),
        defaults: columns.iter().map(|column| column.ty.default_value()).collect(),
        groups: fill.groups.len(),
        keys: fill.keys.iter().map(with_adder).collect::<Result<_>>()?,
    });
    let (targets, exprs): (Vec<_>, Vec<_>) =
        fill.interpolated.into_iter().map(|(column, expr)| (position(&columns, column.id), expr)).unzip();
    let interpolate = Program::compile(&exprs, &columns, &sets, zone)?;

    let (mut rows, mut previous) = (filler.clone().level(0, 0..filler.input.rows, Vec::new()), filler.defaults.clone());
    let mut next_batch = move || {
        let mut made = Vec::new();
        for row in rows.by_ref().take(ROWS_PER_BATCH) {
            previous = match row {
                Row::Given(row) => filler.input.columns.iter().map(|column| Value::from_array(column, row)).collect(),
                Row::Made(keys) => {
                    let mut values = filler.defaults.clone();
                    if !targets.is_empty() {
                        let computed = interpolate.run(&batch_of(&columns, std::slice::from_ref(&previous))?)?;
                        targets
                            .iter()
                            .zip(&computed.columns)
                            .for_each(|(&at, one)| values[at] = Value::from_array(one, 0));
                    }
                    filler.ordering.iter().zip(keys).for_each(|(&at, key)| values[at] = key);
                    values
                }
            };
            made.push(previous.clone());
        }
        (!made.is_empty()).then(|| batch_of(&columns, &made)).transpose()
    };
    Ok(vec![lanes::holding(lanes::from_iter(std::iter::from_fn(move || next_batch().transpose())), reservation)])
}

fn batch_of(columns: &[Slot], rows: &[Vec<Value>]) -> Result<Batch> {
    let column =
        |(at, slot): (usize, &Slot)| Value::to_array(&slot.ty, &rows.iter().map(|row| row[at].clone()).collect_vec());
    Ok(Batch { columns: columns.iter().enumerate().map(column).try_collect()?, rows: rows.len() })
}

impl Filler {
    /// Fills `rows`, which all have the values `outer` in the first `depth` columns of the ordering. With no rows, it
    /// makes those that such values call for.
    fn level(self: Arc<Self>, depth: usize, rows: Range<usize>, outer: Vec<Value>) -> Rows {
        let Some(&column) = self.ordering.get(depth) else {
            return if rows.is_empty() { Box::new(once(Row::Made(outer))) } else { Box::new(rows.map(Row::Given)) };
        };
        let values = rows.clone().map(|row| (Value::from_array(&self.input.columns[column], row), row..row + 1));
        let runs =
            values.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1.start..b.1.end)) } else { Err((a, b)) }).collect_vec();
        let with = move |value: Value| [&outer[..], &[value]].concat();
        let Some(index) = depth.checked_sub(self.groups) else {
            if rows.is_empty() {
                let default = self.defaults[column].clone();
                return self.level(depth + 1, rows, with(default));
            }
            return Box::new(
                runs.into_iter().flat_map(move |(value, run)| self.clone().level(depth + 1, run, with(value))),
            );
        };
        let key = self.keys[index].0.clone();
        if rows.is_empty() && (key.from.is_none() || key.to.is_none()) {
            return match index {
                0 => Box::new(empty()),
                _ => self.level(depth + 1, rows, with(key.from.unwrap_or_else(|| key.column.ty.default_value()))),
            };
        }
        let is_before = move |a: &Value, b: &Value| if key.descending { a > b } else { a < b };
        let is_number = |value: &Value| value.as_f64().is_some_and(|number| !number.is_nan());
        let mut next = key.from.or_else(|| runs.iter().map(|(value, _)| value.clone()).find(is_number));
        let mut runs = runs.into_iter().peekable();
        let piece = move || {
            let due = next.clone().filter(|due| key.to.as_ref().is_none_or(|to| is_before(due, to)));
            let (value, run) = match (due, runs.peek()) {
                (Some(due), Some((value, _))) if *value == due => runs.next()?,
                (Some(due), Some((value, _))) if is_number(value) && is_before(&due, value) => (due, 0..0),
                (Some(due), None) if key.to.is_some() => (due, 0..0),
                _ => return Some(Box::new(runs.next()?.1.map(Row::Given)) as Rows),
            };
            next = self.after(index, &value).filter(|next| is_before(&value, next));
            Some(self.clone().level(depth + 1, run, with(value)))
        };
        Box::new(std::iter::from_fn(piece).flatten())
    }

    fn after(&self, index: usize, value: &Value) -> Option<Value> {
        let (FillKey { column, step, unit, .. }, plus) = &self.keys[index];
        let constant = |ty: &pando_types::DataType, value: &Value| Argument {
            ty: ty.base().clone(),
            constant: Some(value.clone()),
        };
        match (plus.as_ref().zip(unit.as_ref()), step) {
            (Some((plus, unit)), _) => {
                plus.call_on_constants(&[constant(&column.ty, value), constant(unit, step)]).ok()
            }
            (None, Value::Float(step)) => Some(Value::Float(value.as_f64()? + step)),
            (None, _) => value.as_i128()?.checked_add(step.as_i128()?).map(Value::Int128),
        }
    }
}
