//! Bit-packing: each chunk of 1024 integers is stored as offsets from its minimum, in as few bits as they need.
//!
//! The layout is vertical. Values are dealt in turn to `LANES` lanes and each lane packs its own bits, so a row of
//! neighbouring values sits at one shift in neighbouring words. Unpacking a row is then one shift and one mask on a
//! whole vector, at any width, and the compiler emits it for whichever instructions the processor turns out to have.

use std::mem::MaybeUninit;
use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use multiversion::multiversion;

use super::wire::{Parsed, Reader, Writer, ensure};
use super::word::Word;

pub const CHUNK: usize = 1024;

/// What a chunk's values have in common.
#[derive(Clone, Copy)]
pub struct Frame<T> {
    pub base: T,
    pub width: usize,
}

/// Measures signed distances from the first value, so that small numbers of either sign pack well.
#[multiversion(targets = "simd")]
pub fn frame<T: Word>(chunk: &[T]) -> Frame<T> {
    let origin = chunk[0].wrapping_add(&(T::one() << (T::BITS - 1)));
    let (mut low, mut high) = (T::max_value(), T::zero());
    for value in chunk {
        let offset = value.wrapping_sub(&origin);
        (low, high) = (low.min(offset), high.max(offset));
    }
    Frame { base: origin.wrapping_add(&low), width: (high - low).width() }
}

fn word_count<T: Word>(values: usize, width: usize) -> usize {
    (values.div_ceil(T::LANES) * width).div_ceil(T::BITS) * T::LANES
}

pub fn write<T: Word>(values: &[T], frames: &[Frame<T>], out: &mut Writer) {
    out.words(&frames.iter().map(|frame| frame.base).collect::<Vec<_>>());
    out.words(&frames.iter().map(|frame| frame.width as u8).collect::<Vec<_>>());
    out.align();
    let mut words = [T::zero(); CHUNK];
    for (chunk, frame) in values.chunks(CHUNK).zip(frames).filter(|(_, frame)| frame.width > 0) {
        let words = &mut words[..word_count::<T>(chunk.len(), frame.width)];
        words.fill(T::zero());
        if chunk.len() == CHUNK {
            pack(chunk, *frame, words);
        } else {
            let mut padded = chunk.to_vec();
            padded.resize(chunk.len().next_multiple_of(T::LANES), frame.base);
            pack(&padded, *frame, words);
        }
        out.words(words);
    }
}

#[multiversion(targets = "simd")]
fn pack<T: Word>(values: &[T], frame: Frame<T>, words: &mut [T]) {
    for (row, values) in values.chunks_exact(T::LANES).enumerate() {
        let (at, shift) = (row * frame.width / T::BITS * T::LANES, row * frame.width % T::BITS);
        for (word, value) in words[at..at + T::LANES].iter_mut().zip(values) {
            *word = *word | value.wrapping_sub(&frame.base) << shift;
        }
        if shift + frame.width > T::BITS {
            for (word, value) in words[at + T::LANES..at + 2 * T::LANES].iter_mut().zip(values) {
                *word = value.wrapping_sub(&frame.base) >> (T::BITS - shift);
            }
        }
    }
}

#[multiversion(targets = "simd")]
fn unpack<T: Word>(words: &[T], frame: Frame<T>, out: &mut [MaybeUninit<T>]) {
    if frame.width == 0 {
        return out.fill(MaybeUninit::new(frame.base));
    }
    let mask = T::max_value() >> (T::BITS - frame.width);
    for (row, out) in out.chunks_exact_mut(T::LANES).enumerate() {
        let (at, shift) = (row * frame.width / T::BITS * T::LANES, row * frame.width % T::BITS);
        let low = &words[at..at + T::LANES];
        if shift + frame.width <= T::BITS {
            for lane in 0..T::LANES {
                out[lane].write((low[lane] >> shift & mask).wrapping_add(&frame.base));
            }
        } else {
            let high = &words[at + T::LANES..at + 2 * T::LANES];
            for lane in 0..T::LANES {
                let bits = low[lane] >> shift | high[lane] << (T::BITS - shift);
                out[lane].write((bits & mask).wrapping_add(&frame.base));
            }
        }
    }
}

pub struct Packed<T: Word> {
    /// Each chunk's frame, and where its words start.
    chunks: Vec<(Frame<T>, usize)>,
    words: ScalarBuffer<T>,
}

impl<T: Word> Packed<T> {
    pub fn parse(input: &mut Reader, length: usize) -> Parsed<Self> {
        let bases = input.words::<T>(length.div_ceil(CHUNK))?;
        let widths = input.words::<u8>(bases.len())?;
        let (mut chunks, mut total) = (Vec::with_capacity(bases.len()), 0);
        for (chunk, (&base, &width)) in bases.iter().zip(&widths).enumerate() {
            let width = usize::from(width);
            ensure(width <= T::BITS, "a bit width is too large")?;
            chunks.push((Frame { base, width }, total));
            total += word_count::<T>(CHUNK.min(length - chunk * CHUNK), width);
        }
        Ok(Self { chunks, words: input.words(total)? })
    }

    pub fn decode(&self, range: Range<usize>) -> Vec<T> {
        let (first, skipped) = (range.start / CHUNK, range.start % CHUNK);
        let length = (skipped + range.len()).next_multiple_of(T::LANES);
        let (mut values, chunks) = (Vec::with_capacity(length), &self.chunks[first..][..length.div_ceil(CHUNK)]);
        for (out, &(frame, start)) in values.spare_capacity_mut()[..length].chunks_mut(CHUNK).zip(chunks) {
            unpack(&self.words[start..], frame, out);
        }
        // SAFETY: there is a frame for each chunk, and `unpack` fills all of one that is a whole number of rows.
        unsafe { values.set_len(skipped + range.len()) };
        values.drain(..skipped);
        values
    }

    #[inline]
    pub fn get(&self, index: usize) -> T {
        let (Frame { base, width }, start) = self.chunks[index / CHUNK];
        if width == 0 {
            return base;
        }
        let bit = index % CHUNK / T::LANES * width;
        let (at, shift) = (start + bit / T::BITS * T::LANES + index % T::LANES, bit % T::BITS);
        // Reading the same word twice where the value does not straddle is cheaper than a branch on it.
        let next = self.words[at + usize::from(shift + width > T::BITS) * T::LANES];
        let bits = self.words[at] >> shift | next << 1 << (T::BITS - 1 - shift);
        (bits & T::max_value() >> (T::BITS - width)).wrapping_add(&base)
    }
}
