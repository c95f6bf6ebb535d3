//! Hashes of many short strings side by side. Each step of one hash waits for the last, so only this fills a vector.

use std::array::from_fn;
use std::hint::select_unpredictable;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use md5::{Digest, Md5};
use multiversion::multiversion;
use pando_types::Result;

use super::hash_algorithms::{short_sip64, sip64};
use crate::columns::{INLINE_BYTES, map, strings_of, test};

/// The four words of this many states fill the registers of AVX2, and leave a few to work in.
const LANES: usize = 24;
/// A longer string does not fit one block with its padding.
const LONGEST: usize = 55;
const INITIAL: [u32; 4] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476];
const SHIFTS: [[u32; 4]; 4] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];
/// As RFC 1321 defines them.
static SINES: LazyLock<[u32; 64]> =
    LazyLock::new(|| from_fn(|step| ((step as f64 + 1.0).sin().abs() * 2f64.powi(32)) as u32));

type Lanes = [u32; LANES];

pub(super) fn sip64s(strings: &BinaryViewArray) -> Vec<u64> {
    let (views, long) = (strings.views(), test(strings.views(), |view| view as u32 as usize > INLINE_BYTES));
    if long.count_set_bits() > views.len() / 2 {
        return strings.bytes_iter().map(sip64).collect();
    }
    // A short string lies in its view, followed by zeros.
    let last = |view: u128| {
        select_unpredictable((view as u32) < 8, (view >> 32) as u64, (view >> 96) as u64) | (view as u64) << 56
    };
    let (firsts, lasts) = (map(views, |view| (view >> 32) as u64), map(views, last));
    let mut hashes = short_sip64s(firsts, &lasts);
    long.set_indices().for_each(|row| hashes[row] = sip64(strings.value(row)));
    hashes
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn short_sip64s(mut firsts: Vec<u64>, lasts: &[u64]) -> Vec<u64> {
    for (first, &last) in firsts.iter_mut().zip(lasts) {
        *first = short_sip64(*first, last);
    }
    firsts
}

pub(super) fn md5s(strings: &BinaryViewArray) -> Result<ArrayRef> {
    let mut digests: Vec<[u32; 4]> = Vec::with_capacity(strings.len() + 1);
    for views in strings.views().chunks(LANES) {
        let (first, mut words) = (digests.len(), [[0; LANES]; 16]);
        for (lane, &view) in views.iter().enumerate() {
            let length = view as u32;
            if length as usize <= INLINE_BYTES {
                let text = view >> 32 | 0x80 << (8 * length);
                (0..4).for_each(|word| words[word][lane] = (text >> (32 * word)) as u32);
                words[14][lane] = 8 * length;
            } else if length as usize <= LONGEST {
                let block = padded(strings.value(first + lane));
                words.iter_mut().zip(block.as_chunks().0).for_each(|(word, own)| word[lane] = u32::from_le_bytes(*own));
            }
        }
        let states = compress(&words, &SINES);
        digests.extend((0..views.len()).map(|lane| from_fn(|word| states[word][lane].to_le())));
    }
    for row in test(strings.views(), |view| view as u32 as usize > LONGEST).set_indices() {
        digests[row] = bytemuck::cast::<[u8; 16], _>(Md5::digest(strings.value(row)).into());
    }
    let mut bytes = Vec::with_capacity(16 * (digests.len() + 1));
    bytes.extend_from_slice(bytemuck::cast_slice(&digests));
    strings_of(bytes, &vec![16; digests.len()])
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
    round::<0>(&mut states, words, sines, |b, c, d| b & c | !b & d);
    round::<1>(&mut states, words, sines, |b, c, d| d & b | !d & c);
    round::<2>(&mut states, words, sines, |b, c, d| b ^ c ^ d);
    round::<3>(&mut states, words, sines, |b, c, d| c ^ (b | !d));
    for (lanes, initial) in states.iter_mut().zip(INITIAL) {
        lanes.iter_mut().for_each(|word| *word = word.wrapping_add(initial));
    }
    states
}

#[inline(always)]
fn round<const NUMBER: usize>(
    [a, b, c, d]: &mut [Lanes; 4],
    words: &[Lanes; 16],
    sines: &[u32; 64],
    mix: impl Fn(u32, u32, u32) -> u32 + Copy,
) {
    let input =
        |step: usize| (&words[[step, 5 * step + 1, 3 * step + 5, 7 * step][NUMBER] % 16], sines[16 * NUMBER + step]);
    for first in (0..16).step_by(4) {
        step(a, [b, c, d], input(first), SHIFTS[NUMBER][0], mix);
        step(d, [a, b, c], input(first + 1), SHIFTS[NUMBER][1], mix);
        step(c, [d, a, b], input(first + 2), SHIFTS[NUMBER][2], mix);
        step(b, [c, d, a], input(first + 3), SHIFTS[NUMBER][3], mix);
    }
}

#[inline(always)]
fn step(
    a: &mut Lanes,
    [b, c, d]: [&Lanes; 3],
    (word, sine): (&Lanes, u32),
    shift: u32,
    mix: impl Fn(u32, u32, u32) -> u32,
) {
    for lane in 0..LANES {
        let sum = a[lane].wrapping_add(sine).wrapping_add(word[lane]).wrapping_add(mix(b[lane], c[lane], d[lane]));
        a[lane] = b[lane].wrapping_add(sum.rotate_left(shift));
    }
}
