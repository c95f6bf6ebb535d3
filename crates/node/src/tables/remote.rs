//! Reads a table of other servers over the native protocol, which ClickHouse speaks too.

use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pando_cluster::{Cluster, LoadBalancing, Replica, Shard};
use pando_formats::protocol::{Client, Login};
use pando_query::{BatchStream, QueryContext, RowSource, Source, Table};
use pando_sql::{Name, Quoted, TableSource};
use pando_storage::{Predicate, Subject, Test};
use pando_types::{DataType, ErrorKind, Field, Result, Settings, Value, arrow_schema, batch_of, error, fail};

use crate::Node;
use crate::settings::value_of;

/// Shards that are read at once.
const SHARDS_AT_ONCE: usize = 16;

/// A longer list of wanted values is sent as the range that it spans.
const MAX_LISTED_VALUES: usize = 100;

#[derive(Clone)]
pub struct Remote {
    pub node: Arc<Node>,
    pub cluster: Arc<Cluster>,
    pub source: TableSource,
}

/// A remote table whose columns are known.
struct Described {
    remote: Remote,
    fields: Vec<Field>,
}

impl Remote {
    /// Learns the columns from the first shard that answers.
    pub async fn into_table(self, context: &QueryContext) -> Result<Table> {
        let sql = format!("SELECT * FROM {} LIMIT 0", self.source);
        let mut outcome = Err(error!(BAD_ARGUMENTS, "No address is given"));
        for shard in &self.cluster.shards {
            outcome = self.ask(shard, &sql, &context.settings).await;
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                break;
            }
        }
        let (fields, _) = outcome?;
        Ok(Table::of_fields(&fields.clone(), Source::Rows(Arc::new(Described { remote: self, fields }))))
    }

    async fn ask(&self, shard: &Shard, sql: &str, settings: &Settings) -> Result<(Vec<Field>, BatchStream)> {
        let connections = &self.node.connections;
        let rule = value_of(settings, "load_balancing").map_or(Ok(LoadBalancing::Random), str::parse)?;
        let mut failures = Vec::new();
        for replica in connections.in_order_of_preference(shard, rule, false) {
            match self.ask_replica(replica, sql).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    connections.record_error(replica);
                    failures.push(error.message);
                }
                answer => return answer.map_err(|error| error.context(format!("Received from {replica}"))),
            }
        }
        fail!(ALL_CONNECTION_TRIES_FAILED, "No replica answered: {}", failures.join("; "))
    }

    async fn ask_replica(&self, replica: &Replica, sql: &str) -> Result<(Vec<Field>, BatchStream)> {
        let login = Login {
            user: replica.user.clone(),
            password: replica.password.reveal().to_owned(),
            database: replica.default_database.clone().unwrap_or_default(),
        };
        let transport = self.node.connections.connect(replica).await?;
        Client::connect(transport, login, replica.compression).await?.query(sql, &Settings::default()).await
    }

    async fn read_shard(
        self,
        index: usize,
        sql: String,
        columns: Vec<Field>,
        context: QueryContext,
    ) -> Result<BatchStream> {
        let may_skip = value_of(&context.settings, "skip_unavailable_shards") == Some("1");
        let (fields, batches) = match self.ask(&self.cluster.shards[index], &sql, &context.settings).await {
            Err(error) if may_skip && error.kind() == ErrorKind::Unavailable => {
                context.progress.notify(format!(
                    "Shard {} of {} was skipped: {}",
                    index + 1,
                    self.cluster.name,
                    error.message
                ));
                return Ok(stream::empty().boxed());
            }
            answer => answer?,
        };
        if fields.len() < columns.len() {
            fail!(NUMBER_OF_COLUMNS_DOESNT_MATCH, "Shard {} of {} sent too few columns", index + 1, self.cluster.name);
        }
        let schema = arrow_schema(&columns);
        let conform = move |batch: arrow::array::RecordBatch| {
            let arrays = columns.iter().zip(&fields).zip(batch.columns());
            let arrays = arrays.map(|((wanted, sent), array)| self.node.engine.cast(array, &sent.ty, &wanted.ty));
            batch_of(schema.clone(), arrays.try_collect()?, batch.num_rows())
        };
        Ok(batches.map(move |batch| batch.and_then(&conform)).boxed())
    }
}

#[async_trait]
impl RowSource for Described {
    async fn read(&self, columns: &[Field], wanted: &Predicate, context: &QueryContext) -> Result<BatchStream> {
        let Self { remote, fields } = self;
        let list = if columns.is_empty() { "1".to_owned() } else { columns.iter().map(|it| Name(&it.name)).join(", ") };
        let filter = condition(wanted, fields).map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        let sql = format!("SELECT {list} FROM {}{filter}", remote.source);
        let read = |index| remote.clone().read_shard(index, sql.clone(), columns.to_vec(), context.clone());
        let shards = (0..remote.cluster.shards.len()).map(|index| stream::once(read(index)).try_flatten().boxed());
        Ok(stream::iter(shards.collect_vec()).flatten_unordered(SHARDS_AT_ONCE).boxed())
    }
}

/// SQL that holds for every wanted row, so that the server can use its indexes. `None` rules nothing out.
fn condition(wanted: &Predicate, fields: &[Field]) -> Option<String> {
    let joined = |parts: Vec<String>, operator| (!parts.is_empty()).then(|| format!("({})", parts.join(operator)));
    let (name, test) = match wanted {
        Predicate::And(all) => return joined(all.iter().filter_map(|each| condition(each, fields)).collect(), " AND "),
        Predicate::Or(any) => {
            return joined(any.iter().map(|each| condition(each, fields)).collect::<Option<_>>()?, " OR ");
        }
        Predicate::Test(Subject::Column(name), test) => (name, test),
        Predicate::Test(..) => return None,
    };
    // As numbers, dates and times mean the same in any time zone.
    let subject = match fields.iter().find(|field| field.name == *name)?.ty.base() {
        DataType::Date => format!("toUInt16({})", Name(name)),
        DataType::DateTime(_) => format!("toUInt32({})", Name(name)),
        ty if ty.is_integer() || *ty == DataType::String => Name(name).to_string(),
        _ => return None,
    };
    let compare = |operator: &str, value: &Value| match value {
        Value::Bytes(bytes) => Some(format!("{subject} {operator} {}", Quoted(bytes))),
        Value::UInt(_) | Value::Int(_) => Some(format!("{subject} {operator} {}", value.as_i128()?)),
        _ => None,
    };
    let side = |operator, bound: Bound<&Value>| match bound {
        Bound::Included(value) | Bound::Excluded(value) => compare(operator, value),
        Bound::Unbounded => None,
    };
    let (low, high) = match test {
        Test::Range(low, high) => (low.as_ref(), high.as_ref()),
        Test::In(values) if values.len() <= MAX_LISTED_VALUES => {
            return joined(values.iter().map(|value| compare("=", value)).collect::<Option<_>>()?, " OR ");
        }
        Test::In(values) => (Bound::Included(values.first()?), Bound::Included(values.last()?)),
        _ => return None,
    };
    joined(side(">=", low).into_iter().chain(side("<=", high)).collect(), " AND ")
}
