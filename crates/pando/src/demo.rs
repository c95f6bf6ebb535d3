//! `pando cluster --demo`: generated page views, loaded through a Distributed table and then queried.

use std::sync::Arc;
use std::time::Instant;

use futures::TryStreamExt;
use pando_formats::{Encoder, Epilogue, Options};
use pando_node::{Node, Request, Response, Session};
use pando_types::Result;

use crate::local_cluster::CLUSTER;

const QUERIES: [(&str, &str); 4] = [
    (
        "Each shard holds its share",
        "SELECT _shard_num AS shard, count() AS views, uniqExact(user_id) AS users FROM demo.views GROUP BY shard ORDER BY shard",
    ),
    (
        "A scan of every row",
        "SELECT browser, count() AS views, round(avg(duration_ms)) AS avg_ms FROM demo.views GROUP BY browser ORDER BY views DESC",
    ),
    (
        "A look-up by the primary key",
        "SELECT page, count() AS views FROM demo.views WHERE site_id = 42 GROUP BY page ORDER BY views DESC, page LIMIT 3",
    ),
    (
        "A subquery across shards, with no GLOBAL",
        "SELECT uniqExact(user_id) AS users FROM demo.views WHERE site_id = 1 AND user_id IN (SELECT user_id FROM demo.views WHERE site_id = 2)",
    ),
];

pub async fn run(node: &Arc<Node>, rows: u64) -> Result<()> {
    let session = node.login("default", "", None)?;
    let definitions = [
        format!("CREATE DATABASE IF NOT EXISTS demo ON CLUSTER {CLUSTER}"),
        format!(
            "CREATE TABLE IF NOT EXISTS demo.views_local ON CLUSTER {CLUSTER}
                (site_id UInt32, at DateTime('UTC'), user_id UInt64, browser LowCardinality(String), page String, duration_ms UInt32)
             ENGINE = ReplicatedMergeTree('/clickhouse/tables/{{shard}}/demo/views', '{{replica}}')
             PARTITION BY toYYYYMM(at) ORDER BY (site_id, at)"
        ),
        format!(
            "CREATE TABLE IF NOT EXISTS demo.views ON CLUSTER {CLUSTER} AS demo.views_local
             ENGINE = Distributed({CLUSTER}, demo, views_local, rand())"
        ),
    ];
    for definition in definitions {
        execute(&session, &definition, "Null").await?;
    }
    if execute(&session, "SELECT count() FROM demo.views", "TabSeparated").await? == "0\n" {
        println!("Loading {rows} rows into demo.views ...");
        let began = Instant::now();
        execute(&session, &format!("INSERT INTO demo.views {}", generated(rows)), "Null").await?;
        println!("Stored on both replicas of each shard in {:.1} s\n", began.elapsed().as_secs_f64());
    }
    for (title, query) in QUERIES {
        let began = Instant::now();
        let table = execute(&session, query, "PrettyCompact").await?;
        println!("-- {title}\n{query}\n{table}{:.1} ms\n", began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}

/// Two months of views. Taking the lesser of two draws favours the low numbers, as real traffic favours a few sites.
fn generated(rows: u64) -> String {
    let skewed = |salt: u8, size: u32| {
        format!("least(cityHash64(number, {salt}) % {size}, cityHash64({salt}, number) % {size})")
    };
    format!(
        "SELECT {}, 1735689600 + intDiv(number * 59 * 86400, {}), {},
            ['Chrome', 'Safari', 'Firefox', 'Edge'][1 + {}], concat('/articles/', toString({})), 20 + {}
         FROM numbers({rows})",
        skewed(1, 200),
        rows.max(1),
        skewed(2, 500_000),
        skewed(3, 4),
        skewed(4, 1000),
        skewed(5, 3000),
    )
}

async fn execute(session: &Session, sql: &str, format: &str) -> Result<String> {
    let (job, mut out) = (session.prepare(sql.as_bytes(), Request::default())?, Vec::new());
    match job.run().await? {
        Response::Rows(mut result) => {
            let options = Options::new(&job.context.settings, job.context.zone)?;
            let mut encoder = Encoder::new(format.parse()?, &result.fields, &options)?;
            while let Some(batch) = result.batches.try_next().await? {
                encoder.write(&batch, &mut out)?;
            }
            encoder.finish(Epilogue::default(), &mut out)?;
        }
        Response::Inserted(receipt) => receipt.answered(),
        Response::Done | Response::Insert(_) => {}
    }
    Ok(String::from_utf8_lossy(&out).into_owned())
}
