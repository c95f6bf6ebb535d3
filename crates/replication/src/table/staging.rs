//! Turning an insert's rows into parts that are safe on disk but not yet in the log.
//!
//! A large insert is cut into blocks as it streams in. Each is sorted and written on a core of its own, then synced and
//! pushed to the peers at the same time. A small one stays in memory, to share its parts with its group.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use futures::future::{join, join_all, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use pando_storage::{CompileOptions, CompiledSchema, Part, Place, Predicate, Snapshot, SnapshotPart, TableSchema};
use pando_types::{Error, Result, batch_of, fail};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Local, Table};
use crate::fold::{Blocks, Change};
use crate::identity::InsertId;
use crate::names::{Id, PartId, PartName};

/// An insert larger than this gets parts of its own, however few its rows.
const GROUPED_BYTES: usize = 4 << 20;

/// So few rows are split by partition on the spot, as a trip to another thread would cost more.
const FEW_ROWS: usize = 1024;
/// The partitions of one block that are written at once.
pub(super) const PARTS_AT_ONCE: usize = 8;

/// An insert whose rows are still coming. Dropping it stores nothing.
pub struct Staging {
    table: Arc<Table>,
    schema: Arc<CompiledSchema>,
    max_partitions: usize,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    blocks: Vec<oneshot::Receiver<Result<Vec<Arc<StagedPart>>>>>,
    /// Why a block could not be staged, so that the insert need not run to its end to learn of it.
    failure: Arc<OnceLock<Error>>,
}

/// An insert into one table, ready for [`commit`](super::commit).
#[derive(Clone)]
pub struct Write {
    pub(super) table: Arc<Table>,
    pub(super) schema: Arc<CompiledSchema>,
    pub(super) id: InsertId,
    pub(super) rows: Rows,
}

#[derive(Clone)]
pub(super) enum Rows {
    /// By partition id.
    Held(Arc<Vec<(String, RecordBatch)>>),
    Staged(Vec<Arc<StagedPart>>),
}

pub(super) struct StagedPart {
    pub id: PartId,
    pub partition: String,
    part: Arc<Part>,
    copies: Mutex<Copies>,
    reservation: Reservation,
}

#[derive(Default)]
struct Copies {
    holders: BTreeSet<Id>,
    /// The live peers that it has been pushed to, with or without success.
    tried: BTreeSet<Id>,
}

/// While it lives, this replica's entries tell everyone to keep the part, as it may yet be logged.
struct Reservation {
    table: Arc<Table>,
    id: PartId,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.table.update(|inner| inner.progress.staged.remove(self.id.serial));
    }
}

impl Table {
    /// Starts an insert. One block of it may reach at most `max_partitions`; 0 sets no limit.
    pub async fn stage(self: &Arc<Self>, max_partitions: usize) -> Result<Staging> {
        // Under an old schema, the values of a column that was added since would be skipped as unknown.
        self.prepare_to_write().await?;
        Ok(Staging::new(self.clone(), self.compiled(&self.schema())?, max_partitions))
    }

    pub(super) async fn stage_part(
        self: Arc<Self>,
        schema: Arc<CompiledSchema>,
        batches: Vec<RecordBatch>,
        slot: Option<Arc<OwnedSemaphorePermit>>,
    ) -> Result<Arc<StagedPart>> {
        self.stage_with(move |place| {
            let _slot = slot;
            pando_storage::write_part(&place, &schema, &batches)
        })
        .await
    }

    /// Stages the part that `write` puts at the given place.
    pub(super) async fn stage_with(
        self: Arc<Self>,
        write: impl FnOnce(Place) -> Result<Part> + Send + 'static,
    ) -> Result<Arc<StagedPart>> {
        let reservation = {
            let mut inner = self.inner.lock();
            let id = inner.new_part_id();
            inner.progress.staged.insert(id.serial);
            Reservation { table: self.clone(), id }
        };
        let id = reservation.id;
        let written = self.on_disk(move |table| {
            let part = Arc::new(write(table.place_of(id))?);
            table.inner.lock().keep(id, Local::new(part.clone(), None));
            Ok(part)
        });
        let part = written.await?;
        let copies = Mutex::new(Copies { holders: BTreeSet::from([self.disk]), ..Copies::default() });
        let staged =
            StagedPart { id, partition: part.partition_id().to_owned(), part: part.clone(), copies, reservation };
        let (synced, ()) = join(self.on_disk(move |_| part.sync()), staged.push(false)).await;
        synced.map(|()| Arc::new(staged))
    }
}

impl StagedPart {
    /// The change that lists it under the next of `blocks`, and that number.
    pub fn add(&self, blocks: &mut Blocks) -> (Change, u64) {
        let (number, holders) = (blocks.take(&self.partition), self.copies.lock().holders.clone());
        (Change::Add { name: PartName::of_block(&self.partition, number), id: self.id, holders }, number)
    }

    async fn push(&self, only_live: bool) {
        let table = &self.reservation.table;
        let mut peers = table.look(|inner| table.peers(inner));
        peers.retain(|peer| if peer.live { self.copies.lock().tried.insert(peer.to.disk) } else { !only_live });
        let holders = table.push(self.id, &self.part, &peers).await;
        self.copies.lock().holders.extend(holders);
    }
}

impl Staging {
    pub(super) fn new(table: Arc<Table>, schema: Arc<CompiledSchema>, max_partitions: usize) -> Staging {
        Staging {
            table,
            schema,
            max_partitions,
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            blocks: Vec::new(),
            failure: Arc::default(),
        }
    }

    /// Batches must have its stored columns. The table's own may change meanwhile; the commit sees to that.
    pub fn schema(&self) -> &Arc<CompiledSchema> {
        &self.schema
    }

    /// Waits only when every core is already writing a block.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.rows += batch.num_rows();
        self.bytes += batch.columns().iter().map(|column| pando_storage::plain_bytes(column)).sum::<usize>();
        self.batches.push(batch);
        let tuning = &self.table.host.config.tuning;
        if self.rows >= tuning.block_rows || self.bytes >= tuning.block_bytes {
            self.start_block().await;
        }
        Ok(())
    }

    async fn start_block(&mut self) {
        let slot = self.table.host.blocks.clone().acquire_owned().await.ok().map(Arc::new);
        let (table, schema, split) = (self.table.clone(), self.schema.clone(), self.split());
        let (sender, staged) = oneshot::channel();
        self.blocks.push(staged);
        let failure = self.failure.clone();
        self.table.spawn(async move {
            let parts = async move {
                let stage = |(_, batches)| table.clone().stage_part(schema.clone(), batches, slot.clone());
                let parts = Vec::from_iter(split.await?.into_iter().map(stage));
                drop(slot);
                stream::iter(parts).buffered(PARTS_AT_ONCE).try_collect().await
            };
            drop(sender.send(parts.await.inspect_err(|error: &Error| _ = failure.set(error.clone()))));
        });
    }

    /// Takes the rows that have gathered, by partition.
    fn split(&mut self) -> impl Future<Output = Result<Vec<(String, Vec<RecordBatch>)>>> + use<> {
        let (schema, batches, limit) = (self.schema.clone(), std::mem::take(&mut self.batches), self.max_partitions);
        let is_trivial = schema.partition_key.is_empty() || self.rows <= FEW_ROWS;
        (self.rows, self.bytes) = (0, 0);
        let split = move || {
            let mut partitions = std::collections::BTreeMap::<String, (usize, Vec<RecordBatch>)>::new();
            for batch in &batches {
                for (id, rows) in schema.split_by_partition(batch)? {
                    let order = partitions.len();
                    partitions.entry(id).or_insert((order, Vec::new())).1.push(rows);
                }
                if limit > 0 && partitions.len() > limit {
                    fail!(
                        TOO_MANY_PARTS,
                        "An insert reaches more than {limit} partitions at once. Use a coarser PARTITION BY, or raise max_partitions_per_insert_block"
                    )
                }
            }
            let mut partitions = Vec::from_iter(partitions);
            partitions.sort_by_key(|(_, (order, _))| *order);
            Ok(partitions.into_iter().map(|(id, (_, batches))| (id, batches)).collect())
        };
        if is_trivial {
            std::future::ready(split()).left_future()
        } else {
            self.table.host.blocking(split).right_future()
        }
    }

    pub async fn finish(mut self, id: InsertId) -> Result<Write> {
        let is_small = self.rows < self.table.host.config.tuning.grouped_rows && self.bytes <= GROUPED_BYTES;
        let (table, schema) = (self.table.clone(), self.schema.clone());
        let rows = if self.blocks.is_empty() && is_small {
            let partitions = self.split().await?.into_iter();
            Rows::Held(Arc::new(
                partitions
                    .flat_map(|(id, batches)| batches.into_iter().map(move |batch| (id.clone(), batch)))
                    .collect(),
            ))
        } else {
            Rows::Staged(self.into_parts().await?)
        };
        Ok(Write { table, schema, id, rows })
    }

    pub(super) async fn into_parts(mut self) -> Result<Vec<Arc<StagedPart>>> {
        if self.rows > 0 {
            self.start_block().await;
        }
        let blocks =
            self.blocks.into_iter().map(async |block| block.await.unwrap_or_else(|_| Err(self.table.closed())));
        let parts = try_join_all(Vec::from_iter(blocks)).await?.concat();
        // A peer may have come up during a long insert.
        join_all(Vec::from_iter(
            parts.iter().filter(|part| part.copies.lock().holders.len() < 2).map(|part| part.push(true)),
        ))
        .await;
        Ok(parts)
    }

    /// Adds all the rows of a snapshot, each batch through `convert`.
    pub(super) async fn copy(&mut self, source: &Snapshot, convert: &Conversion) -> Result<()> {
        for morsel in source.plan(&Predicate::ANYTHING, false)? {
            let (schema, convert) = (source.schema.clone(), convert.clone());
            let batch = self.table.host.blocking(move || {
                let reader = morsel.open()?;
                let columns = schema.stored_columns().map(|column| reader.read(&column.name, None));
                convert(&batch_of(schema.arrow_schema(), columns.collect::<Result<_>>()?, reader.rows())?)
            });
            self.push(batch.await?).await?;
        }
        Ok(())
    }
}

pub(super) type Conversion = Arc<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

impl Rows {
    pub fn is_empty(&self) -> bool {
        match self {
            Rows::Held(partitions) => partitions.is_empty(),
            Rows::Staged(parts) => parts.is_empty(),
        }
    }

    pub fn parts(&self) -> &[Arc<StagedPart>] {
        if let Rows::Staged(parts) = self { parts } else { &[] }
    }
}

impl Write {
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Casts the columns whose types have changed since the rows were staged, as the change did to all earlier rows.
    pub(super) async fn bring_up_to_date(self) -> Result<Write> {
        let (old, current) = (self.schema.clone(), self.table.schema());
        if types_agree(&old, &current) {
            return Ok(self);
        }
        // Only the types change: other differences, such as an added column, are for readers to make up for. Indexes
        // and TTLs may not suit the new types, and a part can do without them.
        let mut new = TableSchema { indexes: Vec::new(), ttl: Vec::new(), ..TableSchema::clone(&old) };
        for column in &mut new.columns {
            column.ttl = None;
            if let Some(now) = current.columns.iter().find(|now| now.id == column.id) {
                (column.ty, column.codecs) = (now.ty.clone(), now.codecs.clone());
            }
        }
        let new = CompiledSchema::new(new, old.expressions().clone())?;
        let convert = conversion(&old, &new)?;
        let mut staging = Staging::new(self.table.clone(), new, 0);
        match &self.rows {
            Rows::Held(partitions) => {
                for (_, batch) in partitions.iter() {
                    staging.push(convert(batch)?).await?;
                }
            }
            Rows::Staged(parts) => {
                let parts = parts.iter().map(|staged| SnapshotPart {
                    part: staged.part.clone(),
                    name: String::new(),
                    mutations: Vec::new(),
                });
                staging.copy(&Snapshot::new(old, parts.collect()), &convert).await?;
            }
        }
        staging.finish(self.id).await
    }
}

/// Takes each stored column of `to` from the one of the same name in `from`, casting it if need be.
pub(super) fn conversion(from: &CompiledSchema, to: &CompiledSchema) -> Result<Conversion> {
    let mut sources = Vec::new();
    for column in to.stored_columns() {
        let Some((index, source)) = from.stored_columns().enumerate().find(|(_, source)| source.name == column.name)
        else {
            fail!(INCOMPATIBLE_COLUMNS, "Only one of the tables stores column {}", column.name)
        };
        let input = [pando_storage::Column::new(source.id, "x", source.ty.clone())];
        let options = CompileOptions { result: Some(column.ty.clone()), fixed_time: None };
        sources.push((
            index,
            (source.ty != column.ty).then(|| to.expressions().compile("x", &input, &options)).transpose()?,
        ));
    }
    let schema = to.arrow_schema();
    Ok(Arc::new(move |batch| {
        let columns = sources.iter().map(|(index, cast)| {
            let values: ArrayRef = batch.column(*index).clone();
            cast.as_ref().map_or(Ok(values.clone()), |cast| cast.evaluate(&[values], batch.num_rows()))
        });
        batch_of(schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())
    }))
}

/// Whether every column that both have is of one type in both.
pub(super) fn types_agree(old: &TableSchema, new: &TableSchema) -> bool {
    let mut pairs = old.columns.iter().zip(&new.columns);
    let unchanged =
        old.columns.len() == new.columns.len() && pairs.all(|(old, new)| (old.id, &old.ty) == (new.id, &new.ty));
    unchanged || old.stored_columns().all(|old| new.columns.iter().all(|new| new.id != old.id || new.ty == old.ty))
}
