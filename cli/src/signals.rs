//! Signals. Of Ctrl-C and SIGTERM, the first asks for an orderly stop and the second insists.

use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::{Exit, Failure};

/// Does `work` until either signal. It is then dropped, and so clears up after itself.
pub(crate) async fn interruptible<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    stop_token()?.run_until_cancelled(work).await.unwrap_or_else(|| Err(Failure::interrupted()))
}

/// From now on, either signal cancels the token instead of ending the process.
pub(crate) fn stop_token() -> Result<CancellationToken, Failure> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::unable)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::unable)?;
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(Exit::Interrupted.code().into());
            }
            stop.cancel();
        }
    });
    Ok(token)
}

/// From now on, SIGUSR1 cancels the token instead of ending the process.
pub(crate) fn notice_token() -> Result<CancellationToken, Failure> {
    let mut notice = signal(SignalKind::user_defined1()).map_err(Failure::unable)?;
    let token = CancellationToken::new();
    let given = token.clone();
    tokio::spawn(async move { notice.recv().await.inspect(|()| given.cancel()) });
    Ok(token)
}

/// Does `work` until nobody reads standard output any more, also while there is nothing to print.
/// So a program that is killed leaves no command behind.
pub(crate) async fn while_read<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let has_left = CancellationToken::new();
    let tell = has_left.clone();
    thread::spawn(move || {
        // With no event asked for, only a hang-up or an error ends this.
        let out = io::stdout();
        retry_on_intr(|| poll(&mut [PollFd::new(&out, PollFlags::empty())], None))
            .inspect(|_| tell.cancel())
    });
    has_left.run_until_cancelled(work).await.unwrap_or_else(|| Err(Failure::reader_left()))
}
