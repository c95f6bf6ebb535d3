//! Each engine against the answers that ClickHouse gives for the same inserts.

use itertools::Itertools;
use pando_storage::{MergeOptions, MergeRule, TableSchema};
use pando_types::ErrorCode;

use crate::fixture::*;

fn rule(case: &str) -> MergeRule {
    match case {
        "Replacing" => MergeRule::Replacing { version: None, is_deleted: None },
        "Replacing with a version and deletions" => {
            MergeRule::Replacing { version: Some("v".into()), is_deleted: Some("gone".into()) }
        }
        "Summing" | "Summing a map" => MergeRule::Summing { columns: Vec::new() },
        "Summing a nullable column" => MergeRule::Summing { columns: strings(&["a"]) },
        "Aggregating" => MergeRule::Aggregating,
        "Collapsing" => MergeRule::Collapsing { sign: "sign".into() },
        "VersionedCollapsing" => MergeRule::VersionedCollapsing { sign: "sign".into(), version: "v".into() },
        other => panic!("unknown case {other}"),
    }
}

#[test]
fn final_and_merges_give_clickhouses_rows() {
    let cases = include_str!("engines.txt").split("\n\n").skip(1).collect_vec();
    assert_eq!(cases.len(), 8);
    for case in cases {
        let [name, columns, inserts @ .., with_final, merged] = &case.lines().collect_vec()[..] else {
            panic!("bad case {case}")
        };
        let mut table = Table::new(TableSchema { engine: rule(name), ..schema(columns, &["k"]) });
        inserts.iter().for_each(|rows| table.insert(&table.parse(rows)));
        assert_eq!(table.final_rows().into_iter().sorted().collect_vec(), table.parse(with_final), "{name}, FINAL");
        table.merge(&MergeOptions::default());
        assert_eq!(table.rows().into_iter().sorted().collect_vec(), table.parse(merged), "{name}, merged");
    }
}

#[test]
fn cleanup_drops_deleted_rows() {
    let engine = rule("Replacing with a version and deletions");
    let mut table = Table::new(TableSchema { engine, ..schema("k UInt8, v UInt8, gone UInt8", &["k"]) });
    table.insert(&table.parse("(1, 1, 0), (1, 2, 1), (2, 1, 0)"));
    table.merge(&MergeOptions { cleanup: true, ..MergeOptions::default() });
    assert_eq!(table.rows(), table.parse("(2, 1, 0)"));
}

#[test]
fn final_works_across_partitions() {
    let definition =
        TableSchema { engine: rule("Replacing"), partition_key: strings(&["p"]), ..schema("k UInt8, p UInt8", &["k"]) };
    let mut table = Table::new(definition);
    table.insert(&table.parse("(1, 1), (1, 2), (2, 1)"));
    assert_eq!(table.final_rows(), table.parse("(1, 2), (2, 1)"));
}

#[test]
fn a_sign_other_than_one_or_minus_one_is_refused() {
    let mut table = Table::new(TableSchema { engine: rule("Collapsing"), ..schema("k UInt8, sign Int8", &["k"]) });
    assert_eq!(table.try_insert(&table.parse("(1, 0)")).unwrap_err().code, ErrorCode::INCORRECT_DATA);
}

#[test]
fn final_shows_sums_of_zero_until_a_merge_drops_them() {
    let mut table = Table::new(TableSchema { engine: rule("Summing"), ..schema("k UInt8, n Int8", &["k"]) });
    ["(1, 1), (2, 5), (3, 0)", "(2, -5)"].into_iter().for_each(|rows| table.insert(&table.parse(rows)));
    assert_eq!(table.final_rows(), table.parse("(1, 1), (2, 0)"));
    table.merge(&MergeOptions::default());
    assert_eq!(table.final_rows(), table.parse("(1, 1)"));
}
