//! Parts, and the work that is done on them.

use std::sync::Arc;

use itertools::Itertools;
use pando_replication::status::{PartStatus, Task, TaskKind};
use pando_replication::{PartName, Selection, Table};
use pando_types::Result;

use super::text_of;
use crate::Session;
use crate::catalog::Relation;
use crate::rows::{Rows, rows};

pub fn active_parts(table: &Table) -> Vec<PartStatus> {
    table.parts().into_iter().filter(|status| status.active).collect()
}

/// What this disk holds of a table, or of some of its parts.
pub fn bytes_on_disk(relation: &Relation, selection: Option<&Selection>) -> u64 {
    let parts = relation.table().into_iter().flat_map(|table| active_parts(table));
    parts.filter(|status| selection.is_none_or(|it| it.includes(&status.name))).map(|status| status.part.bytes()).sum()
}

fn names(parts: &[PartName]) -> Vec<String> {
    parts.iter().map(PartName::to_string).collect()
}

fn replicated(relation: &Relation) -> Option<&Arc<Table>> {
    relation.table().filter(|table| table.config().replicated)
}

pub fn parts(session: &Session) -> Result<Rows> {
    let mut all = Vec::new();
    for relation in session.visible_tables() {
        let parts = relation.table().map(|table| table.parts()).unwrap_or_default();
        if !parts.is_empty() {
            let schema = session.node.compile(&relation.schema())?;
            all.extend(
                parts.into_iter().map(|it| (relation.clone(), schema.partition_text(it.part.partition_value()), it)),
            );
        }
    }
    rows!(all, |(relation, partition, PartStatus { name, part, active, created })| {
        "partition": "String" = partition,
        "name": "String" = name.to_string(),
        "part_type": "String" = if part.has_file_per_column() { "Wide" } else { "Compact" },
        "active": "UInt8" = active,
        "marks": "UInt64" = part.granules(),
        "rows": "UInt64" = part.rows(),
        "bytes_on_disk": "UInt64" = part.bytes(),
        "bytes": "UInt64" = part.bytes(),
        "data_compressed_bytes": "UInt64" = part.bytes(),
        "data_uncompressed_bytes": "UInt64" = part.uncompressed_bytes(),
        "modification_time": "DateTime" = created,
        "partition_id": "String" = name.partition,
        "min_block_number": "Int64" = name.first,
        "max_block_number": "Int64" = name.last,
        "level": "UInt32" = name.level,
        "data_version": "UInt64" = name.mutation.max(name.first),
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "engine": "String" = relation.engine_name(),
        "disk_name": "String" = "default",
        "path": "String" = part.path().display().to_string(),
    })
}

pub async fn detached_parts(session: &Session) -> Result<pando_query::Table> {
    let mut all = Vec::new();
    for (relation, table) in session.each_of(|relation| relation.table().cloned()) {
        all.extend(table.detached_parts().await?.into_iter().map(|part| (relation.clone(), part)));
    }
    let rows = rows!(all, |(relation, part)| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "partition_id": "Nullable(String)" = part.partition_id,
        "name": "String" = part.name,
        "bytes_on_disk": "UInt64" = part.bytes,
        "disk": "String" = "default",
        "path": "String" = part.path.iter().map(|path| path.display()).join(""),
        "reason": "Nullable(String)" = part.reason,
        "min_block_number": "Nullable(Int64)" = part.blocks.as_ref().map(|name| name.first),
        "max_block_number": "Nullable(Int64)" = part.blocks.as_ref().map(|name| name.last),
        "level": "Nullable(UInt32)" = part.blocks.as_ref().map(|name| name.level),
    });
    rows.map(Rows::into_table)
}

pub fn replicas(session: &Session) -> Result<Rows> {
    let all = session
        .each_of(|relation| replicated(relation).map(|table| (table.clone(), table.replica_status(), table.queue())));
    let count = |queue: &[Task], kind| queue.iter().filter(|task| task.kind == kind).count();
    rows!(all, |(relation, (table, status, queue))| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "engine": "String" = relation.engine_name(),
        "is_leader": "UInt8" = status.is_leader,
        "can_become_leader": "UInt8" = true,
        "is_readonly": "UInt8" = status.read_only.is_some(),
        "is_session_expired": "UInt8" = status.is_session_expired,
        "future_parts": "UInt32" = queue.len(),
        "zookeeper_name": "String" = "default",
        "zookeeper_path": "String" = table.config().path,
        "replica_name": "String" = table.config().replica,
        "replica_path": "String" = format!("{}/replicas/{}", table.config().path, table.config().replica),
        "columns_version": "Int32" = status.schema_version,
        "queue_size": "UInt32" = queue.len(),
        "inserts_in_queue": "UInt32" = count(&queue, TaskKind::Fetch),
        "merges_in_queue": "UInt32" = count(&queue, TaskKind::Merge),
        "part_mutations_in_queue": "UInt32" = count(&queue, TaskKind::Mutate),
        "queue_oldest_time": "DateTime" = queue.iter().map(|task| task.created).min().unwrap_or(0),
        "log_max_index": "UInt64" = status.log_position,
        "log_pointer": "UInt64" = status.log_position + 1,
        "absolute_delay": "UInt64" = crate::health::lag_of(&queue),
        "total_replicas": "UInt32" = status.replicas.len(),
        "active_replicas": "UInt32" = status.replicas.values().filter(|&&active| active).count(),
        "lost_part_count": "UInt64" = status.lost_parts,
        "zookeeper_exception": "String" = text_of(status.read_only.as_ref()),
        "replica_is_active": "Map(String, UInt8)" = pando_types::Value::Array(
            status.replicas.iter().map(|(name, &active)| pando_types::Value::Tuple(vec![name.as_str().into(), active.into()])).collect(),
        ),
    })
}

pub fn replication_queue(session: &Session) -> Result<Rows> {
    let all = session.each_of(|relation| {
        replicated(relation).map(|table| table.queue()).unwrap_or_default().into_iter().enumerate()
    });
    rows!(all, |(relation, (position, task))| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "replica_name": "String" = relation.definition.replica().map(|replica| &replica.name),
        "position": "UInt32" = position,
        "type": "String" = task.kind.name(),
        "create_time": "DateTime" = task.created,
        "new_part_name": "String" = task.result.to_string(),
        "parts_to_merge": "Array(String)" = names(&task.sources),
        "is_currently_executing": "UInt8" = task.running_for.is_some(),
        "num_tries": "UInt32" = task.tries,
        "last_exception": "String" = text_of(task.last_error.as_ref().map(|(_, error)| error)),
        "last_exception_time": "DateTime" = task.last_error.as_ref().map_or(0, |(time, _)| *time),
    })
}

pub fn merges(session: &Session) -> Result<Rows> {
    let mut all = session.each_of(|relation| relation.table().map(|table| table.queue()).unwrap_or_default());
    all.retain(|(_, task)| task.running_for.is_some() && task.kind != TaskKind::Fetch);
    rows!(all, |(relation, task)| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "elapsed": "Float64" = task.running_for.unwrap_or_default().as_secs_f64(),
        "num_parts": "UInt64" = task.sources.len(),
        "source_part_names": "Array(String)" = names(&task.sources),
        "result_part_name": "String" = task.result.to_string(),
        "partition_id": "String" = task.result.partition,
        "is_mutation": "UInt8" = task.kind == TaskKind::Mutate,
        "total_size_bytes_compressed": "UInt64" = task.source_bytes,
    })
}

pub fn mutations(session: &Session) -> Result<Rows> {
    let all = session.each_of(|relation| relation.table().map(|table| table.mutations()).unwrap_or_default());
    rows!(all, |(relation, mutation)| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "mutation_id": "String" = mutation.id,
        "command": "String" = mutation.commands,
        "create_time": "DateTime" = mutation.created,
        "block_numbers.partition_id": "Array(String)" = mutation.blocks.keys().collect_vec(),
        "block_numbers.number": "Array(Int64)" = mutation.blocks.values().collect_vec(),
        "parts_to_do_names": "Array(String)" = names(&mutation.parts_to_do),
        "parts_to_do": "Int64" = mutation.parts_to_do.len(),
        "is_done": "UInt8" = mutation.parts_to_do.is_empty(),
        "latest_failed_part": "String" = mutation.last_failure.iter().map(|(part, _, _)| part).join(""),
        "latest_fail_time": "DateTime" = mutation.last_failure.as_ref().map_or(0, |(_, time, _)| *time),
        "latest_fail_reason": "String" = text_of(mutation.last_failure.as_ref().map(|(_, _, error)| error)),
    })
}
