//! smoltcp, set up to speak TCP with the guest in the name of any address.

use std::time::Duration;

use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use crate::link::{GATEWAY, Link, MTU};
use crate::packet::Packet;

/// The most that one connection sends in a row. Segments of the usual size empty its buffer.
const MAX_SEGMENTS_A_TURN: usize = 128;

/// Holds no connection: each brings a set with its one socket, so none can disturb another.
pub(crate) struct Stack {
    interface: Interface,
    started: std::time::Instant,
}

impl Stack {
    pub(crate) fn new(link: &mut Link) -> Self {
        let mut wire = Wire { link, incoming: None };
        let config = Config::new(HardwareAddress::Ip);
        let mut interface = Interface::new(config, &mut wire, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(GATEWAY.into(), 0)]));
        interface.set_any_ip(true);
        Self { interface, started: std::time::Instant::now() }
    }

    pub(crate) fn receive(&mut self, link: &mut Link, sockets: &mut SocketSet, packet: &Packet) {
        let mut wire = Wire { link, incoming: Some(packet.to_bytes(usize::MAX)) };
        self.interface.poll_ingress_single(self.now(), &mut wire, sockets);
    }

    /// Answers `packet` as a closed port does.
    pub(crate) fn reset(&mut self, link: &mut Link, packet: &Packet) {
        self.receive(link, &mut SocketSet::new(Vec::new()), packet);
    }

    pub(crate) fn transmit(&mut self, link: &mut Link, sockets: &mut SocketSet) {
        let (now, mut wire) = (self.now(), Wire { link, incoming: None });
        for _ in 0..MAX_SEGMENTS_A_TURN {
            if self.interface.poll_egress(now, &mut wire, sockets) == PollResult::None {
                break;
            }
        }
    }

    /// How long until `sockets` have something to transmit, if nothing arrives meanwhile.
    pub(crate) fn patience(&mut self, sockets: &SocketSet) -> Option<Duration> {
        self.interface.poll_delay(self.now(), sockets).map(Duration::from)
    }

    /// smoltcp's own clock is the wall clock, which can jump.
    fn now(&self) -> Instant {
        Instant::ZERO + self.started.elapsed().into()
    }
}

struct Wire<'a> {
    link: &'a mut Link,
    incoming: Option<Vec<u8>>,
}

struct Incoming(Vec<u8>);
struct Outgoing<'a>(&'a mut Link);

impl phy::Device for Wire<'_> {
    type RxToken<'a>
        = Incoming
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming, Outgoing<'_>)> {
        Some((Incoming(self.incoming.take()?), Outgoing(self.link)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(self.link))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, MTU);
        capabilities
    }
}

impl phy::RxToken for Incoming {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        write(self.0.new_packet(length))
    }
}
