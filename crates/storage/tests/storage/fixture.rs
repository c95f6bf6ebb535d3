//! A table on a disk in memory, with rows as plain values.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use itertools::Itertools;
use pando_storage::*;
use pando_types::{DataType, Result, TimeZone, Value, batch_of, text};

use crate::arithmetic::Arithmetic;

pub type Row = Vec<Value>;

pub static RUNNING: AtomicBool = AtomicBool::new(false);

pub struct Table {
    pub disk: Arc<MemoryDisk>,
    pub schema: Arc<CompiledSchema>,
    pub parts: Vec<SnapshotPart>,
    places: AtomicUsize,
}

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// `columns` as in `CREATE TABLE`.
pub fn schema(columns: &str, sorting_key: &[&str]) -> TableSchema {
    let Ok(DataType::Tuple(fields)) = format!("Tuple({columns})").parse() else { panic!("bad columns: {columns}") };
    let mut schema = TableSchema { sorting_key: strings(sorting_key), ..TableSchema::default() };
    for field in fields {
        let id = schema.take_id();
        schema.columns.push(Column::new(id, field.name, field.ty));
    }
    schema
}

pub fn with_setting(mut schema: TableSchema, name: &str, value: usize) -> TableSchema {
    schema.settings.insert(name.to_owned(), value.to_string());
    schema
}

impl Table {
    pub fn new(schema: TableSchema) -> Self {
        let schema = CompiledSchema::new(schema, Arc::new(Arithmetic)).unwrap();
        Self { disk: Arc::new(MemoryDisk::new()), schema, parts: Vec::new(), places: AtomicUsize::new(0) }
    }

    pub fn alter(&mut self, change: impl FnOnce(&mut TableSchema)) {
        let mut schema = TableSchema::clone(&self.schema);
        change(&mut schema);
        self.schema = CompiledSchema::new(schema, Arc::new(Arithmetic)).unwrap();
    }

    pub fn place(&self) -> Place {
        Place { disk: self.disk.clone(), path: format!("/part{}", self.places.fetch_add(1, Ordering::Relaxed)).into() }
    }

    fn add(&mut self, part: Part) {
        let name = part.path().display().to_string();
        self.parts.push(SnapshotPart { part: Arc::new(part), name, mutations: Vec::new() });
    }

    /// Rows as in `VALUES`.
    pub fn parse(&self, rows: &str) -> Vec<Row> {
        let ty = DataType::array(DataType::tuple(self.schema.stored_columns().map(|column| column.ty.clone())));
        let rows = text::parse_value(&ty, format!("[{rows}]").as_bytes(), TimeZone::UTC).unwrap();
        rows.as_slice().unwrap().iter().map(|row| row.as_slice().unwrap().to_vec()).collect()
    }

    pub fn try_insert(&mut self, rows: &[Row]) -> Result<()> {
        let column = |(index, column): (usize, &Column)| {
            Value::to_array(&column.ty, &rows.iter().map(|row| row[index].clone()).collect_vec())
        };
        let batch = batch_of(
            self.schema.arrow_schema(),
            self.schema.stored_columns().enumerate().map(column).try_collect()?,
            rows.len(),
        )?;
        for (_, batch) in self.schema.split_by_partition(&batch)? {
            let half = batch.num_rows() / 2;
            self.add(write_part(
                &self.place(),
                &self.schema,
                &[batch.slice(0, half), batch.slice(half, batch.num_rows() - half)],
            )?);
        }
        Ok(())
    }

    pub fn insert(&mut self, rows: &[Row]) {
        self.try_insert(rows).unwrap();
    }

    pub fn merge(&mut self, options: &MergeOptions) {
        let parts = self.parts.drain(..).map(|part| part.part).collect_vec();
        self.add(merge(&self.place(), &self.schema, &parts, options, &RUNNING).unwrap());
    }

    /// Readers see it at once.
    pub fn log_mutation(&mut self, time: u32, commands: Vec<Command>) {
        let mutation = Arc::new(Mutation::new(TableSchema::clone(&self.schema), time, commands));
        mutation.check(self.schema.expressions()).unwrap();
        self.parts.iter_mut().for_each(|part| part.mutations.push(mutation.clone()));
    }

    pub fn rewrite(&mut self) {
        for SnapshotPart { part, mutations, .. } in std::mem::take(&mut self.parts) {
            let rewritten = mutate(&self.place(), self.schema.expressions(), &part, &mutations, &RUNNING).unwrap();
            part.remove().unwrap();
            rewritten.verify().unwrap();
            self.add(rewritten);
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.schema.clone(), self.parts.clone())
    }

    pub fn scan(&self, predicate: &Predicate, merged: bool) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for morsel in self.snapshot().plan(predicate, merged)? {
            let reader = morsel.open()?;
            let columns: Vec<_> =
                self.schema.stored_columns().map(|column| reader.read(&column.name, None)).try_collect()?;
            rows.extend(
                (0..reader.rows()).map(|row| columns.iter().map(|column| Value::from_array(column, row)).collect()),
            );
        }
        Ok(rows)
    }

    pub fn rows(&self) -> Vec<Row> {
        self.scan(&Predicate::ANYTHING, false).unwrap()
    }

    pub fn final_rows(&self) -> Vec<Row> {
        self.scan(&Predicate::ANYTHING, true).unwrap()
    }
}

/// Says where two long lists differ without printing them.
#[track_caller]
pub fn assert_same_rows(found: &[Row], expected: &[Row]) {
    let difference = found.iter().zip(expected).enumerate().find(|(_, (found, expected))| found != expected);
    assert_eq!((difference, found.len()), (None, expected.len()));
}
