//! Carries tasks and their messages as stages of `datafusion-distributed`, over the connections that the cluster keeps.
//!
//! A stage is one opaque operator. Its partition 0 goes to the initiator and starts the task, and each further
//! partition goes to one consumer of a shuffle. A worker admits no other operator, and no caller without credentials.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as Arrow, SchemaRef};
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::Next;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result as DataFusionResult, exec_datafusion_err, exec_err};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, ExecuteTaskRequest, MaybeEncoded, ProducerHead, SetPlanRequest, TaskKey, Worker,
    WorkerChannel, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use http::{HeaderMap, HeaderValue};
use pando_cluster::{Cluster, Replica};
use pando_types::{Error, Result, error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, channel};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::task::{Message, Messages, Outbox, Output, Task};
use crate::batch::anonymous_schema;
use crate::exec::{Env, Resources};
use crate::{Gate, QueryContext};

/// How far a sender may be ahead of a receiver: in messages on its own node, and in bytes on the receiver's.
const QUEUED_MESSAGES: usize = 3;
const BUFFERED_BYTES: usize = 4 << 20;

/// Far more shards than a cluster has, so that a malformed request cannot ask for endless queues.
const MAX_CONSUMERS: usize = 65_536;

/// A worker forgets a task that nobody has asked for in ten minutes, and a shuffle may wait longer for its consumers.
const REMINDER_PERIOD: Duration = Duration::from_mins(3);

/// The call that hands a worker a task. Its request stays open for as long as the task is wanted.
const START_OF_TASK: &str = "/CoordinatorChannel";

const COMPRESSION_HEADER: &str = "x-datafusion-distributed-config-distributed.compression";

/// A message is one row, and those that are ready travel together: a small answer is three.
static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| anonymous_schema([Arrow::LargeBinary]));

/// A task that other tasks can read from. It names a replica of a configured cluster, and never a bare address.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Producer {
    cluster: String,
    replica: String,
    task: Uuid,
}

/// Keeps a task known to its node.
pub(super) struct Lease(#[expect(dead_code, reason = "it acts by being dropped")] Mutex<Box<dyn Send>>);

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_vec(value).map_err(|cause| error!(LOGICAL_ERROR, "Cannot encode a message for another node: {cause}"))
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| {
        error!(INCORRECT_DATA, "Cannot read a message from another node, whose version may differ: {cause}")
    })
}

/// Our own errors travel in the text. Any other means that the node could not be reached or has gone.
fn from_library(cause: DataFusionError) -> Error {
    let status = if let DataFusionError::External(inner) = cause.find_root() {
        inner.downcast_ref::<tonic::Status>()
    } else {
        None
    };
    let text = status.map_or_else(|| cause.to_string(), |status| status.message().to_owned());
    Error::find_in(&text).unwrap_or_else(|| error!(NETWORK_ERROR, "{text}"))
}

pub(crate) fn client_context() -> Arc<TaskContext> {
    let mut options = DistributedConfig::default();
    options.worker_connection_buffer_budget_bytes = BUFFERED_BYTES;
    let config =
        SessionConfig::new().with_distributed_option_extension(options).with_distributed_user_codec(Codec(None));
    Arc::new(TaskContext::default().with_session_config(config))
}

fn connect(cluster: &Cluster, replica: &Replica, env: &Env) -> Result<(Box<dyn WorkerChannel>, HeaderMap)> {
    let mut headers = cluster.headers(replica, &env.context.user);
    headers.insert(COMPRESSION_HEADER, HeaderValue::from_static(if replica.compression { "lz4" } else { "none" }));
    Ok((create_worker_client(BoxCloneSyncChannel::new(env.context.catalog.connections().channel(replica)?)), headers))
}

fn key(task: Uuid) -> TaskKey {
    TaskKey { query_id: task, stage_id: 0, task_number: 0 }
}

async fn read_partition(
    task: Uuid,
    partition: usize,
    cluster: &Cluster,
    replica: &Replica,
    env: &Env,
) -> Result<Messages> {
    let (mut worker, headers) = connect(cluster, replica, env)?;
    let request = ExecuteTaskRequest {
        task_key: key(task),
        target_partition_start: partition,
        target_partition_end: partition + 1,
        producer_head: ProducerHead::None,
    };
    let streams = worker
        .execute_task(headers, request, Default::default(), &env.resources.exchange)
        .await
        .map_err(from_library)?;
    let messages = |batch: RecordBatch| {
        stream::iter(Vec::from_iter(batch.column(0).as_binary::<i64>().iter().flatten().map(decode)))
    };
    Ok(stream::iter(streams).flatten().map_err(from_library).map_ok(messages).try_flatten().boxed())
}

pub(super) async fn start(
    task: &Task,
    cluster: &Cluster,
    replica: &Replica,
    env: &Arc<Env>,
) -> Result<(Messages, Producer, Lease)> {
    let consumers = if let Output::Shuffle { consumers, .. } = task.output { consumers } else { 0 };
    let (id, done) = (Uuid::new_v4(), CancellationToken::new());
    let request = SetPlanRequest {
        task_key: key(id),
        task_count: 1,
        plan: MaybeEncoded::Decoded(Arc::new(Stage::new(encode(&(consumers, encode(task)?.as_slice()))?, consumers))),
        work_unit_feed_declarations: Vec::new(),
        target_worker_url: "http://worker".parse().expect("this is a URL"),
        query_start_time_ns: 0,
    };
    // The worker forgets the task when this stream ends.
    let (until_done, guard) =
        (stream::once(done.clone().cancelled_owned()).filter_map(|()| future::ready(None)).boxed(), done.drop_guard());
    let (mut worker, headers) = connect(cluster, replica, env)?;
    // A worker lets a reader wait for its task, which saves a round trip.
    let hand_over =
        worker.coordinator_channel(headers, request, until_done, Default::default(), &env.resources.exchange);
    let (replies, messages) =
        future::try_join(hand_over.map_err(from_library), read_partition(id, 0, cluster, replica, env)).await?;
    let producer = Producer { cluster: cluster.name.clone(), replica: replica.to_string(), task: id };
    let reminders = (consumers > 0)
        .then(|| AbortOnDropHandle::new(tokio::spawn(keep_known(id, cluster.clone(), replica.clone(), env.clone()))));
    Ok((messages, producer, Lease(Mutex::new(Box::new((replies, guard, reminders))))))
}

/// Asks again for the partition that was taken. The worker refuses, and counts the task as in use.
async fn keep_known(task: Uuid, cluster: Cluster, replica: Replica, env: Arc<Env>) {
    loop {
        tokio::time::sleep(REMINDER_PERIOD).await;
        if let Ok(mut refusal) = read_partition(task, 0, &cluster, &replica, &env).await {
            drop(refusal.next().await);
        }
    }
}

/// One consumer's share of a shuffle.
pub(super) async fn open(
    Producer { cluster, replica, task }: &Producer,
    consumer: usize,
    env: &Env,
) -> Result<Messages> {
    let cluster = env.context.catalog.cluster(cluster)?;
    let found = cluster.replicas().find(|own| own.to_string() == *replica);
    let replica = found
        .ok_or_else(|| error!(CLUSTER_DOESNT_EXIST, "This node's cluster {} has no replica {replica}", cluster.name))?;
    read_partition(*task, consumer + 1, &cluster, replica, env).await
}

pub(crate) fn router(resources: Arc<Resources>, gate: Arc<dyn Gate>) -> axum::Router {
    let session = {
        let gate = gate.clone();
        move |WorkerQueryContext { mut builder, headers }: WorkerQueryContext| {
            let (context, resources) = (gate.admit(&headers, None), resources.clone());
            async move {
                let codec = Codec(Some((context.map_err(|error| exec_datafusion_err!("{error}"))?, resources)));
                let only_ours = |event: WorkerPlanRewriteEvent| match event.plan.downcast_ref::<Stage>() {
                    Some(_) => Ok(WorkerPlanRewriteEventResponse::new(event.plan)),
                    None => exec_err!("This node runs only Pando's stages"),
                };
                // A fresh builder has none of DataFusion's functions, formats and rules, which take long to set up.
                let config = builder.config().take().unwrap_or_default().with_create_default_catalog_and_schema(false);
                let config =
                    config.with_distributed_user_codec(codec).with_distributed_worker_plan_rewrite_handler(only_ours);
                let builder = SessionStateBuilder::new()
                    .with_config(config)
                    .with_runtime_env(builder.runtime_env().take().unwrap_or_default());
                Ok(builder.with_optimizer_rules(Vec::new()).with_physical_optimizer_rules(Vec::new()).build())
            }
        }
    };
    let check = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request, next: Next| {
        let begin = |_| request.uri().path().ends_with(START_OF_TASK).then(|| gate.begin_task()).transpose();
        let admitted = gate.admit(request.headers(), Some(peer.ip())).and_then(begin);
        async move {
            match admitted {
                Ok(token) => {
                    let hold = |body: Body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = &token));
                    next.run(request.map(hold)).await
                }
                Err(error) => tonic::Status::unauthenticated(error.to_string()).into_http(),
            }
        }
    };
    fn route<S: tonic::server::NamedService>(_: &S) -> String {
        format!("/{}/{{*method}}", S::NAME)
    }
    let service = Worker::from_session_builder(session).into_worker_server();
    axum::Router::new().route_service(&route(&service), service).route_layer(axum::middleware::from_fn(check))
}

/// On a worker, it knows who is asking.
struct Codec(Option<(QueryContext, Arc<Resources>)>);

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let (consumers, task): (usize, &[u8]) = decode(bytes).map_err(|error| exec_datafusion_err!("{error}"))?;
        let Some((context, resources)) = self.0.clone().filter(|_| consumers <= MAX_CONSUMERS) else {
            return exec_err!("Cannot run this stage");
        };
        let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..=consumers).map(|_| channel(QUEUED_MESSAGES)).unzip();
        let outbox = Outbox { initiator: senders.remove(0), consumers: senders, reported: Mutex::default() };
        let stage = Stage::new(Vec::new(), consumers);
        *stage.partitions.lock() = receivers.into_iter().map(Some).collect();
        *stage.job.lock() = Some(Job { task: task.to_vec(), context, resources, outbox: Arc::new(outbox) });
        Ok(Arc::new(stage))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        out.extend(
            &node
                .downcast_ref::<Stage>()
                .ok_or_else(|| exec_datafusion_err!("This is not one of Pando's stages"))?
                .encoded,
        );
        Ok(())
    }
}

struct Job {
    task: Vec<u8>,
    context: QueryContext,
    resources: Arc<Resources>,
    outbox: Arc<Outbox>,
}

impl Job {
    async fn run(self, server: Handle) -> Result<()> {
        let Self { task, context, resources, outbox } = self;
        let progress = context.progress.clone();
        let served = async {
            let task: Task = decode(&task)?;
            let env = task.env(context, &resources, server);
            env.spawn(task.serve(env.clone(), outbox.clone())).await
        };
        let outcome = tokio::select! {
            outcome = served => outcome,
            outcome = outbox.keep_reporting(&progress) => outcome,
        };
        let last = outcome.map_or_else(Message::Failed, |()| Message::End);
        future::try_join(outbox.report(&progress, &last), outbox.tell_consumers(&last)).await.map(drop)
    }
}

/// The library keeps a stage for some time after its query, so whatever is large is taken out of it when it runs.
struct Stage {
    encoded: Vec<u8>,
    properties: Arc<PlanProperties>,
    job: Mutex<Option<Job>>,
    partitions: Mutex<Vec<Option<Receiver<Vec<u8>>>>>,
}

impl Stage {
    fn new(encoded: Vec<u8>, consumers: usize) -> Self {
        let (equivalences, partitioning) =
            (EquivalenceProperties::new(SCHEMA.clone()), Partitioning::UnknownPartitioning(consumers + 1));
        let properties =
            Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded));
        Self { encoded, properties, job: Mutex::default(), partitions: Mutex::default() }
    }
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        "PandoStage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let Some(mut receiver) = self.partitions.lock().get_mut(partition).and_then(Option::take) else {
            return exec_err!("These rows have already been sent to another node");
        };
        // The initiator's stream owns the task, so a query that is cancelled, or whose node dies, stops it.
        let job = self.job.lock().take_if(|_| partition == 0);
        let running =
            job.map(|job| AbortOnDropHandle::new(job.resources.pool.clone().spawn(job.run(Handle::current()))));
        let rows = move |ready: Vec<Vec<u8>>| {
            _ = &running;
            let offsets = OffsetBuffer::from_lengths(ready.iter().map(Vec::len));
            let bytes = <[_; 1]>::try_from(ready).map_or_else(|several| several.concat(), |[only]| only);
            Ok(RecordBatch::try_new(
                SCHEMA.clone(),
                vec![Arc::new(LargeBinaryArray::new(offsets, bytes.into(), None))],
            )?)
        };
        let messages = stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), messages.ready_chunks(QUEUED_MESSAGES).map(rows))))
    }
}

impl DisplayAs for Stage {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Codec")
    }
}
