//! Collects rows, value by value, into a block.

use pando_types::{Field, Result, TimeZone, Value, fail};

use super::store::{RowSet, Store};
use crate::options::NULL_AS_DEFAULT;
use crate::{InputBlock, InputColumn, Options};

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
        self.columns[column].store.rows() > self.rows
    }

    /// Ends a row that took `bytes` of input. Columns that got no value are omitted.
    pub fn end_row(&mut self, bytes: usize) -> Result<()> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
        self.columns
            .iter_mut()
            .filter(|column| column.store.rows() < self.rows)
            .try_for_each(ColumnBuilder::push_omitted)
    }

    /// Forgets the values of a row that was not ended.
    pub fn drop_row(&mut self) {
        for column in &mut self.columns {
            column.store.truncate(self.rows);
            column.omitted.truncate(self.rows);
        }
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
    pub store: Store,
    omitted: RowSet,
    default: Value,
    null_as_default: bool,
}

impl ColumnBuilder {
    fn new(field: Field, zone: TimeZone, null_as_default: bool) -> Self {
        let (store, default) = (Store::new(&field.ty), field.ty.default_value());
        Self { field, zone, store, omitted: RowSet::default(), default, null_as_default }
    }

    pub fn push(&mut self, value: Value) -> Result<()> {
        match value {
            Value::Null if !self.store.is_nullable && self.null_as_default => self.push_omitted(),
            Value::Null if !self.store.is_nullable => {
                fail!(CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN, "NULL does not fit {}", self.field.ty)
            }
            _ => self.store.push(&value),
        }
    }

    pub fn push_text(&mut self, text: &[u8]) -> Result<()> {
        self.store.push_text(text, self.zone)
    }

    pub fn push_omitted(&mut self) -> Result<()> {
        self.omitted.push(self.store.rows());
        self.store.push(&self.default)
    }

    fn take(&mut self) -> Result<InputColumn> {
        let omitted = self.omitted.take(self.store.rows());
        Ok(InputColumn { field: self.field.clone(), values: self.store.take()?, omitted })
    }
}
