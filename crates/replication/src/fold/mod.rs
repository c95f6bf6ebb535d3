//! Folds a table's log into what the table should be.
//!
//! The coordinator orders the entries; [`State::apply`] gives them meaning. It reads no clock, disk or network, so
//! replicas at the same position agree. It cannot fail either: an entry is appended at position N only if its author
//! made it from the state at N − 1.
//!
//! Not here: getting the bytes. Each replica's queue fetches or makes what the state lists and its disk lacks.

mod blocks;
mod entry;
mod ledger;
mod parts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use pando_storage::{Mutation, TableSchema};
use serde::{Deserialize, Serialize};

pub use blocks::Blocks;
pub use entry::{Change, Entry, Progress};
pub use ledger::{Block, Inquiry, InsertKey, Ledger, Stored, Verdict};
pub use parts::{MergeKind, PartRecord, Recipe};

use crate::names::{Id, PartId, PartName};

/// Inserts remembered for matching retries, unless `replicated_deduplication_window` says otherwise.
const DEFAULT_WINDOW: usize = 10_000;
/// Even with matching off, an insert that fails over to another replica must find its first copy.
const SMALLEST_WINDOW: usize = 100;
/// Finished mutations kept for `system.mutations`.
const FINISHED_MUTATIONS: usize = 100;
/// The length of the lists of cluster statements, past writers and lost parts. Beyond it the oldest is forgotten.
const HISTORY: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    /// Set when the table is created, and kept when it is restored.
    pub lineage: Id,
    /// Set when the table is created or restored.
    pub incarnation: Id,
    /// The last entry applied.
    pub position: u64,
    pub schema: Arc<TableSchema>,
    pub schema_version: u64,
    pub members: BTreeMap<String, Member>,
    pub parts: BTreeMap<PartName, PartRecord>,
    /// Kept and copied like any part, but not read. Each has the schema that it was detached under.
    pub detached: BTreeMap<PartName, (PartRecord, Arc<TableSchema>)>,
    pub blocks: Blocks,
    pub mutations: BTreeMap<u64, MutationRecord>,
    pub next_mutation: u64,
    pub ledger: Ledger,
    /// Parts that were given up with rows that no other part has. A copy that turns up is set aside, not deleted.
    pub lost: VecDeque<(PartId, PartName)>,
    statements: VecDeque<String>,
    past_writers: VecDeque<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub disk: Id,
    pub address: String,
    pub progress: Progress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MutationRecord {
    pub number: u64,
    /// As users name it.
    pub id: String,
    pub replica: String,
    pub created: u32,
    /// As the user wrote them.
    pub commands: String,
    pub steps: Vec<Step>,
    /// The partitions that it changes, each with the block number that names its results there.
    pub blocks: BTreeMap<String, u64>,
    /// It goes with a change of schema, which readers rely on it for.
    pub alters_schema: bool,
    pub killed: bool,
}

/// One command of a mutation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The id of the one partition that it is for, if it is not for all.
    pub partition: Option<String>,
    pub mutation: Arc<Mutation>,
}

impl Step {
    pub fn is_for(&self, partition: &str) -> bool {
        self.partition.as_ref().is_none_or(|only| only == partition)
    }
}

impl State {
    pub fn new(id: Id, schema: TableSchema, blocks: Blocks) -> State {
        State {
            lineage: id,
            incarnation: id,
            position: 0,
            schema: Arc::new(schema),
            schema_version: 0,
            members: BTreeMap::new(),
            parts: BTreeMap::new(),
            detached: BTreeMap::new(),
            blocks,
            mutations: BTreeMap::new(),
            next_mutation: 0,
            ledger: Ledger::default(),
            lost: VecDeque::new(),
            statements: VecDeque::new(),
            past_writers: VecDeque::new(),
        }
    }

    pub fn apply(&mut self, entry: &Entry) {
        self.position += 1;
        for change in &entry.changes {
            self.change(change, entry);
        }
        if let Some(author) = self.members.get_mut(&entry.replica) {
            author.progress = entry.progress.clone();
        }
        if let Some(statement) = &entry.ddl {
            push_bounded(&mut self.statements, statement.clone());
        }
    }

    fn change(&mut self, change: &Change, entry: &Entry) {
        let author = self.members.get(&entry.replica).map(|member| member.disk).unwrap_or_default();
        match change {
            Change::Join { disk, address } => {
                let member = Member { disk: *disk, address: address.clone(), progress: entry.progress.clone() };
                let before = self.members.insert(entry.replica.clone(), member);
                self.retire(before);
            }
            Change::Leave { replica } => {
                let before = self.members.remove(replica);
                self.retire(before);
            }
            Change::Add { name, id, holders } => {
                let holders = holders.iter().copied().filter(|disk| self.has_disk(*disk)).collect();
                self.add(PartRecord { holders, ..PartRecord::new(*id, name.clone(), entry.time) });
            }
            Change::Insert { key, stored } => {
                self.ledger.remember(*key, stored.clone(), self.deduplication_window().max(SMALLEST_WINDOW));
            }
            Change::Paired { key } => self.ledger.close(|open| open == key),
            Change::Answered { initiator, serials } => {
                self.ledger.close(|open| open.attempt.initiator == *initiator && serials.contains(open.attempt.serial));
            }
            Change::Merge { sources, into, id, kind } => {
                self.derive(PartRecord::new(*id, into.clone(), entry.time), sources, Some(kind.clone()));
            }
            Change::Mutate { source, to, id } => {
                self.derive(PartRecord::new(*id, to.clone(), entry.time), std::slice::from_ref(source), None);
            }
            Change::Cancel { name } => {
                self.parts.entry(name.clone()).and_modify(|part| part.recipe = None);
                self.update_holders(|_| false, |_| {});
            }
            Change::Mutation(mutation) => self.start_mutation(mutation),
            Change::Kill { number } => {
                self.mutations.entry(*number).and_modify(|mutation| mutation.killed = true);
                self.parts.values_mut().for_each(|part| part.pending.retain(|pending| pending != number));
            }
            Change::Schema(schema) => (self.schema, self.schema_version) = (schema.clone(), self.schema_version + 1),
            Change::Drop { parts, forget_inserts } => {
                self.take(parts);
                if *forget_inserts {
                    let ends =
                        BTreeMap::from_iter(parts.iter().map(|part| ((part.partition.clone(), part.last), part)));
                    let around = |block: &Block| ends.range((block.partition.clone(), block.number)..).next();
                    self.ledger.release(|block| around(block).is_some_and(|(_, part)| block.is_in(part)), false);
                }
            }
            Change::Detach { parts } => {
                for part in self.take(parts) {
                    self.detached.insert(part.name.clone(), (part, self.schema.clone()));
                }
            }
            Change::Attach { detached, name } => {
                if let Some((part, _)) = self.detached.remove(detached) {
                    self.add(PartRecord { name: name.clone(), ..part });
                }
            }
            Change::DropDetached { parts } => self.detached.retain(|name, _| !parts.contains(name)),
            Change::Holds { parts } => {
                let parts = BTreeSet::from_iter(parts.iter().copied());
                self.update_holders(|id| parts.contains(&id), |part| part.add_holder(author, &parts))
            }
            Change::Lacks { parts } => {
                let parts = BTreeSet::from_iter(parts);
                let is_lacked = |id| parts.contains(&id);
                self.update_holders(is_lacked, |part| part.remove_holder(author, &is_lacked))
            }
        }
    }

    fn add(&mut self, part: PartRecord) {
        self.blocks.mark_used(&part.name.partition, part.name.last);
        self.parts.insert(part.name.clone(), part);
    }

    fn take(&mut self, names: &[PartName]) -> Vec<PartRecord> {
        names.iter().filter_map(|name| self.parts.remove(name)).collect()
    }

    fn derive(&mut self, result: PartRecord, sources: &[PartName], merge: Option<MergeKind>) {
        let (sources, recipe) = (self.take(sources), Some(Recipe { schema: self.schema.clone(), merge }));
        self.add(PartRecord { sources, recipe, ..result });
    }

    fn start_mutation(&mut self, mutation: &MutationRecord) {
        for (partition, block) in &mutation.blocks {
            self.blocks.mark_used(partition, *block);
        }
        if let (Blocks::Shared(next), true) = (&mut self.blocks, mutation.blocks.is_empty()) {
            *next += 1;
        }
        let affected = self.parts.values_mut().filter(|part| mutation.blocks.contains_key(&part.name.partition));
        affected.for_each(|part| part.pending.push(mutation.number));
        self.mutations.insert(mutation.number, mutation.clone());
        self.next_mutation = mutation.number + 1;
        self.expendable_mutations(self.next_mutation).iter().for_each(|number| drop(self.mutations.remove(number)));
    }

    /// The mutations that are forgotten once `count` have been started: the old ones that no part still needs.
    pub fn expendable_mutations(&self, count: u64) -> Vec<u64> {
        let needed: BTreeSet<_> = self.roots().flat_map(PartRecord::tree).flat_map(|part| &part.pending).collect();
        let old = self.mutations.range(..count.saturating_sub(FINISHED_MUTATIONS as u64));
        old.map(|(number, _)| *number).filter(|number| !needed.contains(number)).collect()
    }

    /// Fences a member's writer, and gives up its disk unless that has joined again.
    fn retire(&mut self, member: Option<Member>) {
        let Some(Member { disk, progress, .. }) = member else { return };
        push_bounded(&mut self.past_writers, progress.writer);
        if !self.has_disk(disk) {
            self.update_holders(|_| true, |part| part.remove_holder(disk, &|_| true));
        }
    }

    /// Applies `update` to the trees that have a part which it `concerns`. Parts that are out of reach afterwards fall
    /// back to what survives of their sources.
    fn update_holders(&mut self, concerns: impl Fn(PartId) -> bool, update: impl Fn(&mut PartRecord)) {
        let may_change =
            |record: &PartRecord| concerns(record.id) || record.recipe.is_none() && record.holders.is_empty();
        let mut given_up = Vec::new();
        let mut settle = |mut part: PartRecord| {
            let before: Vec<_> = part
                .tree()
                .filter(|record| record.recipe.is_none())
                .map(|record| (record.id, record.name.clone()))
                .collect();
            let id = part.id;
            update(&mut part);
            let left = part.settle();
            if left.first().is_none_or(|first| first.id != id) {
                given_up.extend(before.into_iter().filter(|(_, name)| !covered(name, &left)));
            }
            left
        };
        let changing = self.parts.extract_if(.., |_, root| root.has_in_tree(&may_change));
        let settled = Vec::from_iter(changing.flat_map(|(_, root)| settle(root)));
        self.parts.extend(settled.into_iter().map(|part| (part.name.clone(), part)));
        for (part, schema) in std::mem::take(&mut self.detached).into_values() {
            self.detached.extend(settle(part).into_iter().map(|part| (part.name.clone(), (part, schema.clone()))));
        }
        if !given_up.is_empty() {
            let survives = |block: &Block| self.parts.keys().any(|part| block.is_in(part));
            self.ledger.release(|block| given_up.iter().any(|(_, part)| block.is_in(part)) && !survives(block), true);
            given_up.into_iter().for_each(|part| push_bounded(&mut self.lost, part));
        }
    }

    /// The active and the detached parts.
    pub fn roots(&self) -> impl Iterator<Item = &PartRecord> {
        self.parts.values().chain(self.detached.values().map(|(part, _)| part))
    }

    /// The detached parts, and all that they come from.
    pub fn detached_ids(&self) -> BTreeSet<PartId> {
        self.detached.values().flat_map(|(root, _)| root.tree()).map(|record| record.id).collect()
    }

    /// What the log says of a part now, if it still lists it.
    pub fn current(&self, record: &PartRecord) -> Option<&PartRecord> {
        let roots = self.parts.get(&record.name).into_iter().chain(self.partition(&record.name.partition));
        let roots = roots.chain(self.detached.values().map(|(root, _)| root));
        roots.flat_map(PartRecord::tree).find(|listed| listed.id == record.id)
    }

    fn has_disk(&self, disk: Id) -> bool {
        self.members.values().any(|member| member.disk == disk)
    }

    pub fn has_run(&self, statement: &str) -> bool {
        self.statements.iter().any(|done| done == statement)
    }

    /// Whether the log may yet come to list this part; `None` if its writer is unknown here.
    pub fn may_be_added(&self, part: PartId) -> Option<bool> {
        match self.members.values().map(|member| &member.progress).find(|progress| progress.writer == part.writer) {
            Some(progress) => Some(part.serial >= progress.next_part || progress.staged.contains(part.serial)),
            None => self.past_writers.contains(&part.writer).then_some(false),
        }
    }

    pub fn deduplication_window(&self) -> usize {
        self.schema.number_setting("replicated_deduplication_window").unwrap_or(DEFAULT_WINDOW)
    }

    /// What these mutations do to a partition, in order.
    pub fn steps(&self, numbers: &[u64], partition: &str) -> Vec<Arc<Mutation>> {
        let steps = numbers.iter().flat_map(|number| &self.mutations[number].steps);
        steps.filter(|step| step.is_for(partition)).map(|step| step.mutation.clone()).collect()
    }

    pub fn partition(&self, id: &str) -> impl Iterator<Item = &PartRecord> {
        let from = self.parts.range(PartName::of_block(id, 0)..).map(|(_, part)| part);
        from.take_while(move |part| part.name.partition == id)
    }
}

/// Whether `parts`, in order, cover every block of `name`.
fn covered(name: &PartName, parts: &[PartRecord]) -> bool {
    let reach =
        |next: u64, part: &PartRecord| if part.name.first <= next { next.max(part.name.last + 1) } else { next };
    parts.iter().fold(name.first, reach) > name.last
}

fn push_bounded<T>(history: &mut VecDeque<T>, item: T) {
    history.push_back(item);
    if history.len() > HISTORY {
        history.pop_front();
    }
}
