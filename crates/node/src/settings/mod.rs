//! Query settings: which exist, and who may change them.
//!
//! A setting is one of three kinds. Those that some crate reads are checked against their type. Those that only tune
//! ClickHouse's internals are kept and do nothing. Those that would change a result are accepted only with the value
//! that describes what Pando does.

mod inert;

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use pando_cluster::{Config, LoadBalancing, Profile};
use pando_sql::Setting;
use pando_types::text::parse_bool;
use pando_types::{Result, SettingInfo, Settings, TimeZone, fail, settings};

pub use self::inert::{FIXED, WITHOUT_EFFECT, check_table_setting};

settings! {
    /// 1 allows only reading. 2 allows reading and changing settings.
    READONLY: u64 = "readonly", "0";
    /// Whether tables and databases may be created, changed and dropped.
    ALLOW_DDL: bool = "allow_ddl", "1";
    /// Seconds after which a statement is cancelled; 0 for never.
    MAX_EXECUTION_TIME: Duration = "max_execution_time", "86400";
    /// The most bytes in a statement, without an insert's rows. 0 sets no limit.
    MAX_QUERY_SIZE: u64 = "max_query_size", "1048576";
    /// The most rows in a statement's result. 0 sets no limit.
    MAX_RESULT_ROWS: u64 = "max_result_rows", "0";
    /// The most bytes in a statement's result, before it is formatted. 0 sets no limit.
    MAX_RESULT_BYTES: u64 = "max_result_bytes", "0";
    /// The most levels of nesting in a statement. At most 1000.
    MAX_PARSER_DEPTH: u64 = "max_parser_depth", "1000";
    /// Seconds after which a native connection whose client sends nothing is closed; 0 for never.
    IDLE_CONNECTION_TIMEOUT: Duration = "idle_connection_timeout", "3600";
    /// The zone for times whose type names none; empty for the server's.
    SESSION_TIMEZONE: String = "session_timezone", "";
    /// Whether the statement goes into system.query_log.
    LOG_QUERIES: bool = "log_queries", "1";
    /// Text to keep with the statement in system.query_log.
    LOG_COMMENT: String = "log_comment", "";
    /// The engine of a table that names none.
    DEFAULT_TABLE_ENGINE: String = "default_table_engine", "MergeTree";
    /// Lets a materialized view give columns that its target lacks, which are then dropped.
    ALLOW_BAD_VIEW: bool = "allow_materialized_view_with_bad_select", "0";
    /// If set, the most rows in one block of a result.
    MAX_BLOCK_SIZE: u64 = "max_block_size", "65409";
    /// The most rows of a query's result that are sent, after its own LIMIT; 0 for all.
    LIMIT: u64 = "limit", "0";
    /// The rows at the start of a query's result that are not sent.
    OFFSET: u64 = "offset", "0";
    /// Adds each column's least and greatest value to a query's result.
    EXTREMES: bool = "extremes", "0";
    /// The least severe lines of a statement's log that a native client is sent. It always gets the notices.
    SEND_LOGS_LEVEL: String = "send_logs_level", "fatal";
    /// Sends X-ClickHouse-Progress headers until the reply's body begins.
    SEND_PROGRESS_IN_HTTP_HEADERS: bool = "send_progress_in_http_headers", "0";
    /// The milliseconds between those headers.
    HTTP_HEADERS_PROGRESS_INTERVAL_MS: u64 = "http_headers_progress_interval_ms", "100";
    /// Seconds to wait for the hosts of an ON CLUSTER statement; 0 for not at all, and below 0 for ever.
    DDL_TASK_TIMEOUT: i64 = "distributed_ddl_task_timeout", "180";
    /// What ON CLUSTER returns: throw, none, null_status_on_timeout or never_throw.
    DDL_OUTPUT_MODE: String = "distributed_ddl_output_mode", "throw";
    /// Whether ON CLUSTER may be used.
    ALLOW_DISTRIBUTED_DDL: bool = "allow_distributed_ddl", "1";
    /// Unset, a mutation returns once it is visible everywhere. 0 returns at once; 1 also waits for this replica to
    /// rewrite its parts, and 2 for every live replica.
    MUTATIONS_SYNC: u64 = "mutations_sync", "0";
    /// Whether MODIFY TTL applies the new rule to the rows that are already stored.
    MATERIALIZE_TTL_AFTER_MODIFY: bool = "materialize_ttl_after_modify", "1";
    /// Whether an OPTIMIZE that finds nothing to merge is an error.
    OPTIMIZE_THROW_IF_NOOP: bool = "optimize_throw_if_noop", "0";
    /// Whether CHECK TABLE returns one value, or a row for each part.
    CHECK_SINGLE_VALUE: bool = "check_query_single_value_result", "1";
    /// The most bytes that DROP TABLE or TRUNCATE removes; 0 for any number. Unset, the server's limit holds.
    MAX_TABLE_SIZE_TO_DROP: u64 = "max_table_size_to_drop", "50000000000";
    /// The same for DROP PARTITION.
    MAX_PARTITION_SIZE_TO_DROP: u64 = "max_partition_size_to_drop", "50000000000";
    /// Whether BACKUP and RESTORE leave out the rows.
    STRUCTURE_ONLY: bool = "structure_only", "0";
    /// Whether RESTORE may add rows to a table that has some.
    ALLOW_NON_EMPTY_TABLES: bool = "allow_non_empty_tables", "0";
    /// Whether a replica that cannot tell that it is up to date answers all the same.
    FALLBACK_TO_STALE: bool = "fallback_to_stale_replicas_for_distributed_queries", "0";
}

/// The values of `send_logs_level`. Each one's place is the priority of its lines.
pub const LOG_LEVELS: [&str; 10] =
    ["none", "fatal", "critical", "error", "warning", "notice", "information", "debug", "trace", "test"];

/// Every setting that has an effect.
pub static EFFECTIVE: LazyLock<HashMap<&str, &SettingInfo>> = LazyLock::new(|| {
    let lists = [SETTINGS, crate::insert::SETTINGS, pando_query::SETTINGS, pando_formats::SETTINGS];
    lists.into_iter().flatten().map(|info| (info.name, info)).collect()
});

pub fn is_setting(name: &str) -> bool {
    EFFECTIVE.contains_key(name) || inert::fixed_value(name).is_some() || inert::has_no_effect(name)
}

/// Whether a name among a table's settings is really one of the query's.
pub fn is_query_only(name: &str) -> bool {
    EFFECTIVE.contains_key(name) || inert::fixed_value(name).is_some()
}

/// The value that a setting has now. One without effect that was never set has none.
pub fn value_of<'a>(settings: &'a Settings, name: &str) -> Option<&'a str> {
    settings.text(name).or_else(|| EFFECTIVE.get(name).map(|info| info.default)).or_else(|| inert::default_value(name))
}

/// For a flag that another crate declares.
pub fn is_on(settings: &Settings, name: &str) -> bool {
    value_of(settings, name).is_some_and(|value| parse_bool(value.as_bytes()) == Ok(true))
}

pub fn load_balancing(settings: &Settings) -> Result<LoadBalancing> {
    settings.text("load_balancing").map_or(Ok(LoadBalancing::Random), str::parse)
}

/// Checks a value and spells it in the one way that lets values be compared. `None` stands for the default.
fn normalize(name: &str, value: Option<&str>) -> Result<Option<String>> {
    if !is_setting(name) {
        fail!(UNKNOWN_SETTING, "Unknown setting '{name}'");
    }
    let Some(value) = value.filter(|value| !(name == "max_threads" && value.starts_with("auto"))) else {
        return Ok(None);
    };
    let as_flag = |text: &str| parse_bool(text.as_bytes()).map(|flag| u8::from(flag).to_string());
    let Some(info) = EFFECTIVE.get(name) else {
        return match inert::fixed_value(name) {
            Some(fixed) if fixed != value && as_flag(value).as_deref() != Ok(fixed) => {
                fail!(NOT_IMPLEMENTED, "Setting {name} is supported only with the value '{fixed}'")
            }
            fixed => Ok(Some(fixed.unwrap_or(value).to_owned())),
        };
    };
    info.check(value)?;
    match name {
        "load_balancing" => value.parse::<LoadBalancing>().map(drop)?,
        "send_logs_level" if !LOG_LEVELS.contains(&value) => {
            fail!(BAD_ARGUMENTS, "Setting {name} takes one of {}, not '{value}'", LOG_LEVELS.join(", "))
        }
        "session_timezone" if !value.is_empty() => value.parse::<TimeZone>().map(drop)?,
        _ => {}
    }
    Ok(Some(if info.type_name == "Bool" { as_flag(value)? } else { value.to_owned() }))
}

fn store(settings: &mut Settings, name: &str, value: Option<String>) {
    match value {
        Some(value) => settings.set(name, value),
        None => settings.reset(name),
    }
}

/// The settings that a profile's users start with.
pub fn of_profile(profile: &Profile) -> Result<Settings> {
    let mut settings = Settings::default();
    for (name, value, place) in &profile.settings {
        store(&mut settings, name, normalize(name, Some(value)).map_err(|error| error.context(place))?);
    }
    Ok(settings)
}

/// Finds the mistakes in a configuration that take knowing the settings.
pub fn check_config(config: &Config) -> Result<()> {
    config.users.values().try_for_each(|user| of_profile(&user.profile).map(drop))?;
    let in_file = |error: pando_types::Error| error.context(format!("{}, <merge_tree>", config.file.display()));
    config.merge_tree.iter().try_for_each(|(name, value)| check_table_setting(name, value).map_err(in_file))
}

/// Makes the changes that a user asks for, all or none, if the user's profile and present settings allow them.
pub fn apply(changes: &[Setting], settings: &mut Settings, profile: &Profile) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let mut changed = settings.clone();
    for Setting { name, value } in changes {
        store(&mut changed, name, normalize(name, value.as_deref())?);
        let value = value_of(&changed, name);
        if value != value_of(settings, name) {
            check_allowed(name, value.unwrap_or_default(), settings, profile)?;
        }
    }
    *settings = changed;
    Ok(())
}

fn check_allowed(name: &str, value: &str, settings: &Settings, profile: &Profile) -> Result<()> {
    let constraint = profile.constraints.get(name).cloned().unwrap_or_default();
    let readonly = settings.get(READONLY);
    if readonly == 1 && !constraint.changeable_in_readonly || readonly > 0 && name == READONLY.name {
        fail!(READONLY, "Cannot modify '{name}' setting in readonly mode");
    }
    if [ALLOW_DDL, ALLOW_DISTRIBUTED_DDL].iter().any(|permit| permit.name == name && !settings.get(*permit)) {
        fail!(QUERY_IS_PROHIBITED, "Cannot modify '{name}' setting once it is off");
    }
    let number = value.parse::<f64>().unwrap_or(f64::NAN);
    // For most limits 0 means none, which is above any maximum.
    let size = if number == 0.0 && name.starts_with("max_") { f64::INFINITY } else { number };
    let within = constraint.min.is_none_or(|min| size >= min) && constraint.max.is_none_or(|max| size <= max);
    if constraint.fixed || !within {
        fail!(SETTING_CONSTRAINT_VIOLATION, "The user's profile does not allow setting {name} to '{value}'");
    }
    Ok(())
}
