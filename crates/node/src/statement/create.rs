//! `CREATE TABLE` and `CREATE VIEW`.

use std::sync::Arc;

use pando_sql::{ColumnDef, CreateTable, Expr, IfExists, Query, Select, Storage};
use pando_sql::{TableFunction, TableKind, TableName, TableSource};
use pando_storage::TableSchema;
use pando_types::{Field, Result, error, fail};
use uuid::Uuid;

use crate::Job;
use crate::catalog::{Definition, Kind, Relation};
use crate::insert::Insertion;
use crate::schema::{define_columns, qualify_tables};
use crate::settings::ALLOW_BAD_VIEW;

pub(super) fn select_all(source: TableSource) -> Query {
    Select { projection: vec![Expr::asterisk()], from: Some(source.into()), ..Select::default() }.into()
}

pub(super) fn column_defs(fields: Vec<Field>) -> Vec<ColumnDef> {
    fields.into_iter().map(|Field { name, ty }| ColumnDef { name, ty: Some(ty), ..ColumnDef::default() }).collect()
}

impl Job {
    pub(super) async fn create_table(&self, create: &CreateTable) -> Result<()> {
        if create.kind == TableKind::Temporary {
            return self.create_temporary(create).await;
        }
        let name = self.qualify(&create.name)?;
        let is_wanted = |state: &crate::catalog::State| match (create.if_exists, state.find(&name)) {
            (IfExists::Keep, Some(_)) => Ok(false),
            (IfExists::Replace, Some(old)) => self.check_droppable(old).map(|()| true),
            _ => state.check_free(&name).map(|()| true),
        };
        if !is_wanted(&self.node.catalog.state())? {
            return Ok(());
        }
        let definitions = self.definitions(create, name.clone()).await?;

        let mut made = Vec::new();
        let outcome = async {
            let mut edit = self.node.catalog.edit().await;
            if !is_wanted(&edit)? {
                return Ok(false);
            }
            for definition in definitions {
                made.push(self.node.make(definition, &edit).await?);
            }
            // Nobody sees the table until it is full, and other statements go on meanwhile.
            if let Some((query, target)) = rows_to_start_with(create).zip(made.last()) {
                drop(edit);
                self.fill(target.clone(), query, create).await?;
                edit = self.node.catalog.edit().await;
                if !is_wanted(&edit)? {
                    return Ok(false);
                }
            }
            edit.take(&name);
            for relation in &made {
                edit.check_free(&relation.name)?;
                edit.put(relation.clone());
            }
            self.commit(edit).await.map(|()| true)
        };
        let outcome = outcome.await;
        if outcome != Ok(true) {
            for relation in &made {
                self.node.bury(relation, false).await;
            }
        }
        outcome.map(drop)
    }

    async fn create_temporary(&self, create: &CreateTable) -> Result<()> {
        if create.name.database.is_some() {
            fail!(BAD_ARGUMENTS, "A temporary table is in no database");
        }
        match create.if_exists {
            _ if self.session.temporary(&create.name).is_none() => {}
            IfExists::Fail => fail!(TABLE_ALREADY_EXISTS, "Temporary table {} already exists", create.name),
            IfExists::Keep => return Ok(()),
            IfExists::Replace => {}
        }
        let mut create = create.clone();
        create.storage.engine.get_or_insert(TableFunction { name: "Memory".to_owned(), arguments: Vec::new() });
        for definition in self.definitions(&create, create.name.clone()).await? {
            if !matches!(definition.kind, Kind::Memory | Kind::Null) {
                fail!(NOT_IMPLEMENTED, "A temporary table's engine must be Memory or Null");
            }
            let relation = self.node.open(definition, pando_replication::Opening::Attach).await?;
            if let Some(query) = rows_to_start_with(&create) {
                self.fill(relation.clone(), query, &create).await?;
            }
            self.session.state.lock().temporary.insert(create.name.table.clone(), relation);
        }
        Ok(())
    }

    async fn fill(&self, target: Arc<Relation>, query: &Query, create: &CreateTable) -> Result<()> {
        let mut job = self.clone();
        // Every replica of a shard runs the statement, and their rows are one insert.
        if let Some(id) = self.ddl_id() {
            job.context.settings.set("insert_deduplication_token", id);
        }
        // A view's columns are matched by name, and a table's by position.
        let columns = match create.kind {
            TableKind::MaterializedView { .. } => self.fields_of(query).await?.into_iter().map(|it| it.name).collect(),
            _ => Vec::new(),
        };
        self.supervise(async { Insertion::begin(job, target, &columns).await?.select(query).await }).await?.answered();
        Ok(())
    }

    pub(super) async fn fields_of(&self, query: &Query) -> Result<Vec<Field>> {
        self.node.engine.describe(query, self.context.clone()).await
    }

    /// The text to store for a view's query.
    pub(super) fn view_query(&self, query: &Query) -> Result<String> {
        let (mut query, state) = (query.clone(), self.node.catalog.state());
        qualify_tables(&mut query, &self.context.database, &|name| state.find(name).is_some())?;
        Ok(query.to_string())
    }

    /// The table, and after it the one that holds its rows if that is another.
    async fn definitions(&self, create: &CreateTable, name: TableName) -> Result<Vec<Definition>> {
        let uuid = match &create.uuid {
            Some(text) => text.parse().map_err(|_| error!(CANNOT_PARSE_UUID, "'{text}' is not a UUID"))?,
            None => Uuid::new_v4(),
        }
        .to_string();
        let mut create = self.with_columns(create.clone()).await?;
        let query = create.query.as_ref().map(|query| self.view_query(query)).transpose()?.unwrap_or_default();
        let kind = match &create.kind {
            TableKind::Table | TableKind::Temporary => {
                return Ok(vec![self.table_definition(&create, name, &uuid).await?]);
            }
            TableKind::View => Kind::View { query },
            TableKind::MaterializedView { to: Some(_), populate: true } => {
                fail!(BAD_ARGUMENTS, "A materialized view with TO cannot have POPULATE; use INSERT … SELECT")
            }
            TableKind::MaterializedView { to, .. } => {
                Kind::MaterializedView { query, to: to.as_ref().map(|to| self.qualify(to)).transpose()? }
            }
        };
        let columns = define_columns(&create.columns, &*self.node.engine.expressions())?;
        let view = Definition::new(name, &uuid, kind, TableSchema { comment: create.comment.take(), ..columns });
        self.check_view(&view, create.query.as_ref()).await?;
        match view.inner_name() {
            Some(inner) => Ok(vec![view, self.table_definition(&create, inner, &uuid).await?]),
            None if create.storage != Storage::default() => {
                fail!(INCORRECT_QUERY, "This view stores nothing, so it has no engine")
            }
            None => Ok(vec![view]),
        }
    }

    /// A materialized view must not give columns that its target would silently lose.
    pub(super) async fn check_view(&self, view: &Definition, query: Option<&Query>) -> Result<()> {
        let Some(query) = query else { return Ok(()) };
        let fields = self.fields_of(query).await?;
        let Kind::MaterializedView { to, .. } = &view.kind else { return Ok(()) };
        let inner = view.inner_name().and_then(|inner| self.node.catalog.get(&inner).ok());
        let target = to.as_ref().map(|to| self.node.catalog.get(to)).transpose()?.or(inner);
        crate::catalog::refresh_definitions(target.as_slice(), &self.context.progress).await;
        let target = target.map(|it| it.schema());
        match fields.iter().find(|field| target.as_deref().unwrap_or(&view.schema).column(&field.name).is_none()) {
            Some(Field { name, .. }) if !self.context.settings.get(ALLOW_BAD_VIEW) => fail!(
                THERE_IS_NO_COLUMN,
                "The view gives a column {name}, which its target lacks. To drop it, set {} = 1",
                ALLOW_BAD_VIEW.name
            ),
            _ => Ok(()),
        }
    }

    /// The statement with what it takes from `AS` written out.
    async fn with_columns(&self, mut create: CreateTable) -> Result<CreateTable> {
        if let Some(function) = create.function.take() {
            (create.kind, create.query) = (TableKind::View, Some(select_all(TableSource::Function(function))));
        }
        if let Some(like) = create.like.take() {
            let like = self.qualify(&like).ok().filter(crate::system::exists).unwrap_or(like);
            if crate::system::exists(&like) {
                create.columns = column_defs(self.fields_of(&select_all(TableSource::Table(like))).await?);
            } else {
                inherit(&mut create, self.create_statement_of(&like).await?)?;
            }
        }
        if let Some(query) = create.query.as_ref().filter(|_| create.columns.is_empty()) {
            create.columns = column_defs(self.fields_of(query).await?);
        }
        Ok(create)
    }
}

fn rows_to_start_with(create: &CreateTable) -> Option<&Query> {
    let is_filled = matches!(
        create.kind,
        TableKind::Table | TableKind::Temporary | TableKind::MaterializedView { populate: true, .. }
    );
    create.query.as_ref().filter(|_| is_filled && !create.empty)
}

/// `CREATE TABLE … AS other`: the other's columns, and what the new engine can use of the rest.
fn inherit(create: &mut CreateTable, other: CreateTable) -> Result<()> {
    let (ours, theirs) = (&mut create.storage, other.storage);
    let same_engine = ours.engine.is_none();
    ours.engine = ours.engine.take().or(theirs.engine);
    (create.columns, create.constraints) = (other.columns, other.constraints);
    match &ours.engine {
        None => fail!(INCORRECT_QUERY, "{} is a view, so the new table needs an ENGINE", other.name),
        Some(engine) if engine.name.ends_with("MergeTree") => {
            (create.indexes, create.projections) = (other.indexes, other.projections);
            if ours.order_by.is_none() && ours.primary_key.is_none() {
                (ours.order_by, ours.primary_key) = (theirs.order_by, theirs.primary_key);
                ours.sample_by = ours.sample_by.take().or(theirs.sample_by);
            }
            ours.partition_by = ours.partition_by.take().or(theirs.partition_by);
        }
        Some(_) => create.columns.iter_mut().for_each(|column| column.ttl = None),
    }
    if same_engine {
        ours.ttl = if ours.ttl.is_empty() { theirs.ttl } else { std::mem::take(&mut ours.ttl) };
        ours.settings.splice(..0, theirs.settings);
    }
    Ok(())
}
