//! The embedded store's records on disk, in redb.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use redb::{Database, ReadableTable, TableDefinition, TableHandle};

use crate::tree::{Changes, Record};

/// The names carry the format's version. redb supplies the magic number and the checksums.
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("pando-records-v1");
const LAST_TRANSACTION: TableDefinition<(), u64> = TableDefinition::new("pando-last-transaction-v1");

/// Reads are served from memory, so redb's cache only has to hold the pages that a write touches.
const CACHE_BYTES: usize = 4 << 20;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct File {
    path: PathBuf,
    /// redb refuses all work after a failed write, until the file is opened again.
    database: Option<Database>,
    /// Its lock keeps other processes out, also while the database is closed.
    _lock: fs::File,
}

impl File {
    /// Gives the records and the id of the last transaction too.
    pub fn open(path: &Path) -> Result<(File, BTreeMap<String, Record>, u64)> {
        let lock = fs::File::create(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|cause| format!("another server may be using it ({cause})"))?;
        if !path.exists() {
            create(path)?;
        }
        let database = open_database(path)?;
        let transaction = database.begin_write()?;
        let known = [RECORDS.name(), LAST_TRANSACTION.name()];
        if let Some(table) = transaction.list_tables()?.find(|table| !known.contains(&table.name())) {
            return Err(format!("it holds {}, and this Pando reads {}", table.name(), RECORDS.name()).into());
        }
        let mut records = BTreeMap::new();
        for row in transaction.open_table(RECORDS)?.iter()? {
            let (path, record) = row?;
            records.insert(path.value().to_owned(), postcard::from_bytes(record.value())?);
        }
        let last = transaction.open_table(LAST_TRANSACTION)?.get(())?.map_or(0, |last| last.value());
        transaction.abort()?;
        Ok((File { path: path.to_owned(), database: Some(database), _lock: lock }, records, last))
    }

    /// After an error, the file may hold all of the changes or none.
    pub fn write(&mut self, changes: &Changes, id: u64) -> Result<()> {
        let database = self.database.take().map_or_else(|| open_database(&self.path), Ok)?;
        let transaction = database.begin_write()?;
        let mut records = transaction.open_table(RECORDS)?;
        for (path, record) in changes {
            match record.as_ref().filter(|record| record.node.stat.owner.is_none()) {
                Some(record) => records.insert(path.as_str(), postcard::to_vec(record)?.as_slice())?,
                None => records.remove(path.as_str())?,
            };
        }
        drop(records);
        transaction.open_table(LAST_TRANSACTION)?.insert((), id)?;
        transaction.commit()?;
        self.database = Some(database);
        Ok(())
    }
}

/// redb never opens a file whose making was cut short, so it gets its name only when it is whole.
fn create(path: &Path) -> Result<()> {
    let staged = path.with_added_extension("new");
    fs::File::create(&staged)?;
    drop(Database::create(&staged)?);
    fs::File::open(&staged)?.sync_all()?;
    fs::rename(&staged, path)?;
    let absolute = std::path::absolute(path)?;
    Ok(absolute.parent().map_or(Ok(()), |folder| fs::File::open(folder)?.sync_all())?)
}

/// Unless it is asked to, redb looks at its checksums only after a crash.
fn open_database(path: &Path) -> Result<Database> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)?)
}
