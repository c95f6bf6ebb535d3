//! Both ends of `ON CLUSTER`: putting a statement in the queue, and running what the queue holds.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;
use pando_cluster::Address;
use pando_cluster::ddl::{self, Entry};
use pando_sql::{Statement, StatementKind, TableKind};
use pando_types::{Result, error, fail};
use uuid::Uuid;

use crate::catalog::Relation;
use crate::rows::{Rows, rows};
use crate::settings::{ALLOW_DISTRIBUTED_DDL, DDL_OUTPUT_MODE, DDL_TASK_TIMEOUT};
use crate::{Job, Node, Response};

/// Stands for no timeout.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

impl Job {
    pub(super) async fn on_cluster(&self, cluster: &str) -> Result<Response> {
        let (queue, settings) = (&self.node.shared("ON CLUSTER")?.queue, &self.context.settings);
        let mode = settings.get(DDL_OUTPUT_MODE);
        let (throws, throws_on_timeout, reports) = match mode.as_str() {
            "throw" => (true, true, true),
            "none" => (true, true, false),
            "null_status_on_timeout" => (true, false, true),
            "never_throw" => (false, false, true),
            _ => fail!(NOT_IMPLEMENTED, "distributed_ddl_output_mode = '{mode}' is not supported"),
        };
        let entry = self.entry(cluster)?;
        let name = queue.submit(&entry).await?;
        let seconds = settings.get(DDL_TASK_TIMEOUT);
        if seconds == 0 {
            return Ok(Response::Done);
        }
        let patience = u64::try_from(seconds).map_or(A_YEAR, Duration::from_secs).min(A_YEAR);
        let finished = queue.wait(&name, &entry, patience).await;

        let outcomes =
            entry.distinct_hosts().into_iter().map(|host| (host, entry.outcome(host, &finished))).collect_vec();
        let failure = outcomes.iter().find_map(|(host, outcome)| Some((host, outcome.as_ref()?.error.clone()?)));
        if let Some((host, error)) = failure.filter(|_| throws) {
            return Err(error.context(format!("There was an error on {host}")));
        }
        let late = outcomes.iter().filter(|(_, outcome)| outcome.is_none()).map(|(host, _)| host).collect_vec();
        if throws_on_timeout && !late.is_empty() {
            fail!(
                TIMEOUT_EXCEEDED,
                "Distributed DDL task {name} is not finished on {} after distributed_ddl_task_timeout ({seconds} s). \
                 They will run it in the background",
                late.iter().join(", ")
            );
        }
        if reports { report(&outcomes, !throws_on_timeout).map(Response::from) } else { Ok(Response::Done) }
    }

    fn entry(&self, cluster: &str) -> Result<Entry> {
        let config = self.node.config();
        let cluster = config.cluster(cluster)?;
        if !cluster.allows_ddl || !self.context.settings.get(ALLOW_DISTRIBUTED_DDL) {
            fail!(QUERY_IS_PROHIBITED, "Distributed DDL queries are prohibited for this cluster or this user");
        }
        self.session.check_access_for(&self.statement.kind, &self.context.database)?;
        let mut statement = Statement { cluster: None, format: None, ..(*self.statement).clone() };
        if let StatementKind::CreateTable(create) = &mut statement.kind {
            if create.kind == TableKind::Temporary {
                fail!(BAD_ARGUMENTS, "A temporary table cannot be created ON CLUSTER");
            }
            create.uuid.get_or_insert_with(|| Uuid::new_v4().to_string());
        }
        Ok(Entry {
            id: Uuid::new_v4().to_string(),
            query: statement.to_string(),
            cluster: cluster.name.clone(),
            hosts: cluster
                .shards
                .iter()
                .map(|shard| shard.replicas.iter().map(|it| it.address.clone()).collect())
                .collect(),
            initiator: config.address(),
            query_id: self.context.query_id.clone(),
            user: self.context.user.clone(),
            database: self.context.database.clone(),
            settings: self.context.settings.clone(),
        })
    }

    /// The replicated table whose log takes the statement's effect to every replica.
    fn shared_relation(&self) -> Option<Arc<Relation>> {
        let relation = match &self.statement.kind {
            StatementKind::Alter { name, commands } => self.altered_relation(name, commands),
            StatementKind::Truncate { name, .. } => self.data_of(name),
            StatementKind::Optimize(optimize) => self.data_of(&optimize.name),
            _ => return None,
        };
        relation.ok().filter(|relation| relation.definition.replica().is_some())
    }

    /// Whether this is a cluster statement whose hosts in this node's shard are all of a table's replicas.
    pub(super) async fn covers_all_replicas(&self, relation: &Relation) -> bool {
        let (Some(entry), Ok(table)) = (self.ddl.clone(), relation.replica("")) else { return false };
        let (config, members) = (self.node.config(), table.replica_status().addresses);
        let covers = move || {
            let Some(shard) = entry.hosts.iter().find(|shard| shard.iter().any(|host| config.this_node.is_at(host)))
            else {
                return Ok(false);
            };
            // A replica is known by its interserver port and a host by its native one, so only machines can be compared.
            let mut machines = shard.iter().map(Address::resolve).collect_vec();
            Ok(members.iter().all(|member| {
                let ips = Address::parse(member, 0).map(|address| address.resolve()).unwrap_or_default();
                let machine = machines.iter().position(|machine| machine.iter().any(|ip| ips.contains(ip)));
                machine.map(|index| machines.swap_remove(index)).is_some()
            }))
        };
        self.node.host.blocking(covers).await.unwrap_or(false)
    }
}

fn report(outcomes: &[(&Address, Option<&ddl::Outcome>)], may_lack_status: bool) -> Result<Rows> {
    let mut rows = rows!(outcomes.iter().enumerate(), |(index, (host, outcome))| {
        "host": "String" = host.host,
        "port": "UInt16" = host.port,
        "status": "Nullable(Int64)" = outcome.map(|it| it.error.as_ref().map_or(0, |error| error.code.0)),
        "error": "Nullable(String)" = outcome.map(|it| it.error.iter().join("")),
        "num_hosts_remaining": "UInt64" = outcomes.len() - index - 1,
        "num_hosts_active": "UInt64" = 0_u64,
    })?;
    if !may_lack_status {
        rows.fields.iter_mut().for_each(|field| field.ty = field.ty.base().clone());
    }
    Ok(rows)
}

pub struct Executor(pub Arc<Node>);

#[async_trait]
impl ddl::Executor for Executor {
    async fn is_this_node(&self, host: &Address) -> bool {
        let (config, host) = (self.0.config(), host.clone());
        let known = config.clusters.values().flat_map(|it| it.replicas()).find(|replica| replica.address == host);
        match known.map(|replica| replica.is_local) {
            Some(true) => true,
            // Its name may not have resolved when the configuration was read.
            _ => self.0.host.blocking(move || Ok(config.this_node.is_at(&host))).await.unwrap_or(false),
        }
    }

    fn has_left(&self, cluster: &str, host: &Address) -> bool {
        let config = self.0.config();
        config.clusters.get(cluster).is_some_and(|cluster| cluster.replicas().all(|replica| replica.address != *host))
    }

    fn shared_path(&self, entry: &Entry) -> Option<String> {
        Some(self.0.peek_at_entry(entry).ok()?.shared_relation()?.definition.replica()?.path.clone())
    }

    async fn run(&self, entry: &Entry) -> Result<()> {
        if self.0.catalog.has_run(&entry.id).await? {
            return Ok(());
        }
        match self.0.admit_entry(entry)?.run().await? {
            Response::Done | Response::Rows(_) => Ok(()),
            _ => Err(error!(INCORRECT_QUERY, "An INSERT cannot run ON CLUSTER")),
        }
    }
}
