//! One statement on its way through the node.

mod admission;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use pando_cluster::ddl::Entry;
use pando_query::{BatchStream, QueryContext, QueryResult};
use pando_sql::{Parameters, Statement, TableName};
use pando_types::{Result, Settings, error, fail};
use tracing::Instrument;

pub use self::admission::Request;
use crate::catalog::Relation;
use crate::insert::{Insertion, Receipt};
use crate::processes::{Tally, Ticket};
use crate::settings::{MAX_BLOCK_SIZE, MAX_EXECUTION_TIME, MAX_RESULT_BYTES, MAX_RESULT_ROWS};
use crate::{Node, Session};

#[expect(clippy::large_enum_variant, reason = "there is one for each statement, and it is never stored")]
pub enum Response {
    Done,
    Rows(QueryResult),
    /// An `INSERT` that waits for its rows.
    Insert(Insertion),
    Inserted(Receipt),
}

/// A statement that has been admitted. It counts as running until the last clone is dropped.
#[derive(Clone)]
pub struct Job {
    pub node: Arc<Node>,
    pub statement: Arc<Statement>,
    pub context: QueryContext,
    /// Whether the client named the query, which makes it recognisable when it is sent again.
    pub chosen_query_id: bool,
    /// For the expressions among an insert's `VALUES`, which are parsed later.
    pub(crate) parameters: Arc<Parameters>,
    pub(crate) session: Session,
    /// The entry of the DDL queue that this carries out.
    pub(crate) ddl: Option<Arc<Entry>>,
    ticket: Arc<Ticket>,
}

impl Job {
    /// Runs the statement. Dropping the future, or the stream of rows, cancels a query.
    pub async fn run(&self) -> Result<Response> {
        Ok(match self.supervise(Box::pin(self.execute())).await? {
            Response::Rows(result) => Response::Rows(self.supervise_rows(result)),
            other => other,
        })
    }

    /// Runs part of the statement until it ends, is killed or runs out of time. A panic fails only this statement.
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Tally { began, killed, error, .. } = &self.ticket.process.tally;
        let limit = self.context.settings.get(MAX_EXECUTION_TIME);
        let outcome = tokio::select! {
            biased;
            () = killed.cancelled() => Err(error!(QUERY_WAS_CANCELLED, "Query was cancelled")),
            () = async { tokio::time::sleep(limit.saturating_sub(began.elapsed())).await }, if !limit.is_zero() => {
                Err(error!(TIMEOUT_EXCEEDED, "Timeout exceeded: max_execution_time is {} seconds", limit.as_secs_f64()))
            }
            outcome = AssertUnwindSafe(work).catch_unwind().instrument(self.ticket.span.clone()) => {
                outcome.unwrap_or_else(|_| Err(error!(LOGICAL_ERROR, "The statement panicked; the server's log says where")))
            }
        };
        outcome.inspect_err(|failure| *error.lock() = Some(failure.clone()))
    }

    fn supervise_rows(&self, result: QueryResult) -> QueryResult {
        let batches = within_limits(result.batches, &self.context.settings);
        let batches = stream::try_unfold((self.clone(), batches), |(job, mut batches)| async move {
            let Some(batch) = job.supervise(batches.try_next()).await? else { return Ok(None) };
            job.ticket.process.tally.result_rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
            Ok(Some((batch, (job, batches))))
        });
        let Some(most) = self.context.settings.explicit(MAX_BLOCK_SIZE).filter(|rows| *rows > 0) else {
            return QueryResult { batches: batches.boxed(), ..result };
        };
        let cut = move |batch: RecordBatch| {
            let (rows, most) = (batch.num_rows(), most as usize);
            stream::iter((0..rows).step_by(most).map(move |start| Ok(batch.slice(start, most.min(rows - start)))))
        };
        QueryResult { batches: batches.map_ok(cut).try_flatten().boxed(), ..result }
    }

    pub fn add_written(&self, rows: u64, bytes: u64) {
        self.ticket.process.tally.written_rows.fetch_add(rows, Ordering::Relaxed);
        self.ticket.process.tally.written_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The statement without its passwords and rows.
    pub fn text(&self) -> &str {
        &self.ticket.process.text
    }

    pub fn elapsed(&self) -> std::time::Duration {
        self.ticket.process.tally.began.elapsed()
    }

    /// Rows and bytes.
    pub fn written(&self) -> (u64, u64) {
        let tally = &self.ticket.process.tally;
        (tally.written_rows.load(Ordering::Relaxed), tally.written_bytes.load(Ordering::Relaxed))
    }

    /// The name with its database, which the user must be allowed to use.
    pub(crate) fn qualify(&self, name: &TableName) -> Result<TableName> {
        self.session.qualify(name, &self.context.database)
    }

    /// A temporary table, or one in the catalog.
    pub(crate) fn relation(&self, name: &TableName) -> Result<Arc<Relation>> {
        self.session.relation(name, &self.context.database)
    }

    /// The table that holds a table's rows, which the user must be allowed to use too.
    pub(crate) fn data_of(&self, name: &TableName) -> Result<Arc<Relation>> {
        let holder = self.node.holder(self.relation(name)?)?;
        holder.name.database.iter().try_for_each(|database| self.session.check_access(database))?;
        Ok(holder)
    }

    pub(crate) fn ddl_id(&self) -> Option<&str> {
        self.ddl.as_ref().map(|entry| entry.id.as_str())
    }
}

/// Fails a result once it outgrows what the settings allow.
fn within_limits(batches: BatchStream, settings: &Settings) -> BatchStream {
    let (most_rows, most_bytes) = (settings.limit(MAX_RESULT_ROWS), settings.limit(MAX_RESULT_BYTES));
    if most_rows.min(most_bytes) == usize::MAX {
        return batches;
    }
    let (mut rows, mut bytes) = (0, 0);
    let count = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        rows += batch.num_rows();
        bytes += batch.columns().iter().map(|column| pando_storage::plain_bytes(column)).sum::<usize>();
        if rows > most_rows {
            fail!(TOO_MANY_ROWS_OR_BYTES, "The result has more than {most_rows} rows, which is max_result_rows");
        }
        if bytes > most_bytes {
            fail!(TOO_MANY_ROWS_OR_BYTES, "The result has more than {most_bytes} bytes, which is max_result_bytes");
        }
        Ok(batch)
    };
    batches.map(count).boxed()
}
