//! Reads Arrow's stream and file formats.

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType as Arrow, FieldRef, Schema, SchemaRef};
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::root_as_message;
use pando_types::{Result, batch_of, fail};
use rayon::prelude::*;

use super::{Batches, unreadable};
use crate::Limits;
use crate::binary::ReadExt;

/// Room for this much of a message is set aside at once. Its pages are touched only as the bytes come.
const TRUSTED_BODY_BYTES: usize = 64 << 20;
/// The columns of a message this large are expanded and checked on several cores.
const SHARED_BODY_BYTES: usize = 1 << 20;
/// Each share passes over all the other columns, so they are few.
const MOST_SHARES: usize = 16;

struct Message {
    head: Vec<u8>,
    body: Buffer,
}

pub fn read<'a>(mut input: Box<dyn BufRead + 'a>, is_file: bool, limits: Limits) -> Result<(SchemaRef, Batches<'a>)> {
    if is_file && !exactly(&mut input, 8)?.starts_with(b"ARROW1") {
        fail!(INCORRECT_DATA, "The input does not start as an Arrow file does. If it is a stream, use ArrowStream");
    }
    let first = message(&mut input, &limits)?.ok_or_else(|| unreadable("it has no schema"))?;
    let declared = arrow::ipc::convert::try_schema_from_flatbuffer_bytes(&first.head).map_err(unreadable)?;
    let schema = Arc::new(Schema::new(Vec::from_iter(declared.fields().iter().map(as_bytes))));
    let mut decoder = Decoder { schema: schema.clone(), dictionaries: HashMap::new() };
    let messages = std::iter::from_fn(move || message(&mut input, &limits).transpose());
    Ok((schema, Box::new(messages.filter_map(move |message| message.and_then(|it| decoder.decode(&it)).transpose()))))
}

/// A `String` is any bytes, and ClickHouse calls them text all the same, so they are not checked to be UTF-8.
fn as_bytes(field: &FieldRef) -> FieldRef {
    fn relabel(ty: &Arrow) -> Arrow {
        match ty {
            Arrow::Utf8 => Arrow::Binary,
            Arrow::LargeUtf8 => Arrow::LargeBinary,
            Arrow::Utf8View => Arrow::BinaryView,
            Arrow::List(member) => Arrow::List(as_bytes(member)),
            Arrow::LargeList(member) => Arrow::LargeList(as_bytes(member)),
            Arrow::FixedSizeList(member, size) => Arrow::FixedSizeList(as_bytes(member), *size),
            Arrow::Map(pair, sorted) => Arrow::Map(as_bytes(pair), *sorted),
            Arrow::Struct(elements) => Arrow::Struct(elements.iter().map(as_bytes).collect()),
            Arrow::Dictionary(code, entry) => Arrow::Dictionary(code.clone(), Box::new(relabel(entry))),
            other => other.clone(),
        }
    }
    Arc::new(field.as_ref().clone().with_data_type(relabel(field.data_type())))
}

struct Decoder {
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    fn decode(&mut self, Message { head, body }: &Message) -> Result<Option<RecordBatch>> {
        let head = root_as_message(head).map_err(unreadable)?;
        if let Some(dictionary) = head.header_as_dictionary_batch() {
            read_dictionary(body, dictionary, &self.schema, &mut self.dictionaries, &head.version())
                .map_err(unreadable)?;
            return Ok(None);
        }
        let batch = head.header_as_record_batch().ok_or_else(|| unreadable("a message holds no rows"))?;
        let read = |columns| {
            read_record_batch(body, batch, self.schema.clone(), &self.dictionaries, columns, &head.version())
                .map_err(unreadable)
        };
        let columns = Vec::from_iter(0..self.schema.fields().len());
        if body.len() < SHARED_BODY_BYTES || columns.len() < 2 {
            return read(None).map(Some);
        }
        let shares = columns.par_chunks(columns.len().div_ceil(MOST_SHARES)).map(|share| read(Some(share)));
        let shares = shares.collect::<Result<Vec<_>>>()?;
        let columns = shares.iter().flat_map(RecordBatch::columns).cloned().collect();
        batch_of(self.schema.clone(), columns, shares[0].num_rows()).map(Some)
    }
}

/// Takes memory only as bytes come, whatever length was claimed.
fn exactly(input: &mut impl Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(TRUSTED_BODY_BYTES.min(length as usize));
    let is_whole = input.take(length).read_to_end(&mut bytes)? as u64 == length;
    if is_whole { Ok(bytes) } else { Err(unreadable("it ends too early")) }
}

fn message(input: &mut Box<dyn BufRead + '_>, limits: &Limits) -> Result<Option<Message>> {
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
    let parsed = root_as_message(&head).map_err(unreadable)?;
    if parsed.bodyLength() as usize > limits.block_bytes {
        return Err(limits.block_is_too_large());
    }
    let body = exactly(input, parsed.bodyLength() as u64)?;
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
    Ok(Some(Message { head, body: Buffer::from_vec(body) }))
}
