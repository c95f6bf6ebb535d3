//! Writes a part again with mutations applied, doing as little as each column and block allows: an untouched column is
//! hard-linked, an untouched block is copied, and deleted rows are cut out of compressed strings without expanding them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use itertools::Itertools;
use pando_types::{Result, fail};

use super::{Mutation, Step};
use crate::compiled::{CompiledIndex, compression_of, evaluate_all};
use crate::encoding::Compression;
use crate::index::Stats;
use crate::part::stripe::{Encoded, Shape, Stripe, StripeEncoder};
use crate::part::writer::{PartWriter, check_cancelled};
use crate::read::{Change, Source, Span, SpanReader};
use crate::rows::{Rows, map_in_parallel};
use crate::ttl::Expiry;
use crate::{Column, ColumnId, Expressions, Part, Place, SnapshotPart};

/// Applies `mutations` in order. The result is not synced, and may have no rows.
pub fn mutate(
    place: &Place,
    expressions: &Arc<dyn Expressions>,
    part: &Arc<Part>,
    mutations: &[Arc<Mutation>],
    cancel: &AtomicBool,
) -> Result<Part> {
    let (source, blocks) = whole_blocks(expressions, part, mutations)?;
    let effect = Effect::find(&source, &blocks, mutations, cancel)?;
    let (schema, meta) = (&*source.schema, &part.meta);
    let expired_at =
        source.pending.iter().rfind(|plan| plan.steps.iter().any(|step| matches!(step, Step::MaterializeTtl)));
    let shape = Shape::new(schema, part.rows(), part.uncompressed_bytes());
    let mut writer = PartWriter::beside(part, place, meta.file_per_column)?;
    let mut rewrite = Rewrite {
        encoder: StripeEncoder::new(
            schema,
            Shape { block_rows: usize::MAX / 2, ..shape },
            expired_at.map(|plan| plan.time),
        ),
        expiry_changes: effect.deletes
            || expired_at.is_some()
            || schema.ttl.inputs().any(|input| effect.touches(input)),
        streams: Vec::new(),
    };

    let can_link = meta.file_per_column && !effect.deletes;
    for column in schema.stored_columns().filter(|column| !effect.cleared.contains(&column.id)) {
        let changed = effect.changed.contains(&column.id);
        match meta.columns.get(&column.id) {
            None if !changed => {}
            Some(_) if !changed && can_link => writer.link(part, column.id)?,
            stored => {
                let is_same_type = stored.is_some_and(|stored| stored.ty == column.ty);
                writer.declare(column.id, Some(&column.ty))?;
                rewrite.streams.push(Stream::Column { column, reusable: is_same_type });
            }
        }
    }
    for index in &schema.indexes {
        let (id, is_stored) = (index.definition.id, meta.indexes.contains_key(&index.definition.id));
        let reusable =
            is_stored && !index.inputs().any(|input| effect.touches(input) || !meta.columns.contains_key(&input.id));
        match index_request(&source, id) {
            Some(false) => {}
            None if !is_stored => {}
            _ if reusable && can_link => writer.link(part, id)?,
            _ => {
                writer.declare(id, None)?;
                rewrite.streams.push(Stream::Index { index, reusable });
            }
        }
    }
    writer.append_each(&blocks, part.rows(), usize::MAX, cancel, |block| rewrite.stripe(block))?;
    writer.finish()
}

/// Does all that [`mutate`] would compute, and writes nothing. If this succeeds, only the disk can make that fail.
pub fn try_mutations(
    expressions: &Arc<dyn Expressions>,
    part: &Arc<Part>,
    mutations: &[Arc<Mutation>],
    cancel: &AtomicBool,
) -> Result<()> {
    let (source, blocks) = whole_blocks(expressions, part, mutations)?;
    let is_affected = |index: &&CompiledIndex| {
        index_request(&source, index.definition.id) == Some(true)
            || index.inputs().any(|input| !source.stores_current(input))
    };
    let attempt = |block: &Span| {
        check_cancelled(cancel)?;
        let rows = block.open()?;
        source.schema.ttl.expiry(&rows, None)?;
        source
            .schema
            .indexes
            .iter()
            .filter(is_affected)
            .try_for_each(|index| evaluate_all(&index.formulas, &rows).map(drop))
    };
    map_in_parallel(part.rows() as usize, &blocks, attempt).map(drop)
}

/// The part as the last mutation's schema sees it, and a span for each block.
fn whole_blocks(
    expressions: &Arc<dyn Expressions>,
    part: &Arc<Part>,
    mutations: &[Arc<Mutation>],
) -> Result<(Arc<Source>, Vec<Span>)> {
    let Some(last) = mutations.last() else { fail!(LOGICAL_ERROR, "There is no mutation to apply") };
    let pending = SnapshotPart { part: part.clone(), name: String::new(), mutations: mutations.to_vec() };
    let source = Source::new(&last.plan(expressions)?.schema, pending, false)?;
    let blocks = Span::covering(&source, 0..part.granules());
    Ok((source, blocks))
}

/// Whether the last command that names a skip index builds it or clears it.
fn index_request(source: &Source, id: ColumnId) -> Option<bool> {
    source.pending.iter().flat_map(|plan| &plan.steps).rev().find_map(|step| match step {
        Step::MaterializeIndex(index) if *index == id => Some(true),
        Step::ClearIndex(index) if *index == id => Some(false),
        _ => None,
    })
}

/// What mutations really do to one part.
#[derive(Default)]
struct Effect {
    deletes: bool,
    changed: BTreeSet<ColumnId>,
    /// The columns that end up cleared in every block.
    cleared: BTreeSet<ColumnId>,
}

impl Effect {
    /// Reads blocks only until everything that might happen has been seen to.
    fn find(source: &Source, blocks: &[Span], mutations: &[Arc<Mutation>], cancel: &AtomicBool) -> Result<Self> {
        let may_change = |id: &ColumnId| source.pending.iter().any(|plan| plan.may_change(*id));
        let candidates = source.schema.stored_columns().map(|column| column.id).filter(may_change).collect_vec();
        let may_delete = mutations.iter().any(|mutation| mutation.may_delete());
        let mut effect = Self { cleared: candidates.iter().copied().collect(), ..Self::default() };
        for lot in blocks.chunks(rayon::current_num_threads()) {
            check_cancelled(cancel)?;
            for reader in map_in_parallel(source.part.rows() as usize, lot, Span::open)? {
                effect.deletes |= reader.alive().is_some();
                effect.changed.extend(candidates.iter().filter(|id| reader.change(**id).is_some()));
                effect.cleared.retain(|id| matches!(reader.change(*id), Some(Change::Cleared)));
            }
            if effect.deletes == may_delete && effect.changed.len() == candidates.len() && effect.cleared.is_empty() {
                break;
            }
        }
        Ok(effect)
    }

    fn touches(&self, column: &Column) -> bool {
        self.changed.contains(&column.id)
    }
}

/// A column or skip index of the new part. `reusable` says that the old part's blocks serve where nothing changed.
enum Stream<'a> {
    Column { column: &'a Column, reusable: bool },
    Index { index: &'a CompiledIndex, reusable: bool },
}

struct Rewrite<'a> {
    /// Never cuts a block in two, so that untouched columns stay aligned.
    encoder: StripeEncoder<'a>,
    streams: Vec<Stream<'a>>,
    expiry_changes: bool,
}

impl Rewrite<'_> {
    fn stripe(&self, span: &Span) -> Result<Stripe> {
        let (rows, meta) = (span.open()?, &span.source.part.meta);
        let (blocks, marks) = if rows.alive().is_some() {
            let blocks = self.encoder.shape.cut(rows.len());
            let marks = self.encoder.marks(&rows, &blocks)?;
            // Marks keep their width, since those of the untouched blocks do.
            (blocks, marks.into_iter().map(|mark| mark.into_iter().take(meta.marks[0].len()).collect()).collect())
        } else {
            let start = |granule| meta.rows_in(span.granules.start..granule);
            let granules = span.granules.clone().map(|granule| start(granule)..start(granule + 1)).collect();
            (vec![granules], meta.marks[span.granules.start..=span.granules.end].to_vec())
        };
        let mut stripe = Stripe { blocks, marks, streams: Vec::new(), expiry: Expiry::EMPTY };
        if rows.len() > 0 {
            stripe.expiry = if self.expiry_changes { self.encoder.expiry(&rows)? } else { meta.expiry };
            stripe.streams =
                map_in_parallel(rows.len(), &self.streams, |stream| self.encode(stream, span, &rows, &stripe))?;
        }
        Ok(stripe)
    }

    fn encode(
        &self,
        stream: &Stream<'_>,
        span: &Span,
        rows: &SpanReader,
        stripe: &Stripe,
    ) -> Result<(ColumnId, Vec<Encoded>)> {
        let part = &span.source.part;
        let block = part.meta.block_of(span.granules.start);
        let copy = |id| Ok((id, vec![Encoded::copy(part, id, block)?]));
        let (column, reusable) = match *stream {
            Stream::Index { index, reusable: true } if rows.alive().is_none() => return copy(index.definition.id),
            Stream::Index { index, .. } => return self.encoder.index(index, rows, &stripe.blocks),
            Stream::Column { column, reusable } => (column, reusable && rows.change(column.id).is_none()),
        };
        match rows.alive() {
            None if reusable => return copy(column.id),
            Some(alive) if reusable && compression_of(column)? == Compression::Automatic => {
                if let Some(bytes) = rows.stored_block(column.id)?.keep(alive)? {
                    let stored = &part.meta.columns[&column.id];
                    let plain_bytes = stored.blocks[block].plain_bytes * rows.len() as u64 / alive.len() as u64;
                    // A row has moved up by at most the number that were deleted.
                    let (first, deleted) = (span.granules.start, alive.len() - rows.len());
                    let stats = |new: &Range<usize>| {
                        let old = span.granules.clone().filter(|&old| {
                            part.meta.rows_in(first..old) < new.end + deleted
                                && part.meta.rows_in(first..old + 1) > new.start
                        });
                        Stats::union(&old.map(|old| stored.granules[old]).collect_vec())
                    };
                    let stats = stripe.blocks[0].iter().map(stats).collect();
                    return Ok((column.id, vec![Encoded::new(bytes, plain_bytes, stats)]));
                }
            }
            _ => {}
        }
        Ok((column.id, vec![self.encoder.block(column, &rows.column(column)?, &stripe.blocks[0])?]))
    }
}
