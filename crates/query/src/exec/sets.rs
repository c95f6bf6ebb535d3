//! The right sides of `IN`, computed.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pando_types::{Result, error};

use super::keys::KeyTable;
use super::memory::Reservation;
use super::{Env, Lane, Program, execute, lanes};
use crate::batch::Batch;
use crate::plan::{Id, Node, Plan, Received, Set};

/// The most rows that wait while a set is narrowed to their values, whose table should fit the cache.
const MAX_WAITING_ROWS: usize = 1 << 19;

#[derive(Clone, Default)]
pub(crate) struct Sets(HashMap<Id, Arc<KeyTable>>);

impl Sets {
    /// Those that the plan's top operator uses.
    pub async fn of(plan: &Plan, env: &Arc<Env>) -> Result<Self> {
        let mut sets = HashMap::new();
        for set in plan.node.sets() {
            let known = env.sets.lock().get(&set.id).cloned();
            let members = match (known, shuffled_input(plan, &set, env)?) {
                (Some(members), _) => members,
                (None, Some((input, value))) => narrowed(&set, input, &value, env).await?,
                (None, None) => {
                    let members = Members::new(&set, env)?.fill(rows_of(&set, env).await?, None).await?;
                    env.sets.lock().insert(set.id, members.clone());
                    members
                }
            };
            sets.insert(set.id, members);
        }
        Ok(Self(sets))
    }

    /// A list of literals needs no query, so it can be had without [`Self::of`].
    pub(super) fn get(&self, set: &Set) -> Result<Arc<KeyTable>> {
        match (self.0.get(&set.id), &set.plan.node) {
            (Some(members), _) => Ok(members.clone()),
            (None, Node::Values { columns, batch }) => {
                let mut members = KeyTable::new([&columns[0].ty])?;
                members.insert(batch).map(|_| Arc::new(members))
            }
            (None, _) => Err(error!(NOT_IMPLEMENTED, "A subquery cannot be used here")),
        }
    }
}

async fn rows_of(set: &Set, env: &Arc<Env>) -> Result<Lane> {
    Ok(lanes::into_one(execute(set.plan.clone(), env).await?, env))
}

struct Members {
    table: KeyTable,
    reservation: Reservation,
}

impl Members {
    fn new(set: &Set, env: &Env) -> Result<Self> {
        let table = KeyTable::new([&set.plan.outputs()[0].ty])?;
        Ok(Self { table, reservation: env.memory.reserve("the right side of IN") })
    }

    fn add(&mut self, values: &Batch) -> Result<()> {
        self.table.insert(values)?;
        self.reservation.resize(self.table.bytes())
    }

    /// Adds the rest of the values, or those of them that are among `wanted`.
    async fn fill(mut self, mut values: Lane, wanted: Option<&KeyTable>) -> Result<Arc<KeyTable>> {
        while let Some(batch) = values.try_next().await? {
            self.add(&wanted.map_or(Ok(batch.clone()), |wanted| batch.filter(&wanted.contains(&batch)?))?)?;
        }
        self.table.reservation = Some(self.reservation);
        Ok(Arc::new(self.table))
    }
}

/// If a set and the rows that are tested against it both come from other nodes: those rows, and what is tested.
/// That is never NULL, so the set's own type holds it.
fn shuffled_input<'a>(plan: &'a Plan, set: &Arc<Set>, env: &Env) -> Result<Option<(&'a Received, Program)>> {
    let is_shuffled = set.plan.any(&|node| matches!(node, Node::Received(received) if !received.from.is_empty()));
    let ([input], true) = (plan.inputs.as_slice(), is_shuffled) else { return Ok(None) };
    let (mut input, mut value) = (input, plan.node.tested_value(set, &input.outputs()));
    while let Node::Project(exprs) = &input.node
        && exprs.iter().all(|(_, expr)| expr.as_column().is_some())
    {
        (input, value) = (&input.inputs[0], value.map(|value| value.substitute(&exprs.iter().cloned().collect())));
    }
    let Node::Received(input) = &input.node else { return Ok(None) };
    let value = value.filter(|value| !value.ty.is_nullable());
    let compile = |value| Program::compile(&[value], &input.columns, &Sets::default(), env.context.zone);
    Ok(value.map(compile).transpose()?.map(|value| (input, value)))
}

/// A shuffled set is large. If the tested rows turn out to be few, it keeps only the members that they have.
///
/// The set's rows are taken all the while, since their senders serve other nodes too, which may be waiting for them.
async fn narrowed(set: &Set, input: &Received, value: &Program, env: &Arc<Env>) -> Result<Arc<KeyTable>> {
    let (mut members, mut wanted) = (Members::new(set, env)?, Members::new(set, env)?);
    let (mut values, mut tested) = (rows_of(set, env).await?.fuse(), stream::select_all(input.take_lanes()?));
    let (mut waiting, mut rows, mut reservation) = (Vec::new(), 0, env.memory.reserve("the left side of IN"));
    let (mut early, mut early_room, mut has_ended) = (Vec::new(), env.memory.reserve("the right side of IN"), false);
    let has_seen_all = loop {
        tokio::select! {
            biased;
            batch = tested.try_next() => {
                let Some(batch) = batch? else { break true };
                wanted.add(&value.run(&batch)?)?;
                rows += batch.rows;
                let is_few = rows <= MAX_WAITING_ROWS && reservation.fits(reservation.size() + batch.bytes());
                waiting.push(batch);
                if !is_few {
                    break false;
                }
            }
            batch = values.try_next(), if !has_ended => match batch? {
                Some(batch) if early_room.fits(early_room.size() + batch.bytes()) => early.push(batch),
                Some(batch) => members.add(&batch)?,
                None => has_ended = true,
            },
        }
    };
    let taken = lanes::holding(stream::iter(waiting).map(Ok).boxed(), reservation);
    *input.lanes.lock() = [taken].into_iter().chain(tested).collect();
    members.fill(lanes::resume(early, values.boxed()), has_seen_all.then_some(&wanted.table)).await
}
