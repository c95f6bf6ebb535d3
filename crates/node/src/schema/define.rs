//! From the clauses of `CREATE TABLE` to a schema.

use std::collections::BTreeMap;

use itertools::Itertools;
use pando_sql::{self as sql, ColumnDef, ConstraintDef, Expr, IndexDef, Literal, ProjectionDef, Storage, TtlRule};
use pando_storage::{Column, ColumnDefault, ColumnId, CompileOptions, DefaultKind, Expressions};
use pando_storage::{Constraint, MergeRule, Projection, RowTtl, SkipIndex, SkipIndexKind, TableSchema};
use pando_types::{DataType, Result, error, fail};

use super::references::{columns_in, columns_in_projection};
use crate::settings::{check_table_setting, is_query_only};

/// The share of false positives of a `bloom_filter` index that names none; ClickHouse's figure.
const DEFAULT_FALSE_POSITIVES: f64 = 0.025;

pub fn key(expr: &Expr) -> Vec<String> {
    expr.tuple_members().iter().map(Expr::to_string).collect()
}

pub fn row_ttl(rules: &[TtlRule]) -> Vec<RowTtl> {
    let rule = |rule: &TtlRule| RowTtl {
        expiry: rule.expires.to_string(),
        condition: rule.condition.as_ref().map(Expr::to_string),
    };
    rules.iter().map(rule).collect()
}

/// Sets on `column` whatever `definition` says, and leaves the rest.
pub fn amend(column: &mut Column, definition: &ColumnDef) {
    let ColumnDef { name: _, ty, default, comment, codec, ttl } = definition;
    if let Some(ty) = ty {
        column.ty = ty.clone();
    }
    if let Some(default) = default {
        let kind = match default.kind {
            sql::DefaultKind::Default => DefaultKind::Default,
            sql::DefaultKind::Materialized => DefaultKind::Materialized,
            sql::DefaultKind::Alias => DefaultKind::Alias,
            sql::DefaultKind::Ephemeral => DefaultKind::Ephemeral,
        };
        column.default = Some(ColumnDefault { kind, expression: default.expr.to_string() });
    }
    if let Some(comment) = comment {
        column.comment = Some(comment.clone()).filter(|comment| !comment.is_empty());
    }
    if !codec.is_empty() {
        column.codecs = codec.iter().map(Expr::to_string).collect();
    }
    column.ttl = ttl.as_ref().map(Expr::to_string).or(column.ttl.take());
}

/// A new column. Without a type it has that of its default, which may use the `others`.
pub fn column(
    id: ColumnId,
    definition: &ColumnDef,
    others: &[Column],
    expressions: &dyn Expressions,
) -> Result<Column> {
    let ty = match (&definition.ty, &definition.default) {
        (Some(ty), _) => ty.clone(),
        (None, Some(default)) => {
            expressions.compile(&default.expr.to_string(), others, &CompileOptions::default())?.result_type().clone()
        }
        (None, None) => fail!(SYNTAX_ERROR, "Column {} needs a type or a default", definition.name),
    };
    let mut column = Column::new(id, &definition.name, ty);
    amend(&mut column, definition);
    Ok(column)
}

/// A schema that has only columns.
pub fn define_columns(definitions: &[ColumnDef], expressions: &dyn Expressions) -> Result<TableSchema> {
    let mut schema = TableSchema::default();
    let mut waiting: Vec<_> = definitions.iter().map(|definition| (schema.take_id(), definition)).collect();
    // A column without a type may take it from one that is declared later.
    while !waiting.is_empty() {
        let (before, mut failure) = (waiting.len(), None);
        waiting.retain(|(id, definition)| match column(*id, definition, &schema.columns, expressions) {
            Ok(column) => {
                schema.columns.push(column);
                false
            }
            Err(error) => {
                failure.get_or_insert(error);
                true
            }
        });
        if let Some(error) = failure.filter(|_| waiting.len() == before) {
            return Err(error);
        }
    }
    schema.columns.sort_by_key(|column| column.id);
    Ok(schema)
}

/// Checks what holds for the columns of a table of any engine that stores them.
pub fn check_columns(schema: &TableSchema, expressions: &dyn Expressions) -> Result<()> {
    if let Some(name) = schema.columns.iter().map(|column| &column.name).duplicates().next() {
        fail!(DUPLICATE_COLUMN, "Column {name} already exists");
    }
    if !schema.columns.iter().any(Column::is_ordinary) {
        fail!(EMPTY_LIST_OF_COLUMNS_PASSED, "A table needs a column that can be inserted into");
    }
    let mut uses = BTreeMap::new();
    for column in &schema.columns {
        if column.ty.holds(&cannot_be_stored) {
            fail!(ILLEGAL_COLUMN, "Column {} cannot have the type {}", column.name, column.ty);
        }
        if let Some(default) = &column.default {
            uses.insert(&column.name, columns_in(&default.expression)?);
        }
    }
    while !uses.is_empty() {
        let Some((&settled, _)) = uses.iter().find(|(_, used)| used.iter().all(|name| !uses.contains_key(name))) else {
            fail!(CYCLIC_ALIASES, "The defaults of {} depend on each other", uses.keys().join(", "));
        };
        uses.remove(settled);
    }
    for column in &schema.columns {
        let Some(default) = &column.default else { continue };
        let options = CompileOptions { result: Some(column.ty.clone()), fixed_time: None };
        let compiled = expressions.compile(&default.expression, &schema.columns, &options);
        compiled.map_err(|error| error.context(format!("In the default of column {}", column.name)))?;
    }
    check_constraints(schema, expressions)?;
    check_projections(schema)
}

fn check_constraints(schema: &TableSchema, expressions: &dyn Expressions) -> Result<()> {
    if let Some(name) = schema.constraints.iter().map(|constraint| &constraint.name).duplicates().next() {
        fail!(ILLEGAL_COLUMN, "Constraint {name} already exists");
    }
    for Constraint { name, condition, .. } in &schema.constraints {
        let compiled = expressions.compile(condition, &schema.columns, &CompileOptions::default());
        let compiled = compiled.map_err(|error| error.context(format!("In constraint {name}")))?;
        if !matches!(compiled.result_type().base(), DataType::UInt8 | DataType::Bool) {
            fail!(BAD_ARGUMENTS, "Constraint {name} has the type {}, and must be a condition", compiled.result_type());
        }
    }
    Ok(())
}

fn check_projections(schema: &TableSchema) -> Result<()> {
    if let Some(name) = schema.projections.iter().map(|projection| &projection.name).duplicates().next() {
        fail!(ILLEGAL_PROJECTION, "Projection {name} already exists");
    }
    // Virtual columns, such as `_part_offset`, begin with an underscore.
    let is_known = |parts: &Vec<String>| {
        parts[0].starts_with('_') || schema.column(&parts.join(".")).or(schema.column(&parts[0])).is_some()
    };
    for Projection { name, query } in &schema.projections {
        if let Some(parts) = columns_in_projection(query)?.into_iter().find(|parts| !is_known(parts)) {
            fail!(UNKNOWN_IDENTIFIER, "Projection {name} needs a column {}", parts.join("."));
        }
    }
    Ok(())
}

pub fn constraint(ConstraintDef { name, is_checked, condition }: &ConstraintDef) -> Constraint {
    Constraint { name: name.clone(), is_checked: *is_checked, condition: condition.to_string() }
}

pub fn projection(definition: &ProjectionDef) -> Projection {
    Projection { name: definition.name.clone(), query: definition.query_text() }
}

fn cannot_be_stored(ty: &DataType) -> bool {
    *ty.base() == DataType::Nothing || ty.is_nullable() && !ty.is_scalar()
}

/// Adds the keys, indexes and rules of a MergeTree table.
pub fn define_layout(schema: &mut TableSchema, storage: &Storage, indexes: &[IndexDef]) -> Result<()> {
    let Some(sorting_key) = storage.order_by.as_ref().or(storage.primary_key.as_ref()) else {
        fail!(
            NUMBER_OF_ARGUMENTS_DOESNT_MATCH,
            "A MergeTree table needs ORDER BY; write ORDER BY tuple() for no order"
        );
    };
    schema.sorting_key = key(sorting_key);
    schema.primary_key = storage.primary_key.as_ref().map(key);
    schema.partition_key = storage.partition_by.as_ref().map(key).unwrap_or_default();
    schema.sampling_key = storage.sample_by.as_ref().map(Expr::to_string);
    if schema
        .sampling_key
        .as_ref()
        .is_some_and(|key| !schema.primary_key.as_ref().unwrap_or(&schema.sorting_key).contains(key))
    {
        fail!(BAD_ARGUMENTS, "The sampling expression must be part of the primary key");
    }
    schema.ttl = row_ttl(&storage.ttl);
    for definition in indexes {
        let index = skip_index(schema, definition)?;
        schema.indexes.push(index);
    }
    change_settings(schema, storage.settings.iter().filter(|setting| !is_query_only(&setting.name)))
}

pub fn change_settings<'a>(
    schema: &mut TableSchema,
    changes: impl IntoIterator<Item = &'a sql::Setting>,
) -> Result<()> {
    for sql::Setting { name, value } in changes {
        match value {
            Some(value) => {
                check_table_setting(name, value).map(|()| schema.settings.insert(name.clone(), value.clone()))?
            }
            None => schema.settings.remove(name),
        };
    }
    Ok(())
}

pub fn skip_index(schema: &mut TableSchema, definition: &IndexDef) -> Result<SkipIndex> {
    let IndexDef { name, expr, kind, granularity } = definition;
    if schema.indexes.iter().any(|index| index.name == *name) {
        fail!(BAD_ARGUMENTS, "Index {name} already exists");
    }
    let wrong = || error!(BAD_ARGUMENTS, "Index {name} cannot be of TYPE {kind} GRANULARITY {granularity}");
    let small = |number: u64| u32::try_from(number).ok().filter(|&number| number > 0).ok_or_else(wrong);
    let arguments = Option::<Vec<_>>::from_iter(kind.arguments.iter().map(Expr::as_literal));
    use Literal::{Float, UInt};
    let kind = match (kind.name.to_ascii_lowercase().as_str(), arguments.as_deref()) {
        ("text", _) => SkipIndexKind::Text { arguments: kind.arguments.iter().map(Expr::to_string).collect() },
        ("minmax", Some([])) => SkipIndexKind::MinMax,
        ("set", Some(&[&UInt(max_values)])) => SkipIndexKind::Set { max_values },
        ("bloom_filter", Some([])) => SkipIndexKind::BloomFilter { false_positives: DEFAULT_FALSE_POSITIVES },
        ("bloom_filter", Some(&[&Float(false_positives)])) => SkipIndexKind::BloomFilter { false_positives },
        ("tokenbf_v1", Some(&[&UInt(bytes), &UInt(hashes), &UInt(seed)])) => {
            SkipIndexKind::Tokens { bytes, hashes: small(hashes)?, seed }
        }
        ("ngrambf_v1", Some(&[&UInt(length), &UInt(bytes), &UInt(hashes), &UInt(seed)])) => {
            SkipIndexKind::Ngrams { length: small(length)?, bytes, hashes: small(hashes)?, seed }
        }
        ("minmax" | "set" | "bloom_filter" | "tokenbf_v1" | "ngrambf_v1", _) => return Err(wrong()),
        (other, _) => fail!(NOT_IMPLEMENTED, "Index type {other} is not supported"),
    };
    Ok(SkipIndex {
        id: schema.take_id(),
        name: name.clone(),
        expressions: key(expr),
        kind,
        granularity: small(*granularity)?,
    })
}

/// The rule of the engine called `{prefix}MergeTree`, whose arguments name columns.
pub fn merge_rule(prefix: &str, arguments: &[Expr]) -> Result<MergeRule> {
    let wrong = || {
        error!(
            BAD_ARGUMENTS,
            "{prefix}MergeTree does not take ({}); its keys go in PARTITION BY and ORDER BY",
            arguments.iter().join(", ")
        )
    };
    let members = match arguments {
        [columns] if prefix == "Summing" => columns.tuple_members(),
        _ => arguments,
    };
    let names: Vec<_> = members.iter().map(|member| member.as_name().ok_or_else(wrong)).try_collect()?;
    Ok(match (prefix, &names[..]) {
        ("", []) => MergeRule::KeepAll,
        ("Aggregating", []) => MergeRule::Aggregating,
        ("Replacing", [] | [_] | [_, _]) => {
            MergeRule::Replacing { version: names.first().cloned(), is_deleted: names.get(1).cloned() }
        }
        ("Summing", _) if arguments.len() <= 1 => MergeRule::Summing { columns: names },
        ("Collapsing", [sign]) => MergeRule::Collapsing { sign: sign.clone() },
        ("VersionedCollapsing", [sign, version]) => {
            MergeRule::VersionedCollapsing { sign: sign.clone(), version: version.clone() }
        }
        ("" | "Aggregating" | "Replacing" | "Summing" | "Collapsing" | "VersionedCollapsing", _) => return Err(wrong()),
        _ => fail!(UNKNOWN_STORAGE, "Table engine {prefix}MergeTree is unknown or not supported"),
    })
}
