//! Matches the names that an input gives its fields to the table's columns.

use itertools::Itertools;
use pando_types::{Field, Result, fail, text};

use crate::Options;
use crate::options::{SKIP_UNKNOWN_FIELDS, USE_HEADER};

/// The column with exactly this name, or else the only one that differs just in letter case and surrounding space.
pub fn find_column(fields: &[Field], name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name == name).or_else(|| {
        let name = name.trim().to_lowercase();
        fields.iter().positions(|field| field.name.to_lowercase() == name).exactly_one().ok()
    })
}

/// For each name, the column that it fills, if any.
///
/// Extra names are skipped, and columns left out get their defaults. But both at once usually means a misspelt name,
/// and would load a column of defaults unnoticed, so that takes an explicit setting.
pub fn match_names(fields: &[Field], names: &[String], options: &Options) -> Result<Vec<Option<usize>>> {
    if !options.settings.get(USE_HEADER) {
        return Ok((0..fields.len()).map(Some).collect());
    }
    let exact = |name: &String| fields.iter().position(|field| field.name == *name);
    let taken = names.iter().filter_map(exact).collect_vec();
    let loose = |name: &String| find_column(fields, name).filter(|column| !taken.contains(column));
    let targets = names.iter().map(|name| exact(name).or_else(|| loose(name))).collect_vec();
    if let Some(&column) = targets.iter().flatten().duplicates().next() {
        fail!(INCORRECT_DATA, "The header names column {} twice", fields[column].name);
    }
    let list = |names: Vec<&String>| names.into_iter().map(|name| text::quote_string(name)).join(", ");
    let unknown =
        list(names.iter().zip(&targets).filter(|(_, target)| target.is_none()).map(|(name, _)| name).collect());
    let missing = list(
        (0..fields.len())
            .filter(|&column| !targets.contains(&Some(column)))
            .map(|column| &fields[column].name)
            .collect(),
    );
    match options.settings.explicit(SKIP_UNKNOWN_FIELDS) {
        _ if targets.iter().all(Option::is_none) => fail!(
            INCORRECT_DATA,
            "The header ({unknown}) names none of the table's columns ({missing}). To take fields in order whatever their \
             names, set input_format_with_names_use_header=0"
        ),
        _ if unknown.is_empty() => {}
        Some(false) => fail!(
            INCORRECT_DATA,
            "The header has {unknown}, which the table lacks, and input_format_skip_unknown_fields is 0"
        ),
        None if !missing.is_empty() => fail!(
            INCORRECT_DATA,
            "The header has {unknown}, which the table lacks, and lacks the table's {missing}. Correct the names, or set \
             input_format_skip_unknown_fields=1 to skip the former and give the latter their defaults"
        ),
        _ => {}
    }
    Ok(targets)
}

/// The fields that some name fills, and for each name its index among them.
pub fn named_fields(fields: &[Field], targets: &[Option<usize>]) -> (Vec<Field>, Vec<Option<usize>>) {
    let mut named = Vec::new();
    let renumber = |target: &Option<usize>| {
        named.push(fields[(*target)?].clone());
        Some(named.len() - 1)
    };
    let targets = targets.iter().map(renumber).collect();
    (named, targets)
}
