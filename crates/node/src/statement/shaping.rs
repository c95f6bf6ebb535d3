//! The settings that apply to a query's result as a whole: `offset`, `limit` and `extremes`.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use pando_query::{BatchStream, QueryResult};
use pando_types::{Result, Settings, Value, arrow_schema, batch_of};

use crate::settings::{EXTREMES, LIMIT, OFFSET};

pub fn shaped(mut result: QueryResult, settings: &Settings) -> QueryResult {
    match (settings.get(OFFSET) as usize, settings.get(LIMIT) as usize) {
        (0, 0) => {}
        (offset, 0) => result.batches = between(result.batches, offset, usize::MAX),
        (offset, limit) => result.batches = between(result.batches, offset, offset.saturating_add(limit)),
    }
    if settings.get(EXTREMES) { with_extremes(result) } else { result }
}

fn between(batches: BatchStream, start: usize, end: usize) -> BatchStream {
    let next = move |(mut batches, seen): (BatchStream, usize)| async move {
        let batch = if seen < end { batches.try_next().await? } else { None };
        Ok(batch.map(|batch| {
            let [from, to] = [start, end].map(|bound| bound.saturating_sub(seen).min(batch.num_rows()));
            (batch.slice(from, to - from), (batches, seen + batch.num_rows()))
        }))
    };
    stream::try_unfold((batches, 0), next).boxed()
}

fn with_extremes(QueryResult { fields, batches, ending }: QueryResult) -> QueryResult {
    let (columns, extremes) = (fields.clone(), ending.extremes.clone());
    let publish = move |ranges: Vec<[Value; 2]>| -> Result<()> {
        let arrays = columns.iter().zip(ranges).map(|(field, range)| Value::to_array(&field.ty, &range));
        let batch = batch_of(arrow_schema(&columns), arrays.collect::<Result<_>>()?, 2)?;
        extremes.get_or_init(|| batch);
        Ok(())
    };
    let next = move |(mut batches, mut ranges): (BatchStream, Option<Vec<[Value; 2]>>)| {
        let publish = publish.clone();
        async move {
            let Some(batch) = batches.try_next().await? else { return ranges.map_or(Ok(()), publish).map(|()| None) };
            take_in(&mut ranges, &batch);
            Ok(Some((batch, (batches, ranges))))
        }
    };
    QueryResult { fields, batches: stream::try_unfold((batches, None), next).boxed(), ending }
}

fn take_in(ranges: &mut Option<Vec<[Value; 2]>>, batch: &RecordBatch) {
    for row in 0..batch.num_rows() {
        let values = || batch.columns().iter().map(|column| Value::from_array(column, row));
        let ranges = ranges.get_or_insert_with(|| values().map(|value| [value.clone(), value]).collect());
        for ([least, greatest], value) in ranges.iter_mut().zip(values()) {
            widen(least, &value, Value::lt);
            widen(greatest, &value, Value::gt);
        }
    }
}

/// NULL and NaN count only where there is nothing else, and a tuple's elements each have their own extremes.
fn widen(bound: &mut Value, value: &Value, is_beyond: fn(&Value, &Value) -> bool) {
    let is_nan = |value: &Value| value.as_f64().is_some_and(f64::is_nan);
    match (bound, value) {
        (Value::Tuple(bounds), Value::Tuple(values)) => {
            bounds.iter_mut().zip(values).for_each(|(bound, value)| widen(bound, value, is_beyond));
        }
        (_, Value::Null) => {}
        (bound, _) if bound.is_null() || is_nan(bound) || !is_nan(value) && is_beyond(value, bound) => {
            bound.clone_from(value);
        }
        _ => {}
    }
}
