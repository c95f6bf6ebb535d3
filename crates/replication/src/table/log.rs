//! Reading the log and appending to it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use pando_coordination as coordination;
use pando_types::{Error, ErrorKind, Result, error, fail};
use tokio::time::{Instant, sleep, timeout};

use super::{Inner, RETRY_PAUSE, Table};
use crate::fold::{Change, Entry, Progress, State};
use crate::layout::is_taken;

/// Entries kept in memory, to bring a peer up to date without the coordinator.
const RECENT_ENTRIES: usize = 256;
/// Entries asked for at once by a replica that is far behind.
const MAX_READ_AHEAD: u64 = 128;
/// After this long without a new entry, a follower makes sure that its place is still in the log.
const QUIET_LOG: Duration = Duration::from_millis(100);
/// How long a write goes on trying while the coordinator cannot be reached.
pub(super) const WRITE_PATIENCE: Duration = Duration::from_secs(5);

/// Makes one table's changes from its newest state, or with `None` calls the append off. It is called again after each
/// conflict. Its first argument is the table's place in the list.
pub(super) trait Draft: FnMut(usize, &mut Inner) -> Result<Option<Vec<Change>>> + Send {}
impl<F: FnMut(usize, &mut Inner) -> Result<Option<Vec<Change>>> + Send> Draft for F {}

/// An entry on its way to the coordinator.
struct Sent<'a> {
    table: &'a Table,
    position: u64,
    progress: Progress,
    text: Arc<str>,
}

impl Table {
    /// Applies the entry at `position`, unless that has been done. Returns false if it is of another incarnation.
    pub(super) fn absorb(&self, position: u64, text: Arc<str>) -> Result<bool> {
        let entry = Entry::parse(&text)?;
        let mut inner = self.inner.lock();
        if entry.incarnation != inner.state.incarnation {
            return Ok(false);
        }
        if position == inner.state.position + 1 {
            inner.state.apply(&entry);
            inner.note_applied(&entry, self);
            inner.recent.push_back(text);
            if inner.recent.len() > RECENT_ENTRIES {
                inner.recent.pop_front();
            }
            self.changed.raise();
        }
        Ok(true)
    }

    /// Reads on until an entry is missing, which need not be the end. Gives the position before that one, or `None` if
    /// the log is another's. It stops early at `enough`.
    async fn read_on(&self, enough: u64) -> Result<Option<u64>> {
        let mut read = 0;
        loop {
            let (next, ahead) = (self.position() + 1, read.clamp(1, MAX_READ_AHEAD));
            let paths = Vec::from_iter((next..next + ahead).map(|position| self.layout.entry(position)));
            let nodes = try_join_all(paths.iter().map(|path| self.layout.coordinator.get(path))).await?;
            for (position, node) in (next..).zip(nodes) {
                let Some(node) = node else { return Ok(Some(position - 1)) };
                if !self.absorb(position, node.text().into())? {
                    return Ok(None);
                }
            }
            read += ahead;
            if self.position() >= enough {
                return Ok(Some(enough));
            }
        }
    }

    /// Whether `position` is still in the log. A missing next entry marks the end only if it is, afterwards.
    async fn is_anchored(&self, position: u64) -> Result<bool> {
        match self.layout.coordinator.get(&self.layout.entry(position)).await? {
            Some(node) => self.absorb(position, node.text().into()),
            None => Ok(false),
        }
    }

    /// Reads to the end of the log, as the coordinator's server has it.
    pub(super) async fn pull(&self) -> Result<()> {
        loop {
            if let Some(last) = self.read_on(u64::MAX).await?
                && self.is_anchored(last).await?
            {
                return Ok(());
            }
            self.restart_from_snapshot().await?;
        }
    }

    /// Reads every entry that was committed before this call.
    pub(super) async fn pull_all(&self) -> Result<()> {
        self.layout.synchronize().await?;
        self.pull().await
    }

    pub(super) async fn reach(&self, position: u64) -> Result<()> {
        if self.position() < position {
            self.read_on(position).await?;
        }
        if self.position() < position { self.pull_all().await } else { Ok(()) }
    }

    /// For a replica whose place in the log is gone: trimmed, restored elsewhere, or lost.
    async fn restart_from_snapshot(&self) -> Result<()> {
        let position = self.position();
        self.layout.synchronize().await?;
        let anchored = self.is_anchored(position).await?;
        let snapshot = self.layout.read_snapshot().await?;
        let mut inner = self.inner.lock();
        match snapshot.filter(|snapshot| snapshot.lineage == inner.state.lineage) {
            Some(snapshot)
                if snapshot.incarnation != inner.state.incarnation || snapshot.position > inner.state.position =>
            {
                inner.replace_state(snapshot, self);
                self.changed.raise();
                Ok(())
            }
            Some(snapshot) if anchored || snapshot.position > position || inner.state.position != position => Ok(()),
            _ => Err(self.lost()),
        }
    }

    pub(super) fn lost(&self) -> Error {
        let (name, path) = (&self.config.name, &self.layout.path);
        error!(
            TABLE_IS_READ_ONLY,
            "Table {name} is read-only: its log is no longer at {path} in ZooKeeper. Its data is untouched. \
             Run SYSTEM RESTORE REPLICA to write to it again"
        )
    }

    /// Keeps up with the log. An idle table holds one watch and sends nothing.
    pub(super) async fn follow(self: Arc<Self>) {
        loop {
            if let Err(error) = self.follow_one().await {
                self.pause_after(&error).await;
            }
        }
    }

    /// Waits until the next entry has been applied, or until the watch for it may have missed something.
    async fn follow_one(&self) -> Result<()> {
        let position = self.position();
        let next = self.layout.entry(position + 1);
        let created = async {
            let Some(mut created) = self.layout.coordinator.watch_for_creation(&next).await? else { return Ok(true) };
            // On a busy table the entry comes first, and shows that this was the end.
            if timeout(QUIET_LOG, &mut created).await.is_err() {
                if !self.is_anchored(position).await? {
                    return Ok(false);
                }
                created.await;
            }
            Result::<_>::Ok(true)
        };
        let may_be_there = tokio::select! {
            biased;
            () = self.changed.until(|| (self.position() != position).then_some(())) => return Ok(()),
            may_be_there = created => may_be_there?,
        };
        match if may_be_there { self.layout.coordinator.get(&next).await? } else { None } {
            Some(node) if self.absorb(position + 1, node.text().into())? => Ok(()),
            _ => self.pull().await,
        }
    }

    pub(super) async fn append(
        &self,
        ddl: Option<&str>,
        mut draft: impl FnMut(&mut Inner) -> Result<Option<Vec<Change>>> + Send,
    ) -> Result<bool> {
        append(&[self], ddl, |_, inner: &mut Inner| draft(inner)).await
    }

    /// Appends what this replica has to report, if anything.
    pub(super) async fn report(&self) -> Result<()> {
        self.append(None, |_| Ok(Some(Vec::new()))).await.map(drop)
    }

    /// Adds this replica's reports to `changes`. Returns `None` if there is nothing to say.
    fn compose(&self, inner: &mut Inner, mut changes: Vec<Change>, ddl: Option<&str>) -> Result<Option<Entry>> {
        if !changes.iter().any(|change| matches!(change, Change::Join { .. })) {
            self.check_member(&inner.state)?;
        }
        // Comparing the disk with the state goes through every part, which an insert should not wait for.
        let reports = if changes.is_empty() { self.reports(inner) } else { Some(self.answers(inner)) };
        if changes.is_empty() && ddl.is_none() && reports.is_none() {
            return Ok(None);
        }
        // Reports go last, since they may reshape parts that the changes name.
        changes.extend(reports.into_iter().flatten());
        inner.progress.append += 1;
        let mut progress = inner.progress.clone();
        for change in &changes {
            if let Change::Add { id, .. } = change {
                progress.staged.remove(id.serial);
            }
        }
        let (incarnation, replica) = (inner.state.incarnation, self.config.replica.clone());
        Ok(Some(Entry { incarnation, replica, progress, time: self.host.now(), ddl: ddl.map(str::to_owned), changes }))
    }

    pub(super) fn check_member(&self, state: &State) -> Result<()> {
        let (name, replica) = (&self.config.name, &self.config.replica);
        match state.members.get(replica) {
            Some(member) if member.progress.writer == self.writer => Ok(()),
            Some(member) => {
                fail!(TABLE_IS_READ_ONLY, "Table {name} is read-only: {} is replica {replica} now", member.address)
            }
            None => fail!(
                TABLE_IS_READ_ONLY,
                "Table {name} is read-only: replica {replica} was dropped. SYSTEM RESTORE REPLICA joins it again"
            ),
        }
    }
}

/// Appends to the logs of tables that share a coordinator, in one transaction. Returns false if a draft called it off.
///
/// It is safe to give up on an append at any point. If it lands later, it does so at the position that it was made
/// for; and whatever this replica says next, such as that it has abandoned the staged parts, competes for that same
/// position or is said knowing who took it.
pub(super) async fn append(tables: &[&Table], ddl: Option<&str>, draft: impl Draft) -> Result<bool> {
    let mut in_order = tables.to_vec();
    in_order.sort_by_key(|table| table.writer);
    let mut turns = Vec::new();
    for table in in_order {
        turns.push(table.appending.lock().await);
    }
    append_in_turn(tables, ddl, draft).await
}

/// The same for a caller that holds each table's `appending` lock.
pub(super) async fn append_in_turn(tables: &[&Table], ddl: Option<&str>, mut draft: impl Draft) -> Result<bool> {
    let mut deadline = Instant::now() + WRITE_PATIENCE;
    loop {
        let (mut sent, mut operations) = (Vec::new(), Vec::new());
        for (index, table) in tables.iter().enumerate() {
            let mut inner = table.inner.lock();
            if ddl.is_some_and(|statement| inner.state.has_run(statement)) {
                return Ok(true);
            }
            let Some(changes) = draft(index, &mut inner)? else { return Ok(false) };
            if let Some(entry) = table.compose(&mut inner, changes, ddl)? {
                let text = entry.to_text()?;
                operations.extend(table.layout.append(&inner.state, &entry, &text));
                sent.push(Sent {
                    table,
                    position: inner.state.position + 1,
                    progress: entry.progress,
                    text: text.into(),
                });
            }
        }
        if sent.is_empty() || settle(&sent, operations, deadline).await? {
            return Ok(true);
        }
        deadline = Instant::now() + WRITE_PATIENCE;
    }
}

/// Sends a transaction until its outcome is known: true if it landed, false if another entry took one of its places.
/// Sending it again is harmless, since only one copy can land.
async fn settle(sent: &[Sent<'_>], operations: Vec<coordination::Op>, deadline: Instant) -> Result<bool> {
    let first = sent[0].table;
    let mut in_doubt = false;
    let cause = loop {
        let error = match first.layout.coordinator.commit(operations.clone()).await {
            Ok(_) => {
                return sent
                    .iter()
                    .try_for_each(|sent| sent.table.absorb(sent.position, sent.text.clone()).map(drop))
                    .map(|()| true);
            }
            Err(conflict @ coordination::Error::Conflict { .. }) => match read_outcome(sent, conflict).await {
                Ok(Some(landed)) => return Ok(landed),
                Ok(None) if !in_doubt => return Ok(false),
                Ok(None) => break error!(TABLE_IS_READ_ONLY, "This replica has been replaced"),
                Err(error) => error,
            },
            Err(error @ coordination::Error::Refused(_)) => break error!(BAD_ARGUMENTS, "{error}"),
            Err(error) => {
                in_doubt |= error == coordination::Error::OutcomeUnknown;
                error.into()
            }
        };
        let passing = error.kind() == ErrorKind::Unavailable && error != first.lost();
        if !passing || Instant::now() >= deadline {
            break error;
        }
        sleep(RETRY_PAUSE).await;
    };
    if in_doubt {
        fail!(
            UNKNOWN_STATUS_OF_INSERT,
            "The change to {} may or may not have been made: {}",
            first.config.name,
            cause.message
        )
    }
    Err(cause)
}

/// After a conflict, reads who took the places. `None` if this writer has been fenced, and its traces with it.
async fn read_outcome(sent: &[Sent<'_>], conflict: coordination::Error) -> Result<Option<bool>> {
    let mut moved = false;
    for Sent { table, position, .. } in sent {
        let incarnation = table.inner.lock().state.incarnation;
        if !(is_taken(&conflict) && table.read_on(u64::MAX).await?.is_some() && table.position() >= *position) {
            table.pull().await?;
        }
        let inner = table.inner.lock();
        moved |= inner.state.position >= *position || inner.state.incarnation != incarnation;
    }
    if !moved {
        for Sent { table, .. } in sent {
            table.restart_from_snapshot().await?;
        }
        return Err(conflict.into());
    }
    let landed = sent.iter().map(|Sent { table, progress, .. }| {
        let logged = table.inner.lock().state.members.get(&table.config.replica)?.progress.clone();
        (logged.writer == progress.writer).then_some(logged.append == progress.append)
    });
    Ok(landed.min().flatten())
}
