//! Getting one shard's rows to other nodes.
//!
//! They stream to the first replica as they come, and are kept meanwhile. If that one fails they are sent to the next,
//! and if all do they go to the spool. Every copy carries the same id, so the shard stores one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use pando_cluster::spool::{FrameIter, Parcel};
use pando_cluster::{Cluster, Replica};
use pando_replication::InsertId;
use pando_replication::exchange::{Frames, encode_frame};
use pando_types::{Error, ErrorCode, ErrorKind, Field, Result, error};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::outbox::{Destination, Kept};
use super::scatter::Route;
use super::sink::{FEW_ROWS, compute};
use super::wire::{Frame, Header, encode_rows, post};
use super::{DISTRIBUTED_FOREGROUND_INSERT, INSERT_DISTRIBUTED_SYNC};
use crate::settings::load_balancing;
use crate::{Job, Node};

/// Frames that may wait for the network before the insert does.
const FRAMES_AHEAD: usize = 4;

pub(super) struct Shipment {
    job: Job,
    route: Arc<Route>,
    shard: usize,
    /// `None` only while a blocking thread has it.
    parcel: Option<Parcel>,
    legs: Vec<Leg>,
}

/// One copy that must arrive: at any replica of the shard, or at a certain one.
struct Leg {
    destination: Destination,
    /// In the order to try them.
    replicas: Vec<Replica>,
    /// The request to the first.
    frames: mpsc::Sender<Bytes>,
    ended: CancellationToken,
    outcome: AbortOnDropHandle<Result<()>>,
}

impl Shipment {
    pub fn new(job: &Job, route: &Arc<Route>, shard: usize, skip_local: bool, depth: usize) -> Result<Shipment> {
        let (cluster, context) = (&route.cluster, &job.context);
        let header = Header {
            cluster: cluster.name.clone(),
            table: route.table.clone(),
            user: context.user.clone(),
            query_id: context.query_id.clone(),
            settings: context.settings.clone(),
            depth,
        };
        let (header, mut parcel) = (encode_frame(&Frame::Header(header))?, route.outbox.spool.new_parcel());
        parcel.push(header.clone())?;

        let destinations = if cluster.shards[shard].internal_replication {
            vec![Destination { shard, replica: None }]
        } else {
            let replicas = cluster.shards[shard].replicas.iter().filter(|replica| !(skip_local && replica.is_local));
            replicas.map(|replica| Destination { shard, replica: Some(replica.address.clone()) }).collect()
        };
        let legs = destinations.into_iter().map(|destination| {
            let replicas = destination.replicas(&job.node, cluster, load_balancing(&context.settings)?)?;
            let (frames, mut queue) = mpsc::channel(FRAMES_AHEAD);
            let body =
                stream::iter([header.clone()]).chain(stream::poll_fn(move |cx| queue.poll_recv(cx))).map(Ok).boxed();
            let (node, cluster, first, user) =
                (job.node.clone(), cluster.clone(), replicas[0].clone(), context.user.clone());
            let ended = CancellationToken::new();
            let on_end = ended.clone().drop_guard();
            let outcome = AbortOnDropHandle::new(tokio::spawn(async move {
                let _on_end = on_end;
                post(&node, &cluster, &first, &user, body).await
            }));
            Ok(Leg { destination, replicas, frames, ended, outcome })
        });
        Ok(Shipment {
            job: job.clone(),
            route: route.clone(),
            shard,
            parcel: Some(parcel),
            legs: legs.collect::<Result<_>>()?,
        })
    }

    pub async fn push(&mut self, fields: Vec<Field>, rows: RecordBatch) -> Result<()> {
        let is_few = rows.num_rows() <= FEW_ROWS;
        let compress = self.legs.iter().flat_map(|leg| &leg.replicas).any(|replica| replica.compression);
        let frame = compute(&self.job, is_few, move || encode_rows(fields, &rows, compress)).await?;
        self.send(frame).await
    }

    async fn send(&mut self, frame: Bytes) -> Result<()> {
        let mut parcel = self.parcel.take().ok_or_else(|| error!(LOGICAL_ERROR, "A failed insert went on"))?;
        let kept = frame.clone();
        self.parcel =
            Some(compute(&self.job, !parcel.spills_at(frame.len()), move || parcel.push(kept).map(|()| parcel)).await?);
        for leg in &mut self.legs {
            // A request that has ended takes no more, and `deliver` finds out why.
            tokio::select! {
                biased;
                () = leg.ended.cancelled() => {}
                _ = leg.frames.send(frame.clone()) => {}
            }
        }
        Ok(())
    }

    /// Commits the rows on the shard, or leaves them in the spool for the replicas that are down.
    pub async fn deliver(mut self, id: InsertId) -> Result<Vec<Kept>> {
        self.send(encode_frame(&Frame::Commit(id.clone()))?).await?;
        let Shipment { job, route, shard, parcel, legs } = self;
        let parcel = Arc::new(parcel.ok_or_else(|| error!(LOGICAL_ERROR, "A failed insert went on"))?);
        let (job, route, parcel, settings) = (&job, &route, &parcel, &job.context.settings);
        let deliveries = legs.into_iter().map(|Leg { destination, replicas, frames, outcome, .. }| async move {
            drop(frames);
            let first = outcome.await.unwrap_or_else(|_| Err(error!(LOGICAL_ERROR, "Sending rows panicked")));
            let courier = Courier { node: &job.node, cluster: &route.cluster, user: &job.context.user };
            let error = match courier.try_each(&replicas, Some(first), || parcel.frames()).await {
                Ok(()) => return Ok(None),
                Err(error)
                    if !is_outage(&error)
                        || settings.get(DISTRIBUTED_FOREGROUND_INSERT)
                        || settings.get(INSERT_DISTRIBUTED_SYNC) =>
                {
                    return Err(error.context(format_args!("Shard {}", shard + 1)));
                }
                Err(error) => error,
            };
            let kept = route.outbox.keep(&job.node, parcel.clone(), &destination, route.spool_limit, &error).await?;
            let notice = format!(
                "Rows for {} wait on this server's disk until it is back ({})",
                destination.describe(),
                error.message
            );
            job.context.progress.notify(notice);
            Ok(Some(kept))
        });
        let outcomes = join_all(Vec::from_iter(deliveries)).await;
        route.outbox.herald.expect(&id, &route.cluster, shard, &job.context.user);
        outcomes.into_iter().filter_map(Result::transpose).collect()
    }
}

pub(super) struct Courier<'a> {
    pub node: &'a Arc<Node>,
    pub cluster: &'a Cluster,
    pub user: &'a str,
}

impl Courier<'_> {
    /// Sends to each replica in turn until one stores the rows or finds fault with them. The outcome at the `first` may
    /// be known already. If all fail, an outage comes before a missing table, since the table may be on the one that
    /// is down.
    pub async fn try_each(
        &self,
        replicas: &[Replica],
        mut first: Option<Result<()>>,
        frames: impl Fn() -> FrameIter,
    ) -> Result<()> {
        let mut failure: Option<Error> = None;
        for replica in replicas {
            let outcome = match first.take() {
                Some(outcome) => outcome,
                None => post(self.node, self.cluster, replica, self.user, self.stream(frames())).await,
            };
            match outcome {
                Err(error) if is_outage(&error) => {
                    self.node.connections.record_error(replica);
                    failure = Some(error);
                }
                Err(error) if lacks_table(&error) => drop(failure.get_or_insert(error)),
                settled => return settled,
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn stream(&self, frames: FrameIter) -> Frames {
        let host = self.node.host.clone();
        stream::try_unfold(frames, move |mut frames| {
            host.blocking(move || Ok(frames.next().transpose()?.map(|frame| (frame, frames))))
        })
        .boxed()
    }
}

/// Whether the trouble is with the replica rather than with the rows.
pub(super) fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
}

pub(super) fn lacks_table(error: &Error) -> bool {
    [ErrorCode::UNKNOWN_TABLE, ErrorCode::UNKNOWN_DATABASE].contains(&error.code)
}
