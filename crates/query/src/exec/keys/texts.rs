//! Numbers the values of a key column that are held as bytes.

use arrow::array::BinaryViewArray;
use arrow::buffer::Buffer;
use pando_types::DataType;
use pando_types::kernels::{VIEW_PADDING, strings_in};

use super::strings::Strings;
use super::words::Words;

const WORD_BYTES: usize = size_of::<u128>();

pub(super) enum Texts {
    Any(Strings),
    /// UUIDs and IPv6 addresses, which compare as one word.
    Words(Words<u128>),
}

pub(in crate::exec) fn as_words(strings: &BinaryViewArray) -> impl Iterator<Item = u128> {
    // Only what lies under a NULL has another length.
    strings.bytes_iter().map(|bytes| bytes.as_array().map_or(0, |bytes| u128::from_be_bytes(*bytes)))
}

pub(in crate::exec) fn from_words(words: impl ExactSizeIterator<Item = u128> + Clone) -> BinaryViewArray {
    let mut text = Vec::with_capacity(words.len() * WORD_BYTES + VIEW_PADDING);
    words.clone().for_each(|word| text.extend_from_slice(&word.to_be_bytes()));
    text.extend([0; VIEW_PADDING]);
    let places = (0..words.len()).map(|index| ((index * WORD_BYTES) as u32, WORD_BYTES as u32));
    // One buffer cannot hold more than 2 GiB.
    strings_in(Buffer::from_vec(text), places)
        .unwrap_or_else(|| BinaryViewArray::from_iter_values(words.map(u128::to_be_bytes)))
}

impl Texts {
    pub fn new(ty: &DataType) -> Self {
        match ty.base() {
            DataType::Uuid | DataType::IPv6 => Self::Words(Words::default()),
            _ => Self::Any(Strings::default()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Any(strings) => strings.len(),
            Self::Words(words) => words.keys().len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Any(strings) => strings.bytes(),
            Self::Words(words) => words.bytes(),
        }
    }

    pub fn reserve(&mut self, count: usize) {
        match self {
            Self::Any(strings) => strings.reserve(count),
            Self::Words(words) => words.reserve(count),
        }
    }

    pub fn insert(&mut self, values: &BinaryViewArray) -> Vec<u32> {
        match self {
            Self::Any(strings) => strings.insert(values),
            Self::Words(words) => words.insert(&Vec::from_iter(as_words(values))),
        }
    }

    pub fn find(&self, values: &BinaryViewArray) -> Vec<u32> {
        match self {
            Self::Any(strings) => strings.find(values),
            Self::Words(words) => words.find(&Vec::from_iter(as_words(values))),
        }
    }

    pub fn to_array(&self) -> BinaryViewArray {
        match self {
            Self::Any(strings) => strings.to_array(),
            Self::Words(words) => from_words(words.keys().iter().copied()),
        }
    }

    pub fn into_array(self) -> BinaryViewArray {
        if let Self::Any(strings) = self { strings.into_array() } else { self.to_array() }
    }
}
