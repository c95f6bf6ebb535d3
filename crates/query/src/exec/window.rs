//! Window functions. Partitions are dealt into buckets, and each bucket is sorted and computed alone.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_functions::columns::Number;
use pando_storage::{Direction, Given};
use pando_types::{Result, Value, fail};

use super::buckets::{BUCKETS, Buckets, Filled};
use super::frames::{self, Layout};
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
        let computed =
            if batches.is_empty() { Batch::default() } else { windower.compute(Batch::concat(&batches)?)? };
        Ok(computed.chunks(BATCH_ROWS).map(Ok))
    }))
}

impl Windower {
    fn compute(&self, rows: Batch) -> Result<Batch> {
        let rows = rows.take(self.order.of(&rows, Given::Shuffled))?;
        let key = |&(position, _): &(usize, _)| pando_functions::comparable(&rows.columns[position], false);
        let keys: Vec<ArrayRef> = self.order.0.iter().map(key).collect::<Result<_>>()?;
        let runs = |keys: &[ArrayRef]| -> Result<Vec<Range<usize>>> {
            Ok(if keys.is_empty() {
                std::iter::once(0..rows.rows).collect()
            } else {
                arrow::compute::partition(keys)?.ranges()
            })
        };
        let measured = keys.last().zip(self.order.0.last()).map(|(key, &(_, direction))| (key.clone(), direction));
        let layout =
            Layout { partitions: runs(&keys[..self.window.partition_by.len()])?, peers: runs(&keys)?, measured };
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
                pando_functions::columns::take(&arguments.columns[0], source)?
            }
            "lag" | "lead" | "nthvalue" => look_up(&call.function, arguments, &layout.frames(frame))?,
            _ => frames::aggregate(&call.resolve()?, arguments, frame, layout)?,
        })
    }
}

/// The first tiles take one row more than the others.
fn tile_of(row: usize, rows: usize, tiles: usize) -> usize {
    let (size, larger) = (rows / tiles, rows % tiles);
    if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

/// `arguments` are the value, an offset and the default for rows whose frame has no such row.
fn look_up(function: &str, arguments: &Batch, frames: &[Range<usize>]) -> Result<ArrayRef> {
    let offsets = i64::slice(&arguments.columns[1]);
    if offsets.iter().any(|&offset| offset < i64::from(function == "nthvalue")) {
        fail!(BAD_ARGUMENTS, "The offset of lag or lead cannot be negative, and that of nth_value must be positive");
    }
    let source = |(row, (frame, &offset)): (usize, (&Range<usize>, &i64))| {
        let target = match function {
            "lag" => row.checked_sub(offset as usize),
            "lead" => row.checked_add(offset as usize),
            _ => frame.start.checked_add(offset as usize - 1),
        };
        target.filter(|target| frame.contains(target)).map_or((1, row), |target| (0, target))
    };
    let sources: Vec<_> = frames.iter().zip(offsets).enumerate().map(source).collect();
    Ok(arrow::compute::interleave(&[&arguments.columns[0], &arguments.columns[2]], &sources)?)
}
