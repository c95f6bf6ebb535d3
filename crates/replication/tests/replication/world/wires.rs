//! What a node sees of the world: threads, disk, coordinator and network, each with its delays and faults.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use arrow::buffer::Buffer;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt};
use pando_coordination::{self as coordination, Committed, Coordinator, Embedded, Node, Op, Session, Watch};
use pando_replication::Environment;
use pando_replication::exchange::{Frames, Network};
use pando_storage::{Disk, Entry, MemoryDisk};
use pando_types::{Result, fail};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Duration, sleep};
use tokio_util::sync::CancellationToken;

use super::{COORDINATOR, Mishap, World};

/// One run of one node.
pub struct Wires {
    pub world: Weak<World>,
    pub node: usize,
    pub disk: Arc<MemoryDisk>,
    pub session: Arc<Embedded>,
    pub dead: CancellationToken,
    /// The power fails just before this many more changes to the disk.
    pub fuse: Mutex<Option<u32>>,
}

impl Wires {
    fn world(&self) -> Arc<World> {
        self.world.upgrade().expect("the world outlives its tasks")
    }

    /// A message's way to or from the coordinator.
    async fn travel(&self) -> coordination::Result<()> {
        self.world().latency().await;
        if self.dead.is_cancelled() || self.world().is_cut(self.node, COORDINATOR) {
            return Err(coordination::Error::Unavailable("cut off".into()));
        }
        Ok(())
    }

    async fn read<T>(&self, read: impl Future<Output = coordination::Result<T>>) -> coordination::Result<T> {
        self.world().count_request();
        self.travel().await?;
        let found = read.await?;
        self.travel().await.map(|()| found)
    }

    /// News of a change waits until there is a way for it.
    fn delayed<T>(&self, (found, watch): (T, Watch)) -> (T, Watch) {
        let (world, node) = (self.world(), self.node);
        (found, watch.then(move |()| async move { world.cross(COORDINATOR, node).await }).boxed())
    }

    fn changing(&self) -> &MemoryDisk {
        let blown = self.fuse.lock().as_mut().is_some_and(|left| std::mem::replace(left, left.wrapping_sub(1)) == 0);
        if blown && !self.dead.is_cancelled() {
            self.world().crash(self.node);
        }
        &self.disk
    }
}

impl Environment for Wires {
    fn unix_time(&self) -> u32 {
        // The nodes' clocks disagree.
        1_800_000_000 + self.world().began.elapsed().as_secs() as u32 + 40 * self.node as u32
    }

    fn random(&self) -> u64 {
        self.world().pick(0..u64::MAX)
    }

    fn cores(&self) -> usize {
        2
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let latency = self.world().latency();
        tokio::spawn(async move {
            latency.await;
            work();
        });
    }
}

#[async_trait]
impl Coordinator for Wires {
    fn session(&self) -> watch::Receiver<Session> {
        self.session.session()
    }

    async fn get(&self, path: &str) -> coordination::Result<Option<Node>> {
        self.read(self.session.get(path)).await
    }

    async fn watch(&self, path: &str) -> coordination::Result<(Option<Node>, Watch)> {
        Ok(self.delayed(self.read(self.session.watch(path)).await?))
    }

    async fn children(&self, path: &str) -> coordination::Result<Vec<String>> {
        self.read(self.session.children(path)).await
    }

    async fn watch_children(&self, path: &str) -> coordination::Result<(Vec<String>, Watch)> {
        Ok(self.delayed(self.read(self.session.watch_children(path)).await?))
    }

    async fn commit(&self, operations: Vec<Op>) -> coordination::Result<Committed> {
        let world = self.world();
        world.count_request();
        self.travel().await?;
        world.trace(self.node, &operations);
        // Once it is sent it is out of the sender's hands, and may land long after the sender has given up.
        let (is_lost, client, session) = (world.loses_message(), self.session.clone(), *self.session().borrow());
        let delay = if is_lost { world.pick(0..400) * world.pick(0..2) } else { 0 };
        let lands = !is_lost || world.pick(0..3) > 0;
        let landing = tokio::spawn(async move {
            sleep(Duration::from_millis(delay)).await;
            let is_current = *client.session().borrow() == session;
            if lands && is_current { client.commit(operations).await } else { Err(coordination::Error::OutcomeUnknown) }
        });
        let outcome = if is_lost { Err(coordination::Error::OutcomeUnknown) } else { landing.await.unwrap() };
        let mishap = outcome.is_ok().then(|| world.inner.lock().mishaps.pop()).flatten();
        if matches!(mishap, Some(Mishap::PowerCut)) && !self.dead.is_cancelled() {
            world.crash(self.node);
        }
        let is_heard = self.travel().await.is_ok() && mishap.is_none();
        if is_heard { outcome } else { Err(coordination::Error::OutcomeUnknown) }
    }
}

#[async_trait]
impl Network for Wires {
    async fn exchange(&self, address: &str, request: Frames) -> Result<Frames> {
        let (world, from, to) = (self.world(), self.node, address.parse().unwrap());
        world.cross(from, to).await;
        let Some(peer) = world.life(to).filter(|_| !self.dead.is_cancelled()) else { fail!(NETWORK_ERROR, "Refused") };
        let carry = |frames: Frames, from: usize, to: usize| {
            let (world, ends) = (world.clone(), [self.dead.clone(), peer.wires.dead.clone()]);
            let carried = frames.and_then(move |frame| {
                let (world, ends) = (world.clone(), ends.clone());
                async move {
                    world.cross(from, to).await;
                    if ends.iter().any(CancellationToken::is_cancelled) || world.loses_message() {
                        fail!(NETWORK_ERROR, "Reset")
                    }
                    Ok(frame)
                }
            });
            carried.boxed()
        };
        Ok(carry(peer.host.serve(carry(request, from, to), true), to, from))
    }
}

impl std::fmt::Debug for Wires {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "node {}", self.node)
    }
}

impl Disk for Wires {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.changing().create_dir(path)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn Write + Send>> {
        self.changing().create(path)
    }

    fn read_range(&self, path: &Path, range: Range<u64>) -> io::Result<Buffer> {
        self.disk.read_range(path, range)
    }

    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        self.disk.entry(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.disk.list(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.changing().rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.changing().hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.changing().remove(path)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.changing().sync(path)
    }
}
