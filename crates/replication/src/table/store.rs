//! A table's folder, and every move of a part into or out of it.
//!
//! | path | holds |
//! |---|---|
//! | `identity` | The id of this disk. |
//! | `state` | The fold of the log, as of a moment ago. |
//! | `parts/ID` | Parts, staged or listed. A name here is whole whenever the log says that this disk holds it. |
//! | `unfinished/` | Parts being made or received. It is emptied at each start. |
//! | `detached/` | Whatever Pando will not use and may not delete. |

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use pando_storage::{CompiledSchema, Disk, MergeOptions, Mutation, Part, PartImport, Place, is_about_the_bytes};
use pando_types::{ErrorKind, Result, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tidy::Disposal;
use super::{Local, Table};
use crate::exchange::Frames;
use crate::fold::{PartRecord, State};
use crate::host::Host;
use crate::layout::STATE_MAGIC;
use crate::names::{Id, PartId, PartName};
use crate::sealed::{seal, unseal};

const IDENTITY_MAGIC: &[u8; 8] = b"PandoDsk";
pub(super) const DETACHED: &str = "detached";
const PARTS: &str = "parts";
const UNFINISHED: &str = "unfinished";
/// Bytes of a part that are read or written in one trip to a blocking thread.
const TRANSFER_BYTES: usize = 1 << 20;
/// A transfer that makes no progress for this long, on the wire or on the disk, has failed.
const TRANSFER_STALL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Identity {
    pub disk: Id,
    /// This disk has joined, and the other members have been told.
    pub announced: bool,
}

pub(super) struct Found {
    pub identity: Option<Identity>,
    pub state: Option<State>,
    pub parts: BTreeMap<PartId, Arc<Part>>,
}

/// Reads a table's folder, creating it if need be.
pub(super) async fn load(host: &Host, folder: &Path) -> Result<Found> {
    let (disk, folder) = (host.config.disk.clone(), folder.to_owned());
    host.blocking(move || {
        disk.remove(&folder.join(UNFINISHED))?;
        disk.create_dirs(&folder, &[PARTS, UNFINISHED, DETACHED])?;
        let identity = read_sealed(&*disk, &folder.join("identity"), IDENTITY_MAGIC)?;
        let state = match read_sealed(&*disk, &folder.join("state"), STATE_MAGIC) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("{}; it will be read from the log again", error.message);
                None
            }
            other => other?.filter(|_| identity.is_some()),
        };
        let mut parts = BTreeMap::new();
        for name in disk.list(&folder.join(PARTS))? {
            let place = Place { disk: disk.clone(), path: folder.join(PARTS).join(&name) };
            match PartId::parse(&name).map(|id| (id, Part::open(place.clone()))) {
                Some((id, Ok(part))) => drop(parts.insert(id, Arc::new(part))),
                Some((_, Err(error))) if !is_about_the_bytes(&error) => return Err(error),
                found => {
                    let reason = if found.is_some() { "broken" } else { "unexpected" };
                    disk.rename(&place.path, &detached_path(&*disk, &folder, reason, &name)?)?;
                }
            }
        }
        Ok(Found { identity, state, parts })
    })
    .await
}

fn read_sealed<T: DeserializeOwned>(disk: &dyn Disk, path: &Path, magic: &[u8; 8]) -> Result<Option<T>> {
    let read = || unseal(magic, &disk.read(path)?).map_err(|error| error.context(path.display()));
    disk.exists(path)?.then(read).transpose()
}

/// A free name in `detached/`.
fn detached_path(disk: &dyn Disk, folder: &Path, reason: &str, name: &str) -> Result<PathBuf> {
    let mut path = folder.join(DETACHED).join(format!("{reason}_{name}"));
    while disk.exists(&path)? {
        path.as_mut_os_string().push("_again");
    }
    tracing::warn!("Setting a part aside as {}", path.display());
    Ok(path)
}

/// Stops blocking work once nobody waits for it.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Table {
    /// Runs work in the table's folder. The table does not finish closing before the work does.
    pub(super) fn on_disk<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Table) -> Result<T> + Send + 'static,
    {
        let (table, busy) = (self.clone(), self.tasks.token());
        self.host.blocking(move || {
            let _busy = busy;
            if table.is_closed() { Err(table.closed()) } else { work(&table) }
        })
    }

    pub(super) fn place_of(&self, id: PartId) -> Place {
        Place { disk: self.host.config.disk.clone(), path: self.config.folder.join(PARTS).join(id.to_string()) }
    }

    fn unfinished_place(&self) -> Place {
        let path = self.config.folder.join(UNFINISHED).join(self.host.new_id().to_string());
        Place { disk: self.host.config.disk.clone(), path }
    }

    pub(super) async fn save_identity(self: &Arc<Self>, announced: bool) -> Result<()> {
        self.on_disk(move |table| {
            let sealed = seal(IDENTITY_MAGIC, &Identity { disk: table.disk, announced })?;
            table.host.config.disk.write_atomically(&table.config.folder.join("identity"), &sealed)?;
            table.inner.lock().announced = announced;
            Ok(())
        })
        .await
    }

    /// Returns the number of bytes written.
    pub(super) async fn save_state(self: &Arc<Self>) -> Result<usize> {
        self.on_disk(|table| {
            let mut saved = table.saved_revision.lock();
            let unsaved = table.look(|inner| (*saved != inner.revision).then(|| (inner.revision, inner.state.clone())));
            let Some((revision, state)) = unsaved else { return Ok(0) };
            let sealed = seal(STATE_MAGIC, &state)?;
            table.host.config.disk.write_atomically(&table.config.folder.join("state"), &sealed)?;
            *saved = revision;
            Ok(sealed.len())
        })
        .await
    }

    /// Syncs a finished part and moves it to its place, unless a sound copy has got there first.
    fn install(&self, id: PartId, name: Option<PartName>, part: Part) -> Result<()> {
        let installed = || {
            part.sync_contents()?;
            let _moving = self.moving.lock();
            match self.look(|inner| inner.local.get(&id).map(|local| local.part.clone())) {
                Some(present) if !present.is_damaged() => return Ok(false),
                Some(damaged) => damaged.rename(detached_path(
                    &*self.host.config.disk,
                    &self.config.folder,
                    "broken",
                    &id.to_string(),
                )?)?,
                None => {}
            }
            part.rename(self.place_of(id).path).map(|()| true)
        };
        match installed() {
            Ok(true) => {
                self.update(|inner| inner.keep(id, Local::new(Arc::new(part), name)));
                Ok(())
            }
            other => part.remove().and(other.map(drop)),
        }
    }

    /// Makes a part from its sources by its recipe.
    pub(super) async fn make(
        self: &Arc<Self>,
        record: PartRecord,
        sources: Vec<Arc<Part>>,
        steps: Vec<Arc<Mutation>>,
    ) -> Result<()> {
        let (guard, place) = (CancelOnDrop::default(), self.unfinished_place());
        let cancel = guard.0.clone();
        self.on_disk(move |table| {
            let expressions = &table.host.config.expressions;
            let part = match record.recipe.and_then(|recipe| Some((recipe.schema, recipe.merge?))) {
                Some((schema, kind)) => {
                    let schema = CompiledSchema::new((*schema).clone(), expressions.clone())?;
                    let options = MergeOptions {
                        time: record.created,
                        deduplicate: kind.deduplicate,
                        cleanup: kind.cleanup,
                        memory: Some(table.host.config.tuning.merge_bytes),
                    };
                    pando_storage::merge(&place, &schema, &sources, &options, &cancel)?
                }
                None => pando_storage::mutate(&place, expressions, &sources[0], &steps, &cancel)?,
            };
            drop(sources);
            table.install(record.id, Some(record.name), part)
        })
        .await
    }

    pub(super) async fn try_mutations(self: &Arc<Self>, part: Arc<Part>, steps: Vec<Arc<Mutation>>) -> Result<()> {
        let guard = CancelOnDrop::default();
        let cancel = guard.0.clone();
        self.on_disk(move |table| pando_storage::try_mutations(&table.host.config.expressions, &part, &steps, &cancel))
            .await
    }

    pub(super) fn export(&self, part: &Arc<Part>) -> Frames {
        let host = self.host.clone();
        let lots = stream::try_unfold(Some(part.export()), move |chunks| {
            host.blocking(move || {
                let (Some(mut chunks), mut lot, mut bytes) = (chunks, Vec::new(), 0) else { return Ok(None) };
                while bytes < TRANSFER_BYTES
                    && let Some(chunk) = chunks.next().transpose()?
                {
                    bytes += chunk.len();
                    lot.push(Ok(chunk));
                }
                Ok(Some((stream::iter(lot), (bytes >= TRANSFER_BYTES).then_some(chunks))))
            })
        });
        lots.try_flatten().boxed()
    }

    /// Stores what another replica has exported, after checking every byte.
    pub(super) async fn receive(
        self: &Arc<Self>,
        id: PartId,
        name: Option<PartName>,
        mut frames: Frames,
    ) -> Result<()> {
        async fn in_time<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
            let stalled = |_| Err(error!(SOCKET_TIMEOUT, "The transfer of a part has stalled"));
            tokio::time::timeout(TRANSFER_STALL, step).await.unwrap_or_else(stalled)
        }
        let write = |mut import: PartImport, lot: Vec<Bytes>| {
            lot.iter().try_for_each(|chunk| import.write(chunk)).map(|()| import)
        };
        let (mut import, mut lot) = (PartImport::new(self.unfinished_place()), Vec::new());
        while let Some(chunk) = in_time(frames.try_next()).await? {
            lot.push(chunk);
            if lot.iter().map(Bytes::len).sum::<usize>() >= TRANSFER_BYTES {
                let lot = std::mem::take(&mut lot);
                import = in_time(self.on_disk(move |_| write(import, lot))).await?;
            }
        }
        self.on_disk(move |table| table.install(id, name, write(import, lot)?.finish()?)).await
    }

    /// Takes these parts off the disk if they are still unwanted. Returns false if a query still reads one of them.
    pub(super) async fn dispose(self: &Arc<Self>, doomed: BTreeMap<PartId, Disposal>) -> Result<bool> {
        if doomed.is_empty() {
            return Ok(true);
        }
        self.on_disk(move |table| {
            let _moving = table.moving.lock();
            let mut all_gone = true;
            let taken = table.update(|inner| {
                let unwanted = table.unwanted(inner);
                let due = |id: &PartId, local: &mut Local| {
                    let Some(how) = doomed.get(id).filter(|how| unwanted.get(id) == Some(how)) else { return false };
                    let is_free = *how == Disposal::Detach || Arc::strong_count(&local.part) == 1;
                    all_gone &= is_free;
                    is_free
                };
                let taken = Vec::from_iter(inner.local.extract_if(.., due));
                taken.iter().for_each(|(id, local)| inner.agenda.note_gone(*id, &local.part));
                inner.leaving = taken.iter().filter_map(|(id, local)| Some((*id, local.name.clone()?))).collect();
                taken
            });
            let removed = taken.into_iter().try_for_each(|(id, Local { part, .. })| match doomed[&id] {
                Disposal::Delete => part.remove(),
                Disposal::Detach => part.rename(detached_path(
                    &*table.host.config.disk,
                    &table.config.folder,
                    "unexpected",
                    &id.to_string(),
                )?),
            });
            table.update(|inner| inner.leaving.clear());
            removed.map(|()| all_gone)
        })
        .await
    }
}
