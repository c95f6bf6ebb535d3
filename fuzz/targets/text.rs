//! The text formats. An input's first four bytes pick the format, the table, a setting and the size of pieces.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pando_fuzz::{TABLES, accepted, check, options, pick, plant, read, rows_of, written_tables};
use pando_types::Error;

const FORMATS: [&str; 10] = [
    "CSV",
    "CSVWithNamesAndTypes",
    "TabSeparated",
    "TabSeparatedWithNames",
    "TabSeparatedRaw",
    "Values",
    "JSON",
    "JSONCompact",
    "JSONEachRow",
    "JSONCompactEachRowWithNamesAndTypes",
];

const SETTINGS: [(&str, &str); 8] = [
    ("format_csv_delimiter", ","),
    ("format_csv_delimiter", " "),
    ("format_csv_allow_single_quotes", "1"),
    ("input_format_csv_allow_variable_number_of_columns", "1"),
    ("input_format_csv_skip_first_lines", "1"),
    ("input_format_null_as_default", "0"),
    ("input_format_skip_unknown_fields", "1"),
    ("input_format_with_names_use_header", "0"),
];

fuzz_target!(init: plant("text", written_tables(&FORMATS, &[0, 20])), |input: &[u8]| decode(input));

fn decode(input: &[u8]) {
    let [format, table, setting, piece, text @ ..] = input else { return };
    let (format, fields, setting) = (pick(&FORMATS, *format), &pick(&TABLES, *table).0, *pick(&SETTINGS, *setting));
    let on_one_core = read(format, fields, &options(&[setting, ("input_format_parallel_parsing", "0")]), text);
    let piece = piece.to_string();
    let in_pieces = read(format, fields, &options(&[setting, ("min_chunk_bytes_for_parallel_parsing", &piece)]), text);
    let outcome = |blocks: &Result<Vec<_>, _>| blocks.as_deref().map(rows_of).map_err(Error::clone);
    assert_eq!(outcome(&in_pieces), outcome(&on_one_core));
    accepted(on_one_core).iter().flatten().for_each(check);
}
