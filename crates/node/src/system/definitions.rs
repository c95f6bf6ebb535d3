//! Reads the system tables that show definitions, for just the tables that a query's filter allows.

use std::sync::Arc;

use async_trait::async_trait;
use pando_query::{BatchStream, QueryContext, RowSource, Source, Table, required_values};
use pando_storage::Predicate;
use pando_types::{Field, Result, Value, error};
use tokio_util::task::AbortOnDropHandle;

use crate::Session;
use crate::catalog::{Relation, refresh_definitions};
use crate::rows::Rows;

pub type Describe = fn(&Session, &[Arc<Relation>]) -> Result<Rows>;

/// What no `ALTER` changes in `system.tables`. A list of tables therefore asks no other replica.
const FIXED_COLUMNS: [&str; 7] = ["database", "name", "table", "uuid", "engine", "is_temporary", "has_own_data"];

pub fn table(name: &str, session: &Session, describe: Describe) -> Result<Table> {
    let source = Definitions { session: session.clone(), describe, has_a_row_per_table: name == "tables" };
    Ok(Table::of_fields(&describe(session, &[])?.fields, Source::Rows(Arc::new(source))))
}

struct Definitions {
    session: Session,
    describe: Describe,
    has_a_row_per_table: bool,
}

impl Definitions {
    fn relations(&self, wanted: &Predicate) -> Vec<Arc<Relation>> {
        let [databases, tables, names] = ["database", "table", "name"].map(|column| required_values(wanted, column));
        let allows = |values: &Option<Vec<Value>>, text: &str| {
            values.as_ref().is_none_or(|values| values.binary_search(&text.into()).is_ok())
        };
        let mut relations = self.session.visible_tables();
        relations.retain(|relation| {
            allows(&databases, relation.definition.database())
                && allows(&tables, &relation.name.table)
                && (!self.has_a_row_per_table || allows(&names, &relation.name.table))
        });
        relations
    }
}

#[async_trait]
impl RowSource for Definitions {
    async fn read(&self, columns: &[Field], wanted: &Predicate, context: &QueryContext) -> Result<BatchStream> {
        let (node, relations) = (&self.session.node, self.relations(wanted));
        if !(self.has_a_row_per_table && columns.iter().all(|column| FIXED_COLUMNS.contains(&column.name.as_str()))) {
            // A materialized view is shown with the definition of its inner table.
            let holders = Vec::from_iter(relations.iter().flat_map(|relation| node.holder(relation.clone())));
            let progress = context.progress.clone();
            // The connections that this opens are replication's, and must not run on the threads of queries.
            AbortOnDropHandle::new(node.runtime.spawn(async move { refresh_definitions(&holders, &progress).await }))
                .await
                .map_err(|cause| error!(ABORTED, "Catching up has stopped: {cause}"))?;
        }
        vec![(self.describe)(&self.session, &relations)?.batch].read(columns, wanted, context).await
    }
}
