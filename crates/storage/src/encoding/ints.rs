//! Integer encodings. Each reshapes its input into simpler sequences of integers, which are encoded in turn.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use pando_types::kernels::bounds;

use super::bits;
use super::choice::{self, Choice};
use super::packed::{self, CHUNK, Packed};
use super::selection::Selection;
use super::wire::{Malformed, Parsed, Reader, Writer, ensure};
use super::word::Word;

const PLAIN: u8 = 0;
const CONSTANT: u8 = 1;
const PACKED: u8 = 2;
const DELTA: u8 = 3;
const RUNS: u8 = 4;
const SPARSE: u8 = 5;
const DICTIONARY: u8 = 6;

pub enum Ints<T: Word> {
    Plain(ScalarBuffer<T>),
    Constant(T),
    Packed(Packed<T>),
    /// Steps between neighbours. The sum restarts at each chunk, so a read can start there.
    Delta {
        starts: ScalarBuffer<T>,
        steps: Box<Ints<T>>,
    },
    Runs {
        values: Vec<T>,
        ends: Vec<u32>,
    },
    /// One common value, and the others with a bitmap of their places.
    Sparse {
        common: T,
        places: BooleanBuffer,
        others: Box<Ints<T>>,
    },
    Dictionary {
        values: ScalarBuffer<T>,
        codes: Box<Ints<u32>>,
    },
}

pub fn write<T: Word>(values: &[T], out: &mut Writer) {
    write_nested(values, 0, out);
}

/// `depth` counts the encodings that `values` have already been through.
pub fn write_nested<T: Word>(values: &[T], depth: usize, out: &mut Writer) {
    match choice::choose(values, depth) {
        Choice::Plain => {
            out.byte(PLAIN);
            out.words(values);
        }
        Choice::Constant => {
            out.byte(CONSTANT);
            out.words(&values[..1]);
        }
        Choice::Packed(frames) => {
            out.byte(PACKED);
            packed::write(values, &frames, out);
        }
        Choice::Delta => {
            out.byte(DELTA);
            out.words(&values.iter().step_by(CHUNK).copied().collect::<Vec<_>>());
            let mut steps = Vec::with_capacity(values.len());
            values.chunks(CHUNK).for_each(|chunk| append_steps(chunk, &mut steps));
            write_nested(&steps, depth + 1, out);
        }
        Choice::Runs => {
            let ends = BooleanBuffer::collect_bool(values.len(), |row| values.get(row + 1) != Some(&values[row]));
            let mut start = 0;
            let lengths = ends.set_indices_u32().map(|last| last + 1 - std::mem::replace(&mut start, last + 1));
            let lengths: Vec<u32> = lengths.collect();
            out.byte(RUNS);
            out.count(lengths.len());
            write_nested(&Selection::new(0..values.len(), Some(&ends)).map(|row| values[row]), depth + 1, out);
            write_nested(&lengths, depth + 1, out);
        }
        Choice::Sparse { common } => {
            let places = !&bits::equal(values, common);
            out.byte(SPARSE);
            out.words(&[common]);
            bits::write(&places, out);
            write_nested(&Selection::new(0..values.len(), Some(&places)).keep(values.to_vec()), depth + 1, out);
        }
        Choice::Dictionary { distinct, codes } => {
            out.byte(DICTIONARY);
            out.count(distinct.len());
            out.words(&distinct);
            write_nested(&codes, depth + 1, out);
        }
    }
}

/// The first value has no step. Repeating the second's keeps the chunk's steps in a narrow range.
pub fn append_steps<T: Word>(chunk: &[T], steps: &mut Vec<T>) {
    steps.push(chunk.get(1).map_or(T::zero(), |second| second.wrapping_sub(&chunk[0])));
    steps.extend(chunk[1..].iter().zip(chunk).map(|(next, previous)| next.wrapping_sub(previous)));
}

impl<T: Word> Ints<T> {
    pub fn parse(input: &mut Reader, length: usize) -> Parsed<Self> {
        input.nested(|input| Self::parse_encoding(input, length))
    }

    /// For the numbers that a block's layout depends on, which are trusted less than its values.
    pub fn parse_checked(input: &mut Reader, length: usize) -> Parsed<Self> {
        let ints = Self::parse(input, length)?;
        ensure(ints.has_valid_codes(length), "a code lies beyond its dictionary").map(|()| ints)
    }

    fn has_valid_codes(&self, length: usize) -> bool {
        match self {
            Self::Plain(_) | Self::Constant(_) | Self::Packed(_) | Self::Runs { .. } => true,
            Self::Delta { steps, .. } => steps.has_valid_codes(length),
            Self::Sparse { places, others, .. } => others.has_valid_codes(places.count_set_bits()),
            Self::Dictionary { values, codes } => {
                codes.has_valid_codes(length)
                    && codes.decode(0..length).into_iter().max().is_none_or(|code| (code as usize) < values.len())
            }
        }
    }

    fn parse_encoding(input: &mut Reader, length: usize) -> Parsed<Self> {
        Ok(match input.byte()? {
            PLAIN => Self::Plain(input.words(length)?),
            CONSTANT => Self::Constant(input.words(1)?[0]),
            PACKED => Self::Packed(Packed::parse(input, length)?),
            DELTA => {
                let starts = input.words(length.div_ceil(CHUNK))?;
                Self::Delta { starts, steps: Box::new(Self::parse(input, length)?) }
            }
            RUNS => {
                let runs = input.count()?;
                ensure(runs <= length, "there are more runs than rows")?;
                let values = Self::parse_checked(input, runs)?.decode(0..runs);
                let mut ends = Ints::<u32>::parse_checked(input, runs)?.decode(0..runs);
                ensure(accumulate(&mut ends) == length as u64, "the runs do not add up to the rows")?;
                Self::Runs { values, ends }
            }
            SPARSE => {
                let (common, places) = (input.words(1)?[0], bits::parse(input, length)?);
                Self::Sparse { common, others: Box::new(Self::parse(input, places.count_set_bits())?), places }
            }
            DICTIONARY => {
                let size = input.count()?;
                Self::Dictionary { values: input.words(size)?, codes: Box::new(Ints::parse(input, length)?) }
            }
            _ => return Err(Malformed("an integer encoding is unknown")),
        })
    }

    pub fn decode(&self, range: Range<usize>) -> Vec<T> {
        match self {
            Self::Plain(values) => values[range].to_vec(),
            Self::Constant(value) => vec![*value; range.len()],
            Self::Packed(packed) => packed.decode(range),
            Self::Delta { starts, steps } => {
                let first = range.start / CHUNK;
                let mut values = steps.decode(first * CHUNK..range.end);
                for (chunk, start) in values.chunks_mut(CHUNK).zip(&starts[first..]) {
                    let mut sum = start.wrapping_sub(&chunk[0]);
                    for value in chunk {
                        sum = sum.wrapping_add(value);
                        *value = sum;
                    }
                }
                values.drain(..range.start % CHUNK);
                values
            }
            Self::Runs { values, ends } if ends.last().is_some_and(|&rows| rows as usize <= 2 * ends.len()) => {
                expand::<T, 4>(values, ends, range)
            }
            Self::Runs { values, ends } => expand::<T, 16>(values, ends, range),
            Self::Sparse { .. } => self.select(&Selection::all(range)),
            Self::Dictionary { values, codes } => translate(&codes.decode(range), values),
        }
    }

    pub fn select(&self, rows: &Selection) -> Vec<T> {
        match self {
            Self::Constant(value) => vec![*value; rows.count()],
            Self::Plain(values) if rows.is_sparse() => rows.map(|row| values[row]),
            Self::Packed(packed) if rows.is_sparse() => rows.map(|row| packed.get(row)),
            Self::Dictionary { values, codes } => translate(&codes.select(rows), values),
            Self::Sparse { .. } => self.select_changed(rows, &|_| {}),
            _ => rows.keep(self.decode(rows.range())),
        }
    }

    /// The selected values after `change`, which does not see every copy of a common one.
    pub fn select_changed(&self, rows: &Selection, change: &dyn Fn(&mut [T])) -> Vec<T> {
        let Self::Sparse { common, places, others } = self else {
            let mut values = self.select(rows);
            change(&mut values);
            return values;
        };
        let mut common = [*common];
        change(&mut common);
        let (mut values, others) = (vec![common[0]; rows.count()], others.select_changed(&rows.among(places), change));
        pando_types::kernels::spread(&others, &rows.bits(places), &mut values);
        values
    }

    /// As [`Self::select`], but without a copy where the stored bytes will do.
    pub fn read(&self, rows: &Selection) -> ScalarBuffer<T> {
        match self {
            Self::Plain(values) if rows.mask().is_none() => values.slice(rows.range().start, rows.count()),
            _ => self.select(rows).into(),
        }
    }

    /// A bit for each row of `range`, from running `test` on as few values as the encoding allows. `None` if it
    /// would take one for each row.
    pub fn test<E>(
        &self,
        range: Range<usize>,
        test: &dyn Fn(Vec<T>) -> Result<BooleanBuffer, E>,
    ) -> Result<Option<BooleanBuffer>, E> {
        Ok(Some(match self {
            Self::Constant(value) if test(vec![*value])?.value(0) => BooleanBuffer::new_set(range.len()),
            Self::Constant(_) => BooleanBuffer::new_unset(range.len()),
            Self::Runs { values, ends } => {
                let passed = test(values.clone())?;
                let mut out = BooleanBufferBuilder::new(range.len());
                runs_within(ends, range).for_each(|(run, length)| out.append_n(length, passed.value(run)));
                out.finish()
            }
            Self::Sparse { common, places, others } => {
                let mut values = others.select(&Selection::all(range.clone()).among(places));
                let places = places.slice(range.start, range.len());
                values.push(*common);
                let passed = test(values)?;
                let others = bits::scatter(&passed, &places);
                if passed.value(passed.len() - 1) { &others | &!&places } else { others }
            }
            Self::Dictionary { values, codes } => bits::look_up(&codes.decode(range), &test(values.to_vec())?),
            Self::Plain(_) | Self::Packed(_) | Self::Delta { .. } => return Ok(None),
        }))
    }
}

/// Turns lengths into end offsets, and gives their true sum.
pub fn accumulate(lengths: &mut [u32]) -> u64 {
    lengths.iter_mut().fold(0, |before, length| {
        let end = before + u64::from(*length);
        *length = end as u32;
        end
    })
}

pub fn translate<T: Copy>(codes: &[u32], values: &[T]) -> Vec<T> {
    // With a place for every byte, the loop needs no check on each code.
    if (1..=256).contains(&values.len()) && codes.len() >= CHUNK {
        assert!((bounds(codes).1 as usize) < values.len(), "a code lies within its dictionary");
        let table: [T; 256] = std::array::from_fn(|code| values[code.min(values.len() - 1)]);
        return codes.iter().map(|&code| table[usize::from(code as u8)]).collect();
    }
    codes.iter().map(|&code| values[code as usize]).collect()
}

/// Writing `EAGER` copies first makes short runs cost no branch on their length.
fn expand<T: Word, const EAGER: usize>(values: &[T], ends: &[u32], range: Range<usize>) -> Vec<T> {
    let (mut out, mut at) = (vec![T::zero(); range.len() + EAGER], 0);
    for (run, length) in runs_within(ends, range.clone()) {
        out[at..at + EAGER].fill(values[run]);
        if length > EAGER {
            out[at + EAGER..at + length].fill(values[run]);
        }
        at += length;
    }
    out.truncate(range.len());
    out
}

/// The runs that overlap `range`, each with the length of the overlap.
fn runs_within(ends: &[u32], range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let first = ends.partition_point(|&end| end as usize <= range.start);
    let mut at = range.start;
    (first..ends.len()).map_while(move |run| {
        let end = range.end.min(ends[run] as usize);
        (at < range.end).then(|| (run, end - std::mem::replace(&mut at, end)))
    })
}

/// Finds which of `size` entries the codes use, and makes the codes count only those.
pub fn renumber(codes: &mut [u32], size: usize) -> BooleanBuffer {
    let mut ranks = vec![0u32; size];
    // The first codes often use the whole of a small dictionary.
    for some in codes.chunks(CHUNK.max(8 * size)) {
        some.iter().for_each(|&code| ranks[code as usize] = 1);
        if !ranks.contains(&0) {
            break;
        }
    }
    let used = bits::equal(&ranks, 1);
    if used.has_false() {
        accumulate(&mut ranks);
        codes.iter_mut().for_each(|code| *code = ranks[*code as usize] - 1);
    }
    used
}
