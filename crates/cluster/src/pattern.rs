//! The address patterns of `remote()`, such as `ch{01..04}-{a|b}:9000`.

use pando_types::{Result, error, fail};

use crate::Address;

/// The most addresses in a pattern; ClickHouse's figure.
const MAX_ADDRESSES: usize = 1000;

/// The most levels of braces.
const MAX_NESTING: usize = 8;

/// The shards that a pattern stands for, each as its replicas. Commas and ranges make shards, and `|` makes replicas.
pub fn expand_addresses(pattern: &str, default_port: u16) -> Result<Vec<Vec<Address>>> {
    let mut addresses = 0;
    let replicas = |shard: String| {
        let replicas = expand(&shard, '|', 0)?;
        addresses += replicas.len();
        check_count(addresses)?;
        replicas.iter().map(|address| Address::parse(address.trim(), default_port)).collect()
    };
    expand(pattern, ',', 0)?.into_iter().map(replicas).collect()
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_ADDRESSES {
        fail!(BAD_ARGUMENTS, "The pattern stands for more than {MAX_ADDRESSES} addresses");
    }
    Ok(())
}

/// Expands `separator` and ranges, and leaves other braces for the next pass.
fn expand(pattern: &str, separator: char, depth: usize) -> Result<Vec<String>> {
    let (mut finished, mut current) = (Vec::new(), vec![String::new()]);
    let mut rest = pattern;
    while let Some(character) = rest.chars().next() {
        let length = if character == '{' { group_length(rest)? } else { character.len_utf8() };
        let (piece, after) = rest.split_at(length);
        if character == separator {
            finished.append(&mut current);
            current.push(String::new());
        } else {
            let endings = if character == '{' { group(piece, separator, depth)? } else { vec![piece.to_owned()] };
            check_count(finished.len() + current.len() * endings.len())?;
            current = current.iter().flat_map(|start| endings.iter().map(move |end| format!("{start}{end}"))).collect();
        }
        rest = after;
    }
    finished.append(&mut current);
    Ok(finished)
}

fn group_length(text: &str) -> Result<usize> {
    let mut open = 0;
    let closing = text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    });
    closing.map(|index| index + 1).ok_or_else(|| error!(BAD_ARGUMENTS, "A brace in '{text}' is not closed"))
}

fn group(braced: &str, separator: char, depth: usize) -> Result<Vec<String>> {
    let inner = &braced[1..braced.len() - 1];
    if let Some((first, last)) = inner.split_once("..")
        && let (Ok(from), Ok(to)) = (first.parse::<u32>(), last.parse::<u32>())
    {
        let count = to.checked_sub(from).ok_or_else(|| error!(BAD_ARGUMENTS, "The range {braced} runs backwards"))?;
        check_count(count as usize)?;
        let width = if first.len() == last.len() { first.len() } else { 0 };
        return Ok((from..=to).map(|number| format!("{number:0width$}")).collect());
    }
    if depth == MAX_NESTING {
        fail!(BAD_ARGUMENTS, "The braces in '{braced}' are nested too deeply");
    }
    if separator == ',' && !inner.contains(',') {
        Ok(vec![braced.to_owned()])
    } else {
        expand(inner, separator, depth + 1)
    }
}
