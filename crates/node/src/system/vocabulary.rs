//! The names that statements may use, which tools list and complete.

use itertools::Itertools;
use pando_formats::Format;
use pando_types::Result;

use crate::rows::{Rows, rows};

const MERGE_RULES: &str = " Replacing Summing Aggregating Collapsing VersionedCollapsing";
const OTHER_ENGINES: &str = "Distributed Log MaterializedView Memory Merge Null StripeLog TinyLog View";
const TABLE_FUNCTIONS: &str =
    "cluster clusterAllReplicas file generateRandom input merge null numbers remote remoteSecure values view";
const COMBINATORS: &str = "Array Distinct ForEach If Map Merge OrDefault OrNull SimpleState State";
const TYPES: &str = "AggregateFunction Array BFloat16 Bool Date Date32 DateTime DateTime64 Decimal Decimal128 Decimal32 \
    Decimal64 Enum Enum16 Enum8 FixedString Float32 Float64 IPv4 IPv6 Int16 Int32 Int64 Int8 LowCardinality Map Nested \
    Nullable SimpleAggregateFunction String Tuple UInt16 UInt32 UInt64 UInt8 UUID";

pub fn formats() -> Result<Rows> {
    rows!(Format::ALL.iter(), |format| { "name": "String" = format.to_string() })
}

pub fn functions() -> Result<Rows> {
    rows!(pando_query::function_names(), |(name, is_aggregate)| {
        "name": "String" = name,
        "is_aggregate": "UInt8" = is_aggregate,
        "case_insensitive": "UInt8" = true,
        "alias_to": "String" = "",
        "origin": "Enum8('System' = 0)" = 0_u8,
        "description": "String" = "",
        "syntax": "String" = "",
        "arguments": "String" = "",
        "returned_value": "String" = "",
        "examples": "String" = "",
        "categories": "String" = "",
    })
}

pub fn table_engines() -> Result<Rows> {
    let trees = ["", "Replicated"].into_iter().cartesian_product(MERGE_RULES.split(' '));
    let trees = trees.map(|(replicated, rule)| format!("{replicated}{rule}MergeTree"));
    rows!(trees.chain(OTHER_ENGINES.split(' ').map(str::to_owned)).sorted(), |name| {
        "name": "String" = name,
        "supports_skipping_indices": "UInt8" = name.ends_with("MergeTree"),
        "supports_sort_order": "UInt8" = name.ends_with("MergeTree"),
        "supports_ttl": "UInt8" = name.ends_with("MergeTree"),
        "supports_replication": "UInt8" = name.starts_with("Replicated"),
    })
}

pub fn table_functions() -> Result<Rows> {
    rows!(TABLE_FUNCTIONS.split(' '), |name| { "name": "String" = name })
}

pub fn combinators() -> Result<Rows> {
    rows!(COMBINATORS.split(' '), |name| { "name": "String" = name, "is_internal": "UInt8" = false })
}

pub fn data_types() -> Result<Rows> {
    rows!(TYPES.split(' '), |name| { "name": "String" = name, "case_insensitive": "UInt8" = true, "alias_to": "String" = "" })
}
