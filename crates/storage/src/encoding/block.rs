//! An Arrow array of any of Pando's forms, as a block.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanBufferBuilder, Decimal128Array, ListArray,
    StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType as ArrowType, Decimal128Type, Float32Type, Float64Type};

use super::floats::{self, Floats};
use super::ints::{self, Ints};
use super::strings::{StringWriter, Strings};
use super::wire::{LZ4_MOST_GROWTH, Malformed, Parsed, Reader, Writer, ensure};
use super::word::Word;
use super::{Compression, Selection, bits};

const UNWRAPPED: u8 = 0;
const LZ4: u8 = 1;
const ZSTD: u8 = 2;

/// Encodes the blocks of one column, in order.
pub struct BlockEncoder {
    compression: Compression,
    /// One for each string array in the column's type, depth first.
    strings: Vec<StringWriter>,
}

impl BlockEncoder {
    pub fn new(compression: Compression) -> Self {
        Self { compression, strings: Vec::new() }
    }

    pub fn encode(&mut self, array: &dyn Array) -> Result<Vec<u8>, Malformed> {
        let mut out = Writer(Vec::with_capacity(array.len() * 8 + 64));
        out.byte(UNWRAPPED);
        self.write(array, &mut 0, &mut out)?;
        ensure(u32::try_from(out.0.len()).is_ok(), "a block exceeds 4 GiB")?;
        let (tag, compressed) = match self.compression {
            Compression::Automatic | Compression::None => return Ok(out.0),
            Compression::Lz4 => (LZ4, lz4_flex::block::compress(&out.0)),
            Compression::Zstd(level) => (ZSTD, zstd::bulk::compress(&out.0, level).or(Err(Malformed("ZSTD failed")))?),
        };
        if compressed.len() + 24 >= out.0.len() {
            return Ok(out.0);
        }
        let mut wrapped = Writer(vec![tag]);
        wrapped.count(out.0.len());
        wrapped.bytes(&compressed);
        Ok(wrapped.0)
    }

    fn write(&mut self, array: &dyn Array, strings_seen: &mut usize, out: &mut Writer) -> Parsed<()> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        out.byte(nulls.is_some().into());
        if let Some(nulls) = nulls {
            bits::write(nulls.inner(), out);
        }
        match array.data_type() {
            ArrowType::Float32 => floats::write(array.as_primitive::<Float32Type>().values(), out),
            ArrowType::Float64 => floats::write(array.as_primitive::<Float64Type>().values(), out),
            ArrowType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                // The high half is counted from the low half's sign, so it is zero for a value that fits in 64 bits.
                let high = |value: &i128| (value.wrapping_sub(i128::from(*value as i64)) >> 64) as u64;
                ints::write(&values.iter().map(|&value| value as u64).collect::<Vec<_>>(), out);
                ints::write(&values.iter().map(high).collect::<Vec<_>>(), out);
            }
            ArrowType::BinaryView => {
                if self.strings.len() == *strings_seen {
                    self.strings.push(StringWriter::default());
                }
                let compress = self.compression == Compression::Automatic;
                self.strings[*strings_seen].write(array.as_binary_view(), compress, out);
                *strings_seen += 1;
            }
            ArrowType::List(_) => {
                let (list, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().offsets());
                ints::write(&offsets.lengths().map(|length| length as u32).collect::<Vec<_>>(), out);
                let (start, end) = (offsets[0] as usize, offsets[list.len()] as usize);
                self.write(&list.values().slice(start, end - start), strings_seen, out)?;
            }
            ArrowType::Struct(_) => {
                array.as_struct().columns().iter().try_for_each(|field| self.write(field, strings_seen, out))?;
            }
            other => match other.primitive_width() {
                Some(1) => ints::write(&words::<u8>(array), out),
                Some(2) => ints::write(&words::<u16>(array), out),
                Some(4) => ints::write(&words::<u32>(array), out),
                Some(8) => ints::write(&words::<u64>(array), out),
                _ => return Err(Malformed("an Arrow type has no encoding")),
            },
        }
        Ok(())
    }
}

/// The values of a fixed-width array, as unsigned integers of the same width.
fn words<T: Word>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// A block whose layout has been parsed. Its values stay encoded until they are read.
pub struct Block {
    ty: ArrowType,
    valid: Option<BooleanBuffer>,
    values: Values,
}

enum Values {
    Bits8(Ints<u8>),
    Bits16(Ints<u16>),
    Bits32(Ints<u32>),
    Bits64(Ints<u64>),
    Bits128 { low: Ints<u64>, high: Ints<u64> },
    Float32(Floats<f32>),
    Float64(Floats<f64>),
    Strings(Box<Strings>),
    List { offsets: Vec<u32>, items: Box<Block> },
    Struct(Vec<Block>),
}

impl Block {
    /// `bytes` must have passed their checksum: the layout is checked here, but not every code within it.
    pub fn parse(bytes: Buffer, ty: &ArrowType, rows: usize) -> Result<Self, Malformed> {
        let mut input = Reader::new(bytes);
        let tag = input.byte()?;
        if tag == UNWRAPPED {
            return Self::parse_array(&mut input, ty, rows);
        }
        let (length, compressed) = (input.count()?, input.bytes()?);
        let bytes = match tag {
            LZ4 if length <= LZ4_MOST_GROWTH * compressed.len() => {
                lz4_flex::block::decompress(&compressed, length).ok()
            }
            ZSTD => zstd::bulk::decompress(&compressed, length).ok(),
            _ => None,
        };
        let mut input = Reader::new(Buffer::from_vec(bytes.ok_or(Malformed("a block cannot be decompressed"))?));
        ensure(input.byte()? == UNWRAPPED, "a block is compressed twice")?;
        Self::parse_array(&mut input, ty, rows)
    }

    fn parse_array(input: &mut Reader, ty: &ArrowType, rows: usize) -> Parsed<Self> {
        let valid = (input.byte()? != 0).then(|| bits::parse(input, rows)).transpose()?;
        let values = match ty {
            ArrowType::Float32 => Values::Float32(Floats::parse(input, rows)?),
            ArrowType::Float64 => Values::Float64(Floats::parse(input, rows)?),
            ArrowType::BinaryView => Values::Strings(Box::new(Strings::parse(input, rows)?)),
            ArrowType::List(item) => {
                let mut offsets = Ints::<u32>::parse_checked(input, rows)?.decode(0..rows);
                offsets.insert(0, 0);
                let items = ints::accumulate(&mut offsets);
                ensure(i32::try_from(items).is_ok(), "a block's arrays have too many items")?;
                Values::List { offsets, items: Box::new(Self::parse_array(input, item.data_type(), items as usize)?) }
            }
            ArrowType::Struct(fields) => Values::Struct(
                fields.iter().map(|field| Self::parse_array(input, field.data_type(), rows)).collect::<Parsed<_>>()?,
            ),
            other => match other.primitive_width() {
                Some(1) => Values::Bits8(Ints::parse(input, rows)?),
                Some(2) => Values::Bits16(Ints::parse(input, rows)?),
                Some(4) => Values::Bits32(Ints::parse(input, rows)?),
                Some(8) => Values::Bits64(Ints::parse(input, rows)?),
                Some(16) => Values::Bits128 { low: Ints::parse(input, rows)?, high: Ints::parse(input, rows)? },
                _ => return Err(Malformed("an Arrow type has no encoding")),
            },
        };
        Ok(Self { ty: ty.clone(), valid, values })
    }

    pub fn read(&self, rows: &Selection) -> Result<ArrayRef, Malformed> {
        let nulls = self.valid.as_ref().map(|valid| NullBuffer::new(rows.bits(valid)));
        let misfit = |_| Malformed("values do not fit their type");
        Ok(match (&self.values, &self.ty) {
            (Values::Bits8(ints), _) => self.fixed(ints.read(rows), nulls)?,
            (Values::Bits16(ints), _) => self.fixed(ints.read(rows), nulls)?,
            (Values::Bits32(ints), _) => self.fixed(ints.read(rows), nulls)?,
            (Values::Bits64(ints), _) => self.fixed(ints.read(rows), nulls)?,
            (Values::Float32(floats), _) => self.fixed(floats.read(rows), nulls)?,
            (Values::Float64(floats), _) => self.fixed(floats.read(rows), nulls)?,
            (Values::Bits128 { low, high }, ty) => {
                let join = |(low, high)| (i128::from(high) << 64).wrapping_add(i128::from(low as i64));
                let values = low.select(rows).into_iter().zip(high.select(rows)).map(join).collect();
                Arc::new(Decimal128Array::new(values, nulls).with_data_type(ty.clone()))
            }
            (Values::Strings(strings), _) => {
                let (views, buffers, _) = strings.read(rows)?.into_parts();
                // SAFETY: the views and buffers are those of a valid array, and `nulls` has a bit for each view.
                Arc::new(unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) })
            }
            (Values::List { offsets, items }, ArrowType::List(field)) => {
                let items = items.read(&items_of(offsets, rows))?;
                Arc::new(ListArray::try_new(field.clone(), offsets_of(offsets, rows), items, nulls).map_err(misfit)?)
            }
            (Values::Struct(blocks), ArrowType::Struct(fields)) => {
                let arrays = blocks.iter().map(|block| block.read(rows)).collect::<Parsed<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, rows.count()).map_err(misfit)?)
            }
            (Values::List { .. } | Values::Struct(_), _) => unreachable!("values are parsed by their type"),
        })
    }

    fn fixed<T: Word>(&self, values: ScalarBuffer<T>, nulls: Option<NullBuffer>) -> Parsed<ArrayRef> {
        let data = ArrayData::builder(self.ty.clone()).len(values.len()).add_buffer(values.into_inner()).nulls(nulls);
        data.build().map(make_array).or(Err(Malformed("values do not fit their type")))
    }

    /// For a block of strings that has a dictionary: its entries, which may end with NULL, and each selected row's index.
    pub fn dictionary(&self, rows: &Selection) -> Result<Option<(ArrayRef, Vec<u32>)>, Malformed> {
        let Values::Strings(strings) = &self.values else { return Ok(None) };
        let Some((entries, mut codes)) = strings.dictionary(rows)? else { return Ok(None) };
        let Some(valid) = &self.valid else { return Ok(Some((Arc::new(entries), codes))) };
        let nulls = !&rows.bits(valid);
        pando_types::kernels::spread(&vec![entries.len() as u32; nulls.count_set_bits()], &nulls, &mut codes);
        let entries = arrow::compute::concat(&[&entries, &BinaryViewArray::new_null(1)]);
        Ok(Some((entries.or(Err(Malformed("a dictionary is too large")))?, codes)))
    }

    /// For a block of strings without NULLs: some lengths and, with a dictionary, each selected row's index into them.
    pub fn lengths(&self, rows: &Selection) -> Option<(Vec<u32>, Option<Vec<u32>>)> {
        let (Values::Strings(strings), None) = (&self.values, &self.valid) else { return None };
        Some(strings.lengths(rows))
    }

    /// For each selected row, whether its string contains `needle`, if the block has a quick way to tell.
    pub fn containing(&self, rows: &Selection, needle: &[u8]) -> Result<Option<BooleanBuffer>, Malformed> {
        let Values::Strings(strings) = &self.values else { return Ok(None) };
        strings.containing(rows, needle)
    }

    /// A bit for each row of the selection's range, set if the row is selected and passes. `test` sees dictionary
    /// entries or the values of runs where the block has them, and so may see values of rows that are not selected.
    pub fn test<E: From<Malformed>>(
        &self,
        rows: &Selection,
        test: &dyn Fn(&ArrayRef) -> Result<BooleanBuffer, E>,
    ) -> Result<BooleanBuffer, E> {
        let spread = |bits: BooleanBuffer| rows.mask().map_or(bits.clone(), |mask| bits::scatter(&bits, mask));
        let passed = match &self.values {
            Values::Strings(strings) => match strings.dictionary(rows)? {
                Some((entries, codes)) => Some(spread(bits::look_up(&codes, &test(&(Arc::new(entries) as _))?))),
                None => None,
            },
            _ if rows.is_sparse() => None,
            Values::Bits8(ints) => ints.test(rows.range(), &|values| test(&self.fixed(values.into(), None)?))?,
            Values::Bits16(ints) => ints.test(rows.range(), &|values| test(&self.fixed(values.into(), None)?))?,
            Values::Bits32(ints) => ints.test(rows.range(), &|values| test(&self.fixed(values.into(), None)?))?,
            Values::Bits64(ints) => ints.test(rows.range(), &|values| test(&self.fixed(values.into(), None)?))?,
            _ => None,
        };
        let Some(mut passed) = passed else { return Ok(spread(test(&self.read(rows)?)?)) };
        if let Some(valid) = &self.valid {
            let valid = valid.slice(rows.range().start, rows.range().len());
            let null_passes = test(&arrow::array::new_null_array(&self.ty, 1))?.value(0);
            passed = if null_passes { &passed | &!&valid } else { &passed & &valid };
        }
        Ok(rows.mask().map_or(passed.clone(), |mask| &passed & mask))
    }

    /// The block of the kept rows, if it can be made without expanding and compressing the values again.
    pub fn keep(&self, kept: &BooleanBuffer) -> Result<Option<Vec<u8>>, Malformed> {
        let Values::Strings(strings) = &self.values else { return Ok(None) };
        let mut out = Writer(vec![UNWRAPPED, self.valid.is_some().into()]);
        if let Some(valid) = &self.valid {
            bits::write(&bits::gather(valid, kept), &mut out);
        }
        strings.write_kept(kept, &mut out).map(|()| Some(out.0))
    }
}

/// Where the selected lists start among their own items.
fn offsets_of(offsets: &[u32], rows: &Selection) -> OffsetBuffer<i32> {
    if rows.mask().is_some() {
        return OffsetBuffer::from_lengths(rows.map(|row| (offsets[row + 1] - offsets[row]) as usize));
    }
    let offsets = &offsets[rows.range().start..=rows.range().end];
    let rebased = offsets.iter().map(|offset| (offset - offsets[0]) as i32).collect();
    // SAFETY: these are sums of lengths, whose total was checked to fit, so they start at 0 and never fall.
    unsafe { OffsetBuffer::new_unchecked(rebased) }
}

/// The items of the selected lists.
fn items_of(offsets: &[u32], rows: &Selection) -> Selection {
    let offsets = &offsets[rows.range().start..=rows.range().end];
    let range = offsets[0] as usize..offsets[offsets.len() - 1] as usize;
    let mask = rows.mask().map(|mask| {
        let mut items = BooleanBufferBuilder::new(range.len());
        mask.iter().zip(offsets.windows(2)).for_each(|(kept, ends)| items.append_n((ends[1] - ends[0]) as usize, kept));
        items.finish()
    });
    Selection::new(range, mask.as_ref())
}
