//! Which tables a `BACKUP` or `RESTORE` names, and what their copies are called.

use itertools::Itertools;
use pando_sql::{BackupElement, TableName, parse_query};
use pando_types::{Result, fail};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::{Manifest, SavedTable};
use crate::catalog::{Database, Definition, Kind, SYSTEM_DATABASE};
use crate::schema::rename_tables;

/// Under their new names.
pub struct Selection {
    pub databases: Vec<Database>,
    /// Each after its place in the source.
    pub tables: Vec<(usize, SavedTable)>,
}

struct Namer<'a> {
    elements: &'a [BackupElement],
    current_database: &'a str,
    source: &'a Manifest,
    /// The same on every host, so that they agree on the new `{uuid}` of a table that gets a new name.
    seed: &'a str,
}

impl Selection {
    pub fn of(source: &Manifest, elements: &[BackupElement], current_database: &str, seed: &str) -> Result<Selection> {
        let namer = Namer { elements, current_database, source, seed };
        let mut databases = Vec::new();
        for element in elements {
            match element {
                BackupElement::All => databases.extend(source.databases.iter().cloned()),
                BackupElement::Database { name, .. } => match source.databases.iter().find(|it| it.name == *name) {
                    Some(found) => databases.push(Database { name: namer.database(name), ..found.clone() }),
                    None => fail!(UNKNOWN_DATABASE, "There is no database {name}"),
                },
                BackupElement::Table { name, .. } => {
                    let name = qualified(name, current_database);
                    if !namer.is_table(&name) {
                        fail!(UNKNOWN_TABLE, "There is no table {name}");
                    }
                    let name = namer.table(&name).database.unwrap_or_default();
                    let found = source.databases.iter().find(|it| it.name == name).cloned();
                    databases.push(found.unwrap_or(Database { name, ..Database::default() }));
                }
            }
        }
        if databases.iter().any(|database| database.name == SYSTEM_DATABASE) {
            fail!(DATABASE_ACCESS_DENIED, "The system database cannot be changed");
        }
        let chosen = source.tables.iter().enumerate().filter(|(_, table)| namer.includes(&table.definition));
        let tables: Vec<_> = chosen.map(|(index, table)| namer.copy(table).map(|copy| (index, copy))).try_collect()?;
        if let Some(name) = tables.iter().map(|(_, table)| &table.definition.name).duplicates().next() {
            fail!(BAD_ARGUMENTS, "Two tables would be called {name}");
        }
        Ok(Selection { databases: databases.into_iter().unique_by(|it| it.name.clone()).collect(), tables })
    }
}

fn qualified(name: &TableName, database: &str) -> TableName {
    TableName::new(name.database.as_deref().unwrap_or(database), &name.table)
}

impl Namer<'_> {
    fn is_table(&self, name: &TableName) -> bool {
        self.source.tables.iter().any(|table| table.definition.name == *name)
    }

    fn includes(&self, table: &Definition) -> bool {
        self.elements.iter().any(|element| match element {
            BackupElement::All => true,
            BackupElement::Table { name, .. } => qualified(name, self.current_database) == table.name,
            BackupElement::Database { name, except, .. } => {
                name == table.database() && except.iter().all(|it| qualified(it, name) != table.name)
            }
        })
    }

    fn database(&self, old: &str) -> String {
        let alias = self.elements.iter().find_map(|element| match element {
            BackupElement::Database { name, alias, .. } if name == old => alias.as_deref(),
            _ => None,
        });
        alias.unwrap_or(old).to_owned()
    }

    fn table(&self, old: &TableName) -> TableName {
        let alias = self.elements.iter().find_map(|element| match element {
            BackupElement::Table { name, alias } if qualified(name, self.current_database) == *old => alias.as_ref(),
            _ => None,
        });
        match (alias, &old.database) {
            (Some(alias), _) => qualified(alias, self.current_database),
            (None, Some(database)) if self.is_table(old) => TableName::new(self.database(database), &old.table),
            _ => old.clone(),
        }
    }

    /// What it refers to follows too, if that is renamed along with it.
    fn copy(&self, table: &SavedTable) -> Result<SavedTable> {
        let SavedTable { mut definition, mut inner, parts } = table.clone();
        definition.name = self.table(&table.definition.name);
        if definition.name != table.definition.name {
            let digest = xxh3_128(format!("{} {}", self.seed, definition.name).as_bytes());
            definition.uuid = Uuid::from_u128(digest).to_string();
        }
        if let Kind::View { query } | Kind::MaterializedView { query, .. } = &mut definition.kind {
            let mut parsed = parse_query(&*query)?;
            rename_tables(&mut parsed, &|name| self.table(name))?;
            *query = parsed.to_string();
        }
        match &mut definition.kind {
            Kind::MaterializedView { to: Some(table), .. } | Kind::Distributed { table, .. } => {
                *table = self.table(table)
            }
            Kind::Merge { database, .. } => *database = self.database(database),
            _ => {}
        }
        if let Some((inner, name)) = inner.as_mut().zip(definition.inner_name()) {
            (inner.name, inner.uuid) = (name, definition.uuid.clone());
        }
        Ok(SavedTable { definition, inner, parts })
    }
}
