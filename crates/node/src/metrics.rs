//! The figures that monitoring reads, under ClickHouse's names so that its dashboards and alerts go on working.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pando_types::Result;

use crate::Node;
use crate::health::Report;
use crate::processes::Outcomes;
use crate::rows::{Rows, rows};

/// Its name, its value and what it means.
type Metric = (&'static str, u64, &'static str);

#[rustfmt::skip]
fn events(node: &Node) -> Vec<Metric> {
    let (totals, work) = (node.processes.totals(), node.host.counters());
    let Outcomes { ended, failed, microseconds } = totals.all;
    let count = |counter: &AtomicU64| counter.load(Relaxed);
    vec![
        ("Query", ended, "Statements that have ended."),
        ("SelectQuery", totals.selects.ended, "SELECT statements that have ended."),
        ("InsertQuery", totals.inserts.ended, "INSERT statements that have ended, those from other nodes included."),
        ("FailedQuery", failed, "Statements that failed."),
        ("FailedSelectQuery", totals.selects.failed, "SELECT statements that failed."),
        ("FailedInsertQuery", totals.inserts.failed, "INSERT statements that failed."),
        ("QueryTimeMicroseconds", microseconds, "Time taken by all statements."),
        ("SelectQueryTimeMicroseconds", totals.selects.microseconds, "Time taken by SELECT statements."),
        ("InsertQueryTimeMicroseconds", totals.inserts.microseconds, "Time taken by INSERT statements."),
        ("SelectedRows", totals.read_rows, "Rows read by this node's statements, on any shard."),
        ("SelectedBytes", totals.read_bytes, "Uncompressed bytes of those rows."),
        ("InsertedRows", totals.written_rows, "Rows taken by inserts that succeeded."),
        ("InsertedBytes", totals.written_bytes, "Uncompressed bytes of those rows."),
        ("Merge", count(&work.merges), "Merges that were finished."),
        ("MergedRows", count(&work.merged_rows), "Rows read by those merges."),
        ("MutationTotalParts", count(&work.mutated_parts), "Parts rewritten for mutations."),
        ("ReplicatedPartFetches", count(&work.fetches), "Parts fetched from other replicas, apart from those they pushed."),
        ("ReplicatedPartFailedFetches", count(&work.failed_fetches), "Attempts to fetch a part that failed."),
    ]
}

#[rustfmt::skip]
fn current(node: &Node, report: &Report) -> Vec<Metric> {
    let is_connected = node.shared.is_some() && !report.has_lost_coordinator;
    vec![
        ("Query", node.processes.running().len() as u64, "Statements that are running."),
        ("Merge", report.sum(|table| table.merges.len() as u64), "Merges that are running."),
        ("PartMutation", report.sum(|table| table.mutations.len() as u64), "Mutations that have parts left to rewrite."),
        ("PartsActive", report.sum(|table| table.parts), "Parts that queries read."),
        ("MemoryTracking", node.engine.reserved_bytes() as u64, "Bytes that queries have reserved."),
        ("ReadonlyReplica", report.replicas(|it| it.read_only.is_some()), "Replicated tables that take no writes."),
        ("LeaderReplica", report.replicas(|it| it.is_leader), "Replicated tables whose merges this node plans."),
        ("ZooKeeperSession", is_connected.into(), "1 while the node is connected to ZooKeeper."),
        ("DistributedFilesToInsert", report.spooled(|it| it.files), "Inserts that wait in spools."),
        ("DistributedBytesToInsert", report.spooled(|it| it.bytes), "Bytes of those inserts."),
        ("BrokenDistributedFilesToInsert", report.spooled(|it| it.broken_files), "Spooled inserts that were set aside."),
    ]
}

#[rustfmt::skip]
fn of_server(node: &Node, report: &Report) -> Vec<Metric> {
    let resident =
        crate::resident_bytes().map(|bytes| ("MemoryResident", bytes as u64, "Bytes of the process that are in memory."));
    let always = [
        ("Uptime", report.uptime, "Seconds since the node started."),
        ("NumberOfDatabases", node.catalog.state().databases.len() as u64, "Databases."),
        ("NumberOfTables", report.tables.len() as u64, "Tables and views."),
        ("TotalRowsOfMergeTreeTables", report.sum(|table| table.rows), "Rows in active parts."),
        ("TotalBytesOfMergeTreeTables", report.sum(|table| table.bytes), "Bytes of active parts."),
        ("TotalPartsOfMergeTreeTables", report.sum(|table| table.parts), "Active parts."),
        ("MaxPartCountForPartition", report.most(|table| table.most_parts), "Active parts in the partition with most."),
        ("ReplicasMaxAbsoluteDelay", report.most(|table| table.lag), "Seconds that the oldest missing part is late."),
        ("ReplicasMaxQueueSize", report.most(|table| table.queued), "Tasks in the longest queue of a table."),
        ("ReplicasSumQueueSize", report.sum(|table| table.queued), "Tasks in the queues of all tables."),
        ("DiskAvailable_default", report.free_bytes, "Free bytes on the data folder's disk."),
        ("DiskTotal_default", report.disk_bytes, "The size of that disk."),
    ];
    always.into_iter().chain(resident).collect()
}

pub fn events_table(node: &Node) -> Result<Rows> {
    rows!(events(node), |(name, value, meaning)| {
        "event": "String" = name, "value": "UInt64" = value, "description": "String" = meaning, "name": "String" = name,
    })
}

pub fn current_table(node: &Node) -> Result<Rows> {
    rows!(current(node, &Report::of(node)), |(name, value, meaning)| {
        "metric": "String" = name, "value": "Int64" = value as i64, "description": "String" = meaning, "name": "String" = name,
    })
}

pub fn server_table(node: &Node) -> Result<Rows> {
    rows!(of_server(node, &Report::of(node)), |(name, value, meaning)| {
        "metric": "String" = name, "value": "Float64" = value as f64, "description": "String" = meaning, "name": "String" = name,
    })
}

impl Node {
    /// All three tables in Prometheus's text format. Its libraries would add `_total` to ClickHouse's names.
    pub fn metrics_text(&self) -> String {
        let report = Report::of(self);
        let families = [
            ("ClickHouseProfileEvents", "counter", events(self)),
            ("ClickHouseMetrics", "gauge", current(self, &report)),
            ("ClickHouseAsyncMetrics", "gauge", of_server(self, &report)),
        ];
        let lines = families.iter().flat_map(|(family, kind, metrics)| {
            metrics.iter().map(move |(name, value, meaning)| {
                format!("# HELP {family}_{name} {meaning}\n# TYPE {family}_{name} {kind}\n{family}_{name} {value}\n")
            })
        });
        lines.collect()
    }
}
