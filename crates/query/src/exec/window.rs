//! Window functions. Partitions are dealt into buckets, and each bucket is sorted and computed alone.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use pando_functions::columns::{Number, all_bits, take};
use pando_storage::{Direction, Given};
use pando_types::kernels::{concat, set_positions};
use pando_types::{Result, Value, fail};

use super::buckets::{BUCKETS, Buckets, Filled};
use super::frames::{self, Bounds, Layout, Span};
use super::sort::Order;
use super::{BATCH_ROWS, Env, Lane, execute, lanes, positions};
use crate::batch::Batch;
use crate::plan::{AggregateCall, Frame, Plan, Slot, Window};

struct Windower {
    window: Window,
    columns: Vec<Slot>,
    /// By the partition's keys and then the window's.
    order: Order,
}

pub(super) async fn run(input: Plan, window: Window, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let columns = input.outputs();
    let partition_keys = positions(&columns, &window.partition_by);
    let order =
        partition_keys.iter().map(|&key| (key, Direction::default())).chain(Order::new(&window.order_by, &columns).0);
    let (order, memory) = (Order(order.collect()), env.memory.clone());
    let (windower, mut inputs) = (Windower { window, columns, order }, execute(input, env).await?);

    // A small input stays together, so that it comes out sorted, as it does from ClickHouse.
    let mut is_small = false;
    if let [only] = inputs.as_mut_slice() {
        let mut rows = 0;
        let taken;
        (taken, is_small) = lanes::take_while(only, |batch| (rows += batch.rows, rows < BATCH_ROWS).1).await?;
        inputs = vec![lanes::resume(taken, inputs.remove(0))];
    }
    let is_one_bucket = is_small || partition_keys.is_empty();
    let buckets = Arc::new(Buckets::new(partition_keys, 3, env));
    let add: fn(&mut Arc<Buckets>, Batch) -> _ =
        if is_one_bucket { |buckets, batch| buckets.put(0, batch) } else { |buckets, batch| buckets.add(&batch) };
    lanes::drain(inputs, || Ok(buckets.clone()), add, env).await?;
    let buckets = buckets.finish()?;
    let jobs =
        if is_one_bucket { std::iter::once(0..BUCKETS).collect() } else { Filled::jobs(&[&buckets], env.threads) };
    Ok(lanes::share(jobs.len(), env.threads, move |job| {
        let (mut reservation, mut batches) = (memory.reserve("a window's partitions"), Vec::new());
        for batch in buckets.read(jobs[job].clone()) {
            let batch = batch?;
            reservation.resize(reservation.size() + windower.order.bytes_for(&batch))?;
            batches.push(batch);
        }
        let rows = (!batches.is_empty()).then(|| Batch::concat(&batches)).transpose()?;
        drop(batches);
        let computed = rows.map_or(Ok(Batch::default()), |rows| windower.compute(rows))?;
        Ok(computed.chunks(BATCH_ROWS).map(Ok))
    }))
}

impl Windower {
    fn compute(&self, rows: Batch) -> Result<Batch> {
        let rows = rows.take(self.order.of(&rows, Given::Shuffled))?;
        let key = |&(position, _): &(usize, _)| pando_functions::comparable(&rows.columns[position], false);
        let keys: Vec<ArrayRef> = self.order.0.iter().map(key).collect::<Result<_>>()?;
        let (partition_keys, order_keys) = keys.split_at(self.window.partition_by.len());
        let partition_ends = partition_keys.iter().try_fold(all_bits(false, rows.rows - 1), with_changes)?;
        let peer_ends = order_keys.iter().try_fold(partition_ends.clone(), with_changes)?;
        let measured = keys.last().zip(self.order.0.last()).map(|(key, &(_, direction))| (key.clone(), direction));
        let layout = Layout { partitions: bounds(&partition_ends), peers: bounds(&peer_ends), measured };
        let call = |(call, frame): &(AggregateCall, Frame)| {
            self.call(call, *frame, &rows.pick(&positions(&self.columns, &call.arguments)), &layout)
        };
        let columns = self.window.calls.iter().map(call).collect::<Result<Vec<_>>>()?;
        Ok(rows.beside(columns))
    }

    fn call(&self, call: &AggregateCall, frame: Frame, arguments: &Batch, layout: &Layout) -> Result<ArrayRef> {
        Ok(match call.function.as_str() {
            "rownumber" => u64::array(layout.each_row(|row| (row.index - row.partition.start + 1) as u64)),
            "rank" => u64::array(layout.each_row(|row| (row.peers.start - row.partition.start + 1) as u64)),
            "denserank" => u64::array(layout.each_row(|row| row.earlier_peer_groups as u64 + 1)),
            "percentrank" => f64::array(layout.each_row(|row| {
                (row.peers.start - row.partition.start) as f64 / (row.partition.len() - 1).max(1) as f64
            })),
            "ntile" => {
                let tiles = Value::from_array(&arguments.columns[0], 0).as_u64().unwrap_or(1) as usize;
                u64::array(
                    layout.each_row(|row| {
                        tile_of(row.index - row.partition.start, row.partition.len(), tiles) as u64 + 1
                    }),
                )
            }
            "latestMarked" => {
                let (marks, mut latest) = (u8::slice(&arguments.columns[1]), None);
                let source = layout.each_row(|row| {
                    latest = Some(row.index).filter(|&own| marks[own] == 1).or(latest);
                    latest.filter(|marked| row.partition.contains(marked)).unwrap_or(row.index) as u32
                });
                take(&arguments.columns[0], source)?
            }
            "lag" | "lead" | "nthvalue" => look_up(&call.function, arguments, &layout.frames(frame))?,
            _ => frames::aggregate(&call.resolve()?, arguments, frame, layout)?,
        })
    }
}

/// Also marks each row whose key differs from that of the next.
fn with_changes(marks: BooleanBuffer, key: &ArrayRef) -> Result<BooleanBuffer> {
    let (own, next) = (key.slice(0, marks.len()), key.slice(1, marks.len()));
    if !key.data_type().is_nested() {
        return Ok(&marks | arrow::compute::kernels::cmp::distinct(&own, &next)?.values());
    }
    let order = arrow::array::make_comparator(&own, &next, Default::default())?;
    Ok(&marks | &BooleanBuffer::collect_bool(marks.len(), |row| order(row, row).is_ne()))
}

/// `ends` marks the last row of each run but the last.
fn bounds(ends: &BooleanBuffer) -> Bounds {
    let mut starts = BooleanBufferBuilder::new(ends.len() + 2);
    starts.append(true);
    starts.append_buffer(ends);
    starts.append(true);
    set_positions(&starts.finish())
}

/// The first tiles take one row more than the others.
fn tile_of(row: usize, rows: usize, tiles: usize) -> usize {
    let (size, larger) = (rows / tiles, rows % tiles);
    if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

/// `arguments` are the value, an offset and the default for rows whose frame has no such row.
fn look_up(function: &str, arguments: &Batch, frames: &[Span]) -> Result<ArrayRef> {
    let offsets = i64::slice(&arguments.columns[1]);
    if offsets.iter().any(|&offset| offset < i64::from(function == "nthvalue")) {
        fail!(BAD_ARGUMENTS, "The offset of lag or lead cannot be negative, and that of nth_value must be positive");
    }
    let (is_nth, step) = (function == "nthvalue", if function == "lag" { -1 } else { 1 });
    let source = |((frame, &offset), row): ((&Span, &i64), u32)| {
        let from = if is_nth { i64::from(frame.start) - 1 } else { row.into() };
        let target = from.saturating_add(step * offset);
        let is_within = (i64::from(frame.start) <= target) & (target < frame.end.into());
        select_unpredictable(is_within, target as u32, frames.len() as u32 + row)
    };
    let sources = frames.iter().zip(offsets).zip(0..).map(source).collect();
    take(&concat(&[&arguments.columns[0], &arguments.columns[2]])?, sources)
}
