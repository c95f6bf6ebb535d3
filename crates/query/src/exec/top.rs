//! `ORDER BY … LIMIT`. Once a lane has enough rows, the worst of them rules out others in every lane, and in the scan.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use pando_functions::columns::{self, Number, all_bits};
use pando_functions::with_number;
use pando_storage::{Direction, Given, Morsel};
use pando_types::{Result, Value};
use parking_lot::Mutex;

use super::memory::Reservation;
use super::sort::Order;
use super::{BATCH_ROWS, BeforeLimit, Env, Lane, Wanted, execute_for, lanes, row_width};
use crate::Source;
use crate::batch::Batch;
use crate::plan::{Id, Node, Plan, Slot, SortKey};

/// A larger limit takes a whole sort, which can spill.
pub(super) const MAX_ROWS: usize = 1_000_000;

/// Rows are taken in pieces of about this many at first, so that there is soon a bar to hold the rest against.
const FIRST_PIECE_ROWS: usize = 1024;

/// With a limit this small and other columns this wide, the bar is found first, from the first key alone.
const FEW_ROWS: usize = 1000;
const WIDE_ROW_BYTES: usize = 64;

/// The first key of the worst row that is sure to be good enough so far.
pub(crate) struct Threshold {
    /// As the scan knows it.
    pub column: Slot,
    /// As a `GROUP BY` between the two knows it, which then raises the bar: the top-k sees no group until all are done.
    pub(super) group_key: Option<Id>,
    limit: usize,
    direction: Direction,
    bar: Mutex<Option<Bar>>,
}

/// Never NULL or NaN.
#[derive(Clone)]
pub(super) struct Bar {
    array: ArrayRef,
    value: Value,
    direction: Direction,
}

impl Threshold {
    pub(super) fn bar(&self) -> Option<Bar> {
        self.bar.lock().clone()
    }

    /// Takes the first keys of some rows, or of some groups, that the top-k will get.
    pub(super) fn offer(&self, keys: ArrayRef) {
        let rows = Batch { rows: keys.len(), columns: vec![keys] };
        if let Some(&last) = Order(vec![(0, self.direction)]).of(&rows, Given::Shuffled).get(self.limit - 1) {
            self.raise(rows.columns[0].slice(last as usize, 1));
        }
    }

    fn raise(&self, array: ArrayRef) {
        let value = Value::from_array(&array, 0);
        if value.is_null() || value.as_slice().is_some() || value.as_f64().is_some_and(f64::is_nan) {
            return;
        }
        let mut bar = self.bar.lock();
        if bar.as_ref().is_none_or(|bar| (value > bar.value) == self.direction.descending) {
            *bar = Some(Bar { array, value, direction: self.direction });
        }
    }

    pub(super) fn put_promising_first(&self, morsels: &mut [Morsel], column: &str) {
        if self.direction.descending {
            morsels.sort_by_cached_key(|morsel| morsel.bounds(column).map(|(_, high)| std::cmp::Reverse(high)));
        } else {
            morsels.sort_by_cached_key(|morsel| morsel.bounds(column).map(|(low, _)| low));
        }
    }
}

impl Bar {
    pub fn rules_out(&self, (low, high): &(Value, Value)) -> bool {
        let may_lead_with_nan = self.direction.nulls_first && self.array.data_type().is_floating();
        !may_lead_with_nan && if self.direction.descending { *high < self.value } else { *low > self.value }
    }

    /// The rows that are not worse. NaN always passes, and so does NULL if it comes first.
    pub fn passing(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let descending = self.direction.descending;
        let worse = match values.as_binary_view_opt() {
            Some(strings) => {
                let bar = arrow::array::Scalar::new(&self.array);
                let compare =
                    if descending { arrow::compute::kernels::cmp::lt } else { arrow::compute::kernels::cmp::gt };
                compare(strings, &bar)?.into_parts().0
            }
            None if values.data_type().is_primitive() => with_number!(values.data_type(), T => {
                let (values, bar) = (T::slice(values), T::slice(&self.array)[0]);
                if descending { columns::test(values, |value| value < bar) } else { columns::test(values, |value| value > bar) }
            }),
            None => all_bits(false, values.len()),
        };
        Ok(match values.nulls() {
            Some(nulls) if self.direction.nulls_first => !&(&worse & nulls.inner()),
            Some(nulls) => &!&worse & nulls.inner(),
            None => !&worse,
        })
    }
}

struct Best {
    order: Order,
    limit: usize,
    threshold: Arc<Threshold>,
    held: Vec<Batch>,
    rows: usize,
    reservation: Reservation,
}

impl Best {
    fn add(&mut self, batch: Batch) -> Result<()> {
        let (mut start, mut size) = (0, FIRST_PIECE_ROWS);
        while start < batch.rows {
            let bar = self.threshold.bar();
            let piece = batch.slice(start, size.min(batch.rows - start));
            (start, size) = (start + piece.rows, size * 8);
            let piece = match bar {
                Some(bar) => piece.filter(&bar.passing(&piece.columns[self.order.0[0].0])?)?,
                None => piece,
            };
            if piece.rows > 0 {
                self.rows += piece.rows;
                self.reservation.resize(self.reservation.size() + piece.bytes())?;
                self.held.push(piece.compacted()?);
            }
            if self.rows >= 2 * self.limit {
                self.trim()?;
            }
        }
        Ok(())
    }

    fn trim(&mut self) -> Result<()> {
        let rows = Batch::concat(&self.held)?;
        let mut sorted = self.order.of(&rows, Given::Shuffled);
        sorted.truncate(self.limit);
        let best = rows.take(sorted)?.compacted()?;
        if best.rows == self.limit {
            self.threshold.raise(best.columns[self.order.0[0].0].slice(best.rows - 1, 1));
        }
        self.reservation.resize(best.bytes())?;
        (self.rows, self.held) = (best.rows, vec![best]);
        Ok(())
    }
}

pub(super) async fn run(mut input: Plan, keys: Vec<SortKey>, limit: usize, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let (order, limit, first) = (Order::new(&keys, &input.outputs()), limit.max(1), &keys[0].column);
    let (group_key, origin) = match group_key_of(&input, first.id) {
        Some((key, rows)) => (Some(key), rows.origin_of(key, false)),
        None => (None, input.origin_of(first.id, false)),
    };
    let (column, direction) = (Slot { id: origin.unwrap_or(first.id), ..first.clone() }, order.0[0].1);
    let threshold = Arc::new(Threshold { column, group_key, limit, direction, bar: Mutex::default() });
    if origin.is_some() {
        input.watch(threshold.clone());
        if group_key.is_none() && limit <= FEW_ROWS && row_width(&input.outputs()) >= WIDE_ROW_BYTES && repeats(&input)
        {
            let keys = execute_for(input.clone(), Wanted::all([first.clone()], false), env).await?;
            best_of(keys, Order(vec![(0, direction)]), &threshold, env).await?;
        }
    }
    let best = best_of(BeforeLimit::execute(input, env).await?, order, &threshold, env).await?;
    Ok(vec![lanes::from_iter(best.into_iter().flat_map(|best| best.chunks(BATCH_ROWS)).map(Ok))])
}

async fn best_of(inputs: Vec<Lane>, order: Order, threshold: &Arc<Threshold>, env: &Env) -> Result<Vec<Batch>> {
    let start = || {
        let (reservation, limit) = (env.memory.reserve("ORDER BY with LIMIT"), threshold.limit);
        Ok(Best { order: order.clone(), limit, threshold: threshold.clone(), held: Vec::new(), rows: 0, reservation })
    };
    let mut each = lanes::drain(inputs, start, Best::add, env).await?;
    let mut all = each.remove(0);
    all.held.extend(each.into_iter().flat_map(|best| best.held));
    if !all.held.is_empty() {
        all.trim()?;
    }
    Ok(all.held)
}

/// The key of `GROUP BY` that a column is, if every group gets here, and the rows that are grouped.
fn group_key_of(plan: &Plan, id: Id) -> Option<(Id, &Plan)> {
    match &plan.node {
        Node::Project(exprs) => group_key_of(&plan.inputs[0], exprs.iter().find(|(own, _)| *own == id)?.1.as_column()?),
        Node::Aggregate { keys, .. } => keys.iter().any(|key| key.id == id).then(|| (id, &plan.inputs[0])),
        _ => None,
    }
}

/// Whether reading a table through `plan` twice gives the same rows, and is cheap. A named table is pinned once.
fn repeats(plan: &Plan) -> bool {
    match &plan.node {
        Node::Scan(scan) => scan.name.is_some() && !scan.is_final && matches!(scan.source, Some(Source::Parts(_))),
        Node::Filter(conditions) if row_width(&super::read_by(plan, conditions)) >= WIDE_ROW_BYTES / 2 => false,
        node => !node.exprs().iter().any(|expr| expr.is_volatile()) && repeats(&plan.inputs[0]),
    }
}
