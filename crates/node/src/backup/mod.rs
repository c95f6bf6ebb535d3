//! What a backup holds, and its folder.
//!
//! | path | holds |
//! |---|---|
//! | `manifest` | The definitions, and a fingerprint of each part. It is a record like the catalog's, with a checksum. |
//! | `T/P` | Part P of table T, by their places in the manifest. It has no pending mutations. |
//!
//! A backup `ON CLUSTER` is one such folder for each host, called `shardS-replicaR`. A folder gets its name only when
//! all of it is synced.

mod selection;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pando_storage::{Disk, Expressions, LocalDisk, Part, Place, SnapshotPart};
use pando_types::{Error, Result, error, fail};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::selection::Selection;
use crate::catalog::{Database, Definition, decode, encode};

const MANIFEST: &str = "manifest";

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub id: String,
    /// How many shards the cluster had, if it was made `ON CLUSTER`.
    pub shards: Option<usize>,
    pub databases: Vec<Database>,
    pub tables: Vec<SavedTable>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedTable {
    pub definition: Definition,
    /// The table that holds a materialized view's rows, if it has one of its own.
    pub inner: Option<Definition>,
    /// The fingerprints, oldest first within each partition.
    pub parts: Vec<u64>,
}

impl SavedTable {
    pub fn holder(&self) -> &Definition {
        self.inner.as_ref().unwrap_or(&self.definition)
    }
}

fn place(path: PathBuf) -> Place {
    Place { disk: Arc::new(LocalDisk), path }
}

/// The folder that a user's `name` stands for, if it is inside one of those `allowed`, whatever links lead there.
pub fn locate(allowed: &[PathBuf], name: &str) -> Result<PathBuf> {
    fn real(path: &Path) -> Option<PathBuf> {
        match path.symlink_metadata() {
            Ok(_) => path.canonicalize().ok(),
            Err(_) => Some(real(path.parent()?)?.join(path.file_name()?)),
        }
    }
    if [".zip", ".zipx", ".tar", ".tar.gz", ".tgz", ".tar.zst", ".tzst"].iter().any(|ending| name.ends_with(ending)) {
        fail!(NOT_IMPLEMENTED, "A backup is a folder, and cannot be an archive such as {name}");
    }
    let is_inside = |path: &PathBuf| {
        allowed.iter().filter_map(|it| real(it)).any(|it| path.parent().is_some_and(|above| above.starts_with(it)))
    };
    let goes_up = Path::new(name).components().any(|component| component == Component::ParentDir);
    let found = real(&allowed[0].join(name)).filter(|path| !goes_up && is_inside(path));
    found.ok_or_else(|| error!(BAD_ARGUMENTS, "'{name}' is not inside any <backups><allowed_path>"))
}

pub fn host_folder(shard: usize, replica: usize) -> String {
    format!("shard{}-replica{}", shard + 1, replica + 1)
}

/// The finished folders of a cluster's backup that are of this shard, or of any.
pub fn host_folders(folder: &Path, shard: Option<usize>) -> Vec<PathBuf> {
    let prefix = shard.map_or("shard".to_owned(), |shard| format!("shard{}-", shard + 1));
    let names = LocalDisk.list(folder).unwrap_or_default().into_iter().filter(|name| name.starts_with(&prefix));
    names.map(|name| folder.join(name)).collect()
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Option<Manifest>> {
        let path = folder.join(MANIFEST);
        let read = || decode(&LocalDisk.read(&path)?).map_err(|error| error.context(path.display()));
        LocalDisk.exists(&path)?.then(read).transpose()
    }

    /// The parts of the table at `index`, with every byte checked.
    pub fn open_parts(&self, folder: &Path, index: usize) -> Result<Vec<SnapshotPart>> {
        let open = |(number, fingerprint): (usize, &u64)| {
            let part = Part::open(place(folder.join(format!("{index}/{number}"))))?;
            if part.fingerprint() != *fingerprint {
                fail!(CHECKSUM_DOESNT_MATCH, "{} is not the part that was saved", part.path().display());
            }
            part.verify()?;
            Ok(SnapshotPart { part: Arc::new(part), name: number.to_string(), mutations: Vec::new() })
        };
        let (table, name) = (&self.tables[index], &self.tables[index].definition.name);
        let damaged = |cause: Error| error!(BACKUP_DAMAGED, "The backup of {name} cannot be read: {}", cause.message);
        table.parts.iter().enumerate().map(open).collect::<Result<_>>().map_err(damaged)
    }
}

/// A backup that is being written. Dropping it unfinished removes it.
pub struct Draft {
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub fn new(destination: PathBuf) -> Result<Draft> {
        let path = destination.with_file_name(format!("unfinished-{}", Uuid::new_v4().simple()));
        LocalDisk.create_dir(&path)?;
        Ok(Draft { path, destination })
    }

    /// Returns the part's fingerprint. Pending mutations are applied in `scratch`, which is on the table's own disk.
    pub fn save_part(
        &self,
        (table, number): (usize, usize),
        source: &SnapshotPart,
        expressions: &Arc<dyn Expressions>,
        scratch: &Path,
    ) -> Result<u64> {
        let folder = self.path.join(table.to_string());
        LocalDisk.create_dir(&folder)?;
        let target = place(folder.join(number.to_string()));
        let saved = if source.mutations.is_empty() {
            source.part.copy(target)?
        } else {
            let (scratch, never) = (place(scratch.join(Uuid::new_v4().to_string())), AtomicBool::new(false));
            let mutated =
                Arc::new(pando_storage::mutate(&scratch, expressions, &source.part, &source.mutations, &never)?);
            let saved = mutated.copy(target);
            mutated.remove().and(saved)?
        };
        saved.sync().map(|()| saved.fingerprint())
    }

    pub fn finish(&self, manifest: &Manifest) -> Result<()> {
        LocalDisk.write_atomically(&self.path.join(MANIFEST), &encode(manifest))?;
        LocalDisk.rename(&self.path, &self.destination)?;
        Ok(LocalDisk.sync_parent(&self.destination)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        drop(LocalDisk.remove(&self.path));
    }
}
