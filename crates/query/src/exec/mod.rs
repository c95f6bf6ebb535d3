//! Runs a plan on this node, as lanes: streams of batches that each keep one thread busy.
//!
//! Scans, filters, projections and probes are stages of a lane. An operator that needs all of its input drains each
//! lane in a task of its own before [`execute`] returns, and gives new lanes.

mod aggregate;
mod buckets;
mod coded;
mod env;
mod fill;
mod frames;
mod groups;
mod halves;
mod join;
mod keys;
pub(crate) mod lanes;
mod lengths;
mod limit;
mod memory;
mod numbers;
mod predicate;
mod probe;
pub(crate) mod profile;
mod program;
mod scan;
mod sets;
mod sort;
mod spill;
mod ties;
mod top;
mod unnest;
mod window;

use std::sync::Arc;

pub(crate) use buckets::Run;
pub(crate) use env::{Env, Resources};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
pub(crate) use lanes::Lane;
pub(crate) use limit::BeforeLimit;
use pando_types::Result;
pub(crate) use predicate::Translator;
pub use predicate::required_values;
pub(crate) use program::Program;
pub(crate) use sets::Sets;
pub(crate) use top::Threshold;

use crate::distribute;
use crate::plan::{Expr, Id, Node, Plan, Slot};

/// The rows in a batch, where an operator has the choice.
pub(crate) const BATCH_ROWS: usize = 65_536;

/// A column that an operator asks of its input.
#[derive(Clone)]
struct Wanted {
    slot: Slot,
    /// Whether it may come as a dictionary and codes.
    coded: bool,
    /// The column of a scan of parts whose strings' lengths this stands for.
    length_of: Option<Id>,
}

impl Wanted {
    fn new(slot: Slot, coded: bool) -> Self {
        Self { slot, coded, length_of: None }
    }

    fn all(slots: impl IntoIterator<Item = Slot>, coded: bool) -> Vec<Self> {
        slots.into_iter().map(|slot| Self::new(slot, coded)).collect()
    }

    fn slots(wanted: &[Self]) -> Vec<Slot> {
        wanted.iter().map(|wanted| wanted.slot.clone()).collect()
    }
}

fn position(columns: &[Slot], id: Id) -> usize {
    columns.iter().position(|slot| slot.id == id).expect("an operator reads only columns that its input gives")
}

fn positions<'a>(columns: &[Slot], of: impl IntoIterator<Item = &'a Slot>) -> Vec<usize> {
    of.into_iter().map(|slot| position(columns, slot.id)).collect()
}

/// About how many bytes a row of these columns takes.
fn row_width<'a>(columns: impl IntoIterator<Item = &'a Slot>) -> usize {
    columns.into_iter().map(|slot| slot.ty.width().unwrap_or(32)).sum()
}

/// The columns of `plan` that any of `exprs` reads.
fn read_by<'a>(plan: &Plan, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Slot> {
    let read: Vec<Id> = exprs.into_iter().flat_map(Expr::columns).collect();
    plan.outputs().into_iter().filter(|slot| read.contains(&slot.id)).collect()
}

/// At least one lane, whose batches have the plan's columns.
pub(crate) fn execute(plan: Plan, env: &Arc<Env>) -> BoxFuture<'static, Result<Vec<Lane>>> {
    let wanted = Wanted::all(plan.outputs(), false);
    execute_for(plan, wanted, env)
}

fn execute_for(plan: Plan, wanted: Vec<Wanted>, env: &Arc<Env>) -> BoxFuture<'static, Result<Vec<Lane>>> {
    let (env, step) = (env.clone(), profile::Step::begin(|| plan.label()));
    let start = async move {
        let (env, outputs, sets) = (&env, plan.outputs(), Sets::of(&plan, &env).await?);
        let Plan { node, mut inputs } = plan;
        let lanes = match node {
            Node::Scan(scan) => return scan::read(scan, Vec::new(), wanted, sets, env).await,
            Node::Filter(conditions) => return filter(inputs.remove(0), conditions, wanted, sets, env).await,
            Node::Project(exprs) => return project(inputs.remove(0), exprs, wanted, sets, env).await,
            Node::Join(join) => return join::run(join, inputs, wanted, sets, env).await,
            Node::Values { batch, .. } => vec![stream::iter(batch.chunks(BATCH_ROWS).map(Ok)).boxed()],
            Node::Numbers { start, count, step, .. } => vec![numbers::lane(start, count, step, env)],
            Node::Aggregate { keys, calls } => aggregate::run(inputs.remove(0), keys, calls, env).await?,
            Node::Totals { calls, outputs } => aggregate::totals(inputs.remove(0), calls, outputs, sets, env).await?,
            Node::Sort { keys, limit: Some(limit) } if limit <= top::MAX_ROWS => {
                top::run(inputs.remove(0), keys, limit, env).await?
            }
            Node::Sort { keys, .. } => sort::run(inputs.remove(0), keys, env).await?,
            Node::Limit { offset, count, by } => limit::run(inputs.remove(0), offset, count, by, env).await?,
            Node::LimitWithTies { offset, count, keys } => {
                ties::run(inputs.remove(0), offset, count, keys, env).await?
            }
            Node::Fill(fill) => fill::run(inputs.remove(0), fill, sets, env).await?,
            Node::Window(window) => window::run(inputs.remove(0), window, env).await?,
            Node::Unnest { arrays, left } => return unnest::run(inputs.remove(0), arrays, left, wanted, env).await,
            Node::Union(_) => union(inputs, env).await?,
            Node::Gather(shards) => distribute::gather(inputs.remove(0), shards, env).await?,
            Node::Received(received) => received.take_lanes()?,
        };
        let picked = positions(&outputs, wanted.iter().map(|wanted| &wanted.slot));
        Ok(lanes::map(lanes, move |batch| Ok(batch.pick(&picked))))
    };
    match step {
        Some(_) => profile::timed(step.clone(), start).map_ok(|lanes| profile::measured(step, lanes)).boxed(),
        None => start.boxed(),
    }
}

async fn filter(
    mut input: Plan,
    conditions: Vec<Expr>,
    wanted: Vec<Wanted>,
    sets: Sets,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    if conditions
        .iter()
        .any(|condition| condition.as_constant().is_some_and(|value| value.as_f64().is_none_or(|x| x == 0.0)))
    {
        // Shards that are sending rows here must be told that nobody reads them.
        if !input.any(&|node| matches!(node, Node::Received(_))) {
            return Ok(vec![stream::empty().boxed()]);
        }
    }
    if let Node::Scan(scan) = input.node {
        return scan::read(scan, conditions, wanted, sets, env).await;
    }
    numbers::narrow(&mut input.node, &conditions, &sets, env);
    let kept: Vec<usize> = (0..wanted.len()).collect();
    let read = [wanted, Wanted::all(read_by(&input, &conditions), true)].concat();
    let filter = program::Filter::compile(&conditions, &Wanted::slots(&read), &sets, env.context.zone)?;
    let lanes = execute_for(input, read, env).await?;
    Ok(lanes::map(lanes, move |batch| batch.pick(&kept).filter(&filter.passing(&batch)?)))
}

async fn project(
    mut input: Plan,
    exprs: Vec<(Id, Expr)>,
    wanted: Vec<Wanted>,
    sets: Sets,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let definition = |wanted: &Wanted| exprs.iter().find(|(id, _)| *id == wanted.slot.id).map(|(_, expr)| expr.clone());
    let mut exprs: Vec<Expr> = wanted.iter().filter_map(definition).collect();
    while let Node::Project(below) = &input.node
        && below.iter().all(|(_, expr)| expr.as_column().is_some())
    {
        let renamed = below.iter().cloned().collect();
        exprs.iter_mut().for_each(|expr| *expr = expr.substitute(&renamed));
        input = input.inputs.remove(0);
    }
    let mut read =
        if lengths::are_stored(&input) { lengths::instead_of_strings(&mut exprs, &[], env)? } else { Vec::new() };
    let is_passed_flat = |slot: &Slot| {
        exprs.iter().zip(&wanted).any(|(expr, wanted)| !wanted.coded && expr.as_column() == Some(slot.id))
    };
    read.extend(read_by(&input, &exprs).into_iter().map(|slot| Wanted::new(slot.clone(), !is_passed_flat(&slot))));
    let program = Program::compile(&exprs, &Wanted::slots(&read), &sets, env.context.zone)?;
    let coded: Vec<bool> = wanted.iter().map(|wanted| wanted.coded).collect();
    Ok(lanes::map(execute_for(input, read, env).await?, move |batch| program.run_coded(&batch, &coded)))
}

async fn union(inputs: Vec<Plan>, env: &Arc<Env>) -> Result<Vec<Lane>> {
    let each = lanes::join_all(inputs.into_iter().map(|input| execute(input, env)), env).await?;
    let are_all_small = each.iter().all(|lanes| lanes.len() == 1);
    let lanes = each.into_iter().flatten();
    Ok(if are_all_small { vec![stream::iter(lanes).flatten().boxed()] } else { lanes.collect() })
}
