//! A sandbox's UDP flows. Each is a connected socket, so only the allowed host can answer.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use smoltcp::wire::{Icmpv4DstUnreachable, UDP_HEADER_LEN};

use crate::gate::{Gate, Verdict};
use crate::link::Link;
use crate::packet::{Flow, Packet, send_udp};
use crate::relay::Ready;

/// A flow has no end that could be seen, so beyond this the one longest unused gives way.
const MAX_FLOWS: usize = 256;

/// The most that one flow delivers in a row, so that a flood leaves room for the others.
const MAX_DATAGRAMS_A_TURN: usize = 16;

#[derive(Default)]
pub(crate) struct Udp {
    flows: BTreeMap<Flow, Outlet>,
}

struct Outlet {
    socket: UdpSocket,
    used_at: Instant,
    /// The head of the flow's first datagram, by which an ICMP error names the flow.
    first: Packet,
}

impl Udp {
    pub(crate) fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        self.flows.values().map(|outlet| (outlet.socket.as_fd(), PollFlags::IN))
    }

    pub(crate) fn receive(&mut self, link: &mut Link, gate: &mut Gate, flow: Flow, packet: Packet) {
        let Some(data) = packet.udp_data() else { return };
        if !self.flows.contains_key(&flow) {
            let opened = match gate.flow("udp", flow.remote) {
                Verdict::Admit => self.open(flow, &packet),
                Verdict::Refuse => Err(ErrorKind::ConnectionRefused.into()),
                Verdict::Delay => Ok(()),
            };
            opened.unwrap_or_else(|error| report(link, &packet, &error));
        }
        if let Some(outlet) = self.flows.get_mut(&flow) {
            outlet.used_at = Instant::now();
            if let Err(error) = outlet.socket.send(data) {
                report(link, &packet, &error);
            }
        }
    }

    /// Passes on what the remote hosts have sent. `scratch` holds any datagram.
    pub(crate) fn advance(&mut self, link: &mut Link, ready: &Ready, scratch: &mut [u8]) {
        for (&flow, outlet) in self.flows.iter_mut().filter(|(_, it)| ready.has(it.socket.as_fd()))
        {
            outlet.used_at = Instant::now();
            for _ in 0..MAX_DATAGRAMS_A_TURN {
                let received = outlet.socket.recv(scratch);
                match &received {
                    Ok(count) => send_udp(link, flow, &scratch[..*count]),
                    Err(error) => report(link, &outlet.first, error),
                }
                if received.is_err() || link.is_congested() {
                    break;
                }
            }
        }
    }

    fn open(&mut self, flow: Flow, packet: &Packet) -> io::Result<()> {
        if self.flows.len() >= MAX_FLOWS
            && let Some((&stalest, _)) = self.flows.iter().min_by_key(|(_, it)| it.used_at)
        {
            self.flows.remove(&stalest);
        }
        let socket = UdpSocket::bind(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(flow.remote)?;
        socket.set_nonblocking(true)?;
        let first = Packet { payload: packet.payload[..UDP_HEADER_LEN].into(), ..*packet };
        self.flows.insert(flow, Outlet { socket, used_at: Instant::now(), first });
        Ok(())
    }
}

/// Linux wakes a UDP socket only for errors that it takes to be final, as these two are.
fn report(link: &mut Link, packet: &Packet, error: &io::Error) {
    match error.kind() {
        ErrorKind::WouldBlock => {}
        ErrorKind::ConnectionRefused => packet.bounce(link, Icmpv4DstUnreachable::PortUnreachable),
        _ => packet.bounce(link, Icmpv4DstUnreachable::HostProhibited),
    }
}
