use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pando_cluster::ddl::{Entry, Executor, Queue};
use pando_cluster::{Address, DdlConfig};
use pando_coordination::Store;
use pando_types::{ErrorCode, Result, Settings, fail};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(30);
const KEPT: usize = 2;

fn host(port: u16) -> Address {
    Address { host: "host".to_owned(), port }
}

/// Two replicas of one shard, which note what they run.
struct Pair {
    store: Arc<Store>,
    ran: Arc<Mutex<Vec<(u16, String)>>>,
}

struct Host {
    port: u16,
    ran: Arc<Mutex<Vec<(u16, String)>>>,
}

#[async_trait]
impl Executor for Host {
    async fn is_this_node(&self, host: &Address) -> bool {
        host.port == self.port
    }

    fn has_left(&self, _: &str, _: &Address) -> bool {
        false
    }

    fn shared_path(&self, entry: &Entry) -> Option<String> {
        entry.query.starts_with("shared").then(|| "/tables/t".to_owned())
    }

    async fn run(&self, entry: &Entry) -> Result<()> {
        if entry.query == "never works" {
            fail!(TABLE_IS_READ_ONLY, "not now");
        }
        self.ran.lock().push((self.port, entry.query.clone()));
        sleep(Duration::from_millis(10)).await;
        Ok(())
    }
}

impl Pair {
    fn new() -> Self {
        Self { store: Store::in_memory(), ran: Arc::default() }
    }

    fn queue(&self) -> Queue {
        let config =
            DdlConfig { path: "/ddl".into(), max_entries: KEPT, max_age: Duration::MAX, cleanup_period: PATIENCE };
        Queue::new(self.store.connect(), config)
    }

    fn start(&self, port: u16) -> JoinHandle<()> {
        let (queue, host) = (self.queue(), Host { port, ran: self.ran.clone() });
        tokio::spawn(async move { queue.work(&host).await })
    }

    /// Each host's error code, if it has an outcome.
    async fn run(&self, query: &str) -> [Option<Option<ErrorCode>>; 2] {
        let entry = Entry {
            id: query.to_owned(),
            query: query.to_owned(),
            cluster: "pair".to_owned(),
            hosts: vec![vec![host(1), host(2)]],
            initiator: host(3),
            query_id: String::new(),
            user: "default".to_owned(),
            database: "default".to_owned(),
            settings: Settings::default(),
        };
        let queue = self.queue();
        let finished = queue.wait(&queue.submit(&entry).await.unwrap(), &entry, PATIENCE).await;
        [1, 2].map(|port| Some(entry.outcome(&host(port), &finished)?.error.as_ref().map(|error| error.code)))
    }

    fn ran_on(&self, port: u16) -> Vec<String> {
        self.ran.lock().iter().filter(|(on, _)| *on == port).map(|(_, query)| query.clone()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_keeps_failing_holds_up_nothing_and_any_text_survives() {
    let pair = Pair::new();
    let _workers = [1, 2, 3].map(|port| pair.start(port));
    assert_eq!(pair.run("never works").await, [Some(Some(ErrorCode::TABLE_IS_READ_ONLY)); 2]);
    let awkward = "two\nhosts: [] \"lines\"";
    assert_eq!(pair.run(awkward).await, [Some(None); 2]);
    assert_eq!([1, 2, 3].map(|port| pair.ran_on(port)), [vec![awkward], vec![awkward], vec![]]);
}

#[tokio::test(start_paused = true)]
async fn a_replicated_table_is_changed_once_and_a_dead_replica_is_not_waited_for() {
    let pair = Pair::new();
    let _first = pair.start(1);
    assert_eq!(pair.run("shared, alone").await, [Some(None); 2]);
    let _second = pair.start(2);
    assert_eq!(pair.run("shared, together").await, [Some(None); 2]);
    assert_eq!(Vec::from_iter(pair.ran.lock().iter().map(|(_, query)| query)), ["shared, alone", "shared, together"]);
}

#[tokio::test(start_paused = true)]
async fn entries_stay_until_every_host_has_run_them_in_order() {
    let pair = Pair::new();
    let first = pair.start(1);
    let queries = ["a", "b", "c", "d"];
    for query in queries {
        assert_eq!(pair.run(query).await, [Some(None), None]);
    }
    assert_eq!(pair.queue().list().await.unwrap().len(), queries.len());
    first.abort();
    let _workers = [1, 2].map(|port| pair.start(port));
    sleep(3 * PATIENCE).await;
    assert_eq!([1, 2].map(|port| pair.ran_on(port)), [queries, queries]);
    assert_eq!(pair.queue().list().await.unwrap().len(), KEPT);
}
