//! Reads a table. A scan of parts skips what indexes rule out, filters by its cheapest columns first, and decodes the
//! other columns only for the rows that are left.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt};
use pando_storage::{Morsel, MorselReader, bits};
use pando_types::{Field, Result, fail};

use super::coded::coded;
use super::program::Filter;
use super::{Env, Lane, Program, Sets, Threshold, Translator, Wanted, lanes, positions};
use crate::batch::Batch;
use crate::plan::{Expr, Scan, Slot};
use crate::{Progress, RowSource, Source};

/// A table with fewer rows is read by one thread, and so always in the same order.
const FEWEST_ROWS_TO_SHARE: usize = 32_768;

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
    let name_of = |slot: &Slot| {
        scan.columns.iter().find(|(_, own)| own.id == slot.id).map(|(name, _)| name.clone()).unwrap_or_default()
    };
    let threshold = scan.threshold.as_ref().map(|threshold| (name_of(&threshold.column), threshold.clone()));
    if let Some((column, threshold)) = &threshold {
        threshold.put_promising_first(&mut morsels, column);
    }
    let test = |(inputs, conditions): (Vec<Slot>, Vec<Expr>)| {
        let can_fail = conditions.iter().any(|condition| condition.can_fail() || condition.is_volatile());
        Ok(Test {
            columns: inputs.iter().map(name_of).collect(),
            program: Program::compile(&conditions, &inputs, &sets, env.context.zone)?,
            can_fail,
        })
    };
    let reader = Reader {
        tests: cheapest_first(conditions, &scan).into_iter().map(test).collect::<Result<_>>()?,
        outputs: wanted.iter().map(|wanted| (name_of(&wanted.slot), wanted.coded)).collect(),
        row_bytes: scan.columns.iter().map(|(_, slot)| slot.ty.width().unwrap_or(16) as u64).sum(),
        progress: env.context.progress.clone(),
        threshold,
    };
    let is_small = morsels.iter().map(Morsel::estimated_rows).sum::<usize>() < FEWEST_ROWS_TO_SHARE;
    Ok(lanes::share(morsels.len(), if is_small { 1 } else { env.threads }, move |index| {
        Ok([reader.read(&morsels[index])])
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
    columns: Vec<String>,
    program: Program,
    /// Or is random. Either way it must see exactly the rows that are left.
    can_fail: bool,
}

struct Reader {
    tests: Vec<Test>,
    threshold: Option<(String, Arc<Threshold>)>,
    /// Each with whether it may be coded.
    outputs: Vec<(String, bool)>,
    row_bytes: u64,
    progress: Arc<Progress>,
}

impl Reader {
    fn read(&self, morsel: &Morsel) -> Result<Batch> {
        let bar = self.threshold.as_ref().and_then(|(column, threshold)| Some((column, threshold.bar()?)));
        if bar.as_ref().is_some_and(|(column, bar)| morsel.bounds(column).is_some_and(|bounds| bar.rules_out(&bounds)))
        {
            return Ok(Batch::default());
        }
        let reader = morsel.open()?;
        self.progress.add_read(reader.rows() as u64, reader.rows() as u64 * self.row_bytes);
        let mut mask = bar.map(|(column, bar)| reader.test(column, None, &|values| bar.passing(values))).transpose()?;
        let mut tests = self.tests.iter();
        let rows = loop {
            let rows = mask.as_ref().map_or(reader.rows(), BooleanBuffer::count_set_bits);
            if rows == 0 {
                return Ok(Batch::default());
            }
            mask.take_if(|_| rows == reader.rows());
            let Some(test) = tests.next() else { break rows };
            mask = Some(test.apply(&reader, mask.as_ref(), rows)?);
        };
        let columns =
            self.outputs.iter().map(|(name, may_be_coded)| column(&reader, name, mask.as_ref(), *may_be_coded));
        Ok(Batch { columns: columns.collect::<Result<_>>()?, rows })
    }
}

impl Test {
    fn apply(&self, reader: &MorselReader, mask: Option<&BooleanBuffer>, rows: usize) -> Result<BooleanBuffer> {
        if let ([only], false) = (self.columns.as_slice(), self.can_fail) {
            return reader.test(only, mask, &|values| {
                self.program.passing(&Batch { rows: values.len(), columns: vec![values.clone()] })
            });
        }
        let columns = self.columns.iter().map(|name| column(reader, name, mask, true)).collect::<Result<_>>()?;
        let passed = self.program.passing(&Batch { columns, rows })?;
        Ok(mask.map_or(passed.clone(), |mask| bits::scatter(&passed, mask)))
    }
}

fn column(reader: &MorselReader, name: &str, mask: Option<&BooleanBuffer>, may_be_coded: bool) -> Result<ArrayRef> {
    match may_be_coded.then(|| reader.dictionary(name, mask)).transpose()?.flatten() {
        Some((entries, codes)) => coded(entries, codes),
        None => reader.read(name, mask),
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
