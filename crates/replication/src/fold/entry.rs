//! What the log holds, and its text.
//!
//! An entry is written for two readers. People get a line for each change; replicas read only the last two lines.
//!
//! ```text
//! format version: 1
//! source replica: ch5
//! merge 201905_0_0_0 201905_1_1_0 into 201905_0_1_1
//! checksum: 5d1c09aa
//! data: {"incarnation":…}
//! ```

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use pando_storage::TableSchema;
use pando_types::{Result, error, fail};
use serde::{Deserialize, Serialize};

use super::{InsertKey, MergeKind, MutationRecord, Stored};
use crate::names::{Id, PartId, PartName};
use crate::ranges::Ranges;

const HEADING: &str = "format version: 1";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub incarnation: Id,
    pub replica: String,
    pub progress: Progress,
    /// Unix time by the author's clock.
    pub time: u32,
    /// The cluster statement that this entry carries out, so that running it again does nothing.
    pub ddl: Option<String>,
    pub changes: Vec<Change>,
}

/// How far a writer has got, which each of its entries repeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub writer: Id,
    /// Counts the writer's appends. It is how a writer learns whether one in doubt has landed, even after trimming.
    pub append: u64,
    /// The serial of the writer's next part. It will never log a lower one, unless that is in `staged`.
    pub next_part: u64,
    pub staged: Ranges,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// The author has opened the table, which fences its earlier writers. On a new disk, it gives up the old one.
    Join {
        disk: Id,
        address: String,
    },
    Leave {
        replica: String,
    },
    Add {
        name: PartName,
        id: PartId,
        holders: BTreeSet<Id>,
    },
    /// An insert is stored, in parts that this entry or an earlier one adds.
    Insert {
        key: InsertKey,
        stored: Stored,
    },
    /// A retry has been matched with this insert, which can pair with no other.
    Paired {
        key: InsertKey,
    },
    /// The clients of these attempts were told of their success.
    Answered {
        initiator: Id,
        serials: Ranges,
    },
    Merge {
        sources: Vec<PartName>,
        into: PartName,
        id: PartId,
        kind: MergeKind,
    },
    /// Writes a part's pending mutations into a new part.
    Mutate {
        source: PartName,
        to: PartName,
        id: PartId,
    },
    /// Takes back a merge that nobody has managed to make.
    Cancel {
        name: PartName,
    },
    Mutation(MutationRecord),
    Kill {
        number: u64,
    },
    Schema(Arc<TableSchema>),
    /// With `forget_inserts`, a retry of an insert that these parts held is stored anew.
    Drop {
        parts: Vec<PartName>,
        forget_inserts: bool,
    },
    Detach {
        parts: Vec<PartName>,
    },
    Attach {
        detached: PartName,
        name: PartName,
    },
    DropDetached {
        parts: Vec<PartName>,
    },
    /// What the author's disk has gained and lost.
    Holds {
        parts: Vec<PartId>,
    },
    Lacks {
        parts: Vec<PartId>,
    },
}

impl Entry {
    pub fn to_text(&self) -> Result<String> {
        let data =
            serde_json::to_string(self).map_err(|cause| error!(LOGICAL_ERROR, "Cannot encode an entry: {cause}"))?;
        let lines = self.changes.iter().map(|change| change.to_string()).dedup().map(|line| line + "\n").join("");
        let (replica, checksum) = (self.replica.escape_debug(), crc32fast::hash(data.as_bytes()));
        Ok(format!("{HEADING}\nsource replica: {replica}\n{lines}checksum: {checksum:08x}\ndata: {data}"))
    }

    pub fn parse(text: &str) -> Result<Entry> {
        let mut lines = text.split('\n');
        let heading = lines.next().unwrap_or_default();
        if heading != HEADING {
            fail!(UNKNOWN_FORMAT_VERSION, "A log entry starts with {heading:?}, and this Pando reads {HEADING:?}")
        }
        let mut field = |name| lines.next_back().and_then(|line| line.strip_prefix(name)).unwrap_or_default();
        let (data, checksum) = (field("data: "), field("checksum: "));
        if u32::from_str_radix(checksum, 16) != Ok(crc32fast::hash(data.as_bytes())) {
            fail!(CHECKSUM_DOESNT_MATCH, "A log entry fails its checksum")
        }
        serde_json::from_str(data).map_err(|cause| error!(CORRUPTED_DATA, "Cannot decode a log entry: {cause}"))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Change::Join { disk, .. } => write!(f, "join with disk {disk}"),
            Change::Leave { replica } => write!(f, "drop replica {}", replica.escape_debug()),
            Change::Add { name, .. } => write!(f, "get {name}"),
            Change::Insert { .. } => write!(f, "remember inserts"),
            Change::Paired { .. } => write!(f, "match a retry"),
            Change::Answered { .. } => write!(f, "note answers"),
            Change::Merge { sources, into, .. } => write!(f, "merge {} into {into}", sources.iter().format(" ")),
            Change::Mutate { source, to, .. } => write!(f, "mutate {source} to {to}"),
            Change::Cancel { name } => write!(f, "cancel {name}"),
            Change::Mutation(mutation) => write!(f, "mutation {:010}", mutation.number),
            Change::Kill { number } => write!(f, "kill mutation {number:010}"),
            Change::Schema(_) => write!(f, "alter"),
            Change::Drop { parts, .. } => write!(f, "drop {}", parts.iter().format(" ")),
            Change::Detach { parts } => write!(f, "detach {}", parts.iter().format(" ")),
            Change::Attach { detached, name } => write!(f, "attach {detached} as {name}"),
            Change::DropDetached { parts } => write!(f, "drop detached {}", parts.iter().format(" ")),
            Change::Holds { parts } => write!(f, "hold {}", parts.iter().format(" ")),
            Change::Lacks { parts } => write!(f, "lack {}", parts.iter().format(" ")),
        }
    }
}
