//! The agent's loop: hear the host, advance the task, report.

use std::convert::Infallible;
use std::io::{self, PipeReader, Read};

use crate::identity;
use crate::inputs::Inputs;
use crate::port::Port;
use crate::protocol::{Ending, Event, Request, Stream, VERSION};
use crate::task::Task;
use crate::usage::Baseline;
use crate::wakeups::Wakeups;

/// Ahead of the task, so that a busy one cannot delay its own time-out.
const NICENESS: i32 = -10;

struct Agent {
    wakeups: Wakeups,
    port: Port,
    inputs: Inputs,
    task: Option<Task>,
    /// Whether the current host has been sent the task's summary.
    summary_sent: bool,
    baseline: Baseline,
    /// Output of a forgotten command's background processes, which must neither block nor break.
    abandoned_pipes: Vec<PipeReader>,
}

pub(crate) fn serve() -> io::Result<Infallible> {
    rustix::process::setpriority_process(None, NICENESS)?;
    let wakeups = Wakeups::new()?;
    let mut agent = Agent {
        port: Port::open(&wakeups)?,
        wakeups,
        inputs: Inputs::default(),
        task: None,
        summary_sent: false,
        baseline: Baseline::now(),
        abandoned_pipes: Vec::new(),
    };
    loop {
        while agent.step()? {}
        agent.wakeups.wait(agent.task.as_ref().and_then(Task::patience))?;
    }
}

impl Agent {
    /// Does a bounded amount of each kind of work, and says whether anything moved.
    fn step(&mut self) -> io::Result<bool> {
        let requests = self.port.receive();
        let mut moved = requests.is_some();
        for request in requests.into_iter().flatten() {
            self.obey(request)?;
        }
        moved |= self.task.as_mut().is_some_and(Task::advance);
        self.report()?;
        Ok(moved | self.port.flush() | self.drain_abandoned_pipes())
    }

    fn obey(&mut self, request: Request) -> io::Result<()> {
        match (request, &mut self.task) {
            (Request::Attach { nonce, received, .. }, task) => {
                if let Some(task) = task {
                    Stream::BOTH.into_iter().for_each(|s| task.output[s].rewind(received[s]));
                }
                self.summary_sent = false;
                self.port.discard_unsent();
                let started = task.is_some();
                self.port.send(&Event::Attached { version: VERSION, nonce, started })?;
            }
            (Request::Identify(identity), None) => identity::assume(&identity)?,
            (Request::File { path, offset, data }, None) => {
                self.inputs.add_file(&path, offset, &data);
            }
            (Request::Stdin { data }, None) => self.inputs.add_stdin(data),
            (Request::Start(start), None) => {
                let inputs = std::mem::take(&mut self.inputs);
                let task = Task::start(&start, inputs, self.baseline, &self.wakeups)?;
                self.task = Some(task);
            }
            (Request::Acknowledge { received }, Some(task)) => {
                Stream::BOTH.into_iter().for_each(|s| task.output[s].acknowledge(received[s]));
            }
            (Request::Stop, Some(task)) => task.end(Ending::Stopped),
            (Request::Forget, Some(task)) if task.summary().is_some() => {
                self.abandoned_pipes
                    .extend(self.task.take().into_iter().flat_map(Task::into_pipes));
                self.baseline = Baseline::now();
                self.summary_sent = false;
            }
            // A repeated or late request changes nothing: above all, nothing starts twice.
            _ => {}
        }
        Ok(())
    }

    fn report(&mut self) -> io::Result<()> {
        let Some(task) = self.task.as_mut().filter(|_| self.port.is_flushed()) else {
            return Ok(());
        };
        if let Some(summary) = task.summary().filter(|_| !self.summary_sent) {
            self.port.send(&Event::Ended(summary.clone()))?;
            self.summary_sent = true;
        }
        for stream in Stream::BOTH {
            if let Some((offset, data)) = task.output[stream].next_chunk() {
                self.port.send(&Event::Output { stream, offset, data })?;
            }
        }
        Ok(())
    }

    fn drain_abandoned_pipes(&mut self) -> bool {
        let mut moved = false;
        self.abandoned_pipes.retain_mut(|pipe| {
            let read = pipe.read(&mut [0; 4096]);
            moved |= matches!(read, Ok(1..));
            !matches!(read, Ok(0))
        });
        moved
    }
}
