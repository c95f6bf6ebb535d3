//! How parts and their keepers are named.
//!
//! A part has two names. Its [`PartId`] is chosen by whoever first writes or plans it, and names its bytes on every
//! disk. Its [`PartName`] says which blocks it covers, is known only at commit, and is what users see. Keeping them
//! apart means that a commit moves no file.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A random number that tells one thing from all others of its kind: a disk, an incarnation, a run of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u64);

impl Id {
    pub fn parse(text: &str) -> Option<Id> {
        u64::from_str_radix(text, 16).ok().map(Id).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartId {
    /// One opening of the table by one replica.
    pub writer: Id,
    pub serial: u64,
}

impl PartId {
    pub fn parse(text: &str) -> Option<PartId> {
        let (writer, serial) = text.split_once('-')?;
        Some(PartId { writer: Id::parse(writer)?, serial: serial.parse().ok()? }).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for PartId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.writer, self.serial)
    }
}

/// `partition_first_last_level[_mutation]`. Names sort by partition, then by the age of their rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartName {
    pub partition: String,
    pub first: u64,
    pub last: u64,
    pub level: u32,
    /// The block number of the last mutation written into the part, or 0.
    pub mutation: u64,
}

impl PartName {
    pub fn of_block(partition: &str, block: u64) -> PartName {
        PartName { partition: partition.to_owned(), first: block, last: block, level: 0, mutation: 0 }
    }

    /// The name of the merge of `sources`, which are neighbours in one partition, oldest first.
    pub fn merged(sources: &[PartName]) -> PartName {
        PartName {
            last: sources.iter().map(|source| source.last).max().unwrap_or_default(),
            level: sources.iter().map(|source| source.level).max().unwrap_or_default() + 1,
            mutation: sources.iter().map(|source| source.mutation).max().unwrap_or_default(),
            ..sources[0].clone()
        }
    }
}

impl fmt::Display for PartName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}_{}", self.partition, self.first, self.last, self.level)?;
        if self.mutation > 0 { write!(f, "_{}", self.mutation) } else { Ok(()) }
    }
}
