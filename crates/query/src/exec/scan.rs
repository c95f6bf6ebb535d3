//! Reads a table. A scan of parts skips what indexes rule out, filters by its cheapest columns first, and decodes the
//! other columns only for the rows that are left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt};
use pando_functions::columns::{self, Number};
use pando_storage::{Morsel, MorselReader, Predicate, Subject, Test as Known, bits};
use pando_types::{Field, Result, fail};

use super::coded::coded;
use super::program::Filter;
use super::{Env, Lane, Program, Sets, Threshold, Translator, Wanted, lanes, lengths, positions};
use crate::batch::Batch;
use crate::plan::{Expr, Id, Scan, Slot};
use crate::{Progress, RowSource, Source};

/// A table with fewer rows is read by one thread, and so always in the same order.
const FEWEST_ROWS_TO_SHARE: usize = 32_768;

/// The decoded columns of so many rows, and what is computed from them, fit in a core's own cache.
const SLICE_ROWS: usize = 16_384;

pub(super) async fn read(
    scan: Scan,
    conditions: Vec<Expr>,
    wanted: Vec<Wanted>,
    sets: Sets,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let parts = match &scan.source {
        Some(Source::Parts(parts)) => parts,
        Some(Source::Rows(rows)) => return read_rows(&**rows, &scan, &conditions, &wanted, &sets, env).await,
        _ => fail!(
            NOT_IMPLEMENTED,
            "With distributed_product_mode = 'local', a subquery can only be used where the shards run it"
        ),
    };
    let snapshot = env.snapshot(scan.name.as_ref(), parts).await?;
    if let Some((name, _)) =
        scan.columns.iter().find(|(name, slot)| snapshot.schema.column(name).is_some_and(|now| now.ty != slot.ty))
    {
        fail!(TYPE_MISMATCH, "Column {name} has another type in the table that stores it");
    }
    let translator =
        Translator { columns: &scan.columns, schema: Some(&snapshot.schema), sets: &sets, zone: env.context.zone };
    let mut morsels = snapshot.plan(&translator.all_of(&conditions), scan.is_final)?;
    let name_of =
        |id: Id| scan.columns.iter().find(|(_, own)| own.id == id).map(|(name, _)| name.clone()).unwrap_or_default();
    let threshold = scan.threshold.as_ref().map(|threshold| (name_of(threshold.column.id), threshold.clone()));
    if let Some((column, threshold)) = &threshold {
        threshold.put_promising_first(&mut morsels, column);
    }
    let input = |wanted: &Wanted| Input {
        name: name_of(wanted.length_of.unwrap_or(wanted.slot.id)),
        is_length: wanted.length_of.is_some(),
        may_be_coded: wanted.coded,
    };
    let groups = cheapest_first(conditions, &scan);
    let last_of_strings = groups.iter().rposition(|(inputs, _)| inputs.iter().any(|slot| slot.ty.width().is_none()));
    let test = |(index, (mut inputs, mut conditions)): (usize, (Vec<Slot>, Vec<Expr>))| {
        let can_fail = conditions.iter().any(|condition| condition.can_fail() || condition.is_volatile());
        let needle = needle_of(&translator.all_of(&conditions)).map(|(column, bytes)| Needle::new(column, bytes));
        // Strings that the query gives are expanded anyway, unless a later condition is likely to leave few of them.
        let given: Vec<_> =
            wanted.iter().map(|wanted| wanted.slot.id).filter(|_| Some(index) >= last_of_strings).collect();
        let mut read = lengths::instead_of_strings(&mut conditions, &given, env)?;
        inputs.retain(|slot| read.iter().all(|length| length.length_of != Some(slot.id)));
        read.extend(Wanted::all(inputs, true));
        let program = Program::compile(&conditions, &Wanted::slots(&read), &sets, env.context.zone)?;
        Ok(Test { inputs: read.iter().map(input).collect(), program, can_fail, needle })
    };
    let reader = Reader {
        tests: groups.into_iter().enumerate().map(test).collect::<Result<_>>()?,
        outputs: wanted.iter().map(input).collect(),
        row_bytes: scan.columns.iter().map(|(_, slot)| slot.ty.width().unwrap_or(16) as u64).sum(),
        progress: env.context.progress.clone(),
        threshold,
    };
    let rows: usize = morsels.iter().map(Morsel::estimated_rows).sum();
    env.context.progress.expect_rows(rows as u64);
    let is_small = rows < FEWEST_ROWS_TO_SHARE;
    // A dictionary of strings is expanded and tested once for each reader, so those are left whole.
    let is_sliced = scan.is_folded && scan.columns.iter().all(|(_, slot)| slot.ty.width().is_some());
    let (reader, slice_rows) = (Arc::new(reader), if is_sliced { SLICE_ROWS } else { usize::MAX });
    Ok(lanes::share(morsels.len(), if is_small { 1 } else { env.threads }, move |index| {
        let reader = reader.clone();
        Ok(reader.open(&morsels[index], slice_rows)?.into_iter().map(move |slice| reader.read(&slice)))
    }))
}

/// Groups the conditions by the columns that they read. Those that can fail come last, in their own order.
fn cheapest_first(conditions: Vec<Expr>, scan: &Scan) -> Vec<(Vec<Slot>, Vec<Expr>)> {
    let inputs = |condition: &Expr| -> Vec<Slot> {
        let read = condition.columns();
        scan.columns.iter().map(|(_, slot)| slot).filter(|slot| read.contains(&slot.id)).cloned().collect()
    };
    let cost = |condition: &Expr| {
        let is_simple = condition.size() <= 3
            && condition
                .as_call()
                .is_none_or(|(name, _)| matches!(name, "equals" | "notEquals" | "empty" | "notEmpty"));
        let column = |slot: &Slot| {
            slot.ty.width().unwrap_or(if slot.ty.is_low_cardinality() {
                4
            } else if is_simple {
                32
            } else {
                64
            })
        };
        let lookups = 16 * condition.sets().len();
        if condition.can_fail() { usize::MAX } else { inputs(condition).iter().map(column).sum::<usize>() + lookups }
    };
    let mut conditions = conditions;
    conditions.sort_by_cached_key(cost);
    let mut groups: Vec<(Vec<Slot>, Vec<Expr>)> = Vec::new();
    for condition in conditions {
        let read = inputs(&condition);
        match groups.iter_mut().find(|(own, _)| *own == read && !condition.can_fail()) {
            Some((_, group)) => group.push(condition),
            None => groups.push((read, vec![condition])),
        }
    }
    groups
}

struct Test {
    inputs: Vec<Input>,
    program: Program,
    /// Or is random. Either way it must see exactly the rows that are left.
    can_fail: bool,
    needle: Option<Needle>,
}

struct Input {
    name: String,
    /// Whether only the lengths of its strings are wanted.
    is_length: bool,
    may_be_coded: bool,
}

/// Bytes that a column has in every row that passes. Storage finds them faster than it can put the strings together.
struct Needle {
    column: String,
    bytes: Vec<u8>,
    /// Cleared once too many rows turn out to have them, since those are then expanded twice.
    pays: AtomicBool,
}

fn needle_of(predicate: &Predicate) -> Option<(&str, &[u8])> {
    match predicate {
        Predicate::And(all) => all.iter().filter_map(needle_of).max_by_key(|(_, bytes)| bytes.len()),
        Predicate::Test(Subject::Column(name), Known::Contains { bytes, .. }) => Some((name.as_str(), &bytes[..])),
        Predicate::Test(Subject::Column(name), Known::In(values)) if values.len() == 1 => {
            Some((name.as_str(), values[0].as_bytes()?))
        }
        _ => None,
    }
    .filter(|(_, bytes)| bytes.len() > 1)
}

impl Needle {
    fn new(column: &str, bytes: &[u8]) -> Self {
        Self { column: column.to_owned(), bytes: bytes[..bytes.len().min(32)].to_vec(), pays: AtomicBool::new(true) }
    }

    fn narrow(&self, reader: &MorselReader, mask: Option<&BooleanBuffer>) -> Result<Option<BooleanBuffer>> {
        let search = || reader.containing(&self.column, mask, &self.bytes);
        let found = self.pays.load(Ordering::Relaxed).then(search).transpose()?.flatten();
        if found.as_ref().is_some_and(|found| found.count_set_bits() > reader.rows() / 2) {
            self.pays.store(false, Ordering::Relaxed);
        }
        Ok(found)
    }
}

struct Reader {
    tests: Vec<Test>,
    threshold: Option<(String, Arc<Threshold>)>,
    outputs: Vec<Input>,
    row_bytes: u64,
    progress: Arc<Progress>,
}

impl Reader {
    fn open(&self, morsel: &Morsel, slice_rows: usize) -> Result<Vec<MorselReader>> {
        let is_beaten = |(column, threshold): &(String, Arc<Threshold>)| {
            threshold.bar().is_some_and(|bar| morsel.bounds(column).is_some_and(|bounds| bar.rules_out(&bounds)))
        };
        if self.threshold.as_ref().is_some_and(is_beaten) {
            return Ok(Vec::new());
        }
        let reader = morsel.open()?;
        self.progress.add_read(reader.rows() as u64, reader.rows() as u64 * self.row_bytes);
        reader.into_slices(slice_rows)
    }

    fn read(&self, reader: &MorselReader) -> Result<Batch> {
        let bar = self.threshold.as_ref().and_then(|(column, threshold)| Some((column, threshold.bar()?)));
        let mut mask = bar.map(|(column, bar)| reader.test(column, None, &|values| bar.passing(values))).transpose()?;
        let mut tests = self.tests.iter();
        let rows = loop {
            let rows = mask.as_ref().map_or(reader.rows(), BooleanBuffer::count_set_bits);
            if rows == 0 {
                return Ok(Batch::default());
            }
            mask.take_if(|_| rows == reader.rows());
            let Some(test) = tests.next() else { break rows };
            mask = Some(test.apply(reader, mask.as_ref())?);
        };
        let columns = self.outputs.iter().map(|output| output.read(reader, mask.as_ref()));
        Ok(Batch { columns: columns.collect::<Result<_>>()?, rows })
    }
}

impl Test {
    fn apply(&self, reader: &MorselReader, mask: Option<&BooleanBuffer>) -> Result<BooleanBuffer> {
        let needle = self.needle.as_ref().filter(|_| !self.can_fail);
        let narrowed = needle.map(|needle| needle.narrow(reader, mask)).transpose()?.flatten();
        if let Some(none) = narrowed.as_ref().filter(|narrowed| !narrowed.has_true()) {
            return Ok(none.clone());
        }
        let mask = narrowed.as_ref().or(mask);
        if let ([Input { name, is_length: false, .. }], false) = (self.inputs.as_slice(), self.can_fail) {
            return reader.test(name, mask, &|values| {
                self.program.passing(&Batch { rows: values.len(), columns: vec![values.clone()] })
            });
        }
        let columns = self.inputs.iter().map(|input| input.read(reader, mask)).collect::<Result<_>>()?;
        let passed = self
            .program
            .passing(&Batch { columns, rows: mask.map_or(reader.rows(), BooleanBuffer::count_set_bits) })?;
        Ok(mask.map_or(passed.clone(), |mask| bits::scatter(&passed, mask)))
    }
}

impl Input {
    fn read(&self, reader: &MorselReader, mask: Option<&BooleanBuffer>) -> Result<ArrayRef> {
        if self.is_length {
            let (lengths, codes) = reader.lengths(&self.name, mask)?;
            let lengths = u64::array(columns::map(&lengths, u64::from));
            return codes.map_or(Ok(lengths.clone()), |codes| coded(lengths, codes));
        }
        match self.may_be_coded.then(|| reader.dictionary(&self.name, mask)).transpose()?.flatten() {
            Some((entries, codes)) => coded(entries, codes),
            None => reader.read(&self.name, mask),
        }
    }
}

async fn read_rows(
    source: &dyn RowSource,
    scan: &Scan,
    conditions: &[Expr],
    wanted: &[Wanted],
    sets: &Sets,
    env: &Env,
) -> Result<Vec<Lane>> {
    let (fields, slots): (Vec<_>, Vec<_>) =
        scan.columns.iter().map(|(name, slot)| (Field::new(name, slot.ty.clone()), slot.clone())).unzip();
    let predicate =
        Translator { columns: &scan.columns, schema: None, sets, zone: env.context.zone }.all_of(conditions);
    let batches = source.read(&fields, &predicate, &env.context).await?;
    let (filter, progress) =
        (Filter::compile(conditions, &slots, sets, env.context.zone)?, env.context.progress.clone());
    let picked = positions(&slots, wanted.iter().map(|wanted| &wanted.slot));
    Ok(lanes::map(vec![batches.map_ok(Batch::from).boxed()], move |batch| {
        progress.add_read(batch.rows as u64, batch.bytes() as u64);
        batch.pick(&picked).filter(&filter.passing(&batch)?)
    }))
}
