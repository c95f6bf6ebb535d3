//! Scalar and aggregate functions, with ClickHouse's types and results.
//!
//! A call is *resolved* once, from its argument types and constants, into a result type and a kernel. Resolving is
//! deterministic, so a plan names its functions and each node resolves them again for itself. Families are declared a
//! row per member in `scalar/` and `aggregate/`. What every function needs is done once, around the kernel, by
//! [`Function::call`]: casting arguments, constants, NULLs, and computing once per distinct value of a dictionary.

mod aggregate;
mod cast;
mod choose;
pub mod columns;
mod divisor;
mod floats;
mod function;
mod headroom;
mod kernel;
mod registry;
mod scalar;
mod supertype;

pub use aggregate::{Accumulator, Aggregate, Groups, is_aggregate, respecting_nulls};
pub use cast::{Cast, exact_constant};
pub use columns::Datum;
pub use floats::{comparable, with_one_zero};
pub use function::{Function, with_dictionary};
pub use headroom::{check_copies, limit_columns};
pub use kernel::Argument;
pub use registry::{Listing, canonical_name, function_names, listings};
pub use scalar::{LikePart, like_parts};
pub use supertype::{comparison_type, supertype};
