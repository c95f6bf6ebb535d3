//! What a Distributed table still owes its shards: spooled rows, and word of which inserts were answered.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use pando_cluster::spool::{Parcel, Spool, Spooled};
use pando_cluster::{Address, Cluster, LoadBalancing, Replica};
use pando_query::QueryContext;
use pando_replication::exchange::decode_frame;
use pando_replication::{Delivery, Id};
use pando_types::{Error, ErrorCode, ErrorKind, Result, error, fail};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::herald::Herald;
use super::shipment::{Courier, is_outage, lacks_table};
use super::wire::{Frame, Header};
use crate::Node;
use crate::settings::{is_on, load_balancing};

/// The pause between tries at delivering the spool doubles from the first to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Outbox {
    node: Weak<Node>,
    pub(super) spool: Arc<Spool>,
    /// For each shard, this run's sender id and its next delivery.
    deliveries: Mutex<BTreeMap<usize, Delivery>>,
    pub(super) herald: Arc<Herald>,
    /// Held while a destination's files are sent.
    turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// The number of failures and the last, by destination.
    errors: Mutex<BTreeMap<String, (u64, Error)>>,
    is_sending: AtomicBool,
    spooled: Notify,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// A row of `system.distribution_queue`.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct OutboxStatus {
    pub path: PathBuf,
    pub is_blocked: bool,
    pub error_count: u64,
    pub last_error: Option<Error>,
    pub files: u64,
    pub bytes: u64,
    pub broken_files: u64,
    pub broken_bytes: u64,
}

/// A shard, or without internal replication one of its replicas.
#[derive(Clone)]
pub(super) struct Destination {
    pub shard: usize,
    pub replica: Option<Address>,
}

/// A file in a spool.
pub(super) struct Kept(Arc<Spool>, Spooled);

impl Kept {
    pub fn mark_answered(&self) {
        self.0.mark_answered(&self.1);
    }
}

impl Destination {
    fn parse(name: &str) -> Option<Destination> {
        let (shard, replica) = name.strip_prefix("shard")?.split_once('_')?;
        let replica = if replica == "all_replicas" { None } else { Some(Address::parse(replica, Replica::PORT).ok()?) };
        Some(Destination { shard: shard.parse::<usize>().ok()?.checked_sub(1)?, replica })
    }

    pub fn describe(&self) -> String {
        let replica = self.replica.as_ref().map(|address| format!("replica {address} of "));
        format!("{}shard {}", replica.unwrap_or_default(), self.shard + 1)
    }

    /// In the order to try them; never none.
    pub fn replicas(&self, node: &Node, cluster: &Cluster, rule: LoadBalancing) -> Result<Vec<Replica>> {
        let found: Vec<&Replica> = match &self.replica {
            Some(address) => cluster.replicas().filter(|replica| replica.address == *address).take(1).collect(),
            None => cluster
                .shards
                .get(self.shard)
                .map_or(Vec::new(), |shard| node.connections.in_order_of_preference(shard, rule, false)),
        };
        if found.is_empty() {
            fail!(CLUSTER_DOESNT_EXIST, "Cluster {} no longer has {}", cluster.name, self.describe())
        }
        Ok(found.into_iter().cloned().collect())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let replica = self.replica.as_ref().map_or_else(|| "all_replicas".to_owned(), Address::to_string);
        write!(f, "shard{}_{replica}", self.shard + 1)
    }
}

impl Outbox {
    pub(crate) fn open(node: &Arc<Node>, folder: PathBuf) -> Result<Arc<Outbox>> {
        let outbox = Arc::new(Outbox {
            node: Arc::downgrade(node),
            spool: Spool::open(folder)?,
            deliveries: Mutex::default(),
            herald: Herald::new(node),
            turns: Mutex::default(),
            errors: Mutex::default(),
            is_sending: AtomicBool::new(true),
            spooled: Notify::new(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        outbox.tasks.spawn(outbox.stop.clone().run_until_cancelled_owned(outbox.clone().keep_sending()));
        let telling = outbox.herald.clone().keep_telling(outbox.tasks.clone());
        outbox.tasks.spawn(outbox.stop.clone().run_until_cancelled_owned(telling));
        Ok(outbox)
    }

    pub(crate) async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.herald.tell_answers().await;
    }

    /// `SYSTEM STOP | START DISTRIBUTED SENDS`, which only hold the background sender.
    pub(crate) fn set_sending(&self, is_sending: bool) {
        self.is_sending.store(is_sending, Ordering::Relaxed);
        self.spooled.notify_one();
    }

    /// `SYSTEM FLUSH DISTRIBUTED`.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.send_all().await.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Delivers what waits, so that the query sees all that this node has acknowledged.
    pub(crate) async fn before_query(&self, context: &QueryContext) -> Result<()> {
        let failures = self.send_all().await;
        let skips = is_on(&context.settings, "skip_unavailable_shards");
        for (destination, error) in failures {
            // A replica that cannot be reached cannot answer the query either; another of its shard will, or none.
            let is_unreachable = [ErrorCode::NETWORK_ERROR, ErrorCode::SOCKET_TIMEOUT].contains(&error.code);
            let message = format!("Rows for {} still wait on this server's disk", destination.describe());
            if !(skips || (is_unreachable && destination.replica.is_some())) {
                return Err(error.context(message));
            }
            context.progress.notify(message);
        }
        Ok(())
    }

    pub(crate) fn status(&self) -> Vec<OutboxStatus> {
        let (waiting, broken, errors) = (self.spool.waiting(), self.spool.broken(), self.errors.lock());
        let names =
            BTreeSet::from_iter(waiting.iter().map(|file| &file.destination).chain(broken.keys()).chain(errors.keys()));
        let status = names.into_iter().map(|name| {
            let files = || waiting.iter().filter(|file| file.destination == *name);
            let (broken_files, broken_bytes) = broken.get(name).copied().unwrap_or_default();
            OutboxStatus {
                path: self.spool.folder_of(name),
                is_blocked: !self.is_sending.load(Ordering::Relaxed),
                error_count: errors.get(name).map_or(0, |(count, _)| *count),
                last_error: errors.get(name).map(|(_, error)| error.clone()),
                files: files().count() as u64,
                bytes: files().map(|file| file.bytes).sum(),
                broken_files,
                broken_bytes,
            }
        });
        status.collect()
    }

    pub(super) fn next_delivery(&self, shard: usize) -> Delivery {
        let mut deliveries = self.deliveries.lock();
        let next = deliveries.entry(shard).or_insert_with(|| Delivery { sender: Id(rand::random()), number: 0 });
        next.number += 1;
        *next
    }

    pub(super) async fn keep(
        &self,
        node: &Node,
        parcel: Arc<Parcel>,
        to: &Destination,
        limit: u64,
        cause: &Error,
    ) -> Result<Kept> {
        let (spool, name) = (self.spool.clone(), to.to_string());
        self.record_error(&name, cause);
        let kept = node.host.blocking(move || Ok(Kept(spool.clone(), spool.keep(&parcel, &name, limit)?))).await;
        self.spooled.notify_one();
        kept
    }

    fn record_error(&self, destination: &str, error: &Error) {
        let mut errors = self.errors.lock();
        let count = errors.get(destination).map_or(0, |(count, _)| *count);
        errors.insert(destination.to_owned(), (count + 1, error.clone()));
    }

    async fn keep_sending(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        loop {
            sleep(pause).await;
            if self.is_sending.load(Ordering::Relaxed) && !self.send_all().await.is_empty() {
                pause = LONGEST_PAUSE.min(pause * 2);
            } else {
                pause = FIRST_PAUSE;
                let _ = tokio::time::timeout(LONGEST_PAUSE, self.spooled.notified()).await;
            }
        }
    }

    /// Returns the destinations that still have files waiting, and why.
    async fn send_all(&self) -> Vec<(Destination, Error)> {
        let Some(node) = self.node.upgrade() else { return Vec::new() };
        let waiting = self.spool.waiting();
        let newest = waiting.last().map_or(0, |file| file.number);
        let names = BTreeSet::from_iter(waiting.into_iter().map(|file| file.destination));
        let node = &node;
        let sends = names.iter().filter_map(|name| Some((name, Destination::parse(name)?))).map(
            |(name, destination)| async move {
                let turn = self.turns.lock().entry(name.clone()).or_default().clone();
                let _turn = turn.lock().await;
                let mut failure = None;
                for file in
                    self.spool.waiting().into_iter().filter(|file| file.destination == *name && file.number <= newest)
                {
                    if let Err(error) = self.send(node, &destination, file).await {
                        self.record_error(name, &error);
                        if is_outage(failure.insert(error)) {
                            break;
                        }
                    }
                }
                failure.map(|error| (destination, error))
            },
        );
        join_all(Vec::from_iter(sends)).await.into_iter().flatten().collect()
    }

    /// Delivers one file, or sets it aside if it never can be.
    async fn send(&self, node: &Arc<Node>, destination: &Destination, file: Spooled) -> Result<()> {
        let (spool, outcome) = (self.spool.clone(), self.deliver(node, destination, &file).await);
        match outcome {
            Ok(()) => node.host.blocking(move || spool.remove(&file)).await,
            Err(error) if may_be_put_right(&error) => Err(error),
            Err(error) => {
                let path = node.host.blocking(move || spool.set_aside(&file)).await?;
                let error =
                    error.context(format_args!("Rows that cannot be delivered are set aside as {}", path.display()));
                tracing::error!("{}", error.message);
                self.record_error(&destination.to_string(), &error);
                Ok(())
            }
        }
    }

    async fn deliver(&self, node: &Arc<Node>, destination: &Destination, file: &Spooled) -> Result<()> {
        // The whole file is checked first, so that damage to it is never mistaken for a broken connection.
        let frames = self.spool.frames(file);
        let ends = node.host.blocking(move || {
            let (mut header, mut id) = (None, None);
            for frame in frames {
                match decode_frame(&frame?)? {
                    Frame::Header(found) => header = Some(found),
                    Frame::Commit(found) => id = Some(found),
                    _ => {}
                }
            }
            header.zip(id).ok_or_else(|| error!(CORRUPTED_DATA, "The file holds no whole insert"))
        });
        let (Header { cluster, user, settings, .. }, id) = ends.await?;
        if file.answered {
            node.host.attempts().learn_answered(id.attempt.id);
        }
        let cluster = node.config().cluster(&cluster)?;
        let replicas = destination.replicas(node, &cluster, load_balancing(&settings)?)?;
        Courier { node, cluster: &cluster, user: &user }.try_each(&replicas, None, || self.spool.frames(file)).await?;
        self.herald.expect(&id, &cluster, destination.shard, &user);
        Ok(())
    }
}

/// Whether time or an operator may yet let these rows in. If not, they would hold up the table's queries for ever.
fn may_be_put_right(error: &Error) -> bool {
    use ErrorCode as Code;
    let setup = [
        Code::AUTHENTICATION_FAILED,
        Code::ACCESS_DENIED,
        Code::DATABASE_ACCESS_DENIED,
        Code::READONLY,
        Code::CLUSTER_DOESNT_EXIST,
        Code::UNKNOWN_FORMAT_VERSION,
    ];
    let passing = [Code::NO_SUCH_COLUMN_IN_TABLE, Code::MEMORY_LIMIT_EXCEEDED, Code::QUERY_WAS_CANCELLED];
    is_outage(error)
        || lacks_table(error)
        || error.kind() == ErrorKind::Internal
        || setup.contains(&error.code)
        || passing.contains(&error.code)
}
