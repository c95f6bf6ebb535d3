//! Runs a parser that pulls its input, over bytes that arrive asynchronously.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::{self, BoxStream, Fuse};
use pando_types::{Result, error};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;

/// Items that are parsed but not yet taken. They let parsing go on while the taker is busy, and bound its lead.
const ITEMS_AHEAD: usize = 4;

pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// The items that `parse` emits, then its error if it fails. Dropping the stream ends the input and makes emitting
/// fail, so the thread soon ends.
pub fn read_on_thread<T: Send + 'static>(
    body: ByteStream,
    parse: impl FnOnce(BodyReader, &dyn Fn(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, items) = mpsc::channel(ITEMS_AHEAD);
    let watcher = sender.clone();
    let body = body.take_until(async move { watcher.closed().await }).boxed().fuse();
    let body = BodyReader { runtime: Handle::current(), body, chunk: Bytes::new() };
    let emit = move |item| sender.blocking_send(item).map_err(|_| error!(ABORTED, "Nobody is reading any more"));
    let parser = tokio::task::spawn_blocking(move || parse(body, &emit));
    then_outcome(items, parser)
}

/// The same bytes, fetched by a task of their own while their reader is busy with the earlier ones. It waits once
/// `ahead` chunks do.
pub fn read_ahead(mut body: ByteStream, ahead: usize) -> ByteStream {
    let (sender, chunks) = mpsc::channel(ahead);
    let receiver = tokio::spawn(async move {
        while let Ok(room) = sender.reserve().await
            && let Some(chunk) = tokio::select! { chunk = body.next() => chunk, () = sender.closed() => None }
        {
            room.send(chunk?);
        }
        Ok(())
    });
    then_outcome(chunks, receiver)
}

/// The task's own outcome comes last, so that a panic in it cannot pass for the end of the data.
fn then_outcome<T: Send + 'static>(
    items: mpsc::Receiver<T>,
    task: JoinHandle<Result<()>>,
) -> BoxStream<'static, Result<T>> {
    let failure =
        async { task.await.unwrap_or_else(|panic| Err(error!(LOGICAL_ERROR, "Reading failed: {panic}"))).err() };
    let failure = stream::once(failure).flat_map(|failure| stream::iter(failure.map(Err)));
    ReceiverStream::new(items).map(Ok).chain(failure).boxed()
}

pub struct BodyReader {
    runtime: Handle,
    body: Fuse<ByteStream>,
    chunk: Bytes,
}

impl BufRead for BodyReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty()
            && let Some(chunk) = self.runtime.block_on(self.body.next())
        {
            self.chunk = chunk?;
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}

impl Read for BodyReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, out)
    }
}

pub fn read_buffered(input: &mut impl BufRead, out: &mut [u8]) -> io::Result<usize> {
    let length = input.fill_buf()?.read(out)?;
    input.consume(length);
    Ok(length)
}
