//! Inserts and merges against a stable sort of the same rows.

use std::sync::atomic::AtomicBool;

use itertools::Itertools;
use pando_storage::{ColumnDefault, DefaultKind, Disk, MergeOptions, MergeRule, RowTtl, merge};
use pando_types::{ErrorCode, Value};
use rand::prelude::*;

use crate::fixture::*;

/// Granules and blocks of a few rows, so that small tables are cut into many slices.
fn fine(schema: pando_storage::TableSchema) -> pando_storage::TableSchema {
    with_setting(schema, "index_granularity", 3)
}

#[test]
fn rows_are_sorted_stably_by_keys_of_every_type() {
    let keys = [
        ("Int64", "-9223372036854775808, -1, 0, 5, 9223372036854775807"),
        ("Nullable(UInt64)", "0, 1, 18446744073709551615, NULL"),
        ("Nullable(Float64)", "-inf, -1.5, -0.0, 0, 1e300, inf, nan, NULL"),
        ("Nullable(String)", "'', '\\0', 'a', 'a long string that ends in 1', 'a long string that ends in 2', NULL"),
        ("Decimal(38, 0)", "-99999999999999999999999, -1, 0, 18446744073709551616, 18446744073709551617"),
        ("Array(Int8)", "[], [-1], [-1, 0], [2]"),
        ("Tuple(UInt8, String)", "(1, 'b'), (2, 'a'), (2, 'b')"),
    ];
    for (seed, ((first, firsts), (second, seconds))) in keys.iter().cartesian_product(keys).enumerate() {
        let mut random = StdRng::seed_from_u64(seed as u64);
        let mut table = Table::new(fine(schema(&format!("a {first}, b {second}, n UInt32"), &["a", "b"])));
        let choices = |ty: &str, values: &str| {
            Table::new(schema(&format!("x Array({ty})"), &[])).parse(&format!("([{values}])"))[0][0].clone()
        };
        let choices = [choices(first, firsts), choices(second, seconds)];
        let mut pick = |key: usize| choices[key].as_slice().unwrap().choose(&mut random).unwrap().clone();
        let mut rows = (0..300u32).map(|n| vec![pick(0), pick(1), n.into()]).collect_vec();
        rows.chunks(70).for_each(|rows| table.insert(rows));
        table.merge(&MergeOptions::default());
        rows.sort();
        assert_same_rows(&table.rows(), &rows);
    }
}

/// Enough rows for several slices, with keys from none to all distinct.
#[test]
fn large_merges_keep_every_row_in_order() {
    for (distinct, key) in [(1, &[][..]), (3, &["k"]), (1 << 40, &["k"])] {
        let mut random = StdRng::seed_from_u64(distinct);
        let mut table =
            Table::new(with_setting(schema("k UInt64, n UInt32, s String", key), "min_bytes_for_wide_part", 1 << 20));
        let row = |n: u32| {
            vec![random.random_range(0..distinct).into(), n.into(), format!("text number {}", n % 20_000).into()]
        };
        let mut rows = (0..260_000).map(row).collect_vec();
        [0..120_000, 120_000..120_001, 120_001..200_000, 200_000..260_000]
            .into_iter()
            .for_each(|range| table.insert(&rows[range]));
        table.merge(&MergeOptions::default());
        rows.sort();
        assert_same_rows(&table.rows(), &rows);
        assert!(table.parts[0].part.has_file_per_column());
        let morsels = table.snapshot().plan(&pando_storage::Predicate::ANYTHING, false).unwrap();
        assert!(morsels.len() >= 3 && morsels.iter().all(|morsel| morsel.estimated_rows() < 100_000), "{morsels:?}");
    }
}

#[test]
fn final_and_merges_never_split_a_key_between_slices() {
    let mut random = StdRng::seed_from_u64(7);
    let engine = MergeRule::Replacing { version: Some("v".into()), is_deleted: None };
    let mut table = Table::new(pando_storage::TableSchema { engine, ..schema("k UInt32, v UInt8, n UInt32", &["k"]) });
    let row = |n: u32| vec![random.random_range(0..150_000u32).into(), random.random_range(0..3u8).into(), n.into()];
    let rows = (0..300_000).map(row).collect_vec();
    rows.chunks(75_000).for_each(|rows| table.insert(rows));
    let newest = rows.into_iter().sorted().rev().dedup_by(|a, b| a[0] == b[0]).sorted().collect_vec();
    assert_same_rows(&table.final_rows(), &newest);
    table.merge(&MergeOptions::default());
    assert_same_rows(&table.rows(), &newest);
}

#[test]
fn rows_are_split_into_partitions_named_as_in_clickhouse() {
    let definition =
        pando_storage::TableSchema { partition_key: strings(&["d", "n % 2"]), ..schema("d Date, n Int8", &[]) };
    let mut table = Table::new(definition);
    table.insert(&table.parse("('2019-05-02', 3), ('2019-05-01', -1), ('2019-05-02', 1), ('2019-05-02', 0)"));
    assert_eq!(
        table.parts.iter().map(|part| part.part.partition_id()).collect_vec(),
        ["20190502-1", "20190501--1", "20190502-0"]
    );
    assert_eq!(table.schema.partition_text(table.parts[0].part.partition_value()), "('2019-05-02',1)");
    assert_eq!(
        table.rows(),
        table.parse("('2019-05-02', 3), ('2019-05-02', 1), ('2019-05-01', -1), ('2019-05-02', 0)")
    );
}

#[test]
fn deduplicate_keeps_the_first_of_equal_rows() {
    let mut table = Table::new(schema("k UInt8, a Nullable(String), b UInt8", &["k"]));
    table.insert(&table.parse("(1, 'x', 1), (1, NULL, 2), (2, 'x', 1)"));
    table.insert(&table.parse("(1, 'x', 1), (1, NULL, 2), (1, 'x', 3)"));
    table.merge(&MergeOptions { deduplicate: Some(Vec::new()), ..MergeOptions::default() });
    assert_eq!(table.rows(), table.parse("(1, 'x', 1), (1, NULL, 2), (1, 'x', 3), (2, 'x', 1)"));
    table.merge(&MergeOptions { deduplicate: Some(strings(&["k", "a"])), ..MergeOptions::default() });
    assert_eq!(table.rows(), table.parse("(1, 'x', 1), (1, NULL, 2), (2, 'x', 1)"));
    assert!(table.schema.deduplication_columns(&strings(&["a"])).is_err());
}

#[test]
fn a_merge_expires_rows_and_values_as_of_its_own_time() {
    let mut definition = schema("t DateTime, keep UInt8, v UInt32", &["t"]);
    definition.ttl = vec![RowTtl { expiry: "t + 100".into(), condition: Some("keep = 0".into()) }];
    definition.columns[2].ttl = Some("t + 10".into());
    definition.columns[2].default = Some(ColumnDefault { kind: DefaultKind::Default, expression: "7".into() });
    let mut table = Table::new(definition);
    table.insert(&table.parse("(10000, 0, 1), (10001, 1, 2), (10095, 0, 3), (10200, 0, 4)"));
    let next_expiry = |table: &Table| table.parts[0].part.next_expiry(&table.schema);
    assert_eq!(next_expiry(&table), Some(10010));
    table.merge(&MergeOptions { time: 10105, ..MergeOptions::default() });
    assert_eq!(table.rows(), table.parse("(10001, 1, 7), (10095, 0, 7), (10200, 0, 4)"));
    assert_eq!(next_expiry(&table), Some(10195));
    table.merge(&MergeOptions { time: 20000, ..MergeOptions::default() });
    assert_eq!(table.rows(), table.parse("(10001, 1, 7)"));
    assert_eq!(next_expiry(&table), None);
}

#[test]
fn parts_from_before_a_change_of_columns_or_key_merge_with_newer_ones() {
    let mut table = Table::new(fine(schema("k UInt8, old String, n UInt8", &["k"])));
    table.insert(&table.parse("(1, 'a', 1), (2, 'b', 2), (2, 'c', 3), (3, 'd', 4)"));
    table.alter(|schema| {
        let added = [("sub", None), ("twice", Some("m * 2"))].map(|(name, default)| pando_storage::Column {
            default: default
                .map(|expression| ColumnDefault { kind: DefaultKind::Default, expression: expression.into() }),
            ..pando_storage::Column::new(schema.take_id(), name, "UInt8".parse().unwrap())
        });
        schema.columns.remove(1);
        schema.columns[1].name = "m".into();
        schema.columns.extend(added);
        schema.sorting_key.push("sub".into());
    });
    table.insert(&table.parse("(2, 9, 1, 0), (1, 8, 0, 0)"));
    let merged = table.parse("(1, 1, 0, 2), (1, 8, 0, 0), (2, 2, 0, 4), (2, 3, 0, 6), (2, 9, 1, 0), (3, 4, 0, 8)");
    assert_eq!(table.rows().into_iter().sorted().collect_vec(), merged);
    table.merge(&MergeOptions::default());
    assert_eq!(table.rows(), merged);
}

#[test]
fn a_cancelled_merge_leaves_nothing_behind() {
    let mut table = Table::new(schema("k UInt8", &["k"]));
    table.insert(&[vec![Value::UInt(1)]]);
    let (place, parts) = (table.place(), [table.parts[0].part.clone()]);
    let error = merge(&place, &table.schema, &parts, &MergeOptions::default(), &AtomicBool::new(true)).unwrap_err();
    assert_eq!((error.code, table.disk.exists(&place.path).unwrap()), (ErrorCode::ABORTED, false));
}
