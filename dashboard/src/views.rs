//! One module a page, after those that the pages share.
//!
//! All markup comes from `html!`, which escapes whatever is spliced into it.

mod chart;
mod frame;
mod notices;
mod parts;
mod progress;
mod words;

mod fleet;
mod job;
mod jobs;
mod namespace;
mod namespaces;
mod services;
mod task;
mod tasks;
mod usage;
mod workers;

use axum::http::StatusCode;
use bucket_layout::{BucketError, CellAddress};
use bytes::Bytes;
use jiff::Timestamp;
use maud::Markup;

pub(crate) use self::frame::{explain, sign_in};
use crate::link::Link;
use crate::model::{Cell, Model};

/// One request, and the model as it was then.
pub(crate) struct Visit {
    pub(crate) model: Model,
    pub(crate) link: Link,
    pub(crate) now: Timestamp,
}

pub(crate) enum Answer {
    Page(Markup),
    /// A task's exact output.
    Text(Bytes),
}

/// Why there is no page.
#[derive(Debug)]
pub(crate) enum Problem {
    BadLink(String),
    NotFound(String),
    /// What it names may be in a region that has not answered yet.
    Unknown(String),
    Bucket(BucketError),
    Crashed,
}

struct Page {
    title: String,
    body: Markup,
}

pub(crate) async fn answer(visit: &Visit) -> Result<Answer, Problem> {
    let page = match visit.link.segments()[..] {
        [] => fleet::page(visit)?,
        ["workers"] => workers::page(visit)?,
        ["jobs"] => jobs::page(visit)?,
        ["jobs", name] => job::page(visit, name).await?,
        ["jobs", name, "running", position] => {
            task::running(visit, name, number(position)?).await?
        }
        ["jobs", name, "tasks", index] => task::page(visit, name, number(index)?).await?,
        ["jobs", name, "tasks", index, stream] => {
            return task::output(visit, name, number(index)?, stream).await.map(Answer::Text);
        }
        ["services"] => services::page(visit)?,
        ["usage"] => usage::page(visit).await?,
        ["config"] => namespaces::page(visit)?,
        ["config", name] => namespace::page(visit, name)?,
        _ => return Err(Problem::no_page()),
    };
    Ok(Answer::Page(frame::around(&visit.link, &page)))
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, Problem> {
    text.parse().map_err(|_| Problem::no_page())
}

impl Visit {
    /// The cell that the link names, or else all.
    fn cells(&self) -> Result<Vec<Cell<'_>>, Problem> {
        let wanted = self.link.parsed::<CellAddress>("cell")?;
        let is_wanted = |cell: &Cell| wanted.as_ref().is_none_or(|it| it.covers(&cell.address));
        let cells = Vec::from_iter(self.model.cells().filter(is_wanted));
        match wanted {
            Some(cell) if cells.is_empty() => Err(self.lacks(&format!("cell {cell}"), &[])),
            _ => Ok(cells),
        }
    }

    /// Something is surely absent only if all that could hold it has been read.
    fn lacks(&self, what: &str, sources: &[notices::Source]) -> Problem {
        match notices::is_whole(self, &[], sources) {
            true => Problem::NotFound(format!("There is no {what}.")),
            false => Problem::Unknown(format!("No {what} is in what could be read so far.")),
        }
    }
}

impl Problem {
    fn no_page() -> Self {
        Self::NotFound("There is no such page.".to_owned())
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::BadLink(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Unknown(_) | Self::Bucket(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Crashed => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<BucketError> for Problem {
    fn from(error: BucketError) -> Self {
        Self::Bucket(error)
    }
}
