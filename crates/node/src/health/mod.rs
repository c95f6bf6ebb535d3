//! `system.cluster_health`: every node of every cluster, as each reports itself, with what is wrong and what to do.

mod problems;
mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use futures::future::{join, join_all};
use futures::{StreamExt, stream};
use itertools::Itertools;
use pando_cluster::{Address, Cluster, Replica, ddl};
use pando_query::Table;
use pando_replication::exchange::{self, into_body};
use pando_types::{Result, Value, error};
use tokio::time::timeout;

pub use self::report::{Report, lag_of};
use crate::rows::{Rows, rows};
use crate::{Node, Session, peers};

const ROUTE: &str = "/pando/health";
/// How long another node or the coordinator may take to answer.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// Nodes run DDL entries in order, so one that is behind lacks the latest.
const LATEST_DDL_ENTRIES: usize = 20;
/// The most problems, and the most lines of work, in a node's row.
const MAX_LISTED: usize = 50;

/// A node, in its place in one cluster.
struct Member {
    cluster: String,
    /// From 1, as is the replica's.
    shard: u32,
    replica: u32,
    address: Address,
    is_local: bool,
    report: Result<Arc<Report>>,
    /// Oldest first.
    pending_ddl: Vec<ddl::Status>,
}

pub fn router(node: Arc<Node>) -> Router {
    let serve = async move |request: Request| {
        let (node, request) = (node.clone(), request.into_parts().0);
        into_body(exchange::reply(async move {
            let user = node.config().admit(&request.headers, peers::caller_of(&request))?;
            exchange::success(Report::of(&node).only(|database| user.may_use(database)))
        }))
    };
    Router::new().route(ROUTE, axum::routing::post(serve))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Session {
    async fn report_of(&self, cluster: &Cluster, replica: &Replica) -> Result<Report> {
        if replica.is_local {
            return Ok(Report::of(&self.node));
        }
        let asked = self.node.call((cluster, replica), &self.user.name, ROUTE, stream::empty().boxed());
        timeout(ANSWER_TIME, asked).await.unwrap_or_else(|_| Err(error!(SOCKET_TIMEOUT, "It took too long")))
    }

    /// Without the coordinator there are none to show, and the nodes report its loss.
    async fn latest_ddl(&self) -> Vec<ddl::Status> {
        let shared = self.node.shared.as_ref().filter(|_| !self.node.has_lost_coordinator());
        let Some(shared) = shared else { return Vec::new() };
        timeout(ANSWER_TIME, shared.queue.latest(LATEST_DDL_ENTRIES))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// A node that is in several clusters is asked once. This one is listed even if it is in none.
    async fn members(&self) -> Vec<Member> {
        let config = self.node.config();
        let visible = |report: Report| Arc::new(report.only(|database| self.user.may_use(database)));
        let places = config.clusters.values().flat_map(|cluster| cluster.replicas().map(move |it| (cluster, it)));
        let mut asked = Vec::new();
        for (cluster, replica) in places.unique_by(|(_, replica)| &replica.address).collect_vec() {
            asked.push(async { (&replica.address, self.report_of(cluster, replica).await.map(visible)) });
        }
        let (reports, entries) = join(join_all(asked), self.latest_ddl()).await;
        let (reports, mut members) = (BTreeMap::from_iter(reports), Vec::new());
        for cluster in config.clusters.values() {
            for (shard, replicas) in (1..).zip(&cluster.shards) {
                for (replica, Replica { address, is_local, .. }) in (1..).zip(&replicas.replicas) {
                    let is_pending = |status: &&ddl::Status| {
                        status.entry.distinct_hosts().contains(&address) && !status.finished.contains_key(address)
                    };
                    members.push(Member {
                        cluster: cluster.name.clone(),
                        shard,
                        replica,
                        address: address.clone(),
                        is_local: *is_local,
                        report: reports[address].clone(),
                        pending_ddl: entries.iter().filter(is_pending).cloned().collect(),
                    });
                }
            }
        }
        if !members.iter().any(|member| member.is_local) {
            members.push(Member {
                cluster: String::new(),
                shard: 1,
                replica: 1,
                address: config.address(),
                is_local: true,
                report: Ok(visible(Report::of(&self.node))),
                pending_ddl: Vec::new(),
            });
        }
        members
    }
}

impl Member {
    /// A line for each thing that the node is doing or has yet to do.
    fn work(&self) -> Vec<String> {
        let mut lines =
            Vec::from_iter(self.pending_ddl.iter().map(|status| format!("Has yet to run DDL entry {}", status.name)));
        for table in self.report.iter().flat_map(|report| &report.tables) {
            let (name, spooled) = (&table.name, table.spools.iter().map(|spool| spool.files).sum::<u64>());
            let mutation = |(commands, parts): &(String, u64)| {
                format!("Mutating {} of {name}: {commands}", counted(*parts, "part"))
            };
            lines.extend(table.mutations.iter().map(mutation));
            lines.extend(table.merges.iter().map(|part| format!("Merging {part} of {name}")));
            lines.extend((spooled > 0).then(|| format!("Delivering {} of {name}", counted(spooled, "insert"))));
        }
        lines.truncate(MAX_LISTED);
        lines
    }
}

pub async fn table(session: &Session) -> Result<Table> {
    let (members, silent) = (session.members().await, Report::default());
    let all_answer = members.iter().all(|member| member.report.is_ok());
    let shards = members.chunk_by(|one, next| (&one.cluster, one.shard) == (&next.cluster, next.shard));
    let judged =
        shards.flat_map(|shard| shard.iter().map(move |member| (member, problems::of(member, shard, all_answer))));
    let judged = judged.map(|(member, problems)| (member, member.report.as_deref().unwrap_or(&silent), problems));
    let rows = rows!(judged, |(member, report, problems)| {
        "cluster": "String" = member.cluster,
        "shard_num": "UInt32" = member.shard,
        "replica_num": "UInt32" = member.replica,
        "address": "String" = member.address.to_string(),
        "name": "String" = report.name,
        "is_local": "UInt8" = member.is_local,
        "answers": "UInt8" = member.report.is_ok(),
        "is_healthy": "UInt8" = problems.is_empty(),
        "version": "String" = report.version,
        "uptime": "UInt64" = report.uptime,
        "replicated_tables": "UInt64" = report.replicas(|_| true),
        "led_tables": "UInt64" = report.replicas(|replica| replica.is_leader),
        "rows": "UInt64" = report.sum(|table| table.rows),
        "bytes": "UInt64" = report.sum(|table| table.bytes),
        "parts": "UInt64" = report.sum(|table| table.parts),
        "free_bytes": "UInt64" = report.free_bytes,
        "lag": "UInt64" = report.most(|table| table.lag),
        "queue_size": "UInt64" = report.sum(|table| table.queued),
        "merges": "UInt64" = report.sum(|table| table.merges.len() as u64),
        "mutations": "UInt64" = report.sum(|table| table.mutations.len() as u64),
        "spooled_inserts": "UInt64" = report.spooled(|spool| spool.files),
        "pending_ddl": "UInt64" = member.pending_ddl.len(),
        "work": "Array(String)" = member.work(),
        "problems": "Array(Tuple(cause String, remedy String))" = Value::Array(
            problems.iter().take(MAX_LISTED).map(|it| Value::Tuple(vec![it.cause.as_str().into(), it.remedy.as_str().into()])).collect(),
        ),
    });
    rows.map(Rows::into_table)
}
