//! Merges parts into one.
//!
//! The primary indexes cut the key space into slices of about a block each ([`slices`]). A slice is merged on its own:
//! its rows are read from each source, sorted, reduced by the table's [`engine`] and encoded. So a merge holds a few
//! slices whatever the size of its parts, runs on every core, and shares all of its logic with `FINAL`.

mod engine;
pub(crate) mod slices;
mod sums;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use itertools::Itertools;
use pando_types::{Result, fail};

pub(crate) use self::engine::{Engine, Purpose};
use self::slices::Cuts;
use crate::part::stripe::{Shape, StripeEncoder, is_wide};
use crate::part::writer::PartWriter;
use crate::read::Source;
use crate::rows::{Arranged, Rows, filter, patch};
use crate::sort::{Given, SortKey};
use crate::{Column, CompiledSchema, Part, Place, SnapshotPart};

/// A slice is held as its sources' blocks, in its new order, and at each step of encoding.
const COPIES_OF_A_SLICE: u64 = 5;
/// From this uncompressed size on, the result has a file for each column.
const WIDE_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, Default)]
pub struct MergeOptions {
    /// The Unix time that TTLs are compared with, and that `now()` gives in a default.
    pub time: u32,
    /// Keeps only the first of the rows that agree in these columns, or in all if none is named.
    pub deduplicate: Option<Vec<String>>,
    /// Drops the rows that a `ReplacingMergeTree` has marked as deleted.
    pub cleanup: bool,
    /// Bytes for the slices that are worked on at once. It changes only how many cores are used.
    pub memory: Option<usize>,
}

/// Merges parts of one partition, given oldest first. The result is not synced, and may have no rows.
pub fn merge(
    place: &Place,
    schema: &CompiledSchema,
    parts: &[Arc<Part>],
    options: &MergeOptions,
    cancel: &AtomicBool,
) -> Result<Part> {
    let Ok(_) = parts.iter().map(|part| part.partition_id()).all_equal_value() else {
        fail!(LOGICAL_ERROR, "A merge takes parts of exactly one partition");
    };
    let schema = schema.at_time(options.time)?;
    let identity = options.deduplicate.as_ref().map(|names| schema.deduplication_columns(names)).transpose()?;
    let rows: u64 = parts.iter().map(|part| part.rows()).sum();
    let bytes: u64 = parts.iter().map(|part| part.uncompressed_bytes()).sum();
    let shape = Shape::new(&schema, rows, bytes);
    let slice_bytes = (bytes / rows.max(1)).max(1) * shape.block_rows as u64 * COPIES_OF_A_SLICE;
    let at_once = options.memory.map_or(usize::MAX, |memory| memory / slice_bytes as usize);
    let source = |part: &Arc<Part>| {
        let part = SnapshotPart { part: part.clone(), name: String::new(), mutations: Vec::new() };
        Source::new(&schema, part, true).map(|source| (source, None))
    };
    let sources: Vec<_> = parts.iter().map(source).try_collect()?;
    let cuts = if schema.engine.keeps_all() && identity.is_none() { Cuts::Anywhere } else { Cuts::BetweenKeys };
    let slices = slices::plan(&schema, &sources, cuts, shape.block_rows);

    let encoder = StripeEncoder::new(&schema, shape, Some(options.time));
    let mut writer = PartWriter::beside(&parts[0], place, is_wide(&schema, bytes, WIDE_BYTES))?;
    writer.declare_all(&schema)?;
    writer.append_each(&slices, rows, at_once, cancel, |slice| {
        let mut rows = slice.open(Purpose::Merge { cleanup: options.cleanup })?;
        if let Some(identity) = &identity {
            deduplicate(&mut rows, identity)?;
        }
        expire(&mut rows, &schema, options.time)?;
        encoder.stripe(&rows)
    })?;
    writer.finish()
}

impl CompiledSchema {
    /// The columns that `DEDUPLICATE [BY names]` compares.
    pub fn deduplication_columns(&self, names: &[String]) -> Result<Vec<Column>> {
        if names.is_empty() {
            return Ok(self.stored_columns().cloned().collect());
        }
        if let Some(missing) = self.key_columns().find(|column| !names.contains(&column.name)) {
            fail!(THERE_IS_NO_COLUMN, "DEDUPLICATE BY must name every column of the keys, but lacks {}", missing.name);
        }
        names.iter().map(|name| self.stored(name).cloned()).collect()
    }
}

fn deduplicate(rows: &mut Arranged<impl Rows>, identity: &[Column]) -> Result<()> {
    let members: Vec<_> = identity.iter().map(|column| rows.column(column)).try_collect()?;
    let key = SortKey::new(&members, rows.len());
    let order = key.order(Given::Shuffled);
    rows.pick(key.groups(&order).map(|equal| equal[0]).sorted_unstable().collect())
}

fn expire(rows: &mut Arranged<impl Rows>, schema: &CompiledSchema, now: u32) -> Result<()> {
    if schema.ttl.removes_rows() {
        rows.retain(&schema.ttl.surviving(rows, now)?)?;
    }
    for (column, rule) in &schema.ttl.columns {
        let expired = rule.expired(rows, now)?;
        if expired.has_true() {
            let defaults = filter(schema.default_values(column, rows)?, Some(&expired))?;
            rows.replace(column, patch(&rows.column(column)?, &expired, &defaults)?);
        }
    }
    Ok(())
}
