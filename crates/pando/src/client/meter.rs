//! A statement's progress: a bar while it runs, and a line that sums it up.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use pando_formats::protocol::Progress;

/// A quicker statement shows no bar, which would only flicker.
const QUIET_TIME: Duration = Duration::from_millis(200);

pub struct Meter {
    pub done: Progress,
    began: Instant,
    is_shown: bool,
    bar: Option<ProgressBar>,
}

impl Meter {
    pub fn new(is_shown: bool) -> Self {
        Self { done: Progress::default(), began: Instant::now(), is_shown, bar: None }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn advance(&mut self, more: Progress) {
        self.done = self.done.zip(more, u64::saturating_add);
        if !self.is_shown || self.elapsed() < QUIET_TIME {
            return;
        }
        let (text, Progress { read_rows, total_rows, .. }) = (self.work(), self.done);
        let template =
            if total_rows > read_rows { "{bar:24} {percent:>3}% {wide_msg}" } else { "{spinner} {wide_msg}" };
        let bar = self.bar.get_or_insert_with(ProgressBar::no_length);
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.update(|state| {
            state.set_len(total_rows);
            state.set_pos(read_rows);
        });
        bar.set_message(text);
    }

    /// Takes the bar away until the next progress, so that something else can be printed.
    pub fn clear(&mut self) {
        self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    /// `rows` is `None` for a statement without a result.
    pub fn summary(&self, rows: Option<u64>) -> String {
        let outcome = match rows {
            None => "Ok.".to_owned(),
            Some(1) => "1 row in set.".to_owned(),
            Some(rows) => format!("{} rows in set.", HumanCount(rows)),
        };
        format!("{outcome} Elapsed: {:.3} sec. {}", self.elapsed().as_secs_f64(), self.work()).trim_end().to_owned()
    }

    fn work(&self) -> String {
        let Progress { read_rows, read_bytes, written_rows, written_bytes, .. } = self.done;
        let per_second = |count: u64| (count as f64 / self.elapsed().as_secs_f64()) as u64;
        let mut text = String::new();
        if read_rows > 1 {
            let (rows, bytes, speed) =
                (HumanCount(read_rows), HumanBytes(read_bytes), HumanCount(per_second(read_rows)));
            text = format!("Read {rows} rows, {bytes} ({speed} rows/s). ");
        }
        match (written_rows, written_bytes) {
            (0, 0) => text,
            (0, bytes) => format!("{text}Sent {} ({}/s).", HumanBytes(bytes), HumanBytes(per_second(bytes))),
            (rows, _) => format!("{text}Wrote {} rows.", HumanCount(rows)),
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}
