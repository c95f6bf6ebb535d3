//! The paths of `JSON_VALUE` and `JSON_QUERY`, such as `$.items[0 to 2]["unit price"]`.

use std::ops::Range;

use pando_types::{Result, error, text};

use super::document::{Json, Kind};

pub(super) enum Step {
    Key(Vec<u8>),
    /// Places in an array, from 0.
    Places(Vec<Range<usize>>),
    All,
}

pub(super) fn parse(path: &str) -> Result<Vec<Step>> {
    let steps = || {
        let (mut rest, mut steps) = (path.trim().strip_prefix('$')?, Vec::new());
        while !rest.is_empty() {
            let (step, after) = step(rest)?;
            steps.push(step);
            rest = after.trim_start();
        }
        Some(steps)
    };
    steps().ok_or_else(|| error!(BAD_ARGUMENTS, "Cannot read the JSON path {}", text::quote_string(path)))
}

fn step(text: &str) -> Option<(Step, &str)> {
    let (in_brackets, rest) = (text.starts_with('['), text.strip_prefix(['.', '['])?.trim_start());
    if rest.starts_with(['"', '\'']) {
        let (key, length) = text::unquote(rest.as_bytes()).ok()?;
        let after = if in_brackets { rest[length..].trim_start().strip_prefix(']')? } else { &rest[length..] };
        return Some((Step::Key(key), after));
    }
    if !in_brackets {
        let (key, after) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len()));
        return (!key.is_empty()).then(|| (Step::Key(key.into()), after));
    }
    let (inside, after) = rest.split_once(']')?;
    let places = |text: &str| match text.split_once("to") {
        Some((start, end)) => {
            Some(start.trim().parse().ok()?..end.trim().parse().ok()?).filter(|range| !Range::is_empty(range))
        }
        None => text.trim().parse().ok().and_then(|place: usize| Some(place..place.checked_add(1)?)),
    };
    let step = if inside.trim() == "*" {
        Step::All
    } else {
        Step::Places(inside.split(',').map(places).collect::<Option<_>>()?)
    };
    Some((step, after))
}

/// Leaves in `found` what the path leads to from each value that is there now.
pub(super) fn follow(steps: &[Step], found: &mut Vec<Json>) {
    for step in steps {
        let earlier = found.len();
        for index in 0..earlier {
            let json = found[index];
            let members = || json.members().map(|(_, member)| member);
            match (step, json.kind()) {
                (Step::Key(key), _) => found.extend(json.get(key)),
                (Step::Places(all), Kind::Array) => {
                    found.extend(all.iter().flat_map(|one| members().take(one.end).skip(one.start)))
                }
                (Step::Places(_), _) => {}
                (Step::All, Kind::Array) => found.extend(members()),
                (Step::All, _) => found.push(json),
            }
        }
        found.drain(..earlier);
    }
}
