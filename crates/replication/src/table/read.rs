//! Reading: first catch up with all that was acknowledged, then pin the parts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{select_ok, try_join_all};
use pando_storage::{Part, Snapshot, SnapshotPart};
use pando_types::{Result, error, fail};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Inner, Peer, Table};
use crate::exchange::Ask;
use crate::fold::PartRecord;
use crate::names::{PartId, PartName};

/// How long the peers get before the coordinator is asked too.
const PEER_HEAD_START: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Everything that was acknowledged, or an error.
    Current,
    /// The same if it can be had, and otherwise what is on this disk.
    StaleIfNeedBe,
}

/// Lets all the reads that are waiting share one round of catching up.
#[derive(Default)]
pub(super) struct Barrier {
    started: AtomicU64,
    /// The number and outcome of the last round to finish. Held during a round.
    finished: tokio::sync::Mutex<Option<(u64, Result<()>)>>,
}

/// A part on this disk, with the mutations that a reader must apply to it.
#[derive(Clone)]
pub(super) struct Pinned {
    pub id: PartId,
    pub name: PartName,
    pub part: Arc<Part>,
    pub pending: Vec<u64>,
}

/// What to do about a part that is not here, or is damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tolerance {
    None,
    /// Use it; only reads of its damaged blocks will fail.
    Damaged,
    /// Use what there is of it.
    Missing,
}

impl Table {
    /// The table's rows for one query. The parts stay on disk for as long as the snapshot lives.
    pub async fn snapshot(self: &Arc<Self>, freshness: Freshness) -> Result<Snapshot> {
        let current = async {
            self.catch_up().await?;
            let shared = self.look(|inner| inner.snapshot.clone()).filter(|_| !self.is_closed());
            // A reader that finds damage marks the part, and tells nobody.
            if let Some(shared) = shared.filter(|it| !it.parts().iter().any(|pinned| pinned.part.is_damaged())) {
                return Ok(shared);
            }
            let share = |inner: &mut Inner, parts| {
                self.snapshot_of(inner, parts).inspect(|snapshot| inner.snapshot = Some(snapshot.clone()))
            };
            self.pin(|_| true, share).await?
        };
        match current.await {
            Err(_) if freshness == Freshness::StaleIfNeedBe => self.look(|inner| {
                self.snapshot_of(inner, resolve(inner, |_| true, Tolerance::Missing).unwrap_or_default())
            }),
            other => other,
        }
    }

    pub(super) fn snapshot_of(&self, inner: &Inner, parts: Vec<Pinned>) -> Result<Snapshot> {
        let parts = parts.into_iter().map(|Pinned { name, part, pending, .. }| SnapshotPart {
            part,
            mutations: inner.state.steps(&pending, &name.partition),
            name: name.to_string(),
        });
        Ok(Snapshot::new(self.compiled(&inner.state.schema)?, parts.collect()))
    }

    /// Reads every entry that was acknowledged, or seen by a query, before this call.
    pub async fn catch_up(&self) -> Result<()> {
        if self.look(|inner| inner.joined && inner.state.members.len() == 1 && !self.config.replicated) {
            return Ok(());
        }
        // Only a round that starts after this point will do.
        let earlier = self.barrier.started.load(Ordering::SeqCst);
        let mut finished = self.barrier.finished.lock().await;
        if let Some((_, outcome)) = finished.as_ref().filter(|(round, _)| *round > earlier) {
            return outcome.clone();
        }
        let round = self.barrier.started.fetch_add(1, Ordering::SeqCst) + 1;
        let outcome = self.catch_up_now().await;
        *finished = Some((round, outcome.clone()));
        outcome
    }

    async fn catch_up_now(&self) -> Result<()> {
        let (peers, peers_failed) = (self.look(|inner| self.peers(inner)), Notify::new());
        let by_peers = self.catch_up_with(&peers).inspect(|_| peers_failed.notify_one());
        let by_coordinator = async {
            let head_start = if peers.iter().all(|peer| peer.live) { PEER_HEAD_START } else { Duration::ZERO };
            let _ = timeout(head_start, peers_failed.notified()).await;
            self.pull_all().await
        };
        select_ok([by_peers.boxed(), by_coordinator.boxed()]).await.map(drop).map_err(|cause| {
            let name = &self.config.name;
            error!(
                ALL_REPLICAS_ARE_STALE,
                "This replica cannot tell whether it has all of {name}: {}. \
                 Set fallback_to_stale_replicas_for_distributed_queries=1 to read what it has",
                cause.message
            )
        })
    }

    /// Whoever acknowledged an entry has applied it, so the furthest member has them all.
    async fn catch_up_with(&self, peers: &[Peer]) -> Result<()> {
        let (joined, position) = self.look(|inner| (inner.joined, inner.state.position));
        if !joined {
            fail!(TABLE_IS_READ_ONLY, "it has restarted and has not reached its log yet")
        }
        let replies =
            try_join_all(peers.iter().map(|peer| self.ask::<(u64, Vec<Arc<str>>)>(peer, Ask::Position))).await?;
        let (furthest, entries) =
            replies.into_iter().max_by_key(|(position, _)| *position).unwrap_or((position, Vec::new()));
        for (position, text) in (furthest + 1 - entries.len() as u64..).zip(entries) {
            self.absorb(position, text)?;
        }
        self.reach(furthest).await?;
        let asked = |now: &Peer| {
            peers.iter().any(|peer| (peer.to.disk, peer.to.incarnation) == (now.to.disk, now.to.incarnation))
        };
        if !self.look(|inner| self.peers(inner).iter().all(asked)) {
            fail!(NO_ACTIVE_REPLICAS, "a replica has joined that it has not heard from")
        }
        Ok(())
    }

    /// Waits until the chosen parts can be read from this disk, getting what is missing, and hands them to `take`
    /// together with the state that they belong to.
    pub(super) async fn pin<T>(
        self: &Arc<Self>,
        chosen: impl Fn(&PartName) -> bool + Send,
        mut take: impl FnMut(&mut Inner, Vec<Pinned>) -> T + Send,
    ) -> Result<T> {
        let since = self.look(|inner| inner.queue.failures_so_far());
        self.wait_for(move |inner| {
            let parts = match resolve(inner, &chosen, Tolerance::None) {
                Some(parts) => parts,
                None => {
                    let unreadable = |root: &PartRecord| {
                        chosen(&root.name) && !find(inner, root, &[], Tolerance::None, &mut Vec::new())
                    };
                    let roots = Vec::from_iter(
                        inner.state.parts.values().filter(|root| unreadable(root)).map(|root| root.name.clone()),
                    );
                    match self.demand(inner, &roots, since) {
                        Ok(()) => return Ok(None),
                        Err(error) => resolve(inner, &chosen, Tolerance::Damaged).ok_or(error)?,
                    }
                }
            };
            Ok(Some(take(inner, parts)))
        })
        .await
    }
}

/// The local parts that hold the rows of the chosen ones, if they are all here.
pub(super) fn resolve(inner: &Inner, chosen: impl Fn(&PartName) -> bool, tolerance: Tolerance) -> Option<Vec<Pinned>> {
    resolve_roots(inner, inner.state.parts.values().filter(|root| chosen(&root.name)), tolerance)
}

pub(super) fn resolve_roots<'a>(
    inner: &Inner,
    mut roots: impl Iterator<Item = &'a PartRecord>,
    tolerance: Tolerance,
) -> Option<Vec<Pinned>> {
    let mut found = Vec::new();
    roots.all(|root| find(inner, root, &[], tolerance, &mut found)).then_some(found)
}

/// `later` is the mutations that are pending above `record` in its tree.
fn find(inner: &Inner, record: &PartRecord, later: &[u64], tolerance: Tolerance, found: &mut Vec<Pinned>) -> bool {
    let pending = [&record.pending, later].concat();
    if let Some(local) =
        inner.local.get(&record.id).filter(|local| tolerance != Tolerance::None || !local.part.is_damaged())
    {
        found.push(Pinned { id: record.id, name: record.name.clone(), part: local.part.clone(), pending });
        return true;
    }
    let stand_in = record.recipe.as_ref().is_some_and(|recipe| recipe.sources_can_stand_in(!pending.is_empty()));
    (stand_in || tolerance == Tolerance::Missing)
        && record.sources.iter().all(|source| find(inner, source, &pending, tolerance, found))
}
