//! Reads and writes a table of other servers over the native protocol, which ClickHouse speaks too.

use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pando_cluster::{Cluster, Replica, Shard};
use pando_formats::protocol::{Client, Login};
use pando_query::{BatchStream, QueryContext, RowSource, SHARD_NUMBER, Source, Table};
use pando_sql::{Name, Quoted, TableSource};
use pando_storage::{Column, ColumnDefault, ColumnId, DefaultKind, Predicate, Subject, Test};
use pando_types::{DataType, Error, ErrorKind, Field, Result, Settings, Value, arrow_schema, batch_of, error, fail};

use crate::Node;
use crate::settings::{is_on, load_balancing};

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
    /// The table's columns, as the first shard that answers describes them.
    pub async fn columns(&self, context: &QueryContext) -> Result<Vec<Column>> {
        let sql = format!("DESCRIBE TABLE {}", self.source);
        let mut outcome = Err(error!(BAD_ARGUMENTS, "No address is given"));
        for shard in &self.cluster.shards {
            outcome = self.ask(shard, &sql, &context.settings).await;
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                break;
            }
        }
        let rows = crate::rows::text_rows(outcome?.1).await?;
        let column = |([name, ty, kind, expression], id): ([String; 4], u32)| {
            let kind = match kind.as_str() {
                "DEFAULT" => Some(DefaultKind::Default),
                "MATERIALIZED" => Some(DefaultKind::Materialized),
                "ALIAS" => Some(DefaultKind::Alias),
                "EPHEMERAL" => Some(DefaultKind::Ephemeral),
                _ => None,
            };
            let ty =
                ty.parse().map_err(|error: Error| error.context(format_args!("Column {name} of {}", self.source)))?;
            let default = kind.map(|kind| ColumnDefault { kind, expression });
            Ok(Column { default, ..Column::new(ColumnId(id), &name, ty) })
        };
        rows.into_iter().zip(0..).map(column).collect()
    }

    pub async fn into_table(self, context: &QueryContext) -> Result<Table> {
        let mut columns = self.columns(context).await?;
        // The other server computes its aliases, perhaps with functions that only it has.
        columns.retain(|column| !column.is_ephemeral());
        for default in columns.iter_mut().filter(|column| !column.is_stored()).flat_map(|column| &mut column.default) {
            default.kind = DefaultKind::Materialized;
        }
        let described = Described { remote: self, fields: columns.iter().map(Column::field).collect() };
        Ok(Table { name: None, columns, source: Source::Rows(Arc::new(described)) })
    }

    async fn ask(&self, shard: &Shard, sql: &str, settings: &Settings) -> Result<(Vec<Field>, BatchStream)> {
        let connections = &self.node.connections;
        let rule = load_balancing(settings)?;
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
        self.connect(replica).await?.query(sql, &Settings::default()).await
    }

    /// A connection that waits for rows of these columns. Of the settings, those about inserts go with it.
    pub async fn begin_insert(&self, replica: &Replica, fields: &[Field], context: &QueryContext) -> Result<Client> {
        let names = fields.iter().map(|field| Name(&field.name)).join(", ");
        let mut settings = Settings::default();
        for (name, value) in context.settings.changed().filter(|(name, _)| name.starts_with("insert_")) {
            settings.set(name, value);
        }
        let begin = async {
            let mut client = self.connect(replica).await?;
            client.begin_insert(&format!("INSERT INTO {} ({names}) VALUES", self.source), &settings).await?;
            Ok::<_, Error>(client)
        };
        begin.await.map_err(|error| error.context(replica))
    }

    async fn connect(&self, replica: &Replica) -> Result<Client> {
        let login = Login {
            user: replica.user.clone(),
            password: replica.password.reveal().to_owned(),
            database: replica.default_database.clone().unwrap_or_default(),
        };
        let transport = self.node.connections.connect(replica).await?;
        Client::connect(transport, login, replica.compression).await
    }

    async fn read_shard(
        self,
        index: usize,
        sql: String,
        columns: Vec<Field>,
        context: QueryContext,
    ) -> Result<BatchStream> {
        let may_skip = is_on(&context.settings, "skip_unavailable_shards");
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
        let filter = condition(wanted, fields).map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        let read = |index: usize| {
            let name = |column: &Field| match fields.contains(column) {
                true => Name(&column.name).to_string(),
                false => format!("toUInt32({}) AS {SHARD_NUMBER}", index + 1),
            };
            let list = if columns.is_empty() { "1".to_owned() } else { columns.iter().map(name).join(", ") };
            let sql = format!("SELECT {list} FROM {}{filter}", remote.source);
            remote.clone().read_shard(index, sql, columns.to_vec(), context.clone())
        };
        let shards = (0..remote.cluster.shards.len()).map(|index| stream::once(read(index)).try_flatten().boxed());
        Ok(stream::iter(shards.collect_vec()).flatten_unordered(SHARDS_AT_ONCE).boxed())
    }

    fn has_shards(&self) -> bool {
        true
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
