//! Runs the binary, and speaks HTTP to it over a bare socket so that tests see exactly what is sent.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// The first of twelve free ports, below the range that outgoing connections take.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + (std::process::id() as u16 % 20) * 480 + TAKEN.fetch_add(12, Ordering::Relaxed);
    let is_free = |first: &u16| (*first..first + 12).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    std::iter::repeat_with(next).find(is_free).unwrap()
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(folder: &Path, arguments: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pando"));
        Self(command.current_dir(folder).args(arguments.split(' ')).stdout(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// One server, whose users are `default` and `alice`, with the password `secret`.
pub struct Server {
    pub http: Http,
    pub tcp_port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Server {
    pub fn start() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_ports());
        let user = |name, password| {
            format!("<{name}><password>{password}</password><networks><ip>127.0.0.1</ip></networks></{name}>")
        };
        let config = format!(
            "<clickhouse><path>data</path><logger><level>error</level></logger><listen_host>127.0.0.1</listen_host>
             <http_port>{port}</http_port><tcp_port>{}</tcp_port><timezone>UTC</timezone>
             <profiles><default/></profiles><users>{}{}</users></clickhouse>",
            port + 1,
            user("default", ""),
            user("alice", "secret"),
        );
        std::fs::write(folder.path().join("config.xml"), config).unwrap();
        let mut process = Process::spawn(folder.path(), "server --config-file=config.xml");
        eventually(|| {
            assert_eq!(process.0.try_wait().unwrap(), None, "the server ended");
            TcpStream::connect(("127.0.0.1", port + 1)).is_ok()
        });
        Self { http: Http(port), tcp_port: port + 1, _process: process, _folder: folder }
    }
}

#[derive(Clone, Copy)]
pub struct Http(pub u16);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
    /// False if a chunked body lacked its last chunk.
    pub is_whole: bool,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    /// The status, and the code of the error.
    pub fn outcome(&self) -> (u16, Option<i32>) {
        (self.status, self.header("X-ClickHouse-Exception-Code").map(|code| code.parse().unwrap()))
    }
}

impl Http {
    /// Sends a request's head. `target` is a method and a path, whose spaces are escaped here.
    pub fn open(self, target: &str, headers: &[&str], length: usize) -> TcpStream {
        let (method, path) = target.split_once(' ').unwrap();
        let mut socket = TcpStream::connect(("127.0.0.1", self.0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers = headers.iter().map(|header| format!("{header}\r\n")).join("");
        let path = path.replace(' ', "+");
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        );
        socket.write_all(head.as_bytes()).unwrap();
        socket
    }

    pub fn send(self, target: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Reply {
        let (mut socket, mut bytes) = (self.open(target, headers, body.as_ref().len()), Vec::new());
        socket.write_all(body.as_ref()).unwrap();
        socket.read_to_end(&mut bytes).unwrap();
        let split = memchr::memmem::find(&bytes, b"\r\n\r\n").unwrap();
        let head = String::from_utf8(bytes[..split].to_vec()).unwrap();
        let mut reply =
            Reply { status: head[9..12].parse().unwrap(), head, body: bytes[split + 4..].to_vec(), is_whole: true };
        if reply.header("Transfer-Encoding").is_some() {
            (reply.body, reply.is_whole) = join_chunks(&reply.body);
        }
        reply
    }

    #[track_caller]
    pub fn query(self, sql: &str) -> String {
        let reply = self.send("POST /", &[], sql);
        assert_eq!(reply.status, 200, "{sql}: {}", reply.text());
        reply.text().trim_end().to_owned()
    }
}

fn join_chunks(mut rest: &[u8]) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    while let Some(end) = memchr::memmem::find(rest, b"\r\n") {
        let length = usize::from_str_radix(str::from_utf8(&rest[..end]).unwrap(), 16).unwrap();
        if length == 0 {
            return (body, true);
        }
        body.extend_from_slice(&rest[end + 2..][..length]);
        rest = &rest[end + length + 4..];
    }
    (body, false)
}
