//! Each node's loop over the queue.

use std::collections::HashSet;
use std::time::SystemTime;

use async_trait::async_trait;
use pando_coordination::{Conflict, Error as CoordinatorError, Op, join};
use pando_types::{ErrorKind, Result};
use tokio::time::{Instant, sleep, sleep_until};

use super::entry::{decode, encode};
use super::{ACTIVE, ENTRY_PREFIX, Entry, FINISHED, Outcome, Queue, RETRY_PAUSE, Status};
use crate::Address;

/// How often a statement is tried while it fails for a passing reason, not counting while the coordinator is away.
/// After that the error is its outcome, so that it cannot hold up the queue.
const MAX_ATTEMPTS: u32 = 5;

/// The node, as its worker sees it.
#[async_trait]
pub trait Executor: Send + Sync {
    async fn is_this_node(&self, host: &Address) -> bool;

    /// Whether `host` is known to be in `cluster` no longer.
    fn has_left(&self, cluster: &str, host: &Address) -> bool;

    /// The coordinator path of the replicated table whose replicas all get the statement's effect, if there is one.
    fn shared_path(&self, entry: &Entry) -> Option<String>;

    /// Runs the statement, unless its effect has been committed under the entry's id.
    async fn run(&self, entry: &Entry) -> Result<()>;
}

impl Queue {
    /// Runs this node's entries, in order, for as long as it is polled.
    pub async fn work(&self, executor: &dyn Executor) {
        let mut handled = HashSet::new();
        let mut session = None;
        let mut next_cleanup = Instant::now() + self.config.cleanup_period;
        loop {
            // A coordinator that comes back empty numbers its entries anew.
            let current = self.coordinator.session().borrow().id;
            if std::mem::replace(&mut session, current) != current {
                handled.clear();
            }
            let round = async {
                let (mut names, changed) = self.coordinator.watch_children(&self.config.path).await?;
                names.retain(|name| name.starts_with(ENTRY_PREFIX));
                handled.retain(|name| names.binary_search(name).is_ok());
                for name in &names {
                    if !handled.contains(name) {
                        self.handle(name, executor).await?;
                        handled.insert(name.clone());
                    }
                }
                if Instant::now() >= next_cleanup {
                    next_cleanup = Instant::now() + self.config.cleanup_period;
                    self.clean(&names, executor).await?;
                }
                tokio::select! { () = changed => {}, () = sleep_until(next_cleanup) => {} }
                Ok::<_, pando_types::Error>(())
            };
            if let Err(error) = round.await {
                tracing::debug!("The DDL queue is out of reach: {error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn handle(&self, name: &str, executor: &dyn Executor) -> Result<()> {
        let Some(node) = self.coordinator.get(&self.path(name)).await? else { return Ok(()) };
        let entry: Entry = match decode(&node.text()) {
            Ok(entry) => entry,
            Err(error) => {
                tracing::warn!("Passing over {}: {}", self.path(name), error.message);
                return Ok(());
            }
        };
        let mut ours = Vec::new();
        for host in entry.distinct_hosts() {
            if executor.is_this_node(host).await {
                ours.push(host.to_string());
            }
        }
        let Some(host) = ours.first() else { return Ok(()) };
        // An entry that is cleaned up after this look shows as gone when it is claimed.
        if self.coordinator.get(&self.member(name, FINISHED, host)).await?.is_some() {
            return Ok(());
        }
        let shared = executor.shared_path(&entry);
        let claims: Vec<_> = [host].into_iter().chain(&shared).map(|claim| self.member(name, ACTIVE, claim)).collect();
        for claim in &claims {
            if !self.claim(name, claim, claim == &claims[0]).await? {
                return Ok(());
            }
        }
        let earlier = match shared {
            Some(_) => self.finished(name).await?.into_values().find(|outcome| outcome.shared == shared),
            None => None,
        };
        let outcome = match earlier {
            Some(outcome) => outcome,
            None => self.run(&entry, shared, executor).await,
        };
        let record = encode(&outcome);
        let records: Vec<_> = ours.iter().map(|host| Op::create(self.member(name, FINISHED, host), &*record)).collect();
        self.record(records, claims).await;
        Ok(())
    }

    /// Creates an ephemeral node. One that is there is taken over if it is `ours` from before a restart, else waited out.
    /// False if the entry is gone.
    async fn claim(&self, name: &str, path: &str, ours: bool) -> Result<bool> {
        loop {
            match self.coordinator.commit(vec![Op::ephemeral(path, "")]).await {
                Err(CoordinatorError::Conflict { kind: Conflict::Exists, .. }) if !ours => {}
                Ok(_) | Err(CoordinatorError::Conflict { kind: Conflict::Exists, .. }) => return Ok(true),
                Err(CoordinatorError::Conflict { .. }) if self.make_folders(name).await? => continue,
                Err(CoordinatorError::Conflict { .. }) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
            match self.coordinator.watch(path).await? {
                (Some(node), _) if node.stat.owner == self.coordinator.session().borrow().id => return Ok(true),
                (Some(_), released) => released.await,
                (None, _) => {}
            }
        }
    }

    async fn run(&self, entry: &Entry, shared: Option<String>, executor: &dyn Executor) -> Outcome {
        let began = Instant::now();
        let mut attempts = 0;
        let error = loop {
            let Err(error) = executor.run(entry).await else { break None };
            attempts += u32::from(self.coordinator.session().borrow().connected);
            if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) || attempts >= MAX_ATTEMPTS {
                break Some(error);
            }
            sleep(RETRY_PAUSE * (attempts + 1)).await;
        };
        Outcome { error, shared, milliseconds: began.elapsed().as_millis() as u64 }
    }

    /// Writes the outcome, however long the coordinator is away, and gives up the claims.
    async fn record(&self, records: Vec<Op>, claims: Vec<String>) {
        let mut operations: Vec<_> = records.iter().cloned().chain(claims.into_iter().map(Op::delete)).collect();
        loop {
            match self.coordinator.commit(operations.clone()).await {
                // A claim went with its session.
                Err(CoordinatorError::Conflict { index, .. }) if index >= records.len() => {
                    drop(operations.remove(index))
                }
                Err(CoordinatorError::Unavailable(_) | CoordinatorError::OutcomeUnknown) => sleep(RETRY_PAUSE).await,
                Err(error @ CoordinatorError::Refused(_)) => {
                    return tracing::error!("Cannot record an outcome: {error}");
                }
                Ok(_) | Err(CoordinatorError::Conflict { .. }) => return,
            }
        }
    }

    /// Removes the entries that are old, or far from the end, and that no host still has to run.
    async fn clean(&self, names: &[String], executor: &dyn Executor) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let oldest_kept = now.saturating_sub(self.config.max_age).as_millis() as i64;
        for (index, name) in names.iter().enumerate() {
            let Some(Status { entry, created_at, finished, .. }) = self.status(name).await? else { continue };
            if names.len() - index <= self.config.max_entries && created_at >= oldest_kept {
                break;
            }
            let is_done = |host: &Address| finished.contains_key(host) || executor.has_left(&entry.cluster, host);
            if entry.hosts.iter().flatten().all(is_done) && self.make_folders(name).await? {
                let records = self.coordinator.children(&self.folder(name, FINISHED)).await?;
                let records = records.iter().map(|host| join(&self.folder(name, FINISHED), host));
                let paths = records.chain([self.folder(name, FINISHED), self.folder(name, ACTIVE), self.path(name)]);
                match self.coordinator.commit(paths.map(Op::delete).collect()).await {
                    Ok(_) | Err(CoordinatorError::Conflict { .. }) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }
}
