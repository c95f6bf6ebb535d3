//! Who runs a query, under which settings, and what it has done so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pando_sql::TableName;
use pando_types::{Settings, TimeZone};
use parking_lot::Mutex;

use crate::{Catalog, Table};

#[derive(Clone)]
pub struct QueryContext {
    pub catalog: Arc<dyn Catalog>,
    pub query_id: String,
    pub user: String,
    pub database: String,
    pub settings: Settings,
    /// For times whose type names no zone.
    pub zone: TimeZone,
    pub progress: Arc<Progress>,
    /// For a materialized view: the inserted rows, which stand in for this table.
    pub inserted: Option<(TableName, Table)>,
}

/// Puts a query's id on what is logged within it, at any level.
pub fn span_of(query_id: &str) -> tracing::Span {
    tracing::error_span!(parent: None, "statement", query_id)
}

/// Counts what a query has read, on every shard, and collects what its client should be told.
#[derive(Debug, Default)]
pub struct Progress {
    read_rows: AtomicU64,
    read_bytes: AtomicU64,
    expected_rows: AtomicU64,
    notices: Mutex<Vec<String>>,
}

impl Progress {
    pub fn add_read(&self, rows: u64, bytes: u64) {
        self.read_rows.fetch_add(rows, Ordering::Relaxed);
        self.read_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// A source that knows its size tells it before it is read.
    pub fn expect_rows(&self, rows: u64) {
        self.expected_rows.update(Ordering::Relaxed, Ordering::Relaxed, |known| known.saturating_add(rows));
    }

    /// The rows that the query is known so far to have to read. It never falls.
    pub fn total_rows(&self) -> u64 {
        self.expected_rows.load(Ordering::Relaxed).max(self.read_rows())
    }

    pub fn read_rows(&self) -> u64 {
        self.read_rows.load(Ordering::Relaxed)
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Ordering::Relaxed)
    }

    /// Something that is no error but must not pass in silence, such as a shard left out.
    pub fn notify(&self, notice: String) {
        let mut notices = self.notices.lock();
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().clone()
    }
}
