//! Reads Native and RowBinary.

use std::io::BufRead;

use itertools::Itertools;
use pando_types::{DataType, Field, Result, error};

use super::builder::BlockBuilder;
use super::header::{match_names, named_fields};
use super::{InputBlock, InputColumn, ReadBlock};
use crate::binary::{ReadExt, native_read, row};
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

impl ReadBlock for RowReader<'_> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        while !self.builder.is_full() && !self.input.at_end()? {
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
