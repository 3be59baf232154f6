//! Connects to a port of this machine, over IPv4 or else IPv6, and waits for nothing.
//!
//! Even on loopback the answer may come later, when the kernel is busy.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::failure::Doing;
use crate::wakeups::Wakeups;

pub(crate) struct Dial {
    port: u16,
    socket: Option<OwnedFd>,
    /// What came of IPv4.
    refusal: Option<Errno>,
}

impl Dial {
    pub(crate) fn to(port: u16) -> Self {
        Self { port, socket: None, refusal: None }
    }

    /// The connection, once there is one. It is watched already.
    pub(crate) fn advance(&mut self, wakeups: &Wakeups) -> io::Result<Option<OwnedFd>> {
        loop {
            match (self.try_once(wakeups), self.refusal) {
                (Ok(connected), _) => return Ok(connected),
                (Err(error), None) => self.refusal = Some(error),
                (Err(_), Some(first)) => {
                    return Err(first).doing(format_args!("connect to port {}", self.port));
                }
            }
        }
    }

    fn try_once(&mut self, wakeups: &Wakeups) -> Result<Option<OwnedFd>, Errno> {
        let (family, address): (_, SocketAddr) = match self.refusal {
            None => (AddressFamily::INET, (Ipv4Addr::LOCALHOST, self.port).into()),
            Some(_) => (AddressFamily::INET6, (Ipv6Addr::LOCALHOST, self.port).into()),
        };
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => {
                let socket =
                    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
                sockopt::set_tcp_nodelay(&socket, true)?;
                wakeups.watch(&socket).map_err(|_| Errno::NOMEM)?;
                net::connect(&socket, &address)
                    .or_else(|it| if it == Errno::INPROGRESS { Ok(()) } else { Err(it) })?;
                socket
            }
        };
        // Asking again says how it went.
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::ISCONN) => Ok(Some(socket)),
            Err(Errno::ALREADY) => Ok(self.socket.replace(socket)),
            Err(error) => Err(error),
        }
    }
}
