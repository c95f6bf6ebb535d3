//! A table or a view as the running node has it.

use std::sync::Arc;

use pando_replication::Table;
use pando_sql::{Query, TableName};
use pando_storage::TableSchema;
use pando_types::{Error, ErrorKind, Result, error};

use super::definition::encode;
use super::{Attachment, Definition};
use crate::insert::Outbox;
use crate::schema::engine_of;
use crate::tables::MemoryTable;

pub struct Relation {
    /// Without a database if the table is temporary.
    pub name: TableName,
    pub definition: Definition,
    pub backing: Backing,
    declared_schema: Arc<TableSchema>,
    /// The definition as it is stored.
    pub(super) record: Arc<[u8]>,
}

#[derive(Clone)]
pub enum Backing {
    Parts(Arc<Table>),
    Memory(Arc<MemoryTable>),
    Null,
    Distributed(Distributed),
    Merge {
        database: String,
        pattern: String,
    },
    View(Arc<Query>),
    MaterializedView(MaterializedView),
    /// It is not open, and using it gives this error. If that is a passing one, opening is tried again.
    Broken(Error),
}

#[derive(Clone)]
pub struct Distributed {
    /// May hold macros. It is looked up for each statement, since the configuration may change.
    pub cluster: String,
    pub table: TableName,
    pub sharding_key: Option<String>,
    pub outbox: Arc<Outbox>,
}

#[derive(Clone)]
pub struct MaterializedView {
    pub query: Arc<Query>,
    pub source: TableName,
    pub target: TableName,
}

impl Relation {
    pub fn new(definition: Definition, backing: Backing) -> Arc<Self> {
        let (name, declared_schema) = (definition.name.clone(), Arc::new(definition.schema.clone()));
        Arc::new(Self { name, declared_schema, record: encode(&definition).into(), definition, backing })
    }

    /// A table as it is read from a record, which is when a plain `DETACH` ends.
    pub fn unopened(mut definition: Definition) -> Arc<Self> {
        if definition.attachment == Attachment::Detached {
            definition.attachment = Attachment::Attached;
        }
        let backing = Backing::Broken(error!(ABORTED, "Table {} is not open yet", definition.name));
        Self::new(definition, backing)
    }

    pub fn is_attached(&self) -> bool {
        self.definition.attachment == Attachment::Attached
    }

    pub fn waits_to_be_opened(&self) -> bool {
        self.is_attached() && matches!(&self.backing, Backing::Broken(error) if error.kind() == ErrorKind::Unavailable)
    }

    pub fn schema(&self) -> Arc<TableSchema> {
        self.table().map_or_else(|| self.declared_schema.clone(), |table| table.schema())
    }

    pub fn engine_name(&self) -> String {
        engine_of(&self.definition.kind, &self.schema()).map(|engine| engine.name).unwrap_or_default()
    }

    pub fn table(&self) -> Option<&Arc<Table>> {
        if let Backing::Parts(table) = &self.backing { Some(table) } else { None }
    }

    /// The error for asking this table to do what its engine doesn't.
    pub fn cannot(&self, what: &str) -> Error {
        match &self.backing {
            Backing::Broken(error) => error.clone(),
            _ => error!(
                NOT_IMPLEMENTED,
                "Table {} has the engine {}, which does not support {what}",
                self.name,
                self.engine_name()
            ),
        }
    }

    pub fn parts(&self, needed_for: &str) -> Result<&Arc<Table>> {
        self.table().ok_or_else(|| self.cannot(needed_for))
    }

    pub fn replica(&self, needed_for: &str) -> Result<&Arc<Table>> {
        self.table().filter(|_| self.definition.replica().is_some()).ok_or_else(|| self.cannot(needed_for))
    }
}

impl Backing {
    /// Stops the table's background work and leaves its data in place.
    pub async fn close(&self) {
        match self {
            Self::Parts(table) => {
                if let Err(error) = table.flush().await {
                    tracing::debug!("{} is closed with work left for its next start: {error}", table.config().name);
                }
                table.close().await;
            }
            Self::Distributed(distributed) => distributed.outbox.close().await,
            _ => {}
        }
    }
}
