//! The settings that the engine reads.

pando_types::settings! {
    /// The most threads that one query uses. 0 means one per core.
    MAX_THREADS: u64 = "max_threads", "0";
    /// The most memory, in bytes, that one query holds on one node. 0 leaves only the server's limit.
    MAX_MEMORY_USAGE: u64 = "max_memory_usage", "0";
    /// The most elements that a query has once its aliases are expanded. 0 sets no limit.
    MAX_EXPANDED_AST_ELEMENTS: u64 = "max_expanded_ast_elements", "500000";
    /// The most levels that an expression has once its aliases are expanded. At most 1000.
    MAX_AST_DEPTH: u64 = "max_ast_depth", "1000";
    /// Fills the missing side of an outer join with NULL, instead of each type's default.
    JOIN_USE_NULLS: bool = "join_use_nulls", "0";
    /// Reads every table that supports it with FINAL.
    FINAL: bool = "final", "0";
    /// Gives each element of a named tuple a line of its own, in DESCRIBE and toTypeName.
    PRINT_PRETTY_TYPE_NAMES: bool = "print_pretty_type_names", "1";
    /// Lets a column win over an alias of the same name.
    PREFER_COLUMN_NAME_TO_ALIAS: bool = "prefer_column_name_to_alias", "0";
    /// How to choose among equally healthy replicas: random, nearest_hostname, in_order or first_or_random.
    LOAD_BALANCING: String = "load_balancing", "random";
    /// Reads this node's own shard here, without the network.
    PREFER_LOCALHOST_REPLICA: bool = "prefer_localhost_replica", "1";
    /// Leaves out the shards that cannot answer, and names them in the reply.
    SKIP_UNAVAILABLE_SHARDS: bool = "skip_unavailable_shards", "0";
    /// Trusts that rows lie where the sharding key puts them, and asks only the shards that a filter on it allows.
    OPTIMIZE_SKIP_UNUSED_SHARDS: bool = "optimize_skip_unused_shards", "0";
    /// For a Distributed table in IN or JOIN without GLOBAL: 'local' reads each shard's own rows, 'deny' refuses, and 'global' or 'allow' read all of them.
    DISTRIBUTED_PRODUCT_MODE: String = "distributed_product_mode", "global";
    /// The right side of a distributed IN or JOIN is sent to every shard up to this many bytes, and shuffled above it.
    MAX_BYTES_TO_BROADCAST: u64 = "max_bytes_to_broadcast", "33554432";
}

/// A type's name as people are shown it.
pub fn shown_type(ty: &pando_types::DataType, settings: &pando_types::Settings) -> String {
    if settings.get(PRINT_PRETTY_TYPE_NAMES) { ty.pretty_name() } else { ty.to_string() }
}
