//! Each operator, with room to spare and with so little memory that it must spill.

use datafusion::functions_aggregate::expr_fn::{count, count_distinct, max, min, sum};
use datafusion::functions_window::expr_fn::rank;
use datafusion::logical_expr::ExprFunctionExt;
use datafusion::prelude::{JoinType, col, lit};
use pando_types::ErrorCode;

use crate::engines::{Engines, Order};
use crate::tables::random_table;

/// Rows and keys: no rows, one batch, dense keys, dictionaries, and more groups than a lane's own table holds.
const SHAPES: [(usize, u32); 5] = [(0, 1), (300, 20), (40_000, 7), (100_000, 3000), (300_000, 1_000_000)];
const SPILLING: usize = 4 << 20;
const KEYS: [&[&str]; 6] =
    [&["dense"], &["sparse"], &["text"], &["note"], &["text", "dense"], &["note", "sparse", "value"]];

fn one_table() -> impl Iterator<Item = Engines> {
    SHAPES.into_iter().zip(0..).map(|((rows, keys), seed)| Engines::new(vec![random_table("a", seed, rows, keys)]))
}

fn named(table: &str, columns: &[&str]) -> Vec<String> {
    columns.iter().map(|column| format!("{table}_{column}")).collect()
}

#[tokio::test]
async fn grouping() {
    for engines in one_table() {
        for keys in KEYS.map(|keys| named("a", keys)) {
            let (by, list) = (|| keys.iter().map(col).collect(), keys.join(", "));
            let calls = vec![count(lit(1)), sum(col("a_value")), min(col("a_sparse")), max(col("a_id"))];
            let sql = format!("SELECT {list}, count(), sum(a_value), min(a_sparse), max(a_id) FROM a GROUP BY {list}");
            engines.compare(&sql, &[0, SPILLING], engines.frame(0).aggregate(by(), calls).unwrap(), Order::Any).await;
        }
    }
}

#[tokio::test]
async fn the_first_groups_by_their_key() {
    for engines in one_table() {
        for (index, keys) in KEYS.map(|keys| named("a", keys)).iter().enumerate() {
            let (list, ascending) = (keys.join(", "), index % 2 == 0);
            let order = keys.join(if ascending { ", " } else { " DESC, " }) + if ascending { "" } else { " DESC" };
            let sql = format!("SELECT {list}, sum(a_value) FROM a GROUP BY {list} ORDER BY {order} LIMIT 5");
            let groups = engines.frame(0).aggregate(keys.iter().map(col).collect(), vec![sum(col("a_value"))]).unwrap();
            let sorted = groups.sort(keys.iter().map(|key| col(key).sort(ascending, false)).collect()).unwrap();
            engines.compare(&sql, &[0], sorted.limit(0, Some(5)).unwrap(), Order::Exact).await;
        }
    }
}

#[tokio::test]
async fn counting_distinct_values() {
    for engines in one_table() {
        for counted in named("a", &["dense", "sparse", "text", "note"]) {
            let calls = || vec![count_distinct(col(&counted))];
            let plain = engines.frame(0).aggregate(Vec::new(), calls()).unwrap();
            engines.compare(&format!("SELECT uniqExact({counted}) FROM a"), &[0, SPILLING], plain, Order::Any).await;
            let sql = format!("SELECT a_id % 11 AS k, uniqExact({counted}) FROM a GROUP BY k");
            let plain = engines.frame(0).aggregate(vec![col("a_id") % lit(11)], calls()).unwrap();
            engines.compare(&sql, &[0, SPILLING], plain, Order::Any).await;
        }
    }
}

#[tokio::test]
async fn sorting_with_and_without_a_limit() {
    for engines in one_table() {
        for (index, keys) in KEYS.map(|keys| named("a", &[keys, &["id"]].concat())).iter().enumerate() {
            let (ascending, nulls_first) = (index % 3 == 0, index % 2 == 1);
            let way =
                [["DESC", "ASC"][usize::from(ascending)], ["LAST", "FIRST"][usize::from(nulls_first)]].join(" NULLS ");
            let order = keys.iter().map(|key| format!("{key} {way}")).collect::<Vec<_>>().join(", ");
            let sorted = engines.frame(0).sort(keys.iter().map(|key| col(key).sort(ascending, nulls_first)).collect());
            let (sorted, sql) = (sorted.unwrap(), format!("SELECT * FROM a ORDER BY {order}"));
            engines.compare(&sql, &[0, SPILLING], sorted.clone(), Order::Exact).await;
            for limit in [1, 5000] {
                let plain = sorted.clone().limit(3, Some(limit)).unwrap();
                engines.compare(&format!("{sql} LIMIT 3, {limit}"), &[0], plain, Order::Exact).await;
            }
        }
    }
}

#[tokio::test]
async fn ranking_within_partitions() {
    for engines in one_table() {
        for key in named("a", &["sparse", "text"]) {
            let sql = format!("SELECT a_id, rank() OVER (PARTITION BY {key} ORDER BY a_note) FROM a");
            let call = rank().partition_by(vec![col(&key)]).order_by(vec![col("a_note").sort(true, false)]).build();
            let plain = engines.frame(0).select(vec![col("a_id"), call.unwrap()]).unwrap();
            engines.compare(&sql, &[0, 2 * SPILLING], plain, Order::Any).await;
        }
    }
}

#[tokio::test]
async fn joining() {
    let kinds = [
        ("INNER", JoinType::Inner),
        ("LEFT", JoinType::Left),
        ("RIGHT", JoinType::Right),
        ("FULL", JoinType::Full),
        ("LEFT SEMI", JoinType::LeftSemi),
        ("LEFT ANTI", JoinType::LeftAnti),
    ];
    let shapes = [
        (300, 0, 20),
        (0, 300, 20),
        (200, 300, 20),
        (60_000, 40, 50),
        (500, 120_000, 9000),
        (70_000, 110_000, 150_000),
    ];
    for ((left, right, spread), seed) in shapes.into_iter().zip(0..) {
        let engines =
            Engines::new(vec![random_table("a", seed, left, spread), random_table("b", !seed, right, spread)]);
        // Each shape meets every kind and every key, in other pairs than the last.
        for ((name, kind), keys) in kinds.into_iter().zip(KEYS.into_iter().cycle().skip(seed as usize)) {
            let pairs = || named("a", keys).into_iter().zip(named("b", keys));
            let on = pairs().map(|(a, b)| format!("{a} = {b}")).collect::<Vec<_>>().join(" AND ");
            let shown =
                if name.contains(' ') { &["a_id", "a_note"][..] } else { &["a_id", "a_note", "b_id", "b_text"] };
            let plain = engines.frame(0).join_on(engines.frame(1), kind, pairs().map(|(a, b)| col(a).eq(col(b))));
            let sql = format!("SELECT {} FROM a {name} JOIN b ON {on}", shown.join(", "));
            engines.compare(&sql, &[0, SPILLING], plain.unwrap().select_columns(shown).unwrap(), Order::Any).await;
        }
        for key in ["dense", "sparse", "text"] {
            let (a, b) = (format!("a_{key}"), format!("b_{key}"));
            let plain = engines.frame(0).join_on(engines.frame(1), JoinType::LeftSemi, [col(&a).eq(col(&b))]).unwrap();
            engines
                .compare(&format!("SELECT * FROM a WHERE {a} IN (SELECT {b} FROM b)"), &[0], plain, Order::Any)
                .await;
        }
    }
}

#[tokio::test]
async fn joining_sides_that_outgrow_the_cache() {
    let engines = Engines::new(vec![random_table("a", 1, 300_000, 600_000), random_table("b", 2, 450_000, 600_000)]);
    for (name, kind, key) in
        [("INNER", JoinType::Inner, "dense"), ("FULL", JoinType::Full, "sparse"), ("LEFT", JoinType::Left, "text")]
    {
        let (a, b) = (format!("a_{key}"), format!("b_{key}"));
        let plain = engines.frame(0).join_on(engines.frame(1), kind, [col(&a).eq(col(&b))]).unwrap();
        let sql = format!("SELECT a_id, b_id FROM a {name} JOIN b ON {a} = {b}");
        engines.compare(&sql, &[0], plain.select_columns(&["a_id", "b_id"]).unwrap(), Order::Any).await;
    }
}

#[tokio::test]
async fn what_cannot_spill_fails_at_the_limit_and_gives_its_memory_back() {
    let engines = Engines::new(vec![random_table("a", 0, 300_000, 1_000_000)]);
    let refused = engines.select("SELECT groupArray(a_text) FROM a", SPILLING).await.unwrap_err();
    assert_eq!(refused.code, ErrorCode::MEMORY_LIMIT_EXCEEDED);
    assert_eq!(engines.select("SELECT a_text FROM a ORDER BY a_text", SPILLING).await.unwrap().num_rows(), 300_000);
}

#[tokio::test]
async fn a_panic_fails_only_its_own_query() {
    let engines = Engines::new(vec![random_table("a", 0, 300, 20)]);
    for sql in [
        "SELECT * FROM faulty",
        "SELECT a_text, count() FROM faulty GROUP BY a_text",
        "SELECT * FROM faulty ORDER BY a_id",
        "SELECT count() FROM a JOIN faulty USING a_id",
        "SELECT count() FROM a WHERE a_id IN (SELECT a_id FROM faulty)",
    ] {
        assert_eq!(engines.select(sql, 0).await.unwrap_err().code, ErrorCode::LOGICAL_ERROR, "{sql}");
        assert_eq!(engines.select("SELECT * FROM a", 0).await.unwrap().num_rows(), 300);
    }
}
