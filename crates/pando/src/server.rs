//! Starts and stops a node with its listeners.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use pando_cluster::{Config, Logger};
use pando_coordination::Coordinator;
use pando_node::Node;
use pando_types::{Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::listen;

pub async fn run(config_file: &Path) -> Result<()> {
    let config = Config::load(config_file)?;
    prepare_process(&config.logger)?;
    let mut interrupts = Interrupts::listen()?;
    let server = tokio::select! {
        server = Server::start(config, None) => server?,
        () = interrupts.next() => return Ok(()),
    };
    tracing::info!("Ready for connections");
    interrupts.next().await;
    interrupts.unless_next(server.drain()).await;
    server.stop().await;
    Ok(())
}

pub struct Server {
    pub node: Arc<Node>,
    ports: listen::Ports,
}

impl Server {
    /// The ports open last, so that a node which is not ready refuses its peers instead of keeping them waiting.
    pub async fn start(config: Config, coordinator: Option<Arc<dyn Coordinator>>) -> Result<Self> {
        let node = Node::start(config, coordinator).await?;
        crate::allocator::keep_within(node.memory_limit());
        match listen::open_ports(&node).await {
            Ok(ports) => Ok(Self { node, ports }),
            Err(error) => {
                node.stop().await;
                Err(error)
            }
        }
    }

    /// Gives up leadership, takes no more statements, and lets those that are running finish.
    pub async fn drain(&self) {
        let finish = async {
            // This node's own statements may need it as a shard, so other nodes are sent away only after them.
            tokio::join!(self.node.resign(), self.ports.clients.send_away());
            self.node.finish_work_for_peers().await;
            self.ports.peers.send_away().await;
        };
        if tokio::time::timeout(self.node.config().shutdown_wait, finish).await.is_err() {
            tracing::warn!("Stopping with statements still running after shutdown_wait_unfinished");
        }
    }

    pub async fn stop(self) {
        drop(self.ports);
        self.node.stop().await;
    }
}

/// Sets up the log, and allows as many connections as the system does.
pub fn prepare_process(logger: &Logger) -> Result<()> {
    let open = |path: &Path| {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        File::options().create(true).append(true).open(path)
    };
    let cannot_open =
        |path: &Path, error| Error::from(error).context(format!("Cannot open the log {}", path.display()));
    let file = logger.file.as_deref().map(|path| open(path).map_err(|error| cannot_open(path, error))).transpose()?;
    let console = logger.console.then(|| BoxMakeWriter::new(std::io::stderr));
    let layers = console.into_iter().chain(file.map(BoxMakeWriter::new)).map(|writer| {
        let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(writer);
        if logger.is_json { layer.json().flatten_event(true).with_span_list(false).boxed() } else { layer.boxed() }
    });
    tracing_subscriber::registry()
        .with(layers.collect::<Vec<_>>())
        .with(Targets::new().with_default(logger.level.min(LevelFilter::WARN)).with_target("pando", logger.level))
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}\n{}", std::backtrace::Backtrace::capture())));
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("Cannot raise the limit on open files: {error}");
    }
    Ok(())
}

/// Ctrl-C and SIGTERM.
pub struct Interrupts(Signal, Signal);

impl Interrupts {
    pub fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }

    /// Waits for `work`, unless the operator runs out of patience.
    pub async fn unless_next(&mut self, work: impl Future) {
        tokio::select! {
            _ = work => {}
            () = self.next() => {}
        }
    }
}
