//! Gives a table the rows of another, or of a backup: staged first, and then added by one entry.
//!
//! Wherever it is taken, `ddl` names the cluster statement, if this is one.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pando_storage::{Part, Place, Snapshot, TableSchema};
use pando_types::{Result, fail};

use super::log::append;
use super::staging::{PARTS_AT_ONCE, StagedPart, Staging, conversion, types_agree};
use super::{Inner, Selection, Table};
use crate::fold::Change;
use crate::names::PartId;

/// Parts staged in one table with the rows of another's, and what those were.
pub(super) struct Copy {
    parts: Vec<Arc<StagedPart>>,
    schema: Arc<TableSchema>,
    originals: Vec<(PartId, Vec<u64>)>,
}

impl Table {
    /// `ATTACH PARTITION FROM`, or with `replace`, `REPLACE PARTITION FROM`.
    pub async fn copy_from(
        self: &Arc<Self>,
        ddl: Option<&str>,
        source: &Arc<Table>,
        selection: &Selection,
        replace: bool,
    ) -> Result<()> {
        loop {
            let copy = self.stage_copy(source, selection).await?;
            if self.append(ddl, |inner| Ok(copy.changes(inner, replace.then_some(selection)))).await? {
                return Ok(());
            }
        }
    }

    /// `MOVE PARTITION TO TABLE`. The rows are in exactly one of the tables at every moment.
    pub async fn move_to(
        self: &Arc<Self>,
        ddl: Option<&str>,
        target: &Arc<Table>,
        selection: &Selection,
    ) -> Result<()> {
        if !self.shares_coordinator_with(target) {
            fail!(NOT_IMPLEMENTED, "MOVE PARTITION needs both tables to be replicated, or neither")
        }
        self.writable().await?;
        while !Arc::ptr_eq(self, target) {
            let copy = target.stage_copy(self, selection).await?;
            let draft = |index: usize, inner: &mut Inner| {
                if index == 0 {
                    return Ok(copy.changes(inner, None));
                }
                let parts = selection.among(inner.state.parts.keys());
                Ok((versions(inner, selection) == copy.originals)
                    .then(|| vec![Change::Drop { parts, forget_inserts: false }]))
            };
            if append(&[target, self], ddl, draft).await? {
                break;
            }
        }
        Ok(())
    }

    /// Whether one transaction can append to both logs.
    pub fn shares_coordinator_with(&self, other: &Table) -> bool {
        Arc::ptr_eq(&self.config.coordinator, &other.config.coordinator)
    }

    async fn stage_copy(self: &Arc<Self>, source: &Arc<Table>, selection: &Selection) -> Result<Copy> {
        self.prepare_to_write().await?;
        source.catch_up().await?;
        let pinned = source.pin(
            |name| selection.includes(name),
            |inner, parts| (source.snapshot_of(inner, parts), versions(inner, selection)),
        );
        let (snapshot, originals) = pinned.await?;
        let linked = self.stage_snapshot(snapshot?, &source.config.name, |part, place| part.link(place.path));
        Ok(Copy { originals, ..linked.await? })
    }

    /// Stages the rows of `source`. Where its parts suit this table as they are, `bring` puts them in their places.
    pub(super) async fn stage_snapshot(
        self: &Arc<Self>,
        snapshot: Snapshot,
        source: &str,
        bring: fn(&Arc<Part>, Place) -> Result<Part>,
    ) -> Result<Copy> {
        let schema = self.schema();
        let (from, to) = (&**snapshot.schema, &*schema);
        let fields = |schema: &TableSchema| {
            schema.stored_columns().map(|column| (column.name.clone(), column.ty.to_string())).sorted().collect_vec()
        };
        if fields(from) != fields(to) {
            fail!(INCOMPATIBLE_COLUMNS, "{source} and {} have different columns", self.config.name)
        }
        if (&from.partition_key, &from.sorting_key) != (&to.partition_key, &to.sorting_key) {
            fail!(BAD_ARGUMENTS, "{source} and {} have different keys", self.config.name)
        }
        // Stored bytes know columns and indexes by id, so files can be shared only between tables of one history.
        let bare = |schema: &TableSchema| TableSchema { settings: Default::default(), comment: None, ..schema.clone() };
        let parts = if bare(from) == bare(to) && snapshot.parts().iter().all(|part| part.mutations.is_empty()) {
            let parts = snapshot.parts().iter().map(|pinned| pinned.part.clone()).filter(|part| part.rows() > 0);
            let staged = parts.map(|part| self.clone().stage_with(move |place| bring(&part, place))).collect_vec();
            stream::iter(staged).buffered(PARTS_AT_ONCE).try_collect().await?
        } else {
            let mut staging = Staging::new(self.clone(), self.compiled(&schema)?, 0);
            let convert = conversion(&snapshot.schema, staging.schema())?;
            staging.copy(&snapshot, &convert).await?;
            staging.into_parts().await?
        };
        Ok(Copy { parts, schema, originals: Vec::new() })
    }
}

impl Copy {
    /// `None` if the table's types have changed since the copy was made.
    pub(super) fn changes(&self, inner: &Inner, replaced: Option<&Selection>) -> Option<Vec<Change>> {
        let dropped =
            replaced.map(|selection| selection.among(inner.state.parts.keys())).filter(|parts| !parts.is_empty());
        let mut blocks = inner.state.blocks.clone();
        let drop = dropped.map(|parts| Change::Drop { parts, forget_inserts: true });
        let changes = drop.into_iter().chain(self.parts.iter().map(|part| part.add(&mut blocks).0));
        types_agree(&self.schema, &inner.state.schema).then(|| changes.collect())
    }
}

fn versions(inner: &Inner, selection: &Selection) -> Vec<(PartId, Vec<u64>)> {
    let roots = inner.state.parts.values().filter(|root| selection.includes(&root.name));
    roots.map(|root| (root.id, root.pending.clone())).collect()
}
