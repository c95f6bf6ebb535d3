//! Hashes of rows that are the same on every node, so that a retry is recognised and split as its first attempt was.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType as Arrow;
use pando_formats::InputBlock;
use xxhash_rust::xxh3::xxh3_64;

/// Where the random functions of a sharding key get their values.
#[derive(Clone, Copy)]
pub(super) enum Chance {
    /// From a seed and each row's position, for rows that the client sent and would send again in the same order.
    /// Unlike a hash of the row, this is not upset by a `now()` among the values. Without a seed, the first row gives one.
    Position { seed: Option<u64>, next: u64 },
    /// From each row's values, for rows that a query gives in any order.
    Row,
}

impl Chance {
    /// Returns the chance for this block, and moves on to the next.
    pub fn advance(&mut self, block: &InputBlock) -> Chance {
        let Chance::Position { seed, next } = self else { return Chance::Row };
        if seed.is_none() && block.rows > 0 {
            *seed = Some(row_hashes(block, 1)[0]);
        }
        *next += block.rows as u64;
        Chance::Position { seed: *seed, next: *next - block.rows as u64 }
    }

    pub fn draw(self, block: &InputBlock) -> Vec<u64> {
        match self {
            Chance::Position { seed, next } => {
                (next..).take(block.rows).map(|row| mix(mix(seed.unwrap_or(0), row), 0)).collect()
            }
            Chance::Row => row_hashes(block, block.rows),
        }
    }
}

/// A hash of rows that does not depend on their order, or on how they are cut into blocks.
#[derive(Default)]
pub(super) struct RowDigest(u128);

impl RowDigest {
    pub fn add(&mut self, block: &InputBlock) {
        let widen = |hash: u64| u128::from(hash) << 64 | u128::from(mix(hash, 1));
        self.0 = row_hashes(block, block.rows).into_iter().fold(self.0, |sum, hash| sum.wrapping_add(widen(hash)));
    }

    pub fn to_bytes(&self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}

fn row_hashes(block: &InputBlock, rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    block.columns.iter().for_each(|column| fold_into(&mut hashes, &column.values.slice(0, rows)));
    hashes
}

/// Mixes each value into the hash of its row.
fn fold_into(hashes: &mut [u64], values: &dyn Array) {
    let before = values.nulls().map(|nulls| (nulls, hashes.to_vec()));
    match values.data_type() {
        Arrow::BinaryView => fold(hashes, values.as_binary_view().bytes_iter().map(xxh3_64)),
        Arrow::Struct(_) => values.as_struct().columns().iter().for_each(|member| fold_into(hashes, member)),
        Arrow::List(_) => {
            let (list, offsets) = (values.as_list::<i32>(), values.as_list::<i32>().offsets());
            let first = offsets[0] as usize;
            let mut elements = vec![0; offsets[hashes.len()] as usize - first];
            let count = elements.len();
            fold_into(&mut elements, &list.values().slice(first, count));
            let rows = offsets.windows(2).map(|ends| &elements[ends[0] as usize - first..ends[1] as usize - first]);
            fold(hashes, rows.map(|row| row.iter().copied().fold(row.len() as u64, mix)));
        }
        primitive => {
            let (data, width) = (values.to_data(), primitive.primitive_width().unwrap_or(1));
            let bytes = data.buffers().first().map_or(&[][..], |buffer| &buffer[data.offset() * width..]);
            match width {
                1 => fold(hashes, bytes.iter().map(|byte| u64::from(*byte))),
                2 => fold(hashes, bytes.as_chunks().0.iter().map(|word| u16::from_le_bytes(*word).into())),
                4 => fold(hashes, bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word).into())),
                8 => fold(hashes, bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))),
                _ => fold(hashes, bytes.chunks(width).map(xxh3_64)),
            }
        }
    }
    // What lies under a NULL is arbitrary, and must not count.
    if let Some((nulls, before)) = before {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = !mix(before[row], u64::MAX));
    }
}

fn fold(hashes: &mut [u64], values: impl Iterator<Item = u64>) {
    hashes.iter_mut().zip(values).for_each(|(hash, value)| *hash = mix(*hash, value));
}

/// For a given `hash`, no two values give the same result.
fn mix(hash: u64, value: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let once = (hash.wrapping_add(ODD) ^ value).wrapping_mul(ODD);
    let twice = (once ^ once >> 32).wrapping_mul(ODD);
    twice ^ twice >> 29
}
