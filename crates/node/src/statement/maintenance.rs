//! `SYSTEM` and `KILL`.

use std::sync::Arc;

use pando_replication::Activity as Work;
use pando_sql::{Activity, Expr, ReplicaScope, SystemCommand, TableName, parse_query};
use pando_types::{Result, error, fail};

use crate::Job;
use crate::catalog::{Backing, Relation};
use crate::rows::{Rows, rows, text_rows};
use crate::settings::READONLY;

impl Job {
    /// The table with this name, or without one, every table that the user may use.
    fn tables(&self, name: Option<&TableName>) -> Result<Vec<Arc<Relation>>> {
        match name {
            Some(name) => Ok(vec![self.data_of(name)?]),
            None => Ok(self.session.visible_tables()),
        }
    }

    pub(super) async fn system(&self, command: &SystemCommand) -> Result<()> {
        let table = |name| self.data_of(name);
        match command {
            SystemCommand::Switch { activity, on, table } => self.switch(*activity, *on, table.as_ref()),
            SystemCommand::SyncReplica(name) => table(name)?.replica("SYSTEM SYNC REPLICA")?.synchronize().await,
            SystemCommand::RestoreReplica(name) => table(name)?.replica("SYSTEM RESTORE REPLICA")?.restore().await,
            SystemCommand::RestartReplica(name) => {
                for relation in self.tables(name.as_ref())? {
                    if relation.definition.replica().is_some() {
                        self.uninterrupted(|job| async move { job.reopen(&relation.name).await }).await?;
                    } else if name.is_some() {
                        return Err(relation.cannot("SYSTEM RESTART REPLICA"));
                    }
                }
                Ok(())
            }
            SystemCommand::DropReplica { replica, scope } => self.drop_replica(replica, scope).await,
            SystemCommand::FlushDistributed(name) => match &*table(name)? {
                Relation { backing: Backing::Distributed(distributed), .. } => distributed.outbox.flush().await,
                other => Err(other.cannot("SYSTEM FLUSH DISTRIBUTED")),
            },
            SystemCommand::ReloadConfig => self.node.reload_config().await,
            // The query log is never behind, and there is no cache.
            SystemCommand::FlushLogs | SystemCommand::DropCache(_) => Ok(()),
        }
    }

    fn switch(&self, activity: Activity, on: bool, name: Option<&TableName>) -> Result<()> {
        let work: &[Work] = match activity {
            Activity::Merges => &[Work::Merges],
            Activity::TtlMerges => &[Work::TtlMerges],
            Activity::Fetches => &[Work::Fetches],
            Activity::ReplicationQueues => &[Work::Merges, Work::Fetches],
            Activity::DistributedSends => &[],
            Activity::ReplicatedSends => {
                fail!(NOT_IMPLEMENTED, "SYSTEM STOP and START REPLICATED SENDS are not supported")
            }
        };
        for relation in self.tables(name)? {
            match &relation.backing {
                Backing::Parts(table) => work.iter().for_each(|&work| table.set_running(work, on)),
                Backing::Distributed(table) if activity == Activity::DistributedSends => table.outbox.set_sending(on),
                _ => {}
            }
        }
        Ok(())
    }

    async fn drop_replica(&self, replica: &str, scope: &ReplicaScope) -> Result<()> {
        let mut tables = self.tables(if let ReplicaScope::Table(name) = scope { Some(name) } else { None })?;
        tables.retain(|relation| match (scope, relation.definition.replica()) {
            (_, None) => false,
            (ReplicaScope::Database(database), _) => relation.definition.database() == database,
            (ReplicaScope::Path(path), Some(own)) => own.path == path.trim_end_matches('/'),
            _ => true,
        });
        if tables.is_empty() && *scope != ReplicaScope::Everywhere {
            fail!(BAD_ARGUMENTS, "No replicated table on this server matches; run this where the table has a replica");
        }
        for relation in tables {
            relation.replica("SYSTEM DROP REPLICA")?.drop_replica(replica).await?;
        }
        Ok(())
    }

    /// Four text columns of the rows of a system table that meet a condition.
    async fn look_up(&self, table: &str, columns: &str, condition: &Expr) -> Result<Vec<[String; 4]>> {
        let query = parse_query(format!("SELECT {columns} FROM system.{table} WHERE {condition}"))?;
        text_rows(self.node.engine.select(&query, self.context.clone()).await?.batches).await
    }

    pub(super) async fn kill_queries(&self, condition: &Expr) -> Result<Rows> {
        let mut found = self.look_up("processes", "'waiting', query_id, user, query", condition).await?;
        found.retain(|[_, id, ..]| *id != self.context.query_id);
        if self.context.settings.get(READONLY) > 0 && found.iter().any(|[_, _, user, _]| *user != self.context.user) {
            fail!(READONLY, "In readonly mode, a user can kill only their own queries");
        }
        let mut running = self.node.processes.running();
        running.retain(|process| found.iter().any(|[_, id, user, _]| process.query_id == *id && process.user == *user));
        running.iter().for_each(|process| process.tally.killed.cancel());
        rows!(found, |[status, id, user, query]| {
            "kill_status": "String" = status,
            "query_id": "String" = id,
            "user": "String" = user,
            "query": "String" = query,
        })
    }

    pub(super) async fn kill_mutations(&self, condition: &Expr) -> Result<Rows> {
        let unfinished =
            Expr::call("and", vec![Expr::call("not", vec![Expr::identifier("is_done")]), condition.clone()]);
        let found = self.look_up("mutations", "database, `table`, mutation_id, command", &unfinished).await?;
        for [database, table, id, _] in &found {
            let relation = self.relation(&TableName::new(database, table))?;
            let table = relation.parts("KILL MUTATION")?;
            let mutation = table.mutations().into_iter().find(|mutation| mutation.id == *id);
            table
                .kill_mutation(mutation.ok_or_else(|| error!(ABORTED, "Mutation {id} has ended meanwhile"))?.number)
                .await?;
        }
        rows!(found, |[database, table, id, command]| {
            "kill_status": "String" = "finished",
            "database": "String" = database,
            "table": "String" = table,
            "mutation_id": "String" = id,
            "command": "String" = command,
        })
    }
}
