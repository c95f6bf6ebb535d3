//! Counts what operators hold against the query's limit and the server's.

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use pando_types::{Result, fail};

#[derive(Clone)]
pub(crate) struct Memory {
    pub query: Arc<dyn MemoryPool>,
    pub server: Arc<dyn MemoryPool>,
    pub limit: usize,
    pub server_limit: usize,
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
        let (purpose, Memory { limit, server_limit, .. }) = (query.consumer().name(), &self.memory);
        let setting = if limit < server_limit { "max_memory_usage" } else { "max_server_memory_usage" };
        fail!(
            MEMORY_LIMIT_EXCEEDED,
            "The query needs more memory for {purpose} than is free, of the {limit} bytes that {setting} allows it"
        );
    }

    /// For rows that could go to disk instead. They leave half of the query's limit, and a third of the server's, to the
    /// work that cannot.
    pub fn fits(&mut self, bytes: usize) -> bool {
        let (added, Memory { query, server, limit, server_limit }) = (bytes.saturating_sub(self.size()), &self.memory);
        let leaves_room = || query.reserved() + added <= limit / 2 && server.reserved() + added <= server_limit / 3 * 2;
        (added == 0 || leaves_room()) && self.resize(bytes).is_ok()
    }

    pub fn free(&mut self) {
        self.shares.iter().for_each(|share| _ = share.free());
    }
}
