//! A baseline: a job's tasks in restored VMs, with no plan, no report and no daemon.
//!
//! It takes over a stopped worker's state folder, and so restores the very snapshot that it did.

use std::path::PathBuf;
use std::time::Instant;

use bucket_layout::store::Location;
use bucket_layout::{Bucket, Surroundings};
use clap::Parser;
use client::job_file::{JobFile, Overrides};
use client::{Client, Fleet};
use futures::{StreamExt, TryStreamExt, stream};
use sandbox::{AccelChoice, Arch, Hypervisor};
use tokio_util::sync::CancellationToken;
use worker_daemon::{Ending, Launch, QemuSandboxes, Sandboxes};

type Failure = Box<dyn std::error::Error>;

#[derive(Parser)]
struct Bare {
    /// It must name a template
    job_file: PathBuf,
    #[arg(long)]
    tasks: Option<PathBuf>,
    /// Where the template is
    #[arg(long, env = "HOLDFAST_BUCKET")]
    bucket: String,
    /// Of a worker that has run the job
    #[arg(long)]
    state_dir: PathBuf,
    #[arg(long)]
    at_once: usize,
    #[arg(long, env = "HOLDFAST_ACCEL", default_value = "auto")]
    accel: AccelChoice,
}

/// Prints the seconds from the first start to the last end.
#[tokio::main]
async fn main() -> Result<(), Failure> {
    let Bare { job_file, tasks, bucket, state_dir, at_once, accel } = Bare::parse();
    let job = JobFile::load(job_file, &Overrides { tasks, ..Overrides::default() })?;
    let bucket = Bucket::new(bucket.parse::<Location>()?.open(&std::env::vars().collect())?);
    let surroundings = Surroundings::real();
    let client =
        Client { fleet: bucket.fleet().await?, bucket, surroundings: surroundings.clone() };
    let name = job.template().ok_or("the job names no template")?;
    let template = Fleet::from(client).template(name, "the job").await?.template;

    let hypervisor = Hypervisor::open(sandbox::Config {
        dir: state_dir.join("vms"),
        arch: Arch::HOST,
        agent: sandbox::find_agent()?,
        relay: PathBuf::new(),
        accel,
        accel_memo: state_dir.join("accel.json"),
        cold_boot: false,
        die_with_parent: true,
    })?;
    let vms = QemuSandboxes::new(hypervisor, &state_dir.join("cache"), Default::default())?;
    let run = async |(task, resources)| {
        let (id, template, terms) = (surroundings.id(), template.clone(), job.terms().clone());
        let (job, inputs, config) = Default::default();
        let launch = Launch { job, template, resources, task, terms, inputs, config };
        let exit = vms.run(id, launch, CancellationToken::new()).await?;
        vms.release(id).await?;
        match exit.ending {
            Ending::Exited(0) => Ok(()),
            other => Err(Failure::from(format!("a task did not succeed: {other}"))),
        }
    };
    let (tasks, began) = (job.tasks()?.collect::<Result<Vec<_>, _>>()?, Instant::now());
    stream::iter(tasks).map(run).buffer_unordered(at_once).try_collect::<()>().await?;
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}
