//! `holdfast config history` and `diff`.

use std::num::NonZeroUsize;

use bucket_layout::NamespaceName;
use client::Replica;
use config::Difference;
use serde::Serialize;

use super::locate;
use super::print::{self, Changes, RevisionRow};
use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::output;
use crate::table::{Table, or_dash};

#[derive(clap::Args)]
pub(crate) struct History {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Only the latest so many
    #[arg(long, value_name = "COUNT")]
    limit: Option<NonZeroUsize>,
}

impl History {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (_, whereabouts) = locate(globals, &self.namespace).await?;
        let (Replica { namespace, .. }, head) = whereabouts.existing().await?;
        let mut table = Table::new(["REVISION", "TIME", "AUTHOR", "CHANGE", "MESSAGE"]);
        for revision in namespace.history(head, self.limit.map_or(usize::MAX, usize::from)).await? {
            if globals.json {
                print::json(&RevisionRow::of(&revision))?;
            } else {
                let (number, time) = (revision.number, format!("{:.0}", revision.written_at));
                let deed = print::deed(&revision);
                table.push([
                    number.to_string(),
                    time,
                    revision.author,
                    deed,
                    or_dash(revision.message),
                ])?;
            }
        }
        table.flush().map(|()| Exit::Done)
    }
}

#[derive(clap::Args)]
pub(crate) struct Diff {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// A revision, or 0 for nothing [default: the one before the latest]
    from: Option<u64>,
    /// Another revision [default: the latest]
    to: Option<u64>,
}

#[derive(Serialize)]
struct Compared<'a> {
    namespace: &'a NamespaceName,
    from: u64,
    to: u64,
    #[serde(flatten)]
    changes: Changes<'a>,
}

impl Diff {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (_, whereabouts) = locate(globals, &self.namespace).await?;
        let (Replica { namespace, .. }, head) = whereabouts.existing().await?;
        let (from, to) = (self.from.unwrap_or(head.parent), self.to.unwrap_or(head.number));
        let (before, after) =
            tokio::join!(namespace.content_of(head, from), namespace.content_of(head, to));
        let later = namespace.revision(head, from.max(to).max(1)).await?;
        let difference = Difference::between(&before?, &after?, later.written_at);
        if globals.json {
            let changes = Changes::of(&difference);
            print::json(&Compared { namespace: &namespace.name, from, to, changes })?;
        } else if difference.is_empty() {
            output::note(format_args!("revisions {from} and {to} hold the same"));
        } else {
            print::lines(&difference, usize::MAX).try_for_each(output::line)?;
        }
        Ok(Exit::Done)
    }
}
