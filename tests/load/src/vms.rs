//! Simulated VMs: each task sleeps for its time-out, and succeeds.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bucket_layout::live::Tail;
use bucket_layout::part::Part;
use bucket_layout::{Blob, Bucket, SandboxId, Surroundings, keys};
use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use worker_daemon::{Attachment, Ending, Exit, Launch, LiveFiles, Output, RunError, Sandboxes};

pub(crate) struct Vms {
    pub(crate) surroundings: Surroundings,
    pub(crate) cached: Mutex<Vec<Blob>>,
    /// On every worker.
    pub(crate) starts: Arc<Mutex<Vec<Instant>>>,
}

#[async_trait]
impl Sandboxes for Vms {
    async fn fetch(&self, part: Part, bucket: &Bucket) -> Result<(), String> {
        let key = keys::part_blob(part.id, part.copy);
        let fetched = bucket.download(&key, part.blob, &mut tokio::io::sink()).await;
        fetched.map_err(|error| error.to_string())?;
        self.cached.lock().expect("nothing panics").push(part.blob);
        Ok(())
    }

    fn cached(&self) -> io::Result<Vec<Blob>> {
        Ok(self.cached.lock().expect("nothing panics").clone())
    }

    fn evict(&self, blob: Blob) -> io::Result<()> {
        self.cached.lock().expect("nothing panics").retain(|&it| it != blob);
        Ok(())
    }

    fn announce(&self, _: SandboxId) {}

    async fn run(
        &self,
        _: SandboxId,
        launch: Launch,
        _: CancellationToken,
    ) -> Result<Exit, RunError> {
        self.starts.lock().expect("nothing panics").push(Instant::now());
        let (started_at, duration) = (self.surroundings.now(), launch.task.timeout);
        tokio::time::sleep(duration).await;
        let whole = Attachment { path: PathBuf::new(), blob: Blob::of(b"") };
        let nothing = Output { start: Bytes::new(), whole, truncated: false };
        Ok(Exit {
            ending: Ending::Exited(0),
            stdout: nothing.clone(),
            stderr: nothing,
            files: None,
            files_trouble: None,
            refusals: Vec::new(),
            accel: "simulated".to_owned(),
            started_at,
            duration,
            cpu_used: duration,
            peak_memory_bytes: None,
        })
    }

    fn tails(&self, _: SandboxId, _: [u64; 2], _: u64) -> [Tail; 2] {
        Default::default()
    }

    fn run_time(&self, _: SandboxId) -> Option<worker_daemon::RunTime> {
        None
    }

    async fn adopt(
        &self,
        _: SandboxId,
        _: LiveFiles,
        _: CancellationToken,
    ) -> Result<Exit, RunError> {
        Err(RunError::Lost("a simulated VM ends with its worker".to_owned()))
    }

    fn list(&self) -> io::Result<Vec<SandboxId>> {
        Ok(Vec::new())
    }

    async fn release(&self, _: SandboxId) -> io::Result<()> {
        Ok(())
    }
}
