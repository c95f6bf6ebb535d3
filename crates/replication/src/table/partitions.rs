//! Commands on one table's whole partitions and parts. Each that changes them is one entry.

use std::sync::Arc;

use pando_storage::{Part, Place};
use pando_types::{Result, fail};

use super::staging::types_agree;
use super::store::DETACHED;
use super::{Inner, Table};
use crate::fold::Change;
use crate::names::PartName;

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

    pub(super) fn among<'a>(&self, names: impl Iterator<Item = &'a PartName>) -> Vec<PartName> {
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
        if self.has_run(ddl) {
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

    /// `CHECK TABLE`: reads every byte of each part. One that fails is fetched again, if another replica has it.
    pub async fn check(self: &Arc<Self>, selection: &Selection) -> Result<Vec<(String, Result<()>)>> {
        let mut outcomes = Vec::new();
        for status in self.parts().into_iter().filter(|status| status.active && selection.includes(&status.name)) {
            let verified = self.host.blocking(move || status.part.verify()).await;
            outcomes.push((status.name.to_string(), verified));
        }
        self.update(Inner::put_all_on_agenda);
        Ok(outcomes)
    }
}
