//! Whole statements, and the small ones' rules.

use pando_types::Result;

use super::Parser;
use crate::{
    Explain, ExplainKind, Expr, Insert, InsertSource, InsertTarget, KillTarget, Optimize, Show, ShowSubject, Statement,
    StatementKind, TableName, TableSource,
};

/// ClickHouse's statements that Pando lacks.
const UNSUPPORTED: &[&str] = &["BEGIN", "COMMIT", "GRANT", "MOVE", "REVOKE", "ROLLBACK", "UNDROP", "WATCH", "SET ROLE"];

/// The kinds of object that ClickHouse has and Pando lacks.
#[rustfmt::skip]
pub(super) const UNSUPPORTED_OBJECTS: &[&str] = &[
    "DICTIONARY", "FUNCTION", "LIVE VIEW", "NAMED COLLECTION", "POLICY", "PROFILE", "QUOTA", "ROLE", "ROW POLICY",
    "SETTINGS PROFILE", "USER", "WINDOW VIEW",
];

/// Where `ON CLUSTER` goes, wherever in the statement it is found.
pub(super) type Cluster = Option<String>;

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        if self.eat("INSERT INTO") {
            return self.insert();
        }
        let mut cluster = None;
        let kind = self.statement_kind(&mut cluster)?;
        self.finish(Statement { cluster, ..kind.into() })
    }

    /// `[SETTINGS …] [FORMAT name] [SETTINGS …]` and the end.
    fn finish(&mut self, mut statement: Statement) -> Result<Statement> {
        statement.settings.extend(self.settings_clause()?);
        self.refuse("", &["INTO OUTFILE"])?;
        statement.format = self.after("FORMAT", Self::name)?;
        statement.settings.extend(self.settings_clause()?);
        self.end()?;
        Ok(statement)
    }

    fn statement_kind(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        if self.at_query() {
            return self.query().map(StatementKind::Query);
        }
        self.refuse("", UNSUPPORTED)?;
        let keyword = self.word(0).unwrap_or_default().to_ascii_uppercase();
        let rule: fn(&mut Self, &mut Cluster) -> Result<StatementKind> = match keyword.as_str() {
            "ALTER" => Self::alter,
            "ATTACH" => Self::attach,
            "BACKUP" => |p, cluster| p.backup("TO", cluster).map(StatementKind::Backup),
            "CHECK" => |p, _| {
                Ok(StatementKind::Check { name: p.behind("TABLE", Self::table_name)?, partition: p.partition()? })
            },
            "CREATE" => Self::create,
            "DELETE" => Self::delete_from,
            "DESC" | "DESCRIBE" => |p, _| p.describe(),
            "DETACH" => Self::detach,
            "DROP" => Self::drop,
            "EXCHANGE" => Self::exchange,
            "EXISTS" => |p, _| p.exists(),
            "EXPLAIN" => |p, _| p.explain(),
            "KILL" => Self::kill,
            "OPTIMIZE" => Self::optimize,
            "RENAME" => Self::rename,
            "REPLACE" => Self::replace_table,
            "RESTORE" => |p, cluster| p.backup("FROM", cluster).map(StatementKind::Restore),
            "SET" => |p, _| p.settings().map(StatementKind::Set),
            "SHOW" => |p, _| p.show(),
            "SYSTEM" => Self::system,
            "TRUNCATE" => Self::truncate,
            "UPDATE" => Self::update,
            "USE" => |p, _| p.name().map(StatementKind::Use),
            _ => return Err(self.expected("a statement")),
        };
        self.advance();
        rule(self, cluster)
    }

    pub(super) fn on_cluster(&mut self, cluster: &mut Cluster) -> Result<()> {
        if let Some(name) = self.after("ON CLUSTER", Self::name_or_string)? {
            *cluster = Some(name);
        }
        Ok(())
    }

    /// `table [ON CLUSTER name]`.
    pub(super) fn table_on_cluster(&mut self, cluster: &mut Cluster) -> Result<TableName> {
        let name = self.table_name()?;
        self.on_cluster(cluster)?;
        Ok(name)
    }

    fn insert(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let target = match self.after("FUNCTION", Self::table_function)? {
            Some(function) => InsertTarget::Function(function),
            None => InsertTarget::Table(self.table_name()?),
        };
        let listed = !self.eat("( * )") && !self.at_query() && self.eat("(");
        let columns = if listed { self.list_until(")", Self::column_name)? } else { Vec::new() };
        self.refuse("INSERT … ", &["FROM INFILE"])?;
        let settings = self.settings_clause()?;
        let statement =
            |source| Statement { settings, ..StatementKind::Insert(Insert { target, columns, source }).into() };
        if self.at_query() {
            let query = self.query()?;
            if query.clone().replace_inputs(&TableName::default()).is_empty() {
                return self.finish(statement(InsertSource::Query(query)));
            }
            let format = Some(self.behind("FORMAT", Self::name)?);
            return Ok(Statement { format, ..statement(InsertSource::Input { query, offset: self.data_offset() }) });
        }
        let format = match self.after("FORMAT", Self::name)? {
            Some(format) => format,
            None if self.eat("VALUES") => "Values".to_owned(),
            None => return Err(self.expected("VALUES, FORMAT or SELECT")),
        };
        Ok(Statement { format: Some(format), ..statement(InsertSource::Data { offset: self.data_offset() }) })
    }

    /// Rows begin after the spaces and the one line end that follow the statement.
    fn data_offset(&self) -> usize {
        let rest = &self.text[self.offset()..];
        let blanks = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let line_end = match &rest[blanks..] {
            [b'\r', b'\n', ..] => 2,
            [b'\n', ..] => 1,
            tail if tail.trim_ascii_end() == b";" => tail.len(),
            _ => 0,
        };
        self.offset() + blanks + line_end
    }

    fn explain(&mut self) -> Result<StatementKind> {
        self.refuse("EXPLAIN ", &["AST", "ESTIMATE", "QUERY TREE"])?;
        let kinds = [
            ("PLAN", ExplainKind::Plan),
            ("PIPELINE", ExplainKind::Pipeline),
            ("SYNTAX", ExplainKind::Syntax),
            ("ANALYZE", ExplainKind::Analyze),
        ];
        let kind = self.choose(&kinds).unwrap_or(ExplainKind::Plan);
        let options = if self.is(1, "=") { self.settings()? } else { Vec::new() };
        Ok(StatementKind::Explain(Explain { kind, options, query: self.query()? }))
    }

    fn drop(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        self.refuse("DROP ", UNSUPPORTED_OBJECTS)?;
        if self.eat("INDEX") {
            return self.drop_index(cluster);
        }
        let kind = if self.eat("DATABASE") {
            StatementKind::DropDatabase { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else {
            let temporary = self.eat("TEMPORARY");
            let only_views = !self.at("TABLE");
            self.table_keyword()?;
            StatementKind::DropTables {
                temporary,
                only_views,
                if_exists: self.eat("IF EXISTS"),
                names: self.list(Self::table_name)?,
            }
        };
        self.on_cluster(cluster)?;
        self.eat_sync();
        Ok(kind)
    }

    fn table_keyword(&mut self) -> Result<()> {
        if self.eat_any(&["TABLE", "VIEW", "MATERIALIZED VIEW"]) { Ok(()) } else { Err(self.expected("TABLE or VIEW")) }
    }

    /// Every statement is done when it returns, so asking for that changes nothing.
    fn eat_sync(&mut self) {
        self.eat_any(&["SYNC", "NO DELAY"]);
    }

    fn truncate(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        self.refuse("TRUNCATE ", &["DATABASE", "ALL TABLES"])?;
        self.eat_any(&["TABLE", "TEMPORARY TABLE"]);
        let kind = StatementKind::Truncate { if_exists: self.eat("IF EXISTS"), name: self.table_on_cluster(cluster)? };
        self.eat_sync();
        Ok(kind)
    }

    fn detach(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        self.refuse("DETACH ", &["DATABASE", "DICTIONARY"])?;
        self.table_keyword()?;
        let (if_exists, name) = (self.eat("IF EXISTS"), self.table_on_cluster(cluster)?);
        let permanently = self.eat("PERMANENTLY");
        self.eat_sync();
        Ok(StatementKind::Detach { name, if_exists, permanently })
    }

    fn attach(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        self.refuse("ATTACH ", &["DATABASE", "DICTIONARY"])?;
        self.table_keyword()?;
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.table_on_cluster(cluster)?);
        self.refuse("ATTACH TABLE with a definition, starting with ", &["(", "UUID", "FROM", "ENGINE"])?;
        Ok(StatementKind::Attach { name, if_not_exists })
    }

    fn rename(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let kind = if self.eat("DATABASE") {
            StatementKind::RenameDatabase { name: self.name()?, to: self.behind("TO", Self::name)? }
        } else {
            self.expect("TABLE")?;
            let if_exists = self.eat("IF EXISTS");
            let pairs = self.list(|p| Ok((p.table_name()?, p.behind("TO", Self::table_name)?)))?;
            StatementKind::Rename { pairs, if_exists }
        };
        self.on_cluster(cluster)?;
        Ok(kind)
    }

    fn exchange(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let first = self.behind("TABLES", Self::table_name)?;
        Ok(StatementKind::Exchange(first, self.behind("AND", |p| p.table_on_cluster(cluster))?))
    }

    fn optimize(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let name = self.behind("TABLE", |p| p.table_on_cluster(cluster))?;
        let partition = self.partition()?;
        let is_final = self.eat_any(&["FINAL", "FORCE"]);
        let columns = |p: &mut Self| Ok(p.after("BY", |p| p.list(Self::expr))?.unwrap_or_default());
        let deduplicate = self.after("DEDUPLICATE", columns)?;
        let is_final = is_final || self.eat("FINAL");
        Ok(StatementKind::Optimize(Optimize { name, partition, is_final, deduplicate, cleanup: self.eat("CLEANUP") }))
    }

    fn kill(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let target = self.choose(&[("QUERY", KillTarget::Query), ("MUTATION", KillTarget::Mutation)]);
        let target = target.ok_or_else(|| self.expected("QUERY or MUTATION"))?;
        self.on_cluster(cluster)?;
        let condition = self.behind("WHERE", Self::expr)?;
        self.refuse("KILL … ", &["TEST"])?;
        self.eat_any(&["SYNC", "ASYNC"]);
        Ok(StatementKind::Kill { target, condition })
    }

    fn describe(&mut self) -> Result<StatementKind> {
        self.eat("TABLE");
        Ok(StatementKind::Describe(match self.at_any(&["SELECT", "WITH"]) {
            true => TableSource::Subquery(Box::new(self.query()?)),
            false => self.table_source()?,
        }))
    }

    fn exists(&mut self) -> Result<StatementKind> {
        self.refuse("EXISTS ", &["DICTIONARY", "VIEW"])?;
        if self.eat("DATABASE") {
            return self.name().map(StatementKind::ExistsDatabase);
        }
        self.eat_any(&["TABLE", "TEMPORARY TABLE"]);
        self.table_name().map(StatementKind::ExistsTable)
    }

    fn show(&mut self) -> Result<StatementKind> {
        self.refuse(
            "SHOW ",
            &["ACCESS", "GRANTS", "POLICIES", "PROFILES", "QUOTAS", "ROLES", "ROW POLICIES", "USERS"],
        )?;
        if self.eat("CREATE DATABASE") {
            return self.name().map(StatementKind::ShowCreateDatabase);
        }
        if self.eat("CREATE") {
            self.eat_any(&["TABLE", "TEMPORARY TABLE", "VIEW"]);
            return self.table_name().map(StatementKind::ShowCreateTable);
        }
        let subject = self.show_subject()?;
        let patterns = [("LIKE", "like"), ("ILIKE", "ilike"), ("NOT LIKE", "notLike"), ("NOT ILIKE", "notILike")];
        let condition = match self.choose(&patterns) {
            Some(function) => Some(Expr::call(function, vec![Expr::identifier("name"), Expr::string(self.string()?)])),
            None => self.after("WHERE", Self::expr)?,
        };
        Ok(StatementKind::Show(Show { subject, condition, limit: self.after("LIMIT", Self::expr)? }))
    }

    fn show_subject(&mut self) -> Result<ShowSubject> {
        let database = |p: &mut Self| p.eat_any(&["FROM", "IN"]).then(|| p.name()).transpose();
        Ok(if self.eat("DATABASES") {
            ShowSubject::Databases
        } else if self.eat("TABLES") {
            ShowSubject::Tables { database: database(self)? }
        } else if self.eat_any(&["COLUMNS FROM", "COLUMNS IN"]) {
            let name = self.table_name()?;
            ShowSubject::Columns(TableName { database: database(self)?.or(name.database), ..name })
        } else if self.eat("CLUSTERS") {
            ShowSubject::Clusters
        } else if let Some(changed) = self.choose(&[("SETTINGS", false), ("CHANGED SETTINGS", true)]) {
            ShowSubject::Settings { changed }
        } else if self.eat("PROCESSLIST") {
            ShowSubject::Processes
        } else {
            return Err(self.expected("CREATE, DATABASES, TABLES, COLUMNS, CLUSTERS, SETTINGS or PROCESSLIST"));
        })
    }
}
