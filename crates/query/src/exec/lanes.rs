//! Making, joining and draining lanes. Dropping any of these futures or streams stops the tasks behind it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use pando_types::Result;

use super::Env;
use crate::batch::Batch;

/// Gives no empty batch.
pub(crate) type Lane = BoxStream<'static, Result<Batch>>;

/// How long a query's work may keep a thread from the others.
const TURN: Duration = Duration::from_micros(500);

const SMALL_ROWS: usize = 8192;

thread_local! {
    static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

/// For a thread that has slept. Giving way costs a system call, which a small query then never makes.
pub(crate) fn begin_turn() {
    TURN_BEGAN.set(Instant::now());
}

/// Lets other queries have the thread between batches, which is also where a cancelled query stops.
pub(crate) fn from_iter(batches: impl Iterator<Item = Result<Batch>> + Send + 'static) -> Lane {
    let politely = |batch| async {
        if TURN_BEGAN.get().elapsed() > TURN {
            tokio::task::yield_now().await;
            begin_turn();
        }
        batch
    };
    without_empty(stream::iter(batches).then(politely))
}

fn without_empty(batches: impl futures::Stream<Item = Result<Batch>> + Send + 'static) -> Lane {
    batches.try_filter(|batch| future::ready(batch.rows > 0)).boxed()
}

pub(crate) fn map(lanes: Vec<Lane>, change: impl Fn(Batch) -> Result<Batch> + Send + Sync + 'static) -> Vec<Lane> {
    let change = Arc::new(change);
    let changed = |lane: Lane| {
        let change = change.clone();
        without_empty(lane.map(move |batch| change(batch?)))
    };
    lanes.into_iter().map(changed).collect()
}

/// For operators that make any number of batches from one.
pub(crate) fn flat_map<I>(lanes: Vec<Lane>, expand: impl Fn(Batch) -> Result<I> + Send + Sync + 'static) -> Vec<Lane>
where
    I: Iterator<Item = Result<Batch>> + Send + 'static,
{
    let expand = Arc::new(expand);
    let expanded = |lane: Lane| {
        let expand = expand.clone();
        lane.map(move |batch| expand(batch?).map(from_iter)).try_flatten().boxed()
    };
    lanes.into_iter().map(expanded).collect()
}

/// `width` lanes that share the jobs `0..count`, each taking the next as it comes free.
pub(crate) fn share<I>(
    count: usize,
    width: usize,
    job: impl Fn(usize) -> Result<I> + Send + Sync + 'static,
) -> Vec<Lane>
where
    I: IntoIterator<Item = Result<Batch>, IntoIter: Send> + 'static,
{
    let shared = Arc::new((AtomicUsize::new(0), job));
    let lane = |_| {
        let shared = shared.clone();
        let next = move || {
            let index = shared.0.fetch_add(1, Ordering::Relaxed);
            (index < count).then(|| shared.1(index).map(|batches| from_iter(batches.into_iter())))
        };
        stream::iter(std::iter::from_fn(next)).try_flatten().boxed()
    };
    (0..width.min(count).max(1)).map(lane).collect()
}

/// Runs the futures on the query's threads. The first error stops the others.
pub(crate) async fn join_all<T: Send + 'static>(
    futures: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
    env: &Env,
) -> Result<Vec<T>> {
    let numbered = |(index, future)| env.spawn(future).map(move |result: Result<T>| result.map(|value| (index, value)));
    let mut results: Vec<_> =
        futures.into_iter().enumerate().map(numbered).collect::<FuturesUnordered<_>>().try_collect().await?;
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, value)| value).collect())
}

/// Feeds each lane to a state of its own, on a thread of its own.
pub(crate) async fn drain<S: Send + 'static>(
    lanes: Vec<Lane>,
    mut start: impl FnMut() -> Result<S>,
    add: fn(&mut S, Batch) -> Result<()>,
    env: &Env,
) -> Result<Vec<S>> {
    let states = lanes.iter().map(|_| start()).collect::<Result<Vec<_>>>()?;
    let feed = move |(mut lane, mut state): (Lane, S)| async move {
        while let Some(batch) = lane.try_next().await? {
            add(&mut state, batch)?;
        }
        Ok(state)
    };
    match <[_; 1]>::try_from(Vec::from_iter(lanes.into_iter().zip(states).map(feed))) {
        // Waking another thread would take a small query longer than its work.
        Ok([only]) => Ok(vec![only.await?]),
        Err(several) => join_all(several, env).await,
    }
}

/// One lane with the batches of all, which go on running on the query's threads.
pub(crate) fn merge(lanes: Vec<Lane>, env: &Env) -> Lane {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(lanes.len().max(1));
    let forward = |mut lane: Lane| {
        let sender = sender.clone();
        env.spawn(async move {
            while let Some(batch) = lane.try_next().await? {
                if sender.send(batch).await.is_err() {
                    break;
                }
            }
            Ok(())
        })
    };
    let endings: FuturesUnordered<_> = lanes.into_iter().map(forward).collect();
    let failures = endings.filter_map(|ending| future::ready(ending.err().map(Err)));
    stream::select(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok), failures).boxed()
}

/// [`merge`] for a query's result. One that is small and ready needs no task to go on computing it.
pub(crate) fn deliver(mut lanes: Vec<Lane>, env: &Env) -> Lane {
    let [only] = lanes.as_mut_slice() else { return merge(lanes, env) };
    let mut ready = Vec::new();
    while ready.iter().map(|batch: &Batch| batch.rows).sum::<usize>() <= SMALL_ROWS && ready.len() < 2 {
        match only.next().now_or_never() {
            Some(Some(Ok(batch))) => ready.push(batch),
            Some(end) => return resume(ready, stream::iter(end).boxed()),
            None => break,
        }
    }
    resume(ready, merge(lanes, env))
}

/// [`merge`] for an operator, which already runs on the query's threads.
pub(crate) fn into_one(mut lanes: Vec<Lane>, env: &Env) -> Lane {
    if lanes.len() == 1 { lanes.remove(0) } else { merge(lanes, env) }
}

/// Puts back batches that were taken from the front of a lane.
pub(crate) fn resume(taken: Vec<Batch>, rest: Lane) -> Lane {
    stream::iter(taken).map(Ok).chain(rest).boxed()
}

/// Takes batches for as long as `fits` says so. The flag tells whether they are all that the lane had.
pub(crate) async fn take_while(lane: &mut Lane, mut fits: impl FnMut(&Batch) -> bool) -> Result<(Vec<Batch>, bool)> {
    let mut taken = Vec::new();
    while let Some(batch) = lane.try_next().await? {
        taken.push(batch.compacted()?);
        if !fits(&taken[taken.len() - 1]) {
            return Ok((taken, false));
        }
    }
    *lane = stream::empty().boxed();
    Ok((taken, true))
}

/// Keeps something alive for as long as the lane.
pub(crate) fn holding(lane: Lane, held: impl Send + 'static) -> Lane {
    lane.inspect(move |_| _ = &held).boxed()
}
