//! Where a part's rows can be had.
//!
//! A merge or mutation replaces its sources in the log at once, before any replica has made the result. So each part
//! is the root of a small tree: the parts that it comes from, for as long as some disk has those and not the result.
//!
//! ```text
//! c  held by A, made by merging     A reads c. B reads a and b while it makes c.
//! ├─ a  held by B                   When B reports c, the tree is only c.
//! └─ b  held by B                   If A's disk is lost first, c is still made from a and b.
//! ```
//!
//! Invariant: every record has a holder, or a recipe and all of its sources. [`PartRecord::settle`] restores it.

use std::collections::BTreeSet;
use std::sync::Arc;

use pando_storage::{MergeRule, TableSchema};
use serde::{Deserialize, Serialize};

use crate::names::{Id, PartId, PartName};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartRecord {
    pub id: PartId,
    pub name: PartName,
    pub created: u32,
    /// The disks that have it, and have nothing above it in its tree.
    pub holders: BTreeSet<Id>,
    /// The mutations that turn its bytes into the rows of the part above it, or at a root, of the table.
    pub pending: Vec<u64>,
    /// How to make it from `sources`. Without one, they are only what is left of its rows elsewhere.
    pub recipe: Option<Recipe>,
    pub sources: Vec<PartRecord>,
}

/// Fixes all that a result depends on, besides the sources and the time in `created`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub schema: Arc<TableSchema>,
    /// `None` writes the pending mutations of the one source.
    pub merge: Option<MergeKind>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MergeKind {
    /// A user asked for it, and will expect to see its effect through every replica.
    pub requested: bool,
    /// Drops the rows that are marked as deleted. Its sources are then all of their partition.
    pub cleanup: bool,
    /// Keeps one of the rows that are equal in these columns; in all, if none is named.
    pub deduplicate: Option<Vec<String>>,
}

impl Recipe {
    /// Whether a reader that lacks the result may read the sources instead.
    ///
    /// When a merge folds or expires rows, its sources are just the table before a background merge, which is fine
    /// unless someone has been promised the merge, or a mutation is bound to the merged rows.
    pub fn sources_can_stand_in(&self, mutated_later: bool) -> bool {
        let Some(kind) = &self.merge else { return true };
        let schema = &self.schema;
        let expires = !schema.ttl.is_empty() || schema.columns.iter().any(|column| column.ttl.is_some());
        let changes_rows = expires || schema.engine != MergeRule::KeepAll || kind.deduplicate.is_some();
        !(changes_rows && (kind.requested || mutated_later))
    }
}

impl PartRecord {
    pub fn new(id: PartId, name: PartName, created: u32) -> PartRecord {
        let (holders, pending, sources) = Default::default();
        PartRecord { id, name, created, holders, pending, recipe: None, sources }
    }

    /// This record and all below it, parents first.
    pub fn tree(&self) -> impl Iterator<Item = &PartRecord> {
        let mut stack = vec![self];
        std::iter::from_fn(move || stack.pop().inspect(|record| stack.extend(record.sources.iter().rev())))
    }

    /// The records that `disk` may have a use for: all but those below one that it holds.
    pub fn tree_for(&self, disk: Id) -> impl Iterator<Item = &PartRecord> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let record = stack.pop()?;
            stack.extend(record.sources.iter().rev().filter(|_| !record.holders.contains(&disk)));
            Some(record)
        })
    }

    pub(super) fn has_in_tree(&self, wanted: &impl Fn(&PartRecord) -> bool) -> bool {
        wanted(self) || self.sources.iter().any(|source| source.has_in_tree(wanted))
    }

    pub(super) fn add_holder(&mut self, disk: Id, parts: &BTreeSet<PartId>) {
        if parts.contains(&self.id) {
            self.remove_holder(disk, &|_| true);
            self.holders.insert(disk);
        } else if !self.holders.contains(&disk) {
            self.sources.iter_mut().for_each(|source| source.add_holder(disk, parts));
        }
    }

    pub(super) fn remove_holder(&mut self, disk: Id, from: &dyn Fn(PartId) -> bool) {
        if from(self.id) {
            self.holders.remove(&disk);
        }
        self.sources.iter_mut().for_each(|source| source.remove_holder(disk, from));
    }

    /// Replaces each record that nobody holds and nobody can make with what is left of its sources.
    pub(super) fn settle(mut self) -> Vec<PartRecord> {
        for source in std::mem::take(&mut self.sources) {
            let id = source.id;
            let left = source.settle();
            if left.first().is_none_or(|first| first.id != id) {
                self.recipe = None;
            }
            self.sources.extend(left);
        }
        if self.recipe.is_some() || !self.holders.is_empty() {
            return vec![self];
        }
        self.sources.iter_mut().for_each(|source| source.pending.extend(&self.pending));
        self.sources
    }
}
