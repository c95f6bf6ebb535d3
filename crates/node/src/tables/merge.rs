//! The Merge engine and `merge()`: the union of a database's tables whose names match a pattern.

use std::sync::Arc;

use pando_query::{QueryContext, Source, Table};
use pando_sql::{Expr, Quantifier, Query, Select, SetOperator, TableName, TableSource};
use pando_storage::{ColumnDefault, DefaultKind};
use pando_types::{DataType, Field, Result, error, fail};

use super::text_argument;
use crate::catalog::Relation;
use crate::{Node, Session};

/// The database and the pattern.
pub async fn arguments(node: &Node, arguments: &[Expr], context: &QueryContext) -> Result<(String, String)> {
    let text = |argument| text_argument(node, argument, context);
    match arguments {
        [pattern] => Ok((context.database.clone(), text(pattern).await?)),
        [database, pattern] => {
            let database = Some(text(database).await?).filter(|name| !name.is_empty());
            Ok((database.unwrap_or_else(|| context.database.clone()), text(pattern).await?))
        }
        _ => fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "Merge takes a database, and a pattern for the names of tables"),
    }
}

/// A Merge table is not among its own members.
pub fn members(
    session: &Session,
    database: &str,
    pattern: &str,
    own: Option<&TableName>,
) -> Result<Vec<Arc<Relation>>> {
    session.check_database(database)?;
    let pattern = regex::Regex::new(pattern)
        .map_err(|cause| error!(CANNOT_COMPILE_REGEXP, "Cannot compile the pattern of Merge: {cause}"))?;
    let matches = |name: &TableName| {
        name.database.as_deref() == Some(database) && pattern.is_match(&name.table) && Some(name) != own
    };
    Ok(session.node.catalog.state().attached().filter(|relation| matches(&relation.name)).cloned().collect())
}

/// Every column that any member shows, with a type that holds the values of all if there is one.
pub fn common_fields(members: &[Arc<Relation>]) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    for member in members {
        for column in member.schema().columns.iter().filter(|column| column.is_ordinary()) {
            match fields.iter_mut().find(|field| field.name == column.name) {
                Some(field) => field.ty = pando_query::supertype([&field.ty, &column.ty]).unwrap_or(field.ty.clone()),
                None => fields.push(column.field()),
            }
        }
    }
    fields
}

pub fn table(members: &[Arc<Relation>], fields: &[Field]) -> Result<Table> {
    if members.is_empty() {
        return match fields {
            [] => fail!(UNKNOWN_TABLE, "No table matches the pattern of merge"),
            _ => Ok(Table::of_batches(fields, Vec::new())),
        };
    }
    let is_free = |name: &&str| fields.iter().all(|field| field.name != *name);
    let virtuals: Vec<_> = ["_database", "_table"].into_iter().filter(is_free).collect();
    let text = DataType::LowCardinality(Box::new(DataType::String));
    let all: Vec<_> =
        fields.iter().cloned().chain(virtuals.iter().map(|name| Field::new(*name, text.clone()))).collect();
    let select = |member: &Arc<Relation>| {
        let column = |Field { name, ty }: &Field| {
            let value = match name.as_str() {
                "_database" if virtuals.contains(&"_database") => Expr::string(member.definition.database()),
                "_table" if virtuals.contains(&"_table") => Expr::string(member.name.table.as_str()),
                _ if member.schema().column(name).is_some() => Expr::identifier(name),
                _ => Expr::call("defaultValueOfTypeName", vec![Expr::string(ty.to_string())]),
            };
            value.cast(ty).aliased(name)
        };
        let from = Some(TableSource::Table(member.name.clone()).into());
        Query::from(Select { projection: all.iter().map(column).collect(), from, ..Select::default() })
    };
    let operands = members.iter().map(select).collect();
    let union = Query::Set { operator: SetOperator::Union, quantifier: Some(Quantifier::All), operands };
    let mut table = Table::of_fields(&all, Source::Merge(Arc::new(union)));
    for hidden in &mut table.columns[fields.len()..] {
        hidden.default = Some(ColumnDefault { kind: DefaultKind::Materialized, expression: "''".to_owned() });
    }
    Ok(table)
}
