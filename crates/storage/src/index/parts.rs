//! Rules out whole groups of parts, so that a query pays little for those that it cannot match.
//!
//! The parts are put in the order of their partition values, and grouped into a tree. Each group knows the range of a
//! subject in its parts. A subject's ranges are worked out when a query first tests it.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use pando_types::Result;

use super::Trust;
use super::range::ValueRange;
use crate::read::Source;
use crate::{CompiledSchema, Predicate, SnapshotPart, Subject, Test};

/// Parts in a group of the lowest level, and groups in one of the next.
const GROUP: usize = 8;

/// A subject's range in each group, by level from the lowest.
type Levels = Vec<Vec<ValueRange>>;

pub struct PartIndex {
    schema: Arc<CompiledSchema>,
    /// Each with its place in the snapshot.
    sources: Vec<(usize, Arc<Source>)>,
    of_partition_key: Vec<OnceLock<Levels>>,
    of_columns: Vec<OnceLock<Levels>>,
}

impl PartIndex {
    pub fn is_worthwhile(parts: usize) -> bool {
        parts > GROUP
    }

    pub fn new(schema: &Arc<CompiledSchema>, parts: &[SnapshotPart]) -> Result<Self> {
        let source = |(place, part): (usize, &SnapshotPart)| Ok((place, Source::new(schema, part.clone(), false)?));
        let mut sources = parts.iter().enumerate().map(source).collect::<Result<Vec<_>>>()?;
        sources.sort_by(|(_, a), (_, b)| a.part.partition_value().cmp(b.part.partition_value()));
        Ok(Self {
            schema: schema.clone(),
            sources,
            of_partition_key: vec![OnceLock::new(); schema.partition_key.len()],
            of_columns: vec![OnceLock::new(); schema.columns.len()],
        })
    }

    /// The places, in order, of the parts that may hold a row that passes.
    pub fn candidates(&self, predicate: &Predicate, trust: Trust) -> Vec<usize> {
        let mut members = vec![0];
        for level in (0..self.height()).rev() {
            let count = self.sources.len().div_ceil(GROUP.pow(level));
            members.retain(|&group| {
                predicate.may_hold(&|subject, test| self.may_pass((level as usize, group), subject, test, trust))
            });
            members = members.into_iter().flat_map(|group| group * GROUP..count.min((group + 1) * GROUP)).collect();
        }
        members.into_iter().map(|member| self.sources[member].0).sorted_unstable().collect()
    }

    /// The number of levels, of which the last has one group.
    fn height(&self) -> u32 {
        self.sources.len().ilog(GROUP) + 1
    }

    fn may_pass(&self, (level, group): (usize, usize), subject: &Subject, test: &Test, trust: Trust) -> bool {
        let passes = |levels: &OnceLock<Levels>, range_in: &dyn Fn(&Source) -> Option<ValueRange>| {
            subject.may_pass(&levels.get_or_init(|| self.levels(range_in))[level][group], test)
        };
        let by_partition = subject
            .partition_members(&self.schema, trust)
            .all(|member| passes(&self.of_partition_key[member], &|source| source.partition_range(member)));
        by_partition
            && subject.trusted_column(&self.schema, trust).is_none_or(|(place, column)| {
                passes(&self.of_columns[place], &|source| source.column_range(column, 0..source.part.granules()))
            })
    }

    fn levels(&self, range_in: &dyn Fn(&Source) -> Option<ValueRange>) -> Levels {
        let grouped = |ranges: &[ValueRange]| ranges.chunks(GROUP).map(ValueRange::covering).collect_vec();
        let of_parts = self.sources.iter().map(|(_, source)| range_in(source).unwrap_or(ValueRange::UNKNOWN));
        let levels = std::iter::successors(Some(grouped(&of_parts.collect_vec())), |below| Some(grouped(below)));
        levels.take(self.height() as usize).collect()
    }
}
