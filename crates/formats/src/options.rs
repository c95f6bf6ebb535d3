//! The settings that formats read.

use pando_types::{Result, Settings, TimeZone, fail, settings};

use crate::Limits;

settings! {
    /// Writes a String to Arrow as text, which must be UTF-8, and not as bytes.
    ARROW_STRING_AS_STRING: bool = "output_format_arrow_string_as_string", "1";
    /// The same for Parquet.
    PARQUET_STRING_AS_STRING: bool = "output_format_parquet_string_as_string", "1";
    /// The character between the fields of CSV.
    CSV_DELIMITER: String = "format_csv_delimiter", ",";
    /// How CSV spells NULL.
    CSV_NULL: String = "format_csv_null_representation", "\\N";
    /// How TabSeparated spells NULL.
    TSV_NULL: String = "format_tsv_null_representation", "\\N";
    /// Lets CSV fields stand in single quotes.
    CSV_SINGLE_QUOTES: bool = "format_csv_allow_single_quotes", "0";
    /// Lets CSV fields stand in double quotes.
    CSV_DOUBLE_QUOTES: bool = "format_csv_allow_double_quotes", "1";
    /// Drops spaces and tabs around CSV fields that are not quoted.
    CSV_TRIM: bool = "input_format_csv_trim_whitespaces", "1";
    /// Gives an empty CSV field its column's default. Set it to 1 explicitly to load rows in which every field is empty.
    CSV_EMPTY_AS_DEFAULT: bool = "input_format_csv_empty_as_default", "1";
    /// Gives an empty TabSeparated field its column's default.
    TSV_EMPTY_AS_DEFAULT: bool = "input_format_tsv_empty_as_default", "0";
    /// Lines to skip at the start of CSV.
    CSV_SKIP_LINES: u64 = "input_format_csv_skip_first_lines", "0";
    /// Lines to skip at the start of TabSeparated.
    TSV_SKIP_LINES: u64 = "input_format_tsv_skip_first_lines", "0";
    /// Takes a first CSV row that holds the columns' names as a header.
    CSV_DETECT_HEADER: bool = "input_format_csv_detect_header", "1";
    /// Takes a first TabSeparated row that holds the columns' names as a header.
    TSV_DETECT_HEADER: bool = "input_format_tsv_detect_header", "1";
    /// Ignores a CSV row's extra fields, and gives missing ones their defaults.
    CSV_RAGGED: bool = "input_format_csv_allow_variable_number_of_columns", "0";
    /// Ignores a TabSeparated row's extra fields, and gives missing ones their defaults.
    TSV_RAGGED: bool = "input_format_tsv_allow_variable_number_of_columns", "0";
    /// Matches fields to columns by the header's names. With 0, the header is skipped and fields are taken in order.
    USE_HEADER: bool = "input_format_with_names_use_header", "1";
    /// Ignores fields that match no column. A header that also lacks some column needs this set to 1 explicitly.
    SKIP_UNKNOWN_FIELDS: bool = "input_format_skip_unknown_fields", "1";
    /// Gives a NULL in a column that cannot hold one the column's default.
    NULL_AS_DEFAULT: bool = "input_format_null_as_default", "1";
    /// Parses long inputs in CSV, TabSeparated and the JSON formats on every core.
    PARALLEL_PARSING: bool = "input_format_parallel_parsing", "1";
    /// The bytes of text that one core takes at a time, if 65,536 lines do not come first. At most 32 MiB.
    PIECE_BYTES: u64 = "min_chunk_bytes_for_parallel_parsing", "10485760";
    /// Ends the lines of CSV output with CRLF.
    CSV_CRLF: bool = "output_format_csv_crlf_end_of_line", "0";
    /// Ends the lines of TabSeparated output with CRLF.
    TSV_CRLF: bool = "output_format_tsv_crlf_end_of_line", "0";
    /// Writes 64-bit integers as JSON strings.
    JSON_QUOTE_64BIT: bool = "output_format_json_quote_64bit_integers", "0";
    /// Writes NaN and infinities as JSON strings instead of null.
    JSON_QUOTE_DENORMALS: bool = "output_format_json_quote_denormals", "0";
    /// Writes decimals as JSON strings.
    JSON_QUOTE_DECIMALS: bool = "output_format_json_quote_decimals", "0";
    /// Writes `/` as `\/` in JSON.
    JSON_ESCAPE_SLASHES: bool = "output_format_json_escape_forward_slashes", "1";
    /// The most rows that the Pretty formats and Vertical show.
    PRETTY_MAX_ROWS: u64 = "output_format_pretty_max_rows", "1000";
    /// Numbers the rows of the Pretty formats.
    PRETTY_ROW_NUMBERS: bool = "output_format_pretty_row_numbers", "1";
}

#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) settings: Settings,
    /// For times whose type names no zone.
    pub(crate) zone: TimeZone,
    pub(crate) csv_delimiter: u8,
    /// The revision of the native protocol that Native output follows.
    pub(crate) revision: u64,
    pub(crate) limits: Limits,
}

impl Options {
    pub fn new(settings: &Settings, zone: TimeZone) -> Result<Self> {
        let csv_delimiter = match settings.get(CSV_DELIMITER).as_bytes() {
            b"\\t" => b'\t',
            &[byte] if !b"\"\r\n".contains(&byte) => byte,
            _ => fail!(BAD_ARGUMENTS, "format_csv_delimiter must be one character, and not a quote or a line end"),
        };
        Ok(Self { settings: settings.clone(), zone, csv_delimiter, revision: 0, limits: Limits::default() })
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub fn with_revision(self, revision: u64) -> Self {
        Self { revision, ..self }
    }
}
