//! Each line of a file in `cases/` is parsed and printed, and the result compared with the snapshot beside it.
//! `UPDATE_EXPECT=1` rewrites the snapshots.

use expect_test::expect_file;
use pando_sql::{InsertSource, MAX_DEPTH, Parameters, StatementKind};
use pando_sql::{parse_expression, parse_statement, parse_statement_with};
use pando_types::ErrorCode;
use rand::prelude::*;

const STATEMENTS: &str = include_str!("cases/statements.sql");

fn snapshot(cases: &str, outcome: impl Fn(&str) -> String) -> String {
    cases.lines().map(|case| format!("{case}\n    {}\n", outcome(case))).collect()
}

#[test]
fn statements_print_as_text_that_parses_to_the_same_tree() {
    expect_file!["cases/statements.txt"].assert_eq(&snapshot(STATEMENTS, |case| {
        let statement = parse_statement(case).unwrap_or_else(|error| panic!("{case}: {error}"));
        let printed = statement.to_string();
        if !matches!(statement.kind, StatementKind::Insert(_)) {
            assert_eq!(parse_statement(&printed).as_ref(), Ok(&statement), "{printed}");
            assert_eq!(parse_statement(format!("{statement:#}")), Ok(statement));
        }
        printed
    }));
}

#[test]
fn columns_are_named_as_clickhouse_names_them() {
    let name = |case: &str| parse_expression(case).unwrap().column_name();
    expect_file!["cases/names.txt"].assert_eq(&snapshot(include_str!("cases/names.sql"), name));
}

#[test]
fn mistakes_say_where_and_what() {
    let error = |case: &str| parse_statement(case).expect_err(case).to_string();
    expect_file!["cases/mistakes.txt"].assert_eq(&snapshot(include_str!("cases/mistakes.sql"), error));
}

#[test]
fn an_inserts_rows_are_left_alone() {
    for (head, rows) in [
        (&b"INSERT INTO t FORMAT TSV\n"[..], &b"\t'unclosed\xFF\n"[..]),
        (b"INSERT INTO t (a, b) SETTINGS x = 1 FORMAT CSV \r\n", b"\n1,/* 2"),
        (b"insert into t values", b"(1, 'a')"),
        (b"INSERT INTO t FORMAT CSV;", b""),
    ] {
        let StatementKind::Insert(insert) = parse_statement([head, rows].concat()).unwrap().kind else { panic!() };
        assert_eq!(insert.source, InsertSource::Data { offset: head.len() });
    }
}

#[test]
fn parameters_are_values_and_never_sql() {
    let values = [("t", "a` b"), ("s", "x' OR\\t1"), ("n", "\\N")];
    let parameters: Parameters = values.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let statement = parse_statement_with("SELECT {s:String}, {n:Nullable(Int8)} FROM {t:Identifier}", &parameters);
    assert_eq!(
        statement.unwrap().to_string(),
        r"SELECT CAST('x\' OR\t1', 'String'), CAST(NULL, 'Nullable(Int8)') FROM `a\` b`"
    );
}

#[test]
fn depth_is_bounded_however_it_is_reached() {
    let thread = std::thread::Builder::new().stack_size(pando_sql::STACK_BYTES);
    thread.spawn(deep_statements_are_refused).unwrap().join().unwrap();
}

fn deep_statements_are_refused() {
    let many = MAX_DEPTH * 25;
    let stairs = (0..64).fold("1".to_owned(), |inner, _| format!("({inner}){}", " + 1".repeat(MAX_DEPTH / 4)));
    for text in [
        format!("SELECT {}1", "(".repeat(many)),
        format!("SELECT {}1", "f(".repeat(many)),
        format!("SELECT {}1", "NOT ".repeat(many)),
        format!("SELECT {}1", "x -> ".repeat(many)),
        format!("SELECT 1{}", " + 1".repeat(many)),
        format!("SELECT a{}", "[1]".repeat(many)),
        format!("SELECT 1 FROM t{}", ", t".repeat(many)),
        format!("SELECT 1{}", " UNION ALL SELECT 1 EXCEPT SELECT 1".repeat(many)),
        "SELECT * FROM (".repeat(many),
        "SELECT (".repeat(many),
        format!("SELECT {stairs}"),
    ] {
        assert_eq!(parse_statement(&text).unwrap_err().code, ErrorCode::TOO_DEEP_RECURSION, "{}", &text[..40]);
    }
    let doubling = (0..40).fold("1".to_owned(), |inner, _| format!("({inner} BETWEEN 0 AND 1)"));
    assert_eq!(parse_expression(doubling).unwrap_err().code, ErrorCode::TOO_BIG_AST);
    let flat = parse_expression(format!("a{}", " OR a".repeat(many))).unwrap();
    assert_eq!(flat.as_call("or").unwrap().len(), many + 1);
}

#[test]
fn damaged_statements_fail_cleanly_or_still_round_trip() {
    let mut random = StdRng::seed_from_u64(1);
    let words: Vec<_> = STATEMENTS.split_whitespace().collect();
    for case in STATEMENTS.lines().cycle().take(20_000) {
        let mut damaged: Vec<_> = case.split(' ').collect();
        let at = random.random_range(0..damaged.len());
        let end = at + random.random_range(0..2);
        let count = random.random_range(0..2);
        damaged.splice(at..end, words.sample(&mut random, count).copied());
        let text = damaged.join(" ");
        if let Ok(statement) = parse_statement(&text)
            && !matches!(statement.kind, StatementKind::Insert(_))
        {
            assert_eq!(parse_statement(statement.to_string()), Ok(statement), "{text}");
        }
    }
}
