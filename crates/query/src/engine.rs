//! The way in: binds a query, runs it on the engine's own threads, and streams its rows.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use futures::{StreamExt, TryStreamExt, future};
use pando_functions::Cast;
use pando_sql::{Expr, Query, STACK_BYTES};
use pando_storage::Expressions;
use pando_types::{DataType, Field, Result, TimeZone, Value, arrow_schema};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::bind::{Binder, Bound};
use crate::exec::profile::{self, Step};
use crate::exec::{BeforeLimit, Env, Resources, execute, lanes};
use crate::expressions::TableExpressions;
use crate::plan::Plan;
use crate::{BatchStream, Gate, QueryContext, distribute};

pub struct EngineConfig {
    pub threads: usize,
    /// For all queries together, in bytes.
    pub memory_limit: usize,
    pub spill_folder: PathBuf,
    /// For a table's own expressions.
    pub zone: TimeZone,
}

#[derive(Clone)]
pub struct Engine {
    resources: Arc<Resources>,
    _threads: Arc<Threads>,
}

struct Threads(Option<Runtime>);

impl Drop for Threads {
    /// The plain way would block, which async code may not do.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub struct QueryResult {
    pub fields: Vec<Field>,
    pub batches: BatchStream,
    pub ending: Ending,
}

/// What is known of a result once its batches have ended.
#[derive(Default)]
pub struct Ending {
    /// The row of `WITH TOTALS`.
    pub totals: Arc<OnceLock<RecordBatch>>,
    /// The least and the greatest value of each column, if they were asked for.
    pub extremes: Arc<OnceLock<RecordBatch>>,
    /// For a query with a `LIMIT`: without it, there would be at least this many rows.
    pub rows_before_limit: Option<Arc<AtomicU64>>,
}

fn bind(query: &Query, env: &Arc<Env>) -> Result<(Plan, Vec<Field>)> {
    let Bound { plan, names } = Binder::new(env).query(query)?;
    let fields = names.into_iter().zip(plan.outputs()).map(|(name, slot)| Field::new(name, slot.ty)).collect();
    Ok((plan, fields))
}

impl Engine {
    pub fn new(EngineConfig { threads, memory_limit, spill_folder, zone }: EngineConfig) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            // Each query that waits while it is bound takes one. With too few, the work that they wait for would get none.
            .max_blocking_threads(1 << 20)
            .on_thread_unpark(lanes::begin_turn)
            .enable_all()
            .build()?;
        let pool = runtime.handle().clone();
        let (memory, exchange) = (Arc::new(GreedyMemoryPool::new(memory_limit)), distribute::client_context());
        let resources = Arc::new(Resources { pool, threads, memory, memory_limit, spill_folder, zone, exchange });
        Ok(Self { resources, _threads: Arc::new(Threads(Some(runtime))) })
    }

    fn env(&self, context: QueryContext, reads_rows: bool) -> Arc<Env> {
        let mut env = Env::new(context, &self.resources, Handle::current());
        env.reads_rows = reads_rows;
        Arc::new(env)
    }

    /// Returns once the first rows can be computed, which for an aggregation or a sort is after most of the work.
    pub async fn select(&self, query: &Query, context: QueryContext) -> Result<QueryResult> {
        let query = query.clone();
        let start = move |env: &Arc<Env>| {
            let (plan, fields) = bind(&query, env)?;
            let (plan, env) = (env.prepare(plan)?, env.clone());
            let counter = BeforeLimit::of(&plan).map(|counter| env.before_limit.get_or_init(|| counter).rows.clone());
            let ending = Ending { totals: env.totals.clone(), rows_before_limit: counter, ..Ending::default() };
            Ok(async move {
                let (lane, schema) = (lanes::deliver(execute(plan, &env).await?, &env), arrow_schema(&fields));
                let batches = lanes::holding(lane, env).map(move |batch| batch?.into_record_batch(&schema)).boxed();
                Ok(QueryResult { fields, batches, ending })
            })
        };
        self.env(context, true).binding(start).await
    }

    pub async fn describe(&self, query: &Query, context: QueryContext) -> Result<Vec<Field>> {
        let query = query.clone();
        self.env(context, false).blocking(move |env| Ok(bind(&query, env)?.1)).await
    }

    pub async fn explain(&self, query: &Query, context: QueryContext) -> Result<Vec<String>> {
        let query = query.clone();
        self.env(context, false).blocking(move |env| Ok(env.prepare(bind(&query, env)?.0)?.explain())).await
    }

    /// Runs a query, drops its rows, and tells what each operator did.
    pub async fn analyze(&self, query: &Query, context: QueryContext) -> Result<Vec<String>> {
        let (began, result, progress) = (Instant::now(), Step::root("Result".into()), context.progress.clone());
        let run = async {
            let count = |batch: RecordBatch| {
                result.add_rows(batch.num_rows());
                future::ok(())
            };
            self.select(query, context).await?.batches.try_for_each(count).await
        };
        profile::timed(Some(result.clone()), run).await?;
        let (rows, milliseconds) = (progress.read_rows(), began.elapsed().as_secs_f64() * 1e3);
        Ok([result.lines(), vec![format!("Read {rows} rows in {milliseconds:.2} ms")]].concat())
    }

    pub fn reserved_bytes(&self) -> usize {
        self.resources.memory.reserved()
    }

    /// The type and value of an expression that reads no column.
    pub async fn constant(&self, expr: &Expr, context: QueryContext) -> Result<(DataType, Value)> {
        let expr = expr.clone();
        let constant = self.env(context, true).blocking(move |env| Binder::new(env).constant(&expr)).await?;
        Ok((constant.ty.clone(), constant.argument().constant.unwrap_or(Value::Null)))
    }

    /// Replaces a mutation's subqueries, and what it asks of this server, by literals.
    pub async fn freeze(&self, expr: &Expr, context: QueryContext) -> Result<Expr> {
        let expr = expr.clone();
        self.env(context, true).blocking(move |env| Binder::new(env).freeze(&expr)).await
    }

    pub fn expressions(&self) -> Arc<dyn Expressions> {
        Arc::new(TableExpressions(self.resources.zone))
    }

    pub fn cast(&self, values: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
        Cast::new(from, to, self.resources.zone)?.apply(values)
    }

    /// Serves the stages of other nodes' queries. Requests must carry `ConnectInfo<SocketAddr>`.
    pub fn worker_router(&self, gate: Arc<dyn Gate>) -> axum::Router {
        distribute::router(self.resources.clone(), gate)
    }
}
