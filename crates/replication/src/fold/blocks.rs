//! The numbers that order inserts and name parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Hands out block numbers: from 0 in each partition of a replicated table, and from 1 across a plain one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Blocks {
    PerPartition(BTreeMap<String, u64>),
    Shared(u64),
}

impl Blocks {
    pub fn next(&self, partition: &str) -> u64 {
        match self {
            Blocks::PerPartition(next) => next.get(partition).copied().unwrap_or(0),
            Blocks::Shared(next) => *next,
        }
    }

    /// A copy that is right for these partitions, of which the table may have thousands more.
    pub fn for_partitions<'a>(&self, partitions: impl Iterator<Item = &'a String>) -> Blocks {
        match self {
            Blocks::PerPartition(_) => Blocks::PerPartition(partitions.map(|id| (id.clone(), self.next(id))).collect()),
            Blocks::Shared(next) => Blocks::Shared(*next),
        }
    }

    pub fn take(&mut self, partition: &str) -> u64 {
        let block = self.next(partition);
        self.mark_used(partition, block);
        block
    }

    pub(super) fn mark_used(&mut self, partition: &str, block: u64) {
        let next = match self {
            Blocks::PerPartition(next) => next.entry(partition.to_owned()).or_default(),
            Blocks::Shared(next) => next,
        };
        *next = (block + 1).max(*next);
    }
}
