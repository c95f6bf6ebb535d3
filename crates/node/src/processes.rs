//! The statements that are running, and a record of the latest that have ended.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use pando_query::Progress;
use pando_types::{Error, Result, Settings, fail};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::settings::LOG_QUERIES;

/// Statements that `system.query_log` remembers. It is in memory; the oldest makes room for the next.
const LOG_LENGTH: usize = 10_000;

/// Bytes of a statement's text that are kept.
const KEPT_TEXT_BYTES: usize = 10_000;

pub struct Process {
    pub query_id: String,
    pub user: String,
    pub peer: Option<IpAddr>,
    pub database: String,
    pub text: String,
    /// False for a request from another node.
    pub is_initial: bool,
    pub settings: Settings,
    pub progress: Arc<Progress>,
    pub tally: Tally,
}

/// What changes while a statement runs.
pub struct Tally {
    pub began_at: SystemTime,
    pub began: Instant,
    pub written_rows: AtomicU64,
    pub written_bytes: AtomicU64,
    pub result_rows: AtomicU64,
    pub error: Mutex<Option<Error>>,
    pub killed: CancellationToken,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            began_at: SystemTime::now(),
            began: Instant::now(),
            written_rows: AtomicU64::default(),
            written_bytes: AtomicU64::default(),
            result_rows: AtomicU64::default(),
            error: Mutex::default(),
            killed: CancellationToken::new(),
        }
    }
}

#[derive(Default)]
pub struct Processes {
    serial: AtomicU64,
    running: Mutex<BTreeMap<u64, Arc<Process>>>,
    /// Each with how long it took.
    ended: Mutex<VecDeque<(Arc<Process>, Duration)>>,
}

/// A place in the list of running statements. Dropping it moves the statement to the log.
pub struct Ticket {
    pub process: Arc<Process>,
    processes: Arc<Processes>,
    serial: u64,
    is_logged: AtomicBool,
}

impl Processes {
    /// A `limit` of 0 is none.
    pub fn enter(self: &Arc<Self>, mut process: Process, limit: usize) -> Result<Ticket> {
        process.text.truncate(process.text.floor_char_boundary(KEPT_TEXT_BYTES));
        let (process, serial) = (Arc::new(process), self.serial.fetch_add(1, Ordering::Relaxed));
        let mut running = self.running.lock();
        if limit > 0 && running.len() >= limit {
            fail!(TOO_MANY_SIMULTANEOUS_QUERIES, "Too many simultaneous queries. Maximum: {limit}");
        }
        running.insert(serial, process.clone());
        let is_logged = process.settings.get(LOG_QUERIES).into();
        Ok(Ticket { process, processes: self.clone(), serial, is_logged })
    }

    pub fn running(&self) -> Vec<Arc<Process>> {
        self.running.lock().values().cloned().collect()
    }

    pub fn ended(&self) -> Vec<(Arc<Process>, Duration)> {
        self.ended.lock().iter().cloned().collect()
    }
}

impl Ticket {
    pub fn leave_out_of_log(&self) {
        self.is_logged.store(false, Ordering::Relaxed);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.processes.running.lock().remove(&self.serial);
        if *self.is_logged.get_mut() {
            let mut ended = self.processes.ended.lock();
            if ended.len() == LOG_LENGTH {
                ended.pop_front();
            }
            ended.push_back((self.process.clone(), self.process.tally.began.elapsed()));
        }
    }
}
