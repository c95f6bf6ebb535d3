//! What a node knows of the other nodes, and how it reaches them.
//!
//! It all starts from ClickHouse's configuration files, which [`Config`] reads as people keep them. They name
//! [`Cluster`]s: lists of shards, each a list of replicas. Three questions are answered here and nowhere else:
//!
//! - **Where does a row go?** [`Cluster::placement`]. Queries never assume that a row is there, since rows may have
//!   been inserted anywhere and shards may have been added since.
//! - **Which replica is asked?** [`Connections::in_order_of_preference`]: the fewest recent errors first, then the
//!   user's `load_balancing` rule.
//! - **Who is asking?** A request between nodes carries the user and password of the cluster's entry, or else the
//!   user who started the query and proof of the cluster's secret. [`Config::admit`] checks both kinds.
//!
//! `ON CLUSTER` statements travel through a queue in the coordinator, [`ddl`], which every node runs in one order.
//!
//! Not here: what a statement does, or how a table's replicas agree.

mod config;
mod connections;
mod credentials;
pub mod ddl;
mod machine;
mod macros;
mod pattern;
pub mod spool;
mod tls;
mod topology;

pub use config::{Config, Constraint, DdlConfig, Logger, Profile, User, machine_zone};
pub use connections::{Connections, LoadBalancing, Transport, dial};
pub use credentials::Secret;
pub use machine::available_memory;
pub use macros::Macros;
pub use pattern::expand_addresses;
pub use tls::Tls;
pub use topology::{Address, Cluster, Replica, Shard, ThisNode};
