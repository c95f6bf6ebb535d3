//! What a client does to the tables `(id, day, value)`, which are partitioned by `day` and sorted by `id`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use pando_replication::{Alteration, Freshness, InsertId, Matching, Step, Table, commit};
use pando_storage::{Column, Command, CompiledSchema, Disk, MemoryDisk, Mutation, Part, Place, Predicate};
use pando_storage::{Snapshot, SnapshotPart, TableSchema};
use pando_types::{DataType, Result, batch_of};

use super::Life;
use super::language::{Language, array, numbers};

pub fn schema() -> TableSchema {
    let mut schema =
        TableSchema { partition_key: vec!["day".into()], sorting_key: vec!["id".into()], ..Default::default() };
    for (name, ty) in [("id", DataType::UInt64), ("day", DataType::UInt8), ("value", DataType::UInt32)] {
        let column = Column::new(schema.take_id(), name, ty);
        schema.columns.push(column);
    }
    schema
}

/// Rows with these ids, the day that is the id's last bit, and the value 0.
#[derive(Clone, Debug)]
pub struct Insert {
    pub ids: Vec<u64>,
    pub matching: Matching,
    pub query: Option<u64>,
    /// How many of the tables it goes to at once, as by a materialized view.
    pub tables: usize,
}

impl Insert {
    pub fn of(ids: &[u64]) -> Insert {
        Insert { ids: ids.to_vec(), matching: Matching::Retries, query: None, tables: 1 }
    }

    pub fn with_token(ids: &[u64]) -> Insert {
        Insert { matching: Matching::Token, ..Insert::of(ids) }
    }

    pub async fn run(self, life: Arc<Life>) -> Result<()> {
        self.run_unanswered(life).await.map(pando_replication::Waiting::answer)
    }

    pub async fn run_unanswered(self, life: Arc<Life>) -> Result<pando_replication::Waiting> {
        let waiting = life.host.attempts().begin();
        let digest = xxhash_rust::xxh3::xxh3_128(format!("{:?}", self.ids).as_bytes());
        let id = InsertId {
            attempt: waiting.attempt().clone(),
            digest,
            query: self.query,
            matching: self.matching,
            delivery: None,
        };
        let mut writes = Vec::new();
        for index in 0..self.tables {
            let mut staging = life.table(index)?.stage(0).await?;
            for row in &self.ids {
                let value = |column: &Column| match column.name.as_str() {
                    "id" => array(vec![*row], &column.ty),
                    "day" => array(vec![row % 2], &column.ty),
                    _ => array(vec![0], &column.ty),
                };
                let schema = staging.schema().clone();
                staging
                    .push(batch_of(schema.arrow_schema(), schema.columns.iter().map(value).collect::<Result<_>>()?, 1)?)
                    .await?;
            }
            writes.push(staging.finish(id.clone()).await?);
        }
        commit(writes).await.map(|()| waiting)
    }
}

/// Each row's id and value, sorted.
pub async fn read(table: Arc<Table>) -> Result<Vec<(u64, u64)>> {
    rows_of(&table.snapshot(Freshness::Current).await?, "value")
}

fn rows_of(snapshot: &Snapshot, second: &str) -> Result<Vec<(u64, u64)>> {
    let mut rows = Vec::new();
    for morsel in snapshot.plan(&Predicate::ANYTHING, false)? {
        let reader = morsel.open()?;
        rows.extend(numbers(&reader.read("id", None)?).into_iter().zip(numbers(&reader.read(second, None)?)));
    }
    rows.sort_unstable();
    Ok(rows)
}

/// The ids in the whole parts in one folder, whatever the log says of them.
pub fn ids_on(disk: &Arc<MemoryDisk>, folder: &str) -> BTreeSet<u64> {
    ids_in(disk, folder, |_| true)
}

pub fn ids_in(disk: &Arc<MemoryDisk>, folder: &str, chosen: impl Fn(&String) -> bool) -> BTreeSet<u64> {
    let open = |name: String| {
        let part = Part::open(Place { disk: disk.clone(), path: Path::new(folder).join(&name) }).ok()?;
        Some(SnapshotPart { part: Arc::new(part), name, mutations: Vec::new() })
    };
    let parts = disk.list(Path::new(folder)).unwrap_or_default().into_iter().filter(chosen).filter_map(open).collect();
    let snapshot = Snapshot::new(CompiledSchema::new(schema(), Arc::new(Language)).unwrap(), parts);
    rows_of(&snapshot, "id").unwrap().into_iter().map(|(id, _)| id).collect()
}

pub fn delete(condition: &str) -> Command {
    Command::Delete { condition: condition.into() }
}

pub fn add_to_every_value(amount: u64) -> Command {
    Command::Update { assignments: vec![("value".into(), format!("value + {amount}"))], condition: "id > 0".into() }
}

pub async fn mutate(table: Arc<Table>, command: Command) -> Result<Option<u64>> {
    table.alter(None, |schema| Ok(Alteration { steps: steps(schema, command.clone()), ..Default::default() })).await
}

pub async fn retype_value(table: Arc<Table>, ty: DataType) -> Result<Option<u64>> {
    let plan = |schema: &TableSchema| {
        let mut schema = schema.clone();
        schema.columns[2].ty = ty.clone();
        Ok(Alteration {
            steps: steps(&schema, Command::Convert { column: "value".into() }),
            schema: Some(schema),
            ..Default::default()
        })
    };
    table.alter(None, plan).await
}

pub async fn add_column(table: Arc<Table>, ddl: Option<&str>) -> Result<Option<u64>> {
    let plan = |schema: &TableSchema| {
        let mut schema = schema.clone();
        let id = schema.take_id();
        schema.columns.push(Column::new(id, format!("added{}", id.0), DataType::UInt8));
        Ok(Alteration { schema: Some(schema), ..Default::default() })
    };
    table.alter(ddl, plan).await
}

pub fn steps(schema: &TableSchema, command: Command) -> Vec<Step> {
    vec![Step { partition: None, mutation: Arc::new(Mutation::new(schema.clone(), 0, vec![command])) }]
}
