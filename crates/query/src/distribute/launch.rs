//! Starts a task on one replica of each shard. Until a task has sent something, another replica can take its place.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use pando_cluster::{Cluster, Replica};
use pando_types::{Error, ErrorCode, ErrorKind, Result, error, fail};

use super::task::{self, Message, Messages, Output, Task};
use super::wire::{self, Lease, Producer};
use crate::Source;
use crate::batch::Batch;
use crate::exec::{Env, Lane, execute, lanes};
use crate::plan::{Expr, Node, Plan, Received, Shards};
use crate::settings::{LOAD_BALANCING, PREFER_LOCALHOST_REPLICA, SKIP_UNAVAILABLE_SHARDS};

/// Where a plan runs.
#[derive(Clone)]
pub(super) enum Site {
    /// It reads these shards' tables.
    Shards(Shards),
    /// It reads only shuffled rows, in a task for each of these shards, which any node can run.
    Anywhere(Shards),
    Here,
}

pub(super) struct Stage {
    pub plan: Plan,
    pub site: Site,
    /// The tasks that feed it.
    pub producers: Vec<Running>,
}

/// A task whose rows go to other tasks. It ends when this is dropped.
pub(super) struct Running {
    /// Gives no rows, but counts what the task has read, and tells of its failure.
    watch: Lane,
    lease: Lease,
}

pub(super) struct Shuffled {
    /// Reads a consumer's share.
    pub plan: Plan,
    pub running: Vec<Running>,
    /// All the rows, if there were few enough.
    pub offered: Option<Vec<Batch>>,
}

struct Started {
    messages: Messages,
    /// Missing for a task that runs within this query.
    remote: Option<(Producer, Lease)>,
}

impl Stage {
    pub async fn gather(self, env: &Arc<Env>) -> Result<Vec<Lane>> {
        if matches!(self.site, Site::Here) {
            return execute(self.plan, env).await;
        }
        let started = start_all(self.plan, self.site, Output::Initiator, env).await?;
        let (watches, leases): (Vec<_>, Vec<_>) =
            self.producers.into_iter().map(|running| (running.watch, running.lease)).unzip();
        let leases = Arc::new(leases);
        let rows =
            |Started { messages, remote }| lanes::holding(task::rows_of(messages, env), (remote, leases.clone()));
        let watch = (!watches.is_empty()).then(|| stream::select_all(watches).boxed());
        Ok(started.into_iter().map(rows).chain(watch).collect())
    }

    /// Each task offers its rows to this node first, if they take at most `offer` bytes.
    pub async fn shuffle(self, keys: Vec<Expr>, consumers: usize, offer: usize, env: &Arc<Env>) -> Result<Shuffled> {
        let (columns, mut running) = (self.plan.outputs(), self.producers);
        let (mut from, mut offered) = (Vec::new(), Some(Vec::new()));
        for Started { mut messages, remote } in
            start_all(self.plan, self.site, Output::Shuffle { keys, consumers, offer }, env).await?
        {
            loop {
                match task::next(&mut messages, env).await? {
                    Message::Rows(batch) => offered.iter_mut().for_each(|rows| rows.push(batch.clone())),
                    Message::Waiting { offered_all } => break offered = offered.filter(|_| offered_all),
                    _ => fail!(LOGICAL_ERROR, "A shard ended a shuffle before it began"),
                }
            }
            let (producer, lease) = remote.expect("a shuffle always goes through the network");
            running.push(Running { watch: task::rows_of(messages, env), lease });
            from.push(producer);
        }
        Ok(Shuffled {
            plan: Node::Received(Received { columns, from, lanes: Arc::default() }).into(),
            running,
            offered,
        })
    }
}

async fn start_all(plan: Plan, site: Site, output: Output, env: &Arc<Env>) -> Result<Vec<Started>> {
    let (Site::Shards(shards) | Site::Anywhere(shards)) = &site else {
        unreachable!("this node needs no task to run a plan")
    };
    let needs_data = matches!(site, Site::Shards(_));
    let name_local_tables = &mut |mut plan: Plan| {
        if let Node::Scan(scan) = &mut plan.node
            && let Some(Source::Distributed(distributed)) = scan.source.take()
        {
            scan.name = Some((distributed.table.database, distributed.table.table));
        }
        Ok(plan)
    };
    let task = Task::new(plan.transform(name_local_tables)?, output, env);
    let start = |(consumer, &shard): (usize, &usize)| {
        let task = Task { shard_number: shard as u32 + 1, consumer, ..task.clone() };
        start_on_any(task, shards.cluster.clone(), shard, needs_data, env.clone())
    };
    let started: Vec<_> = lanes::join_all(shards.indexes.iter().enumerate().map(start).collect::<Vec<_>>(), env)
        .await?
        .into_iter()
        .flatten()
        .collect();
    if started.is_empty() {
        fail!(ALL_CONNECTION_TRIES_FAILED, "No shard of cluster {} can answer", shards.cluster.name);
    }
    Ok(started)
}

/// Whether another replica might not meet the same error.
fn is_replicas_fault(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Damaged) || is_missing_table(error)
}

fn is_missing_table(error: &Error) -> bool {
    matches!(error.code, ErrorCode::UNKNOWN_TABLE | ErrorCode::UNKNOWN_DATABASE)
}

/// Gives nothing for a shard that is left out.
fn start_on_any(
    task: Task,
    cluster: Arc<Cluster>,
    shard: usize,
    needs_data: bool,
    env: Arc<Env>,
) -> BoxFuture<'static, Result<Option<Started>>> {
    async move {
        let (settings, connections) = (&env.context.settings, env.context.catalog.connections());
        let (rule, prefer_local) = (settings.get(LOAD_BALANCING).parse()?, settings.get(PREFER_LOCALHOST_REPLICA));
        let others = cluster
            .shards
            .iter()
            .enumerate()
            .filter(|&(index, _)| index != shard && !needs_data)
            .map(|(_, other)| other);
        let candidates = [&cluster.shards[shard]]
            .into_iter()
            .chain(others)
            .flat_map(|shard| connections.in_order_of_preference(shard, rule, prefer_local));
        let mut failures: Vec<Error> = Vec::new();
        for replica in candidates.collect::<Vec<_>>() {
            match start_on(task.clone(), &cluster, replica, prefer_local, &env).await {
                Ok(started) => return Ok(Some(started)),
                Err(error) if is_replicas_fault(&error) => {
                    if !is_missing_table(&error) {
                        connections.record_error(replica);
                    }
                    failures.push(error.context(replica));
                }
                Err(error) => return Err(error.context(format!("Received from {replica}"))),
            }
        }
        let which = format!("Shard {} of cluster {}", shard + 1, cluster.name);
        let reasons = failures.iter().map(|failure| failure.message.as_str()).collect::<Vec<_>>().join("; ");
        if needs_data && settings.get(SKIP_UNAVAILABLE_SHARDS) {
            env.context.progress.notify(format!("{which} was left out: {reasons}"));
            return Ok(None);
        }
        let agreed = failures.first().filter(|first| {
            first.code != ErrorCode::NETWORK_ERROR && failures.iter().all(|other| other.code == first.code)
        });
        Err(Error::new(
            agreed.map_or(ErrorCode::ALL_CONNECTION_TRIES_FAILED, |first| first.code),
            format!("{which} cannot answer: {reasons}"),
        ))
    }
    .boxed()
}

async fn start_on(
    mut task: Task,
    cluster: &Cluster,
    replica: &Replica,
    prefer_local: bool,
    env: &Arc<Env>,
) -> Result<Started> {
    task.database.clone_from(&replica.default_database);
    let (mut messages, remote) = if prefer_local && replica.is_local && matches!(task.output, Output::Initiator) {
        (task.run_within(env), None)
    } else {
        let (messages, producer, lease) = wire::start(&task, cluster, replica, env).await?;
        (messages, Some((producer, lease)))
    };
    let first = task::next(&mut messages, env).await?;
    let name = replica.to_string();
    let rest = messages.map_err(move |error| {
        if error.code == ErrorCode::NETWORK_ERROR { error!(NETWORK_ERROR, "{name}: {}", error.message) } else { error }
    });
    Ok(Started { messages: stream::once(future::ok(first)).chain(rest).boxed(), remote })
}
