//! The server itself: what it can do, and what it is doing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;
use pando_query::{QueryContext, Source, Table};
use pando_sql::parse_query;
use pando_types::{DataType, Field, Result, Settings, Value};

use super::text_of;
use crate::clock::unix_seconds;
use crate::rows::{Rows, rows};
use crate::settings::{EFFECTIVE, FIXED, LOG_COMMENT, READONLY, WITHOUT_EFFECT, value_of};
use crate::{Node, Session};

pub fn one() -> Result<Rows> {
    rows!([0_u8], |zero| { "dummy": "UInt8" = zero })
}

pub fn numbers() -> Result<Table> {
    let query = parse_query(format!("SELECT number FROM numbers({})", u64::MAX))?;
    Ok(Table::of_fields(&[Field::new("number", DataType::UInt64)], Source::View(Arc::new(query))))
}

pub fn disks(node: &Node) -> Result<Rows> {
    let path = &node.config().path;
    let space = rustix::fs::statvfs(path).map_err(std::io::Error::from)?;
    rows!([space], |space| {
        "name": "String" = "default",
        "path": "String" = path.display().to_string(),
        "free_space": "UInt64" = space.f_bavail * space.f_frsize,
        "total_space": "UInt64" = space.f_blocks * space.f_frsize,
        "unreserved_space": "UInt64" = space.f_bavail * space.f_frsize,
        "keep_free_space": "UInt64" = 0_u64,
        "type": "String" = "Local",
    })
}

/// A list of things that Pando has none of. Tools ask for it all the same.
pub fn none(columns: &str) -> Result<Rows> {
    Rows::new(&columns.split(' ').map(|name| (name, "String")).collect_vec(), Vec::new())
}

pub fn settings(session: &Session, context: &QueryContext) -> Result<Rows> {
    let effective = EFFECTIVE.values().map(|info| (info.name, info.type_name, info.description, false));
    let fixed = FIXED.iter().map(|(name, _)| (*name, "String", "Accepted only with this value.", true));
    let listed = WITHOUT_EFFECT.iter().filter(|name| !name.ends_with("_*")).map(|name| name.trim_end_matches('*'));
    let inert = listed
        .chain(context.settings.changed().map(|(name, _)| name))
        .map(|name| (name, "String", "Has no effect.", false));
    let is_locked = |name| {
        let constraint = session.user.profile.constraints.get(name).cloned().unwrap_or_default();
        constraint.fixed || context.settings.get(READONLY) == 1 && !constraint.changeable_in_readonly
    };
    rows!(effective.chain(fixed).chain(inert).unique_by(|(name, ..)| *name).sorted(), |(name, ty, description, is_fixed)| {
        "name": "String" = name,
        "value": "String" = value_of(&context.settings, name).unwrap_or_default(),
        "changed": "UInt8" = context.settings.text(name).is_some(),
        "description": "String" = description,
        "readonly": "UInt8" = is_fixed || is_locked(name),
        "type": "String" = ty,
        "default": "String" = value_of(&Settings::default(), name).unwrap_or_default(),
    })
}

fn settings_map(settings: &Settings) -> Value {
    Value::Array(settings.changed().map(|(name, value)| Value::Tuple(vec![name.into(), value.into()])).collect())
}

pub fn processes(session: &Session) -> Result<Rows> {
    let mut running = session.node.processes.running();
    running.retain(|process| session.may_see_statements_of(&process.user));
    rows!(running, |process| {
        "is_initial_query": "UInt8" = process.is_initial,
        "user": "String" = process.user,
        "query_id": "String" = process.query_id,
        "address": "String" = process.peer.iter().join(""),
        "elapsed": "Float64" = process.tally.began.elapsed().as_secs_f64(),
        "is_cancelled": "UInt8" = process.tally.killed.is_cancelled(),
        "read_rows": "UInt64" = process.progress.read_rows(),
        "read_bytes": "UInt64" = process.progress.read_bytes(),
        "total_rows_approx": "UInt64" = process.progress.total_rows(),
        "written_rows": "UInt64" = process.tally.written_rows.load(Relaxed),
        "written_bytes": "UInt64" = process.tally.written_bytes.load(Relaxed),
        "query": "String" = process.text,
        "query_kind": "String" = process.kind,
        "Settings": "Map(String, String)" = settings_map(&process.settings),
        "current_database": "String" = process.database,
    })
}

pub fn query_log(session: &Session) -> Result<Rows> {
    let mut ended = session.node.processes.ended();
    ended.retain(|(process, _)| session.may_see_statements_of(&process.user));
    let ended = ended.iter().map(|(process, took)| (process, *took, process.tally.error.lock().clone()));
    rows!(ended, |(process, took, error)| {
        "type": "Enum8('QueryStart' = 1, 'QueryFinish' = 2, 'ExceptionBeforeStart' = 3, 'ExceptionWhileProcessing' = 4)" =
            if error.is_some() { 4_u8 } else { 2 },
        "event_date": "Date" = unix_seconds(process.tally.began_at + took) / pando_types::time::SECONDS_PER_DAY as u32,
        "event_time": "DateTime" = unix_seconds(process.tally.began_at + took),
        "query_start_time": "DateTime" = unix_seconds(process.tally.began_at),
        "query_duration_ms": "UInt64" = took.as_millis() as u64,
        "read_rows": "UInt64" = process.progress.read_rows(),
        "read_bytes": "UInt64" = process.progress.read_bytes(),
        "written_rows": "UInt64" = process.tally.written_rows.load(Relaxed),
        "written_bytes": "UInt64" = process.tally.written_bytes.load(Relaxed),
        "result_rows": "UInt64" = process.tally.result_rows.load(Relaxed),
        "current_database": "String" = process.database,
        "query": "String" = process.text,
        "query_kind": "String" = process.kind,
        "exception_code": "Int32" = error.as_ref().map_or(0, |error| error.code.0),
        "exception": "String" = text_of(error.as_ref()),
        "is_initial_query": "UInt8" = process.is_initial,
        "user": "String" = process.user,
        "query_id": "String" = process.query_id,
        "log_comment": "String" = process.settings.get(LOG_COMMENT),
        "Settings": "Map(String, String)" = settings_map(&process.settings),
        "notices": "Array(String)" = process.progress.notices(),
    })
}
