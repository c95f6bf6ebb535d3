//! Runs one statement at a time on a server, and prints what comes back.

use std::io::{IsTerminal, Write};

use futures::FutureExt;
use pando_formats::protocol::{self, Block, Client, ClientPacket, Progress, Query, QuerySetting, ServerPacket};
use pando_formats::{Encoder, Epilogue, Format, Options};
use pando_sql::{Parameters, Quoted, Setting, Statement, StatementKind, parse_statement_with};
use pando_types::{DataType, Error, ErrorCode, Field, Result, Settings, TimeZone, Value, error, fail};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Arguments;
use super::meter::Meter;
use crate::terminal::harmless;

/// An insert's input is sent in pieces of at most this size.
const PIECE_BYTES: usize = 1 << 20;

pub struct Session {
    pub arguments: Arguments,
    /// Whether standard input is still there for an insert to take.
    pub has_input: bool,
    is_interactive: bool,
    /// `None` once it has been lost.
    client: Option<Client>,
    /// From the flags and from `SET`. They go with each statement, so that they outlive a connection.
    settings: Settings,
    parameters: Parameters,
}

/// One statement on its way.
struct Exchange<'a> {
    client: &'a mut Client,
    interrupts: Signal,
    is_cancelled: bool,
    /// Whether the server has said its last word, so that the connection can be used again.
    has_ended: bool,
    meter: Meter,
}

impl Session {
    pub async fn open(arguments: Arguments, is_interactive: bool) -> Result<Self> {
        let (mut settings, mut parameters) = (Settings::default(), Parameters::new());
        if arguments.use_client_time_zone == Some(true) {
            settings.set("session_timezone", pando_cluster::machine_zone().name());
        }
        for (name, value) in &arguments.setting {
            match name.strip_prefix("param_") {
                Some(name) => drop(parameters.insert(name.to_owned(), value.clone())),
                None => settings.set(name, value),
            }
        }
        let has_input = !std::io::stdin().is_terminal();
        let mut session = Self { arguments, has_input, is_interactive, client: None, settings, parameters };
        session.client().await?;
        Ok(session)
    }

    pub async fn connect(&self) -> Result<Client> {
        self.arguments.connection.open_in(self.arguments.database.clone().unwrap_or_default()).await
    }

    /// The connection, made anew if the server has closed it since the last statement.
    pub async fn client(&mut self) -> Result<&mut Client> {
        if self.client.take_if(|client| client.receive().now_or_never().is_some()).is_some() {
            eprintln!("The connection was lost, with any temporary tables. Connecting again.");
        }
        let client = match self.client.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        Ok(self.client.insert(client))
    }

    pub async fn execute(&mut self, text: &[u8]) -> Result<()> {
        let text = text.trim_ascii_start();
        let (text, is_vertical) = match text.trim_ascii_end().strip_suffix(b"\\G") {
            Some(text) if self.is_interactive => (text, true),
            _ => (text, self.arguments.vertical),
        };
        if self.arguments.echo {
            print(&[text.trim_ascii_end(), b"\n"].concat())?;
        }
        // What cannot be parsed here is still sent, for the server to judge.
        let statement = parse_statement_with(text, &self.parameters).ok();
        let (text, inline) = text.split_at(statement.as_ref().and_then(Statement::data_offset).unwrap_or(text.len()));
        let input = match statement.as_ref().and_then(Statement::data_offset) {
            Some(_) => Some(self.input(inline).await?),
            None => None,
        };
        let format = self.format(statement.as_ref().filter(|_| input.is_none()), is_vertical)?;
        let (options, query) = (self.options(statement.as_ref()).await?, self.query(text));
        let meter = Meter::new(self.arguments.progress.unwrap_or(self.is_interactive));
        let interrupts = signal(SignalKind::interrupt())?;
        let client = self.client().await?;
        let mut exchange = Exchange { client, interrupts, is_cancelled: false, has_ended: false, meter };
        let outcome = exchange.run(query, input, format, &options).await;
        let Exchange { has_ended, mut meter, .. } = exchange;
        meter.clear();
        self.client.take_if(|_| !has_ended);
        let rows = outcome?;
        if self.is_interactive {
            print(format!("{}{}\n\n", if rows > Some(0) { "\n" } else { "" }, meter.summary(rows)).as_bytes())?;
        } else if self.arguments.time {
            eprintln!("{:.3}", meter.elapsed().as_secs_f64());
        }
        match statement.map(|statement| statement.kind) {
            Some(StatementKind::Use(database)) => self.arguments.database = Some(database),
            Some(StatementKind::Set(changes)) => apply(&changes, &mut self.settings),
            _ => {}
        }
        Ok(())
    }

    async fn input<'a>(&mut self, inline: &'a [u8]) -> Result<Box<dyn AsyncRead + Unpin + 'a>> {
        if self.client().await?.server.name != protocol::SERVER_NAME {
            fail!(NOT_IMPLEMENTED, "This client can send rows only to a Pando server");
        }
        if !inline.trim_ascii().is_empty() {
            return Ok(Box::new(inline));
        }
        if !std::mem::take(&mut self.has_input) {
            fail!(NO_DATA_TO_INSERT, "The INSERT has no rows. Write them after it, or pipe them into --query");
        }
        Ok(Box::new(tokio::io::stdin()))
    }

    fn format(&self, statement: Option<&Statement>, is_vertical: bool) -> Result<Format> {
        let asked = statement.and_then(|statement| statement.format.as_deref()).or(is_vertical.then_some("Vertical"));
        let default = if std::io::stdout().is_terminal() { "PrettyCompact" } else { "TabSeparated" };
        asked.or(self.arguments.format.as_deref()).unwrap_or(default).parse()
    }

    async fn options(&mut self, statement: Option<&Statement>) -> Result<Options> {
        let mut settings = self.settings.clone();
        apply(statement.into_iter().flat_map(Statement::all_settings), &mut settings);
        let zone: TimeZone = match settings.text("session_timezone").filter(|zone| !zone.is_empty()) {
            Some(zone) => zone.parse(),
            None => self.client().await?.server.zone.parse(),
        }?;
        Options::new(&settings, zone)
    }

    fn query(&self, text: &[u8]) -> Query {
        let setting =
            |(name, value): (&str, &str)| QuerySetting { name: name.into(), value: value.into(), important: true };
        let parameter = |(name, value): (&String, &String)| (name.clone(), Quoted(value).to_string().into());
        Query {
            id: self.arguments.query_id.clone().unwrap_or_default(),
            text: text.to_vec(),
            settings: self.settings.changed().map(setting).collect(),
            parameters: self.parameters.iter().map(parameter).collect(),
            ..Query::default()
        }
    }
}

fn apply<'a>(changes: impl IntoIterator<Item = &'a Setting>, settings: &mut Settings) {
    for Setting { name, value } in changes {
        match value {
            Some(value) => settings.set(name, value),
            None => settings.reset(name),
        }
    }
}

impl Exchange<'_> {
    /// Gives the number of rows, if the statement has a result.
    async fn run(
        &mut self,
        query: Query,
        mut input: Option<impl AsyncRead + Unpin>,
        format: Format,
        options: &Options,
    ) -> Result<Option<u64>> {
        self.client.begin(query).await?;
        let (mut encoder, mut epilogue, mut rows, mut out) = (None, Epilogue::default(), 0, Vec::new());
        loop {
            match self.next_packet().await? {
                ServerPacket::Data(_) if let Some(input) = input.take() => self.send_input(input).await?,
                ServerPacket::Data(block) if !block.is_end() && !self.is_cancelled => {
                    let encoder = match &mut encoder {
                        Some(encoder) => encoder,
                        None => encoder.insert(Encoder::new(format, &block.fields, options)?),
                    };
                    rows += block.rows() as u64;
                    encoder.write(&block.into_batch()?, &mut out)?;
                    self.print(&mut out)?;
                }
                ServerPacket::Totals(block) => epilogue.totals = Some(block.into_batch()?),
                ServerPacket::Extremes(block) => epilogue.extremes = Some(block.into_batch()?),
                ServerPacket::ProfileInfo { rows_before_limit, .. } => epilogue.rows_before_limit = rows_before_limit,
                ServerPacket::EndOfStream => break,
                _ => {}
            }
        }
        // The server ends a statement that it has cancelled as it ends any other.
        if self.is_cancelled {
            fail!(QUERY_WAS_CANCELLED, "Cancelled. A statement that changes something may have got that far");
        }
        let Some(encoder) = encoder else { return Ok(None) };
        let Progress { read_rows: rows_read, read_bytes: bytes_read, .. } = self.meter.done;
        encoder.finish(Epilogue { elapsed: self.meter.elapsed(), rows_read, bytes_read, ..epilogue }, &mut out)?;
        self.print(&mut out).map(|()| Some(rows))
    }

    /// The first Ctrl-C asks the server to stop, and the second stops waiting for it.
    async fn next_packet(&mut self) -> Result<ServerPacket> {
        loop {
            tokio::select! {
                biased;
                _ = self.interrupts.recv() => self.cancel().await?,
                packet = self.client.receive() => return self.note(packet),
            }
        }
    }

    async fn cancel(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_cancelled, true) {
            fail!(QUERY_WAS_CANCELLED, "Cancelled by closing the connection");
        }
        self.client.send(&[ClientPacket::Cancel]).await
    }

    fn note(&mut self, packet: Result<ServerPacket>) -> Result<ServerPacket> {
        match &packet {
            Ok(ServerPacket::Progress(progress)) => self.meter.advance(*progress),
            Ok(ServerPacket::Log(lines)) => {
                self.meter.clear();
                let texts = lines.columns.last().map(|texts| Value::all_of(texts)).unwrap_or_default();
                texts.iter().filter_map(Value::as_str).for_each(|text| eprintln!("{}", harmless(text)));
            }
            Ok(ServerPacket::EndOfStream) | Err(_) => self.has_ended = true,
            Ok(_) => {}
        }
        packet
    }

    async fn send_input(&mut self, mut input: impl AsyncRead + Unpin) -> Result<()> {
        let fields = vec![Field::new("input", DataType::String)];
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            // The server answers each piece, and may fail the insert while the input has nothing to give.
            let length = tokio::select! {
                biased;
                _ = self.interrupts.recv() => return self.cancel().await,
                packet = self.client.receive() => match self.note(packet) {
                    Ok(_) => continue,
                    Err(error) => return Err(error),
                },
                length = input.read_buf(&mut piece) => length?,
            };
            if length == 0 {
                return self.client.send(&[ClientPacket::Data(String::new(), Block::default())]).await;
            }
            let columns = vec![Value::to_array(&DataType::String, &[Value::Bytes(piece)])?];
            let block = Block { fields: fields.clone(), columns };
            self.client.send(&[ClientPacket::Data(protocol::UNPARSED.to_owned(), block)]).await?;
            self.meter.advance(Progress { written_bytes: length as u64, ..Progress::default() });
        }
    }

    fn print(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if !out.is_empty() && std::io::stdout().is_terminal() {
            self.meter.clear();
        }
        print(&std::mem::take(out))
    }
}

fn print(bytes: &[u8]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let written = match out.is_terminal() {
        true => out.write_all(harmless(&String::from_utf8_lossy(bytes)).as_bytes()),
        false => out.write_all(bytes),
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(nobody_reads()),
        outcome => Ok(outcome?),
    }
}

/// As when the result is piped into `head`. It ends the script, but is not worth a message.
fn nobody_reads() -> Error {
    error!(QUERY_WAS_CANCELLED, "The output was closed")
}

pub fn show(error: &Error) {
    match error.code {
        _ if *error == nobody_reads() => {}
        ErrorCode::QUERY_WAS_CANCELLED => eprintln!("{}", harmless(&error.message)),
        _ => eprintln!("{}", harmless(&error.to_string())),
    }
}
