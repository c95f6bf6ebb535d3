//! A request's body.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use futures::{StreamExt, TryStreamExt, stream};
use pando_formats::ByteStream;
use pando_types::{Result, error};
use tokio::sync::Mutex;

/// A client that sends nothing for this long, in the middle of its body, is given up on.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the rest of a failed request is read, so that its sender gets to see the error.
const DISCARD_TIME: Duration = Duration::from_secs(30);

/// A body that a parser can take away, and that can still be read to its end if the parser fails.
#[derive(Clone)]
pub struct SharedBody(Arc<Mutex<stream::Fuse<BodyDataStream>>>);

impl SharedBody {
    pub fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(body.into_data_stream().fuse())))
    }

    pub fn stream(&self) -> ByteStream {
        let next = |body: Self| async move {
            let chunk = tokio::time::timeout(RECEIVE_TIMEOUT, async { body.0.lock().await.try_next().await }).await;
            let chunk = chunk.map_err(|_| error!(SOCKET_TIMEOUT, "The client stopped sending its request"))?;
            let chunk = chunk.map_err(|cause| error!(CANNOT_READ_ALL_DATA, "The request was cut short: {cause}"))?;
            Ok(chunk.map(|chunk| (chunk, body)))
        };
        stream::try_unfold(self.clone(), next).fuse().boxed()
    }

    /// Most clients read no reply until they have sent everything, and closing on them would hide the error.
    pub async fn discard_rest(&self) {
        let _ = tokio::time::timeout(DISCARD_TIME, self.stream().try_for_each(|_| async { Ok(()) })).await;
    }
}

/// Appends to `text` until it is longer than `limit`, and says whether the data ended first.
pub async fn read_prefix(data: &mut ByteStream, text: &mut Vec<u8>, limit: usize) -> Result<bool> {
    while text.len() <= limit {
        let Some(chunk) = data.try_next().await? else { return Ok(true) };
        text.extend_from_slice(&chunk);
    }
    Ok(false)
}
