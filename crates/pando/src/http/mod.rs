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
use pando_sql::parse_statement_with;
use pando_types::{Error, Result, fail};

use self::body::SharedBody;
pub use self::early::EarlyHeaders;
use self::reply::Reply;
use self::request::Asked;

/// How much of a body is read before looking for the start of an insert's rows, which then stream.
const FIRST_BYTES: usize = 1 << 20;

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

/// For a connection that will not be served. It still answers health checks, since a full server is alive.
pub fn refusal(node: Arc<Node>, error: Error) -> Router {
    let refuse = move || std::future::ready(Reply::new(&node).failure(&error));
    Router::new().route("/ping", get(|| async { ok() })).fallback(refuse)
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

    let limits = node.input_limits();
    let mut data =
        compression::decoded(body.stream(), asked.header("content-encoding"), asked.flag("decompress"), limits)?;
    let tables = match asked.multipart_boundary() {
        Some(boundary) => asked.take_form(&boundary, &mut data, node.config().timezone, limits).await?,
        None => Vec::new(),
    };
    let (mut text, request) = (asked.query(), pando_node::Request { tables, ..asked.statement_request() });
    let reaches_rows = |text: &[u8]| {
        parse_statement_with(text, &request.parameters)
            .is_ok_and(|it| it.data_offset().is_some_and(|offset| offset + 1 < text.len()))
    };
    if !body::read_prefix(&mut data, &mut text, FIRST_BYTES).await? && !reaches_rows(&text) {
        let limit = session.max_query_size(&request)?;
        if !body::read_prefix(&mut data, &mut text, limit.min(limits.block_bytes)).await? && text.len() <= limit {
            fail!(MEMORY_LIMIT_EXCEEDED, "The statement is longer than max_server_memory_usage leaves room for");
        }
    }
    let job = session.prepare(&text, request)?;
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

/// Whether the client heard of its insert decides whether the same rows, sent again, are a retry. Yielding lets hyper
/// look at the socket once more, and drop this future if the client has left.
async fn acknowledge(receipt: Receipt, reply: &mut Reply) -> Result<Response> {
    tokio::task::yield_now().await;
    receipt.answered();
    reply.empty()
}
