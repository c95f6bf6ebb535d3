//! Whole families that the query engine computes itself. They are declared here so that they have names and aliases.

use crate::registry::Registry;

pub(super) fn register_server(all: &mut Registry) {
    all.add_bound("one constant string", &["getMacro", "getSetting"]);
    all.add_bound(
        "no arguments",
        &[
            "version",
            "revision",
            "hostName",
            "tcpPort",
            "displayName",
            "uptime",
            "currentDatabase current_database current_schema database schema",
            "currentUser current_user session_user user",
            "shardNum",
            "shardCount",
            "timezone current_timezone",
        ],
    );
}

pub(super) fn register_windows(all: &mut Registry) {
    all.add_bound(
        "OVER, and no arguments",
        &["row_number", "rank", "denseRank dense_rank", "percentRank percent_rank"],
    );
    all.add_bound("OVER", &["ntile", "nth_value", "lag", "lead", "lagInFrame", "leadInFrame"]);
}
