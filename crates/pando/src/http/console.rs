//! The web console's files. They hold no data: the page sends its statements to `/`, with the user's login.

use axum::Router;
use axum::routing::get;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

/// The browser loads nothing from elsewhere, runs no inline script, and lets no other page frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! built {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/site/", $name))
    };
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let file = |ty: &'static str, content: &'static str| {
        let headers = [
            (CONTENT_TYPE, ty),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        get((headers, content))
    };
    Router::new()
        .route("/play", file("text/html; charset=UTF-8", built!("index.html")))
        .route("/play/main.js", file("text/javascript; charset=UTF-8", built!("main.js")))
        .route("/play/main.css", file("text/css; charset=UTF-8", built!("main.css")))
}
