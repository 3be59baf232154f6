//! One call in a long-lived sandbox: a process or a connection, with its input and output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::Shutdown;

use crate::dial::Dial;
use crate::inputs::Ready;
use crate::mask::{Cover, Secrets};
use crate::output::Output;
use crate::protocol::channel::{Action, Call, Home, News, Size};
use crate::protocol::{CHUNK_BYTES, Ending, PerStream, Stream, WINDOW_BYTES};
use crate::spawn::{self, Program, Streams};
use crate::wakeups::Wakeups;
use crate::{code, precedence, terminal, transfer};

/// A terminal does not say how much it holds, and holds less than so many reads take.
const LAST_READS_OF_A_TERMINAL: usize = 32;

/// What a terminal takes for the end of its input.
const END_OF_TRANSMISSION: u8 = 4;

/// What the agent reads and writes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wiring {
    #[default]
    Pipes,
    Terminal,
    Socket,
}

#[derive(Default)]
pub(crate) struct Channel {
    wiring: Wiring,
    /// See [`Action::Serve`].
    pub(crate) is_server: bool,
    /// Until it has connected.
    dial: Option<Dial>,
    /// Until it has been reaped.
    pub(crate) pid: Option<i32>,
    deadline: Option<Instant>,
    has_timed_out: bool,
    input: Input,
    output: PerStream<Option<Output>>,
    ending: Option<Ending>,
    /// Whether the current line has been told.
    is_ending_sent: bool,
}

#[derive(Default)]
struct Input {
    file: Option<File>,
    unwritten: VecDeque<u8>,
    received: u64,
    is_ended: bool,
    /// What the current line has been told was passed on.
    reported: u64,
}

impl Channel {
    /// A call that cannot start is a channel too, which has ended with the reason.
    pub(crate) fn start(call: &Call, home: &Home, code: &Path, wakeups: &Wakeups) -> Self {
        let secrets = Secrets::new(home.secrets.values().map(|secret| &secret.0[..]));
        let deadline = call.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let is_server = matches!(call.action, Action::Serve { .. });
        match Self::try_start(call, (home, code), &secrets, wakeups) {
            Ok(channel) => Self { deadline, is_server, ..channel },
            Err(error) => {
                Self { ending: Some(Ending::NotRunnable(secrets.quote(error))), ..Self::default() }
            }
        }
    }

    fn try_start(
        call: &Call,
        (home, code): (&Home, &Path),
        secrets: &Secrets,
        wakeups: &Wakeups,
    ) -> io::Result<Self> {
        let mut this = Self::default();
        let output = |file: OwnedFd, mask| {
            wakeups.watch(&file).map(|()| Some(Output::new(file.into(), mask, u64::MAX)))
        };
        if let Action::Connect(port) = call.action {
            return Ok(Self { wiring: Wiring::Socket, dial: Some(Dial::to(port)), ..this });
        }
        let text = || secrets.mask(Cover::ThreeStars);
        let streams: Streams = if let Action::Exec { terminal: Some(size), .. } = call.action {
            let (ours, theirs) = terminal::open(size)?;
            (this.wiring, this.input.file) = (Wiring::Terminal, Some(ours.try_clone()?.into()));
            this.output.stdout = output(ours, text())?;
            [theirs.try_clone()?, theirs.try_clone()?, theirs]
        } else {
            let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
            wakeups.watch(&stdin.1)?;
            this.input.file = Some(OwnedFd::from(stdin.1).into());
            let is_file = !matches!(call.action, Action::Exec { .. } | Action::Serve { .. });
            let mask = if is_file { secrets.mask(Cover::StarPerByte) } else { text() };
            this.output.stdout = output(stdout.0.into(), mask)?;
            this.output.stderr = output(stderr.0.into(), text())?;
            [stdin.0.into(), stdout.1.into(), stderr.1.into()]
        };
        this.pid = Some(launch(call, home, code, streams)?);
        Ok(this)
    }

    /// Begins again for a new line, and returns how much input it has.
    pub(crate) fn rewind(&mut self, received: PerStream<u64>) -> u64 {
        self.outputs().for_each(|(stream, output)| output.backlog.rewind(received[stream]));
        (self.is_ending_sent, self.input.reported) = (false, 0);
        self.input.received
    }

    pub(crate) fn acknowledge(&mut self, received: PerStream<u64>) {
        self.outputs().for_each(|(stream, output)| output.backlog.acknowledge(received[stream]));
    }

    /// Returns false if that is more than the window allows.
    pub(crate) fn take_input(&mut self, data: &[u8]) -> bool {
        let Input { unwritten, received, is_ended, .. } = &mut self.input;
        let fits = (unwritten.len() + data.len()) as u64 <= WINDOW_BYTES;
        if fits && !*is_ended {
            unwritten.extend(data);
            *received += data.len() as u64;
        }
        fits
    }

    pub(crate) fn end_input(&mut self) {
        self.input.is_ended = true;
    }

    pub(crate) fn resize(&self, size: Size) {
        self.output.stdout.iter().for_each(|it| drop(terminal::resize(it.pipe(), size)));
    }

    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: `kill` touches no memory. A child that is not reaped yet keeps its id. It may
        // not have begun its group, so the second call is for it alone.
        self.pid.inspect(|&pid| unsafe {
            _ = libc::kill(-pid, signal) == 0 || libc::kill(pid, signal) == 0;
        });
    }

    /// Its process has been reaped, or its connection closed.
    pub(crate) fn end(&mut self, ending: Ending, buffer: &mut [u8]) {
        let reads = if self.wiring == Wiring::Terminal { LAST_READS_OF_A_TERMINAL } else { 0 };
        for (_, output) in self.outputs() {
            (0..reads).find(|_| output.read(buffer) == 0);
            output.finish(buffer);
        }
        self.ending = Some(if self.has_timed_out { Ending::TimedOut } else { ending });
        (self.pid, self.deadline, self.input.file) = (None, None, None);
    }

    pub(crate) fn patience(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Does what can be done without blocking, and says whether anything moved.
    pub(crate) fn advance(&mut self, buffer: &mut [u8], wakeups: &Wakeups) -> bool {
        if let Err(error) = self.connect(wakeups) {
            (self.dial, self.deadline) = (None, None);
            self.ending = Some(Ending::NotRunnable(error.to_string()));
        }
        if self.dial.is_some() {
            return false;
        }
        let mut moved = self.feed();
        if self.ending.is_some() {
            return moved;
        }
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            self.has_timed_out = true;
            self.signal(libc::SIGKILL);
        }
        let wiring = self.wiring;
        if self.is_server {
            self.outputs().for_each(|(_, output)| output.backlog.keep_only(WINDOW_BYTES / 2));
        }
        for (_, output) in self.outputs().filter(|(_, it)| it.backlog.has_room(WINDOW_BYTES)) {
            let read = output.read_if_woken(buffer, wakeups);
            let length = read.unwrap_or(0);
            moved |= length > 0;
            // A server that writes its headers and its body apart waits for this, or for 40 ms.
            if wiring == Wiring::Socket && read == Some(0) {
                let _ = rustix::net::sockopt::set_tcp_quickack(output.pipe(), true);
            }
            // What a person types must show at once, even if a secret begins so.
            if length == 0 && wiring == Wiring::Terminal {
                output.release();
            }
        }
        let is_closed = self.output.stdout.as_ref().is_some_and(|it| it.is_closed);
        if wiring == Wiring::Socket && (is_closed || self.has_timed_out) {
            self.end(Ending::Exited(0), buffer);
            moved = true;
        }
        moved
    }

    /// What its line has yet to hear, with at most a chunk of each stream.
    pub(crate) fn news(&mut self) -> Vec<News> {
        let chunks = self.outputs().filter_map(|(stream, output)| {
            output.backlog.next_chunk().map(|(_, data)| News::Output(stream, data))
        });
        let mut news = Vec::from_iter(chunks);
        let took = self.input.received - self.input.unwritten.len() as u64;
        if took >= self.input.reported + CHUNK_BYTES as u64 {
            self.input.reported = took;
            news.push(News::Took(took));
        }
        if !self.is_ending_sent && self.outputs().all(|(_, output)| output.backlog.is_sent()) {
            news.extend(self.ending.clone().map(News::Ended));
            self.is_ending_sent = self.ending.is_some();
        }
        news
    }

    /// Kills it if it still runs. Returns the pipes to which background processes may yet write.
    pub(crate) fn close(self) -> impl Iterator<Item = PipeReader> {
        self.signal(libc::SIGKILL);
        let outputs = [self.output.stdout, self.output.stderr].into_iter().flatten();
        outputs.filter(move |_| self.wiring == Wiring::Pipes).map(Output::into_pipe)
    }

    fn outputs(&mut self) -> impl Iterator<Item = (Stream, &mut Output)> {
        let outputs =
            Stream::BOTH.into_iter().zip([&mut self.output.stdout, &mut self.output.stderr]);
        outputs.filter_map(|(stream, output)| Some((stream, output.as_mut()?)))
    }

    fn connect(&mut self, wakeups: &Wakeups) -> io::Result<()> {
        let Some(dial) = &mut self.dial else { return Ok(()) };
        if let Some(socket) = dial.advance(wakeups)? {
            (self.dial, self.input.file) = (None, Some(socket.try_clone()?.into()));
            let unmasked = Secrets::new([]).mask(Cover::StarPerByte);
            self.output.stdout = Some(Output::new(socket.into(), unmasked, u64::MAX));
        } else if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(io::Error::other("nothing took the connection in time"));
        }
        Ok(())
    }

    fn feed(&mut self) -> bool {
        let Input { file, unwritten, is_ended, .. } = &mut self.input;
        if unwritten.is_empty() {
            match (file.take_if(|_| *is_ended), self.wiring) {
                (Some(socket), Wiring::Socket) => {
                    _ = rustix::net::shutdown(socket, Shutdown::Write)
                }
                (Some(mut terminal), Wiring::Terminal) => {
                    _ = terminal.write(&[END_OF_TRANSMISSION])
                }
                _ => {}
            }
            return false;
        }
        match file.as_mut().map(|file| file.write(unwritten.as_slices().0)) {
            Some(Ok(written)) => drop(unwritten.drain(..written)),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return false,
            // It has closed its input, as it may.
            _ => unwritten.clear(),
        }
        true
    }
}

fn launch(call: &Call, home: &Home, disk: &Path, streams: Streams) -> io::Result<i32> {
    let workdir =
        Path::new(&home.setting.workdir).join(call.workdir.as_deref().unwrap_or_default());
    let ready = Ready::bare(call.user.as_ref().unwrap_or(&home.setting.user), workdir)?;
    if let Action::Serve { places, .. } = &call.action {
        ready.create_folders(&ready.workdir).and_then(|()| code::mount(disk, places, &ready))?;
    } else if !ready.workdir.is_dir() {
        return Err(io::Error::other(format!("there is no folder `{}`", ready.workdir.display())));
    }
    match &call.action {
        Action::Exec { argv, env, .. } => {
            let env = &home.env.clone().into_iter().chain(env.clone()).collect();
            Program { argv, env, secrets: &home.secrets }.spawn(&ready, streams)
        }
        Action::Serve { argv, .. } => {
            let pid =
                Program { argv, env: &home.env, secrets: &home.secrets }.spawn(&ready, streams)?;
            precedence::wait_for_turns().map(|()| pid)
        }
        Action::Read(path) => spawn::fork(&ready, streams, || transfer::read(path)),
        Action::Write(path) => spawn::fork(&ready, streams, || transfer::write(path)),
        Action::Pack(path) => spawn::fork(&ready, streams, || transfer::pack(path)),
        Action::Unpack(path) => spawn::fork(&ready, streams, || transfer::unpack(path)),
        Action::Connect(_) => Err(io::Error::other("a connection has no process")),
    }
}
