//! Rewrites a plan to do less work for the same rows.

mod columns;
mod distinct;
mod filters;

pub(crate) use filters::push_filters;
use pando_types::{Result, TimeZone};

use crate::plan::{Ids, Plan, Set};

/// What rewriting needs in order to make new columns and expressions.
#[derive(Clone, Copy)]
pub(crate) struct Rewriter<'a> {
    pub ids: &'a Ids,
    pub zone: TimeZone,
}

impl Rewriter<'_> {
    /// The result has the same columns, in the same order.
    pub fn optimize(self, plan: Plan) -> Result<Plan> {
        self.finish(self.lower(plan)?)
    }

    /// For a plan that was optimised once, and whose tables have been looked up again since.
    pub fn tidy(self, plan: Plan) -> Result<Plan> {
        self.lower(plan)?.transform(&mut |mut plan| {
            for set in plan.node.sets() {
                plan.node.replace_set(Set { plan: self.lower(set.plan.clone())?, ..*set });
            }
            Ok(plan)
        })
    }

    fn lower(self, plan: Plan) -> Result<Plan> {
        let outputs = plan.outputs();
        let plan = push_filters(plan, Vec::new(), self)?;
        Ok(columns::prune(plan, outputs.iter().map(|slot| slot.id).collect()).select(&outputs))
    }

    fn finish(self, mut plan: Plan) -> Result<Plan> {
        plan.inputs = plan.inputs.into_iter().map(|input| self.finish(input)).collect::<Result<_>>()?;
        for set in plan.node.sets().into_iter() {
            plan.node.replace_set(Set { plan: self.optimize(set.plan.clone())?, ..*set });
        }
        distinct::count_by_grouping(plan, self.ids)
    }
}
