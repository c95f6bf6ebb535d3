//! The lines of a statement's log that go to its client: the notices, and what `send_logs_level` asks for.

use std::time::SystemTime;

use indicatif::HumanBytes;
use pando_formats::protocol::{Block, Link, Progress, ServerPacket, since};
use pando_node::{Job, LOG_LEVELS, SEND_LOGS_LEVEL};
use pando_types::{DataType, Field, Result, Value};

use crate::report;

/// Places in [`LOG_LEVELS`].
#[derive(Clone, Copy)]
enum Priority {
    Error = 3,
    Warning = 4,
    Information = 6,
    Debug = 7,
}

pub fn beginning(job: &Job, link: &Link) -> Result<Vec<ServerPacket>> {
    let line = is_wanted(job, Priority::Debug).then(|| (Priority::Debug, format!("Running {}", job.text())));
    packets(job, link, line)
}

pub fn ending<T>(job: &Job, link: &Link, outcome: &Result<T>) -> Result<Vec<ServerPacket>> {
    let Progress { read_rows, read_bytes, written_rows, elapsed, .. } = report::progress(job);
    let last = match outcome {
        Ok(_) => is_wanted(job, Priority::Information).then(|| {
            let (bytes, seconds) = (HumanBytes(read_bytes), elapsed.as_secs_f64());
            let text = format!("Read {read_rows} rows ({bytes}) and wrote {written_rows} in {seconds:.3} seconds");
            (Priority::Information, text)
        }),
        Err(error) => is_wanted(job, Priority::Error).then(|| (Priority::Error, error.to_string())),
    };
    let notices = job.context.progress.notices().into_iter().map(|notice| (Priority::Warning, notice));
    packets(job, link, notices.chain(last))
}

fn is_wanted(job: &Job, priority: Priority) -> bool {
    LOG_LEVELS[priority as usize..].contains(&job.context.settings.get(SEND_LOGS_LEVEL).as_str())
}

fn packets(job: &Job, link: &Link, lines: impl IntoIterator<Item = (Priority, String)>) -> Result<Vec<ServerPacket>> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let block = |(priority, text): (Priority, String)| {
        block_of(&[
            ("event_time", DataType::DateTime(None), now.as_secs().into()),
            ("event_time_microseconds", DataType::UInt32, now.subsec_micros().into()),
            ("host_name", DataType::String, job.node.config().display_name.as_str().into()),
            ("query_id", DataType::String, job.context.query_id.as_str().into()),
            // Old clients look for this column under another name and type, and clickhouse-driver takes 0 for none.
            match link.revision >= since::SETTINGS_AS_STRINGS {
                true => ("thread_id", DataType::UInt64, std::process::id().into()),
                false => ("thread_number", DataType::UInt32, std::process::id().into()),
            },
            ("priority", DataType::Int8, (priority as i8).into()),
            ("source", DataType::String, "Pando".into()),
            ("text", DataType::String, text.into()),
        ])
    };
    let lines = lines.into_iter().filter(|_| link.revision >= since::LOGS);
    lines.map(|line| block(line).map(ServerPacket::Log)).collect()
}

fn block_of(row: &[(&str, DataType, Value)]) -> Result<Block> {
    let columns =
        row.iter().map(|(_, ty, value)| Value::to_array(ty, std::slice::from_ref(value))).collect::<Result<_>>()?;
    Ok(Block { fields: row.iter().map(|(name, ty, _)| Field::new(*name, ty.clone())).collect(), columns })
}
