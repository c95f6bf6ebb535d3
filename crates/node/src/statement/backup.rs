//! `BACKUP` and `RESTORE`.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use pando_cluster::ddl::Executor as _;
use pando_replication::{Restoration, Table, restore_together, snapshots_together};
use pando_sql::{Backup, Expr};
use pando_storage::{Snapshot, TableSchema};
use pando_types::{Result, error, fail};
use uuid::Uuid;

use super::Executor;
use crate::Job;
use crate::backup::{Draft, Manifest, SavedTable, Selection, host_folder, host_folders, locate};
use crate::catalog::{Definition, Kind, Relation};
use crate::clock::unix_now;
use crate::rows::{Rows, rows};
use crate::settings::{ALLOW_NON_EMPTY_TABLES, STRUCTURE_ONLY};

/// This node's place in the cluster that the statement runs on.
#[derive(Clone, Copy)]
struct Seat {
    shard: usize,
    replica: usize,
    shards: usize,
}

fn report(id: &str, status: &str) -> Result<Rows> {
    rows!([id], |id| { "id": "String" = id, "status": "String" = status })
}

impl Job {
    async fn seat(&self) -> Result<Option<Seat>> {
        let Some(entry) = &self.ddl else { return Ok(None) };
        for (shard, hosts) in entry.hosts.iter().enumerate() {
            for (replica, host) in hosts.iter().enumerate() {
                if Executor(self.node.clone()).is_this_node(host).await {
                    return Ok(Some(Seat { shard, replica, shards: entry.hosts.len() }));
                }
            }
        }
        fail!(ABORTED, "This node cannot find itself among the statement's hosts")
    }

    /// Checks the user's rights, and gives an id that is the same on every host.
    fn begin_backup_or_restore(&self) -> Result<String> {
        self.session.check_access_for(&self.statement.kind, &self.context.database)?;
        Ok(self.ddl_id().map_or_else(|| Uuid::new_v4().to_string(), str::to_owned))
    }

    pub(super) async fn back_up(&self, Backup { elements, path }: &Backup) -> Result<Rows> {
        let (id, seat, host) = (self.begin_backup_or_restore()?, self.seat().await?, &self.node.host);
        let (config, path, own_id) = (self.node.config(), path.clone(), id.clone());
        let begin = move || {
            let folder = locate(&config.backup_paths, &path)?;
            let own = seat.map_or(folder.clone(), |seat| folder.join(host_folder(seat.shard, seat.replica)));
            for found in host_folders(&folder, None).iter().chain([&folder]) {
                if Manifest::read(found)?.is_some_and(|manifest| manifest.id != own_id) {
                    fail!(BACKUP_ALREADY_EXISTS, "Backup '{path}' already exists");
                }
            }
            match Manifest::read(&own)? {
                // This host had finished, and was restarted before it could say so.
                Some(_) => Ok(None),
                None if own.exists() => fail!(BACKUP_ALREADY_EXISTS, "'{path}' already exists"),
                None => Draft::new(own).map(Some),
            }
        };
        let Some(draft) = host.blocking(begin).await?.map(Arc::new) else { return report(&id, "BACKUP_CREATED") };

        let (catalog, holders) = self.catalog_as_backup();
        let Selection { databases, mut tables } = Selection::of(&catalog, elements, &self.context.database, &id)?;
        let (mut places, mut sources) = (Vec::new(), Vec::new());
        for (place, (index, table)) in tables.iter().enumerate() {
            if table.holder().keeps_log() {
                places.push(place);
                sources.push(holders[*index].parts("BACKUP")?.clone());
            } else if table.holder().kind == Kind::Memory {
                let name = &holders[*index].name;
                self.context.progress.notify(format!("The rows of Memory table {name} are not in the backup"));
            }
        }
        for (place, snapshot) in places.into_iter().zip(snapshots_together(&sources).await?) {
            let SavedTable { definition, inner, parts } = &mut tables[place].1;
            inner.as_mut().unwrap_or(definition).schema = TableSchema::clone(&snapshot.schema);
            for part in if self.context.settings.get(STRUCTURE_ONLY) { Vec::new() } else { snapshot.parts().to_vec() } {
                let (draft, at, expressions) = (draft.clone(), (place, parts.len()), self.node.engine.expressions());
                let scratch = self.node.config().path.join("tmp");
                parts.push(host.blocking(move || draft.save_part(at, &part, &expressions, &scratch)).await?);
            }
        }
        let tables = tables.into_iter().map(|(_, table)| table).collect();
        let manifest = Manifest { id: id.clone(), shards: seat.map(|seat| seat.shards), databases, tables };
        host.blocking(move || draft.finish(&manifest)).await?;
        report(&id, "BACKUP_CREATED")
    }

    /// All that there is to choose from, and for each table the one that holds its rows.
    fn catalog_as_backup(&self) -> (Manifest, Vec<Arc<Relation>>) {
        let state = self.node.catalog.state();
        let inner_names = BTreeSet::from_iter(state.tables.values().filter_map(|it| it.definition.inner_name()));
        let saved = |outer: &Arc<Relation>| {
            let inner = outer.definition.inner_name().and_then(|name| state.tables.get(&name));
            let (definition, holder) = (outer.definition.clone(), inner.unwrap_or(outer).clone());
            (SavedTable { definition, inner: inner.map(|it| it.definition.clone()), parts: Vec::new() }, holder)
        };
        let (tables, holders) = state.attached().filter(|it| !inner_names.contains(&it.name)).map(saved).unzip();
        (Manifest { databases: state.databases.values().cloned().collect(), tables, ..Manifest::default() }, holders)
    }

    pub(super) async fn restore(&self, backup: &Backup) -> Result<Rows> {
        let (id, seat) = (self.begin_backup_or_restore()?, self.seat().await?);
        let (config, context, seed) = (self.node.config(), self.context.clone(), id.clone());
        let Backup { elements, path } = backup.clone();
        // Every byte is checked before anything is changed.
        let read = move || {
            let whole = locate(&config.backup_paths, &path)?;
            let own = seat.map(|seat| whole.join(host_folder(seat.shard, seat.replica))).filter(|own| own.exists());
            let sibling = || host_folders(&whole, Some(seat?.shard)).into_iter().next();
            let folder = own.or_else(sibling).unwrap_or_else(|| whole.clone());
            let manifest = match (Manifest::read(&folder)?, seat) {
                (None, None) if !host_folders(&whole, None).is_empty() => {
                    fail!(
                        BAD_ARGUMENTS,
                        "Backup '{path}' is a cluster's. Restore it ON CLUSTER, or name one host's folder in it"
                    )
                }
                (None, _) => fail!(BACKUP_NOT_FOUND, "There is no backup '{path}' for this server"),
                (Some(manifest), Some(Seat { shards, .. })) => {
                    let saved = manifest.shards.filter(|_| folder != whole).unwrap_or(1);
                    if saved != shards {
                        fail!(BAD_ARGUMENTS, "Backup '{path}' has {saved} of the shards, and the cluster has {shards}");
                    }
                    manifest
                }
                (Some(manifest), None) => manifest,
            };
            let selection = Selection::of(&manifest, &elements, &context.database, &seed);
            let selection = selection.map_err(|error| error.context(format!("Backup '{path}'")))?;
            let with_rows = selection.tables.iter().filter(|_| !context.settings.get(STRUCTURE_ONLY));
            let parts: Vec<_> = with_rows.map(|(index, _)| manifest.open_parts(&folder, *index)).try_collect()?;
            Ok((selection, parts))
        };
        let (selection, parts) = self.node.host.blocking(read).await?;

        let (tables, mut restorations) = (selection.tables.clone(), Vec::new());
        self.uninterrupted(|job| async move { job.create_missing(selection).await }).await?;
        for ((_, saved), parts) in tables.iter().zip(parts).filter(|((_, saved), _)| saved.holder().keeps_log()) {
            let schema = self.node.compile(&saved.holder().schema)?;
            restorations.push(Restoration { table: self.table_for(saved)?, rows: Snapshot::new(schema, parts) });
        }
        restore_together(self.ddl_id(), restorations, !self.context.settings.get(ALLOW_NON_EMPTY_TABLES)).await?;
        report(&id, "RESTORED")
    }

    fn table_for(&self, saved: &SavedTable) -> Result<Arc<Table>> {
        let holder = self.data_of(&saved.definition.name)?;
        let table = holder.parts("RESTORE")?.clone();
        let same_rule = table.schema().engine == saved.holder().schema.engine;
        let differs = || error!(CANNOT_RESTORE_TABLE, "Table {} has another engine than in the backup", holder.name);
        same_rule.then_some(table).ok_or_else(differs)
    }

    /// These edits go without the cluster statement's id. If the node dies before the rows are in, it must run again.
    async fn create_missing(&self, Selection { databases, mut tables }: Selection) -> Result<()> {
        let mut edit = self.node.catalog.edit().await;
        for (_, SavedTable { definition, .. }) in &tables {
            if !definition.keeps_log()
                && edit.find(&definition.name).is_some_and(|it| it.definition.kind != definition.kind)
            {
                fail!(CANNOT_RESTORE_TABLE, "{} exists, and is not what it is in the backup", definition.name);
            }
        }
        for database in databases {
            edit.databases.entry(database.name.clone()).or_insert(database);
        }
        edit.commit(None).await?;
        // Inserts fail while a view lacks its target.
        tables.sort_by_key(|(_, table)| matches!(table.definition.kind, Kind::MaterializedView { .. }));
        for (_, SavedTable { definition, inner, .. }) in tables {
            if edit.find(&definition.name).is_some() {
                continue;
            }
            for definition in inner.into_iter().chain([definition]) {
                if edit.find(&definition.name).is_none() {
                    edit.check_free(&definition.name)?;
                    let made = self.node.make(self.for_this_node(definition).await?, &edit).await?;
                    edit.put(made.clone());
                    if let Err(error) = edit.commit(None).await {
                        self.node.bury(&made, false).await;
                        return Err(error);
                    }
                }
            }
        }
        self.node.await_mirror().await;
        Ok(())
    }

    /// With a folder of its own, and this node's macros in its replica's path and name.
    async fn for_this_node(&self, mut definition: Definition) -> Result<Definition> {
        if let Kind::MergeTree { replica: Some(replica) } = &mut definition.kind {
            let declared = replica.declared.clone().map(Expr::string);
            *replica = self.replica(&definition.name, &definition.uuid, &mut &declared[..]).await?;
        }
        Ok(Definition { id: Uuid::new_v4().simple().to_string(), modified: unix_now(), ..definition })
    }
}
