//! Makes Arrow's views of strings without a branch on their lengths.

use arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;

/// A view is made from this many bytes at a string's start, however short the string is.
pub const VIEW_PADDING: usize = 16;
const INLINE: usize = MAX_INLINE_VIEW_LEN as usize;

/// By length, with one entry for all long strings: the bits that a view keeps of the text, and of the length and place.
static MASKS: [[u128; 2]; INLINE + 2] = {
    const WORD: u128 = u32::MAX as u128;
    let (mut masks, mut length) = ([[WORD << 32, !(WORD << 32)]; _], 0);
    while length <= INLINE {
        masks[length] = [((1 << (8 * length)) - 1) << 32, WORD];
        length += 1;
    }
    masks
};

/// The view of `length` bytes at `offset` in the buffer with this number. `head` is the bytes from there on.
#[inline(always)]
pub fn view(head: &[u8; VIEW_PADDING], length: u32, buffer: u32, offset: u32) -> u128 {
    let [of_text, of_place] = &MASKS[(length as usize).min(INLINE + 1)];
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has SSE2, and each load takes exactly its 16 bytes, at any alignment.
    unsafe {
        use std::arch::x86_64::*;
        let mask = |mask: &u128| _mm_loadu_si128(std::ptr::from_ref(mask).cast());
        let text = _mm_slli_si128::<4>(_mm_loadu_si128(head.as_ptr().cast()));
        let place = _mm_setr_epi32(length as i32, 0, buffer as i32, offset as i32);
        std::mem::transmute(_mm_or_si128(_mm_and_si128(text, mask(of_text)), _mm_and_si128(place, mask(of_place))))
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let place = u128::from(length) | u128::from(buffer) << 64 | u128::from(offset) << 96;
        u128::from_le_bytes(*head) << 32 & of_text | place & of_place
    }
}

/// A string's first four bytes as a number that sorts as they do.
#[inline(always)]
pub fn prefix_rank(view: u128) -> u32 {
    ((view >> 32) as u32).swap_bytes()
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
        // SAFETY: `offset` is at most `last`, from where there are still that many bytes.
        let head = unsafe { &*bytes.as_ptr().add(offset as usize).cast() };
        slot.write(view(head, length, 0, offset));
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
