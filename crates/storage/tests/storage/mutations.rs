//! A mutation gives the same rows on the fly and once rewritten.

use std::ops::Bound::Included;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use pando_storage::*;
use pando_types::{ErrorCode, Value};

use crate::fixture::*;

fn delete(condition: &str) -> Vec<Command> {
    vec![Command::Delete { condition: condition.into() }]
}

fn update(assignments: &[(&str, &str)], condition: &str) -> Vec<Command> {
    let assignments = assignments.iter().map(|&(column, sql)| (column.to_owned(), sql.to_owned())).collect();
    vec![Command::Update { assignments, condition: condition.into() }]
}

#[track_caller]
fn assert_before_and_after_rewriting(table: &mut Table, expected: &[Row]) {
    assert_same_rows(&table.rows(), expected);
    table.rewrite();
    assert_same_rows(&table.rows(), expected);
    assert_eq!(table.snapshot().estimated_rows(), expected.len() as u64);
}

#[test]
fn mutations_apply_in_order_to_both_layouts_of_a_large_part() {
    for wide_from in [0, 1 << 40] {
        let definition = schema("k UInt32, a Int64, b Int64, s Nullable(String)", &["k"]);
        let mut table = Table::new(with_setting(definition, "min_bytes_for_wide_part", wide_from));
        let row = |k: i64, a: i64, b: i64| {
            vec![k.into(), a.into(), b.into(), (k % 7 > 0).then(|| format!("secret {} text", k / 2)).into()]
        };
        table.insert(&(0..200_000).map(|k| row(k, k % 10, -k)).collect_vec());
        table.log_mutation(0, update(&[("a", "b"), ("b", "a")], "k < 70000"));
        let swapped = |k: i64| if k < 70_000 { row(k, -k, k % 10) } else { row(k, k % 10, -k) };
        assert_before_and_after_rewriting(&mut table, &(0..200_000).map(swapped).collect_vec());

        // The second deletion empties a block, and would divide by zero if it saw the rows of the first.
        table.log_mutation(0, delete("k % 3 = 0"));
        table.log_mutation(0, delete("k / k * k < 66000"));
        let left = (66_000..200_000).filter(|k| k % 3 > 0).map(swapped).collect_vec();
        assert_before_and_after_rewriting(&mut table, &left);
        table.merge(&MergeOptions::default());
        assert_same_rows(&table.rows(), &left);
    }
}

#[test]
fn untouched_columns_are_linked_and_deleted_text_is_gone() {
    let mut table =
        Table::new(with_setting(schema("k UInt8, a UInt8, s String", &["k"]), "min_bytes_for_wide_part", 0));
    table.insert(&table.parse("(1, 1, 'keep this'), (2, 2, 'forget this')"));
    table.log_mutation(0, update(&[("a", "5")], "k = 1"));
    let SnapshotPart { part, mutations, .. } = table.parts[0].clone();
    let updated = mutate(&table.place(), table.schema.expressions(), &part, &mutations, &RUNNING).unwrap();
    // Damage done through the old part shows in the new one only where they share a file.
    let shares = |file: &str| {
        table.disk.corrupt(&part.path().join(file), 0).unwrap();
        let is_shared = updated.verify().is_err();
        table.disk.corrupt(&part.path().join(file), 0).map(|()| is_shared).unwrap()
    };
    assert_eq!(["0.blocks", "1.blocks", "2.blocks"].map(shares), [true, false, true]);

    table.log_mutation(0, delete("k = 2"));
    table.rewrite();
    let bytes = table.parts[0].part.export().map(Result::unwrap).collect_vec().concat();
    assert_eq!(
        ["keep this", "forget"].map(|text| memchr::memmem::find(&bytes, text.as_bytes()).is_some()),
        [true, false]
    );
}

#[test]
fn a_mutation_keeps_its_meaning_through_later_changes_of_schema() {
    let mut table = Table::new(schema("k UInt8, code String, n UInt8", &["k"]));
    table.insert(&table.parse("(1, '007', 1), (2, '8', 2)"));
    table.log_mutation(0, update(&[("code", "n + 40")], "n = 2"));
    for ty in ["Int64", "String"] {
        table.alter(|schema| schema.columns[1].ty = ty.parse().unwrap());
        table.log_mutation(0, vec![Command::Convert { column: "code".into() }]);
    }
    table.alter(|schema| {
        schema.columns.remove(2);
        schema.columns[1].name = "n".into();
    });
    table.log_mutation(0, Vec::new());
    let expected = table.parse("(1, '7'), (2, '42')");
    assert_before_and_after_rewriting(&mut table, &expected);
    assert_eq!(table.parts[0].part.column_bytes(ColumnId(2)), (0, 0));
}

#[test]
fn materialized_columns_follow_an_update_and_a_cleared_one_takes_its_default() {
    let mut definition = schema("k UInt8, a UInt8, last UInt8, double UInt8, d UInt8", &["k"]);
    for (column, kind, sql) in [
        (2, DefaultKind::Materialized, "double + 1"),
        (3, DefaultKind::Materialized, "a * 2"),
        (4, DefaultKind::Default, "k + 50"),
    ] {
        definition.columns[column].default = Some(ColumnDefault { kind, expression: sql.into() });
    }
    let mut table = Table::new(definition);
    table.insert(&table.parse("(1, 1, 3, 2, 9), (2, 2, 5, 4, 9)"));
    table.log_mutation(0, update(&[("a", "10")], "k = 2"));
    table.log_mutation(0, vec![Command::Clear { column: "d".into() }]);
    let expected = table.parse("(1, 1, 3, 2, 51), (2, 10, 21, 20, 52)");
    assert_before_and_after_rewriting(&mut table, &expected);
}

#[test]
fn a_new_ttl_is_materialized_as_of_the_mutations_time() {
    let mut table = Table::new(schema("t DateTime", &["t"]));
    table.insert(&table.parse("(10000), (20000)"));
    table.alter(|schema| schema.ttl.push(RowTtl { expiry: "t + 5".into(), condition: None }));
    table.log_mutation(15000, vec![Command::MaterializeTtl]);
    let expected = table.parse("(20000)");
    assert_before_and_after_rewriting(&mut table, &expected);
    assert_eq!(table.parts[0].part.next_expiry(&table.schema), Some(20005));
}

#[test]
fn filters_see_pending_updates_and_not_the_old_statistics() {
    let mut table = Table::new(schema("k UInt8, a UInt8, s String", &["k"]));
    table.insert(&table.parse("(1, 1, 'x'), (2, 2, 'y'), (3, 3, 'x'), (4, 4, 'x')"));
    table.log_mutation(0, [delete("k = 1"), update(&[("a", "99")], "k = 3")].concat());
    let is_99 = Predicate::Test(Subject::Column("a".into()), Test::Range(Included(99u8.into()), Included(99u8.into())));
    let morsel = table.snapshot().plan(&is_99, false).unwrap().into_iter().exactly_one().unwrap();
    assert_eq!(morsel.bounds("a"), None);
    let reader = morsel.open().unwrap();
    let equals = |column, wanted: Value, mask| {
        reader
            .test(column, mask, &|values| Ok(Value::all_of(values).iter().map(|value| *value == wanted).collect()))
            .unwrap()
    };
    let is_x = equals("s", "x".into(), None);
    assert_eq!(is_x, BooleanBuffer::from(vec![false, true, true]));
    let both = equals("a", 99u8.into(), Some(&is_x));
    assert_eq!(Value::all_of(&reader.read("k", Some(&both)).unwrap()), [3u8.into()]);
}

#[test]
fn a_mutation_that_cannot_succeed_is_found_out_beforehand() {
    let mut table = Table::new(schema("k UInt8, a UInt8", &["k"]));
    table.insert(&table.parse("(1, 0), (2, 5)"));
    let mutation = |commands| Arc::new(Mutation::new(TableSchema::clone(&table.schema), 0, commands));
    let expressions = table.schema.expressions();
    let attempt = |commands| {
        try_mutations(expressions, &table.parts[0].part, &[mutation(commands)], &RUNNING).map_err(|error| error.code)
    };
    assert_eq!(
        mutation(update(&[("k", "1")], "1")).check(expressions).unwrap_err().code,
        ErrorCode::CANNOT_UPDATE_COLUMN
    );
    assert_eq!(mutation(update(&[("a", "10 / a")], "1")).check(expressions), Ok(true));
    assert_eq!(attempt(update(&[("a", "10 / a")], "1")), Err(ErrorCode::ILLEGAL_DIVISION));
    assert_eq!(attempt(update(&[("a", "10 / a")], "k = 2")), Ok(()));
}
