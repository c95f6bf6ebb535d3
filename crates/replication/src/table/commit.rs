//! Committing inserts: in groups, to several tables at once, and each exactly once.
//!
//! Inserts that arrive while one group commits form the next. A group is judged against the log, its small inserts
//! become one part for each partition, and one transaction logs it all. If the log has moved on meanwhile and a verdict
//! changes with it, the group is judged and built again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use pando_types::{Result, error, fail};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::log::append;
use super::staging::{Rows, StagedPart, Write, types_agree};
use super::{Inner, Table};
use crate::attempts::Fate;
use crate::exchange::Ask;
use crate::fold::{Block, Change, Inquiry, InsertKey, Verdict};
use crate::identity::{InsertId, Matching};

/// Inserts in one group, at a few hundred bytes of entry each.
const MAX_GROUP_WRITES: usize = 512;
/// The next group waits for its members as long as the last took to commit, and at most this long.
const LONGEST_GATHERING: Duration = Duration::from_millis(20);
/// How long an initiator takes, at most, to have an answer noted in the log. One that cannot be asked gets this long.
const NOTING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Group {
    waiting: Vec<Member>,
    committing: bool,
    /// Dropped once this many are waiting.
    expected: Option<(usize, oneshot::Sender<()>)>,
}

/// One statement's writes, which commit together or not at all.
struct Member {
    writes: Vec<Write>,
    inquiries: Vec<Inquiry>,
    reply: oneshot::Sender<Result<Outcome>>,
}

enum Outcome {
    /// With the verdict on each write.
    Logged(Vec<Verdict>),
    /// A column has changed its type since the rows were staged.
    Outdated,
}

/// The shared parts of a group, by the table's writer, and the writes that went into each.
type Shared = Vec<(Arc<StagedPart>, Vec<(usize, usize)>)>;

/// Commits writes to tables that share a coordinator, all or none, and returns once they are safe to acknowledge.
/// They are grouped with others whose first write is to the same table.
pub async fn commit(mut writes: Vec<Write>) -> Result<()> {
    writes.retain(|write| !write.rows.is_empty() || write.id.delivery.is_some());
    while let Some(first) = writes.first().map(|write| write.table.clone()) {
        try_join_all(writes.iter().map(|write| write.table.writable())).await?;
        writes = match first.submit(writes.clone()).await? {
            Outcome::Outdated => try_join_all(writes.into_iter().map(Write::bring_up_to_date)).await?,
            Outcome::Logged(verdicts) => {
                let mut again = Vec::new();
                for (write, verdict) in writes.into_iter().zip(verdicts) {
                    if let Verdict::Repeat(first_copy) = verdict
                        && !write.table.secure(&first_copy).await?
                    {
                        again.push(write);
                    }
                }
                again
            }
        };
    }
    Ok(())
}

impl Table {
    async fn submit(self: &Arc<Self>, writes: Vec<Write>) -> Result<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let member = Member { inquiries: vec![Inquiry::default(); writes.len()], writes, reply };
        let idle = {
            let group = &mut self.inner.lock().group;
            group.waiting.push(member);
            group.expected.take_if(|(count, _)| group.waiting.len() >= *count);
            !std::mem::replace(&mut group.committing, true)
        };
        if idle {
            self.spawn(self.clone().commit_groups());
        }
        let closed =
            || Err(error!(UNKNOWN_STATUS_OF_INSERT, "Table {} was closed during the insert", self.config.name));
        tokio::select! {
            biased;
            outcome = outcome => outcome.unwrap_or_else(|_| closed()),
            () = self.stop.cancelled() => closed(),
        }
    }

    async fn commit_groups(self: Arc<Self>) {
        loop {
            let mut waiting = {
                let group = &mut self.inner.lock().group;
                group.committing = !group.waiting.is_empty();
                std::mem::take(&mut group.waiting)
            };
            if waiting.is_empty() {
                return;
            }
            let (began, answered) = (Instant::now(), waiting.len());
            while !waiting.is_empty() {
                let mut members = self.form_group(&mut waiting);
                match self.commit_group(&mut members, &mut waiting).await {
                    Ok(verdicts) => members
                        .into_iter()
                        .zip(verdicts)
                        .for_each(|(member, verdicts)| member.finish(Ok(Outcome::Logged(verdicts)))),
                    Err(error) => members.into_iter().for_each(|member| member.finish(Err(error.clone()))),
                }
            }
            if answered > 1 {
                self.await_returning(answered, began.elapsed().min(LONGEST_GATHERING)).await;
            }
        }
    }

    /// Clients that were just answered mostly come straight back. Without this wait they would miss the next group, and
    /// there would be twice as many groups, each with its syncs and its transaction. A lone client never waits.
    async fn await_returning(&self, answered: usize, patience: Duration) {
        let (sender, all_back) = oneshot::channel();
        {
            let group = &mut self.inner.lock().group;
            group.expected = Some(((group.waiting.len() + answered).min(MAX_GROUP_WRITES), sender));
        }
        drop(timeout(patience, all_back).await);
    }

    /// Takes from `waiting` the members that can be judged without regard to one another.
    fn form_group(&self, waiting: &mut Vec<Member>) -> Vec<Member> {
        waiting.retain(|member| !member.reply.is_closed());
        let mut taken = BTreeMap::<_, Vec<InsertId>>::new();
        let mut count = 0;
        let fits = |member: &mut Member| {
            let clashes = |write: &Write| {
                taken
                    .get(&(write.table.writer, write.id.digest))
                    .is_some_and(|ids| ids.iter().any(|id| self.may_repeat(id, &write.id)))
            };
            let fits = count < MAX_GROUP_WRITES && !member.writes.iter().any(clashes);
            for write in member.writes.iter().filter(|_| fits) {
                taken.entry((write.table.writer, write.id.digest)).or_default().push(write.id.clone());
                count += 1;
            }
            fits
        };
        waiting.extract_if(.., fits).collect()
    }

    /// Whether one of two inserts with the same digest could be the other's retry.
    fn may_repeat(&self, one: &InsertId, other: &InsertId) -> bool {
        let unrelated = |id: &InsertId| match id.matching {
            Matching::Never => true,
            Matching::Retries => self.host.attempts.fate(id.attempt.id) == Fate::Waiting,
            Matching::Token | Matching::Equal => false,
        };
        one.attempt == other.attempt
            || (one.query.is_some() && one.query == other.query)
            || !(unrelated(one) && unrelated(other))
    }

    /// Returns the verdicts on those that are still `members` by then. Some may have gone back to `waiting`.
    async fn commit_group(&self, members: &mut Vec<Member>, waiting: &mut Vec<Member>) -> Result<Vec<Vec<Verdict>>> {
        let mut built: Option<(Vec<Vec<bool>>, Shared)> = None;
        loop {
            let before = members.len();
            let verdicts = self.judge_all(members, waiting).await;
            let stored = Vec::from_iter(
                verdicts.iter().map(|each| Vec::from_iter(each.iter().map(|verdict| *verdict == Verdict::Store))),
            );
            let shared = match built.take() {
                Some((built_for, shared)) if built_for == stored && members.len() == before => shared,
                _ => build_shared_parts(members, &stored).await?,
            };
            let mut tables =
                Vec::from_iter(members.iter().flat_map(|member| &member.writes).map(|write| &*write.table));
            tables.sort_by_key(|table| table.writer);
            tables.dedup_by_key(|table| table.writer);
            let draft = |index: usize, inner: &mut Inner| Ok(draft(tables[index], inner, members, &verdicts, &shared));
            if append(&tables, None, draft).await? {
                return Ok(verdicts);
            }
            built = Some((stored, shared));
        }
    }

    /// Finds the verdict on every write, asking initiators as need be, and sends away the members that cannot go on.
    async fn judge_all(&self, members: &mut Vec<Member>, waiting: &mut Vec<Member>) -> Vec<Vec<Verdict>> {
        let judged = join_all(members.iter_mut().map(|member| self.judge_member(member))).await;
        let (mut verdicts, mut paired) = (Vec::new(), BTreeSet::new());
        for (member, judged) in std::mem::take(members).into_iter().zip(judged) {
            let Some(judged) = judged else {
                member.finish(Ok(Outcome::Outdated));
                continue;
            };
            // An unanswered insert pairs with one repeat, so a second must see the first in the log.
            let mut repeats = member.writes.iter().zip(&judged).filter_map(|(write, verdict)| match verdict {
                Verdict::Repeat(key) => Some((write.table.writer, *key)),
                _ => None,
            });
            if repeats.all(|key| paired.insert(key)) || members.is_empty() {
                verdicts.push(judged);
                members.push(member);
            } else {
                waiting.push(member);
            }
        }
        verdicts
    }

    /// `None` if it cannot commit as it is.
    async fn judge_member(&self, member: &mut Member) -> Option<Vec<Verdict>> {
        let (mut verdicts, mut has_waited) = (Vec::new(), false);
        for (write, inquiry) in member.writes.iter().zip(&mut member.inquiries) {
            verdicts.push(loop {
                let (verdict, twins) = write.table.look(|inner| {
                    let twins = inner.state.ledger.twins(write.id.digest).map(|(key, _)| key.attempt);
                    let verdict = judge(inner, write, inquiry);
                    (
                        verdict.clone(),
                        if matches!(verdict, Some(Verdict::Ask(_))) { twins.collect() } else { BTreeSet::new() },
                    )
                });
                let Verdict::Ask(attempts) = verdict.clone()? else { break verdict? };
                let fates = self.host.fates(&attempts).await;
                let in_doubt = fates.iter().any(|(id, fate)| *fate == Fate::InDoubt && *id != write.id.attempt.id);
                if in_doubt && !std::mem::replace(&mut has_waited, true) {
                    tokio::time::sleep(NOTING_TIME).await;
                    drop(write.table.pull().await);
                    continue;
                }
                if member.reply.is_closed() {
                    return None;
                }
                inquiry.learn(twins, fates);
            });
        }
        Some(verdicts)
    }

    /// Makes sure that the first copy of a repeated insert is as safe as a new insert would be. Returns false if it is
    /// no longer there to be repeated.
    async fn secure(self: &Arc<Self>, key: &InsertKey) -> Result<bool> {
        self.catch_up().await?;
        let find = || self.look(|inner| inner.state.ledger.get(key).cloned());
        let Some(stored) = find() else { return Ok(false) };
        if !self.look(|inner| stored.blocks.iter().all(|block| self.has_two_copies(inner, block))) {
            self.hold(&stored.blocks).await?;
            self.ask_live_peers(|| Ask::Hold(stored.blocks.clone())).await;
        }
        if find().is_some_and(|stored| stored.torn) {
            fail!(
                DUPLICATE_DATA_PART,
                "This insert repeats one that has lost some of its rows with a disk, and kept others. Delete those, and send it under another id"
            )
        }
        Ok(find().is_some())
    }

    fn has_two_copies(&self, inner: &Inner, block: &Block) -> bool {
        let records = inner
            .state
            .partition(&block.partition)
            .flat_map(|root| root.tree())
            .filter(|record| block.is_in(&record.name));
        let disks = BTreeSet::from_iter(records.flat_map(|record| &record.holders));
        disks.is_empty() || (disks.len() >= 2 && disks.contains(&self.disk))
    }

    /// Gets these blocks onto this disk, and has the log say so.
    pub(super) async fn hold(self: &Arc<Self>, blocks: &[Block]) -> Result<()> {
        self.pin(|name| blocks.iter().any(|block| block.is_in(name)), |_, _| ()).await?;
        self.report().await
    }
}

impl Member {
    fn finish(self, outcome: Result<Outcome>) {
        drop(self.reply.send(outcome));
    }
}

/// `None` if the write's types are no longer the table's.
fn judge(inner: &Inner, write: &Write, inquiry: &Inquiry) -> Option<Verdict> {
    let verdict = if inner.state.deduplication_window() == 0 {
        inner.state.ledger.judge(&InsertId { matching: Matching::Never, ..write.id.clone() }, inquiry)
    } else {
        inner.state.ledger.judge(&write.id, inquiry)
    };
    (verdict != Verdict::Store || types_agree(&write.schema, &inner.state.schema)).then_some(verdict)
}

async fn build_shared_parts(members: &[Member], stored: &[Vec<bool>]) -> Result<Shared> {
    let mut groups = Vec::<(&Write, Vec<_>, Vec<_>)>::new();
    let mut places = BTreeMap::<_, Vec<usize>>::new();
    for (place, write) in writes(members).filter(|((member, write), _)| stored[*member][*write]) {
        let Rows::Held(partitions) = &write.rows else { continue };
        for (partition, batch) in partitions.iter() {
            let alike = places.entry((write.table.writer, partition)).or_default();
            let found = alike.iter().copied().find(|group| Arc::ptr_eq(&groups[*group].0.schema, &write.schema));
            let group = found.unwrap_or_else(|| {
                alike.push(groups.len());
                groups.push((write, Vec::new(), Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push(batch.clone());
            groups[group].2.push(place);
        }
    }
    let parts = groups.into_iter().map(|(write, batches, places)| {
        let staged = write.table.clone().stage_part(write.schema.clone(), batches, None);
        async { Ok((staged.await?, places)) }
    });
    try_join_all(Vec::from_iter(parts)).await
}

/// Each write, after the index of its member and its index there.
fn writes(members: &[Member]) -> impl Iterator<Item = ((usize, usize), &Write)> {
    let members = members.iter().enumerate();
    members
        .flat_map(|(member, each)| each.writes.iter().enumerate().map(move |(index, write)| ((member, index), write)))
}

/// One table's share of the group, or `None` if a verdict no longer holds.
fn draft(
    table: &Table,
    inner: &Inner,
    members: &[Member],
    verdicts: &[Vec<Verdict>],
    shared: &Shared,
) -> Option<Vec<Change>> {
    let (mut adds, mut inserts) = (Vec::new(), Vec::new());
    let parts = writes(members).flat_map(|(_, write)| write.rows.parts()).chain(shared.iter().map(|(part, _)| part));
    let (mut numbers, mut added) =
        (inner.state.blocks.for_partitions(parts.map(|part| &part.partition)), BTreeMap::new());
    let mut block_of = |part: &StagedPart| {
        let number = *added.entry(part.id).or_insert_with(|| {
            let (change, number) = part.add(&mut numbers);
            adds.push(change);
            number
        });
        Block { partition: part.partition.clone(), number }
    };
    for (place @ (member, index), write) in writes(members).filter(|(_, write)| write.table.writer == table.writer) {
        let verdict = judge(inner, write, &members[member].inquiries[index])
            .filter(|verdict| *verdict == verdicts[member][index])?;
        let key = write.id.key();
        match verdict {
            Verdict::Store => {
                let in_shared = shared.iter().filter(|(_, places)| places.contains(&place)).map(|(part, _)| part);
                let blocks = write.rows.parts().iter().chain(in_shared).map(|part| block_of(part)).collect();
                inserts.push(Change::Insert { key, stored: write.id.stored_in(blocks) });
            }
            // The repeat takes the first copy's place: if it goes unanswered too, the next retry pairs with it.
            Verdict::Repeat(first)
                if first != key && (write.id.matching != Matching::Token || write.id.delivery.is_some()) =>
            {
                let first_copy = inner.state.ledger.get(&first)?;
                let stored =
                    crate::fold::Stored { torn: first_copy.torn, ..write.id.stored_in(first_copy.blocks.clone()) };
                inserts.extend([Change::Paired { key: first }, Change::Insert { key, stored }]);
            }
            _ => {}
        }
    }
    adds.extend(inserts);
    Some(adds)
}
