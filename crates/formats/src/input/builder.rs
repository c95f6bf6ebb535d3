//! Collects rows, value by value, into a block.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, NullBufferBuilder};
use pando_types::{DataType, Field, Result, TimeZone, Value, error, fail, text};

use crate::options::NULL_AS_DEFAULT;
use crate::{InputBlock, InputColumn, Options, binary};

pub const BLOCK_ROWS: usize = 65_536;
/// A block also ends once it has taken this much input.
pub const BLOCK_BYTES: usize = 32 << 20;

pub struct BlockBuilder {
    pub columns: Vec<ColumnBuilder>,
    rows: usize,
    bytes: usize,
}

impl BlockBuilder {
    pub fn new(fields: impl IntoIterator<Item = Field>, options: &Options) -> Self {
        let null_as_default = options.settings.get(NULL_AS_DEFAULT);
        let columns = fields.into_iter().map(|field| ColumnBuilder::new(field, options.zone, null_as_default));
        Self { columns: columns.collect(), rows: 0, bytes: 0 }
    }

    /// An empty builder of the same columns.
    pub fn fork(&self) -> Self {
        let empty = |like: &ColumnBuilder| ColumnBuilder::new(like.field.clone(), like.zone, like.null_as_default);
        Self { columns: self.columns.iter().map(empty).collect(), rows: 0, bytes: 0 }
    }

    /// Whether the current row has a value for this column already.
    pub fn has_value(&self, column: usize) -> bool {
        self.columns[column].given.len() > self.rows
    }

    /// Ends a row that took `bytes` of input. Columns that got no value are omitted.
    pub fn end_row(&mut self, bytes: usize) -> Result<()> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
        self.columns
            .iter_mut()
            .filter(|column| column.given.len() < self.rows)
            .try_for_each(ColumnBuilder::push_omitted)
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BLOCK_ROWS || self.bytes >= BLOCK_BYTES
    }

    pub fn take(&mut self) -> Result<Option<InputBlock>> {
        let (rows, _) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.bytes));
        let columns = self.columns.iter_mut().map(ColumnBuilder::take).collect::<Result<_>>()?;
        Ok((rows > 0).then_some(InputBlock { rows, columns }))
    }
}

pub struct ColumnBuilder {
    pub field: Field,
    pub zone: TimeZone,
    store: Store,
    given: NullBufferBuilder,
    null_as_default: bool,
}

enum Store {
    Numbers { bytes: Vec<u8>, width: usize, valid: NullBufferBuilder },
    Strings(BinaryViewBuilder),
    Nested(Vec<Value>),
}

impl ColumnBuilder {
    fn new(field: Field, zone: TimeZone, null_as_default: bool) -> Self {
        let store = match field.ty.width() {
            Some(width) => Store::Numbers { bytes: Vec::new(), width, valid: NullBufferBuilder::new(0) },
            None if field.ty.to_arrow().is_nested() => Store::Nested(Vec::new()),
            None => Store::Strings(BinaryViewBuilder::with_capacity(0)),
        };
        Self { field, zone, store, given: NullBufferBuilder::new(0), null_as_default }
    }

    pub fn push(&mut self, value: Value) -> Result<()> {
        if value.is_null() && !self.field.ty.is_nullable() {
            if !self.null_as_default {
                fail!(CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN, "NULL does not fit {}", self.field.ty);
            }
            return self.push_omitted();
        }
        self.given.append_non_null();
        self.store(value)
    }

    /// Takes a value's text, with any quotes and escapes already removed.
    pub fn push_text(&mut self, text: &[u8]) -> Result<()> {
        match &mut self.store {
            Store::Strings(strings) if *self.field.ty.base() == DataType::String => {
                self.given.append_non_null();
                Ok(strings.try_append_value(text)?)
            }
            _ => self.push(text::parse_value(&self.field.ty, text, self.zone)?),
        }
    }

    pub fn push_omitted(&mut self) -> Result<()> {
        self.given.append_null();
        self.store(self.field.ty.default_value())
    }

    fn store(&mut self, value: Value) -> Result<()> {
        let misfit = |value: &Value| error!(TYPE_MISMATCH, "{value:?} does not fit {}", self.field.ty);
        match (&mut self.store, value) {
            (Store::Nested(values), value) => values.push(value),
            (Store::Strings(strings), Value::Null) => strings.append_null(),
            (Store::Strings(strings), Value::Bytes(bytes)) => strings.try_append_value(bytes)?,
            (Store::Strings(_), other) => return Err(misfit(&other)),
            (Store::Numbers { bytes, width, valid }, value) => {
                let bits = match value {
                    Value::Null => 0,
                    Value::Float(number) if *width == 4 => (number as f32).to_bits().into(),
                    Value::Float(number) => number.to_bits().into(),
                    _ => value.as_i128().ok_or_else(|| misfit(&value))?,
                };
                let end = bytes.len() + *width;
                bytes.extend(bits.to_le_bytes());
                bytes.truncate(end);
                valid.append(!value.is_null());
            }
        }
        Ok(())
    }

    fn take(&mut self) -> Result<InputColumn> {
        let values: ArrayRef = match &mut self.store {
            Store::Numbers { bytes, valid, .. } => {
                binary::numbers(&self.field.ty, std::mem::take(bytes), valid.finish())?
            }
            Store::Strings(strings) => Arc::new(strings.finish()),
            Store::Nested(values) => Value::to_array(&self.field.ty, &std::mem::take(values))?,
        };
        Ok(InputColumn { field: self.field.clone(), values, omitted: self.given.finish().map(|given| !given.inner()) })
    }
}
