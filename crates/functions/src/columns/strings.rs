//! Makes columns of strings: new ones, and pieces of others.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray, ByteView, make_view};
use arrow::buffer::Buffer;
use pando_types::kernels::{self, VIEW_PADDING};
use pando_types::{Error, Result, error, fail};

use super::{Number, map};
use crate::headroom::{check_column, largest_column};

/// Strings up to this long are held inside their view.
pub const INLINE_BYTES: usize = arrow::array::MAX_INLINE_VIEW_LEN as usize;

pub(super) fn too_large() -> Error {
    error!(TOO_LARGE_STRING_SIZE, "The strings of one block may take at most 2 GiB")
}

/// Checks, before making it, that a column may have this much text.
pub(crate) fn check_text(bytes: usize) -> Result<()> {
    check_column(bytes).and(i32::try_from(bytes).map(drop).map_err(|_| too_large()))
}

/// Builds a string column from what `write` appends for each row.
#[inline]
pub fn build_strings(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>) -> Result<ArrayRef> {
    /// The first rows tell how much room to make for all, up to a size from which growing costs little.
    const SAMPLE_ROWS: usize = 256;
    const MOST_GUESSED_BYTES: usize = 8 << 20;
    let (mut lengths, mut bytes) = (vec![0; rows], Vec::new());
    let limit = largest_column().min(i32::MAX as usize);
    for (row, length) in lengths.iter_mut().enumerate() {
        let start = bytes.len();
        if row == SAMPLE_ROWS {
            bytes.reserve((start * rows / SAMPLE_ROWS / 8 * 9).min(MOST_GUESSED_BYTES));
        }
        write(row, &mut bytes)?;
        if bytes.len() > limit {
            check_text(bytes.len())?;
        }
        *length = (bytes.len() - start) as u32;
    }
    strings_of(bytes, &lengths)
}

/// Strings that lie end to end in `bytes`.
pub(crate) fn strings_of(bytes: Vec<u8>, lengths: &[u32]) -> Result<ArrayRef> {
    Ok(Arc::new(kernels::strings_of_lengths(padded(bytes), lengths).ok_or_else(too_large)?))
}

/// Strings that lie in `bytes`, each at an offset and with a length.
pub(crate) fn strings_at(bytes: Vec<u8>, places: impl ExactSizeIterator<Item = (u32, u32)>) -> Result<ArrayRef> {
    Ok(Arc::new(kernels::strings_in(padded(bytes), places).ok_or_else(too_large)?))
}

fn padded(mut bytes: Vec<u8>) -> Buffer {
    bytes.reserve_exact(VIEW_PADDING);
    bytes.extend([0; VIEW_PADDING]);
    Buffer::from_vec(bytes)
}

/// The strings with each byte changed. Zero must stay zero, as it pads the short ones.
pub(crate) fn map_bytes(strings: &BinaryViewArray, change: impl Fn(u8) -> u8 + Copy) -> Result<ArrayRef> {
    assert_eq!(change(0), 0);
    let held: usize = strings.data_buffers().iter().map(Buffer::len).sum();
    let is_mostly_used = held <= 2 * kernels::total_length(strings, INLINE_BYTES as u32);
    let strings = if is_mostly_used { strings } else { &kernels::repacked(strings) };
    let mut views = strings.views().to_vec();
    let changed = map(strings.views().inner().as_slice(), change);
    for (view, changed) in views.iter_mut().zip(changed.as_chunks().0) {
        let text = if *view as u32 as usize > INLINE_BYTES { u128::from(u32::MAX) << 32 } else { u128::MAX << 32 };
        *view = u128::from_le_bytes(*changed) & text | *view & !text;
    }
    let buffers = Vec::from_iter(strings.data_buffers().iter().map(|bytes| Buffer::from_vec(map(bytes, change))));
    // SAFETY: lengths and places are kept, and each prefix has changed as the bytes that it copies have.
    Ok(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) }))
}

/// Strings as they are, and numbers as the bytes that ClickHouse holds them in.
pub(crate) fn as_bytes(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_primitive() {
        return Ok(array.clone());
    }
    crate::with_number!(array.data_type(), T => {
        let numbers = T::slice(array);
        build_strings(numbers.len(), |row, out| {
            out.extend(numbers[row].to_le_bytes());
            Ok(())
        })
    })
}

/// The view of `piece`, which is empty or a slice of the string at `row`.
#[inline(always)]
fn view_of(strings: &BinaryViewArray, row: usize, piece: &[u8]) -> u128 {
    let whole = ByteView::from(strings.views()[row]);
    if piece.len() == whole.length as usize {
        return strings.views()[row];
    }
    if whole.length as usize <= INLINE_BYTES || piece.is_empty() {
        let skipped = piece.as_ptr().addr().wrapping_sub(strings.value(row).as_ptr().addr()).min(INLINE_BYTES);
        let head = (strings.views()[row] >> 32 >> (8 * skipped)).to_le_bytes();
        return kernels::view(&head, piece.len().min(INLINE_BYTES) as u32, 0, 0);
    }
    let buffer = strings.data_buffers()[whole.buffer_index as usize].as_slice();
    let offset = piece.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr());
    assert!(offset <= buffer.len() && piece.len() <= buffer.len() - offset, "a piece lies within its string");
    match buffer[offset..].first_chunk() {
        Some(head) => kernels::view(head, piece.len() as u32, whole.buffer_index, offset as u32),
        None => make_view(piece, whole.buffer_index, offset as u32),
    }
}

/// A piece of each string, copying no bytes. `cut` must return a slice of its input, or an empty one.
pub(crate) fn cut_strings(strings: &BinaryViewArray, mut cut: impl FnMut(usize, &[u8]) -> &[u8]) -> ArrayRef {
    let views: Vec<_> = (0..strings.len()).map(|row| view_of(strings, row, cut(row, strings.value(row)))).collect();
    // SAFETY: each view is inline, or lies within the buffer that it was cut from, as `view_of` checks.
    Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), strings.data_buffers().to_vec(), None) })
}

/// An array of pieces of each string, copying no bytes. `split` appends slices of its input, as in [`cut_strings`].
pub(crate) fn split_strings(
    strings: &BinaryViewArray,
    mut split: impl for<'a> FnMut(usize, &'a [u8], &mut Vec<&'a [u8]>),
) -> Result<ArrayRef> {
    let (mut views, mut pieces) = (Vec::new(), Vec::new());
    let lengths = (0..strings.len()).map(|row| {
        split(row, strings.value(row), &mut pieces);
        views.extend(pieces.iter().map(|piece| view_of(strings, row, piece)));
        pieces.drain(..).len()
    });
    let lengths: Vec<_> = lengths.collect();
    if views.len() > i32::MAX as usize {
        fail!(TOO_LARGE_ARRAY_SIZE, "The strings of one block have too many pieces");
    }
    let offsets = arrow::buffer::OffsetBuffer::from_lengths(lengths);
    // SAFETY: as in `cut_strings`.
    let members = unsafe { BinaryViewArray::new_unchecked(views.into(), strings.data_buffers().to_vec(), None) };
    pando_types::list_array(offsets, Arc::new(members))
}
