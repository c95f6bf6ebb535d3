//! Cuts several sorted parts into slices that can be merged apart from one another, using only their primary indexes.

use std::sync::Arc;

use itertools::Itertools;
use pando_types::{Result, Value};

use super::Purpose;
use crate::CompiledSchema;
use crate::compiled::evaluate_all;
use crate::partition::key_at;
use crate::read::{Source, Span, SpanReader};
use crate::rows::{Arranged, Rows};

#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    /// Even among rows with equal keys, which then come in the order of their sources.
    Anywhere,
    /// Rows with equal keys stay in one slice, however many they are.
    BetweenKeys,
}

/// A place in the merged order: a key, a source and a row within it.
type Position<'a> = (&'a [Value], usize, u64);

#[derive(Clone)]
struct Cut(Vec<Value>, usize, u64);

impl Cut {
    fn position(&self) -> Position<'_> {
        (&self.0, self.1, self.2)
    }
}

pub struct Slice {
    /// Each span with the number of its source. Those at the ends also hold rows of the neighbouring slices.
    spans: Vec<(usize, Span)>,
    start: Option<Cut>,
    end: Option<Cut>,
}

/// A source, and which of its granules to read if not all.
pub type Wanted = (Arc<Source>, Option<Vec<bool>>);

pub fn plan(schema: &CompiledSchema, sources: &[Wanted], cuts: Cuts, target_rows: usize) -> Vec<Slice> {
    let metas = sources.iter().map(|(source, _)| &source.part.meta).collect_vec();
    // Parts written before the sorting key was extended have shorter marks.
    let width =
        metas.iter().filter_map(|meta| meta.marks.first()).map(Vec::len).fold(schema.sorting_key.len(), usize::min);
    let cuts = if width < schema.sorting_key.len() { Cuts::BetweenKeys } else { cuts };
    let mark = |source: usize, granule: usize| -> Position<'_> {
        (&metas[source].marks[granule][..width], source, metas[source].granule_starts[granule])
    };
    let is_wanted = |source: usize, granule: usize| sources[source].1.as_ref().is_none_or(|wanted| wanted[granule]);
    let granules_of = |source: usize| {
        (0..metas[source].granules())
            .filter(move |&granule| is_wanted(source, granule))
            .map(move |granule| (mark(source, granule), granule))
    };

    let mut slices = Vec::new();
    // For each source, the granules that have begun and may still hold rows of the slice being built.
    let mut open: Vec<Vec<usize>> = vec![Vec::new(); sources.len()];
    let (mut start, mut rows, mut previous_key) = (None, 0, None);
    let mut close = |open: &[Vec<usize>], end: Option<Cut>| {
        let spans = open.iter().enumerate().flat_map(|(source, granules)| {
            Span::covering(&sources[source].0, granules.iter().copied()).into_iter().map(move |span| (source, span))
        });
        let slice = Slice { spans: spans.collect(), start: std::mem::replace(&mut start, end.clone()), end };
        slices.extend(Some(slice).filter(|slice| !slice.spans.is_empty()));
    };
    for ((key, source, row), granule) in (0..sources.len()).map(granules_of).kmerge() {
        if rows >= target_rows && (cuts == Cuts::Anywhere || previous_key != Some(key)) {
            let cut = if cuts == Cuts::Anywhere { Cut(key.to_vec(), source, row) } else { Cut(key.to_vec(), 0, 0) };
            close(&open, Some(cut.clone()));
            for (source, granules) in open.iter_mut().enumerate() {
                granules.retain(|&granule| mark(source, granule + 1) > cut.position());
            }
            rows = 0;
        }
        open[source].push(granule);
        rows += metas[source].rows_in(granule..granule + 1);
        previous_key = Some(key);
    }
    close(&open, None);
    slices
}

impl Slice {
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().map(|(_, span)| span)
    }

    /// The slice's rows, sorted and reduced.
    pub fn open(&self, purpose: Purpose) -> Result<Arranged<SpanReader>> {
        let readers = self.spans.iter().map(|(source, span)| self.trimmed(*source, span));
        let mut rows = Arranged::new(readers.filter_ok(|reader| reader.len() > 0).try_collect()?);
        self.spans[0].1.source.schema.sort_and_reduce(&mut rows, purpose)?;
        Ok(rows)
    }

    /// Opens a span and drops the rows that belong to other slices.
    fn trimmed(&self, source: usize, span: &Span) -> Result<SpanReader> {
        let (mut reader, meta) = (span.open()?, &span.source.part.meta);
        let first_row = meta.granule_starts[span.granules.start];
        let mark =
            |granule: usize, cut: &Cut| (&meta.marks[granule][..cut.0.len()], source, meta.granule_starts[granule]);
        let start = self.start.as_ref().filter(|cut| mark(span.granules.start, cut) < cut.position());
        let end = self.end.as_ref().filter(|cut| mark(span.granules.end, cut) > cut.position());
        let Some(width) = start.or(end).map(|cut| cut.0.len()) else { return Ok(reader) };
        let members = evaluate_all(&span.source.schema.sorting_key[..width], &reader)?;
        let rows_before = |cut: &Cut| {
            let (mut low, mut high) = (0, reader.len());
            while low < high {
                let row = low.midpoint(high);
                let is_before = (key_at(&members, row).as_slice(), source, first_row + row as u64) < cut.position();
                (low, high) = if is_before { (row + 1, high) } else { (low, row) };
            }
            low
        };
        reader.narrow(start.map_or(0, rows_before)..end.map_or(reader.len(), rows_before))?;
        Ok(reader)
    }
}
