//! Making, opening and removing what is behind a table's definition.

use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, stream};
use pando_replication::{Opening, Table, TableConfig};
use pando_sql::parse_query;
use pando_storage::{Disk, LocalDisk};
use pando_types::{ErrorKind, Result, error, fail};

use super::{Backing, Definition, Distributed, Edit, Kind, MaterializedView, Relation};
use crate::Node;
use crate::insert::Outbox;
use crate::schema::source_table;
use crate::tables::MemoryTable;

/// Tables that are opened at once when the node starts.
const OPENED_AT_ONCE: usize = 16;

/// Where in the node's own store a table that is not replicated has its log.
fn local_log(definition: &Definition) -> String {
    format!("/tables/{}", definition.id)
}

impl Node {
    fn folder(&self, definition: &Definition) -> PathBuf {
        self.config().path.join("store").join(&definition.id)
    }

    async fn open_table(&self, definition: &Definition, opening: Opening) -> Result<Arc<Table>> {
        let (coordinator, path, replica) = match definition.replica() {
            Some(replica) => (&self.shared("A Replicated table")?.coordinator, replica.path.clone(), &*replica.name),
            None => (&self.store, local_log(definition), "local"),
        };
        let config = TableConfig {
            name: definition.name.to_string(),
            folder: self.folder(definition),
            coordinator: coordinator.clone(),
            path,
            replica: replica.to_owned(),
            replicated: definition.replica().is_some(),
        };
        Table::open(self.host.clone(), config, opening).await
    }

    pub(crate) async fn open(self: &Arc<Self>, definition: Definition, opening: Opening) -> Result<Arc<Relation>> {
        let backing = match &definition.kind {
            Kind::MergeTree { .. } | Kind::Log { .. } => Backing::Parts(self.open_table(&definition, opening).await?),
            Kind::Memory => Backing::Memory(Arc::new(MemoryTable::new(&definition.schema))),
            Kind::Null => Backing::Null,
            Kind::Merge { database, pattern } => {
                Backing::Merge { database: database.clone(), pattern: pattern.clone() }
            }
            Kind::Distributed { cluster, table, sharding_key } => Backing::Distributed(Distributed {
                cluster: cluster.clone(),
                table: table.clone(),
                sharding_key: sharding_key.clone(),
                outbox: Outbox::open(self, self.folder(&definition))?,
            }),
            Kind::View { .. } | Kind::MaterializedView { .. } => view_backing(&definition)?,
        };
        Ok(Relation::new(definition, backing))
    }

    /// Makes a table that is in no state yet. It must then be committed or buried.
    pub(crate) async fn make(self: &Arc<Self>, definition: Definition, turn: &Edit<'_>) -> Result<Arc<Relation>> {
        if !definition.has_folder() {
            return self.open(definition, Opening::Attach).await;
        }
        // A dropped table may still hold the path in the coordinator that this one wants.
        self.bury_waiting_tables(turn).await;
        self.catalog.dig(&definition).await?;
        let made = self.open(definition.clone(), Opening::Create(definition.schema.clone())).await;
        if made.is_err() {
            self.remove_remains(&definition).await?;
        }
        made
    }

    /// Opens the tables that the catalog lists and that are not open for a passing reason.
    pub(crate) async fn open_waiting_tables(self: &Arc<Self>) {
        if !self.catalog.state().tables.values().any(|relation| relation.waits_to_be_opened()) {
            return;
        }
        let mut edit = self.catalog.edit().await;
        let waiting = edit.tables.values().filter(|relation| relation.waits_to_be_opened());
        let opening: Vec<_> = waiting.map(|relation| self.open_or_note_why(relation.definition.clone())).collect();
        for relation in stream::iter(opening).buffer_unordered(OPENED_AT_ONCE).collect::<Vec<_>>().await {
            edit.put(relation);
        }
        if let Err(error) = edit.commit(None).await {
            tracing::error!("Cannot write the catalog: {}", error.message);
        }
    }

    pub(crate) async fn open_or_note_why(self: &Arc<Self>, definition: Definition) -> Arc<Relation> {
        self.open(definition.clone(), Opening::Attach).await.unwrap_or_else(|error| {
            let error = error.context(format!("Cannot open table {}", definition.name));
            tracing::warn!("{}", error.message);
            Relation::new(definition, Backing::Broken(error))
        })
    }

    /// Removes the data of a table that has a grave. With `everywhere`, its other replicas are being dropped too.
    /// What cannot be done now is tried again later.
    pub(crate) async fn bury(&self, relation: &Relation, everywhere: bool) {
        let definition = &relation.definition;
        if !definition.has_folder() {
            return;
        }
        let left = match &relation.backing {
            Backing::Broken(_) => self.leave_replicas(definition).await,
            Backing::Parts(table) => destroy(table, everywhere).await,
            other => {
                other.close().await;
                Ok(())
            }
        };
        let removed = if left.is_ok() { self.remove_remains(definition).await } else { left };
        if let Err(error) = removed {
            tracing::warn!("Dropped table {} is not removed yet: {}", definition.name, error.message);
            self.catalog.unburied.lock().push(definition.clone());
        }
    }

    /// The lock on the catalog keeps this from racing a `CREATE` of the same replica.
    pub(crate) async fn bury_waiting_tables(&self, _turn: &Edit<'_>) {
        let connected = !self.has_lost_coordinator();
        let ready = |definition: &mut Definition| connected || definition.replica().is_none();
        let waiting: Vec<_> = self.catalog.unburied.lock().extract_if(.., ready).collect();
        for definition in waiting {
            self.bury(&Relation::unopened(definition), false).await;
        }
    }

    /// Takes a replica that is not open out of its table. One that cannot be opened stays listed there.
    async fn leave_replicas(&self, definition: &Definition) -> Result<()> {
        let has_data = LocalDisk.list(&self.folder(definition)).is_ok_and(|entries| !entries.is_empty());
        if definition.replica().is_none() || !has_data {
            return Ok(());
        }
        match self.open_table(definition, Opening::Attach).await {
            Ok(table) => destroy(&table, false).await,
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(_) => Ok(()),
        }
    }

    async fn remove_remains(&self, definition: &Definition) -> Result<()> {
        let folder = self.folder(definition);
        self.host.blocking(move || Ok(LocalDisk.remove(&folder)?)).await?;
        self.store.delete_all(&local_log(definition)).await?;
        self.catalog.fill(definition).await
    }
}

async fn destroy(table: &Table, everywhere: bool) -> Result<()> {
    let destroyed = table.destroy(everywhere).await;
    if destroyed.is_err() {
        table.close().await;
    }
    destroyed
}

fn view_backing(definition: &Definition) -> Result<Backing> {
    match &definition.kind {
        Kind::View { query } => Ok(Backing::View(Arc::new(parse_query(query)?))),
        Kind::MaterializedView { query, to } => {
            let query = Arc::new(parse_query(query)?);
            let source = source_table(&query).cloned();
            let source =
                source.ok_or_else(|| error!(INCORRECT_QUERY, "A materialized view must select from a table"))?;
            let target = to.clone().or_else(|| definition.inner_name()).unwrap_or_default();
            if source == target || source == definition.name || target == definition.name {
                fail!(BAD_ARGUMENTS, "Materialized view {} would feed itself", definition.name);
            }
            Ok(Backing::MaterializedView(MaterializedView { query, source, target }))
        }
        _ => fail!(LOGICAL_ERROR, "Table {} is not a view", definition.name),
    }
}

impl Relation {
    /// The same data under a changed definition.
    pub fn redefined(&self, change: impl FnOnce(&mut Definition)) -> Result<Arc<Self>> {
        let mut definition = self.definition.clone();
        change(&mut definition);
        let backing = match self.backing {
            Backing::View(_) | Backing::MaterializedView(_) => view_backing(&definition)?,
            _ => self.backing.clone(),
        };
        Ok(Self::new(definition, backing))
    }
}
