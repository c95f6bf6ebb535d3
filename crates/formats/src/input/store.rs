//! A column that grows at its end, and can be cut back.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanBufferBuilder, make_view};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use pando_types::{DataType, Result, TimeZone, Value, error, list_array, text, tuple_array, with_nulls};

use crate::binary;

/// A view gives the place of its string in 32 bits.
const STRING_BUFFER_BYTES: usize = 1 << 30;

pub struct Store {
    /// Without `Nullable` and the other wrappers.
    pub ty: DataType,
    pub is_nullable: bool,
    pub is_number: bool,
    pub values: Values,
    nulls: RowSet,
    rows: usize,
}

pub enum Values {
    Numbers {
        bytes: Vec<u8>,
        width: usize,
    },
    Strings(Strings),
    /// Of an array, or of a map, whose members are pairs.
    Lists {
        ends: Vec<usize>,
        members: Box<Store>,
    },
    Tuples(Vec<Store>),
}

#[derive(Default)]
pub struct Strings {
    views: Vec<u128>,
    full: Vec<Buffer>,
    bytes: Vec<u8>,
}

impl Strings {
    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.views.push(make_view(string, self.full.len() as u32, self.bytes.len() as u32));
        if string.len() > 12 {
            self.bytes.extend_from_slice(string);
            if self.bytes.len() > STRING_BUFFER_BYTES {
                self.full.push(std::mem::take(&mut self.bytes).into());
            }
        }
    }
}

/// Some of a column's rows, in order.
#[derive(Default)]
pub struct RowSet(Vec<usize>);

impl RowSet {
    pub fn push(&mut self, row: usize) {
        self.0.push(row);
    }

    pub fn truncate(&mut self, rows: usize) {
        while self.0.pop_if(|row| *row >= rows).is_some() {}
    }

    /// A bit for each of `rows` rows, unless none would be set.
    pub fn take(&mut self, rows: usize) -> Option<BooleanBuffer> {
        (!self.0.is_empty()).then(|| {
            let mut bits = BooleanBufferBuilder::new(rows);
            bits.append_n(rows, false);
            self.0.drain(..).for_each(|row| bits.set_bit(row, true));
            bits.finish()
        })
    }
}

impl Store {
    pub fn new(ty: &DataType) -> Self {
        let values = match ty.base() {
            DataType::Tuple(elements) => Values::Tuples(elements.iter().map(|one| Self::new(&one.ty)).collect()),
            _ if let Some(element) = ty.element() => {
                Values::Lists { ends: Vec::new(), members: Box::new(Self::new(&element)) }
            }
            _ if let Some(width) = ty.width() => Values::Numbers { bytes: Vec::new(), width },
            _ => Values::Strings(Strings::default()),
        };
        let (is_nullable, is_number) = (ty.is_nullable(), ty.is_number());
        Self { ty: ty.base().clone(), is_nullable, is_number, values, nulls: RowSet::default(), rows: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Counts a row that the caller has put in `values`. For a list, those are its members.
    #[inline]
    pub fn end_row(&mut self) {
        if let Values::Lists { ends, members } = &mut self.values {
            ends.push(members.rows);
        }
        self.rows += 1;
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Numbers { bytes, width } => push_number(bytes, *width, 0),
            Values::Strings(strings) => strings.views.push(0),
            Values::Lists { .. } => {}
            Values::Tuples(elements) => elements.iter_mut().for_each(Self::push_null),
        }
        self.nulls.push(self.rows);
        self.end_row();
    }

    pub fn push(&mut self, value: &Value) -> Result<()> {
        match (&mut self.values, value) {
            (_, Value::Null) => {
                self.push_null();
                return Ok(());
            }
            (Values::Numbers { bytes, width: 4 }, Value::Float(number)) => bytes.extend((*number as f32).to_le_bytes()),
            (Values::Numbers { bytes, width: 8 }, Value::Float(number)) => bytes.extend(number.to_le_bytes()),
            (Values::Numbers { bytes, width }, _) if let Some(number) = value.as_i128() => {
                push_number(bytes, *width, number);
            }
            (Values::Strings(strings), Value::Bytes(string)) => strings.push(string),
            (Values::Lists { members, .. }, Value::Array(values)) => {
                values.iter().try_for_each(|value| members.push(value))?;
            }
            (Values::Tuples(elements), Value::Tuple(values)) if elements.len() == values.len() => {
                elements.iter_mut().zip(values).try_for_each(|(element, value)| element.push(value))?;
            }
            _ => return Err(error!(TYPE_MISMATCH, "{value:?} does not fit {}", self.ty)),
        }
        self.end_row();
        Ok(())
    }

    /// Takes a value's text, with any quotes and escapes already removed.
    #[inline(always)]
    pub fn push_text(&mut self, text: &[u8], zone: TimeZone) -> Result<()> {
        match (&mut self.values, &self.ty) {
            (Values::Strings(strings), DataType::String) => strings.push(text),
            (Values::Numbers { bytes, .. }, DataType::Float64) => {
                bytes.extend(text::parse_float::<f64>(text)?.to_le_bytes());
            }
            (Values::Numbers { bytes, width }, ty) if !matches!(ty, DataType::Float32 | DataType::BFloat16) => {
                push_number(bytes, *width, text::parse_whole(ty, text, zone)?);
            }
            _ => return self.push(&text::parse_value(&self.ty, text, zone)?),
        }
        self.rows += 1;
        Ok(())
    }

    /// Also drops the pieces of a row that was not ended.
    pub fn truncate(&mut self, rows: usize) {
        match &mut self.values {
            Values::Numbers { bytes, width } => bytes.truncate(rows * *width),
            Values::Strings(strings) => strings.views.truncate(rows),
            Values::Lists { ends, members } => {
                ends.truncate(rows);
                members.truncate(ends.last().copied().unwrap_or(0));
            }
            Values::Tuples(elements) => elements.iter_mut().for_each(|element| element.truncate(rows)),
        }
        self.nulls.truncate(rows);
        self.rows = rows;
    }

    pub fn take(&mut self) -> Result<ArrayRef> {
        let rows = std::mem::take(&mut self.rows);
        let nulls = self.nulls.take(rows).map(|nulls| NullBuffer::new(!&nulls));
        match &mut self.values {
            Values::Numbers { bytes, .. } => binary::numbers(&self.ty, std::mem::take(bytes), nulls),
            Values::Strings(strings) => {
                let Strings { views, mut full, bytes } = std::mem::take(strings);
                full.extend((!bytes.is_empty()).then(|| bytes.into()));
                Ok(Arc::new(BinaryViewArray::try_new(views.into(), full, nulls)?))
            }
            Values::Lists { ends, members } => {
                if i32::try_from(members.rows).is_err() {
                    return Err(error!(TOO_LARGE_ARRAY_SIZE, "The arrays of one block have too many members"));
                }
                let offsets = [0].into_iter().chain(ends.drain(..).map(|end| end as i32)).collect();
                list_array(OffsetBuffer::new(offsets), members.take()?)
            }
            Values::Tuples(elements) => {
                let tuples = tuple_array(elements.iter_mut().map(Self::take).collect::<Result<_>>()?, rows)?;
                Ok(with_nulls(&tuples, nulls))
            }
        }
    }
}

#[inline]
pub fn push_number(bytes: &mut Vec<u8>, width: usize, number: i128) {
    let end = bytes.len() + width;
    bytes.extend_from_slice(&number.to_le_bytes());
    bytes.truncate(end);
}
