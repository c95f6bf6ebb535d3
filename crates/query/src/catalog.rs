//! What the engine asks of the server: tables by name, and the way to other nodes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use pando_cluster::{Cluster, Connections};
use pando_sql::{Query, Setting, TableFunction, TableName};
use pando_storage::{Column, ColumnId, Predicate, Snapshot, TableSchema};
use pando_types::{Field, Result, Settings, batch_of};

use crate::QueryContext;

/// The virtual column that tells which shard a row is from, counting from 1.
pub const SHARD_NUMBER: &str = "_shard_num";

pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// The server as one user sees it. Every method checks that user's rights.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// A name without a database is a temporary table, or else one in `context.database`.
    async fn table(&self, name: &TableName, context: &QueryContext) -> Result<Table>;

    /// Every table function but `numbers`, `values` and `view`, which the engine has itself.
    async fn table_function(&self, call: &TableFunction, context: &QueryContext) -> Result<Table>;

    /// Checks a subquery's `SETTINGS` clause, or the settings that another node sent, and applies them.
    fn apply_settings(&self, changes: &[Setting], settings: &mut Settings) -> Result<()>;

    fn cluster(&self, name: &str) -> Result<Arc<Cluster>>;

    fn connections(&self) -> Arc<Connections>;

    /// The value of a function that describes this server: `getMacro` and `getSetting` with their argument, and
    /// `hostName`, `tcpPort`, `displayName`, `version`, `revision` and `uptime` with none.
    fn server_value(&self, function: &str, argument: &str, context: &QueryContext) -> Result<String>;
}

/// Lets another node's request in.
pub trait Gate: Send + Sync {
    /// A context for the user that the headers prove, with that user's default settings.
    fn admit(&self, headers: &http::HeaderMap, peer: Option<std::net::IpAddr>) -> Result<QueryContext>;

    /// Fails once the node is stopping. Until then, its stop waits for the token.
    fn begin_task(&self) -> Result<tokio_util::task::task_tracker::TaskTrackerToken>;
}

#[derive(Clone)]
pub struct Table {
    /// With its database. `None` if the name would mean nothing on another node: a temporary table, a table function.
    pub name: Option<TableName>,
    pub columns: Vec<Column>,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    Parts(Arc<dyn PartSource>),
    Rows(Arc<dyn RowSource>),
    /// Bound in the view's own database, and cast to the table's columns by name.
    View(Arc<Query>),
    /// Like a view, except that `FINAL` reaches the tables that the query reads.
    Merge(Arc<Query>),
    Distributed(DistributedSource),
}

#[derive(Clone)]
pub struct DistributedSource {
    pub cluster: Arc<Cluster>,
    /// On each shard. Without a database, the one of the user that the cluster's entry names.
    pub table: TableName,
    pub sharding_key: Option<String>,
}

/// A table of the MergeTree family.
#[async_trait]
pub trait PartSource: Send + Sync {
    fn schema(&self) -> Arc<TableSchema>;

    /// Brings [`Self::schema`] up to date if it can, for a statement that reads no rows.
    async fn refresh_schema(&self, _context: &QueryContext) {}

    /// Pins parts that hold everything acknowledged before this call.
    async fn snapshot(&self, context: &QueryContext) -> Result<Snapshot>;
}

/// Any other table: a system table, a Memory table, a remote server's.
#[async_trait]
pub trait RowSource: Send + Sync {
    /// Batches of just these columns, in this order; there may be none. Rows that fail `wanted` may be left out.
    async fn read(&self, columns: &[Field], wanted: &Predicate, context: &QueryContext) -> Result<BatchStream>;

    /// Whether it can also give the virtual column [`SHARD_NUMBER`].
    fn has_shards(&self) -> bool {
        false
    }
}

impl Table {
    /// A table without defaults or a name.
    pub fn of_fields(fields: &[Field], source: Source) -> Self {
        let column = |(field, id): (&Field, u32)| Column::new(ColumnId(id), &field.name, field.ty.clone());
        Self { name: None, columns: fields.iter().zip(0..).map(column).collect(), source }
    }

    /// Rows that are already in memory.
    pub fn of_batches(fields: &[Field], batches: Vec<RecordBatch>) -> Self {
        Self::of_fields(fields, Source::Rows(Arc::new(batches)))
    }
}

/// Batches whose columns are found by name.
#[async_trait]
impl RowSource for Vec<RecordBatch> {
    async fn read(&self, columns: &[Field], _: &Predicate, _: &QueryContext) -> Result<BatchStream> {
        let schema = pando_types::arrow_schema(columns);
        let pick = |batch: &RecordBatch| {
            let arrays = columns.iter().map(|column| Ok(batch.column(batch.schema().index_of(&column.name)?).clone()));
            batch_of(schema.clone(), arrays.collect::<Result<_>>()?, batch.num_rows())
        };
        Ok(stream::iter(self.iter().map(pick).collect::<Vec<_>>()).boxed())
    }
}
