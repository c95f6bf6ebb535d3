//! A file loads as its clean form would, or fails with a message that says where, why and what helps.

use expect_test::expect;

use crate::*;

const COLUMNS: &str = "id UInt32, day Date, note String";
const CLEAN: &str = "(1, '2024-03-01', 'a b'), (2, '2024-03-02', 'c')";

#[test]
fn what_has_one_reading_loads() {
    let cases = [
        ("CSVWithNames", "\u{feff}id,day,note\r\n1,2024-03-01,a b\r\n2,2024-03-02,c\r\n", ""),
        ("CSVWithNames", "id,day,note\r1,2024-03-01,a b\r2,2024-03-02,c", ""),
        ("CSVWithNames", "\n\"Note\", ID ,extra,DAY\n\n\"a b\" , 1,x,2024/3/1\n \nc,\"2\",y,20240302,\n\n", ""),
        (
            "CSVWithNames",
            "Report\nid;day;note\n1;2024-03-01;a b\n2;2024-03-02;c\n",
            "format_csv_delimiter=;&input_format_csv_skip_first_lines=1",
        ),
        ("CSVWithNames", "a,b,c\n1,2024-03-01,a b\n2,2024-03-02,c\n", "input_format_with_names_use_header=0"),
        ("CSV", "day,id,note\nDate,UInt32,String\n2024-03-01,1,a b\n2024-03-02,2,c\n", ""),
        ("TabSeparated", "\u{feff}1\t2024-03-01\ta b\r\n\r\n2\t2024-03-02\tc\r\n", ""),
        ("Values", " (1, '2024-03-01', 'a b') -- one, (\n, /* ) */ (2,'2024-03-02','c',);\n", ""),
        (
            "JSONEachRow",
            r#"[{"ID": "1", "day": "2024-03-01", "note": "a\u0020b", "x": [{}]}, {"note": "c", "id": 2, "day": "2024-03-02"}]"#,
            "",
        ),
    ];
    let fields = fields(COLUMNS);
    for (format, text, settings) in cases {
        assert_eq!(read(format, &fields, text.as_bytes(), settings), Ok(rows(&fields, CLEAN)), "{text:?}");
    }
}

#[test]
fn what_is_ambiguous_or_malformed_is_explained() {
    let utf16: Vec<u8> = "\u{feff}id,day,note\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let late = format!("{}3,2024-03-01,\"x\ny\"\n300000,never,z\n", "1,2024-03-01,a\n".repeat(50_000));
    let cases: [(&str, &[u8]); 19] = [
        ("CSVWithNames", &utf16),
        ("CSVWithNames", b"a,b,c\n1,2024-03-01,x\n"),
        ("CSVWithNames", b"id,dya,note\n1,2024-03-01,x\n"),
        ("CSVWithNames", b"id,id,note\n1,2,x\n"),
        ("CSVWithNames", b"id;day;note\n1;2024-03-01;x\n"),
        ("CSVWithNames", b"Sales in March\nid,day,note\n"),
        ("CSVWithNamesAndTypes", b"id,day,note\n1,2024-03-01,x\n"),
        ("CSV", b"\"1\";\"2024-03-01\";\"x\"\n"),
        ("CSV", b"1,2024-03-01,x\n,,\n"),
        ("CSV", b"1,2024-03-01,x\n2,2024-03-01\n"),
        ("CSV", b"1,01/02/2024,x\n"),
        ("CSV", b"4294967296,2024-03-01,x\n"),
        ("CSV", b"1,2024-03-01,x\n2,2024-03-01,\"open\n3,2024-03-01,x\n"),
        ("CSV", late.as_bytes()),
        ("TabSeparated", b"1,2024-03-01,x\n"),
        ("Values", b"(1,'2024-03-01','x'),\n(2,'2024-03-01')"),
        ("JSONEachRow", b"{\"id\":1}\n{\"id\":\"x\"}\n"),
        ("JSONEachRow", b"{\"id\":1 \"day\":2}\n"),
        ("JSONEachRow", b"{\"rows\":[{\"id\":1}]}\n"),
    ];
    let errors = cases.map(|(format, text)| read(format, &fields(COLUMNS), text, "").unwrap_err().message + "\n");
    expect![[r#"
        The input is UTF-16. Save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`
        Line 1: The header ('a', 'b', 'c') names none of the table's columns ('id', 'day', 'note'). To take fields in order whatever their names, set input_format_with_names_use_header=0. If this line is a title or a comment, skip it with input_format_csv_skip_first_lines
        Line 1: The header has 'dya', which the table lacks, and lacks the table's 'day'. Correct the names, or set input_format_skip_unknown_fields=1 to skip the former and give the latter their defaults. If this line is a title or a comment, skip it with input_format_csv_skip_first_lines
        Line 1: The header names column id twice. If this line is a title or a comment, skip it with input_format_csv_skip_first_lines
        Line 1: The header ('id;day;note') names none of the table's columns ('id', 'day', 'note'). To take fields in order whatever their names, set input_format_with_names_use_header=0. If fields are separated by ';', set format_csv_delimiter=';'
        Line 1: The header ('Sales in March') names none of the table's columns ('id', 'day', 'note'). To take fields in order whatever their names, set input_format_with_names_use_header=0. If this line is a title or a comment, skip it with input_format_csv_skip_first_lines
        Line 2: the row below the names does not hold types
        Line 1: Field 1 goes on after its closing quote. If fields are separated by ';', set format_csv_delimiter=';'
        Line 2: every field is empty. Remove the row, or set input_format_csv_empty_as_default=1 to load a row of defaults
        Line 2, column 3: the row has 2 fields instead of 3. If that is meant, set input_format_csv_allow_variable_number_of_columns=1
        Line 1, column 2 (day): Cannot parse '01/02/2024' as a date, written as YYYY-MM-DD
        Line 1, column 1 (id): Cannot parse '4294967296' as UInt32
        Line 2: the input ends within a row. Is a quote or a bracket left open?
        Line 50003, column 2 (day): Cannot parse 'never' as a date, written as YYYY-MM-DD
        Line 1, column 2: the row has 1 fields instead of 3. If that is meant, set input_format_tsv_allow_variable_number_of_columns=1. If fields are separated by ',', use the format CSV and set format_csv_delimiter=','
        Line 2, column 3: the row has 2 values instead of 3
        Line 2, column 1 (id): Cannot parse 'x' as UInt32
        Line 1: Cannot parse '"day":2}\n' as JSON: expected ',' or a closing bracket
        Line 1: none of the row's keys is a column of the table. To load it as a row of defaults, set input_format_skip_unknown_fields=1
    "#]].assert_eq(&errors.concat());
}

#[test]
fn rows_that_give_no_value_are_marked_for_the_columns_default() {
    let fields = fields("a UInt8, b Nullable(String)");
    let cases = [
        ("CSV", "1,\n\\N,\"\"\n2,\\N\n"),
        ("Values", "(1, DEFAULT), (NULL, ''), (2, NULL)"),
        ("JSONEachRow", r#"{"a":1} {"a":null,"b":""} {"a":2,"b":null}"#),
        ("RowBinaryWithDefaults", "\0\x01\x01\x01\0\0\0\0\x02\0\x01"),
    ];
    for (format, text) in cases {
        let block = &read_blocks(format, &fields, text.as_bytes(), "").unwrap()[0];
        let omitted: Vec<Vec<_>> =
            block.columns.iter().map(|column| column.omitted.as_ref().unwrap().set_indices().collect()).collect();
        assert_eq!(omitted, [[1], [0]], "{format}");
    }
}

#[test]
fn expressions_in_values_go_to_the_callback_whole() {
    let fields = fields("a UInt8, b String");
    assert_eq!(
        read("Values", &fields, b"(1 + 2, f(',', [1, 2])), (7, 'x')", ""),
        Ok(rows(&fields, "(5, '14'), (7, 'x')"))
    );
}
