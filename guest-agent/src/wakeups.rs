//! The one place where the agent sleeps.
//!
//! Wake-ups are edge-triggered: after each, the agent tries everything until nothing moves. Level
//! triggers would spin, since the port reports a hang-up while no host is there. Under emulation each
//! system call counts, so it is remembered which files have nothing to read.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::time::Timespec;

pub(crate) struct Wakeups {
    epoll: OwnedFd,
    child_signals: File,
    has_child_signal: Cell<bool>,
    /// Those that were read to their end, and have not woken the agent since.
    drained: RefCell<BTreeSet<RawFd>>,
}

impl Wakeups {
    pub(crate) fn new() -> io::Result<Self> {
        let signals = mask_child_signal(libc::SIG_BLOCK);
        // SAFETY: `signals` is an initialised set.
        let fd = unsafe { libc::signalfd(-1, &signals, libc::SFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: `fd` was opened just now, and nothing else owns it.
        let child_signals = unsafe { File::from_raw_fd(fd) };
        let (epoll, drained) = (epoll::create(CreateFlags::CLOEXEC)?, RefCell::default());
        let wakeups = Self { epoll, child_signals, has_child_signal: true.into(), drained };
        wakeups.watch(&wakeups.child_signals)?;
        Ok(wakeups)
    }

    /// Makes `file` non-blocking, and a reason to wake until it is closed.
    pub(crate) fn watch(&self, file: impl AsFd) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        let number = file.as_fd().as_raw_fd();
        self.drained.borrow_mut().remove(&number);
        Ok(epoll::add(&self.epoll, file, EventData::new_u64(number as u64), events)?)
    }

    pub(crate) fn may_read(&self, file: impl AsFd) -> bool {
        !self.drained.borrow().contains(&file.as_fd().as_raw_fd())
    }

    pub(crate) fn note_read(&self, file: impl AsFd, is_drained: bool) {
        self.drained.borrow_mut().extend(is_drained.then(|| file.as_fd().as_raw_fd()));
    }

    /// Whether a child may have ended since the last call.
    pub(crate) fn take_child_signal(&self) -> bool {
        self.has_child_signal.take()
    }

    /// Sleeps until a watched file or a child changes, or `limit` passes.
    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let mut events = [MaybeUninit::uninit(); 32];
        let events = match epoll::wait(&self.epoll, &mut events, limit.as_ref()) {
            Err(Errno::INTR) => return Ok(()),
            woken => woken?.0,
        };
        let readable = events.iter().filter(|event| { event.flags } != EventFlags::OUT);
        for number in readable.map(|event| event.data.u64() as RawFd) {
            self.drained.get_mut().remove(&number);
            if number == self.child_signals.as_raw_fd() {
                // Taking the pending signal lets the next one wake us.
                let _ = self.child_signals.read(&mut [0; size_of::<libc::signalfd_siginfo>()]);
                self.has_child_signal.set(true);
            }
        }
        Ok(())
    }
}

/// Blocks or unblocks SIGCHLD, and returns the set that holds only it. Safe to call after `fork`.
pub(crate) fn mask_child_signal(how: libc::c_int) -> libc::sigset_t {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGCHLD);
        libc::sigprocmask(how, signals.as_ptr(), std::ptr::null_mut());
        signals.assume_init()
    }
}
