//! The queue behind `ON CLUSTER`.
//!
//! ```text
//! <path>/query-0000000007             the entry: the statement, its hosts and its initiator
//!          active/<host>              ephemeral, while that host runs it
//!          active/<table's path>      ephemeral: the host that has it runs the statement for all of a table's replicas
//!          finished/<host>            how it ended there
//! ```
//!
//! Every node reads the entries in order and runs those that list it. Once the entry exists, the initiator only waits,
//! so its death changes nothing. A host that dies between a statement's effect and its record under `finished/` runs it
//! again, and the entry's id, which was committed with the effect, makes that do nothing. A failure is an outcome like
//! any other and holds up no later entry. An entry goes, in one transaction, only after every host that is still in the
//! cluster has finished it.

mod entry;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use pando_coordination::{Conflict, Coordinator, Error as CoordinatorError, Op, escape, join, unescape};
use pando_types::{Result, fail};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::entry::{Entry, Outcome};
use self::entry::{decode, encode};
pub use self::worker::Executor;
use crate::{Address, DdlConfig};

const ENTRY_PREFIX: &str = "query-";
const ACTIVE: &str = "active";
const FINISHED: &str = "finished";

/// The pause before asking an unavailable coordinator again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// How long the initiator waits for hosts whose table another replica has already changed. They may be down.
const COURTESY_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Queue {
    coordinator: Arc<dyn Coordinator>,
    config: DdlConfig,
}

/// An entry and how far it has got.
#[derive(Clone, Debug)]
pub struct Status {
    pub name: String,
    pub entry: Entry,
    /// Milliseconds since the epoch.
    pub created_at: i64,
    pub active: Vec<Address>,
    pub finished: BTreeMap<Address, Outcome>,
}

impl Entry {
    /// How it ended for `host`: by the host's own word, or else by that of a replica that ran it for the whole shard.
    pub fn outcome<'a>(&self, host: &Address, finished: &'a BTreeMap<Address, Outcome>) -> Option<&'a Outcome> {
        let peers = self.hosts.iter().filter(|shard| shard.contains(host)).flatten();
        finished.get(host).or_else(|| peers.filter_map(|peer| finished.get(peer)).find(|peer| peer.shared.is_some()))
    }
}

impl Queue {
    pub fn new(coordinator: Arc<dyn Coordinator>, config: DdlConfig) -> Self {
        Self { coordinator, config }
    }

    fn path(&self, name: &str) -> String {
        join(&self.config.path, name)
    }

    fn folder(&self, name: &str, folder: &str) -> String {
        join(&self.path(name), folder)
    }

    fn member(&self, name: &str, folder: &str, member: &str) -> String {
        join(&self.folder(name, folder), &escape(member))
    }

    /// Adds an entry and returns its name.
    pub async fn submit(&self, entry: &Entry) -> Result<String> {
        let add = || self.coordinator.commit(vec![Op::sequential(self.path(ENTRY_PREFIX), encode(entry))]);
        let mut added = add().await;
        if let Err(CoordinatorError::Conflict { kind: Conflict::Missing, .. }) = added {
            self.coordinator.ensure(&self.config.path).await?;
            added = add().await;
        }
        let path = match added {
            Err(CoordinatorError::OutcomeUnknown) => fail!(
                UNFINISHED,
                "The connection to ZooKeeper was lost, so the statement may or may not run; see system.distributed_ddl_queue"
            ),
            committed => committed?.created.concat(),
        };
        let name = path.rsplit('/').next().unwrap_or_default();
        // The hosts make them if this fails, but would race each other to.
        drop(self.make_folders(name).await);
        Ok(name.to_owned())
    }

    /// Makes an entry's two folders, which cannot be named before the entry is. False if the entry is gone.
    async fn make_folders(&self, name: &str) -> Result<bool> {
        match self.coordinator.commit([ACTIVE, FINISHED].map(|it| Op::create(self.folder(name, it), "")).into()).await {
            Ok(_) | Err(CoordinatorError::Conflict { kind: Conflict::Exists, .. }) => Ok(true),
            Err(CoordinatorError::Conflict { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn finished(&self, name: &str) -> Result<BTreeMap<Address, Outcome>> {
        self.outcomes(name, &self.coordinator.children(&self.folder(name, FINISHED)).await?).await
    }

    /// `hosts` are names under `finished/`.
    async fn outcomes(&self, name: &str, hosts: &[String]) -> Result<BTreeMap<Address, Outcome>> {
        let paths = Vec::from_iter(hosts.iter().map(|host| join(&self.folder(name, FINISHED), host)));
        let nodes = try_join_all(paths.iter().map(|path| self.coordinator.get(path))).await?;
        let records = hosts.iter().zip(nodes).filter_map(|(host, node)| Some((host, node?)));
        records.map(|(host, node)| Ok((unescape(host).try_into()?, decode(&node.text())?))).collect()
    }

    /// The hosts' outcomes, once all have one or `patience` has run out.
    pub async fn wait(&self, name: &str, entry: &Entry, patience: Duration) -> BTreeMap<Address, Outcome> {
        let mut deadline = Instant::now() + patience;
        let mut finished = BTreeMap::new();
        loop {
            let read = async {
                let (mut hosts, changed) = self.coordinator.watch_children(&self.folder(name, FINISHED)).await?;
                hosts.retain(|host| !unescape(host).try_into().is_ok_and(|host: Address| finished.contains_key(&host)));
                Ok::<_, pando_types::Error>((self.outcomes(name, &hosts).await?, changed))
            };
            let changed = match timeout_at(deadline, read).await {
                Ok(Ok((outcomes, changed))) => {
                    finished.extend(outcomes);
                    changed
                }
                Ok(Err(_)) => Box::pin(sleep(RETRY_PAUSE)),
                Err(_) => return finished,
            };
            let hosts = entry.distinct_hosts();
            if hosts.iter().all(|host| entry.outcome(host, &finished).is_some()) {
                deadline = deadline.min(Instant::now() + COURTESY_WAIT);
            }
            if hosts.iter().all(|host| finished.contains_key(host)) || timeout_at(deadline, changed).await.is_err() {
                return finished;
            }
        }
    }

    /// `None` if the entry is gone or cannot be read.
    async fn status(&self, name: &str) -> Result<Option<Status>> {
        let Some(node) = self.coordinator.get(&self.path(name)).await? else { return Ok(None) };
        let Ok(entry) = decode::<Entry>(&node.text()) else { return Ok(None) };
        let active = self.coordinator.children(&self.folder(name, ACTIVE)).await?;
        let active = entry.distinct_hosts().into_iter().filter(|host| active.contains(&escape(&host.to_string())));
        let (active, finished) = (active.cloned().collect(), self.finished(name).await?);
        Ok(Some(Status { name: name.to_owned(), entry, created_at: node.stat.created_at, active, finished }))
    }

    pub async fn list(&self) -> Result<Vec<Status>> {
        self.latest(usize::MAX).await
    }

    /// At most `count` entries, the newest last.
    pub async fn latest(&self, count: usize) -> Result<Vec<Status>> {
        let names = self.coordinator.children(&self.config.path).await?;
        let latest = &names[names.len().saturating_sub(count)..];
        Ok(try_join_all(latest.iter().map(|name| self.status(name))).await?.into_iter().flatten().collect())
    }
}
