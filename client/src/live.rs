//! Finds what a task that is still running has printed.

use bucket_layout::job::Job;
use bucket_layout::live::{LiveOutput, LiveTask};
use bucket_layout::{BucketError, LogId, keys};

use crate::{CellView, Client};

impl CellView {
    /// The log of a live worker that runs a task, and the task's position.
    pub fn whereabouts(&self, job: &Job, task: &str) -> Option<(LogId, u32)> {
        self.live_workers().find_map(|status| {
            let running = status.running.iter().find(|it| it.job == job.id && it.id == task)?;
            Some((status.log, running.position))
        })
    }
}

impl Client {
    /// The latest output of a task at these [whereabouts](CellView::whereabouts), if it has any.
    pub async fn live_output(
        &self,
        job: &Job,
        (log, position): (LogId, u32),
    ) -> Result<Option<LiveTask>, BucketError> {
        let output = self.bucket.read::<LiveOutput>(&keys::live_output(&job.cell, log)).await?;
        let mut tasks = output.into_iter().flat_map(|output| output.tasks);
        Ok(tasks.find(|task| task.job == job.id && task.position == position))
    }
}
