//! Just enough of an expression language over unsigned integers to drive keys, casts and mutations without SQL.
//!
//! An expression is `COLUMN` or `COLUMN OPERATOR NUMBER`. `id ! 7` is 0, and fails where `id` is 7.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as Arrow, UInt64Type};
use pando_storage::{Column, CompileOptions, Expression, Expressions};
use pando_types::{DataType, Field, Result, error, fail};

pub struct Language;

struct Formula {
    input: [Field; 1],
    operation: Option<(char, u64)>,
    result: DataType,
}

impl Expressions for Language {
    fn compile(&self, sql: &str, columns: &[Column], options: &CompileOptions) -> Result<Arc<dyn Expression>> {
        let words = Vec::from_iter(sql.split(' '));
        let column = columns.iter().find(|column| column.name == words[0].trim_matches('`'));
        let column = column.ok_or_else(|| error!(UNKNOWN_IDENTIFIER, "No column in {sql}"))?;
        let operation = words.get(2).map(|number| (words[1].parse().unwrap(), number.parse().unwrap()));
        let result = options.result.clone().unwrap_or_else(|| column.ty.clone());
        Ok(Arc::new(Formula { input: [column.field()], operation, result }))
    }

    fn combine(&self, ty: &DataType, _: &ArrayRef, _: &[usize], _: usize) -> Result<ArrayRef> {
        fail!(NOT_IMPLEMENTED, "These tests have no {ty}")
    }
}

impl Expression for Formula {
    fn inputs(&self) -> &[Field] {
        &self.input
    }

    fn result_type(&self) -> &DataType {
        &self.result
    }

    fn can_fail(&self) -> bool {
        self.operation.is_none_or(|(operator, _)| operator == '!')
    }

    fn is_deterministic(&self) -> bool {
        true
    }

    fn evaluate(&self, inputs: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let apply = |value: u64| match self.operation {
            None => Ok(value),
            Some(('+', number)) => Ok(value + number),
            Some(('=', number)) => Ok(u64::from(value == number)),
            Some(('>', number)) => Ok(u64::from(value > number)),
            Some(('!', number)) if value != number => Ok(0),
            Some(_) => fail!(FUNCTION_THROW_IF_VALUE_IS_NON_ZERO, "Failed on {value}"),
        };
        array(numbers(&inputs[0]).into_iter().map(apply).collect::<Result<_>>()?, &self.result)
    }
}

pub fn numbers(values: &ArrayRef) -> Vec<u64> {
    arrow::compute::cast(values, &Arrow::UInt64).unwrap().as_primitive::<UInt64Type>().values().to_vec()
}

pub fn array(numbers: Vec<u64>, ty: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&UInt64Array::from(numbers), &ty.to_arrow(), &strict)
        .map_err(|cause| error!(CANNOT_CONVERT_TYPE, "{cause}"))
}
