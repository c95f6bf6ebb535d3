//! Hashing, comparing and copying short strings.
//!
//! A branch on the length of a string is mispredicted about as often as not, and costs more than the work itself. So up to
//! [`SHORT`] bytes, each of these does the same steps whatever the length.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType as Arrow;
use multiversion::multiversion;

use super::{prefetch, test, top_bits};
use crate::Result;

const SHORT: usize = 64;
/// How many strings ahead a copy starts to fetch them.
const AHEAD: usize = 16;

#[inline(always)]
fn folded_product(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// For hash tables. It differs between processes, so that nobody can prepare keys that collide.
#[inline]
pub fn table_seed() -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
    *SEED
}

#[inline(always)]
pub fn mix(bits: u64) -> u64 {
    folded_product(bits, 0x9E37_79B9_7F4A_7C15)
}

#[inline(always)]
pub fn hash_wide(bits: u128, seed: u64) -> u64 {
    mix(mix(bits as u64 ^ seed) ^ (bits >> 64) as u64)
}

/// Words that cover a string of 8 to [`SHORT`] bytes. Those that would pass its end overlap the last.
#[inline(always)]
fn words(bytes: &[u8]) -> [u64; SHORT / 8] {
    let last = bytes.len() - 8;
    std::array::from_fn(|word| u64::from_le_bytes(*bytes[last.min(8 * word)..].first_chunk().unwrap_or(&[0; 8])))
}

/// The same on every processor. Without the seed, strings that collide cannot be worked out.
#[inline(always)]
pub fn hash_bytes(bytes: &[u8], seed: u64) -> u64 {
    if !(8..=SHORT).contains(&bytes.len()) {
        return xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed);
    }
    let key =
        |word: u64| (seed ^ 0x243F_6A88_85A3_08D3).wrapping_mul(0x2C92_77B5_9E37_79B1u64.wrapping_mul(2 * word + 1));
    let (words, mut hash) = (words(bytes), bytes.len() as u64);
    for pair in (0..words.len()).step_by(2) {
        hash =
            hash.wrapping_add(folded_product(words[pair] ^ key(pair as u64), words[pair + 1] ^ key(pair as u64 + 1)));
    }
    mix(hash)
}

#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() || !(8..=SHORT).contains(&a.len()) {
        return a == b;
    }
    words(a).into_iter().zip(words(b)).fold(0, |differences, (a, b)| differences | a ^ b) == 0
}

/// The order of two of an array's strings.
#[inline(always)]
pub fn compare_rows(strings: &BinaryViewArray, a: usize, b: usize) -> Ordering {
    const HEAD: usize = 32;
    let views = [strings.views()[a], strings.views()[b]];
    let [own, other] = views.map(ByteView::from);
    if own.length.max(other.length) <= MAX_INLINE_VIEW_LEN {
        return BinaryViewArray::inline_key_fast(views[0]).cmp(&BinaryViewArray::inline_key_fast(views[1]));
    }
    let head = |view: ByteView| {
        strings.data_buffers()[view.buffer_index as usize][view.offset as usize..].first_chunk::<HEAD>()
    };
    let shared = own.length.min(other.length);
    if shared > MAX_INLINE_VIEW_LEN
        && let (Some(left), Some(right)) = (head(own), head(other))
    {
        let flags: [u8; HEAD] = std::array::from_fn(|at| if left[at] == right[at] { 0 } else { u8::MAX });
        let differs = top_bits(&flags).trailing_zeros() as usize;
        if differs < HEAD.min(shared as usize) {
            return left[differs].cmp(&right[differs]);
        } else if shared as usize <= HEAD {
            return own.length.cmp(&other.length);
        }
    }
    strings.value(a).cmp(strings.value(b))
}

/// Appends the first `count` of some items. Copying them all and keeping only those is quicker than an exact copy.
#[inline(always)]
pub fn append_first<T: Copy, const N: usize>(out: &mut Vec<T>, items: [T; N], count: usize) {
    out.reserve(N);
    let length = out.len();
    // SAFETY: there is room for `N` more items, and no more are kept than were written.
    unsafe {
        out.as_mut_ptr().add(length).cast::<[T; N]>().write(items);
        out.set_len(length + count.min(N));
    }
}

/// Appends the first `length` bytes of `text`.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, text: &[u8], length: usize) {
    match (text.first_chunk::<SHORT>(), text.first_chunk::<{ SHORT / 2 }>()) {
        (Some(head), _) if length <= SHORT => append_first(out, *head, length),
        // A short list of strings, such as a block's prefixes, is padded for only this much.
        (_, Some(head)) if length <= head.len() => append_first(out, *head, length),
        _ => out.extend_from_slice(&text[..length]),
    }
}

/// Appends text that nothing is known to follow. From 8 to 32 bytes, two pieces that overlap cover it.
#[inline(always)]
pub fn append_exactly(out: &mut Vec<u8>, text: &[u8]) {
    #[inline(always)]
    fn in_two<const N: usize>(out: &mut Vec<u8>, text: &[u8]) -> bool {
        let ends = text.first_chunk::<N>().zip(text.last_chunk::<N>()).filter(|_| text.len() <= 2 * N);
        let Some((first, last)) = ends else { return false };
        append_first(out, *first, text.len() - N);
        append_first(out, *last, N);
        true
    }
    if !in_two::<16>(out, text) && !in_two::<8>(out, text) {
        out.extend_from_slice(text);
    }
}

/// [`append`] for one of an array's strings.
#[inline(always)]
pub fn append_row(out: &mut Vec<u8>, strings: &BinaryViewArray, row: usize) {
    let view = strings.views()[row];
    let ByteView { length, buffer_index, offset, .. } = view.into();
    if length > MAX_INLINE_VIEW_LEN {
        return append(out, &strings.data_buffers()[buffer_index as usize][offset as usize..], length as usize);
    }
    append_first(out, (view >> 32).to_le_bytes(), length as usize);
}

/// The bytes of all the strings that are longer than `above`.
#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
pub fn total_length(strings: &BinaryViewArray, above: u32) -> usize {
    let mut total = 0;
    for &view in strings.views().iter() {
        total += if view as u32 > above { view as u32 as usize } else { 0 };
    }
    total
}

/// The same strings, side by side in the order of their rows, and holding no other bytes.
pub fn repacked(strings: &BinaryViewArray) -> BinaryViewArray {
    let total = total_length(strings, MAX_INLINE_VIEW_LEN);
    if i32::try_from(total).is_err() {
        return strings.gc();
    }
    let buffers: Vec<&[u8]> = strings.data_buffers().iter().map(Buffer::as_slice).collect();
    let long: Vec<usize> = test(strings.views(), |view| view as u32 > MAX_INLINE_VIEW_LEN).set_indices().collect();
    let (mut views, mut text) = (strings.views().to_vec(), Vec::with_capacity(total + SHORT));
    for (index, &row) in long.iter().enumerate() {
        if let Some(later) = long.get(index + AHEAD).map(|&later| ByteView::from(views[later])) {
            prefetch(buffers[later.buffer_index as usize], later.offset as usize);
            prefetch(buffers[later.buffer_index as usize], later.offset as usize + SHORT - 1);
        }
        let view = ByteView::from(views[row]);
        views[row] = view.with_buffer_index(0).with_offset(text.len() as u32).as_u128();
        append(&mut text, &buffers[view.buffer_index as usize][view.offset as usize..], view.length as usize);
    }
    let buffers = Vec::from_iter((total > 0).then(|| Buffer::from_vec(text)));
    // SAFETY: each long view now points at the copy of its bytes, and the short ones are unchanged.
    unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, strings.nulls().cloned()) }
}

/// Arrow's `concat`, with a quicker way for strings. `arrays` is not empty.
pub fn concat(arrays: &[&dyn Array]) -> Result<ArrayRef> {
    if arrays.len() == 1 || arrays.iter().any(|array| *array.data_type() != Arrow::BinaryView || array.null_count() > 0)
    {
        return Ok(arrow::compute::concat(arrays)?);
    }
    let (mut views, mut buffers) = (Vec::with_capacity(arrays.iter().map(|array| array.len()).sum()), Vec::new());
    for strings in arrays.iter().map(|array| array.as_binary_view()) {
        let earlier = buffers.len() as u64;
        let moved = |&view: &u128| view + (u128::from(earlier * u64::from(view as u32 > MAX_INLINE_VIEW_LEN)) << 64);
        views.extend(strings.views().iter().map(moved));
        buffers.extend(strings.data_buffers().iter().cloned());
    }
    // SAFETY: each long view's buffer index has moved by the number of buffers that now come before its own.
    Ok(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) }))
}
