//! Shows a job advancing: a bar on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::job::{Job, Tally};
use client::Finding;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::Instant;

use crate::output::{self, BARS};

/// Often enough to show life in a CI log, and seldom enough not to fill it.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

const BAR: &str = "{prefix} [{bar:24}] {wide_msg}";

pub(crate) struct Meter {
    bar: ProgressBar,
    /// When results were first counted, and how many there were.
    start: Option<(Instant, u64)>,
    last_line: (Instant, u64),
    /// An obstacle is told once it has lasted this long.
    patience: Duration,
    /// Since when each has been seen, or None once it is told.
    obstacles: BTreeMap<String, Option<Instant>>,
}

impl Meter {
    pub(crate) fn new(job: &Job, patience: Duration) -> Self {
        let style =
            ProgressStyle::with_template(BAR).expect("the template is fixed").progress_chars("=> ");
        let bar = ProgressBar::new(job.tasks.count().into())
            .with_style(style)
            .with_prefix(job.name.to_string());
        Self {
            bar: BARS.add(bar),
            start: None,
            last_line: (Instant::now(), 0),
            patience,
            obstacles: BTreeMap::new(),
        }
    }

    pub(crate) fn show(&mut self, tally: &Tally, running: u64) {
        let (done, total) = (tally.total(), self.bar.length().unwrap_or_default());
        let (started, done_before) = *self.start.get_or_insert((Instant::now(), done));
        let left = total.saturating_sub(done);
        let mut text = format!("{done}/{total}");
        let rate = done.saturating_sub(done_before) as f64 / started.elapsed().as_secs_f64();
        if let Ok(time_left) = Duration::try_from_secs_f64(left as f64 / rate) {
            text += &format!(", {rate:.2}/s, {} left", output::span(time_left));
        }
        text += &format!(", {} running, {tally}", running.min(left));

        let (printed, done_then) = self.last_line;
        if self.bar.is_hidden() && done != done_then && printed.elapsed() >= LINE_INTERVAL {
            output::note(format_args!("{}: {text}", self.bar.prefix()));
            self.last_line = (Instant::now(), done);
        }
        self.bar.set_position(done);
        self.bar.set_message(text);
    }

    /// Tells of each obstacle once, for as long as it lasts.
    pub(crate) fn warn_of(&mut self, findings: &[Finding]) {
        self.obstacles.retain(|problem, _| findings.iter().any(|it| it.problem == *problem));
        for Finding { problem, remedy, .. } in findings {
            let since = self.obstacles.entry(problem.clone()).or_insert(Some(Instant::now()));
            if since.take_if(|since| since.elapsed() >= self.patience).is_some() {
                tracing::warn!("{problem}\nhelp: {remedy}");
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
