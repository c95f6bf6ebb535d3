//! What each statement does.

mod alter;
mod backup;
mod create;
mod databases;
mod engines;
mod maintenance;
mod on_cluster;
mod partitions;
mod shaping;
mod show;
mod tables;

use pando_sql::{ExplainKind, Insert, InsertSource, InsertTarget, KillTarget, Setting, StatementKind};
use pando_types::{Result, error, fail};

pub use self::on_cluster::Executor;
use self::shaping::shaped;
use crate::catalog::Edit;
use crate::insert::Insertion;
use crate::rows::{Rows, rows};
use crate::{Job, Response};

impl From<Rows> for Response {
    fn from(rows: Rows) -> Self {
        Self::Rows(rows.into_result())
    }
}

impl From<()> for Response {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl Job {
    pub(crate) async fn execute(&self) -> Result<Response> {
        use StatementKind as Kind;
        if let Some(cluster) = &self.statement.cluster {
            return self.on_cluster(cluster).await;
        }
        let (engine, context) = (&self.node.engine, self.context.clone());
        Ok(match &self.statement.kind {
            Kind::Query(query) => Response::Rows(shaped(engine.select(query, context).await?, &self.context.settings)),
            Kind::Explain(explain) => {
                let lines = match explain.kind {
                    ExplainKind::Plan | ExplainKind::Pipeline => engine.explain(&explain.query, context).await?,
                    ExplainKind::Syntax => {
                        // Tools ask for the passes in order to have the names checked.
                        let is_on = |option: &Setting| option.value.as_deref() != Some("0");
                        if explain.options.iter().any(|it| it.name == "run_query_tree_passes" && is_on(it)) {
                            engine.describe(&explain.query, context).await?;
                        }
                        vec![crate::secrets::hide_passwords_in(&explain.query).to_string()]
                    }
                    ExplainKind::Analyze => engine.analyze(&explain.query, context).await?,
                };
                rows!(lines, |line| { "explain": "String" = line })?.into()
            }
            Kind::Insert(insert) => self.insert(insert).await?,

            Kind::Truncate { name, if_exists } => self.truncate(name, *if_exists).await?.into(),
            Kind::Alter { name, commands } => self.alter(name, commands).await?.into(),
            Kind::Optimize(optimize) => self.optimize(optimize).await?.into(),
            Kind::Check { name, partition } => self.check_table(name, partition.as_ref()).await?.into(),
            Kind::Kill { target: KillTarget::Query, condition } => self.kill_queries(condition).await?.into(),
            Kind::Kill { target: KillTarget::Mutation, condition } => self.kill_mutations(condition).await?.into(),
            Kind::System(command) => self.system(command).await?.into(),
            Kind::Backup(backup) => self.back_up(backup).await?.into(),
            Kind::Restore(backup) => self.restore(backup).await?.into(),

            Kind::Show(show) => Response::Rows(engine.select(&self.show_query(show)?, context).await?),
            Kind::ShowCreateTable(name) => self.show_create_table(name).await?.into(),
            Kind::ShowCreateDatabase(name) => self.show_create_database(name)?.into(),
            Kind::Describe(source) => self.describe(source).await?.into(),
            Kind::ExistsTable(name) => show::answer(self.table_exists(name)?)?.into(),
            Kind::ExistsDatabase(name) => show::answer(self.session.check_database(name).is_ok())?.into(),
            Kind::Use(database) => self.session.use_database(database)?.into(),
            Kind::Set(changes) => self.session.set(changes)?.into(),

            _ => self.uninterrupted(|job| async move { job.define().await }).await?.into(),
        })
    }

    /// The statements that add, remove or rename tables and databases.
    async fn define(&self) -> Result<()> {
        use StatementKind as Kind;
        match &self.statement.kind {
            Kind::CreateDatabase(create) => self.create_database(create).await,
            Kind::DropDatabase { name, if_exists } => self.drop_database(name, *if_exists).await,
            Kind::RenameDatabase { name, to } => self.rename_database(name, to).await,
            Kind::CreateTable(create) => self.create_table(create).await,
            Kind::DropTables { names, if_exists, temporary, only_views } => {
                self.drop_tables(names, *if_exists, *temporary, *only_views).await
            }
            Kind::Detach { name, if_exists, permanently } => self.detach(name, *if_exists, *permanently).await,
            Kind::Attach { name, if_not_exists } => self.attach(name, *if_not_exists).await,
            Kind::Rename { pairs, if_exists } => self.rename(pairs, *if_exists).await,
            Kind::Exchange(first, second) => self.exchange(first, second).await,
            _ => fail!(LOGICAL_ERROR, "This statement defines nothing"),
        }
    }

    /// Runs a change of the catalog to its end, even if the client leaves.
    async fn uninterrupted<F>(&self, work: impl FnOnce(Self) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let outcome = tokio::spawn(work(self.clone())).await;
        outcome.unwrap_or_else(|_| Err(error!(LOGICAL_ERROR, "The statement panicked; the server's log says where")))
    }

    /// Commits an edit of the catalog, and removes the data of the tables that it leaves out.
    async fn commit(&self, mut edit: Edit<'_>) -> Result<()> {
        for gone in edit.commit(self.ddl_id()).await? {
            self.node.bury(&gone, self.covers_all_replicas(&gone).await).await;
        }
        drop(edit);
        self.node.await_mirror().await;
        Ok(())
    }

    async fn insert(&self, Insert { target, columns, source }: &Insert) -> Result<Response> {
        let insertion = match target {
            InsertTarget::Table(name) => Insertion::begin(self.clone(), self.relation(name)?, columns).await?,
            InsertTarget::Function(call) if call.name.eq_ignore_ascii_case("null") => {
                Insertion::begin_nowhere(self.clone(), call, columns).await?
            }
            InsertTarget::Function(call) => Insertion::begin_elsewhere(self.clone(), call, columns).await?,
        };
        Ok(match source {
            InsertSource::Data { .. } => Response::Insert(insertion),
            InsertSource::Input { query, .. } => Response::Insert(insertion.through(query).await?),
            InsertSource::Query(query) => Response::Inserted(insertion.select(query).await?),
        })
    }
}
