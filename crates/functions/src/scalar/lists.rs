//! What the functions on arrays and maps share. They work on the positions of members, and move the members once.

use std::hash::Hash;
use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::DataType as Arrow;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use num_traits::{AsPrimitive, Bounded};
use pando_types::kernels::{bounds, concat, set_positions};
use pando_types::{DataType, Result, fail, list_array};

use crate::columns::{Datum, Number, counts_before, list_parts, map, take};
use crate::headroom::check_members;
use crate::kernel::{Call, Kernel};
use crate::with_integer;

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

    /// For each offset, how many of the members before it have their bit set.
    pub fn counts_before(&self, bits: &BooleanBuffer) -> Vec<i32> {
        counts_before(&self.offsets, bits)
    }

    /// For each array, how many of its members have their bit set.
    pub fn counts(&self, bits: &BooleanBuffer) -> Vec<u32> {
        self.counts_before(bits).array_windows().map(|[start, end]| (end - start) as u32).collect()
    }

    /// For each array, the place from 1 of its first member whose bit is set, or else 0.
    pub fn first_places(&self, bits: &BooleanBuffer) -> Vec<u32> {
        let mut set = set_positions(bits);
        set.push(0);
        let place = |(&[before, after], &start): (&[i32; 2], &i32)| {
            std::hint::select_unpredictable(after > before, (set[before as usize] + 1).wrapping_sub(start as u32), 0)
        };
        self.counts_before(bits).array_windows().zip(self.offsets.iter()).map(place).collect()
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
    check_members(held.saturating_add(more.try_into().unwrap_or(usize::MAX))).map(|all| all - held)
}

/// What `write` appends for each row, and where each row's share begins.
pub(super) fn collect<T>(
    rows: usize,
    mut write: impl FnMut(usize, &mut Vec<T>) -> Result<()>,
) -> Result<(OffsetBuffer<i32>, Vec<T>)> {
    let (mut offsets, mut items) = (Vec::with_capacity(rows + 1), Vec::with_capacity(2 * rows));
    offsets.push(0);
    for row in 0..rows {
        write(row, &mut items)?;
        offsets.push(check_members(items.len())? as i32);
    }
    Ok((OffsetBuffer::new(offsets.into()), items))
}

/// Arrays of members from several sources. `choose` appends their positions for each row, given where each source starts.
pub(super) fn assemble(
    sources: &[&ArrayRef],
    rows: usize,
    mut choose: impl FnMut(usize, &[usize], &mut Vec<u32>) -> Result<()>,
) -> Result<ArrayRef> {
    let mut total = 0;
    let starts: Vec<_> = sources.iter().map(|source| (total, total += source.len()).0).collect();
    check_members(total)?;
    let (offsets, positions) = collect(rows, |row, out| choose(row, &starts, out))?;
    list_array(offsets, take(&concat(&Vec::from_iter(sources.iter().map(|source| source.as_ref())))?, positions)?)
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

/// Numbers the distinct values of arrays of one type, NULL among them. Returns each array's numbers, and a bound above them.
pub(super) fn identify(arrays: &[&ArrayRef]) -> Result<(Vec<Vec<u32>>, usize)> {
    if arrays.iter().all(|array| array.null_count() == 0) {
        match arrays[0].data_type() {
            ty if ty.is_integer() => {
                return Ok(with_integer!(ty, T => of_integers(&Vec::from_iter(arrays.iter().map(|it| T::slice(it))))));
            }
            Arrow::BinaryView => return Ok(in_turn(arrays.iter().map(|array| array.as_binary_view().bytes_iter()))),
            _ => {}
        }
    }
    let converter = RowConverter::new(vec![SortField::new(arrays[0].data_type().clone())])?;
    let encoded = arrays.iter().map(|&array| converter.convert_columns(std::slice::from_ref(array)));
    let encoded = encoded.collect::<Result<Vec<_>, _>>()?;
    Ok(in_turn(encoded.iter().map(|rows| rows.iter().map(|row| row.data()))))
}

/// Integers from a narrow range need no hashing.
fn of_integers<T: Number + Ord + Bounded + Hash + AsPrimitive<u64>>(arrays: &[&[T]]) -> (Vec<Vec<u32>>, usize) {
    let ends = arrays.iter().filter(|array| !array.is_empty()).flat_map(|array| <[T; 2]>::from(bounds(array)));
    let ends = Vec::from_iter(ends);
    let (low, high) = if ends.is_empty() { Default::default() } else { bounds(&ends) };
    let above_low = |number: T| number.as_().wrapping_sub(low.as_());
    if above_low(high) > arrays.iter().map(|array| array.len() as u64).sum() {
        return in_turn(arrays.iter().map(|array| array.iter().copied()));
    }
    (arrays.iter().map(|array| map(array, |number| above_low(number) as u32)).collect(), above_low(high) as usize + 1)
}

fn in_turn<T: Eq + Hash>(arrays: impl Iterator<Item = impl Iterator<Item = T>>) -> (Vec<Vec<u32>>, usize) {
    let mut known = HashMap::new();
    let mut number = |value| {
        let next = known.len() as u32;
        *known.entry(value).or_insert(next)
    };
    (arrays.map(|array| array.map(&mut number).collect()).collect(), known.len())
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
        *slot = (row, std::hint::select_unpredictable(slot.0 == row, slot.1, 0));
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
