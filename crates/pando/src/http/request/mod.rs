//! What a request's URL, headers and form ask for.

mod form;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use http::request::Parts;
use itertools::Itertools;
use pando_cluster::Config;
use pando_formats::protocol::REVISION;
use pando_node::{Node, Request, Session};
use pando_types::text::parse_bool;
use pando_types::{Result, error, fail};

/// Any other parameter is a setting, unless it starts with `param_`.
const NOT_SETTINGS: &[&str] = &[
    "buffer_size",
    "client_protocol_version",
    "close_session",
    "compress",
    "database",
    "decompress",
    "default_format",
    "password",
    "query",
    "query_id",
    "quota_key",
    "session_check",
    "session_id",
    "session_timeout",
    "stacktrace",
    "user",
    "wait_end_of_query",
];

/// This much of a result is held back, so that an early error still gets its own status.
const HELD_BACK_BYTES: usize = 1 << 20;

pub struct Asked<'a> {
    head: &'a Parts,
    parameters: Vec<(String, Vec<u8>)>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> Asked<'a> {
    pub fn read(head: &'a Parts) -> Result<Self> {
        // A statement may hold any bytes, so values are not taken as UTF-8 yet.
        let decode = |encoded: &str| percent_encoding::percent_decode_str(&encoded.replace('+', " ")).collect_vec();
        let pairs =
            head.uri.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let parameters =
            pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (text(&decode(name)), decode(value)));
        let asked = Self { head, parameters: parameters.collect() };
        asked.check_origin().map(|()| asked)
    }

    /// Any web page can make its visitor's browser send a request to a server that only the visitor can reach.
    fn check_origin(&self) -> Result<()> {
        let is_foreign = match (self.header("sec-fetch-site"), self.header("origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => {
                origin.split_once("://").map(|(_, host)| host).is_none_or(|host| Some(host) != self.header("host"))
            }
            (None, None) => false,
        };
        if is_foreign {
            fail!(ACCESS_DENIED, "A web page from another origin may not send statements to this server");
        }
        Ok(())
    }

    /// A page's owner can point its name at this server, which makes the two one origin. The page has no password.
    fn check_host(&self, config: &Config) -> Result<()> {
        // A page cannot keep a browser from sending these.
        let telltale = if self.head.method == Method::POST { "origin" } else { "accept-encoding" };
        let host = self.header("host").unwrap_or_default();
        let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name);
        if self.head.headers.contains_key(telltale) && !config.trusts_host_name(name) {
            fail!(
                ACCESS_DENIED,
                "This request has no password and may come from a web page at {name}. \
                 Log in with a password, or list that name in <http_host_names>"
            );
        }
        Ok(())
    }

    pub fn header(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }

    pub fn early_headers(&self) -> Option<&'a super::EarlyHeaders> {
        self.head.extensions.get()
    }

    fn parameter(&self, name: &str) -> Option<String> {
        self.parameters.iter().rfind(|(known, _)| known == name).map(|(_, value)| text(value))
    }

    fn header_or_parameter(&self, header: &str, parameter: &str) -> Option<String> {
        self.header(header).map(str::to_owned).or_else(|| self.parameter(parameter)).filter(|value| !value.is_empty())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(|value| parse_bool(value.as_bytes()) == Ok(true))
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        let parse = |value: String| {
            value.parse().map_err(|_| error!(BAD_ARGUMENTS, "Parameter {name} takes a whole number, not '{value}'"))
        };
        self.parameter(name).map(parse).transpose()
    }

    pub fn log_in(&self, node: &Arc<Node>, peer: SocketAddr) -> Result<Session> {
        let (user, password) = self.credentials()?;
        if password.is_empty() {
            self.check_host(&node.config())?;
        }
        node.login(&user, &password, Some(peer.ip()))
    }

    /// The user and password, which may come in only one form.
    fn credentials(&self) -> Result<(String, String)> {
        let pair = |user: Option<String>, password: Option<String>| {
            (user.is_some() || password.is_some()).then(|| (user.unwrap_or_default(), password.unwrap_or_default()))
        };
        let header = |name| self.header(name).map(str::to_owned);
        let basic = |value: &str| {
            let encoded = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Basic"));
            let decoded =
                encoded.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim()).ok()).map(|bytes| text(&bytes));
            let pair = decoded
                .and_then(|both| both.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned())));
            pair.ok_or_else(|| {
                error!(AUTHENTICATION_FAILED, "The Authorization header must be Basic, with a user and a password")
            })
        };
        if self.header("x-clickhouse-ssl-certificate-auth") == Some("on") {
            fail!(NOT_IMPLEMENTED, "Logging in by certificate is not supported");
        }
        let forms = [
            pair(header("x-clickhouse-user"), header("x-clickhouse-key")),
            self.header("authorization").map(basic).transpose()?,
            pair(self.parameter("user"), self.parameter("password")),
        ];
        let Ok(given) = forms.into_iter().flatten().at_most_one() else {
            fail!(
                AUTHENTICATION_FAILED,
                "Give the user and password in only one way: headers, Basic authentication or the URL"
            );
        };
        let (user, password) = given.unwrap_or_default();
        Ok((if user.is_empty() { "default".to_owned() } else { user }, password))
    }

    pub fn resume(&self, session: Session) -> Result<Session> {
        let Some(id) = self.parameter("session_id").filter(|id| !id.is_empty()) else { return Ok(session) };
        let timeout = if self.flag("close_session") { Some(0) } else { self.number("session_timeout")? };
        session.resume(&id, timeout.map(|seconds| Duration::from_secs(seconds as u64)), self.flag("session_check"))
    }

    /// The start of the statement, which the body continues on a new line.
    pub fn query(&self) -> Vec<u8> {
        let mut text = self
            .parameters
            .iter()
            .filter(|(name, _)| name == "query")
            .flat_map(|(_, value)| value)
            .copied()
            .collect_vec();
        text.extend(text.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
        text
    }

    pub fn statement_request(&self) -> Request {
        let mut request = Request {
            query_id: self.header_or_parameter("x-clickhouse-query-id", "query_id"),
            database: self.header_or_parameter("x-clickhouse-database", "database"),
            read_only: self.head.method != Method::POST,
            ..Request::default()
        };
        for (name, value) in self.parameters.iter().filter(|(name, _)| !NOT_SETTINGS.contains(&name.as_str())) {
            match name.strip_prefix("param_") {
                Some(name) => drop(request.parameters.insert(name.to_owned(), text(value))),
                None => request.settings.push((name.clone(), text(value))),
            }
        }
        request
    }

    pub fn default_format(&self) -> Option<String> {
        self.header_or_parameter("x-clickhouse-format", "default_format")
    }

    pub fn protocol_revision(&self) -> Result<u64> {
        Ok(self.number("client_protocol_version")?.map_or(0, |revision| REVISION.min(revision as u64)))
    }

    pub fn bytes_to_hold_back(&self) -> Result<usize> {
        let waits = self.flag("wait_end_of_query") || self.flag("http_wait_end_of_query");
        Ok(if waits { usize::MAX } else { self.number("buffer_size")?.unwrap_or(0).max(HELD_BACK_BYTES) })
    }
}
