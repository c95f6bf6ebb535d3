//! The interactive prompt: line editing, history and completion.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use itertools::Itertools;
use pando_formats::protocol::{Client, Server};
use pando_types::{Result, Settings, Value, error};
use parking_lot::Mutex;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Editor, Helper, Highlighter, Hinter};

use super::script;
use super::session::{Session, show};
use crate::terminal::harmless;

const HISTORY_ENTRIES: usize = 10_000;
const LEAVING: [&str; 4] = ["exit", "quit", "logout", "\\q"];
/// As in psql and mysql.
const SHORTHANDS: [(&str, &str); 2] = [("\\l", "SHOW DATABASES"), ("\\d", "SHOW TABLES")];
const KEYWORDS: &str = "ALTER ARRAY ATTACH BETWEEN CASE CLUSTER COLUMN CREATE DATABASE DATABASES DEFAULT DELETE DESCRIBE \
    DETACH DISTINCT DROP ENGINE EXCHANGE EXISTS EXPLAIN FINAL FORMAT FROM GLOBAL GROUP HAVING INDEX INNER INSERT INTERVAL \
    INTO JOIN KILL LEFT LIKE LIMIT MATERIALIZED MODIFY OFFSET OPTIMIZE ORDER PARTITION PREWHERE PRIMARY RENAME REPLACE \
    RIGHT SELECT SETTINGS SHOW SYSTEM TABLE TABLES TOTALS TRUNCATE UNION UPDATE USING VALUES VIEW WHERE WINDOW WITH";
/// The system tables whose column `name` has words to complete.
const NAMES: &str =
    "columns data_type_families databases formats functions settings table_engines table_functions tables";

#[derive(Clone, Default, Helper, Highlighter, Hinter)]
struct Sql {
    names: Arc<Mutex<BTreeSet<String>>>,
}

pub async fn run(mut session: Session) -> Result<()> {
    let failed = |cause: ReadlineError| error!(SYSTEM_ERROR, "Cannot use the terminal: {cause}");
    let config = Config::builder().completion_type(CompletionType::List).history_ignore_space(true);
    let config = config.max_history_size(HISTORY_ENTRIES).map_err(failed)?.build();
    let (mut editor, sql) = (Editor::<Sql, FileHistory>::with_config(config).map_err(failed)?, Sql::default());
    editor.set_helper(Some(sql.clone()));
    let default_history = || Some(std::env::home_dir()?.join(".pando_history"));
    let mut history = session.arguments.history_file.clone().or_else(default_history);
    // There is none at first.
    history.iter().for_each(|file| drop(editor.load_history(file)));

    let Server { name, version, display_name, .. } = session.client().await?.server.clone();
    let advice = "End a statement with ; or \\G. Ctrl-C cancels, and Ctrl-D leaves.";
    println!("Connected to {} {}. {advice}\n", harmless(&name), version.iter().join("."));
    sql.learn_names(&session).await;
    loop {
        let text = match editor.readline(&format!("{} :) ", harmless(&display_name))) {
            Ok(text) if LEAVING.contains(&command_of(&text).as_str()) => return Ok(()),
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(failed(cause)),
        };
        if !pando_node::may_hold_password(&text) && editor.add_history_entry(&text).map_err(failed)? {
            let saved = history.as_ref().map_or(Ok(()), |file| editor.append_history(file));
            if let Err(cause) = saved {
                eprintln!("The history is not saved in {}: {cause}", history.take().unwrap_or_default().display());
            }
        }
        let text = expanded(&text).unwrap_or(&text);
        for statement in script::statements(text.as_bytes()) {
            if let Err(error) = session.execute(statement).await {
                show(&error);
                eprintln!();
                break;
            }
        }
        if ["CREATE", "ALTER", "RENAME"].iter().any(|verb| text.to_ascii_uppercase().contains(verb)) {
            sql.learn_names(&session).await;
        }
    }
}

fn command_of(text: &str) -> String {
    text.trim().trim_end_matches(';').to_ascii_lowercase()
}

fn expanded(text: &str) -> Option<&'static str> {
    SHORTHANDS.iter().find(|(short, _)| *short == command_of(text)).map(|(_, statement)| *statement)
}

impl Sql {
    /// Asks in the background, on a connection of its own. If that fails, there is less to complete.
    async fn learn_names(&self, session: &Session) {
        let ask = async |client: Client| {
            let sql =
                NAMES.split(' ').map(|table| format!("SELECT DISTINCT name FROM system.{table}")).join(" UNION ALL ");
            let (_, batches) = client.query(&sql, &Settings::default()).await?;
            batches.map_ok(|batch| Value::all_of(batch.column(0))).try_concat().await
        };
        let (Ok(client), names) = (session.connect().await, self.names.clone()) else { return };
        tokio::spawn(async move {
            if let Ok(found) = ask(client).await {
                let words = found.iter().filter_map(Value::as_str).filter(|name| name.chars().all(is_in_word));
                *names.lock() = words.map(str::to_owned).collect();
            }
        });
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl Completer for Sql {
    type Candidate = String;

    /// Keywords take the case that was typed. A name in another case is offered only if nothing else is.
    fn complete(&self, line: &str, end: usize, _: &rustyline::Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..end].trim_end_matches(is_in_word).len();
        let (typed, names) = (&line[start..end], self.names.lock());
        let keywords = if typed.contains(char::is_uppercase) { KEYWORDS.into() } else { KEYWORDS.to_lowercase() };
        let begins = |word: &&str| word.get(..typed.len()).is_some_and(|own| own.eq_ignore_ascii_case(typed));
        let words = keywords.split(' ').chain(names.iter().map(String::as_str)).filter(|_| !typed.is_empty());
        let (exact, others): (Vec<_>, Vec<_>) =
            words.filter(begins).unique().map(str::to_owned).partition(|word| word.starts_with(typed));
        Ok((start, if exact.is_empty() { others } else { exact }))
    }
}

impl Validator for Sql {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let (text, bytes) = (context.input(), context.input().as_bytes());
        let is_command = LEAVING.contains(&command_of(text).as_str()) || expanded(text).is_some();
        // After a character that SQL lacks no `;` is seen, and the server should get to say so.
        let has_ending =
            [";", "\\G"].iter().any(|end| text.trim_end().ends_with(end)) && !pando_sql::is_unclosed(bytes);
        let is_whole = is_command || has_ending || !script::is_unfinished(bytes);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}
