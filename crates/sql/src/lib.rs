//! ClickHouse's SQL as text and as a tree.
//!
//! Text becomes tokens on demand, and a hand-written parser with one function per rule turns them into the tree.
//! The tree is small because every operator and most special syntax become calls of the functions that ClickHouse
//! gives them: `a + 1 IN (2, 3)` is `in(plus(a, 1), tuple(2, 3))`. See [`Function`].
//!
//! Invariants:
//! - `Display` prints SQL that parses back to an equal tree. The catalog, the DDL queue and the tables' logs store
//!   statements and expressions that way.
//! - A tree is at most [`MAX_DEPTH`] deep, so code that walks one may recurse.
//! - The rows that follow an `INSERT` are not SQL. The parser reports where they begin and reads no further.
//! - Text is bytes. Only names have to be UTF-8.
//!
//! Not here: what a name refers to, or what type an expression has.

mod ast;
mod keywords;
mod lexer;
mod operators;
mod parser;
mod print;
mod visit;

pub use ast::*;
pub use lexer::{is_blank, is_unclosed, statement_end};
pub use parser::{
    MAX_DEPTH, Parameters, STACK_BYTES, parse_expression, parse_expression_with, parse_query, parse_statement,
    parse_statement_with, parse_statement_within,
};
pub use print::{Name, Quoted};
pub use visit::VisitMut;
