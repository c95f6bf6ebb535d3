//! Skip indexes: a summary of an expression's values for every few granules.
//!
//! Summaries never span blocks, so a `GRANULARITY` above a block's granules gives one summary a block.

use std::ops::Bound::Included;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType as ArrowType;
use itertools::Itertools;
use pando_types::{ErrorCode, Result, Value, fail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::bloom::Bloom;
use super::range::ValueRange;
use crate::compiled::CompiledIndex;
use crate::read::Source;
use crate::sort::{Given, SortKey};
use crate::{Predicate, SkipIndex, SkipIndexKind, Subject, Test};

/// The largest filter that an index may ask for, per summary.
const MAX_FILTER_BYTES: u64 = 16 << 20;
const MAX_PROBES: u32 = 64;
const TEXT_FALSE_POSITIVES: f64 = 0.001;

#[derive(Serialize, Deserialize)]
enum Summary {
    /// In sort order, so NULL is the greatest.
    MinMax(Value, Value),
    Set(Vec<Value>),
    /// Hashes of the values, or of the members of arrays.
    Values(Bloom),
    /// Hashes of the tokens or n-grams in strings.
    Text(Bloom),
    /// There were too many values to list.
    Unknown,
}

/// How many granules it covers, and a summary for each of the index's expressions.
type Entry = (usize, Vec<Summary>);

pub fn check(CompiledIndex { definition, formulas }: &CompiledIndex) -> Result<()> {
    let types = formulas.iter().map(|formula| formula.ty.element().unwrap_or(formula.ty.clone())).collect_vec();
    let problem = match definition.kind {
        _ if definition.granularity == 0 => "its granularity is 0",
        SkipIndexKind::BloomFilter { false_positives } if !(1e-9..1.0).contains(&false_positives) => {
            "its rate of false positives is not between 0 and 1"
        }
        SkipIndexKind::BloomFilter { .. } if !types.iter().all(|ty| ty.is_scalar()) => {
            "it takes only plain values, or arrays of them"
        }
        SkipIndexKind::Tokens { .. } | SkipIndexKind::Ngrams { .. } | SkipIndexKind::Text { .. }
            if !types.iter().all(|ty| ty.is_string()) =>
        {
            "it takes only strings, or arrays of them"
        }
        SkipIndexKind::Ngrams { length: 0, .. } => "its n-grams have no length",
        SkipIndexKind::Tokens { bytes, hashes, .. } | SkipIndexKind::Ngrams { bytes, hashes, .. }
            if !(1..=MAX_FILTER_BYTES).contains(&bytes) || !(1..=MAX_PROBES).contains(&hashes) =>
        {
            "the size of its filter or its number of hash functions is out of range"
        }
        _ => return Ok(()),
    };
    fail!(BAD_ARGUMENTS, "Cannot make the index {}: {problem}", definition.name)
}

/// The index's bytes for one block, whose granules are these rows of `members`.
pub fn build(index: &SkipIndex, members: &[ArrayRef], granules: &[Range<usize>]) -> Vec<u8> {
    let entry = |granules: &[Range<usize>]| -> Entry {
        let (start, rows) = (granules[0].start, granules.iter().map(Range::len).sum());
        (granules.len(), members.iter().map(|member| summarise(&index.kind, &member.slice(start, rows))).collect())
    };
    let entries = granules.chunks(index.granularity as usize).map(entry).collect_vec();
    postcard::to_vec(&entries).expect("summaries can be serialised")
}

fn summarise(kind: &SkipIndexKind, values: &ArrayRef) -> Summary {
    let value = |row: u32| Value::from_array(values, row as usize);
    match *kind {
        SkipIndexKind::MinMax => {
            let key = SortKey::new(std::slice::from_ref(values), values.len());
            let ends = (0..values.len() as u32).minmax_by(|&a, &b| key.compare(a, b)).into_option();
            ends.map_or(Summary::Unknown, |(low, high)| Summary::MinMax(value(low), value(high)))
        }
        SkipIndexKind::Set { max_values } => {
            let key = SortKey::new(std::slice::from_ref(values), values.len());
            let firsts = key.groups(&key.order(Given::Shuffled)).map(|equal| equal[0]).collect_vec();
            let fits = max_values == 0 || firsts.len() as u64 <= max_values;
            if fits { Summary::Set(firsts.into_iter().map(value).collect()) } else { Summary::Unknown }
        }
        SkipIndexKind::BloomFilter { false_positives } => {
            let items = items_of(values);
            let hashes: foldhash::HashSet<u64> = match items.as_binary_view_opt() {
                Some(strings) => strings.iter().flatten().map(xxh3_64).collect(),
                None => (0..items.len()).map(|row| hash_of(&Value::from_array(&items, row))).collect(),
            };
            Summary::Values(filter_of(hashes, false_positives))
        }
        SkipIndexKind::Text { .. } => {
            let mut hashes = foldhash::HashSet::default();
            for text in items_of(values).as_binary_view().iter().flatten() {
                each_piece(kind, text, true, true, |hash| hashes.extend([hash]));
            }
            Summary::Text(filter_of(hashes, TEXT_FALSE_POSITIVES))
        }
        SkipIndexKind::Tokens { bytes, hashes, .. } | SkipIndexKind::Ngrams { bytes, hashes, .. } => {
            let mut filter = Bloom::new(bytes as usize, hashes);
            for text in items_of(values).as_binary_view().iter().flatten() {
                each_piece(kind, text, true, true, |hash| filter.insert(hash));
            }
            Summary::Text(filter)
        }
    }
}

fn filter_of(hashes: foldhash::HashSet<u64>, false_positives: f64) -> Bloom {
    let mut filter = Bloom::sized_for(hashes.len(), false_positives);
    hashes.into_iter().for_each(|hash| filter.insert(hash));
    filter
}

/// The members of arrays, or any other values as they are.
fn items_of(values: &ArrayRef) -> ArrayRef {
    let ArrowType::List(_) = values.data_type() else { return values.clone() };
    let list = values.as_list::<i32>();
    let (start, end) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
    list.values().slice(start, end - start)
}

/// Equal numbers hash alike whatever their type, since a test's constant may not have the column's.
fn hash_of(value: &Value) -> u64 {
    match value {
        Value::Bytes(bytes) => xxh3_64(bytes),
        Value::Float(number) if number.is_nan() => 0,
        Value::Float(number) if number.fract() != 0.0 => xxh3_64(&number.to_le_bytes()),
        Value::Float(number) => xxh3_64(&(*number as i128).to_le_bytes()),
        other => other.as_i128().map_or(0, |number| xxh3_64(&number.to_le_bytes())),
    }
}

/// Hashes each token or n-gram of `text`. A token at an end that is not `whole` may be part of a longer one.
fn each_piece(kind: &SkipIndexKind, text: &[u8], whole_start: bool, whole_end: bool, mut take: impl FnMut(u64)) {
    match *kind {
        SkipIndexKind::Ngrams { length, seed, .. } => {
            text.windows(length as usize).for_each(|gram| take(xxh3_64_with_seed(gram, seed)));
        }
        SkipIndexKind::Tokens { .. } | SkipIndexKind::Text { .. } => {
            let seed = if let SkipIndexKind::Tokens { seed, .. } = *kind { seed } else { 0 };
            let mut tokens = text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
            let _partial = ((!whole_start).then(|| tokens.next()), (!whole_end).then(|| tokens.next_back()));
            tokens.filter(|token| !token.is_empty()).for_each(|token| take(xxh3_64_with_seed(token, seed)));
        }
        _ => {}
    }
}

impl Summary {
    fn may_pass(&self, kind: &SkipIndexKind, subject: &Subject, test: &Test) -> bool {
        let has_text = |filter: &Bloom, text: &[u8], whole_start, whole_end| {
            let mut has_all = true;
            each_piece(kind, text, whole_start, whole_end, |hash| has_all &= filter.may_contain(hash));
            has_all
        };
        let has = |value: &Value| match (self, value) {
            (_, Value::Null | Value::Array(_) | Value::Tuple(_)) => true,
            (Self::Values(filter), _) => filter.may_contain(hash_of(value)),
            (Self::Text(filter), Value::Bytes(text)) => has_text(filter, text, true, true),
            _ => true,
        };
        match (self, test) {
            (Self::MinMax(low, high), _) => {
                subject.may_pass(&ValueRange::sorted(Included(low.clone()), Included(high.clone())), test)
            }
            (Self::Set(values), _) => {
                values.iter().any(|value| subject.may_pass(&ValueRange::point(value.clone()), test))
            }
            _ if matches!(subject, Subject::Rising(..)) => true,
            (_, Test::Range(Included(low), Included(high))) if low == high => has(low),
            (_, Test::In(values)) => values.iter().any(has),
            (_, Test::Has(member)) => has(member),
            (Self::Text(filter), Test::Contains { bytes, whole_start, whole_end }) => {
                has_text(filter, bytes, *whole_start, *whole_end)
            }
            _ => true,
        }
    }
}

/// Clears the granules that the index rules out.
pub(super) fn prune(source: &Source, index: &CompiledIndex, predicate: &Predicate, wanted: &mut [bool]) -> Result<()> {
    let (part, SkipIndex { id, kind, .. }) = (&source.part, &index.definition);
    let Some(extents) = part.meta.indexes.get(id) else { return Ok(()) };
    if !index.formulas.iter().any(|formula| predicate.mentions(formula))
        || !index.formulas.iter().all(|formula| source.is_current(formula))
    {
        return Ok(());
    }
    for (block, extent) in extents.iter().enumerate() {
        let mut wanted = &mut wanted[part.meta.granules_of(block)];
        if !wanted.contains(&true) {
            continue;
        }
        let unreadable = || part.damage(ErrorCode::CORRUPTED_DATA, "a skip index cannot be read");
        let entries: Vec<Entry> = postcard::from_bytes(&part.read_extent(*id, extent)?).map_err(|_| unreadable())?;
        for (granules, summaries) in entries {
            let covered = wanted.split_off_mut(..granules).ok_or_else(unreadable)?;
            let may_pass = |subject: &Subject, test: &Test| {
                let mut members =
                    index.formulas.iter().zip(&summaries).filter(|(formula, _)| subject.is_about(formula));
                members.all(|(_, summary)| summary.may_pass(kind, subject, test))
            };
            if !predicate.may_hold(&may_pass) {
                covered.fill(false);
            }
        }
    }
    Ok(())
}
