//! ClickHouse's settings that Pando accepts without acting on them.

use pando_types::{Result, fail};

/// Settings that would change a result or impose a limit, each with the one value that is true of Pando.
#[rustfmt::skip]
pub const FIXED: &[(&str, &str)] = &[
    ("additional_result_filter", ""), ("aggregate_functions_null_for_empty", "0"), ("allow_experimental_analyzer", "1"),
    ("any_join_distinct_right_table_keys", "0"), ("apply_mutations_on_fly", "1"), ("asterisk_include_alias_columns", "0"),
    ("asterisk_include_materialized_columns", "0"), ("cast_keep_nullable", "0"),
    ("count_distinct_implementation", "uniqExact"), ("data_type_default_nullable", "0"),
    ("deduplicate_blocks_in_dependent_materialized_views", "1"), ("describe_include_subcolumns", "0"),
    ("empty_result_for_aggregation_by_empty_set", "0"), ("enable_analyzer", "1"), ("enable_global_with_statement", "1"),
    ("enable_positional_arguments", "1"), ("except_default_mode", "ALL"),
    ("flatten_nested", "1"), ("force_index_by_date", "0"), ("force_optimize_skip_unused_shards", "0"),
    ("force_primary_key", "0"), ("group_by_overflow_mode", "throw"), ("group_by_use_nulls", "0"),
    ("input_format_allow_errors_num", "0"), ("input_format_allow_errors_ratio", "0"),
    ("intersect_default_mode", "ALL"),
    ("join_default_strictness", "ALL"), ("materialized_views_ignore_errors", "0"),
    ("max_bytes_to_read", "0"), ("max_rows_in_join", "0"),
    ("max_rows_in_set", "0"), ("max_rows_to_group_by", "0"), ("max_rows_to_read", "0"), ("max_rows_to_sort", "0"),
    ("optimize_on_insert", "1"), ("read_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"), ("timeout_overflow_mode", "throw"), ("totals_mode", "after_having_exclusive"),
    ("transform_null_in", "0"), ("union_default_mode", ""),
];

/// Settings that tune ClickHouse's internals, unlock what Pando allows anyway, or ask for what it always does.
/// One that ends in `*` stands for a family.
#[rustfmt::skip]
pub const WITHOUT_EFFECT: &[&str] = &[
    "aggregation_*", "allow_aggregate_partitions_independently", "allow_create_index_without_type",
    "allow_deprecated_*", "allow_drop_detached", "allow_experimental_*", "allow_hyperscan",
    "allow_introspection_functions", "allow_nondeterministic_mutations", "allow_simdjson", "allow_suspicious_*",
    "alter_sync", "async_insert*", "background_*", "cancel_http_readonly_queries_on_client_close", "compile",
    "compile_*", "connect_timeout*",
    "connections_with_failover_max_tries", "convert_query_to_cnf", "cross_to_inner_join_rewrite",
    "database_atomic_wait_for_drop_and_detach_synchronously", "database_replicated_*", "date_time_input_format",
    "distributed_aggregation_memory_efficient", "distributed_background_insert_*", "distributed_connections_pool_size",
    "distributed_ddl_entry_format_version", "distributed_directory_monitor_*", "distributed_push_down_limit",
    "do_not_merge_across_partitions_select_final", "enable_filesystem_cache*", "enable_full_text_index",
    "enable_http_compression", "enable_json_type", "enable_time_time64_type",
    "enable_lightweight_delete", "enable_memory_bound_merging_of_aggregation_results",
    "enable_multiple_prewhere_read_steps", "enable_optimize_predicate_expression*", "enable_parallel_replicas",
    "enable_scalar_subquery_optimization", "enable_unaligned_array_join", "enable_vertical_final", "grace_hash_join_*",
    "group_by_two_level_threshold*", "http_connection_timeout",
    "http_max_*", "http_receive_timeout", "http_send_timeout", "http_wait_end_of_query", "http_zlib_compression_level",
    "ignore_on_cluster_for_replicated_*", "insert_keeper_*", "insert_quorum*", "interactive_delay", "join_algorithm",
    "joined_subquery_requires_alias", "lightweight_deletes_sync", "local_filesystem_read_*", "lock_acquire_timeout",
    "log_processors_profiles", "log_profile_events", "log_queries_*", "log_query_*", "low_cardinality_*", "max_ast_elements",
    "max_bytes_before_*", "max_bytes_ratio_before_*", "max_compress_block_size",
    "max_distributed_connections", "max_final_threads", "max_insert_block_size",
    "max_insert_threads", "max_joined_block_size_rows", "max_parallel_replicas",
    "max_read_buffer_size",
    "max_replica_delay_for_distributed_queries", "max_streams_*", "max_untracked_memory", "memory_overcommit_*",
    "memory_profiler_*", "merge_tree_*", "min_bytes_to_use_*",
    "min_compress_block_size", "min_count_to_compile*", "min_insert_block_size_*", "move_all_conditions_to_prewhere",
    "network_compression_method", "network_zstd_compression_level", "optimize_*", "os_thread_priority",
    "output_format_parallel_formatting", "parallel_distributed_insert_select", "parallel_view_processing",
    "partial_merge_join_*", "poll_interval", "prefer_global_in_and_join", "preferred_block_size_bytes",
    "preferred_max_column_in_block_size_bytes", "priority", "query_plan_*", "query_profiler_*", "queue_max_wait_ms",
    "read_in_order_*", "receive_timeout", "replication_alter_partitions_sync",
    "replication_wait_for_inactive_replica_timeout", "select_sequential_consistency",
    "send_timeout", "tcp_keep_alive_timeout",
    "timeout_before_checking_execution_speed", "use_compact_format_in_distributed_parts_names", "use_hedged_requests",
    "use_index_for_in_with_subqueries", "use_query_cache", "use_query_condition_cache", "use_skip_indexes*",
    "use_uncompressed_cache", "totals_auto_threshold", "http_max_field_name_size", "http_max_field_value_size",
    "wait_for_async_insert*",
];

/// Those of them that clients read, with the value that describes Pando.
const DEFAULTS: &[(&str, &str)] = &[("allow_nondeterministic_mutations", "1")];

/// Table settings that would change what is stored or where, each with the one value that is true of Pando.
const FIXED_FOR_TABLES: &[(&str, &str)] = &[
    ("clean_deleted_rows", "Never"),
    ("disk", "default"),
    ("max_rows_to_keep", "0"),
    ("max_bytes_to_keep", "0"),
    ("storage_policy", "default"),
    ("table_readonly", "0"),
];

/// The table settings that take only plain numbers. Sizes that merely tune the layout may be `10M`, and are then ignored.
const NUMBERS_FOR_TABLES: &[&str] = &[
    "index_granularity",
    "replicated_deduplication_window",
    "ttl_only_drop_parts",
    "merge_with_ttl_timeout",
    "bytes_to_throw_insert",
];

pub fn fixed_value(name: &str) -> Option<&'static str> {
    FIXED.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

pub fn default_value(name: &str) -> Option<&'static str> {
    FIXED.iter().chain(DEFAULTS).find(|(known, _)| *known == name).map(|(_, value)| *value)
}

pub fn has_no_effect(name: &str) -> bool {
    WITHOUT_EFFECT.iter().any(|known| known.strip_suffix('*').map_or(*known == name, |family| name.starts_with(family)))
}

/// Most of a table's settings tune ClickHouse's merges and files, so any that is not listed here is kept as it is.
pub fn check_table_setting(name: &str, value: &str) -> Result<()> {
    if let Some((_, fixed)) = FIXED_FOR_TABLES.iter().find(|(known, fixed)| *known == name && *fixed != value) {
        fail!(NOT_IMPLEMENTED, "Table setting {name} is supported only with the value '{fixed}'");
    }
    let least = u64::from(name == "index_granularity");
    if NUMBERS_FOR_TABLES.contains(&name) && !value.parse::<u64>().is_ok_and(|number| number >= least) {
        fail!(BAD_ARGUMENTS, "Table setting {name} takes a whole number from {least}, not '{value}'");
    }
    Ok(())
}
