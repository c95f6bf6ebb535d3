//! The packets that a server sends.

use std::io::BufRead;
use std::time::Duration;

use pando_types::{Error, ErrorCode, Result, fail};

use super::{Block, Link, Packet, since};
use crate::binary::{ReadExt, WriteExt};

const HELLO: u64 = 0;
const DATA: u64 = 1;
const EXCEPTION: u64 = 2;
const PROGRESS: u64 = 3;
const PONG: u64 = 4;
const END_OF_STREAM: u64 = 5;
const PROFILE_INFO: u64 = 6;
const TOTALS: u64 = 7;
const EXTREMES: u64 = 8;
const LOG: u64 = 10;
const TABLE_COLUMNS: u64 = 11;
const PROFILE_EVENTS: u64 = 14;

const EXCEPTION_CLASS: &str = "DB::Exception";

#[derive(Clone, Debug)]
pub enum ServerPacket {
    Hello {
        name: String,
        version: [u64; 3],
        revision: u64,
        zone: String,
        display_name: String,
    },
    Data(Block),
    Totals(Block),
    Extremes(Block),
    Log(Block),
    ProfileEvents(Block),
    Exception(Error),
    Progress(Progress),
    /// The size of the result.
    ProfileInfo {
        rows: u64,
        blocks: u64,
        bytes: u64,
        rows_before_limit: Option<u64>,
    },
    /// The columns of an `INSERT` with their defaults, as text.
    TableColumns(String),
    Pong,
    EndOfStream,
}

/// What has been done since the last such packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub read_rows: u64,
    pub read_bytes: u64,
    pub total_rows: u64,
    pub written_rows: u64,
    pub written_bytes: u64,
    pub elapsed: Duration,
}

impl Progress {
    /// Combines each count with the other's.
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            read_rows: combine(self.read_rows, other.read_rows),
            read_bytes: combine(self.read_bytes, other.read_bytes),
            total_rows: combine(self.total_rows, other.total_rows),
            written_rows: combine(self.written_rows, other.written_rows),
            written_bytes: combine(self.written_bytes, other.written_bytes),
            elapsed: Duration::from_nanos(combine(self.elapsed.as_nanos() as u64, other.elapsed.as_nanos() as u64)),
        }
    }
}

impl Packet for ServerPacket {
    fn read(input: &mut dyn BufRead, link: &mut Link) -> Result<Self> {
        let plain = Link { compression: None, ..*link };
        Ok(match input.varint()? {
            HELLO => {
                let (name, major, minor) = (input.string()?, input.varint()?, input.varint()?);
                link.revision = input.varint()?.min(link.revision);
                let zone = if link.revision >= since::TIME_ZONE { input.string()? } else { String::new() };
                let display_name = if link.revision >= since::DISPLAY_NAME { input.string()? } else { String::new() };
                let patch = if link.revision >= since::PATCH { input.varint()? } else { 0 };
                Self::Hello { name, version: [major, minor, patch], revision: link.revision, zone, display_name }
            }
            DATA => Self::Data(Block::read(input, link)?.1),
            TOTALS => Self::Totals(Block::read(input, link)?.1),
            EXTREMES => Self::Extremes(Block::read(input, link)?.1),
            LOG => Self::Log(Block::read(input, &plain)?.1),
            PROFILE_EVENTS => Self::ProfileEvents(Block::read(input, &plain)?.1),
            EXCEPTION => {
                let (error, mut has_cause) = read_exception(input)?;
                while has_cause {
                    has_cause = read_exception(input)?.1;
                }
                Self::Exception(error)
            }
            PROGRESS => {
                let mut next = |since| if link.revision >= since { input.varint() } else { Ok(0) };
                Self::Progress(Progress {
                    read_rows: next(0)?,
                    read_bytes: next(0)?,
                    total_rows: next(0)?,
                    written_rows: next(since::WRITTEN_ROWS)?,
                    written_bytes: next(since::WRITTEN_ROWS)?,
                    elapsed: Duration::from_nanos(next(since::ELAPSED_TIME)?),
                })
            }
            PROFILE_INFO => {
                let (rows, blocks, bytes) = (input.varint()?, input.varint()?, input.varint()?);
                let (is_limited, before_limit, _is_worked_out) = (input.byte()? != 0, input.varint()?, input.byte()?);
                Self::ProfileInfo { rows, blocks, bytes, rows_before_limit: is_limited.then_some(before_limit) }
            }
            TABLE_COLUMNS => Self::TableColumns(input.string().and_then(|_table| input.string())?),
            PONG => Self::Pong,
            END_OF_STREAM => Self::EndOfStream,
            other => fail!(
                UNKNOWN_PACKET_FROM_SERVER,
                "The server sent the unknown packet {other}. Is this its native port?"
            ),
        })
    }

    fn write(&self, link: &Link, out: &mut Vec<u8>) -> Result<()> {
        let plain = &Link { compression: None, ..*link };
        let numbers = |numbers: &[u64], since, out: &mut Vec<u8>| {
            numbers.iter().filter(|_| link.revision >= since).for_each(|&number| out.varint(number));
        };
        let mut write_block = |kind, block: &Block, link| {
            out.varint(kind);
            block.write("", link, out)
        };
        match self {
            Self::Data(block) => write_block(DATA, block, link)?,
            Self::Totals(block) => write_block(TOTALS, block, link)?,
            Self::Extremes(block) => write_block(EXTREMES, block, link)?,
            Self::Log(block) => write_block(LOG, block, plain)?,
            Self::ProfileEvents(block) => write_block(PROFILE_EVENTS, block, plain)?,
            Self::Hello { name, version: [major, minor, patch], revision, zone, display_name } => {
                out.varint(HELLO);
                out.string(name);
                numbers(&[*major, *minor, *revision], 0, out);
                let texts = [(since::TIME_ZONE, zone), (since::DISPLAY_NAME, display_name)];
                texts.into_iter().filter(|(since, _)| link.revision >= *since).for_each(|(_, text)| out.string(text));
                numbers(&[*patch], since::PATCH, out);
            }
            Self::Exception(error) => {
                out.varint(EXCEPTION);
                out.extend(error.code.0.to_le_bytes());
                [EXCEPTION_CLASS, &format!("{EXCEPTION_CLASS}: {}", error.message), ""]
                    .into_iter()
                    .for_each(|text| out.string(text));
                out.push(0);
            }
            Self::Progress(done) => {
                numbers(&[PROGRESS, done.read_rows, done.read_bytes, done.total_rows], 0, out);
                numbers(&[done.written_rows, done.written_bytes], since::WRITTEN_ROWS, out);
                numbers(&[done.elapsed.as_nanos() as u64], since::ELAPSED_TIME, out);
            }
            Self::ProfileInfo { rows, blocks, bytes, rows_before_limit } => {
                numbers(&[PROFILE_INFO, *rows, *blocks, *bytes], 0, out);
                // Unless it is told last that the count has been worked out, an old client tries, and crashes.
                numbers(&[rows_before_limit.is_some().into(), rows_before_limit.unwrap_or(0), 1], 0, out)
            }
            Self::TableColumns(description) => {
                out.varint(TABLE_COLUMNS);
                out.string("");
                out.string(description);
            }
            Self::Pong => out.varint(PONG),
            Self::EndOfStream => out.varint(END_OF_STREAM),
        }
        Ok(())
    }
}

/// An error, and whether its cause follows.
fn read_exception(input: &mut dyn BufRead) -> Result<(Error, bool)> {
    let code = ErrorCode(i32::from_le_bytes(input.array()?));
    let (_class, message, _stack) = (input.binary()?, input.binary()?, input.binary()?);
    let message = String::from_utf8_lossy(&message);
    Ok((Error::new(code, message.trim_start_matches(EXCEPTION_CLASS).trim_start_matches(": ")), input.byte()? != 0))
}
