//! The `pando` binary: it reads the command line, opens the ports, and turns requests into a node's statements.

mod allocator;
mod client;
mod connection;
mod demo;
mod http;
mod listen;
mod local_cluster;
mod native;
mod report;
mod server;
mod status;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Each native connection, and each insert whose rows are arriving, holds a thread that parses its input.
const MAX_BLOCKING_THREADS: usize = 8192;

/// A sharded, replicated column store that takes ClickHouse's SQL, clients and configuration.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Runs one server.
    Server {
        /// ClickHouse's config.xml.
        #[arg(long, short = 'C', visible_alias = "config", value_name = "FILE")]
        config_file: PathBuf,
    },
    /// Runs two shards of two replicas in this process, with nothing else installed.
    Cluster(local_cluster::Arguments),
    /// Runs statements on a server, from a prompt or a script.
    Client(client::Arguments),
    /// Shows the health of every node, and exits with 1 if something is wrong.
    Status(status::Arguments),
}

fn main() -> ExitCode {
    let command = Command::parse_from(client::with_settings_named(std::env::args_os().collect()));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_stack_size(pando_sql::STACK_BYTES)
        .build()
        .expect("the system can start threads");
    let outcome = runtime.block_on(async {
        match command {
            Command::Server { config_file } => server::run(&config_file).await,
            Command::Cluster(arguments) => local_cluster::run(arguments).await,
            Command::Client(arguments) => return Ok(client::run(arguments).await),
            Command::Status(arguments) => status::run(arguments).await,
        }
        .map(|()| ExitCode::SUCCESS)
    });
    // Threads that still wait for a client's bytes have nothing to finish.
    runtime.shutdown_background();
    match outcome {
        Ok(status) => status,
        Err(error) => {
            eprintln!("pando: {}", error.message);
            ExitCode::FAILURE
        }
    }
}
