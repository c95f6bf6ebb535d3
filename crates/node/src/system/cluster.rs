//! The cluster, and what is on its way to other nodes.

use itertools::Itertools;
use pando_query::Table;
use pando_sql::parse_statement;
use pando_types::Result;

use super::text_of;
use crate::catalog::Backing;
use crate::rows::{Rows, rows};
use crate::secrets::hide_passwords;
use crate::{Node, Session};

pub fn macros(node: &Node) -> Result<Rows> {
    rows!(node.config().macros.iter(), |(name, value)| { "macro": "String" = name, "substitution": "String" = value })
}

pub fn clusters(node: &Node) -> Result<Rows> {
    let config = node.config();
    let shards = config.clusters.values().flat_map(|it| (1_u32..).zip(&it.shards).map(move |shard| (it, shard)));
    let replicas =
        shards.flat_map(|(it, shard)| (1_u32..).zip(&shard.1.replicas).map(move |replica| (it, shard, replica)));
    rows!(replicas, |(cluster, (shard_number, shard), (replica_number, replica))| {
        "cluster": "String" = cluster.name,
        "shard_num": "UInt32" = shard_number,
        "shard_weight": "UInt32" = shard.weight,
        "internal_replication": "UInt8" = shard.internal_replication,
        "replica_num": "UInt32" = replica_number,
        "host_name": "String" = replica.address.host,
        "host_address": "String" = replica.ip.iter().join(""),
        "port": "UInt16" = replica.address.port,
        "is_local": "UInt8" = replica.is_local,
        "user": "String" = replica.user,
        "default_database": "String" = replica.default_database.as_deref().unwrap_or_default(),
        "errors_count": "UInt32" = node.connections.error_count(replica),
    })
}

pub async fn ddl_queue(session: &Session) -> Result<Table> {
    let mut entries = session.node.shared("system.distributed_ddl_queue")?.queue.list().await?;
    entries.retain(|status| session.may_see_statements_of(&status.entry.user));
    let hosts = entries.iter().flat_map(|status| {
        let hidden = parse_statement(&status.entry.query).ok().as_ref().and_then(hide_passwords);
        let query = hidden.map_or_else(|| status.entry.query.clone(), |statement| statement.to_string());
        status
            .entry
            .distinct_hosts()
            .into_iter()
            .map(move |host| (status, query.clone(), host, status.finished.get(host)))
    });
    let rows = rows!(hosts, |(status, query, host, outcome)| {
        "entry": "String" = status.name,
        "initiator_host": "String" = status.entry.initiator.host,
        "initiator_port": "UInt16" = status.entry.initiator.port,
        "cluster": "String" = status.entry.cluster,
        "query": "String" = query,
        "query_create_time": "DateTime" = status.created_at / 1000,
        "host": "String" = host.host,
        "port": "UInt16" = host.port,
        "status": "String" = match outcome {
            Some(_) => "Finished",
            None if status.active.contains(host) => "Active",
            None => "Inactive",
        },
        "exception_code": "Nullable(UInt16)" = outcome.map(|it| it.error.as_ref().map_or(0, |error| error.code.0)),
        "exception_text": "Nullable(String)" = outcome.map(|it| text_of(it.error.as_ref())),
        "query_duration_ms": "Nullable(UInt64)" = outcome.map(|it| it.milliseconds),
    });
    rows.map(Rows::into_table)
}

pub fn distribution_queue(session: &Session) -> Result<Rows> {
    let all = session.each_of(|relation| match &relation.backing {
        Backing::Distributed(table) => table.outbox.status(),
        _ => Vec::new(),
    });
    rows!(all, |(relation, queue)| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "data_path": "String" = queue.path.display().to_string(),
        "is_blocked": "UInt8" = queue.is_blocked,
        "error_count": "UInt64" = queue.error_count,
        "data_files": "UInt64" = queue.files,
        "data_compressed_bytes": "UInt64" = queue.bytes,
        "broken_data_files": "UInt64" = queue.broken_files,
        "broken_data_compressed_bytes": "UInt64" = queue.broken_bytes,
        "last_exception": "String" = text_of(queue.last_error.as_ref()),
    })
}
