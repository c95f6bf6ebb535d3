//! Statements as SQL. The rows of an `INSERT` are not part of the tree, and are left out.

use std::fmt::{self, Display, Formatter};

use super::expr::bare;
use super::schema::write_create;
use super::{Name, Quoted, clause, commas, names, when};
use crate::{
    Backup, BackupElement, CreateDatabase, Explain, ExplainKind, Insert, InsertSource, InsertTarget, KillTarget,
    Optimize, ReplicaScope, Show, ShowSubject, Statement, StatementKind, SystemCommand, TableSource,
};

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let format = clause(" FORMAT ", self.format.iter().map(|format| Name(format)));
        let settings = clause(" SETTINGS ", &self.settings);
        let StatementKind::Insert(Insert { target, columns, source }) = &self.kind else {
            write_kind(f, &self.kind, &clause(" ON CLUSTER ", self.cluster.iter().map(|name| Name(name))))?;
            return write!(f, "{format}{settings}");
        };
        match target {
            InsertTarget::Table(name) => write!(f, "INSERT INTO {name}"),
            InsertTarget::Function(function) => {
                write!(f, "INSERT INTO FUNCTION {}", TableSource::Function(function.clone()))
            }
        }?;
        if !columns.is_empty() {
            write!(f, " ({})", commas(names(columns)))?;
        }
        match source {
            InsertSource::Query(query) | InsertSource::Input { query, .. } => write!(f, "{settings} {query}{format}"),
            InsertSource::Data { .. } => write!(f, "{settings}{format}"),
        }
    }
}

fn write_kind(f: &mut Formatter<'_>, kind: &StatementKind, on: &dyn Display) -> fmt::Result {
    let existing = |if_exists: &bool| when(*if_exists, "IF EXISTS ");
    let absent = |if_not_exists: &bool| when(*if_not_exists, "IF NOT EXISTS ");
    match kind {
        StatementKind::Query(query) => query.fmt(f),
        StatementKind::Explain(explain) => explain.fmt(f),
        StatementKind::Insert(_) => Statement::from(kind.clone()).fmt(f),
        StatementKind::CreateDatabase(CreateDatabase { name, if_not_exists, engine, comment }) => {
            let (engine, comment) = (clause(" ENGINE = ", engine), clause(" COMMENT ", comment.iter().map(Quoted)));
            write!(f, "CREATE DATABASE {}{}{on}{engine}{comment}", absent(if_not_exists), Name(name))
        }
        StatementKind::DropDatabase { name, if_exists } => {
            write!(f, "DROP DATABASE {}{}{on}", existing(if_exists), Name(name))
        }
        StatementKind::RenameDatabase { name, to } => write!(f, "RENAME DATABASE {} TO {}{on}", Name(name), Name(to)),
        StatementKind::CreateTable(create) => write_create(f, create, on),
        StatementKind::DropTables { names, if_exists, temporary, only_views } => {
            let noun = if *only_views { "VIEW" } else { "TABLE" };
            write!(f, "DROP {}{noun} {}{}{on}", when(*temporary, "TEMPORARY "), existing(if_exists), commas(names))
        }
        StatementKind::Truncate { name, if_exists } => write!(f, "TRUNCATE TABLE {}{name}{on}", existing(if_exists)),
        StatementKind::Detach { name, if_exists, permanently } => {
            write!(f, "DETACH TABLE {}{name}{on}{}", existing(if_exists), when(*permanently, " PERMANENTLY"))
        }
        StatementKind::Attach { name, if_not_exists } => write!(f, "ATTACH TABLE {}{name}{on}", absent(if_not_exists)),
        StatementKind::Rename { pairs, if_exists } => {
            let pairs = commas(pairs.iter().map(|(from, to)| format!("{from} TO {to}")));
            write!(f, "RENAME TABLE {}{pairs}{on}", existing(if_exists))
        }
        StatementKind::Exchange(first, second) => write!(f, "EXCHANGE TABLES {first} AND {second}{on}"),
        StatementKind::Alter { name, commands } => write!(f, "ALTER TABLE {name}{on} {}", commas(commands)),
        StatementKind::Optimize(Optimize { name, partition, is_final, deduplicate, cleanup }) => {
            write!(f, "OPTIMIZE TABLE {name}{on}{}{}", clause(" ", partition), when(*is_final, " FINAL"))?;
            deduplicate.iter().try_for_each(|columns| write!(f, " DEDUPLICATE{}", clause(" BY ", columns)))?;
            f.write_str(when(*cleanup, " CLEANUP"))
        }
        StatementKind::Check { name, partition } => write!(f, "CHECK TABLE {name}{}", clause(" ", partition)),
        StatementKind::Kill { target, condition } => {
            let target = if *target == KillTarget::Query { "QUERY" } else { "MUTATION" };
            write!(f, "KILL {target}{on} WHERE {}", bare(condition))
        }
        StatementKind::System(command) => write!(f, "SYSTEM {command}{on}"),
        StatementKind::Backup(Backup { elements, path }) => {
            write!(f, "BACKUP {}{on} TO File({})", commas(elements), Quoted(path))
        }
        StatementKind::Restore(Backup { elements, path }) => {
            write!(f, "RESTORE {}{on} FROM File({})", commas(elements), Quoted(path))
        }
        StatementKind::Show(show) => show.fmt(f),
        StatementKind::ShowCreateTable(name) => write!(f, "SHOW CREATE TABLE {name}"),
        StatementKind::ShowCreateDatabase(name) => write!(f, "SHOW CREATE DATABASE {}", Name(name)),
        StatementKind::Describe(source) => write!(f, "DESCRIBE TABLE {source}"),
        StatementKind::ExistsTable(name) => write!(f, "EXISTS TABLE {name}"),
        StatementKind::ExistsDatabase(name) => write!(f, "EXISTS DATABASE {}", Name(name)),
        StatementKind::Use(name) => write!(f, "USE {}", Name(name)),
        StatementKind::Set(settings) => write!(f, "SET {}", commas(settings)),
    }
}

impl Display for Explain {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ExplainKind::Plan => "",
            ExplainKind::Pipeline => " PIPELINE",
            ExplainKind::Syntax => " SYNTAX",
            ExplainKind::Analyze => " ANALYZE",
        };
        write!(f, "EXPLAIN{kind}{} {}", clause(" ", &self.options), self.query)
    }
}

impl Display for BackupElement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table { name, alias } => write!(f, "TABLE {name}{}", clause(" AS ", alias)),
            Self::Database { name, alias, except } => {
                let alias = clause(" AS ", alias.iter().map(|name| Name(name)));
                write!(f, "DATABASE {}{alias}{}", Name(name), clause(" EXCEPT TABLES ", except))
            }
            Self::All => f.write_str("ALL"),
        }
    }
}

impl Display for SystemCommand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch { activity, on, table } => {
                write!(f, "{} {}{}", if *on { "START" } else { "STOP" }, activity.words(), clause(" ", table))
            }
            Self::SyncReplica(table) => write!(f, "SYNC REPLICA {table}"),
            Self::RestartReplica(Some(table)) => write!(f, "RESTART REPLICA {table}"),
            Self::RestartReplica(None) => f.write_str("RESTART REPLICAS"),
            Self::RestoreReplica(table) => write!(f, "RESTORE REPLICA {table}"),
            Self::DropReplica { replica, scope } => {
                write!(f, "DROP REPLICA {}", Quoted(replica))?;
                match scope {
                    ReplicaScope::Everywhere => Ok(()),
                    ReplicaScope::Table(table) => write!(f, " FROM TABLE {table}"),
                    ReplicaScope::Database(database) => write!(f, " FROM DATABASE {}", Name(database)),
                    ReplicaScope::Path(path) => write!(f, " FROM ZKPATH {}", Quoted(path)),
                }
            }
            Self::FlushDistributed(table) => write!(f, "FLUSH DISTRIBUTED {table}"),
            Self::FlushLogs => f.write_str("FLUSH LOGS"),
            Self::ReloadConfig => f.write_str("RELOAD CONFIG"),
            Self::DropCache(cache) => write!(f, "DROP {cache} CACHE"),
        }
    }
}

impl Display for Show {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.subject {
            ShowSubject::Databases => f.write_str("SHOW DATABASES"),
            ShowSubject::Tables { database } => {
                write!(f, "SHOW TABLES{}", clause(" FROM ", database.iter().map(|name| Name(name))))
            }
            ShowSubject::Columns(table) => write!(f, "SHOW COLUMNS FROM {table}"),
            ShowSubject::Clusters => f.write_str("SHOW CLUSTERS"),
            ShowSubject::Settings { changed } => write!(f, "SHOW {}SETTINGS", when(*changed, "CHANGED ")),
            ShowSubject::Processes => f.write_str("SHOW PROCESSLIST"),
        }?;
        write!(f, "{}{}", clause(" WHERE ", self.condition.as_ref().map(bare)), clause(" LIMIT ", &self.limit))
    }
}
