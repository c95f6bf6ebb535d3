//! Random tables, whose sizes and spreads of keys reach each path of the operators.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Int64Array, RecordBatch, UInt32Array};
use pando_types::{Field, arrow_schema};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Each column's name is the table's and then one of these, so that the sides of a join share none.
const COLUMNS: [(&str, &str); 6] = [
    ("id", "UInt32"),
    ("dense", "UInt32"),
    ("sparse", "Nullable(Int64)"),
    ("text", "String"),
    ("note", "Nullable(String)"),
    ("value", "Int64"),
];

pub struct RandomTable {
    pub name: &'static str,
    pub fields: Vec<Field>,
    pub rows: RecordBatch,
}

/// Keys are drawn from `0..keys`, evenly or with a few that are far more common.
pub fn random_table(name: &'static str, seed: u64, rows: usize, keys: u32) -> RandomTable {
    let mut random = StdRng::seed_from_u64(seed);
    let mut column = |nulls: f64| -> Vec<Option<u32>> {
        let skew = *[1, 1, 2].choose(&mut random).unwrap();
        let key = |random: &mut StdRng| (random.random::<f64>().powi(skew) * f64::from(keys)) as u32;
        (0..rows).map(|_| (!random.random_bool(nulls)).then(|| key(&mut random))).collect()
    };
    // Some strings fit in a view and some don't, and the long ones share their first bytes.
    let text = |keys: Vec<Option<u32>>| -> ArrayRef {
        let spelled = |key: u32| format!("{}{key}", ["", "a longer string, "][key as usize % 2]);
        Arc::new(BinaryViewArray::from_iter(keys.into_iter().map(|key| key.map(spelled))))
    };
    let scattered = |keys: Vec<Option<u32>>| -> ArrayRef {
        Arc::new(Int64Array::from_iter(keys.into_iter().map(|key| Some((i64::from(key?) - 9) * 1_000_003))))
    };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt32Array::from_iter_values(0..rows as u32)),
        Arc::new(UInt32Array::from(column(0.0))),
        scattered(column(0.1)),
        text(column(0.0)),
        text(column(0.3)),
        scattered(column(0.0)),
    ];
    let fields = Vec::from(COLUMNS.map(|(column, ty)| Field::new(format!("{name}_{column}"), ty.parse().unwrap())));
    RandomTable { name, rows: RecordBatch::try_new(arrow_schema(&fields), columns).unwrap(), fields }
}
