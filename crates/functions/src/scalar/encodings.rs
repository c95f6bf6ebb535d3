//! Bytes as digits and letters, and back.

use std::array::from_fn;
use std::hint::select_unpredictable;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::ToByteSlice;
use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::{PAD, STANDARD};
use pando_types::kernels::{VIEW_PADDING, append_first, append_row};
use pando_types::{DataType, Result, error};

use super::strings::{of_one, rewriting};
use crate::columns::{self, Datum, Number, build_strings, check_text, strings_at, strings_of};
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
    all.add("base64Encode to_base64", of_one(|| Kernel::new(DataType::String, base64).costly()));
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
fn base64(args: &[Datum], _rows: usize) -> Result<ArrayRef> {
    let strings = args[0].array.as_binary_view();
    let fillers = columns::map(strings.views(), |view| (2 - (view as u32 + 2) % 3) as u8);
    let lengths = columns::map(strings.views(), |view| (view as u32).div_ceil(3) * 4);
    let total: usize = lengths.iter().map(|&length| length as usize).sum();
    check_text(total)?;
    let mut filled = Vec::with_capacity(total / 4 * 3 + 128);
    for (row, &filler) in fillers.iter().enumerate() {
        append_row(&mut filled, strings, row);
        append_first(&mut filled, [0; 2], filler.into());
    }
    // The byte after the last string takes the marks that are not wanted.
    let (mut text, mut end) = (Vec::with_capacity(total + 1 + VIEW_PADDING), 0);
    text.resize(total + 1, 0);
    Simd::standard(PAD).encode_slice(filled, &mut text).expect("there is room for every string");
    for (&length, &filler) in lengths.iter().zip(&fillers) {
        end += length as usize;
        for back in [1, 2] {
            text[select_unpredictable(usize::from(filler) >= back, end.wrapping_sub(back), total)] = b'=';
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
            check_text(rows * args[0].array.data_type().primitive_width().unwrap_or(0) * PER_BYTE)?;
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
