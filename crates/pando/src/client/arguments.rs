//! The client's flags, which are `clickhouse-client`'s.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};

use crate::connection::Connection;

#[derive(Args)]
#[command(
    disable_help_flag = true,
    after_help = "Any other flag is a setting, as in --max_threads=4, or fills {x:Type}, as in --param_x=1."
)]
pub struct Arguments {
    #[command(flatten)]
    pub connection: Connection,
    /// The database of names that have none.
    #[arg(long, short)]
    pub database: Option<String>,
    /// Statements to run. An INSERT without rows takes them from standard input.
    #[arg(long, short, allow_hyphen_values = true)]
    pub query: Vec<OsString>,
    /// Files of statements to run.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub queries_file: Vec<PathBuf>,
    /// For results. The default is PrettyCompact on a terminal, and TabSeparated elsewhere.
    #[arg(long, short, visible_alias = "output-format")]
    pub format: Option<String>,
    /// The same as --format Vertical.
    #[arg(long, short = 'E')]
    pub vertical: bool,
    /// Prints each statement's seconds to standard error.
    #[arg(long, short)]
    pub time: bool,
    /// Prints each statement before its result.
    #[arg(long)]
    pub echo: bool,
    /// Shows a progress bar, if standard error is a terminal. The prompt does so by default.
    #[arg(long, num_args = 0..=1, default_missing_value = "1", value_parser = BoolishValueParser::new())]
    pub progress: Option<bool>,
    /// Goes on after a statement fails.
    #[arg(long)]
    pub ignore_error: bool,
    /// Names the statements, which also makes a repeated insert recognisable.
    #[arg(long = "query_id", value_name = "ID")]
    pub query_id: Option<String>,
    /// The default is ~/.pando_history.
    #[arg(long = "history_file", value_name = "FILE", env = "CLICKHOUSE_HISTORY_FILE")]
    pub history_file: Option<PathBuf>,
    /// Reads and shows times in this machine's zone instead of the server's.
    #[arg(long = "use_client_time_zone", num_args = 0..=1, default_missing_value = "1", value_parser = BoolishValueParser::new())]
    pub use_client_time_zone: Option<bool>,
    /// A setting, or with the prefix `param_` a parameter.
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, hide = true)]
    pub setting: Vec<(String, String)>,
    /// Accepted: a script may always have several statements.
    #[arg(long, short = 'n', hide = true)]
    multiquery: bool,
    /// Accepted: a statement may always have several lines.
    #[arg(long, short, hide = true)]
    multiline: bool,
    /// Prints this help.
    #[arg(long, action = ArgAction::Help)]
    help: (),
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

/// The command line with each `--name value` that is not one of the client's flags spelled `--setting name=value`.
pub fn with_settings_named(words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_none_or(|command| command != "client") {
        return words;
    }
    let command = Arguments::augment_args(clap::Command::new("client"));
    let is_flag = |name: &str| {
        let mut names = command.get_arguments().flat_map(|flag| flag.get_long_and_visible_aliases()).flatten();
        names.any(|known| known == name)
    };
    let (mut words, mut named) = (words.into_iter().peekable(), Vec::<OsString>::new());
    while let Some(word) = words.next() {
        // A script may begin with a comment.
        let is_query = named.last().is_some_and(|last| last == "-q" || last == "--query");
        let flag = word.to_str().filter(|_| !is_query).and_then(|word| word.strip_prefix("--"));
        let (name, value) = match flag.map(|flag| flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b)))) {
            Some((name, value)) if !name.is_empty() && !is_flag(name) => (name, value.map(OsString::from)),
            _ => {
                named.push(word);
                continue;
            }
        };
        let is_value = |next: &OsString| match next.as_encoded_bytes() {
            [b'-', second, ..] => second.is_ascii_digit(),
            _ => true,
        };
        let mut setting = OsString::from(format!("--setting={}=", name.replace('-', "_")));
        setting.push(value.or_else(|| words.next_if(is_value)).unwrap_or_else(|| "1".into()));
        named.push(setting);
    }
    named
}
