//! Small results that the node makes itself: system tables, and the answers to `DESCRIBE` and its kin.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use pando_query::{BatchStream, Ending, QueryResult, Table};
use pando_types::{DataType, Field, Result, Value, arrow_schema, batch_of};

pub struct Rows {
    pub fields: Vec<Field>,
    pub batch: RecordBatch,
}

/// Makes [`Rows`] with one row for each item, keeping each column's name and type beside its value.
///
/// ```text
/// rows!(macros, |(name, value)| { "macro": "String" = name, "substitution": "String" = value })
/// ```
macro_rules! rows {
    ($items:expr, |$item:pat_param| { $($name:literal: $ty:literal = $value:expr),+ $(,)? }) => {{
        $crate::rows::Rows::new(&[$(($name, $ty)),+], $crate::rows::map($items, |$item| vec![$($crate::rows::Cell::cell(&$value)),+]))
    }};
}
pub(crate) use rows;

pub fn map<T>(items: impl IntoIterator<Item = T>, row: impl Fn(T) -> Vec<Value>) -> Vec<Vec<Value>> {
    items.into_iter().map(row).collect()
}

impl Rows {
    pub fn new(columns: &[(&str, &str)], mut rows: Vec<Vec<Value>>) -> Result<Self> {
        let field = |(name, ty): &(&str, &str)| Ok(Field::new(*name, ty.parse::<DataType>()?));
        let fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
        let array = |(index, field): (usize, &Field)| {
            let values = rows.iter_mut().map(|row| std::mem::replace(&mut row[index], Value::Null));
            Value::to_array(&field.ty, &values.collect::<Vec<_>>())
        };
        let arrays = fields.iter().enumerate().map(array).collect::<Result<_>>()?;
        Ok(Self { batch: batch_of(arrow_schema(&fields), arrays, rows.len())?, fields })
    }

    pub fn into_table(self) -> Table {
        Table::of_batches(&self.fields, vec![self.batch])
    }

    pub fn into_result(self) -> QueryResult {
        QueryResult { fields: self.fields, batches: stream::iter([Ok(self.batch)]).boxed(), ending: Ending::default() }
    }
}

/// What can be a column's value.
pub trait Cell {
    fn cell(&self) -> Value;
}

macro_rules! cells {
    ($($ty:ty),*) => {$(
        impl Cell for $ty {
            fn cell(&self) -> Value {
                (*self).into()
            }
        }
    )*};
}

cells!(bool, u8, u16, u32, u64, i32, i64, f64);

impl Cell for usize {
    fn cell(&self) -> Value {
        Value::UInt(*self as u64)
    }
}

impl Cell for Value {
    fn cell(&self) -> Value {
        self.clone()
    }
}

impl Cell for str {
    fn cell(&self) -> Value {
        self.into()
    }
}

impl Cell for String {
    fn cell(&self) -> Value {
        self.as_str().into()
    }
}

impl<T: Cell + ?Sized> Cell for &T {
    fn cell(&self) -> Value {
        (**self).cell()
    }
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> Value {
        self.as_ref().map_or(Value::Null, Cell::cell)
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn cell(&self) -> Value {
        Value::Array(self.iter().map(Cell::cell).collect())
    }
}

/// The first `N` columns of each row, which are text.
pub async fn text_rows<const N: usize>(mut batches: BatchStream) -> Result<Vec<[String; N]>> {
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let text = |column: usize, row| Some(Value::from_array(batch.columns().get(column)?, row).as_str()?.to_owned());
        rows.extend(
            (0..batch.num_rows()).map(|row| std::array::from_fn(|column| text(column, row).unwrap_or_default())),
        );
    }
    Ok(rows)
}
