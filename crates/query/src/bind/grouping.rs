//! Binds `GROUP BY`, with its grouping sets.

use std::collections::BTreeSet;

use pando_sql::{GroupBy, Select};
use pando_types::{DataType, Result, Value, fail};

use super::Binder;
use super::expr::default_of;
use super::scope::{CallOf, Definition, Pending, Scope, ScopeColumn};
use super::select::Late;
use crate::plan::{AggregateCall, Expr, Id, Node, Plan, Slot};

/// `CUBE` over more keys than this would copy each row thousands of times.
const MAX_CUBE_KEYS: usize = 12;

/// The distinct keys, and for each grouping set, which of them it has.
struct Grouping {
    keys: Vec<Expr>,
    sets: Vec<Vec<bool>>,
}

impl Binder {
    /// Plans the aggregation, if there is one, and rewrites what comes after it to read its columns.
    pub(super) fn group(&mut self, plan: Plan, select: &Select, late: &mut Late, scope: &mut Scope) -> Result<Plan> {
        let is_aggregate = |pending: &Pending| matches!(pending, Pending::Aggregate(_) | Pending::Grouping(_));
        if select.group_by.is_none() && !scope.pending.iter().any(|(_, pending)| is_aggregate(pending)) {
            return if select.with_totals {
                fail!(NOT_IMPLEMENTED, "WITH TOTALS needs an aggregation")
            } else {
                Ok(plan)
            };
        }
        let grouping = self.grouping(select.group_by.as_ref(), &late.outputs, scope)?;
        if grouping.keys.iter().any(|key| scope.reads_aggregate_or_window(key)) {
            fail!(ILLEGAL_AGGREGATION, "Aggregate and window functions cannot be used in GROUP BY");
        }
        let (mut calls, mut groupings) = (Vec::new(), Vec::new());
        for (slot, pending) in scope.pending.extract_if(.., |(_, pending)| is_aggregate(pending)) {
            match pending {
                Pending::Aggregate(call) => calls.push((slot, call)),
                Pending::Grouping(keys) => groupings.push((slot.id, keys)),
                _ => {}
            }
        }
        let twins = if select.with_totals { self.add_state_twins(&mut calls)? } else { Vec::new() };
        let plan = self.plan_pending(
            super::totals::without(plan),
            grouping.keys.iter().chain(calls.iter().flat_map(|(_, call)| &call.arguments)),
            scope,
        )?;
        let mut computed = Vec::new();
        let mut key_slots = self.slots_for(grouping.keys.iter().cloned(), &mut computed);
        let calls: Vec<_> =
            calls.into_iter().map(|(output, call)| self.planned_call(call, output, &mut computed)).collect();
        let (mut plan, mut set_number) = (plan.extend(computed), None);
        if grouping.sets.len() == 1 {
            plan = plan.then(aggregation(&key_slots, calls));
        } else {
            // Grouping by all the keys first leaves far fewer rows to copy for each set.
            let steps = calls.into_iter().map(|call| call.split(&self.ids)).collect::<Result<Vec<_>>>()?;
            let (first_steps, mut second_steps): (_, Vec<_>) = steps.into_iter().unzip();
            plan = plan.then(aggregation(&key_slots, first_steps));
            (plan, key_slots) = self.copy_for_each_set(plan, &key_slots, &grouping)?;
            if matches!(select.group_by, Some(GroupBy::Sets(_))) {
                plan = self.with_rows_for_empty_sets(plan, &mut key_slots, &mut second_steps, &grouping)?;
            }
            (plan, set_number) = (plan.then(aggregation(&key_slots, second_steps)), key_slots.last().map(Slot::expr));
        }
        // The row of totals blanks every column, and there `grouping` has all its bits set. So its column is inverted.
        let restored = |(id, keys): &(Id, Vec<Expr>)| {
            let inverted = Slot { id: *id, ty: DataType::UInt64 }.expr();
            let all = Expr::constant(DataType::UInt64, !u64::MAX.unbounded_shl(keys.len() as u32));
            Ok((*id, self.call("bitXor", vec![inverted, all])?))
        };
        let restored = groupings.iter().filter(|_| set_number.is_some()).map(restored).collect::<Result<_>>()?;
        let masks = groupings
            .into_iter()
            .map(|(id, keys)| Ok((id, self.grouping_mask(&keys, &grouping, set_number.as_ref())?)));
        let plan = plan.extend(masks.collect::<Result<_>>()?);

        let available: BTreeSet<Id> =
            plan.outputs().iter().chain(scope.pending.iter().map(|(slot, _)| slot)).map(|slot| slot.id).collect();
        let key_for = |expr: &Expr| {
            grouping
                .keys
                .iter()
                .position(|key| key == expr && key.as_constant().is_none())
                .map(|index| key_slots[index].expr())
        };
        for expr in late.exprs_mut().chain(scope.pending.iter_mut().flat_map(|(_, pending)| pending.exprs_mut())) {
            *expr = expr.rewrite(&mut |part| key_for(part)).substitute(&restored);
            if let Some(stray) = expr.columns().difference(&available).next() {
                let holds_it = |column: &&ScopeColumn| match &column.definition {
                    Definition::Bound(own) => own.columns().contains(stray),
                    Definition::Computed(..) => false,
                };
                let name = scope.columns.iter().find(holds_it).map_or("of arrayJoin", |column| &column.name);
                fail!(NOT_AN_AGGREGATE, "Column {name} is not under an aggregate function and not in GROUP BY");
            }
        }
        if select.with_totals {
            self.totals(plan, twins, &key_slots, set_number.is_some(), late, scope)
        } else {
            Ok(plan)
        }
    }

    pub(super) fn planned_call(&self, call: CallOf, output: Slot, computed: &mut Vec<(Id, Expr)>) -> AggregateCall {
        let arguments = self.slots_for(call.arguments, computed);
        AggregateCall {
            function: call.function,
            parameters: call.parameters,
            arguments,
            states: None,
            partial: false,
            output,
        }
    }

    fn grouping(&mut self, group_by: Option<&GroupBy>, outputs: &[Expr], scope: &mut Scope) -> Result<Grouping> {
        let sets = match group_by {
            None => vec![Vec::new()],
            Some(GroupBy::Keys(keys)) => match keys.as_slice() {
                [only] if only.alias.is_none() => vec![self.keys(only.tuple_members(), outputs, scope)?],
                _ => vec![self.keys(keys, outputs, scope)?],
            },
            Some(GroupBy::All) => {
                vec![outputs.iter().flat_map(|output| parts_without_aggregates(output, scope)).collect()]
            }
            Some(GroupBy::Sets(sets)) => {
                sets.iter().map(|set| self.keys(set, outputs, scope)).collect::<Result<_>>()?
            }
            Some(GroupBy::Rollup(keys)) => {
                let keys = self.keys(keys, outputs, scope)?;
                (0..=keys.len()).rev().map(|count| keys[..count].to_vec()).collect()
            }
            Some(GroupBy::Cube(keys)) => {
                // They are counted once they are bound, since a `*` stands for many.
                let keys = self.keys(keys, outputs, scope)?;
                if keys.len() > MAX_CUBE_KEYS {
                    fail!(LIMIT_EXCEEDED, "CUBE takes at most {MAX_CUBE_KEYS} keys");
                }
                let subset = |left_out: usize| {
                    keys.iter()
                        .rev()
                        .enumerate()
                        .filter(|(bit, _)| left_out >> bit & 1 == 0)
                        .map(|(_, key)| key.clone())
                        .collect()
                };
                (0..1 << keys.len()).map(subset).collect::<Vec<Vec<_>>>()
            }
        };
        let mut keys = Vec::new();
        for key in sets.iter().flatten() {
            keys.extend((!keys.contains(key)).then(|| key.clone()));
        }
        Ok(Grouping { sets: sets.iter().map(|set| keys.iter().map(|key| set.contains(key)).collect()).collect(), keys })
    }

    /// Gives each row once for each grouping set. The new keys are blank where the set lacks them, and end with its number.
    fn copy_for_each_set(&self, plan: Plan, keys: &[Slot], grouping: &Grouping) -> Result<(Plan, Vec<Slot>)> {
        let (plan, numbers) = self.with_columns(plan, [numbers_array(1..=grouping.sets.len() as u64)]);
        let number = self.ids.slot(DataType::UInt64);
        let blanked = |(index, key): (usize, &Slot)| {
            let is_kept = self.call(
                "arrayElement",
                vec![numbers_array(grouping.sets.iter().map(|set| set[index].into())), number.expr()],
            )?;
            self.call("if", vec![is_kept, key.expr(), default_of(&key.ty)])?.cast(&key.ty, self.zone)
        };
        let keys = keys.iter().enumerate().map(blanked).chain([Ok(number.expr())]).collect::<Result<Vec<_>>>()?;
        Ok(self.with_columns(plan.then(Node::Unnest { arrays: vec![(numbers[0].clone(), number)], left: false }), keys))
    }

    /// The set `()` gives a row even if there are none, so it gets one more with the states of no rows.
    fn with_rows_for_empty_sets(
        &self,
        plan: Plan,
        keys: &mut [Slot],
        merges: &mut [AggregateCall],
        grouping: &Grouping,
    ) -> Result<Plan> {
        let mut blank: Vec<_> = keys.iter().map(|key| default_of(&key.ty)).collect();
        for merge in merges.iter() {
            let function = merge.resolve()?;
            let state = Value::from_array(&function.accumulator().states(1)?, 0);
            blank.push(Expr::constant(function.state_type().clone(), state));
        }
        let number = keys.len() - 1;
        let mut columns: Vec<&mut Slot> =
            keys.iter_mut().chain(merges.iter_mut().flat_map(|merge| &mut merge.states)).collect();
        let mut inputs = vec![self.project(plan, columns.iter().map(|slot| slot.expr()))];
        for (_, set) in grouping.sets.iter().zip(1u64..).filter(|(set, _)| !set.contains(&true)) {
            blank[number] = Expr::constant(DataType::UInt64, set);
            inputs.push(self.project(self.one_row(Vec::new())?.plan, blank.clone()));
        }
        columns.iter_mut().for_each(|slot| slot.id = self.ids.next());
        Ok(Plan { node: Node::Union(columns.into_iter().map(|slot| slot.clone()).collect()), inputs })
    }

    /// `grouping(a, b)`: a bit for each key, set where the row's grouping set lacks it. With several sets, inverted.
    fn grouping_mask(&self, keys: &[Expr], grouping: &Grouping, set_number: Option<&Expr>) -> Result<Expr> {
        let Some(indexes) =
            keys.iter().map(|key| grouping.keys.iter().position(|own| own == key)).collect::<Option<Vec<_>>>()
        else {
            fail!(BAD_ARGUMENTS, "The arguments of grouping must be keys of GROUP BY");
        };
        let masks = grouping.sets.iter().map(|set| {
            indexes.iter().fold(0, |mask, &index| mask << 1 | u64::from(set[index] == set_number.is_some()))
        });
        self.call(
            "arrayElement",
            vec![numbers_array(masks), set_number.cloned().unwrap_or(Expr::constant(DataType::UInt8, 1u8))],
        )
    }
}

fn aggregation(keys: &[Slot], calls: Vec<AggregateCall>) -> Node {
    let mut keys = keys.to_vec();
    keys.sort_by_key(|slot| slot.id);
    keys.dedup();
    Node::Aggregate { keys, calls }
}

fn numbers_array(numbers: impl Iterator<Item = u64>) -> Expr {
    Expr::constant(DataType::array(DataType::UInt64), Value::Array(numbers.map(Value::UInt).collect()))
}

/// The keys of `GROUP BY ALL`.
fn parts_without_aggregates(expr: &Expr, scope: &Scope) -> Vec<Expr> {
    match scope.reads_aggregate_or_window(expr) {
        true => expr.children().flat_map(|child| parts_without_aggregates(child, scope)).collect(),
        false => expr.as_constant().is_none().then(|| expr.clone()).into_iter().collect(),
    }
}
