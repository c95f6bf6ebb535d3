//! Indexes never rule out a row that passes, and do rule out most that don't.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;
use pando_storage::*;
use pando_types::Value;
use rand::prelude::*;

use crate::fixture::*;

fn equals(value: impl Into<Value>) -> Test {
    let value = value.into();
    Test::Range(Included(value.clone()), Included(value))
}

fn on(column: &str, test: Test) -> Predicate {
    Predicate::Test(Subject::Column(column.into()), test)
}

fn add_index(schema: &mut TableSchema, expression: &str, kind: SkipIndexKind) {
    let id = schema.take_id();
    schema.indexes.push(SkipIndex {
        id,
        name: format!("index{}", id.0),
        expressions: strings(&[expression]),
        kind,
        granularity: 2,
    });
}

fn granules(table: &Table, predicate: &Predicate) -> usize {
    table.snapshot().plan(predicate, false).unwrap().iter().map(Morsel::granules).sum()
}

const NAMES: [&str; 5] = ["a", "b", "s", "f", "p"];

fn random_value(column: usize, random: &mut StdRng) -> Value {
    match column {
        1 | 2 if random.random_ratio(1, 8) => Value::Null,
        2 => ["", "\0", "ab", "ab\0", "abcd", "abcd e", "abcde", "b c", "\u{10ffff}"].choose(random).copied().into(),
        3 => [-1.5, -0.0, 0.0, 2.0, f64::INFINITY, f64::NAN].choose(random).copied().into(),
        _ => random.random_range(-2..3i8).into(),
    }
}

fn random_predicate(random: &mut StdRng, depth: usize) -> Predicate {
    if depth > 0 && random.random_bool(0.6) {
        let members = (0..2).map(|_| random_predicate(random, depth - 1)).collect();
        return if random.random_bool(0.7) { Predicate::And(members) } else { Predicate::Or(members) };
    }
    let column = random.random_range(0..NAMES.len());
    let mut constants =
        std::iter::repeat_with(|| random_value(column, random)).filter(|value| !value.is_null()).take(2).sorted();
    let (low, high) = constants.next_tuple().unwrap();
    let mut bound = |value: &Value| -> Bound<Value> {
        [Included(value.clone()), Excluded(value.clone()), Unbounded].choose(random).unwrap().clone()
    };
    let tests = [
        Test::Range(bound(&low), bound(&high)),
        equals(low.clone()),
        Test::In([low.clone(), high].into_iter().dedup().collect()),
        Test::NotEqual(low),
        Test::IsNull,
        Test::IsNotNull,
    ];
    let halved = RisingFunction(Arc::new(|value| Some(value.as_i64()?.div_euclid(2).into())));
    let name = NAMES[column].to_owned();
    let subject = if column == 0 && random.random() { Subject::Rising(name, halved) } else { Subject::Column(name) };
    Predicate::Test(subject, tests.choose(random).unwrap().clone())
}

fn holds(predicate: &Predicate, row: &Row) -> bool {
    let (subject, test) = match predicate {
        Predicate::And(all) => return all.iter().all(|each| holds(each, row)),
        Predicate::Or(any) => return any.iter().any(|each| holds(each, row)),
        Predicate::Test(subject, test) => (subject, test),
    };
    let column = |name: &str| &row[NAMES.iter().position(|known| *known == name).unwrap()];
    let value = match subject {
        Subject::Rising(name, function) => function.0(column(name)).unwrap(),
        Subject::Column(name) | Subject::Expression(name) => column(name).clone(),
    };
    match test {
        _ if value.is_null() => matches!(test, Test::IsNull),
        Test::Range(low, high) => (low.as_ref(), high.as_ref()).contains(&value),
        Test::In(values) => values.contains(&value),
        Test::NotEqual(other) => value != *other,
        _ => matches!(test, Test::IsNotNull),
    }
}

fn assert_none_dropped(table: &Table, predicate: &Predicate, merged: bool, all: &[Row]) {
    let passing = |rows: &[Row]| rows.iter().filter(|row| holds(predicate, row)).cloned().collect_vec();
    let found = table.scan(predicate, merged).unwrap();
    assert_eq!(passing(&found), passing(all), "final {merged}: {predicate:?} on {:?}", table.schema);
}

#[test]
fn no_index_drops_a_row_that_passes_with_or_without_final() {
    for seed in 0..60 {
        let mut random = StdRng::seed_from_u64(seed);
        let key = NAMES[..4].sample(&mut random, seed as usize % 4).copied().collect_vec();
        let mut definition = schema("a Int8, b Nullable(Int64), s Nullable(String), f Float64, p Int8", &key);
        definition.partition_key = strings(&["p"]);
        definition.engine = MergeRule::Replacing { version: None, is_deleted: None };
        let kinds = [
            SkipIndexKind::MinMax,
            SkipIndexKind::Set { max_values: 3 },
            SkipIndexKind::BloomFilter { false_positives: 0.02 },
        ];
        kinds.into_iter().for_each(|kind| add_index(&mut definition, NAMES.choose(&mut random).unwrap(), kind));
        add_index(&mut definition, "s", SkipIndexKind::Tokens { bytes: 64, hashes: 2, seed: 0 });
        let mut table = Table::new(with_setting(definition, "index_granularity", 1 + seed as usize % 3));
        for _ in 0..2 {
            table.insert(
                &(0..150)
                    .map(|_| (0..NAMES.len()).map(|column| random_value(column, &mut random)).collect())
                    .collect_vec(),
            );
        }
        for (merged, all) in [(false, table.rows()), (true, table.final_rows())] {
            (0..40).for_each(|_| assert_none_dropped(&table, &random_predicate(&mut random, 2), merged, &all));
        }
    }
}

/// 100 granules of 100 rows.
fn ordered_table() -> Table {
    let definition = schema(
        "major UInt32, minor UInt32, rising UInt32, scattered UInt32, words String, tags Array(String)",
        &["major", "minor"],
    );
    let mut table = Table::new(with_setting(definition, "index_granularity", 100));
    let row = |n: u32| {
        let (words, tags) =
            (format!("error code{} occurred", n / 100), Value::Array(vec![format!("tag{}", n / 100).into()]));
        vec![(n / 1000).into(), (n % 1000).into(), n.into(), (n % 100 * 1000 + n / 100).into(), words.into(), tags]
    };
    table.insert(&(0..10_000).map(row).collect_vec());
    table
}

#[test]
fn the_primary_index_and_the_statistics_find_single_granules() {
    let table = ordered_table();
    assert_eq!(granules(&table, &Predicate::And(vec![on("major", equals(4u8)), on("minor", equals(250u8))])), 1);
    assert_eq!(granules(&table, &on("rising", Test::Range(Included(9_850u32.into()), Unbounded))), 2);
    assert_eq!(granules(&table, &on("rising", equals(-1i8))), 0);
    let morsels = table.snapshot().plan(&on("major", equals(4u8)), false).unwrap();
    assert_eq!(morsels[0].bounds("rising"), Some((4000u32.into(), 4999u32.into())));
}

#[test]
fn each_kind_of_skip_index_prunes_once_it_is_materialized() {
    let contains = |text: &str, whole| Test::Contains { bytes: text.into(), whole_start: whole, whole_end: whole };
    let cases = [
        ("scattered % 1000", SkipIndexKind::MinMax, equals(42u8)),
        ("scattered", SkipIndexKind::Set { max_values: 0 }, equals(50_042u32)),
        ("scattered", SkipIndexKind::BloomFilter { false_positives: 0.0001 }, equals(50_042.0)),
        ("tags", SkipIndexKind::BloomFilter { false_positives: 0.0001 }, Test::Has("tag42".into())),
        ("words", SkipIndexKind::Tokens { bytes: 256, hashes: 3, seed: 0 }, contains("code42", true)),
        ("words", SkipIndexKind::Tokens { bytes: 256, hashes: 3, seed: 0 }, contains("or code42 occ", false)),
        ("words", SkipIndexKind::Ngrams { length: 3, bytes: 256, hashes: 3, seed: 0 }, contains("de42 ", false)),
    ];
    for (expression, kind, test) in cases {
        let (mut table, predicate) = (ordered_table(), Predicate::Test(Subject::Expression(expression.into()), test));
        table.alter(|schema| add_index(schema, expression, kind.clone()));
        let index = table.schema.indexes[0].name.clone();
        assert_eq!(granules(&table, &predicate), 100);
        table.log_mutation(0, vec![Command::MaterializeIndex { index: index.clone() }]);
        table.rewrite();
        assert_eq!(granules(&table, &predicate), 2, "{kind:?}");
        assert!(table.scan(&predicate, false).unwrap().iter().any(|row| row[2] == 4250u32.into()));
        table.log_mutation(0, vec![Command::ClearIndex { index }]);
        table.rewrite();
        assert_eq!(granules(&table, &predicate), 100);
    }
}

#[test]
fn a_skip_index_follows_an_update() {
    let mut table = ordered_table();
    table.alter(|schema| add_index(schema, "scattered", SkipIndexKind::Set { max_values: 0 }));
    table.merge(&MergeOptions::default());
    table.log_mutation(
        0,
        vec![Command::Update { assignments: vec![("scattered".into(), "777".into())], condition: "rising = 5".into() }],
    );
    let predicate = on("scattered", equals(777u32));
    assert_eq!(granules(&table, &predicate), 100);
    table.rewrite();
    assert_eq!(granules(&table, &predicate), 2);
}

#[test]
fn statistics_of_strings_stay_true_and_close_when_rows_are_deleted() {
    let mut table = Table::new(with_setting(schema("k UInt32, s String", &["k"]), "index_granularity", 100));
    let text = |k: u32| format!("{:03}", k / 100);
    table.insert(&(0..10_000).map(|k| vec![k.into(), text(k).into()]).collect_vec());
    table.log_mutation(0, vec![Command::Delete { condition: "k % 70 = 0".into() }]);
    table.rewrite();
    for k in (0..10_000).step_by(100) {
        let wanted = on("s", equals(text(k)));
        assert!(granules(&table, &wanted) <= 4);
        let found = table.scan(&wanted, false).unwrap().into_iter().filter(|row| row[1] == text(k).into());
        assert_eq!(found.count(), (k..k + 100).filter(|k| k % 70 > 0).count());
    }
}

#[test]
fn no_part_among_many_is_dropped_that_has_a_row_that_passes() {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut definition = schema("a Int8, b Nullable(Int64), s Nullable(String), f Float64, p Int8", &[]);
        let mut some_columns = |count| strings(&NAMES.sample(&mut random, count).copied().collect_vec());
        (definition.partition_key, definition.sorting_key) = (some_columns(2), some_columns(3));
        definition.engine = MergeRule::Replacing { version: None, is_deleted: None };
        let mut table = Table::new(definition);
        for insert in 0..[3, 16, 150][seed as usize % 3] {
            let row = |_| (0..NAMES.len()).map(|column| random_value(column, &mut random)).collect();
            table.insert(&(0..4).map(row).collect_vec());
            if insert == 1 && table.schema.key_columns().all(|column| column.name != "p") {
                let assignments = vec![("p".into(), "2".into())];
                table.log_mutation(0, vec![Command::Update { assignments, condition: "p = 0".into() }]);
            }
        }
        for (merged, all) in [(false, table.rows()), (true, table.final_rows())] {
            (0..15).for_each(|_| assert_none_dropped(&table, &random_predicate(&mut random, 2), merged, &all));
        }
    }
}

#[test]
fn finding_one_partition_takes_little_more_work_among_ten_times_as_many() {
    let tests_made = |partitions: u32| {
        let mut definition = schema("k UInt32, day UInt32", &["k"]);
        definition.partition_key = strings(&["day"]);
        let mut table = Table::new(definition);
        table.insert(&(0..partitions).map(|k| vec![k.into(), (k * 7 % partitions).into()]).collect_vec());
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let same = RisingFunction(Arc::new(move |value| {
            counter.fetch_add(1, Relaxed);
            Some(value.clone())
        }));
        let found = table.scan(&Predicate::Test(Subject::Rising("day".into(), same), equals(70u8)), false).unwrap();
        assert_eq!(found, table.parse("(10, 70)"));
        calls.load(Relaxed)
    };
    let (among_few, among_many) = (tests_made(200), tests_made(2000));
    assert!(among_many < among_few * 2, "{among_few} and {among_many}");
}
