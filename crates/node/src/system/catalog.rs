//! What the catalog holds.

use std::sync::Arc;

use itertools::Itertools;
use pando_sql::{ColumnDef, CreateTable, GroupBy};
use pando_storage::TableSchema;
use pando_types::{DataType, Result, Value};

use super::parts::active_parts;
use super::{TABLES, each_in};
use crate::Session;
use crate::catalog::{Backing, Relation, SYSTEM_DATABASE};
use crate::rows::{Rows, rows};
use crate::schema::{column_def, columns_in, index_def, key_text, projection_def};

pub fn databases(session: &Session) -> Result<Rows> {
    let state = session.node.catalog.state();
    let stored =
        state.databases.values().filter(|it| session.user.may_use(&it.name)).map(|it| (&*it.name, &*it.comment));
    rows!(stored.chain([(SYSTEM_DATABASE, "")]).sorted(), |(name, comment)| {
        "name": "String" = name,
        "engine": "String" = "Atomic",
        "engine_full": "String" = "Atomic",
        "comment": "String" = comment,
    })
}

/// A row of `system.tables`. A system table has only a name and an engine.
#[derive(Default)]
struct Listed {
    database: String,
    name: String,
    uuid: Option<Value>,
    engine: String,
    modified: u32,
    create: Option<CreateTable>,
    schema: Arc<TableSchema>,
    views: Vec<pando_sql::TableName>,
    /// Rows, bytes and parts.
    size: Option<(u64, u64, usize)>,
}

fn size(relation: &Relation) -> Option<(u64, u64, usize)> {
    if let Backing::Memory(table) = &relation.backing {
        let batches = table.batches();
        let (rows, bytes) =
            (batches.iter().map(|it| it.num_rows() as u64), batches.iter().map(|it| it.get_array_memory_size() as u64));
        return Some((rows.sum(), bytes.sum(), 0));
    }
    let parts = active_parts(relation.table()?);
    Some((parts.iter().map(|it| it.part.rows()).sum(), parts.iter().map(|it| it.part.bytes()).sum(), parts.len()))
}

pub fn tables(session: &Session, relations: &[Arc<Relation>]) -> Result<Rows> {
    let (catalog, state) = (&session.node.catalog, session.node.catalog.state());
    let listed = |relation: &Relation| {
        let uuid = pando_types::text::parse_value(
            &DataType::Uuid,
            relation.definition.uuid.as_bytes(),
            pando_types::TimeZone::UTC,
        );
        Ok(Listed {
            database: relation.definition.database().to_owned(),
            name: relation.name.table.clone(),
            uuid: uuid.ok(),
            engine: relation.engine_name(),
            modified: relation.definition.modified,
            create: Some(state.create_statement_of(relation)?),
            schema: relation.schema(),
            views: catalog.views_of(&relation.name).iter().map(|view| view.name.clone()).collect(),
            size: size(relation),
        })
    };
    let system = TABLES.iter().map(|(name, _)| {
        Ok(Listed {
            database: SYSTEM_DATABASE.to_owned(),
            name: (*name).to_owned(),
            engine: "System".to_owned(),
            ..Listed::default()
        })
    });
    let temporary = session.state.lock().temporary.values().cloned().collect_vec();
    let all = relations
        .iter()
        .chain(&temporary)
        .map(|relation| listed(relation))
        .chain(system)
        .collect::<Result<Vec<_>>>()?;
    rows!(all, |table| {
        "database": "String" = table.database,
        "name": "String" = table.name,
        "table": "String" = table.name,
        "uuid": "UUID" = table.uuid.clone().unwrap_or_else(|| Value::Bytes(vec![0; 16])),
        "engine": "String" = table.engine,
        "is_temporary": "UInt8" = table.database.is_empty(),
        "metadata_modification_time": "DateTime" = table.modified,
        "dependencies_database": "Array(String)" = table.views.iter().map(|view| &view.database).collect_vec(),
        "dependencies_table": "Array(String)" = table.views.iter().map(|view| &view.table).collect_vec(),
        "create_table_query": "String" = table.create.iter().join(""),
        "engine_full": "String" = table.create.iter().map(|it| &it.storage).join("").trim_start_matches("ENGINE = "),
        "as_select": "String" = table.create.iter().flat_map(|create| &create.query).join(""),
        "partition_key": "String" = key_text(&table.schema.partition_key),
        "sorting_key": "String" = key_text(&table.schema.sorting_key),
        "primary_key": "String" = key_text(primary_key(&table.schema)),
        "sampling_key": "String" = key_text(table.schema.sampling_key.as_slice()),
        "total_rows": "Nullable(UInt64)" = table.size.map(|(rows, _, _)| rows),
        "total_bytes": "Nullable(UInt64)" = table.size.map(|(_, bytes, _)| bytes),
        "active_parts": "Nullable(UInt64)" = table.size.map(|(_, _, parts)| parts),
        "has_own_data": "UInt8" = table.size.is_some(),
        "comment": "String" = table.schema.comment.as_deref().unwrap_or_default(),
    })
}

fn primary_key(schema: &TableSchema) -> &[String] {
    schema.primary_key.as_ref().unwrap_or(&schema.sorting_key)
}

/// What the SQL standard tells of a type's size.
#[derive(Default)]
struct Extent {
    octets: Option<u64>,
    /// Precision, its radix, and scale.
    number: Option<[u64; 3]>,
    second_digits: Option<u64>,
}

impl Extent {
    fn of(column: &ColumnDef) -> Self {
        let number = |number| Self { number: Some(number), ..Self::default() };
        let time = |digits| Self { second_digits: Some(digits), ..Self::default() };
        match column.ty.as_ref().map(DataType::base) {
            Some(&DataType::FixedString(length)) => Self { octets: Some(length as u64), ..Self::default() },
            Some(&DataType::Decimal { precision, scale }) => number([precision.into(), 10, scale.into()]),
            Some(&DataType::DateTime64 { scale, .. }) => time(scale.into()),
            Some(ty) if ty.is_date_or_time() => time(0),
            Some(ty) if ty.is_integer() => number([8 * ty.to_arrow().primitive_width().unwrap_or(1) as u64, 2, 0]),
            _ => Self::default(),
        }
    }
}

pub fn columns(_: &Session, relations: &[Arc<Relation>]) -> Result<Rows> {
    let mut all = Vec::new();
    for relation in relations {
        let (schema, parts) =
            (relation.schema(), relation.table().map(|table| active_parts(table)).unwrap_or_default());
        let keys = [&schema.partition_key, &schema.sorting_key, primary_key(&schema), schema.sampling_key.as_slice()];
        let keys = keys.map(|key| key.iter().flat_map(|sql| columns_in(sql).unwrap_or_default()).collect_vec());
        for (position, column) in (1_u64..).zip(&schema.columns) {
            let sizes = parts.iter().map(|status| status.part.column_bytes(column.id));
            let sizes = sizes.fold((0, 0), |sum, (stored, raw)| (sum.0 + stored, sum.1 + raw));
            all.push((
                relation.clone(),
                position,
                column_def(column)?,
                keys.each_ref().map(|key| key.contains(&column.name)),
                sizes,
            ));
        }
    }
    rows!(all, |(relation, position, column, [partition, sorting, primary, sampling], (stored, raw))| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "name": "String" = column.name,
        "type": "String" = column.ty.iter().join(""),
        "position": "UInt64" = position,
        "default_kind": "String" = column.default.as_ref().map_or("", |default| default.kind.keyword()),
        "default_expression": "String" = column.default.iter().map(|default| &default.expr).join(""),
        "data_compressed_bytes": "UInt64" = stored,
        "data_uncompressed_bytes": "UInt64" = raw,
        "character_octet_length": "Nullable(UInt64)" = Extent::of(&column).octets,
        "numeric_precision": "Nullable(UInt64)" = Extent::of(&column).number.map(|[precision, ..]| precision),
        "numeric_precision_radix": "Nullable(UInt64)" = Extent::of(&column).number.map(|[_, radix, _]| radix),
        "numeric_scale": "Nullable(UInt64)" = Extent::of(&column).number.map(|[.., scale]| scale),
        "datetime_precision": "Nullable(UInt64)" = Extent::of(&column).second_digits,
        "comment": "String" = column.comment.as_deref().unwrap_or_default(),
        "is_in_partition_key": "UInt8" = partition,
        "is_in_sorting_key": "UInt8" = sorting,
        "is_in_primary_key": "UInt8" = primary,
        "is_in_sampling_key": "UInt8" = sampling,
        "compression_codec": "String" = match &column.codec[..] {
            [] => String::new(),
            codecs => format!("CODEC({})", codecs.iter().join(", ")),
        },
    })
}

pub fn indexes(_: &Session, relations: &[Arc<Relation>]) -> Result<Rows> {
    let all = each_in(relations, |relation| relation.schema().indexes.iter().flat_map(index_def).collect_vec());
    rows!(all, |(relation, index)| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "name": "String" = index.name,
        "type": "String" = index.kind.name,
        "type_full": "String" = index.kind.to_string(),
        "expr": "String" = index.expr.tuple_members().iter().join(", "),
        "creation": "Enum8('Explicit' = 0, 'Implicit' = 1)" = 0_u8,
        "granularity": "UInt64" = index.granularity,
    })
}

pub fn projections(_: &Session, relations: &[Arc<Relation>]) -> Result<Rows> {
    let all =
        each_in(relations, |relation| relation.schema().projections.iter().flat_map(projection_def).collect_vec());
    rows!(all, |(relation, projection)| {
        "database": "String" = relation.name.database,
        "table": "String" = relation.name.table,
        "name": "String" = projection.name,
        "type": "Enum8('Normal' = 0, 'Aggregate' = 1)" = projection.select.order_by.is_empty(),
        "sorting_key": "Array(String)" = match &projection.select.group_by {
            Some(GroupBy::Keys(keys)) => keys.iter().map(ToString::to_string).collect_vec(),
            _ => projection.select.order_by.iter().map(|key| key.expr.to_string()).collect_vec(),
        },
        "query": "String" = projection.query_text(),
        "settings": "Map(String, String)" = Value::Array(Vec::new()),
    })
}
