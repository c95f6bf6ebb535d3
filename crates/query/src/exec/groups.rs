//! One thread's groups, with the states of their aggregate functions.

use std::sync::Arc;

use pando_functions::{Accumulator, Aggregate, Groups};
use pando_types::{DataType, Result};

use super::coded::Repeats;
use super::keys::KeyTable;
use super::memory::Reservation;
use super::{Env, positions};
use crate::batch::{Batch, flattened};
use crate::plan::{AggregateCall, Slot};

/// Batches of *rows* hold the keys and then the arguments. Batches of *states* hold the keys and a column for each call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Rows,
    States,
}

pub(super) struct Spec {
    pub keys: Vec<DataType>,
    /// Each with the positions of its inputs among the rows' columns.
    pub calls: Vec<(AggregateCall, Aggregate, Vec<usize>)>,
}

impl Spec {
    /// The columns of its rows.
    pub fn columns(keys: &[Slot], calls: &[AggregateCall]) -> Vec<Slot> {
        let mut columns = keys.to_vec();
        for input in calls.iter().flat_map(AggregateCall::inputs) {
            columns.extend((!columns.contains(input)).then(|| input.clone()));
        }
        columns
    }

    pub fn new(keys: &[Slot], calls: Vec<AggregateCall>) -> Result<Arc<Self>> {
        let columns = Self::columns(keys, &calls);
        let resolved = |call: AggregateCall| Ok((call.clone(), call.resolve()?, positions(&columns, call.inputs())));
        let calls = calls.into_iter().map(resolved).collect::<Result<_>>()?;
        Ok(Arc::new(Self { keys: keys.iter().map(|key| key.ty.clone()).collect(), calls }))
    }

    fn keys_of(&self, batch: &Batch) -> Batch {
        Batch { columns: batch.columns[..self.keys.len()].to_vec(), rows: batch.rows }
    }

    fn accumulators(&self) -> Vec<Box<dyn Accumulator>> {
        self.calls.iter().map(|(_, aggregate, _)| aggregate.accumulator()).collect()
    }

    fn accumulate(
        &self,
        accumulators: &mut [Box<dyn Accumulator>],
        batch: &Batch,
        form: Form,
        groups: Groups,
    ) -> Result<()> {
        for (index, ((call, _, inputs), accumulator)) in self.calls.iter().zip(accumulators).enumerate() {
            match form {
                Form::States => accumulator.merge(&batch.columns[self.keys.len() + index], groups)?,
                Form::Rows if call.states.is_some() => {
                    accumulator.merge(&flattened(&batch.columns[inputs[0]])?, groups)?
                }
                Form::Rows => accumulator.update(&batch.pick(inputs).flattened()?.columns, groups)?,
            }
        }
        Ok(())
    }

    /// The states of one batch, if its keys can be told apart without hashing them.
    pub fn reduce(&self, batch: &Batch) -> Result<Option<Batch>> {
        let keys = self.keys_of(batch);
        let Some(repeats) = Repeats::find(&keys.columns, keys.rows) else { return Ok(None) };
        let (keys, mut accumulators) = (keys.take(repeats.firsts.clone())?, self.accumulators());
        if !accumulators.is_empty() {
            self.accumulate(&mut accumulators, batch, Form::Rows, Groups::Each(&repeats.spread(0..), keys.rows))?;
        }
        let states =
            accumulators.iter_mut().map(|accumulator| accumulator.states(keys.rows)).collect::<Result<Vec<_>>>()?;
        Ok(Some(keys.beside(states)))
    }
}

/// Groups, and their states so far.
pub(super) struct Table {
    spec: Arc<Spec>,
    pub keys: KeyTable,
    accumulators: Vec<Box<dyn Accumulator>>,
    pub reservation: Reservation,
    pub rows_seen: usize,
}

impl Table {
    pub fn new(spec: &Arc<Spec>, env: &Env) -> Result<Self> {
        let reservation = env.memory.reserve("the states of aggregate functions");
        Ok(Self {
            spec: spec.clone(),
            keys: KeyTable::new(&spec.keys)?,
            accumulators: spec.accumulators(),
            reservation,
            rows_seen: 0,
        })
    }

    pub fn groups(&self) -> usize {
        if self.spec.keys.is_empty() { 1 } else { self.keys.len() }
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.accumulators.iter().map(|accumulator| accumulator.bytes()).sum::<usize>()
    }

    pub fn add(&mut self, batch: &Batch, form: Form) -> Result<()> {
        self.rows_seen += batch.rows;
        if self.spec.keys.is_empty() {
            return self.spec.accumulate(&mut self.accumulators, batch, form, Groups::One(batch.rows));
        }
        let numbers = self.keys.insert(&self.spec.keys_of(batch))?;
        self.spec.accumulate(&mut self.accumulators, batch, form, Groups::Each(&numbers, self.keys.len()))
    }

    /// Takes over another table's states as they are, without writing them out.
    pub fn absorb(&mut self, other: Self) -> Result<()> {
        let (rows, numbers);
        let groups = if self.spec.keys.is_empty() {
            Groups::One(1)
        } else {
            rows = other.groups();
            numbers = self.keys.insert(&Batch { columns: other.keys.into_keys()?, rows })?;
            Groups::Each(&numbers, self.keys.len())
        };
        self.accumulators.iter_mut().zip(other.accumulators).try_for_each(|(own, other)| own.absorb(other, groups))?;
        drop(other.reservation);
        self.reserve_for_good(self.bytes())
    }

    /// States that cannot spill are copied whole, when they grow and when they become results.
    pub fn reserve_for_good(&mut self, bytes: usize) -> Result<()> {
        self.reservation.resize(2 * bytes)
    }

    /// For states that have nowhere else to go.
    pub fn add_all(&mut self, batches: impl IntoIterator<Item = Result<Batch>>, form: Form) -> Result<()> {
        // Measuring states may take a look at each, so it is done as their number of rows doubles.
        let mut measured_at = 0;
        for batch in batches {
            self.add(&batch?, form)?;
            if self.rows_seen >= 2 * measured_at {
                measured_at = self.rows_seen;
                self.reserve_for_good(self.bytes())?;
            }
        }
        Ok(())
    }

    /// Gives results for the calls that `is_final`, and states for the others.
    fn finish(mut self, is_final: impl Fn(&AggregateCall) -> bool) -> Result<Batch> {
        let rows = self.groups();
        let column = |((call, ..), accumulator): (&(_, _, _), &mut Box<dyn Accumulator>)| {
            if is_final(call) { accumulator.results(rows) } else { accumulator.states(rows) }
        };
        let columns = self.spec.calls.iter().zip(&mut self.accumulators).map(column).collect::<Result<Vec<_>>>()?;
        Ok(Batch { columns: self.keys.into_keys()?, rows }.beside(columns))
    }

    pub fn into_states(self) -> Result<Batch> {
        self.finish(|_| false)
    }

    pub fn into_output(self) -> Result<Batch> {
        self.finish(|call| !call.partial)
    }
}
