//! Commands on whole partitions and parts. Each is one entry, or one transaction over two tables.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pando_storage::{Part, Place, Snapshot, TableSchema};
use pando_types::{Result, fail};

use super::log::append;
use super::staging::{PARTS_AT_ONCE, StagedPart, Staging, conversion, types_agree};
use super::store::DETACHED;
use super::{Inner, Table};
use crate::fold::Change;
use crate::names::{PartId, PartName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    /// By its id.
    Partition(String),
    /// By its name.
    Part(String),
}

impl Selection {
    pub fn includes(&self, name: &PartName) -> bool {
        match self {
            Selection::All => true,
            Selection::Partition(id) => name.partition == *id,
            Selection::Part(part) => name.to_string() == *part,
        }
    }

    fn among<'a>(&self, names: impl Iterator<Item = &'a PartName>) -> Vec<PartName> {
        names.filter(|name| self.includes(name)).cloned().collect()
    }

    /// An empty partition is no error, but a part that is not there is.
    fn check_found(&self, found: bool) -> Result<()> {
        match self {
            Selection::Part(name) if !found => fail!(NO_SUCH_DATA_PART, "There is no part {name}"),
            _ => Ok(()),
        }
    }
}

/// Parts staged in one table with the rows of another's, and what those were.
pub(super) struct Copy {
    parts: Vec<Arc<StagedPart>>,
    schema: Arc<TableSchema>,
    originals: Vec<(PartId, Vec<u64>)>,
}

/// In each, `ddl` names the cluster statement, if it is one.
impl Table {
    /// `DROP PARTITION`, `DROP PART` and `TRUNCATE`.
    pub async fn drop_parts(&self, ddl: Option<&str>, selection: &Selection) -> Result<()> {
        self.remove(ddl, selection, |parts| Change::Drop { parts, forget_inserts: true }).await
    }

    /// The parts stay on every replica's disk, and any replica can attach them again.
    pub async fn detach(&self, ddl: Option<&str>, selection: &Selection) -> Result<()> {
        self.remove(ddl, selection, |parts| Change::Detach { parts }).await
    }

    async fn remove(
        &self,
        ddl: Option<&str>,
        selection: &Selection,
        change: fn(Vec<PartName>) -> Change,
    ) -> Result<()> {
        self.prepare_to_write().await?;
        let draft = |inner: &mut Inner| {
            let parts = selection.among(inner.state.parts.keys());
            selection.check_found(!parts.is_empty())?;
            Ok(Some(Vec::from_iter((!parts.is_empty()).then(|| change(parts)))))
        };
        self.append(ddl, draft).await.map(drop)
    }

    /// Attaches detached parts under new block numbers, and also those that are in this replica's `detached/`.
    pub async fn attach(self: &Arc<Self>, ddl: Option<&str>, selection: &Selection) -> Result<()> {
        self.prepare_to_write().await?;
        if ddl.is_some_and(|statement| self.look(|inner| inner.state.has_run(statement))) {
            return Ok(());
        }
        let (mut files, mut linked) = (Vec::new(), Vec::new());
        for (_, part) in self.detached_files(selection).await? {
            let part = Arc::new(part?);
            files.push(part.clone());
            linked
                .push(self.clone().stage_with(move |place| part.verify().and_then(|()| part.link(place.path))).await?);
        }
        let draft = |inner: &mut Inner| {
            let (state, mut blocks) = (&inner.state, inner.state.blocks.clone());
            let mut changes = Vec::new();
            for detached in selection.among(state.detached.keys()) {
                if !types_agree(&state.detached[&detached].1, &state.schema) {
                    fail!(INCOMPATIBLE_COLUMNS, "A column has changed its type since part {detached} was detached")
                }
                changes.push(Change::Attach {
                    name: PartName::of_block(&detached.partition, blocks.take(&detached.partition)),
                    detached,
                });
            }
            changes.extend(linked.iter().map(|part| part.add(&mut blocks).0));
            selection.check_found(!changes.is_empty())?;
            Ok(Some(changes))
        };
        self.append(ddl, draft).await?;
        self.on_disk(move |_| files.iter().try_for_each(|part| part.remove())).await
    }

    /// `DROP DETACHED PARTITION` and `DROP DETACHED PART`.
    pub async fn drop_detached(self: &Arc<Self>, ddl: Option<&str>, selection: &Selection) -> Result<()> {
        self.prepare_to_write().await?;
        let files = self.detached_files(selection).await?;
        let draft = |inner: &mut Inner| {
            let parts = selection.among(inner.state.detached.keys());
            selection.check_found(!parts.is_empty() || !files.is_empty())?;
            Ok(Some(Vec::from_iter((!parts.is_empty()).then_some(Change::DropDetached { parts }))))
        };
        self.append(ddl, draft).await?;
        self.on_disk(move |table| {
            let folder = table.config.folder.join(DETACHED);
            files.iter().try_for_each(|(name, _)| Ok(table.host.config.disk.remove(&folder.join(name))?))
        })
        .await
    }

    /// What is selected in `detached/`. What Pando set aside there is selected only by its full name.
    async fn detached_files(self: &Arc<Self>, selection: &Selection) -> Result<Vec<(String, Result<Part>)>> {
        let selected = |(name, part): &(String, Result<Part>)| match (selection, part) {
            (Selection::Part(wanted), _) => name == wanted,
            (_, Err(_)) => false,
            _ if super::status::reason_of(name).is_some() => false,
            (Selection::Partition(id), Ok(part)) => part.partition_id() == id,
            (Selection::All, _) => true,
        };
        Ok(self.all_detached_files().await?.into_iter().filter(selected).collect())
    }

    pub(super) async fn all_detached_files(self: &Arc<Self>) -> Result<Vec<(String, Result<Part>)>> {
        self.on_disk(|table| {
            let (disk, folder) = (&table.host.config.disk, table.config.folder.join(DETACHED));
            let open = |name: String| (name.clone(), Part::open(Place { disk: disk.clone(), path: folder.join(name) }));
            Ok(disk.list(&folder)?.into_iter().map(open).collect())
        })
        .await
    }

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
        let parts = if bare(from) == bare(to) && snapshot.parts.iter().all(|part| part.mutations.is_empty()) {
            let parts = snapshot.parts.into_iter().map(|pinned| pinned.part).filter(|part| part.rows() > 0);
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

    /// `CHECK TABLE`: reads every byte of each part. One that fails is fetched again, if another replica has it.
    pub async fn check(self: &Arc<Self>, selection: &Selection) -> Result<Vec<(String, Result<()>)>> {
        let mut outcomes = Vec::new();
        for status in self.parts().into_iter().filter(|status| status.active && selection.includes(&status.name)) {
            let verified = self.host.blocking(move || status.part.verify()).await;
            outcomes.push((status.name.to_string(), verified));
        }
        self.changed.raise();
        Ok(outcomes)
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
