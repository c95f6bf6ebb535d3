//! Native and RowBinary. An input's first two bytes pick the format and the table.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pando_fuzz::{TABLES, accepted, check, options, pick, plant, read, written_tables};

const FORMATS: [&str; 5] =
    ["Native", "RowBinary", "RowBinaryWithNames", "RowBinaryWithNamesAndTypes", "RowBinaryWithDefaults"];

fuzz_target!(init: plant("binary", written_tables(&FORMATS, &[])), |input: &[u8]| decode(input));

fn decode(input: &[u8]) {
    let [format, table, bytes @ ..] = input else { return };
    let blocks = read(pick(&FORMATS, *format), &pick(&TABLES, *table).0, &options(&[]), bytes);
    accepted(blocks).iter().flatten().for_each(check);
}
