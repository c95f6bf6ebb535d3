//! A coordinator inside the process: the tree lives in memory, and every change is in a redb file before it is seen.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition};
use tokio::sync::{oneshot, watch};

use crate::tree::{Changes, Stamp, Tree, parent_or_root};
use crate::{Committed, Coordinator, Error, Node, Op, Result, Session, Watch, check_path, check_transaction};

/// The names carry the format's version. redb supplies the magic number and the checksums.
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("pando-records-v1");
const LAST_TRANSACTION: TableDefinition<(), u64> = TableDefinition::new("pando-last-transaction-v1");

/// Reads are served from the tree, so redb's cache only has to hold the pages that a write touches.
const CACHE_BYTES: usize = 4 << 20;

type Failure = Box<dyn std::error::Error>;

/// The shared tree. Each [`connect`](Store::connect) gives a client with sessions of its own.
pub struct Store {
    file: Option<Database>,
    /// Held from preparing a transaction until it is applied, so that readers never wait for the disk.
    writer: Mutex<Counters>,
    shared: Mutex<Shared>,
}

struct Counters {
    transaction: u64,
    session: u64,
    /// A failed write may have reached the file, so the tree in memory can no longer be built upon.
    failed: bool,
}

struct Shared {
    tree: Tree,
    watches: BTreeMap<(Subject, String), Vec<Watcher>>,
}

/// With its session.
type Watcher = (u64, oneshot::Sender<()>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Value,
    Children,
}

impl Store {
    /// Opens or creates the store in `file`, whose folder must exist.
    pub fn open(file: &Path) -> Result<Arc<Store>> {
        let load = || -> std::result::Result<_, Failure> {
            let database = Database::builder().set_cache_size(CACHE_BYTES).create(file)?;
            let transaction = database.begin_write()?;
            let mut records = BTreeMap::new();
            for row in transaction.open_table(RECORDS)?.iter()? {
                let (path, record) = row?;
                records.insert(path.value().to_owned(), postcard::from_bytes(record.value())?);
            }
            let last = transaction.open_table(LAST_TRANSACTION)?.get(())?.map_or(0, |last| last.value());
            transaction.commit()?;
            if let Some(folder) = file.parent().filter(|folder| folder.is_dir()) {
                std::fs::File::open(folder)?.sync_all()?;
            }
            Ok(Store::new(Some(database), Tree::new(records), last))
        };
        load().map_err(|error| Error::Refused(format!("cannot open {}: {error}", file.display())))
    }

    /// A store that keeps nothing and starts no thread, for tests and simulations.
    pub fn in_memory() -> Arc<Store> {
        Store::new(None, Tree::new(BTreeMap::new()), 0)
    }

    fn new(file: Option<Database>, tree: Tree, transaction: u64) -> Arc<Store> {
        let writer = Mutex::new(Counters { transaction, session: 0, failed: false });
        Arc::new(Store { file, writer, shared: Mutex::new(Shared { tree, watches: BTreeMap::new() }) })
    }

    pub fn connect(self: &Arc<Self>) -> Arc<Embedded> {
        Arc::new(Embedded { session: watch::Sender::new(self.start_session()), store: self.clone() })
    }

    fn start_session(&self) -> Session {
        let mut counters = self.writer.lock();
        counters.session += 1;
        Session { id: Some(counters.session), connected: true }
    }

    fn end_session(&self, session: u64) {
        let owned = self.shared.lock().tree.owned_by(session).map(Op::delete).collect();
        if let Err(error) = self.commit(session, owned) {
            tracing::warn!("cannot remove a session's ephemeral nodes: {error}");
        }
        self.shared.lock().watches.values_mut().for_each(|waiting| waiting.retain(|(owner, _)| *owner != session));
    }

    fn commit(&self, session: u64, operations: Vec<Op>) -> Result<Committed> {
        let mut counters = self.writer.lock();
        if counters.failed {
            return Err(Error::Unavailable("the embedded store failed to write; restart the server".into()));
        }
        let time = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        let stamp = Stamp { session, transaction: counters.transaction + 1, time };
        let (changes, committed) = self.shared.lock().tree.prepare(operations, &stamp)?;
        if !changes.is_empty() {
            if let Err(error) = self.persist(&changes, stamp.transaction) {
                tracing::error!("the embedded store cannot write: {error}");
                counters.failed = true;
                return Err(Error::OutcomeUnknown);
            }
            counters.transaction = stamp.transaction;
            self.shared.lock().publish(changes);
        }
        Ok(committed)
    }

    fn persist(&self, changes: &Changes, id: u64) -> std::result::Result<(), Failure> {
        let Some(file) = &self.file else { return Ok(()) };
        let transaction = file.begin_write()?;
        let mut records = transaction.open_table(RECORDS)?;
        for (path, record) in changes {
            match record.as_ref().filter(|record| record.node.stat.owner.is_none()) {
                Some(record) => records.insert(path.as_str(), postcard::to_vec(record)?.as_slice())?,
                None => records.remove(path.as_str())?,
            };
        }
        drop(records);
        transaction.open_table(LAST_TRANSACTION)?.insert((), id)?;
        Ok(transaction.commit()?)
    }
}

impl Shared {
    /// Applies the changes. A watch fires when its sender is dropped.
    fn publish(&mut self, changes: Changes) {
        for (path, record) in changes {
            let now = record.as_ref().map(|record| record.node.stat);
            let before = self.tree.replace(&path, record).map(|node| node.stat);
            if before.map(|stat| stat.created_by) != now.map(|stat| stat.created_by) {
                self.watches.remove(&(Subject::Children, parent_or_root(&path).to_owned()));
                self.watches.remove(&(Subject::Children, path.clone()));
            }
            if before.map(|stat| stat.modified_by) != now.map(|stat| stat.modified_by) {
                self.watches.remove(&(Subject::Value, path));
            }
        }
    }
}

/// One client of a [`Store`]. Dropping it ends its session.
pub struct Embedded {
    store: Arc<Store>,
    session: watch::Sender<Session>,
}

impl Embedded {
    /// Ends the session and starts another, as ZooKeeper does to a client that it has not heard from.
    pub fn expire(&self) {
        self.store.end_session(self.session_id());
        self.session.send_replace(self.store.start_session());
    }

    fn session_id(&self) -> u64 {
        self.session.borrow().id.unwrap_or_default()
    }

    fn read<T>(&self, path: &str, read: impl FnOnce(&Tree) -> T) -> Result<T> {
        check_path(path)?;
        Ok(read(&self.store.shared.lock().tree))
    }

    /// The watch is set before the read, so a change in between fires it instead of being missed.
    fn subscribe(&self, subject: Subject, path: &str) -> Watch {
        let (sender, fired) = oneshot::channel();
        let mut shared = self.store.shared.lock();
        let waiting = shared.watches.entry((subject, path.to_owned())).or_default();
        waiting.retain(|(_, sender)| !sender.is_closed());
        waiting.push((self.session_id(), sender));
        fired.map(drop).boxed()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.store.end_session(self.session_id());
    }
}

#[async_trait]
impl Coordinator for Embedded {
    fn session(&self) -> watch::Receiver<Session> {
        self.session.subscribe()
    }

    async fn get(&self, path: &str) -> Result<Option<Node>> {
        self.read(path, |tree| tree.get(path).cloned())
    }

    async fn watch(&self, path: &str) -> Result<(Option<Node>, Watch)> {
        let watch = self.subscribe(Subject::Value, path);
        Ok((self.get(path).await?, watch))
    }

    async fn children(&self, path: &str) -> Result<Vec<String>> {
        self.read(path, |tree| tree.children(path))
    }

    async fn watch_children(&self, path: &str) -> Result<(Vec<String>, Watch)> {
        let watch = self.subscribe(Subject::Children, path);
        Ok((self.children(path).await?, watch))
    }

    async fn commit(&self, operations: Vec<Op>) -> Result<Committed> {
        check_transaction(&operations)?;
        let (store, session) = (self.store.clone(), self.session_id());
        if store.file.is_none() {
            return store.commit(session, operations);
        }
        let written = tokio::task::spawn_blocking(move || store.commit(session, operations));
        written.await.unwrap_or(Err(Error::OutcomeUnknown))
    }
}
