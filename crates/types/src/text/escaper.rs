//! Prints the strings of a large column, with no branch on each byte and no copy of a varying length.

use arrow::array::{BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};

use super::Style;
use crate::kernels::{append_first, top_bits};

/// Longer strings go the plain way.
const LONGEST: usize = 64;

pub(super) struct Escaper {
    style: Style,
    quote: Spelling,
    /// What the style makes of each ASCII byte.
    spellings: [Spelling; 128],
    /// The printable ones that it changes. No style has more.
    specials: [u8; 3],
    /// Whether it may change bytes beyond ASCII.
    checks_utf8: bool,
}

#[derive(Clone, Copy)]
struct Spelling([u8; 8], usize);

impl Spelling {
    fn of(write: impl Fn(&mut Vec<u8>), scratch: &mut Vec<u8>) -> Self {
        let mut bytes = [0; 8];
        scratch.clear();
        write(scratch);
        bytes[..scratch.len()].copy_from_slice(scratch);
        Self(bytes, scratch.len())
    }

    #[inline(always)]
    fn write(self, out: &mut Vec<u8>) {
        append_first(out, self.0, self.1);
    }
}

impl Escaper {
    pub fn new(style: Style) -> Self {
        let scratch = &mut Vec::new();
        let spellings = std::array::from_fn(|byte| Spelling::of(|out| style.escape(&[byte as u8], out), scratch));
        let mut changed = (b' '..0x80).filter(|&byte| spellings[usize::from(byte)].1 != 1);
        let specials = std::array::from_fn(|_| changed.next().unwrap_or(0));
        assert!(changed.next().is_none(), "a style changes at most three printable bytes");
        let checks_utf8 = matches!(style, Style::Json(json) if json.repair_utf8);
        Self { style, quote: Spelling::of(|out| style.quote(out), scratch), spellings, specials, checks_utf8 }
    }

    #[inline(always)]
    pub fn write(&self, strings: &BinaryViewArray, row: usize, out: &mut Vec<u8>) {
        let view = strings.views()[row];
        let ByteView { length, buffer_index, offset, .. } = view.into();
        if length <= MAX_INLINE_VIEW_LEN {
            return self.write_short(length as usize, |at| (view >> 32 >> (8 * at)).to_le_bytes(), out);
        }
        match strings.data_buffers()[buffer_index as usize][offset as usize..].first_chunk::<{ 2 * LONGEST }>() {
            Some(text) if length as usize <= LONGEST => {
                self.write_short(length as usize, |at| *text[at..].first_chunk().unwrap_or(&[0; LONGEST]), out)
            }
            _ => self.style.string(strings.value(row), out),
        }
    }

    /// `from` gives the bytes from a place in the string on, and whatever follows it.
    #[inline(always)]
    fn write_short<const N: usize>(&self, length: usize, from: impl Fn(usize) -> [u8; N], out: &mut Vec<u8>) {
        let ([a, b, c], text, own) = (self.specials, from(0), !u64::MAX.unbounded_shl(length as u32));
        if self.checks_utf8 && top_bits(&text) & own != 0 {
            return self.style.string(&text[..length], out);
        }
        let mut flags = text;
        for byte in &mut flags {
            *byte = if (*byte < b' ') | (*byte == a) | (*byte == b) | (*byte == c) { u8::MAX } else { 0 };
        }
        let (mut marks, mut copied) = (top_bits(&flags) & own, 0);
        self.quote.write(out);
        while marks != 0 {
            let at = marks.trailing_zeros() as usize;
            append_first(out, from(copied), at - copied);
            self.spellings[usize::from(text[at] & 0x7f)].write(out);
            (marks, copied) = (marks & (marks - 1), at + 1);
        }
        append_first(out, from(copied), length - copied);
        self.quote.write(out);
    }
}
