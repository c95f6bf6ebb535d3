//! Joining, staying alive, leading and leaving.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{join_all, ready, select};
use pando_coordination::{self as coordination, Op, Watch, unescape};
use pando_types::{Result, error, fail};
use tokio::time::timeout;

use super::{Inner, LONG_PAUSE, Peer, Table};
use crate::exchange::Ask;
use crate::fold::{Block, Change, State};
use crate::names::Id;

impl Table {
    /// Keeps this replica a live member through any number of sessions.
    pub(super) async fn attend(self: Arc<Self>) {
        loop {
            let outcome = self.take_place().await;
            self.update(|inner| inner.obstacle = outcome.as_ref().err().cloned());
            match outcome {
                Ok(changed) => changed.await,
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    async fn take_place(self: &Arc<Self>) -> Result<Watch> {
        let _turn = self.attending.lock().await;
        let incarnation = match self.join_as_newcomer().await? {
            Some(incarnation) => incarnation,
            None => self.join_or_stay().await?,
        };
        let (names, members_changed) = self.layout.coordinator.watch_children(&self.layout.node("active")).await?;
        self.update(|inner| {
            inner.active = names.iter().map(|name| unescape(name)).collect();
            (inner.joined, inner.may_rejoin, inner.joined_incarnation) = (true, false, incarnation);
        });
        self.announce().await?;

        let (leader, leader_changed) = if self.look(|inner| inner.has_resigned) {
            let (node, changed) = self.layout.coordinator.watch(&self.layout.node("leader")).await?;
            (node.map(|node| node.text().into_owned()), changed)
        } else {
            self.claim(self.layout.node("leader"), false).await?
        };
        self.update(|inner| {
            if std::mem::replace(&mut inner.leader, leader) != inner.leader {
                inner.put_all_on_agenda();
            }
        });
        // The session may have expired just after this replica said that it was alive, and no watch would tell.
        if self.look(|inner| !inner.active.contains(&self.config.replica)) {
            return Ok(ready(()).boxed());
        }
        Ok(select(members_changed, leader_changed).map(drop).boxed())
    }

    /// A replica whose name is free need not read the log first, since its entry can only land at the end. Gives the
    /// incarnation that it has joined, if it has.
    async fn join_as_newcomer(&self) -> Result<Option<Id>> {
        let (replica, incarnation) = (&self.config.replica, self.look(|inner| inner.state.incarnation));
        let is_new = |inner: &Inner| {
            let is_free = inner.state.incarnation == incarnation && !inner.state.members.contains_key(replica);
            is_free && inner.may_rejoin && !inner.joined
        };
        if !self.look(is_new) {
            return Ok(None);
        }
        let alive = Op::ephemeral(self.layout.of_replica("active", replica), replica.as_str());
        match self.layout.coordinator.commit(vec![Op::exists(self.layout.incarnation(incarnation)), alive]).await {
            Err(coordination::Error::Conflict { .. }) => return Ok(None),
            other => other?,
        };
        let has_joined = self.append(None, |inner| Ok(is_new(inner).then(|| vec![self.joining()]))).await?;
        if !has_joined {
            self.layout.release(self.layout.of_replica("active", replica), replica).await?;
        }
        Ok(has_joined.then_some(incarnation))
    }

    async fn join_or_stay(&self) -> Result<Id> {
        let (joined, rejoin) = self.look(|inner| (inner.joined, inner.may_rejoin));
        if joined {
            self.pull().await?
        } else {
            self.pull_all().await?
        }
        let incarnation = self.look(|inner| inner.state.incarnation);
        let is_joining = self.look(|inner| self.check_member(&inner.state).is_err());
        if is_joining {
            self.check_may_join(rejoin, joined).await?;
        }
        // Alive before it is a member, so that no insert takes a new member for a dead one.
        drop(self.claim(self.layout.of_replica("active", &self.config.replica), true).await?);
        if is_joining {
            self.append(None, |_| Ok(Some(vec![self.joining()]))).await?;
        }
        Ok(incarnation)
    }

    fn joining(&self) -> Change {
        Change::Join { disk: self.disk, address: self.host.config.address.clone() }
    }

    /// Gives up leadership until the table is opened again. Everything else goes on.
    pub async fn resign(&self) {
        self.update(|inner| inner.has_resigned = true);
        let release = async {
            let _turn = self.attending.lock().await;
            self.layout.release(self.layout.node("leader"), &self.config.replica).await
        };
        drop(timeout(LONG_PAUSE, release).await);
    }

    /// A replica may always take up its own disk's place. Any other joining takes a user's word, because it gives up
    /// what only an earlier disk held.
    async fn check_may_join(&self, asked_to: bool, joined: bool) -> Result<()> {
        let (member, restored) = self.look(|inner| {
            (
                inner.state.members.get(&self.config.replica).cloned(),
                inner.state.incarnation != inner.joined_incarnation,
            )
        });
        match member {
            Some(member) if member.disk == self.disk && (!joined || restored) => Ok(()),
            _ if !asked_to => self.look(|inner| self.check_member(&inner.state)),
            Some(member)
                if member.address != self.host.config.address && self.is_active(&self.config.replica).await? =>
            {
                fail!(
                    REPLICA_ALREADY_EXISTS,
                    "Replica {} of {} is running at {}",
                    self.config.replica,
                    self.layout.path,
                    member.address
                )
            }
            _ => Ok(()),
        }
    }

    async fn is_active(&self, replica: &str) -> Result<bool> {
        Ok(self.layout.coordinator.get(&self.layout.of_replica("active", replica)).await?.is_some())
    }

    /// Takes an ephemeral node if it is free or was left by an earlier session of this replica. Returns its holder.
    async fn claim(&self, path: String, must: bool) -> Result<(Option<String>, Watch)> {
        let (coordinator, replica) = (&self.layout.coordinator, self.config.replica.as_str());
        loop {
            let (node, changed) = coordinator.watch(&path).await?;
            let mut operations = vec![Op::exists(self.layout.incarnation(self.look(|inner| inner.state.incarnation)))];
            if let Some(node) = node {
                if node.stat.owner == coordinator.session().borrow().id || !(must || node.text() == replica) {
                    return Ok((Some(node.text().into_owned()), changed));
                }
                operations.push(Op::delete(&path));
            }
            operations.push(Op::ephemeral(&path, replica));
            match coordinator.commit(operations).await {
                Err(coordination::Error::Conflict { index: 0, .. }) => return Err(self.lost()),
                Ok(_) | Err(coordination::Error::Conflict { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Readers ask only the members that they know of. So before a new one writes, an older one must know of it.
    async fn announce(self: &Arc<Self>) -> Result<()> {
        let (announced, peers) = self.look(|inner| (inner.announced, self.peers(inner)));
        if announced {
            return Ok(());
        }
        let told = join_all(peers.iter().map(|peer| self.ask::<()>(peer, self.to_catch_up()))).await;
        let mut live = peers.iter().zip(told).filter(|(peer, told)| peer.live || told.is_ok()).map(|(_, told)| told);
        if let Some(first) = live.next() {
            live.fold(first, Result::or).map_err(|error| error.context("No live replica has seen this one join"))?;
        }
        self.save_identity(true).await
    }

    /// Waits until the live replicas have read the log as far as this one. One that does not answer is not waited for.
    pub(super) async fn bring_peers_along(&self) {
        self.ask_live_peers(|| self.to_catch_up()).await;
    }

    fn to_catch_up(&self) -> Ask {
        Ask::CatchUp(self.look(|inner| Some((inner.state.position, inner.recent.back()?.clone()))))
    }

    pub(super) async fn ask_live_peers(&self, ask: impl Fn() -> Ask) -> Vec<Result<()>> {
        let peers: Vec<Peer> = self.look(|inner| self.peers(inner));
        join_all(Vec::from_iter(peers.iter().filter(|peer| peer.live).map(|peer| self.ask(peer, ask())))).await
    }

    /// `SYSTEM DROP REPLICA`: gives up a dead replica, and the parts that only it held.
    pub async fn drop_replica(&self, replica: &str) -> Result<()> {
        self.prepare_to_write().await?;
        if replica == self.config.replica {
            fail!(TABLE_WAS_NOT_DROPPED, "Replica {replica} is this server's own; use DROP TABLE")
        }
        if self.is_active(replica).await? {
            fail!(TABLE_WAS_NOT_DROPPED, "Replica {replica} of {} is active, so it cannot be dropped", self.layout.path)
        }
        let leave = Change::Leave { replica: replica.to_owned() };
        self.append(None, |inner| Ok(inner.state.members.contains_key(replica).then(|| vec![leave.clone()])))
            .await
            .map(drop)
    }

    /// `DROP TABLE`: leaves the table and deletes this replica's data. With `everywhere`, every other replica is being
    /// dropped too, and the path is freed at once.
    pub async fn destroy(&self, everywhere: bool) -> Result<()> {
        let turn = self.attending.lock().await;
        match self.leave(everywhere).await {
            Err(error) if error.code != pando_types::ErrorCode::TABLE_IS_READ_ONLY => return Err(error),
            _ => {}
        }
        self.stop.cancel();
        drop(turn);
        self.close().await;
        let (disk, folder) = (self.host.config.disk.clone(), self.config.folder.clone());
        self.host.blocking(move || Ok(disk.remove(&folder).and_then(|()| disk.sync_parent(&folder))?)).await
    }

    async fn leave(&self, everywhere: bool) -> Result<()> {
        self.pull_all().await?;
        if !everywhere {
            self.hand_over_parts().await;
        }
        loop {
            let (incarnation, next, member, last) = self.look(|inner| {
                let State { incarnation, position, members, .. } = &inner.state;
                let member = members.get(&self.config.replica).is_some_and(|member| member.disk == self.disk);
                (*incarnation, self.layout.entry(position + 1), member, members.len() == usize::from(member))
            });
            if everywhere {
                return self.layout.end(incarnation, Vec::new()).await;
            } else if last {
                // Taking the next position shows that nobody has joined meanwhile.
                let ended = self.layout.end(incarnation, vec![Op::create(&next, ""), Op::delete(&next)]).await;
                if ended.is_ok() || self.layout.coordinator.get(&next).await?.is_none() {
                    return ended;
                }
                self.pull().await?;
            } else if member {
                let leave = Change::Leave { replica: self.config.replica.clone() };
                self.append(None, |inner| Ok((inner.state.members.len() > 1).then(|| vec![leave.clone()]))).await?;
            } else {
                return Ok(());
            }
        }
    }

    /// Has the live replicas copy whatever is on this disk alone.
    async fn hand_over_parts(&self) {
        let blocks = self.look(|inner| {
            let records = inner.state.parts.values().flat_map(|root| root.tree());
            let alone = records.filter(|record| record.holders.iter().eq([&self.disk]));
            Vec::from_iter(
                alone.map(|record| Block { partition: record.name.partition.clone(), number: record.name.first }),
            )
        });
        if !blocks.is_empty() {
            self.ask_live_peers(|| Ask::Hold(blocks.clone())).await;
        }
    }

    /// `SYSTEM RESTORE REPLICA`: puts the log back from the state on this disk, or joins what is at the path now.
    pub async fn restore(self: &Arc<Self>) -> Result<()> {
        let turn = self.attending.lock().await;
        match self.pull_all().await {
            Err(error) if error == self.lost() => self.restore_log().await?,
            other => other?,
        }
        self.update(|inner| inner.may_rejoin = true);
        drop(turn);
        drop(self.take_place().await?);
        self.update(|inner| inner.obstacle = None);
        Ok(())
    }

    async fn restore_log(self: &Arc<Self>) -> Result<()> {
        let (mut state, peers) = self.look(|inner| (inner.state.clone(), self.peers(inner)));
        match self.layout.read_snapshot().await? {
            Some(other) if other.lineage != state.lineage => {
                // The table has been created anew. This replica's parts are set aside, to be attached by hand.
                self.update(|inner| inner.replace_state(other, self));
                return self.save_identity(false).await;
            }
            // The coordinator has gone back to an older copy of the log.
            Some(older) => self.layout.end(older.incarnation, Vec::new()).await?,
            None => {}
        }
        let positions =
            join_all(peers.iter().map(|peer| self.ask::<(u64, Vec<String>)>(peer, Ask::SavedPosition))).await;
        for (peer, (position, _)) in peers.iter().zip(positions).filter_map(|(peer, reply)| Some((peer, reply.ok()?))) {
            if position > state.position {
                let further = &peer.to.replica;
                return Err(error!(
                    BAD_ARGUMENTS,
                    "Replica {further} has read more of the log. Run SYSTEM RESTORE REPLICA there"
                ));
            }
        }
        state.incarnation = self.host.new_id();
        self.layout.begin(&state, &self.config.replica, self.host.config.tuning.snapshot_piece_bytes).await?;
        self.pull_all().await
    }
}
