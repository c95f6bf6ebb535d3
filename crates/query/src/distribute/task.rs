//! One shard's share of a query: what it is asked, what it does, and what it answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use pando_sql::Setting;
use pando_types::{Error, Result, TimeZone, error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Permit, Sender};

use super::wire;
use crate::batch::Batch;
use crate::bind::Binder;
use crate::exec::profile::{self, Step};
use crate::exec::{Env, Lane, Program, Resources, Run, Sets, execute, lanes};
use crate::plan::{Expr, Id, Ids, Node, Plan};
use crate::{Progress, QueryContext, span_of};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    pub plan: Plan,
    pub output: Output,
    /// From 1.
    pub shard_number: u32,
    /// Which share of any shuffled rows is this task's.
    pub consumer: usize,
    /// For tables that are named without one.
    pub database: Option<String>,
    pub query_id: String,
    pub settings: Vec<(String, String)>,
    pub zone: TimeZone,
    pub first_free_id: Id,
    /// Whether the initiator wants a [`Message::Profile`].
    pub is_analyzed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Output {
    Initiator,
    /// If the rows take at most `offer` bytes, the initiator gets them too, and may then not start any consumer.
    Shuffle {
        keys: Vec<Expr>,
        consumers: usize,
        offer: usize,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Rows(Batch),
    /// Since the last of these.
    Read {
        rows: u64,
        bytes: u64,
        total_rows: u64,
    },
    /// A shuffle is ready for its consumers.
    Waiting {
        offered_all: bool,
    },
    /// For `EXPLAIN ANALYZE`.
    Profile(Vec<String>),
    Failed(Error),
    /// Without this, a stream was cut short.
    End,
}

pub(super) type Messages = BoxStream<'static, Result<Message>>;

/// The next `Rows`, `Waiting` or `End`.
pub(super) async fn next(messages: &mut Messages, env: &Env) -> Result<Message> {
    loop {
        match messages.try_next().await?.ok_or_else(|| error!(NETWORK_ERROR, "The answer of a shard was cut short"))? {
            Message::Profile(lines) => Step::current().into_iter().for_each(|step| step.adopt(lines.clone())),
            Message::Read { rows, bytes, total_rows } => {
                env.context.progress.expect_rows(total_rows);
                env.context.progress.add_read(rows, bytes);
            }
            Message::Failed(error) => return Err(error),
            other => return Ok(other),
        }
    }
}

pub(super) fn rows_of(messages: Messages, env: &Arc<Env>) -> Lane {
    let step = |(mut messages, env): (Messages, Arc<Env>)| async move {
        Ok(match next(&mut messages, &env).await? {
            Message::Rows(batch) => Some((batch, (messages, env))),
            _ => None,
        })
    };
    stream::try_unfold((messages, env.clone()), step).boxed()
}

impl Task {
    pub fn new(plan: Plan, output: Output, env: &Env) -> Self {
        let QueryContext { query_id, settings, zone, .. } = &env.context;
        let settings = settings.changed().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Self {
            plan,
            output,
            shard_number: 0,
            consumer: 0,
            database: None,
            query_id: query_id.clone(),
            settings,
            zone: *zone,
            first_free_id: env.ids.next(),
            is_analyzed: Step::current().is_some(),
        }
    }

    fn label(&self) -> String {
        format!("Shard {}", self.shard_number)
    }

    /// For the initiator's own shard.
    pub fn run_within(self, env: &Arc<Env>) -> Messages {
        let (env, step) = (env.clone(), Step::begin(|| Some(self.label())));
        let rows = stream::once(async move { Ok::<_, Error>(lanes::into_one(self.start(&env).await?, &env)) });
        profile::measured(step, vec![rows.try_flatten().boxed()])
            .remove(0)
            .map_ok(Message::Rows)
            .chain(stream::once(future::ok(Message::End)))
            .boxed()
    }

    async fn start(self, env: &Arc<Env>) -> Result<Vec<Lane>> {
        let Self { plan, shard_number, consumer, database, .. } = self;
        let plan = env.blocking(move |env| Binder::new(env).resolve_scans(plan, shard_number, database)).await?;
        // Every producer must see this consumer come, so that it also sees it go, and never waits for it in vain.
        let mut inputs = Vec::new();
        let plan = plan.transform(&mut |mut plan| {
            if let Node::Received(received) = &mut plan.node {
                received.lanes = Arc::default();
                inputs.push(received.clone());
            }
            Ok(plan)
        })?;
        for input in inputs {
            let opened = input.from.iter().map(|producer| async {
                let mut messages = wire::open(producer, consumer, env).await?;
                next(&mut messages, env).await.map(|_| rows_of(messages, env))
            });
            *input.lanes.lock() = future::try_join_all(opened).await?;
        }
        // Filters can now go through the projections that stand for this node's tables, and down to their scans.
        execute(env.rewriter().tidy(plan)?, env).await
    }

    /// For another node. `context` is that of the user whom the request proved.
    pub fn env(&self, mut context: QueryContext, resources: &Arc<Resources>, server: Handle) -> Arc<Env> {
        for (name, value) in &self.settings {
            // As in ClickHouse, a change that this node's user may not make is passed over.
            _ = context
                .catalog
                .clone()
                .apply_settings(&[Setting { name: name.clone(), value: Some(value.clone()) }], &mut context.settings);
        }
        let mut env =
            Env::new(QueryContext { query_id: self.query_id.clone(), zone: self.zone, ..context }, resources, server);
        env.ids = Arc::new(Ids::starting_at(self.first_free_id));
        Arc::new(env)
    }

    /// Sends everything but `Failed` and `End`, which are the caller's to send.
    pub async fn serve(self, env: Arc<Env>, outbox: Arc<Outbox>) -> Result<()> {
        let (began, shard, step) =
            (Instant::now(), self.shard_number, self.is_analyzed.then(|| Step::root(self.label())));
        let outcome = profile::timed(step.clone(), self.send_rows(&env, &outbox)).await;
        let (span, ms) = (span_of(&env.context.query_id), began.elapsed().as_millis() as u64);
        match &outcome {
            Ok(()) => {
                tracing::debug!(parent: &span, shard, ms, read_rows = env.context.progress.read_rows(), "Finished a task")
            }
            Err(error) => tracing::info!(parent: &span, shard, ms, error = error.message.as_str(), "A task failed"),
        }
        if let Some(step) = step {
            outbox.report(&env.context.progress, &Message::Profile(step.lines())).await?;
        }
        outcome
    }

    async fn send_rows(self, env: &Arc<Env>, outbox: &Outbox) -> Result<()> {
        let (columns, output) = (self.plan.outputs(), self.output.clone());
        let mut lane = lanes::into_one(profile::measured(Step::current(), self.start(env).await?), env);
        let Output::Shuffle { keys, consumers, offer } = output else {
            while let Some(batch) = lane.try_next().await? {
                outbox.report(&env.context.progress, &Message::Rows(batch)).await?;
            }
            return Ok(());
        };
        let mut bytes = 0;
        let (taken, offered_all) =
            lanes::take_while(&mut lane, |batch| (bytes += batch.bytes(), bytes <= offer).1).await?;
        for batch in taken.iter().filter(|_| offered_all) {
            outbox.report(&env.context.progress, &Message::Rows(batch.clone())).await?;
        }
        outbox.report(&env.context.progress, &Message::Waiting { offered_all }).await?;
        outbox.tell_consumers(&Message::Waiting { offered_all }).await?;
        let (keys, mut lane) =
            (Program::compile(&keys, &columns, &Sets::default(), env.context.zone)?, lanes::resume(taken, lane));
        while outbox.consumers.iter().any(|consumer| !consumer.is_closed())
            && let Some(batch) = lane.try_next().await?
        {
            let run = Run::new(&batch, &keys.run(&batch)?.columns, consumers, 0)?;
            for (index, consumer) in outbox.consumers.iter().enumerate() {
                let share = run.rows_of(index..index + 1);
                if share.rows > 0 {
                    // A consumer that has gone needs no more rows.
                    _ = consumer.send(wire::encode(&Message::Rows(share))?).await;
                }
            }
        }
        Ok(())
    }
}

/// Where a task's encoded messages go.
pub(super) struct Outbox {
    pub initiator: Sender<Vec<u8>>,
    pub consumers: Vec<Sender<Vec<u8>>>,
    /// The rows and bytes that the initiator knows were read, and the rows that it knows are to be.
    pub reported: Mutex<[u64; 3]>,
}

impl Outbox {
    pub async fn report(&self, progress: &Progress, message: &Message) -> Result<()> {
        self.report_progress(progress).await?;
        self.room().await?.send(wire::encode(message)?);
        Ok(())
    }

    /// Tells of progress while the task has no rows to send. It ends only if the initiator has gone.
    pub async fn keep_reporting(&self, progress: &Progress) -> Result<()> {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            self.report_progress(progress).await?;
        }
    }

    /// Room comes first, so that no count is lost if this is dropped while it waits.
    async fn report_progress(&self, progress: &Progress) -> Result<()> {
        let (room, mut reported) = (self.room().await?, self.reported.lock());
        let now = [progress.read_rows(), progress.read_bytes(), progress.total_rows()];
        let [rows, bytes, total_rows] = std::array::from_fn(|index| now[index] - reported[index]);
        if std::mem::replace(&mut *reported, now) != now {
            room.send(wire::encode(&Message::Read { rows, bytes, total_rows })?);
        }
        Ok(())
    }

    async fn room(&self) -> Result<Permit<'_, Vec<u8>>> {
        self.initiator.reserve().await.map_err(|_| error!(QUERY_WAS_CANCELLED, "The query was cancelled"))
    }

    pub async fn tell_consumers(&self, message: &Message) -> Result<()> {
        let bytes = wire::encode(message)?;
        future::join_all(self.consumers.iter().map(|consumer| consumer.send(bytes.clone()))).await;
        Ok(())
    }
}
