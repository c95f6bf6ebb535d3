//! Runs `SELECT`, on one node or across shards.
//!
//! ```text
//! syntax tree --bind--> plan --optimize--> plan --distribute--> plan with exchanges --exec--> lanes of batches
//! ```
//!
//! * `bind` resolves names by ClickHouse's rules and works out every type. What comes out is a [`plan`]: a small tree
//!   that names its functions and tables, so that it means the same on any node.
//! * `optimize` moves filters down to the scans and drops the columns that nobody reads.
//! * `distribute` decides what runs on the shards, and ships those pieces as stages of `datafusion-distributed`.
//! * `exec` runs a plan as *lanes*: one stream of batches per thread, fed by morsels as each thread comes free.
//!   The operators are our own, and count their memory in DataFusion's pools.
//!
//! Queries run on a thread pool of their own, so that no query delays replication or a heartbeat. Dropping a query's
//! future or stream cancels it everywhere.

mod batch;
mod bind;
mod catalog;
mod context;
mod distribute;
mod engine;
mod exec;
mod expressions;
mod optimize;
mod plan;
mod settings;

pub use batch::repacked;
pub use catalog::{BatchStream, Catalog, DistributedSource, Gate, PartSource, RowSource, SHARD_NUMBER, Source, Table};
pub use context::{Progress, QueryContext, span_of};
pub use distribute::shards_of;
pub use engine::{Ending, Engine, EngineConfig, QueryResult};
pub use exec::required_values;
pub use pando_functions::limit_columns;
pub use pando_functions::{function_names, supertype};
pub use settings::{SETTINGS, shown_type};
