//! `INSERT`: from the client's bytes to every table that the rows reach.
//!
//! ```text
//! bytes ─ decode ─ Sink ─ defaults and casts ─┬─ staged parts, or rows for a Memory table
//!                                             ├─ by shard ─ a Sink here, or a Shipment to another node's
//!                                             └─ each materialized view ─ its query ─ its target's Sink
//! ```
//!
//! Nothing is stored until the input has ended. Then the local tables commit in one transaction for each coordinator,
//! and every other shard commits its share. The insert's id is worked out here, once, and each route derives its own.

mod columns;
mod digest;
mod herald;
mod input;
mod outbox;
mod scatter;
mod shipment;
mod sink;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use pando_formats::{Evaluate, Format, InputBlock, InputColumn, Options};
use pando_query::QueryResult;
use pando_replication::{InsertId, Matching, Waiting};
use pando_sql::{Query, TableFunction};
use pando_storage::{DefaultKind, TableSchema};
use pando_types::{Field, Result, Value, fail, settings};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

pub(crate) use self::columns::Completer;
use self::digest::{Chance, RowDigest};
use self::input::Passage;
use self::outbox::Kept;
pub use self::outbox::{Outbox, OutboxStatus};
use self::sink::Sink;
pub use self::wire::router;
use crate::Job;
use crate::catalog::Relation;
use crate::tables::{Elsewhere, only_structure};

settings! {
    /// Names an insert. Another with the same token is taken for its retry, whatever its rows.
    INSERT_DEDUPLICATION_TOKEN: String = "insert_deduplication_token", "";
    /// Unset, only retries are dropped. With 1, so is any insert that equals a recent one; with 0, nothing is.
    INSERT_DEDUPLICATE: bool = "insert_deduplicate", "1";
    /// Fails an insert into a Distributed table if a shard is down, instead of keeping its rows for later.
    DISTRIBUTED_FOREGROUND_INSERT: bool = "distributed_foreground_insert", "0";
    /// The earlier name of distributed_foreground_insert.
    INSERT_DISTRIBUTED_SYNC: bool = "insert_distributed_sync", "0";
    /// Gives a column that is not Nullable its default where the inserted value is NULL.
    INSERT_NULL_AS_DEFAULT: bool = "insert_null_as_default", "1";
    /// Lets an insert give the values of MATERIALIZED columns.
    INSERT_ALLOW_MATERIALIZED_COLUMNS: bool = "insert_allow_materialized_columns", "0";
    /// Refuses an insert with a block that reaches more partitions than this. 0 sets no limit.
    MAX_PARTITIONS_PER_INSERT_BLOCK: u64 = "max_partitions_per_insert_block", "1000";
}

/// The first bytes of an insert, which seed the random functions of its sharding key.
const SEED_BYTES: usize = 16 << 10;
/// How many chunks of a larger body are received while the earlier ones are decoded.
const CHUNKS_AHEAD: usize = 4;

/// An `INSERT` that waits for its rows.
pub struct Insertion {
    job: Job,
    fields: Vec<Field>,
    sink: Box<Sink>,
    passage: Option<Passage>,
    waiting: Waiting,
}

/// An insert that is stored. Dropped without [`answered`](Receipt::answered), it counts as one whose client never
/// learnt of that, and the next insert of the same bytes is taken for its retry.
pub struct Receipt {
    waiting: Waiting,
    kept: Vec<Kept>,
}

impl Receipt {
    /// The client is still connected, and is about to be told of its success.
    pub fn answered(self) {
        self.waiting.answer();
        self.kept.iter().for_each(Kept::mark_answered);
    }
}

impl Insertion {
    /// With no `columns`, the rows have all that `SELECT *` shows.
    pub(crate) async fn begin(job: Job, target: Arc<Relation>, columns: &[String]) -> Result<Insertion> {
        let waiting = job.node.host.attempts().begin();
        let sink = Box::new(Sink::open(&job, target.clone(), &[]).await?);
        let fields = inserted_fields(&job, &target.schema(), columns).map_err(|error| error.context(&target.name))?;
        Ok(Insertion { job, fields, sink, passage: None, waiting })
    }

    /// The same for `INSERT INTO FUNCTION`. No table is there to keep rows for a shard that is down, so that fails it.
    pub(crate) async fn begin_elsewhere(mut job: Job, call: &TableFunction, columns: &[String]) -> Result<Insertion> {
        job.context.settings.set(DISTRIBUTED_FOREGROUND_INSERT.name, "1");
        let waiting = job.node.host.attempts().begin();
        let target = Elsewhere::named_by(&job.session, call, &job.context).await?;
        let mut schema = TableSchema { columns: target.columns(&job.context).await?, ..TableSchema::default() };
        let fields = inserted_fields(&job, &schema, columns)?;
        // The other columns are left to the servers that store them.
        schema.columns.retain(|column| fields.contains(&column.field()));
        let sink = Box::new(Sink::open_elsewhere(&job, target, schema.while_inserting()).await?);
        Ok(Insertion { job, fields, sink, passage: None, waiting })
    }

    /// `INSERT INTO FUNCTION null(structure)`, which checks the rows and drops them.
    pub(crate) async fn begin_nowhere(job: Job, call: &TableFunction, columns: &[String]) -> Result<Insertion> {
        let structure = only_structure(&job.node, call, &job.context).await?;
        let sink = Sink::nowhere(&job, Completer::of_fields(&job.node.engine, &structure, &job.context.settings)?);
        let schema = TableSchema { columns: sink.columns().to_vec(), ..TableSchema::default() };
        let (fields, waiting) = (inserted_fields(&job, &schema, columns)?, job.node.host.attempts().begin());
        Ok(Insertion { job, fields, sink: Box::new(sink), passage: None, waiting })
    }

    /// Makes the client's rows those of `input()` in a query, which gives the rows to store.
    pub(crate) async fn through(self, query: &Query) -> Result<Insertion> {
        let (passage, fields) = Passage::new(&self.job, query, self.fields).await?;
        Ok(Insertion { fields, passage: Some(passage), ..self })
    }

    /// The columns that the client sends.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The table's columns in ClickHouse's words, if a client that parses rows needs them to fill in defaults.
    pub fn columns_text(&self) -> Option<String> {
        let columns = self.sink.columns();
        let has_default = |column: &pando_storage::Column| column.is_ordinary() && column.default.is_some();
        (self.passage.is_none() && columns.iter().any(has_default)).then(|| pando_replication::columns_text(columns))
    }

    /// `INSERT … SELECT`.
    pub(crate) async fn select(self, query: &Query) -> Result<Receipt> {
        let rows = selected(self.job.node.engine.select(query, self.job.context.clone()).await?, &self.fields)?;
        self.store_rows(rows, Chance::Row).await
    }

    /// Stores all the rows of `body`, or none.
    pub async fn load(self, format: Format, mut body: BoxStream<'static, Result<Bytes>>) -> Result<Receipt> {
        let job = self.job.clone();
        let load = async {
            let mut start = Vec::new();
            while start.iter().map(Bytes::len).sum::<usize>() < SEED_BYTES
                && let Some(chunk) = body.try_next().await?
            {
                start.push(chunk);
            }
            let mut first = Vec::new();
            start.iter().for_each(|chunk| first.extend_from_slice(&chunk[..chunk.len().min(SEED_BYTES - first.len())]));
            let seed = xxh3_64(&first);
            let is_large = first.len() == SEED_BYTES;
            let sent = Arc::new(Mutex::new(self.digest_of_statement()));
            let hashed = sent.clone();
            let body = stream::iter(start).map(Ok).chain(body).inspect_ok(move |chunk| hashed.lock().update(chunk));
            let body = if is_large { pando_formats::read_ahead(body.boxed(), CHUNKS_AHEAD) } else { body.boxed() };

            let options = Options::new(&job.context.settings, job.context.zone)?.with_limits(job.node.input_limits());
            let blocks = match (!is_large)
                .then(|| pando_formats::decode_small(format, &self.fields, &options, &first))
                .flatten()
            {
                Some(blocks) => {
                    sent.lock().update(&first);
                    stream::iter(blocks).map(Ok).boxed()
                }
                None => pando_formats::decode(format, self.fields.clone(), options, body, Some(evaluator(&job))),
            };
            self.store(blocks, Chance::Position { seed: Some(seed), next: 0 }, move || sent.lock().digest128()).await
        };
        job.supervise(Box::pin(load)).await
    }

    /// The same for rows that come already decoded.
    pub async fn load_blocks(self, blocks: BoxStream<'static, Result<InputBlock>>) -> Result<Receipt> {
        let job = self.job.clone();
        job.supervise(Box::pin(self.store_rows(blocks, Chance::Position { seed: None, next: 0 }))).await
    }

    async fn store_rows(self, blocks: BoxStream<'static, Result<InputBlock>>, chance: Chance) -> Result<Receipt> {
        let (rows, mut sent) = (Arc::new(Mutex::new(RowDigest::default())), self.digest_of_statement());
        let (hashed, is_needed) = (rows.clone(), token(&self.job).is_none() && matching(&self.job) != Matching::Never);
        let blocks = blocks.inspect_ok(move |block| {
            if is_needed {
                hashed.lock().add(block);
            }
        });
        let digest = move || {
            sent.update(&rows.lock().to_bytes());
            sent.digest128()
        };
        self.store(blocks.boxed(), chance, digest).await
    }

    fn digest_of_statement(&self) -> Xxh3 {
        let mut digest = Xxh3::new();
        self.fields.iter().for_each(|field| digest.update(&xxh3_64(field.name.as_bytes()).to_le_bytes()));
        self.passage.iter().for_each(|passage| digest.update(passage.query.to_string().as_bytes()));
        for pair in BTreeMap::from_iter(&*self.job.parameters) {
            digest.update(format!("{pair:?}").as_bytes());
        }
        digest
    }

    /// `digest` gives the hash of what was sent, once it all has been.
    async fn store(
        self,
        mut blocks: BoxStream<'static, Result<InputBlock>>,
        mut chance: Chance,
        digest: impl FnOnce() -> u128,
    ) -> Result<Receipt> {
        let Insertion { job, fields, mut sink, passage, waiting } = self;
        if let Some(passage) = passage {
            (blocks, chance) = (passage.run(&job, &fields, blocks).await?, Chance::Row);
        }
        let token = token(&job).map(|token| xxh3_128(token.as_bytes()));
        if let (Some(token), Chance::Position { seed, .. }) = (token, &mut chance) {
            *seed = Some(token as u64);
        }
        while let Some(block) = blocks.try_next().await? {
            let bytes: usize = block.columns.iter().map(|column| pando_storage::plain_bytes(&column.values)).sum();
            job.add_written(block.rows as u64, bytes as u64);
            let chance = chance.advance(&block);
            sink.push(block, chance).await?;
        }
        let id = InsertId {
            attempt: waiting.attempt().clone(),
            digest: token.unwrap_or_else(digest),
            query: job.chosen_query_id.then(|| InsertId::hash_query_id(&job.context.query_id)),
            matching: matching(&job),
            delivery: None,
        };
        Ok(Receipt { kept: sink.commit(id).await?, waiting })
    }
}

/// A query's rows as those of the `targets`, which its columns match by position.
fn selected(result: QueryResult, targets: &[Field]) -> Result<BoxStream<'static, Result<InputBlock>>> {
    let (wanted, given) = (targets.len(), result.fields.len());
    if wanted != given {
        fail!(NUMBER_OF_COLUMNS_DOESNT_MATCH, "The insert takes {wanted} columns, but the query gives {given}")
    }
    let fields = Vec::from_iter(targets.iter().zip(result.fields).map(|(to, from)| Field::new(&to.name, from.ty)));
    Ok(result.batches.map_ok(move |batch| block_of(&fields, &batch)).boxed())
}

fn block_of(fields: &[Field], batch: &RecordBatch) -> InputBlock {
    let column =
        |(field, values): (&Field, &_)| InputColumn { field: field.clone(), values: Arc::clone(values), omitted: None };
    InputBlock { rows: batch.num_rows(), columns: fields.iter().zip(batch.columns()).map(column).collect() }
}

fn token(job: &Job) -> Option<String> {
    Some(job.context.settings.get(INSERT_DEDUPLICATION_TOKEN)).filter(|token| !token.is_empty())
}

fn matching(job: &Job) -> Matching {
    match (job.context.settings.explicit(INSERT_DEDUPLICATE), token(job)) {
        (Some(false), _) => Matching::Never,
        (_, Some(_)) => Matching::Token,
        (Some(true), None) => Matching::Equal,
        (None, None) => Matching::Retries,
    }
}

fn inserted_fields(job: &Job, schema: &TableSchema, names: &[String]) -> Result<Vec<Field>> {
    let takes_materialized = job.context.settings.get(INSERT_ALLOW_MATERIALIZED_COLUMNS);
    let takes = |column: &&pando_storage::Column| {
        column.is_ordinary() || column.is_ephemeral() || (takes_materialized && column.is_stored())
    };
    if names.is_empty() {
        return Ok(schema.columns.iter().filter(|column| column.is_ordinary()).map(|column| column.field()).collect());
    }
    let field = |(index, name): (usize, &String)| match schema.column(name) {
        _ if names[..index].contains(name) => fail!(DUPLICATE_COLUMN, "Column {name} is named twice"),
        Some(column) if takes(&column) => Ok(column.field()),
        Some(column) if column.default.as_ref().is_some_and(|default| default.kind == DefaultKind::Materialized) => {
            fail!(ILLEGAL_COLUMN, "Cannot insert column {name}, because it is MATERIALIZED")
        }
        _ => fail!(NO_SUCH_COLUMN_IN_TABLE, "There is no column {name} to insert into"),
    };
    names.iter().enumerate().map(field).collect()
}

/// Computes the expressions among `VALUES`, on the decoder's thread.
fn evaluator(job: &Job) -> Evaluate {
    let (job, runtime) = (job.clone(), tokio::runtime::Handle::current());
    Arc::new(move |sql, ty| {
        let engine = &job.node.engine;
        let expr = pando_sql::parse_expression_with(sql, &job.parameters)?;
        let (found, value) = runtime.block_on(engine.constant(&expr, job.context.clone()))?;
        if value == Value::Null {
            return Ok(value);
        }
        Ok(Value::from_array(&engine.cast(&Value::to_array(&found, &[value])?, &found, ty)?, 0))
    })
}
