//! Parts on disk: writing, reading, pruning, merging and mutating them.
//!
//! A table is a set of immutable *parts*. Each holds rows of one partition in the order of the sorting key.
//!
//! ```text
//!             block 0 (about 65,536 rows)           block 1
//!            | granule | granule | ... | granule | granule | ...
//! marks      ^         ^         ^     ^         ^         ^        the sorting key, at each granule's first row
//! column 0   [ encoded, checksummed              ][                 with a minimum and maximum for each granule
//! column 1   [ encoded, checksummed              ][
//! ```
//!
//! A granule is what indexes rule out; a block is what is encoded, checksummed and read from disk. Columns are stored
//! under ids, so adding, renaming or dropping one rewrites nothing.
//!
//! * [`write_part`] sorts inserted rows and writes them.
//! * [`Snapshot::plan`] prunes parts by their indexes and cuts the rest into [`Morsel`]s, which decode only the columns
//!   and rows that a query asks for, and run filters on encoded values where they can.
//! * [`merge()`] joins parts in bounded memory, applying the table's engine and TTL.
//! * [`mutate`] stores the effect of [`Mutation`]s, which readers have been applying on the fly until then.
//!
//! Invariants: a finished part never changes. No byte is used before its checksum has passed. The rows that a merge or
//! a mutation gives depend only on its arguments, so replicas that do the same work agree, though their bytes may not.
//!
//! Not here: which parts a table has, what they are called, and when to merge, sync or delete them. Replication decides
//! all that. Nor SQL: expressions come through the [`Expressions`] trait. All code is synchronous, reads no clock, and
//! reaches files only through a [`Disk`], so a simulation can drive it.

mod compiled;
mod disk;
pub mod encoding;
mod expression;
mod index;
mod insert;
mod merge;
mod mutation;
mod ordinal;
mod part;
mod partition;
mod predicate;
mod read;
mod rows;
mod schema;
mod snapshot;
mod sort;
mod ttl;

pub use compiled::CompiledSchema;
pub use disk::{Disk, Entry, LocalDisk, MemoryDisk, Place};
pub use encoding::bits;
pub use expression::{CompileOptions, Expression, Expressions};
pub use insert::write_part;
pub use merge::{MergeOptions, merge};
pub use mutation::{Command, Mutation, mutate, try_mutations};
pub use part::stripe::GRANULE_ROWS;
pub use part::{Part, PartImport, checksum, is_about_the_bytes};
pub use predicate::{Mapping, Predicate, RisingFunction, Subject, Test};
pub use read::{Morsel, MorselReader, SnapshotPart};
pub use rows::plain_bytes;
pub use schema::{
    Column, ColumnDefault, ColumnId, Constraint, DefaultKind, MergeRule, Projection, RowTtl, SkipIndex, SkipIndexKind,
    TableSchema,
};
pub use snapshot::Snapshot;
pub use sort::{Direction, Given, SortKey};
