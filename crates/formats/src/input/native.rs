//! Reads the Native format.

use std::io::BufRead;

use itertools::Itertools;
use pando_types::{Field, Result};

use super::header::match_names;
use super::{InputBlock, InputColumn, ReadBlock};
use crate::Options;
use crate::binary::{ReadExt, native_read};

pub struct Reader<'a> {
    input: Box<dyn BufRead + 'a>,
    fields: Vec<Field>,
    options: Options,
    blocks_read: usize,
}

impl<'a> Reader<'a> {
    pub fn new(fields: &[Field], options: &Options, input: Box<dyn BufRead + 'a>) -> Self {
        Self { input, fields: fields.to_vec(), options: options.clone(), blocks_read: 0 }
    }
}

impl ReadBlock for Reader<'_> {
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
