//! Runs a real planner and many real workers against MinIO. Only their VMs are simulated.

mod counted;
mod planning;
mod vms;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bucket_layout::job::{FinishedJob, Job, Outcome};
use bucket_layout::offer::Offer;
use bucket_layout::store::Location;
use bucket_layout::template::{Defaults, Kernel, Template};
use bucket_layout::{
    Arch, Bucket, CellName, LocalDisk, Resources, Surroundings, Task, Terms, keys,
};
use clap::Parser;
use client::{Client, Draft, Error, Fleet, Source};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use worker_daemon::{Config, Worker};

use crate::counted::{Counted, Requests};
use crate::planning::Bill;
use crate::vms::Vms;

type Failure = Box<dyn std::error::Error>;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Parser)]
struct Load {
    #[arg(long, default_value_t = 500)]
    workers: u32,
    /// Tasks that each worker runs at once
    #[arg(long, default_value_t = 16)]
    slots: u32,
    #[arg(long, default_value_t = 100)]
    jobs: u32,
    /// In each job
    #[arg(long, default_value_t = 10_000)]
    tasks: u32,
    /// How long a task takes
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    each: Duration,
    /// The jobs arrive evenly over this time
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    over: Duration,
    /// Add this to every request
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    latency: Duration,
    /// Be the planner of this bucket
    #[arg(long, hide = true)]
    plan: Option<String>,
}

fn cell() -> CellName {
    "default".parse().expect("a plain name")
}

async fn connect(
    url: &str,
    env: &BTreeMap<String, String>,
    latency: Duration,
) -> Result<(Client, Arc<Requests>), Failure> {
    let (store, requests) = (url.parse::<Location>()?.open(env)?, Arc::<Requests>::default());
    let bucket = Bucket::new(Arc::new(Counted { store, requests: requests.clone(), latency }));
    let surroundings = Surroundings::real();
    Ok((Client { fleet: bucket.found_fleet(&surroundings).await?, bucket, surroundings }, requests))
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .init();
    let load = Load::parse();
    if let Some(url) = &load.plan {
        let (client, requests) = connect(url, &std::env::vars().collect(), load.latency).await?;
        return planning::run(client, requests).await;
    }
    let (minio, folder) = (rig::Minio::start().ok_or("MinIO is missing")?, tempfile::tempdir()?);
    let env = minio.env().into_iter().collect();
    let (user, of_user) = connect(&minio.url(), &env, load.latency).await?;
    publish_template(&user, folder.path()).await?;
    let mut planner = Command::new(std::env::current_exe()?);
    planner
        .args([
            "--plan",
            &minio.url(),
            "--latency",
            &humantime::format_duration(load.latency).to_string(),
        ])
        .env_clear()
        .envs(&env);
    let planner = planner.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (of_workers, requests) = connect(&minio.url(), &env, load.latency).await?;
    let (mut workers, starts) = load.start_workers(&of_workers, folder.path()).await?;
    while user.bucket.capacity(&cell()).await?.is_none_or(|it| it.workers < load.workers.into()) {
        sleep(LOOK_EVERY).await;
    }

    let began = Instant::now();
    let jobs = load.submit(&user).await?;
    let mut waits = Vec::new();
    for job in &jobs {
        waits.push(load.until_finished(&user, job).await?);
    }
    let (time, own_cpu) = (began.elapsed(), planning::own_cpu()?);
    workers.shutdown().await;
    let bill: Bill = serde_json::from_slice(&planner.wait_with_output()?.stdout)?;

    let tasks = f64::from(load.jobs) * f64::from(load.tasks);
    waits.sort();
    let starts = std::mem::take(&mut *starts.lock().expect("nothing panics"));
    let (idle, starts) = (load.idle_share(&starts), starts.len());
    println!(
        "{tasks} tasks in {time:.0?}: {:.0} a second, with {starts} starts",
        tasks / time.as_secs_f64()
    );
    println!(
        "a job took {:.1?} at the median, and {:.1?} at most",
        waits[waits.len() / 2],
        waits[waits.len() - 1]
    );
    println!(
        "the planner: {:.1?} of CPU, {:.1}% of a core; at most {} MiB",
        bill.cpu,
        100.0 * bill.cpu.div_duration_f64(time),
        bill.peak_memory_kib / 1024
    );
    println!("slots idle from the first start to the last: {:.2}%", 100.0 * idle);
    let dollars = bill.requests.dollars() + requests.dollars() + of_user.dollars();
    println!("all requests at S3's prices: ${:.3} for a million tasks", dollars * 1e6 / tasks);
    println!("the workers and the submitter together: {own_cpu:.0?} of CPU");
    for (who, requests) in [("the planner", &bill.requests), ("the workers", &requests)] {
        let Requests { gets, puts, lists, deletes, bytes_put } = &**requests;
        let [gets, puts, lists, deletes, bytes] = [gets, puts, lists, deletes, bytes_put]
            .map(|it| it.load(Ordering::Relaxed) as f64 * 1000.0 / tasks);
        println!(
            "{who}, per 1,000 tasks: {gets:.1} GET, {puts:.1} PUT, {lists:.1} LIST, {deletes:.1} DELETE; {:.0} KiB put",
            bytes / 1024.0
        );
    }
    Ok(())
}

async fn publish_template(client: &Client, folder: &Path) -> Result<(), Failure> {
    let file = folder.join("layer");
    std::fs::write(&file, "simulated")?;
    let part = client.store_file(&file).await?;
    let template = Template {
        origin: "simulated".to_owned(),
        arch: Arch::HOST,
        kernel: Kernel { release: "simulated".to_owned(), image: part, modules: part },
        layers: vec![part],
        defaults: Defaults { command: vec!["sleep".to_owned()], ..Defaults::default() },
        warm: None,
    };
    Ok(client.publish_template(&"simulated".parse()?, template).await.map(drop)?)
}

impl Load {
    /// Of all slots, for as long as some task had yet to start. `starts` are in order.
    fn idle_share(&self, starts: &[Instant]) -> f64 {
        let (Some(&first), Some(&last)) = (starts.first(), starts.last()) else { return 1.0 };
        let busy: Duration = starts.iter().map(|&start| self.each.min(last - start)).sum();
        1.0 - busy.div_duration_f64((last - first) * self.workers * self.slots)
    }

    /// Returns them, and the times at which they start tasks.
    async fn start_workers(
        &self,
        client: &Client,
        folder: &Path,
    ) -> Result<(JoinSet<()>, Arc<Mutex<Vec<Instant>>>), Failure> {
        let (mut workers, starts) = (JoinSet::new(), Arc::<Mutex<_>>::default());
        for name in (0..self.workers).map(|number| format!("w{number}")) {
            let disk = LocalDisk::lock(&folder.join(&name))?.ok_or("a new folder is locked")?;
            let surroundings = Surroundings::real();
            let vms = Vms {
                surroundings: surroundings.clone(),
                cached: Default::default(),
                starts: starts.clone(),
            };
            let config = Config {
                cell: cell(),
                name: name.parse()?,
                offer: Offer::plain(Resources::new(1, 1024).times(self.slots)),
                max_spool_bytes: Config::DEFAULT_MAX_SPOOL_BYTES,
                region: None,
                embedded_for: None,
            };
            let (bucket, disk, sandboxes) = (client.bucket.clone(), Arc::new(disk), Arc::new(vms));
            let worker = Worker {
                lodging: None,
                config,
                bucket,
                disk,
                sandboxes,
                surroundings,
                notice: Default::default(),
            };
            workers.spawn(async move {
                if let Err(error) = worker_daemon::run(worker, CancellationToken::new()).await {
                    tracing::error!("{name} gave up: {error}");
                }
            });
            // Machines do not boot in the same instant, and each probes the store.
            sleep(Duration::from_millis(20)).await;
        }
        Ok((workers, starts))
    }

    async fn submit(&self, client: &Client) -> Result<Vec<Job>, Failure> {
        let began = Instant::now();
        let submit = async |number: u32| {
            sleep_until(began + self.over * number / self.jobs).await;
            let task = |index: u64| Task {
                index,
                id: index.to_string(),
                timeout: self.each,
                ..Task::default()
            };
            let tasks =
                (0..self.tasks.into()).map(|index| Ok((task(index), Resources::new(1, 1024))));
            let (name, source) =
                (format!("job-{number}").parse()?, Source::Template("simulated".parse()?));
            let mut draft = Draft::new(name, source, Terms::default(), tasks)?;
            draft.bounds.cells.push(cell().as_str().parse()?);
            loop {
                // A submit can be repeated, and this machine may be too busy to answer in time.
                match Fleet::from(client.clone()).submit(&draft).await {
                    Err(error @ (Error::Bucket(_) | Error::Outage(_) | Error::Contended(_))) => {
                        tracing::warn!("{}", error.to_string().lines().next().unwrap_or_default())
                    }
                    submitted => return Ok::<_, Failure>(submitted?.record.job),
                }
            }
        };
        futures::future::try_join_all((0..self.jobs).map(submit)).await
    }

    /// Returns the time from its submit to its planner's seeing the last result.
    async fn until_finished(&self, client: &Client, job: &Job) -> Result<Duration, Failure> {
        let key = keys::finished_job(&job.cell, job.id);
        loop {
            if let Ok(Some(index)) = client.bucket.read::<FinishedJob>(&key).await {
                let succeeded = index.results.tally.count(|it| it == Outcome::Succeeded);
                if succeeded != u64::from(self.tasks) {
                    return Err(format!("{} ended with {}", job.name, index.results.tally).into());
                }
                return Ok(index.finished_at.duration_since(job.submitted_at).try_into()?);
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
