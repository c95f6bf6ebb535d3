//! Keeps a user to `allow_databases` where a statement reaches data without naming it: through other nodes, which may
//! see another user, through ZooKeeper, or in the text of other users' statements.

use pando_cluster::Cluster;
use pando_sql::{BackupElement, StatementKind, TableName};
use pando_types::{Result, fail};

use crate::Session;
use crate::catalog::SYSTEM_DATABASE;

impl Session {
    /// Fails for a user to whom some databases are closed.
    pub(crate) fn check_unconfined(&self, what: &str) -> Result<()> {
        if self.user.is_confined() {
            fail!(DATABASE_ACCESS_DENIED, "User {} is limited to some databases, and may not {what}", self.user.name);
        }
        Ok(())
    }

    pub(crate) fn may_see_statements_of(&self, user: &str) -> bool {
        !self.user.is_confined() || self.user.name == user
    }

    /// Without a secret, the shards see the cluster entry's user, so this node has to judge for them.
    pub(crate) fn check_access_on(&self, cluster: &Cluster, table: &TableName) -> Result<()> {
        let config = self.node.config();
        for replica in cluster.replicas() {
            let database = table.database.as_ref().or(replica.default_database.as_ref());
            let database = database.unwrap_or(&config.default_database);
            self.check_access(database)?;
            if database == SYSTEM_DATABASE && table.table != "one" && cluster.secret.is_none() {
                self.check_unconfined("read system tables through a cluster that has no <secret>")?;
            }
        }
        Ok(())
    }

    /// Whoever makes a replica at a path gets the rows of the table that is there.
    pub(crate) async fn check_access_at(&self, path: &str) -> Result<()> {
        if let Some(shared) = self.node.shared.as_ref().filter(|_| self.user.is_confined()) {
            shared.mirror.databases_at(path).await?.iter().try_for_each(|database| self.check_access(database))?;
        }
        Ok(())
    }

    /// Each host checks an `ON CLUSTER` statement, but by its own list of users.
    pub(crate) fn check_access_for(&self, statement: &StatementKind, current_database: &str) -> Result<()> {
        use StatementKind as Kind;
        let table = |name: &TableName| self.qualify(name, current_database).map(drop);
        match statement {
            Kind::CreateDatabase(create) => self.check_access(&create.name),
            Kind::DropDatabase { name, .. } => self.check_access(name),
            Kind::RenameDatabase { name, to } => self.check_access(name).and(self.check_access(to)),
            Kind::CreateTable(create) => table(&create.name),
            Kind::DropTables { names, .. } => names.iter().try_for_each(table),
            Kind::Truncate { name, .. }
            | Kind::Detach { name, .. }
            | Kind::Attach { name, .. }
            | Kind::Alter { name, .. } => table(name),
            Kind::Optimize(optimize) => table(&optimize.name),
            Kind::Rename { pairs, .. } => pairs.iter().try_for_each(|(from, to)| table(from).and(table(to))),
            Kind::Exchange(first, second) => table(first).and(table(second)),
            Kind::Backup(backup) | Kind::Restore(backup) => backup.elements.iter().try_for_each(|it| match it {
                BackupElement::Table { name, alias } => alias.iter().chain([name]).try_for_each(table),
                BackupElement::Database { name, alias, .. } => {
                    alias.iter().chain([name]).try_for_each(|database| self.check_access(database))
                }
                BackupElement::All => self.check_unconfined("name ALL"),
            }),
            _ => self.check_unconfined("run this ON CLUSTER"),
        }
    }
}
