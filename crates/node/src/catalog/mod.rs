//! Which databases and tables there are.
//!
//! Readers take the present [`State`], which never changes. A writer edits a copy under a lock and commits the
//! difference to the node's store in one transaction, so `RENAME` and `EXCHANGE` are atomic and a crash leaves the old
//! state or the new.
//!
//! A table's data cannot be made or removed in that transaction. So while it is in no state, before `CREATE` commits
//! and after `DROP` has, it has a *grave*: a record that tells the next start to remove whatever is left of it.

mod definition;
mod freshness;
mod lifecycle;
mod mirror;
mod relation;

use std::collections::{BTreeMap, HashSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use pando_coordination::{Coordinator, Op, escape, join};
use pando_sql::TableName;
use pando_types::{Result, error, fail};
use tokio::sync::{Mutex, MutexGuard, watch};

pub use self::definition::{Attachment, Database, Definition, Kind, Replica, decode, encode};
pub use self::freshness::{refresh_definitions, refresh_schemas};
pub use self::mirror::Mirror;
pub use self::relation::{Backing, Distributed, MaterializedView, Relation};

pub const SYSTEM_DATABASE: &str = "system";

const RECORDS: &str = "/catalog/records";
const GRAVES: &str = "/catalog/graves";
/// The id of the last cluster statement that changed the catalog. They run one at a time, so no other can run again.
const LAST_DDL: &str = "/catalog/last_ddl";

const DATABASE_PREFIX: &str = "database-";
const TABLE_PREFIX: &str = "table-";

/// A state as it is stored, by key.
type Records = BTreeMap<String, Arc<[u8]>>;

#[derive(Clone, Default)]
pub struct State {
    pub databases: BTreeMap<String, Database>,
    /// Detached ones too.
    pub tables: BTreeMap<TableName, Arc<Relation>>,
    /// The materialized views, by the table that feeds them.
    views: BTreeMap<TableName, Vec<Arc<Relation>>>,
}

pub struct Catalog {
    store: Arc<dyn Coordinator>,
    state: watch::Sender<Arc<State>>,
    editing: Mutex<()>,
    /// Graves that nobody is working on.
    unburied: parking_lot::Mutex<Vec<Definition>>,
}

/// A copy of the state, and the sole right to replace it.
pub struct Edit<'a> {
    catalog: &'a Catalog,
    state: State,
    _turn: MutexGuard<'a, ()>,
}

impl State {
    pub fn check_database(&self, name: &str) -> Result<()> {
        if name != SYSTEM_DATABASE && !self.databases.contains_key(name) {
            fail!(UNKNOWN_DATABASE, "Database {name} does not exist");
        }
        Ok(())
    }

    pub fn find(&self, name: &TableName) -> Option<&Arc<Relation>> {
        self.tables.get(name).filter(|relation| relation.is_attached())
    }

    pub fn get(&self, name: &TableName) -> Result<&Arc<Relation>> {
        self.check_database(name.database.as_deref().unwrap_or_default())?;
        self.find(name).ok_or_else(|| error!(UNKNOWN_TABLE, "Table {name} does not exist"))
    }

    pub fn attached(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.tables.values().filter(|relation| relation.is_attached())
    }

    /// Fails unless a table could be given this name.
    pub fn check_free(&self, name: &TableName) -> Result<()> {
        let database = name.database.as_deref().unwrap_or_default();
        self.check_database(database)?;
        match self.tables.get(name) {
            _ if database == SYSTEM_DATABASE => fail!(DATABASE_ACCESS_DENIED, "The system database cannot be changed"),
            Some(taken) if taken.is_attached() => fail!(TABLE_ALREADY_EXISTS, "Table {name} already exists"),
            Some(_) => fail!(TABLE_ALREADY_EXISTS, "Table {name} already exists, though it is detached"),
            None => Ok(()),
        }
    }

    /// Adds a table, in place of any that has its name.
    pub fn put(&mut self, relation: Arc<Relation>) {
        self.tables.insert(relation.name.clone(), relation);
    }

    /// Takes out a table, with its inner table if it has one.
    pub fn take(&mut self, name: &TableName) -> Vec<Arc<Relation>> {
        let outer = self.tables.remove(name);
        let inner = outer.as_ref().and_then(|outer| self.tables.remove(&outer.definition.inner_name()?));
        outer.into_iter().chain(inner).collect()
    }

    /// The tables that are not the very same in `other`. An edit touches a few of what may be thousands.
    fn tables_unlike(&self, other: &State) -> Vec<Arc<Relation>> {
        let shared = HashSet::<_>::from_iter(other.tables.values().map(|relation| Arc::as_ptr(relation).addr()));
        self.tables.values().filter(|relation| !shared.contains(&Arc::as_ptr(relation).addr())).cloned().collect()
    }

    /// Those of all the databases, and of these tables.
    fn records<'a>(&self, tables: impl IntoIterator<Item = &'a Arc<Relation>>) -> Records {
        let databases =
            self.databases.values().map(|it| (DATABASE_PREFIX.to_owned() + &escape(&it.name), encode(it).into()));
        databases
            .chain(tables.into_iter().map(|it| (TABLE_PREFIX.to_owned() + &it.definition.id, it.record.clone())))
            .collect()
    }

    /// Adds what is stored below `path`, where the name is free. The tables are not opened.
    async fn read(&mut self, store: &dyn Coordinator, path: &str) -> Result<()> {
        for (key, node) in store.child_nodes(path).await? {
            if key.starts_with(DATABASE_PREFIX) {
                let database: Database = decode(&node.data)?;
                self.databases.entry(database.name.clone()).or_insert(database);
            } else {
                let relation = Relation::unopened(decode(&node.data)?);
                self.tables.entry(relation.name.clone()).or_insert(relation);
            }
        }
        Ok(())
    }

    fn indexed(mut self) -> Arc<Self> {
        self.views.clear();
        for relation in self.tables.values() {
            if let Backing::MaterializedView(view) = &relation.backing {
                self.views.entry(view.source.clone()).or_default().push(relation.clone());
            }
        }
        Arc::new(self)
    }
}

/// The operations that turn the records below `path` from `old` into `new`.
fn difference(path: &str, old: &Records, new: &Records) -> Vec<Op> {
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| Op::delete(join(path, key)));
    let written = new.iter().filter_map(|(key, record)| match old.get(key) {
        None => Some(Op::create(join(path, key), &**record)),
        Some(before) => (!Arc::ptr_eq(before, record) && before != record).then(|| Op::set(join(path, key), &**record)),
    });
    gone.chain(written).collect()
}

impl Catalog {
    /// Reads the catalog. Its tables wait to be opened.
    pub async fn load(store: Arc<dyn Coordinator>, default_database: &str) -> Result<Self> {
        for path in [RECORDS, GRAVES, LAST_DDL] {
            store.ensure(path).await?;
        }
        let mut state = State::default();
        state.read(&*store, RECORDS).await?;
        let graves =
            store.child_nodes(GRAVES).await?.iter().map(|(_, node)| decode(&node.data)).collect::<Result<_>>()?;
        let state = watch::Sender::new(state.indexed());
        let catalog = Self { store, state, editing: Mutex::new(()), unburied: parking_lot::Mutex::new(graves) };
        let mut edit = catalog.edit().await;
        let name = default_database.to_owned();
        edit.databases.entry(name.clone()).or_insert(Database { name, ..Database::default() });
        edit.commit(None).await?;
        drop(edit);
        Ok(catalog)
    }

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    /// The table with this name, which has its database.
    pub fn get(&self, name: &TableName) -> Result<Arc<Relation>> {
        self.state().get(name).cloned()
    }

    /// The materialized views that an insert into this table feeds.
    pub fn views_of(&self, name: &TableName) -> Vec<Arc<Relation>> {
        self.state().views.get(name).cloned().unwrap_or_default()
    }

    pub async fn edit(&self) -> Edit<'_> {
        let turn = self.editing.lock().await;
        Edit { catalog: self, state: (*self.state()).clone(), _turn: turn }
    }

    pub fn has_unburied(&self) -> bool {
        !self.unburied.lock().is_empty()
    }

    pub async fn has_run(&self, ddl: &str) -> Result<bool> {
        Ok(self.store.get(LAST_DDL).await?.is_some_and(|node| node.text() == ddl))
    }

    /// Gives a table a grave before its data is made. Committing the table takes the grave away.
    async fn dig(&self, definition: &Definition) -> Result<()> {
        Ok(self.store.commit(vec![Op::create(join(GRAVES, &definition.id), encode(definition))]).await.map(drop)?)
    }

    async fn fill(&self, definition: &Definition) -> Result<()> {
        Ok(self.store.delete_all(&join(GRAVES, &definition.id)).await?)
    }
}

impl Edit<'_> {
    /// Makes the edits so far last, together with the id of the cluster statement that they carry out.
    /// Returns the tables that are gone, whose data is still to be removed.
    pub async fn commit(&mut self, ddl: Option<&str>) -> Result<Vec<Arc<Relation>>> {
        let (store, before) = (&self.catalog.store, self.catalog.state());
        let mut gone = before.tables_unlike(&self.state);
        let (old, new) = (before.records(&gone), self.state.records(&self.state.tables_unlike(&before)));
        let is_in = |records: &Records, id: &str| records.contains_key(&format!("{TABLE_PREFIX}{id}"));
        gone.retain(|it| !is_in(&new, &it.definition.id));
        let settled = store.children(GRAVES).await?.into_iter().filter(|id| is_in(&new, id));

        let mut operations = difference(RECORDS, &old, &new);
        let with_data = gone.iter().filter(|relation| relation.definition.has_folder());
        operations.extend(with_data.map(|it| Op::create(join(GRAVES, &it.definition.id), &*it.record)));
        operations.extend(settled.map(|id| Op::delete(join(GRAVES, &id))));
        operations.extend(ddl.map(|id| Op::set(LAST_DDL, id)));
        if !operations.is_empty() {
            store.commit(operations).await?;
        }
        self.catalog.state.send_replace(self.state.clone().indexed());
        Ok(gone)
    }
}

impl Deref for Edit<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Edit<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
