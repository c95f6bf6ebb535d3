//! The planner's two bounds, over long runs of inserts.

use pando_replication::planner::{Candidate, Urgency, choose_merge, most_sources};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Returns the most parts that there ever were, and how often the average byte was rewritten.
fn grow(inserts: u32, mut size: impl FnMut() -> u64) -> (usize, f64) {
    let (mut parts, mut most, mut inserted, mut rewritten) = (Vec::<(u64, u32)>::new(), 0, 0, 0);
    for now in 0..inserts {
        parts.push((size(), now));
        inserted += parts[parts.len() - 1].0;
        most = most.max(parts.len());
        let candidates = Vec::from_iter(
            parts.iter().map(|(bytes, made)| Some(Candidate { bytes: *bytes, age: now - made, memory: 0.0 })),
        );
        if let Some(chosen) = choose_merge(&candidates, Urgency::Background) {
            let bytes = parts[chosen.clone()].iter().map(|(bytes, _)| bytes).sum();
            parts.splice(chosen, [(bytes, now)]);
            rewritten += bytes;
        }
    }
    (most, rewritten as f64 / inserted as f64)
}

#[test]
fn parts_and_rewrites_stay_few() {
    let mut random = SmallRng::seed_from_u64(1);
    for (most, rewrites) in [grow(50_000, || 1 << 20), grow(50_000, || 1 << random.random_range(8..25))] {
        assert!(most <= 60 && rewrites <= 12.0, "{most} parts, {rewrites} rewrites");
    }
}

#[test]
fn a_merge_never_spans_a_part_that_is_not_available() {
    let part = Some(Candidate { bytes: 1, age: 0, memory: 0.0 });
    assert_eq!(choose_merge(&[part, None, part, part], Urgency::Requested), Some(2..4));
    assert_eq!(choose_merge(&[part, None, part, part], Urgency::Background), None);
}

#[test]
fn a_merge_takes_only_the_parts_that_fit_its_memory_but_at_least_two() {
    for (memory, fitting) in [(0.001, 100), (0.125, 8), (3.0, 2)] {
        let part = Candidate { bytes: 1 << 20, age: 0, memory };
        assert_eq!(choose_merge(&[Some(part); 200], Urgency::Background), Some(0..fitting));
        assert_eq!(most_sources(&[part; 200]), fitting);
    }
}
