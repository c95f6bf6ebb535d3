//! What a new table's `ENGINE` clause makes of it.

use std::path::Path;

use pando_sql::{CreateTable, Expr, Storage, TableFunction, TableName};
use pando_storage::{CompileOptions, TableSchema};
use pando_types::{Result, fail};

use super::create::column_defs;
use crate::Job;
use crate::catalog::{Definition, Kind, Replica};
use crate::schema::{change_settings, check_columns, column_def, constraint, define_columns, define_layout};
use crate::schema::{merge_rule, projection};
use crate::settings::{DEFAULT_TABLE_ENGINE, is_query_only};
use crate::tables::{merge, text_argument};

/// Where in ZooKeeper the nodes keep their shared key and the mirrors of their catalogs.
const PANDO_PATH: &str = "/clickhouse/pando";

impl Job {
    pub(super) async fn table_definition(
        &self,
        create: &CreateTable,
        name: TableName,
        uuid: &str,
    ) -> Result<Definition> {
        let default = || TableFunction { name: self.context.settings.get(DEFAULT_TABLE_ENGINE), arguments: Vec::new() };
        let engine = create.storage.engine.clone().unwrap_or_else(default);
        let expressions = self.node.engine.expressions();
        let mut schema =
            TableSchema { comment: create.comment.clone(), ..define_columns(&create.columns, &*expressions)? };
        let kind = match engine.name.strip_suffix("MergeTree") {
            Some(prefix) => {
                let mut arguments = &engine.arguments[..];
                let replica = match prefix.starts_with("Replicated") {
                    true => Some(self.replica(&name, uuid, &mut arguments).await?),
                    false => None,
                };
                schema.engine = merge_rule(prefix.trim_start_matches("Replicated"), arguments)?;
                schema.settings = self.node.config().merge_tree.clone();
                // Tools compare definitions as text, and ClickHouse writes this one out.
                schema
                    .settings
                    .entry("index_granularity".to_owned())
                    .or_insert(pando_storage::GRANULE_ROWS.to_string());
                define_layout(&mut schema, &create.storage, &create.indexes)?;
                schema.projections = create.projections.iter().map(projection).collect();
                Kind::MergeTree { replica }
            }
            None => self.simple_kind(&engine, create, &mut schema).await?,
        };
        schema.constraints = create.constraints.iter().map(constraint).collect();
        check_columns(&schema, &*expressions)?;
        let definition = Definition::new(name, uuid, kind, schema);
        if definition.keeps_log() {
            self.node.compile(&definition.schema)?;
        }
        self.check_sharding_key(&definition)?;
        Ok(definition)
    }

    /// Takes a Replicated engine's path and replica name from the front of its arguments, if they are there.
    pub(super) async fn replica(&self, name: &TableName, uuid: &str, arguments: &mut &[Expr]) -> Result<Replica> {
        let config = self.node.config();
        self.node.shared("A Replicated table")?;
        if config.interserver_port.is_none() {
            fail!(NO_ELEMENTS_IN_CONFIG, "A Replicated table needs <interserver_http_port> in the configuration");
        }
        let declared = match *arguments {
            [path, replica, rest @ ..] if let (Some(path), Some(replica)) = (path.as_str(), replica.as_str()) => {
                *arguments = rest;
                [path, replica]
            }
            _ => [&*config.default_replica_path, &*config.default_replica_name],
        };
        let in_path = |text: &str| match pando_coordination::check_path(&format!("/{text}")) {
            Ok(()) => text.replace('%', "%25").replace('/', "%2F").replace('{', "%7B"),
            Err(_) => pando_coordination::escape(text),
        };
        let (database, table) = (in_path(name.database.as_deref().unwrap_or_default()), in_path(&name.table));
        let builtin = [("database", &*database), ("table", &*table), ("uuid", uuid)];
        let [path, replica] = declared.map(|text| config.macros.expand(text, &builtin));
        let (path, replica) = (format!("/{}", path?.trim_matches('/')), replica?);
        if path == "/" || replica.is_empty() {
            fail!(BAD_ARGUMENTS, "A Replicated table's path and replica name cannot be empty");
        }
        if [PANDO_PATH, &config.ddl.path].iter().any(|reserved| Path::new(&path).starts_with(reserved)) {
            fail!(BAD_ARGUMENTS, "{path} is in use by Pando itself. Give the table a ZooKeeper path of its own");
        }
        self.session.check_access_at(&path).await?;
        // The names are written out, so that `SHOW CREATE` still makes a replica of this table after a rename.
        let fixed = |text: &str| {
            builtin[..2].iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
        };
        Ok(Replica { path, name: replica, declared: declared.map(fixed) })
    }

    async fn simple_kind(
        &self,
        engine: &TableFunction,
        create: &CreateTable,
        schema: &mut TableSchema,
    ) -> Result<Kind> {
        let kind = match (engine.name.as_str(), &engine.arguments[..]) {
            ("Memory", []) => Kind::Memory,
            ("Null", []) => Kind::Null,
            ("Log" | "TinyLog" | "StripeLog", []) => Kind::Log { engine: engine.name.clone() },
            ("Distributed", [cluster, database, table, key @ ..]) if key.len() <= 2 => {
                let text = |argument| text_argument(&self.node, argument, &self.context);
                let (cluster, database) =
                    (text(cluster).await?, Some(text(database).await?).filter(|it| !it.is_empty()));
                let (found, table) =
                    (self.node.config().cluster(&cluster)?, TableName { database, table: text(table).await? });
                self.session.check_access_on(&found, &table)?;
                if schema.columns.is_empty() {
                    let columns = self.node.columns_on(&found, &table, &self.context).await?;
                    let columns = columns.iter().map(column_def).collect::<Result<Vec<_>>>()?;
                    let comment = schema.comment.take();
                    *schema = TableSchema { comment, ..define_columns(&columns, &*self.node.engine.expressions())? };
                }
                schema.columns.iter_mut().for_each(|column| column.ttl = None);
                Kind::Distributed { cluster, table, sharding_key: key.first().map(Expr::to_string) }
            }
            ("Merge", arguments) => {
                let (database, pattern) = merge::arguments(&self.node, arguments, &self.context).await?;
                let members = merge::members(&self.session, &database, &pattern, None)?;
                crate::catalog::refresh_definitions(&members, &self.context.progress).await;
                if schema.columns.is_empty() {
                    let columns =
                        define_columns(&column_defs(merge::common_fields(&members)), &*self.node.engine.expressions())?;
                    *schema = TableSchema { comment: schema.comment.take(), ..columns };
                }
                Kind::Merge { database, pattern }
            }
            ("Memory" | "Null" | "Log" | "TinyLog" | "StripeLog", _) => {
                fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "Engine {} takes no arguments", engine.name)
            }
            ("Distributed", _) => {
                fail!(
                    NUMBER_OF_ARGUMENTS_DOESNT_MATCH,
                    "Engine Distributed takes a cluster, a database, a table and perhaps a key"
                )
            }
            (other, _) => fail!(UNKNOWN_STORAGE, "Table engine {other} is unknown or not supported"),
        };
        let Storage { engine: _, partition_by, primary_key, order_by, sample_by, ttl, settings } = &create.storage;
        let has_keys = [partition_by, primary_key, order_by, sample_by].iter().any(|key| key.is_some());
        let has_indexes = !create.indexes.is_empty() || !create.projections.is_empty();
        if has_keys || has_indexes || !ttl.is_empty() || schema.columns.iter().any(|it| it.ttl.is_some()) {
            fail!(BAD_ARGUMENTS, "Engine {} has no keys, indexes, projections or TTL", engine.name);
        }
        change_settings(schema, settings.iter().filter(|it| !is_query_only(&it.name)))?;
        Ok(kind)
    }

    pub(super) fn check_sharding_key(&self, definition: &Definition) -> Result<()> {
        let Kind::Distributed { table, sharding_key, .. } = &definition.kind else { return Ok(()) };
        if *table == definition.name {
            fail!(BAD_ARGUMENTS, "Distributed table {table} would stand for itself");
        }
        let Some(key) = sharding_key else { return Ok(()) };
        let key =
            self.node.engine.expressions().compile(key, &definition.schema.columns, &CompileOptions::default())?;
        let ty = key.result_type().plain();
        if !(ty.is_integer() || ty.is_date() || ty.enum_values().is_some()) || ty.is_nullable() {
            fail!(TYPE_MISMATCH, "The sharding key has the type {ty}, and must be an integer");
        }
        Ok(())
    }
}
