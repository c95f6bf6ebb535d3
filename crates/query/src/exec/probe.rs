//! The hash table of a join's right side, and matching left rows against it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::NullBuffer;
use pando_storage::encoding::find_repeats;
use pando_types::Result;
use pando_types::kernels::{compact, set_positions, test};

use super::BATCH_ROWS;
use super::coded::{as_coded, coded};
use super::keys::{KeyTable, MISSING};
use super::memory::Reservation;
use super::program::Filter;
use crate::batch::{Batch, flattened};
use crate::plan::{JoinKind, Slot};

/// What a join does. Positions count the left side's columns and then the right's, except those of the keys.
pub(super) struct Shape {
    pub kind: JoinKind,
    pub left: Vec<Slot>,
    pub right: Vec<Slot>,
    pub left_keys: Vec<usize>,
    pub right_keys: Vec<usize>,
    pub residual: Option<(Filter, Vec<usize>)>,
    /// Each with whether it may be coded.
    pub outputs: Vec<(usize, bool)>,
}

pub(super) struct Built {
    shape: Arc<Shape>,
    /// With a last row of defaults, which stands for no match.
    rows: Batch,
    keys: KeyTable,
    /// The rows in the order of their keys' numbers, and where each number's rows start. Missing if each key is in
    /// one row, and has that row's number.
    lists: Option<(Vec<u32>, Vec<u32>)>,
    /// For `RIGHT` and `FULL`, the rows that matched. For `INNER ANY`, the keys that did.
    used: Vec<AtomicBool>,
    _reservation: Reservation,
}

/// Rows of the two sides that go together.
#[derive(Default)]
struct Pairs {
    left: Vec<u32>,
    right: Vec<u32>,
}

impl Built {
    pub fn new(shape: Arc<Shape>, mut batches: Vec<Batch>, reservation: Reservation) -> Result<Self> {
        let count: usize = batches.iter().map(|batch| batch.rows).sum();
        let mut keys = KeyTable::new(shape.right_keys.iter().map(|&key| shape.right[key].ty.base()))?;
        keys.reserve(if shape.right_keys.is_empty() { 1 } else { count });
        let mut numbers = Vec::with_capacity(count);
        for batch in batches.iter().map(|batch| batch.pick(&shape.right_keys)) {
            match batch.columns.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.nulls())) {
                None => numbers.extend(keys.insert_each(&batch)?),
                Some(nulls) => {
                    let mut of_valid = keys.insert_each(&batch.filter(nulls.inner())?)?.into_iter();
                    numbers
                        .extend(nulls.iter().map(|valid| valid.then(|| of_valid.next()).flatten().unwrap_or(MISSING)));
                }
            }
        }
        let lists = (!numbers.iter().copied().eq(0..count as u32)).then(|| lists_by_number(&numbers, keys.len()));
        batches.push(Batch::defaults(shape.right.iter().map(|slot| &slot.ty), 1)?);
        let mut rows = Batch::concat(&batches)?;
        for &(position, _) in shape.outputs.iter().filter(|(position, coded)| *coded && *position >= shape.left.len()) {
            let column = &mut rows.columns[position - shape.left.len()];
            *column = coded_if_repetitive(column)?;
        }
        let marks_rows = shape.kind.keeps_unmatched_right() || shape.kind == JoinKind::InnerAny;
        let used = (0..if marks_rows { count } else { 0 }).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { shape, rows, keys, lists, used, _reservation: reservation })
    }

    pub fn keys(&self) -> &KeyTable {
        &self.keys
    }

    fn no_match(&self) -> u32 {
        self.rows.rows as u32 - 1
    }

    /// Keeps the order of the left rows.
    pub fn probe(self: &Arc<Self>, left: Batch) -> Result<impl Iterator<Item = Result<Batch>> + Send + use<>> {
        let numbers = self.keys.find(&left.pick(&self.shape.left_keys))?;
        let mut probe = Probe { built: self.clone(), left, numbers, row: 0, skipped: 0, last_matched: MISSING };
        Ok(std::iter::from_fn(move || (probe.row < probe.left.rows).then(|| probe.next_batch())))
    }

    /// For `RIGHT` and `FULL`, once every left row has been seen.
    pub fn unmatched(self: &Arc<Self>) -> impl Iterator<Item = Result<Batch>> + Send + use<> {
        let (built, count) = (self.clone(), if self.shape.kind.keeps_unmatched_right() { self.used.len() } else { 0 });
        (0..count).step_by(BATCH_ROWS).map(move |start| {
            let right = (start..count.min(start + BATCH_ROWS)).filter(|&row| !built.used[row].load(Ordering::Relaxed));
            let right: Vec<u32> = right.map(|row| row as u32).collect();
            built.output(
                &Batch::defaults(built.shape.left.iter().map(|slot| &slot.ty), 1)?,
                Pairs { left: vec![0; right.len()], right },
            )
        })
    }

    fn output(&self, left: &Batch, pairs: Pairs) -> Result<Batch> {
        self.gather(left, pairs, self.shape.outputs.iter().copied())
    }

    fn gather(&self, left: &Batch, pairs: Pairs, columns: impl Iterator<Item = (usize, bool)>) -> Result<Batch> {
        let rows = pairs.left.len();
        let is_each_once =
            rows == left.rows && pairs.left.iter().zip(0..).fold(true, |all, (&row, index)| all & (row == index));
        let (of_left, of_right) = (UInt32Array::from(pairs.left), UInt32Array::from(pairs.right));
        let column = |(position, may_be_coded): (usize, bool)| {
            let column = match position.checked_sub(left.columns.len()) {
                Some(position) => arrow::compute::take(&self.rows.columns[position], &of_right, None)?,
                None if is_each_once => left.columns[position].clone(),
                None => arrow::compute::take(&left.columns[position], &of_left, None)?,
            };
            if may_be_coded { Ok(column) } else { flattened(&column) }
        };
        Ok(Batch { columns: columns.map(column).collect::<Result<_>>()?, rows })
    }
}

fn lists_by_number(numbers: &[u32], keys: usize) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0u32; keys + 1];
    let keyed = || numbers.iter().zip(0..numbers.len() as u32).filter(|(number, _)| **number != MISSING);
    keyed().for_each(|(&number, _)| starts[number as usize] += 1);
    (1..=keys).for_each(|number| starts[number] += starts[number - 1]);
    let mut rows = vec![0; starts[keys] as usize];
    for (&number, row) in keyed().rev() {
        starts[number as usize] -= 1;
        rows[starts[number as usize] as usize] = row;
    }
    (rows, starts)
}

/// Codes are a quarter the size of strings' views, and whatever reads them can work once for each entry.
fn coded_if_repetitive(column: &ArrayRef) -> Result<ArrayRef> {
    const SAMPLE_ROWS: usize = 4096;
    let Some(strings) =
        column.as_binary_view_opt().filter(|strings| strings.null_count() == 0 && as_coded(column).is_none())
    else {
        return Ok(column.clone());
    };
    if find_repeats(&strings.slice(0, strings.len().min(SAMPLE_ROWS))).0.len() > SAMPLE_ROWS / 2 {
        return Ok(column.clone());
    }
    let mut entries = KeyTable::new([&pando_types::DataType::String])?;
    let codes = entries.insert(&Batch { columns: vec![column.clone()], rows: column.len() })?;
    coded(entries.into_keys()?.remove(0), codes)
}

/// One batch of the left side, and how far it has got. A row can have more matches than fit in a batch.
struct Probe {
    built: Arc<Built>,
    left: Batch,
    numbers: Vec<u32>,
    row: usize,
    /// How many of that row's candidates were in earlier batches.
    skipped: usize,
    last_matched: u32,
}

impl Probe {
    fn next_batch(&mut self) -> Result<Batch> {
        let Built { shape, lists, .. } = &*self.built;
        let pairs = match shape.kind != JoinKind::InnerAny && lists.is_none() && shape.residual.is_none() {
            true => self.only_matches(),
            false => {
                let candidates = self.candidates();
                self.accepted(candidates)?
            }
        };
        self.built.output(&self.left, pairs)
    }

    /// Where each key is in one row, and nothing else decides.
    fn only_matches(&mut self) -> Pairs {
        let (mut right, no_match) = (std::mem::take(&mut self.numbers), self.built.no_match());
        let (kind, matched) = (self.built.shape.kind, test(&right, |row| row != MISSING));
        self.row = right.len();
        if kind.keeps_unmatched_right() {
            // Writing a mark again would take its cache line from the other cores.
            let marks = matched.set_indices().map(|row| &self.built.used[right[row] as usize]);
            marks.filter(|mark| !mark.load(Ordering::Relaxed)).for_each(|mark| mark.store(true, Ordering::Relaxed));
        }
        if kind == JoinKind::Anti {
            let left = set_positions(&!&matched);
            return Pairs { right: vec![no_match; left.len()], left };
        }
        if kind.keeps_unmatched_left() {
            right.iter_mut().for_each(|row| *row = no_match.min(*row));
            return Pairs { left: (0..right.len() as u32).collect(), right };
        }
        compact(&mut right, &matched);
        Pairs { left: set_positions(&matched), right }
    }

    /// The next pairs whose keys are equal. If unmatched left rows are kept, each row's end with one for no match.
    fn candidates(&mut self) -> Pairs {
        let (Built { shape, lists, .. }, mut pairs) = (&*self.built, Pairs::default());
        let first_is_enough = shape.residual.is_none() && shape.kind.takes_one_match();
        while self.row < self.numbers.len() && pairs.left.len() < BATCH_ROWS {
            let number = &self.numbers[self.row];
            let all = match lists {
                _ if *number == MISSING => &[],
                None => std::slice::from_ref(number),
                Some((rows, starts)) => &rows[starts[*number as usize] as usize..starts[*number as usize + 1] as usize],
            };
            let remaining = &all[self.skipped..if first_is_enough { all.len().min(1) } else { all.len() }];
            let taken = remaining.len().min(BATCH_ROWS);
            pairs.right.extend(&remaining[..taken]);
            let (row, is_done) = (self.row as u32, taken == remaining.len());
            pairs.right.extend((is_done && shape.kind.keeps_unmatched_left()).then(|| self.built.no_match()));
            pairs.left.resize(pairs.right.len(), row);
            (self.row, self.skipped) = if is_done { (self.row + 1, 0) } else { (self.row, self.skipped + taken) };
        }
        pairs
    }

    fn accepted(&mut self, candidates: Pairs) -> Result<Pairs> {
        let (built, no_match) = (&*self.built, self.built.no_match());
        if built.shape.kind == JoinKind::Inner && built.shape.residual.is_none() {
            return Ok(candidates);
        }
        let each = || candidates.left.iter().copied().zip(candidates.right.iter().copied());
        let test = |(filter, columns): &(Filter, Vec<usize>)| {
            let (left, right) = each().filter(|&(_, right)| right != no_match).unzip();
            filter.passing(&built.gather(
                &self.left,
                Pairs { left, right },
                columns.iter().map(|&position| (position, true)),
            )?)
        };
        let passed = built.shape.residual.as_ref().map(test).transpose()?;
        let (mut passed, mut pairs) = (passed.iter().flatten(), Pairs::default());
        for (left, right) in each() {
            let is_kept = if right == no_match {
                self.last_matched != left
            } else if passed.next().unwrap_or(true) {
                let is_first = std::mem::replace(&mut self.last_matched, left) != left;
                match built.shape.kind {
                    JoinKind::Inner | JoinKind::Left => true,
                    JoinKind::Right | JoinKind::Full => {
                        built.used[right as usize].store(true, Ordering::Relaxed);
                        true
                    }
                    JoinKind::InnerAny => {
                        is_first && !built.used[self.numbers[left as usize] as usize].swap(true, Ordering::Relaxed)
                    }
                    JoinKind::LeftAny | JoinKind::Semi => is_first,
                    JoinKind::Anti => false,
                }
            } else {
                false
            };
            if is_kept {
                pairs.left.push(left);
                pairs.right.push(right);
            }
        }
        Ok(pairs)
    }
}
