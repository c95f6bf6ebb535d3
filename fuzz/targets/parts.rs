//! Parts: a whole one as a replica sends it if the first byte is even, and otherwise one block of a column.
//!
//! A block's layout is checked when it is parsed, but its codes are trusted for the sake of speed, once its checksum has
//! passed. So reading values may panic at a bounds check, which fails one query. It must never give an invalid array.

#![no_main]

use std::cell::Cell;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{BooleanBuffer, Buffer};
use libfuzzer_sys::fuzz_target;
use pando_fuzz::{TABLES, accepted, pick, plant};
use pando_storage::encoding::{Block, BlockEncoder, Compression, Selection};
use pando_storage::*;
use pando_types::{DataType, Field, Result, Value, batch_of, error};

const ROWS: [usize; 4] = [1, 17, 200, 1100];
/// A few bytes can rightly stand for billions of rows, or of members of arrays.
const MOST_ROWS_TO_READ: u64 = 10_000;

thread_local!(static MAY_PANIC: Cell<bool> = const { Cell::new(false) });

static TYPES: LazyLock<[DataType; 9]> = LazyLock::new(|| {
    let names = "UInt8;Int16;Nullable(UInt32);Int64;Float32;Float64;Decimal(38, 2);Nullable(String);Array(UInt8)";
    names.split(';').map(|name| name.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
});

static SCHEMAS: LazyLock<[Arc<CompiledSchema>; 2]> = LazyLock::new(|| {
    ["0", "1000000"].map(|wide_from| {
        let mut schema = TableSchema { sorting_key: vec!["n".into()], ..TableSchema::default() };
        schema
            .settings
            .extend([("min_bytes_for_wide_part".into(), wide_from.into()), ("index_granularity".into(), "1".into())]);
        for field in &TABLES[5].0 {
            let id = schema.take_id();
            schema.columns.push(Column::new(id, &field.name, field.ty.clone()));
        }
        CompiledSchema::new(schema, Arc::new(ColumnsOnly)).unwrap()
    })
});

fuzz_target!(
    init: {
        // The fuzzer's hook ends the process even for a panic that is caught. One that is not still ends it.
        std::panic::set_hook(Box::new(|panic| {
            if !MAY_PANIC.get() {
                eprintln!("{panic}");
            }
        }));
        plant("parts", [part_seeds(), block_seeds()].concat());
    },
    |input: &[u8]| match input {
        [kind, stream @ ..] if kind % 2 == 0 => part(&with_checksum(stream)),
        [_, ty, rows, bytes @ ..] => block(pick(&*TYPES, *ty), *pick(&ROWS, *rows), bytes),
        _ => {}
    }
);

fn place() -> Place {
    Place { disk: Arc::new(MemoryDisk::new()), path: "/part".into() }
}

/// Gives the description, which comes last, its right checksum.
fn with_checksum(stream: &[u8]) -> Vec<u8> {
    let mut stream = stream.to_vec();
    if let Some((body, footer)) = stream.split_last_chunk_mut::<24>()
        && let Some(start) = body.len().checked_sub(usize::from_le_bytes(*footer.first_chunk().unwrap()))
    {
        footer[8..12].copy_from_slice(&checksum(1, &body[start..]).to_le_bytes());
    }
    stream
}

fn part(stream: &[u8]) {
    let mut import = PartImport::new(place());
    let Some(part) = accepted(import.write(stream).and_then(|()| import.finish())) else { return };
    let parts = vec![SnapshotPart { part: Arc::new(part), name: "part".into(), mutations: Vec::new() }];
    let snapshot = Snapshot::new(SCHEMAS[0].clone(), parts);
    let some = Predicate::Test(Subject::Column("n".into()), Test::Range(Bound::Included(1u8.into()), Bound::Unbounded));
    for morsel in [some, Predicate::ANYTHING].iter().filter_map(|it| accepted(snapshot.plan(it, false))).flatten() {
        for column in snapshot.schema.stored_columns().filter(|_| snapshot.estimated_rows() <= MOST_ROWS_TO_READ) {
            morsel.bounds(&column.name);
            check_values(|| accepted(morsel.open().and_then(|reader| reader.read(&column.name, None))));
        }
    }
}

fn block(ty: &DataType, rows: usize, bytes: &[u8]) {
    let Ok(block) = Block::parse(Buffer::from(bytes), &ty.to_arrow(), rows) else { return };
    if ty.element().is_none() {
        let mask = BooleanBuffer::collect_bool(rows - rows / 2, |row| row % 9 == 0);
        for selection in [Selection::all(0..rows), Selection::new(rows / 2..rows, Some(&mask))] {
            check_values(|| block.read(&selection).ok());
        }
    }
}

fn check_values(read: impl FnOnce() -> Option<ArrayRef>) {
    MAY_PANIC.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(read));
    MAY_PANIC.set(false);
    if let Ok(Some(values)) = outcome {
        values.to_data().validate_full().unwrap();
    }
}

fn part_seeds() -> Vec<Vec<u8>> {
    let seed = |schema: &Arc<CompiledSchema>| {
        let rows = &TABLES[5].1;
        let rows = batch_of(schema.arrow_schema(), rows.columns().to_vec(), rows.num_rows()).unwrap();
        let part = Arc::new(write_part(&place(), schema, &[rows]).unwrap());
        let stream: Vec<u8> = part.export().flat_map(Result::unwrap).collect();
        assert_eq!(with_checksum(&stream), stream, "this target computes the checksum as the server does");
        [vec![0], stream].concat()
    };
    SCHEMAS.iter().map(seed).collect()
}

/// Values in the shapes that the encodings are for.
fn block_seeds() -> Vec<Vec<u8>> {
    let shapes: [fn(u64) -> u64; 6] = [
        |_| 7,
        |row| row,
        |row| row / 50,
        |row| (row % 3).wrapping_mul(0x9e37_79b9_7f4a_7c15),
        |row| if row % 40 == 0 { row.wrapping_mul(0x9e37_79b9_7f4a_7c15) } else { 0 },
        |row| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 30,
    ];
    let value = |ty: &DataType, number: u64| match ty.base() {
        _ if ty.is_nullable() && number % 11 == 5 => Value::Null,
        DataType::String => format!("https://example.com/{}/{number}/index.html", number % 7).into(),
        DataType::Array(_) => Value::Array(vec![(number as u8).into(); number as usize % 3]),
        DataType::Float32 | DataType::Float64 => (f64::from(number as i16) / 100.0).into(),
        _ => (number >> 1 & u64::MAX >> 1 >> (64 - 8 * ty.width().unwrap().min(8))).into(),
    };
    let mut seeds = Vec::new();
    for (ty, ty_byte) in TYPES.iter().zip(0..) {
        for ((rows, rows_byte), shape) in ROWS.into_iter().zip(0..).flat_map(|rows| shapes.map(|shape| (rows, shape))) {
            let values = Value::to_array(ty, &Vec::from_iter((0..rows as u64).map(|row| value(ty, shape(row)))));
            let compression = [Compression::Automatic, Compression::Lz4, Compression::Zstd(1), Compression::Automatic];
            let bytes = BlockEncoder::new(compression[usize::from(rows_byte)]).encode(&values.unwrap()).unwrap();
            seeds.push([vec![1, ty_byte, rows_byte], bytes].concat());
        }
    }
    seeds
}

/// The only expression that these tables have is their key, which is a column.
struct ColumnsOnly;

struct OneColumn([Field; 1]);

impl Expressions for ColumnsOnly {
    fn compile(&self, sql: &str, columns: &[Column], options: &CompileOptions) -> Result<Arc<dyn Expression>> {
        let is_it = |column: &&Column| column.name == sql && options.result.as_ref().is_none_or(|ty| *ty == column.ty);
        let column = columns.iter().find(is_it).ok_or_else(|| error!(NOT_IMPLEMENTED, "{sql} is not a column"))?;
        Ok(Arc::new(OneColumn([column.field()])))
    }

    fn combine(&self, ty: &DataType, _: &ArrayRef, _: &[usize], _: usize) -> Result<ArrayRef> {
        Err(error!(NOT_IMPLEMENTED, "{ty} holds no states"))
    }
}

impl Expression for OneColumn {
    fn inputs(&self) -> &[Field] {
        &self.0
    }

    fn result_type(&self) -> &DataType {
        &self.0[0].ty
    }

    fn can_fail(&self) -> bool {
        false
    }

    fn is_deterministic(&self) -> bool {
        true
    }

    fn evaluate(&self, inputs: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        Ok(inputs[0].clone())
    }
}
