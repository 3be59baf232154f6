//! Keeps the end of what each service has printed in the bucket, for `holdfast service logs`.
//!
//! Nothing depends on it. What is not written yet is only in memory, and a full tail drops its oldest.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bucket_layout::service::{Line, Output, Source};
use bucket_layout::store::When;
use bucket_layout::{BucketError, Record, SandboxId, ServiceId, keys};
use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::daemon::Daemon;

/// Of one service on one worker, with what goes around each line.
const MAX_TAIL_BYTES: usize = 256 << 10;
const LINE_OVERHEAD_BYTES: usize = 96;

/// A longer one is cut into several.
const MAX_LINE_BYTES: usize = 8 << 10;

/// Whose lines wait at once, as in an outage. The one that has waited longest makes way.
const MAX_SERVICES: usize = 512;

#[derive(Default)]
pub(crate) struct Printed {
    /// In turn.
    unsent: Mutex<VecDeque<(ServiceId, Tail)>>,
    news: Notify,
}

#[derive(Default, Clone)]
struct Tail {
    lines: VecDeque<Line>,
    bytes: usize,
}

impl Tail {
    fn push(&mut self, line: Line) {
        self.bytes += line.text.len() + LINE_OVERHEAD_BYTES;
        self.lines.push_back(line);
        while self.bytes > MAX_TAIL_BYTES && self.pop() {}
    }

    fn pop(&mut self) -> bool {
        let oldest = self.lines.pop_front();
        oldest.inspect(|it| self.bytes -= it.text.len() + LINE_OVERHEAD_BYTES).is_some()
    }

    /// Drops a line, if it is there, and all before it.
    fn drop_through(&mut self, last: Option<&Line>) {
        let count = self.lines.iter().rposition(|it| Some(it) == last).map_or(0, |at| at + 1);
        (0..count).for_each(|_| _ = self.pop());
    }
}

impl Printed {
    /// The worker's own word about an instance.
    pub(crate) fn note(&self, daemon: &Daemon, service: ServiceId, vm: SandboxId, text: &str) {
        for text in text.lines() {
            self.add(daemon, service, vm, Source::Holdfast, text.as_bytes());
        }
    }

    fn add(
        &self,
        daemon: &Daemon,
        service: ServiceId,
        instance: SandboxId,
        source: Source,
        text: &[u8],
    ) {
        let (at, text) = (daemon.worker.surroundings.now(), Bytes::copy_from_slice(text));
        let mut unsent = self.unsent();
        let place = unsent.iter().position(|(id, _)| *id == service).unwrap_or_else(|| {
            let excess = (unsent.len() + 1).saturating_sub(MAX_SERVICES);
            unsent.drain(..excess);
            unsent.push_back((service, Tail::default()));
            self.news.notify_one();
            unsent.len() - 1
        });
        unsent[place].1.push(Line { at, instance, source, text });
    }

    /// Each service is written at most as often as results are, and all together twice a poll.
    pub(crate) async fn keep_uploading(&self, daemon: &Daemon) -> Infallible {
        let (pace, mut failures) = (daemon.worker.bucket.pace(), 0);
        loop {
            if self.unsent().is_empty() {
                self.news.notified().await;
            }
            sleep(pace.coalesce).await;
            let count = self.unsent().len();
            for _ in 0..count {
                failures = if self.upload_next(daemon).await.is_ok() { 0 } else { failures + 1 };
                match failures {
                    0 => sleep(pace.poll / 2).await,
                    _ => daemon.back_off(failures).await,
                }
            }
        }
    }

    pub(crate) async fn flush(&self, daemon: &Daemon) {
        let count = self.unsent().len();
        for _ in 0..count {
            let _ = self.upload_next(daemon).await;
        }
    }

    async fn upload_next(&self, daemon: &Daemon) -> Result<(), BucketError> {
        let Some((service, mut new)) = self.unsent().front().cloned() else { return Ok(()) };
        let (bucket, identity, last) =
            (&daemon.worker.bucket, &daemon.identity, new.lines.back().cloned());
        let key = keys::services::output(&identity.cell, service, &identity.name);
        let earlier = match bucket.read::<Output>(&key).await {
            Err(error) if error.is_flaw() => Vec::new(),
            read => read?.map(|it| it.lines).unwrap_or_default(),
        };
        // A write that seemed to fail may have landed.
        new.drop_through(earlier.last());
        let mut all = Tail::default();
        earlier.into_iter().chain(new.lines).for_each(|line| all.push(line));
        bucket.put(&key, Output { lines: all.lines.into() }.encode(), When::Always).await?;

        let mut unsent = self.unsent();
        let place = unsent.iter().position(|(id, _)| *id == service);
        if let Some((_, mut rest)) = place.and_then(|at| unsent.remove(at)) {
            rest.drop_through(last.as_ref());
            unsent.extend((!rest.lines.is_empty()).then_some((service, rest)));
        }
        Ok(())
    }

    fn unsent(&self) -> MutexGuard<'_, VecDeque<(ServiceId, Tail)>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Cuts one instance's streams into lines. What is left when it is dropped is a line too.
pub(crate) struct Printer<'a> {
    daemon: &'a Daemon,
    service: ServiceId,
    vm: SandboxId,
    unfinished: Mutex<[Vec<u8>; 2]>,
}

impl<'a> Printer<'a> {
    pub(crate) fn new(daemon: &'a Daemon, service: ServiceId, vm: SandboxId) -> Self {
        Self { daemon, service, vm, unfinished: Mutex::default() }
    }

    pub(crate) fn print(&self, source: Source, data: &[u8]) {
        let mut unfinished = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        let line = &mut unfinished[usize::from(source == Source::Stderr)];
        for &byte in data {
            line.extend((byte != b'\n').then_some(byte));
            if byte == b'\n' || line.len() == MAX_LINE_BYTES {
                let text = line.strip_suffix(b"\r").unwrap_or(line);
                self.daemon.printed.add(self.daemon, self.service, self.vm, source, text);
                line.clear();
            }
        }
    }
}

impl Drop for Printer<'_> {
    fn drop(&mut self) {
        let unfinished = self.unfinished.get_mut().unwrap_or_else(PoisonError::into_inner);
        let streams = [Source::Stdout, Source::Stderr].into_iter().zip(std::mem::take(unfinished));
        for (source, text) in streams.filter(|(_, text)| !text.is_empty()) {
            self.daemon.printed.add(self.daemon, self.service, self.vm, source, &text);
        }
    }
}
