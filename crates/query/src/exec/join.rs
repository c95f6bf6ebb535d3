//! A hash join. The right side is held in memory if it fits. If not, both sides are cut into buckets on disk, and joined
//! a pair of buckets at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, stream};
use pando_types::Result;

use super::buckets::{BUCKETS, Buckets};
use super::probe::{Built, Shape};
use super::program::Filter;
use super::{Env, Lane, Sets, Wanted, execute_for, lanes, positions, read_by};
use crate::batch::Batch;
use crate::optimize::push_filters;
use crate::plan::{Join, Node, Plan, Set, Slot};

/// A right side with at most this many keys also filters the left side's scan, where it can skip granules and columns.
const MAX_KEYS_TO_PUSH: usize = 100_000;

/// What the hash table adds to each row, in bytes.
const ROW_OVERHEAD: usize = 48;

/// The columns of one side that the join needs.
fn needed(side: &Plan, keys: &[Slot], join: &Join, wanted: &[Wanted], may_be_coded: bool) -> Vec<Wanted> {
    let tested = read_by(side, &join.residual);
    let need = |slot: Slot| {
        let asked: Vec<_> = wanted.iter().filter(|wanted| wanted.slot.id == slot.id).collect();
        let coded = may_be_coded && asked.iter().all(|wanted| wanted.coded);
        (!asked.is_empty() || keys.contains(&slot) || tested.contains(&slot)).then_some(Wanted { slot, coded })
    };
    side.outputs().into_iter().filter_map(need).collect()
}

pub(super) async fn run(
    join: Join,
    inputs: Vec<Plan>,
    wanted: Vec<Wanted>,
    sets: Sets,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let Ok([mut left, right]) = <[Plan; 2]>::try_from(inputs) else { unreachable!("a join has two inputs") };
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.keys.iter().cloned().unzip();
    let (of_left, of_right) =
        (needed(&left, &left_keys, &join, &wanted, true), needed(&right, &right_keys, &join, &wanted, false));
    let (left_columns, right_columns) = (Wanted::slots(&of_left), Wanted::slots(&of_right));
    let both = [&left_columns[..], &right_columns].concat();
    let tested = [read_by(&left, &join.residual), read_by(&right, &join.residual)].concat();
    let shape = Arc::new(Shape {
        kind: join.kind,
        left_keys: positions(&left_columns, &left_keys),
        right_keys: positions(&right_columns, &right_keys),
        residual: match join.residual.as_slice() {
            [] => None,
            conditions => {
                Some((Filter::compile(conditions, &tested, &sets, env.context.zone)?, positions(&both, &tested)))
            }
        },
        outputs: wanted.iter().map(|wanted| (super::position(&both, wanted.slot.id), wanted.coded)).collect(),
        left: left_columns,
        right: right_columns,
    });

    let mut right = lanes::into_one(execute_for(right, of_right, env).await?, env);
    let mut reservation = env.memory.reserve("the right side of JOIN");
    let fits = |batch: &Batch| {
        let bytes = reservation.size() + batch.bytes() + batch.rows * ROW_OVERHEAD;
        if join.keys.is_empty() { reservation.resize(bytes).is_ok() } else { reservation.fits(bytes) }
    };
    let (taken, is_whole) = lanes::take_while(&mut right, fits).await?;
    if !is_whole {
        drop(reservation);
        let right = into_buckets(vec![lanes::resume(taken, right)], &shape.right_keys, env).await?;
        let left = into_buckets(execute_for(left, of_left, env).await?, &shape.left_keys, env).await?;
        return Ok(by_buckets(shape, left, right, env));
    }

    let built = Arc::new(Built::new(shape, taken, reservation)?);
    if !join.kind.keeps_unmatched_left() && built.keys().len() <= MAX_KEYS_TO_PUSH {
        left = filtered_by_keys(left, &left_keys, &built, env)?;
    }
    let probed = lanes::flat_map(execute_for(left, of_left, env).await?, {
        let built = built.clone();
        move |batch| built.probe(batch)
    });
    // The lane that ends last knows which rows of the right side nothing matched.
    let running = Arc::new(AtomicUsize::new(probed.len()));
    let then_unmatched = |lane: Lane| {
        let (built, running) = (built.clone(), running.clone());
        let is_last = stream::once(async move { running.fetch_sub(1, Ordering::AcqRel) == 1 });
        lane.chain(
            is_last.filter(|&is_last| async move { is_last }).flat_map(move |_| lanes::from_iter(built.unmatched())),
        )
        .boxed()
    };
    Ok(probed.into_iter().map(then_unmatched).collect())
}

fn filtered_by_keys(left: Plan, keys: &[Slot], built: &Built, env: &Env) -> Result<Plan> {
    let mut conditions = Vec::new();
    for (key, values) in keys.iter().zip(built.keys().keys()?).filter(|(key, _)| left.origin_of(key.id, true).is_some())
    {
        let members = Node::Values {
            columns: vec![env.ids.slot(key.ty.base().clone())],
            batch: Batch { rows: values.len(), columns: vec![values] },
        };
        conditions.push(key.expr().within(Arc::new(Set { id: env.ids.next(), plan: members.into(), global: false })));
    }
    if conditions.is_empty() { Ok(left) } else { push_filters(left, conditions, env.rewriter()) }
}

async fn into_buckets(side: Vec<Lane>, keys: &[usize], env: &Arc<Env>) -> Result<Arc<Buckets>> {
    let buckets = Arc::new(Buckets::new(keys.to_vec(), 2, env));
    lanes::drain(side, || Ok(buckets.clone()), |buckets, batch| buckets.add(&batch), env).await?;
    Ok(buckets)
}

fn by_buckets(shape: Arc<Shape>, left: Arc<Buckets>, right: Arc<Buckets>, env: &Arc<Env>) -> Vec<Lane> {
    let (memory, threads) = (env.memory.clone(), env.threads);
    lanes::share(BUCKETS, threads, move |bucket| {
        let (mut reservation, mut rows) = (memory.reserve("the right side of JOIN"), Vec::new());
        for batch in right.take(bucket)? {
            let batch = batch?;
            reservation.resize(reservation.size() + batch.bytes() + batch.rows * ROW_OVERHEAD)?;
            rows.push(batch);
        }
        let built = Arc::new(Built::new(shape.clone(), rows, reservation)?);
        let unmatched = std::iter::once(built.clone()).flat_map(|built| built.unmatched());
        let probed = itertools::Itertools::flatten_ok(left.take(bucket)?.map(move |batch| built.probe(batch?)));
        Ok(probed.map(|batch| batch?).chain(unmatched))
    })
}
