//! Tables whose rows are never lost, doubled or stale, on one disk or on several.
//!
//! # A table is its log
//!
//! The coordinator keeps one ordered log for each table. Everything that replicas must agree on (schema, parts, block
//! numbers, mutations, members, recent inserts) is a pure [`fold`] of it. A replica's whole job is to read the log and
//! to make its disk hold what the fold lists. A plain `MergeTree` is the same code with one replica, and its log in the
//! node's embedded store.
//!
//! ```text
//! log  ch5: get 201905_0_0_0          written on ch5 and pushed to ch6 before it was logged
//!      ch6: get 201905_1_1_0
//!      ch5: merge 201905_0_0_0 201905_1_1_0 into 201905_0_1_1
//!      ch6: hold 201905_0_1_1         ch6 has made its own copy, and may delete the sources
//! ```
//!
//! Appending is optimistic: make the entry from the state at N − 1, then create N if nobody else has. So any replica
//! may write, every entry was valid when it was logged, and the leader is only there to keep replicas from planning
//! the same merge twice. Nothing depends on a lease or on clocks agreeing.
//!
//! # The promises
//!
//! - **Durable.** An insert's parts are synced here and on the live peers, then logged, then acknowledged.
//! - **Once.** The log remembers inserts by [`InsertId`]. Whether a client got its answer is the one thing that it
//!   cannot see, and [`Attempts`] supplies that.
//! - **Fresh.** Before a read, a replica asks the others how far they are, or else the coordinator, and catches up.
//! - **No bytes go early.** A part is deleted only when the log shows that it is replaced, or will never be listed.
//!   Bytes that the log knows nothing of are moved to `detached/`.
//! - **No mutation gets stuck.** One that can fail is tried on every row before it is logged. Readers apply it on the
//!   fly until the parts are rewritten.
//!
//! # Faults
//!
//! Crashes with the loss of unsynced writes, lost disks, damaged parts, lost replies, partitions, expired sessions and
//! the loss of the coordinator's data are survived. A disk that acknowledges a sync without making it, a lying node,
//! and the loss of every copy of a part are not. The clock, chance, threads, disk and network all come in through
//! [`Host`], and the tests drive this very code through those faults from a seed.

mod attempts;
pub mod exchange;
pub mod fold;
mod host;
mod identity;
mod layout;
mod names;
pub mod planner;
mod ranges;
pub mod sealed;
mod signal;
mod table;
mod texts;

pub use attempts::{Answers, Attempt, AttemptId, Attempts, Fate, Waiting};
pub use exchange::{ExchangeKey, HttpNetwork};
pub use fold::Step;
pub use host::{Counters, Environment, Host, HostConfig, RealEnvironment, Tuning};
pub use identity::{Delivery, InsertId, Matching};
pub use names::{Id, PartId, PartName};
pub use ranges::Ranges;
pub use table::status;
pub use table::{
    Activity, Alteration, Freshness, Opening, Optimize, Restoration, Selection, Staging, Table, TableConfig, Write,
    commit, restore_together, snapshots_together,
};
pub use texts::columns_text;
