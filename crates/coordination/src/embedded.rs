//! A coordinator inside the process: the tree lives in memory, and every change is in a redb file before it is seen.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::file::File;
use crate::tree::{Changes, Stamp, Tree, parent_or_root};
use crate::{Committed, Coordinator, Error, Node, Op, Result, Session, Watch, check_path, check_transaction};

/// The shared tree. Each [`connect`](Store::connect) gives a client with sessions of its own.
pub struct Store {
    is_on_disk: bool,
    /// Held from preparing a transaction until it is applied, so that readers never wait for the disk.
    writer: Mutex<Writer>,
    shared: Mutex<Shared>,
}

struct Writer {
    file: Option<File>,
    transaction: u64,
    session: u64,
    /// The records as they were before writes that failed. Those may have reached the file, so the next undoes them.
    undo: Changes,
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
        let cannot_open = |error| Error::Refused(format!("cannot open {}: {error}", file.display()));
        let (file, records, last) = File::open(file).map_err(cannot_open)?;
        Ok(Store::new(Some(file), Tree::new(records), last))
    }

    /// A store that keeps nothing and starts no thread, for tests and simulations.
    pub fn in_memory() -> Arc<Store> {
        Store::new(None, Tree::new(BTreeMap::new()), 0)
    }

    fn new(file: Option<File>, tree: Tree, transaction: u64) -> Arc<Store> {
        Arc::new(Store {
            is_on_disk: file.is_some(),
            writer: Mutex::new(Writer { file, transaction, session: 0, undo: Changes::new() }),
            shared: Mutex::new(Shared { tree, watches: BTreeMap::new() }),
        })
    }

    pub fn connect(self: &Arc<Self>) -> Arc<Embedded> {
        Arc::new(Embedded { session: watch::Sender::new(self.start_session()), store: self.clone() })
    }

    fn start_session(&self) -> Session {
        let mut writer = self.writer.lock();
        writer.session += 1;
        Session { id: Some(writer.session), connected: true }
    }

    fn end_session(&self, session: u64) {
        let owned = self.shared.lock().tree.owned_by(session).map(Op::delete).collect();
        if let Err(error) = self.commit(session, owned) {
            tracing::warn!("cannot remove a session's ephemeral nodes: {error}");
        }
        self.shared.lock().watches.values_mut().for_each(|waiting| waiting.retain(|(owner, _)| *owner != session));
    }

    fn commit(&self, session: u64, operations: Vec<Op>) -> Result<Committed> {
        let Writer { file, transaction, undo, .. } = &mut *self.writer.lock();
        if let Some(file) = file.as_mut().filter(|_| !undo.is_empty()) {
            let cannot_write = |error| Error::Unavailable(format!("The embedded store cannot write: {error}"));
            file.write(undo, *transaction).map_err(cannot_write)?;
            undo.clear();
        }
        let time = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        let stamp = Stamp { session, transaction: *transaction + 1, time };
        let (changes, committed) = self.shared.lock().tree.prepare(operations, &stamp)?;
        if !changes.is_empty() {
            if let Some(Err(error)) = file.as_mut().map(|file| file.write(&changes, stamp.transaction)) {
                tracing::error!("The embedded store cannot write: {error}");
                let tree = &self.shared.lock().tree;
                undo.extend(changes.keys().map(|path| (path.clone(), tree.record(path).cloned())));
                return Err(Error::OutcomeUnknown);
            }
            *transaction = stamp.transaction;
            self.shared.lock().publish(changes);
        }
        Ok(committed)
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
        check_transaction(&operations, "")?;
        let (store, session) = (self.store.clone(), self.session_id());
        if !store.is_on_disk {
            return store.commit(session, operations);
        }
        let written = tokio::task::spawn_blocking(move || store.commit(session, operations));
        written.await.unwrap_or(Err(Error::OutcomeUnknown))
    }
}
