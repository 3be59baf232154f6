//! The relay's loop: one thread that sleeps until a socket or a timer has something for it.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, Timespec};
use rustix::io::retry_on_intr;
use smoltcp::wire::{Icmpv4DstUnreachable, Icmpv4Message, IpProtocol};

use crate::gate::Gate;
use crate::link::Link;
use crate::packet::{Assembler, Packet};
use crate::resolver::{self, Resolver};
use crate::tcp::Tcp;
use crate::udp::Udp;
use crate::{Rule, host};

/// The byte that a relay sends once it runs, ahead of any frame.
pub const READY: u8 = b'R';

/// Holds the largest datagram, and is how much is read from the guest in one round.
const SCRATCH_BYTES: usize = 64 << 10;

/// However a guest leaves a connection's timers, they cannot make the loop spin.
const MIN_SLEEP: Duration = Duration::from_millis(1);

/// Makes this process one sandbox's way out, and returns when the sandbox has gone.
///
/// Standard input is the stream socket of QEMU's `-netdev socket`. Standard output gets a line for
/// each of the first refusals. With `first_uid`, the process first becomes the user and the group
/// whose id is that plus its own pid.
pub fn relay(rules: Vec<Rule>, first_uid: Option<u32>) -> io::Result<()> {
    if let Some(first) = first_uid {
        host::become_user(first.saturating_add(std::process::id()))?;
    }
    let (gate, resolver) = (Gate::new(rules)?, Resolver::new()?);
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.write_all(&[READY])?;
    socket.set_nonblocking(true)?;
    let mut link = Link::new(socket);
    Relay { tcp: Tcp::new(&mut link), udp: Udp::default(), resolver, gate, link }.run()
}

/// The descriptors that had something to report.
pub(crate) struct Ready(Vec<RawFd>);

impl Ready {
    pub(crate) fn has(&self, descriptor: BorrowedFd) -> bool {
        self.0.contains(&descriptor.as_raw_fd())
    }
}

struct Relay {
    link: Link,
    gate: Gate,
    tcp: Tcp,
    udp: Udp,
    resolver: Resolver,
}

impl Relay {
    fn run(mut self) -> io::Result<()> {
        let (mut scratch, mut assembler) = (vec![0; SCRATCH_BYTES], Assembler::default());
        loop {
            let ready = self.wait()?;
            if !self.link.is_congested() {
                if !self.link.read(&mut scratch) {
                    return Ok(());
                }
                while let Some(bytes) = self.link.next_packet() {
                    assembler.add(bytes).into_iter().for_each(|packet| self.dispatch(packet));
                }
                self.tcp.advance(&mut self.link, &ready);
                self.udp.advance(&mut self.link, &ready, &mut scratch);
                self.resolver.advance(&mut self.link, &mut self.gate, &ready);
            }
            self.link.write();
        }
    }

    fn wait(&mut self) -> io::Result<Ready> {
        let (mut interests, mut patience) = (vec![self.link.interest()], None);
        if !self.link.is_congested() {
            patience = self.tcp.patience().map(|patience| patience.max(MIN_SLEEP));
            interests.extend(self.tcp.interests().chain(self.udp.interests()));
            interests.push(self.resolver.interest());
        }
        // A hang-up is reported even to one who asks for nothing, and would be again and again.
        interests.retain(|(_, flags)| !flags.is_empty());
        let polled = interests.into_iter().map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags));
        let mut polled: Vec<_> = polled.collect();
        let timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
        retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))?;
        polled.retain(|it| !it.revents().is_empty());
        Ok(Ready(polled.iter().map(|it| it.as_fd().as_raw_fd()).collect()))
    }

    fn dispatch(&mut self, packet: Packet) {
        let Self { link, gate, tcp, udp, resolver } = self;
        let Some(flow) = packet.flow() else { return };
        match packet.protocol {
            IpProtocol::Tcp => tcp.receive(link, gate, flow, packet),
            IpProtocol::Udp if flow.remote == resolver::ADDRESS => {
                packet.udp_data().inspect(|query| resolver.receive(link, gate, flow, query));
            }
            IpProtocol::Udp => udp.receive(link, gate, flow, packet),
            // An error must not be answered with another.
            IpProtocol::Icmp if packet.payload[0] != u8::from(Icmpv4Message::EchoRequest) => {}
            other => {
                gate.record(
                    format_args!("{other} to {}", packet.to),
                    "only TCP and UDP are carried",
                );
                packet.bounce(link, Icmpv4DstUnreachable::ProtoUnreachable);
            }
        }
    }
}
