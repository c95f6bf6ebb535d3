//! The node's tables as the query engine sees them.

mod arguments;
mod elsewhere;
mod file;
mod memory;
pub mod merge;
mod random;
mod remote;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;
use itertools::Itertools;
use pando_cluster::{Cluster, Connections};
use pando_query::{DistributedSource, PartSource, QueryContext, Source, Table};
use pando_replication::Freshness;
use pando_sql::{Name, Setting, TableFunction, TableName, parse_query};
use pando_storage::{Snapshot, TableSchema};
use pando_types::{Result, Settings, error, fail};
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::arguments::{only_structure, text_argument};
pub use self::elsewhere::{Elsewhere, arguments_naming_table};
pub use self::memory::MemoryTable;
pub use self::remote::Remote;
use crate::catalog::{Backing, Relation, SYSTEM_DATABASE, refresh_definitions, refresh_schemas};
use crate::settings::{self, FALLBACK_TO_STALE};
use crate::system::information_schema;
use crate::{Node, Session, system};

/// The most materialized views in a row that each write into the next. A circle of them ends here.
const MAX_VIEW_CHAIN: usize = 16;

/// What one statement can name.
pub struct Scope {
    pub session: Session,
    pub sent_tables: BTreeMap<String, Table>,
}

pub struct Gate(pub Arc<Node>);

impl pando_query::Gate for Gate {
    fn admit(&self, headers: &HeaderMap, peer: Option<IpAddr>) -> Result<QueryContext> {
        Ok(Session::new(&self.0, self.0.config().admit(headers, peer)?, peer)?.context(BTreeMap::new()))
    }

    fn begin_task(&self) -> Result<TaskTrackerToken> {
        let token = self.0.peer_tasks.token();
        if self.0.peer_tasks.is_closed() { Err(error!(ABORTED, "The server is stopping")) } else { Ok(token) }
    }
}

impl Session {
    pub(crate) fn qualify(&self, name: &TableName, current_database: &str) -> Result<TableName> {
        let database = name.database.as_deref().unwrap_or(current_database);
        self.check_access(database)?;
        Ok(TableName::new(database, &name.table))
    }

    pub(crate) fn temporary(&self, name: &TableName) -> Option<Arc<Relation>> {
        self.state.lock().temporary.get(&name.table).filter(|_| name.database.is_none()).cloned()
    }

    pub(crate) fn relation(&self, name: &TableName, current_database: &str) -> Result<Arc<Relation>> {
        if let Some(temporary) = self.temporary(name) {
            return Ok(temporary);
        }
        let name = self.qualify(name, current_database)?;
        if system::exists(&name) {
            fail!(NOT_IMPLEMENTED, "Table {name} is a system table, which can only be read");
        }
        self.node.catalog.get(&name)
    }
}

impl Node {
    /// The table that holds a materialized view's rows, or else the table itself.
    pub(crate) fn holder(&self, mut relation: Arc<Relation>) -> Result<Arc<Relation>> {
        for _ in 0..MAX_VIEW_CHAIN {
            let Backing::MaterializedView(view) = &relation.backing else { return Ok(relation) };
            relation = self.catalog.get(&view.target)?;
        }
        fail!(TOO_DEEP_RECURSION, "The materialized views that lead to {} go round in a circle", relation.name)
    }
}

#[async_trait]
impl pando_query::Catalog for Scope {
    async fn table(&self, name: &TableName, context: &QueryContext) -> Result<Table> {
        let Session { node, .. } = &self.session;
        if let Some(sent) = self.sent_tables.get(&name.table).filter(|_| name.database.is_none()) {
            return Ok(sent.clone());
        }
        let database = name.database.as_deref().unwrap_or(&context.database);
        if database == SYSTEM_DATABASE && self.session.temporary(name).is_none() {
            let table = system::read(&name.table, &self.session, context).await?;
            return Ok(Table { name: Some(TableName::new(database, &name.table)), ..table });
        }
        if database.eq_ignore_ascii_case(information_schema::DATABASE) && self.session.temporary(name).is_none() {
            return information_schema::read(&name.table, node, context).await;
        }
        let named = self.session.relation(name, &context.database)?;
        let relation = node.holder(named.clone())?;
        let mut source = match &relation.backing {
            Backing::Parts(table) => Source::Parts(Arc::new(Parts(table.clone()))),
            Backing::Memory(table) => Source::Rows(Arc::new(table.batches())),
            Backing::Null => Source::Rows(Arc::new(Vec::new())),
            Backing::Merge { database, pattern } => {
                let members = merge::members(&self.session, database, pattern, Some(&relation.name))?;
                refresh_definitions(&members, &context.progress).await;
                let fields: Vec<_> = relation.schema().columns.iter().map(pando_storage::Column::field).collect();
                return Ok(Table { name: Some(named.name.clone()), ..merge::table(&members, &fields)? });
            }
            Backing::View(query) => Source::View(query.clone()),
            Backing::Distributed(distributed) => {
                distributed.outbox.before_query(context).await?;
                let (table, sharding_key) = (distributed.table.clone(), distributed.sharding_key.clone());
                Source::Distributed(DistributedSource {
                    cluster: self.cluster(&distributed.cluster)?,
                    table,
                    sharding_key,
                })
            }
            Backing::MaterializedView(_) | Backing::Broken(_) => return Err(relation.cannot("SELECT")),
        };
        let name = named.name.database.is_some().then(|| named.name.clone());
        let mut columns = relation.schema().columns.clone();
        if let crate::catalog::Kind::MaterializedView { to: Some(_), .. } = named.definition.kind {
            let stored = |own: &pando_storage::Column| columns.iter().find(|column| column.name == own.name).cloned();
            let declared = named.schema();
            columns = declared.columns.iter().filter_map(stored).collect();
            // The view shows the types that it was declared with.
            if columns.iter().any(|column| declared.column(&column.name).is_some_and(|own| own.ty != column.ty)) {
                let names = columns.iter().map(|column| Name(&column.name)).join(", ");
                source = Source::Merge(Arc::new(parse_query(format!("SELECT {names} FROM {}", relation.name))?));
                columns = columns.iter().filter_map(|column| declared.column(&column.name)).cloned().collect();
            }
        }
        Ok(Table { name, columns, source })
    }

    async fn table_function(&self, call: &TableFunction, context: &QueryContext) -> Result<Table> {
        let (node, arguments) = (&self.session.node, &call.arguments);
        match call.name.as_str() {
            "file" => file::table(node, arguments, context).await,
            "generateRandom" => random::table(node, arguments, context).await,
            "merge" => {
                let (database, pattern) = merge::arguments(node, arguments, context).await?;
                let members = merge::members(&self.session, &database, &pattern, None)?;
                refresh_definitions(&members, &context.progress).await;
                merge::table(&members, &merge::common_fields(&members))
            }
            "null" => Ok(Table::of_batches(&only_structure(node, call, context).await?, Vec::new())),
            "input" => fail!(INVALID_USAGE_OF_INPUT, "input() has rows only in INSERT … SELECT … FORMAT"),
            _ => Elsewhere::named_by(&self.session, call, context).await?.into_table(context).await,
        }
    }

    fn apply_settings(&self, changes: &[Setting], settings: &mut Settings) -> Result<()> {
        settings::apply(changes, settings, &self.session.user.profile)
    }

    fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        self.session.node.config().cluster(name)
    }

    fn connections(&self) -> Arc<Connections> {
        self.session.node.connections.clone()
    }

    fn server_value(&self, function: &str, argument: &str, context: &QueryContext) -> Result<String> {
        let (node, config) = (&self.session.node, self.session.node.config());
        Ok(match function {
            "getMacro" => config.macros.get(argument)?.to_owned(),
            "getSetting" => match settings::value_of(&context.settings, argument) {
                Some(flag) if settings::EFFECTIVE.get(argument).is_some_and(|info| info.type_name == "Bool") => {
                    (flag == "1").to_string()
                }
                value => value.ok_or_else(|| error!(UNKNOWN_SETTING, "Setting {argument} has no value"))?.to_owned(),
            },
            "tcpPort" => {
                config.tcp_port.ok_or_else(|| error!(CLUSTER_DOESNT_EXIST, "This server has no tcp_port"))?.to_string()
            }
            "hostName" => config.this_node.host_name().to_owned(),
            "displayName" => config.display_name.clone(),
            "version" => crate::VERSION.to_owned(),
            "revision" => crate::REVISION.to_string(),
            "uptime" => node.started.elapsed().as_secs().to_string(),
            _ => fail!(UNKNOWN_FUNCTION, "Unknown function {function}"),
        })
    }
}

struct Parts(Arc<pando_replication::Table>);

#[async_trait]
impl PartSource for Parts {
    fn schema(&self) -> Arc<TableSchema> {
        self.0.schema()
    }

    async fn refresh_schema(&self, context: &QueryContext) {
        refresh_schemas(vec![self.0.clone()], &context.progress).await;
    }

    async fn snapshot(&self, context: &QueryContext) -> Result<Snapshot> {
        let may_be_stale = context.settings.get(FALLBACK_TO_STALE);
        self.0.snapshot(if may_be_stale { Freshness::StaleIfNeedBe } else { Freshness::Current }).await
    }
}
