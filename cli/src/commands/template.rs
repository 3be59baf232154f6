//! `holdfast template`.

mod build;

use std::collections::BTreeMap;

use bucket_layout::template::{Build, Defaults};
use bucket_layout::{Mebibytes, TemplateName};
use serde_json::{Value, json};

use crate::connect::{Globals, demand_all, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, harmless};
use crate::signals;
use crate::table::Table;

#[derive(clap::Subcommand)]
pub(crate) enum Template {
    /// Pack an image or a root file system with a kernel, and put them into the bucket
    Build(build::Build),
    /// List the templates
    List,
    /// Show what a template is made of, and how its tasks start
    Show {
        /// The template's name
        name: TemplateName,
    },
    /// Free a template's name, and the layers that nothing else uses
    Remove {
        /// The template's name
        name: TemplateName,
    },
}

impl Template {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        match self {
            Self::Build(build) => signals::interruptible(build.run(globals)).await?,
            Self::List => list(globals).await?,
            Self::Show { name } => {
                let build = globals.fleet().await?.template(&name, "cannot show it").await?;
                if globals.json {
                    output::json(&describe(&name, &build))?
                } else {
                    show(&name, &build)?
                }
            }
            Self::Remove { name } => {
                let fleet = globals.fleet().await?;
                fleet.remove_template(&name).await?;
                demand_all(&fleet)?;
                if globals.json {
                    output::json(&json!({ "template": name, "removed": true }))?;
                } else {
                    output::line(format_args!("removed template {name}"))?;
                }
            }
        }
        Ok(Exit::Done)
    }
}

async fn list(globals: &Globals) -> Result<(), Failure> {
    let mut templates = BTreeMap::new();
    if !globals.is_new_user()? {
        let fleet = globals.fleet().await?;
        templates = fleet.templates().await?;
        warn_of_outages(&fleet, "its templates are not listed");
    }
    if templates.is_empty() {
        output::note("no templates yet; make one with `holdfast template build`");
    }
    let mut table = Table::new(["TEMPLATE", "ARCH", "SIZE", "BUILT", "DIGEST", "FROM"]);
    for (name, build @ Build { template, built_at }) in &templates {
        if globals.json {
            output::json(&describe(name, build))?;
        } else {
            let (size, digest) = (Mebibytes::covering(template.bytes()), template.digest());
            let (built, digest) = (format!("{built_at:.0}"), format!("{digest:.12}"));
            table.push([
                name.to_string(),
                template.arch.to_string(),
                size.to_string(),
                built,
                digest,
                template.origin.clone(),
            ])?;
        }
    }
    table.flush()
}

fn describe(name: &TemplateName, Build { template, built_at }: &Build) -> Value {
    let Defaults { env, workdir, user, entrypoint, command } = &template.defaults;
    let layers = template
        .layers
        .iter()
        .map(|it| json!({ "digest": it.blob.digest, "bytes": it.blob.bytes }));
    json!({
        "template": name,
        "template_digest": template.digest(),
        "from": template.origin,
        "arch": template.arch,
        "built_at": built_at,
        "image_bytes": template.bytes(),
        "layers": layers.collect::<Vec<_>>(),
        "kernel": template.kernel.release,
        "env": env,
        "workdir": workdir,
        "user": user,
        "entrypoint": entrypoint,
        "command": command,
        "warm": template.warm,
    })
}

fn show(name: &TemplateName, Build { template, built_at }: &Build) -> Result<(), Failure> {
    let Defaults { env, workdir, user, entrypoint, command } = &template.defaults;
    let words = |words: &[String]| (!words.is_empty()).then(|| json!(words).to_string());
    let (size, layers) = (Mebibytes::covering(template.bytes()), template.layers.len() as u64);
    let facts = [
        ("template", Some(name.to_string())),
        ("from", Some(template.origin.clone())),
        ("arch", Some(template.arch.to_string())),
        ("built", Some(format!("{built_at:.0}"))),
        ("digest", Some(template.digest().to_string())),
        ("size", Some(format!("{size} in {}", output::count(layers, "layer")))),
        ("kernel", Some(template.kernel.release.clone())),
        ("user", user.clone()),
        ("workdir", workdir.clone()),
        ("entrypoint", words(entrypoint)),
        ("command", words(command)),
        ("warm", template.warm.clone()),
    ];
    let env = env.iter().map(|(name, value)| ("env", Some(format!("{name}={value}"))));
    let mut facts = facts.into_iter().chain(env).filter_map(|(label, fact)| Some((label, fact?)));
    facts.try_for_each(|(label, fact)| output::line(format_args!("{label:11} {}", harmless(&fact))))
}
