//! A table's columns, keys and mutations in ClickHouse's words, which the coordinator shows beside the log.

use itertools::Itertools;
use pando_storage::{Column, DefaultKind, TableSchema};

use crate::fold::MutationRecord;

/// The text of a mutation that is shown in `mutations/`; the log has all of it.
const SHOWN_COMMAND_BYTES: usize = 16 << 10;

/// Columns as ClickHouse describes them, in the coordinator and to its clients.
pub fn columns_text(columns: &[Column]) -> String {
    let escaped = |text: &str, quote| {
        let mut bytes = Vec::new();
        pando_types::text::escape(text.as_bytes(), quote, &mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let lines = columns.iter().map(|column| {
        let default = column.default.as_ref().map(|default| {
            let kind = match default.kind {
                DefaultKind::Default => "DEFAULT",
                DefaultKind::Materialized => "MATERIALIZED",
                DefaultKind::Alias => "ALIAS",
                DefaultKind::Ephemeral => "EPHEMERAL",
            };
            format!("\t{kind}\t{}", escaped(&default.expression, b'\''))
        });
        let (name, ty) = (escaped(&column.name, b'`'), escaped(&column.ty.to_string(), b'\''));
        format!("`{name}` {ty}{}\n", default.unwrap_or_default())
    });
    format!("columns format version: 1\n{} columns:\n{}", columns.len(), lines.format(""))
}

pub fn metadata_text(schema: &TableSchema) -> String {
    let ttl =
        schema.ttl.iter().map(|ttl| [Some(&ttl.expiry), ttl.condition.as_ref()].into_iter().flatten().join(" WHERE "));
    let lines = [
        ("metadata format version", "1".to_owned()),
        ("mode", format!("{:?}", schema.engine)),
        ("partition key", schema.partition_key.join(", ")),
        ("sorting key", schema.sorting_key.join(", ")),
        ("primary key", schema.primary_key.as_ref().unwrap_or(&schema.sorting_key).join(", ")),
        ("sampling expression", schema.sampling_key.clone().unwrap_or_default()),
        ("ttl", ttl.format(", ").to_string()),
        ("indices", schema.indexes.iter().map(|index| &index.name).join(", ")),
    ];
    lines.iter().map(|(name, value)| format!("{name}: {value}\n")).join("")
}

pub fn mutation_text(mutation: &MutationRecord) -> String {
    let blocks = mutation.blocks.iter().map(|(partition, block)| format!("{partition}\t{block}\n")).join("");
    let commands = &mutation.commands[..mutation.commands.floor_char_boundary(SHOWN_COMMAND_BYTES)];
    format!(
        "format version: 1\nsource replica: {}\nmutation: {:010}\nblock numbers count: {}\n{blocks}commands: {commands}\n",
        mutation.replica.escape_debug(),
        mutation.number,
        mutation.blocks.len(),
    )
}
