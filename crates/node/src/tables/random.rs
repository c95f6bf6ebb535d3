//! `generateRandom(structure, seed, max_string_length, max_array_length)`: random rows without end.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use pando_query::{BatchStream, QueryContext, RowSource, Source, Table};
use pando_sql::Expr;
use pando_storage::Predicate;
use pando_types::{DataType, Field, Result, Value, arrow_schema, batch_of, fail};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::arguments::structure_argument;
use crate::Node;

/// Roughly the values in one batch, counting those inside arrays, and the most in one row.
const BATCH_VALUES: u64 = 1 << 18;
const MAX_ROW_VALUES: u64 = 1 << 24;

#[derive(Clone, Copy)]
struct Generator {
    seed: u64,
    longest_string: u64,
    longest_array: u64,
}

pub async fn table(node: &Node, arguments: &[Expr], context: &QueryContext) -> Result<Table> {
    let [structure, rest @ ..] = arguments else {
        fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "generateRandom needs a structure")
    };
    let (fields, mut numbers) = (structure_argument(node, structure, context).await?, [rand::random(), 10, 10]);
    for (index, argument) in rest.iter().enumerate() {
        match (numbers.get_mut(index), node.engine.constant(argument, context.clone()).await?.1) {
            (Some(_), Value::Null) => {}
            (Some(number), Value::UInt(given)) => *number = given,
            _ => fail!(BAD_ARGUMENTS, "After its structure, generateRandom takes a seed and two greatest lengths"),
        }
    }
    let [seed, longest_string, longest_array] = numbers;
    let generator = Generator { seed, longest_string, longest_array };
    if generator.most_values(&DataType::Tuple(fields.clone())) > MAX_ROW_VALUES {
        fail!(TOO_LARGE_ARRAY_SIZE, "A row of generateRandom may have at most {MAX_ROW_VALUES} values and bytes");
    }
    Ok(Table::of_fields(&fields, Source::Rows(Arc::new(generator))))
}

impl Generator {
    fn most_values(self, ty: &DataType) -> u64 {
        match ty.base() {
            DataType::String => self.longest_string.saturating_add(1),
            DataType::FixedString(size) => *size as u64,
            DataType::Tuple(elements) => {
                elements.iter().map(|element| self.most_values(&element.ty)).fold(1, u64::saturating_add)
            }
            other => {
                other.element().map_or(1, |member| self.most_values(&member).saturating_mul(self.longest_array).max(1))
            }
        }
    }

    fn value(self, ty: &DataType, random: &mut SmallRng) -> Value {
        use DataType as T;
        let mut bytes = |count: usize| Value::Bytes((0..count).map(|_| random.random()).collect());
        match ty.base() {
            T::FixedString(size) if !ty.is_nullable() => bytes(*size),
            T::Uuid | T::IPv6 if !ty.is_nullable() => bytes(16),
            base if ty.is_nullable() => {
                if random.random_ratio(1, 16) {
                    Value::Null
                } else {
                    self.value(base, random)
                }
            }
            T::Bool => random.random::<bool>().into(),
            T::BFloat16 => pando_types::from_bfloat16(random.random()).into(),
            T::Float32 => f32::from_bits(random.random()).into(),
            T::Float64 => f64::from_bits(random.random()).into(),
            T::Decimal { precision, .. } => {
                random.random_range(1 - 10i128.pow((*precision).into())..10i128.pow((*precision).into())).into()
            }
            T::Date32 => random.random::<u16>().into(),
            T::DateTime64 { scale, .. } => {
                random.random_range(0..i64::from(u32::MAX) * 10i64.pow((*scale).into())).into()
            }
            T::Enum8(members) | T::Enum16(members) => members[random.random_range(0..members.len())].1.into(),
            T::String => Value::Bytes(
                (0..random.random_range(0..=self.longest_string)).map(|_| random.random_range(b' '..=b'~')).collect(),
            ),
            T::Tuple(elements) => {
                Value::Tuple(elements.iter().map(|element| self.value(&element.ty, random)).collect())
            }
            other => match (other.element(), other.width()) {
                (Some(member), _) => Value::Array(
                    (0..random.random_range(0..=self.longest_array)).map(|_| self.value(&member, random)).collect(),
                ),
                (_, Some(width)) if other.to_arrow().is_signed_integer() => {
                    (random.random::<i64>() >> (64 - 8 * width)).into()
                }
                (_, Some(width)) => (random.random::<u64>() >> (64 - 8 * width)).into(),
                _ => other.default_value(),
            },
        }
    }
}

#[async_trait]
impl RowSource for Generator {
    async fn read(&self, columns: &[Field], _: &Predicate, _: &QueryContext) -> Result<BatchStream> {
        let (generator, schema) = (*self, arrow_schema(columns));
        // A column's values don't depend on which others are read.
        let with_source = |field: &Field| {
            (field.ty.clone(), SmallRng::seed_from_u64(xxh3_64_with_seed(field.name.as_bytes(), self.seed)))
        };
        let mut sources: Vec<_> = columns.iter().map(with_source).collect();
        let rows = (BATCH_VALUES / self.most_values(&DataType::Tuple(columns.to_vec()))).clamp(1, 8192) as usize;
        let next = move || {
            let column = |(ty, random): &mut (DataType, _)| {
                Value::to_array(ty, &Vec::from_iter((0..rows).map(|_| generator.value(ty, random))))
            };
            batch_of(schema.clone(), sources.iter_mut().map(column).collect::<Result<_>>()?, rows)
        };
        let politely = |batch| async {
            tokio::task::yield_now().await;
            batch
        };
        Ok(stream::repeat_with(next).then(politely).boxed())
    }
}
