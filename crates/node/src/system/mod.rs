//! The tables of the `system` database, with ClickHouse's column names. Each is worked out when a query names it.

mod catalog;
mod cluster;
mod definitions;
pub mod information_schema;
mod parts;
mod server;
mod vocabulary;
mod zookeeper;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use pando_query::{QueryContext, Table};
use pando_sql::TableName;
use pando_types::{Error, Result, error};

pub use self::parts::{active_parts, bytes_on_disk};
use crate::catalog::{Relation, SYSTEM_DATABASE};
use crate::rows::Rows;
use crate::{Session, health, metrics};

enum Reader {
    Plain(fn(&Session, &QueryContext) -> Result<Rows>),
    Definitions(definitions::Describe),
    Waiting(for<'a> fn(&'a Session) -> BoxFuture<'a, Result<Table>>),
}

use Reader::{Definitions, Plain, Waiting};

const TABLES: &[(&str, Reader)] = &[
    ("aggregate_function_combinators", Plain(|_, _| vocabulary::combinators())),
    ("asynchronous_metrics", Plain(|session, _| metrics::server_table(&session.node))),
    ("cluster_health", Waiting(|session| health::table(session).boxed())),
    ("clusters", Plain(|session, _| cluster::clusters(&session.node))),
    ("columns", Definitions(catalog::columns)),
    ("data_skipping_indices", Definitions(catalog::indexes)),
    ("data_type_families", Plain(|_, _| vocabulary::data_types())),
    ("databases", Plain(|session, _| catalog::databases(session))),
    ("detached_parts", Waiting(|session| parts::detached_parts(session).boxed())),
    ("dictionaries", Plain(|_, _| server::none("database name status origin type source comment"))),
    ("disks", Plain(|session, _| server::disks(&session.node))),
    ("distributed_ddl_queue", Waiting(|session| cluster::ddl_queue(session).boxed())),
    ("distribution_queue", Plain(|session, _| cluster::distribution_queue(session))),
    ("events", Plain(|session, _| metrics::events_table(&session.node))),
    ("formats", Plain(|_, _| vocabulary::formats())),
    ("functions", Plain(|_, _| vocabulary::functions())),
    ("grants", Plain(|_, _| server::none("user_name role_name access_type database table column"))),
    ("macros", Plain(|session, _| cluster::macros(&session.node))),
    ("merges", Plain(|session, _| parts::merges(session))),
    ("metrics", Plain(|session, _| metrics::current_table(&session.node))),
    ("mutations", Plain(|session, _| parts::mutations(session))),
    ("numbers", Waiting(|_| ready(server::numbers()).boxed())),
    ("numbers_mt", Waiting(|_| ready(server::numbers()).boxed())),
    ("one", Plain(|_, _| server::one())),
    ("parts", Plain(|session, _| parts::parts(session))),
    ("processes", Plain(|session, _| server::processes(session))),
    ("projections", Definitions(catalog::projections)),
    ("query_log", Plain(|session, _| server::query_log(session))),
    ("replicas", Plain(|session, _| parts::replicas(session))),
    ("replication_queue", Plain(|session, _| parts::replication_queue(session))),
    ("settings", Plain(server::settings)),
    ("table_engines", Plain(|_, _| vocabulary::table_engines())),
    ("table_functions", Plain(|_, _| vocabulary::table_functions())),
    ("tables", Definitions(catalog::tables)),
    ("view_refreshes", Plain(|_, _| server::none("database view status exception"))),
    ("zookeeper", Waiting(|session| ready(zookeeper::table(session)).boxed())),
];

pub fn exists(name: &TableName) -> bool {
    name.database.as_deref() == Some(SYSTEM_DATABASE) && TABLES.iter().any(|(known, _)| *known == name.table)
}

pub async fn read(name: &str, session: &Session, context: &QueryContext) -> Result<Table> {
    match TABLES.iter().find(|(known, _)| *known == name) {
        Some((_, Plain(read))) => read(session, context).map(Rows::into_table),
        Some((_, Definitions(describe))) => definitions::table(name, session, *describe),
        Some((_, Waiting(read))) => read(session).await,
        None => Err(error!(UNKNOWN_TABLE, "Table system.{name} does not exist")),
    }
}

impl Session {
    /// The tables in the databases that the user may use.
    pub(crate) fn visible_tables(&self) -> Vec<Arc<Relation>> {
        let state = self.node.catalog.state();
        state.attached().filter(|relation| self.user.may_use(relation.definition.database())).cloned().collect()
    }

    /// What `items` finds in each visible table, with that table.
    fn each_of<I: IntoIterator>(&self, items: impl Fn(&Relation) -> I) -> Vec<(Arc<Relation>, I::Item)> {
        each_in(&self.visible_tables(), items)
    }
}

fn each_in<I: IntoIterator>(
    relations: &[Arc<Relation>],
    items: impl Fn(&Relation) -> I,
) -> Vec<(Arc<Relation>, I::Item)> {
    relations.iter().flat_map(|relation| items(relation).into_iter().map(|item| (relation.clone(), item))).collect()
}

fn text_of(error: Option<&Error>) -> String {
    error.map(Error::to_string).unwrap_or_default()
}
