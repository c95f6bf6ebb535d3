//! Changes of schema, and mutations.
//!
//! The replica that gets the statement tries whatever can fail on every row that it will apply to, and logs it only if
//! no untried rows have come since. So a mutation in the log is one that succeeds, and a failed one leaves no trace.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pando_storage::{CompiledSchema, TableSchema};
use pando_types::{ErrorKind, Result, fail};

use super::log::append_in_turn;
use super::read::{Tolerance, resolve};
use super::{Inner, Table};
use crate::exchange::Ask;
use crate::fold::{Change, MutationRecord, PartRecord, Step};
use crate::names::{PartId, PartName};

/// What one `ALTER` or `DELETE` statement does, all at once or not at all.
#[derive(Default)]
pub struct Alteration {
    /// The new schema, if it changes.
    pub schema: Option<TableSchema>,
    /// Changes to the rows that exist. A change of a column's type needs one.
    pub steps: Vec<Step>,
    /// The commands, as `system.mutations` shows them.
    pub commands: String,
}

/// Parts that have passed the trial, each with the mutations that came before it.
type Tried = BTreeSet<(PartId, Vec<u64>)>;

impl Table {
    /// Carries out what `plan` makes of the current schema, calling it again if that changes meanwhile. Returns the
    /// number of the mutation, if there is one. Its effect is then visible through every replica.
    ///
    /// `ddl` names the cluster statement, if this is one. A table carries each out once, however many replicas ask.
    pub async fn alter(
        self: &Arc<Self>,
        ddl: Option<&str>,
        plan: impl Fn(&TableSchema) -> Result<Alteration> + Send + Sync,
    ) -> Result<Option<u64>> {
        self.writable().await?;
        let mut has_caught_up = false;
        loop {
            let (schema, version) = self.look(|inner| (inner.state.schema.clone(), inner.state.schema_version));
            if self.has_run(ddl) {
                return Ok(None);
            }
            let expressions = &self.host.config.expressions;
            let alteration = plan(&schema).and_then(|alteration| {
                let compile = |schema: &TableSchema| CompiledSchema::new(schema.clone(), expressions.clone()).map(drop);
                alteration.schema.iter().try_for_each(compile).map(|()| alteration)
            });
            // A new schema alone is logged only if the old one still stands. Anything else needs a current state.
            let is_only_schema = alteration.as_ref().is_ok_and(|it| it.schema.is_some() && it.steps.is_empty());
            if !is_only_schema && !std::mem::replace(&mut has_caught_up, true) {
                self.catch_up().await?;
                if self.has_run(ddl) || !Arc::ptr_eq(&schema, &self.schema()) {
                    continue;
                }
            }
            let alteration = alteration?;
            match self.try_and_log(ddl, &alteration, version).await {
                Ok(Some(number)) => {
                    if alteration.schema.is_some() {
                        self.bring_peers_along().await;
                    }
                    return Ok(number);
                }
                Err(error)
                    if error.kind() != ErrorKind::Invalid
                        || self.look(|inner| inner.state.schema_version == version) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
    }

    /// Returns `None` if the schema is no longer at `version`.
    async fn try_and_log(
        self: &Arc<Self>,
        ddl: Option<&str>,
        alteration: &Alteration,
        version: u64,
    ) -> Result<Option<Option<u64>>> {
        let Alteration { schema, steps, commands } = alteration;
        let expressions = &self.host.config.expressions;
        let mut risky = Vec::new();
        for step in steps {
            risky.extend(step.mutation.check(expressions)?.then_some(step));
        }
        let at_risk = |name: &PartName| risky.iter().any(|step| step.is_for(&name.partition));
        let mut tried = Tried::new();
        self.try_on_new_parts(steps, &at_risk, version, &mut tried).await?;
        // This replica's inserts wait while the few parts that came meanwhile are tried, or there would always be more.
        let _turn = self.appending.lock().await;
        while self.look(|inner| inner.state.schema_version) == version {
            self.try_on_new_parts(steps, &at_risk, version, &mut tried).await?;
            let mut number = None;
            let draft = |_, inner: &mut Inner| {
                let all_tried = resolve(inner, at_risk, Tolerance::Damaged)
                    .is_some_and(|parts| parts.into_iter().all(|part| tried.contains(&(part.id, part.pending))));
                let unfolded =
                    inner.state.parts.values().any(|root| at_risk(&root.name) && is_yet_to_be_folded(inner, root));
                if inner.state.schema_version != version || !all_tried || unfolded {
                    return Ok(None);
                }
                let mut changes = Vec::from_iter(schema.clone().map(|schema| Change::Schema(Arc::new(schema))));
                if !steps.is_empty() {
                    let (state, mut blocks) = (&inner.state, inner.state.blocks.clone());
                    let partitions = BTreeSet::from_iter(state.parts.keys().map(|name| &name.partition));
                    let changed =
                        partitions.into_iter().filter(|partition| steps.iter().any(|step| step.is_for(partition)));
                    let mut block_in = |partition: &str| {
                        if self.config.replicated { blocks.take(partition) } else { blocks.next(partition) }
                    };
                    number = Some(state.next_mutation);
                    changes.push(Change::Mutation(MutationRecord {
                        number: state.next_mutation,
                        id: if self.config.replicated {
                            format!("{:010}", state.next_mutation)
                        } else {
                            format!("mutation_{}.txt", state.blocks.next(""))
                        },
                        replica: self.config.replica.clone(),
                        created: self.host.now(),
                        commands: commands.clone(),
                        steps: steps.clone(),
                        blocks: changed.map(|partition| (partition.clone(), block_in(partition))).collect(),
                        alters_schema: schema.is_some(),
                        killed: false,
                    }));
                }
                Ok(Some(changes))
            };
            if append_in_turn(&[self], ddl, draft).await? {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    async fn try_on_new_parts(
        self: &Arc<Self>,
        steps: &[Step],
        at_risk: &(impl Fn(&PartName) -> bool + Sync),
        version: u64,
        tried: &mut Tried,
    ) -> Result<()> {
        self.obtain(|inner, root| at_risk(&root.name) && is_yet_to_be_folded(inner, root)).await?;
        let trials = self.pin(at_risk, |inner, parts| {
            let untried = parts
                .into_iter()
                .filter(|part| inner.state.schema_version == version && tried.insert((part.id, part.pending.clone())));
            Vec::from_iter(untried.map(|pinned| {
                let partition = &pinned.name.partition;
                let new = steps.iter().filter(|step| step.is_for(partition)).map(|step| step.mutation.clone());
                (pinned.part, inner.state.steps(&pinned.pending, partition).into_iter().chain(new).collect())
            }))
        });
        let trials = stream::iter(trials.await?).map(Ok);
        trials
            .try_for_each_concurrent(self.host.config.environment.cores(), |(part, steps)| {
                self.try_mutations(part, steps)
            })
            .await
    }

    /// Waits until a mutation is written into the parts on this disk, and with `everywhere` on every live replica's.
    pub async fn finish_mutation(self: &Arc<Self>, number: u64, everywhere: bool) -> Result<()> {
        self.finish_mutation_here(number).await?;
        let elsewhere = if everywhere { self.ask_live_peers(|| Ask::FinishMutation(number)).await } else { Vec::new() };
        elsewhere
            .into_iter()
            .filter(|outcome| !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable))
            .collect()
    }

    pub(super) async fn finish_mutation_here(&self, number: u64) -> Result<()> {
        let since = self.look(|inner| inner.queue.failures_so_far());
        self.wait_for(|inner| {
            let Some(mutation) = inner.state.mutations.get(&number) else { return Ok(Some(())) };
            if mutation.killed {
                fail!(UNFINISHED, "Mutation {number:010} was killed")
            }
            let to_do = parts_to_do(inner, mutation);
            let failure = to_do
                .iter()
                .filter_map(|(id, _)| inner.queue.last_failure(*id))
                .find(|failure| failure.error.kind() != ErrorKind::Unavailable);
            if let Some(failure) = failure.filter(|_| inner.queue.failures_so_far() > since) {
                fail!(
                    UNFINISHED,
                    "Mutation {number:010} is in effect, but a part is not rewritten yet: {}",
                    failure.error.message
                )
            }
            Ok(to_do.is_empty().then_some(()))
        })
        .await
    }

    /// `KILL MUTATION`: parts whose rewriting is not yet logged keep their old rows.
    pub async fn kill_mutation(&self, number: u64) -> Result<()> {
        self.prepare_to_write().await?;
        let draft = |inner: &mut Inner| match inner.state.mutations.get(&number) {
            Some(mutation) if mutation.alters_schema => {
                fail!(BAD_ARGUMENTS, "Mutation {number:010} converts a column to its new type, and cannot be killed")
            }
            found => Ok(found.filter(|mutation| !mutation.killed).map(|_| vec![Change::Kill { number }])),
        };
        self.append(None, draft).await.map(drop)
    }
}

/// Whether a merge that changes its rows is logged and not yet made here. A trial on its sources would prove nothing.
fn is_yet_to_be_folded(inner: &Inner, record: &PartRecord) -> bool {
    let folds = record.recipe.as_ref().is_some_and(|recipe| !recipe.sources_can_stand_in(true));
    !inner.local.contains_key(&record.id)
        && (folds || record.sources.iter().any(|source| is_yet_to_be_folded(inner, source)))
}

/// The parts that keep a mutation from being done on this disk: those not yet rewritten here, and old bytes that linger.
pub(super) fn parts_to_do(inner: &Inner, mutation: &MutationRecord) -> BTreeSet<(PartId, PartName)> {
    let is_older = |name: &PartName| mutation.blocks.get(&name.partition).is_some_and(|block| name.first < *block);
    let is_unwritten = |name: &PartName| is_older(name) && name.mutation < mutation.blocks[&name.partition];
    let detached = inner.state.detached_ids();
    let local = inner.local.iter().filter_map(|(id, local)| Some((*id, local.name.as_ref()?)));
    let local = local.chain(inner.leaving.iter().map(|(id, name)| (*id, name)));
    let lingering = local.filter(|(id, name)| is_unwritten(name) && !detached.contains(id));
    let awaited = inner.state.parts.values().filter(|root| {
        let carries_it = root.tree().any(|record| record.pending.contains(&mutation.number));
        root.pending.contains(&mutation.number) || (carries_it && !inner.local.contains_key(&root.id))
    });
    let awaited = BTreeSet::from_iter(awaited.map(|root| (root.id, root.name.clone())));
    if awaited.is_empty() { lingering.map(|(id, name)| (id, name.clone())).collect() } else { awaited }
}
