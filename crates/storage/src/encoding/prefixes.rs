//! The beginnings that neighbouring strings share, as addresses and paths do in a sorted table.

use arrow::buffer::Buffer;
use pando_types::kernels::append;

use super::ints::{self, Ints};
use super::selection::Selection;
use super::strung::{PADDING, Strung};
use super::wire::{Parsed, Reader, Writer, ensure};

/// This many neighbours get one prefix.
const GROUP: usize = 16;
/// Joining prefixes to strings is a second pass over the text, which pays from this mean length on.
const MIN_MEAN_LENGTH: usize = 12;
const TRIAL_GROUPS: usize = 32;

pub struct Prefixes {
    /// For each string, the number of its prefix.
    numbers: Ints<u32>,
    texts: Strung,
}

fn shared<'a>(group: &[&'a [u8]]) -> &'a [u8] {
    let narrow = |prefix: &'a [u8], string: &&[u8]| match string.starts_with(prefix) {
        true => prefix,
        false => &prefix[..prefix.iter().zip(*string).take_while(|(a, b)| a == b).count()],
    };
    group[1..].iter().fold(group[0], narrow)
}

impl Prefixes {
    /// If the strings share enough, writes their prefixes and cuts those off them.
    pub fn write(strings: &mut [&[u8]], out: &mut Writer) {
        let trial = strings.as_chunks::<GROUP>().0.iter().step_by(1 + strings.len() / GROUP / TRIAL_GROUPS);
        let pays = trial.map(|group| shared(group).len() as isize - MIN_MEAN_LENGTH as isize).sum::<isize>() > 0;
        out.byte(pays.into());
        if !pays {
            return;
        }
        let (mut numbers, mut prefixes) = (Vec::with_capacity(strings.len()), Vec::new());
        for group in strings.chunks_mut(GROUP) {
            let prefix = shared(group);
            prefixes.extend((prefixes.last() != Some(&prefix)).then_some(prefix));
            numbers.resize(numbers.len() + group.len(), prefixes.len() as u32 - 1);
            group.iter_mut().for_each(|string| *string = &string[prefix.len()..]);
        }
        ints::write(&numbers, out);
        out.count(prefixes.len());
        Strung::write(&prefixes.iter().map(|prefix| prefix.len() as u32).collect::<Vec<_>>(), &prefixes.concat(), out);
    }

    pub fn parse(input: &mut Reader, strings: usize) -> Parsed<Option<Self>> {
        if input.byte()? == 0 {
            return Ok(None);
        }
        let (numbers, count) = (Ints::parse(input, strings)?, input.count()?);
        ensure(count <= strings, "there are more prefixes than strings")?;
        Ok(Some(Self { numbers, texts: Strung::parse(input, count)? }))
    }

    pub fn write_kept(prefixes: Option<&Self>, kept: &Selection, out: &mut Writer) -> Parsed<()> {
        out.byte(prefixes.is_some().into());
        let Some(Self { numbers, texts }) = prefixes else { return Ok(()) };
        let mut numbers = numbers.select(kept);
        let used = Selection::new(0..texts.count, Some(&ints::renumber(&mut numbers, texts.count)));
        ints::write(&numbers, out);
        out.count(used.count());
        texts.write_kept(&used, out)
    }

    /// The length of each wanted string's prefix.
    pub fn lengths(&self, wanted: &Selection) -> Vec<u32> {
        ints::translate(&self.numbers.select(wanted), &self.texts.lengths.decode(0..self.texts.count))
    }

    /// Marks the strings in which `needle` starts within the prefix. `ending` gives the rest of each.
    pub fn mark_containing<'a>(
        &self,
        needle: &[u8],
        ending: impl Fn(usize) -> &'a [u8],
        marks: &mut [bool],
    ) -> Parsed<()> {
        // For each prefix, what an ending may start with in order to complete the needle.
        let completions = |ends: &[u32]| -> Vec<&[u8]> {
            let prefix = &self.texts.bytes[ends[0] as usize..ends[1] as usize];
            match memchr::memmem::find(prefix, needle) {
                Some(_) => vec![b""],
                None => (1..needle.len())
                    .filter(|&cut| prefix.ends_with(&needle[..cut]))
                    .map(|cut| &needle[cut..])
                    .collect(),
            }
        };
        let completions: Vec<_> = self.texts.offsets()?.windows(2).map(completions).collect();
        if completions.iter().any(|some| !some.is_empty()) {
            for (string, number) in self.numbers.decode(0..marks.len()).into_iter().enumerate() {
                marks[string] |= completions[number as usize].iter().any(|rest| ending(string).starts_with(rest));
            }
        }
        Ok(())
    }

    /// Puts the wanted strings together from their `endings`, and adds to their `lengths`. The result is padded.
    pub fn join(&self, wanted: &Selection, mut endings: &[u8], lengths: &mut [u32]) -> Parsed<Buffer> {
        let (numbers, offsets) = (self.numbers.select(wanted), self.texts.offsets()?);
        let longest = offsets.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0) as usize;
        let mut text = Vec::with_capacity(endings.len() + longest.min(4 * PADDING) * lengths.len() + 2 * PADDING);
        for (number, length) in numbers.into_iter().zip(lengths) {
            let (start, end) = (offsets[number as usize], offsets[number as usize + 1]);
            append(&mut text, &self.texts.bytes[start as usize..], (end - start) as usize);
            append(&mut text, endings, *length as usize);
            endings = &endings[*length as usize..];
            *length += end - start;
        }
        text.extend([0; PADDING]);
        Ok(Buffer::from_vec(text))
    }
}
