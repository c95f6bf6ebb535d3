//! What the functions on arrays and maps share. They work on the positions of members, and move the members once.

use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef};
use arrow::buffer::OffsetBuffer;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use pando_types::{DataType, Result, fail, list_array};

use crate::columns::{Datum, list_parts, take};
use crate::headroom::check_column;
use crate::kernel::{Call, Kernel};

/// The most members that a function makes for one block, as in ClickHouse.
const MAX_MEMBERS: usize = 500_000_000;
/// What a member takes while it is made: its position, and then its value.
const MEMBER_BYTES: usize = 24;

/// An argument that is an array or a map.
pub(super) struct Lists {
    pub offsets: OffsetBuffer<i32>,
    pub members: ArrayRef,
    constant: bool,
}

impl Lists {
    /// A constant's members are there only once.
    pub fn of(argument: &Datum) -> Self {
        let (offsets, members) = list_parts(&argument.array);
        Self { offsets, members, constant: argument.constant }
    }

    /// Arguments whose members stand side by side, each row with its own.
    pub fn aligned(arguments: &[Datum], rows: usize) -> Result<Vec<Self>> {
        let whole = |argument: &Datum| Ok(Self::of(&argument.clone().into_array(rows)?.into()));
        let all = arguments.iter().map(whole).collect::<Result<Vec<_>>>()?;
        if all.iter().any(|other| other.offsets != all[0].offsets) {
            fail!(SIZES_OF_ARRAYS_DONT_MATCH, "The arrays must have equal sizes");
        }
        Ok(all)
    }

    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        let row = if self.constant { 0 } else { row };
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// Arrays of the members whose positions `choose` appends for each row.
    pub fn pick(&self, rows: usize, mut choose: impl FnMut(usize, &mut Vec<u32>)) -> Result<ArrayRef> {
        let (offsets, positions) = collect(rows, |row, out| {
            choose(row, out);
            Ok(())
        })?;
        list_array(offsets, take(&self.members, positions)?)
    }
}

pub(super) fn is_array(ty: &DataType) -> bool {
    matches!(ty.plain(), DataType::Array(_))
}

pub(super) fn is_map(ty: &DataType) -> bool {
    matches!(ty.plain(), DataType::Map(..))
}

pub(super) fn element_of(call: &Call, index: usize) -> Result<DataType> {
    call.ty(index).element().filter(|_| is_array(call.ty(index))).ok_or_else(|| call.illegal())
}

/// Checks, before making them, that `more` members may join the `held` ones.
pub(super) fn allow(held: usize, more: u128) -> Result<usize> {
    if held as u128 + more > MAX_MEMBERS as u128 {
        fail!(TOO_LARGE_ARRAY_SIZE, "The arrays of one block may have at most {MAX_MEMBERS} members");
    }
    check_column((held + more as usize) * MEMBER_BYTES)?;
    Ok(more as usize)
}

/// What `write` appends for each row, and where each row's share begins.
pub(super) fn collect<T>(
    rows: usize,
    mut write: impl FnMut(usize, &mut Vec<T>) -> Result<()>,
) -> Result<(OffsetBuffer<i32>, Vec<T>)> {
    let (mut offsets, mut items) = (Vec::with_capacity(rows + 1), Vec::new());
    offsets.push(0);
    for row in 0..rows {
        write(row, &mut items)?;
        offsets.push(allow(0, items.len() as u128)? as i32);
    }
    Ok((OffsetBuffer::new(offsets.into()), items))
}

/// Arrays of members from several sources. `choose` appends a source and a position in it for each.
pub(super) fn assemble(
    sources: &[&ArrayRef],
    rows: usize,
    choose: impl FnMut(usize, &mut Vec<(usize, usize)>) -> Result<()>,
) -> Result<ArrayRef> {
    let (offsets, places) = collect(rows, choose)?;
    let sources: Vec<_> = sources.iter().map(|source| source.as_ref()).collect();
    list_array(offsets, arrow::compute::interleave(&sources, &places)?)
}

/// Picks members of the last argument. `picker` sees the members of the first, which has the same shape.
pub(super) fn rearrange<Pick: FnMut(Range<usize>, &mut Vec<u32>)>(
    call: &Call,
    count: RangeInclusive<usize>,
    picker: impl Fn(&ArrayRef) -> Result<Pick> + Send + Sync + 'static,
) -> Result<Kernel> {
    let last = call.count(count)? - 1;
    if call.types().any(|ty| ty.element().is_none()) || is_map(call.ty(last)) != call.name.starts_with("map") {
        return Err(call.illegal());
    }
    Ok(Kernel::new(call.ty(last).clone(), move |args, rows| {
        let lists = Lists::aligned(args, rows)?;
        let mut pick = picker(&lists[0].members)?;
        lists[last].pick(rows, |row, out| pick(lists[0].range(row), out))
    }))
}

/// Numbers the distinct values of arrays of one type, NULL among them. Returns each array's numbers, and their count.
pub(super) fn identify(arrays: &[&ArrayRef]) -> Result<(Vec<Vec<u32>>, usize)> {
    let converter = RowConverter::new(vec![SortField::new(arrays[0].data_type().clone())])?;
    let encoded = arrays.iter().map(|&array| converter.convert_columns(std::slice::from_ref(array)));
    let (encoded, mut known) = (encoded.collect::<Result<Vec<_>, _>>()?, HashMap::new());
    let mut number = |bytes| {
        let next = known.len() as u32;
        *known.entry(bytes).or_insert(next)
    };
    let numbers = encoded.iter().map(|rows| rows.iter().map(|row| number(row.data())).collect()).collect();
    Ok((numbers, known.len()))
}

/// Counts by value within one row at a time, without clearing between rows.
pub(super) struct Tally(Vec<(usize, u32)>);

impl Tally {
    pub fn new(values: usize) -> Self {
        Self(vec![(0, 0); values])
    }

    #[inline]
    pub fn of(&mut self, row: usize, value: u32) -> &mut u32 {
        let slot = &mut self.0[value as usize];
        if slot.0 != row {
            *slot = (row, 0);
        }
        &mut slot.1
    }

    /// Counts one more, and returns the new count.
    #[inline]
    pub fn add(&mut self, row: usize, value: u32) -> u32 {
        let count = self.of(row, value);
        *count += 1;
        *count
    }
}
