//! One replica of one table.
//!
//! [`Table`] is one type in several files. What it knows is in [`Inner`], behind one lock that is never held across a
//! wait, and every change raises one signal. Five tasks run for as long as it is open:
//!
//! | task | file | keeps |
//! |---|---|---|
//! | `follow` | `log` | the state up with the log |
//! | `attend` | `membership` | the replica a live member, and someone the leader |
//! | `work` | `queue` | the disk up with the state |
//! | `lead` | `leader` | merges and mutations planned, and the log short |
//! | `tidy` | `tidy` | the log told of the disk, and the disk free of what is past |
//!
//! The last three look only at the partitions on the `agenda`.

mod agenda;
mod alter;
mod backup;
mod commit;
mod copying;
mod leader;
mod log;
mod membership;
mod opening;
mod optimize;
mod partitions;
mod peers;
mod queue;
mod read;
mod staging;
pub mod status;
mod store;
mod tidy;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pando_coordination::Coordinator;
use pando_storage::{CompiledSchema, Part, Snapshot, TableSchema};
use pando_types::{Error, ErrorKind, Result, error, fail};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use alter::Alteration;
pub use backup::{Restoration, restore_together, snapshots_together};
pub use commit::commit;
pub use opening::Opening;
pub use optimize::Optimize;
pub use partitions::Selection;
use peers::Peer;
pub use read::Freshness;
pub use staging::{Staging, Write};

use crate::fold::{Change, Entry, Progress, State};
use crate::host::Host;
use crate::layout::Layout;
use crate::names::{Id, PartId, PartName};
use crate::signal::Signal;

/// Between tries of something that failed for a passing reason.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Between looks at something that only a person can put right.
const LONG_PAUSE: Duration = Duration::from_secs(2);

/// For each part, between two looks that go through all of them. It keeps their share of a core the same at any size.
const PAUSE_PER_PART: Duration = Duration::from_micros(10);

pub struct TableConfig {
    /// `database.table`, for messages.
    pub name: String,
    /// A folder for this table alone. It stays the same when the table is renamed.
    pub folder: PathBuf,
    pub coordinator: Arc<dyn Coordinator>,
    pub path: String,
    pub replica: String,
    /// False for a plain `MergeTree`, whose `coordinator` is the node's own store and whose `path` is never shared.
    pub replicated: bool,
}

/// What `SYSTEM STOP` and `SYSTEM START` switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// The rewriting of mutated parts too.
    Merges,
    TtlMerges,
    Fetches,
}

pub struct Table {
    host: Arc<Host>,
    config: TableConfig,
    layout: Layout,
    /// Made when the folder was, so a wiped disk is never taken for the old one.
    disk: Id,
    /// Made at each opening, so the log can fence an earlier one.
    writer: Id,
    inner: Mutex<Inner>,
    changed: Signal,
    /// Cuts short the pause in which reports gather.
    report_now: Notify,
    appending: tokio::sync::Mutex<()>,
    attending: tokio::sync::Mutex<()>,
    barrier: read::Barrier,
    /// Held while a part's folder comes or goes, together with its place in [`Inner::local`].
    moving: Mutex<()>,
    /// Held while the state is saved.
    saved_revision: Mutex<u64>,
    compiled: Mutex<Option<(Arc<TableSchema>, Arc<CompiledSchema>)>>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

struct Inner {
    state: State,
    /// The texts of the entries up to the state's position.
    recent: VecDeque<Arc<str>>,
    /// Counts changes of the state.
    revision: u64,
    progress: Progress,

    /// This writer is in the log, so it has seen all that its predecessors acknowledged.
    joined: bool,
    joined_incarnation: Id,
    may_rejoin: bool,
    announced: bool,
    /// Why the table cannot be written to, if it cannot.
    obstacle: Option<Error>,
    active: BTreeSet<String>,
    leader: Option<String>,
    has_resigned: bool,

    local: BTreeMap<PartId, Local>,
    /// Parts that are out of `local` and not yet off the disk.
    leaving: Vec<(PartId, PartName)>,
    /// What queries read, from the first of them until the next change.
    snapshot: Option<Snapshot>,
    agenda: agenda::Agenda,
    queue: queue::Queue,
    plans: leader::Plans,
    group: commit::Group,
    stopped: BTreeSet<Activity>,
    losses_reported: Option<PartId>,
}

/// A part on this disk.
struct Local {
    part: Arc<Part>,
    /// `None` until the log has listed it.
    name: Option<PartName>,
    standing: Standing,
}

/// What may become of a part once the log has no place for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// The log has counted on this copy, so it knows what it does in letting it go.
    Counted,
    /// The log has not heard of this copy, which may have rows that it believes to be on one other disk alone.
    Uncounted,
    /// Uncounted, and since then the log has given up rows of its partition.
    MaybeLast,
    /// It belongs to a history that the log has abandoned.
    Stray,
}

impl Local {
    fn new(part: Arc<Part>, name: Option<PartName>) -> Local {
        Local { part, name, standing: Standing::Uncounted }
    }
}

impl Table {
    /// Stops all work and leaves the data in place. The table can then be opened again.
    pub async fn close(&self) {
        self.stop.cancel();
        drop(self.update(|inner| {
            inner.obstacle = Some(self.closed());
            std::mem::take(&mut inner.group)
        }));
        self.tasks.close();
        self.tasks.wait().await;
        if self.layout.coordinator.session().borrow().connected {
            drop(timeout(LONG_PAUSE, self.layout.withdraw(&self.config.replica)).await);
        }
    }

    /// Before a planned stop: logs what is still unreported, and saves the state.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        let reported = timeout(LONG_PAUSE, self.report()).await;
        self.save_state().await.and(reported.unwrap_or(Ok(())))
    }

    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    /// As far as this replica has read. A live replica has read an `ALTER` before that is acknowledged.
    pub fn schema(&self) -> Arc<TableSchema> {
        self.look(|inner| inner.state.schema.clone())
    }

    pub fn set_running(&self, activity: Activity, running: bool) {
        self.update(|inner| {
            inner.put_all_on_agenda();
            if running { inner.stopped.remove(&activity) } else { inner.stopped.insert(activity) }
        });
    }

    /// Waits a few seconds, if need be, for the table to take writes.
    pub async fn writable(&self) -> Result<()> {
        let starting = starting(&self.config.name);
        let lasting = |obstacle: &Error| {
            *obstacle != starting && (obstacle.code == starting.code || obstacle.kind() == ErrorKind::Invalid)
        };
        let settled =
            self.changed.until(|| self.look(|inner| inner.obstacle.as_ref().is_none_or(lasting).then_some(())));
        let _ = timeout(log::WRITE_PATIENCE, settled).await;
        match self.look(|inner| inner.obstacle.clone()) {
            None => Ok(()),
            Some(obstacle) if obstacle == starting || lasting(&obstacle) => Err(obstacle),
            Some(obstacle) => {
                fail!(TABLE_IS_READ_ONLY, "Table {} is read-only for now: {}", self.config.name, obstacle.message)
            }
        }
    }

    /// A statement may find that there is nothing to do, and log nothing. That is only right on a current state.
    async fn prepare_to_write(&self) -> Result<()> {
        self.writable().await?;
        self.catch_up().await
    }

    /// Whether `ddl` names a cluster statement that has been carried out.
    fn has_run(&self, ddl: Option<&str>) -> bool {
        ddl.is_some_and(|statement| self.look(|inner| inner.state.has_run(statement)))
    }

    fn compiled(&self, schema: &Arc<TableSchema>) -> Result<Arc<CompiledSchema>> {
        let mut last = self.compiled.lock();
        if let Some((_, compiled)) = last.as_ref().filter(|(of, _)| Arc::ptr_eq(of, schema)) {
            return Ok(compiled.clone());
        }
        let compiled = CompiledSchema::new(TableSchema::clone(schema), self.host.config.expressions.clone())?;
        Ok(last.insert((schema.clone(), compiled)).1.clone())
    }

    fn closed(&self) -> Error {
        error!(TABLE_IS_READ_ONLY, "Table {} is closed", self.config.name)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.stop.is_cancelled()
    }

    fn look<T>(&self, look: impl FnOnce(&Inner) -> T) -> T {
        look(&self.inner.lock())
    }

    fn update<T>(&self, update: impl FnOnce(&mut Inner) -> T) -> T {
        let result = {
            let mut inner = self.inner.lock();
            // It may go out of date, and it would keep parts that are past on the disk.
            inner.snapshot = None;
            update(&mut inner)
        };
        self.changed.raise();
        result
    }

    /// Looks at each change until `look` finds something, or fails once the table is closed.
    async fn wait_for<T>(&self, mut look: impl FnMut(&mut Inner) -> Result<Option<T>>) -> Result<T> {
        loop {
            let changed = self.changed.next();
            if self.is_closed() {
                return Err(self.closed());
            }
            if let Some(found) = look(&mut self.inner.lock())? {
                return Ok(found);
            }
            tokio::join!(changed, self.let_changes_gather());
        }
    }

    async fn let_changes_gather(&self) {
        let pause = PAUSE_PER_PART * self.look(|inner| inner.local.len().max(inner.state.parts.len())) as u32;
        // A shorter sleep would be rounded up to this.
        if pause >= Duration::from_millis(1) {
            sleep(pause).await;
        }
    }

    fn position(&self) -> u64 {
        self.look(|inner| inner.state.position)
    }

    /// Runs `task` until it ends or the table closes.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = task => {}
            }
        });
    }

    async fn pause_after(&self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable && error.code != pando_types::ErrorCode::TABLE_IS_READ_ONLY {
            tracing::debug!("{}: {}", self.config.name, error.message);
            return sleep(RETRY_PAUSE).await;
        }
        tracing::warn!("{}: {}", self.config.name, error.message);
        let revision = self.look(|inner| inner.revision);
        let moved_on = self.changed.until(|| self.look(|inner| inner.revision != revision).then_some(()));
        let _ = timeout(LONG_PAUSE, moved_on).await;
    }
}

impl Inner {
    fn note_applied(&mut self, entry: &Entry, table: &Table) {
        self.note_new_state();
        for change in &entry.changes {
            self.put_on_agenda(change);
            match change {
                Change::Add { id, name, holders } if let Some(local) = self.local.get_mut(id) => {
                    local.name = Some(name.clone());
                    if holders.contains(&table.disk) {
                        local.standing = Standing::Counted;
                    }
                }
                Change::Holds { parts } if entry.progress.writer == table.writer => {
                    for id in parts {
                        self.local.entry(*id).and_modify(|local| local.standing = Standing::Counted);
                    }
                }
                _ => {}
            }
        }
        self.note_losses(table);
    }

    fn note_new_state(&mut self) {
        self.revision += 1;
        self.snapshot = None;
    }

    fn note_losses(&mut self, table: &Table) {
        for (_, name) in self.state.lost.iter().rev().take_while(|(id, _)| Some(*id) != self.losses_reported) {
            tracing::error!("{}: no replica has part {name} any more, so rows of it are LOST", table.config.name);
            let uncounted = self.local.values_mut().filter(|local| local.standing == Standing::Uncounted);
            for local in uncounted.filter(|local| local.part.partition_id() == name.partition) {
                local.standing = Standing::MaybeLast;
            }
        }
        self.losses_reported = self.state.lost.back().map(|(id, _)| *id);
    }

    fn replace_state(&mut self, state: State, table: &Table) {
        if state.incarnation != self.state.incarnation {
            let staged = |id: &PartId| id.writer == self.progress.writer && self.progress.staged.contains(id.serial);
            self.local.iter_mut().filter(|(id, _)| !staged(id)).for_each(|(_, local)| local.standing = Standing::Stray);
        }
        self.state = state;
        self.recent.clear();
        self.note_new_state();
        self.put_all_on_agenda();
        self.recognize_local_parts(table.disk);
        self.note_losses(table);
    }

    fn recognize_local_parts(&mut self, disk: Id) {
        for record in self.state.roots().flat_map(|root| root.tree()) {
            if let Some(local) = self.local.get_mut(&record.id) {
                local.name = Some(record.name.clone());
                local.standing = if record.holders.contains(&disk) { Standing::Counted } else { Standing::Uncounted };
            }
        }
    }

    /// The part, if it is here and not known to be damaged.
    fn sound(&self, id: PartId) -> Option<&Arc<Part>> {
        self.local.get(&id).map(|local| &local.part).filter(|part| !part.is_damaged())
    }

    fn new_part_id(&mut self) -> PartId {
        self.progress.next_part += 1;
        PartId { writer: self.progress.writer, serial: self.progress.next_part - 1 }
    }
}

fn starting(table: &str) -> Error {
    error!(TABLE_IS_READ_ONLY, "Table {table} is read-only until it has reached its log")
}
