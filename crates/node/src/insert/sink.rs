//! One table that an insert reaches, and through its materialized views, all that follow.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::{BoxFuture, join, join_all};
use futures::{FutureExt, TryStreamExt};
use pando_formats::InputBlock;
use pando_formats::protocol::Client;
use pando_query::{QueryContext, Source, Table};
use pando_replication::{InsertId, Staging, Write};
use pando_sql::{Query, TableName};
use pando_storage::{Column, TableSchema};
use pando_types::{Result, fail};

use super::columns::Completer;
use super::digest::Chance;
use super::outbox::Kept;
use super::scatter::{Route, Scatter};
use super::shipment::Shipment;
use super::{INSERT_NULL_AS_DEFAULT, MAX_PARTITIONS_PER_INSERT_BLOCK, block_of};
use crate::Job;
use crate::catalog::{Backing, Relation};
use crate::tables::Elsewhere;

/// A view's query runs once for about this many rows or bytes of an insert, as in ClickHouse.
const VIEW_BLOCK_ROWS: usize = 1 << 20;
const VIEW_BLOCK_BYTES: usize = 256 << 20;
/// Work on so few rows is done on the spot, as a trip to another thread would cost more.
pub(super) const FEW_ROWS: usize = 1024;

pub(super) struct Sink {
    job: Job,
    completer: Arc<Completer>,
    store: Store,
    views: Vec<View>,
    /// Rows that the views have not seen yet.
    unseen: Vec<RecordBatch>,
    unseen_bytes: usize,
}

enum Store {
    Parts(Staging),
    Memory(Arc<Relation>, Vec<RecordBatch>),
    Shards(Box<Scatter>),
    Nowhere,
}

struct View {
    name: TableName,
    query: Arc<Query>,
    source: TableName,
    target: Sink,
}

/// All that an insert has prepared, and that is stored once its input has ended.
#[derive(Default)]
pub(super) struct Prepared {
    writes: Vec<Write>,
    memory: Vec<(Arc<Relation>, Vec<RecordBatch>)>,
    pub shipments: Vec<(Shipment, InsertId)>,
    /// Each has sent its rows to a server that `remote()` names.
    pub clients: Vec<Client>,
}

impl Sink {
    /// `path` is the tables that the rows have come through.
    pub fn open<'a>(job: &'a Job, relation: Arc<Relation>, path: &'a [TableName]) -> BoxFuture<'a, Result<Sink>> {
        async move {
            if path.contains(&relation.name) {
                fail!(TOO_DEEP_RECURSION, "Rows inserted into {} would come back to it without end", relation.name)
            }
            let (path, settings) = ([path, std::slice::from_ref(&relation.name)].concat(), &job.context.settings);
            let completer = |schema: &TableSchema| {
                Completer::new(job.node.engine.clone(), schema, settings.get(INSERT_NULL_AS_DEFAULT)).map(Arc::new)
            };
            let plain = |store| (store, completer(&relation.schema()));
            let (store, completer) = match &relation.backing {
                Backing::Parts(table) => {
                    let staging = table.stage(settings.get(MAX_PARTITIONS_PER_INSERT_BLOCK) as usize).await?;
                    let completer = completer(staging.schema());
                    (Store::Parts(staging), completer)
                }
                Backing::Memory(_) => plain(Store::Memory(relation.clone(), Vec::new())),
                Backing::Null => plain(Store::Nowhere),
                Backing::Distributed(table) => {
                    // The shards' defaults need the ephemeral columns too.
                    let schema = relation.schema().while_inserting();
                    let (completer, route) = (completer(&schema), Route::of_table(job, table, &schema)?);
                    let scatter = Scatter::new(job, route, table.sharding_key.as_deref(), schema, &path);
                    (Store::Shards(Box::new(scatter.map_err(|error| error.context(&relation.name))?)), completer)
                }
                Backing::MaterializedView(view) => {
                    let mut sink = Sink::open(job, job.node.catalog.get(&view.target)?, &path).await?;
                    sink.views.extend(open_views(job, &relation.name, &path).await?);
                    return Ok(sink);
                }
                Backing::Merge { .. } => return Err(relation.cannot("INSERT")),
                Backing::View(_) => fail!(NOT_IMPLEMENTED, "{} is a view, and takes no inserts", relation.name),
                Backing::Broken(error) => return Err(error.clone()),
            };
            let (completer, views) = (completer?, open_views(job, &relation.name, &path).await?);
            Ok(Sink { job: job.clone(), completer, store, views, unseen: Vec::new(), unseen_bytes: 0 })
        }
        .boxed()
    }

    pub async fn open_elsewhere(job: &Job, target: Elsewhere, schema: TableSchema) -> Result<Sink> {
        let null_as_default = job.context.settings.get(INSERT_NULL_AS_DEFAULT);
        let completer = Completer::new(job.node.engine.clone(), &schema, null_as_default)?;
        let route = Route::of_function(job, &target).await?;
        let store = Store::Shards(Box::new(Scatter::new(job, route, target.sharding_key.as_deref(), schema, &[])?));
        Ok(Sink { store, ..Sink::nowhere(job, completer) })
    }

    pub fn nowhere(job: &Job, completer: Completer) -> Sink {
        let (job, completer) = (job.clone(), Arc::new(completer));
        Sink { job, completer, store: Store::Nowhere, views: Vec::new(), unseen: Vec::new(), unseen_bytes: 0 }
    }

    pub fn columns(&self) -> &[Column] {
        &self.completer.columns
    }

    pub fn push(&mut self, block: InputBlock, chance: Chance) -> BoxFuture<'_, Result<()>> {
        async move {
            if block.rows == 0 {
                return Ok(());
            }
            let (completer, is_quick) =
                (self.completer.clone(), block.rows <= FEW_ROWS || self.completer.has_nothing_to_do(&block));
            let (batch, block) = compute(&self.job, is_quick, move || Ok((completer.complete(&block)?, block))).await?;
            if !self.views.is_empty() {
                self.unseen_bytes +=
                    batch.columns().iter().map(|values| pando_storage::plain_bytes(values)).sum::<usize>();
                self.unseen.push(batch.clone());
            }
            match &mut self.store {
                Store::Parts(staging) => staging.push(batch).await?,
                Store::Memory(_, batches) => batches.push(batch),
                Store::Shards(scatter) => scatter.push(batch, block, chance).await?,
                Store::Nowhere => {}
            }
            if self.unseen_bytes >= VIEW_BLOCK_BYTES.min(self.job.node.memory.for_views())
                || self.unseen.iter().map(RecordBatch::num_rows).sum::<usize>() >= VIEW_BLOCK_ROWS
            {
                self.feed_views().await?;
            }
            Ok(())
        }
        .boxed()
    }

    async fn feed_views(&mut self) -> Result<()> {
        if self.unseen.is_empty() {
            return Ok(());
        }
        self.unseen_bytes = 0;
        let source = Source::Rows(Arc::new(std::mem::take(&mut self.unseen)));
        let inserted = Table { name: None, columns: self.completer.columns.clone(), source };
        for view in &mut self.views {
            let context = QueryContext {
                database: view.name.database.clone().unwrap_or_default(),
                inserted: Some((view.source.clone(), inserted.clone())),
                ..self.job.context.clone()
            };
            view.feed(context).await.map_err(|error| error.context(format_args!("Materialized view {}", view.name)))?;
        }
        Ok(())
    }

    pub fn prepare<'a>(mut self, id: InsertId, prepared: &'a mut Prepared) -> BoxFuture<'a, Result<()>> {
        async move {
            self.feed_views().await?;
            match self.store {
                Store::Parts(staging) => prepared.writes.push(staging.finish(id.clone()).await?),
                Store::Memory(relation, batches) => prepared.memory.push((relation, batches)),
                Store::Shards(scatter) => scatter.prepare(&id, prepared).await?,
                Store::Nowhere => {}
            }
            for view in self.views {
                view.target.prepare(id.by_route(&view.name.to_string()), prepared).await?;
            }
            Ok(())
        }
        .boxed()
    }

    /// Stores everything. Returns what had to be left in a spool.
    pub async fn commit(self, id: InsertId) -> Result<Vec<Kept>> {
        let mut prepared = Prepared::default();
        self.prepare(id, &mut prepared).await?;
        let Prepared { mut writes, memory, shipments, clients } = prepared;
        for mut client in clients {
            client.end_insert().await?;
        }
        let here = async move {
            while let Some(first) = writes.first().map(|write| write.table().clone()) {
                let together = writes.extract_if(.., |write| write.table().shares_coordinator_with(&first)).collect();
                pando_replication::commit(together).await?;
            }
            Result::<()>::Ok(())
        };
        let elsewhere = join_all(Vec::from_iter(shipments.into_iter().map(|(shipment, id)| shipment.deliver(id))));
        let (here, elsewhere) = join(here, elsewhere).await;
        let kept = here.and(elsewhere.into_iter().collect::<Result<Vec<_>>>())?;
        for (relation, batches) in memory {
            if let Backing::Memory(table) = &relation.backing {
                table.append(batches)?;
            }
        }
        Ok(kept.into_iter().flatten().collect())
    }
}

impl View {
    /// Its columns go to those of the same names, and any others nowhere.
    async fn feed(&mut self, context: QueryContext) -> Result<()> {
        let mut result = self.target.job.node.engine.select(&self.query, context).await?;
        while let Some(batch) = result.batches.try_next().await? {
            let mut block = block_of(&result.fields, &batch);
            block.columns.retain(|column| self.target.completer.takes(&column.field.name));
            self.target.push(block, Chance::Row).await?;
        }
        Ok(())
    }
}

async fn open_views(job: &Job, source: &TableName, path: &[TableName]) -> Result<Vec<View>> {
    let mut views = Vec::new();
    for relation in job.node.catalog.views_of(source) {
        if let Backing::MaterializedView(view) = &relation.backing {
            let target = Sink::open(job, relation.clone(), path).await;
            let target = target.map_err(|error| error.context(format_args!("Materialized view {}", relation.name)))?;
            views.push(View {
                name: relation.name.clone(),
                query: view.query.clone(),
                source: view.source.clone(),
                target,
            });
        }
    }
    Ok(views)
}

/// Runs `work` here if it `is_quick`, and otherwise on a thread where it holds up no other task.
pub(super) async fn compute<T: Send + 'static>(
    job: &Job,
    is_quick: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if is_quick { work() } else { job.node.host.blocking(work).await }
}
