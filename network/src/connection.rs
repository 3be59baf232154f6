//! One TCP connection: a smoltcp socket toward the guest, joined to a real one on the host.
//!
//! The guest's SYN waits until the real server has answered, so `connect` means in a sandbox what
//! it means outside. Bytes move only as the other side takes them. Each direction ends by itself.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddrV4, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{RecvError, Socket, SocketBuffer, State};
use smoltcp::wire::Icmpv4DstUnreachable;

use crate::link::Link;
use crate::packet::Packet;
use crate::stack::Stack;

/// The most that needs no window scaling, whose rounding would take back room once promised.
const UPLOAD_BUFFER_BYTES: usize = u16::MAX as usize;

/// In flight to the guest. The link has next to no delay, so more would not be faster.
const DOWNLOAD_BUFFER_BYTES: usize = 128 << 10;

/// Finds a side that has forgotten the connection, and keeps it in the tables of clouds' NATs,
/// since the guest's own probes end here.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

pub(crate) struct Connection {
    remote: TcpStream,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    /// The guest's SYN, while `remote` connects.
    syn: Option<Packet>,
    uploaded_all: bool,
    downloaded_all: bool,
    /// How `remote` failed.
    fault: Option<ErrorKind>,
}

impl Connection {
    /// Begins to connect, or tells the guest why not.
    pub(crate) fn open(
        stack: &mut Stack,
        link: &mut Link,
        to: SocketAddrV4,
        syn: Packet,
    ) -> Option<Self> {
        let remote = connect(to).map_err(|error| turn_down(stack, link, &syn, &error)).ok()?;
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(UPLOAD_BUFFER_BYTES), buffer(DOWNLOAD_BUFFER_BYTES));
        // The two real ends have done all the batching that they want.
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(KEEP_ALIVE.into()));
        socket.listen(to).ok()?;
        let mut sockets = SocketSet::new(Vec::new());
        let handle = sockets.add(socket);
        Some(Self {
            remote,
            sockets,
            handle,
            syn: Some(syn),
            uploaded_all: false,
            downloaded_all: false,
            fault: None,
        })
    }

    pub(crate) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, self.socket().can_send() && !self.downloaded_all);
        flags.set(PollFlags::OUT, self.syn.is_some() || self.socket().can_recv());
        (self.remote.as_fd(), flags)
    }

    pub(crate) fn patience(&self, stack: &mut Stack) -> Option<Duration> {
        if self.is_lingering() { None } else { stack.patience(&self.sockets) }
    }

    /// Takes a segment from the guest.
    pub(crate) fn receive(&mut self, stack: &mut Stack, link: &mut Link, packet: Packet) {
        if self.syn.is_some() {
            self.syn = Some(packet);
        } else if !self.is_lingering() {
            stack.receive(link, &mut self.sockets, &packet);
            if self.is_lingering() {
                stack.transmit(link, &mut self.sockets);
            }
        }
    }

    /// Moves what can be moved. `is_ready` is the outcome of [`Self::interest`]. Returns whether
    /// the connection goes on.
    pub(crate) fn advance(&mut self, stack: &mut Stack, link: &mut Link, is_ready: bool) -> bool {
        if let Some(syn) = self.syn.take_if(|_| is_ready) {
            if let Some(error) = self.remote.take_error().unwrap_or_else(Some) {
                turn_down(stack, link, &syn, &error);
                return false;
            }
            stack.receive(link, &mut self.sockets, &syn);
        }
        let must_reset = match self.socket().state() {
            _ if self.syn.is_some() => return true,
            State::SynReceived => false,
            _ => self.exchange(is_ready),
        };
        if must_reset {
            // A reset on one side is a reset on the other: a cut stream must not look whole.
            let _ = sockopt::set_socket_linger(&self.remote, Some(Duration::ZERO));
            self.sockets.get_mut::<Socket>(self.handle).abort();
        }
        if !self.is_lingering() {
            stack.transmit(link, &mut self.sockets);
        }
        !must_reset && (self.socket().is_open() || !self.uploaded_all)
    }

    /// Returns whether the connection is to be reset.
    fn exchange(&mut self, is_ready: bool) -> bool {
        if self.upload().is_err() {
            return true;
        }
        if is_ready {
            self.download();
        }
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        // A broken pipe is a reset that came after the server had finished sending.
        if self.downloaded_all && matches!(self.fault, None | Some(ErrorKind::BrokenPipe)) {
            socket.close();
        }
        // What a server said before it hung up still reaches the guest.
        self.fault.is_some() && self.downloaded_all && socket.send_queue() == 0
    }

    /// Fails if the guest has reset the connection.
    fn upload(&mut self) -> Result<(), RecvError> {
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        while !self.uploaded_all {
            let write = |data: &mut [u8]| match data {
                [] => (0, Ok(None)),
                data if self.fault.is_some() => progress(Ok(data.len())),
                data => progress(self.remote.write(data)),
            };
            match socket.recv(write) {
                Ok(Ok(Some(_))) => {}
                Ok(Ok(None)) => break,
                Ok(Err(error)) => self.fault = Some(error.kind()),
                Err(RecvError::Finished) => {
                    self.uploaded_all = true;
                    let _ = self.remote.shutdown(Shutdown::Write);
                }
                Err(reset) => return Err(reset),
            }
        }
        Ok(())
    }

    fn download(&mut self) {
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        while socket.can_send() && !self.downloaded_all {
            match socket.send(|room| progress(self.remote.read(room))) {
                Ok(Ok(Some(count))) => self.downloaded_all = count == 0,
                Ok(Err(error)) => (self.downloaded_all, self.fault) = (true, Some(error.kind())),
                Ok(Ok(None)) | Err(_) => break,
            }
        }
    }

    /// Done with the guest, though perhaps not with the server. smoltcp is kept away from here on,
    /// since after ten seconds it would discard what is still to be uploaded.
    fn is_lingering(&self) -> bool {
        self.socket().state() == State::TimeWait
    }

    fn socket(&self) -> &Socket<'static> {
        self.sockets.get(self.handle)
    }
}

/// The count for smoltcp's buffer, and the same for us, with `None` if the call would block.
fn progress(outcome: io::Result<usize>) -> (usize, io::Result<Option<usize>>) {
    match outcome {
        Ok(count) => (count, Ok(Some(count))),
        Err(error) if error.kind() == ErrorKind::WouldBlock => (0, Ok(None)),
        Err(error) => (0, Err(error)),
    }
}

fn connect(to: SocketAddrV4) -> io::Result<TcpStream> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE)?;
    match rustix::net::connect(&socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

fn turn_down(stack: &mut Stack, link: &mut Link, syn: &Packet, error: &io::Error) {
    match error.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => stack.reset(link, syn),
        _ => syn.bounce(link, Icmpv4DstUnreachable::HostUnreachable),
    }
}
