//! What both protocols tell a client about its statement.

use std::sync::atomic::Ordering;

use pando_formats::Epilogue;
use pando_formats::protocol::Progress;
use pando_node::Job;
use pando_query::Ending;

/// All that a statement has done so far.
pub fn progress(job: &Job) -> Progress {
    let (read, (written_rows, written_bytes)) = (&job.context.progress, job.written());
    Progress {
        read_rows: read.read_rows(),
        read_bytes: read.read_bytes(),
        total_rows: read.total_rows(),
        written_rows,
        written_bytes,
        elapsed: job.elapsed(),
    }
}

/// For a result whose batches have ended.
pub fn epilogue(job: &Job, ending: &Ending) -> Epilogue {
    let Progress { read_rows, read_bytes, elapsed, .. } = progress(job);
    Epilogue {
        totals: ending.totals.get().cloned(),
        extremes: ending.extremes.get().cloned(),
        rows_before_limit: ending.rows_before_limit.as_ref().map(|rows| rows.load(Ordering::Relaxed)),
        elapsed,
        rows_read: read_rows,
        bytes_read: read_bytes,
    }
}
