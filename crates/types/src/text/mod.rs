//! One value as text, the way that ClickHouse prints and reads it.
//!
//! Formats add their own escaping around this, and `toString` and `CAST` use it as it is. Each function that takes a
//! `zone` uses it for times whose type names none.

mod best_effort;
mod json;
mod parse;
mod print;
mod quoting;
mod scalars;

pub use best_effort::parse_best_effort;
pub use json::JsonStyle;
pub use parse::{parse_quoted, parse_value};
pub use print::{is_quoted, write_cell, write_quoted_cell, write_quoted_value, write_value};
pub use quoting::{escape, quote_identifier, quote_identifier_if_needed, quote_string, unescape, unquote};
pub use scalars::*;
