//! Reads RowBinary, straight into the columns.
//!
//! One decoder serves two sources. Rows that have wholly arrived are read from a slice, with no errors to build. A row
//! that fails there is read again from the stream, which can wait for bytes and say what is wrong.

use std::io::BufRead;

use itertools::Itertools;
use pando_types::{DataType, Error, Field, Result, fail, from_bfloat16};

use super::builder::BlockBuilder;
use super::header::{match_names, named_fields};
use super::store::{Store, Values, push_number};
use super::{InputBlock, ReadBlock};
use crate::binary::{ReadExt, fixed_length, flip_if_uuid, native_read};
use crate::format::{Family, Header};
use crate::{Format, Limits, Options};

/// What each value counts as, besides a string's bytes. It bounds even an array whose members take no input.
const VALUE_BYTES: usize = 32;

pub struct Reader<'a> {
    input: Box<dyn BufRead + 'a>,
    /// Each field of a row, with the builder's column that it fills.
    fields: Vec<(Field, Option<usize>)>,
    builder: BlockBuilder,
    has_default_flags: bool,
    rows_read: usize,
    limits: Limits,
}

impl<'a> Reader<'a> {
    pub fn new(format: Format, fields: &[Field], options: &Options, mut input: Box<dyn BufRead + 'a>) -> Result<Self> {
        let (mut sent, mut named, mut targets) =
            (fields.to_vec(), fields.to_vec(), (0..fields.len()).map(Some).collect_vec());
        if format.header != Header::None && !input.at_end()? {
            let count = input.length()?;
            let names = std::iter::repeat_with(|| input.string()).take(count).collect::<Result<Vec<_>>>()?;
            (named, targets) = named_fields(fields, &match_names(fields, &names, options)?);
            if targets.len() != count {
                fail!(INCORRECT_DATA, "The header has {count} columns instead of {}", targets.len());
            }
            sent.clear();
            for (name, target) in names.into_iter().zip(&targets) {
                let ty = match (format.header, *target) {
                    (Header::NamesAndTypes, _) => input.string()?.parse::<DataType>()?,
                    (_, Some(target)) => named[target].ty.clone(),
                    (_, None) => {
                        fail!(INCORRECT_DATA, "Cannot skip the unknown column {name}, since its type is not given");
                    }
                };
                target.iter().for_each(|&target| named[target].ty = ty.clone());
                sent.push(Field::new(name, ty));
            }
        }
        let has_default_flags = format.family == Family::RowBinary { defaults: true };
        let fields = sent.into_iter().zip(targets).collect();
        Ok(Self {
            input,
            fields,
            builder: BlockBuilder::new(named, options),
            has_default_flags,
            rows_read: 0,
            limits: options.limits,
        })
    }

    /// Stops at the first row that has not wholly arrived, or is unusual.
    fn read_rows_in_hand(&mut self) -> Result<()> {
        let mut rest = self.input.fill_buf()?;
        let in_hand = rest.len();
        while !self.builder.is_full() && !rest.is_empty() {
            let mut row = InHand { rest, size: 0, most: self.limits.value_bytes };
            let read = self.fields.iter().try_for_each(|(_, target)| {
                let store = &mut self.builder.columns[target.ok_or(Unusual)?].store;
                read_field(&mut row, self.has_default_flags, store)
            });
            if read.is_err() {
                self.builder.drop_row();
                break;
            }
            if row.rest.len() == rest.len() {
                fail!(INCORRECT_DATA, "A row of these columns takes no bytes, so RowBinary cannot hold their rows");
            }
            self.builder.end_row(row.size)?;
            (rest, self.rows_read) = (row.rest, self.rows_read + 1);
        }
        let taken = in_hand - rest.len();
        self.input.consume(taken);
        Ok(())
    }

    fn read_row_from_stream(&mut self) -> Result<()> {
        self.rows_read += 1;
        let mut size = 0;
        for (index, (field, target)) in self.fields.iter().enumerate() {
            let store = match *target {
                Some(target) => &mut self.builder.columns[target].store,
                None => &mut Store::new(&field.ty),
            };
            let mut source = Streamed { input: &mut *self.input, limits: &self.limits, size: 0, string: Vec::new() };
            read_field(&mut source, self.has_default_flags, store).map_err(|error| {
                error.context(format!("Row {}, column {} ({})", self.rows_read, index + 1, field.name))
            })?;
            size += source.size;
        }
        self.builder.end_row(size)
    }
}

impl ReadBlock for Reader<'_> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        loop {
            self.read_rows_in_hand()?;
            if self.builder.is_full() || self.input.at_end()? {
                break;
            }
            self.read_row_from_stream()?;
        }
        let block = self.builder.take()?;
        for column in block.iter().flat_map(|block| &block.columns) {
            native_read::check_enums(&column.field.ty, &column.values)?;
        }
        Ok(block)
    }
}

#[inline(always)]
fn read_field<S: Source>(source: &mut S, has_default_flag: bool, store: &mut Store) -> Result<(), S::Stop> {
    if has_default_flag && source.byte()? != 0 {
        return Ok(());
    }
    source.count(VALUE_BYTES)?;
    read_value(source, store)
}

#[inline(always)]
fn read_value<S: Source>(source: &mut S, store: &mut Store) -> Result<(), S::Stop> {
    if store.is_nullable && source.byte()? != 0 {
        store.push_null();
        return Ok(());
    }
    match (&mut store.values, &store.ty) {
        (Values::Numbers { bytes, .. }, DataType::BFloat16) => {
            bytes.extend(from_bfloat16(source.number(2)? as u16).to_le_bytes());
        }
        (Values::Numbers { bytes, width }, _) => push_number(bytes, *width, source.number(*width)?),
        (Values::Strings(strings), DataType::Uuid) => {
            source.count(16)?;
            let mut uuid = source.number(16)?.to_le_bytes();
            flip_if_uuid(&store.ty, &mut uuid);
            strings.push(&uuid);
        }
        (Values::Strings(strings), ty) => {
            let length = fixed_length(ty).map_or_else(|| source.length(), Ok)?;
            source.count(length)?;
            strings.push(source.bytes(length)?);
        }
        (Values::Lists { members, .. }, _) => read_members(source, members)?,
        (Values::Tuples(elements), _) => read_elements(source, elements)?,
    }
    store.end_row();
    Ok(())
}

fn read_members<S: Source>(source: &mut S, members: &mut Store) -> Result<(), S::Stop> {
    let length = source.length()?;
    source.count(length * VALUE_BYTES)?;
    (0..length).try_for_each(|_| read_value(source, members))
}

fn read_elements<S: Source>(source: &mut S, elements: &mut [Store]) -> Result<(), S::Stop> {
    source.count(elements.len() * VALUE_BYTES)?;
    elements.iter_mut().try_for_each(|element| read_value(source, element))
}

trait Source {
    type Stop;

    fn byte(&mut self) -> Result<u8, Self::Stop>;

    fn length(&mut self) -> Result<usize, Self::Stop>;

    /// Only the low `width` bytes of the result are the number's.
    fn number(&mut self, width: usize) -> Result<i128, Self::Stop>;

    fn bytes(&mut self, length: usize) -> Result<&[u8], Self::Stop>;

    /// Is told of memory before it is taken.
    fn count(&mut self, bytes: usize) -> Result<(), Self::Stop>;
}

/// One row, among the bytes that have arrived.
struct InHand<'a> {
    rest: &'a [u8],
    size: usize,
    most: usize,
}

/// Leaves the row to [`Streamed`].
struct Unusual;

impl Source for InHand<'_> {
    type Stop = Unusual;

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Unusual> {
        self.rest.split_off_first().copied().ok_or(Unusual)
    }

    /// Of up to two bytes.
    #[inline(always)]
    fn length(&mut self) -> Result<usize, Unusual> {
        match self.byte()? {
            low @ ..0x80 => Ok(low.into()),
            low => match self.byte()? {
                high @ ..0x80 => Ok(usize::from(low & 0x7f) | usize::from(high) << 7),
                _ => Err(Unusual),
            },
        }
    }

    #[inline(always)]
    fn number(&mut self, width: usize) -> Result<i128, Unusual> {
        let number = i128::from_le_bytes(*self.rest.first_chunk().ok_or(Unusual)?);
        self.rest = &self.rest[width..];
        Ok(number)
    }

    #[inline(always)]
    fn bytes(&mut self, length: usize) -> Result<&[u8], Unusual> {
        self.rest.split_off(..length).ok_or(Unusual)
    }

    #[inline(always)]
    fn count(&mut self, bytes: usize) -> Result<(), Unusual> {
        self.size += bytes;
        if self.size > self.most { Err(Unusual) } else { Ok(()) }
    }
}

/// One field, from the input itself.
struct Streamed<'a> {
    input: &'a mut dyn BufRead,
    limits: &'a Limits,
    size: usize,
    string: Vec<u8>,
}

impl Source for Streamed<'_> {
    type Stop = Error;

    fn byte(&mut self) -> Result<u8> {
        self.input.byte()
    }

    fn length(&mut self) -> Result<usize> {
        self.input.length()
    }

    fn number(&mut self, width: usize) -> Result<i128> {
        let mut bytes = [0; 16];
        self.input.read_exact(&mut bytes[..width])?;
        Ok(i128::from_le_bytes(bytes))
    }

    fn bytes(&mut self, length: usize) -> Result<&[u8]> {
        self.string = self.input.exactly(length)?;
        Ok(&self.string)
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        // The limit is on what the field holds, so that a string may be exactly that long.
        let is_too_large = self.size > self.limits.value_bytes.saturating_add(VALUE_BYTES);
        if is_too_large { Err(self.limits.value_is_too_large()) } else { Ok(()) }
    }
}
