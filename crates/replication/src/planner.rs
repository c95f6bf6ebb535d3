//! Chooses what to merge. It does no I/O and reads no clock.
//!
//! A merge is worth its cost when it is balanced: its sources together are several times the largest of them. With a
//! balance of at least b, a row's part grows b times with each rewrite, so the row is rewritten at most log_b(table ÷
//! insert) times, and a partition keeps a few parts for each power of b. The balance asked for falls from 5 to 2 as
//! parts age or pile up, and below that only when a partition is crowded.

use std::ops::Range;

/// Each source holds a block of every column in memory while it is merged.
pub const MAX_SOURCES: usize = 100;
/// Background merges make no larger part, so that one never takes hours. `OPTIMIZE FINAL` may.
const MAX_RESULT_BYTES: u64 = 150 << 30;
/// What a part costs in files, syncs and log entries, as bytes. It makes all tiny parts look alike.
const PART_OVERHEAD_BYTES: u64 = 64 << 10;

const STRICT_BALANCE: f64 = 5.0;
const RELAXED_BALANCE: f64 = 2.0;
/// The age of the youngest source, in seconds, at which the relaxed balance is enough.
const SETTLED_AGE: f64 = 3600.0;
/// The balance starts to relax above the first number of parts in a partition, and is fully relaxed at the second.
const FEW_PARTS: f64 = 20.0;
const MANY_PARTS: f64 = 60.0;
/// Beyond this any neighbours will do: the bound on the number of parts comes before the bound on rewrites.
const CROWDED_PARTS: usize = 150;

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub bytes: u64,
    /// Seconds since it was logged.
    pub age: u32,
    /// The share of a merge's memory that it would take.
    pub memory: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Background,
    /// A user has asked for a merge, so take the best one even if it is not worth its cost.
    Requested,
}

/// How many of these parts, whichever they are, fit in one merge.
pub fn most_sources(parts: &[Candidate]) -> usize {
    (parts.iter().map(|part| part.memory).fold(0.0, f64::max).recip() as usize).clamp(2, MAX_SOURCES)
}

/// The neighbours to merge in one partition. `None` stands for a part that is not available for merging.
pub fn choose_merge(parts: &[Option<Candidate>], urgency: Urgency) -> Option<Range<usize>> {
    let crowding = (parts.len() as f64 - FEW_PARTS) / (MANY_PARTS - FEW_PARTS);
    let any_will_do = urgency == Urgency::Requested || parts.len() > CROWDED_PARTS;
    let mut best: Option<(f64, Range<usize>)> = None;
    for start in 0..parts.len() {
        let (mut total, mut largest, mut youngest, mut memory) = (0, 0, u32::MAX, 0.0);
        for (index, part) in parts[start..].iter().take(MAX_SOURCES).map_while(|part| *part).enumerate() {
            let weight = part.bytes.max(PART_OVERHEAD_BYTES);
            (total, largest, youngest) = (total + weight, largest.max(weight), youngest.min(part.age));
            memory += part.memory;
            if total > MAX_RESULT_BYTES || memory > 1.0 && index >= 2 {
                break;
            }
            let relaxation = crowding.max(f64::from(youngest) / SETTLED_AGE).clamp(0.0, 1.0);
            let wanted = STRICT_BALANCE - (STRICT_BALANCE - RELAXED_BALANCE) * relaxation;
            if index == 0 || !(any_will_do || total as f64 >= wanted * largest as f64) {
                continue;
            }
            // Bytes written for each part removed; for a user, simply as many parts as can be.
            let cost = if urgency == Urgency::Requested { -(index as f64) } else { total as f64 / index as f64 };
            if best.as_ref().is_none_or(|(lowest, _)| cost < *lowest) {
                best = Some((cost, start..start + index + 1));
            }
        }
    }
    best.map(|(_, range)| range)
}
