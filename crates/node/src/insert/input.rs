//! `INSERT … SELECT … FROM input(structure)`: the client's rows pass through a query on their way to the table.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{BoxStream, Fuse};
use futures::{StreamExt, TryStreamExt, stream};
use pando_formats::InputBlock;
use pando_query::{BatchStream, QueryContext, RowSource, Source, Table};
use pando_sql::{Query, TableName};
use pando_storage::Predicate;
use pando_types::{Field, Result, arrow_schema, batch_of, fail};
use tokio::sync::Mutex;

use super::columns::Completer;
use super::selected;
use crate::Job;
use crate::catalog::SYSTEM_DATABASE;
use crate::tables::only_structure;

type Blocks = BoxStream<'static, Result<InputBlock>>;

pub(super) struct Passage {
    /// It reads the table [`stand_in`] for `input`.
    pub query: Query,
    /// The table's columns that the query fills.
    targets: Vec<Field>,
}

/// The client's rows. Whoever holds a copy takes the next block.
#[derive(Clone)]
struct Input {
    blocks: Arc<Mutex<Fuse<Blocks>>>,
    completer: Arc<Completer>,
}

/// Those rows as a table, which one scan may take.
struct ReadOnce(parking_lot::Mutex<Option<Input>>);

fn stand_in() -> TableName {
    TableName::new(SYSTEM_DATABASE, "input")
}

impl Passage {
    /// Also gives the columns that the client is to send.
    pub async fn new(job: &Job, query: &Query, targets: Vec<Field>) -> Result<(Self, Vec<Field>)> {
        let mut query = query.clone();
        let calls = query.replace_inputs(&stand_in());
        let [call] = &calls[..] else { fail!(INVALID_USAGE_OF_INPUT, "A statement may name input() only once") };
        Ok((Self { query, targets }, only_structure(&job.node, call, &job.context).await?))
    }

    /// The query's rows. They end only once the input has, even if the query needed less of it, so that an insert that
    /// is cut short stores nothing.
    pub async fn run(self, job: &Job, fields: &[Field], blocks: Blocks) -> Result<Blocks> {
        let completer = Completer::of_fields(&job.node.engine, fields, &job.context.settings)?;
        let input = Input { blocks: Arc::new(Mutex::new(blocks.fuse())), completer: Arc::new(completer) };
        let table = Table::of_fields(fields, Source::Rows(Arc::new(ReadOnce(Some(input.clone()).into()))));
        let context = QueryContext { inserted: Some((stand_in(), table)), ..job.context.clone() };
        let rows = selected(job.node.engine.select(&self.query, context).await?, &self.targets)?;
        Ok(rows.chain(input.into_blocks().try_filter(|_| async { false })).boxed())
    }
}

impl Input {
    fn into_blocks(self) -> Blocks {
        let next = |input: Self| async {
            let block = input.blocks.lock().await.try_next().await?;
            Ok(block.map(|block| (block, input)))
        };
        stream::try_unfold(self, next).boxed()
    }
}

#[async_trait]
impl RowSource for ReadOnce {
    async fn read(&self, columns: &[Field], _: &Predicate, _: &QueryContext) -> Result<BatchStream> {
        let Some(input) = self.0.lock().take() else {
            fail!(INVALID_USAGE_OF_INPUT, "The rows of input() can be read only once")
        };
        let (completer, schema) = (input.completer.clone(), arrow_schema(columns));
        let picked = columns.iter().filter_map(|column| completer.fields.iter().position(|own| own == column));
        let picked = Vec::from_iter(picked);
        let pick = move |block: Result<InputBlock>| {
            let batch = completer.complete(&block?)?;
            batch_of(schema.clone(), picked.iter().map(|&at| batch.column(at).clone()).collect(), batch.num_rows())
        };
        Ok(input.into_blocks().map(pick).boxed())
    }
}
