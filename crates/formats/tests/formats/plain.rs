//! A row that follows others of its layout is read in one pass. It must come out as it does when it is read alone.

use rand::prelude::*;

use crate::round_trips::{awkward_rows, damage};
use crate::*;

/// The rows, and which of their values were omitted.
fn read_whole(format: &str, fields: &[Field], input: &[u8]) -> Option<Vec<Vec<(Value, bool)>>> {
    let options = options("input_format_csv_detect_header=0&input_format_tsv_detect_header=0");
    let blocks = Decoder::new(format.parse().unwrap(), fields, &options, input, None).ok()?;
    let mut rows = Vec::new();
    for block in blocks.collect::<Result<Vec<_>>>().ok()? {
        block.columns.iter().for_each(|column| column.values.to_data().validate_full().unwrap());
        rows.extend((0..block.rows).map(|row| {
            let cell = |column: &pando_formats::InputColumn| {
                (Value::from_array(&column.values, row), column.omitted.as_ref().is_some_and(|rows| rows.value(row)))
            };
            block.columns.iter().map(cell).collect()
        }));
    }
    Some(rows)
}

#[test]
fn a_row_means_the_same_wherever_it_stands() {
    let mut random = StdRng::seed_from_u64(1);
    for (fields, rows) in [awkward_rows(30, &mut random), clickhouse::table()] {
        for format in ["TSV", "TSVRaw", "CSV", "JSONEachRow", "JSONCompactEachRow", "Values"] {
            let text_of = |row: &Row| write(format, &fields, &[batch(&fields, std::slice::from_ref(row))], None, "");
            let first = rows.iter().map(text_of).find(|text| read_whole(format, &fields, text).is_some()).unwrap();
            for round in 0..600 {
                let clean = text_of(rows.choose(&mut random).unwrap());
                let mut row = if round % 10 == 0 { clean } else { damage(&clean, &mut random) };
                row.push(b'\n');
                let after_first = read_whole(format, &fields, &[&first[..], &row].concat());
                let alone = read_whole(format, &fields, &row);
                assert_eq!(after_first.map(|rows| rows[1..].to_vec()), alone, "{format}: {}", row.escape_ascii());
            }
        }
    }
}

#[test]
fn rows_may_change_their_keys_and_spaces() {
    let fields = fields("a UInt8, b Nullable(String)");
    let lines = [r#"{"a":1,"b":"x"}"#, r#"{"b": null, "a": "2"}"#, r#"{"c":[{"a":9}],"a":3}"#, r#"{"a":null}"#];
    let values = ["(1, 'x'),", "(2, NULL),", "(3, NULL),", "(0, NULL),"];
    let [text, expected] = [lines, values].map(|kinds| kinds.map(|kind| kind.repeat(7)).concat().repeat(3));
    assert_eq!(read("JSONEachRow", &fields, text.as_bytes(), ""), Ok(rows(&fields, expected.trim_end_matches(','))));
}

#[test]
fn binary_rows_do_not_depend_on_how_they_arrive() {
    let (mut random, (fields, rows)) = (StdRng::seed_from_u64(1), clickhouse::table());
    let clean = write("RowBinary", &fields, &[batch(&fields, &rows)], None, "");
    for _ in 0..500 {
        let (bytes, options) = (damage(&clean, &mut random), options(""));
        let [slowly, at_once] = [1, 1 << 20].map(|size| {
            let input = BufReader::with_capacity(size, &bytes[..]);
            let blocks = Decoder::new("RowBinary".parse()?, &fields, &options, input, None)?;
            let values = |block: InputBlock| block.columns.iter().map(|one| Value::all_of(&one.values)).collect();
            blocks.map(|block| block.map(values)).collect::<Result<Vec<Vec<_>>>>()
        });
        assert_eq!(slowly, at_once);
    }
}
