//! The scalar functions, a file per family.

mod arithmetic;
mod arrays;
mod comparison;
mod conditions;
mod conversion;
mod date_arithmetic;
mod dates;
mod hashes;
mod math;
mod other;
mod search;
mod strings;
mod tuples;
mod urls;

pub(crate) use hashes::{hash_rows, mix64};
pub use search::{LikePart, like_parts};

pub(crate) fn register(all: &mut crate::registry::Registry) {
    arithmetic::register(all);
    arrays::register(all);
    comparison::register(all);
    conditions::register(all);
    conversion::register(all);
    date_arithmetic::register(all);
    dates::register(all);
    hashes::register(all);
    math::register(all);
    other::register(all);
    search::register(all);
    strings::register(all);
    tuples::register(all);
    urls::register(all);
}
