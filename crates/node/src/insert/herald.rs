//! Tells shards which inserts their clients heard about, so that the same rows sent again are not taken for a retry.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use pando_cluster::Cluster;
use pando_replication::exchange::encode_frame;
use pando_replication::{AttemptId, Fate, InsertId, Matching};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::wire::{Frame, post};
use crate::Node;

/// Answers gather for this long before the shards are told.
const GATHERING: Duration = Duration::from_millis(200);
/// How long to wait for word of an attempt that began on another node.
const FOREIGN_ANSWER_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Herald {
    node: Weak<Node>,
    expected: Mutex<Vec<Expected>>,
    shipped: Notify,
}

/// A shard that will want to know whether an attempt was answered.
struct Expected {
    attempt: AttemptId,
    cluster: Arc<Cluster>,
    shard: usize,
    user: String,
    since: Instant,
}

impl Herald {
    pub fn new(node: &Arc<Node>) -> Arc<Self> {
        Arc::new(Self { node: Arc::downgrade(node), expected: Mutex::default(), shipped: Notify::new() })
    }

    pub fn expect(&self, id: &InsertId, cluster: &Arc<Cluster>, shard: usize, user: &str) {
        if matches!(id.matching, Matching::Retries | Matching::Equal) {
            let (cluster, user) = (cluster.clone(), user.to_owned());
            self.expected.lock().push(Expected { attempt: id.attempt.id, cluster, shard, user, since: Instant::now() });
            self.shipped.notify_one();
        }
    }

    pub async fn keep_telling(self: Arc<Self>, tasks: TaskTracker) {
        loop {
            if self.expected.lock().is_empty() {
                self.shipped.notified().await;
            }
            sleep(GATHERING).await;
            tasks.spawn({
                let herald = self.clone();
                async move { herald.tell_answers().await }
            });
        }
    }

    /// Tells every replica of each shard, as the one that took the rows may not live to note it. One that misses the
    /// news can still ask.
    pub async fn tell_answers(&self) {
        let Some(node) = self.node.upgrade() else { return };
        let (attempts, mut due) = (node.host.attempts(), BTreeMap::new());
        self.expected.lock().retain(|expected| match attempts.fate(expected.attempt) {
            Fate::Waiting => true,
            Fate::InDoubt => expected.since.elapsed() < FOREIGN_ANSWER_PATIENCE,
            Fate::Unanswered => false,
            Fate::Answered => {
                let replicas =
                    expected.cluster.shards.get(expected.shard).into_iter().flat_map(|shard| &shard.replicas);
                for replica in replicas.filter(|replica| !replica.is_local) {
                    let key = (expected.attempt.initiator, replica.address.clone());
                    due.entry(key)
                        .or_insert_with(|| (expected.cluster.clone(), replica.clone(), expected.user.clone()));
                }
                false
            }
        });
        let node = &node;
        let tellings = due.into_iter().map(|((initiator, _), (cluster, replica, user))| async move {
            let frame = encode_frame(&Frame::Answers(attempts.answers(initiator)));
            drop(post(node, &cluster, &replica, &user, stream::iter([frame]).boxed()).await);
        });
        join_all(Vec::from_iter(tellings)).await;
    }
}
