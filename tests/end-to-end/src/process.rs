//! A `holdfast` that is running, and one that has run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// A running command. Dropping it kills it with SIGKILL, and shows its log if the test is failing.
pub struct Process {
    child: Child,
    title: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Starts any program, with its output in files of that folder.
    pub fn spawn(mut command: Command, folder: &Path) -> Self {
        let file = || {
            tempfile::NamedTempFile::new_in(folder)
                .and_then(|it| Ok(it.keep()?))
                .expect("create a log")
        };
        let ((out, stdout), (err, stderr)) = (file(), file());
        let child =
            command.stdin(Stdio::null()).stdout(out).stderr(err).spawn().expect("start holdfast");
        Self {
            child,
            title: format!("{:?}", command.get_args().collect::<Vec<_>>()),
            stdout,
            stderr,
        }
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signal holdfast");
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).expect("read the log")).into_owned()
    }

    /// Its standard output so far.
    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).expect("read the output")).into_owned()
    }

    /// Waits until its log holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) {
        rig::wait_until(&format!("{} to say {text:?}", self.title), crate::DEADLINE, || {
            self.log().contains(text)
        });
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().expect("check on holdfast").is_some()
    }

    /// Demands that it has neither ended nor lost a thread to a panic.
    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(!self.has_ended() && !self.log().contains("panicked"), "{} crashed", self.title);
    }

    /// Waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        rig::wait_until(&format!("{} to end", self.title), crate::DEADLINE, || self.has_ended());
        let [stdout, stderr] =
            [&self.stdout, &self.stderr].map(|path| fs::read(path).expect("read the output"));
        Ran { code: self.child.wait().expect("reap holdfast").code(), stdout, stderr }
    }

    /// Stops it with SIGTERM, which it must take in good order.
    #[track_caller]
    pub fn stop(self) {
        self.signal(Signal::TERM);
        self.finish().exits(0);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.title, self.log());
        }
    }
}

/// A command that has ended.
pub struct Ran {
    /// None if a signal ended it.
    pub code: Option<i32>,
    /// Its exact standard output.
    pub stdout: Vec<u8>,
    /// Its exact standard error.
    pub stderr: Vec<u8>,
}

impl Ran {
    /// Runs any program to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("start a program");
        Self { code: output.status.code(), stdout: output.stdout, stderr: output.stderr }
    }

    /// Demands this exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    /// Demands this text, on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?} in:\n{}", self.text());
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat()).into_owned()
    }

    /// Standard output, as JSON Lines.
    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        let lines = self.stdout.split_inclusive(|&byte| byte == b'\n');
        lines.map(|line| serde_json::from_slice(line).expect("a line of JSON")).collect()
    }
}
