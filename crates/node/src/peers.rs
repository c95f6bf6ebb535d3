//! Calls to other nodes, as HTTP/2 requests of frames on their `tcp_port`.

use std::net::{IpAddr, SocketAddr};

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::request::Parts;
use pando_cluster::{Cluster, Replica};
use pando_replication::exchange::{self, Frames, frames_of, into_body};
use pando_types::{Result, error, fail};
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use crate::Node;

/// One block of an insert, which is far smaller unless single values are huge.
pub const MAX_FRAME_BYTES: usize = 2 << 30;

/// The database of a table whose name has none.
const DATABASE: &str = "x-pando-database";

impl Node {
    /// Sends frames to one replica and waits for its answer.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        (cluster, replica): (&Cluster, &Replica),
        user: &str,
        route: &'static str,
        frames: Frames,
    ) -> Result<T> {
        let mut request = http::Request::new(tonic::body::Body::new(into_body(frames)));
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, http::Uri::from_static(route));
        *request.headers_mut() = cluster.headers(replica, user);
        if let Some(database) =
            replica.default_database.as_deref().and_then(|name| pando_coordination::escape(name).parse().ok())
        {
            request.headers_mut().insert(DATABASE, database);
        }
        let channel = self.connections.channel(replica)?;
        let sent = async {
            let reply = channel.oneshot(request).await;
            reply.map_err(|cause| error!(NETWORK_ERROR, "Cannot be reached: {}", exchange::root_cause(&cause)))
        };
        let reply = exchange::promptly(sent).await?;
        if !reply.status().is_success() {
            fail!(NETWORK_ERROR, "Answered {}; is it a Pando server?", reply.status())
        }
        exchange::await_reply(&mut frames_of(Body::new(reply.into_body()), MAX_FRAME_BYTES)).await
    }
}

pub fn caller_of(request: &Parts) -> Option<IpAddr> {
    request.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_canonical())
}

pub fn default_database_of(request: &Parts) -> Option<String> {
    request.headers.get(DATABASE).and_then(|name| name.to_str().ok()).map(pando_coordination::unescape)
}
