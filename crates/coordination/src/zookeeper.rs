//! The coordinator on a ZooKeeper ensemble. A background task keeps a session open for as long as the handle lives.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use tokio::sync::watch;
use zookeeper_client as zk;

use crate::{Committed, Conflict, Coordinator, Error, Mode, Node, Op, Result, Session, Stat, Watch};

/// How long a request waits for a connection before it fails as unavailable: enough for a starting server to
/// connect, and little enough that a query which needs ZooKeeper fails promptly while it is down.
const CONNECTION_PATIENCE: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct ZooKeeperConfig {
    /// Each as `host:port`.
    pub hosts: Vec<String>,
    pub session_timeout: Duration,
    /// A path that all others are taken to be below. It is created if it is missing.
    pub root: Option<String>,
    /// `user:password`. Nodes created with an identity can be read and changed only with the same one.
    pub identity: Option<String>,
}

pub struct ZooKeeper {
    client: watch::Receiver<Connection>,
    session: watch::Receiver<Session>,
    acls: zk::Acls<'static>,
    root: String,
    /// Setting or dropping it ends the session.
    is_closing: watch::Sender<bool>,
}

/// The connected client, or why there is none.
type Connection = std::result::Result<zk::Client, String>;

impl ZooKeeper {
    /// Returns at once, whether or not ZooKeeper is up. Must be called inside a Tokio runtime.
    pub fn connect(config: ZooKeeperConfig) -> Arc<ZooKeeper> {
        let (client_sender, client) = watch::channel(Err("not connected yet".to_owned()));
        let (session_sender, session) = watch::channel(Session::default());
        let acls = if config.identity.is_some() { zk::Acls::creator_all() } else { zk::Acls::anyone_all() };
        let (root, (is_closing, mut closing)) = (config.root.clone().unwrap_or_default(), watch::channel(false));
        tokio::spawn(async move {
            tokio::select! {
                () = keep_session(config, acls, &client_sender, &session_sender) => {}
                _ = closing.wait_for(|is_closing| *is_closing) => {}
            }
            // The library closes a session when its last client is dropped.
            drop(client_sender.send_replace(Err("the session was closed".to_owned())));
            session_sender.send_replace(Session::default());
        });
        Arc::new(ZooKeeper { client, session, acls, root, is_closing })
    }

    async fn client(&self, path: &str) -> Result<zk::Client> {
        crate::check_path(path)?;
        let mut client = self.client.clone();
        let _ = tokio::time::timeout(CONNECTION_PATIENCE, client.wait_for(Connection::is_ok).map(drop)).await;
        client.borrow().clone().map_err(unavailable)
    }
}

async fn keep_session(
    config: ZooKeeperConfig,
    acls: zk::Acls<'static>,
    connection: &watch::Sender<Connection>,
    session: &watch::Sender<Session>,
) {
    loop {
        let reason = match open_session(&config, acls).await {
            Ok(client) => {
                let mut states = client.state_watcher();
                let mut state = states.state();
                while !state.is_terminated() {
                    let connected = state == zk::SessionState::SyncConnected;
                    let current = connected.then(|| client.clone()).ok_or_else(|| "the connection was lost".into());
                    drop(connection.send_replace(current));
                    session.send_replace(Session { id: Some(client.session_id().0 as u64), connected });
                    state = states.changed().await;
                }
                session.send_replace(Session::default());
                format!("the session ended ({state})")
            }
            Err(error) => format!("cannot connect to {}: {error}", config.hosts.join(", ")),
        };
        if connection.send_replace(Err(reason.clone())).err().as_ref() != Some(&reason) {
            tracing::warn!("ZooKeeper: {reason}");
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn open_session(config: &ZooKeeperConfig, acls: zk::Acls<'_>) -> std::result::Result<zk::Client, zk::Error> {
    let mut connector = zk::Client::connector().with_session_timeout(config.session_timeout).with_fail_eagerly();
    if let Some(identity) = &config.identity {
        connector = connector.with_auth("digest", identity.as_bytes());
    }
    let client = connector.connect(&config.hosts.join(",")).await?;
    // ZooKeeper keeps reads from going back only within a session, and this server may be behind the last one's.
    client.sync("/").await?;
    let Some(root) = config.root.as_deref().map(|root| root.trim_end_matches('/')).filter(|root| !root.is_empty())
    else {
        return Ok(client);
    };
    if client.check_stat(root).await?.is_none() {
        client.mkdir(root, &zk::CreateMode::Persistent.with_acls(acls)).await?;
    }
    client.chroot(root).map_err(|_| zk::Error::BadArguments(&"the root is not a valid path"))
}

#[async_trait]
impl Coordinator for ZooKeeper {
    fn session(&self) -> watch::Receiver<Session> {
        self.session.clone()
    }

    async fn close(&self) {
        let states = self.client.borrow().as_ref().ok().map(zk::Client::state_watcher);
        self.is_closing.send_replace(true);
        if let Some(mut states) = states {
            let _ = tokio::time::timeout(CONNECTION_PATIENCE, states.changed()).await;
        }
    }

    async fn get(&self, path: &str) -> Result<Option<Node>> {
        Ok(found(self.client(path).await?.get_data(path).await)?.map(|(data, stat)| node(data, stat)))
    }

    async fn watch(&self, path: &str) -> Result<(Option<Node>, Watch)> {
        loop {
            if let Some((data, stat, watcher)) = found(self.client(path).await?.get_and_watch_data(path).await)? {
                return Ok((Some(node(data, stat)), watcher.changed().map(drop).boxed()));
            }
            if let Some(created) = self.watch_for_creation(path).await? {
                return Ok((None, created));
            }
        }
    }

    async fn watch_for_creation(&self, path: &str) -> Result<Option<Watch>> {
        let (client, mut session) = (self.client(path).await?, self.session());
        session.mark_unchanged();
        let (stat, watcher) = client.check_and_watch_stat(path).await.map_err(failure)?;
        // ZooKeeper says nothing of a node that comes and goes again while the connection is lost.
        let changed = async move {
            tokio::select! {
                _ = watcher.changed() => {}
                _ = session.changed() => {}
            }
        };
        Ok(stat.is_none().then(|| changed.boxed()))
    }

    async fn children(&self, path: &str) -> Result<Vec<String>> {
        let mut names = found(self.client(path).await?.list_children(path).await)?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    async fn watch_children(&self, path: &str) -> Result<(Vec<String>, Watch)> {
        loop {
            if let Some((mut names, watcher)) = found(self.client(path).await?.list_and_watch_children(path).await)? {
                names.sort_unstable();
                return Ok((names, watcher.changed().map(drop).boxed()));
            }
            if let Some(created) = self.watch_for_creation(path).await? {
                return Ok((Vec::new(), created));
            }
        }
    }

    async fn commit(&self, operations: Vec<Op>) -> Result<Committed> {
        crate::check_transaction(&operations, &self.root)?;
        let client = self.client("/").await?;
        let mut transaction = client.new_multi_writer();
        for operation in &operations {
            match operation {
                Op::Check { path, version } => transaction.add_check_version(path, version.unwrap_or(-1)),
                Op::Set { path, data, version } => transaction.add_set_data(path, data, *version),
                Op::Delete { path, version } => transaction.add_delete(path, *version),
                Op::Create { path, data, mode } => {
                    let mode = match mode {
                        Mode::Persistent => zk::CreateMode::Persistent,
                        Mode::Ephemeral => zk::CreateMode::Ephemeral,
                        Mode::Sequential => zk::CreateMode::PersistentSequential,
                    };
                    transaction.add_create(path, data, &mode.with_acls(self.acls))
                }
            }
            .map_err(failure)?;
        }
        match transaction.commit().await {
            Ok(results) => {
                let created = results.into_iter().filter_map(|result| match result {
                    zk::MultiWriteResult::Create { path, .. } => Some(path),
                    _ => None,
                });
                Ok(Committed { created: created.collect() })
            }
            Err(zk::MultiWriteError::OperationFailed { index, source }) => {
                let kind = match source {
                    zk::Error::NoNode => Conflict::Missing,
                    zk::Error::NodeExists => Conflict::Exists,
                    zk::Error::BadVersion => Conflict::Version,
                    zk::Error::NotEmpty => Conflict::NotEmpty,
                    other => return Err(failure(other)),
                };
                Err(Error::Conflict { index, path: operations[index].path().to_owned(), kind })
            }
            Err(zk::MultiWriteError::RequestFailed { source }) => match failure(source) {
                Error::Unavailable(_) => Err(Error::OutcomeUnknown),
                refused => Err(refused),
            },
        }
    }
}

fn found<T>(read: std::result::Result<T, zk::Error>) -> Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(zk::Error::NoNode) => Ok(None),
        Err(error) => Err(failure(error)),
    }
}

fn failure(error: zk::Error) -> Error {
    use zk::Error::*;
    match error {
        NoAuth | InvalidAcl | BadArguments(_) | NoChildrenForEphemerals | QuotaExceeded | Unimplemented => {
            Error::Refused(error.to_string())
        }
        _ => unavailable(error),
    }
}

fn unavailable(reason: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("ZooKeeper is unavailable: {reason}"))
}

fn node(data: Vec<u8>, stat: zk::Stat) -> Node {
    let stat = Stat {
        version: stat.version,
        created_by: stat.czxid as u64,
        modified_by: stat.mzxid as u64,
        created_at: stat.ctime,
        modified_at: stat.mtime,
        owner: (stat.ephemeral_owner != 0).then_some(stat.ephemeral_owner as u64),
        children: stat.num_children as u32,
    };
    Node { data, stat }
}
