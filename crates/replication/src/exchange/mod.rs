//! What replicas say to one another directly, rather than through the log.
//!
//! A call is a stream of frames each way. The first frame out is a [`Request`], the first frame back that is not empty
//! is its result, and a part's bytes may follow either. While it works, the callee sends empty frames, so that a
//! caller can tell a slow peer from one that has stopped.

mod http;
mod key;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use pando_types::{Result, error, fail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

pub use http::{HttpNetwork, frames_of, into_body, root_cause};
pub use key::ExchangeKey;

use crate::attempts::{Attempt, AttemptId, Fate};
use crate::fold::Block;
use crate::host::Host;
use crate::names::{Id, PartId};
use crate::table::Optimize;

const PROTOCOL_VERSION: u8 = 1;
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A peer that sends nothing for this long is passed over.
const SILENCE: Duration = Duration::from_secs(3);

pub type Frames = BoxStream<'static, Result<Bytes>>;

#[async_trait]
pub trait Network: Send + Sync {
    /// Hands `request` to [`Host::serve`] on the node at `address`.
    async fn exchange(&self, address: &str, request: Frames) -> Result<Frames>;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Fates(Vec<AttemptId>),
    Table { to: Addressee, position: u64, ask: Ask },
}

/// One disk's copy of one incarnation of a table. No other may answer for it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Addressee {
    pub path: String,
    pub replica: String,
    pub incarnation: Id,
    pub disk: Id,
}

/// Each comes with the caller's position in the log.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    /// How far are you, and what comes after my position?
    Position,
    /// The same, even if you cannot be sure.
    SavedPosition,
    /// With my latest entry and its position, which may be all that you lack.
    CatchUp(Option<(u64, Arc<str>)>),
    Push(PartId),
    Fetch(PartId),
    /// Have these blocks on your disk, and the log know it.
    Hold(Vec<Block>),
    Optimize(Optimize),
    FinishMutation(u64),
}

pub fn encode_frame(value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = vec![PROTOCOL_VERSION];
    postcard::to_extend(value, &mut bytes)
        .map_err(|cause| error!(LOGICAL_ERROR, "Cannot encode a message: {cause}"))?;
    Ok(bytes.into())
}

pub fn decode_frame<'a, T: Deserialize<'a>>(frame: &'a [u8]) -> Result<T> {
    let Some((&PROTOCOL_VERSION, message)) = frame.split_first() else {
        fail!(UNKNOWN_FORMAT_VERSION, "Another node speaks a protocol other than version {PROTOCOL_VERSION}")
    };
    postcard::from_bytes(message)
        .map_err(|cause| error!(INCORRECT_DATA, "Cannot decode another node's message: {cause}"))
}

/// Frames for the result of `work` and whatever follows it, after heartbeats for as long as it takes.
pub fn reply(work: impl Future<Output = Result<(Bytes, Frames)>> + Send + 'static) -> Frames {
    let beats = stream::unfold(Some(work.boxed()), async |work| {
        let mut work = work?;
        let single = |frame| stream::iter([frame]);
        Some(match timeout(HEARTBEAT, &mut work).await {
            Err(_) => (single(Ok(Bytes::new())).boxed(), Some(work)),
            Ok(Ok((result, rest))) => (single(Ok(result)).chain(rest).boxed(), None),
            Ok(Err(error)) => (single(encode_frame(&Result::<()>::Err(error))).boxed(), None),
        })
    });
    beats.flatten().boxed()
}

/// A successful result that nothing follows.
pub fn success(value: impl Serialize) -> Result<(Bytes, Frames)> {
    Ok((encode_frame(&Result::Ok(value) as &Result<_>)?, stream::empty().boxed()))
}

/// Waits for the result of a [`reply`], for as long as its sender shows signs of life.
pub async fn await_reply<T: DeserializeOwned>(frames: &mut Frames) -> Result<T> {
    loop {
        let frame = next_frame(frames).await?;
        if !frame.is_empty() {
            return decode_frame::<Result<T>>(&frame).flatten();
        }
    }
}

pub(crate) async fn next_frame(frames: &mut Frames) -> Result<Bytes> {
    promptly(frames.try_next()).await?.ok_or_else(|| error!(NETWORK_ERROR, "Another node's message ends early"))
}

/// Fails a step that needs only a sign of life from another node, if none comes.
pub async fn promptly<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(SILENCE, step).await.unwrap_or_else(|_| Err(error!(SOCKET_TIMEOUT, "Another node has stopped answering")))
}

impl Host {
    /// Answers another node. One that has not shown the key may only ask about attempts, whose random ids it must know.
    pub fn serve(self: &Arc<Self>, mut request: Frames, has_key: bool) -> Frames {
        let host = self.clone();
        reply(async move {
            match decode_frame(&next_frame(&mut request).await?)? {
                Request::Fates(ids) => success(Vec::from_iter(ids.into_iter().map(|id| host.attempts.own_fate(id)))),
                _ if !has_key => fail!(AUTHENTICATION_FAILED, "The interserver credentials do not match"),
                Request::Table { to, position, ask } => match host.table(&to.path, &to.replica) {
                    Some(table) => table.answer(to, position, ask, request).await,
                    None => fail!(NO_ACTIVE_REPLICAS, "Replica {} of {} is not running here", to.replica, to.path),
                },
            }
        })
    }

    /// Makes a call, and returns its result with the frames that follow it.
    pub(crate) async fn open_call<T: DeserializeOwned>(
        &self,
        address: &str,
        request: Request,
        body: Frames,
    ) -> Result<(T, Frames)> {
        let request = stream::iter([encode_frame(&request)]).chain(body).boxed();
        let mut frames = promptly(self.config.network.exchange(address, request)).await?;
        Ok((await_reply(&mut frames).await?, frames))
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, address: &str, request: Request, body: Frames) -> Result<T> {
        let (result, mut rest) = self.open_call(address, request, body).await?;
        // Reading to the end lets the connection be used again.
        drop(promptly(rest.try_next()).await);
        Ok(result)
    }

    /// Learns the fates of attempts, from their initiators where they are not known here.
    pub(crate) async fn fates(&self, attempts: &[Attempt]) -> Vec<(AttemptId, Fate)> {
        let mut fates = Vec::new();
        let mut unknown = std::collections::BTreeMap::<&str, Vec<AttemptId>>::new();
        for Attempt { id, address } in attempts {
            match self.attempts.fate(*id) {
                Fate::InDoubt if !address.is_empty() => unknown.entry(address).or_default().push(*id),
                fate => fates.push((*id, fate)),
            }
        }
        let asked = unknown.into_iter().map(async |(address, ids)| {
            let told: Result<Vec<Fate>> =
                self.call(address, Request::Fates(ids.clone()), stream::empty().boxed()).await;
            ids.into_iter().zip(told.unwrap_or_default().into_iter().chain(std::iter::repeat(Fate::InDoubt)))
        });
        fates.extend(futures::future::join_all(Vec::from_iter(asked)).await.into_iter().flatten());
        fates
    }
}
