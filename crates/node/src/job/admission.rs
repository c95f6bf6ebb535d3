//! From a statement's text to a [`Job`]: parsing it, settling its settings and checking that the user may run it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use pando_cluster::ddl::Entry;
use pando_formats::InputBlock;
use pando_query::{QueryContext, Table};
use pando_sql::{Parameters, Setting, Statement, StatementKind, TableKind, parse_statement, parse_statement_within};
use pando_types::{Field, Result, Settings, error, fail};
use uuid::Uuid;

use super::Job;
use crate::insert::Completer;
use crate::processes::{Process, Tally};
use crate::secrets::{hide_passwords, may_hold_password};
use crate::settings::{ALLOW_DDL, MAX_PARSER_DEPTH, MAX_QUERY_SIZE, READONLY, SESSION_TIMEZONE};
use crate::tables::Scope;
use crate::{Node, Session, settings};

/// What comes with a statement's text.
#[derive(Default)]
pub struct Request {
    pub query_id: Option<String>,
    pub database: Option<String>,
    pub settings: Vec<(String, String)>,
    pub parameters: Parameters,
    /// Refuses any statement that writes, as for an HTTP GET.
    pub read_only: bool,
    /// Tables that the client sent along, by name.
    pub tables: Vec<(String, Vec<Field>, Vec<InputBlock>)>,
}

impl Request {
    fn with(settings: &Settings, query_id: String) -> Self {
        let settings = settings.changed().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Self { settings, query_id: Some(query_id), ..Self::default() }
    }
}

/// Who a job comes from.
#[derive(PartialEq)]
enum Origin {
    Client,
    Node,
}

impl Session {
    /// Parses a statement and checks that the user may run it.
    pub fn prepare(&self, text: &[u8], request: Request) -> Result<Job> {
        let statement = parse(text, &request.parameters, &self.settings_with(&request)?)?;
        let text = String::from_utf8_lossy(&text[..statement.data_offset().unwrap_or(text.len())]);
        self.renewed()?.admit(statement, text.trim(), request, Origin::Client)
    }

    /// How many bytes of a request [`Self::prepare`] may need to see.
    pub fn max_query_size(&self, request: &Request) -> Result<usize> {
        Ok(self.settings_with(request)?.limit(MAX_QUERY_SIZE))
    }

    fn settings_with(&self, request: &Request) -> Result<Settings> {
        let sent = request.settings.iter().cloned().map(|(name, value)| Setting { name, value: Some(value) });
        let mut settings = self.state.lock().settings.clone();
        settings::apply(&Vec::from_iter(sent), &mut settings, &self.user.profile)?;
        Ok(settings)
    }

    fn admit(&self, statement: Statement, text: &str, request: Request, origin: Origin) -> Result<Job> {
        if let Some(database) = &request.database {
            self.check_database(database)?;
        }
        let settings = self.settings_with(&request)?;
        let tables = request.tables.into_iter().map(|(name, fields, blocks)| {
            let completer = Completer::of_fields(&self.node.engine, &fields, &Settings::default())?;
            let batches = blocks.iter().map(|block| completer.complete(block)).collect::<Result<_>>();
            let batches = batches.map_err(|error| error.context(format_args!("Table {name}")))?;
            Ok((name, Table::of_batches(&fields, batches)))
        });
        let mut context = self.context(tables.collect::<Result<_>>()?);
        let chosen_query_id = request.query_id.filter(|id| !id.is_empty()).map(|id| context.query_id = id).is_some();
        context.database = request.database.unwrap_or(context.database);

        context.settings = settings;
        settings::apply(&query_settings(&statement), &mut context.settings, &self.user.profile)?;
        if let zone = context.settings.get(SESSION_TIMEZONE)
            && !zone.is_empty()
        {
            context.zone = zone.parse()?;
        }
        check_allowed(&statement, &context.settings, request.read_only)?;

        let hidden = may_hold_password(text).then(|| hide_passwords(&statement)).flatten();
        let process = Process {
            query_id: context.query_id.clone(),
            user: context.user.clone(),
            peer: self.peer,
            database: context.database.clone(),
            text: hidden.map_or_else(|| text.to_owned(), |hidden| hidden.to_string()),
            is_initial: origin == Origin::Client,
            kind: statement.kind.name(),
            settings: context.settings.clone(),
            progress: context.progress.clone(),
            tally: Tally::default(),
        };
        // A node's request is part of a statement that was let in elsewhere, and KILL is the way out of an overload.
        let is_limited = origin == Origin::Client && !matches!(statement.kind, StatementKind::Kill { .. });
        let limit = if is_limited { self.node.config().max_concurrent_queries } else { 0 };
        let ticket = Arc::new(self.node.processes.enter(process, limit)?);
        let (node, statement, parameters) = (self.node.clone(), Arc::new(statement), Arc::new(request.parameters));
        Ok(Job { node, statement, context, chosen_query_id, parameters, session: self.unlocked(), ddl: None, ticket })
    }

    pub(crate) fn context(&self, sent_tables: BTreeMap<String, Table>) -> QueryContext {
        let state = self.state.lock();
        QueryContext {
            catalog: Arc::new(Scope { session: self.unlocked(), sent_tables }),
            query_id: Uuid::new_v4().to_string(),
            user: self.user.name.clone(),
            database: state.database.clone(),
            settings: state.settings.clone(),
            zone: self.node.config().timezone,
            progress: Arc::default(),
            inserted: None,
        }
    }
}

/// Parses no more of the text than a statement may take. An insert's rows do not count.
fn parse(text: &[u8], parameters: &Parameters, settings: &Settings) -> Result<Statement> {
    let limit = settings.limit(MAX_QUERY_SIZE);
    let parsed = parse_statement_within(&text[..text.len().min(limit)], parameters, settings.limit(MAX_PARSER_DEPTH));
    let is_insert = text.trim_ascii_start().get(..6).is_some_and(|word| word.eq_ignore_ascii_case(b"INSERT"));
    match parsed {
        _ if text.len() <= limit => parsed,
        // Where the limit falls right behind the format's name, it may have cut the name or its line short.
        Ok(statement) if statement.data_offset().is_some_and(|offset| offset + 1 < limit) => Ok(statement),
        Err(mut error) if is_insert => {
            error.message += &format!(". Only the first {limit} bytes were read, which is max_query_size");
            Err(error)
        }
        _ => fail!(SYNTAX_ERROR, "The statement is longer than {limit} bytes. Raise max_query_size to send it"),
    }
}

/// The statement's settings. Those of `CREATE TABLE … SETTINGS` may be the query's as well as the table's.
fn query_settings(statement: &Statement) -> Vec<Setting> {
    let mixed = match &statement.kind {
        StatementKind::CreateTable(create) => &create.storage.settings[..],
        _ => &[],
    };
    mixed
        .iter()
        .filter(|setting| settings::is_query_only(&setting.name))
        .chain(statement.all_settings())
        .cloned()
        .collect()
}

fn check_allowed(statement: &Statement, settings: &Settings, read_only_request: bool) -> Result<()> {
    use StatementKind as Kind;
    let readonly = match settings.get(READONLY) {
        0 if read_only_request => 2,
        level => level,
    };
    let (writes, defines) = match &statement.kind {
        Kind::Query(_) | Kind::Explain(_) | Kind::Show(_) | Kind::Describe(_) | Kind::Use(_) | Kind::Set(_) => {
            (false, false)
        }
        Kind::ShowCreateTable(_) | Kind::ShowCreateDatabase(_) | Kind::ExistsTable(_) | Kind::ExistsDatabase(_) => {
            (false, false)
        }
        Kind::Check { .. } => (false, false),
        // Its rights depend on whose query it finds.
        Kind::Kill { target: pando_sql::KillTarget::Query, .. } => (statement.cluster.is_some(), false),
        Kind::CreateTable(create) if create.kind == TableKind::Temporary => (readonly == 1, false),
        Kind::Insert(_) | Kind::System(_) | Kind::Kill { .. } => (true, false),
        _ => (true, true),
    };
    if writes && readonly > 0 {
        let hint = if read_only_request { ". A request that writes must be a POST" } else { "" };
        fail!(READONLY, "Cannot execute query in readonly mode{hint}");
    }
    if defines && !settings.get(ALLOW_DDL) {
        fail!(QUERY_IS_PROHIBITED, "Cannot execute query. DDL queries are prohibited for the user");
    }
    Ok(())
}

impl Node {
    /// Admits a statement that another node has sent, as the user that the headers prove.
    pub(crate) fn admit_job(
        self: &Arc<Self>,
        headers: &HeaderMap,
        peer: Option<IpAddr>,
        settings: &Settings,
        query_id: String,
        text: &str,
    ) -> Result<Job> {
        let session = Session::new(self, self.config().admit(headers, peer)?, peer)?;
        session.admit(parse_statement(text)?, text, Request::with(settings, query_id), Origin::Node)
    }

    /// Admits an entry of the DDL queue, as the user who sent it.
    pub(crate) fn admit_entry(self: &Arc<Self>, entry: &Entry) -> Result<Job> {
        let user = self.config().users.get(&entry.user).cloned();
        let user = user.ok_or_else(|| error!(AUTHENTICATION_FAILED, "There is no user {} on this host", entry.user))?;
        let session = Session::new(self, user, None)?;
        session.state.lock().database.clone_from(&entry.database);
        let job = session.admit(
            parse_statement(&entry.query)?,
            &entry.query,
            Request::with(&entry.settings, entry.query_id.clone()),
            Origin::Node,
        )?;
        Ok(Job { ddl: Some(Arc::new(entry.clone())), ..job })
    }

    /// The same for a job that is only looked at, and so is left out of the query log.
    pub(crate) fn peek_at_entry(self: &Arc<Self>, entry: &Entry) -> Result<Job> {
        let job = self.admit_entry(entry)?;
        job.ticket.leave_out_of_log();
        Ok(job)
    }
}
