//! Which partition a row belongs to, and what a partition is called.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use itertools::Itertools;
use pando_types::{DataType, Result, TimeZone, Value, text};

use crate::CompiledSchema;
use crate::compiled::evaluate_all;
use crate::sort::{Given, SortKey};

impl CompiledSchema {
    pub fn partition_types(&self) -> Vec<DataType> {
        self.partition_key.iter().map(|formula| formula.ty.clone()).collect()
    }

    /// `all`, or the key's integers and dates joined by `-`, as in ClickHouse. Any other key gives a hash.
    pub fn partition_id(&self, key: &[Value]) -> String {
        let member = |(ty, value): (DataType, &Value)| match ty.plain() {
            DataType::Date => Some(pando_types::time::date_of(value.as_i64()?).format("%Y%m%d").to_string()),
            DataType::Nullable(_) | DataType::Decimal { .. } | DataType::DateTime64 { .. } => None,
            _ => value.as_i128().map(|number| number.to_string()),
        };
        match self.partition_types().into_iter().zip(key).map(member).collect::<Option<Vec<_>>>() {
            Some(members) if members.is_empty() => "all".to_owned(),
            Some(members) => members.join("-"),
            None => {
                let bytes = postcard::to_vec(key).expect("values can be serialised");
                format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&bytes))
            }
        }
    }

    /// The key as `system.parts` shows it. Times whose type names no zone are in UTC.
    pub fn partition_text(&self, key: &[Value]) -> String {
        let mut out = Vec::new();
        match (self.partition_types().as_slice(), key) {
            ([], _) => out.extend(b"tuple()"),
            ([ty], [value]) => text::write_value(ty, value, TimeZone::UTC, &mut out),
            (types, _) => text::write_value(
                &DataType::tuple(types.to_vec()),
                &Value::Tuple(key.to_vec()),
                TimeZone::UTC,
                &mut out,
            ),
        }
        String::from_utf8_lossy(&out).into_owned()
    }

    /// Each partition's id and rows, in the order in which the partitions first come up. Rows keep their order.
    pub fn split_by_partition(&self, batch: &RecordBatch) -> Result<Vec<(String, RecordBatch)>> {
        if batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let members = evaluate_all(&self.partition_key, batch)?;
        let id = |row: u32| self.partition_id(&key_at(&members, row as usize));
        let last = batch.num_rows() - 1;
        if members.iter().all(|member| *member.slice(0, last) == *member.slice(1, last)) {
            return Ok(vec![(id(0), batch.clone())]);
        }
        let key = SortKey::new(&members, batch.num_rows());
        let order = key.order(Given::Runs);
        let rows_of = |rows: &[u32]| arrow::compute::take_record_batch(batch, &UInt32Array::from(rows.to_vec()));
        key.groups(&order).sorted_by_key(|rows| rows[0]).map(|rows| Ok((id(rows[0]), rows_of(rows)?))).collect()
    }
}

pub fn key_at(members: &[ArrayRef], row: usize) -> Vec<Value> {
    members.iter().map(|member| Value::from_array(member, row)).collect()
}
