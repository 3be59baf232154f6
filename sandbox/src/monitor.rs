//! QMP, QEMU's control protocol.
//!
//! qapi supplies the commands and replies. The transport is ours, because it must have time-outs,
//! bound its lines, skip events that it does not know, and survive being cancelled.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use futures::StreamExt;
use qapi::{Command, Execute, qmp};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio_util::codec::{FramedRead, LinesCodec};

/// QEMU answers in a millisecond once it has started; this allows for a badly overloaded host.
const REPLY_DEADLINE: Duration = Duration::from_secs(30);

/// The longest reply is the console, at up to six bytes of JSON for each of its own.
const MAX_LINE_BYTES: usize = 256 << 10;

/// Any line from QEMU: its greeting, an event or a reply.
#[derive(Deserialize)]
struct Line {
    event: Option<String>,
    id: Option<u64>,
    #[serde(default, rename = "return")]
    value: Value,
    error: Option<Value>,
    #[serde(default)]
    data: Value,
}

pub(crate) struct Monitor {
    lines: FramedRead<UnixStream, LinesCodec>,
    last_id: u64,
    /// Whether the guest's processors run, as far as QEMU has said.
    running: Option<bool>,
    /// Whether QEMU has paused the guest because it could not read or write one of its disks.
    pub(crate) disk_failed: bool,
}

impl Monitor {
    /// Waits for no reply, so that even a frozen QEMU can be attached to and timed out.
    pub(crate) async fn open(socket: UnixStream) -> io::Result<Self> {
        let lines = FramedRead::new(socket, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let mut monitor = Self { lines, last_id: 0, running: None, disk_failed: false };
        monitor.send(qmp::qmp_capabilities { enable: None }).await?;
        // Events are not replayed: the guest may have halted before we came.
        monitor.send(qmp::query_status {}).await?;
        Ok(monitor)
    }

    /// Gives QEMU, which can open nothing by itself, a descriptor to know as `name`.
    pub(crate) async fn hand_over(&mut self, name: &str, descriptor: OwnedFd) -> io::Result<()> {
        let (socket, descriptors) = (self.lines.get_ref(), [descriptor.as_fd()]);
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(&descriptors));
            // It has to ride on some byte, and JSON ignores a space.
            Ok(sendmsg(socket, &[IoSlice::new(b" ")], &mut rights, SendFlags::NOSIGNAL)?)
        };
        socket.async_io(Interest::WRITABLE, send).await?;
        self.execute(qmp::getfd { fdname: name.into() }).await.map(drop)
    }

    pub(crate) async fn execute<C: Command>(&mut self, command: C) -> io::Result<C::Ok> {
        let exchange = async {
            self.send(command).await?;
            loop {
                let line = self.next_line().await?;
                if line.id == Some(self.last_id) {
                    return Ok(serde_json::from_value(line.value)?);
                }
            }
        };
        let late = || io::Error::other(format!("QEMU did not answer `{}` in time", C::NAME));
        tokio::time::timeout(REPLY_DEADLINE, exchange).await.map_err(|_| late())?
    }

    /// Waits until the guest's processors are known to run, or known not to.
    pub(crate) async fn until_running_is(&mut self, running: bool) -> io::Result<()> {
        while self.running != Some(running) {
            self.next_line().await?;
        }
        Ok(())
    }

    async fn send<C: Command>(&mut self, command: C) -> io::Result<()> {
        self.last_id += 1;
        let line = serde_json::to_vec(&Execute::with_id(command, self.last_id))?;
        self.lines.get_mut().write_all(&line).await
    }

    async fn next_line(&mut self) -> io::Result<Line> {
        let text = self.lines.next().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let line: Line = serde_json::from_str(&text.map_err(io::Error::other)?)?;
        if let Some(error) = line.error {
            return Err(io::Error::other(format!("QEMU refused a command: {}", error["desc"])));
        }
        // The event comes ahead of its `STOP`; the status is for whoever missed both.
        self.disk_failed |= line.value["status"] == "io-error"
            || (line.event.as_deref() == Some("BLOCK_IO_ERROR") && line.data["action"] == "stop");
        self.running = match line.event.as_deref() {
            Some("RESUME") => Some(true),
            Some("STOP") => Some(false),
            _ => line.value["running"].as_bool().or(self.running),
        };
        Ok(line)
    }
}
