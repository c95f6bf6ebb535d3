//! Clusters, their shards and their replicas.

use std::fmt;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use pando_types::{Result, error};
use serde::{Deserialize, Serialize};

use crate::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    /// Their weights add up to more than 0.
    pub shards: Vec<Shard>,
    /// With a secret, a query runs on the other nodes as the user who started it.
    pub secret: Option<Secret>,
    pub allows_ddl: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shard {
    pub weight: u32,
    /// Whether an insert goes to one replica, whose table passes it on, or to each.
    pub internal_replication: bool,
    /// Never empty.
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub address: Address,
    /// What the host resolved to when the configuration was read. Each connection looks it up anew.
    pub ip: Option<IpAddr>,
    pub user: String,
    pub password: Secret,
    pub secure: bool,
    /// Whether rows are compressed on their way to and from it.
    pub compression: bool,
    /// For a Distributed table that names no database.
    pub default_database: Option<String>,
    /// Among replicas with equally few errors, lower comes first.
    pub priority: i64,
    /// Whether it is this node.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Cluster {
    /// There is one slot for each unit of weight.
    pub fn slots(&self) -> u64 {
        self.shards.iter().map(|shard| u64::from(shard.weight)).sum()
    }

    /// Maps a sharding key to the index of its shard. A signed key is read as unsigned of its own width.
    pub fn placement(&self) -> impl Fn(u64) -> usize + use<> {
        let mut slots = 0;
        let ends = self.shards.iter().map(|shard| {
            slots += u64::from(shard.weight);
            slots
        });
        let ends: Vec<_> = ends.collect();
        move |key| {
            let slot = key % slots;
            ends.partition_point(|&end| end <= slot)
        }
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.shards.iter().flat_map(|shard| &shard.replicas)
    }

    /// The same nodes with each replica as a shard of its own, for `clusterAllReplicas`.
    pub fn with_replicas_as_shards(&self) -> Self {
        let shard =
            |replica: &Replica| Shard { weight: 1, internal_replication: false, replicas: vec![replica.clone()] };
        let mut shards: Vec<Shard> = Vec::new();
        for replica in self.replicas() {
            if shards.iter().all(|shard| shard.replicas[0].address != replica.address) {
                shards.push(shard(replica));
            }
        }
        Self { shards, ..self.clone() }
    }
}

impl Replica {
    pub const PORT: u16 = 9000;
    pub const SECURE_PORT: u16 = 9440;
}

impl Address {
    /// Reads `host`, `host:port` or `[v6 address]:port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self> {
        let bad = || error!(BAD_ARGUMENTS, "'{text}' is not an address of the form host:port");
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, port.parse().map_err(|_| bad())?)
            }
            _ => (text, default_port),
        };
        let host = host.trim_matches(['[', ']']);
        if host.is_empty() { Err(bad()) } else { Ok(Self { host: host.to_owned(), port }) }
    }

    /// Looks the host up, so it may block.
    pub fn resolve(&self) -> Vec<IpAddr> {
        (self.host.as_str(), self.port).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = pando_types::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text, Replica::PORT)
    }
}

impl fmt::Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// Tells which addresses mean this node.
#[derive(Clone, Debug)]
pub struct ThisNode {
    host_name: String,
    listens_on: Vec<IpAddr>,
    ports: Vec<u16>,
}

impl ThisNode {
    pub fn new(listen_hosts: &[String], ports: Vec<u16>) -> Self {
        let listens_on = listen_hosts.iter().flat_map(|host| Address { host: host.clone(), port: 0 }.resolve());
        let host_name = gethostname::gethostname().to_string_lossy().into_owned();
        Self { host_name, listens_on: listens_on.collect(), ports }
    }

    pub fn host_name(&self) -> &str {
        &self.host_name
    }

    /// Looks the host up, so it may block.
    pub fn is_at(&self, address: &Address) -> bool {
        self.ports.contains(&address.port)
            && (address.host == self.host_name || address.resolve().into_iter().any(|ip| self.answers_on(ip)))
    }

    /// Several nodes may share a machine and a port, each listening on an address of its own.
    fn answers_on(&self, ip: IpAddr) -> bool {
        let everywhere = self.listens_on.is_empty() || self.listens_on.iter().any(IpAddr::is_unspecified);
        // Only this machine's addresses can be bound.
        self.listens_on.contains(&ip) || everywhere && UdpSocket::bind((ip, 0)).is_ok()
    }
}
