//! MD5 of many short strings side by side. Each step of one digest waits for the last, so only this fills a vector.

use std::array::from_fn;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use md5::{Digest, Md5};
use multiversion::multiversion;
use pando_types::Result;

use crate::columns::build_strings;

const LANES: usize = 32;
/// A longer string does not fit one block with its padding.
const LONGEST: usize = 55;
const INITIAL: [u32; 4] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476];
const SHIFTS: [[u32; 4]; 4] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];
/// As RFC 1321 defines them.
static SINES: LazyLock<[u32; 64]> =
    LazyLock::new(|| from_fn(|step| ((step as f64 + 1.0).sin().abs() * 2f64.powi(32)) as u32));

type Lanes = [u32; LANES];

pub(super) fn digests(strings: &BinaryViewArray) -> Result<ArrayRef> {
    let (mut words, mut states) = ([[0; LANES]; 16], [[0; LANES]; 4]);
    build_strings(strings.len(), |row, out| {
        if row % LANES == 0 {
            for (lane, bytes) in (row..strings.len()).take(LANES).map(|row| strings.value(row)).enumerate() {
                let block = padded(&bytes[..bytes.len().min(LONGEST)]);
                words.iter_mut().zip(block.as_chunks().0).for_each(|(word, own)| word[lane] = u32::from_le_bytes(*own));
            }
            states = compress(&words, &SINES);
        }
        match strings.value(row) {
            bytes if bytes.len() > LONGEST => out.extend_from_slice(&Md5::digest(bytes)),
            _ => {
                out.extend_from_slice(from_fn::<_, 4, _>(|word| states[word][row % LANES].to_le_bytes()).as_flattened())
            }
        }
        Ok(())
    })
}

fn padded(bytes: &[u8]) -> [u8; 64] {
    let mut block = [0; 64];
    block[..bytes.len()].copy_from_slice(bytes);
    block[bytes.len()] = 0x80;
    block[56..].copy_from_slice(&(8 * bytes.len() as u64).to_le_bytes());
    block
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn compress(words: &[Lanes; 16], sines: &[u32; 64]) -> [Lanes; 4] {
    let mut states = INITIAL.map(|word| [word; LANES]);
    round(&mut states, words, sines, 0, |b, c, d| b & c | !b & d);
    round(&mut states, words, sines, 1, |b, c, d| d & b | !d & c);
    round(&mut states, words, sines, 2, |b, c, d| b ^ c ^ d);
    round(&mut states, words, sines, 3, |b, c, d| c ^ (b | !d));
    for (lanes, initial) in states.iter_mut().zip(INITIAL) {
        lanes.iter_mut().for_each(|word| *word = word.wrapping_add(initial));
    }
    states
}

#[inline(always)]
fn round(
    states: &mut [Lanes; 4],
    words: &[Lanes; 16],
    sines: &[u32; 64],
    number: usize,
    mix: impl Fn(u32, u32, u32) -> u32,
) {
    for step in 0..16 {
        let word = &words[[step, 5 * step + 1, 3 * step + 5, 7 * step][number] % 16];
        let (sine, shift) = (sines[16 * number + step], SHIFTS[number][step % 4]);
        let [mut a, b, c, d] = *states;
        for lane in 0..LANES {
            let sum = a[lane].wrapping_add(mix(b[lane], c[lane], d[lane])).wrapping_add(sine).wrapping_add(word[lane]);
            a[lane] = b[lane].wrapping_add(sum.rotate_left(shift));
        }
        *states = [d, a, b, c];
    }
}
