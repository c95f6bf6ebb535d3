//! One race or recovery each, told step by step.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::future::{join, join_all};
use pando_coordination::Coordinator;
use pando_replication::{Activity, Alteration, Freshness, Optimize, Selection};
use pando_storage::Disk;
use pando_types::{DataType, ErrorCode, Result};
use tokio::time::{Duration, sleep, timeout};

use crate::world::client::{self, Insert};
use crate::world::{self, COORDINATOR, SESSION_TIMEOUT, World};

/// Plays a script on two replicas, under several timings.
fn with_a_pair(script: impl AsyncFn(&Arc<World>)) {
    for seed in 0..8 {
        world::run(seed, async |world| {
            world.create(0..2, 1).await;
            script(world).await;
        });
    }
}

async fn insert(world: &World, node: usize, insert: Insert) -> Result<()> {
    world.on(node, |life| insert.run(life)).await
}

async fn ids(world: &World, node: usize) -> Result<Vec<u64>> {
    Ok(client::read(world.table(node)).await?.into_iter().map(|(id, _)| id).collect())
}

fn parts(world: &World, node: usize) -> Vec<String> {
    world.table(node).parts().iter().filter(|part| part.active).map(|part| part.name.to_string()).collect()
}

async fn settle() {
    sleep(SESSION_TIMEOUT * 2).await;
}

#[test]
fn equal_rows_are_stored_again_after_an_answer_and_once_without_one() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        insert(world, 1, Insert::of(&[1])).await.unwrap();
        for node in [0, 1] {
            drop(world.on(node, |life| Insert::of(&[2]).run_unanswered(life)).await.unwrap());
        }
        insert(world, 0, Insert::of(&[2])).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap(), [1, 1, 2]);
        insert(world, 1, Insert::of(&[2])).await.unwrap();
        assert_eq!(ids(world, 0).await.unwrap(), [1, 1, 2, 2]);
    });
}

#[test]
fn an_insert_starts_with_the_column_that_its_replica_has_not_heard_of() {
    with_a_pair(async |world| {
        world.cut_one_way(COORDINATOR, 1);
        world.cut_one_way(0, 1);
        client::add_column(world.table(0), None).await.unwrap();
        assert_eq!(world.table(1).schema().columns, client::schema().columns);
        assert_eq!(world.table(1).stage(0).await.unwrap().schema().columns, world.table(0).schema().columns);
    });
}

#[test]
fn an_answer_outlives_its_initiator_and_a_waiting_client_pairs_with_nothing() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        let _waiting = world.on(1, |life| Insert::of(&[1]).run_unanswered(life)).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        world.restart(0, 1).await.unwrap();
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap(), [1, 1, 1]);
    });
}

#[test]
fn concurrent_small_inserts_share_parts_and_equal_ones_are_all_kept() {
    with_a_pair(async |world| {
        let inserts = (0..40).map(|index| insert(world, index % 2, Insert::of(&[2])));
        assert!(join_all(inserts).await.iter().all(Result::is_ok));
        assert_eq!(ids(world, 0).await.unwrap().len(), 40);
        assert!(world.table(0).parts().iter().all(|part| part.name.last < 6), "{:?}", parts(world, 0));
    });
}

#[test]
fn a_commit_whose_reply_is_lost_and_whose_client_leaves_is_stored_once() {
    for patience in 0..25 {
        world::run(patience, async |world| {
            world.create(0..1, 1).await;
            world.lose_next_messages(3);
            drop(
                timeout(Duration::from_millis(patience * patience), insert(world, 0, Insert::with_token(&[1, 2])))
                    .await,
            );
            insert(world, 0, Insert::with_token(&[1, 2])).await.unwrap();
            settle().await;
            assert_eq!(ids(world, 0).await.unwrap(), [1, 2]);
            assert_eq!(world.disk(0).list(Path::new("/source/parts")).unwrap().len(), 2);
        });
    }
}

#[test]
fn acknowledged_rows_survive_a_power_cut_and_the_loss_of_the_disk_that_took_them() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::with_token(&[1, 2, 3, 4])).await.unwrap();
        world.wipe(0);
        world.restart(1, 1).await.unwrap();
        insert(world, 1, Insert::with_token(&[1, 2, 3, 4])).await.unwrap();
        world.restart(0, 1).await.unwrap();
        assert_eq!(ids(world, 0).await.unwrap(), [1, 2, 3, 4]);
    });
}

#[test]
fn a_retry_is_not_dropped_for_a_part_that_nobody_holds() {
    with_a_pair(async |world| {
        world.crash(1);
        insert(world, 0, Insert::with_token(&[1])).await.unwrap();
        world.wipe(0);
        world.restart(1, 1).await.unwrap();
        assert_eq!(insert(world, 1, Insert::with_token(&[1])).await.unwrap_err().code, ErrorCode::NO_REPLICA_HAS_PART);
        assert_eq!(ids(world, 1).await.unwrap_err().code, ErrorCode::NO_REPLICA_HAS_PART);
        assert_eq!(world.table(1).snapshot(Freshness::StaleIfNeedBe).await.unwrap().estimated_rows(), 0);

        settle().await;
        world.table(1).drop_replica("r0").await.unwrap();
        assert_eq!(world.table(1).replica_status().lost_parts, 1);
        insert(world, 1, Insert::with_token(&[1])).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap(), [1]);
    });
}

#[test]
fn a_lost_merge_falls_back_to_its_surviving_sources_with_the_mutations_since() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[2, 4])).await.unwrap();
        world.crash(1);
        insert(world, 0, Insert::of(&[6])).await.unwrap();
        world.table(0).optimize(&Optimize::default()).await.unwrap();
        client::mutate(world.table(0), client::delete("id = 2")).await.unwrap();
        settle().await;
        world.wipe(0);
        for node in [1, 0] {
            world.restart(node, 1).await.unwrap();
        }
        settle().await;
        assert_eq!((ids(world, 0).await.unwrap(), ids(world, 1).await.unwrap()), (vec![4], vec![4]));
    });
}

#[test]
fn a_replica_that_is_cut_off_fails_instead_of_answering_with_old_rows() {
    with_a_pair(async |world| {
        world.cut(1, 0);
        world.cut(1, COORDINATOR);
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap_err().code, ErrorCode::ALL_REPLICAS_ARE_STALE);
        // The peer alone is enough to catch up from.
        world.heal();
        world.cut(1, COORDINATOR);
        assert_eq!(ids(world, 1).await.unwrap(), [1]);
    });
}

#[test]
fn reads_and_idle_tables_cost_the_coordinator_nothing() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        settle().await;
        let before = world.requests();
        assert_eq!(ids(world, 1).await.unwrap(), [1]);
        sleep(Duration::from_secs(600)).await;
        assert_eq!(world.requests(), before);
    });
}

#[test]
fn a_dead_replica_does_not_make_the_log_grow_and_a_new_one_joins_under_load() {
    with_a_pair(async |world| {
        world.crash(1);
        let load = async {
            for id in 1..=60 {
                insert(world, 0, Insert::of(&[id])).await.unwrap();
            }
        };
        join(load, world.create(2..3, 1)).await;
        settle().await;
        assert!(world.store.connect().children("/tables/source/log").await.unwrap().len() <= 16);
        world.restart(1, 1).await.unwrap();
        for node in [1, 2] {
            assert_eq!(ids(world, node).await.unwrap(), Vec::from_iter(1..=60));
        }
        assert!(parts(world, 0).len() < 12);
    });
}

#[test]
fn a_damaged_or_missing_part_is_fetched_again_and_unknown_bytes_are_set_aside() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1, 2])).await.unwrap();
        let paths = Vec::from_iter(world.table(0).parts().iter().map(|status| status.part.path()));
        world.crash(1);
        world.disk(1).remove(&paths[0]).unwrap();
        world.disk(1).write_atomically(Path::new("/source/parts/notes.txt"), b"mine").unwrap();
        world.restart(1, 1).await.unwrap();
        settle().await;
        world.disk(1).corrupt(&paths[1], 1).unwrap();
        assert!(world.table(1).check(&Selection::All).await.unwrap().iter().any(|(_, outcome)| outcome.is_err()));
        assert_eq!(ids(world, 1).await.unwrap(), [1, 2]);
        let reasons = Vec::from_iter(world.table(1).detached_parts().await.unwrap().iter().map(|part| part.reason));
        assert_eq!(reasons, ["broken", "unexpected"]);
    });
}

#[test]
fn queries_share_a_snapshot_which_keeps_parts_on_disk_only_while_one_holds_it() {
    with_a_pair(async |world| {
        let (table, files) = (world.table(0), || world.disk(0).list(Path::new("/source/parts")).unwrap().len());
        insert(world, 0, Insert::of(&[1, 2])).await.unwrap();
        settle().await;
        let first = table.snapshot(Freshness::Current).await.unwrap();
        assert!(std::ptr::eq(first.parts(), table.snapshot(Freshness::Current).await.unwrap().parts()));

        world.table(1).drop_parts(None, &Selection::Partition("0".into())).await.unwrap();
        assert_eq!(ids(world, 0).await.unwrap(), [1]);
        settle().await;
        assert_eq!((first.estimated_rows(), files()), (2, 2));
        drop(first);
        world.table(1).drop_parts(None, &Selection::All).await.unwrap();
        settle().await;
        assert_eq!(files(), 0);
    });
}

#[test]
fn damage_that_a_read_finds_is_mended_for_the_next_or_in_the_background() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        let damage = async || {
            settle().await;
            assert_eq!(ids(world, 1).await.unwrap(), [1]);
            world.disk(1).corrupt(&world.table(1).parts()[0].part.path(), 1).unwrap();
            assert_eq!(ids(world, 1).await.unwrap_err().code, ErrorCode::CHECKSUM_DOESNT_MATCH);
        };
        damage().await;
        assert_eq!(ids(world, 1).await.unwrap(), [1]);

        damage().await;
        sleep(Duration::from_secs(10)).await;
        insert(world, 0, Insert::of(&[2])).await.unwrap();
        settle().await;
        assert!(world.table(1).parts().iter().all(|status| !status.part.is_damaged()));
    });
}

#[test]
fn a_new_leader_merges_what_the_old_one_left() {
    with_a_pair(async |world| {
        world.table(0).set_running(Activity::Merges, false);
        for id in 0..6 {
            insert(world, 0, Insert::of(&[id * 2])).await.unwrap();
        }
        settle().await;
        assert_eq!(parts(world, 1).len(), 6);
        world.table(0).resign().await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(parts(world, 1), ["0_0_5_1"]);
    });
}

#[test]
fn a_mutation_is_planned_once_unless_the_schema_changes() {
    with_a_pair(async |world| {
        let plans = AtomicU32::new(0);
        let plan = |schema: &_| {
            plans.fetch_add(1, Ordering::Relaxed);
            Ok(Alteration { steps: client::steps(schema, client::delete("id = 1")), ..Default::default() })
        };
        assert_eq!(world.table(0).alter(None, plan).await, Ok(Some(0)));
        assert_eq!(plans.into_inner(), 1);
    });
}

#[test]
fn an_emptied_coordinator_costs_no_data_and_is_restored_from_a_disk() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1, 2])).await.unwrap();
        settle().await;
        world.store.connect().delete_all("/tables").await.unwrap();
        settle().await;
        let refusal = insert(world, 1, Insert::of(&[3])).await.unwrap_err();
        assert!(refusal.message.contains("SYSTEM RESTORE REPLICA"), "{refusal}");
        assert_eq!(ids(world, 0).await.unwrap(), [1, 2]);

        world.restart(0, 1).await.unwrap();
        world.table(0).restore().await.unwrap();
        settle().await;
        insert(world, 1, Insert::of(&[3])).await.unwrap();
        assert_eq!(ids(world, 0).await.unwrap(), [1, 2, 3]);
    });
}

#[test]
fn nothing_of_a_dropped_table_reaches_its_successor() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        world.crash(1);
        world.table(0).destroy(true).await.unwrap();
        assert_eq!(world.store.connect().get("/tables/source").await, Ok(None));
        world.create(0..1, 1).await;
        world.restart(1, 1).await.unwrap();
        assert_eq!(insert(world, 1, Insert::of(&[2])).await.unwrap_err().code, ErrorCode::TABLE_IS_READ_ONLY);
        assert_eq!(ids(world, 0).await.unwrap(), [0; 0]);
        assert_eq!(client::ids_on(&world.disk(1), "/source/parts").len(), 1);
    });
}

#[test]
fn the_last_replica_to_leave_frees_the_path_and_the_first_hands_over_its_parts() {
    with_a_pair(async |world| {
        world.table(1).set_running(Activity::Fetches, false);
        world.cut(0, 1);
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        world.heal();
        world.table(1).set_running(Activity::Fetches, true);
        world.table(0).destroy(false).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap(), [1]);
        world.table(1).destroy(false).await.unwrap();
        assert_eq!(world.store.connect().get("/tables/source").await, Ok(None));
    });
}

#[test]
fn alters_through_both_replicas_end_in_one_order_and_a_cluster_statement_runs_once() {
    with_a_pair(async |world| {
        let add = |node, ddl| client::add_column(world.table(node), ddl);
        let outcomes = join_all([add(0, None), add(1, None), add(0, Some("query-1")), add(1, Some("query-1"))]).await;
        assert!(outcomes.iter().all(Result::is_ok));
        assert_eq!(world.table(0).schema(), world.table(1).schema());
        assert_eq!(world.table(0).schema().columns.len(), 6);
    });
}

#[test]
fn a_change_of_type_that_cannot_succeed_leaves_no_trace() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1, 2])).await.unwrap();
        client::mutate(world.table(0), client::add_to_every_value(300)).await.unwrap();
        assert!(client::retype_value(world.table(1), DataType::UInt8).await.is_err());
        assert_eq!(world.table(0).schema().columns[2].ty, DataType::UInt32);

        let number = client::retype_value(world.table(1), DataType::UInt16).await.unwrap().unwrap();
        world.table(1).finish_mutation(number, true).await.unwrap();
        assert_eq!(client::read(world.table(0)).await.unwrap(), [(1, 300), (2, 300)]);
        assert_eq!(world.disk(0).list(Path::new("/source/parts")).unwrap().len(), 2);
    });
}

#[test]
fn a_mutation_shows_before_its_parts_are_rewritten_and_is_undone_by_a_kill() {
    with_a_pair(async |world| {
        (0..2).for_each(|node| world.table(node).set_running(Activity::Merges, false));
        insert(world, 0, Insert::of(&[2, 4])).await.unwrap();
        let number = client::mutate(world.table(0), client::delete("id = 2")).await.unwrap().unwrap();
        assert_eq!((ids(world, 1).await.unwrap(), parts(world, 1)), (vec![4], vec!["0_0_0_0".to_owned()]));
        world.table(1).kill_mutation(number).await.unwrap();
        assert_eq!(ids(world, 0).await.unwrap(), [2, 4]);
    });
}

#[test]
fn a_merge_that_races_a_drop_brings_nothing_back() {
    with_a_pair(async |world| {
        for id in [2, 4, 1] {
            insert(world, 0, Insert::of(&[id])).await.unwrap();
        }
        let (merging, dropping, day) = (world.table(0), world.table(1), Selection::Partition("0".into()));
        let (merged, dropped) = join(merging.optimize(&Optimize::default()), dropping.drop_parts(None, &day)).await;
        assert!(merged.is_ok() && dropped.is_ok());
        settle().await;
        assert_eq!((ids(world, 0).await.unwrap(), ids(world, 1).await.unwrap()), (vec![1], vec![1]));
    });
}

#[test]
fn detached_parts_miss_mutations_and_are_attached_once_through_any_replica() {
    with_a_pair(async |world| {
        insert(world, 0, Insert::of(&[1, 2])).await.unwrap();
        let day = Selection::Partition("0".into());
        world.table(0).detach(None, &day).await.unwrap();
        client::mutate(world.table(0), client::add_to_every_value(5)).await.unwrap();
        settle().await;
        for node in [1, 0] {
            world.table(node).attach(None, &day).await.unwrap();
        }
        assert_eq!(client::read(world.table(1)).await.unwrap(), [(1, 5), (2, 0)]);
    });
}

#[test]
fn partitions_move_and_replace_between_tables() {
    world::run(0, async |world| {
        world.create(0..2, 2).await;
        let table = |node, index| world.life(node).unwrap().table(index).unwrap();
        insert(world, 0, Insert::of(&[1, 2])).await.unwrap();
        table(0, 0).set_running(Activity::Merges, false);
        client::mutate(table(0, 0), client::add_to_every_value(5)).await.unwrap();
        table(1, 0).move_to(None, &table(1, 1), &Selection::Partition("0".into())).await.unwrap();
        assert_eq!(client::read(table(0, 1)).await.unwrap(), [(2, 5)]);

        insert(world, 0, Insert::of(&[4])).await.unwrap();
        assert_eq!(ids(world, 0).await.unwrap(), [1, 4]);
        table(0, 0).copy_from(None, &table(0, 1), &Selection::Partition("0".into()), true).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap(), [1, 2]);
    });
}

#[test]
fn a_peer_that_has_restarted_is_not_believed_before_it_has_reached_the_log() {
    with_a_pair(async |world| {
        world.cut(1, COORDINATOR);
        insert(world, 0, Insert::of(&[1])).await.unwrap();
        world.cut(0, COORDINATOR);
        world.restart(0, 1).await.unwrap();
        assert_eq!(ids(world, 1).await.unwrap_err().code, ErrorCode::ALL_REPLICAS_ARE_STALE);
    });
}

#[test]
fn optimize_final_waits_for_a_merge_that_is_under_way_and_rewrites_a_finished_one() {
    let caught_under_way = Cell::new(0);
    for seed in 0..8 {
        // A lone replica has no peer to catch up with first, during which the merge could finish.
        world::run(seed, async |world| {
            world.create(0..1, 1).await;
            let table = world.table(0);
            let levels = || Vec::from_iter(table.parts().iter().filter(|part| part.active).map(|part| part.name.level));
            table.set_running(Activity::Merges, false);
            for id in 0..6 {
                insert(world, 0, Insert::of(&[id * 2])).await.unwrap();
            }
            table.set_running(Activity::Merges, true);
            while table.queue().is_empty() && levels() != [1] {
                sleep(Duration::from_millis(1)).await;
            }
            let is_under_way = levels() != [1];
            caught_under_way.update(|count| count + u32::from(is_under_way));
            for level in if is_under_way { [1, 2] } else { [2, 3] } {
                assert!(table.optimize(&Optimize { is_final: true, ..Optimize::default() }).await.unwrap());
                assert_eq!(levels(), [level]);
            }
        });
    }
    assert!(caught_under_way.get() > 0);
}

#[test]
fn a_replica_whose_session_expires_at_any_moment_of_joining_ends_up_active() {
    for delay in 1..150 {
        world::run(delay, async |world| {
            world.create(0..1, 1).await;
            let expire = async {
                sleep(Duration::from_millis(delay)).await;
                world.expire(1);
            };
            join(world.create(1..2, 1), expire).await;
            settle().await;
            let replicas = world.table(0).replica_status().replicas;
            assert_eq!(Vec::from_iter(replicas.into_values()), [true, true], "{delay} ms");
        });
    }
}
