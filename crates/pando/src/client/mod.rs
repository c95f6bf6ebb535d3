//! `pando client`: runs statements from its flags, from files, from standard input or from a prompt.

mod arguments;
mod meter;
mod prompt;
mod script;
mod session;

use std::io::{IsTerminal, Read};
use std::process::ExitCode;

use pando_types::{Error, ErrorCode, Result};

pub use self::arguments::{Arguments, with_settings_named};
use self::session::Session;

/// As a shell reports a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// The exit status is the last error's code, as far as a byte holds it.
pub async fn run(arguments: Arguments) -> ExitCode {
    match converse(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            session::show(&error);
            match error.code {
                ErrorCode::QUERY_WAS_CANCELLED => INTERRUPTED,
                ErrorCode(code) if code as u8 == 0 => u8::MAX,
                ErrorCode(code) => code as u8,
            }
            .into()
        }
    }
}

async fn converse(mut arguments: Arguments) -> Result<()> {
    arguments.connection.ask_for_password()?;
    let mut scripts: Vec<Vec<u8>> = arguments.query.iter().map(|text| text.as_encoded_bytes().to_vec()).collect();
    for path in &arguments.queries_file {
        scripts.push(std::fs::read(path).map_err(|cause| Error::from(cause).context(path.display()))?);
    }
    if scripts.is_empty() && std::io::stdin().is_terminal() {
        return prompt::run(Session::open(arguments, true).await?).await;
    }
    let mut session = Session::open(arguments, false).await?;
    if scripts.is_empty() {
        std::io::stdin().read_to_end(scripts.push_mut(Vec::new()))?;
        session.has_input = false;
    }
    for statement in scripts.iter().flat_map(|text| script::statements(text)) {
        match session.execute(statement).await {
            Err(error) if session.arguments.ignore_error && error.code != ErrorCode::QUERY_WAS_CANCELLED => {
                session::show(&error);
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
