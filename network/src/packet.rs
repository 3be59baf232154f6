//! Reading the guest's IPv4 packets, and writing the UDP and ICMP that it gets back.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicU16, Ordering};

use bytes::BytesMut;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet,
    Ipv4Repr, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::link::{GATEWAY, GUEST, Link, MTU};

/// An ICMP error has a header of this length, and quotes as much of a packet's payload.
const ICMP_BYTES: usize = 8;

const MAX_PAYLOAD_BYTES: usize = u16::MAX as usize - IPV4_HEADER_LEN;

/// The two ends of a TCP connection or a UDP flow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Flow {
    pub(crate) guest_port: u16,
    pub(crate) remote: SocketAddrV4,
}

/// A whole packet, from the guest's address to a single host.
pub(crate) struct Packet {
    pub(crate) to: Ipv4Addr,
    pub(crate) protocol: IpProtocol,
    pub(crate) payload: BytesMut,
}

impl Packet {
    /// TCP and UDP both begin with the two ports.
    pub(crate) fn flow(&self) -> Option<Flow> {
        let &[a, b, c, d] = self.payload.first_chunk()?;
        let remote = SocketAddrV4::new(self.to, u16::from_be_bytes([c, d]));
        Some(Flow { guest_port: u16::from_be_bytes([a, b]), remote })
    }

    pub(crate) fn udp_data(&self) -> Option<&[u8]> {
        let datagram = UdpPacket::new_checked(&self.payload[..]).ok()?;
        let checks = ChecksumCapabilities::default();
        UdpRepr::parse(&datagram, &GUEST.into(), &self.to.into(), &checks).ok()?;
        Some(datagram.payload())
    }

    /// The packet again, with a plain header and at most `limit` bytes of its payload.
    pub(crate) fn to_bytes(&self, limit: usize) -> Vec<u8> {
        let mut bytes = vec![0; IPV4_HEADER_LEN];
        write_header(&mut bytes, (GUEST, self.to), self.protocol, self.payload.len());
        bytes.extend_from_slice(&self.payload[..limit.min(self.payload.len())]);
        bytes
    }

    /// Tells the guest that this packet went nowhere.
    pub(crate) fn bounce(&self, link: &mut Link, reason: Icmpv4DstUnreachable) {
        let mut message = [vec![0; ICMP_BYTES], self.to_bytes(ICMP_BYTES)].concat();
        let mut icmp = Icmpv4Packet::new_unchecked(&mut message);
        icmp.set_msg_type(Icmpv4Message::DstUnreachable);
        icmp.set_msg_code(reason.into());
        icmp.fill_checksum();
        send(link, GATEWAY, IpProtocol::Icmp, &message);
    }
}

/// Checks packets and joins their fragments. The link keeps their order, so one at a time will do.
#[derive(Default)]
pub(crate) struct Assembler {
    partial: Option<(u16, Packet)>,
}

impl Assembler {
    pub(crate) fn add(&mut self, mut bytes: BytesMut) -> Option<Packet> {
        let ip = Ipv4Packet::new_checked(&bytes[..]).ok()?;
        let (to, protocol, id) = (ip.dst_addr(), ip.next_header(), ip.ident());
        let (start, end) = (usize::from(ip.header_len()), usize::from(ip.total_len()));
        let (offset, is_last) = (usize::from(ip.frag_offset()), !ip.more_frags());
        let is_sound = ip.version() == 4 && start >= IPV4_HEADER_LEN && ip.verify_checksum();
        let is_for_one = !(to.is_multicast() || to.is_broadcast() || to.is_unspecified());
        if !(is_sound && is_for_one && ip.src_addr() == GUEST) {
            return None;
        }

        bytes.truncate(end);
        let mut packet = Packet { to, protocol, payload: bytes.split_off(start) };
        if offset > 0 {
            let (_, mut earlier) = self.partial.take_if(|(partial_id, partial)| {
                (*partial_id, partial.to, partial.payload.len()) == (id, to, offset)
            })?;
            earlier.payload.extend_from_slice(&packet.payload);
            packet = earlier;
        }
        if packet.payload.len() > MAX_PAYLOAD_BYTES {
            None
        } else if is_last {
            Some(packet)
        } else {
            self.partial = Some((id, packet));
            None
        }
    }
}

/// Sends the guest `data`, which fits into one datagram, as if from the far end of `flow`.
pub(crate) fn send_udp(link: &mut Link, flow: Flow, data: &[u8]) {
    let from = *flow.remote.ip();
    let mut datagram = vec![0; UDP_HEADER_LEN + data.len()];
    UdpRepr { src_port: flow.remote.port(), dst_port: flow.guest_port }.emit(
        &mut UdpPacket::new_unchecked(&mut datagram),
        &from.into(),
        &GUEST.into(),
        data.len(),
        |room| room.copy_from_slice(data),
        &ChecksumCapabilities::default(),
    );
    send(link, from, IpProtocol::Udp, &datagram);
}

fn send(link: &mut Link, from: Ipv4Addr, protocol: IpProtocol, payload: &[u8]) {
    const FRAGMENT_BYTES: usize = (MTU - IPV4_HEADER_LEN) / 8 * 8;
    static NEXT_ID: AtomicU16 = AtomicU16::new(0);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    for (index, fragment) in payload.chunks(FRAGMENT_BYTES).enumerate() {
        let offset = index * FRAGMENT_BYTES;
        let bytes = link.new_packet(IPV4_HEADER_LEN + fragment.len());
        bytes[IPV4_HEADER_LEN..].copy_from_slice(fragment);
        write_header(bytes, (from, GUEST), protocol, fragment.len());
        let mut ip = Ipv4Packet::new_unchecked(bytes);
        ip.set_ident(id);
        ip.set_dont_frag(false);
        ip.set_frag_offset(offset as u16);
        ip.set_more_frags(offset + fragment.len() < payload.len());
        ip.fill_checksum();
    }
}

fn write_header(
    bytes: &mut [u8],
    (src_addr, dst_addr): (Ipv4Addr, Ipv4Addr),
    next_header: IpProtocol,
    payload_len: usize,
) {
    Ipv4Repr { src_addr, dst_addr, next_header, payload_len, hop_limit: 64 }
        .emit(&mut Ipv4Packet::new_unchecked(bytes), &ChecksumCapabilities::default());
}
