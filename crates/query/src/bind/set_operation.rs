//! Binds `UNION`, `INTERSECT` and `EXCEPT`.

use pando_sql::{Quantifier, Query, SetOperator};
use pando_types::{DataType, Result, fail};

use super::scope::CallOf;
use super::window::WHOLE_PARTITION;
use super::{Binder, Bound};
use crate::plan::{Join, JoinKind, Node, Plan, Slot, Window};

impl Binder {
    pub(super) fn set_operation(
        &mut self,
        operator: SetOperator,
        quantifier: Option<Quantifier>,
        operands: &[Query],
    ) -> Result<Bound> {
        if operator == SetOperator::Union && quantifier.is_none() {
            fail!(SYNTAX_ERROR, "UNION needs ALL or DISTINCT");
        }
        let Bound { plan, names } = self.query(&operands[0])?;
        self.with.extend(operands[0].first_select().with.iter().cloned());
        let mut plans = vec![plan];
        for operand in &operands[1..] {
            plans.push(self.query(operand)?.plan);
        }
        let outputs: Vec<_> = plans.iter().map(Plan::outputs).collect();
        if outputs.iter().any(|columns| columns.len() != names.len()) {
            fail!(
                UNION_ALL_RESULT_STRUCTURES_MISMATCH,
                "The queries of a set operation have different numbers of columns"
            );
        }
        let common = |index: usize| pando_functions::supertype(outputs.iter().map(|columns| &columns[index].ty));
        let types = (0..names.len()).map(common).collect::<Result<Vec<_>>>()?;
        let convert = |(plan, columns): (Plan, &Vec<Slot>)| {
            let exprs = columns.iter().zip(&types).map(|(slot, ty)| slot.expr().cast(ty, self.zone));
            Ok(self.project(plan, exprs.collect::<Result<Vec<_>>>()?))
        };
        let mut plans = plans.into_iter().zip(&outputs).map(convert).collect::<Result<Vec<_>>>()?;
        let plan = match operator {
            SetOperator::Union => {
                Plan { node: Node::Union(types.into_iter().map(|ty| self.ids.slot(ty)).collect()), inputs: plans }
            }
            _ => {
                let (first, kind) =
                    (plans.remove(0), if operator == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti });
                plans.into_iter().try_fold(first, |left, right| {
                    self.rows_found_in(left, right, kind, quantifier != Some(Quantifier::Distinct))
                })?
            }
        };
        let keys = plan.outputs();
        Ok(Bound {
            names,
            plan: if quantifier == Some(Quantifier::Distinct) {
                plan.then(Node::Aggregate { keys, calls: Vec::new() })
            } else {
                plan
            },
        })
    }

    /// If `one_for_one`, each copy of a row on the right answers for one copy on the left.
    fn rows_found_in(&self, left: Plan, right: Plan, kind: JoinKind, one_for_one: bool) -> Result<Plan> {
        // Inside a tuple, NULL equals NULL, as these operations want.
        let keyed = |mut plan: Plan| -> Result<(Plan, Slot)> {
            if one_for_one {
                let call = CallOf { function: "rownumber".into(), parameters: Vec::new(), arguments: Vec::new() };
                let calls =
                    vec![(self.planned_call(call, self.ids.slot(DataType::UInt64), &mut Vec::new()), WHOLE_PARTITION)];
                let window = Window { partition_by: plan.outputs(), order_by: Vec::new(), calls };
                plan = plan.then(Node::Window(window));
            }
            let row = self.call("tuple", plan.outputs().iter().map(Slot::expr).collect())?;
            let key = self.ids.slot(row.ty.clone());
            Ok((plan.extend(vec![(key.id, row)]), key))
        };
        let columns = left.outputs();
        let ((left, left_key), (right, right_key)) = (keyed(left)?, keyed(right)?);
        let join = Join { kind, keys: vec![(left_key, right_key)], residual: Vec::new(), global: true };
        Ok(Plan { node: Node::Join(join), inputs: vec![left, right] }.select(&columns))
    }
}
