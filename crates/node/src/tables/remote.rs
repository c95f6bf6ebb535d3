//! Reads a table of other servers over the native protocol, which ClickHouse speaks too.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pando_cluster::{Cluster, LoadBalancing, Replica, Shard};
use pando_formats::protocol::{Client, Login};
use pando_query::{BatchStream, QueryContext, RowSource, Source, Table};
use pando_sql::{Name, TableSource};
use pando_storage::Predicate;
use pando_types::{ErrorKind, Field, Result, Settings, arrow_schema, batch_of, error, fail};

use crate::Node;
use crate::settings::value_of;

/// Shards that are read at once.
const SHARDS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Remote {
    pub node: Arc<Node>,
    pub cluster: Arc<Cluster>,
    pub source: TableSource,
}

impl Remote {
    /// Learns the columns from the first shard that answers.
    pub async fn into_table(self, context: &QueryContext) -> Result<Table> {
        let sql = format!("SELECT * FROM {} LIMIT 0", self.source);
        let mut outcome = Err(error!(BAD_ARGUMENTS, "No address is given"));
        for shard in &self.cluster.shards {
            outcome = self.ask(shard, &sql, &context.settings).await;
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                break;
            }
        }
        Ok(Table::of_fields(&outcome?.0, Source::Rows(Arc::new(self))))
    }

    async fn ask(&self, shard: &Shard, sql: &str, settings: &Settings) -> Result<(Vec<Field>, BatchStream)> {
        let connections = &self.node.connections;
        let rule = value_of(settings, "load_balancing").map_or(Ok(LoadBalancing::Random), str::parse)?;
        let mut failures = Vec::new();
        for replica in connections.in_order_of_preference(shard, rule, false) {
            match self.ask_replica(replica, sql).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    connections.record_error(replica);
                    failures.push(error.message);
                }
                answer => return answer.map_err(|error| error.context(format!("Received from {replica}"))),
            }
        }
        fail!(ALL_CONNECTION_TRIES_FAILED, "No replica answered: {}", failures.join("; "))
    }

    async fn ask_replica(&self, replica: &Replica, sql: &str) -> Result<(Vec<Field>, BatchStream)> {
        let login = Login {
            user: replica.user.clone(),
            password: replica.password.reveal().to_owned(),
            database: replica.default_database.clone().unwrap_or_default(),
        };
        let transport = self.node.connections.connect(replica).await?;
        Client::connect(transport, login, replica.compression).await?.query(sql, &Settings::default()).await
    }

    async fn read_shard(self, index: usize, columns: Vec<Field>, context: QueryContext) -> Result<BatchStream> {
        let list = if columns.is_empty() { "1".to_owned() } else { columns.iter().map(|it| Name(&it.name)).join(", ") };
        let sql = format!("SELECT {list} FROM {}", self.source);
        let may_skip = value_of(&context.settings, "skip_unavailable_shards") == Some("1");
        let (fields, batches) = match self.ask(&self.cluster.shards[index], &sql, &context.settings).await {
            Err(error) if may_skip && error.kind() == ErrorKind::Unavailable => {
                context.progress.notify(format!(
                    "Shard {} of {} was skipped: {}",
                    index + 1,
                    self.cluster.name,
                    error.message
                ));
                return Ok(stream::empty().boxed());
            }
            answer => answer?,
        };
        if fields.len() < columns.len() {
            fail!(NUMBER_OF_COLUMNS_DOESNT_MATCH, "Shard {} of {} sent too few columns", index + 1, self.cluster.name);
        }
        let schema = arrow_schema(&columns);
        let conform = move |batch: arrow::array::RecordBatch| {
            let arrays = columns.iter().zip(&fields).zip(batch.columns());
            let arrays = arrays.map(|((wanted, sent), array)| self.node.engine.cast(array, &sent.ty, &wanted.ty));
            batch_of(schema.clone(), arrays.try_collect()?, batch.num_rows())
        };
        Ok(batches.map(move |batch| batch.and_then(&conform)).boxed())
    }
}

#[async_trait]
impl RowSource for Remote {
    async fn read(&self, columns: &[Field], _: &Predicate, context: &QueryContext) -> Result<BatchStream> {
        let shard = |index| {
            stream::once(self.clone().read_shard(index, columns.to_vec(), context.clone())).try_flatten().boxed()
        };
        let shards = (0..self.cluster.shards.len()).map(shard).collect_vec();
        Ok(stream::iter(shards).flatten_unordered(SHARDS_AT_ONCE).boxed())
    }
}
