//! A stand-in for the query engine: columns and integers, joined by operators that apply from left to right.

use std::sync::Arc;

use arrow::array::ArrayRef;
use pando_storage::{Column, CompileOptions, Expression, Expressions};
use pando_types::{DataType, Field, Result, TimeZone, Value, error, text};

pub struct Arithmetic;

struct Chain {
    words: Vec<String>,
    inputs: Vec<Field>,
    ty: DataType,
}

impl Expressions for Arithmetic {
    fn compile(&self, sql: &str, columns: &[Column], options: &CompileOptions) -> Result<Arc<dyn Expression>> {
        let words: Vec<String> = sql.split(' ').map(str::to_owned).collect();
        let inputs: Vec<_> = columns.iter().filter(|column| words.contains(&column.name)).map(Column::field).collect();
        let first = inputs.iter().find(|input| input.name == words[0]).map(|input| input.ty.clone());
        let ty = options.result.clone().or(first).unwrap_or(DataType::Int64);
        Ok(Arc::new(Chain { words, inputs, ty }))
    }

    /// Every state is taken for a `max`.
    fn combine(&self, ty: &DataType, values: &ArrayRef, groups: &[usize], group_count: usize) -> Result<ArrayRef> {
        let mut greatest = vec![None; group_count];
        for (value, &group) in Value::all_of(values).into_iter().zip(groups) {
            greatest[group] = greatest[group].take().max(Some(value));
        }
        Value::to_array(ty, &greatest.into_iter().flatten().collect::<Vec<_>>())
    }
}

impl Chain {
    fn row(&self, inputs: &[ArrayRef], row: usize) -> Result<Value> {
        let operand = |word: &String| match self.inputs.iter().position(|input| input.name == *word) {
            Some(input) => Value::from_array(&inputs[input], row),
            None => Value::Int(word.parse().expect("an operand is a column or an integer")),
        };
        let mut value = operand(&self.words[0]);
        for pair in self.words[1..].chunks(2) {
            let (a, b) = (value.as_i128().unwrap(), operand(&pair[1]).as_i128().unwrap());
            let divided = || a.checked_div(b).ok_or_else(|| error!(ILLEGAL_DIVISION, "Division by zero"));
            value = Value::Int128(match pair[0].as_str() {
                "+" => a + b,
                "*" => a * b,
                "%" => a % b,
                "/" => divided()?,
                "=" => (a == b).into(),
                "<" => (a < b).into(),
                other => panic!("unknown operator {other}"),
            });
        }
        match (value.as_i128(), value.as_bytes()) {
            (Some(number), _) if self.ty.is_string() => Ok(number.to_string().into()),
            (_, Some(bytes)) => text::parse_value(&self.ty, bytes, TimeZone::UTC),
            _ => Ok(value),
        }
    }
}

impl Expression for Chain {
    fn inputs(&self) -> &[Field] {
        &self.inputs
    }

    fn result_type(&self) -> &DataType {
        &self.ty
    }

    fn can_fail(&self) -> bool {
        self.words.iter().any(|word| word == "/")
    }

    fn is_deterministic(&self) -> bool {
        true
    }

    fn evaluate(&self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        Value::to_array(&self.ty, &(0..rows).map(|row| self.row(inputs, row)).collect::<Result<Vec<_>>>()?)
    }
}
