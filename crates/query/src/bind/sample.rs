//! Binds `SAMPLE`, as a filter on the sampling key.

use pando_sql::Sample;
use pando_types::{DataType, Result, error, fail, text};

use super::Binder;
use super::scope::Scope;
use super::table::Relation;
use crate::Source;
use crate::plan::{Expr, Node, Scan};

/// The shares of `SAMPLE` are counted in parts of this, which the usual denominators divide.
const WHOLE: u128 = 720_720 * 1_000_000_000_000;

fn share(written: &pando_sql::Expr) -> Result<u128> {
    let billionths =
        |number: &pando_sql::Expr| text::parse_decimal(number.to_string().as_bytes(), 18, 9).ok()?.try_into().ok();
    let (above, below): (Option<u128>, _) = match written.as_call("divide") {
        Some([above, below]) => (billionths(above), billionths(below)),
        _ => (billionths(written), Some(1_000_000_000)),
    };
    let share = above.zip(below).and_then(|(above, below)| (above * WHOLE).checked_div(below));
    share.ok_or_else(|| error!(BAD_ARGUMENTS, "SAMPLE takes a number, or a ratio of two, and not {written}"))
}

impl Binder {
    /// Keeps the rows whose sampling key lies in a share of its type's range.
    pub(super) fn sample(&mut self, Relation { plan, columns }: Relation, sample: &Sample) -> Result<Relation> {
        let source = match &plan.node {
            Node::Scan(Scan { source: Some(Source::Distributed(on_shards)), .. }) => {
                Some(self.pinned_table(&on_shards.table)?.source)
            }
            Node::Scan(scan) => scan.source.clone(),
            _ => None,
        };
        let key = match source {
            Some(Source::Parts(parts)) => parts.schema().sampling_key.clone(),
            _ => None,
        };
        let Some(key) = key else { fail!(NOT_IMPLEMENTED, "SAMPLE needs a table that has SAMPLE BY") };
        let key = self.row_expr(&pando_sql::parse_expression(key)?, &mut Scope::of(columns.clone()))?;
        let (size, offset) = (share(&sample.size)?, sample.offset.as_ref().map_or(Ok(0), share)?);
        if !key.ty.is_unsigned() || size > WHOLE {
            fail!(NOT_IMPLEMENTED, "SAMPLE takes a share from 0 to 1, of a key that is an unsigned integer");
        }
        let (bits, mut conditions) = (8 * key.ty.width().unwrap_or(8), Vec::new());
        for (test, edge) in [("greaterOrEquals", offset), ("less", offset + size)] {
            if size > 0 && (edge < WHOLE || test != "less") {
                let edge = ((edge.min(WHOLE) << bits) / WHOLE).min(u64::MAX.into()) as u64;
                conditions.push(self.call(test, vec![key.clone(), Expr::constant(DataType::UInt64, edge)])?);
            }
        }
        Ok(Relation { plan: plan.filter(conditions), columns })
    }
}
