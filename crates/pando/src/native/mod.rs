//! The server's side of ClickHouse's native protocol: one connection is one session, which runs one statement at a time.

mod log;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use pando_formats::protocol::{self, Block, ClientPacket, Link, Method, Packet, Progress, Query, ServerPacket, since};
use pando_formats::{Epilogue, Options};
use pando_node::{Insertion, Job, Node, Receipt, Request, Response, Session, VERSION, is_setting};
use pando_query::QueryResult;
use pando_types::{DataType, Error, ErrorCode, Result, Value, error, fail, text};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::listen::in_time;
use crate::report;

/// Progress also tells a client that waits for a long statement that the server is alive.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A cancelled query may still end within this time of its start, since clients count on getting a quick one's rows.
const CANCEL_DELAY: Duration = Duration::from_millis(100);

pub async fn serve(
    node: Arc<Node>,
    transport: impl AsyncRead + AsyncWrite + Send + 'static,
    peer: SocketAddr,
    closing: &CancellationToken,
) -> Result<()> {
    if closing.is_cancelled() {
        return Ok(());
    }
    let (input, output) = tokio::io::split(transport);
    let mut link = Link::default();
    link.limits = node.input_limits();
    let mut connection = Connection {
        packets: ClientPacket::stream(input, link),
        output: Box::pin(output),
        link,
        idle_timeout: Duration::MAX,
    };
    let outcome = connection.converse(&node, peer, closing).await;
    if let Err(error) = &outcome {
        connection.send(&[ServerPacket::Exception(error.clone())]).await?;
    }
    outcome
}

/// Answers a client's greeting with an error.
pub async fn refuse(error: Error, mut transport: impl AsyncWrite + Unpin) -> Result<()> {
    let mut bytes = Vec::new();
    ServerPacket::Exception(error).write(&Link::default(), &mut bytes)?;
    transport.write_all(&bytes).await?;
    Ok(transport.shutdown().await?)
}

/// Answers a browser or `curl` that has come to the wrong port.
pub async fn redirect(node: &Node, mut transport: impl AsyncWrite + Unpin) -> Result<()> {
    let advice = node.config().http_port.map_or(String::new(), |port| format!(" You must use port {port} for HTTP."));
    let reply = format!("HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks ClickHouse's native protocol.{advice}\r\n");
    transport.write_all(reply.as_bytes()).await?;
    Ok(transport.shutdown().await?)
}

struct Connection {
    packets: BoxStream<'static, Result<ClientPacket>>,
    output: Pin<Box<dyn AsyncWrite + Send>>,
    link: Link,
    idle_timeout: Duration,
}

/// How much of a statement's progress the client has been told.
struct Told<'a> {
    job: &'a Job,
    sent: Progress,
    is_cancelled: bool,
}

impl Connection {
    async fn converse(&mut self, node: &Arc<Node>, peer: SocketAddr, closing: &CancellationToken) -> Result<()> {
        let ClientPacket::Hello { login, revision } = in_time(self.receive()).await?? else {
            return Err(out_of_turn());
        };
        self.link.revision = revision;
        let user = if login.user.is_empty() { "default" } else { &login.user };
        let session = node.login(user, &login.password, Some(peer.ip()))?;
        if !login.database.is_empty() {
            session.use_database(&login.database)?;
        }
        let (config, mut numbers) = (node.config(), VERSION.split('.').map(|number| number.parse().unwrap_or(0)));
        let hello = ServerPacket::Hello {
            name: protocol::SERVER_NAME.to_owned(),
            version: std::array::from_fn(|_| numbers.next().unwrap_or(0)),
            revision: protocol::REVISION,
            zone: config.timezone.name().to_owned(),
            display_name: config.display_name.clone(),
        };
        self.send(&[hello]).await?;
        loop {
            self.idle_timeout = session.idle_timeout();
            let next = unless_idle(self.idle_timeout, self.packets.try_next());
            let Some(packet) = closing.run_until_cancelled(next).await.unwrap_or(Ok(None))? else { return Ok(()) };
            match packet {
                ClientPacket::Ping => self.send(&[ServerPacket::Pong]).await?,
                // The rest of an insert that has failed, and a cancellation that came too late.
                ClientPacket::Data(..) | ClientPacket::Cancel => {}
                ClientPacket::Hello { .. } => return Err(out_of_turn()),
                ClientPacket::Query(query) => {
                    let last = match self.run(&session, query).await {
                        Err(error) if error.code == ErrorCode::UNEXPECTED_PACKET_FROM_CLIENT || error == idle() => {
                            return Err(error);
                        }
                        Err(error) if error != cancelled() => ServerPacket::Exception(error),
                        _ => ServerPacket::EndOfStream,
                    };
                    self.send(&[last]).await?;
                }
            }
        }
    }

    async fn send(&mut self, packets: &[ServerPacket]) -> Result<()> {
        let mut bytes = Vec::new();
        packets.iter().try_for_each(|packet| packet.write(&self.link, &mut bytes))?;
        unless_idle(self.idle_timeout, async { Ok(self.output.write_all(&bytes).await?) }).await?;
        Ok(self.output.flush().await?)
    }

    /// A packet that cannot be read ends the connection, since nothing after it can be found.
    async fn receive(&mut self) -> Result<ClientPacket> {
        self.packets.try_next().await?.ok_or_else(|| error!(NETWORK_ERROR, "The client closed the connection"))
    }

    /// The next block of some data, with the name of its table.
    async fn receive_block(&mut self) -> Result<Option<(String, Block)>> {
        match unless_idle(self.idle_timeout, self.receive()).await? {
            ClientPacket::Data(name, block) => Ok((!block.is_end()).then_some((name, block))),
            ClientPacket::Cancel => {
                Err(error!(QUERY_WAS_CANCELLED, "The client cancelled the statement before sending all its rows"))
            }
            _ => Err(out_of_turn()),
        }
    }

    async fn run(&mut self, session: &Session, query: Query) -> Result<()> {
        self.link.compression = query.compressed.then_some(Method::Lz4);
        let mut request = Request { query_id: Some(query.id), ..Request::default() };
        while let Some((name, block)) = self.receive_block().await? {
            match request.tables.iter_mut().find(|(known, ..)| *known == name) {
                Some((.., blocks)) => blocks.push(block.into_input()),
                None => request.tables.push((name, block.fields.clone(), vec![block.into_input()])),
            }
        }
        let settings = query.settings.into_iter().filter(|setting| setting.important || is_setting(&setting.name));
        request.settings = settings.map(|setting| (setting.name, setting.value)).collect();
        for (name, literal) in query.parameters {
            request.parameters.insert(name, String::from_utf8_lossy(&text::unquote(&literal)?.0).into_owned());
        }
        let job = session.prepare(&query.text, request)?;
        if job
            .context
            .settings
            .text("network_compression_method")
            .is_some_and(|method| method.eq_ignore_ascii_case("zstd"))
        {
            self.link.compression = query.compressed.then_some(Method::Zstd);
        }
        self.send(&log::beginning(&job, &self.link)?).await?;
        let outcome = self.respond(&job, query.text).await;
        self.send(&log::ending(&job, &self.link, &outcome)?).await?;
        if let Some(receipt) = outcome? {
            // A client that has left has not been answered, so the same rows from it will count as a retry.
            tokio::task::yield_now().await;
            self.receive().now_or_never().transpose()?;
            receipt.answered();
        }
        Ok(())
    }

    async fn respond(&mut self, job: &Job, text: Vec<u8>) -> Result<Option<Receipt>> {
        let mut told = Told { job, sent: Progress::default(), is_cancelled: false };
        // Clients refuse progress around the rows of an insert.
        let is_quiet = job.statement.data_offset().is_some();
        Ok(match self.watch(job.run(), (!is_quiet).then_some(&mut told)).await? {
            Response::Done => None,
            Response::Rows(result) => self.send_rows(result, &mut told).await.map(|()| None)?,
            Response::Inserted(receipt) => {
                self.send(&[told.progress()]).await?;
                Some(receipt)
            }
            Response::Insert(insertion) => {
                let inline = Bytes::from(text).slice(job.statement.data_offset().unwrap_or_default()..);
                Some(self.insert(job, insertion, inline).await?)
            }
        })
    }

    /// Waits for `work`, unless the client cancels or leaves first.
    async fn watch<T>(&mut self, work: impl Future<Output = Result<T>>, mut told: Option<&mut Told<'_>>) -> Result<T> {
        tokio::pin!(work);
        loop {
            if let Some(told) = told.as_mut().filter(|told| told.time_to_wait().is_zero()) {
                if told.is_cancelled {
                    return Err(cancelled());
                }
                self.send(&[told.progress()]).await?;
            }
            let wait = told.as_ref().map(|told| told.time_to_wait());
            tokio::select! {
                biased;
                packet = self.receive() => match (packet?, &mut told) {
                    (ClientPacket::Cancel, Some(told)) => told.is_cancelled = true,
                    (ClientPacket::Cancel, None) => return Err(cancelled()),
                    _ => return Err(out_of_turn()),
                },
                outcome = &mut work => return outcome,
                () = async { tokio::time::sleep(wait.unwrap_or_default()).await }, if wait.is_some() => {}
            }
        }
    }

    async fn send_rows(
        &mut self,
        QueryResult { fields, mut batches, ending }: QueryResult,
        told: &mut Told<'_>,
    ) -> Result<()> {
        self.send(&[ServerPacket::Data(Block::header(&fields))]).await?;
        let (mut rows, mut blocks, mut bytes) = (0, 0, 0);
        while let Some(batch) = self.watch(batches.try_next(), Some(told)).await? {
            if batch.num_rows() > 0 {
                (rows, blocks, bytes) =
                    (rows + batch.num_rows() as u64, blocks + 1, bytes + batch.get_array_memory_size() as u64);
                self.send(&[ServerPacket::Data(Block::of(&fields, &batch))]).await?;
            }
        }
        let Epilogue { totals, extremes, rows_before_limit, .. } = report::epilogue(told.job, &ending);
        let last = [
            totals.map(|totals| ServerPacket::Totals(Block::of(&fields, &totals))),
            extremes.map(|extremes| ServerPacket::Extremes(Block::of(&fields, &extremes))),
            Some(ServerPacket::ProfileInfo { rows, blocks, bytes, rows_before_limit }),
            Some(told.progress()),
            Some(ServerPacket::Data(Block::default())),
        ];
        self.send(&Vec::from_iter(last.into_iter().flatten())).await
    }

    async fn insert(&mut self, job: &Job, insertion: Insertion, inline: Bytes) -> Result<Receipt> {
        let (fields, options) = (insertion.fields().to_vec(), Options::new(&job.context.settings, job.context.zone)?);
        let format = || job.statement.format.as_deref().unwrap_or("Values").parse();
        if !matches!(inline.trim_ascii(), b"" | b";") {
            return self.watch(insertion.load(format()?, stream::iter([Ok(inline)]).boxed()), None).await;
        }
        let columns = insertion.columns_text().filter(|_| self.link.revision >= since::TABLE_COLUMNS);
        self.send(columns.map(ServerPacket::TableColumns).as_slice()).await?;
        self.send(&[ServerPacket::Data(Block::header(&fields))]).await?;
        let first = self.receive_block().await?;
        let (sender, blocks) = mpsc::channel::<Block>(1);
        let blocks = ReceiverStream::new(blocks);
        let mut storing = match &first {
            Some((name, _)) if name == protocol::UNPARSED => {
                insertion.load(format()?, blocks.map(unparsed).boxed()).boxed()
            }
            _ => insertion
                .load_blocks(blocks.map(move |block| block.into_input().matched_to(&fields, &options)).boxed())
                .boxed(),
        };
        let events = (self.link.revision >= since::PROFILE_EVENTS_IN_INSERT).then(profile_events).transpose()?;
        // The channel stays open unless the rows really ended, so an insert that is cut short never commits.
        let forward = async {
            let mut next = first;
            while let Some((_, block)) = next {
                if block.rows() > 0 && sender.send(block).await.is_err() {
                    // The insert has failed, and is about to say why.
                    std::future::pending::<()>().await;
                }
                self.send(events.as_slice()).await?;
                next = self.receive_block().await?;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            forwarded = forward => forwarded?,
            stored = &mut storing => return stored,
        }
        drop(sender);
        let receipt = self.watch(storing, None).await?;
        self.send(events.as_slice()).await?;
        Ok(receipt)
    }
}

impl Told<'_> {
    fn progress(&mut self) -> ServerPacket {
        let now = report::progress(self.job);
        ServerPacket::Progress(now.zip(std::mem::replace(&mut self.sent, now), u64::saturating_sub))
    }

    /// Until progress is due, or else the end of a query that was cancelled.
    fn time_to_wait(&self) -> Duration {
        let due = if self.is_cancelled { CANCEL_DELAY } else { self.sent.elapsed + PROGRESS_INTERVAL };
        due.saturating_sub(self.job.elapsed())
    }
}

/// The piece of an insert's input that a block under the name [`protocol::UNPARSED`] holds.
fn unparsed(block: Block) -> Result<Bytes> {
    match (&block.columns[..], block.rows()) {
        ([column], 1) if let Value::Bytes(bytes) = Value::from_array(column, 0) => Ok(bytes.into()),
        _ => fail!(INCORRECT_DATA, "A block of unparsed input must hold one string"),
    }
}

/// Clients wait for one of these after each block that they insert. It lists no events.
fn profile_events() -> Result<ServerPacket> {
    let columns = "host_name String, current_time DateTime, thread_id UInt64, type Enum8('increment' = 1, 'gauge' = 2), name String, value Int64";
    let DataType::Tuple(fields) = format!("Tuple({columns})").parse()? else {
        fail!(LOGICAL_ERROR, "A tuple parses as a tuple")
    };
    Ok(ServerPacket::ProfileEvents(Block::header(&fields)))
}

/// Waits for something that is up to the client.
async fn unless_idle<T>(timeout: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, step).await.map_err(|_| idle())?
}

fn idle() -> Error {
    error!(SOCKET_TIMEOUT, "The client has been idle for longer than idle_connection_timeout")
}

fn cancelled() -> Error {
    error!(QUERY_WAS_CANCELLED, "The client cancelled the statement")
}

fn out_of_turn() -> Error {
    error!(UNEXPECTED_PACKET_FROM_CLIENT, "The client sent a packet out of turn")
}
