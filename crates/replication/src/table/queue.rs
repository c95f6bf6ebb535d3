//! A replica's queue: what the state lists and the disk lacks.
//!
//! It is worked out afresh from those two at every change, so there is nothing to store, and nothing to get out of step
//! after a crash. A part is made from its sources when they are all here, and otherwise fetched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pando_types::{Error, ErrorKind, Result, error, fail};
use tokio::time::{Instant, timeout_at};

use super::{Activity, Inner, Table};
use crate::fold::PartRecord;
use crate::names::{PartId, PartName};

/// The pause before a failed job is tried again doubles from the first to the second.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Way {
    Make,
    Fetch,
}

#[derive(Default)]
pub(super) struct Queue {
    pub running: BTreeMap<PartId, (Way, Instant)>,
    pub failures: BTreeMap<(PartId, Way), Failure>,
    failed: u64,
}

pub(super) struct Failure {
    pub error: Error,
    pub tries: u32,
    pub time: u32,
    /// Which of the queue's failures it was, so that a waiting user can insist on a try of their own.
    ordinal: u64,
    retry_at: Instant,
}

impl Queue {
    pub fn failures_so_far(&self) -> u64 {
        self.failed
    }

    pub fn last_failure(&self, id: PartId) -> Option<&Failure> {
        [Way::Make, Way::Fetch]
            .iter()
            .filter_map(|way| self.failures.get(&(id, *way)))
            .max_by_key(|failure| failure.ordinal)
    }
}

/// Decides what to start. `rules_out` says whether an earlier failure still stands.
struct Survey<'a, F> {
    table: &'a Table,
    inner: &'a Inner,
    rules_out: F,
    jobs: Vec<(PartRecord, Way)>,
}

impl<F: Fn(&Failure) -> bool> Survey<'_, F> {
    fn obstacle(&self, id: PartId, way: Way) -> Option<&Error> {
        self.inner
            .queue
            .failures
            .get(&(id, way))
            .filter(|failure| (self.rules_out)(failure))
            .map(|failure| &failure.error)
    }

    fn can_make_alone(&self, record: &PartRecord) -> bool {
        let at_hand = |source: &PartRecord| self.inner.sound(source.id).is_some() || self.can_make_alone(source);
        record.recipe.is_some() && self.obstacle(record.id, Way::Make).is_none() && record.sources.iter().all(at_hand)
    }

    /// Adds the next jobs on the way to `record`, or says why there is no way.
    fn visit(&mut self, record: &PartRecord) -> Result<()> {
        if self.inner.sound(record.id).is_some() || self.inner.queue.running.contains_key(&record.id) {
            return Ok(());
        }
        let (cannot_make, cannot_fetch) = (self.obstacle(record.id, Way::Make), self.obstacle(record.id, Way::Fetch));
        let elsewhere = record.holders.iter().any(|disk| *disk != self.table.disk);
        if elsewhere && cannot_fetch.is_none() && !self.can_make_alone(record) {
            self.jobs.push((record.clone(), Way::Fetch));
        } else if record.recipe.is_none() || cannot_make.is_some() {
            let nowhere = || {
                error!(
                    NO_REPLICA_HAS_PART,
                    "No replica has a sound copy of part {} of {}", record.name, self.table.config.name
                )
            };
            return Err(cannot_make.or(cannot_fetch).cloned().unwrap_or_else(nowhere));
        } else if record.sources.iter().all(|source| self.inner.sound(source.id).is_some()) {
            self.jobs.push((record.clone(), Way::Make));
        } else {
            // Every source is visited, so that one which is out of reach does not keep the others from being copied.
            return Vec::from_iter(record.sources.iter().map(|source| self.visit(source))).into_iter().collect();
        }
        Ok(())
    }
}

impl Table {
    pub(super) async fn work(self: Arc<Self>) {
        loop {
            let changed = self.changed.next();
            let retry_at = self.start_due_jobs();
            self.let_changes_gather().await;
            match retry_at {
                Some(retry_at) => drop(timeout_at(retry_at, changed).await),
                None => changed.await,
            }
        }
    }

    /// Returns when the next failed job is due again.
    fn start_due_jobs(self: &Arc<Self>) -> Option<Instant> {
        let (mut inner, now) = (self.inner.lock(), Instant::now());
        if !inner.joined {
            return None;
        }
        self.revise_agenda(&mut inner);
        let rules_out = |failure: &Failure| failure.retry_at > now;
        let mut survey = Survey { table: self, inner: &inner, rules_out, jobs: Vec::new() };
        // A part that is out of reach stays in the queue, with its reason.
        inner.roots_on_agenda().for_each(|root| drop(survey.visit(root)));
        for (record, way) in survey.jobs {
            if !inner.stopped.contains(if way == Way::Make { &Activity::Merges } else { &Activity::Fetches }) {
                self.start_job(&mut inner, record, way);
            }
        }
        if !inner.queue.failures.is_empty() {
            let listed =
                BTreeSet::from_iter(inner.roots_on_agenda().flat_map(PartRecord::tree).map(|record| record.id));
            inner.queue.failures.retain(|(id, _), _| listed.contains(id));
        }
        inner.queue.failures.values().map(|failure| failure.retry_at).filter(|retry_at| *retry_at > now).min()
    }

    /// Starts what these parts need, for a user who has waited since the queue's failure number `since`. Fails if one
    /// of them has no way left.
    pub(super) fn demand(self: &Arc<Self>, inner: &mut Inner, roots: &[PartName], since: u64) -> Result<()> {
        roots.iter().for_each(|name| inner.agenda.add(&name.partition));
        let rules_out = |failure: &Failure| failure.ordinal > since;
        let mut survey = Survey { table: self, inner, rules_out, jobs: Vec::new() };
        roots.iter().try_for_each(|name| survey.visit(&inner.state.parts[name]))?;
        for (record, way) in survey.jobs {
            if way == Way::Fetch && inner.stopped.contains(&Activity::Fetches) {
                fail!(
                    NO_REPLICA_HAS_PART,
                    "This replica lacks part {} of {}, and its fetches are stopped",
                    record.name,
                    self.config.name
                )
            }
            self.start_job(inner, record, way);
        }
        Ok(())
    }

    /// Waits until the active parts that are `chosen` are themselves on this disk, not only their sources.
    pub(super) async fn obtain(self: &Arc<Self>, chosen: impl Fn(&Inner, &PartRecord) -> bool + Send) -> Result<()> {
        let since = self.look(|inner| inner.queue.failed);
        self.wait_for(move |inner| {
            let missing =
                inner.state.parts.values().filter(|root| chosen(inner, root) && inner.sound(root.id).is_none());
            let missing = Vec::from_iter(missing.map(|root| root.name.clone()));
            self.demand(inner, &missing, since).map(|()| missing.is_empty().then_some(()))
        })
        .await
    }

    /// `SYSTEM SYNC REPLICA`: waits until this disk has all that the log lists now.
    pub async fn synchronize(self: &Arc<Self>) -> Result<()> {
        self.catch_up().await?;
        let listed = self.look(|inner| inner.state.blocks.clone());
        self.obtain(|_, root| root.name.first < listed.next(&root.name.partition)).await
    }

    fn start_job(self: &Arc<Self>, inner: &mut Inner, record: PartRecord, way: Way) {
        inner.queue.running.insert(record.id, (way, Instant::now()));
        let (table, id, name) = (self.clone(), record.id, record.name.clone());
        self.spawn(async move {
            let outcome = table.run_job(record, way).await;
            table.update(|inner| {
                let queue = &mut inner.queue;
                queue.running.remove(&id);
                let Err(error) = outcome else { return queue.failures.retain(|(failed, _), _| *failed != id) };
                let tries = queue.failures.get(&(id, way)).map_or(0, |failure| failure.tries);
                if tries == 0 && error.kind() != ErrorKind::Unavailable {
                    tracing::warn!("{}: cannot get part {name}: {}", table.config.name, error.message);
                }
                queue.failed += 1;
                let retry_at = Instant::now() + LONGEST_BACKOFF.min(FIRST_BACKOFF * 2u32.pow(tries.min(16)));
                let failure =
                    Failure { error, tries: tries + 1, time: table.host.now(), ordinal: queue.failed, retry_at };
                queue.failures.insert((id, way), failure);
            });
        });
    }

    async fn run_job(self: &Arc<Self>, record: PartRecord, way: Way) -> Result<()> {
        // While a job waits for its slot, its part may be replaced or dropped. Then it has nothing to do.
        if way == Way::Fetch {
            let _slot = self.host.fetches.acquire().await;
            if self.look(|inner| inner.state.current(&record).is_some()) {
                let (fetched, counters) =
                    (self.fetch(record.id, &record.name, &record.holders).await, self.host.counters());
                if fetched.is_ok() { &counters.fetches } else { &counters.failed_fetches }.fetch_add(1, Relaxed);
                fetched?;
                // Until the log hears of it, a second copy does not count.
                self.report_now.notify_one();
            }
            return Ok(());
        }
        let sources = |inner: &Inner| {
            Option::<Vec<_>>::from_iter(record.sources.iter().map(|source| inner.sound(source.id).cloned()))
        };
        let bytes: u64 = self.look(sources).iter().flatten().map(|part| part.uncompressed_bytes()).sum();
        let _large =
            if bytes >= self.host.large_merge_bytes { Some(self.host.large_merges.acquire().await) } else { None };
        let _slot = self.host.merges.acquire().await;
        let inputs = self.look(|inner| {
            let current = inner.state.current(&record)?;
            current.recipe.as_ref()?;
            Some((sources(inner)?, inner.state.steps(&current.sources[0].pending, &record.name.partition)))
        });
        let Some((sources, steps)) = inputs else { return Ok(()) };
        let promised =
            record.recipe.as_ref().is_some_and(|recipe| recipe.merge.as_ref().is_none_or(|kind| kind.requested));
        let is_merge = record.recipe.as_ref().is_some_and(|recipe| recipe.merge.is_some());
        let (counters, rows) = (self.host.counters(), sources.iter().map(|part| part.rows()).sum());
        self.make(record, sources, steps).await?;
        if is_merge { &counters.merges } else { &counters.mutated_parts }.fetch_add(1, Relaxed);
        counters.merged_rows.fetch_add(if is_merge { rows } else { 0 }, Relaxed);
        if promised {
            self.report_now.notify_one();
        }
        Ok(())
    }
}
