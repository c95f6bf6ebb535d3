//! The SQL standard's catalog, as views over the system tables. As in ClickHouse, each name works in either case.

use std::sync::Arc;

use itertools::Itertools;
use pando_query::{QueryContext, Source, Table};
use pando_sql::parse_query;
use pando_types::{Result, fail};

use crate::Node;

pub const DATABASE: &str = "information_schema";

/// A view's name, its source, and its columns as `expression AS name`.
#[rustfmt::skip]
const VIEWS: &[(&str, &str, &[&str])] = &[
    ("schemata", "system.databases", &["name AS catalog_name", "name AS schema_name", "'default' AS schema_owner"]),
    ("tables", "system.tables", &[
        "database AS table_catalog", "database AS table_schema", "name AS table_name",
        "multiIf(is_temporary, 'LOCAL TEMPORARY', endsWith(engine, 'View'), 'VIEW', startsWith(engine, 'System'), \
         'SYSTEM VIEW', has_own_data, 'BASE TABLE', 'FOREIGN TABLE') AS table_type",
        "total_rows AS table_rows", "total_bytes AS data_length", "toNullable(comment) AS table_comment",
    ]),
    ("views", "system.tables WHERE endsWith(engine, 'View')", &[
        "database AS table_catalog", "database AS table_schema", "name AS table_name", "as_select AS view_definition",
        "'NONE' AS check_option",
    ]),
    ("columns", "system.columns", &[
        "database AS table_catalog", "database AS table_schema", "`table` AS table_name", "name AS column_name",
        "position AS ordinal_position", "default_expression AS column_default",
        "toString(toUInt8(type LIKE 'Nullable(%' OR type LIKE 'LowCardinality(Nullable(%')) AS is_nullable",
        "type AS data_type", "character_octet_length AS character_maximum_length", "character_octet_length",
        "numeric_precision", "numeric_precision_radix", "numeric_scale", "datetime_precision",
        "comment AS column_comment", "type AS column_type",
    ]),
];

pub async fn read(name: &str, node: &Node, context: &QueryContext) -> Result<Table> {
    let Some((_, source, columns)) = VIEWS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) else {
        fail!(UNKNOWN_TABLE, "Table {DATABASE}.{name} does not exist")
    };
    let names = columns.iter().flat_map(|column| column.rsplit(' ').next());
    let in_capitals = names.map(|name| format!("{name} AS {}", name.to_ascii_uppercase())).join(", ");
    let query = parse_query(format!("SELECT {}, {in_capitals} FROM {source}", columns.join(", ")))?;
    let fields = node.engine.describe(&query, context.clone()).await?;
    Ok(Table::of_fields(&fields, Source::View(Arc::new(query))))
}
