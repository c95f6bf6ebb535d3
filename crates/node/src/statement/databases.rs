//! Statements about databases. A database is only a name that tables' names begin with.

use pando_sql::{CreateDatabase, TableName};
use pando_types::{Result, fail};

use crate::Job;
use crate::catalog::{Database, Kind, SYSTEM_DATABASE, State};

fn check_unused(state: &State, name: &str) -> Result<()> {
    if state.check_database(name).is_ok() {
        fail!(DATABASE_ALREADY_EXISTS, "Database {name} already exists");
    }
    Ok(())
}

fn tables_in(state: &State, database: &str) -> Vec<TableName> {
    state.tables.keys().filter(|name| name.database.as_deref() == Some(database)).cloned().collect()
}

impl Job {
    pub(super) async fn create_database(&self, create: &CreateDatabase) -> Result<()> {
        let CreateDatabase { name, if_not_exists, engine, comment } = create;
        self.session.check_access(name)?;
        if let Some(engine) = engine.as_ref().filter(|engine| !matches!(engine.name.as_str(), "Atomic" | "Ordinary")) {
            fail!(NOT_IMPLEMENTED, "Database engine {} is not supported; leave it out", engine.name);
        }
        let mut edit = self.node.catalog.edit().await;
        match check_unused(&edit, name) {
            Err(_) if *if_not_exists => return Ok(()),
            unused => unused?,
        }
        edit.databases
            .insert(name.clone(), Database { name: name.clone(), comment: comment.clone().unwrap_or_default() });
        self.commit(edit).await
    }

    fn take_database(&self, state: &mut State, name: &str) -> Result<Database> {
        self.session.check_access(name)?;
        state.check_database(name)?;
        match state.databases.remove(name) {
            Some(database) if name != self.node.config().default_database => Ok(database),
            _ => {
                let which = if name == SYSTEM_DATABASE { "system" } else { "default" };
                fail!(DATABASE_ACCESS_DENIED, "The {which} database cannot be dropped or renamed")
            }
        }
    }

    pub(super) async fn drop_database(&self, name: &str, if_exists: bool) -> Result<()> {
        let mut edit = self.node.catalog.edit().await;
        if if_exists && edit.check_database(name).is_err() {
            return Ok(());
        }
        self.take_database(&mut edit, name)?;
        for table in tables_in(&edit, name) {
            edit.take(&table).iter().try_for_each(|relation| self.check_droppable(relation))?;
        }
        self.commit(edit).await
    }

    pub(super) async fn rename_database(&self, name: &str, to: &str) -> Result<()> {
        self.session.check_access(to)?;
        let mut edit = self.node.catalog.edit().await;
        check_unused(&edit, to)?;
        let database = self.take_database(&mut edit, name)?;
        edit.databases.insert(to.to_owned(), Database { name: to.to_owned(), ..database });
        for table in tables_in(&edit, name) {
            let fed = self.node.catalog.views_of(&table).into_iter().next();
            let Some(relation) = edit.tables.remove(&table) else { continue };
            if let Some(view) =
                fed.as_ref().or(matches!(relation.definition.kind, Kind::MaterializedView { .. }).then_some(&relation))
            {
                fail!(
                    NOT_IMPLEMENTED,
                    "Database {name} cannot be renamed while materialized view {} depends on it",
                    view.name
                );
            }
            edit.put(relation.redefined(|definition| definition.name.database = Some(to.to_owned()))?);
        }
        self.commit(edit).await
    }
}
