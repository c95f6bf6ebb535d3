//! `system.zookeeper`: the children of the paths that a query's filter names.

use std::sync::Arc;

use async_trait::async_trait;
use pando_coordination::{Coordinator, Node as Znode, join};
use pando_query::{BatchStream, QueryContext, RowSource, Source, Table, required_values};
use pando_replication::ExchangeKey;
use pando_storage::Predicate;
use pando_types::{Field, Result, Value, error};

use crate::Session;
use crate::rows::{Rows, rows};
use crate::secrets::{HIDDEN, may_hold_password};

pub fn table(session: &Session) -> Result<Table> {
    session.check_unconfined("read system.zookeeper")?;
    let tree = Tree(session.node.shared("system.zookeeper")?.coordinator.clone());
    Ok(Table::of_fields(&children(Vec::new())?.fields, Source::Rows(Arc::new(tree))))
}

struct Tree(Arc<dyn Coordinator>);

#[async_trait]
impl RowSource for Tree {
    async fn read(&self, columns: &[Field], wanted: &Predicate, context: &QueryContext) -> Result<BatchStream> {
        let paths = required_values(wanted, "path").ok_or_else(|| {
            error!(BAD_ARGUMENTS, "A query of system.zookeeper needs path = '…' or path IN (…) in WHERE")
        })?;
        let mut found = Vec::new();
        for path in paths.iter().filter_map(Value::as_str) {
            let parent = format!("/{}", path.trim_matches('/'));
            for (name, mut node) in self.0.child_nodes(&parent).await? {
                if join(&parent, &name).ends_with(ExchangeKey::PATH) || may_hold_password(&node.text()) {
                    node.data = HIDDEN.into();
                }
                found.push((path, name, node));
            }
        }
        vec![children(found)?.batch].read(columns, wanted, context).await
    }
}

fn children(nodes: Vec<(&str, String, Znode)>) -> Result<Rows> {
    rows!(nodes, |(path, name, Znode { data, stat })| {
        "name": "String" = name,
        "value": "String" = Value::from(&data[..]),
        "czxid": "Int64" = stat.created_by as i64,
        "mzxid": "Int64" = stat.modified_by as i64,
        "ctime": "DateTime" = stat.created_at / 1000,
        "mtime": "DateTime" = stat.modified_at / 1000,
        "version": "Int32" = stat.version,
        "ephemeralOwner": "Int64" = stat.owner.unwrap_or_default() as i64,
        "dataLength": "Int32" = data.len(),
        "numChildren": "Int32" = stat.children,
        "path": "String" = path,
    })
}
