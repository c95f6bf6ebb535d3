//! `GROUP BY`.
//!
//! Each lane first groups into a table of its own, which is all that it takes when groups are few. A table that outgrows
//! the cache is emptied into shared [`Buckets`], and a lane whose table saves little sends its rows straight there.
//! Each bucket is then grouped alone.

use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use pando_types::{DataType, Result};
use parking_lot::Mutex;

use super::buckets::{BUCKETS, Buckets, Filled};
use super::groups::{Form, Spec, Table};
use super::keys::Sieve;
use super::{BATCH_ROWS, Env, Lane, Program, Sets, Threshold, Wanted, execute, execute_for, halves, lanes, positions};
use crate::batch::Batch;
use crate::plan::{AggregateCall, Expr, Plan, Slot};

/// A lane's own table is full at this many groups, by how many of its latest look-ups in a hundred found no group.
const LOCAL_GROUPS: [(usize, usize); 2] = [(85, 30_000), (0, 100_000)];
/// The lanes' tables are merged by one thread if they have at most this many groups together.
const FEW_GROUPS: usize = 50_000;
/// Keys this narrow cannot make many groups.
const FEW_GROUPS_KEY_BYTES: usize = 2;
/// A lane's table is worth having if it has at least this many look-ups for each group.
const WORTHWHILE_LOOKUPS_PER_GROUP: usize = 4;
/// How many rows a lane then sends on before it tries a table again.
const ROWS_BETWEEN_TRIES: usize = 64 * BATCH_ROWS;
/// The fewest bytes that wait in the buckets before they are grouped to make room.
const WAITING_BYTES: usize = 384 << 20;

/// What the lanes share once groups are many.
struct Overflow {
    spec: Arc<Spec>,
    env: Arc<Env>,
    rows: Buckets,
    states: Buckets,
    /// Whether rows may overtake one another, as they do anyway between lanes.
    may_reorder: bool,
    schedule: Mutex<Schedule>,
}

/// When the rows that wait in the buckets are next grouped, which every lane helps with.
struct Schedule {
    is_used: bool,
    most_bytes: usize,
    /// States and rows that were taken out, with the buckets of them that nobody has begun.
    due: Option<([Arc<Filled>; 2], Range<usize>)>,
    /// In a job of buckets, when one was last grouped.
    groups: usize,
}

impl Overflow {
    fn add(&self, batch: &Batch, form: Form) -> Result<()> {
        if form == Form::Rows { &self.rows } else { &self.states }.add(batch)?;
        self.plan_to_shrink()?;
        while let Some((taken, bucket)) = self.next_due() {
            self.states.put(bucket, self.group(&taken, bucket..bucket + 1)?.into_states()?)?;
        }
        Ok(())
    }

    /// When much is waiting, one bucket shows whether grouping all of them would free enough.
    fn plan_to_shrink(&self) -> Result<()> {
        let (held, schedule) = (self.rows.held_bytes() + self.states.held_bytes(), &mut *self.schedule.lock());
        schedule.is_used = true;
        if held <= schedule.most_bytes || schedule.due.is_some() {
            return Ok(());
        }
        let mut trial = Table::new(&self.spec, &self.env)?;
        trial.add_all(self.states.peek(0), Form::States)?;
        trial.add_all(self.rows.peek(0), Form::Rows)?;
        let shrunk = trial.into_states()?.bytes() * BUCKETS;
        schedule.most_bytes = WAITING_BYTES.max(if 2 * shrunk < held { 3 * shrunk } else { 2 * held });
        schedule.due = (2 * shrunk < held).then(|| ([self.states.take_held(), self.rows.take_held()], 0..BUCKETS));
        Ok(())
    }

    fn next_due(&self) -> Option<([Arc<Filled>; 2], usize)> {
        let due = &mut self.schedule.lock().due;
        let (taken, mut buckets) = due.take()?;
        let bucket = buckets.next()?;
        *due = Some((taken.clone(), buckets));
        Some((taken, bucket))
    }

    fn group(&self, [states, rows]: &[Arc<Filled>; 2], buckets: Range<usize>) -> Result<Table> {
        let mut table = Table::new(&self.spec, &self.env)?;
        // Buckets hold about equally many groups.
        table.keys.reserve(self.schedule.lock().groups / 16 * 17);
        table.add_all(states.read(buckets.clone()), Form::States)?;
        table.add_all(rows.read(buckets), Form::Rows)?;
        self.schedule.lock().groups = table.groups();
        Ok(table)
    }
}

struct Grouper {
    table: Table,
    overflow: Arc<Overflow>,
    rows_to_send_on: usize,
    /// Once the table has been full, if only the keys are wanted.
    sieve: Option<Sieve>,
    /// The top-k above, if it orders by one of the keys, with that key's position.
    top: Option<(Arc<Threshold>, usize)>,
}

impl Grouper {
    fn add(&mut self, mut batch: Batch) -> Result<()> {
        let Overflow { spec, env, .. } = &*self.overflow;
        if let Some(unseen) = self.sieve.as_mut().and_then(|sieve| sieve.unseen(&batch.columns[0])) {
            batch = batch.filter(&unseen)?;
        }
        if self.rows_to_send_on > 0 {
            self.rows_to_send_on = self.rows_to_send_on.saturating_sub(batch.rows);
            return match spec.reduce(&batch)? {
                Some(states) => self.overflow.add(&states, Form::States),
                None => self.overflow.add(&batch, Form::Rows),
            };
        }
        let (groups, lookups) = (self.table.groups(), self.table.keys.lookups);
        self.table.add(&batch, Form::Rows)?;
        let (bytes, new) = (self.table.bytes(), self.table.groups() - groups);
        if spec.keys.is_empty() {
            return self.table.reserve_for_good(bytes);
        }
        if let Some((threshold, position)) = self.top.as_ref().filter(|_| new > groups / 8) {
            threshold.offer(self.table.keys.keys()?.swap_remove(*position));
        }
        let misses = 100 * new / (self.table.keys.lookups - lookups).max(1);
        let is_full = LOCAL_GROUPS.iter().any(|&(share, most)| misses >= share && self.table.groups() > most);
        if !is_full && self.table.reservation.fits(bytes) {
            return Ok(());
        }
        let full = std::mem::replace(&mut self.table, Table::new(spec, env)?);
        if self.overflow.may_reorder && full.keys.lookups < WORTHWHILE_LOOKUPS_PER_GROUP * full.groups() {
            self.rows_to_send_on = ROWS_BETWEEN_TRIES;
        }
        let states = full.into_states()?;
        if let ([keys], None) = (&states.columns[..], &self.sieve) {
            self.sieve = Sieve::around(keys, env.memory.reserve("the keys seen so far"));
        }
        self.overflow.add(&states, Form::States)
    }
}

pub(super) async fn run(
    mut input: Plan,
    keys: Vec<Slot>,
    calls: Vec<AggregateCall>,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    if let Some(scan) = input.streamed_scan() {
        scan.is_folded = super::row_width(&keys) <= FEW_GROUPS_KEY_BYTES;
    }
    let wanted =
        Spec::columns(&keys, &calls).into_iter().map(|slot| Wanted::new(slot.clone(), keys.contains(&slot))).collect();
    let top = input
        .threshold()
        .and_then(|top| Some((top.clone(), keys.iter().position(|key| Some(key.id) == top.group_key)?)));
    let inputs = execute_for(input, wanted, env).await?;
    let is_only_a_key = |key: &Slot| calls.iter().flat_map(AggregateCall::inputs).all(|input| input != key);
    match keys.as_slice() {
        [only] if halves::suits(&only.ty) && is_only_a_key(only) && top.is_none() => {
            let spec = Spec::new(&[(); 2].map(|()| env.ids.slot(DataType::UInt64)), calls)?;
            let groups = group(lanes::map(inputs, halves::split_first), spec, None, env).await?;
            Ok(lanes::map(groups, |batch| Ok(halves::join_first(batch))))
        }
        _ => group(inputs, Spec::new(&keys, calls)?, top, env).await,
    }
}

async fn group(
    inputs: Vec<Lane>,
    spec: Arc<Spec>,
    top: Option<(Arc<Threshold>, usize)>,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let buckets = || Buckets::new((0..spec.keys.len()).collect(), 1, env);
    let overflow = Arc::new(Overflow {
        spec: spec.clone(),
        env: env.clone(),
        rows: buckets(),
        states: buckets(),
        may_reorder: inputs.len() > 1 || spec.calls.is_empty(),
        schedule: Mutex::new(Schedule { is_used: false, most_bytes: WAITING_BYTES, due: None, groups: 0 }),
    });
    let start = || {
        let table = Table::new(&spec, env)?;
        Ok(Grouper { table, overflow: overflow.clone(), rows_to_send_on: 0, sieve: None, top: top.clone() })
    };
    let mut tables: Vec<_> =
        lanes::drain(inputs, start, Grouper::add, env).await?.into_iter().map(|grouper| grouper.table).collect();

    let groups: usize = tables.iter().map(Table::groups).sum();
    if !overflow.schedule.lock().is_used && (tables.len() == 1 || groups <= FEW_GROUPS) {
        let mut first = tables.remove(0);
        tables.into_iter().filter(|table| table.rows_seen > 0).try_for_each(|table| first.absorb(table))?;
        return Ok(vec![lanes::from_iter(first.into_output()?.chunks(BATCH_ROWS).map(Ok))]);
    }
    let flush = |table: Table| {
        let overflow = overflow.clone();
        async move { overflow.add(&table.into_states()?, Form::States) }
    };
    lanes::join_all(tables.into_iter().map(flush).collect::<Vec<_>>(), env).await?;
    let filled = [overflow.states.finish()?, overflow.rows.finish()?];
    let jobs = Filled::jobs(&[&filled[0], &filled[1]], env.threads);
    Ok(lanes::share(jobs.len(), env.threads, move |job| {
        Ok(overflow.group(&filled, jobs[job].clone())?.into_output()?.chunks(BATCH_ROWS).map(Ok))
    }))
}

/// Sees all of its input before it passes any on, so that a `LIMIT` above cannot cut the totals short.
pub(super) async fn totals(
    input: Plan,
    calls: Vec<AggregateCall>,
    outputs: Vec<Expr>,
    sets: Sets,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let results: Vec<Slot> = calls.iter().map(|call| call.output.clone()).collect();
    let picked = positions(&input.outputs(), &Spec::columns(&[], &calls));
    let mut table = Table::new(&Spec::new(&[], calls)?, env)?;
    let held = Buckets::new(Vec::new(), 0, env);
    let mut lane = lanes::into_one(execute(input, env).await?, env);
    while let Some(batch) = lane.try_next().await? {
        table.add_all([Ok(batch.pick(&picked))], Form::Rows)?;
        held.put(0, batch)?;
    }
    let totals = Program::compile(&outputs, &results, &sets, env.context.zone)?.run(&table.into_output()?)?;
    _ = env.totals.set(totals.to_record_batch()?);
    Ok(vec![lanes::from_iter(held.finish()?.read(0..1))])
}
