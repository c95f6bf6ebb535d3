//! The files in `clickhouse/` are what ClickHouse 26.12 writes for one table, with timings set to zero.

use std::path::Path;

use crate::*;

fn file(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/clickhouse").join(name)).unwrap()
}

pub fn table() -> (Vec<Field>, Vec<Row>) {
    let fields = fields(str::from_utf8(&file("columns.txt")).unwrap().trim());
    let rows = rows(&fields, str::from_utf8(&file("Values")).unwrap());
    (fields, rows)
}

const BOTH_WAYS: [&str; 7] = [
    "Values",
    "TabSeparatedWithNamesAndTypes",
    "CSVWithNamesAndTypes",
    "JSONEachRow",
    "JSONCompactEachRowWithNamesAndTypes",
    "RowBinaryWithNamesAndTypes",
    "Native",
];

#[test]
fn every_type_is_written_as_clickhouse_writes_it() {
    let (fields, rows) = table();
    for format in BOTH_WAYS.into_iter().chain(["TSKV"]) {
        let written = write(format, &fields, &[batch(&fields, &rows)], None, "");
        assert_eq!(written.escape_ascii().to_string(), file(format).escape_ascii().to_string(), "{format}");
    }
}

#[test]
fn every_type_is_read_from_what_clickhouse_writes() {
    let (fields, rows) = table();
    for format in BOTH_WAYS {
        assert_eq!(read(format, &fields, &file(format), "").unwrap(), rows, "{format}");
    }
}

#[test]
fn layouts_and_totals_are_clickhouses() {
    let fields = fields("n UInt64, s String");
    let [data, totals] = ["(0, ''), (100, 'wide é')", "(0, '')"].map(|text| batch(&fields, &rows(&fields, text)));
    for format in
        ["Pretty", "PrettyCompact", "PrettySpace", "Vertical", "Markdown", "JSON", "JSONCompact", "CSV", "TabSeparated"]
    {
        let written = write(format, &fields, &[data.slice(0, 1), data.slice(1, 1)], Some(&totals), "");
        assert_eq!(String::from_utf8(written), String::from_utf8(file(&format!("{format}.totals"))), "{format}");
    }
}
