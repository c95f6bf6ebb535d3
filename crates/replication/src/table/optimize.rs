//! `OPTIMIZE`: merges that a user asks for. The leader plans them if it answers, and otherwise this replica does.

use std::sync::Arc;

use itertools::Itertools;
use pando_types::{ErrorKind, Result, fail};
use serde::{Deserialize, Serialize};

use super::leader::{PARTS_PER_ENTRY, candidate, merge, mutation_changes};
use super::{Activity, Inner, Table};
use crate::exchange::Ask;
use crate::fold::{Change, MergeKind, Recipe};
use crate::host::Host;
use crate::names::{PartId, PartName};
use crate::planner::{MAX_SOURCES, most_sources};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Optimize {
    /// A partition's id.
    pub partition: Option<String>,
    /// Leaves one part in each partition, rewriting it even if there is only one.
    pub is_final: bool,
    /// With `is_final`, drops the rows that a `ReplacingMergeTree` has marked as deleted.
    pub cleanup: bool,
    /// Keeps one of the rows that are equal in these columns; in all, if none is named.
    pub deduplicate: Option<Vec<String>>,
}

impl Table {
    /// `OPTIMIZE`. Returns whether there was anything to merge, once the results are on this disk.
    pub async fn optimize(self: &Arc<Self>, request: &Optimize) -> Result<bool> {
        self.prepare_to_write().await?;
        let leader = self
            .look(|inner| self.peers(inner).into_iter().find(|peer| Some(&peer.to.replica) == inner.leader.as_ref()));
        let asked = match leader {
            Some(leader) => Some(self.ask(&leader, Ask::Optimize(request.clone())).await),
            None => None,
        };
        // A leader that has died keeps its title until its session expires, and nothing should wait for that.
        let refused = |error: &pando_types::Error| {
            error.kind() != ErrorKind::Unavailable || error.code == pando_types::ErrorCode::ABORTED
        };
        let (position, results): (u64, Vec<PartId>) =
            match asked.filter(|asked| asked.as_ref().err().is_none_or(refused)) {
                Some(planned) => planned?,
                None => self.plan_requested(request).await?,
            };
        self.reach(position).await?;
        self.obtain(|_, root| root.tree().any(|record| results.contains(&record.id))).await?;
        Ok(!results.is_empty())
    }

    /// Logs the merges that a user has asked for. Returns the position after them, and their results.
    pub(super) async fn plan_requested(self: &Arc<Self>, request: &Optimize) -> Result<(u64, Vec<PartId>)> {
        let _optimizing = self.look(|inner| inner.plans.optimizing.clone());
        let kind = MergeKind { requested: true, cleanup: false, deduplicate: request.deduplicate.clone() };
        let whole = request.is_final || request.partition.is_some() || request.deduplicate.is_some();
        let is_chosen = |&(parts, partition): &(usize, &String)| {
            request.partition.as_ref().is_none_or(|only| only == partition)
                && (parts > 1 || request.is_final || request.deduplicate.is_some())
        };
        let mut to_do = self.look(|inner| {
            let partitions = inner.state.parts.keys().map(|name| &name.partition).dedup_with_count();
            Vec::from_iter(partitions.filter(is_chosen).map(|(_, partition)| partition.clone()))
        });
        let mut results = Vec::new();
        loop {
            self.look(|inner| {
                to_do.retain(|partition| {
                    let serving = merge_under_way(inner, partition).filter(|_| request.deduplicate.is_none());
                    results.extend(serving);
                    serving.is_none()
                })
            });
            if to_do.is_empty() {
                return Ok((self.position(), results));
            }
            self.obtain(|_, root| to_do.contains(&root.name.partition)).await?;
            let mut planned = Vec::new();
            let draft = |inner: &mut Inner| {
                if inner.stopped.contains(&Activity::Merges) {
                    fail!(ABORTED, "Merges of {} are stopped", self.config.name)
                }
                planned.clear();
                if let Some(columns) = &request.deduplicate {
                    self.compiled(&inner.state.schema)?.deduplication_columns(columns)?;
                }
                let rewrites = Vec::from_iter(
                    mutation_changes(inner).into_iter().filter(|(part, _)| to_do.contains(&part.partition)),
                );
                if !rewrites.is_empty() {
                    return Ok(Some(
                        rewrites
                            .into_iter()
                            .map(|(source, to)| Change::Mutate { source, to, id: inner.new_part_id() })
                            .collect(),
                    ));
                }
                let merges = requested_merges(inner, &to_do, whole, &self.host);
                for (sources, is_whole) in merges {
                    planned.push((
                        merge(inner, sources, MergeKind { cleanup: request.cleanup && is_whole, ..kind.clone() }),
                        is_whole,
                    ));
                }
                Ok(Some(planned.iter().map(|(change, _)| change.clone()).collect()))
            };
            self.append(None, draft).await?;
            for (change, is_whole) in planned {
                if let Change::Merge { into, id, .. } = change {
                    results.push(id);
                    to_do.retain(|partition| whole && !(is_whole && *partition == into.partition));
                }
            }
            let is_needed =
                |inner: &Inner, partition: &str| inner.state.partition(partition).nth(usize::from(!whole)).is_some();
            self.look(|inner| to_do.retain(|partition| is_needed(inner, partition)));
        }
    }
}

/// An unfinished merge of a whole partition, if it will give just what another after it would.
fn merge_under_way(inner: &Inner, partition: &str) -> Option<PartId> {
    let root = inner.state.partition(partition).exactly_one().ok()?;
    let is_plain_merge = |recipe: &Recipe| {
        recipe.merge.is_some() && recipe.sources_can_stand_in(true) && recipe.schema == inner.state.schema
    };
    let is_unfinished = inner.sound(root.id).is_none() && root.pending.is_empty();
    (is_unfinished && root.recipe.as_ref().is_some_and(is_plain_merge)).then_some(root.id)
}

/// The sources of each merge, and whether they are all of their partition. Unless partitions are wanted `whole`, one
/// merge is enough.
fn requested_merges(inner: &Inner, to_do: &[String], whole: bool, host: &Host) -> Vec<(Vec<PartName>, bool)> {
    let mut merges = Vec::new();
    for roots in to_do.iter().map(|partition| Vec::from_iter(inner.state.partition(partition))) {
        let candidates: Option<Vec<_>> = roots.iter().map(|root| candidate(inner, root, host)).collect();
        let Some(candidates) = candidates.filter(|_| merges.len() * MAX_SOURCES <= PARTS_PER_ENTRY) else { continue };
        let most = most_sources(&candidates);
        let chunks = roots.chunks(most).map(|chunk| Vec::from_iter(chunk.iter().map(|root| root.name.clone())));
        merges.extend(chunks.map(|sources| (sources, roots.len() <= most)));
    }
    if whole { merges } else { merges.into_iter().filter(|(sources, _)| sources.len() > 1).take(1).collect() }
}
