//! Keeps the passwords in `remote(…)` out of whatever is shown or logged.

use std::sync::LazyLock;

use pando_sql::{AlterCommand, Expr, Insert, InsertSource, InsertTarget, Query, Statement, StatementKind};
use pando_sql::{ExprKind, TableFunction, TableRef, TableSource, VisitMut};
use pando_types::Result;
use regex::Regex;

pub const HIDDEN: &str = "[HIDDEN]";
const FUNCTIONS: [&str; 2] = ["remote", "remotesecure"];

#[derive(Default)]
struct Hider {
    found: bool,
}

impl Hider {
    fn hide_in_call(&mut self, name: &str, arguments: &mut [Expr]) {
        // A call that is wrong in its spelling or its arguments fails, but is logged all the same.
        if !FUNCTIONS.iter().any(|function| name.eq_ignore_ascii_case(function)) {
            return;
        }
        let password = crate::tables::arguments_naming_table(arguments) + 2;
        for (place, argument) in arguments.iter_mut().enumerate().skip(password) {
            if place == password || argument.as_str().is_some() {
                *argument = Expr::string(HIDDEN);
                self.found = true;
            }
        }
    }

    fn function(&mut self, function: &mut TableFunction) -> Result<()> {
        self.hide_in_call(&function.name, &mut function.arguments);
        function.arguments.iter_mut().try_for_each(|argument| self.expr(argument))
    }

    fn source(&mut self, source: &mut TableSource) -> Result<()> {
        match source {
            TableSource::Function(function) => self.function(function),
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
                    self.function(function)?;
                }
                if let InsertSource::Query(query) | InsertSource::Input { query, .. } = source {
                    self.query(query)
                } else {
                    Ok(())
                }
            }
            StatementKind::CreateTable(create) => {
                create.function.iter_mut().try_for_each(|function| self.function(function))?;
                create.query.iter_mut().try_for_each(|query| self.query(query))
            }
            StatementKind::Alter { commands, .. } => commands.iter_mut().try_for_each(|command| match command {
                AlterCommand::ModifyQuery(query) => self.query(query),
                other => other.mutation_exprs().try_for_each(|expr| self.expr(expr)),
            }),
            StatementKind::Kill { condition, .. } => self.expr(condition),
            StatementKind::Show(show) => show.condition.iter_mut().try_for_each(|condition| self.expr(condition)),
            _ => Ok(()),
        }
    }
}

impl VisitMut for Hider {
    /// A table function that is another's argument is parsed as an expression.
    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let ExprKind::Function(call) = &mut expr.kind {
            self.hide_in_call(&call.name, &mut call.arguments);
        }
        expr.walk(self)
    }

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

/// Whether text, which is not always SQL, might hold a password.
pub fn may_hold_password(text: &str) -> bool {
    // A name, perhaps quoted, before a bracket or a comment.
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r#"(?i-u:{})[`"]*\s*(\(|/\*|--|#)"#, FUNCTIONS.join("|"))).expect("the pattern is valid")
    });
    CALL.is_match(text)
}
