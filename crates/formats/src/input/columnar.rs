//! Reads Arrow, ArrowStream and Parquet.

use std::io::BufRead;
use std::iter::Peekable;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{RecordBatch, new_empty_array};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use pando_types::{Field, Result};
use rayon::prelude::*;

use super::header::match_names;
use super::{InputBlock, InputColumn, ReadBlock};
use crate::binary::ReadExt;
use crate::columnar::{Batches, import, ipc, parquet, unreadable};
use crate::format::Family;
use crate::{Format, Limits, Options};

/// A batch of this many rows is converted on other cores while the next is decoded.
const OVERLAPPED_ROWS: usize = 4096;

pub struct Reader<'a> {
    batches: Peekable<Batches<'a>>,
    /// For each of the input's columns, the table's that it fills.
    targets: Vec<Option<Field>>,
}

fn open<'a>(format: Format, input: Box<dyn BufRead + 'a>, limits: Limits) -> Result<(SchemaRef, Batches<'a>)> {
    match format.family {
        Family::Arrow { file } => ipc::read(input, file, limits),
        _ => parquet::read(input),
    }
}

/// The libraries panic on some damaged input, which is then the input's fault.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(unreadable("its layout is inconsistent")))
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
    let column = |(index, target): (usize, &Field)| {
        let (ty, values) = import(batch.schema_ref().field(index), batch.column(index), Some(&target.ty))?;
        Ok(InputColumn { field: Field::new(&target.name, ty), values, omitted: None })
    };
    let wanted = targets.iter().enumerate().filter_map(|(index, target)| Some((index, target.as_ref()?)));
    let columns = match batch.num_rows() < OVERLAPPED_ROWS {
        true => wanted.map(column).collect::<Result<_>>()?,
        false => wanted.collect_vec().into_par_iter().map(column).collect::<Result<_>>()?,
    };
    Ok(InputBlock { rows: batch.num_rows(), columns })
}
