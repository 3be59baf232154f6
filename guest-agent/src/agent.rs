//! The agent's loop: hear the host, advance the task, report.

use std::convert::Infallible;
use std::io::{self, PipeReader, Read};
use std::time::Duration;

use crate::channels::Channels;
use crate::collect::Order;
use crate::disks::Disks;
use crate::failure::Doing;
use crate::inputs::Inputs;
use crate::live_files::LiveFiles;
use crate::port::Port;
use crate::prestart::Prestarted;
use crate::protocol::channel::Home;
use crate::protocol::{CHUNK_BYTES, Disk, Event, Request, Start, Stream, VERSION};
use crate::root::{Fittings, Root};
use crate::task::Task;
use crate::usage::Baseline;
use crate::wakeups::Wakeups;
use crate::{identity, network, precedence};

/// The agent runs at once on every write of the command's, and a message for each line would cost
/// several times what writing it did. So after a little output, it lets more gather for this long.
const GATHER_OUTPUT: Duration = Duration::from_millis(2);

/// While the agent is busy, it looks for news this often. Or one channel would hold up the others.
const STEPS_BETWEEN_LOOKS: u64 = 4;

struct Agent {
    wakeups: Wakeups,
    port: Port,
    disks: Disks,
    /// Until the root is mounted.
    fittings: Option<Fittings>,
    root: Option<Root>,
    inputs: Inputs,
    live_files: LiveFiles,
    task: Option<Task>,
    /// Until its `Start` makes it the task.
    prestarted: Option<Prestarted>,
    /// In place of a task, in a long-lived sandbox.
    channels: Option<Channels>,
    /// Whether the current host has been sent the task's summary.
    summary_sent: bool,
    /// Whether it has been told of the task's files.
    collected_sent: bool,
    baseline: Baseline,
    /// Output of a forgotten command's background processes, which must neither block nor break.
    abandoned_pipes: Vec<PipeReader>,
}

pub(crate) fn serve((disks, fittings): (Disks, Fittings)) -> io::Result<Infallible> {
    precedence::take().doing("become a real-time process")?;
    let wakeups = Wakeups::new()?;
    let mut agent = Agent {
        port: Port::open(&wakeups)?,
        wakeups,
        disks,
        fittings: Some(fittings),
        root: None,
        inputs: Inputs::default(),
        live_files: LiveFiles::default(),
        task: None,
        prestarted: None,
        channels: None,
        summary_sent: false,
        collected_sent: false,
        baseline: Baseline::now(),
        abandoned_pipes: Vec::new(),
    };
    loop {
        let (before, mut steps) = (agent.output_bytes(), 0u64);
        while agent.step()? {
            steps += 1;
            if steps % STEPS_BETWEEN_LOOKS == 0 {
                agent.wakeups.wait(Some(Duration::ZERO))?;
            }
        }
        if (1..CHUNK_BYTES as u64).contains(&agent.output_bytes().saturating_sub(before)) {
            std::thread::sleep(GATHER_OUTPUT);
        }
        let patience = agent.task.as_ref().and_then(Task::patience);
        let patience = patience.or_else(|| agent.prestarted.as_ref()?.patience());
        agent.wakeups.wait(patience.or_else(|| agent.channels.as_ref()?.patience()))?;
    }
}

impl Agent {
    /// Does a bounded amount of each kind of work, and says whether anything moved.
    fn step(&mut self) -> io::Result<bool> {
        let requests = self.port.receive(&self.wakeups);
        let mut moved = requests.is_some();
        for request in requests.into_iter().flatten() {
            self.obey(request)?;
        }
        moved |= self.task.as_mut().is_some_and(Task::advance);
        moved |= self.advance_prestarted()?;
        moved |= self.channels.as_mut().is_some_and(|it| it.advance(&self.wakeups));
        self.report()?;
        Ok(moved | self.port.flush() | self.drain_abandoned_pipes())
    }

    fn obey(&mut self, request: Request) -> io::Result<()> {
        match (request, &mut self.task) {
            (Request::Attach { nonce, received, .. }, task) => {
                if let Some(task) = task {
                    for stream in Stream::BOTH {
                        task.output[stream].backlog.rewind(received[stream]);
                    }
                }
                (self.summary_sent, self.collected_sent) = (false, false);
                self.channels.iter_mut().for_each(Channels::detach_all);
                self.port.discard_unsent();
                let started = task.is_some();
                self.port.send(&Event::Attached { version: VERSION, nonce, started })?;
            }
            (Request::Mount { layer_bytes }, None) => {
                if let Some(fittings) = self.fittings.take() {
                    self.root = Some(Root::mount(&self.disks, &layer_bytes, fittings)?);
                }
            }
            (Request::Prepare(setting), None) => {
                if setting.network {
                    network::connect()?;
                }
                self.inputs = Inputs::prepare(&setting, &self.disks);
            }
            (Request::Identify(identity), None) => identity::assume(&identity)?,
            (Request::File { path, offset, data }, None) => {
                self.inputs.add_file(&path, offset, &data);
            }
            (Request::Stdin { data }, None) => self.inputs.add_stdin(data),
            (Request::Live(piece), task) => match (self.live_files.take(&piece), task) {
                (Ok(()), _) => {}
                (Err(error), None) => self.inputs.fail(&error),
                (Err(_), Some(_)) => self.port.send(&Event::LiveRefused)?,
            },
            (Request::Start(start), None) => self.task = Some(self.start(&start)?),
            (Request::Prestart(start), None) => {
                self.prestarted = Some(Prestarted::new(self.start(&start)?));
            }
            (Request::Acknowledge { received }, Some(task)) => {
                for stream in Stream::BOTH {
                    task.output[stream].backlog.acknowledge(received[stream]);
                }
            }
            (Request::Stop, Some(task)) => task.stop(),
            (Request::Forget, Some(task)) if task.summary().is_some() => {
                self.abandoned_pipes
                    .extend(self.task.take().into_iter().flat_map(Task::into_pipes));
                // Or every clone would write the same pages out again.
                rustix::fs::sync();
                self.baseline = Baseline::now();
                (self.summary_sent, self.collected_sent) = (false, false);
            }
            (Request::Settle(home), None) => self.settle(home)?,
            (Request::Line(number, order), None) => {
                if let Some(channels) = &mut self.channels {
                    channels.obey(number, order, &self.wakeups);
                }
            }
            // A repeated or late request changes nothing: above all, nothing starts twice.
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, start: &Start) -> io::Result<Task> {
        let root = self.root.as_ref().ok_or_else(|| io::Error::other("nothing is mounted"))?;
        let inputs = std::mem::take(&mut self.inputs);
        let order = Order::new(start, inputs.workdir(), root, &self.disks);
        let Some(Prestarted { mut task, .. }) = self.prestarted.take() else {
            return Task::start(start, inputs, order, self.baseline, &self.wakeups);
        };
        task.resume(start, inputs, order);
        Ok(task)
    }

    /// What it prints stays in its backlog, for each clone to send.
    fn advance_prestarted(&mut self) -> io::Result<bool> {
        let Some(early) = &mut self.prestarted else { return Ok(false) };
        let moved = early.task.advance();
        if let Some(summary) = early.task.summary().filter(|_| !early.is_waiting()).cloned() {
            for stream in Stream::BOTH {
                while let Some((offset, data)) = early.task.output[stream].backlog.next_chunk() {
                    self.port.send(&Event::Output { stream, offset, data })?;
                }
            }
            self.port.send(&Event::Ended(summary))?;
            self.prestarted = None;
        } else if early.look() {
            // Or every clone would write the same pages out again.
            rustix::fs::sync();
            self.port.send(&Event::Waiting)?;
        }
        Ok(moved)
    }

    fn settle(&mut self, home: Home) -> io::Result<()> {
        let assumed = identity::assume(&home.identity);
        // By now its user may have removed any file, and that must not end the machine.
        if let Some(channels) = &mut self.channels {
            channels.home = home;
            return Ok(());
        }
        if home.setting.network {
            network::connect()?;
        }
        // If the user is unknown or the working folder cannot be made, each call will say so.
        Inputs::prepare(&home.setting, &self.disks);
        self.channels = Some(Channels::new(home, self.disks.path(Disk::Inputs).into()));
        assumed
    }

    fn report(&mut self) -> io::Result<()> {
        if let Some(channels) = self.channels.as_mut().filter(|_| self.port.is_flushed()) {
            self.abandoned_pipes.append(&mut channels.abandoned_pipes);
            return channels.events().iter().try_for_each(|event| self.port.send(event));
        }
        let Some(task) = self.task.as_mut().filter(|_| self.port.is_flushed()) else {
            return Ok(());
        };
        if let Some(summary) = task.summary().filter(|_| !self.summary_sent) {
            self.port.send(&Event::Ended(summary.clone()))?;
            self.summary_sent = true;
        }
        if let Some(collected) = task.collected().filter(|_| !self.collected_sent) {
            self.port.send(&Event::Collected(collected.clone()))?;
            self.collected_sent = true;
        }
        for stream in Stream::BOTH {
            if let Some((offset, data)) = task.output[stream].backlog.next_chunk() {
                self.port.send(&Event::Output { stream, offset, data })?;
            }
        }
        Ok(())
    }

    fn output_bytes(&self) -> u64 {
        let outputs = self.task.iter().flat_map(|task| Stream::BOTH.map(|s| &task.output[s]));
        outputs.map(|output| output.backlog.length()).sum()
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
