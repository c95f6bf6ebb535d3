//! The formats, against ClickHouse's bytes, against themselves, and against files as people save them.

mod clickhouse;
mod messy_files;
mod parallel;
mod plain;
mod protocol;
mod round_trips;
mod scalars;

use std::io::BufReader;
use std::sync::Arc;

use arrow::array::RecordBatch;
use pando_formats::{Decoder, Encoder, Epilogue, Evaluate, InputBlock, Options};
use pando_types::{DataType, Field, Result, Settings, TimeZone, Value, arrow_schema, batch_of, text};

type Row = Vec<Value>;

/// `columns` as in `CREATE TABLE`.
fn fields(columns: &str) -> Vec<Field> {
    let Ok(DataType::Tuple(fields)) = format!("Tuple({columns})").parse() else { panic!("bad columns: {columns}") };
    fields
}

/// `rows` as in `VALUES`.
fn rows(fields: &[Field], rows: &str) -> Vec<Row> {
    let ty = DataType::array(DataType::Tuple(fields.to_vec()));
    let rows = text::parse_value(&ty, format!("[{rows}]").as_bytes(), TimeZone::UTC).unwrap();
    rows.as_slice().unwrap().iter().map(|row| row.as_slice().unwrap().to_vec()).collect()
}

fn batch(fields: &[Field], rows: &[Row]) -> RecordBatch {
    let column = |(index, field): (usize, &Field)| {
        Value::to_array(&field.ty, &rows.iter().map(|row| row[index].clone()).collect::<Vec<_>>())
    };
    batch_of(arrow_schema(fields), fields.iter().enumerate().map(column).collect::<Result<_>>().unwrap(), rows.len())
        .unwrap()
}

/// `settings` as in a URL.
fn options(settings: &str) -> Options {
    let mut all = Settings::default();
    settings.split('&').filter_map(|pair| pair.split_once('=')).for_each(|(name, value)| all.set(name, value));
    Options::new(&all, TimeZone::UTC).unwrap()
}

fn write(
    format: &str,
    fields: &[Field],
    batches: &[RecordBatch],
    totals: Option<&RecordBatch>,
    settings: &str,
) -> Vec<u8> {
    let (mut encoder, mut out) =
        (Encoder::new(format.parse().unwrap(), fields, &options(settings)).unwrap(), Vec::new());
    batches.iter().for_each(|batch| encoder.write(batch, &mut out).unwrap());
    encoder.finish(Epilogue { totals: totals.cloned(), ..Epilogue::default() }, &mut out).unwrap();
    out
}

/// The input arrives in small pieces. An expression in Values gives its own length.
fn read_blocks(format: &str, fields: &[Field], input: &[u8], settings: &str) -> Result<Vec<InputBlock>> {
    let evaluate: Evaluate = Arc::new(|sql, ty| text::parse_value(ty, sql.len().to_string().as_bytes(), TimeZone::UTC));
    let input = BufReader::with_capacity(1 + input.len() % 97, input);
    Decoder::new(format.parse()?, fields, &options(settings), input, Some(evaluate))?.collect()
}

fn read(format: &str, fields: &[Field], input: &[u8], settings: &str) -> Result<Vec<Row>> {
    let cell = |block: &InputBlock, field: &Field, row| match block
        .columns
        .iter()
        .find(|column| column.field.name == field.name)
    {
        Some(column) => Value::from_array(&column.values, row),
        None => field.ty.default_value(),
    };
    let rows_of = |block: InputBlock| {
        (0..block.rows).map(move |row| fields.iter().map(|field| cell(&block, field, row)).collect())
    };
    Ok(read_blocks(format, fields, input, settings)?.into_iter().flat_map(rows_of).collect())
}
