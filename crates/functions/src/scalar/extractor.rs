//! Finds what the first group of a regular expression matched, or with no group, what the whole did.

use std::ops::Range;

use memchr::memmem::Finder;
use pando_types::Result;
use regex::bytes::{CaptureLocations, Regex};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::patterns::{compile, regex, sequence_of};

#[derive(Clone)]
pub(super) struct Extractor {
    pattern: Regex,
    groups: CaptureLocations,
    /// The bytes of a match before and after the group, if they are always as many. Tracking groups takes another pass.
    margins: Option<(usize, usize)>,
    /// The text that every match starts with. A search that knows where its match starts needs no pass backwards.
    opening: Option<(Finder<'static>, Rest)>,
}

#[derive(Clone)]
enum Rest {
    /// As many ASCII bytes of a class as there are, and at least this many, as in `id=(\d+)`.
    Run(Box<[bool; 256]>, usize),
    /// The whole pattern, tied to the start.
    Tied(Regex),
}

fn run_of(rest: &[Hir]) -> Option<Rest> {
    let repetition = match rest.as_array().map(|[only]| only.kind())? {
        HirKind::Capture(group) => return run_of(std::slice::from_ref(&group.sub)),
        HirKind::Repetition(repetition) if repetition.greedy && repetition.max.is_none() => repetition,
        _ => return None,
    };
    let HirKind::Class(Class::Unicode(class)) = repetition.sub.kind() else { return None };
    let mut members = Box::new([false; 256]);
    class.to_byte_class()?.iter().for_each(|range| members[range.start().into()..=range.end().into()].fill(true));
    Some(Rest::Run(members, repetition.min as usize))
}

impl Extractor {
    pub fn new(pattern: &[u8]) -> Result<Self> {
        let pattern = regex(pattern)?;
        let parts = sequence_of(&pattern);
        let opening = match parts.first().map(Hir::kind) {
            Some(HirKind::Literal(text)) => {
                let tied = || compile(&format!(r"\A(?:{})", pattern.as_str())).ok().map(Rest::Tied);
                run_of(&parts[1..]).or_else(tied).map(|rest| (Finder::new(&text.0).into_owned(), rest))
            }
            _ => None,
        };
        let margins = if pattern.captures_len() == 1 { Some((0, 0)) } else { margins(&parts) };
        Ok(Self { groups: pattern.capture_locations(), pattern, margins, opening })
    }

    /// The first match, and the text of its group.
    #[inline]
    pub fn find<'a>(&mut self, text: &'a [u8]) -> Option<(Range<usize>, &'a [u8])> {
        if let Some((before, after)) = self.margins {
            let whole = self.whole(text)?;
            return Some((whole.clone(), &text[whole.start + before..whole.end - after]));
        }
        let whole = self.pattern.captures_read(&mut self.groups, text)?;
        Some((whole.range(), self.groups.get(1).map_or(&[], |(start, end)| &text[start..end])))
    }

    #[inline]
    fn whole(&self, text: &[u8]) -> Option<Range<usize>> {
        let Some((opening, rest)) = &self.opening else { return Some(self.pattern.find(text)?.range()) };
        let start = opening.find(text)?;
        let end = match rest {
            Rest::Run(members, fewest) => {
                let after = start + opening.needle().len();
                let length = text[after..].iter().take_while(|&&byte| members[usize::from(byte)]).count();
                (length >= *fewest).then_some(after + length)
            }
            Rest::Tied(tied) => tied.find(&text[start..]).map(|found| start + found.end()),
        };
        // Only the first opening is tried, since trying each could take quadratic time.
        end.map(|end| start..end).or_else(|| Some(self.pattern.find_at(text, start + 1)?.range()))
    }
}

fn margins(parts: &[Hir]) -> Option<(usize, usize)> {
    let group = parts.iter().position(|part| matches!(part.kind(), HirKind::Capture(group) if group.index == 1))?;
    let fixed =
        |part: &Hir| part.properties().maximum_len().filter(|&most| Some(most) == part.properties().minimum_len());
    let bytes = |parts: &[Hir]| parts.iter().map(fixed).sum::<Option<usize>>();
    bytes(&parts[..group]).zip(bytes(&parts[group + 1..]))
}
