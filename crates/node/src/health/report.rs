//! What one node knows of its own state.

use std::collections::BTreeMap;

use itertools::Itertools;
use pando_replication::Table;
use pando_replication::status::{Task, TaskKind};
use pando_types::Error;
use serde::{Deserialize, Serialize};

use crate::Node;
use crate::catalog::{Backing, Relation};
use crate::clock::unix_now;
use crate::insert::OutboxStatus;
use crate::system::active_parts;

/// A disk with this share free is not nearly full.
const AMPLE_SHARE: f64 = 0.05;
/// Nor is one with this much more than a copy of the node's parts, which is the most that merges can need.
const ROOM_FOR_INSERTS: u64 = 256 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub version: String,
    pub uptime: u64,
    /// False for a node that has no coordinator, too.
    pub has_lost_coordinator: bool,
    pub free_bytes: u64,
    pub disk_bytes: u64,
    pub is_short_of_room: bool,
    pub tables: Vec<TableReport>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TableReport {
    pub database: String,
    /// With its database.
    pub name: String,
    /// Why it cannot be opened.
    pub broken: Option<Error>,
    pub rows: u64,
    pub bytes: u64,
    pub parts: u64,
    /// In any one partition.
    pub most_parts: u64,
    pub replica: Option<ReplicaReport>,
    pub queued: u64,
    /// Seconds for which the oldest part that it has to fetch has been missing.
    pub lag: u64,
    /// The result of each running merge.
    pub merges: Vec<String>,
    /// The commands of each unfinished mutation, with how many parts it has left.
    pub mutations: Vec<(String, u64)>,
    /// The task that has failed most often.
    pub failure: Option<Failure>,
    pub spools: Vec<OutboxStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub is_leader: bool,
    pub read_only: Option<Error>,
    pub lost_parts: u64,
    /// Every replica of the table, and whether it is active.
    pub members: BTreeMap<String, bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub part: String,
    pub is_fetch: bool,
    pub tries: u32,
    pub error: Error,
}

impl Report {
    pub fn of(node: &Node) -> Self {
        let space = rustix::fs::statvfs(&node.config().path);
        let [free_bytes, disk_bytes] =
            space.map_or([0; 2], |space| [space.f_bavail, space.f_blocks].map(|blocks| blocks * space.f_frsize));
        let tables = Vec::from_iter(node.catalog.state().attached().map(|relation| TableReport::of(relation)));
        let needed = tables.iter().map(|table| table.bytes).sum::<u64>() + ROOM_FOR_INSERTS;
        Self {
            name: node.config().display_name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime: node.started.elapsed().as_secs(),
            has_lost_coordinator: node.has_lost_coordinator(),
            free_bytes,
            disk_bytes,
            is_short_of_room: free_bytes < needed.min((disk_bytes as f64 * AMPLE_SHARE) as u64),
            tables,
        }
    }

    pub fn only(mut self, may_use: impl Fn(&str) -> bool) -> Self {
        self.tables.retain(|table| may_use(&table.database));
        self
    }

    pub fn sum(&self, figure: impl Fn(&TableReport) -> u64) -> u64 {
        self.tables.iter().map(figure).sum()
    }

    pub fn most(&self, figure: impl Fn(&TableReport) -> u64) -> u64 {
        self.tables.iter().map(figure).max().unwrap_or(0)
    }

    pub fn spooled(&self, figure: impl Fn(&OutboxStatus) -> u64) -> u64 {
        self.sum(|table| table.spools.iter().map(&figure).sum())
    }

    pub fn replicas(&self, are: impl Fn(&ReplicaReport) -> bool) -> u64 {
        self.sum(|table| table.replica.as_ref().is_some_and(&are).into())
    }
}

impl TableReport {
    fn of(relation: &Relation) -> Self {
        let (database, name) = (relation.definition.database().to_owned(), relation.name.to_string());
        let named = Self { database, name, ..Self::default() };
        match &relation.backing {
            Backing::Parts(table) => named.with_parts(table),
            Backing::Distributed(table) => Self { spools: table.outbox.status(), ..named },
            Backing::Broken(error) => Self { broken: Some(error.clone()), ..named },
            _ => named,
        }
    }

    fn with_parts(self, table: &Table) -> Self {
        let (parts, queue, status) = (active_parts(table), table.queue(), table.replica_status());
        let is_merging = |task: &&Task| task.kind == TaskKind::Merge && task.running_for.is_some();
        let failure = |task: &Task| {
            let (part, (_, error)) = (task.result.to_string(), task.last_error.clone()?);
            Some(Failure { part, is_fetch: task.kind == TaskKind::Fetch, tries: task.tries, error })
        };
        let unfinished = table.mutations().into_iter().filter(|mutation| !mutation.parts_to_do.is_empty());
        Self {
            rows: parts.iter().map(|status| status.part.rows()).sum(),
            bytes: parts.iter().map(|status| status.part.bytes()).sum(),
            parts: parts.len() as u64,
            most_parts: parts.iter().counts_by(|status| &status.name.partition).into_values().max().unwrap_or(0) as u64,
            replica: table.config().replicated.then_some(ReplicaReport {
                is_leader: status.is_leader,
                read_only: status.read_only,
                lost_parts: status.lost_parts as u64,
                members: status.replicas,
            }),
            queued: queue.len() as u64,
            lag: lag_of(&queue),
            merges: queue.iter().filter(is_merging).map(|task| task.result.to_string()).collect(),
            mutations: unfinished.map(|mutation| (mutation.commands, mutation.parts_to_do.len() as u64)).collect(),
            failure: queue.iter().filter_map(failure).max_by_key(|failure| failure.tries),
            ..self
        }
    }
}

/// Seconds since the oldest part that a replica has yet to fetch was logged.
pub fn lag_of(queue: &[Task]) -> u64 {
    let oldest = queue.iter().filter(|task| task.kind == TaskKind::Fetch).map(|task| task.created).min();
    oldest.map_or(0, |then| unix_now().saturating_sub(then).into())
}
