//! Whether the client of an insert got its answer.
//!
//! Only the node that the client spoke to, the initiator, can know. It tells the tables that took the rows, which note
//! it in their logs, and it can be asked in the meantime. What a crash leaves unnoted counts as unanswered.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::names::Id;
use crate::ranges::Ranges;
use crate::signal::Signal;

/// Each failed insert splits a run of answered ones. Older runs than these were noted in the logs long ago.
const REMEMBERED_RUNS: usize = 4096;
/// Runs of other nodes, and earlier runs of this one, whose answers are kept.
const REMEMBERED_INITIATORS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    /// One run of one node.
    pub initiator: Id,
    pub serial: u64,
}

/// One try at an insert by one client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    /// Where its initiator takes requests from other replicas.
    pub address: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Waiting,
    Answered,
    /// The client got an error, or left, or the initiator crashed with no record of an answer.
    Unanswered,
    /// The initiator cannot be reached.
    InDoubt,
}

/// The attempts of one initiator that ended in success.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    initiator: Id,
    serials: Ranges,
}

/// A node's own attempts, and what it has heard of others'.
pub struct Attempts {
    initiator: Id,
    address: String,
    known: Mutex<Known>,
    /// Raised when more attempts are known to be answered.
    pub(crate) news: Signal,
}

#[derive(Default)]
struct Known {
    next: u64,
    waiting: Ranges,
    answered: BTreeMap<Id, Ranges>,
    /// The other initiators in `answered`, oldest first.
    heard_from: VecDeque<Id>,
}

impl Attempts {
    pub(crate) fn new(initiator: Id, address: String) -> Attempts {
        Attempts { initiator, address, known: Mutex::default(), news: Signal::default() }
    }

    pub fn begin(self: &Arc<Self>) -> Waiting {
        let mut known = self.known.lock();
        let serial = known.next;
        known.next += 1;
        known.waiting.insert(serial);
        let attempt = Attempt { id: AttemptId { initiator: self.initiator, serial }, address: self.address.clone() };
        Waiting { attempt, attempts: self.clone() }
    }

    /// What is known here, without asking anyone.
    pub fn fate(&self, attempt: AttemptId) -> Fate {
        let known = self.known.lock();
        if known.answered.get(&attempt.initiator).is_some_and(|serials| serials.contains(attempt.serial)) {
            Fate::Answered
        } else if attempt.initiator != self.initiator {
            Fate::InDoubt
        } else if known.waiting.contains(attempt.serial) {
            Fate::Waiting
        } else {
            Fate::Unanswered
        }
    }

    /// The fate of an attempt that was made at this node's address, by this run or an earlier one.
    pub(crate) fn own_fate(&self, attempt: AttemptId) -> Fate {
        Some(self.fate(attempt)).filter(|fate| *fate != Fate::InDoubt).unwrap_or(Fate::Unanswered)
    }

    pub fn answers(&self, initiator: Id) -> Answers {
        Answers { initiator, serials: self.known.lock().answered.get(&initiator).cloned().unwrap_or_default() }
    }

    pub fn learn_answered(&self, AttemptId { initiator, serial }: AttemptId) {
        self.learn(&Answers { initiator, serials: Ranges::from_iter([serial]) });
    }

    pub fn learn(&self, answers: &Answers) {
        let mut known = self.known.lock();
        if answers.initiator != self.initiator && !known.answered.contains_key(&answers.initiator) {
            known.heard_from.push_back(answers.initiator);
        }
        if known.heard_from.len() > REMEMBERED_INITIATORS {
            known.heard_from.pop_front().map(|oldest| known.answered.remove(&oldest));
        }
        let serials = known.answered.entry(answers.initiator).or_default();
        serials.add_all(&answers.serials);
        serials.keep_last_runs(REMEMBERED_RUNS);
        drop(known);
        self.news.raise();
    }
}

/// An attempt whose client is waiting. Dropped without [`answer`](Waiting::answer), it is unanswered.
pub struct Waiting {
    attempt: Attempt,
    attempts: Arc<Attempts>,
}

impl Waiting {
    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    /// The client is still there, and is about to be told of its success.
    pub fn answer(self) {
        self.attempts.learn_answered(self.attempt.id);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.attempts.known.lock().waiting.remove(self.attempt.id.serial);
    }
}
