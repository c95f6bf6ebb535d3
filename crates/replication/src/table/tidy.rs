//! Telling the log what this disk holds, and clearing the disk of what is past.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use pando_types::Result;
use tokio::time::{Instant, timeout};

use super::read::{Tolerance, resolve_roots};
use super::{Inner, Standing, Table};
use crate::attempts::Fate;
use crate::fold::{Change, PartRecord};
use crate::names::{Id, PartId};
use crate::ranges::Ranges;

/// Reports gather for this long, and meanwhile answers ride on any other entry. It bounds how long an answer goes unnoted.
const GATHERING: Duration = Duration::from_millis(250);

/// A busy table's state, with its window of inserts, is about a megabyte. The larger it is, the less often it is saved.
const SAVED_BYTES_PER_SECOND: f64 = 200e3;

/// What becomes of a part that this disk has no use for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disposal {
    Delete,
    /// The log cannot vouch that its rows are elsewhere or unwanted.
    Detach,
}

impl Table {
    pub(super) async fn tidy(self: Arc<Self>) {
        // A table that is being created should not share the disk with the saving of its first entries.
        let mut next_save = Instant::now() + GATHERING;
        loop {
            // Only after joining is the state known to include every writer whose parts are here.
            self.changed.until(|| self.look(|inner| inner.joined).then_some(())).await;
            let (changed, answered) = (self.changed.next(), self.host.attempts.news.next());
            match self.tidy_once(&mut next_save).await {
                Err(error) => self.pause_after(&error).await,
                Ok(false) => {}
                Ok(true) => {
                    let awaits_answers = self.look(|inner| inner.state.ledger.open_attempts().next().is_some());
                    tokio::select! {
                        biased;
                        () = changed => {}
                        () = answered, if awaits_answers => {}
                    }
                }
            }
            if timeout(GATHERING, self.report_now.notified()).await.is_ok() {
                next_save = Instant::now();
            }
        }
    }

    /// Returns whether all is done; it is not while queries still read parts that are past.
    async fn tidy_once(self: &Arc<Self>, next_save: &mut Instant) -> Result<bool> {
        // Strays go first: once the new state is saved, nothing else says that they are not simply past.
        let strays = self.look(|inner| self.unwanted(inner)).into_iter().filter(|(_, how)| *how == Disposal::Detach);
        self.dispose(strays.collect()).await?;
        let reported = if self.look(|inner| inner.obstacle.is_none()) { self.report().await } else { Ok(()) };

        if Instant::now() < *next_save {
            return reported.map(|()| false);
        }
        // The saved state must never list a part that is gone, or a lost log could not be restored from it.
        let unwanted = self.look(|inner| self.unwanted(inner));
        let written = self.save_state().await?;
        *next_save = Instant::now() + Duration::from_secs_f64(written as f64 / SAVED_BYTES_PER_SECOND);
        let all_gone = self.dispose(unwanted).await?;
        reported.map(|()| all_gone)
    }

    /// Which of the table's inserts are known here to have been answered.
    pub(super) fn answers(&self, inner: &Inner) -> Vec<Change> {
        let mut answered = BTreeMap::<Id, Ranges>::new();
        for attempt in
            inner.state.ledger.open_attempts().filter(|attempt| self.host.attempts.fate(*attempt) == Fate::Answered)
        {
            answered.entry(attempt.initiator).or_default().insert(attempt.serial);
        }
        answered.into_iter().map(|(initiator, serials)| Change::Answered { initiator, serials }).collect()
    }

    /// All that the log should be told, if there is anything. An empty list still asks for an entry, for its progress.
    pub(super) fn reports(&self, inner: &Inner) -> Option<Vec<Change>> {
        let (mut gained, mut lost, mut listed) = (Vec::new(), Vec::new(), BTreeSet::new());
        for record in inner.roots_on_agenda().flat_map(|root| root.tree_for(self.disk)) {
            listed.insert(record.id);
            match (inner.local.contains_key(&record.id), record.holders.contains(&self.disk)) {
                (true, false) => gained.push(record.id),
                (false, true) => lost.push(record.id),
                _ => {}
            }
        }
        let mut reports = self.answers(inner);
        reports.extend((!gained.is_empty()).then_some(Change::Holds { parts: gained }));
        reports.extend((!lost.is_empty()).then_some(Change::Lacks { parts: lost }));

        let is_abandoned = |id: &PartId| {
            let dropped =
                id.writer == self.writer && !inner.progress.staged.contains(id.serial) && !listed.contains(id);
            dropped && inner.state.may_be_added(*id) == Some(true)
        };
        (!reports.is_empty() || inner.local_on_agenda().any(|(id, _)| is_abandoned(id))).then_some(reports)
    }

    pub(super) fn unwanted(&self, inner: &Inner) -> BTreeMap<PartId, Disposal> {
        let wanted = BTreeSet::from_iter(
            inner.roots_on_agenda().flat_map(|root| root.tree_for(self.disk)).map(|record: &PartRecord| record.id),
        );
        let others = inner.local_on_agenda().filter(|(id, _)| !wanted.contains(id));
        let mut is_here = BTreeMap::new();
        let disposals = others.filter_map(|(id, local)| {
            let partition = local.part.partition_id();
            let look = || resolve_roots(inner, inner.state.partition(partition), Tolerance::Damaged).is_some();
            let mut partition_is_here = || *is_here.entry(partition).or_insert_with(look);
            let disposal = match (local.standing, inner.state.may_be_added(*id)) {
                (Standing::Stray, _) => Disposal::Detach,
                (_, Some(true)) => return None,
                (Standing::MaybeLast, _) => Disposal::Detach,
                (_, None) if local.name.is_none() => Disposal::Detach,
                (Standing::Uncounted, _) if !partition_is_here() => return None,
                // Only a replica that was dropped, and has come back, has counted copies of parts that were given up.
                _ if inner.state.lost.iter().any(|(lost, _)| lost == id) => Disposal::Detach,
                _ => Disposal::Delete,
            };
            Some((*id, disposal))
        });
        disposals.collect()
    }
}
