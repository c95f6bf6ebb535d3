//! Serves the stages that other nodes send.
//!
//! A stage is one opaque operator. Its partition 0 goes to the initiator and starts the task, and each further
//! partition goes to one consumer of a shuffle. A worker admits no other operator, and no caller without credentials.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use arrow::array::{LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as Arrow, SchemaRef};
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::Next;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as DataFusionResult, exec_datafusion_err, exec_err};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::{
    DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, future, stream};
use pando_types::Result;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, channel};
use tokio_util::task::AbortOnDropHandle;

use super::task::{Message, Outbox, Task};
use super::wire::decode;
use crate::batch::anonymous_schema;
use crate::exec::Resources;
use crate::{Gate, QueryContext};

/// How far a sender may be ahead of a receiver, on its own node.
const QUEUED_MESSAGES: usize = 3;

/// Far more shards than a cluster has, so that a malformed request cannot ask for endless queues.
const MAX_CONSUMERS: usize = 65_536;

/// The call that hands a worker a task. Its request stays open for as long as the task is wanted.
const START_OF_TASK: &str = "/CoordinatorChannel";

/// A message is one row, and those that are ready travel together: a small answer is three.
static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| anonymous_schema([Arrow::LargeBinary]));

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
pub(super) struct Codec(pub Option<(QueryContext, Arc<Resources>)>);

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
pub(super) struct Stage {
    encoded: Vec<u8>,
    properties: Arc<PlanProperties>,
    job: Mutex<Option<Job>>,
    partitions: Mutex<Vec<Option<Receiver<Vec<u8>>>>>,
}

impl Stage {
    pub fn new(encoded: Vec<u8>, consumers: usize) -> Self {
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
