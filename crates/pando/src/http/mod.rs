//! ClickHouse's HTTP interface.
//!
//! A request's statement is its `query` parameter followed by its body, and an `INSERT`'s rows stream in from wherever
//! the statement ends. When a client leaves, hyper drops the handler or the reply's stream, which cancels the statement.

mod body;
mod compression;
mod console;
mod early;
mod held;
pub mod metrics;
mod reply;
mod request;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use pando_formats::{ByteStream, Format, Options};
use pando_node::{Node, Receipt};
use pando_types::{Result, fail};

use self::body::SharedBody;
pub use self::early::EarlyHeaders;
use self::reply::Reply;
use self::request::Asked;

/// How much of a body is read before the statement is parsed, unless `max_query_size` asks for more.
const MAX_STATEMENT_BYTES: usize = 1 << 20;

pub fn router(node: Arc<Node>) -> Router {
    let unknown = || async {
        (StatusCode::NOT_FOUND, "There is no such page. Send statements to /, or open the console at /play\n")
    };
    Router::new()
        .route("/", get(handle).post(handle))
        .route("/ping", get(|| async { ok() }))
        .route("/replicas_status", get(replicas_status))
        .route("/metrics", get(metrics::behind_login))
        .merge(console::router())
        .fallback(unknown)
        .with_state(node)
}

fn ok() -> Response {
    ([(CONTENT_TYPE, "text/plain; charset=UTF-8")], "Ok.\n").into_response()
}

/// A replica that is behind catches up before it answers, so one that is running may always be sent queries.
async fn replicas_status() -> Response {
    ok()
}

async fn handle(
    State(node): State<Arc<Node>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    if head.method != Method::POST && head.uri.query().is_none_or(str::is_empty) {
        return ok();
    }
    let (body, mut reply) = (SharedBody::new(body), Reply::new(&node));
    let outcome = async { answer(&node, peer, Asked::read(&head)?, &body, &mut reply).await }.await;
    head.extensions.get().into_iter().for_each(EarlyHeaders::end);
    match outcome {
        Ok(response) => response,
        Err(error) => {
            body.discard_rest().await;
            reply.failure(&error)
        }
    }
}

async fn answer(
    node: &Arc<Node>,
    peer: SocketAddr,
    mut asked: Asked<'_>,
    body: &SharedBody,
    reply: &mut Reply,
) -> Result<Response> {
    let session = asked.log_in(node, peer)?;
    reply.frame_if(asked.flag("compress"));
    let session = asked.resume(session)?;

    let mut data = compression::decoded(body.stream(), asked.header("content-encoding"), asked.flag("decompress"))?;
    let tables = match asked.multipart_boundary() {
        Some(boundary) => asked.take_form(&boundary, &mut data, node.config().timezone).await?,
        None => Vec::new(),
    };
    let mut text = asked.query();
    let limit = asked.number("max_query_size")?.unwrap_or(0).max(MAX_STATEMENT_BYTES);
    let is_whole = body::read_prefix(&mut data, &mut text, limit).await?;
    let too_long =
        || fail!(SYNTAX_ERROR, "The statement is longer than {limit} bytes. Raise max_query_size to send it");
    let job = match session.prepare(&text, pando_node::Request { tables, ..asked.statement_request() }) {
        Ok(job) if is_whole || job.statement.data_offset().is_some() => job,
        Err(error) if is_whole || starts_as_insert(&text) => return Err(error),
        _ => return too_long(),
    };
    reply.describe(&job, asked.header("accept-encoding"));

    // A format that does not exist must fail the statement before it has any effect.
    let format = job.statement.format.clone().or_else(|| asked.default_format());
    let format = format.map_or(Ok(Format::TAB_SEPARATED), |name| name.parse())?;
    let options = Options::new(&job.context.settings, job.context.zone)?;
    let respond = async {
        match job.run().await? {
            pando_node::Response::Done => reply.empty(),
            pando_node::Response::Inserted(receipt) => acknowledge(receipt, reply).await,
            pando_node::Response::Insert(insertion) => {
                let inline = Bytes::from(text).slice(job.statement.data_offset().unwrap_or_default()..);
                let data: ByteStream = stream::iter([Ok(inline)]).chain(data).boxed();
                acknowledge(insertion.load(format, data).await?, reply).await
            }
            pando_node::Response::Rows(result) => {
                let options = options.with_revision(asked.protocol_revision()?);
                reply.rows(&job, result, format, &options, asked.bytes_to_hold_back()?, session).await
            }
        }
    };
    tokio::select! {
        biased;
        response = respond => response,
        never = reply::keep_reporting(&job, asked.early_headers()) => never,
    }
}

fn starts_as_insert(text: &[u8]) -> bool {
    text.trim_ascii_start().get(..6).is_some_and(|word| word.eq_ignore_ascii_case(b"INSERT"))
}

/// Whether the client heard of its insert decides whether the same rows, sent again, are a retry. Yielding lets hyper
/// look at the socket once more, and drop this future if the client has left.
async fn acknowledge(receipt: Receipt, reply: &mut Reply) -> Result<Response> {
    tokio::task::yield_now().await;
    receipt.answered();
    reply.empty()
}
