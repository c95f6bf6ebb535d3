//! An exact set of numbers that stays small when they come in runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges {
    /// The last number of each run, by its first. Runs neither overlap nor touch.
    runs: BTreeMap<u64, u64>,
}

impl Ranges {
    pub fn contains(&self, number: u64) -> bool {
        self.run_of(number).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn insert(&mut self, number: u64) {
        self.insert_run(number, number);
    }

    pub fn remove(&mut self, number: u64) {
        let Some((first, last)) = self.run_of(number) else { return };
        self.runs.remove(&first);
        if first < number {
            self.runs.insert(first, number - 1);
        }
        if number < last {
            self.runs.insert(number + 1, last);
        }
    }

    pub fn add_all(&mut self, other: &Ranges) {
        other.runs.iter().for_each(|(&first, &last)| self.insert_run(first, last));
    }

    /// Forgets the lowest numbers until at most `limit` runs are left.
    pub fn keep_last_runs(&mut self, limit: usize) {
        while self.runs.len() > limit {
            self.runs.pop_first();
        }
    }

    fn run_of(&self, number: u64) -> Option<(u64, u64)> {
        self.runs.range(..=number).next_back().filter(|(_, last)| number <= **last).map(|(first, last)| (*first, *last))
    }

    fn insert_run(&mut self, mut first: u64, mut last: u64) {
        while let Some((&start, &end)) = self.runs.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.runs.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.runs.insert(first, last);
    }
}

impl FromIterator<u64> for Ranges {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut ranges = Ranges::default();
        numbers.into_iter().for_each(|number| ranges.insert(number));
        ranges
    }
}
