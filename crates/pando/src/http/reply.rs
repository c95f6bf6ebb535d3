//! Replies: headers, rows that stream, and errors before or after the first byte has gone.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use pando_formats::protocol::Progress;
use pando_formats::{Encoder, Format, Options, read_ahead};
use pando_node::{HTTP_HEADERS_PROGRESS_INTERVAL_MS, Job, Node, SEND_PROGRESS_IN_HTTP_HEADERS, Session, VERSION};
use pando_query::QueryResult;
use pando_types::text::parse_bool;
use pando_types::{Error, ErrorCode, Result};
use rand::seq::IndexedRandom;

use super::compression::Compressor;
use super::early::EarlyHeaders;
use super::held::Held;
use crate::report;

/// Formatting more values than this would hold up the other connections of the same thread.
const INLINE_CELLS: usize = 10_000;

pub struct Reply {
    headers: HeaderMap,
    compressor: Compressor,
    job: Option<Job>,
    result_rows: usize,
    result_bytes: usize,
}

impl Reply {
    pub fn new(node: &Node) -> Self {
        let mut reply = Self::blank();
        reply.set("x-clickhouse-server-display-name", &node.config().display_name);
        reply.set("content-type", "text/plain; charset=UTF-8");
        reply
    }

    fn blank() -> Self {
        let (headers, compressor) = Default::default();
        Self { headers, compressor, job: None, result_rows: 0, result_bytes: 0 }
    }

    fn set(&mut self, name: &'static str, value: &str) {
        self.headers.insert(name, header_value(value));
    }

    pub fn frame_if(&mut self, framed: bool) {
        self.compressor.framed = framed;
    }

    pub fn describe(&mut self, job: &Job, accepted_encodings: Option<&str>) {
        self.set("x-clickhouse-query-id", &job.context.query_id);
        self.set("x-clickhouse-timezone", job.context.zone.name());
        let compresses = job
            .context
            .settings
            .text("enable_http_compression")
            .is_some_and(|text| parse_bool(text.as_bytes()) == Ok(true));
        if let Some(encoding) =
            accepted_encodings.filter(|_| compresses).and_then(|accepted| self.compressor.choose(accepted))
        {
            self.set("content-encoding", encoding);
        }
        self.job = Some(job.clone());
    }

    /// The headers as of now. They cannot tell of what happens once they have gone.
    fn head(&mut self, status: StatusCode) -> Response {
        if let Some(job) = self.job.clone() {
            let summary = progress_json(&job, self.result_rows, self.result_bytes);
            self.set("x-clickhouse-summary", &summary);
            for notice in job.context.progress.notices() {
                self.headers.append("x-pando-notice", header_value(&notice));
            }
        }
        let mut response = Response::new(Body::empty());
        (*response.status_mut(), *response.headers_mut()) = (status, std::mem::take(&mut self.headers));
        response
    }

    fn whole(&mut self, status: StatusCode, bytes: Vec<u8>) -> Result<Response> {
        let bytes = self.compressor.compress(bytes, true)?;
        Ok(self.head(status).map(|_| bytes.into()))
    }

    pub fn empty(&mut self) -> Result<Response> {
        self.whole(StatusCode::OK, Vec::new())
    }

    pub fn failure(&mut self, error: &Error) -> Response {
        self.set("x-clickhouse-exception-code", &error.code.0.to_string());
        self.set("content-type", "text/plain; charset=UTF-8");
        self.whole(status_of(error.code), error_text(error).into()).unwrap_or_else(|_| self.head(status_of(error.code)))
    }

    /// `session` stays locked until the last row has gone.
    pub async fn rows(
        &mut self,
        job: &Job,
        result: QueryResult,
        format: Format,
        options: &Options,
        held_back: usize,
        session: Session,
    ) -> Result<Response> {
        let encoder = Some(Encoder::new(format, &result.fields, options)?);
        let mut rows = Rows { job: job.clone(), encoder, result, _session: session };
        self.set("x-clickhouse-format", format.name());
        self.set("content-type", format.content_type());
        let mut held = Held::new(job.node.config().path.join("tmp"));
        while held.len() < held_back && !rows.have_ended() {
            held.make_room().await?;
            rows.write_next(self, &mut held.tail).await?;
        }
        if rows.have_ended() && held.is_in_memory() {
            return self.whole(StatusCode::OK, held.tail);
        }
        held.rewind().await?;
        let tag: String = (0..16)
            .filter_map(|_| b"abcdefghijklmnopqrstuvwxyz".choose(&mut rand::rng()))
            .map(|&letter| char::from(letter))
            .collect();
        self.set("x-clickhouse-exception-tag", &tag);
        let head = self.head(StatusCode::OK);
        let streaming = Streaming { reply: std::mem::replace(self, Self::blank()), held, rows, tag };
        let rest =
            stream::unfold(Some(streaming), |streaming| async { Some(streaming?.next().await) }).flat_map(stream::iter);
        // The next chunk is formatted while one is sent. Hyper drops what it has not flushed when a body fails, so it
        // gets a turn before the failure.
        let rest = read_ahead(rest.boxed(), 1).then(|chunk| async {
            if chunk.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            chunk
        });
        Ok(head.map(|_| Body::from_stream(rest)))
    }
}

struct Rows {
    job: Job,
    result: QueryResult,
    /// `None` once it has finished.
    encoder: Option<Encoder>,
    _session: Session,
}

impl Rows {
    fn have_ended(&self) -> bool {
        self.encoder.is_none()
    }

    /// Appends the next batch, or else the format's ending.
    async fn write_next(&mut self, reply: &mut Reply, out: &mut Vec<u8>) -> Result<()> {
        let (batch, before) = (self.result.batches.try_next().await?, out.len());
        match (&batch, &mut self.encoder) {
            (Some(batch), Some(encoder)) if batch.num_rows() * batch.num_columns() <= INLINE_CELLS => {
                encoder.write(batch, out)?
            }
            (Some(batch), Some(encoder)) => tokio::task::block_in_place(|| encoder.write(batch, out))?,
            (_, encoder) => encoder
                .take()
                .map_or(Ok(()), |encoder| encoder.finish(report::epilogue(&self.job, &self.result.ending), out))?,
        }
        reply.result_rows += batch.map_or(0, |batch| batch.num_rows());
        reply.result_bytes += out.len() - before;
        Ok(())
    }
}

/// A reply whose headers have gone.
struct Streaming {
    reply: Reply,
    held: Held,
    rows: Rows,
    /// Marks an error among the rows, which cannot hold it by chance.
    tag: String,
}

impl Streaming {
    /// After an error's text the body fails, so that it lacks its last chunk and no client takes it for whole.
    async fn next(mut self) -> (Vec<Result<Bytes>>, Option<Self>) {
        let chunk = async {
            let mut bytes = self.held.take().await?;
            let is_new = bytes.is_empty();
            if is_new && !self.rows.have_ended() {
                self.rows.write_next(&mut self.reply, &mut bytes).await?;
            }
            Ok((bytes, is_new && self.rows.have_ended()))
        };
        match chunk.await {
            Ok((bytes, is_last)) => (vec![self.reply.compressor.compress(bytes, is_last)], (!is_last).then_some(self)),
            Err(error) => {
                let (text, tag) = (error_text(&error), &self.tag);
                let marked = format!("\r\n__exception__\r\n{tag}\r\n{text}{} {tag}\r\n__exception__\r\n", text.len());
                (vec![self.reply.compressor.compress(marked.into(), true), Err(error)], None)
            }
        }
    }
}

/// Sends a statement's progress ahead of its reply, if it asks for that. It never returns.
pub async fn keep_reporting(job: &Job, early: Option<&EarlyHeaders>) -> Result<Response> {
    let settings = &job.context.settings;
    let Some(early) = early.filter(|_| settings.get(SEND_PROGRESS_IN_HTTP_HEADERS)) else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(Duration::from_millis(settings.get(HTTP_HEADERS_PROGRESS_INTERVAL_MS).max(1))).await;
        early.send(&format!("X-ClickHouse-Progress: {}", progress_json(job, 0, 0)));
    }
}

/// The numbers are strings, as clients expect.
fn progress_json(job: &Job, result_rows: usize, result_bytes: usize) -> String {
    let Progress { read_rows, read_bytes, total_rows, written_rows, written_bytes, elapsed } = report::progress(job);
    format!(
        "{{\"read_rows\":\"{read_rows}\",\"read_bytes\":\"{read_bytes}\",\"written_rows\":\"{written_rows}\",\
         \"written_bytes\":\"{written_bytes}\",\"total_rows_to_read\":\"{total_rows}\",\
         \"result_rows\":\"{result_rows}\",\"result_bytes\":\"{result_bytes}\",\"elapsed_ns\":\"{}\"}}",
        elapsed.as_nanos(),
    )
}

/// Users' text may hold anything, and a header may not.
fn header_value(text: &str) -> HeaderValue {
    let printable: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    HeaderValue::from_bytes(printable.as_bytes()).expect("only control characters are invalid in a header")
}

fn error_text(error: &Error) -> String {
    format!("{error} (version {VERSION} (Pando {}))\n", env!("CARGO_PKG_VERSION"))
}

fn status_of(code: ErrorCode) -> StatusCode {
    use ErrorCode as C;
    match code {
        C::AUTHENTICATION_FAILED | C::ACCESS_DENIED | C::IP_ADDRESS_NOT_ALLOWED => StatusCode::FORBIDDEN,
        C::UNKNOWN_TABLE
        | C::UNKNOWN_DATABASE
        | C::UNKNOWN_IDENTIFIER
        | C::UNKNOWN_FUNCTION
        | C::UNKNOWN_AGGREGATE_FUNCTION
        | C::UNKNOWN_FORMAT
        | C::UNKNOWN_SETTING
        | C::UNKNOWN_STORAGE
        | C::UNKNOWN_TYPE => StatusCode::NOT_FOUND,
        C::SYNTAX_ERROR | C::BAD_ARGUMENTS | C::TYPE_MISMATCH | C::INCORRECT_DATA | C::DUPLICATE_COLUMN => {
            StatusCode::BAD_REQUEST
        }
        _ if code.name().is_some_and(|name| name.starts_with("CANNOT_PARSE")) => StatusCode::BAD_REQUEST,
        C::NOT_IMPLEMENTED => StatusCode::NOT_IMPLEMENTED,
        C::TIMEOUT_EXCEEDED => StatusCode::REQUEST_TIMEOUT,
        C::SOCKET_TIMEOUT => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
