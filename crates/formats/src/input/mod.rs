//! Reads rows in any input format, a block at a time.

mod builder;
mod columnar;
mod delimited;
mod dialect;
mod header;
mod json;
mod json_value;
mod native;
mod pieces;
mod plain;
mod row_binary;
mod store;
mod values;
mod window;

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use futures::stream::BoxStream;
use pando_types::{DataType, Field, Result, Value, fail};

use self::window::Window;
use crate::format::Family;
use crate::{ByteStream, Format, Options, read_on_thread};

/// Computes an SQL expression that stands in `Values`, cast to a type.
pub type Evaluate = Arc<dyn Fn(&str, &DataType) -> Result<Value> + Send + Sync>;

#[derive(Clone, Debug, Default)]
pub struct InputBlock {
    pub rows: usize,
    /// Only those that the input has.
    pub columns: Vec<InputColumn>,
}

#[derive(Clone, Debug)]
pub struct InputColumn {
    /// The table's name for it. Where the format carries types, the type is the sender's, and may need a cast.
    pub field: Field,
    pub values: ArrayRef,
    /// The rows that gave no value. They hold the type's default, and call for the column's.
    pub omitted: Option<BooleanBuffer>,
}

trait ReadBlock {
    /// `None` at the end. A block is never empty.
    fn next_block(&mut self) -> Result<Option<InputBlock>>;
}

/// An iterator of blocks, which ends at the first error.
pub struct Decoder<'a>(Option<Box<dyn ReadBlock + 'a>>);

impl<'a> Decoder<'a> {
    /// `fields` are the columns that the input may fill, in the order that it has if it names none.
    pub fn new(
        format: Format,
        fields: &[Field],
        options: &Options,
        input: impl BufRead + 'a,
        evaluate: Option<Evaluate>,
    ) -> Result<Self> {
        let input = Box::new(input);
        Ok(Self(Some(match format.family {
            Family::Csv | Family::Tsv { .. } => {
                let mut window = Window::new(input, options)?;
                Box::new(pieces::Reader::new(
                    delimited::Parser::new(format, fields, options, &mut window)?,
                    window,
                    options,
                ))
            }
            Family::Values => Box::new(values::Reader::new(fields, options, input, evaluate)?),
            Family::Json { .. } => {
                let mut window = Window::new(input, options)?;
                Box::new(pieces::Reader::new(json::Parser::new(format, fields, options, &mut window)?, window, options))
            }
            Family::Native => Box::new(native::Reader::new(fields, options, input)),
            Family::Arrow { .. } | Family::Parquet => Box::new(columnar::Reader::new(format, fields, options, input)?),
            Family::RowBinary { .. } => Box::new(row_binary::Reader::new(format, fields, options, input)?),
            _ => fail!(UNKNOWN_FORMAT, "Format {format} is only for output"),
        })))
    }
}

impl Iterator for Decoder<'_> {
    type Item = Result<InputBlock>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.0.as_mut()?.next_block().transpose();
        self.0.take_if(|_| !matches!(next, Some(Ok(_))));
        next
    }
}

/// The columns of an input, if its format declares them.
pub fn declared_fields(format: Format, mut input: impl BufRead) -> Result<Option<Vec<Field>>> {
    Ok(match format.family {
        Family::Arrow { .. } | Family::Parquet => Some(columnar::declared_fields(format, Box::new(input))?),
        Family::Native => Some(
            crate::binary::native_read::block(&mut input, 0, &crate::Limits::default())?
                .columns
                .into_iter()
                .map(|column| column.field)
                .collect(),
        ),
        _ => None,
    })
}

/// Decodes a few kilobytes on the spot, which takes less than a trip to another thread. `None` leaves errors, expressions
/// among `VALUES`, and formats that may be compressed to [`decode`].
pub fn decode_small(format: Format, fields: &[Field], options: &Options, bytes: &[u8]) -> Option<Vec<InputBlock>> {
    if matches!(format.family, Family::Arrow { .. } | Family::Parquet) {
        return None;
    }
    Decoder::new(format, fields, options, bytes, None).and_then(Iterator::collect).ok()
}

/// Runs a [`Decoder`] over `body` on a blocking thread.
pub fn decode(
    format: Format,
    fields: Vec<Field>,
    options: Options,
    body: ByteStream,
    evaluate: Option<Evaluate>,
) -> BoxStream<'static, Result<InputBlock>> {
    read_on_thread(body, move |body, emit| {
        Decoder::new(format, &fields, &options, body, evaluate)?.try_for_each(|block| emit(block?))
    })
}
