//! Bytes as digits and letters, and back.

use std::array::from_fn;

use arrow::array::AsArray;
use arrow::datatypes::ToByteSlice;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, error};

use super::strings::{of_one, rewriting};
use crate::columns::{Datum, Number, build_strings, map};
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
    all.add(
        "base64Encode to_base64",
        rewriting(|text, out| {
            let start = out.len();
            out.resize(start + text.len().div_ceil(3) * 4, 0);
            BASE64.encode_slice(text, &mut out[start..]).expect("there is room for four letters per three bytes");
        }),
    );
    all.add(
        "base64Decode from_base64",
        of_one(|| {
            let bad = |cause| error!(INCORRECT_DATA, "Bad base64: {cause}");
            Kernel::rewrite(move |text, out| BASE64.decode_vec(text, out).map_err(bad)).can_fail()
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
    let bits = 8 / PER_BYTE;
    let digit = |byte: usize, place| b"0123456789ABCDEF"[byte >> (8 - bits - place * bits) & ((1 << bits) - 1)];
    let spelled: [[u8; PER_BYTE]; 256] = from_fn(|byte| from_fn(|place| digit(byte, place)));
    if is_integer {
        let run = move |args: &[Datum], rows| {
            let numbers = with_integer!(args[0].array.data_type(), N => {
                map(N::slice(&args[0].array), |number| AsPrimitive::<u64>::as_(number) & u64::MAX >> (64 - N::BITS))
            });
            build_strings(rows, |row, out| {
                let (zeros, start) = ((numbers[row] | 1).leading_zeros() as usize / 8, out.len());
                let bytes = (numbers[row] << (8 * zeros)).to_be_bytes();
                out.extend_from_slice(bytes.map(|byte| spelled[usize::from(byte)]).as_flattened());
                out.truncate(start + (8 - zeros) * PER_BYTE);
                Ok(())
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
