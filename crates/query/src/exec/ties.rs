//! `LIMIT … WITH TIES`.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, future};
use pando_types::{Result, Value};

use super::{Env, Lane, execute, lanes, positions};
use crate::batch::Batch;
use crate::plan::{Plan, Slot};

pub(super) async fn run(
    input: Plan,
    offset: usize,
    count: usize,
    keys: Vec<Slot>,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let (keys, end) = (positions(&input.outputs(), &keys), offset.saturating_add(count));
    let (mut seen, mut last) = (0, None);
    // `None` once a batch begins past the last tie.
    let cut = move |batch: Batch| {
        let key_of = |row| keys.iter().map(|&key| Value::from_array(&batch.columns[key], row)).collect::<Vec<_>>();
        let [from, to] = [offset, end].map(|bound| bound.saturating_sub(seen).min(batch.rows));
        seen += batch.rows;
        if to > 0 {
            last = Some(key_of(to - 1));
        }
        let to = (to..batch.rows).find(|&row| Some(key_of(row)) != last).unwrap_or(batch.rows);
        (to > 0).then(|| batch.slice(from, to - from))
    };
    let lane = lanes::into_one(execute(input, env).await?, env).map_ok(cut);
    let kept = lane.try_take_while(|batch| future::ok(batch.is_some()));
    Ok(vec![kept.try_filter_map(|batch| future::ok(batch.filter(|batch| batch.rows > 0))).boxed()])
}
