//! The table functions that reach other servers.

use std::sync::Arc;

use pando_cluster::{Cluster, Replica, Shard, expand_addresses};
use pando_query::{DistributedSource, QueryContext, Source, Table};
use pando_sql::{Expr, ExprKind, TableFunction, TableName, TableSource};
use pando_types::{Result, fail};

use super::remote::Remote;
use super::text_argument;
use crate::settings::READONLY;
use crate::{Node, Session};

/// What `remote`, `remoteSecure`, `cluster` or `clusterAllReplicas` names.
pub struct Elsewhere {
    pub remote: Remote,
    /// Whether the servers are given by address, and so are reached as a client would reach them.
    pub is_foreign: bool,
    pub sharding_key: Option<String>,
}

impl Elsewhere {
    pub async fn named_by(session: &Session, call: &TableFunction, context: &QueryContext) -> Result<Self> {
        let (node, TableFunction { name, arguments }) = (&session.node, call);
        if !matches!(name.as_str(), "remote" | "remoteSecure" | "cluster" | "clusterAllReplicas") {
            fail!(UNKNOWN_FUNCTION, "Table function {name} is unknown, or not supported here");
        }
        let Some(first) = arguments.first() else {
            fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "{name} needs to be told where the table is")
        };
        let place = text_argument(node, first, context).await?;
        let (naming, mut rest) = arguments[1..].split_at(arguments_naming_table(arguments));
        let (source, is_foreign) = (source(node, naming, context).await?, name.starts_with("remote"));
        let cluster = if is_foreign {
            if context.settings.get(READONLY) == 1 {
                fail!(READONLY, "{name}() cannot be used in readonly mode");
            }
            let login = rest.iter().take(2).map_while(|it| it.as_str().map(str::to_owned).or_else(|| it.as_name()));
            let login = Vec::from_iter(login);
            rest = &rest[login.len()..];
            // A user without a password is let in for where the request comes from, and that would be this server.
            if login.get(1).is_none_or(String::is_empty) {
                session.check_unconfined(&format!("use {name}() without a password"))?;
            }
            Arc::new(cluster_of(&place, name == "remoteSecure", &login)?)
        } else if name == "clusterAllReplicas" {
            Arc::new(node.config().cluster(&place)?.with_replicas_as_shards())
        } else {
            node.config().cluster(&place)?
        };
        match &source {
            _ if is_foreign => {}
            TableSource::Table(table) => session.check_access_on(&cluster, table)?,
            _ => session.check_unconfined(&format!("give {name}() a table function"))?,
        }
        let sharding_key = rest.first().map(Expr::to_string);
        Ok(Self { remote: Remote { node: node.clone(), cluster, source }, is_foreign, sharding_key })
    }

    pub async fn columns(&self, context: &QueryContext) -> Result<Vec<pando_storage::Column>> {
        let Remote { node, cluster, source } = &self.remote;
        match source {
            TableSource::Table(table) if !self.is_foreign => node.columns_on(cluster, table, context).await,
            _ => self.remote.columns(context).await,
        }
    }

    pub async fn into_table(self, context: &QueryContext) -> Result<Table> {
        if self.is_foreign {
            return self.remote.into_table(context).await;
        }
        let Remote { cluster, source: TableSource::Table(table), .. } = self.remote.clone() else {
            fail!(NOT_IMPLEMENTED, "cluster() of a table function is not supported")
        };
        let columns = self.columns(context).await?;
        let source = Source::Distributed(DistributedSource { cluster, table, sharding_key: self.sharding_key });
        Ok(Table { name: None, columns, source })
    }
}

impl Node {
    /// The columns of a table that a cluster's nodes have: those of this node's copy, or else of another's.
    pub(crate) async fn columns_on(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        table: &TableName,
        context: &QueryContext,
    ) -> Result<Vec<pando_storage::Column>> {
        let is_member = cluster.replicas().any(|replica| replica.is_local);
        match context.catalog.table(table, context).await {
            Ok(local) if is_member || cluster.secret.is_some() => Ok(local.columns),
            _ => {
                let remote =
                    Remote { node: self.clone(), cluster: cluster.clone(), source: TableSource::Table(table.clone()) };
                remote.columns(context).await
            }
        }
    }
}

/// How many arguments after the first say what to read: `db, table`, or `db.table`, or a table function.
pub fn arguments_naming_table(arguments: &[Expr]) -> usize {
    let Some(first) = arguments.get(1) else { return 0 };
    let is_whole = match &first.kind {
        ExprKind::Identifier(parts) => parts.len() > 1,
        ExprKind::Function(function) => !function.arguments.is_empty(),
        _ => first.as_str().is_some_and(|text| text.contains('.')),
    };
    if is_whole || arguments.len() == 2 { 1 } else { 2 }
}

async fn source(node: &Node, naming: &[Expr], context: &QueryContext) -> Result<TableSource> {
    Ok(TableSource::Table(match naming {
        [] => TableName::new("system", "one"),
        [Expr { kind: ExprKind::Function(call), .. }] => {
            return Ok(TableSource::Function(TableFunction {
                name: call.name.clone(),
                arguments: call.arguments.clone(),
            }));
        }
        [Expr { kind: ExprKind::Identifier(parts), .. }] if parts.len() == 2 => TableName::new(&parts[0], &parts[1]),
        [whole] => {
            let text = text_argument(node, whole, context).await?;
            let (database, table) = text.split_once('.').unwrap_or((&context.database, &text));
            TableName::new(database, table)
        }
        [database, table, ..] => TableName {
            database: Some(text_argument(node, database, context).await?).filter(|database| !database.is_empty()),
            table: text_argument(node, table, context).await?,
        },
    }))
}

/// `login` is the user and the password, as far as they are given.
fn cluster_of(pattern: &str, secure: bool, login: &[String]) -> Result<Cluster> {
    let text = |index: usize| login.get(index).cloned();
    let replica = |address| Replica {
        address,
        ip: None,
        user: text(0).unwrap_or_else(|| "default".to_owned()),
        password: text(1).unwrap_or_default().into(),
        secure,
        compression: true,
        default_database: None,
        priority: 1,
        is_local: false,
    };
    let shard = |addresses: Vec<_>| Shard {
        weight: 1,
        internal_replication: false,
        replicas: addresses.into_iter().map(replica).collect(),
    };
    let shards = expand_addresses(pattern, if secure { Replica::SECURE_PORT } else { Replica::PORT })?;
    Ok(Cluster {
        name: pattern.to_owned(),
        shards: shards.into_iter().map(shard).collect(),
        secret: None,
        allows_ddl: false,
    })
}
