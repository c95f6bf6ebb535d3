//! What the system tables show of a table. Nothing here waits for the coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pando_storage::Part;
use pando_types::{Error, Result};

use super::Table;
use super::alter::parts_to_do;
use super::queue::Way;
use super::read::{Tolerance, resolve};
use super::store::DETACHED;
use crate::fold::PartRecord;
use crate::names::PartName;

/// A row of `system.parts`: a part on this disk that the log has listed.
pub struct PartStatus {
    pub name: PartName,
    pub part: Arc<Part>,
    /// Whether queries read it. The sources of a merge are active until its result is here.
    pub active: bool,
    /// When it was logged; 0 once the log has forgotten it.
    pub created: u32,
}

/// A row of `system.detached_parts`.
pub struct DetachedPart {
    pub name: String,
    pub partition_id: Option<String>,
    /// For one that `DETACH` named.
    pub blocks: Option<PartName>,
    /// Empty if a user detached it or put it there.
    pub reason: &'static str,
    pub path: Option<PathBuf>,
    pub bytes: u64,
}

/// A row of `system.replicas`.
pub struct ReplicaStatus {
    pub is_leader: bool,
    /// Why it takes no writes, if it doesn't.
    pub read_only: Option<Error>,
    pub is_session_expired: bool,
    pub schema_version: u64,
    /// The last entry that it has read.
    pub log_position: u64,
    /// Every member, and whether it is active.
    pub replicas: BTreeMap<String, bool>,
    /// Each member's part exchange.
    pub addresses: Vec<String>,
    pub lost_parts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    Fetch,
    Merge,
    Mutate,
}

/// A row of `system.replication_queue`; and of `system.merges` if it is running and not a fetch.
pub struct Task {
    pub kind: TaskKind,
    pub result: PartName,
    pub sources: Vec<PartName>,
    /// Of the sources that are here.
    pub source_bytes: u64,
    pub source_rows: u64,
    pub created: u32,
    pub running_for: Option<Duration>,
    pub tries: u32,
    /// With its Unix time.
    pub last_error: Option<(u32, Error)>,
}

/// A row of `system.mutations`.
pub struct MutationStatus {
    pub number: u64,
    /// `0000000000` in a replicated table, `mutation_2.txt` in a plain one.
    pub id: String,
    pub commands: String,
    pub created: u32,
    pub blocks: BTreeMap<String, u64>,
    /// It is done on this replica when there are none: its parts are rewritten, and the old bytes are gone.
    pub parts_to_do: Vec<PartName>,
    /// The part, the Unix time and the error.
    pub last_failure: Option<(PartName, u32, Error)>,
}

impl TaskKind {
    /// As ClickHouse spells it.
    pub fn name(self) -> &'static str {
        match self {
            TaskKind::Fetch => "GET_PART",
            TaskKind::Merge => "MERGE_PARTS",
            TaskKind::Mutate => "MUTATE_PART",
        }
    }
}

pub(super) fn reason_of(file: &str) -> Option<&'static str> {
    ["broken", "unexpected"].into_iter().find(|reason| file.split('_').next() == Some(reason))
}

impl Table {
    pub fn parts(&self) -> Vec<PartStatus> {
        let inner = self.inner.lock();
        let active = BTreeSet::from_iter(
            resolve(&inner, |_| true, Tolerance::Missing).into_iter().flatten().map(|pinned| pinned.id),
        );
        let created = BTreeMap::from_iter(
            inner.state.parts.values().flat_map(PartRecord::tree).map(|record| (record.id, record)),
        );
        let detached = inner.state.detached_ids();
        let status = inner.local.iter().filter(|(id, _)| !detached.contains(id)).filter_map(|(id, local)| {
            let record = created.get(id);
            let name = record.map(|record| &record.name).or(local.name.as_ref())?.clone();
            Some(PartStatus {
                name,
                part: local.part.clone(),
                active: active.contains(id),
                created: record.map_or(0, |record| record.created),
            })
        });
        let mut parts = Vec::from_iter(status);
        parts.sort_by(|one, other| one.name.cmp(&other.name));
        parts
    }

    pub async fn detached_parts(self: &Arc<Self>) -> Result<Vec<DetachedPart>> {
        let mut parts = self.look(|inner| {
            Vec::from_iter(inner.state.detached.iter().map(|(name, (root, _))| {
                let part = inner.local.get(&root.id).map(|local| &local.part);
                DetachedPart {
                    name: name.to_string(),
                    partition_id: Some(name.partition.clone()),
                    blocks: Some(name.clone()),
                    reason: "",
                    path: part.map(|part| part.path()),
                    bytes: part.map_or(0, |part| part.bytes()),
                }
            }))
        });
        parts.extend(self.all_detached_files().await?.into_iter().map(|(name, part)| DetachedPart {
            partition_id: part.as_ref().ok().map(|part| part.partition_id().to_owned()),
            blocks: None,
            reason: reason_of(&name).unwrap_or_default(),
            path: Some(self.config.folder.join(DETACHED).join(&name)),
            bytes: part.map_or(0, |part| part.bytes()),
            name,
        }));
        Ok(parts)
    }

    pub fn replica_status(&self) -> ReplicaStatus {
        let session = *self.layout.coordinator.session().borrow();
        self.look(|inner| ReplicaStatus {
            is_leader: self.leads(inner) && session.connected,
            read_only: inner
                .obstacle
                .clone()
                .or_else(|| (!session.connected).then(|| super::starting(&self.config.name))),
            is_session_expired: session.id.is_none(),
            schema_version: inner.state.schema_version,
            log_position: inner.state.position,
            replicas: inner.state.members.keys().map(|name| (name.clone(), inner.active.contains(name))).collect(),
            addresses: inner.state.members.values().map(|member| member.address.clone()).collect(),
            lost_parts: inner.state.lost.len(),
        })
    }

    pub fn queue(&self) -> Vec<Task> {
        let inner = self.inner.lock();
        let (mut tasks, mut stack) = (Vec::new(), Vec::from_iter(inner.state.roots()));
        while let Some(record) = stack.pop() {
            if inner.sound(record.id).is_some() {
                continue;
            }
            let running = inner.queue.running.get(&record.id);
            let recipe = record.recipe.as_ref().filter(|_| running.is_none_or(|(way, _)| *way == Way::Make));
            let sources = if recipe.is_some() { record.sources.as_slice() } else { &[] };
            let here = || sources.iter().filter_map(|source| inner.sound(source.id));
            let failure = inner.queue.last_failure(record.id);
            tasks.push(Task {
                kind: recipe.map_or(TaskKind::Fetch, |recipe| {
                    if recipe.merge.is_some() { TaskKind::Merge } else { TaskKind::Mutate }
                }),
                result: record.name.clone(),
                sources: sources.iter().map(|source| source.name.clone()).collect(),
                source_bytes: here().map(|part| part.bytes()).sum(),
                source_rows: here().map(|part| part.rows()).sum(),
                created: record.created,
                running_for: running.map(|(_, since)| since.elapsed()),
                tries: failure.map_or(0, |failure| failure.tries),
                last_error: failure.map(|failure| (failure.time, failure.error.clone())),
            });
            stack.extend(sources);
        }
        tasks.reverse();
        tasks
    }

    /// Killed ones are left out.
    pub fn mutations(&self) -> Vec<MutationStatus> {
        let inner = self.inner.lock();
        let statuses = inner.state.mutations.values().filter(|mutation| !mutation.killed).map(|mutation| {
            let to_do = parts_to_do(&inner, mutation);
            let mut failures = to_do.iter().filter_map(|(id, name)| Some((name, inner.queue.last_failure(*id)?)));
            MutationStatus {
                number: mutation.number,
                id: mutation.id.clone(),
                commands: mutation.commands.clone(),
                created: mutation.created,
                blocks: mutation.blocks.clone(),
                last_failure: failures
                    .next()
                    .map(|(name, failure)| (name.clone(), failure.time, failure.error.clone())),
                parts_to_do: to_do.into_iter().map(|(_, name)| name).collect(),
            }
        });
        statuses.collect()
    }
}
