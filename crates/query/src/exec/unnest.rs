//! `ARRAY JOIN`: a row for each member of an array.

use std::sync::Arc;

use pando_functions::columns::{aligned_members, owners};
use pando_types::Result;

use super::{BATCH_ROWS, Env, Lane, Wanted, execute_for, lanes, positions};
use crate::batch::Batch;
use crate::plan::{Plan, Slot};

pub(super) async fn run(
    input: Plan,
    arrays: Vec<(Slot, Slot)>,
    left: bool,
    wanted: Vec<Wanted>,
    env: &Arc<Env>,
) -> Result<Vec<Lane>> {
    let (arrays, members): (Vec<_>, Vec<_>) = arrays.into_iter().unzip();
    // The arrays themselves are repeated only if they are asked for, which is quadratic.
    let repeated: Vec<Slot> = Wanted::slots(&wanted).into_iter().filter(|slot| !members.contains(slot)).collect();
    let picked = Arc::new(positions(&[&repeated[..], &members].concat(), wanted.iter().map(|wanted| &wanted.slot)));
    let defaults = Batch::defaults(members.iter().map(|member| &member.ty), 1)?;
    let lanes = execute_for(input, Wanted::all([&repeated[..], &arrays].concat(), false), env).await?;
    Ok(lanes::flat_map(lanes, move |mut batch| {
        let (offsets, members) = aligned_members(&batch.columns.split_off(repeated.len()))?;
        let mut members = Batch { rows: members[0].len(), columns: members };
        let owners = if left && offsets.lengths().any(|length| length == 0) {
            let (mut places, mut owners, default_place) = (Vec::new(), Vec::new(), members.rows as u32);
            for (ends, row) in offsets.windows(2).zip(0u32..) {
                places.extend(ends[0] as u32..ends[1] as u32);
                places.extend((ends[0] == ends[1]).then_some(default_place));
                owners.resize(places.len(), row);
            }
            members = Batch::concat(&[members, defaults.clone()])?.take(places)?;
            owners
        } else {
            owners(&offsets)
        };
        let picked = picked.clone();
        Ok(members.chunks(BATCH_ROWS).zip((0..).step_by(BATCH_ROWS)).map(move |(members, start)| {
            Ok(batch.take(owners[start..][..members.rows].to_vec())?.beside(members.columns).pick(&picked))
        }))
    }))
}
