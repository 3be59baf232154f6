//! A daemon's log, with times; and a command's few notices, without.

use std::fmt;

use bucket_layout::Surroundings;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::output;

pub(crate) fn start(is_daemon: bool) {
    // An embedded planner and worker speak only when something is wrong.
    let narration = if is_daemon { LevelFilter::INFO } else { LevelFilter::WARN };
    let targets = Targets::new()
        .with_target("holdfast", LevelFilter::INFO)
        .with_targets([("holdfast_planner", narration), ("holdfast_worker_daemon", narration)]);
    let lines = Lines { clock: is_daemon.then(Surroundings::real) };
    tracing_subscriber::registry().with(lines.with_filter(targets)).init();
}

struct Lines {
    clock: Option<Surroundings>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line =
            self.clock.as_ref().map(|clock| format!("{:.3} ", clock.now())).unwrap_or_default();
        if *event.metadata().level() <= Level::WARN {
            line += "warning: ";
        }
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| line += &format!("{value:?}"));
        output::note(line);
    }
}
