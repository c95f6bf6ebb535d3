//! Reads Arrow, ArrowStream and Parquet.

use std::io::{BufRead, Read};
use std::iter::Peekable;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{RecordBatch, new_empty_array};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use itertools::Itertools;
use pando_types::{Field, Result, fail};

use super::header::match_names;
use super::{InputBlock, InputColumn, ReadBlock};
use crate::binary::ReadExt;
use crate::columnar::{Batches, import, parquet, unreadable};
use crate::format::Family;
use crate::{Format, Limits, Options};

/// Room for this much of a message is set aside at once. Its pages are touched only as the bytes come.
const TRUSTED_BODY_BYTES: usize = 64 << 20;
/// A batch of this many rows is converted on another core while the next is decoded.
const OVERLAPPED_ROWS: usize = 4096;

pub struct Reader<'a> {
    batches: Peekable<Batches<'a>>,
    /// For each of the input's columns, the table's that it fills.
    targets: Vec<Option<Field>>,
}

fn open<'a>(format: Format, mut input: Box<dyn BufRead + 'a>, limits: Limits) -> Result<(SchemaRef, Batches<'a>)> {
    let Family::Arrow { file } = format.family else {
        return parquet::read(input);
    };
    if file && !exactly(&mut input, 8)?.starts_with(b"ARROW1") {
        fail!(INCORRECT_DATA, "The input does not start as an Arrow file does. If it is a stream, use ArrowStream");
    }
    let mut decoder = StreamDecoder::new();
    let mut decode = move |mut message: Buffer| decoder.decode(&mut message).map_err(unreadable);
    let first = message(&mut input, &limits)?.ok_or_else(|| unreadable("it has no schema"))?;
    let schema = arrow::ipc::convert::try_schema_from_ipc_buffer(&first).map_err(unreadable)?;
    decode(first)?;
    let messages = std::iter::from_fn(move || message(&mut input, &limits).transpose());
    Ok((schema.into(), Box::new(messages.filter_map(move |message| message.and_then(&mut decode).transpose()))))
}

/// The libraries panic on some damaged input, which is then the input's fault.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(unreadable("its layout is inconsistent")))
}

/// Takes memory only as bytes come, whatever length was claimed.
fn read_onto(bytes: &mut Vec<u8>, input: &mut impl Read, length: u64) -> Result<()> {
    let is_whole = input.take(length).read_to_end(bytes)? as u64 == length;
    if is_whole { Ok(()) } else { Err(unreadable("it ends too early")) }
}

fn exactly(input: &mut impl Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    read_onto(&mut bytes, input, length).map(|()| bytes)
}

/// One message of an Arrow stream, with its framing and its body.
fn message(input: &mut Box<dyn BufRead + '_>, limits: &Limits) -> Result<Option<Buffer>> {
    // A file's stream may begin after padding.
    let mut framing = vec![0; 8];
    while framing == [0; 8] {
        if input.at_end()? {
            return Ok(None);
        }
        framing = exactly(input, 8)?;
    }
    let [0xff, 0xff, 0xff, 0xff, a, b, c, d] = framing[..] else { return Err(unreadable("a message has no marker")) };
    let head = exactly(input, u32::from_le_bytes([a, b, c, d]).into())?;
    if head.is_empty() {
        return Ok(None);
    }
    let parsed = arrow::ipc::root_as_message(&head).map_err(unreadable)?;
    if parsed.bodyLength() as usize > limits.block_bytes {
        return Err(limits.block_is_too_large());
    }
    let mut message = [&framing[..], &head].concat();
    message.reserve(TRUSTED_BODY_BYTES.min(parsed.bodyLength() as usize));
    read_onto(&mut message, input, parsed.bodyLength() as u64)?;
    let body = &message[framing.len() + head.len()..];
    let batch = parsed.header_as_record_batch().or_else(|| parsed.header_as_dictionary_batch()?.data());
    let buffers = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
    // What a compressed buffer claims to hold is set aside on its word.
    let mut total = 0usize;
    for buffer in buffers.into_iter().flatten().filter(|buffer| buffer.length() > 0) {
        let claimed = body.get(buffer.offset() as usize..).and_then(<[u8]>::first_chunk);
        let claimed = claimed.map_or(0, |claimed| i64::from_le_bytes(*claimed).max(0) as usize);
        limits.check_frame(claimed)?;
        total = total.saturating_add(claimed);
    }
    if total > limits.block_bytes {
        return Err(limits.block_is_too_large());
    }
    Ok(Some(Buffer::from_vec(message)))
}

pub fn declared_fields(format: Format, input: Box<dyn BufRead + '_>) -> Result<Vec<Field>> {
    let (schema, _) = guarded(|| open(format, input, Limits::default()))?;
    let field = |field: &arrow::datatypes::FieldRef| {
        Ok(Field::new(field.name(), import(field, &new_empty_array(field.data_type()), None)?.0))
    };
    schema.fields().iter().map(field).collect()
}

impl<'a> Reader<'a> {
    pub fn new(format: Format, fields: &[Field], options: &Options, mut input: Box<dyn BufRead + 'a>) -> Result<Self> {
        if input.at_end()? {
            return Ok(Self { batches: (Box::new(std::iter::empty()) as Batches).peekable(), targets: Vec::new() });
        }
        let (schema, mut batches) = guarded(|| open(format, input, options.limits))?;
        let batches = std::iter::from_fn(move || guarded(|| batches.next().transpose()).transpose());
        let batches: Batches = Box::new(batches.filter_ok(|batch| batch.num_rows() > 0));
        let names = schema.fields().iter().map(|field| field.name().clone()).collect_vec();
        let targets = match_names(fields, &names, options)?.into_iter().map(|target| Some(fields[target?].clone()));
        Ok(Self { batches: batches.peekable(), targets: targets.collect() })
    }
}

impl ReadBlock for Reader<'_> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        let Some(batch) = self.batches.next().transpose()? else { return Ok(None) };
        if batch.num_rows() < OVERLAPPED_ROWS {
            return converted(&batch, &self.targets).map(Some);
        }
        let mut block = Ok(None);
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| block = converted(&batch, &self.targets).map(Some));
            self.batches.peek();
        });
        block
    }
}

fn converted(batch: &RecordBatch, targets: &[Option<Field>]) -> Result<InputBlock> {
    let mut columns = Vec::new();
    for ((field, values), target) in batch.schema().fields().iter().zip(batch.columns()).zip(targets) {
        let Some(target) = target else { continue };
        let (ty, values) = import(field, values, Some(&target.ty))?;
        columns.push(InputColumn { field: Field::new(&target.name, ty), values, omitted: None });
    }
    Ok(InputBlock { rows: batch.num_rows(), columns })
}
