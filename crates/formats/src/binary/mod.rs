//! ClickHouse's binary encodings: Native, which goes column by column, and RowBinary.

pub mod native_read;
pub mod native_write;
pub mod row_write;

use std::io::BufRead;

use pando_types::{DataType, Result, error, fail};

/// Revisions of the native protocol from which a block's layout changed.
pub const REVISION_WITH_TIME_ZONES: u64 = 54337;
pub const REVISION_WITH_LOW_CARDINALITY: u64 = 54405;
pub const REVISION_WITH_SERIALIZATION_KIND: u64 = 54454;

/// As in ClickHouse. A length beyond it means that the input is not what it claims to be.
const MAX_LENGTH: u64 = 1 << 30;
/// Lengths come from the sender, so memory beyond this is taken only as the bytes really arrive.
const TRUSTED_BYTES: usize = 1 << 20;

pub trait ReadExt: BufRead {
    fn at_end(&mut self) -> Result<bool> {
        Ok(self.fill_buf()?.is_empty())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        fail!(INCORRECT_DATA, "A variable-length number is too long")
    }

    /// A number of bytes, rows or items.
    fn length(&mut self) -> Result<usize> {
        checked_length(self.varint()?)
    }

    fn exactly(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(TRUSTED_BYTES));
        while bytes.len() < length {
            let available = self.fill_buf()?;
            let taken = available.len().min(length - bytes.len());
            if taken == 0 {
                fail!(CANNOT_READ_ALL_DATA, "The data ends {} bytes early", length - bytes.len());
            }
            bytes.extend_from_slice(&available[..taken]);
            self.consume(taken);
        }
        Ok(bytes)
    }

    fn binary(&mut self) -> Result<Vec<u8>> {
        let length = self.length()?;
        self.exactly(length)
    }

    fn string(&mut self) -> Result<String> {
        String::from_utf8(self.binary()?).map_err(|_| error!(INCORRECT_DATA, "A name is not valid UTF-8"))
    }
}

impl<R: BufRead + ?Sized> ReadExt for R {}

fn checked_length(length: u64) -> Result<usize> {
    if length > MAX_LENGTH {
        fail!(TOO_LARGE_ARRAY_SIZE, "The data gives a length of {length}, above the limit of {MAX_LENGTH}");
    }
    Ok(length as usize)
}

pub trait WriteExt {
    fn varint(&mut self, number: u64);

    fn string(&mut self, bytes: impl AsRef<[u8]>);
}

impl WriteExt for Vec<u8> {
    #[inline]
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn string(&mut self, bytes: impl AsRef<[u8]>) {
        self.varint(bytes.as_ref().len() as u64);
        self.extend_from_slice(bytes.as_ref());
    }
}

/// The length of the types that Arrow holds as strings but that travel without one.
pub fn fixed_length(ty: &DataType) -> Option<usize> {
    match ty.base() {
        DataType::FixedString(length) => Some(*length),
        DataType::Uuid | DataType::IPv6 => Some(16),
        _ => None,
    }
}

/// Turns fixed-length values as held into values as sent, and back. A UUID travels as two little-endian halves.
pub fn flip_if_uuid(ty: &DataType, bytes: &mut [u8]) {
    if *ty.base() == DataType::Uuid {
        bytes.as_chunks_mut::<16>().0.iter_mut().for_each(|uuid| uuid.reverse());
    }
}

/// The types directly inside an array, map or tuple.
fn inner_types(ty: &DataType) -> Vec<&DataType> {
    match ty {
        DataType::Array(inner) | DataType::Nullable(inner) | DataType::SimpleAggregateFunction { inner, .. } => {
            vec![inner]
        }
        DataType::Map(key, value) => vec![key, value],
        DataType::Tuple(elements) => elements.iter().map(|element| &element.ty).collect(),
        _ => Vec::new(),
    }
}

/// Each `LowCardinality` within a column puts a version number ahead of the whole column.
fn dictionaries_in(ty: &DataType) -> usize {
    usize::from(ty.is_low_cardinality()) + inner_types(ty).into_iter().map(dictionaries_in).sum::<usize>()
}

/// A column of a type that Arrow holds as numbers, from their little-endian bytes.
pub fn numbers(
    ty: &DataType,
    bytes: Vec<u8>,
    nulls: Option<arrow::buffer::NullBuffer>,
) -> Result<arrow::array::ArrayRef> {
    let rows = bytes.len() / ty.width().unwrap_or(1);
    let data = arrow::array::ArrayData::builder(ty.to_arrow()).len(rows).add_buffer(bytes.into()).nulls(nulls);
    Ok(arrow::array::make_array(data.align_buffers(true).build()?))
}

/// The reverse of [`numbers`].
fn number_bytes(array: &dyn arrow::array::Array, width: usize) -> arrow::buffer::Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}
