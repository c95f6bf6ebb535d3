//! Splitting a Distributed table's rows among its shards.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_record_batch;
use futures::future::try_join_all;
use pando_cluster::Cluster;
use pando_formats::InputBlock;
use pando_formats::protocol::Client;
use pando_replication::InsertId;
use pando_sql::{Expr, ExprKind, TableName, TableSource, VisitMut};
use pando_storage::{Column, CompileOptions, Expression, TableSchema};
use pando_types::{DataType, ErrorKind, Field, Result, fail};

use super::block_of;
use super::digest::Chance;
use super::outbox::Outbox;
use super::shipment::Shipment;
use super::sink::{FEW_ROWS, Prepared, Sink, compute};
use crate::Job;
use crate::catalog::Distributed;
use crate::settings::is_on;
use crate::tables::{Elsewhere, Remote};

/// The column that stands in for random functions in a sharding key.
const CHANCE: &str = "__chance";

pub(super) struct Scatter {
    job: Job,
    route: Arc<Route>,
    key: Option<Arc<dyn Expression>>,
    schema: Arc<TableSchema>,
    path: Vec<TableName>,
    /// Each is opened when its first rows come.
    shares: Vec<Option<Share>>,
}

/// Where a Distributed table's rows go.
pub(super) struct Route {
    pub cluster: Arc<Cluster>,
    pub table: TableName,
    pub outbox: Arc<Outbox>,
    /// The most that may wait in the spool.
    pub spool_limit: u64,
    /// For `remote()`, whose servers may be ClickHouse's, and are sent rows as a client would send them.
    remote: Option<Remote>,
}

/// One shard's rows. Without internal replication they may go both to this node and to others.
#[derive(Default)]
struct Share {
    here: Option<Sink>,
    elsewhere: Option<Shipment>,
    clients: Vec<Client>,
}

impl Route {
    pub fn of_table(job: &Job, table: &Distributed, schema: &TableSchema) -> Result<Route> {
        /// Unless the table's `bytes_to_throw_insert` says otherwise. It is a few hours of a busy table.
        const SPOOL_BYTES: u64 = 32 << 30;
        let limit = schema.number_setting("bytes_to_throw_insert").filter(|limit| *limit > 0);
        Ok(Route {
            cluster: job.node.config().cluster(&table.cluster)?,
            table: table.table.clone(),
            outbox: table.outbox.clone(),
            spool_limit: limit.map_or(SPOOL_BYTES, |bytes| bytes as u64),
            remote: None,
        })
    }

    pub async fn of_function(job: &Job, target: &Elsewhere) -> Result<Route> {
        let Remote { cluster, source: TableSource::Table(table), .. } = target.remote.clone() else {
            fail!(BAD_ARGUMENTS, "Rows can be inserted into another server's table, but not into its table function")
        };
        let open = async || Outbox::open(&job.node, job.node.config().path.join("tmp/outbox"));
        let outbox = job.node.functions_outbox.get_or_try_init(open).await?.clone();
        Ok(Route { cluster, table, outbox, spool_limit: 0, remote: target.is_foreign.then(|| target.remote.clone()) })
    }
}

impl Scatter {
    pub fn new(job: &Job, route: Route, key: Option<&str>, schema: TableSchema, path: &[TableName]) -> Result<Scatter> {
        let key = match key {
            _ if route.cluster.shards.len() == 1 => None,
            Some(key) => Some(compile_key(job, key, &schema)?),
            None => fail!(BAD_ARGUMENTS, "With more than one shard and no sharding key, it takes no inserts"),
        };
        let shares = route.cluster.shards.iter().map(|_| None).collect();
        let (route, schema) = (Arc::new(route), Arc::new(schema));
        Ok(Scatter { job: job.clone(), route, key, schema, path: path.to_vec(), shares })
    }

    /// `batch` has every stored column, and `given` is what it was made from.
    pub async fn push(&mut self, batch: RecordBatch, given: InputBlock, chance: Chance) -> Result<()> {
        // A column that the insert leaves out, and that has no default here, is left to the shard. It need not have it.
        let is_sent = |column: &Column| {
            self.route.remote.is_some()
                || (column.is_ordinary() && column.default.is_some())
                || given.columns.iter().any(|given| given.field.name == column.name)
        };
        let sent = self.schema.stored_columns().enumerate().filter(|(_, column)| is_sent(column));
        let (sent, fields): (Vec<usize>, Vec<Field>) = sent.map(|(index, column)| (index, column.field())).unzip();
        let (key, cluster) = (self.key.clone(), self.route.cluster.clone());
        let split = compute(&self.job, key.is_none() || given.rows <= FEW_ROWS, move || {
            let Some(key) = key else { return Ok(vec![batch.project(&sent)?]) };
            let input = |field: &Field| -> Result<ArrayRef> {
                Ok(if field.name == CHANCE {
                    Arc::new(UInt64Array::from(chance.draw(&given)))
                } else {
                    batch.column(batch.schema().index_of(&field.name)?).clone()
                })
            };
            let keys = key.evaluate(&key.inputs().iter().map(input).collect::<Result<Vec<_>>>()?, given.rows)?;
            let batch = batch.project(&sent)?;
            rows_by_shard(&keys, &cluster)?
                .into_iter()
                .map(|rows| Ok(take_record_batch(&batch, &UInt32Array::from(rows))?))
                .collect()
        });
        let split = split.await?;
        self.send(split, &fields).await
    }

    async fn send(&mut self, split: Vec<RecordBatch>, fields: &[Field]) -> Result<()> {
        let (job, route, path) = (&self.job, &self.route, &self.path);
        let shares = self.shares.iter_mut().zip(split).enumerate().filter(|(_, (_, rows))| rows.num_rows() > 0);
        let sends = shares.map(|(shard, (share, rows))| async move {
            let share = match share {
                Some(share) => share,
                None => share.insert(Share::open(job, route, shard, fields, path).await?),
            };
            if let Some(shipment) = &mut share.elsewhere {
                shipment.push(fields.to_vec(), rows.clone()).await?;
            }
            for client in &mut share.clients {
                client.send_rows(fields, &rows).await?;
            }
            match &mut share.here {
                Some(sink) => sink.push(block_of(fields, &rows), Chance::Row).await,
                None => Ok(()),
            }
        });
        try_join_all(Vec::from_iter(sends)).await.map(drop)
    }

    pub async fn prepare(self, id: &InsertId, prepared: &mut Prepared) -> Result<()> {
        let is_sharded = self.shares.len() > 1;
        for (shard, share) in self.shares.into_iter().enumerate() {
            let Some(Share { here, elsewhere, clients }) = share else { continue };
            prepared.clients.extend(clients);
            let id = if is_sharded { id.by_route(&format!("shard {shard}")) } else { id.clone() };
            // All of a shard's replicas get one id, so that a replicated table stores their copies once.
            let id = InsertId { delivery: elsewhere.as_ref().map(|_| self.route.outbox.next_delivery(shard)), ..id };
            prepared.shipments.extend(elsewhere.map(|shipment| (shipment, id.clone())));
            if let Some(sink) = here {
                sink.prepare(id, prepared).await?;
            }
        }
        Ok(())
    }
}

impl Share {
    async fn open(job: &Job, route: &Arc<Route>, index: usize, fields: &[Field], path: &[TableName]) -> Result<Share> {
        let shard = &route.cluster.shards[index];
        if let Some(remote) = &route.remote {
            let clients = shard.replicas.iter().map(|replica| remote.begin_insert(replica, fields, &job.context));
            return Ok(Share { clients: try_join_all(Vec::from_iter(clients)).await?, ..Share::default() });
        }
        let prefers_local = is_on(&job.context.settings, "prefer_localhost_replica");
        let mut here = None;
        if let Some(local) = shard.replicas.iter().find(|replica| replica.is_local && prefers_local) {
            let database = route.table.database.clone().or_else(|| local.default_database.clone());
            let opened =
                async { Sink::open(job, job.relation(&TableName { database, ..route.table.clone() })?, path).await };
            // If this node cannot take the rows for now, or lacks the table, another replica may.
            let may_pass = |error: &pando_types::Error| {
                error.kind() == ErrorKind::Unavailable || super::shipment::lacks_table(error)
            };
            here = match opened.await {
                Err(error) if may_pass(&error) && shard.replicas.len() > 1 => None,
                other => Some(other?),
            };
        }
        let is_served =
            here.is_some() && (shard.internal_replication || shard.replicas.iter().all(|replica| replica.is_local));
        let elsewhere =
            (!is_served).then(|| Shipment::new(job, route, index, here.is_some(), path.len())).transpose()?;
        Ok(Share { here, elsewhere, clients: Vec::new() })
    }
}

/// Compiles a sharding key so that it gives the same values when the insert is retried, on any node.
fn compile_key(job: &Job, sql: &str, schema: &TableSchema) -> Result<Arc<dyn Expression>> {
    struct Derandomize;
    impl VisitMut for Derandomize {
        fn expr(&mut self, expr: &mut Expr) -> Result<()> {
            let stand_in = match &expr.kind {
                ExprKind::Function(call) => match call.name.to_ascii_lowercase().as_str() {
                    "rand" | "rand32" => Some(format!("toUInt32({CHANCE})")),
                    "rand64" => Some(CHANCE.to_owned()),
                    _ => None,
                },
                _ => None,
            };
            match stand_in {
                Some(sql) => pando_sql::parse_expression(&sql).map(|stand_in| *expr = stand_in),
                None => expr.walk(self),
            }
        }
    }
    let mut key = pando_sql::parse_expression(sql)?;
    Derandomize.expr(&mut key)?;
    let mut schema = schema.clone();
    let chance = Column::new(pando_storage::ColumnId(u32::MAX), CHANCE, DataType::UInt64);
    schema.columns.push(chance);
    let compile = |sql: &str| job.node.engine.expressions().compile(sql, &schema.columns, &CompileOptions::default());
    // A key that still varies, with the clock say, places rows by nothing that a query could use. Chance does as well.
    compile(&key.to_string()).and_then(|key| if key.is_deterministic() { Ok(key) } else { compile(CHANCE) })
}

fn rows_by_shard(keys: &ArrayRef, cluster: &Cluster) -> Result<Vec<Vec<u32>>> {
    let mut rows = vec![Vec::new(); cluster.shards.len()];
    pando_query::shards_of(keys, cluster)?.into_iter().zip(0..).for_each(|(shard, row)| rows[shard].push(row));
    Ok(rows)
}
