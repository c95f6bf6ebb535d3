//! The part of a query's filter that indexes can use.
//!
//! A predicate only rules granules out: it holds for every row that the query wants, and may hold for more. The scan
//! still applies the real filter.

use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use pando_types::Value;

#[derive(Clone, Debug)]
pub enum Predicate {
    /// All of them. With none, it rules nothing out.
    And(Vec<Predicate>),
    /// Any of them. With none, it rules everything out.
    Or(Vec<Predicate>),
    Test(Subject, Test),
}

impl Predicate {
    pub const ANYTHING: Self = Self::And(Vec::new());
}

#[derive(Clone, Debug)]
pub enum Subject {
    Column(String),
    /// A member of the partition key, the sorting key or a skip index, in the words of the table's schema.
    Expression(String),
    /// A function of a column that never falls as the column rises, so it maps a range to a range.
    Rising(String, RisingFunction),
}

/// Gives `None` where it has no answer, which rules nothing out.
#[derive(Clone)]
pub struct RisingFunction(pub Arc<Mapping>);

pub type Mapping = dyn Fn(&Value) -> Option<Value> + Send + Sync;

impl fmt::Debug for RisingFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RisingFunction")
    }
}

/// Values are in the subject's own units and compare by `Value`'s order, though they may lie outside the subject's type
/// (300, or 1.5, for a `UInt8`). Only `IsNull` holds for NULL.
#[derive(Clone, Debug)]
pub enum Test {
    Range(Bound<Value>, Bound<Value>),
    /// Sorted, without repeats.
    In(Arc<[Value]>),
    NotEqual(Value),
    IsNull,
    IsNotNull,
    /// An array with this member.
    Has(Value),
    /// A string that contains these bytes. An end that is `whole` is known to lie at the edge of a token.
    Contains {
        bytes: Vec<u8>,
        whole_start: bool,
        whole_end: bool,
    },
}
