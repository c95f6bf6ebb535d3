//! `EXPLAIN ANALYZE`: the operators as they really ran, with the rows that each gave and the time that it took.
//!
//! Each thread knows which [`Step`] it is working for. An operator that starts meanwhile becomes that step's child, and
//! the clock passes from step to step as one polls another. Outside `EXPLAIN ANALYZE` there is no step, and no cost.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Instant;

use futures::{StreamExt, future, stream};
use parking_lot::Mutex;

use super::Lane;

thread_local! {
    /// The step that this thread works for, and since when.
    static WORKING: RefCell<Option<(Arc<Step>, Instant)>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Step {
    label: String,
    rows: AtomicU64,
    /// On all threads together, without its children's.
    nanoseconds: AtomicU64,
    children: Mutex<Vec<Arc<Step>>>,
    /// What shards have told of their own steps.
    reports: Mutex<Vec<Vec<String>>>,
}

/// Makes this thread work for another step until it is dropped.
struct Turn(Option<Arc<Step>>);

impl Turn {
    fn of(step: &Arc<Step>) -> Self {
        Self(Self::pass_to(Some(step.clone())))
    }

    fn pass_to(next: Option<Arc<Step>>) -> Option<Arc<Step>> {
        let now = Instant::now();
        let (previous, since) = WORKING.replace(next.map(|step| (step, now)))?;
        previous.nanoseconds.fetch_add((now - since).as_nanos() as u64, Relaxed);
        Some(previous)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        Self::pass_to(self.0.take());
    }
}

impl Step {
    pub fn root(label: String) -> Arc<Self> {
        Arc::new(Self { label, ..Self::default() })
    }

    pub fn current() -> Option<Arc<Self>> {
        WORKING.with_borrow(|working| Some(working.as_ref()?.0.clone()))
    }

    /// A child of the current step, if there is one.
    pub fn begin(label: impl FnOnce() -> Option<String>) -> Option<Arc<Self>> {
        let (parent, step) = (Self::current()?, Self::root(label()?));
        parent.children.lock().push(step.clone());
        Some(step)
    }

    pub fn adopt(&self, report: Vec<String>) {
        self.reports.lock().push(report);
    }

    pub fn add_rows(&self, rows: usize) {
        self.rows.fetch_add(rows as u64, Relaxed);
    }

    pub fn lines(&self) -> Vec<String> {
        let (rows, milliseconds) = (self.rows.load(Relaxed), self.nanoseconds.load(Relaxed) as f64 / 1e6);
        let (children, mut reports) = (self.children.lock(), self.reports.lock());
        reports.sort();
        let below = children.iter().flat_map(|child| child.lines()).chain(reports.concat());
        let own = format!("{}  [{rows} rows, {milliseconds:.2} ms]", self.label);
        std::iter::once(own).chain(below.map(|line| format!("  {line}"))).collect()
    }
}

/// Counts the time that `work` runs as the step's.
pub(crate) fn timed<F: Future>(step: Option<Arc<Step>>, work: F) -> impl Future<Output = F::Output> {
    let mut work = Box::pin(work);
    future::poll_fn(move |context| {
        let _turn = step.as_ref().map(Turn::of);
        work.as_mut().poll(context)
    })
}

/// Counts the lanes' rows and time as the step's.
pub(crate) fn measured(step: Option<Arc<Step>>, lanes: Vec<Lane>) -> Vec<Lane> {
    let Some(step) = step else { return lanes };
    let measure = |mut lane: Lane| {
        let step = step.clone();
        let next = stream::poll_fn(move |context| {
            let (_turn, next) = (Turn::of(&step), lane.poll_next_unpin(context));
            if let Poll::Ready(Some(Ok(batch))) = &next {
                step.add_rows(batch.rows);
            }
            next
        });
        next.boxed()
    };
    lanes.into_iter().map(measure).collect()
}
