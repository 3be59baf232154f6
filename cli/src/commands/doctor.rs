//! `holdfast doctor`.

use std::fs::File;
use std::time::Duration;

use bucket_layout::store::probe;
use bucket_layout::template::Template;
use bucket_layout::{Arch, BucketError, Resources, Surroundings, Task, TemplateName, Terms, keys};
use client::Client;
use client::fleet_file::Access;
use sandbox::{Collect, Qemu, Safeguard, Weakness};
use serde::Serialize;
use worker_daemon::Launch;

use crate::connect::{Globals, open};
use crate::failure::{Exit, Failure, Outcome};
use crate::folders;
use crate::lone_task::Runner;
use crate::machine::Machine;
use crate::output::{self, harmless};
use crate::streams::{Sink, Streams};

const TRIAL_SIZE: Resources = Resources::new(1, 256);

const ENABLE_KVM: &str =
    "for KVM, use a machine with hardware virtualisation, and join the `kvm` group";

#[derive(Serialize)]
struct Check {
    check: &'static str,
    state: State,
    detail: String,
    help: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// Some things will be slow or impossible, but a worker can run.
    Warning,
    Failed,
}

/// What a check found: a detail, and a line of help if it is not good.
type Found = (State, String);

pub(super) async fn run(globals: &Globals) -> Outcome {
    let regions = globals.regions()?;
    let mut has_failed = false;
    let mut tell = |check, found: Result<Found, Failure>| {
        let (state, text) = found.unwrap_or_else(|failure| (State::Failed, failure.into_text()));
        let (detail, help) = text
            .split_once("\nhelp: ")
            .map_or((&*text, None), |(detail, help)| (detail, Some(help)));
        has_failed |= state == State::Failed;
        Check { check, state, detail: detail.to_owned(), help: help.map(str::to_owned) }
            .print(globals)
            .map(|()| state)
    };
    let qemu = tell("qemu", qemu())?;
    let agent = tell("guest agent", agent())?;
    tell("kernel", kernel())?;
    tell("image tools", Ok(image_tools()))?;
    for region in regions {
        tell("bucket", bucket(globals, region).await)?;
    }
    for Safeguard { name, state } in sandbox::confinement() {
        let weak = |it: Weakness| (State::Warning, format!("{}\nhelp: {}", it.what, it.remedy));
        tell(name, Ok(state.map_or_else(weak, |detail| (State::Ok, detail))))?;
    }
    if qemu == State::Ok && agent == State::Ok {
        tell("acceleration", acceleration(globals).await)?;
    }
    Ok(if has_failed { Exit::Unable } else { Exit::Done })
}

impl Check {
    fn print(&self, globals: &Globals) -> Result<(), Failure> {
        let state = match self.state {
            _ if globals.json => return output::json(self),
            State::Ok => "ok",
            State::Warning => "warning",
            State::Failed => "FAILED",
        };
        output::line(format_args!("{state:8} {:13} {}", self.check, harmless(&self.detail)))?;
        self.help
            .iter()
            .try_for_each(|help| output::line(format_args!("{:22} help: {}", "", harmless(help))))
    }
}

fn qemu() -> Result<Found, Failure> {
    let Qemu { path, version, .. } = Qemu::find(sandbox::Arch::HOST)?;
    Ok((State::Ok, format!("{}, version {version}", path.display())))
}

fn agent() -> Result<Found, Failure> {
    Ok((State::Ok, sandbox::find_agent()?.display().to_string()))
}

fn kernel() -> Result<Found, Failure> {
    if let Some(kernel) = templates::cached_kernel(Arch::HOST, &folders::kernels()?) {
        return Ok((State::Ok, format!("new templates get {}", kernel.release)));
    }
    Ok(match templates::distribution_kernel_package(Arch::HOST) {
        Ok(package) => (State::Ok, format!("the first `template build` downloads {package}")),
        Err(error) => (State::Warning, error.to_string()),
    })
}

fn image_tools() -> Found {
    match which::which("mmdebstrap") {
        Ok(path) => (State::Ok, path.display().to_string()),
        Err(_) => {
            let text = "only `--from debian:…` needs mmdebstrap\nhelp: apt-get install mmdebstrap";
            (State::Warning, text.to_owned())
        }
    }
}

async fn bucket(globals: &Globals, region: &Access) -> Result<Found, Failure> {
    let bucket = open(region)?;
    if globals.is_new_user()? {
        return Ok((State::Ok, format!("the first `template build` creates {bucket}")));
    }
    probe(bucket.store(), &keys::probe(Surroundings::real().id())).await?;
    let remark = match bucket.fleet().await {
        Err(BucketError::NoMarker(_)) => "; the first `template build` or `planner` sets it up",
        fleet => fleet.map(|_| "")?,
    };
    let place = region.name.as_ref().map(|name| format!("region {name}: ")).unwrap_or_default();
    Ok((State::Ok, format!("{place}{bucket} honours conditional writes{remark}")))
}

/// Boots the bucket's smallest template for this machine, as a worker would. Only that proves anything.
async fn acceleration(globals: &Globals) -> Result<Found, Failure> {
    let Some((client, name, template)) = smallest_template(globals).await else {
        return Ok(match File::options().read(true).write(true).open("/dev/kvm") {
            Ok(_) => (
                State::Warning,
                format!(
                    "/dev/kvm opens, but only a boot proves it\nhelp: build a template for {}, and run this again",
                    Arch::HOST
                ),
            ),
            Err(error) => (
                State::Warning,
                format!("cannot open /dev/kvm ({error}), so VMs are emulated\nhelp: {ENABLE_KVM}"),
            ),
        });
    };
    // That the guest finds no such program shows that it booted, whatever the image holds.
    let (entrypoint, timeout) =
        (Some(vec!["/holdfast-doctor".to_owned()]), Duration::from_secs(60));
    let task = Task { entrypoint, disk: TRIAL_SIZE.memory, timeout, ..Task::default() };
    let (template, terms) = (template.into(), Terms::default());
    let launch = Launch {
        job: None,
        template,
        resources: TRIAL_SIZE,
        task,
        terms,
        inputs: None,
        config: Default::default(),
    };
    let accel = |end: Result<worker_daemon::Exit, _>| {
        let no_boot =
            |error| Failure::unable(format_args!("template {name} does not boot: {error}"));
        Ok(end.map_err(no_boot)?.accel)
    };
    let (runner, streams) =
        (Runner::open(&client, &Machine::default())?, Streams::new(Sink::Progress));
    match runner.run(launch, Collect::Nothing, streams, accel).await?.as_str() {
        "kvm" => Ok((State::Ok, format!("template {name} boots under KVM"))),
        _ => Ok((
            State::Warning,
            format!("template {name} boots, but under software emulation\nhelp: {ENABLE_KVM}"),
        )),
    }
}

async fn smallest_template(globals: &Globals) -> Option<(Client, TemplateName, Template)> {
    let client = globals.fleet().await.ok()?.first().ok()?.client;
    let templates = client.templates().await.ok()?;
    let native = templates.into_iter().filter(|(_, build)| build.template.arch == Arch::HOST);
    let (name, smallest) = native.min_by_key(|(_, build)| build.template.bytes())?;
    Some((client, name, Template { warm: None, ..Template::clone(&smallest.template) }))
}
