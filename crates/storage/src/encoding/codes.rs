//! For each row, the number of its entry in a block's dictionary of strings.
//!
//! Entries are numbered in the order in which they first come up. So where many rows bring a new one, a bit for each row
//! can say so, and only the other rows need a number.

use arrow::buffer::BooleanBuffer;
use pando_types::kernels::spread;

use super::bits;
use super::ints::{self, Ints};
use super::selection::Selection;
use super::wire::{Parsed, Reader, Writer, ensure};

/// Marking new entries slows reading a little, and pays if one row in this many brings one.
const NEW_ONE_IN: usize = 5;

pub struct Codes {
    /// The rows that bring the next entry, if they are marked.
    new: Option<BooleanBuffer>,
    /// The codes of the other rows.
    others: Ints<u32>,
}

impl Codes {
    pub fn write(codes: Vec<u32>, entries: usize, out: &mut Writer) {
        let is_marked = entries * NEW_ONE_IN >= codes.len();
        out.byte(is_marked.into());
        if !is_marked {
            return ints::write(&codes, out);
        }
        let mut next = 0;
        let new = BooleanBuffer::collect_bool(codes.len(), |row| {
            let is_new = codes[row] == next;
            next += u32::from(is_new);
            is_new
        });
        bits::write(&new, out);
        ints::write(&Selection::new(0..codes.len(), Some(&!&new)).keep(codes), out);
    }

    pub fn parse(input: &mut Reader, rows: usize, entries: usize) -> Parsed<Self> {
        let new = (input.byte()? != 0).then(|| bits::parse(input, rows)).transpose()?;
        let marked = new.as_ref().map_or(0, BooleanBuffer::count_set_bits);
        ensure(marked <= entries, "more rows bring an entry than there are entries")?;
        Ok(Self { new, others: Ints::parse(input, rows - marked)? })
    }

    pub fn select(&self, rows: &Selection) -> Vec<u32> {
        let Some(new) = &self.new else { return self.others.select(rows) };
        let (mut codes, is_new) = (vec![0; rows.count()], rows.bits(new));
        spread(&rows.among(new).map(|entry| entry as u32), &is_new, &mut codes);
        spread(&self.others.select(&rows.among(&!new)), &!&is_new, &mut codes);
        codes
    }
}
