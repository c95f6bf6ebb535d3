//! From a table back to the `CREATE` statement that would make it.

use itertools::Itertools;
use pando_sql::{self as sql, ColumnDef, CreateTable, Expr, IndexDef, Literal, Setting, Storage};
use pando_sql::{ConstraintDef, ProjectionDef, TableFunction, TableKind, TtlRule, parse_expression, parse_query};
use pando_storage::{Column, Constraint, DefaultKind, MergeRule, Projection, SkipIndex, SkipIndexKind, TableSchema};
use pando_types::Result;

use crate::catalog::{Definition, Kind};
use crate::secrets::hide_passwords_in;

fn optional(sql: &Option<String>) -> Result<Option<Expr>> {
    sql.as_ref().map(parse_expression).transpose()
}

fn tuple(mut members: Vec<Expr>) -> Expr {
    if members.len() == 1 { members.remove(0) } else { Expr::call("tuple", members) }
}

fn key(members: &[String]) -> Result<Expr> {
    members.iter().map(parse_expression).try_collect().map(tuple)
}

/// A key as system tables show it.
pub fn key_text(members: &[String]) -> String {
    members.join(", ")
}

pub fn column_def(column: &Column) -> Result<ColumnDef> {
    let default = |default: &pando_storage::ColumnDefault| {
        let kind = match default.kind {
            DefaultKind::Default => sql::DefaultKind::Default,
            DefaultKind::Materialized => sql::DefaultKind::Materialized,
            DefaultKind::Alias => sql::DefaultKind::Alias,
            DefaultKind::Ephemeral => sql::DefaultKind::Ephemeral,
        };
        parse_expression(&default.expression).map(|expr| sql::ColumnDefault { kind, expr })
    };
    Ok(ColumnDef {
        name: column.name.clone(),
        ty: Some(column.ty.clone()),
        default: column.default.as_ref().map(default).transpose()?,
        comment: column.comment.clone(),
        codec: column.codecs.iter().map(parse_expression).try_collect()?,
        ttl: optional(&column.ttl)?,
    })
}

pub fn index_def(index: &SkipIndex) -> Result<IndexDef> {
    use Literal::{Float, UInt};
    let numbers = |numbers: &[Literal]| numbers.iter().cloned().map(Expr::from).collect();
    let (name, arguments) = match index.kind {
        SkipIndexKind::MinMax => ("minmax", vec![]),
        SkipIndexKind::Set { max_values } => ("set", numbers(&[UInt(max_values)])),
        SkipIndexKind::BloomFilter { false_positives } => ("bloom_filter", numbers(&[Float(false_positives)])),
        SkipIndexKind::Tokens { bytes, hashes, seed } => {
            ("tokenbf_v1", numbers(&[bytes, hashes.into(), seed].map(UInt)))
        }
        SkipIndexKind::Ngrams { length, bytes, hashes, seed } => {
            ("ngrambf_v1", numbers(&[length.into(), bytes, hashes.into(), seed].map(UInt)))
        }
        SkipIndexKind::Text { ref arguments } => {
            ("text", arguments.iter().map(pando_sql::parse_expression).try_collect()?)
        }
    };
    let kind = TableFunction { name: name.to_owned(), arguments };
    Ok(IndexDef {
        name: index.name.clone(),
        expr: key(&index.expressions)?,
        kind,
        granularity: index.granularity.into(),
    })
}

fn constraint_def(Constraint { name, is_checked, condition }: &Constraint) -> Result<ConstraintDef> {
    Ok(ConstraintDef { name: name.clone(), is_checked: *is_checked, condition: parse_expression(condition)? })
}

pub fn projection_def(Projection { name, query }: &Projection) -> Result<ProjectionDef> {
    Ok(ProjectionDef { name: name.clone(), select: Box::new(parse_query(query)?.first_select().clone()) })
}

pub fn engine_of(kind: &Kind, schema: &TableSchema) -> Result<TableFunction> {
    let (name, arguments) = match kind {
        Kind::MergeTree { replica } => {
            let columns = |names: &[&String]| names.iter().map(|name| Expr::identifier(*name)).collect_vec();
            let (prefix, arguments) = match &schema.engine {
                MergeRule::KeepAll => ("", vec![]),
                MergeRule::Aggregating => ("Aggregating", vec![]),
                MergeRule::Replacing { version, is_deleted } => {
                    ("Replacing", columns(&version.iter().chain(is_deleted).collect_vec()))
                }
                MergeRule::Summing { columns: none } if none.is_empty() => ("Summing", vec![]),
                MergeRule::Summing { columns: names } => ("Summing", vec![tuple(columns(&names.iter().collect_vec()))]),
                MergeRule::Collapsing { sign } => ("Collapsing", columns(&[sign])),
                MergeRule::VersionedCollapsing { sign, version } => ("VersionedCollapsing", columns(&[sign, version])),
            };
            let place = replica.iter().flat_map(|replica| replica.declared.clone().map(Expr::string));
            let replicated = if replica.is_some() { "Replicated" } else { "" };
            (format!("{replicated}{prefix}MergeTree"), place.chain(arguments).collect())
        }
        Kind::Distributed { cluster, table, sharding_key } => {
            let names = [cluster.as_str(), table.database.as_deref().unwrap_or_default(), &table.table];
            ("Distributed".to_owned(), names.map(Expr::string).into_iter().chain(optional(sharding_key)?).collect())
        }
        Kind::Log { engine } => (engine.clone(), vec![]),
        Kind::Merge { database, pattern } => {
            ("Merge".to_owned(), [database, pattern].map(|text| Expr::string(text.as_str())).into())
        }
        Kind::Memory => ("Memory".to_owned(), vec![]),
        Kind::Null => ("Null".to_owned(), vec![]),
        Kind::View { .. } => ("View".to_owned(), vec![]),
        Kind::MaterializedView { .. } => ("MaterializedView".to_owned(), vec![]),
    };
    Ok(TableFunction { name, arguments })
}

fn storage(kind: &Kind, schema: &TableSchema) -> Result<Storage> {
    let rule = |rule: &pando_storage::RowTtl| {
        Ok(TtlRule { expires: parse_expression(&rule.expiry)?, condition: optional(&rule.condition)? })
    };
    let setting = |(name, value): (&String, &String)| Setting { name: name.clone(), value: Some(value.clone()) };
    Ok(Storage {
        engine: Some(engine_of(kind, schema)?),
        partition_by: (!schema.partition_key.is_empty()).then(|| key(&schema.partition_key)).transpose()?,
        primary_key: schema.primary_key.as_deref().map(key).transpose()?,
        order_by: matches!(kind, Kind::MergeTree { .. }).then(|| key(&schema.sorting_key)).transpose()?,
        sample_by: optional(&schema.sampling_key)?,
        ttl: schema.ttl.iter().map(rule).collect::<Result<_>>()?,
        settings: schema.settings.iter().map(setting).collect(),
    })
}

/// `inner` is the table that holds a materialized view's rows, if it has one of its own. Passwords are left out.
pub fn create_statement(
    definition: &Definition,
    schema: &TableSchema,
    inner: Option<(&Kind, &TableSchema)>,
) -> Result<CreateTable> {
    let stored = inner.map_or(schema, |(_, schema)| schema);
    let holder = inner.map_or(&definition.kind, |(kind, _)| kind);
    let needs_uuid = matches!(holder, Kind::MergeTree { replica: Some(it) } if it.path.contains(&definition.uuid));
    let mut create = CreateTable {
        name: definition.name.clone(),
        uuid: needs_uuid.then(|| definition.uuid.clone()),
        columns: stored.columns.iter().map(column_def).try_collect()?,
        indexes: stored.indexes.iter().map(index_def).try_collect()?,
        constraints: stored.constraints.iter().map(constraint_def).try_collect()?,
        projections: stored.projections.iter().map(projection_def).try_collect()?,
        comment: schema.comment.clone(),
        ..CreateTable::default()
    };
    match &definition.kind {
        Kind::View { query } => {
            (create.kind, create.query) = (TableKind::View, Some(hide_passwords_in(&parse_query(query)?)))
        }
        Kind::MaterializedView { query, to } => {
            create.kind = TableKind::MaterializedView { to: to.clone(), populate: false };
            create.query = Some(hide_passwords_in(&parse_query(query)?));
            create.storage = inner.map(|(kind, schema)| storage(kind, schema)).transpose()?.unwrap_or_default();
        }
        kind => create.storage = storage(kind, schema)?,
    }
    Ok(create)
}
