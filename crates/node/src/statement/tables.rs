//! Dropping, detaching and renaming tables.

use std::sync::Arc;

use pando_replication::Opening;
use pando_sql::TableName;
use pando_types::{Result, Setting, error, fail};

use crate::Job;
use crate::catalog::{Attachment, Backing, Definition, Kind, Relation, State};
use crate::settings::MAX_TABLE_SIZE_TO_DROP;

/// Puts tables back under another name: the first, and after it its inner table, which follows it to its database.
fn put_as(state: &mut State, taken: Vec<Arc<Relation>>, name: &TableName) -> Result<()> {
    state.check_free(name)?;
    for (index, relation) in taken.iter().enumerate() {
        let table = if index == 0 { &name.table } else { &relation.name.table };
        state.put(
            relation.redefined(|definition| definition.name = TableName { table: table.clone(), ..name.clone() })?,
        );
    }
    Ok(())
}

impl Job {
    pub(super) fn check_droppable(&self, relation: &Relation) -> Result<()> {
        if self.node.has_lost_coordinator() && relation.definition.replica().is_some() {
            fail!(TABLE_IS_READ_ONLY, "Table {} cannot be dropped while ZooKeeper is unavailable", relation.name);
        }
        let bytes = crate::system::bytes_on_disk(relation, None);
        self.check_size(&relation.name, bytes, MAX_TABLE_SIZE_TO_DROP, self.node.config().max_table_size_to_drop)
    }

    /// Guards against removing much by mistake.
    pub(super) fn check_size(
        &self,
        name: &TableName,
        bytes: u64,
        setting: Setting<u64>,
        configured: u64,
    ) -> Result<()> {
        let limit = self.context.settings.explicit(setting).unwrap_or(configured);
        if limit > 0 && bytes > limit {
            fail!(
                TABLE_WAS_NOT_DROPPED,
                "This would remove {bytes} bytes of {name}, and the limit is {limit}. If that is meant, add SETTINGS {} = 0",
                setting.name
            );
        }
        Ok(())
    }

    pub(super) async fn drop_tables(
        &self,
        names: &[TableName],
        if_exists: bool,
        only_temporary: bool,
        only_views: bool,
    ) -> Result<()> {
        let (mut edit, mut temporary) = (self.node.catalog.edit().await, Vec::new());
        for name in names {
            let is_view = |kind: &Kind| matches!(kind, Kind::View { .. } | Kind::MaterializedView { .. });
            if only_views && self.relation(name).is_ok_and(|relation| !is_view(&relation.definition.kind)) {
                fail!(INCORRECT_QUERY, "{name} is a table, which DROP VIEW does not drop");
            }
            if self.session.temporary(name).is_some() {
                temporary.push(&name.table);
                continue;
            }
            let name = self.qualify(name)?;
            match edit.get(&name) {
                Ok(_) if !only_temporary => edit.take(&name).iter().try_for_each(|gone| self.check_droppable(gone))?,
                _ if if_exists => {}
                found => return found.and(Err(error!(UNKNOWN_TABLE, "There is no temporary table {}", name.table))),
            }
        }
        self.commit(edit).await?;
        self.session.state.lock().temporary.retain(|name, _| !temporary.contains(&name));
        Ok(())
    }

    pub(super) async fn detach(&self, name: &TableName, if_exists: bool, permanently: bool) -> Result<()> {
        let mut edit = self.node.catalog.edit().await;
        let relation = match edit.get(&self.qualify(name)?) {
            Err(_) if if_exists => return Ok(()),
            found => found?.clone(),
        };
        let attachment = if permanently { Attachment::DetachedPermanently } else { Attachment::Detached };
        let backing = Backing::Broken(error!(UNKNOWN_TABLE, "Table {} is detached", relation.name));
        edit.put(Relation::new(Definition { attachment, ..relation.definition.clone() }, backing));
        edit.commit(self.ddl_id()).await?;
        relation.backing.close().await;
        Ok(())
    }

    pub(super) async fn attach(&self, name: &TableName, if_not_exists: bool) -> Result<()> {
        let (name, mut edit) = (self.qualify(name)?, self.node.catalog.edit().await);
        let definition = match edit.tables.get(&name) {
            None => fail!(UNKNOWN_TABLE, "There is no detached table {name}"),
            Some(relation) if !relation.is_attached() => relation.definition.clone(),
            Some(_) if if_not_exists => return Ok(()),
            Some(_) => return edit.check_free(&name),
        };
        edit.put(self.node.open(Definition { attachment: Attachment::Attached, ..definition }, Opening::Attach).await?);
        self.commit(edit).await
    }

    pub(super) async fn rename(&self, pairs: &[(TableName, TableName)], if_exists: bool) -> Result<()> {
        let mut edit = self.node.catalog.edit().await;
        for (from, to) in pairs {
            let (from, to) = (self.qualify(from)?, self.qualify(to)?);
            match edit.get(&from) {
                Err(_) if if_exists => continue,
                found => found?,
            };
            let taken = edit.take(&from);
            put_as(&mut edit, taken, &to)?;
        }
        self.commit(edit).await
    }

    pub(super) async fn exchange(&self, first: &TableName, second: &TableName) -> Result<()> {
        let (first, second) = (self.qualify(first)?, self.qualify(second)?);
        let mut edit = self.node.catalog.edit().await;
        edit.get(&first).and(edit.get(&second))?;
        if first != second {
            let (firsts, seconds) = (edit.take(&first), edit.take(&second));
            put_as(&mut edit, firsts, &second)?;
            put_as(&mut edit, seconds, &first)?;
        }
        self.commit(edit).await
    }

    /// `SYSTEM RESTART REPLICA`: closes a table and opens it again from its disk.
    pub(super) async fn reopen(&self, name: &TableName) -> Result<()> {
        let mut edit = self.node.catalog.edit().await;
        let old = edit.get(name)?.clone();
        old.backing.close().await;
        let new = self.node.open_or_note_why(old.definition.clone()).await;
        edit.put(new.clone());
        edit.commit(None).await?;
        drop(edit);
        new.parts("SYSTEM RESTART REPLICA")?.writable().await
    }
}
