//! Metrics for Prometheus.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::CONTENT_TYPE;
use pando_node::Node;

use super::reply::Reply;
use super::request::Asked;

fn page(node: &Node) -> Response {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=UTF-8")], node.metrics_text()).into_response()
}

/// `/metrics` on the HTTP port, for any user.
pub async fn behind_login(
    State(node): State<Arc<Node>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    match Asked::read(&request.into_parts().0).and_then(|asked| asked.log_in(&node, peer)) {
        Ok(_) => page(&node),
        Err(error) => Reply::new(&node).failure(&error),
    }
}

/// The `<prometheus>` port. As in ClickHouse it has no login, so it serves only numbers, with no name that a user chose.
pub fn router(node: Arc<Node>) -> Router {
    let serve = async |State(node): State<Arc<Node>>, request: Request| {
        let is_endpoint = request.uri().path() == node.config().prometheus_endpoint;
        if is_endpoint { page(&node) } else { http::StatusCode::NOT_FOUND.into_response() }
    };
    Router::new().fallback(get(serve)).with_state(node)
}
