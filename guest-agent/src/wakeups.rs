//! The one place where the agent sleeps.
//!
//! Wake-ups are edge-triggered and anonymous: after each, the agent tries everything until nothing
//! moves. Level triggers would spin, since the port reports a hang-up while no host is there.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::time::Timespec;

pub(crate) struct Wakeups {
    epoll: OwnedFd,
    child_signals: File,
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
        let wakeups = Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, child_signals };
        wakeups.watch(&wakeups.child_signals)?;
        Ok(wakeups)
    }

    /// Makes `file` non-blocking, and a reason to wake until it is closed.
    pub(crate) fn watch(&self, file: impl AsFd) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        Ok(epoll::add(&self.epoll, file, EventData::new_u64(0), events)?)
    }

    /// Sleeps until a watched file or a child changes, or `limit` passes.
    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let mut events = [MaybeUninit::uninit(); 8];
        match epoll::wait(&self.epoll, &mut events, limit.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        // Taking the pending signal, if any, lets the next one wake us.
        let _ = self.child_signals.read(&mut [0; size_of::<libc::signalfd_siginfo>()]);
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
