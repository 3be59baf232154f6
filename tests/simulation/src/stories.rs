//! One promise each, in a fixed scenario. The referee watches these too.

mod collection;
mod drains;
mod last_good_plan;
mod lost_workers;
mod outage;
mod planners;
mod regions;
mod reports;
mod sharing;
mod stampede;
mod upgrades;

use std::time::Duration;

use bucket_layout::job::{Job, Outcome};
use client::CellWatcher;
use reporter::Row;

use crate::cell::{Cell, cell_name, minutes};
use crate::people::Work;
use crate::referee::Referee;

impl Cell {
    /// Submits a job once every worker has joined, and waits until each runs a task of it.
    async fn busy_with(&self, tasks: usize, each: Duration) -> Job {
        self.busy_with_work(&Work::new("job", tasks, each)).await
    }

    async fn busy_with_work(&self, work: &Work) -> Job {
        let mut watcher = CellWatcher::new(&self.client, &cell_name());
        let have_joined =
            async || watcher.look().await.unwrap().plan.logs.len() == self.workers.len();
        self.until("the workers to join", minutes(2), have_joined).await;
        let job = work.submit(&self.client).await.unwrap();
        let busy = work.tasks.len().min(self.workers.len());
        self.until("the tasks to start", minutes(1), async || self.starts() >= busy).await;
        job
    }

    fn starts(&self) -> usize {
        self.referee(Referee::starts)
    }

    fn accepted(&self) -> usize {
        self.referee(|referee| referee.accepted().len())
    }

    fn lost(&self) -> usize {
        self.referee(Referee::lost)
    }

    async fn until_it_suffers(&self, kind: &str) {
        self.until(kind, minutes(3), async || self.suffers(kind).await).await;
    }

    async fn until_healthy(&self) {
        self.until("health", minutes(3), async || {
            self.health(&self.client).await.unwrap().is_empty()
        })
        .await;
    }

    /// The job ends with every task having succeeded, and none having started twice.
    async fn finishes_cleanly(&self, job: &Job, limit: Duration) {
        let rows = self.finish(job, limit).await;
        assert_eq!([count(&rows, Outcome::Succeeded), self.starts()], [rows.len(); 2]);
        assert!(rows.iter().all(|row| row.attempt == 1), "promise 3: an attempt was spent");
    }
}

fn count(rows: &[Row], outcome: Outcome) -> usize {
    rows.iter().filter(|row| row.outcome == outcome).count()
}
