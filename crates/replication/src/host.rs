//! What a node lends to all of its tables. Everything that is not repeatable comes in through here, so that a
//! simulation can replace it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use pando_storage::{Disk, Expressions};
use pando_types::{Result, error, fail};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use crate::attempts::Attempts;
use crate::exchange::Network;
use crate::names::Id;
use crate::table::Table;

/// Parts that a node fetches at once; more wait their turn.
const FETCHES: usize = 8;
/// Slots for merges beyond those that large ones can take, so that small parts never pile up behind them.
const SMALL_MERGES: usize = 4;
/// Bytes before encoding from which a merge counts as large, and takes one of the few slots for those.
const LARGE_MERGE_BYTES: usize = 32 << 20;
/// What a large merge takes on one core. With less than this for each core, fewer of them run at once.
const LARGE_MERGE_MEMORY: usize = 256 << 20;

/// The clock, chance and threads. Pauses and timeouts use Tokio's clock, which a test can stop.
pub trait Environment: Send + Sync {
    fn unix_time(&self) -> u32;
    fn random(&self) -> u64;
    fn cores(&self) -> usize;
    /// Runs work that computes or waits for a disk.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

pub struct RealEnvironment;

impl Environment for RealEnvironment {
    fn unix_time(&self) -> u32 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as u32)
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn cores(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

pub struct HostConfig {
    pub disk: Arc<dyn Disk>,
    pub expressions: Arc<dyn Expressions>,
    pub network: Arc<dyn Network>,
    pub environment: Arc<dyn Environment>,
    /// `host:port` of this node's part exchange, as other nodes reach it; empty if it has none.
    pub address: String,
    pub tuning: Tuning,
}

/// Sizes that a simulation shrinks, to reach in a few steps what takes a real table hours.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The log is trimmed to this many entries when it has twice as many.
    pub log_entries: u64,
    /// Bytes in one piece of a snapshot, well below the coordinator's limit.
    pub snapshot_piece_bytes: usize,
    /// An insert of fewer rows than this, and a few megabytes at most, shares its parts with others.
    pub grouped_rows: usize,
    /// A large insert is cut into blocks of this many rows, each sorted and written as soon as it is full.
    pub block_rows: usize,
    /// A block of wide rows is cut short at this size, which with one block a core bounds an insert's memory.
    pub block_bytes: usize,
    /// A merge takes no more parts than this holds a block of, though always two.
    pub merge_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Tuning {
            log_entries: 1000,
            snapshot_piece_bytes: 512 << 10,
            grouped_rows: 1 << 15,
            block_rows: 1 << 20,
            block_bytes: 256 << 20,
            merge_bytes: usize::MAX,
        }
    }
}

/// The background work of all tables since the node started.
#[derive(Default)]
pub struct Counters {
    pub merges: AtomicU64,
    pub merged_rows: AtomicU64,
    pub mutated_parts: AtomicU64,
    pub fetches: AtomicU64,
    pub failed_fetches: AtomicU64,
}

pub struct Host {
    counters: Counters,
    pub(crate) config: HostConfig,
    pub(crate) attempts: Arc<Attempts>,
    /// The replicated tables, by path and replica name.
    tables: Mutex<BTreeMap<(String, String), Weak<Table>>>,
    pub(crate) fetches: Semaphore,
    pub(crate) merges: Semaphore,
    pub(crate) large_merges: Semaphore,
    /// Small merges may fill every slot, each holding all its bytes, so with little memory fewer count as small.
    pub(crate) large_merge_bytes: u64,
    /// Blocks of large inserts that are being sorted and written. A further one holds up its client.
    pub(crate) blocks: Arc<Semaphore>,
}

impl Host {
    pub fn new(config: HostConfig) -> Arc<Host> {
        let cores = config.environment.cores();
        Arc::new(Host {
            attempts: Arc::new(Attempts::new(Id(config.environment.random()), config.address.clone())),
            tables: Mutex::default(),
            counters: Counters::default(),
            fetches: Semaphore::new(FETCHES),
            merges: Semaphore::new(cores + SMALL_MERGES),
            large_merges: Semaphore::new((config.tuning.merge_bytes / LARGE_MERGE_MEMORY).clamp(1, cores)),
            large_merge_bytes: LARGE_MERGE_BYTES.min(config.tuning.merge_bytes / (cores + SMALL_MERGES)) as u64,
            blocks: Arc::new(Semaphore::new(cores)),
            config,
        })
    }

    pub fn attempts(&self) -> &Arc<Attempts> {
        &self.attempts
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn new_id(&self) -> Id {
        Id(self.config.environment.random())
    }

    pub(crate) fn now(&self) -> u32 {
        self.config.environment.unix_time()
    }

    /// Starts `work` at once. It runs to its end even if the result is not awaited; a panic becomes an error.
    pub fn blocking<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        self.config.environment.spawn_blocking(Box::new(move || {
            let panicked = |_| Err(error!(LOGICAL_ERROR, "Work on a part panicked; the server's log says where"));
            drop(sender.send(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)));
        }));
        async { result.await.unwrap_or_else(|_| Err(error!(ABORTED, "The server is stopping"))) }
    }

    pub(crate) fn register(&self, path: &str, replica: &str, table: &Arc<Table>) -> Result<()> {
        let mut tables = self.tables.lock();
        tables.retain(|_, table| table.upgrade().is_some_and(|table| !table.is_closed()));
        let key = (path.to_owned(), replica.to_owned());
        if tables.contains_key(&key) {
            fail!(REPLICA_ALREADY_EXISTS, "Another table on this server is already replica {replica} of {path}")
        }
        tables.insert(key, Arc::downgrade(table));
        Ok(())
    }

    pub(crate) fn table(&self, path: &str, replica: &str) -> Option<Arc<Table>> {
        let table = self.tables.lock().get(&(path.to_owned(), replica.to_owned())).and_then(Weak::upgrade);
        table.filter(|table| !table.is_closed())
    }
}
