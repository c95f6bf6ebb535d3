//! The way to other nodes, and which of a shard's replicas to try first.

use std::collections::HashMap;
use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use pando_types::{Error, Result, error};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{Address, Config, Replica, Shard};

/// How long connecting may take, TLS included.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// While a request is open, a node that has been silent for the interval is pinged, and given up on after the timeout.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(6);

/// Bytes in flight for one request, and for all on a connection. A query that stops reading must not stall the rest.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// A replica's error count halves in this time, so one that has recovered is used again.
const ERROR_HALF_LIFE: Duration = Duration::from_secs(60);

/// The most errors that count, so that a long outage is forgiven within ten half-lives.
const MAX_ERRORS: u32 = 1000;

/// A connection, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// How to choose among replicas that have equally few errors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoadBalancing {
    Random,
    NearestHostname,
    InOrder,
    FirstOrRandom,
}

impl FromStr for LoadBalancing {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "random" => Ok(Self::Random),
            "nearest_hostname" => Ok(Self::NearestHostname),
            "in_order" => Ok(Self::InOrder),
            "first_or_random" => Ok(Self::FirstOrRandom),
            _ => Err(error!(
                BAD_ARGUMENTS,
                "load_balancing is random, nearest_hostname, in_order or first_or_random, not '{name}'"
            )),
        }
    }
}

pub struct Connections {
    host_name: String,
    tls: Arc<ClientConfig>,
    /// Connections live on the runtime that made this, so a busy query pool cannot make them miss a ping.
    runtime: Handle,
    channels: Mutex<HashMap<(Address, bool), Channel>>,
    errors: Mutex<HashMap<Address, Errors>>,
}

#[derive(Clone, Copy)]
struct Errors {
    count: u32,
    since: Instant,
}

impl Errors {
    fn decayed(self) -> Self {
        let halvings = (self.since.elapsed().as_secs() / ERROR_HALF_LIFE.as_secs()) as u32;
        Self { count: self.count.unbounded_shr(halvings), since: self.since + ERROR_HALF_LIFE * halvings }
    }
}

impl Connections {
    /// Must be called inside a Tokio runtime.
    pub fn new(config: &Config) -> Self {
        Self {
            host_name: config.interserver_host.clone(),
            tls: config.tls.client.clone(),
            runtime: Handle::current(),
            channels: Mutex::default(),
            errors: Mutex::default(),
        }
    }

    /// A fresh connection, for the native protocol.
    pub async fn connect(&self, replica: &Replica) -> Result<Box<dyn Transport>> {
        let connected = dial(replica.address.clone(), replica.secure.then(|| self.tls.clone())).await;
        connected.map_err(|error| error!(NETWORK_ERROR, "Cannot connect to {replica}: {error}"))
    }

    /// The shared HTTP/2 connection to a replica, which is made and remade on demand.
    /// Each request needs the headers of [`Cluster::headers`](crate::Cluster::headers).
    pub fn channel(&self, replica: &Replica) -> Result<Channel> {
        let key = (replica.address.clone(), replica.secure);
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        let endpoint = Endpoint::from_shared(format!("http://{replica}"))
            .map_err(|error| error!(BAD_ARGUMENTS, "'{replica}' is not an address: {error}"))?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (address, tls) = (replica.address.clone(), replica.secure.then(|| self.tls.clone()));
        let connector = tower::service_fn(move |_| {
            let dialled = dial(address.clone(), tls.clone());
            async { dialled.await.map(TokioIo::new) }
        });
        let _runtime = self.runtime.enter();
        Ok(channels.entry(key).or_insert(endpoint.connect_with_connector_lazy(connector)).clone())
    }

    pub fn record_error(&self, replica: &Replica) {
        let mut all = self.errors.lock();
        let errors = all.entry(replica.address.clone()).or_insert(Errors { count: 0, since: Instant::now() });
        let Errors { count, since } = errors.decayed();
        *errors = Errors { count: (count + 1).min(MAX_ERRORS), since: if count == 0 { Instant::now() } else { since } };
    }

    pub fn error_count(&self, replica: &Replica) -> u32 {
        self.errors.lock().get(&replica.address).map_or(0, |errors| errors.decayed().count)
    }

    /// A shard's replicas in the order to try them. With `prefer_local`, this node comes first if it is one.
    pub fn in_order_of_preference<'a>(
        &self,
        shard: &'a Shard,
        rule: LoadBalancing,
        prefer_local: bool,
    ) -> Vec<&'a Replica> {
        let mut replicas: Vec<_> = shard.replicas.iter().enumerate().collect();
        replicas.shuffle(&mut rand::rng());
        replicas.sort_by_cached_key(|&(index, replica)| {
            let distance = match rule {
                LoadBalancing::Random => 0,
                LoadBalancing::NearestHostname => differences(&self.host_name, &replica.address.host),
                LoadBalancing::InOrder => index,
                LoadBalancing::FirstOrRandom => index.min(1),
            };
            (!(prefer_local && replica.is_local), self.error_count(replica), replica.priority, distance)
        });
        replicas.into_iter().map(|(_, replica)| replica).collect()
    }
}

/// The positions at which two names differ, which is ClickHouse's measure of how far apart two hosts are.
fn differences(ours: &str, theirs: &str) -> usize {
    ours.bytes().zip(theirs.bytes()).filter(|(a, b)| a != b).count()
}

pub async fn dial(address: Address, tls: Option<Arc<ClientConfig>>) -> io::Result<Box<dyn Transport>> {
    let connect = async {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Box::new(stream) as Box<dyn Transport>) };
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(tls).connect(name, stream).await?))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connect).await?
}
