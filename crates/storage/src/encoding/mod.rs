//! Turns some tens of thousands of a column's values into a block of bytes, and back.
//!
//! Each block picks its own encoding from a sample of its values. All of them are light: a reader can decode a range
//! or a few rows without the rest, and can run a filter on a dictionary or on runs instead of on every row.
//!
//! | Values | Encodings |
//! |---|---|
//! | integers, dates, decimals | plain, constant, bit-packed, delta, runs, sparse, dictionary; two deep |
//! | floats | scaled to integers (ALP), or their bits as integers |
//! | strings | a dictionary or not; shared prefixes or not; then raw, FSST or LZ4 |
//! | arrays, maps, tuples, NULLs | lengths and bitmaps as integers, then the inner values |

pub mod bits;
mod block;
mod choice;
mod codes;
mod entries;
mod floats;
mod halves;
mod ints;
mod packed;
mod prefixes;
mod repeats;
mod selection;
mod strings;
mod strung;
mod symbols;
mod wire;
mod word;

pub use block::{Block, BlockEncoder};
pub use repeats::find_repeats;
pub use selection::Selection;
pub use wire::Malformed;

const _: () = assert!(cfg!(target_endian = "little"), "blocks hold little-endian words and are read in place");

/// What a column's `CODEC` asks for on top of the light encodings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    Automatic,
    /// Strings are stored as they are.
    None,
    Lz4,
    Zstd(i32),
}
