//! Taking the rows of several tables at one moment, and putting them back at one moment.
//!
//! An insert reaches a table and the targets of its views in one transaction. So each of these is one transaction too,
//! over all the tables that share a coordinator.

use std::sync::Arc;

use futures::future::try_join_all;
use pando_storage::{Part, Snapshot};
use pando_types::{Result, fail};

use super::log::append;
use super::read::{Tolerance, resolve};
use super::{Inner, Table};

pub struct Restoration {
    pub table: Arc<Table>,
    pub rows: Snapshot,
}

/// The indexes of the tables, in groups that one transaction can reach.
fn by_coordinator(tables: &[&Table]) -> Vec<Vec<usize>> {
    let (mut rest, mut groups) = (Vec::from_iter(0..tables.len()), Vec::new());
    while let Some(&first) = rest.first() {
        groups.push(rest.extract_if(.., |index| tables[*index].shares_coordinator_with(tables[first])).collect());
    }
    groups
}

/// A snapshot of each table. An empty entry in all of their logs marks the moment, and writes go on meanwhile.
pub async fn snapshots_together(tables: &[Arc<Table>]) -> Result<Vec<Snapshot>> {
    let mut snapshots = Vec::from_iter(tables.iter().map(|_| None));
    for group in by_coordinator(&Vec::from_iter(tables.iter().map(|table| &**table))) {
        let members = Vec::from_iter(group.iter().map(|index| &*tables[*index]));
        let mark = format!("backup {}", members[0].host.new_id());
        loop {
            try_join_all(Vec::from_iter(group.iter().map(|index| tables[*index].gather_parts()))).await?;
            let draft = |index: usize, inner: &mut Inner| {
                let Some(parts) = resolve(inner, |_| true, Tolerance::Damaged) else { return Ok(None) };
                snapshots[group[index]] = Some(members[index].snapshot_of(inner, parts)?);
                Ok(Some(Vec::new()))
            };
            if append(&members, Some(&mark), draft).await? {
                break;
            }
        }
    }
    Ok(snapshots.into_iter().flatten().collect())
}

/// Adds the rows to their tables. Of the replicas that are asked with the same `ddl`, only the first does.
pub async fn restore_together(ddl: Option<&str>, all: Vec<Restoration>, must_be_empty: bool) -> Result<()> {
    let check_empty = |table: &Table, inner: &Inner| -> Result<()> {
        if must_be_empty && !inner.state.parts.is_empty() && !ddl.is_some_and(|it| inner.state.has_run(it)) {
            let name = &table.config.name;
            fail!(CANNOT_RESTORE_TABLE, "Table {name} has rows. To add to them, set allow_non_empty_tables = 1")
        }
        Ok(())
    };
    for Restoration { table, .. } in &all {
        table.prepare_to_write().await?;
        table.look(|inner| check_empty(table, inner))?;
    }
    let mut staged = Vec::new();
    for Restoration { table, rows } in all {
        if !table.has_run(ddl) {
            let copy = table.stage_snapshot(rows, "The backup", Part::copy).await?;
            staged.push((table, copy));
        }
    }
    let tables = Vec::from_iter(staged.iter().map(|(table, _)| &**table));
    for mut group in by_coordinator(&tables) {
        while !group.is_empty() {
            let members = Vec::from_iter(group.iter().map(|index| tables[*index]));
            let draft = |index: usize, inner: &mut Inner| {
                check_empty(members[index], inner)?;
                Ok(staged[group[index]].1.changes(inner, None))
            };
            if !append(&members, ddl, draft).await? {
                fail!(CANNOT_RESTORE_TABLE, "A column changed its type during the restore")
            }
            // Another replica may have been first with only some of these tables.
            group.retain(|index| ddl.is_some() && !tables[*index].has_run(ddl));
        }
    }
    Ok(())
}

impl Table {
    async fn gather_parts(self: &Arc<Self>) -> Result<()> {
        self.prepare_to_write().await?;
        self.pin(|_| true, |_, _| ()).await
    }
}
