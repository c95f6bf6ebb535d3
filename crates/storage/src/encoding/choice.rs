//! Picks an encoding for a sequence of integers, from two vector passes over it and a small sample.

use foldhash::HashMap;
use multiversion::multiversion;

use super::ints::append_steps;
use super::packed::{CHUNK, Frame, frame};
use super::word::Word;

/// Past this many layers, another gains little and slows every read.
const MAX_DEPTH: usize = 2;
/// Bit-packing decodes fastest and can fetch single values, so a rival must shrink to this fraction of its size.
const RIVAL_SHARE: f64 = 0.88;
/// Or save this many bits on each of some wide values.
const RIVAL_BITS: f64 = 3.5;
/// Runs that only break up one common value decode several times slower than a bitmap of the others.
const SLOW_RUNS: f64 = 2.0;
/// Setting a common value apart doubles the time to decode, which a rarer one does not repay.
const MIN_COMMON_SHARE: f64 = 0.3;
/// Unpacked values need no decoding at all.
const PACKED_SHARE: f64 = 0.97;
/// Packed words come in rows of this many bytes, so shorter input cannot shrink.
const MIN_BYTES: usize = 128;
const SAMPLE: usize = 512;
/// A dictionary that outgrows this, against the sample's prediction, is abandoned.
const MAX_DISTINCT: usize = 4096;

pub enum Choice<T> {
    Plain,
    Constant,
    Packed(Vec<Frame<T>>),
    Delta,
    Runs,
    Sparse { common: T },
    Dictionary { distinct: Vec<T>, codes: Vec<u32> },
}

pub fn choose<T: Word>(values: &[T], depth: usize) -> Choice<T> {
    if size_of_val(values) <= MIN_BYTES {
        return Choice::Plain;
    }
    let frames: Vec<_> = values.chunks(CHUNK).map(frame).collect();
    if frames.iter().all(|frame| frame.width == 0 && frame.base == values[0]) {
        return Choice::Constant;
    }
    let width = frames.iter().map(|frame| frame.width).sum::<usize>() as f64 / frames.len() as f64;
    if depth < MAX_DEPTH
        && let Some(rival) = rival(values, &frames, (width * RIVAL_SHARE).max(width - RIVAL_BITS))
    {
        return rival;
    }
    if width > T::BITS as f64 * PACKED_SHARE { Choice::Plain } else { Choice::Packed(frames) }
}

/// The smallest encoding that is expected to take under `limit` bits a value.
fn rival<T: Word>(values: &[T], frames: &[Frame<T>], limit: f64) -> Option<Choice<T>> {
    let widest = frames.iter().map(|frame| frame.width).max()? as f64;
    let run_share = changes(values) as f64 / values.len() as f64;
    let sample = Sample::of(values);
    let sparse_bits =
        if sample.common_share < MIN_COMMON_SHARE { f64::INFINITY } else { 1.0 + (1.0 - sample.common_share) * widest };
    let rivals = [
        (
            run_share * (widest + 4.0 - run_share.log2()) * if sample.common_share > 0.9 { SLOW_RUNS } else { 1.0 },
            Choice::Runs,
        ),
        (sparse_bits, Choice::Sparse { common: sample.common }),
        (step_width(values), Choice::Delta),
    ];
    let best = rivals.into_iter().filter(|(bits, _)| *bits < limit).min_by(|a, b| a.0.total_cmp(&b.0));
    // A dictionary takes hashing to build and a look-up to read, so it must halve the size.
    let limit = best.as_ref().map_or(limit, |(bits, _)| *bits) / 2.0;
    let dictionary = sample.distinct.filter(|&distinct| {
        (distinct as f64).log2().ceil() + (distinct * T::BITS) as f64 / (values.len() as f64) < limit
    });
    dictionary.and_then(|_| build_dictionary(values)).or(best.map(|(_, choice)| choice))
}

#[multiversion(targets = "simd")]
fn changes<T: Word>(values: &[T]) -> u32 {
    1 + values[1..].iter().zip(values).map(|(next, previous)| u32::from(next != previous)).sum::<u32>()
}

fn step_width<T: Word>(values: &[T]) -> f64 {
    let (mut steps, mut bits, mut chunks) = (Vec::with_capacity(CHUNK), 0, 0);
    for chunk in values.chunks(CHUNK).step_by(8) {
        steps.clear();
        append_steps(chunk, &mut steps);
        (bits, chunks) = (bits + frame(&steps).width, chunks + 1);
    }
    bits as f64 / f64::from(chunks)
}

struct Sample<T> {
    common: T,
    common_share: f64,
    /// A guess at the number of distinct values, if most of those in the sample came up more than once.
    distinct: Option<usize>,
}

impl<T: Word> Sample<T> {
    fn of(values: &[T]) -> Self {
        // An odd stride does not fall in step with patterns whose period is a power of two.
        let mut sample: Vec<T> = values.iter().step_by((values.len() / SAMPLE) | 1).copied().collect();
        sample.sort_unstable();
        let (mut common, mut most, mut seen, mut seen_once) = (sample[0], 0, 0, 0);
        for group in sample.chunk_by(T::eq) {
            if group.len() > most {
                (common, most) = (group[0], group.len());
            }
            seen += 1;
            seen_once += usize::from(group.len() == 1);
        }
        let distinct = (2 * seen_once < sample.len()).then_some(seen + 3 * seen_once);
        Self { common, common_share: most as f64 / sample.len() as f64, distinct }
    }
}

fn build_dictionary<T: Word>(values: &[T]) -> Option<Choice<T>> {
    let (mut known, mut distinct, mut codes) = (HashMap::default(), Vec::new(), Vec::with_capacity(values.len()));
    // The last value that had each low byte, and its code, which spares most values a search. The first has code 0.
    let mut recent = [(values[0], 0); 256];
    known.insert(values[0], 0);
    distinct.push(values[0]);
    for chunk in values.chunks(CHUNK) {
        codes.extend(chunk.iter().map(|&value| {
            let slot = &mut recent[usize::from(bytemuck::bytes_of(&value)[0])];
            if slot.0 != value {
                let code = known.entry(value).or_insert_with(|| {
                    distinct.push(value);
                    distinct.len() as u32 - 1
                });
                *slot = (value, *code);
            }
            slot.1
        }));
        if distinct.len() > MAX_DISTINCT {
            return None;
        }
    }
    Some(Choice::Dictionary { distinct, codes })
}
