//! A sandbox's TCP connections.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rustix::event::PollFlags;
use smoltcp::wire::TcpPacket;

use crate::connection::Connection;
use crate::gate::{Gate, Verdict};
use crate::link::{GUEST, Link};
use crate::packet::{Flow, Packet};
use crate::relay::Ready;
use crate::stack::Stack;

/// Package managers open up to a hundred. These and the UDP flows fit in the usual 1,024
/// descriptors, and their buffers in 96 MiB.
const MAX_CONNECTIONS: usize = 512;

pub(crate) struct Tcp {
    stack: Stack,
    connections: BTreeMap<Flow, Connection>,
}

impl Tcp {
    pub(crate) fn new(link: &mut Link) -> Self {
        Self { stack: Stack::new(link), connections: BTreeMap::new() }
    }

    pub(crate) fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        self.connections.values().map(Connection::interest)
    }

    /// How long until a timer is due.
    pub(crate) fn patience(&mut self) -> Option<Duration> {
        let Self { stack, connections } = self;
        // One that fails here fails in `advance` too, which is then due at once.
        let patience =
            |it: &Connection| contain(|| it.patience(stack)).unwrap_or(Some(Duration::ZERO));
        connections.values().filter_map(patience).min()
    }

    pub(crate) fn receive(&mut self, link: &mut Link, gate: &mut Gate, flow: Flow, packet: Packet) {
        let Self { stack, connections } = self;
        if let Some(connection) = connections.get_mut(&flow) {
            if contain(|| connection.receive(stack, link, packet)).is_none() {
                connections.remove(&flow);
            }
            return;
        }
        let verdict = if is_syn(&packet) { gate.flow("tcp", flow.remote) } else { Verdict::Refuse };
        match verdict {
            Verdict::Admit if connections.len() >= MAX_CONNECTIONS => {
                gate.record("new connections", format_args!("{MAX_CONNECTIONS} are open already"));
                stack.reset(link, &packet);
            }
            Verdict::Admit => {
                let opened = Connection::open(stack, link, flow.remote, packet);
                connections.extend(opened.map(|connection| (flow, connection)));
            }
            Verdict::Refuse => stack.reset(link, &packet),
            Verdict::Delay => {}
        }
    }

    pub(crate) fn advance(&mut self, link: &mut Link, ready: &Ready) {
        self.connections.retain(|_, connection| {
            let is_ready = ready.has(connection.interest().0);
            contain(|| connection.advance(&mut self.stack, link, is_ready)) == Some(true)
        });
    }
}

fn is_syn(packet: &Packet) -> bool {
    TcpPacket::new_checked(&packet.payload[..]).is_ok_and(|segment| {
        segment.syn()
            && !(segment.ack() || segment.rst() || segment.fin())
            && segment.verify_checksum(&GUEST.into(), &packet.to.into())
    })
}

/// smoltcp panics when its sequence numbers are out of order. A guest that finds a way to bring
/// that about loses the one connection.
fn contain<T>(step: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(step)).ok()
}
