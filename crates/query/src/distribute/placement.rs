//! Keeps each operator on the shards for as long as it can work on one shard's rows alone.

use std::time::SystemTime;

use arrow::array::{Array, ArrayRef};
use pando_cluster::Cluster;
use pando_functions::columns::Number;
use pando_functions::with_integer;
use pando_types::{Field, Result, Value, fail};

use crate::batch::Batch;
use crate::bind::Binder;
use crate::exec::{Env, Program, Sets, Translator, required_values};
use crate::plan::{AggregateCall, Expr, Node, Plan, Scan, Set, Shards};
use crate::settings::OPTIMIZE_SKIP_UNUSED_SHARDS;
use crate::{DistributedSource, Source, Table};

/// The shard of each value of a sharding key. A signed one is read as unsigned of its own width.
pub fn shards_of(keys: &ArrayRef, cluster: &Cluster) -> Result<Vec<usize>> {
    if !keys.data_type().is_integer() || keys.null_count() > 0 {
        fail!(TYPE_MISMATCH, "A sharding key must give an integer, and never NULL");
    }
    let shard_of = cluster.placement();
    #[allow(clippy::unnecessary_cast, reason = "one of the types is u64 already")]
    Ok(
        with_integer!(keys.data_type(), T => T::slice(keys).iter().map(|&key| shard_of(key as u64 & u64::MAX >> (64 - T::BITS))).collect()),
    )
}

/// A plan whose rows all end up on this node.
pub(crate) fn place(plan: Plan, env: &Env) -> Result<Plan> {
    if plan.any(&Node::is_distributed_scan) { placed(plan, env).map(gathered) } else { Ok(plan) }
}

fn gathered((plan, shards): (Plan, Option<Shards>)) -> Plan {
    if shards.is_some() { plan.then(Node::Gather(shards)) } else { plan }
}

/// Also says on which shards the rows are, unless they are here.
fn placed(Plan { mut node, inputs }: Plan, env: &Env) -> Result<(Plan, Option<Shards>)> {
    for set in node.sets().into_iter().filter(|set| set.global) {
        let (plan, shards) = placed(set.plan.clone(), env)?;
        let distinct = Node::Aggregate { keys: plan.outputs(), calls: Vec::new() };
        node.replace_set(Set {
            plan: if shards.is_some() { gathered((plan.then(distinct), shards)) } else { plan },
            ..*set
        });
    }
    if let Node::Scan(Scan { source: Some(Source::Distributed(DistributedSource { cluster, .. })), .. }) = &node {
        let shards = Shards { cluster: cluster.clone(), indexes: (0..cluster.shards.len()).collect() };
        return Ok((node.into(), Some(shards)));
    }
    let mut inputs = inputs.into_iter();
    let Some(first) = inputs.next() else { return Ok((node.into(), None)) };
    let (first, mut shards) = placed(first, env)?;
    let others = inputs.map(|input| place(input, env)).collect::<Result<Vec<_>>>()?;
    let on_each_shard = match &mut node {
        _ if shards.is_none() => None,
        Node::Filter(_) | Node::Project(_) | Node::Unnest { .. } | Node::Join(_) => {
            if let (Node::Filter(conditions), Node::Scan(scan), Some(shards)) = (&node, &first.node, &mut shards)
                && env.context.settings.get(OPTIMIZE_SKIP_UNUSED_SHARDS)
                && let Some(used) = used_shards(scan, conditions, env)
            {
                shards.indexes.retain(|index| used.contains(index));
            }
            return Ok((Plan { node, inputs: [first].into_iter().chain(others).collect() }, shards));
        }
        Node::Aggregate { keys, calls } => {
            let steps = calls.drain(..).map(|call| call.split(&env.ids)).collect::<Result<Vec<_>>>()?;
            let partial: Vec<AggregateCall>;
            (partial, *calls) = steps.into_iter().unzip();
            Some(Node::Aggregate { keys: keys.clone(), calls: partial })
        }
        Node::Sort { limit: Some(_), .. } => Some(node.clone()),
        Node::Limit { offset, count: Some(count), by } => {
            Some(Node::Limit { offset: 0, count: Some(count.saturating_add(*offset)), by: by.clone() })
        }
        _ => None,
    };
    let first = gathered((on_each_shard.into_iter().fold(first, Plan::then), shards));
    Ok((Plan { node, inputs: [first].into_iter().chain(others).collect() }, None))
}

/// The shards where the sharding key puts the rows that can pass, if the conditions list the values of its one column.
fn used_shards(scan: &Scan, conditions: &[Expr], env: &Env) -> Option<Vec<usize>> {
    let Some(source @ Source::Distributed(DistributedSource { cluster, sharding_key: Some(key), .. })) = &scan.source
    else {
        return None;
    };
    let (zone, sets) = (env.resources.zone, Sets::default());
    let fields: Vec<_> = scan.columns.iter().map(|(name, slot)| Field::new(name, slot.ty.clone())).collect();
    let mut binder = Binder::detached(zone, SystemTime::now());
    let (key, stored) = binder
        .table_expression(
            &pando_sql::parse_expression(key).ok()?,
            &Table::of_fields(&fields, source.clone()).columns,
            None,
        )
        .ok()?;
    let read = key.columns();
    let (name, slot) = stored
        .into_iter()
        .find(|(_, slot)| read.contains(&slot.id))
        .filter(|_| read.len() == 1 && !binder.consulted_surroundings)?;
    let values = required_values(
        &Translator { columns: &scan.columns, schema: None, sets: &sets, zone }.all_of(conditions),
        &name,
    )?;
    let values = Batch { columns: vec![Value::to_array(&slot.ty, &values).ok()?], rows: values.len() };
    shards_of(&Program::compile(&[key], &[slot], &sets, zone).ok()?.run(&values).ok()?.columns[0], cluster).ok()
}
