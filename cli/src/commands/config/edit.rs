//! `holdfast config set`, `unset`, `apply`, `schema` and `rollback`.

use std::path::PathBuf;
use std::time::Duration;

use bucket_layout::config::{Json, Scope};
use bucket_layout::{NamespaceName, RegionName};
use client::config_file::{read_value, read_values};
use config::{Canary, Edit, Edited, limits};
use futures::future::join_all;

use super::editing::{Desk, Editing};
use super::{locate, print, scope};
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Set {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// The key to set
    key: String,
    /// JSON; anything else is a string
    #[arg(allow_negative_numbers = true, required_unless_present = "file")]
    value: Option<String>,
    /// Take the value from a JSON, TOML or YAML file; - is standard input
    #[arg(long, conflicts_with = "value")]
    file: Option<PathBuf>,
    #[command(flatten)]
    layer: Layer,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
pub(crate) struct Unset {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// The keys to remove
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<String>,
    /// Remove this region's overrides; --cell removes a cell's
    #[arg(long)]
    region: Option<RegionName>,
    /// End only the temporary values, so that those under them return
    #[arg(long)]
    temporary: bool,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
pub(crate) struct Apply {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Keys that it lacks are removed; - is standard input
    file: PathBuf,
    /// Replace the schema too, in the same revision
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    #[command(flatten)]
    layer: Layer,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
pub(crate) struct Schema {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// The new schema; without it, the present one is printed
    file: Option<PathBuf>,
    /// Leave the namespace with no schema
    #[arg(long, conflicts_with = "file")]
    remove: bool,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
pub(crate) struct Rollback {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// The revision whose values and overrides come back
    #[arg(long, value_name = "REVISION")]
    to: u64,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
struct Layer {
    /// Make it an override for this region; --cell makes it one for a cell
    #[arg(long)]
    region: Option<RegionName>,
    /// Make it temporary: it lapses after this long, such as 6h
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
struct How {
    /// Stage it: only a cell or a share of the nodes gets it until it is promoted
    #[arg(long, value_name = "CELL|N%")]
    canary: Option<Canary>,
    /// Go on though it removes most keys, or names a region that the fleet file lacks
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    editing: Editing,
}

impl Set {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace, key, value, file, layer, how } = self;
        let value = match file {
            Some(file) => read_value(&file)?,
            None => json_or_string(&value.unwrap_or_default())?,
        };
        if let Some(objection) = limits::objection(&key, &value) {
            return Err(Failure::bad_input(objection));
        }
        let edit = Edit::Set { scope: layer.scope(globals, &how)?, ttl: layer.ttl, key, value };
        how.make(globals, &namespace, async |_| Ok(edit), Absent::Create).await
    }
}

fn json_or_string(text: &str) -> Result<Json, Failure> {
    match Json::parse(text) {
        Ok(json) => Ok(json),
        Err(error) if error.is_syntax => {
            if text.trim_start().starts_with(['{', '[']) {
                tracing::warn!("the value is not JSON ({error}), so it is a string");
            }
            Ok(Json::string(text))
        }
        Err(error) => {
            Err(Failure::bad_input(format_args!("in the value, {error}\nhelp: correct it")))
        }
    }
}

impl Unset {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace, keys, region, temporary, how } = self;
        let edit = Edit::Unset { scope: scope(globals, region)?, keys, only_temporary: temporary };
        how.make(globals, &namespace, async |_| Ok(edit), Absent::Fail).await
    }
}

impl Apply {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace, file, schema, layer, how } = self;
        let (values, schema) =
            (read_values(&file)?, schema.as_deref().map(read_value).transpose()?);
        let edit =
            Edit::Apply { scope: layer.scope(globals, &how)?, ttl: layer.ttl, values, schema };
        how.make(globals, &namespace, async |_| Ok(edit), Absent::Create).await
    }
}

impl Schema {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace, file, remove, how } = self;
        refuse_a_cell(globals, "a schema")?;
        if file.is_some() || remove {
            let schema = file.as_deref().map(read_value).transpose()?;
            let absent = if remove { Absent::Fail } else { Absent::Create };
            return how.make(globals, &namespace, async |_| Ok(Edit::Schema(schema)), absent).await;
        }
        let (_, whereabouts) = locate(globals, &namespace).await?;
        let (replica, head) = whereabouts.existing().await?;
        let Some(schema) = replica.namespace.content(head.content).await?.schema else {
            output::note(format_args!("{namespace} has no schema"));
            return Ok(Exit::No);
        };
        output::line(print::inert(schema.as_str())).map(|()| Exit::Done)
    }
}

impl Rollback {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace, to, how } = self;
        refuse_a_cell(globals, "a rollback")?;
        let is_careful = !how.force && how.canary.is_none();
        let edit = async |desk: &Desk| {
            let whereabouts = desk.whereabouts.as_ref().expect("the namespace exists");
            let (replica, head) = whereabouts.existing().await?;
            let revision = replica.namespace.revision(head, to).await?;
            if let Some(canaries) = revision.rollout.filter(|_| is_careful) {
                return Err(Failure::bad_input(format_args!(
                    "revision {to} was only staged to {canaries}\n\
                     help: name the revision that promoted it, stage it again with --canary, or add --force"
                )));
            }
            Ok(Edit::Rollback(replica.namespace.content(revision.content).await?))
        };
        how.make(globals, &namespace, edit, Absent::Fail).await
    }
}

/// Whoever names a cell believes that the other cells are safe.
pub(super) fn refuse_a_cell(globals: &Globals, what: &str) -> Result<(), Failure> {
    if scope(globals, None)?.is_everywhere() {
        return Ok(());
    }
    Err(Failure::bad_input(format_args!(
        "{what} is for the whole namespace, not for one cell\nhelp: leave out --cell"
    )))
}

impl Layer {
    /// An override for a misspelt region would reach nobody.
    fn scope(&self, globals: &Globals, how: &How) -> Result<Scope, Failure> {
        let scope = scope(globals, self.region.clone())?;
        let known: Vec<_> = globals.regions()?.iter().filter_map(|it| it.name.as_ref()).collect();
        match &scope.region {
            Some(region) if !how.force && !known.is_empty() && !known.contains(&region) => {
                let known: Vec<_> = known.iter().map(|it| it.as_str()).collect();
                Err(Failure::bad_input(format_args!(
                    "the fleet file has no region `{region}`\n\
                     help: its regions are {}; if nodes go by that name all the same, add --force",
                    known.join(", ")
                )))
            }
            _ => Ok(scope),
        }
    }
}

/// What to do if there is no such namespace.
enum Absent {
    Create,
    Fail,
}

impl How {
    async fn make(
        self,
        globals: &Globals,
        name: &NamespaceName,
        edit: impl AsyncFnOnce(&Desk) -> Result<Edit, Failure>,
        absent: Absent,
    ) -> Outcome {
        let mut desk = match absent {
            Absent::Create => self.editing.founding_desk(globals, name).await?,
            Absent::Fail => self.editing.desk(globals, name).await?,
        };
        desk.editor.force = self.force;
        let edit = edit(&desk).await?;
        let reports = match (&self.canary, &desk.whereabouts) {
            (Some(Canary::Percent(_)), Some(whereabouts)) => whereabouts.reports().await?,
            _ => Default::default(),
        };
        let canary = self.canary.as_ref().map(|canary| (canary, &reports));
        let edited = desk.conclude(globals, desk.editor.edit(&edit, canary)).await?;
        warn_of_a_miss(&desk, &edit, self.canary.as_ref(), &edited).await;
        Ok(Exit::Done)
    }
}

/// An edit that names the wrong place succeeds, and changes nothing on any node.
async fn warn_of_a_miss(desk: &Desk, edit: &Edit, canary: Option<&Canary>, edited: &Edited) {
    let mut places = Vec::from_iter(canary.and_then(Canary::place));
    match edit {
        Edit::Set { scope, .. } | Edit::Apply { scope, .. } => places.push(scope.clone()),
        Edit::Unset { keys, .. } => {
            let is_removed =
                |key: &&String| edited.difference.changes.iter().any(|it| it.key == **key);
            for key in keys.iter().filter(|key| !is_removed(key)) {
                let name = &desk.editor.namespace.name;
                tracing::warn!(
                    "{key} has no such value there; `holdfast config show {name}` says where it has"
                );
            }
        }
        Edit::Schema(_) | Edit::Rollback(_) => {}
    }
    places.retain(|place| !place.is_everywhere());
    let Some(whereabouts) = desk.whereabouts.as_ref().filter(|_| !places.is_empty()) else {
        return;
    };
    let nodes = whereabouts.replicas.iter().map(|it| it.namespace.nodes());
    let nodes: Vec<_> = join_all(nodes).await.into_iter().flatten().flatten().collect();
    places.retain(|place| !nodes.is_empty() && !nodes.iter().any(|it| place.covers(&it.place)));
    places.iter().for_each(|place| tracing::warn!("no node reports from {place}"));
}
