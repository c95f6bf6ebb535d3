//! Text that is parsed in pieces, on every core, gives the rows and the errors that one core finds.

use std::cell::Cell;
use std::io::Read;

use rand::prelude::*;

use crate::round_trips::{awkward_rows, damage};
use crate::*;

const ON_ONE_CORE: &str = "input_format_parallel_parsing=0";

fn in_pieces_of(bytes: usize) -> String {
    format!("min_chunk_bytes_for_parallel_parsing={bytes}")
}

#[test]
fn rows_and_errors_do_not_depend_on_where_the_text_is_cut() {
    let mut random = StdRng::seed_from_u64(1);
    let (fields, rows) = awkward_rows(20, &mut random);
    for format in ["CSV", "CSVWithNames", "TSV", "JSONEachRow", "JSONCompactEachRowWithNames", "JSON", "JSONCompact"] {
        let crlf = "output_format_csv_crlf_end_of_line=1&output_format_tsv_crlf_end_of_line=1";
        let clean = ["", crlf].map(|settings| write(format, &fields, &[batch(&fields, &rows)], None, settings));
        let mut failures = 0;
        for round in 0..120 {
            let (clean, pieces) = (&clean[round % 2], in_pieces_of(random.random_range(1..600)));
            let text = if round < 20 { clean.clone() } else { damage(clean, &mut random) };
            let expected = read(format, &fields, &text, ON_ONE_CORE);
            assert_eq!(read(format, &fields, &text, &pieces), expected, "{format}, {pieces}: {}", text.escape_ascii());
            failures += usize::from(expected.is_err());
        }
        assert!((10..100).contains(&failures), "{format} failed {failures} times");
    }
}

#[test]
fn lines_within_quotes_that_look_like_rows_are_not_taken_for_rows() {
    let (fields, inner) = (fields("n UInt8, s String"), "7,x\n".repeat(40));
    let text = format!("1,a\n2,\"{inner}\"\n").repeat(10);
    let expected = rows(&fields, &[format!("(1, 'a'), (2, '{inner}')").as_str(); 10].join(","));
    assert_eq!(read("CSV", &fields, text.as_bytes(), &in_pieces_of(32)), Ok(expected));
}

#[test]
fn an_error_far_into_the_text_names_its_line() {
    // The window is refilled every 256 KiB, which with these rows falls between a CR and its LF.
    let json = format!("{{\"n\": 111}} {}\r\n{}{{\"n\":-1}}", " ".repeat(4), "{\"n\":1}       \r\n".repeat(69_999));
    let csv = format!("{}-1\r\n", "1\r\n".repeat(70_000));
    for settings in ["", ON_ONE_CORE] {
        for (format, text) in [("JSONEachRow", &json), ("CSV", &csv)] {
            let error = read_blocks(format, &fields("n UInt8"), text.as_bytes(), settings).unwrap_err();
            assert_eq!(error.message, "Line 70001, column 1 (n): Cannot parse '-1' as UInt8", "{format} {settings}");
        }
    }
}

#[test]
fn an_array_of_rows_must_end() {
    for text in [r#"{"data": ["#, r#"[{"n":1},"#, "[\n{\"n\":1},\n{\"n\":1},\n{\"n\":1},\n"] {
        let error = read("JSON", &fields("n UInt8"), text.as_bytes(), &in_pieces_of(9)).unwrap_err();
        assert!(error.message.ends_with("the input ends before its array of rows does"), "{text}: {error}");
    }
}

#[test]
fn endless_text_is_read_only_a_little_ahead() {
    struct Endless<'a>(&'a Cell<usize>);
    impl Read for Endless<'_> {
        fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
            let start = self.0.replace(self.0.get() + out.len());
            out.iter_mut().zip(start..).for_each(|(byte, at)| *byte = b"1\n"[at % 2]);
            Ok(out.len())
        }
    }
    let (given, fields, options) = (Cell::new(0), fields("n UInt8"), options(&in_pieces_of(100)));
    let blocks = Decoder::new("CSV".parse().unwrap(), &fields, &options, BufReader::new(Endless(&given)), None);
    assert_eq!(blocks.unwrap().take(10).map(|block| block.unwrap().rows).sum::<usize>(), 500);
    assert!(given.get() < 1 << 20, "{} bytes were read", given.get());
}
