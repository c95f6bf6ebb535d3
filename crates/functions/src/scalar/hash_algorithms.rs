//! The hash algorithms that no library has in the form that ClickHouse uses.

use sha2::Digest;

/// MurmurHash3's finaliser.
#[inline]
pub(crate) fn mix64(mut x: u64) -> u64 {
    x = (x ^ x >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    x = (x ^ x >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    x ^ x >> 33
}

#[inline]
pub(super) fn int_hash64(x: u64) -> u64 {
    mix64(x ^ 0x4CF2_D2BA_AE6D_A887)
}

/// Thomas Wang's 64-to-32-bit mix, with rotations and ClickHouse's salt.
pub(super) fn int_hash32(x: u64) -> u32 {
    let mut key = x ^ 0x75D9_543D_E018_BF45;
    key = (!key).wrapping_add(key << 18);
    key = (key ^ key.rotate_right(31)).wrapping_mul(21);
    key ^= key.rotate_right(11);
    key = key.wrapping_add(key << 6);
    (key ^ key.rotate_right(22)) as u32
}

/// CityHash's fold of 128 bits into 64.
#[inline]
pub(super) fn city_pair(low: u64, high: u64) -> u64 {
    let stir = |x: u64| {
        let product = x.wrapping_mul(0x9ddf_ea08_eb38_2d69);
        product ^ product >> 47
    };
    stir(high ^ stir(low ^ high)).wrapping_mul(0x9ddf_ea08_eb38_2d69)
}

pub(super) fn half_md5(bytes: &[u8]) -> u64 {
    md5::Md5::digest(bytes).iter().take(8).fold(0, |half, &byte| half << 8 | u64::from(byte))
}

/// Lamping and Veach's jump consistent hash.
pub(super) fn jump(mut key: u64, buckets: i32) -> i32 {
    let (mut bucket, mut next) = (0, 0i64);
    while next < buckets.into() {
        bucket = next;
        key = key.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((bucket + 1) as f64 * ((1u64 << 31) as f64 / ((key >> 33) + 1) as f64)) as i64;
    }
    bucket as i32
}

/// The bytes left over after the whole words, as a little-endian number.
fn tail_word(rest: &[u8]) -> u64 {
    rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The state of SipHash-2-4 with a zero key.
#[derive(Clone, Copy)]
struct Sip([u64; 4]);

impl Sip {
    const START: Self =
        Self([0x736f_6d65_7073_6575, 0x646f_7261_6e64_6f6d, 0x6c79_6765_6e65_7261, 0x7465_6462_7974_6573]);

    #[inline(always)]
    fn round(self) -> Self {
        let Self([mut a, mut b, mut c, mut d]) = self;
        (a, c) = (a.wrapping_add(b), c.wrapping_add(d));
        (b, d) = (b.rotate_left(13) ^ a, d.rotate_left(16) ^ c);
        (a, c) = (a.rotate_left(32).wrapping_add(d), c.wrapping_add(b));
        Self([a, b.rotate_left(17) ^ c, c.rotate_left(32), d.rotate_left(21) ^ a])
    }

    #[inline(always)]
    fn absorb(mut self, word: u64) -> Self {
        self.0[3] ^= word;
        self = self.round().round();
        self.0[0] ^= word;
        self
    }

    /// The last word has what is left of the message, and its length in the top byte. Gives the low and the high half.
    #[inline(always)]
    fn finish(mut self, last: u64) -> (u64, u64) {
        self = self.absorb(last);
        self.0[2] ^= 0xff;
        let Self([a, b, c, d]) = self.round().round().round().round();
        (a ^ b, c ^ d)
    }
}

/// The usual 64-bit result is the two halves of this one, combined by `xor`.
pub(super) fn sip128(bytes: &[u8]) -> u128 {
    let (words, rest) = bytes.as_chunks::<8>();
    let state = words.iter().fold(Sip::START, |state, word| state.absorb(u64::from_le_bytes(*word)));
    let (low, high) = state.finish(tail_word(rest) | (bytes.len() as u64) << 56);
    u128::from(high) << 64 | u128::from(low)
}

/// [`sip64`] of fewer than 16 bytes, without a branch. `first` counts only if there are eight or more.
#[inline(always)]
pub(super) fn short_sip64(first: u64, last: u64) -> u64 {
    let (Sip(without), Sip(with), has_first) = (Sip::START, Sip::START.absorb(first), (last >> 59).wrapping_neg());
    let pick = |word: usize| without[word] & !has_first | with[word] & has_first;
    let (low, high) = Sip([pick(0), pick(1), pick(2), pick(3)]).finish(last);
    low ^ high
}

pub(super) fn sip64(bytes: &[u8]) -> u64 {
    let whole = sip128(bytes);
    (whole >> 64) as u64 ^ whole as u64
}

/// MurmurHash64A.
pub(super) fn murmur2_64(bytes: &[u8]) -> u64 {
    let scale = |x: u64| x.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |x: u64| x ^ x >> 47;
    let (words, rest) = bytes.as_chunks::<8>();
    let absorb = |hash: u64, word: &[u8; 8]| scale(hash ^ scale(fold(scale(u64::from_le_bytes(*word)))));
    let hash = words.iter().fold(scale(bytes.len() as u64), absorb);
    fold(scale(fold(if rest.is_empty() { hash } else { scale(hash ^ tail_word(rest)) })))
}

pub(super) fn murmur3_32(bytes: &[u8]) -> u32 {
    let scramble = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, rest) = bytes.as_chunks::<4>();
    let absorb = |hash: u32, word: &[u8; 4]| {
        (hash ^ scramble(u32::from_le_bytes(*word))).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let mut hash = words.iter().fold(0, absorb) ^ scramble(tail_word(rest) as u32) ^ bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

/// The halves of MurmurHash3's 128-bit hash for x64, combined by `xor`.
pub(super) fn murmur3_64(bytes: &[u8]) -> u64 {
    const FACTORS: [u64; 2] = [0x87c3_7b91_1142_53d5, 0x4cf5_ad43_2745_937f];
    let scramble = |half: usize, word: &[u8]| {
        tail_word(word).wrapping_mul(FACTORS[half]).rotate_left([31, 33][half]).wrapping_mul(FACTORS[1 - half])
    };
    let (mut hash, (blocks, rest)) = ([0u64; 2], bytes.as_chunks::<16>());
    for (half, word) in blocks.iter().flat_map(|block| block.chunks(8).enumerate()) {
        let mixed = (hash[half] ^ scramble(half, word)).rotate_left([27, 31][half]).wrapping_add(hash[1 - half]);
        hash[half] = mixed.wrapping_mul(5).wrapping_add([0x52dc_e729, 0x3849_5ab5][half]);
    }
    rest.chunks(8).enumerate().for_each(|(half, word)| hash[half] ^= scramble(half, word));
    let cross = |[a, b]: [u64; 2]| [a.wrapping_add(b), a.wrapping_add(b).wrapping_add(b)];
    let [low, high] = cross(cross(hash.map(|half| half ^ bytes.len() as u64)).map(mix64));
    low ^ high
}
