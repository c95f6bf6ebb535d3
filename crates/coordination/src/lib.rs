//! The one thing that nodes agree through: a small tree of versioned values, with ZooKeeper's rules.
//!
//! [`Coordinator`] offers reads, one-shot watches, sessions that own ephemeral nodes, and transactions. It has two
//! back ends, [`ZooKeeper`] and the embedded [`Store`], and one conformance suite holds both to the same behaviour.
//!
//! What a caller may rely on:
//!
//! - Transactions are atomic and totally ordered. A client sees its own writes, and its reads never go back.
//! - A read may lag behind other clients' writes. To learn the present, commit a transaction of checks.
//! - [`Error::OutcomeUnknown`] means that a transaction may have happened, or may still happen. Every other error
//!   means that it did not and will not.
//! - A handle outlives its sessions. When one expires, its ephemeral nodes go, its watches fire, and a session with
//!   another id follows by itself.

mod embedded;
mod error;
mod file;
mod tree;
mod zookeeper;

use async_trait::async_trait;
use futures::future::{BoxFuture, try_join_all};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use embedded::{Embedded, Store};
pub use error::{Conflict, Error, Result};
pub use zookeeper::{ZooKeeper, ZooKeeperConfig};

/// Bytes of paths and values in one transaction. ZooKeeper drops the connection of a client that sends 1 MB, which
/// would look like an unknown outcome, so both back ends refuse a larger transaction before it is sent.
pub const MAX_TRANSACTION_BYTES: usize = 1_000_000;

/// Completes at the first change to what was read, or when one may have been missed. Read again to learn which.
pub type Watch = BoxFuture<'static, ()>;

/// A client of the tree. Paths are absolute, without a trailing slash; put users' text through [`escape`].
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// The current session, and its changes.
    fn session(&self) -> watch::Receiver<Session>;

    async fn get(&self, path: &str) -> Result<Option<Node>>;

    /// The node, with a watch for its creation, change or deletion.
    async fn watch(&self, path: &str) -> Result<(Option<Node>, Watch)>;

    /// For a node that is likely to be missing: a watch for its creation, or `None` if it is there.
    async fn watch_for_creation(&self, path: &str) -> Result<Option<Watch>> {
        let (node, created) = self.watch(path).await?;
        Ok(node.is_none().then_some(created))
    }

    /// The sorted names of a node's children; none if the node is missing.
    async fn children(&self, path: &str) -> Result<Vec<String>>;

    /// The same, with a watch for a child, or the node itself, coming or going.
    async fn watch_children(&self, path: &str) -> Result<(Vec<String>, Watch)>;

    /// Applies all of the operations or none.
    async fn commit(&self, operations: Vec<Op>) -> Result<Committed>;

    /// Ends the session for good, so that other clients need not wait for it to expire.
    async fn close(&self) {}

    /// Creates a node and its ancestors, empty, where they are missing.
    async fn ensure(&self, path: &str) -> Result<()> {
        if path.is_empty() || self.get(path).await?.is_some() {
            return Ok(());
        }
        self.ensure(parent(path)).await?;
        match self.commit(vec![Op::create(path, "")]).await {
            Ok(_) | Err(Error::Conflict { kind: Conflict::Exists, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Sets a node's value, creating it and its ancestors if need be.
    async fn put(&self, path: &str, data: &[u8]) -> Result<()> {
        self.ensure(parent(path)).await?;
        match self.commit(vec![Op::create(path, data)]).await {
            Err(Error::Conflict { kind: Conflict::Exists, .. }) => self.commit(vec![Op::set(path, data)]).await,
            other => other,
        }
        .map(drop)
    }

    /// A node's children with their values, sorted by name.
    async fn child_nodes(&self, path: &str) -> Result<Vec<(String, Node)>> {
        let reads =
            self.children(path).await?.into_iter().map(|name| async move {
                Ok::<_, Error>(self.get(&join(path, &name)).await?.map(|node| (name, node)))
            });
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    /// Deletes a node and everything below it, not atomically. What is already gone is no error.
    async fn delete_all(&self, path: &str) -> Result<()> {
        let children: Vec<_> = self.children(path).await?.iter().map(|name| join(path, name)).collect();
        try_join_all(children.iter().map(|child| self.delete_all(child))).await?;
        match self.commit(vec![Op::delete(path)]).await {
            Ok(_) | Err(Error::Conflict { kind: Conflict::Missing, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Session {
    /// `None` before the first session and between two. A changed id means that the earlier one expired.
    pub id: Option<u64>,
    /// A session survives a short loss of its connection.
    pub connected: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub data: Vec<u8>,
    pub stat: Stat,
}

impl Node {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.data)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// How often the value has been set.
    pub version: i32,
    /// The ids of the transactions that created the node and that last set it.
    pub created_by: u64,
    pub modified_by: u64,
    /// Milliseconds since the epoch.
    pub created_at: i64,
    pub modified_at: i64,
    /// The session that an ephemeral node goes with.
    pub owner: Option<u64>,
    pub children: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Persistent,
    Ephemeral,
    /// Persistent, with ten digits added to the name that rise with each child of its parent.
    Sequential,
}

/// One step of a transaction. A `version` of `None` matches any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Check { path: String, version: Option<i32> },
    Create { path: String, data: Vec<u8>, mode: Mode },
    Set { path: String, data: Vec<u8>, version: Option<i32> },
    Delete { path: String, version: Option<i32> },
}

impl Op {
    pub fn exists(path: impl Into<String>) -> Op {
        Op::Check { path: path.into(), version: None }
    }

    pub fn create(path: impl Into<String>, data: impl Into<Vec<u8>>) -> Op {
        Op::Create { path: path.into(), data: data.into(), mode: Mode::Persistent }
    }

    pub fn ephemeral(path: impl Into<String>, data: impl Into<Vec<u8>>) -> Op {
        Op::Create { path: path.into(), data: data.into(), mode: Mode::Ephemeral }
    }

    pub fn sequential(prefix: impl Into<String>, data: impl Into<Vec<u8>>) -> Op {
        Op::Create { path: prefix.into(), data: data.into(), mode: Mode::Sequential }
    }

    pub fn set(path: impl Into<String>, data: impl Into<Vec<u8>>) -> Op {
        Op::Set { path: path.into(), data: data.into(), version: None }
    }

    pub fn delete(path: impl Into<String>) -> Op {
        Op::Delete { path: path.into(), version: None }
    }

    pub fn path(&self) -> &str {
        let (Op::Check { path, .. } | Op::Create { path, .. } | Op::Set { path, .. } | Op::Delete { path, .. }) = self;
        path
    }

    /// Bytes on the wire, with room for the framing and the access list.
    fn size(&self) -> usize {
        const FRAMING: usize = 64;
        let data = match self {
            Op::Create { data, .. } | Op::Set { data, .. } => data.len(),
            Op::Check { .. } | Op::Delete { .. } => 0,
        };
        FRAMING + self.path().len() + data
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// The path of each node created, in order; this is how a sequential node's name is learnt.
    pub created: Vec<String>,
}

/// Turns any text into one path segment, which is also a safe file name.
pub fn escape(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(name, RESERVED).to_string()
}

pub fn unescape(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into_owned()
}

pub fn join(path: &str, name: &str) -> String {
    format!("{}/{name}", path.trim_end_matches('/'))
}

/// The path above this one; empty for a child of the root.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Refuses a path that ZooKeeper would refuse.
pub fn check_path(path: &str) -> Result<()> {
    // It also refuses surrogates, and in Java every character beyond U+FFFF is a pair of those.
    let is_refused = |c: char| c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let sound = |segment: &str| !matches!(segment, "" | "." | "..") && !segment.contains(is_refused);
    match path.strip_prefix('/') {
        Some(rest) if rest.is_empty() || rest.split('/').all(sound) => Ok(()),
        _ => Err(Error::Refused(format!("{path:?} is not a valid path"))),
    }
}

/// On the wire, each path starts with `root`.
fn check_transaction(operations: &[Op], root: &str) -> Result<()> {
    let size: usize = operations.iter().map(|operation| root.len() + operation.size()).sum();
    if size > MAX_TRANSACTION_BYTES {
        return Err(Error::Refused(format!("a transaction of {size} bytes is over {MAX_TRANSACTION_BYTES}")));
    }
    operations.iter().try_for_each(|operation| check_path(operation.path()))
}
