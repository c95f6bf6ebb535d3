//! What the binder does that no comparison of results can show.

use pando_query::QueryContext;
use pando_sql::parse_expression;
use pando_types::ErrorCode;

use crate::engines::Engines;
use crate::tables::random_table;

fn engines() -> Engines {
    Engines::new(vec![random_table("a", 1, 10, 3)])
}

#[tokio::test]
async fn a_frozen_subquery_keeps_its_times_in_any_zone() {
    let engines = engines();
    let context = || QueryContext { zone: "Asia/Tokyo".parse().unwrap(), ..engines.context(0) };
    for value in ["time", "[time]", "(1, time)", "map(1, time)", "map(time, [time])"] {
        let subquery = parse_expression(format!("(WITH toDateTime(1700000000) AS time SELECT {value})")).unwrap();
        let frozen = engines.ours.freeze(&subquery, context()).await.unwrap();
        let (_, expected) = engines.ours.constant(&subquery, context()).await.unwrap();
        assert_eq!(engines.ours.constant(&frozen, context()).await.unwrap().1, expected, "{frozen}");
    }
}

#[tokio::test]
async fn the_columns_of_an_asterisk_count_as_keys_of_a_cube() {
    let columns = Vec::from_iter((1..=13).map(|place| format!("a_id + {place} AS c{place}"))).join(", ");
    let error = engines().select(&format!("SELECT count() FROM (SELECT {columns} FROM a) GROUP BY CUBE(*)"), 0).await;
    assert_eq!(error.unwrap_err().code, ErrorCode::LIMIT_EXCEEDED);
}
