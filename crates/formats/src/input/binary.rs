//! Reads Native and RowBinary.

use std::io::BufRead;

use itertools::Itertools;
use pando_types::{DataType, Field, Result, Value, error};

use super::builder::BlockBuilder;
use super::header::{match_names, named_fields};
use super::store::{Store, Values, push_number};
use super::{InputBlock, InputColumn, ReadBlock};
use crate::binary::{ReadExt, fixed_length, flip_if_uuid, native_read, row};
use crate::format::{Family, Header};
use crate::{Format, Limits, Options};

pub struct NativeReader<'a> {
    input: Box<dyn BufRead + 'a>,
    fields: Vec<Field>,
    options: Options,
    blocks_read: usize,
}

impl<'a> NativeReader<'a> {
    pub fn new(fields: &[Field], options: &Options, input: Box<dyn BufRead + 'a>) -> Self {
        Self { input, fields: fields.to_vec(), options: options.clone(), blocks_read: 0 }
    }
}

impl ReadBlock for NativeReader<'_> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        while !self.input.at_end()? {
            self.blocks_read += 1;
            let block = native_read::block(&mut self.input, 0, &self.options.limits)
                .map_err(|error| error.context(format!("Native block {}", self.blocks_read)))?;
            if block.rows > 0 {
                return block.matched_to(&self.fields, &self.options).map(Some);
            }
        }
        Ok(None)
    }
}

impl InputBlock {
    /// Gives a sender's columns the table's names, and drops those that may be skipped.
    pub fn matched_to(self, fields: &[Field], options: &Options) -> Result<Self> {
        let names = self.columns.iter().map(|column| column.field.name.clone()).collect_vec();
        let rename = |(column, target): (InputColumn, Option<usize>)| {
            Some(InputColumn { field: Field::new(&fields[target?].name, column.field.ty), ..column })
        };
        let targets = match_names(fields, &names, options)?;
        Ok(Self { rows: self.rows, columns: self.columns.into_iter().zip(targets).filter_map(rename).collect() })
    }
}

pub struct RowReader<'a> {
    input: Box<dyn BufRead + 'a>,
    /// Each field of a row, with the builder's column that it fills.
    fields: Vec<(Field, Option<usize>)>,
    builder: BlockBuilder,
    has_default_flags: bool,
    rows_read: usize,
    limits: Limits,
}

impl<'a> RowReader<'a> {
    pub fn new(format: Format, fields: &[Field], options: &Options, mut input: Box<dyn BufRead + 'a>) -> Result<Self> {
        let (mut sent, mut named, mut targets) =
            (fields.to_vec(), fields.to_vec(), (0..fields.len()).map(Some).collect_vec());
        if format.header != Header::None && !input.at_end()? {
            let count = input.length()?;
            let names = std::iter::repeat_with(|| input.string()).take(count).collect::<Result<Vec<_>>>()?;
            (named, targets) = named_fields(fields, &match_names(fields, &names, options)?);
            if targets.len() != count {
                return Err(error!(INCORRECT_DATA, "The header has {count} columns instead of {}", targets.len()));
            }
            sent.clear();
            for (name, target) in names.into_iter().zip(&targets) {
                let ty = match (format.header, *target) {
                    (Header::NamesAndTypes, _) => input.string()?.parse::<DataType>()?,
                    (_, Some(target)) => named[target].ty.clone(),
                    (_, None) => {
                        return Err(error!(
                            INCORRECT_DATA,
                            "Cannot skip the unknown column {name}, since its type is not given"
                        ));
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
}

impl RowReader<'_> {
    /// Reads the rows that have wholly arrived, straight into their columns. It stops at any that is unusual.
    fn read_rows_in_hand(&mut self) -> Result<()> {
        let mut rest = self.input.fill_buf()?;
        let in_hand = rest.len();
        while !self.builder.is_full() && !rest.is_empty() {
            let mut row = Row { rest, size: 0 };
            let read = self.fields.iter().try_for_each(|(_, target)| {
                let store = &mut self.builder.columns[(*target)?].store;
                if self.has_default_flags && row.byte()? != 0 { Some(()) } else { row.value(store) }
            });
            if read.is_none() || row.rest.len() == rest.len() || row.size > self.limits.value_bytes {
                self.builder.drop_row();
                break;
            }
            self.builder.end_row(row.size)?;
            (rest, self.rows_read) = (row.rest, self.rows_read + 1);
        }
        let taken = in_hand - rest.len();
        self.input.consume(taken);
        Ok(())
    }
}

struct Row<'a> {
    rest: &'a [u8],
    /// As [`row::read`] counts it, so that where a block ends does not depend on how the bytes arrive.
    size: usize,
}

impl Row<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Option<usize> {
        self.rest.split_off_first().map(|&byte| byte.into())
    }

    /// A length of up to two bytes.
    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        match self.byte()? {
            low @ ..0x80 => Some(low),
            low => self.byte().filter(|&high| high < 0x80).map(|high| low & 0x7f | high << 7),
        }
    }

    #[inline(always)]
    fn value(&mut self, store: &mut Store) -> Option<()> {
        self.size += size_of::<Value>();
        if store.is_nullable && self.byte()? != 0 {
            store.push_null();
            return Some(());
        }
        match (&mut store.values, &store.ty) {
            (_, DataType::BFloat16) => return None,
            (Values::Numbers { bytes, width }, _) => {
                push_number(bytes, *width, i128::from_le_bytes(*self.rest.first_chunk()?));
                self.rest = &self.rest[*width..];
            }
            (Values::Strings(strings), DataType::Uuid) => {
                let mut uuid = *self.rest.split_off(..16)?.as_array::<16>()?;
                flip_if_uuid(&store.ty, &mut uuid);
                strings.push(&uuid);
                self.size += uuid.len();
            }
            (Values::Strings(strings), ty) => {
                let length = fixed_length(ty).or_else(|| self.length())?;
                strings.push(self.rest.split_off(..length)?);
                self.size += length;
            }
            (nested, _) => self.members(nested)?,
        }
        store.end_row();
        Some(())
    }

    fn members(&mut self, values: &mut Values) -> Option<()> {
        match values {
            Values::Lists { members, .. } => (0..self.length()?).try_for_each(|_| self.value(members)),
            // An empty tuple takes no bytes, so nothing here would bound an array of them.
            Values::Tuples(elements) if !elements.is_empty() => elements.iter_mut().try_for_each(|one| self.value(one)),
            _ => None,
        }
    }
}

impl ReadBlock for RowReader<'_> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        while self.read_rows_in_hand().map(|()| !self.builder.is_full())? && !self.input.at_end()? {
            self.rows_read += 1;
            let mut bytes = 0;
            for (index, (field, target)) in self.fields.iter().enumerate() {
                let mut read = || {
                    if self.has_default_flags && self.input.byte()? != 0 {
                        return Ok(());
                    }
                    let (value, size) = row::read(&mut self.input, &field.ty, &self.limits)?;
                    bytes += size;
                    target.map_or(Ok(()), |target| self.builder.columns[target].push(value))
                };
                read().map_err(|error| {
                    error.context(format!("Row {}, column {} ({})", self.rows_read, index + 1, field.name))
                })?;
            }
            self.builder.end_row(bytes)?;
        }
        let block = self.builder.take()?;
        block
            .iter()
            .flat_map(|block| &block.columns)
            .try_for_each(|column| native_read::check_enums(&column.field.ty, &column.values))?;
        Ok(block)
    }
}
