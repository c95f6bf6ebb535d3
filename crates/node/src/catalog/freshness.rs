//! A replicated table's definition is in its log, so showing it or building on it takes catching up first.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use itertools::Itertools;
use pando_query::Progress;
use pando_replication::Table;
use tokio::time::{Instant, timeout_at};

use super::Relation;

/// For all the tables of one statement. They are shown even when nobody can say whether they have changed.
const PATIENCE: Duration = Duration::from_secs(3);
/// Each takes a connection to each of its peers.
const TABLES_AT_ONCE: usize = 16;

/// Reads every `ALTER` of these tables that was acknowledged, or else tells the client that it could not.
pub async fn refresh_definitions(relations: &[Arc<Relation>], progress: &Progress) {
    refresh_schemas(relations.iter().filter_map(|relation| relation.table().cloned()).collect(), progress).await;
}

pub async fn refresh_schemas(tables: Vec<Arc<Table>>, progress: &Progress) {
    let deadline = Instant::now() + PATIENCE;
    let name_if_behind = async |table: Arc<Table>| {
        let has_caught_up = Instant::now() < deadline && timeout_at(deadline, table.catch_up()).await == Ok(Ok(()));
        (!has_caught_up).then(|| table.config().name.clone())
    };
    let replicated = tables.into_iter().filter(|table| table.config().replicated);
    let tries = Vec::from_iter(replicated.unique_by(|table| Arc::as_ptr(table).addr()).map(name_if_behind));
    let behind: Vec<_> = stream::iter(tries).buffer_unordered(TABLES_AT_ONCE).collect().await;
    let subject = match &Vec::from_iter(behind.into_iter().flatten())[..] {
        [] => return,
        [name] => format!("table {name}"),
        names => format!("{} tables", names.len()),
    };
    progress.notify(format!("This replica cannot tell whether it has missed an ALTER of {subject}"));
}
