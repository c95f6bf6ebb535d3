//! The leader's work: planning merges and rewrites over the parts that it holds, and trimming the log.
//!
//! Two leaders at once would do no harm, since each entry is checked against the log that it follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use pando_storage::CompiledSchema;
use pando_types::Result;
use tokio::time::{Instant, timeout};

use super::agenda::REVIEW_PAUSE;
use super::queue::Way;
use super::{Activity, Inner, Table};
use crate::fold::{Change, MergeKind, PartRecord};
use crate::host::Host;
use crate::layout::STATE_MAGIC;
use crate::names::{PartId, PartName};
use crate::planner::{Candidate, Urgency, choose_merge};
use crate::sealed::seal;

/// Between rounds of planning, so that a stream of small inserts is merged many parts at a time.
const PLANNING_PAUSE: Duration = Duration::from_millis(250);
/// Background merges that are logged and not yet made here. More would only be planned on older knowledge.
const UNMADE_MERGES: usize = 16;
/// Parts named in one planning entry, which keeps it far below the coordinator's limit.
pub(super) const PARTS_PER_ENTRY: usize = 1000;
/// A merge that has failed this often is taken back, and its partition is left alone for a while.
const MERGE_TRIES: u32 = 3;
const FAILED_MERGE_PAUSE: Duration = Duration::from_secs(60);
/// Seconds between TTL merges of a part, unless `merge_with_ttl_timeout` says otherwise.
const TTL_MERGE_PAUSE: usize = 14_400;

#[derive(Default)]
pub(super) struct Plans {
    /// Each `OPTIMIZE` holds a clone, and no background merge takes the parts that it waits for.
    pub optimizing: Arc<()>,
    /// Partitions in which a merge has failed, and until when they are left alone.
    resting: BTreeMap<String, Instant>,
    merged_for_ttl: BTreeSet<PartId>,
    /// The position at which the length of the log is next worth asking for.
    next_trim: u64,
}

impl Table {
    pub(super) async fn lead(self: Arc<Self>) {
        loop {
            self.changed.until(|| self.look(|inner| self.leads(inner)).then_some(())).await;
            let changed = self.changed.next();
            if let Err(error) = self.plan_and_trim().await {
                self.pause_after(&error).await;
                continue;
            }
            // A user may be waiting for a mutation, so that cuts the pause short.
            let rewritable =
                |inner: &mut Inner| Ok((self.may_plan(inner) && !mutation_changes(inner).is_empty()).then_some(()));
            if timeout(PLANNING_PAUSE, self.wait_for(rewritable)).await.is_err() {
                let _ = timeout(REVIEW_PAUSE, changed).await;
            }
        }
    }

    pub(super) fn leads(&self, inner: &Inner) -> bool {
        inner.obstacle.is_none() && inner.leader.as_ref() == Some(&self.config.replica)
    }

    fn may_plan(&self, inner: &Inner) -> bool {
        self.leads(inner) && !inner.stopped.contains(&Activity::Merges)
    }

    async fn plan_and_trim(&self) -> Result<()> {
        self.append(None, |inner| Ok(Some(self.plan(inner)).filter(|changes| !changes.is_empty()))).await?;
        self.trim().await
    }

    fn plan(&self, inner: &mut Inner) -> Vec<Change> {
        if !self.may_plan(inner) {
            return Vec::new();
        }
        self.revise_agenda(inner);
        // Each of these may name parts that the next would too, so an entry takes only the first that has any.
        let mut changes = cancellations(inner);
        if changes.is_empty() {
            let empty =
                inner.active_on_agenda().filter(|root| inner.sound(root.id).is_some_and(|part| part.rows() == 0));
            let parts = Vec::from_iter(empty.take(PARTS_PER_ENTRY).map(|root| root.name.clone()));
            changes.extend((!parts.is_empty()).then_some(Change::Drop { parts, forget_inserts: false }));
        }
        if changes.is_empty() {
            let rewrites = mutation_changes(inner).into_iter();
            changes.extend(rewrites.map(|(source, to)| Change::Mutate { source, to, id: inner.new_part_id() }));
        }
        if changes.is_empty() && Arc::strong_count(&inner.plans.optimizing) == 1 {
            for sources in self.background_merges(inner) {
                let is_for_ttl = sources.len() == 1;
                changes.push(merge(inner, sources, MergeKind::default()));
                if let Some(Change::Merge { id, .. }) = changes.last().filter(|_| is_for_ttl) {
                    let Inner { plans, state, .. } = inner;
                    plans.merged_for_ttl.retain(|old| {
                        old.serial + UNMADE_MERGES as u64 > id.serial
                            || state.parts.values().any(|root| root.id == *old)
                    });
                    plans.merged_for_ttl.insert(*id);
                }
            }
        }
        changes
    }

    fn background_merges(&self, inner: &mut Inner) -> Vec<Vec<PartName>> {
        inner.plans.resting.retain(|_, until| *until > Instant::now());
        let (now, schema) = (self.host.now(), self.compiled(&inner.state.schema));
        let unmade = inner.active_on_agenda().filter(|root| root.recipe.is_some() && inner.sound(root.id).is_none());
        let room = UNMADE_MERGES.saturating_sub(unmade.count());
        let awake = inner.agenda.to_plan().filter(|partition| !inner.plans.resting.contains_key(*partition));
        let chosen = awake.filter_map(|partition| {
            let roots = Vec::from_iter(inner.state.partition(partition));
            let expired = || {
                roots
                    .iter()
                    .find(|root| schema.as_ref().is_ok_and(|schema| has_expired_rows(inner, schema, root, now)))
                    .map(|root| vec![root.name.clone()])
            };
            let best = || best_merge(inner, &roots, &self.host, Urgency::Background);
            (roots.len() > 1).then(best).flatten().or_else(expired)
        });
        let chosen: Vec<Vec<PartName>> = chosen.take(room).collect();
        // With room to spare, every partition was looked at. The chosen stay, in case their entry does not land.
        if chosen.len() < room {
            inner.agenda.unplanned = chosen.iter().map(|sources| sources[0].partition.clone()).collect();
        }
        chosen
    }

    async fn trim(&self) -> Result<()> {
        let tuning = self.host.config.tuning;
        if self.look(|inner| inner.state.position < inner.plans.next_trim) {
            return Ok(());
        }
        let mut length = self.layout.log_length().await?;
        if length >= 2 * tuning.log_entries {
            let state = self.look(|inner| inner.state.clone());
            let (incarnation, position) = (state.incarnation, state.position);
            let sealed = self.host.blocking(move || seal(STATE_MAGIC, &state)).await?;
            let keep_from = (position + 1).saturating_sub(tuning.log_entries);
            self.layout
                .trim(incarnation, position, &sealed, self.host.new_id(), keep_from, tuning.snapshot_piece_bytes)
                .await?;
            length = tuning.log_entries;
        }
        let mut inner = self.inner.lock();
        inner.plans.next_trim = inner.state.position + 2 * tuning.log_entries - length;
        Ok(())
    }
}

pub(super) fn candidate(inner: &Inner, root: &PartRecord, host: &Host) -> Option<Candidate> {
    let part = inner.sound(root.id).filter(|_| root.pending.is_empty())?;
    let memory = part.block_bytes() as f64 / host.config.tuning.merge_bytes as f64;
    Some(Candidate { bytes: part.bytes(), age: host.now().saturating_sub(root.created), memory })
}

fn best_merge(inner: &Inner, roots: &[&PartRecord], host: &Host, urgency: Urgency) -> Option<Vec<PartName>> {
    let candidates = Vec::from_iter(roots.iter().map(|root| candidate(inner, root, host)));
    choose_merge(&candidates, urgency).map(|chosen| roots[chosen].iter().map(|root| root.name.clone()).collect())
}

pub(super) fn merge(inner: &mut Inner, sources: Vec<PartName>, kind: MergeKind) -> Change {
    Change::Merge { into: PartName::merged(&sources), sources, id: inner.new_part_id(), kind }
}

/// The name of a part once its pending mutations are written, if it has any.
fn mutated_name(inner: &Inner, root: &PartRecord) -> Option<PartName> {
    let last = &inner.state.mutations[root.pending.last()?];
    Some(PartName { mutation: last.blocks[&root.name.partition], ..root.name.clone() })
}

pub(super) fn mutation_changes(inner: &Inner) -> Vec<(PartName, PartName)> {
    let held = inner.active_on_agenda().filter(|root| !root.pending.is_empty() && inner.sound(root.id).is_some());
    held.filter_map(|root| Some((root.name.clone(), mutated_name(inner, root)?))).take(PARTS_PER_ENTRY).collect()
}

fn has_expired_rows(inner: &Inner, schema: &CompiledSchema, root: &PartRecord, now: u32) -> bool {
    let Some(part) =
        inner.sound(root.id).filter(|_| root.pending.is_empty() && !inner.stopped.contains(&Activity::TtlMerges))
    else {
        return false;
    };
    let pause = schema.number_setting("merge_with_ttl_timeout").unwrap_or(TTL_MERGE_PAUSE);
    // Rows go on expiring after a TTL merge, and are let gather.
    let is_resting =
        inner.plans.merged_for_ttl.contains(&root.id) && (now.saturating_sub(root.created) as usize) < pause.max(1);
    !is_resting && part.next_expiry(schema).is_some_and(|expiry| expiry <= now.into())
}

fn cancellations(inner: &mut Inner) -> Vec<Change> {
    let hopeless = inner.active_on_agenda().filter(|root| {
        let is_merge = root.recipe.as_ref().is_some_and(|recipe| recipe.merge.is_some());
        let failure = inner.queue.failures.get(&(root.id, Way::Make));
        is_merge && root.holders.is_empty() && failure.is_some_and(|failure| failure.tries >= MERGE_TRIES)
    });
    let names = Vec::from_iter(hopeless.map(|root| root.name.clone()));
    inner.plans.resting.extend(names.iter().map(|name| (name.partition.clone(), Instant::now() + FAILED_MERGE_PAUSE)));
    names.into_iter().map(|name| Change::Cancel { name }).collect()
}
