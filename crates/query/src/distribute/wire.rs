//! Carries tasks and their messages as stages of `datafusion-distributed`, over the connections that the cluster keeps.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use datafusion::common::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, ExecuteTaskRequest, MaybeEncoded, ProducerHead, SetPlanRequest, TaskKey,
    WorkerChannel,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use http::{HeaderMap, HeaderValue};
use pando_cluster::{Cluster, Replica};
use pando_types::{Error, Result, error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::task::{Messages, Output, Task};
use super::worker::{Codec, Stage};
use crate::exec::Env;

/// How far a sender may be ahead of a receiver, on the receiver's node.
const BUFFERED_BYTES: usize = 4 << 20;

/// A worker forgets a task that nobody has asked for in ten minutes, and a shuffle may wait longer for its consumers.
const REMINDER_PERIOD: Duration = Duration::from_mins(3);

const COMPRESSION_HEADER: &str = "x-datafusion-distributed-config-distributed.compression";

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

pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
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
