//! Runs the parts of a query that belong on the shards.
//!
//! * `placement` decides, without asking anyone, what the shards do: a plan's `Gather` nodes mark the boundary.
//! * `settle` runs when a `Gather` does. It computes the right sides of `IN` and `JOIN`, and by their size either puts
//!   their rows in the plan or shuffles both sides.
//! * `launch` starts a plan on one replica of each shard, and moves on to another if that one cannot answer.
//! * `task` is what a replica then does, and `wire` carries it to that replica's `worker` as a stage of
//!   `datafusion-distributed`.

mod launch;
mod placement;
mod settle;
mod task;
mod wire;
mod worker;

pub(crate) use placement::place;
pub use placement::shards_of;
pub(crate) use settle::gather;
pub(crate) use wire::{Producer, client_context};
pub(crate) use worker::router;
