//! Spares a scan the expanding of strings of which a query wants only the length.

use pando_types::{DataType, Result};

use super::{Env, Wanted};
use crate::Source;
use crate::plan::{Expr, Id, Node, Plan, Slot};

/// Whether `plan` is a scan of parts, or only filters one.
pub(super) fn are_stored(plan: &Plan) -> bool {
    match (&plan.node, plan.inputs.first().map(|input| &input.node)) {
        (Node::Scan(scan), _) | (Node::Filter(_), Some(Node::Scan(scan))) => {
            matches!(scan.source, Some(Source::Parts(_)))
        }
        _ => false,
    }
}

/// The plain string column whose length alone decides `expr`, and how that is compared with 0 if it is not the result.
fn measured(expr: &Expr) -> Option<(Id, Option<&'static str>)> {
    let is_empty = |operand: &Expr| operand.as_constant().and_then(|value| value.as_bytes()) == Some(b"");
    let (column, comparison) = match expr.as_call()? {
        ("length", [column]) => (column, None),
        ("empty", [column]) => (column, Some("equals")),
        ("notEmpty", [column]) => (column, Some("notEquals")),
        ("equals", [column, other]) if is_empty(other) => (column, Some("equals")),
        ("notEquals", [column, other]) if is_empty(other) => (column, Some("notEquals")),
        _ => return None,
    };
    Some((column.as_column().filter(|_| column.ty == DataType::String)?, comparison))
}

/// Makes `exprs` read the lengths of the scan's strings where that is enough, unless they or `expanded_anyway` need
/// the string itself. Gives the columns that now stand for lengths.
pub(super) fn instead_of_strings(exprs: &mut [Expr], expanded_anyway: &[Id], env: &Env) -> Result<Vec<Wanted>> {
    let blank = |part: &Expr| measured(part).map(|_| Expr::string(""));
    let needed: Vec<Id> = exprs.iter().flat_map(|expr| expr.rewrite(&mut |part| blank(part)).columns()).collect();
    let (mut lengths, mut failure) = (Vec::<Wanted>::new(), Ok(()));
    for expr in exprs {
        // A lambda's parameter is no column of the scan.
        let stored = expr.columns();
        *expr = expr.rewrite(&mut |part| {
            let is_spared = |id: &Id| stored.contains(id) && !needed.contains(id) && !expanded_anyway.contains(id);
            let (id, comparison) = measured(part).filter(|(id, _)| is_spared(id))?;
            if lengths.iter().all(|known| known.length_of != Some(id)) {
                lengths.push(Wanted { slot: env.ids.slot(DataType::UInt64), coded: true, length_of: Some(id) });
            }
            let length =
                lengths.iter().find(|known| known.length_of == Some(id)).map(|known| Slot::expr(&known.slot))?;
            let Some(comparison) = comparison else { return Some(length) };
            let compared =
                Expr::call(comparison, vec![length, Expr::constant(DataType::UInt64, 0u8)], env.context.zone);
            compared.map_err(|error| failure = Err(error)).ok()
        });
    }
    failure.map(|()| lengths)
}
