//! What users and operators do, through the real client.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::job::Job;
use bucket_layout::request::Request;
use bucket_layout::template::{Catalogue, Kernel, Template};
use bucket_layout::tenant::Tenant;
use bucket_layout::{JobName, Resources, Task, Terms};
use client::{CellWatcher, Client, Draft, Error, Finding, Fleet, Follower, Source};
use futures::TryStreamExt;
use reporter::Row;
use tempfile::NamedTempFile;

use crate::cell::{Cell, cell_name, minutes, size};
use crate::fakes::vms::{Script, stdout_of};
use crate::node::Node;

/// A job, as its user thinks of it.
#[derive(Debug, Clone)]
pub(crate) struct Work {
    pub(crate) name: JobName,
    /// Each task's size, duration and exit code. Smaller sizes come first.
    pub(crate) tasks: Vec<(Resources, Duration, i32)>,
    pub(crate) timeout: Duration,
    pub(crate) terms: Terms,
    /// Its tasks take turns at so many images. With none, they use the template.
    pub(crate) images: u64,
}

impl Work {
    /// So many tasks of one CPU, which succeed.
    pub(crate) fn new(name: &str, count: usize, each: Duration) -> Self {
        Self {
            name: name.parse().unwrap(),
            tasks: vec![(size(1), each, 0); count],
            timeout: minutes(600),
            terms: Terms::default(),
            images: 0,
        }
    }

    pub(crate) async fn submit(&self, client: &Client) -> Result<Job, Error> {
        Ok(Fleet::from(client.clone()).submit(&self.draft(client).await?).await?.record.job)
    }

    /// Its images, if it has any, are stored through `client`.
    pub(crate) async fn draft(&self, client: &Client) -> Result<Draft, Error> {
        let tasks = (0u64..).zip(&self.tasks).map(|(index, &(resources, duration, exit_code))| {
            let command = Script { job: self.name.clone(), duration, exit_code }.command();
            let (id, image) =
                (index.to_string(), index.checked_rem(self.images).map(|it| it.to_string()));
            Ok((
                Task { index, id, image, command, timeout: self.timeout, ..Task::default() },
                resources,
            ))
        });
        let mut catalogue = Catalogue::default();
        for image in (0..self.images).map(|image| image.to_string()) {
            catalogue.images.insert(image.clone(), template(client, &image).await?.into());
        }
        let source = match self.images {
            0 => Source::Template("template".parse().unwrap()),
            _ => Source::Images(catalogue),
        };
        Draft::new(self.name.clone(), source, self.terms.clone(), tasks)
    }
}

/// The size of every part.
pub(crate) const PART_BYTES: u64 = 16;

/// Of a kernel that all share, and a layer with this content.
async fn template(client: &Client, content: &str) -> Result<Template, Error> {
    let store = async |content: &str| {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, format!("{content:width$}", width = PART_BYTES as usize))?;
        client.store_file(file.path()).await
    };
    let (kernel, layers) = (store("kernel").await?, vec![store(content).await?]);
    let kernel = Kernel { release: "fake".into(), image: kernel, modules: kernel };
    Ok(Template {
        origin: content.into(),
        arch: bucket_layout::Arch::HOST,
        kernel,
        layers,
        defaults: Default::default(),
        warm: None,
    })
}

impl Cell {
    pub(crate) async fn build_template(&self, client: &Client, content: &str) -> Result<(), Error> {
        let template = template(client, content).await?;
        client.publish_template(&"template".parse().unwrap(), template).await.map(drop)
    }

    /// Before the tenant has any job, so that the referee may hold it to the quota from the start.
    pub(crate) async fn set_tenant(&self, name: &str, settings: Tenant) {
        let name = name.parse().unwrap();
        self.client.edit_tenant(&name, |tenant| *tenant = settings).await.unwrap();
        self.world.lock().referee.sees_tenant(name, settings);
    }

    pub(crate) async fn remove(&self, client: &Client, name: &JobName) -> Result<bool, Error> {
        self.world.lock().referee.sees_removal(name);
        Fleet::from(client.clone()).remove(name).await
    }

    pub(crate) async fn cancel(&self, client: &Client, name: &JobName) -> Result<(), Error> {
        self.world.lock().referee.sees_cancel(name);
        Fleet::from(client.clone()).cancel(name).await.map(drop)
    }

    /// What `holdfast results` prints. Each row must be true, and each must be an accepted one.
    pub(crate) async fn results(&self, client: &Client, job: &Job) -> Result<Vec<Row>, Error> {
        let index = Follower::new(client, job).look().await?.results;
        let rows: Vec<Row> = client.rows(job, &index).try_concat().await?;
        let referee = &mut self.world.lock().referee;
        referee.demand(referee.is_restored() || rows.len() as u64 == index.tally.total(), || {
            format!("{} is miscounted", job.name)
        });
        for row in &rows {
            let task = (job.name.clone(), row.task_index);
            let is_accepted = referee.is_restored() || referee.accepted().get(&task) == Some(row);
            referee.demand(is_accepted && referee.is_true(&task, row), || {
                format!("promise 6: a reader got {row:?}")
            });
        }
        Ok(rows)
    }

    /// Waits until a reader finds exactly one result for each task, with its output.
    pub(crate) async fn finish(&self, job: &Job, limit: Duration) -> Vec<Row> {
        let mut follower = Follower::new(&self.client, job);
        let is_complete = async || follower.look().await.is_ok_and(|progress| progress.is_complete);
        self.until(&format!("{} to finish", job.name), limit, is_complete).await;
        let rows = self.results(&self.client, job).await.unwrap();
        let by_index: BTreeMap<_, _> = rows.iter().map(|row| (row.task_index, row)).collect();
        assert_eq!(
            [rows.len(), by_index.len()],
            [job.tasks.count() as usize; 2],
            "promise 6: one result a task"
        );
        // A restore between an output's upload and its row's loses the one and not the other.
        let has_outputs = !self.referee(|referee| referee.is_restored());
        for row in rows.iter().filter(|row| has_outputs && row.stdout_blob.is_some()) {
            assert_eq!(
                self.client.outputs(row).await.unwrap()[0],
                stdout_of(row.sandbox_id.unwrap())
            );
        }
        rows
    }

    /// What `holdfast health` prints.
    pub(crate) async fn health(&self, client: &Client) -> Result<Vec<Finding>, Error> {
        let view = CellWatcher::new(client, &cell_name()).look().await?;
        Ok(view.findings(client.bucket.capacity(&cell_name()).await.ok().flatten().as_ref()))
    }

    /// Whether `holdfast health` reports this kind of problem.
    pub(crate) async fn suffers(&self, kind: &str) -> bool {
        self.health(&self.client).await.unwrap().iter().any(|finding| finding.kind == kind)
    }

    pub(crate) async fn release_brake(&self, client: &Client) -> Result<(), Error> {
        let held = CellWatcher::new(client, &cell_name()).look().await?.held();
        client.post(&cell_name(), &Request::ReleaseBrake(held)).await
    }

    /// The worker's machine starts its daemon again afterwards, so it joins anew.
    pub(crate) async fn drain(&self, worker: &Node, deadline: Duration) -> Result<(), Error> {
        let Some(log) = self.referee(|referee| referee.log_of(&worker.name)) else { return Ok(()) };
        self.world.lock().referee.sees_drain(&worker.name);
        self.client.post(&cell_name(), &Request::Drain(log, deadline)).await
    }

    pub(crate) async fn set_cordon(&self, worker: &Node, is_on: bool) -> Result<(), Error> {
        self.client.set_cordons(&cell_name(), &[worker.name.parse().unwrap()], is_on).await
    }

    pub(crate) async fn recover(
        &self,
        client: &Client,
    ) -> Result<planner::Recovered, planner::RecoverError> {
        let Client { bucket, fleet, surroundings } = client.clone();
        planner::recover(
            &planner::Cell { bucket, fleet, name: cell_name(), surroundings },
            self.setup.lost_after,
        )
        .await
    }
}
