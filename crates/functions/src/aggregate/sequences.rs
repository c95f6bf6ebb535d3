//! Functions of which conditions a group's rows met, and when.

use arrow::array::ArrayRef;
use pando_types::{DataType, Result, Value, error, fail};

use super::fold::{Fold, folding};
use super::{Aggregate, AggregateCall, Declaration, Groups};
use crate::columns::Number;
use crate::kernel::MANY;

/// ClickHouse's limit.
const MAX_CONDITIONS: usize = 32;

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("retention", 0, |call| {
        let count = conditions(call, 0, 2)?;
        Ok(folding(DataType::array(DataType::UInt8), Retention(count)).never_null())
    }),
    ("windowFunnel", MANY, funnel),
];

/// The number of arguments from `first` on, which are conditions.
fn conditions(call: &AggregateCall, first: usize, fewest: usize) -> Result<usize> {
    let count = call.count(first + fewest..=first + MAX_CONDITIONS)? - first;
    if call.types().skip(first).all(|ty| matches!(ty, DataType::UInt8 | DataType::Bool)) {
        Ok(count)
    } else {
        Err(call.illegal())
    }
}

/// A bit for each condition that a row meets.
fn met(conditions: &[ArrayRef], rows: usize) -> Vec<u32> {
    let mut bits = vec![0; rows];
    for (place, condition) in conditions.iter().enumerate() {
        bits.iter_mut().zip(u8::slice(condition)).for_each(|(bits, &holds)| *bits |= u32::from(holds != 0) << place);
    }
    bits
}

struct Retention(usize);

impl Fold for Retention {
    type State = u32;

    fn update(&self, states: &mut [u32], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let met = met(arguments, groups.rows());
        groups.for_each(|row, group| states[group] |= met[row]);
        Ok(())
    }

    fn merge(&self, into: &mut u32, other: u32) {
        *into |= other;
    }

    fn result(&self, state: &u32) -> Result<Value> {
        Ok(Value::Array((0..self.0).map(|place| (state >> place & state & 1).into()).collect()))
    }
}

#[derive(Default)]
struct Funnel {
    window: u64,
    /// A step that happens again ends the chain.
    deduplicates: bool,
    /// Any other event between two steps ends the chain.
    in_order: bool,
    /// Each step must come strictly after the one before.
    increases: bool,
}

fn funnel(call: &AggregateCall) -> Result<Aggregate> {
    conditions(call, 1, 1)?;
    if !call.ty(0).is_unsigned() && !matches!(call.ty(0), DataType::Date | DataType::DateTime(_)) {
        return Err(call.illegal());
    }
    let window = call.parameters.first().and_then(Value::as_u64);
    let window =
        window.ok_or_else(|| error!(BAD_ARGUMENTS, "The first parameter of windowFunnel is the window's length"))?;
    let mut funnel = Funnel { window, ..Funnel::default() };
    for mode in &call.parameters[1..] {
        match mode.as_str().unwrap_or_default() {
            "strict_deduplication" => funnel.deduplicates = true,
            "strict_order" => funnel.in_order = true,
            "strict_increase" => funnel.increases = true,
            other => fail!(BAD_ARGUMENTS, "The mode '{other}' of windowFunnel is unknown or not supported"),
        }
    }
    Ok(folding(DataType::UInt8, funnel))
}

impl Fold for Funnel {
    /// Times and steps from 1, where 0 is an event that is no step.
    type State = Vec<(u64, u8)>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let met = met(&arguments[1..], groups.rows());
        let times = arrow::compute::cast(&arguments[0], &u64::ARROW)?;
        let times = u64::slice(&times);
        groups.for_each(|row, group| {
            let mut steps = met[row];
            if steps == 0 && self.in_order {
                states[group].push((times[row], 0));
            }
            while steps != 0 {
                states[group].push((times[row], steps.trailing_zeros() as u8 + 1));
                steps &= steps - 1;
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        into.extend(other);
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        let mut events = state.clone();
        events.sort_unstable();
        // For each step reached, when its chain began and when it got there.
        let mut reached: Vec<(u64, u64)> = Vec::new();
        for (time, step) in events.into_iter().map(|(time, step)| (time, usize::from(step))) {
            let began = match step {
                0 if reached.is_empty() => continue,
                0 => break,
                1 => time,
                _ if self.deduplicates && step <= reached.len() => break,
                _ => match reached.get(step - 2) {
                    Some(&(began, last)) if time - began <= self.window && (!self.increases || last < time) => began,
                    None if self.in_order && !reached.is_empty() => break,
                    _ => continue,
                },
            };
            reached.resize(reached.len().max(step), (0, 0));
            reached[step - 1] = (began, time);
        }
        Ok(Value::UInt(reached.len() as u64))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.capacity() * size_of::<(u64, u8)>()
    }
}
