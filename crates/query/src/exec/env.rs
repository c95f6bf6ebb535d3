//! What one query has on one node: threads, memory, pinned parts and computed sets.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use futures::{FutureExt, TryFutureExt, TryStreamExt, future};
use pando_storage::Snapshot;
use pando_types::{Error, ErrorKind, Result, TimeZone, error};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::task::JoinError;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::keys::KeyTable;
use super::memory::Memory;
use super::{BeforeLimit, execute, lanes, profile};
use crate::batch::Batch;
use crate::optimize::Rewriter;
use crate::plan::{Id, Ids, Plan};
use crate::settings::{MAX_MEMORY_USAGE, MAX_THREADS};
use crate::{PartSource, QueryContext, distribute};

/// What all of a server's queries share.
pub(crate) struct Resources {
    pub pool: Handle,
    pub threads: usize,
    pub memory: Arc<dyn MemoryPool>,
    pub memory_limit: usize,
    pub spill_folder: PathBuf,
    pub zone: TimeZone,
    pub exchange: Arc<TaskContext>,
}

type TableKey = (Option<String>, String);
type Pinned = OnceCell<Result<Arc<Snapshot>>>;

pub(crate) struct Env {
    pub context: QueryContext,
    pub ids: Arc<Ids>,
    pub resources: Arc<Resources>,
    pub threads: usize,
    pub memory: Memory,
    /// The server's own runtime, where the catalog and replication live.
    pub server: Handle,
    pub totals: Arc<OnceLock<RecordBatch>>,
    pub before_limit: OnceLock<BeforeLimit>,
    /// Whether the query will run, and is not only described.
    pub reads_rows: bool,
    cancelled: CancellationToken,
    snapshots: Mutex<HashMap<TableKey, Arc<Pinned>>>,
    pub(super) sets: Mutex<HashMap<Id, Arc<KeyTable>>>,
}

fn crashed(cause: JoinError) -> Error {
    if cause.is_panic() {
        error!(LOGICAL_ERROR, "The query hit a bug: {cause}")
    } else {
        error!(ABORTED, "The server is shutting down")
    }
}

impl Env {
    pub fn new(context: QueryContext, resources: &Arc<Resources>, server: Handle) -> Self {
        let at_most = |asked: u64, most: usize| if asked == 0 { most } else { most.min(asked as usize) };
        let limit = at_most(context.settings.get(MAX_MEMORY_USAGE), resources.memory_limit);
        Self {
            threads: at_most(context.settings.get(MAX_THREADS), resources.threads),
            memory: Memory {
                query: Arc::new(GreedyMemoryPool::new(limit)),
                server: resources.memory.clone(),
                limit,
                server_limit: resources.memory_limit,
            },
            context,
            ids: Arc::default(),
            resources: resources.clone(),
            server,
            totals: Arc::default(),
            before_limit: OnceLock::new(),
            reads_rows: true,
            cancelled: CancellationToken::new(),
            snapshots: Mutex::default(),
            sets: Mutex::default(),
        }
    }

    pub fn rewriter(&self) -> Rewriter<'_> {
        Rewriter { ids: &self.ids, zone: self.context.zone }
    }

    /// Starts a task on the query's threads. Dropping the result stops it, and a panic becomes an error.
    pub fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let task = AbortOnDropHandle::new(self.resources.pool.spawn(profile::timed(profile::Step::current(), task)));
        async { task.await.map_err(crashed)? }
    }

    /// Runs code that calls [`Self::wait_for`], and then the rest of the work. Dropping the result ends its waiting.
    pub async fn binding<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        bind: impl FnOnce(&Arc<Self>) -> Result<F> + Send + 'static,
    ) -> Result<T> {
        let (env, guard) = (self.clone(), self.cancelled.clone().drop_guard());
        let work = async move {
            // A column may be unknown only because this replica could not catch up, and then another should be asked.
            let rest = bind(&env).map_err(|error| match error.kind() {
                ErrorKind::Invalid => env.failure_to_pin().unwrap_or(error),
                _ => error,
            });
            rest?.await
        };
        let result = self.spawn(work).await;
        DropGuard::disarm(guard);
        result
    }

    /// [`Self::binding`] with no more work after it.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.binding(|env| work(env).map(future::ok)).await
    }

    fn failure_to_pin(&self) -> Option<Error> {
        self.snapshots.lock().values().find_map(|pinned| pinned.get()?.as_ref().err().cloned())
    }

    /// Hands the thread's other tasks to a new one, but only if it really has to wait.
    pub fn wait_for<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let mut future = std::pin::pin!(self.cancelled.run_until_cancelled(future));
        let ready = {
            let _on_server = self.server.enter();
            future.as_mut().now_or_never()
        };
        let result = ready.unwrap_or_else(|| tokio::task::block_in_place(|| self.server.block_on(future)));
        result.unwrap_or_else(|| Err(error!(QUERY_WAS_CANCELLED, "The query was cancelled")))
    }

    /// Optimises a plan and places it on the shards.
    pub fn prepare(&self, plan: Plan) -> Result<Plan> {
        distribute::place(self.rewriter().optimize(plan)?, self)
    }

    /// All the rows of a small subquery.
    pub fn run_to_batch(self: &Arc<Self>, plan: Plan) -> Result<Batch> {
        let (outputs, plan) = (plan.outputs(), self.prepare(plan)?);
        let batches: Vec<_> =
            self.wait_for(async { lanes::merge(self.spawn(execute(plan, self)).await?, self).try_collect().await })?;
        Batch::concat_of(&outputs, &batches)
    }

    /// A query sees a table as it was at one moment, however often it names it.
    pub async fn snapshot(&self, name: Option<&TableKey>, parts: &Arc<dyn PartSource>) -> Result<Arc<Snapshot>> {
        let pinned =
            name.map(|name| self.snapshots.lock().entry(name.clone()).or_default().clone()).unwrap_or_default();
        let (parts, context) = (parts.clone(), self.context.clone());
        let pin = || async {
            // What pinning starts must run on the server's threads, where binding already waits.
            if Handle::current().id() == self.server.id() {
                return parts.snapshot(&context).await;
            }
            AbortOnDropHandle::new(self.server.spawn(async move { parts.snapshot(&context).await }))
                .await
                .map_err(crashed)?
        };
        pinned.get_or_init(|| pin().map_ok(Arc::new)).await.clone()
    }
}
