//! `LIMIT`, `OFFSET` and `LIMIT BY`.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, future, stream};
use pando_types::Result;

use super::keys::KeyTable;
use super::{Env, Lane, execute, lanes, positions};
use crate::batch::Batch;
use crate::plan::{Plan, Slot};

pub(super) async fn run(
    input: Plan,
    offset: usize,
    count: Option<usize>,
    by: Vec<Slot>,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let (keys, end) =
        (positions(&input.outputs(), &by), count.map_or(usize::MAX, |count| offset.saturating_add(count)));
    let lane = lanes::into_one(execute(input, env).await?, env);
    let limited = if by.is_empty() {
        // The input is dropped as soon as it has given enough, which stops it.
        let next = move |(lane, seen): (Option<Lane>, usize)| async move {
            let Some(mut lane) = lane.filter(|_| seen < end) else { return Ok(None) };
            let Some(batch) = lane.try_next().await? else { return Ok(None) };
            let [from, to] = [offset, end].map(|bound| bound.saturating_sub(seen).min(batch.rows));
            let seen = seen + batch.rows;
            Ok(Some((batch.slice(from, to - from), ((seen < end).then_some(lane), seen))))
        };
        stream::try_unfold((Some(lane), 0), next).boxed()
    } else {
        let (mut table, mut seen) = (KeyTable::new(by.iter().map(|key| &key.ty))?, Vec::<usize>::new());
        let mut reservation = env.memory.reserve("LIMIT BY or DISTINCT");
        let thin = move |batch: Result<Batch>| {
            let batch = batch?;
            let numbers = table.insert(&batch.pick(&keys))?;
            seen.resize(table.len(), 0);
            reservation.resize(table.bytes() + size_of_val(seen.as_slice()))?;
            batch.filter(&BooleanBuffer::collect_bool(batch.rows, |row| {
                let seen = &mut seen[numbers[row] as usize];
                *seen += 1;
                offset < *seen && *seen <= end
            }))
        };
        lane.map(thin).boxed()
    };
    Ok(vec![limited.try_filter(|batch| future::ready(batch.rows > 0)).boxed()])
}
