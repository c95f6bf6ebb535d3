//! What a format writes it reads back, and damaged input gives an error or rows, never a panic.

use futures::{StreamExt, TryStreamExt, stream};
use pando_formats::Format;
use pando_types::{ErrorCode, error};
use rand::prelude::*;

use crate::*;

fn two_way_formats() -> impl Iterator<Item = &'static str> {
    let formats = Format::ALL.iter().filter(|format| format.is_input() && format.is_output());
    formats.map(|format| format.name()).filter(|name| !name.contains("Raw"))
}

pub fn awkward_rows(count: usize, random: &mut StdRng) -> (Vec<Field>, Vec<Row>) {
    let pieces = [
        "",
        " ",
        "a",
        "\"",
        "'",
        "\\",
        "\\N",
        ",",
        "\t",
        "\n",
        "\r",
        "\r\n",
        ")",
        "]",
        "--",
        "é𝄞",
        "\0",
        "NULL",
        "a longer stretch of text",
    ];
    let mut text =
        || Value::from((0..random.random_range(0..9)).map(|_| *pieces.choose(random).unwrap()).collect::<String>());
    let row = |n: usize| {
        let pair = Value::Tuple(vec![text(), (n as f64 / 7.0).into()]);
        vec![
            (n as u64).into(),
            text(),
            if n.is_multiple_of(3) { Value::Null } else { text() },
            Value::Array(vec![text(); n % 3]),
            pair,
        ]
    };
    let columns = "n UInt32, s String, l LowCardinality(Nullable(String)), a Array(LowCardinality(String)), t Tuple(String, Float64)";
    (fields(columns), (0..count).map(row).collect())
}

/// Cuts the bytes short, or removes, changes or adds one.
pub fn damage(clean: &[u8], random: &mut StdRng) -> Vec<u8> {
    let (mut bytes, at) = (clean.to_vec(), random.random_range(0..clean.len()));
    match random.random_range(0..4) {
        0 => bytes.truncate(at),
        1 => drop(bytes.remove(at)),
        2 => bytes[at] = random.random(),
        _ => bytes.insert(at, *b"\"'\\,\t\n()[]{}:\xff".choose(random).unwrap()),
    }
    bytes
}

#[test]
fn awkward_text_survives_every_format() {
    // The larger size spans several reads of the input.
    for count in [0, 1, 6000] {
        let (fields, rows) = awkward_rows(count, &mut StdRng::seed_from_u64(count as u64));
        let whole = batch(&fields, &rows);
        let batches = [whole.slice(0, count / 3), whole.slice(count / 3, count - count / 3)];
        for format in two_way_formats() {
            let read = read(format, &fields, &write(format, &fields, &batches, None, ""), "").unwrap();
            assert_eq!(read.iter().zip(&rows).find(|(read, row)| read != row), None, "{format}");
            assert_eq!(read.len(), count, "{format}");
        }
    }
}

#[test]
fn long_input_comes_in_bounded_blocks() {
    let blocks = read_blocks("CSV", &fields("n UInt8"), "1\n".repeat(150_000).as_bytes(), "").unwrap();
    assert_eq!(blocks.iter().map(|block| block.rows).collect::<Vec<_>>(), [65_536, 65_536, 18_928]);
}

#[test]
fn damaged_input_never_panics_or_gives_invalid_arrays() {
    let (mut random, (fields, rows)) = (StdRng::seed_from_u64(1), clickhouse::table());
    for format in two_way_formats() {
        let clean = write(format, &fields, &[batch(&fields, &rows)], None, "");
        let mut failures = 0;
        for _ in 0..400 {
            match read_blocks(format, &fields, &damage(&clean, &mut random), "") {
                Ok(blocks) => blocks
                    .iter()
                    .flat_map(|block| &block.columns)
                    .for_each(|column| column.values.to_data().validate_full().unwrap()),
                Err(error) => {
                    assert_ne!(error.code, ErrorCode::LOGICAL_ERROR, "{format}: {error}");
                    failures += 1;
                }
            }
        }
        assert!(failures > 100, "{format} noticed only {failures} of the changes");
    }
}

#[test]
fn binary_input_that_is_cut_short_is_an_error() {
    let (fields, rows) = clickhouse::table();
    for format in ["Native", "RowBinary"] {
        let bytes = write(format, &fields, &[batch(&fields, &rows[..1])], None, "");
        assert!((1..bytes.len()).all(|length| read(format, &fields, &bytes[..length], "").is_err()), "{format}");
    }
}

#[test]
fn binary_rows_that_take_no_bytes_are_refused() {
    let (fields, options) = (fields("t Tuple()"), options(""));
    let mut blocks = Decoder::new("RowBinary".parse().unwrap(), &fields, &options, &b"x"[..], None).unwrap();
    assert_eq!(blocks.next().unwrap().unwrap_err().code, ErrorCode::INCORRECT_DATA);
}

#[test]
fn binary_rows_may_have_columns_that_the_table_lacks() {
    let (sent, kept) = (fields("a Array(String), n UInt8, m Map(UUID, BFloat16)"), fields("n UInt8"));
    let values = rows(&sent, "(['x', 'y'], 1, {'61f0c404-5cb3-11e7-907b-a6006ad3dba0': 0.5}), ([], 2, {})");
    let bytes = write("RowBinaryWithNamesAndTypes", &sent, &[batch(&sent, &values)], None, "");
    assert_eq!(read("RowBinaryWithNamesAndTypes", &kept, &bytes, ""), Ok(rows(&kept, "(1), (2)")));
    assert_eq!(read("RowBinaryWithNamesAndTypes", &sent, &bytes, ""), Ok(values));
}

#[tokio::test]
async fn a_body_that_fails_fails_the_stream_of_blocks() {
    let body = stream::iter([Ok("1\n2\n".into()), Err(error!(NETWORK_ERROR, "Gone"))]).boxed();
    let blocks = pando_formats::decode(Format::TAB_SEPARATED, fields("n UInt8"), options(""), body, None);
    assert_eq!(blocks.try_collect::<Vec<_>>().await.unwrap_err().code, ErrorCode::NETWORK_ERROR);
}
