//! Brings the right sides of `IN` and `JOIN` to the shards that need them, reading each only once.
//!
//! A right side starts to run, and stops to wait when it has given more than may be broadcast. If it ends before that,
//! its rows go into the plan. If it is on shards, they go on by sending each row to the shard that its key hashes to,
//! and so does the left side. Otherwise the left side comes to this node.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use pando_types::{Result, error, fail};

use super::launch::{Site, Stage};
use crate::batch::Batch;
use crate::exec::{Env, Lane, execute, lanes};
use crate::plan::{Expr, JoinKind, Node, Plan, Received, Set, Shards, Slot};
use crate::settings::MAX_BYTES_TO_BROADCAST;

/// Runs a plan on the shards, and gives its rows.
pub(crate) async fn gather(plan: Plan, shards: Option<Shards>, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let shards = shards.ok_or_else(|| error!(INCORRECT_DATA, "A shard was asked to gather from other shards"))?;
    if shards.indexes.is_empty() {
        return Ok(vec![stream::empty().boxed()]);
    }
    settle(plan, shards, false, env).await?.gather(env).await
}

/// Whether the operator reads a table that is each shard's own, which ties its input to the shard that stores it.
fn reads_own_table(plan: &Plan) -> bool {
    let reads_table = |side: &Plan| side.any(&|node| matches!(node, Node::Scan(_)));
    plan.node.sets().iter().any(|set| !set.global && reads_table(&set.plan))
        || matches!(&plan.node, Node::Join(join) if !join.global && reads_table(&plan.inputs[1]))
}

/// With `pinned`, the rows must stay on their shards, so right sides are broadcast whatever their size.
fn settle(plan: Plan, shards: Shards, pinned: bool, env: &Arc<Env>) -> BoxFuture<'_, Result<Stage>> {
    async move {
        let (is_tied, Plan { mut node, mut inputs }) = (reads_own_table(&plan), plan);
        if inputs.is_empty() {
            return Ok(Stage { plan: node.into(), site: Site::Shards(shards), producers: Vec::new() });
        }
        let pinned = pinned || is_tied;
        let mut stage = settle(inputs.remove(0), shards, pinned, env).await?;
        if is_tied && !matches!(stage.site, Site::Shards(_)) {
            fail!(
                NOT_IMPLEMENTED,
                "After a RIGHT, FULL or INNER ANY join of Distributed tables, IN and JOIN on a local table need GLOBAL"
            );
        }
        // Rows that fail the other conditions need not travel to meet a set.
        if let Node::Filter(conditions) = &mut node
            && conditions.iter().flat_map(Expr::sets).any(|set| set.global)
            && let early = Vec::from_iter(conditions.extract_if(.., |it| it.sets().is_empty() && !it.can_fail()))
            && !early.is_empty()
        {
            stage.plan = stage.plan.then(Node::Filter(early));
        }
        let mut may_move = !pinned && !matches!(node, Node::Join(_));
        for set in node.sets().into_iter().filter(|set| set.global) {
            let value = node.tested_value(&set, &stage.plan.outputs()).filter(|_| may_move);
            let (keys, plan) = (value.map(|value| (vec![value], set.plan.outputs())), set.plan.clone());
            let side;
            (stage, side) =
                bring(stage, plan, Terms { may_move: keys.is_some(), keys, may_broadcast: true }, env).await?;
            may_move &= matches!(side.node, Node::Values { .. });
            node.replace_set(Set { plan: side, global: false, ..*set });
        }
        if let Node::Join(join) = &mut node
            && join.global
        {
            let keys = (!join.keys.is_empty())
                .then(|| join.keys.iter().map(|(left, right)| (left.expr(), right.clone())).unzip());
            // These kinds must know whether a row matched on any shard.
            let may_broadcast = !join.kind.keeps_unmatched_right() && join.kind != JoinKind::InnerAny;
            let may_move = !pinned || !may_broadcast;
            let side;
            (stage, side) =
                bring(stage, inputs.remove(0), Terms { keys: keys.filter(|_| may_move), may_broadcast, may_move }, env)
                    .await?;
            inputs.push(side);
        }
        inputs.insert(0, stage.plan);
        Ok(Stage { plan: Plan { node, inputs }, ..stage })
    }
    .boxed()
}

struct Terms {
    /// The left and right keys, if the sides may be shuffled.
    keys: Option<(Vec<Expr>, Vec<Slot>)>,
    may_broadcast: bool,
    may_move: bool,
}

/// Gives the left side, which may have moved, and a plan that reads the right side where the left now is.
async fn bring(left: Stage, mut right: Plan, terms: Terms, env: &Arc<Env>) -> Result<(Stage, Plan)> {
    let (Site::Shards(shards) | Site::Anywhere(shards)) = left.site.clone() else { return Ok((left, right)) };
    let columns = right.outputs();
    let limit = (env.context.settings.get(MAX_BYTES_TO_BROADCAST) as usize).min(env.memory.limit / 8);
    let mut lane = match (&mut right.node, terms.keys) {
        (Node::Gather(Some(from)), Some((left_keys, right_keys))) if !from.indexes.is_empty() => {
            let (offer, consumers) = (limit / from.indexes.len(), shards.indexes.len());
            match settle(right.inputs.remove(0), from.clone(), false, env).await? {
                here @ Stage { site: Site::Here, .. } => lanes::into_one(here.gather(env).await?, env),
                on_shards => {
                    let right =
                        on_shards.shuffle(right_keys.iter().map(Slot::expr).collect(), consumers, offer, env).await?;
                    let Some(rows) = right.offered else {
                        let left = left.shuffle(left_keys, consumers, 0, env).await?;
                        let producers = left.running.into_iter().chain(right.running).collect();
                        return Ok((Stage { plan: left.plan, site: Site::Anywhere(shards), producers }, right.plan));
                    };
                    stream::iter(rows).map(Ok).boxed()
                }
            }
        }
        _ => lanes::into_one(execute(right, env).await?, env),
    };
    let (mut reservation, mut bytes) = (env.memory.reserve("the right side of a GLOBAL IN or JOIN"), 0);
    let fits = |batch: &Batch| {
        bytes += batch.bytes();
        reservation.resize(bytes).is_ok() && (bytes <= limit || !terms.may_move)
    };
    let (rows, is_whole) = lanes::take_while(&mut lane, fits).await?;
    if is_whole && terms.may_broadcast {
        return Ok((left, Node::Values { batch: Batch::concat_of(&columns, &rows)?, columns }.into()));
    }
    if !terms.may_move {
        reservation.resize(usize::MAX / 2)?;
    }
    let plan = Received::here(left.plan.outputs(), left.gather(env).await?);
    Ok((
        Stage { plan, site: Site::Here, producers: Vec::new() },
        Received::here(columns, vec![lanes::resume(rows, lane)]),
    ))
}
