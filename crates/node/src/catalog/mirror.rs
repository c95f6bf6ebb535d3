//! A copy of the catalog in the coordinator, from which a node that has lost its disk gets its tables back.
//!
//! It holds the databases, the views, and the tables whose rows are elsewhere too. A table whose rows were only on the
//! lost disk stays missing, so that a query over it fails and does not count too few.

use std::sync::Arc;
use std::time::Duration;

use pando_cluster::Address;
use pando_coordination::{Coordinator, Error, escape, join};
use pando_types::{ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Catalog, Records, State, difference};
use crate::Node;

const ROOT: &str = "/clickhouse/pando/nodes";

/// In the node's own store: the mirror has been read, and from now on is only written.
const RESTORED: &str = "/catalog/restored";

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// How long a statement waits for its change to reach the mirror. It gets there later all the same.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Mirror {
    coordinator: Arc<dyn Coordinator>,
    path: String,
    is_restored: watch::Sender<bool>,
    /// The last state that was copied whole.
    copied: watch::Sender<Arc<State>>,
}

impl Mirror {
    pub fn new(coordinator: Arc<dyn Coordinator>, node: &Address) -> Self {
        let path = join(ROOT, &escape(&node.to_string()));
        Self { coordinator, path, is_restored: watch::Sender::new(false), copied: watch::Sender::default() }
    }

    /// The databases that have a replica of the table at `path`, on any node.
    pub async fn databases_at(&self, path: &str) -> Result<Vec<String>> {
        let mut databases = Vec::new();
        for node in self.coordinator.children(ROOT).await? {
            let mut mirrored = State::default();
            mirrored.read(&*self.coordinator, &join(ROOT, &node)).await?;
            let definitions = mirrored.tables.values().map(|relation| &relation.definition);
            let replicas = definitions.filter(|it| it.replica().is_some_and(|replica| replica.path == path));
            databases.extend(replicas.map(|it| it.database().to_owned()));
        }
        Ok(databases)
    }

    pub async fn restored(&self) {
        let _ = self.is_restored.subscribe().wait_for(|restored| *restored).await;
    }

    /// Adds the mirror's tables to the catalog, if this disk has never done that. Waits for the coordinator.
    pub async fn restore(&self, node: &Arc<Node>) {
        while let Err(error) = self.try_to_restore(node).await {
            if error.kind() != ErrorKind::Unavailable {
                tracing::error!("Cannot get this node's tables back from {}: {}", self.path, error.message);
                sleep(100 * RETRY_PAUSE).await;
            }
            sleep(RETRY_PAUSE).await;
        }
        self.is_restored.send_replace(true);
    }

    async fn try_to_restore(&self, node: &Arc<Node>) -> Result<()> {
        if node.store.get(RESTORED).await?.is_some() {
            return Ok(());
        }
        let mut mirrored = State::default();
        mirrored.read(&*self.coordinator, &self.path).await?;
        let mut edit = node.catalog.edit().await;
        for (name, database) in mirrored.databases {
            edit.databases.entry(name).or_insert(database);
        }
        // One at a time, since together they may be more than a transaction holds.
        for (name, relation) in mirrored.tables {
            edit.tables.entry(name).or_insert(relation);
            edit.commit(None).await?;
        }
        edit.commit(None).await?;
        drop(edit);
        node.open_waiting_tables().await;
        Ok(node.store.ensure(RESTORED).await?)
    }

    /// Copies each change of the catalog, for as long as it is polled.
    pub async fn follow(&self, catalog: &Catalog) {
        let (mut states, mut sessions) = (catalog.state.subscribe(), self.coordinator.session());
        let mut known = None;
        loop {
            let state = states.borrow_and_update().clone();
            match self.copy(&state, known.take()).await {
                Ok(()) => {
                    self.copied.send_replace(state.clone());
                    tokio::select! {
                        _ = states.changed() => known = Some(state),
                        // The coordinator may have come back empty.
                        _ = sessions.changed() => {}
                    }
                }
                Err(error) => {
                    tracing::debug!("The catalog's mirror is behind: {error}");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// `known` is the state that the mirror is known to hold.
    async fn copy(&self, state: &State, known: Option<Arc<State>>) -> Result<(), Error> {
        let unlike = |state: &State, other: &State| -> Records {
            state.records(state.tables_unlike(other).iter().filter(|relation| relation.definition.outlives_disk()))
        };
        let old = match &known {
            Some(known) => unlike(known, state),
            None => {
                self.coordinator.ensure(&self.path).await?;
                let nodes = self.coordinator.child_nodes(&self.path).await?;
                nodes.into_iter().map(|(key, node)| (key, node.data.into())).collect()
            }
        };
        let new = unlike(state, &known.unwrap_or_default());
        let operations = difference(&self.path, &old, &new);
        if !operations.is_empty() {
            match self.coordinator.commit(operations.clone()).await {
                // Too much for one transaction.
                Err(Error::Refused(_)) => {
                    for operation in operations {
                        self.coordinator.commit(vec![operation]).await?;
                    }
                }
                committed => drop(committed?),
            }
        }
        Ok(())
    }

    /// Waits a moment for the catalog's present state to be copied.
    pub async fn catch_up(&self, catalog: &Catalog) {
        if self.coordinator.session().borrow().connected {
            let mut copied = self.copied.subscribe();
            let _ = timeout(PATIENCE, copied.wait_for(|copied| Arc::ptr_eq(copied, &catalog.state()))).await;
        }
    }
}
