//! How a command ends: its exit status, and the error that goes with it.

use std::fmt::Display;

use bucket_layout::store::{InvalidLocation, ProbeError, StoreError};
use bucket_layout::{BucketError, Flaw, keys};
use client::job_file::InputError;
use tracing::Level;
use worker_daemon::{SecretError, WorkerError};

use crate::logging;

pub(crate) type Outcome = Result<Exit, Failure>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done,
    No,
    BadInput,
    TimedOut,
    Unable,
    Interrupted,
    /// That of a command in a sandbox.
    Guest(u8),
}

impl Exit {
    pub(crate) const HELP: &str = "Exit status: 0 done, 1 a definite no (such as failed tasks), \
        2 bad arguments or input, 3 timed out waiting, 4 Holdfast could not do the work.";

    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::No => 1,
            Self::BadInput => 2,
            Self::TimedOut => 3,
            Self::Unable => 4,
            // As a shell reports SIGINT.
            Self::Interrupted => 130,
            Self::Guest(code) => code,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    exit: Exit,
    /// The subject and the cause, and usually a line of help.
    text: Option<String>,
}

impl Failure {
    pub(crate) fn new(exit: Exit, text: impl Display) -> Self {
        Self { exit, text: Some(text.to_string()) }
    }

    pub(crate) fn bad_input(text: impl Display) -> Self {
        Self::new(Exit::BadInput, text)
    }

    pub(crate) fn unable(text: impl Display) -> Self {
        Self::new(Exit::Unable, text)
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted")
    }

    /// Whoever read the output has had enough, as `head` does.
    pub(crate) fn reader_left() -> Self {
        Self { exit: Exit::Done, text: None }
    }

    /// Whether trying again may help.
    pub(crate) fn is_unable(&self) -> bool {
        self.exit == Exit::Unable
    }

    pub(crate) fn into_text(self) -> String {
        self.text.unwrap_or_default()
    }

    pub(crate) fn report(self) -> Exit {
        self.text.inspect(|text| logging::say(Level::ERROR, text));
        self.exit
    }
}

impl From<BucketError> for Failure {
    fn from(error: BucketError) -> Self {
        match &error {
            BucketError::Flawed { flaw, key } if !matches!(flaw, Flaw::NewerFormat { .. }) => {
                let help = match keys::config::namespace_of(key) {
                    Some(name) => format!("`holdfast config recover {name}` mends a head, and restores an earlier revision if a mirror has it"),
                    None => "if it is a plan, an index or a result, `holdfast cell recover` makes it again".to_owned(),
                };
                Self::unable(format_args!("{error}\nhelp: {help}"))
            }
            _ => Self::unable(error),
        }
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Bucket(error) => error.into(),
            client::Error::Packing(error) => error.into(),
            client::Error::Input(text) => Self::bad_input(text),
            client::Error::TimedOut(text) => Self::new(Exit::TimedOut, text),
            other => Self::unable(other),
        }
    }
}

impl From<config::Error> for Failure {
    fn from(error: config::Error) -> Self {
        match error {
            config::Error::Bucket(error) => error.into(),
            config::Error::Input(text) => Self::bad_input(text),
            config::Error::Unable(text) => Self::unable(text),
            no => Self::new(Exit::No, no),
        }
    }
}

macro_rules! failure_from {
    ($($error:ty => $exit:expr,)*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                let exit: fn(&$error) -> Exit = $exit;
                Self::new(exit(&error), error)
            }
        }
    )*};
}

failure_from! {
    InputError => |_| Exit::BadInput,
    SecretError => |_| Exit::BadInput,
    InvalidLocation => |_| Exit::BadInput,
    client::Outage => |_| Exit::Unable,
    StoreError => |_| Exit::Unable,
    ProbeError => |_| Exit::Unable,
    planner::RecoverError => |_| Exit::Unable,
    sandbox::SetupError => |_| Exit::Unable,
    templates::Error => |error| if error.is_bad_input() { Exit::BadInput } else { Exit::Unable },
    gateway::Error => |error| match error {
        gateway::Error::OtherCells(_) => Exit::BadInput,
        gateway::Error::Disk(_) => Exit::Unable,
    },
    WorkerError => |error| match error {
        WorkerError::OtherWorkers { .. } | WorkerError::NameTaken(_) => Exit::BadInput,
        _ => Exit::Unable,
    },
}
