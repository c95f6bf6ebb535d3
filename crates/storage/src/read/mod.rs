//! What a query reads: some parts of a table, cut into morsels that threads take as they come free.

mod span;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray};
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use pando_types::{Result, Value};

pub(crate) use self::span::{Change, Source, Span, SpanReader};
use crate::encoding::{Block, Selection};
use crate::index::{self, Trust};
use crate::merge::Purpose;
use crate::merge::slices::{self, Cuts, Slice};
use crate::rows::{Arranged, Rows, filter};
use crate::{CompiledSchema, Mutation, Part, Predicate, bits};

/// About how many rows `FINAL` merges at a time.
const FINAL_ROWS: usize = 65_536;

#[derive(Clone, Debug)]
pub struct SnapshotPart {
    pub part: Arc<Part>,
    pub name: String,
    /// The mutations that its bytes do not show yet, in order. Readers apply them.
    pub mutations: Vec<Arc<Mutation>>,
}

/// [`Snapshot::plan`](crate::Snapshot::plan) for these parts. `merged` is only for an engine that reduces rows.
pub(crate) fn plan<'a>(
    schema: &Arc<CompiledSchema>,
    parts: impl Iterator<Item = &'a SnapshotPart>,
    predicate: &Predicate,
    merged: bool,
) -> Result<Vec<Morsel>> {
    let sources: Vec<_> = parts.map(|part| Source::new(schema, part.clone(), merged)).try_collect()?;
    if merged {
        return plan_merged(schema, predicate, sources);
    }
    let mut morsels = Vec::new();
    for source in &sources {
        let wanted = index::prune(source, predicate, Trust::Everything)?;
        morsels.extend(
            Span::covering(source, wanted.into_iter().positions(|wanted| wanted))
                .into_iter()
                .map(|span| Morsel(Unit::Span(span))),
        );
    }
    Ok(morsels)
}

fn plan_merged(schema: &Arc<CompiledSchema>, predicate: &Predicate, sources: Vec<Arc<Source>>) -> Result<Vec<Morsel>> {
    // A row that fails the filter may still replace one that passes, so only the key can rule rows out beforehand.
    let by_key =
        |source: Arc<Source>| index::prune(&source, predicate, Trust::SortingKey).map(|wanted| (source, Some(wanted)));
    let mut sources: Vec<_> = sources.into_iter().map(by_key).try_collect()?;
    sources.sort_by(|(a, _), (b, _)| a.part.partition_id().cmp(b.part.partition_id()));
    let apart = schema.partition_key.iter().all(|member| index::follows_from_sorting_key(schema, member));
    let sets = sources.chunk_by(|(a, _), (b, _)| !apart || a.part.partition_id() == b.part.partition_id());
    let mut slices = sets.flat_map(|set| slices::plan(schema, set, Cuts::BetweenKeys, FINAL_ROWS)).collect_vec();
    if schema.engine.only_picks_rows() {
        // Afterwards, a slice none of whose rows can pass has nothing to give.
        let passing = |(source, _): &(Arc<Source>, _)| {
            Ok((Arc::as_ptr(source), index::prune(source, predicate, Trust::Everything)?))
        };
        let passing: foldhash::HashMap<_, _> = sources.iter().map(passing).collect::<Result<_>>()?;
        slices.retain(|slice| {
            slice.spans().any(|span| passing[&Arc::as_ptr(&span.source)][span.granules.clone()].contains(&true))
        });
    }
    Ok(slices.into_iter().map(|slice| Morsel(Unit::Merged(Arc::new(slice)))).collect())
}

/// Some tens of thousands of rows, in key order.
#[derive(Clone)]
pub struct Morsel(Unit);

#[derive(Clone)]
enum Unit {
    Span(Span),
    Merged(Arc<Slice>),
}

impl std::fmt::Debug for Morsel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Morsel({}, {} granules)", self.part_name(), self.granules())
    }
}

impl Morsel {
    fn spans(&self) -> Vec<&Span> {
        match &self.0 {
            Unit::Span(span) => vec![span],
            Unit::Merged(slice) => slice.spans().collect(),
        }
    }

    /// The stored rows that it covers. Mutations and `FINAL` may leave fewer.
    pub fn estimated_rows(&self) -> usize {
        self.spans().iter().map(|span| span.source.part.meta.rows_in(span.granules.clone())).sum()
    }

    pub fn granules(&self) -> usize {
        self.spans().iter().map(|span| span.granules.len()).sum()
    }

    /// Under `FINAL`, that of one of its parts. Reading the column `_part` gives each row's own.
    pub fn part_name(&self) -> &str {
        &self.spans()[0].source.name
    }

    pub fn partition_id(&self) -> &str {
        self.spans()[0].source.part.partition_id()
    }

    /// A value that none of the column's is below, and one that none is above. `None` if unknown, or if it has NULLs.
    pub fn bounds(&self, column: &str) -> Option<(Value, Value)> {
        let Unit::Span(Span { source, granules }) = &self.0 else { return None };
        let column = source.schema.column(column).filter(|column| source.stores_current(column))?;
        source.part.stats(column.id, granules.clone())?.bounds(&column.ty.to_arrow())
    }

    pub fn open(&self) -> Result<MorselReader> {
        let rows = match &self.0 {
            Unit::Span(span) => Arranged::new(vec![span.open()?]),
            Unit::Merged(slice) => slice.open(Purpose::Final)?,
        };
        Ok(MorselReader { schema: self.spans()[0].source.schema.clone(), rows })
    }
}

/// Decodes a morsel's columns as they are asked for. A mask has one bit for each of its rows.
pub struct MorselReader {
    schema: Arc<CompiledSchema>,
    rows: Arranged<SpanReader>,
}

impl MorselReader {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// Readers of at most `rows` each, which share their blocks. Rows that are merged or mutated stay together.
    pub fn into_slices(self, rows: usize) -> Result<Vec<Self>> {
        let Some(span) = self.direct().filter(|span| span.is_unchanged() && span.len() > rows) else {
            return Ok(vec![self]);
        };
        let slice = |start: usize| {
            let mut slice = span.clone();
            slice.narrow(start..span.len().min(start + rows))?;
            Ok(Self { schema: self.schema.clone(), rows: Arranged::new(vec![slice]) })
        };
        (0..span.len()).step_by(rows).map(slice).collect()
    }

    /// The one span that holds just these rows, if there is one.
    fn direct(&self) -> Option<&SpanReader> {
        self.rows.inputs().iter().exactly_one().ok().filter(|_| self.rows.is_untouched())
    }

    /// The selected rows of a stored column, or of `_part` or `_partition_id`.
    pub fn read(&self, column: &str, mask: Option<&BooleanBuffer>) -> Result<ArrayRef> {
        let label = |text: fn(&Source) -> &str| {
            let repeated = |input: &SpanReader| {
                let one = BinaryViewArray::from_iter_values([text(input.source())]);
                crate::rows::take(&one, &vec![0; input.len()].into())
            };
            filter(self.rows.arrange(&arrow::datatypes::DataType::BinaryView, repeated)?, mask)
        };
        match (self.schema.stored(column), self.direct()) {
            (Ok(column), Some(span)) => span.read(&self.schema, column, mask),
            (Ok(column), None) => filter(self.rows.column(column)?, mask),
            (Err(_), _) if column == "_part" => label(|source| &source.name),
            (Err(_), _) if column == "_partition_id" => label(|source| source.part.partition_id()),
            (Err(error), _) => Err(error),
        }
    }

    /// The selected rows that pass a filter on one column, as a bit for each row of the morsel. The filter runs on the
    /// block's dictionary or runs where it has them, so it may see values of rows that are not selected.
    pub fn test(
        &self,
        column: &str,
        mask: Option<&BooleanBuffer>,
        test: &dyn Fn(&ArrayRef) -> Result<BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        if let (Ok(column), Some(span)) = (self.schema.stored(column), self.direct())
            && let Some(passed) = span.test(column, mask, test)?
        {
            return Ok(passed);
        }
        let passed = test(&self.read(column, mask)?)?;
        Ok(mask.map_or(passed.clone(), |mask| bits::scatter(&passed, mask)))
    }

    /// Where the block has a dictionary of strings: its entries, and each selected row's index in them.
    pub fn dictionary(&self, column: &str, mask: Option<&BooleanBuffer>) -> Result<Option<(ArrayRef, Vec<u32>)>> {
        self.encoded(column, mask)?.map_or(Ok(None), |(block, rows)| Ok(block.dictionary(&rows)?))
    }

    /// For a column of strings without NULLs: the selected rows' lengths, or some lengths and each row's index in them.
    pub fn lengths(&self, column: &str, mask: Option<&BooleanBuffer>) -> Result<(Vec<u32>, Option<Vec<u32>>)> {
        match self.encoded(column, mask)?.and_then(|(block, rows)| block.lengths(&rows)) {
            Some(lengths) => Ok(lengths),
            None => Ok((arrow::array::AsArray::as_binary_view(&self.read(column, mask)?).lengths().collect(), None)),
        }
    }

    /// Narrows the mask to the rows whose string contains `needle`, if that is quicker than reading the strings.
    pub fn containing(
        &self,
        column: &str,
        mask: Option<&BooleanBuffer>,
        needle: &[u8],
    ) -> Result<Option<BooleanBuffer>> {
        let Some((block, rows)) = self.encoded(column, mask)? else { return Ok(None) };
        Ok(block.containing(&rows, needle)?.map(|found| mask.map_or(found.clone(), |mask| bits::scatter(&found, mask))))
    }

    fn encoded(&self, column: &str, mask: Option<&BooleanBuffer>) -> Result<Option<(Arc<Block>, Selection)>> {
        match (self.schema.stored(column), self.direct()) {
            (Ok(column), Some(span)) => span.encoded(column, mask),
            _ => Ok(None),
        }
    }
}
