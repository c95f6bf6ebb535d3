//! Statements that describe what there is.

use std::sync::Arc;

use itertools::Itertools;
use pando_sql::{CreateTable, Name, Query, Quoted, Show, ShowSubject, TableName, TableSource, parse_query};
use pando_storage::Column;
use pando_types::Result;

use super::create::select_all;
use crate::Job;
use crate::catalog::{Relation, State, refresh_definitions};
use crate::rows::{Rows, rows};
use crate::schema::{column_def, create_statement};

pub(super) fn answer(yes: bool) -> Result<Rows> {
    rows!([yes], |yes| { "result": "UInt8" = yes })
}

impl State {
    pub fn create_statement_of(&self, relation: &Relation) -> Result<CreateTable> {
        let inner = relation.definition.inner_name().and_then(|name| self.tables.get(&name));
        let inner = inner.map(|inner| (&inner.definition.kind, inner.schema()));
        create_statement(
            &relation.definition,
            &relation.schema(),
            inner.as_ref().map(|(kind, schema)| (*kind, &**schema)),
        )
    }
}

impl Job {
    /// The table that holds the rows of `relation`, with every acknowledged `ALTER` read.
    pub(super) async fn current_holder(&self, relation: Arc<Relation>) -> Arc<Relation> {
        let holder = self.node.holder(relation.clone()).unwrap_or(relation);
        refresh_definitions(std::slice::from_ref(&holder), &self.context.progress).await;
        holder
    }

    pub(super) async fn create_statement_of(&self, name: &TableName) -> Result<CreateTable> {
        let relation = self.relation(name)?;
        self.current_holder(relation.clone()).await;
        self.node.catalog.state().create_statement_of(&relation)
    }

    /// `SHOW` is a query of a system table.
    pub(super) fn show_query(&self, Show { subject, condition, limit }: &Show) -> Result<Query> {
        let (columns, source, order) = match subject {
            ShowSubject::Databases => ("name", "system.databases".to_owned(), "name"),
            ShowSubject::Tables { database } => {
                let database = database.as_ref().unwrap_or(&self.context.database);
                self.session.check_database(database)?;
                ("name", format!("system.tables WHERE database = {}", Quoted(database)), "name")
            }
            ShowSubject::Columns(name) => {
                let TableName { database, table } = &self.relation(name)?.name;
                let database = Quoted(database.as_deref().unwrap_or_default());
                let columns = "name AS field, type, if(type LIKE '%Nullable(%', 'YES', 'NO') AS `null`, \
                    if(is_in_primary_key, 'PRI SOR', if(is_in_sorting_key, 'SOR', '')) AS key, \
                    nullIf(default_expression, '') AS default, '' AS extra";
                (columns, format!("system.columns WHERE database = {database} AND `table` = {}", Quoted(table)), "name")
            }
            ShowSubject::Clusters => {
                ("name AS cluster", "(SELECT DISTINCT cluster AS name FROM system.clusters)".to_owned(), "name")
            }
            ShowSubject::Settings { changed } => {
                ("name, type, value", format!("system.settings WHERE changed >= {}", u8::from(*changed)), "name")
            }
            ShowSubject::Processes => ("*", "system.processes".to_owned(), "elapsed DESC"),
        };
        let condition = condition.iter().map(|condition| format!("WHERE {condition}")).join("");
        let limit = limit.iter().map(|limit| format!("LIMIT {limit}")).join("");
        parse_query(format!("SELECT {columns} FROM (SELECT * FROM {source}) {condition} ORDER BY {order} {limit}"))
    }

    pub(super) async fn show_create_table(&self, name: &TableName) -> Result<Rows> {
        let create = self.create_statement_of(name).await?;
        rows!([create], |create| { "statement": "String" = format!("{create:#}") })
    }

    pub(super) fn show_create_database(&self, name: &str) -> Result<Rows> {
        self.session.check_database(name)?;
        let state = self.node.catalog.state();
        let comment = state.databases.get(name).map(|it| &it.comment).filter(|comment| !comment.is_empty());
        let comment = comment.map(|comment| format!("\nCOMMENT {}", Quoted(comment))).unwrap_or_default();
        rows!([Name(name)], |name| { "statement": "String" = format!("CREATE DATABASE {name}\nENGINE = Atomic{comment}") })
    }

    pub(super) fn table_exists(&self, name: &TableName) -> Result<bool> {
        let qualified = self.qualify(name)?;
        let is_listed = self.node.catalog.state().find(&qualified).is_some();
        Ok(is_listed || crate::system::exists(&qualified) || self.session.temporary(name).is_some())
    }

    pub(super) async fn describe(&self, source: &TableSource) -> Result<Rows> {
        let columns: Vec<Column> = match source {
            TableSource::Table(name) if let Ok(relation) = self.relation(name) => {
                self.current_holder(relation).await.schema().columns.clone()
            }
            other => {
                let fields = self.fields_of(&select_all(other.clone())).await?;
                pando_query::Table::of_batches(&fields, Vec::new()).columns
            }
        };
        let columns: Vec<_> =
            columns.iter().map(|column| column_def(column).map(|it| (column, it.default))).try_collect()?;
        rows!(columns, |(column, default)| {
            "name": "String" = column.name,
            "type": "String" = pando_query::shown_type(&column.ty, &self.context.settings),
            "default_type": "String" = default.as_ref().map_or("", |default| default.kind.keyword()),
            "default_expression": "String" = default.iter().map(|default| &default.expr).join(""),
            "comment": "String" = column.comment.as_deref().unwrap_or_default(),
            "codec_expression": "String" = column.codecs.join(", "),
            "ttl_expression": "String" = column.ttl.as_deref().unwrap_or_default(),
        })
    }
}
