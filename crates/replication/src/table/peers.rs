//! Calls to the other replicas, and the answers to theirs.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};
use pando_storage::Part;
use pando_types::{ErrorCode, Result, error, fail};
use serde::de::DeserializeOwned;
use tokio::time::{Duration, Instant, timeout, timeout_at};

use super::{Inner, Table};
use crate::exchange::{Addressee, Ask, Frames, Request, success};
use crate::names::{Id, PartId, PartName};

/// Once one peer has a part, how much longer the others are waited for. They can fetch it later.
const STRAGGLER_PATIENCE: Duration = Duration::from_millis(500);
/// A peer without a session may be up all the same, so it is tried too, but only for this long.
const DEAD_PEER_PATIENCE: Duration = Duration::from_millis(50);
/// A peer that cannot read the log in this time is cut off from it, and is not waited for.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Peer {
    pub to: Addressee,
    pub address: String,
    /// It has a session with the coordinator, as far as is known here.
    pub live: bool,
}

impl Table {
    /// The other members, live ones first.
    pub(super) fn peers(&self, inner: &Inner) -> Vec<Peer> {
        let others = inner.state.members.iter().filter(|(name, _)| **name != self.config.replica);
        let mut peers = Vec::from_iter(others.map(|(name, member)| Peer {
            to: Addressee {
                path: self.config.path.clone(),
                replica: name.clone(),
                incarnation: inner.state.incarnation,
                disk: member.disk,
            },
            address: member.address.clone(),
            live: inner.active.contains(name),
        }));
        peers.sort_by_key(|peer| !peer.live);
        peers
    }

    fn request(&self, peer: &Peer, ask: Ask) -> Request {
        Request::Table { to: peer.to.clone(), position: self.position(), ask }
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, peer: &Peer, ask: Ask) -> Result<T> {
        self.host.call(&peer.address, self.request(peer, ask), stream::empty().boxed()).await
    }

    /// Copies a staged part to `peers`, and returns the disks that have it synced. A live peer is passed over only when
    /// it fails or stops making progress.
    pub(super) async fn push(&self, id: PartId, part: &Arc<Part>, peers: &[Peer]) -> BTreeSet<Id> {
        let mut pushes = FuturesUnordered::from_iter(peers.iter().map(|peer| async move {
            let pushed = self.push_to(peer, id, part);
            let patience = if peer.live { Duration::MAX } else { DEAD_PEER_PATIENCE };
            match timeout(patience, pushed).await {
                Ok(Ok(())) => return Some(peer.to.disk),
                Ok(Err(error)) if peer.live => {
                    tracing::info!("{}: cannot push to {}: {}", self.config.name, peer.to.replica, error.message)
                }
                _ => {}
            }
            None
        }));
        let mut holders = BTreeSet::new();
        while holders.is_empty()
            && let Some(pushed) = pushes.next().await
        {
            holders.extend(pushed);
        }
        let deadline = Instant::now() + STRAGGLER_PATIENCE;
        while let Ok(Some(pushed)) = timeout_at(deadline, pushes.next()).await {
            holders.extend(pushed);
        }
        holders
    }

    async fn push_to(&self, peer: &Peer, id: PartId, part: &Arc<Part>) -> Result<()> {
        let send = || self.host.call(&peer.address, self.request(peer, Ask::Push(id)), self.export(part));
        match send().await {
            // The connection may have been one left over from before the peer restarted.
            Err(error) if error.code == ErrorCode::NETWORK_ERROR && peer.live => send().await,
            other => other,
        }
    }

    pub(super) async fn fetch(self: &Arc<Self>, id: PartId, name: &PartName, holders: &BTreeSet<Id>) -> Result<()> {
        let mut reasons = Vec::new();
        for peer in self.look(|inner| self.peers(inner)).iter().filter(|peer| holders.contains(&peer.to.disk)) {
            let fetched = async {
                let request = self.request(peer, Ask::Fetch(id));
                let ((), bytes) = self.host.open_call(&peer.address, request, stream::empty().boxed()).await?;
                self.receive(id, Some(name.clone()), bytes).await
            };
            match fetched.await {
                Ok(()) => return Ok(()),
                Err(error) => reasons.push(format!("{}: {}", peer.to.replica, error.message)),
            }
        }
        fail!(NO_REPLICA_HAS_PART, "No live replica has part {name} of {} ({})", self.config.name, reasons.join("; "))
    }

    pub(crate) async fn answer(
        self: Arc<Self>,
        to: Addressee,
        position: u64,
        ask: Ask,
        body: Frames,
    ) -> Result<(Bytes, Frames)> {
        if to.disk != self.disk || to.incarnation != self.look(|inner| inner.state.incarnation) {
            fail!(
                NO_ACTIVE_REPLICAS,
                "Replica {} is on another disk, or of another incarnation, than you know",
                to.replica
            )
        }
        let catch_up = async || {
            let cut_off = |_| Err(error!(KEEPER_EXCEPTION, "Replica {} cannot read the log", to.replica));
            timeout(CATCH_UP_PATIENCE, self.reach(position)).await.unwrap_or_else(cut_off)
        };
        match ask {
            Ask::Position if !self.look(|inner| inner.joined) => {
                fail!(
                    TABLE_IS_READ_ONLY,
                    "Replica {} has restarted and does not know yet how far it had got",
                    to.replica
                )
            }
            Ask::Position | Ask::SavedPosition => success(self.look(|inner| {
                let behind = inner.state.position.saturating_sub(position) as usize;
                let entries = inner
                    .recent
                    .len()
                    .checked_sub(behind)
                    .map(|from| Vec::from_iter(inner.recent.range(from..).cloned()));
                (inner.state.position, entries.unwrap_or_default())
            })),
            Ask::CatchUp(latest) => {
                if let Some((position, text)) = latest {
                    self.absorb(position, text)?;
                }
                success(catch_up().await?)
            }
            Ask::Push(id) => {
                // Knowing the writer is what lets this replica tell a staged part from foreign bytes.
                if self.look(|inner| inner.state.may_be_added(id)).is_none() {
                    catch_up().await?;
                }
                success(self.receive(id, None, body).await?)
            }
            Ask::Fetch(id) => {
                let part = self.look(|inner| inner.sound(id).cloned());
                let part = part.ok_or_else(|| error!(NO_REPLICA_HAS_PART, "it has no sound copy"))?;
                Ok((success(())?.0, self.export(&part)))
            }
            Ask::Hold(blocks) => {
                catch_up().await?;
                success(self.hold(&blocks).await?)
            }
            Ask::Optimize(request) => {
                catch_up().await?;
                success(self.plan_requested(&request).await?)
            }
            Ask::FinishMutation(number) => {
                catch_up().await?;
                success(self.finish_mutation_here(number).await?)
            }
        }
    }
}
