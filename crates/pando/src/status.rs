//! `pando status`: the console's cluster page, as text.

use futures::TryStreamExt;
use itertools::Itertools;
use pando_formats::{Encoder, Epilogue, Options};
use pando_sql::Quoted;
use pando_types::{Result, Settings, TimeZone, Value, arrow_schema, batch_of, fail};

use crate::connection::Connection;
use crate::terminal::harmless;

/// The last two columns are printed below the table.
const QUERY: &str = "
    SELECT cluster, shard_num AS shard, address, name,
        multiIf(is_healthy, 'ok', answers, 'UNHEALTHY', 'DOWN') AS state,
        concat(toString(led_tables), ' of ', toString(replicated_tables)) AS leads, rows,
        formatReadableSize(bytes) AS size, lag, queue_size AS queue, merges, mutations, spooled_inserts AS spooled,
        pending_ddl AS ddl,
        arrayMap(line -> concat(address, ': ', line), work) AS doing,
        arrayMap(problem -> concat(address, ': ', problem.1, '\n    What to do: ', problem.2), problems) AS trouble
    FROM system.cluster_health";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    #[command(flatten)]
    connection: Connection,
    /// Shows only this cluster.
    #[arg(long)]
    cluster: Option<String>,
    /// Prints this help.
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
}

pub async fn run(Arguments { connection, cluster, .. }: Arguments) -> Result<()> {
    let filter =
        cluster.as_ref().map(|name| format!("WHERE cluster = {}", Quoted(name.as_bytes()))).unwrap_or_default();
    let sql = format!("{QUERY} {filter} ORDER BY cluster, shard_num, replica_num");
    let (mut fields, batches) = connection.open().await?.query(&sql, &Settings::default()).await?;
    let nodes = arrow::compute::concat_batches(&arrow_schema(&fields), &batches.try_collect::<Vec<_>>().await?)?;
    if nodes.num_rows() == 0 {
        fail!(CLUSTER_DOESNT_EXIST, "The server knows no cluster called '{}'", cluster.unwrap_or_default());
    }
    fields.truncate(fields.len() - 2);
    let (shown, lists) = nodes.columns().split_at(fields.len());
    let (options, mut table) = (Options::new(&Settings::default(), TimeZone::UTC)?, Vec::new());
    let mut encoder = Encoder::new("PrettyCompactNoEscapes".parse()?, &fields, &options)?;
    encoder.write(&batch_of(arrow_schema(&fields), shown.to_vec(), nodes.num_rows())?, &mut table)?;
    encoder.finish(Epilogue::default(), &mut table)?;
    print!("{}", printable(&table));

    let [work, problems] = [&lists[0], &lists[1]].map(|list| lines_of(&Value::all_of(list)));
    for (title, lines) in [("Work", &work), ("Problems", &problems)] {
        if !lines.is_empty() {
            println!("\n{title}\n{}", lines.iter().map(|line| format!("  {line}")).join("\n"));
        }
    }
    if !problems.is_empty() {
        fail!(ABORTED, "Something is unhealthy");
    }
    println!("\nEverything is healthy.");
    Ok(())
}

/// A node that is in several clusters says the same in each.
fn lines_of(lists: &[Value]) -> Vec<String> {
    lists.iter().filter_map(Value::as_slice).flatten().filter_map(Value::as_bytes).map(printable).unique().collect()
}

fn printable(text: &[u8]) -> String {
    harmless(&String::from_utf8_lossy(text))
}
