//! Frames over HTTP: a POST whose body, like its reply's, is a series of frames, each after its length.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::AUTHORIZATION;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use pando_types::{Error, Result, error, fail};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

use super::{ExchangeKey, Frames, Network};
use crate::host::Host;

const ROUTE: &str = "/pando/exchange";
/// Room for a piece of a part, or for the last few hundred entries of a log.
const MAX_FRAME_BYTES: usize = 256 << 20;
/// Room for a question about every insert that a table remembers.
const MAX_KEYLESS_FRAME_BYTES: usize = 1 << 20;
const IDLE_CONNECTION: Duration = Duration::from_secs(60);

/// HTTP/1.1, with a connection for each call in flight, so that a question never waits behind a large part.
pub struct HttpNetwork {
    client: Client<HttpConnector, Body>,
    key: ExchangeKey,
}

impl HttpNetwork {
    pub fn new(key: ExchangeKey) -> Arc<HttpNetwork> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut client = Client::builder(TokioExecutor::new());
        let client = client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_CONNECTION).build(connector);
        Arc::new(HttpNetwork { client, key })
    }

    /// What to serve on `interserver_http_port`.
    pub fn router(&self, host: Arc<Host>) -> Router {
        let key = self.key.clone();
        let serve = async move |request: Request| {
            let has_key = request.headers().get(AUTHORIZATION).is_some_and(|shown| key.matches(shown.as_bytes()));
            let limit = if has_key { MAX_FRAME_BYTES } else { MAX_KEYLESS_FRAME_BYTES };
            into_body(host.serve(frames_of(request.into_body(), limit), has_key))
        };
        Router::new().route(ROUTE, axum::routing::post(serve))
    }
}

#[async_trait]
impl Network for HttpNetwork {
    async fn exchange(&self, address: &str, request: Frames) -> Result<Frames> {
        let post = Request::post(format!("http://{address}{ROUTE}")).header(AUTHORIZATION, self.key.header());
        let post =
            post.body(into_body(request)).map_err(|cause| error!(NETWORK_ERROR, "Bad address {address:?}: {cause}"))?;
        let reply = self
            .client
            .request(post)
            .await
            .map_err(|cause| error!(NETWORK_ERROR, "Cannot reach {address}: {}", root_cause(&cause)))?;
        if !reply.status().is_success() {
            fail!(NETWORK_ERROR, "{address} answered {}; is it Pando's interserver port?", reply.status())
        }
        Ok(frames_of(Body::new(reply.into_body()), MAX_FRAME_BYTES))
    }
}

/// The HTTP libraries wrap an error several times, and their own words say only that there was one.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}

pub fn into_body(frames: Frames) -> Body {
    let with_length = |frame: Bytes| {
        let length = Bytes::copy_from_slice(&(frame.len() as u32).to_be_bytes());
        stream::iter([length, frame]).map(Ok::<_, Error>)
    };
    Body::from_stream(frames.map_ok(with_length).try_flatten())
}

pub fn frames_of(body: Body, max_frame_bytes: usize) -> Frames {
    let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let frames = LengthDelimitedCodec::builder().max_frame_length(max_frame_bytes).new_read(bytes);
    frames
        .map_ok(Bytes::from)
        .map_err(|cause| error!(NETWORK_ERROR, "A connection between nodes broke: {cause}"))
        .boxed()
}
