//! One value as text, the way that ClickHouse prints and reads it.
//!
//! Formats add their own escaping around this, and `toString` and `CAST` use it as it is. Each function that takes a
//! `zone` uses it for times whose type names none.

mod best_effort;
mod column;
mod escaper;
mod json;
mod parse;
mod print;
mod quoting;
mod scalars;

pub use best_effort::parse_best_effort;
pub use column::{Printer, Style};
pub use json::JsonStyle;
pub use parse::{parse_quoted, parse_value, parse_whole};
pub use print::{write_quoted_value, write_value};
pub use quoting::{
    escape, find, is_word, quote_identifier, quote_identifier_if_needed, quote_string, unescape, unquote, unquote_into,
};
pub use scalars::*;
