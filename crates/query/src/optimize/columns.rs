//! Drops the columns and calls that nothing reads.

use std::collections::BTreeSet;

use crate::plan::{Id, Node, Plan, Slot};

/// The result gives at least the columns in `needed`, and few others.
pub(super) fn prune(Plan { mut node, inputs }: Plan, needed: BTreeSet<Id>) -> Plan {
    let is_needed = |slot: &Slot| needed.contains(&slot.id);
    let mut reads: Vec<&Slot> = Vec::new();
    match &mut node {
        Node::Scan(scan) => scan.columns.retain(|(_, slot)| is_needed(slot)),
        Node::Values { columns, batch } => {
            (*columns, batch.columns) =
                columns.drain(..).zip(batch.columns.drain(..)).filter(|(slot, _)| is_needed(slot)).unzip();
        }
        Node::Project(exprs) => exprs.retain(|(id, _)| needed.contains(id)),
        Node::Aggregate { keys, calls } => {
            calls.retain(|call| is_needed(&call.output));
            reads.extend(keys.iter().chain(calls.iter().flat_map(|call| call.inputs())));
        }
        Node::Totals { calls, .. } => reads.extend(calls.iter().flat_map(|call| call.inputs())),
        Node::Join(join) => reads.extend(join.keys.iter().flat_map(|(left, right)| [left, right])),
        Node::Sort { keys, .. } => reads.extend(keys.iter().map(|key| &key.column)),
        Node::Limit { by, .. } | Node::LimitWithTies { keys: by, .. } => reads.extend(&*by),
        Node::Fill(fill) => {
            let keys = fill.keys.iter().map(|key| &key.column);
            reads.extend(fill.groups.iter().chain(keys).chain(fill.interpolated.iter().map(|(column, _)| column)));
        }
        Node::Window(window) => {
            window.calls.retain(|(call, _)| is_needed(&call.output));
            let arguments = window.calls.iter().flat_map(|(call, _)| &call.arguments);
            reads.extend(
                window.partition_by.iter().chain(window.order_by.iter().map(|key| &key.column)).chain(arguments),
            );
        }
        Node::Unnest { arrays, .. } => reads.extend(arrays.iter().map(|(array, _)| array)),
        Node::Union(columns) => {
            let kept = |slots: Vec<Slot>| -> Vec<_> {
                slots.into_iter().zip(&*columns).filter(|(_, own)| is_needed(own)).map(|(slot, _)| slot).collect()
            };
            let narrow = |input: Plan| {
                let wanted = kept(input.outputs());
                prune(input, wanted.iter().map(|slot| slot.id).collect()).select(&wanted)
            };
            return Plan { inputs: inputs.into_iter().map(narrow).collect(), node: Node::Union(kept(columns.clone())) };
        }
        Node::Numbers { .. } | Node::Filter(_) | Node::Gather(_) | Node::Received(_) => {}
    }
    let mut below: BTreeSet<Id> = reads.into_iter().map(|slot| slot.id).collect();
    below.extend(node.exprs().into_iter().flat_map(|expr| expr.columns()));
    if !matches!(node, Node::Project(_) | Node::Aggregate { .. }) {
        below.extend(&needed);
    }
    // Dropping a column right after its last use spares the operator above from carrying it.
    let wanted_of = |input: Plan| {
        let input = prune(input, below.clone());
        let wanted: Vec<_> = input.outputs().into_iter().filter(|slot| below.contains(&slot.id)).collect();
        if matches!(node, Node::Project(_)) { input } else { input.select(&wanted) }
    };
    Plan { inputs: inputs.into_iter().map(wanted_of).collect(), node }
}
