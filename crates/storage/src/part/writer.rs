//! Appends stripes to the files of a new part.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use pando_types::{DataType, Result, Value, fail};

use super::Part;
use super::meta::{Extent, META_FILE, Meta, StoredColumn, stream_file};
use super::stripe::{Encoded, Stripe};
use crate::rows::PARALLEL_ROWS;
use crate::ttl::Expiry;
use crate::{ColumnId, CompiledSchema, Place};

/// Dropping it unfinished removes what it wrote.
pub struct PartWriter {
    place: Place,
    meta: Meta,
    /// Each open file by name, with its length so far.
    files: BTreeMap<String, (BufWriter<Box<dyn Write + Send>>, u64)>,
    finished: bool,
}

impl PartWriter {
    pub fn create(
        place: &Place,
        partition_id: String,
        partition_value: Vec<Value>,
        file_per_column: bool,
    ) -> Result<Self> {
        claim(place, file_per_column)?;
        let meta = Meta {
            partition_id,
            partition_value,
            file_per_column,
            granule_starts: vec![0],
            block_starts: vec![0],
            marks: Vec::new(),
            columns: BTreeMap::new(),
            indexes: BTreeMap::new(),
            expiry: Expiry::EMPTY,
        };
        Ok(Self { place: place.clone(), meta, files: BTreeMap::new(), finished: false })
    }

    /// A writer of another part in the same partition.
    pub fn beside(part: &Part, place: &Place, file_per_column: bool) -> Result<Self> {
        Self::create(place, part.meta.partition_id.clone(), part.meta.partition_value.clone(), file_per_column)
    }

    /// Says that stripes will hold this column, or with no type, this skip index.
    pub fn declare(&mut self, id: ColumnId, ty: Option<&DataType>) -> Result<()> {
        match ty {
            Some(ty) => drop(
                self.meta.columns.insert(id, StoredColumn { ty: ty.clone(), blocks: Vec::new(), granules: Vec::new() }),
            ),
            None => drop(self.meta.indexes.insert(id, Vec::new())),
        }
        self.write(&stream_file(id), &[]).map(drop)
    }

    pub fn declare_all(&mut self, schema: &CompiledSchema) -> Result<()> {
        schema.stored_columns().try_for_each(|column| self.declare(column.id, Some(&column.ty)))?;
        schema.indexes.iter().try_for_each(|index| self.declare(index.definition.id, None))
    }

    /// Shares a column or skip index with a part that has the same blocks, and a file per column.
    pub fn link(&mut self, source: &Part, id: ColumnId) -> Result<()> {
        self.meta.columns.extend(source.meta.columns.get(&id).map(|column| (id, column.clone())));
        self.meta.indexes.extend(source.meta.indexes.get(&id).map(|extents| (id, extents.clone())));
        source.link_file(&stream_file(id), &self.place.path)
    }

    /// Makes a stripe of each item and appends it. At most `at_once` are under way, which bounds the memory in use.
    /// The calling thread does the writing, so that waiting for the disk holds up no core.
    pub fn append_each<T: Sync>(
        &mut self,
        items: &[T],
        rows: u64,
        at_once: usize,
        cancel: &AtomicBool,
        encode: impl Fn(&T) -> Result<Stripe> + Sync,
    ) -> Result<()> {
        let encode = &|item| check_cancelled(cancel).and_then(|()| encode(item));
        if rows < PARALLEL_ROWS as u64 {
            return items.iter().try_for_each(|item| self.append(encode(item)?));
        }
        rayon::in_place_scope_fifo(|scope| {
            let mut started = items.iter().map(|item| {
                let (sender, stripe) = mpsc::sync_channel(1);
                scope.spawn_fifo(move |_| drop(sender.send(encode(item))));
                stripe
            });
            let mut under_way =
                VecDeque::from_iter(started.by_ref().take(at_once.clamp(1, rayon::current_num_threads() + 1)));
            // A stripe fails to come only after a panic, which the scope passes on.
            while let Some(Ok(stripe)) = under_way.pop_front().map(|stripe| stripe.recv()) {
                under_way.extend(started.next());
                self.append(stripe?)?;
            }
            Ok(())
        })
    }

    pub fn append(&mut self, stripe: Stripe) -> Result<()> {
        if stripe.blocks.is_empty() {
            return Ok(());
        }
        let meta = &mut self.meta;
        let first_row = meta.rows();
        for granules in &stripe.blocks {
            meta.granule_starts.extend(granules.iter().map(|granule| first_row + granule.end as u64));
            meta.block_starts.push(meta.granules() as u32);
        }
        assert!(meta.marks.pop().iter().chain(&stripe.marks).is_sorted(), "a part's rows are in key order");
        meta.marks.extend(stripe.marks);
        meta.expiry = meta.expiry.union(stripe.expiry);
        stripe.streams.into_iter().try_for_each(|(id, blocks)| self.append_stream(id, blocks))
    }

    /// Some blocks of one column or skip index.
    pub fn append_stream(&mut self, id: ColumnId, blocks: Vec<Encoded>) -> Result<()> {
        for Encoded { bytes, checksum, plain_bytes, granules } in blocks {
            let offset = self.write(&stream_file(id), &bytes)?;
            let extent = Extent { offset, length: bytes.len() as u32, checksum, plain_bytes };
            match self.meta.columns.get_mut(&id) {
                Some(column) => {
                    column.blocks.push(extent);
                    column.granules.extend(granules);
                }
                None => self.meta.indexes.entry(id).or_default().push(extent),
            }
        }
        Ok(())
    }

    /// Appends to the named file, or to the only one, and says where the bytes start.
    fn write(&mut self, name: &str, bytes: &[u8]) -> Result<u64> {
        let name = if self.meta.file_per_column { name } else { "" };
        let (file, length) = match self.files.entry(name.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                new.insert((BufWriter::new(self.place.disk.create(&super::file_path(&self.place.path, name))?), 0))
            }
        };
        file.write_all(bytes)?;
        Ok(std::mem::replace(length, *length + bytes.len() as u64))
    }

    pub fn finish(mut self) -> Result<Part> {
        let description = self.meta.to_bytes();
        self.write(META_FILE, &description)?;
        self.files.values_mut().try_for_each(|(file, _)| file.flush())?;
        self.finished = true;
        Ok(Part::new(self.place.clone(), Arc::new(self.meta.clone()), description.len() as u64))
    }
}

impl Drop for PartWriter {
    fn drop(&mut self) {
        if !self.finished {
            discard(&self.place);
        }
    }
}

pub fn check_cancelled(cancel: &AtomicBool) -> Result<()> {
    if cancel.load(Ordering::Relaxed) {
        fail!(ABORTED, "The work on a part was cancelled");
    }
    Ok(())
}

/// Makes sure that nothing is at `place` yet, so that cleaning up after a failure removes nothing but our own.
pub(super) fn claim(place: &Place, as_folder: bool) -> Result<()> {
    if place.disk.exists(&place.path)? {
        fail!(DUPLICATE_DATA_PART, "Cannot write a part at {}: something is there already", place.path.display());
    }
    if as_folder {
        place.disk.create_dir(&place.path)?;
    }
    Ok(())
}

pub(super) fn discard(place: &Place) {
    if let Err(error) = place.disk.remove(&place.path) {
        tracing::warn!("Cannot remove the unfinished part {}: {error}", place.path.display());
    }
}
