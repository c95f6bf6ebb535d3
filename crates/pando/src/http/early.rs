//! Headers that go out before the reply is known, which is how ClickHouse reports progress and keeps a long wait alive.
//!
//! Hyper writes a reply's head all at once. So this sits between it and the socket: it sends a status line of 200 and
//! the early headers, and later leaves out the status line of the head that hyper writes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// One connection's. It must be used from that connection's task, which flushes after each step of a handler.
#[derive(Clone, Default)]
pub struct EarlyHeaders(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unsent: Vec<u8>,
    /// Whether the reply has its status line already, sent or in `unsent`.
    has_begun: bool,
}

pub struct Socket<S> {
    inner: S,
    early: EarlyHeaders,
}

impl EarlyHeaders {
    pub fn around<S>(&self, inner: S) -> Socket<S> {
        Socket { inner, early: self.clone() }
    }

    /// `line` is a whole header without its line end. It is dropped if the client has not taken the one before.
    pub fn send(&self, line: &str) {
        let mut state = self.0.lock();
        if state.unsent.is_empty() {
            state.unsent = format!("{line}\r\n").into();
        }
    }

    /// Drops what has not begun to go, now that the real head is ready.
    pub fn end(&self) {
        let mut state = self.0.lock();
        if !state.has_begun {
            state.unsent.clear();
        }
    }
}

impl State {
    fn poll_send(&mut self, mut socket: Pin<&mut impl AsyncWrite>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(socket.as_mut().poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.unsent.drain(..written)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(cx, out)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, all: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let Self { inner, early } = self.get_mut();
        let mut state = early.0.lock();
        let Some(head) = all.iter().find(|bytes| state.has_begun && !bytes.is_empty()) else {
            return Pin::new(inner).poll_write_vectored(cx, all);
        };
        ready!(state.poll_send(Pin::new(inner), cx))?;
        let line_end = memchr::memchr(b'\n', head);
        state.has_begun = line_end.is_none();
        Poll::Ready(Ok(line_end.map_or(head.len(), |end| end + 1)))
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    /// Hyper flushes once it has written all that it holds, so here no earlier reply is unfinished.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { inner, early } = self.get_mut();
        let mut state = early.0.lock();
        if !state.unsent.is_empty() && !std::mem::replace(&mut state.has_begun, true) {
            state.unsent.splice(..0, *b"HTTP/1.1 200 OK\r\n");
        }
        ready!(state.poll_send(Pin::new(inner), cx))?;
        Pin::new(inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
