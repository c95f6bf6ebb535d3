//! Keeps the passwords in `remote(…)` out of whatever is shown or logged.

use pando_sql::{AlterCommand, Expr, Insert, InsertSource, InsertTarget, Query, Statement, StatementKind};
use pando_sql::{TableFunction, TableRef, TableSource, VisitMut};
use pando_types::Result;

pub const HIDDEN: &str = "[HIDDEN]";

#[derive(Default)]
struct Hider {
    found: bool,
}

impl Hider {
    fn function(&mut self, function: &mut TableFunction) {
        if matches!(function.name.as_str(), "remote" | "remoteSecure") {
            let user = crate::tables::arguments_naming_table(&function.arguments) + 1;
            for password in function.arguments.iter_mut().skip(user + 1).take(1) {
                *password = Expr::string(HIDDEN);
                self.found = true;
            }
        }
    }

    fn source(&mut self, source: &mut TableSource) -> Result<()> {
        match source {
            TableSource::Function(function) => {
                self.function(function);
                function.arguments.iter_mut().try_for_each(|argument| self.expr(argument))
            }
            TableSource::Subquery(query) => self.query(query),
            TableSource::Table(_) => Ok(()),
        }
    }

    fn statement(&mut self, kind: &mut StatementKind) -> Result<()> {
        match kind {
            StatementKind::Query(query) => self.query(query),
            StatementKind::Explain(explain) => self.query(&mut explain.query),
            StatementKind::Describe(source) => self.source(source),
            StatementKind::Insert(Insert { target, source, .. }) => {
                if let InsertTarget::Function(function) = target {
                    self.function(function);
                }
                if let InsertSource::Query(query) | InsertSource::Input { query, .. } = source {
                    self.query(query)
                } else {
                    Ok(())
                }
            }
            StatementKind::CreateTable(create) => {
                create.function.iter_mut().for_each(|function| self.function(function));
                create.query.iter_mut().try_for_each(|query| self.query(query))
            }
            StatementKind::Alter { commands, .. } => commands.iter_mut().try_for_each(|command| match command {
                AlterCommand::ModifyQuery(query) => self.query(query),
                other => other.mutation_exprs().try_for_each(|expr| self.expr(expr)),
            }),
            _ => Ok(()),
        }
    }
}

impl VisitMut for Hider {
    fn table(&mut self, table: &mut TableRef) -> Result<()> {
        self.source(&mut table.source)
    }
}

/// The statement without its passwords, or `None` if it has none.
pub fn hide_passwords(statement: &Statement) -> Option<Statement> {
    let (mut hider, mut hidden) = (Hider::default(), statement.clone());
    hider.statement(&mut hidden.kind).ok()?;
    hider.found.then_some(hidden)
}

pub fn hide_passwords_in(query: &Query) -> Query {
    let mut hidden = query.clone();
    Hider::default().query(&mut hidden).expect("hiding cannot fail");
    hidden
}

/// Whether stored text, which is not always SQL, might hold a password.
pub fn may_hold_password(text: &str) -> bool {
    text.contains("remote(") || text.contains("remoteSecure(")
}
