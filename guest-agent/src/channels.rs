//! All the channels of a long-lived sandbox, and the lines that lead to them.

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::channel::Channel;
use crate::protocol::channel::{Call, Home, LINGER, MAX_CHANNELS, News, Order};
use crate::protocol::{CHUNK_BYTES, Event, PerStream};
use crate::usage::{self, Children};
use crate::wakeups::Wakeups;

pub(crate) struct Channels {
    pub(crate) home: Home,
    /// The disk with a service's own files.
    code: PathBuf,
    by_id: BTreeMap<u64, (Line, Channel)>,
    /// Answers that have yet to be sent.
    answers: Vec<Event>,
    /// Those of closed channels.
    pub(crate) abandoned_pipes: Vec<PipeReader>,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Up(u64),
    Down { since: Instant },
}

impl Line {
    fn down_since(self) -> Option<Instant> {
        if let Self::Down { since } = self { Some(since) } else { None }
    }
}

impl Channels {
    pub(crate) fn new(home: Home, code: PathBuf) -> Self {
        let (by_id, answers, abandoned_pipes) = Default::default();
        Self { home, code, by_id, answers, abandoned_pipes, buffer: vec![0; CHUNK_BYTES] }
    }

    /// The host that had the lines has gone.
    pub(crate) fn detach_all(&mut self) {
        self.answers.clear();
        // Nobody takes up a connection to a service again, and its server may be waiting on it.
        if self.by_id.values().any(|(_, channel)| channel.is_server) {
            self.by_id.retain(|_, (_, channel)| channel.is_server);
        }
        for (line, _) in self.by_id.values_mut().filter(|(line, _)| line.down_since().is_none()) {
            *line = Line::Down { since: Instant::now() };
        }
    }

    pub(crate) fn obey(&mut self, number: u64, order: Order, wakeups: &Wakeups) {
        if let Order::Open { channel, call, received } = order {
            let answer = self.open(number, (channel, call), received, wakeups);
            return self.answers.push(Event::Line(number, answer));
        }
        let found = self.by_id.iter_mut().find(|(_, (line, _))| *line == Line::Up(number));
        let Some((&id, (line, channel))) = found else { return };
        match order {
            Order::Input(data) if channel.take_input(&data) => {}
            Order::Input(_) => {
                let refusal = News::Refused("its input ran ahead of the window".to_owned());
                self.answers.push(Event::Line(number, refusal));
                self.close(id);
            }
            Order::EndInput => channel.end_input(),
            Order::Acknowledge(received) => channel.acknowledge(received),
            Order::Resize(size) => channel.resize(size),
            Order::Signal(signal) => channel.signal(signal),
            Order::Detach => *line = Line::Down { since: Instant::now() },
            Order::Close | Order::Open { .. } => self.close(id),
        }
    }

    /// Does what can be done without blocking, and says whether anything moved.
    pub(crate) fn advance(&mut self, wakeups: &Wakeups) -> bool {
        let (mut moved, has_ended) = (false, wakeups.take_child_signal());
        while has_ended && let Children::Ended(child) = usage::reap() {
            let mut channels = self.by_id.values_mut();
            if let Some((_, channel)) = channels.find(|(_, it)| it.pid == Some(child.pid)) {
                channel.end(ExitStatus::from_raw(child.status).into(), &mut self.buffer);
                moved = true;
            }
        }
        while let Some((_, id)) = self.longest_down().filter(|it| it.0.elapsed() >= LINGER) {
            self.close(id);
        }
        self.by_id
            .values_mut()
            .fold(moved, |moved, (_, it)| it.advance(&mut self.buffer, wakeups) | moved)
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.answers);
        for (line, channel) in self.by_id.values_mut() {
            if let Line::Up(number) = *line {
                events.extend(channel.news().into_iter().map(|news| Event::Line(number, news)));
            }
        }
        events
    }

    /// How long the agent may sleep if nothing happens.
    pub(crate) fn patience(&self) -> Option<Duration> {
        let linger = self.longest_down().map(|(since, _)| LINGER.saturating_sub(since.elapsed()));
        self.by_id.values().filter_map(|(_, channel)| channel.patience()).chain(linger).min()
    }

    fn open(
        &mut self,
        number: u64,
        (id, call): (u64, Option<Call>),
        received: PerStream<u64>,
        wakeups: &Wakeups,
    ) -> News {
        let channel = match (self.by_id.remove(&id), call) {
            (Some((_, channel)), _) => channel,
            (None, Some(call)) if self.make_room() => {
                Channel::start(&call, &self.home, &self.code, wakeups)
            }
            (None, Some(_)) => {
                return News::Refused(format!(
                    "it has {MAX_CHANNELS} calls open, which is the limit"
                ));
            }
            (None, None) => return News::Refused("the call was given up meanwhile".to_owned()),
        };
        let (_, channel) = self.by_id.entry(id).or_insert((Line::Up(number), channel));
        News::Opened { received: channel.rewind(received) }
    }

    fn make_room(&mut self) -> bool {
        if let Some((_, id)) = self.longest_down().filter(|_| self.by_id.len() >= MAX_CHANNELS) {
            self.close(id);
        }
        self.by_id.len() < MAX_CHANNELS
    }

    fn longest_down(&self) -> Option<(Instant, u64)> {
        let calls = self.by_id.iter().filter(|(_, (_, channel))| !channel.is_server);
        calls.filter_map(|(&id, (line, _))| Some((line.down_since()?, id))).min()
    }

    fn close(&mut self, id: u64) {
        let closed = self.by_id.remove(&id).into_iter();
        self.abandoned_pipes.extend(closed.flat_map(|(_, channel)| channel.close()));
    }
}
