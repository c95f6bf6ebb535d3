//! The arguments that table functions and engines have in common.

use pando_query::QueryContext;
use pando_sql::{Expr, TableFunction};
use pando_types::{DataType, Field, Result, error, fail};

use crate::Node;

/// A name, which may be written bare, quoted or as a constant such as `currentDatabase()`.
pub async fn text_argument(node: &Node, argument: &Expr, context: &QueryContext) -> Result<String> {
    if let Some(text) = argument.as_name().or_else(|| argument.as_str().map(str::to_owned)) {
        return Ok(text);
    }
    let (_, value) = node.engine.constant(argument, context.clone()).await?;
    value.as_str().map(str::to_owned).ok_or_else(|| error!(BAD_ARGUMENTS, "{argument} is neither a name nor a string"))
}

/// The columns that a table function is told to have, as in `'a UInt8, b String'`.
pub async fn structure_argument(node: &Node, argument: &Expr, context: &QueryContext) -> Result<Vec<Field>> {
    match format!("Tuple({})", text_argument(node, argument, context).await?).parse()? {
        DataType::Tuple(fields) if !fields.is_empty() && fields.iter().all(|field| !field.name.is_empty()) => {
            Ok(fields)
        }
        _ => fail!(BAD_ARGUMENTS, "The structure {argument} must give a name and a type for each column"),
    }
}

/// The same for a function that takes nothing else.
pub async fn only_structure(node: &Node, call: &TableFunction, context: &QueryContext) -> Result<Vec<Field>> {
    let [structure] = &call.arguments[..] else {
        fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "{} takes a structure, such as 'a UInt8, b String'", call.name)
    };
    structure_argument(node, structure, context).await
}
