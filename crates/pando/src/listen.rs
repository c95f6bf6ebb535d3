//! The ports, and which protocol each connection speaks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulConnection;
use hyper_util::service::TowerToHyperService;
use pando_node::Node;
use pando_types::{Error, Result, error, fail};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use crate::{http, native};

const BACKLOG: u32 = 4096;
/// For the TLS handshake, and then for the first byte.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when descriptors run out, and some are freed as connections end.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// A node that stops answering pings is dropped, which cancels what it had asked for.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The most that a request's line and headers may take, and the most of a body that is read at once.
const HTTP_BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Port {
    Http,
    /// The native protocol for clients, and HTTP/2 for other nodes.
    Tcp,
    Interserver,
    Prometheus,
}

#[derive(Clone)]
struct Service {
    node: Arc<Node>,
    port: Port,
    router: Router,
    tls: Option<TlsAcceptor>,
    clients: Callers,
    peers: Callers,
    seats: Seats,
}

/// Counts the connections of clients, on all ports. Those of other nodes are never refused.
#[derive(Clone, Default)]
struct Seats(Arc<AtomicUsize>);

/// A place among them, until it is dropped.
struct Seat(Seats);

impl Seats {
    /// A `limit` of 0 is none.
    fn take(&self, limit: usize) -> Result<Seat> {
        let (taken, seat) = (self.0.fetch_add(1, Ordering::Relaxed), Seat(self.clone()));
        if limit > 0 && taken >= limit {
            fail!(
                TOO_MANY_SIMULTANEOUS_QUERIES,
                "The server has {limit} connections already, which is max_connections"
            );
        }
        Ok(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Dropping it closes the ports and their connections.
pub struct Ports {
    pub clients: Callers,
    /// Other nodes, on `tcp_port`. The exchange of parts goes on to the very end.
    pub peers: Callers,
    _listeners: JoinSet<()>,
}

/// The connections of one kind of caller.
#[derive(Clone, Default)]
pub struct Callers {
    closing: CancellationToken,
    open: TaskTracker,
}

impl Callers {
    /// Turns new requests away, and waits until those under way are answered.
    pub async fn send_away(&self) {
        self.closing.cancel();
        self.open.close();
        self.open.wait().await;
    }

    async fn serve<C: GracefulConnection<Error: std::fmt::Display>>(&self, connection: C) -> Result<()> {
        let (_open, mut connection) = (self.open.token(), std::pin::pin!(connection));
        let outcome = match self.closing.run_until_cancelled(connection.as_mut()).await {
            Some(outcome) => outcome,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        outcome.map_err(|cause| error!(NETWORK_ERROR, "{cause}"))
    }
}

pub async fn open_ports(node: &Arc<Node>) -> Result<Ports> {
    let (config, clients, peers) = (node.config(), Callers::default(), Callers::default());
    let ports = [
        (config.http_port, Port::Http, false),
        (config.https_port, Port::Http, true),
        (config.tcp_port, Port::Tcp, false),
        (config.tcp_port_secure, Port::Tcp, true),
        (config.interserver_port, Port::Interserver, false),
        (config.prometheus_port, Port::Prometheus, false),
    ];
    let (mut listeners, seats) = (JoinSet::new(), Seats::default());
    for (number, port, secure) in ports {
        let Some(number) = number else { continue };
        let (router, protocol): (_, &[u8]) = match port {
            Port::Http => (http::router(node.clone()), b"http/1.1"),
            Port::Tcp => (node.peer_router(), b"h2"),
            Port::Interserver => (node.interserver_router(), b""),
            Port::Prometheus => (http::metrics::router(node.clone()), b""),
        };
        let tls = config.tls.server.as_deref().filter(|_| secure).cloned().map(|mut tls| {
            tls.alpn_protocols = vec![protocol.to_vec()];
            TlsAcceptor::from(Arc::new(tls))
        });
        let service = Service {
            node: node.clone(),
            port,
            router,
            tls,
            clients: clients.clone(),
            peers: peers.clone(),
            seats: seats.clone(),
        };
        for listener in bind_all(&config.listen_hosts(), number, config.listen_try).await? {
            listeners.spawn(service.clone().accept(listener));
        }
    }
    if listeners.is_empty() {
        fail!(NO_ELEMENTS_IN_CONFIG, "The configuration opens no port: set <http_port> or <tcp_port>");
    }
    Ok(Ports { clients, peers, _listeners: listeners })
}

/// With `lenient`, an address that the machine lacks is passed over. A port that is taken never is, since clients would
/// reach some other program there.
async fn bind_all(hosts: &[&str], port: u16, lenient: bool) -> Result<Vec<TcpListener>> {
    let (mut listeners, mut failure) = (Vec::new(), None);
    for &host in hosts {
        // The wildcard of IPv6 takes in that of IPv4.
        let is_covered = host == "0.0.0.0" && !listeners.is_empty() && hosts.contains(&"::");
        match bind(host, port).await {
            Ok(listener) => listeners.push(listener),
            Err(_) if is_covered => {}
            Err(cause) => {
                let error = error!(NETWORK_ERROR, "Cannot listen on {host} port {port}: {cause}");
                if !lenient || cause.kind() == std::io::ErrorKind::AddrInUse && listeners.is_empty() {
                    return Err(error);
                }
                tracing::info!("{}", error.message);
                failure = Some(error);
            }
        }
    }
    failure.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err)
}

async fn bind(host: &str, port: u16) -> std::io::Result<TcpListener> {
    let address = tokio::net::lookup_host((host, port)).await?.next().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Service {
    async fn accept(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        let closing = match self.port {
            Port::Http => self.clients.closing.clone(),
            Port::Tcp => self.peers.closing.clone(),
            Port::Interserver | Port::Prometheus => CancellationToken::new(),
        };
        while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((stream, peer)) => {
                    let (service, peer) = (self.clone(), SocketAddr::new(peer.ip().to_canonical(), peer.port()));
                    connections.spawn(async move {
                        if let Err(error) = service.secure_and_serve(stream, peer).await {
                            tracing::debug!("The connection from {peer} ended: {}", error.message);
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("Cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn secure_and_serve(self, stream: TcpStream, peer: SocketAddr) -> Result<()> {
        stream.set_nodelay(true)?;
        match self.tls.clone() {
            Some(tls) => self.serve(in_time(tls.accept(stream)).await??, peer).await,
            None => self.serve(stream, peer).await,
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: SocketAddr) -> Result<()> {
        let early = http::EarlyHeaders::default();
        let for_requests = early.clone();
        let service = |router: Router| {
            TowerToHyperService::new(router.map_request(move |mut request: hyper::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(ConnectInfo(peer));
                request.extensions_mut().insert(for_requests.clone());
                request
            }))
        };
        let seat = || self.seats.take(self.node.config().max_connections);
        match self.port {
            Port::Http | Port::Prometheus => {
                let seat = (self.port == Port::Http).then(seat).transpose();
                let refusal = seat.as_ref().err().map(|error| http::refusal(self.node.clone(), error.clone()));
                let (router, mut builder) = (refusal.unwrap_or(self.router), http1::Builder::new());
                let idle = self.node.config().keep_alive_timeout.max(GREETING_TIMEOUT);
                builder
                    .timer(TokioTimer::new())
                    .header_read_timeout(idle)
                    .max_buf_size(HTTP_BUFFER_BYTES)
                    .keep_alive(seat.is_ok())
                    .title_case_headers(true);
                let stream = early.around(stream);
                self.clients.serve(builder.serve_connection(TokioIo::new(stream), service(router))).await
            }
            Port::Interserver => {
                let builder = auto::Builder::new(TokioExecutor::new());
                builder
                    .serve_connection(TokioIo::new(stream), service(self.router))
                    .await
                    .map_err(|cause| error!(NETWORK_ERROR, "{cause}"))
            }
            Port::Tcp => {
                let mut stream = BufReader::new(stream);
                // HTTP/2 opens with `PRI`, and the native protocol with a zero. Nodes connect ahead of need, but send
                // their preface at once.
                match in_time(stream.fill_buf()).await?? {
                    [0, ..] => match seat() {
                        Ok(_seat) => {
                            self.clients
                                .open
                                .track_future(native::serve(self.node, stream, peer, &self.clients.closing))
                                .await
                        }
                        Err(error) => native::refuse(error, stream).await,
                    },
                    [b'P', b'R', ..] | [b'P'] => {
                        let mut builder = http2::Builder::new(TokioExecutor::new());
                        builder
                            .timer(TokioTimer::new())
                            .keep_alive_interval(PING_INTERVAL)
                            .adaptive_window(true)
                            .max_concurrent_streams(None);
                        self.peers.serve(builder.serve_connection(TokioIo::new(stream), service(self.router))).await
                    }
                    _ => native::redirect(&self.node, stream).await,
                }
            }
        }
    }
}

pub async fn in_time<T>(greeting: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(GREETING_TIMEOUT, greeting)
        .await
        .map_err(|_| error!(SOCKET_TIMEOUT, "The client sent no greeting"))
}
