//! Opening a replica: from its folder, from the table's log, or as a new table.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use pando_storage::{CompiledSchema, TableSchema};
use pando_types::{Result, error, fail};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Inner, Local, Table, TableConfig, starting, store};
use crate::fold::{Blocks, Progress, State};
use crate::host::Host;
use crate::layout::Layout;
use crate::signal::Signal;
use crate::texts::{columns_text, metadata_text};

#[expect(clippy::large_enum_variant, reason = "passed once, by value")]
pub enum Opening {
    /// `CREATE TABLE`: starts the table, or joins the one at its path if that has the same structure.
    Create(TableSchema),
    /// Opens what is in the folder, with or without the coordinator. If the folder is empty, as after the loss of a
    /// disk, joins the table at the path under the old name, and fails with `UNKNOWN_TABLE` if there is none.
    Attach,
}

impl Table {
    pub async fn open(host: Arc<Host>, config: TableConfig, opening: Opening) -> Result<Arc<Table>> {
        pando_coordination::check_path(&config.path).map_err(|cause| error!(BAD_ARGUMENTS, "{cause}"))?;
        if let Opening::Create(schema) = &opening {
            CompiledSchema::new(schema.clone(), host.config.expressions.clone())?;
        }
        let layout = Layout { coordinator: config.coordinator.clone(), path: config.path.clone() };
        let found = store::load(&host, &config.folder).await?;
        let fresh = found.identity.is_none();
        let (state, is_creator) = match (found.state, &opening) {
            (Some(state), _) => (state, false),
            (None, Opening::Create(schema)) => create_or_read(&host, &config, &layout, schema).await?,
            (None, Opening::Attach) => {
                let missing =
                    || error!(UNKNOWN_TABLE, "Table {} has no data here and no log at {}", config.name, config.path);
                (layout.read_snapshot().await?.ok_or_else(missing)?, false)
            }
        };
        let identity = found.identity.unwrap_or(store::Identity { disk: host.new_id(), announced: false });
        let writer = host.new_id();
        let mut inner = Inner {
            recent: VecDeque::new(),
            revision: 1,
            progress: Progress { writer, ..Progress::default() },
            joined: false,
            joined_incarnation: state.incarnation,
            may_rejoin: !identity.announced,
            announced: identity.announced,
            obstacle: Some(starting(&config.name)),
            active: BTreeSet::new(),
            leader: None,
            has_resigned: false,
            local: BTreeMap::new(),
            leaving: Vec::new(),
            snapshot: None,
            agenda: Default::default(),
            queue: Default::default(),
            plans: Default::default(),
            group: Default::default(),
            stopped: BTreeSet::new(),
            losses_reported: state.lost.back().map(|(id, _)| *id),
            state,
        };
        found.parts.into_iter().for_each(|(id, part)| inner.keep(id, Local::new(part, None)));
        inner.put_all_on_agenda();
        inner.recognize_local_parts(identity.disk);
        let table = Arc::new(Table {
            host,
            config,
            layout,
            disk: identity.disk,
            writer,
            inner: Mutex::new(inner),
            changed: Signal::default(),
            report_now: Notify::new(),
            appending: Default::default(),
            attending: Default::default(),
            barrier: Default::default(),
            moving: Mutex::default(),
            saved_revision: Mutex::default(),
            compiled: Mutex::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        // A caller that gives up leaves no tasks behind.
        let abandon = table.stop.clone().drop_guard();
        table.start(fresh, is_creator, opening).await?;
        abandon.disarm();
        Ok(table)
    }

    async fn start(self: &Arc<Self>, fresh: bool, is_creator: bool, opening: Opening) -> Result<()> {
        if self.config.replicated {
            self.host.register(&self.config.path, &self.config.replica, self)?;
        }
        if fresh {
            if !is_creator {
                self.pull().await?;
            }
            if let Opening::Create(schema) = &opening {
                check_same_structure(schema, &self.schema(), &self.config.path)?;
            }
            self.save_state().await?;
            self.save_identity(false).await?;
        }
        self.spawn(self.clone().attend());
        self.spawn(self.clone().follow());
        self.spawn(self.clone().work());
        self.spawn(self.clone().lead());
        self.spawn(self.clone().tidy());
        if matches!(opening, Opening::Create(_)) || !self.config.replicated {
            // A peer that was killed a moment ago can delay the join, but the table exists either way.
            let joined = self.writable().await;
            if matches!(opening, Opening::Create(_)) && !self.look(|inner| inner.joined) {
                return joined;
            }
        }
        Ok(())
    }
}

/// Also says whether the table was created.
async fn create_or_read(
    host: &Host,
    config: &TableConfig,
    layout: &Layout,
    schema: &TableSchema,
) -> Result<(State, bool)> {
    /// Each try is lost only to another node that creates or drops the table at the same moment.
    const TRIES: usize = 5;
    let blocks = if config.replicated { Blocks::PerPartition(BTreeMap::new()) } else { Blocks::Shared(1) };
    for _ in 0..TRIES {
        let state = State::new(host.new_id(), schema.clone(), blocks.clone());
        if layout.begin(&state, &config.replica, host.config.tuning.snapshot_piece_bytes).await? {
            return Ok((state, true));
        } else if let Some(state) = layout.read_snapshot().await? {
            return Ok((state, false));
        }
    }
    fail!(KEEPER_EXCEPTION, "{} holds the remains of a table that can be neither joined nor cleared", config.path)
}

fn check_same_structure(ours: &TableSchema, theirs: &TableSchema, path: &str) -> Result<()> {
    let (ours, theirs) = (
        [columns_text(&ours.columns), metadata_text(ours)].concat(),
        [columns_text(&theirs.columns), metadata_text(theirs)].concat(),
    );
    match ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs) {
        Some((ours, theirs)) => {
            fail!(METADATA_MISMATCH, "The table at {path} has '{theirs}' where this one has '{ours}'")
        }
        None => Ok(()),
    }
}
