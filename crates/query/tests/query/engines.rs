//! The same tables as parts for Pando's engine, and as plain batches for DataFusion.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use futures::TryStreamExt;
use pando_cluster::{Cluster, Connections};
use pando_query::{BatchStream, Catalog, Engine, EngineConfig, PartSource, QueryContext, RowSource, Source, Table};
use pando_sql::{Setting, TableFunction, TableName};
use pando_storage::{
    CompiledSchema, Disk, MemoryDisk, Place, Predicate, Snapshot, SnapshotPart, TableSchema, write_part,
};
use pando_types::{Field, Result, Settings, TimeZone, arrow_schema};

use crate::tables::RandomTable;

const PARTS: usize = 3;

pub struct Engines {
    pub ours: Engine,
    catalog: Arc<Tables>,
    tables: Vec<RandomTable>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Exact,
    Any,
}

impl Engines {
    pub fn new(tables: Vec<RandomTable>) -> Self {
        let config =
            EngineConfig { threads: 3, memory_limit: 1 << 30, spill_folder: std::env::temp_dir(), zone: TimeZone::UTC };
        let ours = Engine::new(config).unwrap();
        let faulty = ("faulty", Table::of_fields(&tables[0].fields, Source::Rows(Arc::new(Faulty))));
        let catalog = Tables(tables.iter().map(|table| (table.name, stored(table, &ours))).chain([faulty]).collect());
        Self { ours, catalog: Arc::new(catalog), tables }
    }

    pub fn frame(&self, table: usize) -> DataFrame {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        context.read_batch(self.tables[table].rows.clone()).unwrap()
    }

    /// Runs `sql` once for each limit on its memory, of which 0 is none.
    pub async fn compare(&self, sql: &str, limits: &[usize], plain: DataFrame, order: Order) {
        let schema = plain.schema().inner().clone();
        let expected = concat_batches(&schema, &plain.collect().await.unwrap()).unwrap();
        for &limit in limits {
            let ours = self.select(sql, limit).await.unwrap_or_else(|error| panic!("{sql}, in {limit} bytes: {error}"));
            assert_eq!(ours.num_rows(), expected.num_rows(), "{sql}, in {limit} bytes");
            assert!(rows(&ours, &ours, order) == rows(&expected, &ours, order), "{sql}, in {limit} bytes");
        }
    }

    pub async fn select(&self, sql: &str, memory_limit: usize) -> Result<RecordBatch> {
        let result = self.ours.select(&pando_sql::parse_query(sql)?, self.context(memory_limit)).await?;
        Ok(concat_batches(&arrow_schema(&result.fields), &result.batches.try_collect::<Vec<_>>().await?)?)
    }

    pub fn context(&self, memory_limit: usize) -> QueryContext {
        let mut settings = Settings::default();
        settings.set("join_use_nulls", "1");
        settings.set("max_memory_usage", memory_limit.to_string());
        QueryContext {
            catalog: self.catalog.clone(),
            query_id: String::new(),
            user: String::new(),
            database: "default".into(),
            settings,
            zone: TimeZone::UTC,
            progress: Arc::default(),
            inserted: None,
        }
    }
}

/// Each row as bytes, in the column types of `like`.
fn rows(batch: &RecordBatch, like: &RecordBatch, order: Order) -> Vec<Vec<u8>> {
    assert_eq!(batch.num_columns(), like.num_columns());
    let types = || like.columns().iter().map(|column| column.data_type());
    let columns: Vec<_> = batch.columns().iter().zip(types()).map(|(column, ty)| cast(column, ty).unwrap()).collect();
    let converter = RowConverter::new(types().cloned().map(SortField::new).collect()).unwrap();
    let mut rows: Vec<_> = converter.convert_columns(&columns).unwrap().iter().map(|row| row.data().to_vec()).collect();
    if order == Order::Any {
        rows.sort_unstable();
    }
    rows
}

fn stored(table: &RandomTable, engine: &Engine) -> Table {
    let Table { columns, .. } = Table::of_batches(&table.fields, Vec::new());
    let schema = TableSchema { sorting_key: vec![columns[1].name.clone()], columns, ..TableSchema::default() };
    let (schema, disk) = (CompiledSchema::new(schema, engine.expressions()).unwrap(), Arc::new(MemoryDisk::new()));
    disk.create_dir("/parts".as_ref()).unwrap();
    let (all, size) = (table.rows.num_rows(), table.rows.num_rows().div_ceil(PARTS).max(1));
    let part = |start: usize| {
        let place = Place { disk: disk.clone(), path: format!("/parts/{start}").into() };
        let part = write_part(&place, &schema, &[table.rows.slice(start, size.min(all - start))]).unwrap();
        SnapshotPart { part: Arc::new(part), name: start.to_string(), mutations: Vec::new() }
    };
    let parts = (0..all).step_by(size).map(part).collect();
    let source = Source::Parts(Arc::new(Parts(Snapshot::new(schema, parts))));
    Table { name: Some(TableName::new("default", table.name)), ..Table::of_fields(&table.fields, source) }
}

struct Parts(Snapshot);

#[async_trait]
impl PartSource for Parts {
    fn schema(&self) -> Arc<TableSchema> {
        Arc::new(TableSchema::clone(&self.0.schema))
    }

    async fn snapshot(&self, _: &QueryContext) -> Result<Snapshot> {
        Ok(self.0.clone())
    }
}

/// Has a bug.
struct Faulty;

#[async_trait]
impl RowSource for Faulty {
    async fn read(&self, _: &[Field], _: &Predicate, _: &QueryContext) -> Result<BatchStream> {
        Ok(Box::pin(futures::stream::poll_fn(|_| panic!("this table cannot be read"))))
    }
}

struct Tables(Vec<(&'static str, Table)>);

#[async_trait]
impl Catalog for Tables {
    async fn table(&self, name: &TableName, _: &QueryContext) -> Result<Table> {
        Ok(self.0.iter().find(|(own, _)| *own == name.table).unwrap().1.clone())
    }

    async fn table_function(&self, _: &TableFunction, _: &QueryContext) -> Result<Table> {
        unreachable!("these queries read only stored tables")
    }

    fn apply_settings(&self, _: &[Setting], _: &mut Settings) -> Result<()> {
        unreachable!("these queries have no SETTINGS clause")
    }

    fn cluster(&self, _: &str) -> Result<Arc<Cluster>> {
        unreachable!("these queries run on one node")
    }

    fn connections(&self) -> Arc<Connections> {
        unreachable!("these queries run on one node")
    }

    fn server_value(&self, _: &str, _: &str, _: &QueryContext) -> Result<String> {
        unreachable!("these queries ask nothing of the server")
    }
}
