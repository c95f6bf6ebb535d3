//! Reads some rows of one block of a part as the table now defines them.
//!
//! The stored bytes may be behind in three ways: a column was added, its type was changed, or a mutation has not been
//! written yet. A [`SpanReader`] makes up for all three, for queries, merges and the rewriting of mutations alike.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use pando_types::{DataType, ErrorCode, Result};
use parking_lot::Mutex;

use crate::compiled::same_values;
use crate::encoding::{Block, Malformed, Selection};
use crate::mutation::Plan;
use crate::rows::{Lazy, Rows, filter};
use crate::{Column, ColumnId, CompiledSchema, Part, SnapshotPart, bits};

/// Neighbouring slices of a merge, which run at the same time, straddle a block boundary.
const SHARED_BLOCKS: usize = 2;

/// A part as one query or merge sees it.
pub struct Source {
    pub schema: Arc<CompiledSchema>,
    pub part: Arc<Part>,
    pub name: String,
    pub pending: Vec<Arc<Plan>>,
    /// Each column's latest blocks, still encoded, where several spans will read the same block.
    recent: Option<Mutex<HashMap<ColumnId, Recent>>>,
}

#[derive(Default)]
struct Recent {
    blocks: VecDeque<(usize, Arc<Block>)>,
    /// The blocks whose last rows have been read. Keeping those would hold one of every part until the merge ends.
    passed: HashSet<usize>,
}

impl Source {
    pub fn new(schema: &Arc<CompiledSchema>, part: SnapshotPart, share_blocks: bool) -> Result<Arc<Self>> {
        let pending = part.mutations.iter().map(|mutation| mutation.plan(schema.expressions())).try_collect()?;
        Ok(Arc::new(Self {
            schema: schema.clone(),
            part: part.part,
            name: part.name,
            pending,
            recent: share_blocks.then(Mutex::default),
        }))
    }

    /// Whether the part's bytes, and so its statistics and indexes, hold the column's present values.
    pub fn stores_current(&self, column: &Column) -> bool {
        self.part.meta.columns.get(&column.id).is_some_and(|stored| same_values(&stored.ty, &column.ty))
            && !self.pending.iter().any(|plan| plan.may_change(column.id))
    }

    /// `is_last` says that the reader's rows reach the block's end.
    fn block(&self, id: ColumnId, block: usize, is_last: bool) -> Result<Arc<Block>> {
        let Some(recent) = &self.recent else { return self.load(id, block) };
        let find = |recent: &Recent| Some(recent.blocks.iter().find(|(number, _)| *number == block)?.1.clone());
        let found = recent.lock().get(&id).and_then(find);
        let loaded = found.map_or_else(|| self.load(id, block), Ok)?;
        let mut recent = recent.lock();
        let Recent { blocks, passed } = recent.entry(id).or_default();
        passed.extend(is_last.then_some(block));
        blocks.retain(|(number, _)| *number != block);
        if !passed.contains(&block) {
            blocks.truncate(SHARED_BLOCKS - 1);
            blocks.push_front((block, loaded.clone()));
        }
        Ok(loaded)
    }

    fn load(&self, id: ColumnId, block: usize) -> Result<Arc<Block>> {
        let meta = &self.part.meta;
        let (column, rows) = (&meta.columns[&id], meta.rows_in(meta.granules_of(block)));
        let bytes = self.part.read_extent(id, &column.blocks[block])?;
        let parsed = Block::parse(bytes, &column.ty.to_arrow(), rows);
        parsed.map(Arc::new).map_err(|Malformed(problem)| self.part.damage(ErrorCode::CORRUPTED_DATA, problem))
    }
}

/// Consecutive granules within one block.
#[derive(Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub granules: Range<usize>,
}

impl Span {
    /// One span for each block that holds any of the ascending `granules`, from the first of those to the last. A block
    /// is read whole, so a gap within one would save little.
    pub fn covering(source: &Arc<Source>, granules: impl Iterator<Item = usize>) -> Vec<Self> {
        let (meta, mut spans, mut block_end) = (&source.part.meta, Vec::<Self>::new(), 0);
        for granule in granules {
            match spans.last_mut() {
                Some(span) if granule < block_end => span.granules.end = granule + 1,
                _ => {
                    block_end = meta.granules_of(meta.block_of(granule)).end;
                    spans.push(Self { source: source.clone(), granules: granule..granule + 1 });
                }
            }
        }
        spans
    }

    pub fn open(&self) -> Result<SpanReader> {
        let meta = &self.source.part.meta;
        let block = meta.block_of(self.granules.start);
        let whole = meta.granules_of(block);
        let mut reader = SpanReader {
            source: self.source.clone(),
            block,
            ends_block: self.granules.end == whole.end,
            range: 0..meta.rows_in(whole.clone()),
            alive: None,
            rows: meta.rows_in(whole.clone()),
            changed: HashMap::default(),
            loaded: Arc::default(),
        };
        // Mutations always see whole blocks, so that a random function gives a row the same value in every query.
        self.source.pending.iter().try_for_each(|plan| plan.apply(&mut reader))?;
        let alive_before = |granule: usize| {
            let stored = meta.rows_in(whole.start..granule);
            reader.alive.as_ref().map_or(stored, |alive| alive.slice(0, stored).count_set_bits())
        };
        reader.narrow(alive_before(self.granules.start)..alive_before(self.granules.end))?;
        Ok(reader)
    }
}

/// What a mutation has made of a column.
#[derive(Clone)]
pub enum Change {
    /// A value for each row of the reader.
    Values(DataType, ArrayRef),
    /// It is as if the part had never stored the column.
    Cleared,
}

#[derive(Clone)]
pub struct SpanReader {
    source: Arc<Source>,
    block: usize,
    ends_block: bool,
    /// Rows of the block.
    range: Range<usize>,
    /// Which rows of the range remain, if not all.
    alive: Option<BooleanBuffer>,
    rows: usize,
    changed: HashMap<ColumnId, Change>,
    /// Shared with its clones.
    loaded: Arc<Mutex<HashMap<ColumnId, Arc<Block>>>>,
}

impl SpanReader {
    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn alive(&self) -> Option<&BooleanBuffer> {
        self.alive.as_ref()
    }

    pub fn change(&self, id: ColumnId) -> Option<&Change> {
        self.changed.get(&id)
    }

    pub fn set(&mut self, id: ColumnId, change: Change) {
        self.changed.insert(id, change);
    }

    /// The type in which the column's values are held, unless they come from its default.
    pub fn held_type(&self, id: ColumnId) -> Option<&DataType> {
        match self.changed.get(&id) {
            Some(Change::Values(ty, _)) => Some(ty),
            Some(Change::Cleared) => None,
            None => self.source.part.meta.columns.get(&id).map(|stored| &stored.ty),
        }
    }

    pub fn retain(&mut self, kept: &BooleanBuffer) -> Result<()> {
        let rows = kept.count_set_bits();
        if rows == self.rows {
            return Ok(());
        }
        for change in self.changed.values_mut() {
            if let Change::Values(_, values) = change {
                *values = filter(values.clone(), Some(kept))?;
            }
        }
        (self.alive, self.rows) = (Some(self.over_range(kept)), rows);
        Ok(())
    }

    pub fn narrow(&mut self, rows: Range<usize>) -> Result<()> {
        if self.is_unchanged() {
            (self.range, self.rows) = (self.range.start + rows.start..self.range.start + rows.end, rows.len());
            return Ok(());
        }
        let mut kept = BooleanBufferBuilder::new(self.rows);
        kept.append_n(rows.start, false);
        kept.append_n(rows.len(), true);
        kept.append_n(self.rows - rows.end, false);
        self.retain(&kept.finish())
    }

    /// Whether its rows and values are just as they are stored.
    pub fn is_unchanged(&self) -> bool {
        self.alive.is_none() && self.changed.is_empty()
    }

    /// Turns a bit for each of the reader's rows into one for each row of its range.
    fn over_range(&self, mask: &BooleanBuffer) -> BooleanBuffer {
        self.alive.as_ref().map_or_else(|| mask.clone(), |alive| bits::scatter(mask, alive))
    }

    fn selection(&self, mask: Option<&BooleanBuffer>) -> Selection {
        Selection::new(self.range.clone(), mask.map(|mask| self.over_range(mask)).as_ref().or(self.alive.as_ref()))
    }

    pub fn stored_block(&self, id: ColumnId) -> Result<Arc<Block>> {
        if let Some(block) = self.loaded.lock().get(&id) {
            return Ok(block.clone());
        }
        let block = self.source.block(id, self.block, self.ends_block)?;
        self.loaded.lock().insert(id, block.clone());
        Ok(block)
    }

    /// The block that holds the column's values as they are, if one does.
    fn current_block(&self, column: &Column) -> Result<Option<Arc<Block>>> {
        let is_current = !self.changed.contains_key(&column.id)
            && self.held_type(column.id).is_some_and(|ty| same_values(ty, &column.ty));
        is_current.then(|| self.stored_block(column.id)).transpose()
    }

    /// `column` belongs to `schema`, which is older than the source's while a mutation is being applied.
    pub fn read(&self, schema: &CompiledSchema, column: &Column, mask: Option<&BooleanBuffer>) -> Result<ArrayRef> {
        let Some(ty) = self.held_type(column.id) else {
            return schema.default_values(column, &self.selected(schema, mask));
        };
        let values = match self.changed.get(&column.id) {
            Some(Change::Values(_, values)) => filter(values.clone(), mask)?,
            _ => self.stored_block(column.id)?.read(&self.selection(mask))?,
        };
        schema.cast(values, ty, &column.ty)
    }

    pub fn selected<'a>(&'a self, schema: &'a CompiledSchema, mask: Option<&'a BooleanBuffer>) -> impl Rows {
        Lazy(mask.map_or(self.rows, BooleanBuffer::count_set_bits), move |column: &Column| {
            self.read(schema, column, mask)
        })
    }

    pub fn test(
        &self,
        column: &Column,
        mask: Option<&BooleanBuffer>,
        test: &dyn Fn(&ArrayRef) -> Result<BooleanBuffer>,
    ) -> Result<Option<BooleanBuffer>> {
        let Some(block) = self.current_block(column)? else { return Ok(None) };
        let passed = block.test(&self.selection(mask), test)?;
        Ok(Some(self.alive.as_ref().map_or(passed.clone(), |alive| bits::gather(&passed, alive))))
    }

    /// The block that holds the column's values as they are, if one does, and the rows of it that `mask` selects.
    pub fn encoded(&self, column: &Column, mask: Option<&BooleanBuffer>) -> Result<Option<(Arc<Block>, Selection)>> {
        Ok(self.current_block(column)?.map(|block| (block, self.selection(mask))))
    }
}

impl Rows for SpanReader {
    fn len(&self) -> usize {
        self.rows
    }

    fn column(&self, column: &Column) -> Result<ArrayRef> {
        self.read(&self.source.schema, column, None)
    }
}
