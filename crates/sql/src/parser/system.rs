//! `SYSTEM` commands.

use pando_types::{Result, fail};

use super::Parser;
use super::statement::Cluster;
use crate::{Activity, ReplicaScope, StatementKind, SystemCommand, TableName};

impl Parser<'_> {
    pub(super) fn system(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let position = self.position();
        let command = self.system_command(cluster)?;
        let Some(command) = command else {
            let words: Vec<_> = (0..2).map_while(|ahead| self.word(ahead)).collect();
            fail!(NOT_IMPLEMENTED, "This SYSTEM command ({}) is not supported, at {position}", words.join(" "));
        };
        self.on_cluster(cluster)?;
        Ok(StatementKind::System(command))
    }

    fn system_command(&mut self, cluster: &mut Cluster) -> Result<Option<SystemCommand>> {
        Ok(Some(if let Some(on) = self.choose(&[("START", true), ("STOP", false)]) {
            let Some(activity) = self.choose(&Activity::ALL.map(|activity| (activity.words(), activity))) else {
                return Ok(None);
            };
            SystemCommand::Switch { activity, on, table: self.optional_target(cluster)? }
        } else if self.eat("SYNC REPLICA") {
            let table = self.target(cluster)?;
            self.eat_any(&["STRICT", "LIGHTWEIGHT", "PULL"]);
            SystemCommand::SyncReplica(table)
        } else if self.eat("RESTART REPLICAS") {
            SystemCommand::RestartReplica(None)
        } else if self.eat("RESTART REPLICA") {
            SystemCommand::RestartReplica(Some(self.target(cluster)?))
        } else if self.eat("RESTORE REPLICA") {
            SystemCommand::RestoreReplica(self.target(cluster)?)
        } else if self.eat("DROP REPLICA") {
            self.on_cluster(cluster)?;
            SystemCommand::DropReplica { replica: self.string()?, scope: self.replica_scope()? }
        } else if self.eat("FLUSH DISTRIBUTED") {
            SystemCommand::FlushDistributed(self.target(cluster)?)
        } else if self.eat("FLUSH LOGS") {
            self.optional_target(cluster)?;
            SystemCommand::FlushLogs
        } else if self.eat_any(&["RELOAD CONFIG", "RELOAD USERS"]) {
            SystemCommand::ReloadConfig
        } else if self.at("DROP")
            && let Some(cache) = (2..=3).find(|&ahead| self.is(ahead, "CACHE"))
            && let Some(words) = (1..cache).map(|ahead| self.word(ahead)).collect::<Option<Vec<_>>>()
        {
            (0..=cache).for_each(|_| self.advance());
            SystemCommand::DropCache(words.join(" ").to_ascii_uppercase())
        } else {
            return Ok(None);
        }))
    }

    /// `[ON CLUSTER name] table`.
    fn target(&mut self, cluster: &mut Cluster) -> Result<TableName> {
        self.on_cluster(cluster)?;
        self.table_name()
    }

    fn optional_target(&mut self, cluster: &mut Cluster) -> Result<Option<TableName>> {
        self.on_cluster(cluster)?;
        let named = self.at_name() && !self.at_any(&["FORMAT", "SETTINGS"]) || self.at_name_parameter();
        named.then(|| self.table_name()).transpose()
    }

    fn replica_scope(&mut self) -> Result<ReplicaScope> {
        Ok(if self.eat("FROM TABLE") {
            ReplicaScope::Table(self.table_name()?)
        } else if self.eat("FROM DATABASE") {
            ReplicaScope::Database(self.name()?)
        } else if self.eat("FROM ZKPATH") {
            ReplicaScope::Path(self.string()?)
        } else {
            ReplicaScope::Everywhere
        })
    }
}
