//! How the guest's kernel schedules the agent against what it runs. Children inherit none of it.

use std::io;

/// A real-time process runs ahead of any number of others, and gets memory from a reserve that they
/// cannot touch. So no command can delay its own time-out.
pub(crate) fn take() -> io::Result<()> {
    schedule(libc::SCHED_FIFO, 1)
}

/// Beside a server, whose time-outs are the host's, the agent runs next and does not cut in. Otherwise
/// each write of the server's costs two changes of address space, after which an emulator starts cold.
pub(crate) fn wait_for_turns() -> io::Result<()> {
    schedule(libc::SCHED_BATCH, 0)?;
    Ok(rustix::process::setpriority_process(None, -20)?)
}

fn schedule(policy: libc::c_int, priority: libc::c_int) -> io::Result<()> {
    let policy = policy | libc::SCHED_RESET_ON_FORK;
    // SAFETY: the call reads one `sched_param`, which to the kernel is one `int`.
    match unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &priority) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
