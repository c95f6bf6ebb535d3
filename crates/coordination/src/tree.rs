//! The embedded store's tree, and what a transaction does to it. No I/O happens here.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::{Committed, Conflict, Error, Mode, Node, Op, Result, Stat, join, parent};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub node: Node,
    /// The number that the next sequential child gets.
    sequence: u32,
}

/// The records that a transaction replaces, or with `None` deletes.
pub(crate) type Changes = BTreeMap<String, Option<Record>>;

/// Who commits a transaction, and when.
pub(crate) struct Stamp {
    pub session: u64,
    pub transaction: u64,
    pub time: i64,
}

pub(crate) struct Tree {
    records: BTreeMap<String, Record>,
}

impl Tree {
    /// Builds a tree from stored records. Child counts are worked out again, as ephemeral nodes are not stored.
    pub fn new(mut records: BTreeMap<String, Record>) -> Tree {
        records.entry("/".into()).or_default();
        records.values_mut().for_each(|record| record.node.stat.children = 0);
        for path in records.keys().skip(1).cloned().collect::<Vec<_>>() {
            if let Some(above) = records.get_mut(parent_or_root(&path)) {
                above.node.stat.children += 1;
            }
        }
        Tree { records }
    }

    pub fn record(&self, path: &str) -> Option<&Record> {
        self.records.get(path)
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.record(path).map(|record| &record.node)
    }

    pub fn children(&self, path: &str) -> Vec<String> {
        let prefix = join(path, "");
        let below = self.records.range::<str, _>((Bound::Excluded(prefix.as_str()), Bound::Unbounded));
        let names = below.map_while(|(path, _)| path.strip_prefix(&prefix));
        names.filter(|name| !name.contains('/')).map(str::to_owned).collect()
    }

    pub fn owned_by(&self, session: u64) -> impl Iterator<Item = &str> {
        let owned = self.records.iter().filter(move |(_, record)| record.node.stat.owner == Some(session));
        owned.map(|(path, _)| path.as_str())
    }

    /// Works out a transaction's effect without applying it, so that it can be made durable before anyone sees it.
    pub fn prepare(&self, operations: Vec<Op>, stamp: &Stamp) -> Result<(Changes, Committed)> {
        let mut draft = Draft { tree: self, changes: Changes::new(), created: Vec::new() };
        for (index, operation) in operations.into_iter().enumerate() {
            let path = operation.path().to_owned();
            draft.apply(operation, stamp).map_err(|kind| Error::Conflict { index, path, kind })?;
        }
        Ok((draft.changes, Committed { created: draft.created }))
    }

    /// Applies one change and returns the node that was there.
    pub fn replace(&mut self, path: &str, record: Option<Record>) -> Option<Node> {
        match record {
            Some(record) => self.records.insert(path.to_owned(), record),
            None => self.records.remove(path),
        }
        .map(|record| record.node)
    }
}

pub(crate) fn parent_or_root(path: &str) -> &str {
    Some(parent(path)).filter(|above| !above.is_empty()).unwrap_or("/")
}

/// The tree as the operations so far would leave it.
struct Draft<'a> {
    tree: &'a Tree,
    changes: Changes,
    created: Vec<String>,
}

impl Draft<'_> {
    fn find(&self, path: &str, version: Option<i32>) -> std::result::Result<&Record, Conflict> {
        let record = self.changes.get(path).map_or_else(|| self.tree.records.get(path), Option::as_ref);
        let record = record.ok_or(Conflict::Missing)?;
        if version.is_some_and(|version| version != record.node.stat.version) {
            return Err(Conflict::Version);
        }
        Ok(record)
    }

    fn apply(&mut self, operation: Op, stamp: &Stamp) -> std::result::Result<(), Conflict> {
        let modified = |stat| Stat { modified_by: stamp.transaction, modified_at: stamp.time, ..stat };
        match operation {
            Op::Check { path, version } => drop(self.find(&path, version)?),
            Op::Set { path, data, version } => {
                let Record { node: Node { stat, .. }, sequence } = *self.find(&path, version)?;
                let stat = modified(Stat { version: stat.version.wrapping_add(1), ..stat });
                self.changes.insert(path, Some(Record { node: Node { data, stat }, sequence }));
            }
            Op::Create { mut path, data, mode } => {
                let mut above = self.find(parent_or_root(&path), None)?.clone();
                if mode == Mode::Sequential {
                    path = format!("{path}{:010}", above.sequence);
                }
                if self.find(&path, None).is_ok() {
                    return Err(Conflict::Exists);
                }
                above.sequence = above.sequence.wrapping_add(1);
                above.node.stat.children += 1;
                let owner = (mode == Mode::Ephemeral).then_some(stamp.session);
                let stat = Stat { created_by: stamp.transaction, created_at: stamp.time, owner, ..Stat::default() };
                self.changes.insert(parent_or_root(&path).to_owned(), Some(above));
                self.changes
                    .insert(path.clone(), Some(Record { node: Node { data, stat: modified(stat) }, sequence: 0 }));
                self.created.push(path);
            }
            Op::Delete { path, version } => {
                if path == "/" || self.find(&path, version)?.node.stat.children > 0 {
                    return Err(Conflict::NotEmpty);
                }
                let mut above = self.find(parent_or_root(&path), None)?.clone();
                above.node.stat.children -= 1;
                self.changes.insert(parent_or_root(&path).to_owned(), Some(above));
                self.changes.insert(path, None);
            }
        }
        Ok(())
    }
}
