//! Three nodes and a coordinator on one thread, with a clock that jumps to the next timer. All chance comes from one
//! seed, so a run repeats exactly.

pub mod client;
mod language;
mod wires;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use pando_coordination::{Coordinator, Op, Store};
use pando_replication::fold::{Entry, State};
use pando_replication::sealed::unseal;
use pando_replication::{Host, HostConfig, Opening, Table, TableConfig, Tuning};
use pando_storage::MemoryDisk;
use pando_types::{Result, error};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Duration, Instant, Sleep, sleep};

use self::language::Language;
use self::wires::Wires;

pub const NODES: usize = 3;
/// Stands for the coordinator where a node is expected.
pub const COORDINATOR: usize = NODES;
pub const TABLES: [&str; 2] = ["source", "view"];
pub const SESSION_TIMEOUT: Duration = Duration::from_millis(1500);
const TUNING: Tuning = Tuning {
    log_entries: 8,
    snapshot_piece_bytes: 700,
    grouped_rows: 3,
    block_rows: 3,
    block_bytes: 1 << 20,
    merge_bytes: usize::MAX,
};

pub struct World {
    pub store: Arc<Store>,
    pub began: Instant,
    inner: Mutex<Inner>,
}

struct Inner {
    random: SmallRng,
    disks: [Arc<MemoryDisk>; NODES],
    lives: [Option<Arc<Life>>; NODES],
    /// Messages do not get from the first to the second.
    cuts: BTreeSet<(usize, usize)>,
    /// The chance that a message is lost, and that one is very slow.
    unreliability: f64,
    doomed_messages: u32,
    /// What befalls the senders of the next few commits, once these have landed.
    mishaps: Vec<Mishap>,
    requests: u64,
    history: DefaultHasher,
}

/// Faults at random moments seldom fall between a commit and its reply, where they matter most.
#[derive(Clone, Copy)]
pub enum Mishap {
    LostReply,
    PowerCut,
}

/// A node, from a start to a crash.
pub struct Life {
    pub host: Arc<Host>,
    wires: Arc<Wires>,
    tables: Mutex<Vec<Arc<Table>>>,
}

/// Plays `script` in a new world. Returns a hash of every transaction that was sent, and when.
pub fn run(seed: u64, script: impl AsyncFnOnce(&Arc<World>)) -> u64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let world = runtime.block_on(async {
        let inner = Inner {
            random: SmallRng::seed_from_u64(seed),
            disks: Default::default(),
            lives: Default::default(),
            cuts: BTreeSet::new(),
            unreliability: 0.0,
            doomed_messages: 0,
            mishaps: Vec::new(),
            requests: 0,
            history: DefaultHasher::new(),
        };
        let world = Arc::new(World { store: Store::in_memory(), began: Instant::now(), inner: Mutex::new(inner) });
        tokio::time::timeout(Duration::from_secs(900), script(&world)).await.expect("the script is stuck");
        (0..NODES).for_each(|node| world.crash(node));
        world
    });
    drop(runtime);
    world.inner.lock().history.finish()
}

impl World {
    pub fn pick(&self, range: Range<u64>) -> u64 {
        self.inner.lock().random.random_range(range)
    }

    /// Creates the first `tables` on each of `nodes`.
    pub async fn create(self: &Arc<Self>, nodes: Range<usize>, tables: usize) {
        for node in nodes {
            self.start(node, tables, || Opening::Create(client::schema())).await.unwrap();
        }
        sleep(Duration::from_millis(50)).await;
    }

    pub async fn restart(self: &Arc<Self>, node: usize, tables: usize) -> Result<()> {
        self.start(node, tables, || Opening::Attach).await
    }

    async fn start(self: &Arc<Self>, node: usize, tables: usize, opening: fn() -> Opening) -> Result<()> {
        self.crash(node);
        let (world, disk, session) = (Arc::downgrade(self), self.disk(node), self.store.connect());
        let wires = Arc::new(Wires { world, node, disk, session, dead: Default::default(), fuse: Mutex::default() });
        let host = Host::new(HostConfig {
            disk: wires.clone(),
            expressions: Arc::new(Language),
            network: wires.clone(),
            environment: wires.clone(),
            address: node.to_string(),
            tuning: TUNING,
        });
        let life = Arc::new(Life { host, wires, tables: Mutex::default() });
        self.inner.lock().lives[node] = Some(life.clone());
        let coordinator: Arc<dyn Coordinator> = life.wires.clone();
        let open = async |life: Arc<Life>| {
            for name in &TABLES[..tables] {
                let (folder, path, replica) =
                    (format!("/{name}").into(), format!("/tables/{name}"), format!("r{node}"));
                let config = TableConfig {
                    name: format!("{replica}.{name}"),
                    folder,
                    coordinator: coordinator.clone(),
                    path,
                    replica,
                    replicated: true,
                };
                let table = Table::open(life.host.clone(), config, opening()).await?;
                life.tables.lock().push(table);
            }
            Ok(())
        };
        self.on(node, open).await
    }

    /// Runs a client's request on a node, until it is done or the node dies.
    pub async fn on<T, F: Future<Output = Result<T>>>(
        &self,
        node: usize,
        request: impl FnOnce(Arc<Life>) -> F,
    ) -> Result<T> {
        let down = || error!(NETWORK_ERROR, "Node {node} is down");
        let life = self.life(node).ok_or_else(down)?;
        let dead = life.wires.dead.clone();
        tokio::select! {
            biased;
            () = dead.cancelled() => Err(down()),
            outcome = request(life) => outcome,
        }
    }

    pub fn life(&self, node: usize) -> Option<Arc<Life>> {
        self.inner.lock().lives[node].clone()
    }

    pub fn table(&self, node: usize) -> Arc<Table> {
        self.life(node).unwrap().table(0).unwrap()
    }

    pub fn disk(&self, node: usize) -> Arc<MemoryDisk> {
        self.inner.lock().disks[node].clone()
    }

    /// A power cut. The node's session lingers, as nobody knows yet.
    pub fn crash(&self, node: usize) {
        let Some(life) = self.inner.lock().lives[node].take() else { return };
        self.inner.lock().disks[node] = Arc::new(life.wires.disk.after_crash());
        life.wires.dead.cancel();
        tokio::spawn(async move {
            let tables = std::mem::take(&mut *life.tables.lock());
            for table in tables {
                // Its first step stops every task. The rest would be a farewell, which a power cut leaves no time for.
                table.close().now_or_never();
            }
            sleep(SESSION_TIMEOUT).await;
            life.wires.session.expire();
        });
    }

    /// A power cut in the middle of whatever the node next does to its disk.
    pub fn crash_after(&self, node: usize, changes: u32) {
        self.life(node).inspect(|life| *life.wires.fuse.lock() = Some(changes));
    }

    pub fn wipe(&self, node: usize) {
        self.crash(node);
        self.inner.lock().disks[node] = Arc::default();
    }

    pub fn expire(&self, node: usize) {
        self.life(node).inspect(|life| life.wires.session.expire());
    }

    pub fn cut(&self, one: usize, other: usize) {
        self.inner.lock().cuts.extend([(one, other), (other, one)]);
    }

    pub fn cut_one_way(&self, from: usize, to: usize) {
        self.inner.lock().cuts.insert((from, to));
    }

    pub fn heal(&self) {
        let lives = self.inner.lock().lives.clone();
        lives.iter().flatten().for_each(|life| *life.wires.fuse.lock() = None);
        self.inner.lock().cuts.clear();
        self.inner.lock().mishaps.clear();
    }

    pub fn set_unreliability(&self, chance: f64) {
        self.inner.lock().unreliability = chance;
    }

    pub fn after_next_commits(&self, count: usize, mishap: Mishap) {
        self.inner.lock().mishaps = vec![mishap; count];
    }

    pub fn lose_next_messages(&self, count: u32) {
        self.inner.lock().doomed_messages = count;
    }

    /// The fold of a table's whole log, at this very moment.
    pub fn state(&self, table: &str) -> State {
        let client = self.store.connect();
        let get = |name: String| Some(client.get(&format!("/tables/{table}/{name}")).now_or_never()?.unwrap()?.data);
        let pointer = String::from_utf8(get("snapshot".into()).unwrap()).unwrap();
        let snapshot = pointer.split(' ').next().unwrap();
        let pieces = Vec::from_iter((0..).map_while(|index| get(format!("snapshots/{snapshot}-{index}"))));
        let mut state: State = unseal(b"PandoSta", &pieces.concat()).unwrap();
        while let Some(text) = get(format!("log/log-{:010}", state.position + 1)) {
            state.apply(&Entry::parse(str::from_utf8(&text).unwrap()).unwrap());
        }
        state
    }

    /// How many requests the coordinator has had.
    pub fn requests(&self) -> u64 {
        self.inner.lock().requests
    }

    fn count_request(&self) {
        self.inner.lock().requests += 1;
    }

    fn is_cut(&self, from: usize, to: usize) -> bool {
        self.inner.lock().cuts.contains(&(from, to))
    }

    fn loses_message(&self) -> bool {
        let Inner { random, unreliability, doomed_messages, .. } = &mut *self.inner.lock();
        std::mem::replace(doomed_messages, doomed_messages.saturating_sub(1)) > 0 || random.random_bool(*unreliability)
    }

    fn latency(&self) -> Sleep {
        let Inner { random, unreliability, .. } = &mut *self.inner.lock();
        let longest = if random.random_bool(*unreliability) { 200 } else { 3 };
        sleep(Duration::from_millis(random.random_range(0..longest)))
    }

    /// A message's way from one place to another, which like TCP waits out a cut.
    async fn cross(&self, from: usize, to: usize) {
        self.latency().await;
        while self.is_cut(from, to) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn trace(&self, node: usize, operations: &[Op]) {
        for operation in operations {
            let data = if let Op::Create { data, .. } = operation { data.as_slice() } else { &[] };
            (self.began.elapsed(), node, operation.path(), data).hash(&mut self.inner.lock().history);
            if operation.path().contains("/log-") && !data.is_empty() {
                let text = String::from_utf8_lossy(data);
                let lines = Vec::from_iter(text.lines().skip(2).take_while(|line| !line.starts_with("checksum")));
                self.note(format_args!("r{node} sends {}: {}", operation.path(), lines.join("; ")));
            }
        }
    }

    /// Tells the story of a run, if `PANDO_SEED` has picked one.
    pub fn note(&self, event: std::fmt::Arguments) {
        static IS_WANTED: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| std::env::var_os("PANDO_SEED").is_some());
        if *IS_WANTED {
            println!("{:>6} {event}", self.began.elapsed().as_millis());
        }
    }
}

impl Life {
    pub fn table(&self, index: usize) -> Result<Arc<Table>> {
        self.tables.lock().get(index).cloned().ok_or_else(|| error!(TABLE_IS_READ_ONLY, "The node is starting"))
    }
}
