//! Counts distinct values by grouping twice.
//!
//! A set per group can neither be split between threads nor spilled. `GROUP BY k, x` followed by a count by `k` can.

use pando_types::{DataType, Result};

use crate::plan::{AggregateCall, Ids, Node, Plan, Slot};

/// Functions whose state is small and doesn't depend on the order of rows, so that they can take both steps too.
const CHEAP_TO_SPLIT: [&str; 5] = ["count", "sum", "min", "max", "avg"];

fn counts_distinct(call: &AggregateCall) -> bool {
    ["uniqExact", "countDistinct"].iter().any(|name| call.function.eq_ignore_ascii_case(name))
        && call.states.is_none()
        && !call.partial
}

pub(super) fn count_by_grouping(mut plan: Plan, ids: &Ids) -> Result<Plan> {
    let Node::Aggregate { keys, calls } = &plan.node else { return Ok(plan) };
    let Some(counted) = calls.iter().find(|call| counts_distinct(call)).map(|call| &call.arguments) else {
        return Ok(plan);
    };
    // 0 and -0 make one group, but count as two values.
    if counted.iter().any(|slot| slot.ty.holds(&DataType::is_float)) {
        return Ok(plan);
    }
    let can_follow = |call: &AggregateCall| match counts_distinct(call) {
        true => call.arguments == *counted,
        false => {
            call.states.is_none() && CHEAP_TO_SPLIT.contains(&call.function.to_ascii_lowercase().trim_end_matches("if"))
        }
    };
    if !calls.iter().all(can_follow) || counted.len() > 1 && counted.iter().any(|slot| slot.ty.is_nullable()) {
        return Ok(plan);
    }
    let (mut first_steps, mut second_steps) = (Vec::new(), Vec::new());
    for call in calls.iter().cloned() {
        if counts_distinct(&call) {
            // `count(x)` passes over NULL, as `uniqExact` does.
            let arguments = call.arguments.iter().filter(|slot| slot.ty.is_nullable()).cloned().collect();
            second_steps.push(AggregateCall { function: "count".into(), arguments, ..call });
        } else {
            let (first, second) = call.split(ids)?;
            first_steps.push(first);
            second_steps.push(second);
        }
    }
    let mut finer: Vec<Slot> = [&keys[..], counted].concat();
    finer.sort_by_key(|slot| slot.id);
    finer.dedup();
    let second = Node::Aggregate { keys: keys.clone(), calls: second_steps };
    plan.node = Node::Aggregate { keys: finer, calls: first_steps };
    Ok(plan.then(second))
}
