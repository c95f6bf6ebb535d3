//! What counts as unhealthy, and what an operator should do about each case.

use itertools::Itertools;
use pando_types::{Error, ErrorCode};

use super::report::{Report, TableReport};
use super::{Member, counted};
use crate::clock::unix_now;

/// Seconds that a replica or a DDL entry may be behind. A restart takes less.
const PATIENCE: u64 = 60;
/// A task that has failed this often is not merely unlucky.
const FAILED_TRIES: u32 = 3;

pub struct Problem {
    pub cause: String,
    pub remedy: String,
}

macro_rules! problem {
    ($cause:literal, $remedy:literal) => {
        Problem { cause: format!($cause), remedy: format!($remedy) }
    };
}

/// `shard` is all the members of `member`'s shard. `all_answer` is about those of every cluster.
pub fn of(member: &Member, shard: &[Member], all_answer: bool) -> Vec<Problem> {
    let answering = shard.iter().filter(|other| other.report.is_ok()).count();
    let report = match &member.report {
        Ok(report) => report,
        Err(error) => return vec![unreachable(error, answering)],
    };
    let mut problems = Vec::from_iter(of_node(report));
    if let Some(oldest) = member.pending_ddl.first()
        && let age = u64::from(unix_now()).saturating_sub(oldest.created_at as u64 / 1000)
        && age > PATIENCE
    {
        let entry = &oldest.name;
        problems.push(problem!(
            "It has not finished the DDL entry {entry} after {age} seconds, and later entries wait behind it.",
            "Look up the entry in system.distributed_ddl_queue, and its statement in the node's system.processes and log."
        ));
    }
    // Whatever else is wrong without a coordinator follows from that.
    let tables = report.tables.iter().filter(|_| !report.has_lost_coordinator);
    problems.extend(tables.flat_map(|table| of_table(table, all_answer)));
    problems
}

fn unreachable(error: &Error, others: usize) -> Problem {
    let reason = error.message.trim_end_matches('.');
    if error.code == ErrorCode::AUTHENTICATION_FAILED {
        problem!(
            "It refuses this node's login: {reason}.",
            "Correct the user and password, or the secret, in <remote_servers>."
        )
    } else if others == 0 {
        problem!(
            "It does not answer, and its shard has no other replica that does. Queries of the shard fail, and its inserts wait in spools. {reason}.",
            "Start it, or mend the network. Do not wipe its disk, which may hold the last copy of some rows."
        )
    } else {
        problem!(
            "It does not answer, so its shard has one copy fewer. {reason}.",
            "Start it, or mend the network. It catches up by itself, even from an empty disk."
        )
    }
}

fn of_node(report: &Report) -> impl Iterator<Item = Problem> {
    let (free, is_full) = (report.free_bytes >> 20, report.is_short_of_room);
    let coordinator = report.has_lost_coordinator.then(|| {
        problem!(
            "It is not connected to ZooKeeper, so its replicated tables take no writes.",
            "Check that a majority of the ZooKeeper servers is running, and that this node can reach them."
        )
    });
    let disk = is_full.then(|| {
        problem!("Its disk has only {free} MiB free.", "Free some space or drop old partitions, before inserts fail.")
    });
    coordinator.into_iter().chain(disk)
}

fn of_table(table: &TableReport, all_answer: bool) -> Vec<Problem> {
    let (TableReport { name, lag, .. }, mut problems) = (table, Vec::new());
    if let Some(Error { message, .. }) = &table.broken {
        problems.push(problem!("{name} cannot be opened: {message}", "Remove the cause, and restart the node."));
    }
    if let Some(replica) = &table.replica {
        if let Some(Error { message, .. }) = &replica.read_only {
            problems.push(problem!(
                "{name} takes no writes: {message}",
                "If ZooKeeper lost the table, or the replica was dropped by mistake, run SYSTEM RESTORE REPLICA {name}."
            ));
        }
        if replica.lost_parts > 0 {
            let lost = counted(replica.lost_parts, "part");
            problems.push(problem!(
                "{name} has given up {lost}, whose only copy was on a disk that is gone.",
                "The node's log names them. Insert their rows again, or restore them from a backup."
            ));
        }
        // A node that does not answer has a problem of its own, which explains this one.
        let absent = replica.members.iter().filter(|(_, is_active)| !**is_active).map(|(name, _)| name).join(", ");
        if all_answer && !absent.is_empty() {
            problems.push(problem!(
                "{name} has replicas that are not active: {absent}.",
                "Start or attach them. For one that is gone for good, run SYSTEM DROP REPLICA."
            ));
        }
    }
    if let Some(failure) = table.failure.as_ref().filter(|failure| failure.tries >= FAILED_TRIES) {
        let (part, tries, message) = (&failure.part, failure.tries, &failure.error.message);
        problems.push(if failure.is_fetch {
            problem!(
                "{name} has failed {tries} times to fetch part {part}: {message}",
                "Start a replica that has the part, and check that this node reaches its interserver_http_port."
            )
        } else {
            problem!(
                "{name} has failed {tries} times to make part {part}: {message}",
                "Remove the cause. If it is a mutation, KILL MUTATION withdraws it."
            )
        });
    } else if *lag > PATIENCE {
        problems.push(problem!(
            "{name} lacks parts that were inserted {lag} seconds ago, so its queries wait for them.",
            "Run SYSTEM START FETCHES {name} if fetches were stopped. system.replication_queue shows what is left."
        ));
    }
    for spool in &table.spools {
        let (inserts, path) = (counted(spool.files, "insert"), spool.path.display());
        if spool.files > 0 && spool.is_blocked {
            problems.push(problem!(
                "{name} holds {inserts} for another shard, and its sends are stopped.",
                "Run SYSTEM START DISTRIBUTED SENDS {name}."
            ));
        } else if let Some(Error { message, .. }) = spool.last_error.as_ref().filter(|_| spool.files > 0) {
            problems.push(problem!(
                "{name} holds {inserts} that another shard has not taken: {message}",
                "Bring that shard back, and they are delivered. Keep this node's disk until then."
            ));
        }
        if spool.broken_files > 0 {
            let broken = counted(spool.broken_files, "spooled insert");
            problems.push(problem!(
                "{name} has set aside {broken} that cannot be delivered.",
                "Insert their rows again, then delete the broken files under {path}."
            ));
        }
    }
    problems
}
