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
    /// ClickHouse's word for the statement, such as `Select`.
    pub kind: &'static str,
    pub settings: Settings,
    pub progress: Arc<Progress>,
    pub tally: Tally,
}

/// All that the statements which have ended did.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub all: Outcomes,
    pub selects: Outcomes,
    pub inserts: Outcomes,
    pub read_rows: u64,
    pub read_bytes: u64,
    pub written_rows: u64,
    pub written_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Outcomes {
    pub ended: u64,
    pub failed: u64,
    pub microseconds: u64,
}

impl Totals {
    fn add(&mut self, Process { kind, progress, tally, .. }: &Process, took: Duration) {
        let has_failed = tally.error.lock().is_some();
        let of_kind = match *kind {
            "Select" => Some(&mut self.selects),
            "Insert" => Some(&mut self.inserts),
            _ => None,
        };
        for outcomes in of_kind.into_iter().chain([&mut self.all]) {
            outcomes.ended += 1;
            outcomes.failed += u64::from(has_failed);
            outcomes.microseconds += took.as_micros() as u64;
        }
        self.read_rows += progress.read_rows();
        self.read_bytes += progress.read_bytes();
        if !has_failed {
            self.written_rows += tally.written_rows.load(Ordering::Relaxed);
            self.written_bytes += tally.written_bytes.load(Ordering::Relaxed);
        }
    }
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
    totals: Mutex<Totals>,
}

/// A place in the list of running statements. Dropping it moves the statement to the log.
pub struct Ticket {
    pub process: Arc<Process>,
    /// Puts the query's id on whatever is logged within it.
    pub span: tracing::Span,
    processes: Arc<Processes>,
    serial: u64,
    is_logged: AtomicBool,
}

impl Processes {
    /// A `limit` of 0 is none.
    pub fn enter(self: &Arc<Self>, mut process: Process, limit: usize) -> Result<Ticket> {
        // A copy, since a truncated string keeps all of its memory.
        process.text = process.text[..process.text.floor_char_boundary(KEPT_TEXT_BYTES)].to_owned();
        let (process, serial) = (Arc::new(process), self.serial.fetch_add(1, Ordering::Relaxed));
        let mut running = self.running.lock();
        let from_clients = || running.values().filter(|process| process.is_initial).count();
        if limit > 0 && running.len() >= limit && from_clients() >= limit {
            fail!(
                TOO_MANY_SIMULTANEOUS_QUERIES,
                "Too many simultaneous queries. Maximum: {limit}, which is max_concurrent_queries"
            );
        }
        running.insert(serial, process.clone());
        let is_logged = process.settings.get(LOG_QUERIES).into();
        let span = pando_query::span_of(&process.query_id);
        Ok(Ticket { process, span, processes: self.clone(), serial, is_logged })
    }

    pub fn running(&self) -> Vec<Arc<Process>> {
        self.running.lock().values().cloned().collect()
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock()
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
        let (Process { user, text, tally, .. }, took) = (&*self.process, self.process.tally.began.elapsed());
        self.processes.totals.lock().add(&self.process, took);
        let (user, query, ms) = (user.as_str(), text.as_str(), took.as_millis() as u64);
        match &*tally.error.lock() {
            Some(Error { code, message, .. }) => {
                tracing::info!(parent: &self.span, user, query, ms, code = code.0, error = message.as_str(), "Failed");
            }
            None => tracing::debug!(parent: &self.span, user, query, ms, "Finished"),
        }
        if *self.is_logged.get_mut() {
            let mut ended = self.processes.ended.lock();
            if ended.len() == LOG_LENGTH {
                ended.pop_front();
            }
            ended.push_back((self.process.clone(), took));
        }
    }
}
