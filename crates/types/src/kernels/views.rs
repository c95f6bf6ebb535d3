//! Makes Arrow's views of strings without a branch on their lengths.

use arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;

/// A view is made from this many bytes at a string's start, however short the string is.
pub const VIEW_PADDING: usize = MAX_INLINE_VIEW_LEN as usize;

/// By length, with one entry for all long strings: the bits that a view keeps of the first four bytes, of the next
/// eight, and of the string's place.
static MASKS: [[u64; 3]; VIEW_PADDING + 2] = {
    let (mut masks, mut length) = ([[u32::MAX as u64, 0, u64::MAX]; _], 0);
    while length <= VIEW_PADDING {
        let bits = (1u128 << (8 * length)) - 1;
        masks[length] = [bits as u32 as u64, (bits >> 32) as u64, 0];
        length += 1;
    }
    masks
};

/// The view of `length` bytes at `offset` in the buffer with this number. `head` is the bytes from there on.
#[inline(always)]
pub fn view(head: &[u8; VIEW_PADDING], length: u32, buffer: u32, offset: u32) -> u128 {
    let [a, b, c, d, rest @ ..] = *head;
    let masks = MASKS[(length as usize).min(VIEW_PADDING + 1)];
    let low = u64::from(length) | (u64::from(u32::from_le_bytes([a, b, c, d])) & masks[0]) << 32;
    let high = u64::from_le_bytes(rest) & masks[1] | (u64::from(buffer) | u64::from(offset) << 32) & masks[2];
    u128::from(low) | u128::from(high) << 64
}

/// Strings that lie in `text`, each at an offset and with a length. `None` if one is not followed there by
/// [`VIEW_PADDING`] more bytes, or if there is more text than Arrow allows.
#[inline]
pub fn strings_in(text: Buffer, places: impl ExactSizeIterator<Item = (u32, u32)>) -> Option<BinaryViewArray> {
    let (bytes, mut views, mut longest) = (text.as_slice(), Vec::with_capacity(places.len()), 0);
    let last = i32::try_from(bytes.len()).ok().and(bytes.len().checked_sub(VIEW_PADDING))?;
    let mut count = 0;
    for (slot, (offset, length)) in views.spare_capacity_mut().iter_mut().zip(places) {
        if offset as usize + length as usize > last {
            return None;
        }
        slot.write(view(bytes[offset as usize..].first_chunk()?, length, 0, offset));
        (count, longest) = (count + 1, longest.max(length));
    }
    let buffers = Vec::from_iter((longest > MAX_INLINE_VIEW_LEN).then_some(text));
    // SAFETY: `count` views were written. A short one holds its bytes and then zeros, and a long one its prefix and a
    // place that was checked to lie within the only buffer.
    unsafe {
        views.set_len(count);
        Some(BinaryViewArray::new_unchecked(views.into(), buffers, None))
    }
}

/// [`strings_in`] for strings that lie end to end.
pub fn strings_of_lengths(text: Buffer, lengths: &[u32]) -> Option<BinaryViewArray> {
    let mut end = 0u32;
    let place = move |&length: &u32| {
        let start = end;
        end = end.wrapping_add(length);
        (start, length)
    };
    strings_in(text, lengths.iter().map(place))
}
