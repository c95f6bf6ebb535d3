//! The partitions in which the background tasks may have work, so that a busy table does not look through all its parts.
//!
//! A partition is *settled* when this disk has just the parts that the log lists there, the log knows it, and none of
//! them is damaged, empty or to be rewritten. Every other partition is on the agenda: whatever may unsettle one puts
//! it there, and it stays until it is seen to be settled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use pando_storage::Part;
use tokio::time::Instant;

use super::{Inner, Local, Table};
use crate::fold::{Change, PartRecord};
use crate::names::{Id, PartId};

/// Parts age, rows expire and readers find damage without any entry, so all partitions are looked at this often.
pub(super) const REVIEW_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Agenda {
    partitions: BTreeSet<String>,
    /// Partitions that have settled, and that the leader has yet to find nothing to merge in.
    pub unplanned: BTreeSet<String>,
    /// The ids in [`Inner::local`], by partition.
    on_disk: BTreeMap<String, BTreeSet<PartId>>,
    reviewed: Option<Instant>,
}

impl Agenda {
    pub fn add(&mut self, partition: &str) {
        self.partitions.insert(partition.to_owned());
    }

    pub fn note_gone(&mut self, id: PartId, part: &Part) {
        if let Some(ids) = self.on_disk.get_mut(part.partition_id())
            && ids.remove(&id)
            && ids.is_empty()
        {
            self.on_disk.remove(part.partition_id());
        }
    }

    /// Where a merge may be due.
    pub fn to_plan(&self) -> impl Iterator<Item = &String> {
        self.partitions.union(&self.unplanned)
    }
}

impl Inner {
    /// Notes a part that has come to this disk.
    pub(super) fn keep(&mut self, id: PartId, local: Local) {
        let partition = local.part.partition_id();
        self.agenda.add(partition);
        self.agenda.on_disk.entry(partition.to_owned()).or_default().insert(id);
        self.local.insert(id, local);
    }

    /// Called once `change` has been applied.
    pub(super) fn put_on_agenda(&mut self, change: &Change) {
        match change {
            Change::Insert { .. } | Change::Paired { .. } | Change::Answered { .. } | Change::Holds { .. } => {}
            Change::Add { name, .. }
            | Change::Merge { into: name, .. }
            | Change::Mutate { to: name, .. }
            | Change::Attach { name, .. }
            | Change::Cancel { name } => self.agenda.add(&name.partition),
            Change::Drop { parts, .. } | Change::Detach { parts } | Change::DropDetached { parts } => {
                parts.iter().for_each(|name| self.agenda.add(&name.partition));
            }
            Change::Mutation(mutation) => mutation.blocks.keys().for_each(|partition| self.agenda.add(partition)),
            Change::Join { .. }
            | Change::Leave { .. }
            | Change::Lacks { .. }
            | Change::Kill { .. }
            | Change::Schema(_) => {
                self.put_all_on_agenda();
            }
        }
    }

    pub(super) fn put_all_on_agenda(&mut self) {
        let listed = self.state.parts.keys().map(|name| &name.partition);
        self.agenda.partitions = listed.merge(self.agenda.on_disk.keys()).dedup().cloned().collect();
        self.agenda.reviewed = Some(Instant::now());
    }

    /// The active parts of the partitions on the agenda.
    pub(super) fn active_on_agenda(&self) -> impl Iterator<Item = &PartRecord> {
        self.agenda.partitions.iter().flat_map(|partition| self.state.partition(partition))
    }

    /// Those, and all the detached ones.
    pub(super) fn roots_on_agenda(&self) -> impl Iterator<Item = &PartRecord> {
        self.active_on_agenda().chain(self.state.detached.values().map(|(root, _)| root))
    }

    /// What this disk has of the partitions on the agenda.
    pub(super) fn local_on_agenda(&self) -> impl Iterator<Item = (&PartId, &Local)> {
        let ids = self.agenda.partitions.iter().filter_map(|partition| self.agenda.on_disk.get(partition)).flatten();
        ids.map(|id| (id, &self.local[id]))
    }

    fn is_settled(&self, partition: &str, disk: Id) -> bool {
        let (on_disk, mut listed) = (self.agenda.on_disk.get(partition), 0);
        let is_in_order = |root: &PartRecord| {
            listed += 1;
            root.pending.is_empty()
                && root.holders.contains(&disk)
                && on_disk.is_some_and(|ids| ids.contains(&root.id))
                && self.sound(root.id).is_some_and(|part| part.rows() > 0)
        };
        self.state.partition(partition).all(is_in_order) && listed == on_disk.map_or(0, BTreeSet::len)
    }
}

impl Table {
    /// Takes the settled partitions off the agenda.
    pub(super) fn revise_agenda(&self, inner: &mut Inner) {
        if inner.agenda.reviewed.is_none_or(|reviewed| reviewed.elapsed() >= REVIEW_PAUSE) {
            inner.put_all_on_agenda();
        }
        let mut partitions = std::mem::take(&mut inner.agenda.partitions);
        let settled = Vec::from_iter(partitions.extract_if(.., |partition| inner.is_settled(partition, self.disk)));
        inner.agenda.partitions = partitions;
        if inner.leader.as_ref() == Some(&self.config.replica) {
            inner.agenda.unplanned.extend(settled);
        }
    }
}
