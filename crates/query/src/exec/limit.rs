//! `LIMIT`, `OFFSET` and `LIMIT BY`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, future, stream};
use pando_types::Result;

use super::keys::KeyTable;
use super::{Env, Lane, execute, lanes, positions};
use crate::batch::Batch;
use crate::plan::{Node, Plan, Slot};

/// Counts the rows that reach a result's `LIMIT`, or the top-k below it. Both stop their input early where they can, so
/// the count is a lower bound on the result's size without the limit.
pub(crate) struct BeforeLimit {
    /// Of the rows that are counted.
    columns: Vec<Slot>,
    pub rows: Arc<AtomicU64>,
}

impl BeforeLimit {
    pub fn of(plan: &Plan) -> Option<Self> {
        fn below_projections(plan: &Plan) -> &Plan {
            if matches!(plan.node, Node::Project(_)) { below_projections(&plan.inputs[0]) } else { plan }
        }
        let limit =
            Some(below_projections(plan)).filter(|it| matches!(&it.node, Node::Limit { by, .. } if by.is_empty()))?;
        let counted = match below_projections(&limit.inputs[0]) {
            top @ Plan { node: Node::Sort { limit: Some(..=super::top::MAX_ROWS), .. }, .. } => top,
            _ => limit,
        };
        Some(Self { columns: counted.inputs[0].outputs(), rows: Arc::default() })
    }

    /// The lanes of a limit's `input`, counted if that limit is the result's.
    pub(super) async fn execute(input: Plan, env: &Arc<Env>) -> Result<Vec<Lane>> {
        let counter = env.before_limit.get().filter(|counter| counter.columns == input.outputs());
        let (most, lanes) = (counter.map(|counter| counter.rows.clone()), execute(input, env).await?);
        let (Some(most), seen) = (most, AtomicU64::default()) else { return Ok(lanes) };
        Ok(lanes::map(lanes, move |batch| {
            let rows = batch.rows as u64;
            most.fetch_max(seen.fetch_add(rows, Ordering::Relaxed) + rows, Ordering::Relaxed);
            Ok(batch)
        }))
    }
}

pub(super) async fn run(
    input: Plan,
    offset: usize,
    count: Option<usize>,
    by: Vec<Slot>,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let (keys, end) =
        (positions(&input.outputs(), &by), count.map_or(usize::MAX, |count| offset.saturating_add(count)));
    let lanes = if by.is_empty() { BeforeLimit::execute(input, env).await } else { execute(input, env).await }?;
    let lane = lanes::into_one(lanes, env);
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
