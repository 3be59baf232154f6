//! `holdfast config get` and `show`.

use std::collections::BTreeMap;
use std::io;

use bucket_layout::config::Setting;
use bucket_layout::{CellName, NamespaceName, RegionName};
use client::job_file::closest;
use config::Values;
use jiff::Timestamp;
use serde::Serialize;

use super::print::{self, Raw};
use super::{locate, scope};
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash};

#[derive(clap::Args)]
pub(crate) struct Get {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Only this key's value
    key: Option<String>,
    /// As a node in this region has them; --cell adds its cell
    #[arg(long)]
    region: Option<RegionName>,
    /// As they were when this revision was made
    #[arg(long)]
    revision: Option<u64>,
    /// Print a string without its quotes and escapes
    #[arg(long, requires = "key", conflicts_with = "json")]
    raw: bool,
}

#[derive(Serialize)]
struct Got<'a> {
    namespace: &'a NamespaceName,
    revision: u64,
    latest_revision: u64,
    #[serde(flatten)]
    what: What<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum What<'a> {
    One { key: &'a str, value: Raw<'a> },
    All { values: BTreeMap<&'a String, Raw<'a>> },
}

impl Get {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace: name, key, region, revision, raw } = self;
        let (place, (_, whereabouts)) = (scope(globals, region)?, locate(globals, &name).await?);
        let (client::Replica { namespace, .. }, head) = whereabouts.existing().await?;
        let (edition, time) = match revision {
            Some(number) => {
                namespace.revision(head, number).await.map(|it| (it.edition(), it.written_at))?
            }
            None => (head.wanted_in(&place), namespace.surroundings.now()),
        };
        if let Some(to) =
            head.rollout.as_ref().filter(|_| revision.is_none() && edition != head.edition())
        {
            output::note(format_args!("note: revision {} is staged to {to}", head.number));
        }
        let values = Values::at(&namespace.content(edition.content).await?, &place, time);
        let got = |what| {
            print::json(&Got {
                namespace: &name,
                revision: edition.revision,
                latest_revision: head.number,
                what,
            })
        };
        let Some(key) = &key else {
            let printed = match globals.json {
                true => got(What::All { values: raw_values(&values) }),
                false => {
                    output::line(print::inert(String::from_utf8_lossy(values.file()).trim_end()))
                }
            };
            return printed.map(|()| Exit::Done);
        };
        let Some(value) = values.by_key().get(key) else {
            let help = match closest(key, values.by_key().keys().map(String::as_str)) {
                Some(other) => format!("did you mean `{other}`?"),
                None => format!("`holdfast config show {name}` lists the keys and their overrides"),
            };
            return Err(Failure::new(
                Exit::No,
                format_args!("{name} has no key `{key}`\nhelp: {help}"),
            ));
        };
        match serde_json::from_str::<String>(value.as_str()) {
            _ if globals.json => got(What::One { key, value: Raw(value) })?,
            Ok(text) if raw => output::bytes(io::stdout(), (text + "\n").as_bytes())?,
            _ => output::line(print::inert(value.as_str()))?,
        }
        Ok(Exit::Done)
    }
}

pub(super) fn raw_values(values: &Values) -> BTreeMap<&String, Raw<'_>> {
    values.by_key().iter().map(|(key, value)| (key, Raw(value))).collect()
}

#[derive(clap::Args)]
pub(crate) struct Show {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Only this key
    key: Option<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    key: &'a str,
    region: Option<&'a RegionName>,
    cell: Option<&'a CellName>,
    value: Raw<'a>,
    lapses_at: Option<Timestamp>,
}

impl Show {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (_, whereabouts) = locate(globals, &self.namespace).await?;
        let (client::Replica { namespace, .. }, head) = whereabouts.existing().await?;
        let (content, now) = (namespace.content(head.content).await?, namespace.surroundings.now());
        let mut settings: Vec<_> = (content.layers.iter())
            .flat_map(|(layer, settings)| settings.iter().map(move |(key, it)| (key, layer, it)))
            .filter(|(key, ..)| self.key.as_ref().is_none_or(|wanted| wanted == *key))
            .filter(|(.., setting)| setting.lapse.is_none_or(|lapse| lapse.at > now))
            .collect();
        settings.sort_by_key(|&(key, ..)| key);

        output::note(print::headline(head));
        let mut table = Table::new(["KEY", "WHERE", "LAPSES", "VALUE"]);
        for (key, layer, Setting { value, lapse }) in settings {
            let (scope, lapses_at) = (&layer.scope, lapse.map(|it| it.at));
            if globals.json {
                let (region, cell) = (scope.region.as_ref(), scope.cell.as_ref());
                print::json(&Row { key, region, cell, value: Raw(value), lapses_at })?;
            } else {
                let left = lapses_at.map(|at| at.duration_since(now).unsigned_abs());
                let lapses = or_dash(left.map(|left| format!("in {}", output::span(left))));
                table.push([key.clone(), scope.to_string(), lapses, value.to_string()])?;
            }
        }
        table.flush().map(|()| Exit::Done)
    }
}
