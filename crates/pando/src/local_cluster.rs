//! `pando cluster`: four ordinary servers in one process, which share an embedded coordinator in place of ZooKeeper.

use std::path::{Path, PathBuf};

use futures::future::join_all;
use itertools::Itertools;
use pando_cluster::Config;
use pando_coordination::Store;
use pando_types::{Error, Result};

use crate::demo;
use crate::server::{Interrupts, Server, prepare_process};

pub const CLUSTER: &str = "main";
const HOST: &str = "127.0.0.1";
const SHARDS: u16 = 2;
const REPLICAS: u16 = 2;
const NODES: u16 = SHARDS * REPLICAS;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that keeps the cluster's data from one run to the next.
    #[arg(long, default_value = "pando-data")]
    path: PathBuf,
    /// The first of four ports for HTTP.
    #[arg(long, default_value_t = 8123, value_parser = first_port())]
    http_port: u16,
    /// The first of four ports for the native protocol.
    #[arg(long, default_value_t = 9000, value_parser = first_port())]
    tcp_port: u16,
    /// The first of four ports over which replicas exchange parts.
    #[arg(long, default_value_t = 9009, value_parser = first_port())]
    interserver_port: u16,
    /// Loads generated rows through a Distributed table, and shows a few queries with their timings.
    #[arg(long)]
    demo: bool,
    /// How many rows the demo loads, if its table is empty.
    #[arg(long, default_value_t = 10_000_000, requires = "demo")]
    demo_rows: u64,
}

fn first_port() -> impl clap::builder::TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=i64::from(u16::MAX - NODES))
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let in_folder = |error: Error| error.context(arguments.path.display());
    std::fs::create_dir_all(&arguments.path).map_err(|error| in_folder(error.into()))?;
    // This locks the folder, so it comes before anything is written there.
    let store = Store::open(&arguments.path.join("coordinator.redb")).map_err(|error| in_folder(error.into()))?;
    let configs: Vec<_> = (0..NODES).map(|node| Config::load(&arguments.write_config(node)?)).try_collect()?;
    prepare_process(&configs[0].logger)?;
    let mut interrupts = Interrupts::listen()?;

    let starts = configs.into_iter().map(|config| Server::start(config, Some(store.connect())));
    let (servers, failures): (Vec<_>, Vec<_>) = join_all(starts).await.into_iter().partition_result();
    let serve = async {
        if let Some(failure) = failures.into_iter().next() {
            return Err(failure);
        }
        arguments.print_addresses();
        if arguments.demo {
            demo::run(&servers[0].node, arguments.demo_rows).await?;
        }
        println!(
            "Open http://{HOST}:{}/play, or run:  pando client --port {}",
            arguments.http_port, arguments.tcp_port
        );
        println!("The cluster is ready. Stop it with Ctrl-C.");
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = interrupts.next() => Ok(()),
    };
    interrupts.unless_next(join_all(servers.iter().map(Server::drain))).await;
    join_all(servers.into_iter().map(Server::stop)).await;
    outcome
}

fn name(node: u16) -> String {
    format!("node{}", node + 1)
}

fn shard(node: u16) -> u16 {
    node / REPLICAS + 1
}

impl Arguments {
    fn print_addresses(&self) {
        println!("Cluster '{CLUSTER}': {SHARDS} shards of {REPLICAS} replicas, with data in {}", self.path.display());
        for node in 0..NODES {
            let (http, native) = (self.http_port + node, self.tcp_port + node);
            println!("  {}  shard {}  http://{HOST}:{http}  native {HOST}:{native}", name(node), shard(node));
        }
        println!("Log in as 'default', with no password.\n");
    }

    fn write_config(&self, node: u16) -> Result<PathBuf> {
        let (folder, name, shard) = (self.path.join(name(node)), name(node), shard(node));
        let [http, tcp, interserver] = [self.http_port, self.tcp_port, self.interserver_port].map(|first| first + node);
        let replica = |node: u16| {
            format!("\n        <replica><host>{HOST}</host><port>{}</port></replica>", self.tcp_port + node)
        };
        let shard_element = |shard: u16| {
            let replicas = (shard * REPLICAS..(shard + 1) * REPLICAS).map(replica).join("");
            format!(
                "\n      <shard>\n        <internal_replication>true</internal_replication>{replicas}\n      </shard>"
            )
        };
        let shards = (0..SHARDS).map(shard_element).join("");
        let xml = format!(
            "<!-- `pando cluster` writes this file at each start. Put your own settings in config.d/ beside it. -->
<clickhouse>
  <path>data</path>
  <logger><level>warning</level><console>1</console></logger>
  <display_name>{name}</display_name>
  <listen_host>{HOST}</listen_host>
  <http_port>{http}</http_port>
  <tcp_port>{tcp}</tcp_port>
  <interserver_http_host>{HOST}</interserver_http_host>
  <interserver_http_port>{interserver}</interserver_http_port>
  <macros><cluster>{CLUSTER}</cluster><shard>{shard:02}</shard><replica>{name}</replica></macros>
  <remote_servers>
    <{CLUSTER}>{shards}
    </{CLUSTER}>
  </remote_servers>
  <profiles><default/></profiles>
  <users>
    <default><password/><networks><ip>{HOST}</ip></networks><profile>default</profile></default>
  </users>
</clickhouse>
"
        );
        write(&folder, &xml).map_err(|error| Error::from(error).context(folder.display()))
    }
}

fn write(folder: &Path, xml: &str) -> std::io::Result<PathBuf> {
    let file = folder.join("config.xml");
    std::fs::create_dir_all(folder)?;
    std::fs::write(&file, xml).map(|()| file)
}
