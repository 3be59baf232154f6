//! `holdfast template build`.

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::part::Part;
use bucket_layout::template::{Defaults, Template};
use bucket_layout::{
    Arch, Digest, Mebibytes, Resources, Surroundings, Task, TemplateName, Terms, WriteId,
};
use client::{Client, Import, Published};
use network::Rule;
use sandbox::Collect;
use templates::Source;
use tokio::task::block_in_place;
use worker_daemon::{Ending, Launch, RunError};

use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Failure};
use crate::import::{self, KernelChoice};
use crate::lone_task::Runner;
use crate::machine::Machine;
use crate::streams::{Sink, Streams};
use crate::{folders, output};

/// Linux refuses a longer argument, and a line is one argument of a shell.
const MAX_LINE_BYTES: usize = 128 << 10;

/// With Docker's 127 layers, still within what a guest mounts.
const MAX_STEPS: usize = 16;

/// A step's VM has all of this machine's CPUs, and room for a compiler.
const STEP_MEMORY: Mebibytes = Mebibytes(4 << 10);
const STEP_DISK: Mebibytes = Mebibytes(64 << 10);
const STEP_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

#[derive(clap::Args)]
pub(crate) struct Build {
    /// What job files will call it
    name: TemplateName,
    /// An image (a reference, an OCI layout or a `docker save` archive), a folder, a tar file, or
    /// packages such as debian:python3,git
    #[arg(long, value_name = "SOURCE")]
    from: String,
    /// The architecture of the workers that will run it
    #[arg(long, default_value_t = Arch::HOST, value_name = "amd64|arm64")]
    arch: Arch,
    /// A shell line to run in a VM here, whose changes become a layer; may be repeated
    #[arg(long, value_name = "LINE")]
    run: Vec<String>,
    /// What those lines may reach
    #[arg(
        long,
        default_value = "public",
        value_name = "none|public|RULE,…",
        value_delimiter = ','
    )]
    network: Vec<String>,
    /// Run those lines again, even if the bucket has their layers
    #[arg(long)]
    no_cache: bool,
    /// A shell line that each worker runs once, before it takes the snapshot
    #[arg(long, value_name = "LINE")]
    warm: Option<String>,
    #[command(flatten)]
    kernel: KernelChoice,
    /// For those VMs: KVM, software emulation, or KVM if a guest boots on it
    #[arg(long, env = "HOLDFAST_ACCEL", default_value = "auto", value_name = "auto|kvm|tcg")]
    accel: sandbox::AccelChoice,
}

impl Build {
    pub(super) async fn run(mut self, globals: &Globals) -> Result<(), Failure> {
        let source = Source::parse(&self.from)?;
        self.check()?;
        let fleet = globals.founding_fleet().await?;
        let client = fleet.first()?.client;
        let mut template = self.base(&client, source).await?;
        let mut runner = None;
        for line in &self.run {
            let layer = self.step(&client, &mut runner, &template, line).await?;
            template.layers.push(layer);
        }
        template.warm = self.warm.filter(|line| !line.trim().is_empty());

        let (name, Published { build, is_new }) =
            (&self.name, client.publish_template(&self.name, template).await?);
        fleet.spread_template(name, &client, &build.template).await?;
        warn_of_outages(&fleet, "a job that goes there brings this build along");
        if globals.json {
            let mut description = super::describe(name, &build);
            description["new"] = is_new.into();
            return output::json(&description);
        }
        let (template, verb) = (build.template, if is_new { "built" } else { "unchanged" });
        let (size, release, digest) =
            (Mebibytes::covering(template.bytes()), &template.kernel.release, template.digest());
        output::line(format_args!(
            "template {name} is {verb}: {size}, kernel {release}, digest {digest:.12}"
        ))
    }

    fn check(&mut self) -> Result<(), Failure> {
        self.network.retain(|rule| rule != "none");
        if let Some(error) = self.network.iter().find_map(|rule| rule.parse::<Rule>().err()) {
            Err(Failure::bad_input(format_args!("--network: {error}")))
        } else if self.warm.iter().chain(&self.run).any(|line| line.len() >= MAX_LINE_BYTES) {
            Err(Failure::bad_input(
                "a --warm or --run line is over 128 KiB\nhelp: put a script into the image",
            ))
        } else if self.run.len() > MAX_STEPS {
            Err(Failure::bad_input(format_args!(
                "there are more than {MAX_STEPS} --run lines\nhelp: join some with &&"
            )))
        } else if !self.run.is_empty() && self.arch != Arch::HOST {
            Err(Failure::bad_input(format_args!(
                "--run lines run on this machine, which is {}, and the template is for {arch}\n\
                 help: build it on an {arch} machine, or from an image that already has those changes",
                Arch::HOST,
                arch = self.arch
            )))
        } else {
            Ok(())
        }
    }

    async fn base(&self, client: &Client, source: Source) -> Result<Template, Failure> {
        if let Source::Image(image) = source {
            let import = Import::pin(vec![image], self.arch, &Surroundings::real(), drop).await?;
            let mut templates =
                import::store(client, import, &self.kernel.store(client, self.arch).await?).await?;
            return templates.pop().ok_or_else(|| Failure::unable("the image was not imported"));
        }
        let (kernel, scratch) = (self.kernel.store(client, self.arch).await?, folders::scratch()?);
        let layer = scratch.path().join("layer");
        // Ctrl-C also reaches the tools that do the work, so this ends soon and clears its scratch.
        block_in_place(|| templates::build_image(&source, self.arch, &layer))?;
        let (origin, layers) = (self.from.clone(), vec![client.store_file(&layer).await?]);
        Ok(Template {
            origin,
            arch: self.arch,
            kernel,
            layers,
            defaults: Defaults::default(),
            warm: None,
        })
    }

    /// The layer that a line adds. As under Docker, the same line on the same base is run once.
    async fn step(
        &self,
        client: &Client,
        runner: &mut Option<Runner>,
        base: &Template,
        line: &str,
    ) -> Result<Part, Failure> {
        let salt: WriteId = if self.no_cache { client.surroundings.id() } else { [0; 16].into() };
        let (base_digest, network) = (base.digest(), self.network.join(","));
        let parts = [
            b"step",
            &base_digest.as_bytes()[..],
            line.as_bytes(),
            network.as_bytes(),
            salt.as_bytes(),
        ];
        let run = async || {
            output::note(format_args!("running: {line}"));
            let machine = Machine::with_accel(self.accel);
            let runner = match runner {
                Some(runner) => runner,
                None => runner.insert(Runner::open(client, &machine)?),
            };
            let task = Task {
                entrypoint: Some(["/bin/sh", "-c", line].map(str::to_owned).into()),
                disk: STEP_DISK,
                timeout: STEP_TIMEOUT,
                ..Task::default()
            };
            let resources =
                Resources { memory: STEP_MEMORY, ..machine.capacity() }.least(machine.capacity());
            let terms = Terms { network: self.network.clone(), ..Terms::default() };
            let launch = Launch {
                job: None,
                template: Arc::new(base.clone()),
                resources,
                task,
                terms,
                inputs: None,
                config: Default::default(),
            };
            runner.run(launch, Collect::Changes, Streams::new(Sink::Progress), pack_changes).await
        };
        client.store_part(Digest::of_parts(parts), run).await
    }
}

fn pack_changes(end: Result<worker_daemon::Exit, RunError>) -> Result<tempfile::TempPath, Failure> {
    let exit =
        end.map_err(|error| Failure::unable(format_args!("cannot run the line: {error}")))?;
    if exit.ending != Ending::Exited(0) {
        let text =
            format!("the --run line failed: {}\nhelp: the template is unchanged", exit.ending);
        return Err(Failure::new(Exit::No, text));
    } else if let Some(trouble) = exit.files_trouble {
        return Err(Failure::unable(format_args!("cannot keep what the line changed: {trouble}")));
    }
    let scratch = || tempfile::NamedTempFile::new_in(folders::cache()?).map_err(Failure::unable);
    let (layer, no_changes) = (scratch()?.into_temp_path(), scratch()?);
    // Two empty blocks are a tar with no entries.
    no_changes.as_file().set_len(1024).map_err(Failure::unable)?;
    let tar = exit.files.as_ref().map_or(no_changes.path(), |files| &files.path);
    block_in_place(|| templates::pack_layer_tar(tar, &layer))?;
    Ok(layer)
}
