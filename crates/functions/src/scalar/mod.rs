//! The scalar functions, a file per family.

mod addresses;
mod arithmetic;
mod array_search;
mod array_sets;
mod array_summaries;
mod arrays;
mod bits;
mod bound;
mod buckets;
mod clock;
mod comparison;
mod compiled;
mod conditions;
mod conversion;
mod date_arithmetic;
mod date_text;
mod dates;
mod encodings;
mod extractor;
mod hash_algorithms;
mod hash_lanes;
mod hashes;
mod json;
mod lists;
mod math;
mod other;
mod patterns;
mod random;
mod replacing;
mod search;
mod strings;
mod tuples;
mod urls;

pub(crate) use hash_algorithms::mix64;
pub(crate) use hashes::hash_rows;
pub use patterns::{LikePart, like_parts};

use crate::registry::Registry;

pub(crate) fn register(all: &mut Registry) {
    let mut family = |title, parts: &[fn(&mut Registry)]| {
        all.family = title;
        parts.iter().for_each(|register| register(all));
    };
    family("Arithmetic", &[arithmetic::register]);
    family("Comparison", &[comparison::register]);
    family("Conditions and NULL", &[conditions::register]);
    family("Mathematics", &[math::register]);
    family("Bits", &[bits::register]);
    family("Conversion", &[conversion::register]);
    family("Dates and times", &[dates::register]);
    family("Buckets of time", &[buckets::register]);
    family("Date arithmetic", &[date_arithmetic::register]);
    family("Times as text", &[date_text::register]);
    family("Strings", &[strings::register]);
    family("Encodings", &[encodings::register]);
    family("Searching strings", &[search::register]);
    family("Replacing and splitting", &[replacing::register]);
    family("URLs and addresses", &[urls::register, addresses::register]);
    family("JSON", &[json::register]);
    family("Arrays", &[arrays::register, array_search::register, array_sets::register, array_summaries::register]);
    family("Tuples and maps", &[tuples::register]);
    family("Hashes", &[hashes::register]);
    family("Random", &[random::register]);
    family("The server", &[bound::register_server]);
    family("Other", &[other::register]);
    family("Windows", &[bound::register_windows]);
    family("", &[random::register_seeded]);
}
