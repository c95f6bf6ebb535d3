//! One running server, without its listeners.
//!
//! A listener turns a request into calls on three types:
//!
//! ```text
//! Node::login       checks the password              -> Session
//! Session::prepare  parses, settles settings, admits -> Job
//! Job::run          does the work                    -> Response: nothing, a stream of rows, or a wish for rows
//! ```
//!
//! The node owns the catalog, which maps names to tables, and decides what each statement means. The work is done
//! elsewhere: queries by `pando_query`, everything about a MergeTree table's rows by `pando_replication`, and
//! `ON CLUSTER` by the queue in `pando_cluster`, whose entries come back here as ordinary jobs.
//!
//! The data folder:
//!
//! ```text
//! pando          marks the folder, and names its layout's version
//! node.redb      the embedded store: the catalog, and the logs of the tables that are not replicated
//! store/<id>/    one table's parts, or a Distributed table's undelivered rows
//! backups/       where backups go, unless the configuration says otherwise
//! tmp/           what queries spill; emptied at each start
//! ```

mod access;
mod backup;
mod catalog;
mod clock;
mod health;
mod insert;
mod job;
mod memory;
mod metrics;
mod node;
mod peers;
mod processes;
mod rows;
mod schema;
mod secrets;
mod session;
mod settings;
mod statement;
mod system;
mod tables;

pub use insert::{Insertion, Receipt};
pub use job::{Job, Request, Response};
pub use memory::resident_bytes;
pub use node::Node;
pub use secrets::may_hold_password;
pub use session::Session;
pub use settings::{HTTP_HEADERS_PROGRESS_INTERVAL_MS, SEND_PROGRESS_IN_HTTP_HEADERS};
pub use settings::{LOG_LEVELS, SEND_LOGS_LEVEL, is_setting};

/// The version of ClickHouse whose behaviour Pando has. Clients choose features by it.
pub const VERSION: &str = "26.12.1.1";

/// What `revision()` gives: the revision of ClickHouse's native protocol that Pando speaks.
pub const REVISION: u32 = pando_formats::protocol::REVISION as u32;
