//! Clients and faults at random, and the promises checked all along.
//!
//! `PANDO_SEEDS=10000` runs more seeds, and `PANDO_SEED=17` replays one and tells its story.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::{join, join_all, join4};
use itertools::Itertools;
use pando_coordination::Coordinator;
use pando_replication::{Matching, Optimize};
use pando_storage::Disk;
use pando_types::{DataType, ErrorCode, ErrorKind, Result};
use tokio::time::{Duration, sleep, timeout};

use crate::world::client::{self, Insert};
use crate::world::{self, COORDINATOR, Mishap, NODES, SESSION_TIMEOUT, TABLES, World};

const QUICK_SEEDS: u64 = 300;
/// How long faults go on, in simulated time.
const STORM: Duration = Duration::from_secs(3);

#[test]
fn no_row_is_lost_doubled_or_stale() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("PANDO_SEED").map_or(0..number("PANDO_SEEDS").unwrap_or(QUICK_SEEDS), |seed| seed..seed + 1);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| seeds.contains(seed));
        mine.filter(|seed| catch_unwind(|| simulate(*seed)).is_err()).take(5).collect_vec()
    };
    let failed = std::thread::scope(|scope| {
        let threads = (0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect_vec();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).sorted().collect_vec()
    });
    assert!(failed.is_empty(), "replay with PANDO_SEED set to one of {failed:?}");
}

#[test]
fn a_seed_repeats_exactly() {
    let histories = (0..10).map(simulate).collect_vec();
    assert_eq!(histories, (0..10).map(simulate).collect_vec());
    assert!(histories.iter().all_unique());
}

fn simulate(seed: u64) -> u64 {
    world::run(seed, async |world| {
        let tables = 1 + usize::from(world.pick(0..3) == 0);
        // With two replicas, one fault more leaves a row or a reader with nothing to fall back on.
        let nodes = NODES - usize::from(world.pick(0..4) == 0);
        let run = Run {
            world,
            seed,
            nodes,
            tables,
            known: Default::default(),
            next_id: Cell::new(1),
            troubles: Cell::new(0),
        };
        world.create(0..nodes, tables).await;
        let writers = join_all((0..3).map(|_| run.write()));
        join4(writers, join(run.read(), run.read()), run.alter(), run.disturb()).await;
        run.check_the_end().await;
    })
}

/// What the clients have been told, and so what they may rely on.
#[derive(Clone, Default)]
struct Known {
    sent: BTreeSet<u64>,
    /// The rows that were acknowledged or have been read, each with the least that its value can now be.
    present: BTreeMap<u64, u64>,
    acknowledged: BTreeSet<u64>,
    /// A delete was sent for these, and for the second, was acknowledged or has been seen to work.
    doomed: BTreeSet<u64>,
    deleted: BTreeSet<u64>,
    /// Updates sent. Each adds 1 to every value.
    updates: u64,
    /// For each table, the rows whose every copy that the log knew of has been on a lost disk.
    lost: [BTreeSet<u64>; 2],
    /// Those of which no copy at all was left. The others must at least be found in `detached/`.
    destroyed: [BTreeSet<u64>; 2],
}

struct Run<'a> {
    world: &'a Arc<World>,
    seed: u64,
    nodes: usize,
    tables: usize,
    known: RefCell<Known>,
    next_id: Cell<u64>,
    /// Counts the faults so far.
    troubles: Cell<u64>,
}

impl Run<'_> {
    fn pick_node(&self) -> usize {
        self.world.pick(0..self.nodes as u64) as usize
    }

    /// Pauses, and says whether the storm is still on.
    async fn pause(&self, longest_millis: u64) -> bool {
        sleep(Duration::from_millis(self.world.pick(0..longest_millis))).await;
        self.world.began.elapsed() < STORM
    }

    /// A client's request, which it gives up on sooner or later. Only an outage may make it fail.
    async fn request<T, F: Future<Output = Result<T>>>(&self, ask: impl FnOnce(Arc<world::Life>) -> F) -> Result<T> {
        let patience = Duration::from_millis(if self.world.pick(0..6) == 0 { self.world.pick(0..30) } else { 2500 });
        let outcome = timeout(patience, self.world.on(self.pick_node(), ask)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(pando_types::error!(TIMEOUT_EXCEEDED, "The client left")));
        if let Err(error) = &outcome {
            let is_expected =
                [ErrorCode::FUNCTION_THROW_IF_VALUE_IS_NON_ZERO, ErrorCode::DUPLICATE_DATA_PART].contains(&error.code);
            assert!(
                is_expected || matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown),
                "seed {}: {error}",
                self.seed
            );
        }
        outcome
    }

    async fn write(&self) {
        while self.pause(500).await {
            let first = self.next_id.replace(self.next_id.get() + 8);
            let (count, step) = (1 + self.world.pick(0..2) * self.world.pick(0..4), self.world.pick(1..3));
            let ids = (0..count).map(|index| first + index * step).collect_vec();
            let mut insert = Insert { tables: self.tables, ..Insert::of(&ids) };
            match self.world.pick(0..3) {
                0 => insert.matching = Matching::Token,
                1 => insert.query = Some(first),
                _ => {}
            }
            self.known.borrow_mut().sent.extend(&ids);
            // One that is named may be sent again even after its success.
            let mut successes = 1 + u64::from(
                (insert.query.is_some() || insert.matching == Matching::Token) && self.world.pick(0..4) == 0,
            );
            while successes > 0 {
                let outcome = self.request(|life| insert.clone().run(life)).await;
                self.world.note(format_args!("{insert:?}: {outcome:?}"));
                match outcome {
                    Ok(()) => {
                        successes -= 1;
                        self.acknowledge(&ids);
                    }
                    Err(error) if error.code == ErrorCode::DUPLICATE_DATA_PART => break,
                    Err(_) => drop(self.pause(150).await),
                }
            }
        }
    }

    fn acknowledge(&self, ids: &[u64]) {
        if self.troubles.get() == 0 {
            let synced = (0..self.nodes)
                .map(|node| client::ids_on(&Arc::new(self.world.disk(node).after_crash()), "/source/parts"));
            let copies = synced
                .filter(|held| ids.iter().all(|id| held.contains(id) || self.known.borrow().doomed.contains(id)))
                .count();
            assert!(copies == self.nodes, "seed {}: {ids:?} were acknowledged on {copies} disks", self.seed);
        }
        let known = &mut *self.known.borrow_mut();
        known.acknowledged.extend(ids);
        for id in ids {
            known.present.entry(*id).or_default();
        }
    }

    async fn read(&self) {
        while self.pause(250).await {
            let before = self.known.borrow().clone();
            if let Ok(rows) = self.request(async |life| client::read(life.table(0)?).await).await {
                self.world.note(format_args!("read {rows:?}"));
                self.check_read(&before, &rows);
            }
        }
    }

    /// A read shows all that was known before it began, and nothing that nobody sent.
    fn check_read(&self, before: &Known, rows: &[(u64, u64)]) {
        let (seed, known, found) =
            (self.seed, &mut *self.known.borrow_mut(), BTreeMap::from_iter(rows.iter().copied()));
        assert_eq!(found.len(), rows.len(), "seed {seed}: a row is doubled in {rows:?}");
        for (id, least) in before.present.iter().filter(|(id, _)| !known.lost[0].contains(id)) {
            match found.get(id) {
                Some(value) => assert!(value >= least, "seed {seed}: row {id} went back from {least} to {value}"),
                None if known.doomed.contains(id) => drop(known.deleted.insert(*id)),
                None => panic!("seed {seed}: row {id} is missing"),
            }
        }
        for (id, value) in found {
            assert!(known.sent.contains(&id) && value <= known.updates, "seed {seed}: nobody wrote ({id}, {value})");
            assert!(
                !before.deleted.contains(&id) || known.lost[0].contains(&id),
                "seed {seed}: row {id} is back from the dead"
            );
            let least = known.present.entry(id).or_default();
            *least = value.max(*least);
        }
    }

    async fn alter(&self) {
        while self.pause(600).await {
            let before = self.known.borrow().clone();
            let alive = before.present.keys().filter(|id| !before.doomed.contains(id)).copied().collect_vec();
            let victim = alive.get(self.world.pick(0..alive.len().max(1) as u64) as usize).copied();
            let mutate = |command| self.request(async |life| client::mutate(life.table(0)?, command).await);
            let choice = self.world.pick(0..7);
            self.world.note(format_args!("alteration {choice} with row {victim:?}"));
            match (choice, victim) {
                (0, Some(id)) => {
                    self.known.borrow_mut().doomed.insert(id);
                    if mutate(client::delete(&format!("id = {id}"))).await.is_ok() {
                        self.known.borrow_mut().deleted.insert(id);
                    }
                }
                (1, Some(id)) => {
                    let outcome = mutate(client::delete(&format!("id ! {id}"))).await;
                    assert!(
                        outcome.is_err() || self.known.borrow().lost[0].contains(&id),
                        "seed {}: a failing mutation passed",
                        self.seed
                    );
                }
                (2, _) => {
                    self.known.borrow_mut().updates += 1;
                    if mutate(client::add_to_every_value(1)).await.is_ok() {
                        let present = &mut self.known.borrow_mut().present;
                        for (id, least) in &before.present {
                            present.entry(*id).and_modify(|now| *now = (least + 1).max(*now));
                        }
                    }
                }
                (3, _) => {
                    let ty =
                        [DataType::UInt16, DataType::UInt32, DataType::UInt64][self.world.pick(0..3) as usize].clone();
                    drop(self.request(async |life| client::retype_value(life.table(0)?, ty).await).await);
                }
                (4, _) => drop(self.request(async |life| client::add_column(life.table(0)?, None).await).await),
                _ => {
                    let request = Optimize { is_final: self.world.pick(0..2) == 0, ..Optimize::default() };
                    drop(self.request(async |life| life.table(0)?.optimize(&request).await).await);
                }
            }
        }
    }

    async fn disturb(&self) {
        let world = self.world;
        while self.pause(500).await {
            let (node, other, choice) =
                (self.pick_node(), world.pick(0..COORDINATOR as u64 + 1) as usize, world.pick(0..20));
            self.troubles.set(self.troubles.get() + 1);
            world.note(format_args!("fault {choice} on r{node} and {other}"));
            // With every node down, nothing more would be tried.
            match if (0..self.nodes).filter(|node| world.life(*node).is_none()).count() >= 2 && choice < 7 {
                11
            } else {
                choice
            } {
                0 => world.crash(node),
                1 | 2 => world.crash_after(node, world.pick(0..12) as u32),
                3 => self.lose_disk(node),
                4 => world.expire(node),
                5 => world.cut(node, other),
                6 => world.cut_one_way(node, other),
                7 => (0..=COORDINATOR).for_each(|other| world.cut(node, other)),
                8 | 9 => world.set_unreliability(world.pick(0..12) as f64 / 100.0),
                10 => world.heal(),
                14 | 15 => world.cut(node, COORDINATOR),
                16 => {
                    world.crash(node);
                    (0..self.nodes).for_each(|node| world.cut(node, COORDINATOR));
                    self.restart_the_dead().await;
                }
                17 => world.after_next_commits(1, Mishap::PowerCut),
                18 | 19 => world.after_next_commits(1 + world.pick(0..20) as usize, Mishap::LostReply),
                _ => self.restart_the_dead().await,
            }
        }
        world.heal();
        world.set_unreliability(0.0);
        while (0..self.nodes).any(|node| world.life(node).is_none()) {
            self.restart_the_dead().await;
        }
    }

    async fn restart_the_dead(&self) {
        for node in (0..self.nodes).filter(|node| self.world.life(*node).is_none()) {
            if self.world.restart(node, self.tables).await.is_err() {
                self.world.crash(node);
            }
        }
    }

    fn lose_disk(&self, node: usize) {
        self.world.crash(node);
        let Known { lost, destroyed, .. } = &mut *self.known.borrow_mut();
        let disks = (0..self.nodes).map(|node| Arc::new(self.world.disk(node).after_crash())).collect_vec();
        let others = || (0..self.nodes).filter(|other| *other != node);
        for (index, table) in TABLES[..self.tables].iter().enumerate() {
            let (state, parts) = (self.world.state(table), format!("/{table}/parts"));
            let held = |node: usize| {
                &client::ids_on(&disks[node], &parts) | &client::ids_on(&disks[node], &format!("/{table}/detached"))
            };
            let logged = |node: usize| {
                let records = state.roots().flat_map(|root| root.tree());
                let listed = records.filter(|record| record.holders.contains(&state.members[&format!("r{node}")].disk));
                let names = listed.map(|record| record.id.to_string()).collect_vec();
                client::ids_in(&disks[node], &parts, |name| names.contains(name))
            };
            lost[index].extend(&held(node) - &others().flat_map(logged).collect());
            destroyed[index].extend(&held(node) - &others().flat_map(held).collect());
        }
        self.world.wipe(node);
    }

    /// With the faults over, the replicas become equal by themselves, and keep nothing that is past.
    async fn check_the_end(&self) {
        let seed = self.seed;
        sleep(SESSION_TIMEOUT).await;
        for (index, name) in TABLES[..self.tables].iter().enumerate() {
            let tables = (0..self.nodes).map(|node| self.world.life(node).unwrap().table(index).unwrap()).collect_vec();
            let is_at_rest = || {
                let files = |node| self.world.disk(node).list(Path::new(&format!("/{name}/parts"))).unwrap();
                let is_done = |node: usize| {
                    let table = &tables[node];
                    let active = table.parts().iter().filter(|part| part.active).count();
                    table.queue().is_empty()
                        && files(node).len() == active
                        && table.mutations().iter().all(|mutation| mutation.parts_to_do.is_empty())
                };
                let leaders = tables.iter().filter(|table| table.replica_status().is_leader).count();
                (0..self.nodes).all(is_done) && (0..self.nodes).map(files).all_equal() && leaders == 1
            };
            let rest = async {
                while !is_at_rest() {
                    sleep(Duration::from_millis(250)).await;
                }
            };
            assert!(timeout(Duration::from_secs(90), rest).await.is_ok(), "seed {seed}: {name} never comes to rest");

            let before = self.known.borrow().clone();
            let contents =
                join_all(tables.iter().cloned().map(client::read)).await.into_iter().map(Result::unwrap).collect_vec();
            assert!(
                contents.iter().all_equal() && tables.iter().map(|table| table.schema()).all_equal(),
                "seed {seed}: replicas differ"
            );
            let ids = contents[0].iter().map(|(id, _)| *id).collect_vec();
            let set_aside = (0..self.nodes)
                .flat_map(|node| client::ids_on(&self.world.disk(node), &format!("/{name}/detached")))
                .collect_vec();
            for id in &(&before.acknowledged - &before.destroyed[index]) - &before.doomed {
                assert!(
                    ids.contains(&id) || set_aside.contains(&id),
                    "seed {seed}: the last copy of row {id} was deleted"
                );
            }
            if index == 0 {
                self.check_read(&before, &contents[0]);
            } else {
                let mut wanted = before.acknowledged.difference(&before.lost[1]);
                assert!(
                    ids.iter().all_unique() && wanted.all(|id| ids.contains(id)),
                    "seed {seed}: the view has {ids:?}"
                );
            }
            let log = self.world.store.connect().children(&format!("/tables/{name}/log")).await.unwrap();
            assert!(log.len() < 60, "seed {seed}: the log has {} entries", log.len());
        }
    }
}
