//! Counts what operators hold against the query's limit and the server's.

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use pando_types::{Result, fail};

#[derive(Clone)]
pub(crate) struct Memory {
    pub query: Arc<dyn MemoryPool>,
    pub server: Arc<dyn MemoryPool>,
    pub limit: usize,
}

/// Is given back when dropped.
pub(crate) struct Reservation {
    memory: Memory,
    shares: [MemoryReservation; 2],
}

impl Memory {
    /// `purpose` completes "The query needs more memory for …".
    pub fn reserve(&self, purpose: &str) -> Reservation {
        Reservation {
            memory: self.clone(),
            shares: [&self.query, &self.server].map(|pool| MemoryConsumer::new(purpose).register(pool)),
        }
    }
}

impl Reservation {
    pub fn size(&self) -> usize {
        self.shares[0].size()
    }

    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let ([query, server], before) = (&self.shares, self.size());
        if query.try_resize(bytes).is_ok() && server.try_resize(bytes).is_ok() {
            return Ok(());
        }
        query.resize(before);
        let (purpose, limit) = (query.consumer().name(), self.memory.limit);
        fail!(
            MEMORY_LIMIT_EXCEEDED,
            "The query needs more memory for {purpose} than is free, of at most {limit} bytes"
        );
    }

    /// For rows that could go to disk instead. They leave half of the limit to the work that cannot.
    pub fn fits(&mut self, bytes: usize) -> bool {
        let added = bytes.saturating_sub(self.size());
        (added == 0 || self.memory.query.reserved() + added <= self.memory.limit / 2) && self.resize(bytes).is_ok()
    }

    pub fn free(&mut self) {
        self.shares.iter().for_each(|share| _ = share.free());
    }
}
