//! What the formats that go row by row share: the values of a row, between bytes that are the same in every row.

use pando_types::kernels::append;
use pando_types::text::Printer;
use rayon::prelude::*;

/// The rows that one core takes at a time. Their text stays in its cache until it has been copied.
const ROWS_PER_TASK: usize = 2048;

/// Bytes with room behind them, which makes them quicker to copy.
struct Fixed(Vec<u8>, usize);

impl Fixed {
    fn new(bytes: &[u8]) -> Self {
        Self([bytes, &[0; 64]].concat(), bytes.len())
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        match self.1 {
            0 => {}
            1 => out.push(self.0[0]),
            length => append(out, &self.0, length),
        }
    }
}

pub struct Rows<'a> {
    cells: Vec<(Fixed, Printer<'a>)>,
    end: Fixed,
    /// Between two rows.
    gap: Fixed,
}

impl<'a> Rows<'a> {
    /// Each cell has the bytes that come before it.
    pub fn new(cells: impl IntoIterator<Item = (Vec<u8>, Printer<'a>)>, end: &[u8], gap: &[u8]) -> Self {
        let cells = cells.into_iter().map(|(before, print)| (Fixed::new(&before), print)).collect();
        Self { cells, end: Fixed::new(end), gap: Fixed::new(gap) }
    }

    pub fn write_one(&self, row: usize, out: &mut Vec<u8>) {
        for (before, print) in &self.cells {
            before.write(out);
            print(row, out);
        }
        self.end.write(out);
    }

    /// `follows` tells that rows of an earlier batch come before these.
    pub fn write(&self, rows: usize, follows: bool, out: &mut Vec<u8>) {
        let write_from = |first: usize, out: &mut Vec<u8>| {
            for row in first..rows.min(first + ROWS_PER_TASK) {
                if follows || row > 0 {
                    self.gap.write(out);
                }
                self.write_one(row, out);
            }
        };
        let start = out.len();
        write_from(0, out);
        if rows <= ROWS_PER_TASK {
            return;
        }
        let likely_bytes = (out.len() - start) * 9 / 8;
        let text_from = |first| {
            let mut text = Vec::with_capacity(likely_bytes.min(1 << 20));
            write_from(first, &mut text);
            text
        };
        let texts: Vec<_> = (ROWS_PER_TASK..rows).into_par_iter().step_by(ROWS_PER_TASK).map(text_from).collect();
        out.reserve(texts.iter().map(Vec::len).sum());
        texts.into_iter().for_each(|text| out.extend_from_slice(&text));
    }
}
