//! `-ForEach`: runs a function apart for each place in a group's arrays.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use pando_types::kernels::append_first;
use pando_types::{DataType, Result, Value, error, list_array, tuple_array};

use super::{Accumulator, Aggregate, Groups, grown};
use crate::columns::{Number, aligned_members, list_parts, take};

/// So many cells are copied at a time, however few a row needs.
const EAGER: usize = 8;

/// A state is an array of tuples in order of place: the place, and the function's state there.
struct Placed {
    function: Box<dyn Accumulator>,
    groups: Vec<Places>,
    cells: u32,
}

/// The function's own group for each place.
#[derive(Clone, Default)]
struct Places {
    count: usize,
    first: [u32; EAGER],
    further: Vec<u32>,
}

impl Places {
    #[cold]
    fn grow(&mut self, count: usize, cells: &mut u32) {
        for place in self.count..count {
            match self.first.get_mut(place) {
                Some(cell) => *cell = *cells,
                None => self.further.push(*cells),
            }
            *cells += 1;
        }
        self.count = count;
    }

    #[inline(always)]
    fn append(&self, count: usize, out: &mut Vec<u32>) {
        append_first(out, self.first, count);
        if count > EAGER {
            out.extend_from_slice(&self.further[..count - EAGER]);
        }
    }
}

pub(super) fn by_position(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let elements = arguments.iter().map(DataType::element).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    let elements =
        elements.ok_or_else(|| error!(ILLEGAL_TYPE_OF_ARGUMENT, "The arguments of {name}ForEach must be arrays"))?;
    let function = Aggregate::resolve(name, parameters, &elements)?;
    let (result, state) = (function.result.clone(), DataType::tuple([DataType::UInt64, function.state.clone()]));
    let make = move || Placed { function: function.accumulator(), groups: Vec::new(), cells: 0 };
    Ok(Aggregate::new(DataType::array(result), DataType::array(state), make).never_null())
}

impl Placed {
    /// The cell of each member of the rows' arrays.
    fn cells_of(&mut self, offsets: &[i32], groups: Groups) -> Vec<u32> {
        let (all, mut cells) =
            (grown(&mut self.groups, groups.count()), Vec::with_capacity(offsets[offsets.len() - 1] as usize + EAGER));
        groups.for_each(|row, group| {
            let (places, count) = (&mut all[group], (offsets[row + 1] - offsets[row]) as usize);
            if places.count < count {
                places.grow(count, &mut self.cells);
            }
            places.append(count, &mut cells);
        });
        cells
    }

    /// Puts what the cells have in the order of their groups and places.
    fn arranged(&mut self, groups: usize, of_cells: &ArrayRef) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
        let (all, mut cells) = (grown(&mut self.groups, groups), Vec::new());
        all.iter().for_each(|places| places.append(places.count, &mut cells));
        Ok((OffsetBuffer::from_lengths(all.iter().map(|places| places.count)), take(of_cells, cells)?))
    }
}

impl Accumulator for Placed {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let (offsets, members) = aligned_members(arguments)?;
        let cells = self.cells_of(&offsets, groups);
        self.function.update(&members, Groups::Each(&cells, self.cells as usize))
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (offsets, entries) = list_parts(states);
        let cells = self.cells_of(&offsets, groups);
        self.function.merge(entries.as_struct().column(1), Groups::Each(&cells, self.cells as usize))
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let states = self.function.states(self.cells as usize)?;
        let (offsets, states) = self.arranged(groups, &states)?;
        let places = u64::array(offsets.lengths().flat_map(|count| 0..count as u64).collect());
        list_array(offsets, tuple_array(vec![places, states.clone()], states.len())?)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let results = self.function.results(self.cells as usize)?;
        let (offsets, results) = self.arranged(groups, &results)?;
        list_array(offsets, results)
    }

    fn bytes(&self) -> usize {
        self.function.bytes() + size_of_val(self.groups.as_slice()) + self.cells as usize * size_of::<u32>()
    }
}
