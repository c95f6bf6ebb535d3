//! Floats. Those that began as decimals are stored as scaled integers (ALP), the others as their bits.

use alp::{ALPFloat, Exponents};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use multiversion::multiversion;

use super::bits;
use super::ints::{self, Ints};
use super::packed::frame;
use super::selection::Selection;
use super::wire::{Parsed, Reader, Writer, ensure};
use super::word::Word;

/// Scaling is abandoned if it fails for more than one value in this many.
const EXCEPTIONS_ONE_IN: usize = 4;
/// Searching for exponents costs about as much as storing a block of this many values raw would lose.
const MIN_VALUES: usize = 256;
const SAMPLE: usize = 64;

pub trait Float: ALPFloat<ALPInt: bytemuck::Pod> + bytemuck::Pod {
    type Bits: Word;
}

impl Float for f32 {
    type Bits = u32;
}

impl Float for f64 {
    type Bits = u64;
}

pub struct Floats<F: Float> {
    numbers: Ints<F::Bits>,
    scaling: Option<Scaling<F>>,
}

struct Scaling<F: Float> {
    exponents: Exponents,
    /// Where the values are that do not survive scaling, and their bits.
    places: BooleanBuffer,
    exceptions: Ints<F::Bits>,
}

pub fn write<F: Float>(values: &[F], out: &mut Writer) {
    let raw: &[F::Bits] = bytemuck::cast_slice(values);
    if values.len() >= MIN_VALUES {
        let exponents = exponents_for(values);
        let (mut scaled, places) = scale(values, exponents);
        if places.count_set_bits() * EXCEPTIONS_ONE_IN <= values.len() && is_narrow(&scaled, &places) {
            // An exception's slot takes a neighbour's value, which widens no frame and breaks no run.
            let filler = (!&places).set_indices().next().map_or(scaled[0], |row| scaled[row]);
            places.set_indices().for_each(|row| scaled[row] = if row == 0 { filler } else { scaled[row - 1] });
            out.0.extend([1, exponents.e, exponents.f]);
            bits::write(&places, out);
            ints::write(&places.set_indices().map(|row| raw[row]).collect::<Vec<_>>(), out);
            return ints::write(&scaled, out);
        }
    }
    out.byte(0);
    ints::write(raw, out);
}

/// Nearly any float is a decimal of sixteen digits. Such integers save a tenth of the bytes, and double the time to read.
fn is_narrow<T: Word>(scaled: &[T], exceptions: &BooleanBuffer) -> bool {
    let sampled = (0..scaled.len()).step_by((scaled.len() / SAMPLE) | 1).filter(|&row| !exceptions.value(row));
    let sample = Vec::from_iter(sampled.map(|row| scaled[row]));
    sample.is_empty() || frame(&sample).width <= T::BITS / 4 * 3
}

/// Zeros fit any exponents, and a column can have so many that a plain sample holds nothing else.
fn exponents_for<F: Float>(values: &[F]) -> Exponents {
    let stretches = values.chunks(values.len() / SAMPLE);
    let sample: Vec<F> =
        stretches.filter_map(|stretch| stretch.iter().find(|value| !value.is_zero()).copied()).collect();
    if sample.is_empty() { Exponents { e: 0, f: 0 } } else { alp::find_best_exponents(&sample) }
}

#[multiversion(targets = "simd")]
fn scale<F: Float>(values: &[F], exponents: Exponents) -> (Vec<F::Bits>, BooleanBuffer) {
    let (mut scaled, mut failed) = (vec![F::Bits::default(); values.len()], vec![false; values.len()]);
    for ((&value, scaled), failed) in values.iter().zip(&mut scaled).zip(&mut failed) {
        let number = alp::encode_single_unchecked(value, exponents);
        *scaled = bytemuck::cast(number);
        *failed = bytemuck::cast::<F, F::Bits>(alp::decode_single(number, exponents)) != bytemuck::cast(value);
    }
    (scaled, bits::equal(&failed, true))
}

#[multiversion(targets = "simd")]
fn unscale<F: Float>(numbers: &mut [F::Bits], exponents: Exponents) {
    for number in numbers {
        *number = bytemuck::cast(alp::decode_single::<F>(bytemuck::cast(*number), exponents));
    }
}

impl<F: Float> Floats<F> {
    pub fn parse(input: &mut Reader, length: usize) -> Parsed<Self> {
        let mut scaling = None;
        if input.byte()? != 0 {
            let exponents = Exponents { e: input.byte()?, f: input.byte()? };
            ensure(exponents.e.max(exponents.f) <= F::MAX_EXPONENT, "an exponent is too large")?;
            let places = bits::parse(input, length)?;
            scaling = Some(Scaling { exponents, exceptions: Ints::parse(input, places.count_set_bits())?, places });
        }
        Ok(Self { numbers: Ints::parse(input, length)?, scaling })
    }

    pub fn read(&self, rows: &Selection) -> ScalarBuffer<F::Bits> {
        let Some(Scaling { exponents, places, exceptions }) = &self.scaling else { return self.numbers.read(rows) };
        let mut values = self.numbers.select_changed(rows, &|numbers| unscale::<F>(numbers, *exponents));
        if places.has_true() {
            pando_types::kernels::spread(&exceptions.select(&rows.among(places)), &rows.bits(places), &mut values);
        }
        values.into()
    }
}
