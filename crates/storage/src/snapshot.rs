//! A table at one moment, which all the queries of that moment share.

use std::sync::{Arc, OnceLock};

use pando_types::Result;

use crate::index::{PartIndex, Trust};
use crate::read::Snapshot as PartList;
use crate::{CompiledSchema, Morsel, Predicate, SnapshotPart};

/// Holding it keeps its parts on disk. Clones share the parts, and what has been worked out about them.
#[derive(Clone)]
pub struct Snapshot {
    pub schema: Arc<CompiledSchema>,
    shared: Arc<Shared>,
}

struct Shared {
    all: PartList,
    stored_rows: OnceLock<u64>,
    index: OnceLock<Result<PartIndex>>,
}

impl Snapshot {
    /// `parts` come oldest first within each partition.
    pub fn new(schema: Arc<CompiledSchema>, parts: Vec<SnapshotPart>) -> Self {
        let all = PartList { schema: schema.clone(), parts };
        Self { schema, shared: Arc::new(Shared { all, stored_rows: OnceLock::new(), index: OnceLock::new() }) }
    }

    pub fn parts(&self) -> &[SnapshotPart] {
        &self.shared.all.parts
    }

    /// The number of rows, unless a pending mutation may delete some.
    pub fn rows(&self) -> Option<u64> {
        self.shared.all.rows()
    }

    pub fn estimated_rows(&self) -> u64 {
        *self.shared.stored_rows.get_or_init(|| self.shared.all.estimated_rows())
    }

    /// Morsels that hold every row for which `predicate` is true. They come part by part, each part's in key order.
    /// With `merged` (`FINAL`), they give what a merge of the whole table would leave.
    pub fn plan(&self, predicate: &Predicate, merged: bool) -> Result<Vec<Morsel>> {
        let Shared { all, index, .. } = &*self.shared;
        if predicate.is_anything() || !PartIndex::is_worthwhile(all.parts.len()) {
            return all.plan(predicate, merged);
        }
        let index = index.get_or_init(|| PartIndex::new(&self.schema, &all.parts)).as_ref().map_err(Clone::clone)?;
        let trust = if merged && !self.schema.engine.keeps_all() { Trust::SortingKey } else { Trust::Everything };
        let parts = index.candidates(predicate, trust).into_iter().map(|place| all.parts[place].clone()).collect();
        PartList { schema: self.schema.clone(), parts }.plan(predicate, merged)
    }
}
