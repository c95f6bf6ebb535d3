//! What the catalog stores about a table or a database.

use pando_sql::TableName;
use pando_storage::TableSchema;
use pando_types::{Result, error, fail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::clock::unix_now;

const HEADING: &str = "pando catalog version: 1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    pub comment: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Names the table's folder and its record, whatever the table is called. It is random and never reused.
    pub id: String,
    /// What `{uuid}` stands for. It is the same on every host of a `CREATE … ON CLUSTER`.
    pub uuid: String,
    pub name: TableName,
    pub kind: Kind,
    /// For a table that keeps a log, only the schema that it began with: the log has the present one.
    pub schema: TableSchema,
    pub attachment: Attachment,
    /// Unix time.
    pub modified: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    MergeTree {
        replica: Option<Replica>,
    },
    /// `Log`, `TinyLog` and `StripeLog` are names for a MergeTree without keys.
    Log {
        engine: String,
    },
    Memory,
    Null,
    Distributed {
        cluster: String,
        table: TableName,
        sharding_key: Option<String>,
    },
    /// Reads the tables of a database whose names match a pattern.
    Merge {
        database: String,
        pattern: String,
    },
    View {
        query: String,
    },
    /// Without `to`, its rows are in the table called [`Definition::inner_name`].
    MaterializedView {
        query: String,
        to: Option<TableName>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    /// Fixed when the table is created, so that a rename or a change of macros cannot move it.
    pub path: String,
    pub name: String,
    /// The two as the engine's arguments, with the node's macros still in them.
    pub declared: [String; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Attachment {
    Attached,
    /// Until `ATTACH` or the next start.
    Detached,
    DetachedPermanently,
}

impl Definition {
    pub fn new(name: TableName, uuid: &str, kind: Kind, schema: TableSchema) -> Self {
        let (id, uuid) = (Uuid::new_v4().simple().to_string(), uuid.to_owned());
        Self { id, uuid, name, kind, schema, attachment: Attachment::Attached, modified: unix_now() }
    }

    pub fn database(&self) -> &str {
        self.name.database.as_deref().unwrap_or_default()
    }

    pub fn replica(&self) -> Option<&Replica> {
        if let Kind::MergeTree { replica } = &self.kind { replica.as_ref() } else { None }
    }

    /// The table that holds the rows of a materialized view that has no `TO`.
    pub fn inner_name(&self) -> Option<TableName> {
        let is_owner = matches!(self.kind, Kind::MaterializedView { to: None, .. });
        is_owner.then(|| TableName::new(self.database(), format!(".inner_id.{}", self.uuid)))
    }

    pub fn keeps_log(&self) -> bool {
        matches!(self.kind, Kind::MergeTree { .. } | Kind::Log { .. })
    }

    pub fn has_folder(&self) -> bool {
        self.keeps_log() || matches!(self.kind, Kind::Distributed { .. })
    }

    /// Whether the table means the same on an empty disk. One that would come back without its rows does not.
    pub fn outlives_disk(&self) -> bool {
        !matches!(self.kind, Kind::MergeTree { replica: None } | Kind::Log { .. } | Kind::Memory)
    }
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(record).expect("a record's maps have text keys");
    format!("{HEADING}\n{:08x}\n{json}", crc32fast::hash(json.as_bytes())).into_bytes()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = String::from_utf8_lossy(bytes);
    let [HEADING, checksum, json] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        let heading = text.lines().next().unwrap_or_default();
        fail!(
            UNKNOWN_FORMAT_VERSION,
            "A record of the catalog starts with {heading:?}, and this Pando reads {HEADING:?}"
        );
    };
    if u32::from_str_radix(checksum, 16) != Ok(crc32fast::hash(json.as_bytes())) {
        fail!(CHECKSUM_DOESNT_MATCH, "A record of the catalog fails its checksum");
    }
    serde_json::from_str(json).map_err(|cause| error!(CORRUPTED_DATA, "Cannot decode a record of the catalog: {cause}"))
}
