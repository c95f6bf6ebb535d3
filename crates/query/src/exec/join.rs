//! A hash join, in one of three ways by the size of its right side.
//!
//! * One hash table, which each left row is looked up in.
//! * If that would be far larger than the cache, a table for each bucket. Left rows wait until there are many for each.
//! * If it doesn't fit in memory, both sides are cut into buckets on disk, and joined a pair of buckets at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pando_types::Result;

use super::buckets::{BUCKETS, Buckets, Filled, Run, gathered};
use super::coded::range_of;
use super::keys::widest_direct_range;
use super::probe::{Built, Shape};
use super::program::Filter;
use super::{Env, Lane, Sets, Wanted, execute_for, lanes, positions, read_by, row_width};
use crate::Source;
use crate::batch::Batch;
use crate::optimize::push_filters;
use crate::plan::{Join, JoinKind, Node, Plan, Set, Slot};

/// A right side with at most this many keys also filters the left side's scan, where it can skip granules and columns.
const MAX_KEYS_TO_PUSH: usize = 100_000;
/// What the hash table adds to each row, in bytes.
const ROW_OVERHEAD: usize = 48;
/// A right side with more rows makes each look-up wait for memory, which costs more than moving a narrow left row.
const CACHED_ROWS: usize = 400_000;
const NARROW_ROW_BYTES: usize = 64;
/// How many left rows a lane lets wait for the buckets' tables.
const ROUND_BYTES: usize = 96 << 20;
const SALT: u64 = 2;

/// The columns of one side that the join needs.
fn needed(side: &Plan, keys: &[Slot], join: &Join, wanted: &[Wanted], may_be_coded: bool) -> Vec<Wanted> {
    let tested = read_by(side, &join.residual);
    let need = |slot: Slot| {
        let asked: Vec<_> = wanted.iter().filter(|wanted| wanted.slot.id == slot.id).collect();
        let coded = may_be_coded && asked.iter().all(|wanted| wanted.coded);
        (!asked.is_empty() || keys.contains(&slot) || tested.contains(&slot)).then(|| Wanted::new(slot, coded))
    };
    side.outputs().into_iter().filter_map(need).collect()
}

pub(super) async fn run(
    mut join: Join,
    mut inputs: Vec<Plan>,
    wanted: Vec<Wanted>,
    sets: Sets,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    put_smaller_side_right(&mut join, &mut inputs, env).await?;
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
        return Ok(pair_by_pair(shape, left, right, env));
    }

    let (left, built) = if outgrows_cache(&taken, &shape) {
        let left = execute_for(left, of_left, env).await?;
        // One lane may have an order that the user counts on.
        if left.len() > 1 {
            drop(reservation);
            let right = into_buckets(vec![lanes::resume(taken, right)], &shape.right_keys, env).await?;
            return in_rounds(shape, left, right, env).await;
        }
        (left, Built::new(shape, taken, reservation)?)
    } else {
        let built = Built::new(shape, taken, reservation)?;
        if !join.kind.keeps_unmatched_left() && built.keys().len() <= MAX_KEYS_TO_PUSH {
            left = filtered_by_keys(left, &left_keys, &built, env)?;
        }
        (execute_for(left, of_left, env).await?, built)
    };
    let built = Arc::new(built);
    let tables = Arc::from([built.clone()]);
    Ok(then_unmatched(lanes::flat_map(left, move |batch| built.probe(batch)), tables))
}

/// Swaps the sides where the tables show the right to be much the larger, and its rows come in no order anyway.
async fn put_smaller_side_right(join: &mut Join, inputs: &mut [Plan], env: &Env) -> Result<()> {
    let mirrored = match join.kind {
        JoinKind::Left => JoinKind::Right,
        JoinKind::Right => JoinKind::Left,
        JoinKind::Inner | JoinKind::Full => join.kind,
        _ => return Ok(()),
    };
    if let Some(right) = estimated_rows(&inputs[1], env).await?.filter(|&rows| rows > MAX_KEYS_TO_PUSH as u64)
        && estimated_rows(&inputs[0], env).await?.is_some_and(|left| 2 * left < right)
    {
        inputs.swap(0, 1);
        join.keys.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
        join.kind = mirrored;
    }
    Ok(())
}

/// For a side that only filters a stored table. Nothing is known of a filter, so it is taken to pass a quarter.
async fn estimated_rows(mut side: &Plan, env: &Env) -> Result<Option<u64>> {
    let mut share = 1;
    loop {
        match &side.node {
            Node::Project(_) => {}
            Node::Filter(_) => share = 4,
            Node::Scan(scan) if let (Some(Source::Parts(parts)), Some(name)) = (&scan.source, &scan.name) => {
                return Ok(Some(env.snapshot(Some(name), parts).await?.estimated_rows() / share));
            }
            _ => return Ok(None),
        }
        side = &side.inputs[0];
    }
}

/// Integers from a narrow range need no hashing, and take little room however many they are.
fn outgrows_cache(right: &[Batch], shape: &Shape) -> bool {
    let rows: usize = right.iter().map(|batch| batch.rows).sum();
    let is_dense = || match shape.right_keys[..] {
        [key] => range_of(right.iter().map(|batch| &batch.columns[key])) < widest_direct_range(rows) as i128,
        _ => shape.right_keys.is_empty(),
    };
    rows > CACHED_ROWS && row_width(&shape.left) <= NARROW_ROW_BYTES && !is_dense()
}

/// The lane that ends last knows which rows of the right side nothing matched.
fn then_unmatched(probed: Vec<Lane>, tables: Arc<[Arc<Built>]>) -> Vec<Lane> {
    let running = Arc::new(AtomicUsize::new(probed.len()));
    let extended = |lane: Lane| {
        let (tables, running) = (tables.clone(), running.clone());
        let unmatched = async move {
            let count = if running.fetch_sub(1, Ordering::AcqRel) == 1 { tables.len() } else { 0 };
            lanes::from_iter((0..count).flat_map(move |table| tables[table].unmatched()))
        };
        lane.chain(stream::once(unmatched).flatten()).boxed()
    };
    probed.into_iter().map(extended).collect()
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

async fn into_buckets(side: Vec<Lane>, keys: &[usize], env: &Arc<Env>) -> Result<Arc<Filled>> {
    let buckets = Arc::new(Buckets::new(keys.to_vec(), SALT, env));
    lanes::drain(side, || Ok(buckets.clone()), |buckets, batch| buckets.add(&batch), env).await?;
    buckets.finish()
}

fn table_of(shape: &Arc<Shape>, right: &Arc<Filled>, bucket: usize, env: &Env) -> Result<Arc<Built>> {
    let (mut reservation, mut rows) = (env.memory.reserve("the right side of JOIN"), Vec::new());
    for batch in right.read(bucket..bucket + 1) {
        let batch = batch?;
        reservation.resize(reservation.size() + batch.bytes() + batch.rows * ROW_OVERHEAD)?;
        rows.push(batch);
    }
    Built::new(shape.clone(), rows, reservation).map(Arc::new)
}

fn probed(built: Arc<Built>, left: impl Iterator<Item = Result<Batch>>) -> impl Iterator<Item = Result<Batch>> {
    left.map(move |batch| built.probe(batch?)).flatten_ok().map(|batch| batch?)
}

async fn in_rounds(shape: Arc<Shape>, left: Vec<Lane>, right: Arc<Filled>, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let build = |bucket: usize| {
        let (shape, right, env) = (shape.clone(), right.clone(), env.clone());
        async move { table_of(&shape, &right, bucket, &env) }
    };
    let tables: Arc<[_]> = lanes::join_all((0..BUCKETS).map(build).collect_vec(), env).await?.into();
    let rounds = |lane: Lane| {
        let (shape, tables, memory) = (shape.clone(), tables.clone(), env.memory.clone());
        let round = move |mut lane: stream::Fuse<Lane>| {
            let (shape, tables) = (shape.clone(), tables.clone());
            let mut reservation = memory.reserve("the left side of JOIN");
            async move {
                let mut runs = Vec::new();
                while let Some(batch) = lane.try_next().await? {
                    let run = Run::new(&batch, &batch.pick(&shape.left_keys).columns, BUCKETS, SALT)?;
                    let bytes = reservation.size() + run.bytes();
                    runs.push(Arc::new(run));
                    if bytes > ROUND_BYTES || !reservation.fits(bytes) {
                        break;
                    }
                }
                let (is_over, runs) = (runs.is_empty(), Arc::<[_]>::from(runs));
                let bucket =
                    move |bucket: usize| probed(tables[bucket].clone(), gathered(runs.clone(), bucket..bucket + 1));
                let rows = lanes::holding(lanes::from_iter((0..BUCKETS).flat_map(bucket)), reservation);
                Result::<_>::Ok((!is_over).then_some((rows, lane)))
            }
        };
        stream::try_unfold(lane.fuse(), round).try_flatten().boxed()
    };
    Ok(then_unmatched(left.into_iter().map(rounds).collect(), tables))
}

fn pair_by_pair(shape: Arc<Shape>, left: Arc<Filled>, right: Arc<Filled>, env: &Arc<Env>) -> Vec<Lane> {
    let (threads, env) = (env.threads, env.clone());
    lanes::share(BUCKETS, threads, move |bucket| {
        let built = table_of(&shape, &right, bucket, &env)?;
        let unmatched = std::iter::once(built.clone()).flat_map(|built| built.unmatched());
        Ok(probed(built, left.read(bucket..bucket + 1)).chain(unmatched))
    })
}
