//! A table at one moment, which all the queries of that moment share.

use std::sync::{Arc, OnceLock};

use pando_types::Result;

use crate::index::{PartIndex, Trust};
use crate::{CompiledSchema, Morsel, Predicate, SnapshotPart, read};

/// Holding it keeps its parts on disk. Clones share the parts, and what has been worked out about them.
#[derive(Clone)]
pub struct Snapshot {
    pub schema: Arc<CompiledSchema>,
    shared: Arc<Shared>,
}

struct Shared {
    parts: Vec<SnapshotPart>,
    stored_rows: OnceLock<u64>,
    index: OnceLock<Result<PartIndex>>,
}

impl Snapshot {
    /// `parts` come oldest first within each partition.
    pub fn new(schema: Arc<CompiledSchema>, parts: Vec<SnapshotPart>) -> Self {
        Self { schema, shared: Arc::new(Shared { parts, stored_rows: OnceLock::new(), index: OnceLock::new() }) }
    }

    pub fn parts(&self) -> &[SnapshotPart] {
        &self.shared.parts
    }

    pub fn estimated_rows(&self) -> u64 {
        *self.shared.stored_rows.get_or_init(|| self.parts().iter().map(|part| part.part.rows()).sum())
    }

    /// Morsels that hold every row for which `predicate` is true. They come part by part, each part's in key order.
    /// With `merged` (`FINAL`), they give what a merge of the whole table would leave.
    pub fn plan(&self, predicate: &Predicate, merged: bool) -> Result<Vec<Morsel>> {
        let (Shared { parts, index, .. }, merged) = (&*self.shared, merged && !self.schema.engine.keeps_all());
        if predicate.is_anything() || !PartIndex::is_worthwhile(parts.len()) {
            return read::plan(&self.schema, parts.iter(), predicate, merged);
        }
        let index = index.get_or_init(|| PartIndex::new(&self.schema, parts)).as_ref().map_err(Clone::clone)?;
        let candidates = index.candidates(predicate, if merged { Trust::SortingKey } else { Trust::Everything });
        read::plan(&self.schema, candidates.into_iter().map(|place| &parts[place]), predicate, merged)
    }
}
