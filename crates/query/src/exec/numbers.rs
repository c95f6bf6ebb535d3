//! `numbers` and `system.numbers`.

use std::ops::Bound;

use pando_functions::columns::Number;
use pando_storage::{Predicate, Subject, Test};
use pando_types::Value;

use super::{BATCH_ROWS, Env, Lane, Sets, Translator, lanes};
use crate::batch::Batch;
use crate::plan::{Expr, Node};

const EVERYTHING: (u64, u64) = (0, u64::MAX);

/// In one lane, since users count on their order.
pub(super) fn lane(start: u64, count: Option<u64>, step: u64, env: &Env) -> Lane {
    let progress = env.context.progress.clone();
    progress.expect_rows(count.unwrap_or(0));
    // Small batches first, so that a LIMIT doesn't pay for a large one.
    let mut done = 0;
    lanes::from_iter(std::iter::from_fn(move || {
        let rows = (count.unwrap_or(u64::MAX) - done).min(done.clamp(1024, BATCH_ROWS as u64 / 4));
        let numbers = (done..done + rows).map(|index| start.wrapping_add(index.wrapping_mul(step))).collect();
        done += rows;
        progress.add_read(rows, 8 * rows);
        (rows > 0).then(|| Ok(Batch { columns: vec![u64::array(numbers)], rows: rows as usize }))
    }))
}

/// Leaves out the numbers at either end that cannot pass a filter, which is how an endless series gets an end.
pub(super) fn narrow(node: &mut Node, conditions: &[Expr], sets: &Sets, env: &Env) {
    let Node::Numbers { column, start, count, step } = node else { return };
    let translator =
        Translator { columns: &[(String::new(), column.clone())], schema: None, sets, zone: env.context.zone };
    let (low, high) = bounds(&translator.all_of(conditions));
    let length = count.unwrap_or(u64::MAX);
    let wraps = length.saturating_sub(1).checked_mul(*step).and_then(|span| span.checked_add(*start)).is_none();
    if !wraps && (low, high) != EVERYTHING {
        let skipped = low.saturating_sub(*start).div_ceil(*step);
        let end = high.checked_sub(*start).map_or(0, |span| (span / *step).saturating_add(1)).min(length);
        *count = Some(end.saturating_sub(skipped));
        *start += skipped.min(length.saturating_sub(1)) * *step;
    }
}

/// No number that passes lies outside these.
fn bounds(predicate: &Predicate) -> (u64, u64) {
    let number = |bound: Bound<&Value>| match bound {
        Bound::Included(value) | Bound::Excluded(value) => Some(value.as_i128()?.clamp(0, u64::MAX.into()) as u64),
        Bound::Unbounded => None,
    };
    let (low, high) = match predicate {
        Predicate::And(all) => return all.iter().map(bounds).fold(EVERYTHING, |a, b| (a.0.max(b.0), a.1.min(b.1))),
        Predicate::Or(any) => return any.iter().map(bounds).fold((u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1))),
        Predicate::Test(Subject::Column(_), Test::Range(low, high)) => (low.as_ref(), high.as_ref()),
        Predicate::Test(Subject::Column(_), Test::In(values))
            if let (Some(low), Some(high)) = (values.first(), values.last()) =>
        {
            (Bound::Included(low), Bound::Included(high))
        }
        Predicate::Test(..) => return EVERYTHING,
    };
    (number(low).unwrap_or(0), number(high).unwrap_or(u64::MAX))
}
