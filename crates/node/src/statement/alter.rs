//! `ALTER TABLE`, apart from the commands that move whole parts.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use pando_replication::{Alteration, Step, Table};
use pando_sql::{AlterCommand, TableName};
use pando_storage::{Mutation, TableSchema};
use pando_types::{Result, fail};

use super::create::column_defs;
use crate::Job;
use crate::catalog::{Backing, Kind, Relation};
use crate::clock::unix_now;
use crate::schema::{Altered, Alterer, columns_in_query, define_columns};
use crate::settings::{MATERIALIZE_TTL_AFTER_MODIFY, MUTATIONS_SYNC};

/// Whether a command is about a materialized view itself, and not about the table that holds its rows.
fn is_about_view(command: &AlterCommand) -> bool {
    matches!(command, AlterCommand::ModifyQuery(_) | AlterCommand::ModifyComment(_))
}

/// Whether a table without parts can take a command.
fn needs_no_parts(command: &AlterCommand, has_rows: bool) -> bool {
    use AlterCommand as C;
    match command {
        C::AddColumn { column, .. } | C::ModifyColumn { column, .. } => column.ttl.is_none(),
        C::DropColumn { .. } | C::RenameColumn { .. } | C::RemoveColumnProperty { .. } | C::ModifyComment(_) => true,
        C::AddConstraint { .. } | C::DropConstraint { .. } => true,
        C::Delete { .. } | C::Update { .. } | C::ClearColumn { .. } | C::MaterializeColumn { .. } => {
            has_rows && command.limited_to().is_none()
        }
        _ => false,
    }
}

impl Job {
    /// The table that the commands change.
    pub(super) fn altered_relation(&self, name: &TableName, commands: &[AlterCommand]) -> Result<Arc<Relation>> {
        if commands.iter().all(is_about_view) { self.relation(name) } else { self.data_of(name) }
    }

    pub(super) async fn alter(&self, name: &TableName, commands: &[AlterCommand]) -> Result<()> {
        let relation = self.altered_relation(name, commands)?;
        if commands.iter().all(AlterCommand::is_about_parts) {
            return self.move_parts(&relation, commands).await;
        }
        let mut frozen = commands.to_vec();
        for expr in frozen.iter_mut().flat_map(AlterCommand::mutation_exprs).collect_vec() {
            *expr = self.node.engine.freeze(expr, self.context.clone()).await?;
        }
        match relation.table() {
            Some(table) => self.alter_log(&relation, table, &frozen).await,
            None => self.uninterrupted(|job| async move { job.alter_definition(&relation.name, &frozen).await }).await,
        }
    }

    fn plan(&self, relation: &Relation, schema: &TableSchema, commands: &[AlterCommand]) -> Result<Altered> {
        let mut used_by_views = BTreeSet::new();
        for view in self.node.catalog.views_of(&relation.name) {
            if let Backing::MaterializedView(view) = &view.backing {
                used_by_views.extend(columns_in_query(&view.query)?);
            }
        }
        let materialize_ttl = self.context.settings.get(MATERIALIZE_TTL_AFTER_MODIFY);
        let expressions = self.node.engine.expressions();
        Alterer { expressions: &*expressions, materialize_ttl, used_by_views: &used_by_views }.alter(schema, commands)
    }

    /// Alters a table whose schema is in its log.
    async fn alter_log(&self, relation: &Relation, table: &Arc<Table>, commands: &[AlterCommand]) -> Result<()> {
        let mut partitions = Vec::new();
        for command in commands {
            partitions.push(self.partition_id(table, command.limited_to()).await?);
        }
        let (time, text) = (unix_now(), self.commands_as_written());
        let plan = |before: &TableSchema| {
            let Altered { schema, rewrite, origins } = self.plan(relation, before, commands)?;
            let step = |partition, commands| Step {
                partition,
                mutation: Arc::new(Mutation::new(schema.clone(), time, commands)),
            };
            let steps = match rewrite {
                None => Vec::new(),
                Some(commands) if commands.is_empty() => vec![step(None, commands)],
                Some(commands) => {
                    commands.into_iter().zip(origins).map(|(it, at)| step(partitions[at].clone(), vec![it])).collect()
                }
            };
            Ok(Alteration { schema: (schema != *before).then_some(schema), steps, commands: text.clone() })
        };
        match (table.alter(self.ddl_id(), plan).await?, self.context.settings.get(MUTATIONS_SYNC)) {
            (Some(mutation), level @ 1..) => table.finish_mutation(mutation, level > 1).await,
            _ => Ok(()),
        }
    }

    /// For people to read: with subqueries in place of their values, and without passwords.
    fn commands_as_written(&self) -> String {
        let statement = crate::secrets::hide_passwords(&self.statement);
        match &statement.as_ref().unwrap_or(&self.statement).kind {
            pando_sql::StatementKind::Alter { commands, .. } => commands.iter().join(", "),
            _ => String::new(),
        }
    }

    /// Alters a table whose schema is in the catalog.
    async fn alter_definition(&self, name: &TableName, commands: &[AlterCommand]) -> Result<()> {
        let mut edit = self.node.catalog.edit().await;
        let relation = self.relation(name)?;
        let altered = match &relation.backing {
            Backing::View(_) | Backing::MaterializedView(_) => self.alter_view(relation.clone(), commands).await?,
            Backing::Parts(_) => fail!(ABORTED, "Table {name} was replaced meanwhile"),
            Backing::Broken(error) => return Err(error.clone()),
            backing => {
                let has_rows = matches!(backing, Backing::Memory(_));
                if let Some(command) = commands.iter().find(|command| !needs_no_parts(command, has_rows)) {
                    return Err(relation.cannot(&command.to_string()));
                }
                let before = relation.schema();
                let Altered { schema, rewrite, .. } = self.plan(&relation, &before, commands)?;
                let altered = relation.redefined(|it| (it.schema, it.modified) = (schema.clone(), unix_now()))?;
                self.check_sharding_key(&altered.definition)?;
                if let Backing::Memory(table) = backing {
                    let (table, engine) = (table.clone(), self.node.engine.clone());
                    self.node
                        .host
                        .blocking(move || table.alter(&before, &schema, &rewrite.unwrap_or_default(), &engine))
                        .await?;
                }
                altered
            }
        };
        if name.database.is_none() {
            self.session.state.lock().temporary.insert(name.table.clone(), altered);
            return Ok(());
        }
        edit.put(altered);
        self.commit(edit).await
    }

    async fn alter_view(&self, mut view: Arc<Relation>, commands: &[AlterCommand]) -> Result<Arc<Relation>> {
        for command in commands {
            view = match command {
                AlterCommand::ModifyComment(comment) => {
                    view.redefined(|it| it.schema.comment = Some(comment.clone()))?
                }
                AlterCommand::ModifyQuery(query) => {
                    let columns = column_defs(self.fields_of(query).await?);
                    let (text, schema) =
                        (self.view_query(query)?, define_columns(&columns, &*self.node.engine.expressions())?);
                    let changed = view.redefined(|definition| {
                        if let Kind::View { query } | Kind::MaterializedView { query, .. } = &mut definition.kind {
                            *query = text;
                        }
                        definition.schema = TableSchema { comment: definition.schema.comment.take(), ..schema };
                    })?;
                    self.check_view(&changed.definition, Some(query)).await?;
                    changed
                }
                other => return Err(view.cannot(&other.to_string())),
            };
        }
        Ok(view)
    }
}
