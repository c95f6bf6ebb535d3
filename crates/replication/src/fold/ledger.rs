//! The inserts that a table remembers, and the rule for what counts as a retry.
//!
//! An insert repeats an earlier one if it has that one's token; or its query id and bytes; or its bytes alone, when
//! the earlier client never got an answer. Only the last needs anything that is not in the log, and [`Ledger::judge`]
//! names the attempts to ask about.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::attempts::{Attempt, AttemptId, Fate};
use crate::identity::{Delivery, InsertId, Matching};
use crate::names::{Id, PartName};
use crate::ranges::Ranges;

/// Sorts by digest, so that the inserts which may repeat one another are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InsertKey {
    pub digest: u128,
    pub attempt: AttemptId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub blocks: Vec<Block>,
    pub query: Option<u64>,
    pub delivery: Option<Delivery>,
    /// Whether its client named it with a token or a query id, and so relies on its being remembered.
    pub named: bool,
    /// Where to ask whether it was answered. `None` once it can no longer pair with a repeat of its bytes.
    pub initiator: Option<String>,
    /// Some of its blocks went with a lost disk and others did not, so a retry can be neither stored nor dropped.
    pub torn: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub partition: String,
    pub number: u64,
}

impl Block {
    pub fn is_in(&self, part: &PartName) -> bool {
        self.partition == part.partition && (part.first..=part.last).contains(&self.number)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Store,
    /// The rows are stored already, by this insert.
    Repeat(InsertKey),
    /// Nothing is to be stored or logged: a delivery made long ago, or an attempt that its own retry has overtaken.
    Skip,
    /// Judge again once the fates of these attempts are known.
    Ask(Vec<Attempt>),
}

/// What has been learnt for judging one insert.
#[derive(Clone, Debug, Default)]
pub struct Inquiry {
    /// Earlier attempts with the same bytes. Each fate was learnt after this insert began, so a client that was still
    /// waiting then is not the one who sent it.
    fates: BTreeMap<AttemptId, Fate>,
    /// The inserts with the same bytes that were in the log when this one's own fate was last learnt.
    twins: BTreeSet<AttemptId>,
}

impl Inquiry {
    pub fn learn(&mut self, twins: BTreeSet<AttemptId>, fates: impl IntoIterator<Item = (AttemptId, Fate)>) {
        self.twins = twins;
        self.fates.extend(fates);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// With the order in which they came.
    inserts: BTreeMap<InsertKey, (u64, Stored)>,
    count: u64,
    /// The inserts that may yet pair with a repeat.
    open: BTreeSet<InsertKey>,
    /// Never forgotten, since a spool may replay after any delay.
    deliveries: BTreeMap<Id, Ranges>,
}

impl Ledger {
    pub fn get(&self, key: &InsertKey) -> Option<&Stored> {
        self.inserts.get(key).map(|(_, stored)| stored)
    }

    pub fn open_attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.open.iter().map(|key| key.attempt)
    }

    pub fn twins(&self, digest: u128) -> impl Iterator<Item = (&InsertKey, &Stored)> {
        let from = InsertKey { digest, attempt: AttemptId::default() };
        self.inserts
            .range(from..)
            .take_while(move |(key, _)| key.digest == digest)
            .map(|(key, (_, stored))| (key, stored))
    }

    pub fn judge(&self, id: &InsertId, inquiry: &Inquiry) -> Verdict {
        if self.inserts.contains_key(&id.key()) {
            return Verdict::Repeat(id.key());
        }
        if id
            .delivery
            .is_some_and(|sent| self.deliveries.get(&sent.sender).is_some_and(|all| all.contains(sent.number)))
        {
            return Verdict::Skip;
        }
        if id.matching == Matching::Never {
            return Verdict::Store;
        }
        let certain =
            |stored: &Stored| id.matching != Matching::Retries || (id.query.is_some() && id.query == stored.query);
        let matches = self.twins(id.digest).filter(|(_, stored)| certain(stored));
        if let Some((key, _)) = matches.max_by_key(|(_, stored)| stored.initiator.is_some()) {
            return Verdict::Repeat(*key);
        }

        // An attempt can outlive its client and arrive after the retry, so a new twin puts its own fate in question.
        if self.twins(id.digest).any(|(key, _)| !inquiry.twins.contains(&key.attempt)) {
            let unknown = self.twins(id.digest).filter(|(key, _)| !inquiry.fates.contains_key(&key.attempt));
            let open = unknown
                .filter_map(|(key, stored)| Some(Attempt { id: key.attempt, address: stored.initiator.clone()? }));
            return Verdict::Ask(open.chain([id.attempt.clone()]).collect());
        }
        if inquiry.fates.get(&id.attempt.id) == Some(&Fate::Unanswered) && self.twins(id.digest).next().is_some() {
            return Verdict::Skip;
        }
        let unanswered =
            |key: &InsertKey| matches!(inquiry.fates.get(&key.attempt), Some(Fate::Unanswered | Fate::InDoubt));
        let mut earlier = self.twins(id.digest).filter(|(key, _)| self.open.contains(key) && unanswered(key));
        earlier.next().map_or(Verdict::Store, |(key, _)| Verdict::Repeat(*key))
    }

    pub(super) fn remember(&mut self, key: InsertKey, stored: Stored, window: usize) {
        if let Some(delivery) = stored.delivery {
            self.deliveries.entry(delivery.sender).or_default().insert(delivery.number);
        }
        if stored.initiator.is_some() {
            self.open.insert(key);
        }
        self.count += 1;
        self.inserts.insert(key, (self.count, stored));
        if self.count.is_multiple_of((window as u64 / 4).max(1)) {
            self.evict(window);
        }
    }

    /// Keeps the last `window` inserts that a retry may need, and as many again of the rest. A flood of answered,
    /// nameless inserts therefore pushes out nothing that matters.
    fn evict(&mut self, window: usize) {
        let needed = |stored: &Stored| stored.named || stored.initiator.is_some();
        for class in [true, false] {
            let members = self.inserts.iter().filter(|(_, (_, stored))| needed(stored) == class);
            let mut members: Vec<_> = members.map(|(key, (order, _))| (*order, *key)).collect();
            members.sort_unstable();
            for (_, key) in members.iter().rev().skip(window) {
                self.forget(key);
            }
        }
    }

    fn forget(&mut self, key: &InsertKey) -> Option<Stored> {
        self.open.remove(key);
        self.inserts.remove(key).map(|(_, stored)| stored)
    }

    pub(super) fn close(&mut self, closes: impl Fn(&InsertKey) -> bool) {
        for key in self.open.extract_if(.., |key| closes(key)) {
            if let Some((_, stored)) = self.inserts.get_mut(&key) {
                stored.initiator = None;
            }
        }
    }

    /// Frees the ids of inserts whose blocks are all gone. If they were `lost` rather than dropped, a replay is welcome
    /// too, and an insert that lost only some blocks is marked.
    pub(super) fn release(&mut self, gone: impl Fn(&Block) -> bool, lost: bool) {
        let mut freed = Vec::new();
        for (key, (_, stored)) in &mut self.inserts {
            match stored.blocks.iter().filter(|block| gone(block)).count() {
                0 => {}
                count if count == stored.blocks.len() => freed.push(*key),
                _ => stored.torn |= lost,
            }
        }
        for key in freed {
            if let Some(delivery) = self.forget(&key).and_then(|stored| stored.delivery).filter(|_| lost) {
                self.deliveries.entry(delivery.sender).or_default().remove(delivery.number);
            }
        }
    }
}
