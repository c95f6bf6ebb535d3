//! CSV spreads a tuple's elements over several fields, at any depth.

use arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;
use pando_types::{DataType, Field, Result, default_array, tuple_array};

use crate::{InputBlock, InputColumn};

/// The fields of a row, with each tuple replaced by its elements.
pub fn csv_leaves(fields: &[Field]) -> Vec<Field> {
    let leaves = |field: &Field| match &field.ty {
        DataType::Tuple(elements) if !elements.is_empty() => {
            let leaf = |(element, number): (&Field, usize)| {
                let name = if element.name.is_empty() { number.to_string() } else { element.name.clone() };
                Field::new(format!("{}.{name}", field.name), element.ty.clone())
            };
            csv_leaves(&elements.iter().zip(1..).map(leaf).collect::<Vec<_>>())
        }
        _ => vec![field.clone()],
    };
    fields.iter().flat_map(leaves).collect()
}

pub fn csv_leaf_columns((field, column): (&Field, &ArrayRef)) -> Vec<ArrayRef> {
    match &field.ty {
        DataType::Tuple(elements) if !elements.is_empty() => {
            elements.iter().zip(column.as_struct().columns()).flat_map(csv_leaf_columns).collect()
        }
        _ => vec![column.clone()],
    }
}

/// Puts the tuples among `fields` together again.
pub fn join_tuples(block: InputBlock, fields: &[Field]) -> Result<InputBlock> {
    let leaf = |field: &Field| block.columns.iter().find(|column| column.field.name == field.name);
    fn assemble(ty: &DataType, leaves: &mut dyn Iterator<Item = ArrayRef>, rows: usize) -> Result<ArrayRef> {
        match ty {
            DataType::Tuple(elements) if !elements.is_empty() => {
                tuple_array(elements.iter().map(|element| assemble(&element.ty, leaves, rows)).try_collect()?, rows)
            }
            _ => leaves.next().map_or_else(|| default_array(ty, rows), Ok),
        }
    }
    let mut columns = Vec::new();
    for field in fields {
        let leaves = csv_leaves(std::slice::from_ref(field));
        if let Some(column) = leaf(field) {
            columns.push(column.clone());
        } else if leaves.iter().any(|field| leaf(field).is_some()) {
            let values = |field: &Field| {
                leaf(field).map_or_else(|| default_array(&field.ty, block.rows), |leaf| Ok(leaf.values.clone()))
            };
            // The column's own default stands in only where all of its fields are left out.
            let omitted = Option::<Vec<_>>::from_iter(leaves.iter().filter_map(leaf).map(|leaf| leaf.omitted.clone()));
            let leaves: Vec<_> = leaves.iter().map(values).try_collect()?;
            columns.push(InputColumn {
                field: field.clone(),
                values: assemble(&field.ty, &mut leaves.into_iter(), block.rows)?,
                omitted: omitted.into_iter().flatten().reduce(|all, next| &all & &next),
            });
        }
    }
    Ok(InputBlock { rows: block.rows, columns })
}
