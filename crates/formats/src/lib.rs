//! Bytes to and from Arrow batches: ClickHouse's formats, and the packets of its native protocol.
//!
//! Both directions stream. A [`Decoder`] pulls from a reader and yields blocks of bounded size, and [`decode`] runs one
//! on a thread of its own for async callers. An [`Encoder`] appends each batch to a buffer that the caller drains.
//!
//! Input is never guessed at. What has one sensible reading (a byte order mark, CRLF, a header in another order) loads
//! as a clean file would; anything else fails with the line, the column, and the setting that helps.

mod binary;
mod blocking;
mod columnar;
mod csv_tuples;
mod format;
mod input;
mod limits;
mod options;
mod output;
pub mod protocol;

pub use blocking::{BodyReader, ByteStream, read_ahead, read_on_thread};
pub use format::Format;
pub use input::{Decoder, Evaluate, InputBlock, InputColumn, declared_fields, decode, decode_small};
pub use limits::Limits;
pub use options::{Options, SETTINGS};
pub use output::{Encoder, Epilogue};
