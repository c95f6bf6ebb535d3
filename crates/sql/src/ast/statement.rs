//! Statements.

use super::{AlterCommand, CreateTable, Expr, Partition, Query, Setting, TableFunction, TableName, TableSource};

/// A statement, with the clauses that many kinds share.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub kind: StatementKind,
    /// `ON CLUSTER name`, with macros not yet expanded.
    pub cluster: Option<String>,
    /// The format of the result, or of an `INSERT`'s data.
    pub format: Option<String>,
    /// Settings outside any `SELECT`. [`Statement::all_settings`] adds those of the outermost one.
    pub settings: Vec<Setting>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StatementKind {
    Query(Query),
    Explain(Explain),
    Insert(Insert),

    CreateDatabase(CreateDatabase),
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    RenameDatabase {
        name: String,
        to: String,
    },

    CreateTable(Box<CreateTable>),
    /// `DROP TABLE` or `DROP VIEW`.
    DropTables {
        names: Vec<TableName>,
        if_exists: bool,
        temporary: bool,
        /// `DROP VIEW` takes no table.
        only_views: bool,
    },
    Truncate {
        name: TableName,
        if_exists: bool,
    },
    Detach {
        name: TableName,
        if_exists: bool,
        permanently: bool,
    },
    Attach {
        name: TableName,
        if_not_exists: bool,
    },
    Rename {
        pairs: Vec<(TableName, TableName)>,
        if_exists: bool,
    },
    Exchange(TableName, TableName),
    /// Also `DELETE FROM`, `UPDATE`, `CREATE INDEX` and `DROP INDEX`.
    Alter {
        name: TableName,
        commands: Vec<AlterCommand>,
    },
    Optimize(Optimize),
    Check {
        name: TableName,
        partition: Option<Partition>,
    },
    Kill {
        target: KillTarget,
        condition: Expr,
    },
    System(SystemCommand),
    Backup(Backup),
    Restore(Backup),

    Show(Show),
    ShowCreateTable(TableName),
    ShowCreateDatabase(String),
    Describe(TableSource),
    ExistsTable(TableName),
    ExistsDatabase(String),
    Use(String),
    Set(Vec<Setting>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Explain {
    pub kind: ExplainKind,
    /// `EXPLAIN indexes = 1 …`.
    pub options: Vec<Setting>,
    pub query: Query,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExplainKind {
    Plan,
    Pipeline,
    Syntax,
    Analyze,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub target: InsertTarget,
    /// Empty when the statement lists none.
    pub columns: Vec<String>,
    pub source: InsertSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum InsertTarget {
    Table(TableName),
    Function(TableFunction),
}

#[derive(Clone, Debug, PartialEq)]
pub enum InsertSource {
    Query(Query),
    /// Rows in [`Statement::format`] (`Values` after `VALUES`). They begin at this byte offset of the parsed text,
    /// which may be its end, and are never lexed.
    Data {
        offset: usize,
    },
    /// Rows as for `Data`, which the query reads as `input(structure)`.
    Input {
        query: Query,
        offset: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateDatabase {
    pub name: String,
    pub if_not_exists: bool,
    pub engine: Option<TableFunction>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Optimize {
    pub name: TableName,
    pub partition: Option<Partition>,
    pub is_final: bool,
    /// `DEDUPLICATE [BY columns]`; an empty list stands for every column.
    pub deduplicate: Option<Vec<Expr>>,
    pub cleanup: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub elements: Vec<BackupElement>,
    /// The argument of `File`.
    pub path: String,
}

/// An `alias` is the name that the copy gets.
#[derive(Clone, Debug, PartialEq)]
pub enum BackupElement {
    Table { name: TableName, alias: Option<TableName> },
    Database { name: String, alias: Option<String>, except: Vec<TableName> },
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KillTarget {
    Query,
    Mutation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SystemCommand {
    /// `START` or `STOP`, for one table or all.
    Switch {
        activity: Activity,
        on: bool,
        table: Option<TableName>,
    },
    SyncReplica(TableName),
    /// `RESTART REPLICA t`, or `RESTART REPLICAS`.
    RestartReplica(Option<TableName>),
    RestoreReplica(TableName),
    DropReplica {
        replica: String,
        scope: ReplicaScope,
    },
    FlushDistributed(TableName),
    FlushLogs,
    ReloadConfig,
    /// `DROP … CACHE`, with the words between.
    DropCache(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    Merges,
    TtlMerges,
    Fetches,
    ReplicatedSends,
    ReplicationQueues,
    DistributedSends,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReplicaScope {
    Everywhere,
    Table(TableName),
    Database(String),
    Path(String),
}

/// `SHOW things [[NOT] LIKE pattern] [WHERE …] [LIMIT n]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Show {
    pub subject: ShowSubject,
    /// `LIKE` becomes a condition on the column `name`.
    pub condition: Option<Expr>,
    pub limit: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ShowSubject {
    Databases,
    Tables { database: Option<String> },
    Columns(TableName),
    Clusters,
    Settings { changed: bool },
    Processes,
}

impl From<StatementKind> for Statement {
    fn from(kind: StatementKind) -> Self {
        Self { kind, cluster: None, format: None, settings: Vec::new() }
    }
}

impl StatementKind {
    /// What ClickHouse's `query_kind` calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Query(_) => "Select",
            Self::Explain(_) => "Explain",
            Self::Insert(_) => "Insert",
            Self::CreateDatabase(_) | Self::CreateTable(_) | Self::Attach { .. } => "Create",
            Self::DropDatabase { .. } | Self::DropTables { .. } | Self::Truncate { .. } | Self::Detach { .. } => "Drop",
            Self::RenameDatabase { .. } | Self::Rename { .. } | Self::Exchange(..) => "Rename",
            Self::Alter { .. } => "Alter",
            Self::Optimize(_) => "Optimize",
            Self::Check { .. } => "Check",
            Self::Kill { .. } => "KillQuery",
            Self::System(_) => "System",
            Self::Backup(_) => "Backup",
            Self::Restore(_) => "Restore",
            Self::Show(_) | Self::ShowCreateTable(_) | Self::ShowCreateDatabase(_) => "Show",
            Self::Describe(_) => "Describe",
            Self::ExistsTable(_) | Self::ExistsDatabase(_) => "Exists",
            Self::Use(_) => "Use",
            Self::Set(_) => "Set",
        }
    }
}

impl Statement {
    /// The query whose rows the statement returns, explains or stores.
    pub fn query(&self) -> Option<&Query> {
        match &self.kind {
            StatementKind::Query(query)
            | StatementKind::Explain(Explain { query, .. })
            | StatementKind::Insert(Insert {
                source: InsertSource::Query(query) | InsertSource::Input { query, .. },
                ..
            }) => Some(query),
            _ => None,
        }
    }

    /// Where the rows of an `INSERT` begin in the parsed text, if they follow it.
    pub fn data_offset(&self) -> Option<usize> {
        match self.kind {
            StatementKind::Insert(Insert {
                source: InsertSource::Data { offset } | InsertSource::Input { offset, .. },
                ..
            }) => Some(offset),
            _ => None,
        }
    }

    /// Every setting that holds for the whole statement, later ones overriding earlier ones.
    pub fn all_settings(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().chain(self.query().into_iter().flat_map(|query| &query.last_select().settings))
    }
}

impl Activity {
    pub const ALL: [Self; 6] = [
        Self::Merges,
        Self::TtlMerges,
        Self::Fetches,
        Self::ReplicatedSends,
        Self::ReplicationQueues,
        Self::DistributedSends,
    ];

    /// What follows `SYSTEM START` or `SYSTEM STOP`.
    pub fn words(self) -> &'static str {
        match self {
            Self::Merges => "MERGES",
            Self::TtlMerges => "TTL MERGES",
            Self::Fetches => "FETCHES",
            Self::ReplicatedSends => "REPLICATED SENDS",
            Self::ReplicationQueues => "REPLICATION QUEUES",
            Self::DistributedSends => "DISTRIBUTED SENDS",
        }
    }
}
