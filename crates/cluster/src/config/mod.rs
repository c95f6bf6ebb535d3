//! ClickHouse's `config.xml` and `users.xml`.

mod clusters;
mod users;
mod xml;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use pando_coordination::{ZooKeeperConfig, check_path};
use pando_types::{Result, TimeZone, error};

pub use self::users::{Constraint, Profile, User};
pub(crate) use self::xml::Element;
use self::xml::Sources;
use crate::{Address, Cluster, Macros, Secret, ThisNode, Tls};

/// The top-level elements that are read. Any other is listed as having no effect, unless it is refused.
#[rustfmt::skip]
const READ: &[&str] = &[
    "backups", "http_host_names", "shutdown_wait_unfinished",
    "allow_no_password", "allow_plaintext_password", "default_database", "default_profile", "default_replica_name",
    "default_replica_path", "default_session_timeout", "display_name", "distributed_ddl", "http_port", "https_port",
    "include_from", "interserver_http_credentials", "interserver_http_host", "interserver_http_port",
    "keep_alive_timeout", "listen_host", "listen_try", "logger", "macros", "max_concurrent_queries",
    "max_connections", "max_frame_size", "max_partition_size_to_drop", "max_server_memory_usage",
    "max_server_memory_usage_to_ram_ratio", "max_session_timeout", "max_sessions", "max_table_size_to_drop",
    "max_value_size", "merge_tree", "openSSL", "path", "profiles", "prometheus", "quotas", "remote_servers", "tcp_port",
    "tcp_port_secure", "timezone", "user_directories", "user_files_path", "users", "users_config", "zookeeper",
];

/// Elements that restrict access, or say where and how data is kept, and that Pando lacks.
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "auxiliary_zookeepers", "encryption_codecs", "http_handlers", "interserver_https_port", "interserver_listen_host",
    "keeper_server", "kerberos", "ldap_servers", "protocols", "query_masking_rules", "remote_url_allow_hosts",
    "storage_configuration",
];

/// The most bytes that one `DROP` removes unless the configuration says otherwise; ClickHouse's figure.
const DEFAULT_DROP_LIMIT: u64 = 50_000_000_000;

#[derive(Clone)]
pub struct Config {
    /// The main file, which is read again to pick up changes.
    pub file: PathBuf,
    sources: Sources,
    /// The data folder.
    pub path: PathBuf,
    pub user_files_path: PathBuf,
    /// The folders that backups may be in. There is at least one, and a relative name starts at the first.
    pub backup_paths: Vec<PathBuf>,
    pub logger: Logger,

    /// Empty unless configured, which means loopback: see [`Self::listen_hosts`].
    listen_hosts: Vec<String>,
    /// Whether an address that cannot be bound is passed over.
    pub listen_try: bool,
    pub http_port: Option<u16>,
    pub https_port: Option<u16>,
    pub tcp_port: Option<u16>,
    pub tcp_port_secure: Option<u16>,
    /// The name by which other replicas reach this one.
    pub interserver_host: String,
    pub interserver_port: Option<u16>,
    pub interserver_credentials: Option<(String, Secret)>,
    pub prometheus_port: Option<u16>,
    pub prometheus_endpoint: String,
    pub keep_alive_timeout: Duration,
    /// Names that are known to lead to this server, besides those that other elements give.
    http_host_names: Vec<String>,
    pub shutdown_wait: Duration,
    pub tls: Tls,

    pub timezone: TimeZone,
    pub display_name: String,
    pub default_database: String,
    pub default_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub max_server_memory_usage_to_ram_ratio: f64,
    /// Unset, these two follow the limit on memory.
    pub max_value_size: Option<usize>,
    pub max_frame_size: Option<usize>,
    /// For these six, 0 means that there is no limit of this kind.
    pub max_connections: usize,
    pub max_sessions: usize,
    pub max_concurrent_queries: usize,
    pub max_server_memory_usage: usize,
    pub max_table_size_to_drop: u64,
    pub max_partition_size_to_drop: u64,
    /// Defaults for the settings of MergeTree tables.
    pub merge_tree: BTreeMap<String, String>,

    pub zookeeper: Option<ZooKeeperConfig>,
    pub ddl: DdlConfig,
    pub macros: Macros,
    pub default_replica_path: String,
    pub default_replica_name: String,
    pub this_node: ThisNode,
    pub clusters: BTreeMap<String, Arc<Cluster>>,
    pub users: BTreeMap<String, Arc<User>>,

    /// The elements that were accepted and have no effect.
    pub without_effect: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Logger {
    pub level: tracing::level_filters::LevelFilter,
    pub console: bool,
    pub file: Option<PathBuf>,
    /// Whether each line is a JSON object.
    pub is_json: bool,
}

#[derive(Clone, Debug)]
pub struct DdlConfig {
    pub path: String,
    /// A finished entry goes when this many follow it, or when it is this old.
    pub max_entries: usize,
    pub max_age: Duration,
    pub cleanup_period: Duration,
}

impl Config {
    /// Reads the files and looks up the clusters' hosts, so it may block.
    pub fn load(file: &Path) -> Result<Self> {
        let file = std::path::absolute(file)?;
        let mut sources = Sources::default();
        let root = Element::load(&file, None, &mut sources)?;
        root.refuse(REFUSED)?;
        let seconds = |name, default| root.get(name).map(|value| Duration::from_secs(value.unwrap_or(default)));
        let text = |name, default: &str| root.text_of(name).unwrap_or_else(|| default.to_owned());

        let path = root.child("path").ok_or_else(|| root.mistake("<path>, the data folder, is missing"))?.path();
        let listen_hosts: Vec<_> = root.all("listen_host").map(|host| host.text.clone()).collect();
        let (tcp_port, tcp_port_secure) = (root.get("tcp_port")?, root.get("tcp_port_secure")?);
        let https_port = root.get("https_port")?;
        let this_node = ThisNode::new(&listen_hosts, tcp_port.into_iter().chain(tcp_port_secure).collect());
        let credentials = root.child("interserver_http_credentials");
        let credentials = credentials.map(|both| both.required("user").map(|user| (user, both.secret("password"))));
        let prometheus = root.child("prometheus");
        let unread = root.children.iter().filter(|child| !READ.contains(&child.name.as_str()));
        let pairs = |name| root.under(name).iter().map(|child| (child.name.clone(), child.text.clone()));
        Ok(Self {
            user_files_path: root.child("user_files_path").map_or_else(|| path.join("user_files"), Element::path),
            backup_paths: backup_paths(&root, &path),
            path,
            logger: logger(root.child("logger"))?,
            listen_try: root.flag("listen_try", listen_hosts.is_empty())?,
            listen_hosts,
            http_port: root.get("http_port")?,
            https_port,
            tcp_port,
            tcp_port_secure,
            interserver_host: text("interserver_http_host", this_node.host_name()),
            interserver_port: root.get("interserver_http_port")?,
            interserver_credentials: credentials.transpose()?,
            prometheus_port: prometheus.map(|it| it.get("port")).transpose()?.flatten(),
            prometheus_endpoint: prometheus.and_then(|it| it.text_of("endpoint")).unwrap_or_else(|| "/metrics".into()),
            keep_alive_timeout: seconds("keep_alive_timeout", 30)?,
            http_host_names: root.under("http_host_names").iter().map(|name| name.text.clone()).collect(),
            shutdown_wait: seconds("shutdown_wait_unfinished", 60)?,
            tls: Tls::read(&root, https_port.or(tcp_port_secure).is_some())?,
            timezone: root.get("timezone")?.unwrap_or_else(machine_zone),
            display_name: text("display_name", this_node.host_name()),
            default_database: text("default_database", "default"),
            default_session_timeout: seconds("default_session_timeout", 60)?,
            max_session_timeout: seconds("max_session_timeout", 3600)?,
            max_server_memory_usage_to_ram_ratio: root.positive("max_server_memory_usage_to_ram_ratio")?.unwrap_or(0.9),
            max_value_size: root.positive("max_value_size")?,
            max_frame_size: root.positive("max_frame_size")?,
            max_connections: root.get("max_connections")?.unwrap_or(4096),
            max_sessions: root.get("max_sessions")?.unwrap_or(100_000),
            max_concurrent_queries: root.get("max_concurrent_queries")?.unwrap_or(2000),
            max_server_memory_usage: root.get("max_server_memory_usage")?.unwrap_or(0),
            max_table_size_to_drop: root.get("max_table_size_to_drop")?.unwrap_or(DEFAULT_DROP_LIMIT),
            max_partition_size_to_drop: root.get("max_partition_size_to_drop")?.unwrap_or(DEFAULT_DROP_LIMIT),
            merge_tree: pairs("merge_tree").collect(),
            zookeeper: root.child("zookeeper").map(zookeeper).transpose()?,
            ddl: ddl(root.child("distributed_ddl"))?,
            macros: pairs("macros").collect(),
            default_replica_path: text("default_replica_path", "/clickhouse/tables/{uuid}/{shard}"),
            default_replica_name: text("default_replica_name", "{replica}"),
            clusters: clusters::read(&root, &this_node)?,
            this_node,
            users: users::read(&root, &mut sources)?,
            without_effect: unread.map(|child| child.name.clone()).collect(),
            file,
            sources,
        })
    }

    /// Whether any of the files has changed since it was read.
    pub fn is_stale(&self) -> bool {
        self.sources.have_changed()
    }

    /// Reads the files again, and takes from them what can change while the server runs.
    pub fn reload(&self) -> Result<Self> {
        let new = Self::load(&self.file)?;
        Ok(Self {
            sources: new.sources,
            clusters: new.clusters,
            users: new.users,
            macros: new.macros,
            http_host_names: new.http_host_names,
            merge_tree: new.merge_tree,
            max_value_size: new.max_value_size,
            max_frame_size: new.max_frame_size,
            max_connections: new.max_connections,
            max_sessions: new.max_sessions,
            max_concurrent_queries: new.max_concurrent_queries,
            max_table_size_to_drop: new.max_table_size_to_drop,
            max_partition_size_to_drop: new.max_partition_size_to_drop,
            ..self.clone()
        })
    }

    pub fn listen_hosts(&self) -> Vec<&str> {
        match &self.listen_hosts[..] {
            [] => vec!["127.0.0.1", "::1"],
            hosts => hosts.iter().map(String::as_str).collect(),
        }
    }

    /// Whether no stranger can have pointed this name at the server: it is configured, or not in the public DNS.
    pub fn trusts_host_name(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let members = self.clusters.values().flat_map(|it| it.replicas()).map(|replica| &replica.address.host);
        let known =
            self.http_host_names.iter().chain(&self.listen_hosts).chain([&self.interserver_host]).chain(members);
        name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
            || name.rsplit_once('.').is_none_or(|(_, zone)| ["localhost", "local", "internal"].contains(&zone))
            || known.map(String::as_str).chain([self.this_node.host_name()]).any(|it| it.eq_ignore_ascii_case(&name))
    }

    /// What sets this node apart from every other, and stays the same when its disk is replaced.
    pub fn address(&self) -> Address {
        let port = self.tcp_port.or(self.tcp_port_secure).or(self.http_port).or(self.https_port);
        Address { host: self.interserver_host.clone(), port: port.unwrap_or_default() }
    }

    /// The cluster called `name`, which may hold macros.
    pub fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        let name = self.macros.expand(name, &[])?;
        let cluster = self.clusters.get(&name).cloned();
        cluster.ok_or_else(|| error!(CLUSTER_DOESNT_EXIST, "Requested cluster '{name}' not found in <remote_servers>"))
    }
}

impl Element {
    fn secret(&self, name: &str) -> Secret {
        self.text_of(name).unwrap_or_default().into()
    }

    /// A number for which 0 asks for the default.
    fn positive<T: FromStr<Err: Display> + PartialOrd + Default>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.get(name)?.filter(|number| *number > T::default()))
    }

    fn coordinator_path(&self, name: &str) -> Result<Option<String>> {
        let Some(child) = self.child(name) else { return Ok(None) };
        let path = child.text.trim_end_matches('/');
        if !path.is_empty() {
            check_path(path).map_err(|error| child.mistake(error))?;
        }
        Ok((!path.is_empty()).then(|| path.to_owned()))
    }
}

/// As in ClickHouse, a relative one starts at the data folder.
fn backup_paths(root: &Element, data: &Path) -> Vec<PathBuf> {
    let allowed = root.child("backups").into_iter().flat_map(|backups| backups.all("allowed_path"));
    let paths = Vec::from_iter(allowed.map(|path| data.join(&path.text)));
    if paths.is_empty() { vec![data.join("backups")] } else { paths }
}

pub fn machine_zone() -> TimeZone {
    let linked = || {
        let target = std::fs::read_link("/etc/localtime").ok()?;
        Some(target.to_str()?.split_once("zoneinfo/")?.1.to_owned())
    };
    let name = std::env::var("TZ").ok().or_else(linked);
    name.and_then(|name| name.trim_start_matches(':').parse().ok()).unwrap_or(TimeZone::UTC)
}

fn logger(element: Option<&Element>) -> Result<Logger> {
    use tracing::level_filters::LevelFilter;
    let Some(element) = element else {
        return Ok(Logger { level: LevelFilter::INFO, console: true, file: None, is_json: false });
    };
    let level = match element.child("level") {
        None => LevelFilter::INFO,
        Some(level) => match level.text.as_str() {
            "none" => LevelFilter::OFF,
            "fatal" | "critical" | "error" => LevelFilter::ERROR,
            "warning" => LevelFilter::WARN,
            "notice" | "information" => LevelFilter::INFO,
            // Libraries trace every packet, and people leave ClickHouse at `trace`.
            "debug" | "trace" | "test" => LevelFilter::DEBUG,
            _ => return Err(level.mistake("it takes none, error, warning, information, debug or trace")),
        },
    };
    let file = element.child("log").map(Element::path);
    let is_json =
        element.child("formatting").and_then(|formatting| formatting.text_of("type")).as_deref() == Some("json");
    Ok(Logger { level, console: element.flag("console", file.is_none())?, file, is_json })
}

fn zookeeper(element: &Element) -> Result<ZooKeeperConfig> {
    let address = |node: &Element| {
        if node.flag("secure", false)? {
            return Err(node.unsupported("TLS to ZooKeeper"));
        }
        Ok(Address { host: node.required("host")?, port: node.get("port")?.unwrap_or(2181) }.to_string())
    };
    let hosts: Vec<_> = element.all("node").map(address).collect::<Result<_>>()?;
    if hosts.is_empty() {
        return Err(element.mistake("it lists no <node>"));
    }
    Ok(ZooKeeperConfig {
        hosts,
        session_timeout: Duration::from_millis(element.get("session_timeout_ms")?.unwrap_or(30_000)),
        root: element.coordinator_path("root")?,
        identity: element.text_of("identity").filter(|identity| !identity.is_empty()),
    })
}

fn ddl(element: Option<&Element>) -> Result<DdlConfig> {
    let number = |name, default: u64| element.map_or(Ok(None), |ddl| ddl.get(name)).map(|set| set.unwrap_or(default));
    let path = element.map(|ddl| ddl.coordinator_path("path")).transpose()?.flatten();
    Ok(DdlConfig {
        path: path.unwrap_or_else(|| "/clickhouse/task_queue/ddl".to_owned()),
        max_entries: number("max_tasks_in_queue", 1000)? as usize,
        max_age: Duration::from_secs(number("task_max_lifetime", 7 * 24 * 3600)?),
        cleanup_period: Duration::from_secs(number("cleanup_delay_period", 60)?.max(1)),
    })
}
