//! What the queue holds. A record is one `name: value` line per field, each value in JSON, so any text is safe in it.

use pando_types::{Error, Result, Settings, error, fail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Address;

const VERSION_LINE: &str = "pando ddl version: 1\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Unique, and committed together with the statement's effect.
    pub id: String,
    /// The statement, without `ON CLUSTER`.
    pub query: String,
    pub cluster: String,
    /// The nodes that must run it, shard by shard.
    pub hosts: Vec<Vec<Address>>,
    pub initiator: Address,
    pub user: String,
    /// The statement's id on the initiator, which it has on every node.
    pub query_id: String,
    /// For the names that have none.
    pub database: String,
    pub settings: Settings,
}

/// How the statement ended on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub error: Option<Error>,
    /// The replicated table that it was about, by its path in the coordinator. It ended this way for all replicas.
    pub shared: Option<String>,
    pub milliseconds: u64,
}

impl Entry {
    /// Each host once, though a cluster may list one twice.
    pub fn distinct_hosts(&self) -> Vec<&Address> {
        let mut hosts = Vec::new();
        for host in self.hosts.iter().flatten() {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        hosts
    }
}

pub fn encode(record: &impl Serialize) -> String {
    let Ok(Value::Object(fields)) = serde_json::to_value(record) else { unreachable!("records are plain structs") };
    fields.iter().fold(VERSION_LINE.to_owned(), |text, (name, value)| text + &format!("{name}: {value}\n"))
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    let Some(lines) = text.strip_prefix(VERSION_LINE) else {
        fail!(
            UNKNOWN_FORMAT_VERSION,
            "The DDL queue has a record from ClickHouse or a newer Pando; give Pando its own <distributed_ddl><path>"
        );
    };
    let field = |(name, value): (&str, &str)| Ok((name.to_owned(), serde_json::from_str(value)?));
    let fields: serde_json::Result<Map<_, _>> =
        lines.lines().filter_map(|line| line.split_once(": ")).map(field).collect();
    let record = fields.and_then(|fields| serde_json::from_value(fields.into()));
    record.map_err(|error| error!(CORRUPTED_DATA, "The DDL queue has a damaged record: {error}"))
}
