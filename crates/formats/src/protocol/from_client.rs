//! The packets that a client sends.

use std::io::BufRead;

use pando_types::{Result, fail};

use super::{Block, Link, Login, Method, Packet, REVISION, since};
use crate::binary::{ReadExt, WriteExt};

const HELLO: u64 = 0;
const QUERY: u64 = 1;
const DATA: u64 = 2;
const CANCEL: u64 = 3;
const PING: u64 = 4;

const CLIENT_NAME: &str = "Pando";
/// The query is to be run to its end, and not to a stage that another server would finish.
const STAGE_COMPLETE: u64 = 2;
const IMPORTANT: u64 = 1;
const CUSTOM: u64 = 2;
/// A greeting is read before the sender has logged in, so its strings are kept short.
const MAX_GREETING_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub enum ClientPacket {
    Hello {
        login: Login,
        revision: u64,
    },
    Query(Query),
    /// A block of an `INSERT`, or with a name, of an external table.
    Data(String, Block),
    Cancel,
    Ping,
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub id: String,
    pub text: Vec<u8>,
    pub settings: Vec<QuerySetting>,
    /// Each value is an SQL string literal.
    pub parameters: Vec<(String, Vec<u8>)>,
    pub compressed: bool,
}

#[derive(Clone, Debug)]
pub struct QuerySetting {
    pub name: String,
    pub value: String,
    /// Whether a server that does not know it must refuse the query.
    pub important: bool,
}

impl ClientPacket {
    /// What a client sends once the server has greeted it: an empty quota key, which is not a packet.
    pub(super) fn write_addendum(link: &Link, out: &mut Vec<u8>) {
        out.extend((link.revision >= since::ADDENDUM).then_some(0));
    }
}

impl Packet for ClientPacket {
    fn read(input: &mut dyn BufRead, link: &mut Link) -> Result<Self> {
        if std::mem::take(&mut link.expects_addendum) {
            greeting_string(input)?;
        }
        Ok(match input.varint()? {
            HELLO => {
                let (_name, _major, _minor) = (greeting_string(input)?, input.varint()?, input.varint()?);
                link.revision = input.varint()?.min(REVISION);
                link.expects_addendum = link.revision >= since::ADDENDUM;
                let (database, user, password) =
                    (greeting_string(input)?, greeting_string(input)?, greeting_string(input)?);
                Self::Hello { login: Login { user, password, database }, revision: link.revision }
            }
            QUERY => Self::Query(read_query(input, link)?),
            DATA => Block::read(input, link).map(|(name, block)| Self::Data(name, block))?,
            CANCEL => Self::Cancel,
            PING => Self::Ping,
            other => fail!(UNKNOWN_PACKET_FROM_CLIENT, "The client sent the unknown packet {other}"),
        })
    }

    fn write(&self, link: &Link, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Hello { login, revision } => {
                out.varint(HELLO);
                write_version(*revision, out);
                [&login.database, &login.user, &login.password].into_iter().for_each(|text| out.string(text));
            }
            Self::Query(query) => write_query(query, link.revision, out)?,
            Self::Data(name, block) => {
                out.varint(DATA);
                block.write(name, link, out)?;
            }
            Self::Cancel => out.varint(CANCEL),
            Self::Ping => out.varint(PING),
        }
        Ok(())
    }
}

fn greeting_string(input: &mut dyn BufRead) -> Result<String> {
    match input.length()? {
        length @ ..=MAX_GREETING_BYTES => Ok(String::from_utf8_lossy(&input.exactly(length)?).into_owned()),
        _ => fail!(UNEXPECTED_PACKET_FROM_CLIENT, "The client's greeting is too long"),
    }
}

fn write_version(revision: u64, out: &mut Vec<u8>) {
    out.string(CLIENT_NAME);
    [25, 8, revision].into_iter().for_each(|number| out.varint(number));
}

#[derive(Clone, Copy)]
enum InfoField {
    Text,
    Number,
    Bytes(usize),
    /// A flag, and if it is set, the context of a trace.
    Trace,
}

/// What follows the kind of query in a client's description of itself, none of which changes what the server does.
const CLIENT_INFO: [(u64, InfoField); 18] = {
    use InfoField::*;
    [
        (0, Text), // initial user
        (0, Text), // initial query id
        (0, Text), // initial address
        (since::START_TIME, Bytes(8)),
        (0, Bytes(1)), // interface
        (0, Text),     // user of the operating system
        (0, Text),     // host
        (0, Text),     // client name
        (0, Number),   // major version
        (0, Number),   // minor version
        (0, Number),   // revision
        (since::QUOTA_KEY, Text),
        (since::DISTRIBUTED_DEPTH, Number),
        (since::PATCH, Number),
        (since::TRACING, Trace),
        (since::PARALLEL_REPLICAS, Number),
        (since::PARALLEL_REPLICAS, Number),
        (since::PARALLEL_REPLICAS, Number),
    ]
};

fn read_query(input: &mut dyn BufRead, link: &mut Link) -> Result<Query> {
    let (revision, mut query) = (link.revision, Query { id: input.string()?, ..Query::default() });
    if revision >= since::CLIENT_INFO && input.byte()? != 0 {
        for (_, field) in CLIENT_INFO.into_iter().filter(|(since, _)| revision >= *since) {
            match field {
                InfoField::Text => drop(input.binary()?),
                InfoField::Number => drop(input.varint()?),
                InfoField::Bytes(length) => drop(input.exactly(length)?),
                InfoField::Trace if input.byte()? != 0 => drop((input.array::<24>()?, input.binary()?, input.byte()?)),
                InfoField::Trace => {}
            }
        }
    }
    while let Some(name) = next_name(input)? {
        let (important, value) = match revision >= since::SETTINGS_AS_STRINGS {
            true => (input.varint()? & IMPORTANT != 0, input.string()?),
            false => (true, old_setting_value(input, &name)?),
        };
        query.settings.push(QuerySetting { name, value, important });
    }
    if revision >= since::INTERSERVER_SECRET {
        input.binary()?;
    }
    if input.varint()? != STAGE_COMPLETE {
        fail!(NOT_IMPLEMENTED, "Pando cannot serve as a shard of a ClickHouse server: it runs only whole queries");
    }
    // The text may hold an insert's rows, so max_query_size is checked when it is parsed.
    let (compressed, length) = (input.varint()? != 0, input.length()?);
    if length > link.limits.block_bytes {
        return Err(link.limits.block_is_too_large());
    }
    (query.compressed, query.text) = (compressed, input.exactly(length)?);
    link.compression = query.compressed.then_some(Method::Lz4);
    while revision >= since::PARAMETERS
        && let Some(name) = next_name(input)?
    {
        input.varint()?;
        query.parameters.push((name, input.binary()?));
    }
    Ok(query)
}

fn next_name(input: &mut dyn BufRead) -> Result<Option<String>> {
    Ok(Some(input.string()?).filter(|name| !name.is_empty()))
}

/// Old clients send each value in a form that depends on the setting: floats, enums and characters as text, the rest as
/// numbers.
fn old_setting_value(input: &mut dyn BufRead, name: &str) -> Result<String> {
    const TEXT_ENDINGS: [&str; 11] = [
        "_mode",
        "_ratio",
        "_delimiter",
        "_method",
        "_level",
        "_format",
        "_strictness",
        "_implementation",
        "_probability",
        "format_schema",
        "load_balancing",
    ];
    Ok(match name {
        "network_zstd_compression_level" | "http_zlib_compression_level" => {
            let zigzag = input.varint()?;
            ((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)).to_string()
        }
        _ if TEXT_ENDINGS.iter().any(|ending| name.ends_with(ending)) => input.string()?,
        _ => input.varint()?.to_string(),
    })
}

fn write_query(query: &Query, revision: u64, out: &mut Vec<u8>) -> Result<()> {
    let zeros = |count, from, out: &mut Vec<u8>| out.extend(std::iter::repeat_n(0, count).filter(|_| revision >= from));
    out.varint(QUERY);
    out.string(&query.id);
    if revision >= since::CLIENT_INFO {
        // An initial query, by TCP.
        out.push(1);
        ["", "", "0.0.0.0:0"].into_iter().for_each(|text| out.string(text));
        zeros(8, since::START_TIME, out);
        out.extend([1, 0, 0]);
        write_version(REVISION, out);
        // Each of the remaining fields is empty in one byte.
        CLIENT_INFO.iter().skip_while(|(from, _)| *from != since::QUOTA_KEY).for_each(|(from, _)| zeros(1, *from, out));
    }
    for QuerySetting { name, value, important } in &query.settings {
        if revision >= since::SETTINGS_AS_STRINGS {
            out.string(name);
            out.varint(u64::from(*important));
            out.string(value);
        } else if *important {
            fail!(NOT_IMPLEMENTED, "The server is too old to be sent the setting {name}");
        }
    }
    out.string("");
    zeros(1, since::INTERSERVER_SECRET, out);
    out.varint(STAGE_COMPLETE);
    out.varint(query.compressed.into());
    out.string(&query.text);
    if revision >= since::PARAMETERS {
        for (name, value) in &query.parameters {
            out.string(name);
            out.varint(CUSTOM);
            out.string(value);
        }
        out.string("");
    }
    Ok(())
}
