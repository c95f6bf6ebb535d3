//! Statements about whole partitions and parts.

use std::sync::Arc;

use pando_replication::{Selection, Table};
use pando_sql::{AlterCommand, Expr, Optimize, Partition, TableName, TableSource};
use pando_types::{Result, fail};

use super::create::select_all;
use crate::Job;
use crate::catalog::{Backing, Relation};
use crate::rows::{Rows, rows};
use crate::settings::{CHECK_SINGLE_VALUE, MAX_PARTITION_SIZE_TO_DROP, MAX_TABLE_SIZE_TO_DROP, OPTIMIZE_THROW_IF_NOOP};
use crate::system::bytes_on_disk;

impl Job {
    async fn selection(&self, table: &Table, partition: Option<&Partition>) -> Result<Selection> {
        Ok(match partition {
            None | Some(Partition::All) => Selection::All,
            Some(Partition::Id(id)) => Selection::Partition(id.clone()),
            Some(Partition::Part(name)) => Selection::Part(name.clone()),
            Some(Partition::Value(value)) => Selection::Partition(self.id_of_partition(table, value).await?),
        })
    }

    /// `None` stands for every partition.
    pub(super) async fn partition_id(&self, table: &Table, partition: Option<&Partition>) -> Result<Option<String>> {
        match self.selection(table, partition).await? {
            Selection::All => Ok(None),
            Selection::Partition(id) => Ok(Some(id)),
            Selection::Part(_) => fail!(BAD_ARGUMENTS, "This statement takes a PARTITION, not a PART"),
        }
    }

    async fn id_of_partition(&self, table: &Table, value: &Expr) -> Result<String> {
        let schema = self.node.compile(&table.schema())?;
        let (types, members) = (schema.partition_types(), value.tuple_members());
        if types.len() != members.len() {
            fail!(
                INVALID_PARTITION_VALUE,
                "The partition key has {} members, and {value} has {}",
                types.len(),
                members.len()
            );
        }
        let mut key = Vec::new();
        for (member, ty) in members.iter().zip(&types) {
            let constant =
                async |expr: Expr| self.node.engine.constant(&expr, self.context.clone()).await.map(|(_, it)| it);
            let (given, cast) = (constant(member.clone()).await?, constant(member.clone().cast(ty)).await?);
            // A cast wraps around, which would name another partition.
            if ty.base().is_integer() && given.as_bytes().is_none() && given != cast {
                fail!(INVALID_PARTITION_VALUE, "{member} is not a value of the partition key's type, {ty}");
            }
            key.push(cast);
        }
        Ok(schema.partition_id(&key))
    }

    fn other_table(&self, name: &TableName) -> Result<Arc<Table>> {
        self.data_of(name)?.parts("partitions").cloned()
    }

    pub(super) async fn move_parts(&self, relation: &Relation, commands: &[AlterCommand]) -> Result<()> {
        use AlterCommand as C;
        let table = relation.parts("partitions")?;
        for (index, command) in commands.iter().enumerate() {
            // Each command is an entry of its own in the log.
            let ddl = self.ddl_id().map(|id| format!("{id}/{index}"));
            let (ddl, select) = (ddl.as_deref(), |partition| self.selection(table, Some(partition)));
            match command {
                C::DropPartition(partition) => {
                    let (selection, limit) = (select(partition).await?, self.node.config().max_partition_size_to_drop);
                    self.check_size(
                        &relation.name,
                        bytes_on_disk(relation, Some(&selection)),
                        MAX_PARTITION_SIZE_TO_DROP,
                        limit,
                    )?;
                    table.drop_parts(ddl, &selection).await
                }
                C::DetachPartition(partition) => table.detach(ddl, &select(partition).await?).await,
                C::DropDetachedPartition(partition) => table.drop_detached(ddl, &select(partition).await?).await,
                C::AttachPartition { partition, from: None } => table.attach(ddl, &select(partition).await?).await,
                C::AttachPartition { partition, from: Some(from) } | C::ReplacePartition { partition, from } => {
                    let replace = matches!(command, C::ReplacePartition { .. });
                    table.copy_from(ddl, &self.other_table(from)?, &select(partition).await?, replace).await
                }
                C::MovePartition { partition, to } => {
                    table.move_to(ddl, &self.other_table(to)?, &select(partition).await?).await
                }
                other => fail!(LOGICAL_ERROR, "{other} is not about parts"),
            }?;
        }
        Ok(())
    }

    pub(super) async fn truncate(&self, name: &TableName, if_exists: bool) -> Result<()> {
        if if_exists && !self.table_exists(name)? {
            return Ok(());
        }
        let relation = self.data_of(name)?;
        match &relation.backing {
            Backing::Memory(table) => table.clear(),
            Backing::Null => {}
            _ => {
                let limit = self.node.config().max_table_size_to_drop;
                self.check_size(&relation.name, bytes_on_disk(&relation, None), MAX_TABLE_SIZE_TO_DROP, limit)?;
                relation.parts("TRUNCATE")?.drop_parts(self.ddl_id(), &Selection::All).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn optimize(&self, optimize: &Optimize) -> Result<()> {
        let relation = self.data_of(&optimize.name)?;
        let table = relation.parts("OPTIMIZE")?;
        let request = pando_replication::Optimize {
            partition: self.partition_id(table, optimize.partition.as_ref()).await?,
            is_final: optimize.is_final,
            cleanup: optimize.cleanup,
            deduplicate: match &optimize.deduplicate {
                Some(columns) if !columns.is_empty() => Some(self.deduplication_columns(&relation, columns).await?),
                all => all.as_ref().map(|_| Vec::new()),
            },
        };
        if !table.optimize(&request).await? && self.context.settings.get(OPTIMIZE_THROW_IF_NOOP) {
            fail!(CANNOT_ASSIGN_OPTIMIZE, "Cannot OPTIMIZE table {}: there is nothing to merge", relation.name);
        }
        Ok(())
    }

    /// Expands the list after `DEDUPLICATE BY`, which must cover the keys: only rows with equal keys meet in a merge.
    async fn deduplication_columns(&self, relation: &Relation, list: &[Expr]) -> Result<Vec<String>> {
        let mut query = select_all(TableSource::Table(relation.name.clone()));
        if let pando_sql::Query::Select(select) = &mut query {
            select.projection = list.to_vec();
        }
        let names: Vec<_> = self.fields_of(&query).await?.into_iter().map(|field| field.name).collect();
        let schema = self.node.compile(&relation.schema())?;
        if let Some(name) = names.iter().find(|name| !schema.column(name).is_some_and(|column| column.is_stored())) {
            fail!(THERE_IS_NO_COLUMN, "DEDUPLICATE BY takes stored columns, and {name} is not one");
        }
        if let Some(column) = schema.key_columns().find(|column| !names.contains(&column.name)) {
            fail!(THERE_IS_NO_COLUMN, "DEDUPLICATE BY must include the key column {}", column.name);
        }
        Ok(names)
    }

    pub(super) async fn check_table(&self, name: &TableName, partition: Option<&Partition>) -> Result<Rows> {
        let relation = self.data_of(name)?;
        let table = relation.parts("CHECK TABLE")?;
        let parts = table.check(&self.selection(table, partition).await?).await?;
        if self.context.settings.get(CHECK_SINGLE_VALUE) {
            return super::show::answer(parts.iter().all(|(_, outcome)| outcome.is_ok()));
        }
        rows!(parts, |(name, outcome)| {
            "part_path": "String" = name,
            "is_passed": "UInt8" = outcome.is_ok(),
            "message": "String" = outcome.as_ref().err().map_or("", |error| &error.message),
        })
    }
}
