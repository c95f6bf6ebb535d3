//! Starting, running and stopping a node.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use futures::future::join_all;
use pando_cluster::{Config, Connections, ddl};
use pando_coordination::{Coordinator, Store, ZooKeeper};
use pando_query::{Engine, EngineConfig};
use pando_replication::{Environment, ExchangeKey, Host, HostConfig, HttpNetwork, RealEnvironment, Tuning};
use pando_storage::{CompiledSchema, Disk, LocalDisk, TableSchema};
use pando_types::{Error, Result, error, fail};
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::{Catalog, Mirror};
use crate::memory::MemoryPlan;
use crate::processes::Processes;
use crate::session::NamedSessions;
use crate::{insert, settings};

const MARK_FILE: &str = "pando";
const MARK: &str = "Pando's data folder, version 1\n";

/// How often the configuration files are looked at, and unfinished chores tried again.
const CHORE_PERIOD: Duration = Duration::from_secs(1);

/// How long a node with an empty disk waits for the coordinator to give its tables back before it serves without them.
const RESTORE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Node {
    config: RwLock<Arc<Config>>,
    pub(crate) engine: Engine,
    pub(crate) host: Arc<Host>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) catalog: Catalog,
    /// This node's own embedded store.
    pub(crate) store: Arc<dyn Coordinator>,
    /// `None` on a server that has no `<zookeeper>`.
    pub(crate) shared: Option<Shared>,
    pub(crate) processes: Arc<Processes>,
    /// This node's shares of distributed queries.
    pub(crate) peer_tasks: TaskTracker,
    pub(crate) sessions: NamedSessions,
    /// For inserts into table functions, which leave nothing in its spool.
    pub(crate) functions_outbox: tokio::sync::OnceCell<Arc<crate::insert::Outbox>>,
    pub(crate) started: Instant,
    pub(crate) memory: MemoryPlan,
    /// The server's threads, as against those of queries.
    pub(crate) runtime: Handle,
    network: Arc<HttpNetwork>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// What takes a coordinator that other nodes have too.
pub(crate) struct Shared {
    pub coordinator: Arc<dyn Coordinator>,
    pub queue: ddl::Queue,
    pub mirror: Mirror,
}

impl Node {
    /// Opens the data folder and starts the background work. Without a `coordinator`, the configured one is used.
    pub async fn start(config: Config, coordinator: Option<Arc<dyn Coordinator>>) -> Result<Arc<Self>> {
        settings::check_config(&config)?;
        claim_folder(&config.path).map_err(|error| error.context(config.path.display()))?;
        // The store's lock keeps a second server out, so it comes before anything is removed.
        let store: Arc<dyn Coordinator> = Store::open(&config.path.join("node.redb"))?.connect();
        let spill_folder = config.path.join("tmp");
        LocalDisk.remove(&spill_folder)?;
        LocalDisk.create_dir(&spill_folder)?;
        if !config.without_effect.is_empty() {
            tracing::info!("These elements of the configuration have no effect: {}", config.without_effect.join(", "));
        }

        let coordinator = coordinator.or_else(|| Some(ZooKeeper::connect(config.zookeeper.clone()?)));
        let network = HttpNetwork::new(match (&config.interserver_credentials, &coordinator) {
            (Some((user, password)), _) => ExchangeKey::from_credentials(user, password.reveal()),
            (None, Some(coordinator)) => ExchangeKey::shared(coordinator.clone()),
            (None, None) => ExchangeKey::random(),
        });
        let cores = RealEnvironment.cores();
        let memory = MemoryPlan::new(&config, cores);
        tracing::info!("The server may use {} MiB of memory", memory.total() >> 20);
        pando_query::limit_columns(memory.for_a_column());
        let block_bytes = Tuning::default().block_bytes.min(memory.for_an_inserted_block());
        let engine = Engine::new(EngineConfig {
            threads: cores,
            memory_limit: memory.for_queries(),
            spill_folder,
            zone: config.timezone,
        })?;
        let exchange = config.interserver_port.map(|port| pando_cluster::Address { port, ..config.address() });
        let host = Host::new(HostConfig {
            disk: Arc::new(LocalDisk),
            expressions: engine.expressions(),
            network: network.clone(),
            environment: Arc::new(RealEnvironment),
            address: exchange.map(|address| address.to_string()).unwrap_or_default(),
            tuning: Tuning { block_bytes, merge_bytes: memory.for_a_merge(), ..Tuning::default() },
        });
        let node = Arc::new(Self {
            engine,
            host,
            network,
            connections: Arc::new(Connections::new(&config)),
            catalog: Catalog::load(store.clone(), &config.default_database).await?,
            store,
            shared: coordinator.map(|coordinator| Shared {
                queue: ddl::Queue::new(coordinator.clone(), config.ddl.clone()),
                mirror: Mirror::new(coordinator.clone(), &config.address()),
                coordinator,
            }),
            processes: Arc::default(),
            peer_tasks: TaskTracker::new(),
            sessions: NamedSessions::default(),
            functions_outbox: tokio::sync::OnceCell::new(),
            started: Instant::now(),
            memory,
            runtime: Handle::current(),
            config: RwLock::new(Arc::new(config)),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        node.open_waiting_tables().await;
        node.spawn(node.clone().do_chores());
        if let Some(shared) = &node.shared {
            node.spawn(node.clone().take_part_in_cluster());
            let _ = timeout(RESTORE_PATIENCE, shared.mirror.restored()).await;
        }
        Ok(node)
    }

    /// Lets other replicas lead, ahead of a stop.
    pub async fn resign(&self) {
        let state = self.catalog.state();
        let replicas = state.attached().filter(|relation| relation.definition.replica().is_some());
        join_all(replicas.filter_map(|relation| relation.table()).map(|table| table.resign())).await;
    }

    /// Sends new shares of distributed queries to other replicas, and waits for what other nodes have begun here.
    pub async fn finish_work_for_peers(&self) {
        self.peer_tasks.close();
        self.peer_tasks.wait().await;
        // Inserts keep arriving, and might never leave the list empty.
        let now = Instant::now();
        while self.processes.running().iter().any(|process| process.tally.began <= now) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Ends the background work and closes every table. Nothing is lost if this is never called.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        join_all(self.functions_outbox.get().map(|outbox| outbox.close())).await;
        join_all(self.catalog.state().tables.values().map(|relation| relation.backing.close())).await;
        if let Some(shared) = &self.shared {
            shared.coordinator.close().await;
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    pub fn memory_limit(&self) -> usize {
        self.memory.total()
    }

    /// The bounds on what clients send.
    pub fn input_limits(&self) -> pando_formats::Limits {
        self.memory.for_input(&self.config())
    }

    /// What other nodes call on `tcp_port`, over HTTP/2.
    pub fn peer_router(self: &Arc<Self>) -> Router {
        let stages = self.engine.worker_router(Arc::new(crate::tables::Gate(self.clone())));
        insert::router(self.clone()).merge(crate::health::router(self.clone())).merge(stages)
    }

    /// What other replicas call on `interserver_http_port`.
    pub fn interserver_router(&self) -> Router {
        self.network.router(self.host.clone())
    }

    pub(crate) fn shared(&self, needed_for: &str) -> Result<&Shared> {
        self.shared.as_ref().ok_or_else(|| error!(NO_ZOOKEEPER, "{needed_for} needs <zookeeper> in the configuration"))
    }

    /// False for a node that has no coordinator.
    pub(crate) fn has_lost_coordinator(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| !shared.coordinator.session().borrow().connected)
    }

    /// Waits a moment for the catalog's present state to reach its mirror.
    pub(crate) async fn await_mirror(&self) {
        if let Some(shared) = &self.shared {
            shared.mirror.catch_up(&self.catalog).await;
        }
    }

    pub(crate) fn compile(&self, schema: &TableSchema) -> Result<Arc<CompiledSchema>> {
        CompiledSchema::new(schema.clone(), self.engine.expressions())
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// A mistake in the files leaves the configuration as it was.
    pub(crate) async fn reload_config(&self) -> Result<()> {
        let old = self.config();
        let new = self.host.blocking(move || old.reload()).await?;
        settings::check_config(&new)?;
        *self.config.write() = Arc::new(new);
        Ok(())
    }

    async fn do_chores(self: Arc<Self>) {
        let reload = async {
            let mut reported = None;
            loop {
                sleep(CHORE_PERIOD).await;
                self.sessions.expire();
                let failure = if self.config().is_stale() { self.reload_config().await.err() } else { None };
                if let Some(error) = failure.as_ref().filter(|_| failure != reported) {
                    tracing::error!("The changed configuration is not in use: {}", error.message);
                }
                reported = failure;
            }
        };
        let tables = async {
            loop {
                if self.catalog.has_unburied() {
                    self.bury_waiting_tables(&self.catalog.edit().await).await;
                }
                sleep(CHORE_PERIOD).await;
                self.open_waiting_tables().await;
            }
        };
        tokio::join!(reload, tables);
    }

    async fn take_part_in_cluster(self: Arc<Self>) {
        let Some(Shared { mirror, queue, .. }) = &self.shared else { return };
        // The queue's entries are about the tables that this node had, so those come back first.
        mirror.restore(&self).await;
        let executor = crate::statement::Executor(self.clone());
        tokio::join!(mirror.follow(&self.catalog), queue.work(&executor));
    }
}

fn claim_folder(folder: &Path) -> Result<()> {
    let mark = folder.join(MARK_FILE);
    match std::fs::read_to_string(&mark) {
        Ok(found) if found == MARK => {}
        Ok(found) => {
            fail!(UNKNOWN_FORMAT_VERSION, "This is {:?}, and this Pando reads {:?}", found.trim(), MARK.trim())
        }
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(Error::from(error)),
        Err(_) if ["metadata", "store", "tmp"].iter().any(|name| folder.join(name).exists()) => {
            fail!(
                BAD_ARGUMENTS,
                "This folder holds ClickHouse's data or another program's. Point <path> at an empty one"
            )
        }
        Err(_) => {
            LocalDisk.create_dir(folder)?;
            LocalDisk.write_atomically(&mark, MARK.as_bytes())?;
        }
    }
    Ok(LocalDisk.create_dir(&folder.join("store"))?)
}
