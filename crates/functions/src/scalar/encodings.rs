//! Bytes as digits and letters, and back.

use std::array::from_fn;
use std::hint::select_unpredictable;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::ToByteSlice;
use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::{PAD, STANDARD};
use pando_types::kernels::append_first;
use pando_types::{DataType, Result, error};

use super::strings::{of_one, rewriting};
use crate::columns::{self, Datum, Joined, Number, build_strings, strings_at, strings_of};
use crate::kernel::{Call, Kernel, MANY};
use crate::registry::Registry;
use crate::{with_integer, with_number};

pub(super) fn register(all: &mut Registry) {
    all.add("hex to_hex", digits::<2>);
    all.add("bin", digits::<8>);
    all.add(
        "unhex from_hex",
        rewriting(|digits, out| {
            let nibble = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0xff) as u8;
            let byte = |pair: &[u8]| pair.iter().fold(0u8, |byte, digit| (byte << 4).wrapping_add(nibble(digit)));
            out.extend(digits.rchunks(2).rev().map(byte));
        }),
    );
    all.add("base64Encode to_base64", of_one(|| Kernel::of_text(DataType::String, base64)));
    all.add(
        "base64Decode from_base64",
        of_one(|| {
            let bad = |cause| error!(INCORRECT_DATA, "Bad base64: {cause}");
            Kernel::rewrite(move |text, out| STANDARD.decode_vec(text, out).map_err(bad)).can_fail()
        }),
    );
    all.add("char", |call| {
        let count = call.count(1..=MANY)?;
        if !call.types().all(|ty| ty.is_integer() || ty.is_float()) {
            return Err(call.illegal());
        }
        let run = |args: &[Datum], rows| {
            let bytes: Vec<_> = args.iter().map(Datum::numbers::<u8>).collect();
            build_strings(rows, |row, out| {
                out.extend(bytes.iter().map(|byte| byte(row)));
                Ok(())
            })
        };
        Ok(Kernel::new(DataType::String, run).takes(vec![DataType::UInt8; count]))
    });
}

/// Strings that are filled up with zeros to threes of bytes can be encoded as one, and then get their `=`.
fn base64(strings: &Joined) -> Result<ArrayRef> {
    let mut filled = Vec::with_capacity(strings.text().len() + 2 * strings.rows() + 64);
    let (mut lengths, mut fillers) = (vec![0; strings.rows()], vec![0; strings.rows()]);
    for (row, (length, filler)) in lengths.iter_mut().zip(&mut fillers).enumerate() {
        let range = strings.range(row);
        let threes = range.len().div_ceil(3);
        (*length, *filler) = (4 * threes as u32, (3 * threes - range.len()) as u8);
        strings.append(range, &mut filled);
        append_first(&mut filled, [0; 2], (*filler).into());
    }
    crate::headroom::check_column(filled.len() / 3 * 4)?;
    let (mut text, mut end) = (Simd::standard(PAD).encode(filled).into_bytes(), 0);
    for (&length, &filler) in lengths.iter().zip(&fillers) {
        end += length as usize;
        if let Some([second_last, last]) = text[..end].last_chunk_mut() {
            *second_last = select_unpredictable(filler > 1, b'=', *second_last);
            *last = select_unpredictable(filler > 0, b'=', *last);
        }
    }
    strings_of(text, &lengths)
}

/// An integer is written from its first byte that is not zero. Anything else is written as it lies in memory.
fn digits<const PER_BYTE: usize>(call: &Call) -> Result<Kernel> {
    use DataType as T;
    call.expect(&[|ty| {
        ty.is_string()
            || ty.is_number()
            || matches!(ty, T::Date | T::DateTime(_) | T::DateTime64 { .. } | T::Uuid | T::IPv4 | T::IPv6)
    }])?;
    let ty = call.ty(0).clone();
    let is_integer = ty.width().is_some() && !ty.is_float() && !ty.is_decimal() && !matches!(ty, T::DateTime64 { .. });
    let step = 8 / PER_BYTE;
    let digit = |byte: usize, place| b"0123456789ABCDEF"[byte >> (8 - step - place * step) & ((1 << step) - 1)];
    let spelled: [[u8; PER_BYTE]; 256] = from_fn(|byte| from_fn(|place| digit(byte, place)));
    if is_integer {
        let run = move |args: &[Datum], rows| {
            crate::headroom::check_column(rows * args[0].array.data_type().primitive_width().unwrap_or(0) * PER_BYTE)?;
            with_integer!(args[0].array.data_type(), N => {
                let numbers = N::slice(&args[0].array);
                let digits = columns::map(numbers, |number| number.to_be_bytes().map(|byte| spelled[usize::from(byte)]));
                let whole = (size_of::<N>() * PER_BYTE) as u32;
                let place = |(row, number): (usize, &N)| {
                    let skipped = (number | 1).leading_zeros() / 8 * PER_BYTE as u32;
                    (row as u32 * whole + skipped, whole - skipped)
                };
                strings_at(digits.into_flattened().into_flattened(), numbers.iter().enumerate().map(place))
            })
        };
        return Ok(Kernel::new(T::String, run));
    }
    Ok(Kernel::new(T::String, move |args, rows| {
        let (array, strings) = (&args[0].array, args[0].array.as_binary_view_opt());
        let width = array.data_type().primitive_width().unwrap_or(0);
        let numbers =
            if width == 0 { &[] } else { with_number!(array.data_type(), N => N::slice(array).to_byte_slice()) };
        build_strings(rows, |row, out| {
            let mut write = |&byte: &u8| out.extend_from_slice(&spelled[usize::from(byte)]);
            let bytes = strings.map_or_else(|| &numbers[row * width..][..width], |strings| strings.value(row));
            match ty {
                T::Uuid => bytes[8..].iter().chain(&bytes[..8]).for_each(write),
                _ => bytes.iter().for_each(&mut write),
            }
            Ok(())
        })
    }))
}
