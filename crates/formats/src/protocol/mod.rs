//! ClickHouse's native protocol: its packets, in both directions, and a client.
//!
//! A packet has no length, and its fields depend on the lower of the two sides' revisions and on whether the current
//! query asked for compression. A [`Link`] holds those two facts; reading a packet updates it.

mod client;
mod frames;
mod from_client;
mod from_server;

use std::io::BufRead;

use arrow::array::{ArrayRef, RecordBatch};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pando_types::{Error, Field, Result, arrow_schema, batch_of, fail};
use tokio::io::AsyncRead;

use crate::binary::{ReadExt, WriteExt, native_read, native_write};
use crate::{InputBlock, InputColumn, Limits, read_on_thread};

pub use client::{Client, Login, Server};
pub use frames::{FrameReader, Method, write_frames};
pub use from_client::{ClientPacket, Query, QuerySetting};
pub use from_server::{Progress, ServerPacket};

/// The newest revision that this side speaks.
pub const REVISION: u64 = 54460;

/// The name that Pando greets a client with.
pub const SERVER_NAME: &str = "Pando";

/// Pando's one addition to the protocol. An `INSERT`'s blocks under this name hold pieces of its input, as strings, for
/// the server to parse. Unlike parsed rows, those can leave a value to its default, or give it as an expression.
pub const UNPARSED: &str = "pando.unparsed";

/// The revisions from which things appear.
pub mod since {
    pub const CLIENT_INFO: u64 = 54032;
    pub const TIME_ZONE: u64 = 54058;
    pub const QUOTA_KEY: u64 = 54060;
    pub const DISPLAY_NAME: u64 = 54372;
    pub const PATCH: u64 = 54401;
    pub const LOGS: u64 = 54406;
    pub const TABLE_COLUMNS: u64 = 54410;
    pub const WRITTEN_ROWS: u64 = 54420;
    pub const SETTINGS_AS_STRINGS: u64 = 54429;
    pub const INTERSERVER_SECRET: u64 = 54441;
    pub const TRACING: u64 = 54442;
    pub const DISTRIBUTED_DEPTH: u64 = 54448;
    pub const START_TIME: u64 = 54449;
    pub const PARALLEL_REPLICAS: u64 = 54453;
    pub const PROFILE_EVENTS_IN_INSERT: u64 = 54456;
    pub const ADDENDUM: u64 = 54458;
    pub const PARAMETERS: u64 = 54459;
    pub const ELAPSED_TIME: u64 = 54460;
}

const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub revision: u64,
    /// How blocks are written. Any method is read.
    pub compression: Option<Method>,
    pub limits: Limits,
    /// Whether the client's next bytes are the quota key that follows the greetings.
    expects_addendum: bool,
}

impl Default for Link {
    fn default() -> Self {
        Self { revision: REVISION, compression: None, limits: Limits::default(), expects_addendum: false }
    }
}

pub trait Packet: Sized + Send + 'static {
    fn read(input: &mut dyn BufRead, link: &mut Link) -> Result<Self>;

    fn write(&self, link: &Link, out: &mut Vec<u8>) -> Result<()>;

    /// The packets that arrive on a connection, until it closes.
    fn stream(input: impl AsyncRead + Send + 'static, mut link: Link) -> BoxStream<'static, Result<Self>> {
        let bytes = tokio_util::io::ReaderStream::with_capacity(input, READ_BYTES).map_err(Error::from).boxed();
        read_on_thread(bytes, move |mut input, emit| {
            while !input.at_end()? {
                emit(Self::read(&mut input, &mut link)?)?;
            }
            Ok(())
        })
    }
}

/// Columns with their names and types. With no rows it is a header, and with no columns either, it ends some data.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub fields: Vec<Field>,
    /// May be left empty when there are no rows.
    pub columns: Vec<ArrayRef>,
}

impl Block {
    pub fn header(fields: &[Field]) -> Self {
        Self { fields: fields.to_vec(), columns: Vec::new() }
    }

    pub fn of(fields: &[Field], batch: &RecordBatch) -> Self {
        Self { fields: fields.to_vec(), columns: batch.columns().to_vec() }
    }

    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.len())
    }

    pub fn is_end(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn into_batch(self) -> Result<RecordBatch> {
        let rows = self.rows();
        batch_of(arrow_schema(&self.fields), self.columns, rows)
    }

    pub fn into_input(self) -> InputBlock {
        let rows = self.rows();
        let columns = self.fields.into_iter().zip(self.columns).map(|(field, values)| InputColumn {
            field,
            values,
            omitted: None,
        });
        InputBlock { rows, columns: columns.collect() }
    }

    /// Reads a table's name and a block.
    fn read(input: &mut dyn BufRead, link: &Link) -> Result<(String, Self)> {
        let name = input.string()?;
        let block = if link.compression.is_some() {
            let mut frames = FrameReader::new(input, &link.limits);
            let block = native_read::block(&mut frames, link.revision, &link.limits)?;
            if !frames.is_between_frames() {
                fail!(INCORRECT_DATA, "A compressed frame goes on after its block");
            }
            block
        } else {
            native_read::block(input, link.revision, &link.limits)?
        };
        let (fields, columns) = block.columns.into_iter().map(|column| (column.field, column.values)).unzip();
        Ok((name, Self { fields, columns }))
    }

    fn write(&self, name: &str, link: &Link, out: &mut Vec<u8>) -> Result<()> {
        out.string(name);
        let Some(method) = link.compression else {
            return native_write::block(&self.fields, &self.columns, link.revision, out);
        };
        let mut plain = Vec::new();
        native_write::block(&self.fields, &self.columns, link.revision, &mut plain)?;
        write_frames(&plain, method, out)
    }
}
