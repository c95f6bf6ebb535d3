//! A table's place in the coordinator: how it begins and ends, and the snapshot that its log starts from.
//!
//! | node | holds |
//! |---|---|
//! | `incarnation-ID` | Nothing. Every write checks that it exists. |
//! | `dropped-ID` | Nothing. It replaces the former while the rest is being deleted. |
//! | `log/log-N` | Entry N. |
//! | `snapshot` | The position, id and number of pieces of the newest snapshot. |
//! | `snapshots/POSITION-ID-I` | Its pieces. |
//! | `active/REPLICA`, `leader` | Ephemeral: who is up, and who plans. |
//! | `columns`, `metadata`, `mutations/N`, `replicas/REPLICA` | Copies for people, written with the entries. |

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use itertools::Itertools;
use pando_coordination::{self as coordination, Conflict, Coordinator, Op, escape};
use pando_types::{Result, error, fail};

use crate::fold::{Change, Entry, Progress, State};
use crate::names::Id;
use crate::sealed::{seal, unseal};
use crate::texts::{columns_text, metadata_text, mutation_text};

pub const STATE_MAGIC: &[u8; 8] = b"PandoSta";
/// In the order of their deletion.
const NODES: [&str; 9] =
    ["active", "leader", "snapshot", "log", "snapshots", "mutations", "replicas", "columns", "metadata"];
/// Nodes deleted in one transaction.
const DELETIONS: usize = 500;

pub struct Layout {
    pub coordinator: Arc<dyn Coordinator>,
    pub path: String,
}

impl Layout {
    pub fn node(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub fn entry(&self, position: u64) -> String {
        self.node(&format!("log/log-{position:010}"))
    }

    pub fn of_replica(&self, folder: &str, replica: &str) -> String {
        self.node(&format!("{folder}/{}", escape(replica)))
    }

    pub fn incarnation(&self, id: Id) -> String {
        self.node(&format!("incarnation-{id}"))
    }

    /// Makes later reads see every transaction that was committed before this call.
    pub async fn synchronize(&self) -> Result<()> {
        let session = self.coordinator.session().borrow().id;
        match self.coordinator.commit(vec![Op::exists("/")]).await {
            // A new session may be with a server that lags behind the one which took the transaction.
            Ok(_) if session.is_none() || session == self.coordinator.session().borrow().id => Ok(()),
            Ok(_) | Err(coordination::Error::OutcomeUnknown) => {
                fail!(KEEPER_EXCEPTION, "The connection to ZooKeeper was lost")
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The state that the log starts from, or `None` if no table lives here.
    pub async fn read_snapshot(&self) -> Result<Option<State>> {
        let mut previous = None;
        loop {
            let Some(pointer) = self.coordinator.get(&self.node("snapshot")).await? else { return Ok(None) };
            let text = pointer.text().into_owned();
            let parsed =
                text.split_once(" pieces: ").and_then(|(name, count)| Some((name, count.parse::<usize>().ok()?)));
            let Some((name, count)) = parsed.filter(|_| previous.as_ref() != Some(&text)) else {
                fail!(CORRUPTED_DATA, "The snapshot at {} is incomplete", self.path)
            };
            let paths = Vec::from_iter((0..count).map(|index| self.node(&format!("snapshots/{name}-{index}"))));
            let pieces = try_join_all(paths.iter().map(|path| self.coordinator.get(path))).await?;
            // A missing piece means that a newer snapshot has replaced this one.
            if let Some(pieces) = pieces.into_iter().map(|piece| Some(piece?.data)).collect::<Option<Vec<_>>>() {
                let state: State = unseal(STATE_MAGIC, &pieces.concat())?;
                let alive = self.coordinator.get(&self.incarnation(state.incarnation)).await?.is_some();
                return Ok(alive.then_some(state));
            }
            previous = Some(text);
        }
    }

    /// Writes all pieces but the first. Returns the operation that writes that one, and the text that points to them.
    async fn write_pieces(&self, position: u64, sealed: &[u8], id: Id, piece_bytes: usize) -> Result<(Op, String)> {
        let name = format!("{position:020}-{id}");
        let piece = |(index, bytes): (usize, &[u8])| Op::create(self.node(&format!("snapshots/{name}-{index}")), bytes);
        let mut pieces = Vec::from_iter(sealed.chunks(piece_bytes).enumerate().map(piece));
        let pointer = format!("{name} pieces: {}", pieces.len());
        for piece in pieces.split_off(1) {
            self.coordinator.commit(vec![piece]).await?;
        }
        Ok((pieces.remove(0), pointer))
    }

    /// Starts an incarnation from `state`, unless one lives here. Returns whether it did.
    pub async fn begin(&self, state: &State, replica: &str, piece_bytes: usize) -> Result<bool> {
        let names = self.coordinator.children(&self.path).await?;
        if names.iter().any(|name| name.starts_with("incarnation-")) {
            return Ok(false);
        } else if let Some(guard) = names.iter().find(|name| name.starts_with("dropped-")) {
            self.clear(&self.node(guard)).await?;
        } else if names.iter().any(|name| ["metadata", "replicas", "log"].contains(&name.as_str())) {
            fail!(BAD_ARGUMENTS, "{} was not made by Pando. Give the table a ZooKeeper path of its own", self.path)
        }
        self.check_outside_other_tables().await?;
        let sealed = seal(STATE_MAGIC, state)?;
        // Usually nothing is here yet, and one transaction makes it all.
        let is_all_new = names.is_empty() && sealed.len() <= piece_bytes;
        if !is_all_new {
            self.coordinator.ensure(&self.node("snapshots")).await?;
        }
        let (piece, pointer) = self.write_pieces(state.position, &sealed, state.incarnation, piece_bytes).await?;
        let (progress, replica) = (Progress::default(), replica.to_owned());
        let first =
            Entry { incarnation: state.incarnation, replica, progress, time: 0, ddl: None, changes: Vec::new() };

        let mut operations =
            Vec::from(["log", "active", "mutations", "replicas"].map(|name| Op::create(self.node(name), "")));
        operations.extend([
            piece,
            Op::create(self.node("snapshot"), pointer),
            Op::create(self.incarnation(state.incarnation), ""),
            Op::create(self.entry(state.position), first.to_text()?),
            Op::create(self.node("columns"), columns_text(&state.schema.columns)),
            Op::create(self.node("metadata"), metadata_text(&state.schema)),
        ]);
        operations.extend(state.members.keys().map(|name| Op::create(self.of_replica("replicas", name), "")));
        operations.extend(state.mutations.keys().map(|number| Op::create(self.mutation(*number), "")));
        if is_all_new {
            let folders = [self.path.clone(), self.node("snapshots")].map(|path| Op::create(path, ""));
            if self.try_commit([&folders, &operations[..]].concat()).await? {
                return Ok(true);
            } else if !self.coordinator.children(&self.path).await?.is_empty() {
                return Ok(false);
            }
            self.coordinator.ensure(&self.node("snapshots")).await?;
        }
        self.try_commit(operations).await
    }

    /// Returns false on a conflict.
    async fn try_commit(&self, operations: Vec<Op>) -> Result<bool> {
        match self.coordinator.commit(operations).await {
            Err(coordination::Error::Conflict { .. }) => Ok(false),
            other => Ok(other.map(|_| true)?),
        }
    }

    /// Ends an incarnation at once, if it is still alive and `conditions` hold, then deletes what it leaves.
    pub async fn end(&self, incarnation: Id, mut conditions: Vec<Op>) -> Result<()> {
        let guard = self.node(&format!("dropped-{incarnation}"));
        conditions.splice(0..0, [Op::delete(self.incarnation(incarnation)), Op::create(&guard, "")]);
        match self.coordinator.commit(conditions).await {
            Ok(_) | Err(coordination::Error::Conflict { index: 0, .. }) => self.clear(&guard).await,
            Err(error) => Err(error.into()),
        }
    }

    /// Several nodes may do this at once. Each deletion checks the guard, so none can touch a later incarnation.
    async fn clear(&self, guard: &str) -> Result<()> {
        'again: while self.coordinator.get(guard).await?.is_some() {
            let present = self.coordinator.children(&self.path).await?;
            let nodes = NODES.iter().filter(|name| present.iter().any(|found| found == *name));
            let nodes = Vec::from_iter(nodes.map(|name| self.node(name)));
            let children = try_join_all(nodes.iter().map(|node| self.coordinator.children(node))).await?;
            let mut doomed = Vec::new();
            for (node, children) in nodes.iter().zip(children) {
                doomed.extend(children.iter().map(|child| format!("{node}/{child}")).chain([node.clone()]));
            }
            doomed.push(guard.to_owned());
            for paths in doomed.chunks(DELETIONS) {
                match self.delete(Op::exists(guard), paths).await {
                    Err(coordination::Error::Conflict { .. }) => continue 'again,
                    other => other?,
                }
            }
            // This fails, rightly, if something else lives at or below the path.
            drop(self.coordinator.commit(vec![Op::delete(&self.path)]).await);
        }
        Ok(())
    }

    async fn delete(&self, guard: Op, paths: &[String]) -> coordination::Result<()> {
        self.coordinator.commit([guard].into_iter().chain(paths.iter().map(Op::delete)).collect()).await.map(drop)
    }

    /// Makes `sealed`, the state at `position`, the snapshot, and then deletes the entries before `keep_from`.
    pub async fn trim(
        &self,
        incarnation: Id,
        position: u64,
        sealed: &[u8],
        id: Id,
        keep_from: u64,
        piece_bytes: usize,
    ) -> Result<()> {
        let alive = || Op::exists(self.incarnation(incarnation));
        let before = self.coordinator.get(&self.node("snapshot")).await?;
        let before = before.ok_or_else(|| error!(KEEPER_EXCEPTION, "{} has no snapshot", self.path))?;
        // Names start with the position, so they sort by age.
        let oldest_kept = format!("{position:020}");
        if *before.text() >= *oldest_kept {
            return Ok(());
        }
        let (piece, pointer) = self.write_pieces(position, sealed, id, piece_bytes).await?;
        let point = Op::Set { path: self.node("snapshot"), data: pointer.into(), version: Some(before.stat.version) };
        self.coordinator.commit(vec![alive(), piece, point]).await?;

        // Oldest first: an append checks only that the entry before its own exists.
        let names = self.coordinator.children(&self.node("log")).await?;
        let positions = names.iter().filter_map(|name| name.strip_prefix("log-")?.parse().ok());
        let mut doomed = Vec::from_iter(positions.filter(|old| *old < keep_from).sorted().map(|old| self.entry(old)));
        let pieces = self.coordinator.children(&self.node("snapshots")).await?;
        doomed.extend(
            pieces.iter().filter(|name| **name < oldest_kept).map(|name| self.node(&format!("snapshots/{name}"))),
        );
        for paths in doomed.chunks(DELETIONS) {
            self.delete(alive(), paths).await?;
        }
        Ok(())
    }

    pub async fn log_length(&self) -> Result<u64> {
        Ok(self.coordinator.get(&self.node("log")).await?.map_or(0, |log| log.stat.children.into()))
    }

    /// Removes this session's ephemeral nodes, so that nobody waits for a replica that has closed.
    pub async fn withdraw(&self, replica: &str) {
        let paths = [self.of_replica("active", replica), self.node("leader")];
        join_all(paths.map(|path| self.release(path, replica))).await;
    }

    /// Removes an ephemeral node, if this session holds it for `replica`.
    pub async fn release(&self, path: String, replica: &str) -> coordination::Result<()> {
        let session = self.coordinator.session().borrow().id;
        let node = self.coordinator.get(&path).await?;
        if node.is_some_and(|node| node.stat.owner == session && node.text() == replica) {
            self.coordinator.commit(vec![Op::delete(path)]).await?;
        }
        Ok(())
    }

    /// A table below one of another's nodes would pass for an entry or a member of that one.
    async fn check_outside_other_tables(&self) -> Result<()> {
        for (end, _) in self.path.match_indices('/').skip(1) {
            let (above, below) = (&self.path[..end], self.path[end + 1..].split('/').next().unwrap_or_default());
            if NODES.contains(&below) && self.coordinator.get(&format!("{above}/snapshot")).await?.is_some() {
                fail!(BAD_ARGUMENTS, "{} is inside the table at {above}. Give the table a path of its own", self.path)
            }
        }
        Ok(())
    }

    fn mutation(&self, number: u64) -> String {
        self.node(&format!("mutations/{number:010}"))
    }

    /// The transaction that appends `entry` to a log whose fold is `state`.
    pub fn append(&self, state: &State, entry: &Entry, text: &str) -> Vec<Op> {
        let mut operations = vec![
            Op::exists(self.incarnation(state.incarnation)),
            Op::exists(self.entry(state.position)),
            Op::create(self.entry(state.position + 1), text),
        ];
        for change in &entry.changes {
            match change {
                Change::Join { .. } if !state.members.contains_key(&entry.replica) => {
                    operations.push(Op::create(self.of_replica("replicas", &entry.replica), ""));
                }
                Change::Leave { replica } => operations.push(Op::delete(self.of_replica("replicas", replica))),
                Change::Schema(schema) => operations.extend([
                    Op::set(self.node("columns"), columns_text(&schema.columns)),
                    Op::set(self.node("metadata"), metadata_text(schema)),
                ]),
                Change::Mutation(mutation) => {
                    operations.push(Op::create(self.mutation(mutation.number), mutation_text(mutation)));
                    let old = state.expendable_mutations(mutation.number + 1);
                    operations.extend(old.into_iter().map(|number| Op::delete(self.mutation(number))));
                }
                _ => {}
            }
        }
        operations
    }
}

pub fn is_taken(error: &coordination::Error) -> bool {
    matches!(error, coordination::Error::Conflict { kind: Conflict::Exists, .. })
}
