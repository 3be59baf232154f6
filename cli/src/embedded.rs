//! A planner and a worker inside a command, for a folder bucket whose cell has none.
//!
//! They are the daemons' own code and speak only through the bucket. One user's commands share one
//! state folder for each cell, so its images and snapshots last, and its lock makes them take turns.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::head::{Holder, Timing};
use bucket_layout::job::Job;
use bucket_layout::store::Location;
use bucket_layout::{
    Bucket, BucketError, CellName, Digest, JobId, Mebibytes, RegionName, WorkerName,
};
use client::{CellView, CellWatcher, Client, Region};
use futures::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use worker_daemon::{QemuSandboxes, Worker};

use crate::connect::{Globals, planned_cell};
use crate::failure::Failure;
use crate::folders;
use crate::lodging::Api;
use crate::machine::{self, Machine, Vms};

/// In a state folder, a link to the bucket that it serves.
const BUCKET_LINK: &str = "bucket";

/// In a state folder, the file that each user of `holdfast local` holds a shared lock on.
const USERS: &str = "users";

/// For sandboxes to hibernate when the cell stops. One that has not by then is lost.
const DRAIN_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const TAKEN: &str = "another `holdfast run` is using this cell; this one goes next";

/// A cell in a folder bucket, which this command would run if nobody else does.
pub(crate) struct Seat<'a> {
    client: Client,
    region: Option<RegionName>,
    cell: CellName,
    machine: &'a Machine,
    bucket_folder: PathBuf,
    state_dir: PathBuf,
    name: WorkerName,
    watcher: CellWatcher,
    occupant: Occupant,
}

/// Who had the cell at the last look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occupant {
    /// Or nobody.
    Daemons,
    /// A command that runs only its own job, or that has not said yet what it does.
    Command,
    /// `holdfast local`, which runs everything.
    Local,
}

impl<'a> Seat<'a> {
    /// None in a cloud's bucket, whose cells are on other machines.
    pub(crate) fn new(
        globals: &Globals,
        region: &Region,
        cell: &CellName,
        machine: &'a Machine,
    ) -> Result<Option<Self>, Failure> {
        let (client, location) = (&region.client, globals.location_of(region)?);
        let Some(folder) = location.as_folder() else { return Ok(None) };
        let bucket_folder = fs::canonicalize(folder).map_err(Failure::unable)?;
        // A copy of a bucket has its fleet's id, and must not share its worker.
        let place =
            Digest::of_parts([bucket_folder.as_os_str().as_bytes(), cell.as_str().as_bytes()]);
        let state_dir = folders::embedded_workers()?
            .join(client.fleet.to_string())
            .with_extension(format!("{place:.8}"));
        let name = format!("run-{:.6}", Digest::of(state_dir.as_os_str().as_bytes()));
        let (name, watcher) =
            (name.parse().map_err(Failure::unable)?, CellWatcher::new(client, cell));
        Ok(Some(Self {
            client: client.clone(),
            region: region.name.clone(),
            cell: cell.clone(),
            machine,
            bucket_folder,
            state_dir,
            name,
            watcher,
            occupant: Occupant::Daemons,
        }))
    }

    /// Prepares a planner and a worker, unless the cell is live.
    pub(crate) async fn try_take(&mut self) -> Result<Option<Embedded>, Failure> {
        let view = self.watcher.look().await?;
        self.occupant = Occupant::Daemons;
        if !self.is_vacant(&view) {
            return Ok(None);
        }
        let Some(disk) = machine::lock(&self.state_dir)? else {
            self.occupant =
                if view.takes_sandboxes() { Occupant::Local } else { Occupant::Command };
            return Ok(None);
        };
        let _ = symlink(&self.bucket_folder, self.state_dir.join(BUCKET_LINK));
        remove_those_of_deleted_buckets(&folders::embedded_workers()?).await;
        let config = self.machine.config(
            self.region.as_ref(),
            &self.cell,
            self.name.clone(),
            &self.state_dir,
        )?;
        let sandboxes = self.machine.sandboxes(&self.state_dir, Vms::DieWithThisProcess)?;
        let Client { bucket, surroundings, .. } = self.client.clone();
        let worker = Worker {
            config,
            bucket,
            disk,
            sandboxes: sandboxes.clone(),
            lodging: None,
            surroundings,
            notice: Default::default(),
        };
        let (cell, state_dir) = (planned_cell(&self.client, &self.cell), self.state_dir.clone());
        Ok(Some(Embedded { worker, cell, sandboxes, state_dir }))
    }

    pub(crate) fn occupant(&self) -> Occupant {
        self.occupant
    }

    /// Whether a job has to wait for its turn.
    pub(crate) fn is_taken(&self) -> bool {
        self.occupant == Occupant::Command
    }

    /// Opens the users' file anew, and so for a lock of its own.
    pub(crate) fn users(&self) -> Result<File, Failure> {
        let file = fs::create_dir_all(&self.state_dir)
            .and_then(|()| File::create(self.state_dir.join(USERS)));
        Ok(file.map_err(machine::at(&self.state_dir))?)
    }

    /// Waits until the cell is no longer live.
    pub(crate) async fn take(&mut self) -> Result<Embedded, Failure> {
        loop {
            sleep(self.client.surroundings.jitter(self.client.bucket.pace().poll)).await;
            if let Some(embedded) = self.try_take().await? {
                return Ok(embedded);
            }
        }
    }

    /// Whether nothing is live but an earlier command, of which the lock knows better.
    fn is_vacant(&self, view: &CellView) -> bool {
        view.live_head().is_none_or(|head| head.holder == Holder::Command)
            && view.live_workers().all(|status| status.worker == self.name)
    }
}

/// A planner and a worker that are ready to start.
pub(crate) struct Embedded {
    worker: Worker,
    cell: planner::Cell,
    sandboxes: Arc<QemuSandboxes>,
    state_dir: PathBuf,
}

impl Embedded {
    /// No other worker would step in, so a job that its cache cannot hold would wait for ever.
    pub(crate) fn check_cache(&self, job: &Job) -> Result<(), Failure> {
        if job.cache_bytes <= self.worker.config.offer.cache_bytes {
            return Ok(());
        }
        Err(Failure::bad_input(format_args!(
            "a task of {} needs {} for its kernel, layers and inputs\n\
             help: run it again with a larger --cache-size",
            job.name,
            Mebibytes::covering(job.cache_bytes)
        )))
    }

    /// Runs one job's tasks for as long as `work` takes, and leaves no VM behind.
    pub(crate) async fn serve<T>(
        mut self,
        job: JobId,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        self.worker.config.embedded_for = Some(job);
        self.run(work, Duration::ZERO).await
    }

    /// Runs all that a worker does for as long as `work` takes. It then drains, with no time for tasks.
    pub(crate) async fn serve_all<T>(
        mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let (sandboxes, cache_bytes) =
            (self.sandboxes.clone(), self.worker.config.offer.cache_bytes);
        self.worker.lodging =
            Some(Api::default().serve(&self.state_dir, sandboxes, cache_bytes).await?);
        self.worker.notice.ends_the_cell = true;
        let notice = self.worker.notice.given.clone();
        self.run(work.inspect(|_| notice.cancel()), DRAIN_PATIENCE).await
    }

    /// After `work`, the worker has so long to stop by itself.
    async fn run<T>(self, work: impl Future<Output = T>, patience: Duration) -> Result<T, Failure> {
        let (stop_worker, stop_planner) = (CancellationToken::new(), CancellationToken::new());
        // The planner stops last, so that it takes in the worker's farewell.
        let worker = async {
            let _then = stop_planner.drop_guard_ref();
            worker_daemon::run(self.worker.clone(), stop_worker.clone()).await
        };
        let config = planner::Config {
            lease: Timing::DEFAULT_LEASE,
            lost_after: Timing::DEFAULT_LOST_AFTER,
            embedded: true,
            consolidate_every: None,
        };
        let planner = planner::run(self.cell.clone(), config, stop_planner.clone());
        let mut daemons = pin!(async { tokio::join!(worker, planner).0 });
        let answer = tokio::select! {
            answer = work => answer,
            stopped = &mut daemons => {
                stopped?;
                return Err(Failure::unable("its own worker was drained\nhelp: run it again"));
            }
        };
        let insist = async {
            sleep(patience).await;
            stop_worker.cancel();
            std::future::pending().await
        };
        tokio::select! { stopped = daemons => stopped?, never = insist => never };
        Ok(answer)
    }
}

/// Images and snapshots are large, and people make and delete folder buckets freely.
async fn remove_those_of_deleted_buckets(state_dirs: &Path) {
    for state_dir in
        fs::read_dir(state_dirs).into_iter().flatten().flatten().map(|entry| entry.path())
    {
        if has_lost_its_bucket(&state_dir).await
            && let Ok(Some(_lock)) = machine::lock(&state_dir)
        {
            let _ = fs::remove_dir_all(state_dir);
        }
    }
}

async fn has_lost_its_bucket(state_dir: &Path) -> bool {
    let Ok(folder) = fs::read_link(state_dir.join(BUCKET_LINK)) else { return false };
    let Ok(store) = Location::folder(&folder).open(&Default::default()) else { return false };
    match Bucket::new(store).fleet().await {
        Ok(fleet) => state_dir.file_stem().is_some_and(|stem| *stem != *fleet.to_string()),
        Err(error) => {
            matches!(error, BucketError::NoMarker(_)) || matches!(folder.try_exists(), Ok(false))
        }
    }
}
