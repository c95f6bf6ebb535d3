//! How much memory the server may use, and how that is shared out.

use std::path::Path;

use pando_cluster::{Config, available_memory};
use pando_formats::Limits;

/// For the program itself, its threads and its connections. It is set aside before anything is shared out.
const BASE_BYTES: usize = 64 << 20;
/// So is this for each core: a query's thread has a block in hand as it was read, as it is regrouped and as it is spilled.
const CORE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub(crate) struct MemoryPlan {
    total: usize,
    shared: usize,
    cores: usize,
}

impl MemoryPlan {
    pub fn new(config: &Config, cores: usize) -> Self {
        let most = (available_memory(Path::new("/")) as f64 * config.max_server_memory_usage_to_ram_ratio) as usize;
        let configured = Some(config.max_server_memory_usage).filter(|&bytes| bytes > 0);
        let total = configured.map_or(most, |bytes| bytes.min(most));
        Self { total, shared: total - (BASE_BYTES + cores * CORE_BYTES).min(total / 2), cores }
    }

    pub fn total(self) -> usize {
        self.total
    }

    /// For what the operators of all queries hold. The rest is for blocks on their way, inserts and merges.
    pub fn for_queries(self) -> usize {
        self.shared / 3 * 2
    }

    /// For one computed column of one block.
    pub fn for_a_column(self) -> usize {
        self.shared / 4
    }

    /// Each core may be writing a block, which takes a few times its size, while the next one fills.
    pub fn for_an_inserted_block(self) -> usize {
        self.shared / (8 * (self.cores + 1))
    }

    /// For the inserted rows that gather until materialized views see them.
    pub fn for_views(self) -> usize {
        self.shared / 16
    }

    pub fn for_a_merge(self) -> usize {
        self.shared / 4
    }

    pub fn for_input(self, config: &Config) -> Limits {
        let (usual, share) = (Limits::default(), self.shared / 8);
        Limits {
            value_bytes: config.max_value_size.unwrap_or(usual.value_bytes.min(share)),
            frame_bytes: config.max_frame_size.unwrap_or(usual.frame_bytes.min(share)),
            block_bytes: self.shared / 4,
        }
    }
}

/// Bytes of the process that are in memory.
pub fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}
