//! Uses the server at the given URL through the `clickhouse` crate. tests/test_clients.py runs it.

use clickhouse::error::Result;
use clickhouse::{Client, Compression, Row};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Row, Serialize, Deserialize)]
struct Sale {
    id: u32,
    name: Option<String>,
    city: String,
    tags: Vec<String>,
    counts: Vec<(String, i64)>,
    flag: bool,
}

const COLUMNS: &str = "id UInt32, name Nullable(String), city LowCardinality(String), tags Array(String), \
    counts Map(String, Int64), flag Bool, twice UInt64 MATERIALIZED id * 2";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).expect("the argument is a server's URL");
    let sale = |id: u32| Sale {
        id,
        name: id.is_multiple_of(2).then(|| format!("één {id}")),
        city: format!("city {}", id % 3),
        tags: vec!["x".into(); id as usize % 3],
        counts: vec![("k".into(), -i64::from(id))],
        flag: id > 5,
    };
    let sales = Vec::from_iter((0..1000).map(sale));
    for (table, compression) in [("from_rust", Compression::None), ("from_rust_lz4", Compression::Lz4)] {
        let client = Client::default().with_url(&url).with_compression(compression);
        client.query(&format!("CREATE TABLE {table} ({COLUMNS}) ENGINE = MergeTree ORDER BY id")).execute().await?;
        let mut insert = client.insert::<Sale>(table).await?;
        for sale in &sales {
            insert.write(sale).await?;
        }
        insert.end().await?;
        assert_eq!(client.query(&format!("SELECT ?fields FROM {table} ORDER BY id")).fetch_all::<Sale>().await?, sales);
        let twice = client.query(&format!("SELECT twice FROM {table} WHERE name = {{name:String}}"));
        assert_eq!(twice.param("name", "één 8").fetch_one::<u64>().await?, 16);

        let missing = client.query("SELECT * FROM missing").execute().await.unwrap_err();
        assert!(missing.to_string().contains("UNKNOWN_TABLE"), "{missing}");
        let late = client.query("SELECT number + throwIf(number = 300000, 'late') FROM numbers(400000)");
        let late = late.fetch_all::<u64>().await.map(|rows| rows.len()).unwrap_err();
        assert!(late.to_string().contains("late"), "{late}");
    }
    Ok(())
}
