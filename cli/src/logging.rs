//! A daemon's log, with times; and a command's few notices, without. Or either as JSON Lines.

use std::fmt::{self, Display};
use std::sync::OnceLock;

use bucket_layout::Surroundings;
use serde::Serialize;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::output;

/// Set if standard error is JSON, whose every line has a time.
static JSON_CLOCK: OnceLock<Surroundings> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn start(format: Format, is_daemon: bool) {
    if format == Format::Json {
        JSON_CLOCK.get_or_init(Surroundings::real);
    }
    // An embedded planner and worker speak only when something is wrong.
    let narration = if is_daemon { LevelFilter::INFO } else { LevelFilter::WARN };
    let targets = Targets::new()
        .with_target("holdfast", LevelFilter::INFO)
        .with_targets([("holdfast_planner", narration), ("holdfast_worker_daemon", narration)]);
    let lines = Lines { clock: is_daemon.then(Surroundings::real) };
    tracing_subscriber::registry().with(lines.with_filter(targets)).init();
}

/// What a command says to its user. As text it has no time, even in a daemon.
pub(crate) fn say(level: Level, text: impl Display) {
    let said = Said { message: text.to_string(), fields: Map::new() };
    output::to_standard_error(match JSON_CLOCK.get() {
        Some(clock) => said.json(clock, level, "holdfast"),
        None if level == Level::ERROR => format!("error: {}", said.message),
        None => said.message,
    });
}

struct Lines {
    clock: Option<Surroundings>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut said, level) = (Said::default(), *event.metadata().level());
        event.record(&mut said);
        output::to_standard_error(match JSON_CLOCK.get() {
            Some(clock) => said.json(clock, level, event.metadata().target()),
            None => {
                let time = self.clock.as_ref().map(|clock| format!("{:.3} ", clock.now()));
                let warning = if level <= Level::WARN { "warning: " } else { "" };
                format!("{}{warning}{}", time.unwrap_or_default(), said.message)
            }
        });
    }
}

/// A message stands alone. Fields only repeat parts of it for programs, so text leaves them out.
#[derive(Default, Serialize)]
struct Said {
    message: String,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

impl Said {
    fn json(self, clock: &Surroundings, level: Level, target: &str) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            time: String,
            level: String,
            target: &'a str,
            #[serde(flatten)]
            said: Said,
        }
        let (time, level) = (format!("{:.3}", clock.now()), level.as_str().to_lowercase());
        let line = serde_json::to_string(&Line { time, level, target, said: self });
        // JSON lets some of these through, and has an escape of its own for them.
        let escape = |c: char| match output::commands_a_terminal(c) {
            true => format!("\\u{:04x}", u32::from(c)),
            false => c.to_string(),
        };
        line.expect("a line is plain data").chars().map(escape).collect()
    }
}

impl Visit for Said {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message += value,
            name => drop(self.fields.insert(name.to_owned(), value.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().to_owned(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_message_is_one_line_of_json_that_cannot_command_a_terminal() {
        let message = "a\"\n\x1b[2J\x7f\u{9b}\u{202e}é";
        let said = Said { message: message.to_owned(), fields: Map::new() };
        let line = said.json(&Surroundings::real(), Level::WARN, "holdfast");
        assert_eq!(output::harmless(&line), line);
        let read: Value = serde_json::from_str(&line).unwrap();
        assert_eq!([&read["level"], &read["message"]], ["warn", message]);
    }
}
