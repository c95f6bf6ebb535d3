//! What the targets share: a table of every type to make seeds from, and the checks on whatever a decoder accepts.

use std::path::Path;
use std::sync::LazyLock;

use arrow::array::{Array, RecordBatch};
use pando_formats::{Decoder, Encoder, Epilogue, InputBlock, Limits, Options};
use pando_types::{DataType, ErrorCode, Field, Result, Settings, TimeZone, Value, arrow_schema, batch_of};

/// Low, so that input which claims to be large is refused long before the fuzzer's own limit on memory.
pub const LIMITS: Limits = Limits { value_bytes: 1 << 18, frame_bytes: 1 << 18, block_bytes: 1 << 20 };

/// The whole table, and then each column beside the first.
pub static TABLES: LazyLock<Vec<(Vec<Field>, RecordBatch)>> = LazyLock::new(|| {
    let columns = include_str!("../../crates/formats/tests/formats/clickhouse/columns.txt");
    let rows = include_bytes!("../../crates/formats/tests/formats/clickhouse/Values");
    let Ok(DataType::Tuple(fields)) = format!("Tuple({columns})").parse() else { panic!("the columns do not parse") };
    let (fields, batch) = table_of(&read("Values", &fields, &options(&[]), rows).unwrap()[0]);
    let pair = |index: usize| (vec![fields[0].clone(), fields[index].clone()], batch.project(&[0, index]).unwrap());
    let pairs = Vec::from_iter((1..fields.len()).map(pair));
    [vec![(fields, batch)], pairs].concat()
});

/// Writes a target's first inputs where `cargo fuzz run` looks for them.
pub fn plant(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&folder).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// The item that a byte of the input stands for.
pub fn pick<T>(items: &[T], byte: u8) -> &T {
    &items[usize::from(byte) % items.len()]
}

/// Any error will do, except the one that stands for a bug.
pub fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_ne!(error.code, ErrorCode::LOGICAL_ERROR, "{error}")).ok()
}

pub fn options(settings: &[(&str, &str)]) -> Options {
    let mut all = Settings::default();
    settings.iter().for_each(|(name, value)| all.set(*name, *value));
    Options::new(&all, TimeZone::UTC).unwrap().with_limits(LIMITS)
}

pub fn read(format: &str, fields: &[Field], options: &Options, bytes: &[u8]) -> Result<Vec<InputBlock>> {
    Decoder::new(format.parse()?, fields, options, bytes, None)?.collect()
}

pub fn write(format: &str, fields: &[Field], batch: &RecordBatch) -> Result<Vec<u8>> {
    let (mut encoder, mut bytes) = (Encoder::new(format.parse()?, fields, &options(&[]))?, Vec::new());
    encoder.write(batch, &mut bytes)?;
    encoder.finish(Epilogue::default(), &mut bytes)?;
    Ok(bytes)
}

fn table_of(block: &InputBlock) -> (Vec<Field>, RecordBatch) {
    let (fields, columns): (Vec<_>, _) =
        block.columns.iter().map(|column| (column.field.clone(), column.values.clone())).unzip();
    let batch = batch_of(arrow_schema(&fields), columns, block.rows).unwrap();
    (fields, batch)
}

pub fn rows_of(blocks: &[InputBlock]) -> Vec<Vec<Value>> {
    let row = |block: &InputBlock, row| block.columns.iter().map(|it| Value::from_array(&it.values, row)).collect();
    blocks.iter().flat_map(|block| (0..block.rows).map(move |number| row(block, number))).collect()
}

/// Decoded rows are valid Arrow, can be printed, and come back the same from Native.
pub fn check(block: &InputBlock) {
    block.columns.iter().for_each(|column| column.values.to_data().validate_full().unwrap());
    let (fields, batch) = table_of(block);
    if fields.is_empty() {
        return;
    }
    for format in ["TabSeparated", "JSONEachRow", "RowBinary"] {
        accepted(write(format, &fields, &batch));
    }
    let Some(bytes) = accepted(write("Native", &fields, &batch)) else { return };
    let again = read("Native", &fields, &options(&[]).with_limits(Limits::default()), &bytes).unwrap();
    assert_eq!(rows_of(&again), rows_of(std::slice::from_ref(block)));
}

/// Each table in each format, behind the two bytes that pick them and `more`.
pub fn written_tables(formats: &[&str], more: &[u8]) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (format, format_byte) in formats.iter().zip(0..) {
        for ((fields, batch), table_byte) in TABLES.iter().zip(0..) {
            let bytes = write(format.trim_end_matches("WithDefaults"), fields, batch).unwrap();
            seeds.push([&[format_byte, table_byte], more, &bytes].concat());
        }
    }
    seeds
}
