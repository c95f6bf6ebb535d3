//! A shard's rows on their way to it, and the receiving end.
//!
//! The request is one HTTP/2 POST of frames: a [`Frame::Header`], any number of [`Frame::Rows`], and a
//! [`Frame::Commit`], without which nothing is stored. A spool file holds the same frames.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use axum::Router;
use axum::extract::Request;
use bytes::Bytes;
use futures::TryStreamExt;
use pando_cluster::{Cluster, Replica};
use pando_formats::InputBlock;
use pando_replication::exchange::{self, Frames, decode_frame, encode_frame, frames_of, into_body};
use pando_replication::{Answers, InsertId};
use pando_sql::TableName;
use pando_types::{Field, Result, Settings, batch_of, error, fail};
use serde::{Deserialize, Serialize};

use super::digest::Chance;
use super::sink::{Sink, compute};
use super::{Kept, block_of};
use crate::Node;
use crate::peers::{self, MAX_FRAME_BYTES};

const ROUTE: &str = "/pando/insert";
/// So small a frame is decoded on the spot.
const SMALL_FRAME_BYTES: usize = 64 << 10;
/// Tables that rows may pass through on other nodes. More means that Distributed tables point at one another.
const MAX_DEPTH: usize = 32;

#[derive(Serialize, Deserialize)]
pub(super) enum Frame<'a> {
    Header(Header),
    /// In Arrow's stream format.
    Rows(Vec<Field>, #[serde(serialize_with = "as_bytes")] &'a [u8]),
    Commit(InsertId),
    /// A request of its own: these attempts were answered, which the tables that took their rows will want to note.
    Answers(Answers),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub cluster: String,
    pub table: TableName,
    pub user: String,
    pub query_id: String,
    pub settings: Settings,
    pub depth: usize,
}

/// Serde would otherwise write a slice one byte at a time.
fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Strings that were picked from a block still point into all of its bytes, and those do not travel.
pub(super) fn encode_rows(fields: Vec<Field>, rows: &RecordBatch, compress: bool) -> Result<Bytes> {
    let rows = batch_of(
        rows.schema(),
        rows.columns().iter().map(pando_query::repacked).collect::<Result<_>>()?,
        rows.num_rows(),
    )?;
    let options = IpcWriteOptions::default().try_with_compression(compress.then_some(CompressionType::LZ4_FRAME))?;
    // Growing would copy the bytes again and again. Pages that stay unused are never touched.
    let room = Vec::with_capacity(rows.get_array_memory_size().min(MAX_FRAME_BYTES));
    let mut writer = StreamWriter::try_new_with_options(room, &rows.schema(), options)?;
    writer.write(&rows)?;
    encode_frame(&Frame::Rows(fields, &writer.into_inner()?))
}

fn decode_rows(fields: &[Field], bytes: Bytes) -> Result<InputBlock> {
    let unsound =
        |problem: &dyn std::fmt::Display| error!(INCORRECT_DATA, "Another node's rows cannot be read: {problem}");
    let batch = StreamDecoder::new().decode(&mut bytes.into());
    let batch = batch.map_err(|cause| unsound(&cause))?.ok_or_else(|| unsound(&"there are none"))?;
    if !batch
        .columns()
        .iter()
        .map(|values| values.data_type().clone())
        .eq(fields.iter().map(|field| field.ty.to_arrow()))
    {
        return Err(unsound(&"they are not of their stated types"));
    }
    Ok(block_of(fields, &batch))
}

/// Sends frames to one replica and waits for its verdict.
pub(super) async fn post(node: &Node, cluster: &Cluster, replica: &Replica, user: &str, frames: Frames) -> Result<()> {
    node.call((cluster, replica), user, ROUTE, frames).await.map_err(|error| error.context(replica))
}

/// The route that takes rows from Distributed tables on other nodes.
pub fn router(node: Arc<Node>) -> Router {
    let serve = async move |request: Request| {
        let node = node.clone();
        into_body(exchange::reply(async move { exchange::success(receive(node, request).await?) }))
    };
    Router::new().route(ROUTE, axum::routing::post(serve))
}

async fn receive(node: Arc<Node>, request: Request) -> Result<()> {
    let (request, body) = request.into_parts();
    let peer = peers::caller_of(&request);
    node.config().admit(&request.headers, peer)?;
    let mut frames = frames_of(body, MAX_FRAME_BYTES);
    let mut next =
        async || frames.try_next().await?.ok_or_else(|| error!(NETWORK_ERROR, "The sender left before it committed"));

    let Header { mut table, settings, depth, query_id, .. } = match decode_frame(&next().await?)? {
        Frame::Header(header) => header,
        Frame::Answers(answers) => {
            node.host.attempts().learn(&answers);
            return Ok(());
        }
        _ => fail!(INCORRECT_DATA, "An insert from another node has no header"),
    };
    if depth > MAX_DEPTH {
        fail!(
            TOO_DEEP_RECURSION,
            "Rows for {table} have passed through {MAX_DEPTH} tables; do Distributed tables point at one another?"
        )
    }
    table.database = table.database.or_else(|| peers::default_database_of(&request));
    let text = format!("INSERT INTO {table} FORMAT Native");
    let job = node.admit_job(&request.headers, peer, &settings, query_id, &text)?;
    let store = async {
        // Only the length of the path matters here, and no table has an empty name.
        let path = vec![TableName { database: None, table: String::new() }; depth];
        let mut sink = Sink::open(&job, job.relation(&table)?, &path).await?;
        loop {
            let frame = next().await?;
            let decoded = compute(&job, frame.len() <= SMALL_FRAME_BYTES, move || match decode_frame(&frame)? {
                Frame::Rows(fields, bytes) => decode_rows(&fields, frame.slice_ref(bytes)).map(Err),
                Frame::Commit(id) => Ok(Ok(id)),
                _ => fail!(INCORRECT_DATA, "An insert from another node has a frame out of place"),
            });
            match decoded.await? {
                Ok(id) => return sink.commit(id).await.map(|_: Vec<Kept>| ()),
                Err(block) => {
                    job.add_written(block.rows as u64, 0);
                    sink.push(block, Chance::Row).await?;
                }
            }
        }
    };
    job.supervise(Box::pin(store)).await
}
