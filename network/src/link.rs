//! The guest's cable: IP packets, in Ethernet frames, each after its length in a stream socket.

use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use bytes::{Buf, BufMut, BytesMut};
use rustix::event::PollFlags;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
    EthernetProtocol, EthernetRepr,
};

/// The same in every sandbox, from a range that RFC 7335 keeps off all real networks.
pub(crate) const GUEST: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
pub(crate) const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
const GATEWAY_CARD: EthernetAddress = EthernetAddress([2, 0, 192, 0, 0, 1]);

/// The largest IP packet that a guest is sent.
pub(crate) const MTU: usize = 1500;

/// No IP packet needs more. A longer frame is skipped.
const MAX_FRAME_BYTES: usize = ETHERNET_HEADER_LEN + u16::MAX as usize;

/// With this much that the guest has not taken, nothing more is read, from it or for it.
const CONGESTED_BYTES: usize = 256 << 10;

const LENGTH_BYTES: usize = 4;

pub(crate) struct Link {
    socket: UnixStream,
    inbox: BytesMut,
    to_skip: usize,
    outbox: BytesMut,
    guest_card: EthernetAddress,
}

impl Link {
    /// `socket` must not block.
    pub(crate) fn new(socket: UnixStream) -> Self {
        let (inbox, outbox) = (BytesMut::new(), BytesMut::new());
        Self { socket, inbox, to_skip: 0, outbox, guest_card: EthernetAddress::BROADCAST }
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.outbox.len() >= CONGESTED_BYTES
    }

    pub(crate) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.is_congested());
        flags.set(PollFlags::OUT, !self.outbox.is_empty());
        (self.socket.as_fd(), flags)
    }

    /// Takes in some of what has arrived. Returns whether the other end is still there.
    pub(crate) fn read(&mut self, scratch: &mut [u8]) -> bool {
        match self.socket.read(scratch) {
            Ok(count) => {
                self.inbox.extend_from_slice(&scratch[..count]);
                count > 0
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }

    /// The next IPv4 packet that has been read, unchecked. ARP is answered on the way.
    pub(crate) fn next_packet(&mut self) -> Option<BytesMut> {
        loop {
            let mut bytes = self.next_frame()?;
            let Ok(frame) = EthernetFrame::new_checked(&bytes[..]) else { continue };
            self.guest_card = frame.src_addr();
            match frame.ethertype() {
                EthernetProtocol::Ipv4 => return Some(bytes.split_off(ETHERNET_HEADER_LEN)),
                EthernetProtocol::Arp => self.answer_arp(frame.payload()),
                _ => {}
            }
        }
    }

    /// Queues an IPv4 packet of `length` bytes, for the caller to fill in.
    pub(crate) fn new_packet(&mut self, length: usize) -> &mut [u8] {
        self.new_frame(EthernetProtocol::Ipv4, length)
    }

    /// Sends as much as the socket takes.
    pub(crate) fn write(&mut self) {
        if self.outbox.is_empty() {
            return;
        }
        match self.socket.write(&self.outbox) {
            Ok(count) => self.outbox.advance(count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The other end has gone, as `read` will find once it has had the last frames.
            Err(_) => self.outbox.clear(),
        }
    }

    fn next_frame(&mut self) -> Option<BytesMut> {
        loop {
            let skipped = self.to_skip.min(self.inbox.len());
            self.inbox.advance(skipped);
            self.to_skip -= skipped;
            let length = u32::from_be_bytes(*self.inbox.first_chunk()?) as usize;
            if length > MAX_FRAME_BYTES {
                self.to_skip = LENGTH_BYTES + length;
            } else if self.inbox.len() < LENGTH_BYTES + length {
                return None;
            } else {
                self.inbox.advance(LENGTH_BYTES);
                return Some(self.inbox.split_to(length));
            }
        }
    }

    fn new_frame(&mut self, ethertype: EthernetProtocol, length: usize) -> &mut [u8] {
        self.outbox.put_u32((ETHERNET_HEADER_LEN + length) as u32);
        let start = self.outbox.len();
        self.outbox.put_bytes(0, ETHERNET_HEADER_LEN + length);
        let (header, payload) = self.outbox[start..].split_at_mut(ETHERNET_HEADER_LEN);
        EthernetRepr { src_addr: GATEWAY_CARD, dst_addr: self.guest_card, ethertype }
            .emit(&mut EthernetFrame::new_unchecked(header));
        payload
    }

    /// Answers for every address but the guest's, so that it is refused its would-be neighbours
    /// at once, like any other host.
    fn answer_arp(&mut self, request: &[u8]) {
        let request = ArpPacket::new_checked(request).and_then(|packet| ArpRepr::parse(&packet));
        if let Ok(ArpRepr::EthernetIpv4 { operation, target_protocol_addr: wanted, .. }) = request
            && operation == ArpOperation::Request
            && wanted != GUEST
        {
            let reply = ArpRepr::EthernetIpv4 {
                operation: ArpOperation::Reply,
                source_hardware_addr: GATEWAY_CARD,
                source_protocol_addr: wanted,
                target_hardware_addr: self.guest_card,
                target_protocol_addr: GUEST,
            };
            let payload = self.new_frame(EthernetProtocol::Arp, reply.buffer_len());
            reply.emit(&mut ArpPacket::new_unchecked(payload));
        }
    }
}
