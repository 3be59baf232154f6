//! A guest that sends nonsense. Every packet is addressed to the test's own server or resolver.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::thread;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rig::Internet;
use simple_dns::TYPE;
use smoltcp::wire::{Ipv4Packet, TcpPacket};

use crate::guest::{PATIENCE, Relay, SERVER, framed, read_frame};
use crate::names::query;

const GUEST: [u8; 4] = [192, 0, 0, 2];
const RESOLVER: [u8; 4] = [192, 0, 0, 1];
const REMOTE: [u8; 4] = [198, 51, 100, 7];

const ETHERNET: [u8; 12] = [2; 12];
const TCP: u8 = 6;
const UDP: u8 = 17;
const SYN: u8 = 2;
const ACK: u8 = 16;

/// The guest's ports, each with one connection at a time.
const PORTS: u16 = 8;

/// What the relay last said on a connection: its next sequence number, and ours.
type Numbers = (u32, u32);

fn frame(protocol: u8, to: [u8; 4], payload: &[u8], spoil: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let length = (20 + payload.len() as u16).to_be_bytes();
    let mut head = [0x45, 0, length[0], length[1], 0, 0, 0, 0, 64, protocol, 0, 0];
    spoil(&mut head);
    let mut packet = [&head[..], &GUEST, &to, payload].concat();
    if let Ok(mut ip) = Ipv4Packet::new_checked(&mut packet) {
        ip.fill_checksum();
    }
    framed(&[&ETHERNET[..], &[8, 0], &packet].concat())
}

fn datagram(port: u16, to: u16, data: &[u8]) -> Vec<u8> {
    [[port, to, 8 + data.len() as u16, 0].map(u16::to_be_bytes).as_flattened(), data].concat()
}

/// With a right checksum and nearly right numbers, so that it gets deep into the state machine.
fn segment(random: &mut SmallRng, port: u16, (theirs, ours): Numbers) -> Vec<u8> {
    let mut near = |number: u32| {
        let reach = *[0, 0, 0, 0, 2, 2000, 70_000, i32::MAX].choose(random).unwrap();
        number.wrapping_add_signed(random.random_range(-reach..=reach)).to_be_bytes()
    };
    let numbers = [near(ours), near(theirs)];
    let any = random.random();
    let flags = *[SYN, ACK, ACK, ACK, ACK, ACK, ACK, ACK | 1, any].choose(random).unwrap();
    let (mss, scale) = (random.random::<u16>().to_be_bytes(), random.random_range(0..20));
    let options = [2, 4, mss[0] & random.random::<u8>(), mss[1], 3, 3, scale, 1];
    let window = *[0u16, 1, 1000, u16::MAX].choose(random).unwrap();
    let head = [port, 80].map(u16::to_be_bytes);
    let rest = [u16::from_be_bytes([7 << 4, flags]), window, 0, 0].map(u16::to_be_bytes);
    let parts = [head.as_flattened(), numbers.as_flattened(), rest.as_flattened(), &options];
    let mut segment = [parts.concat(), noise(random)].concat();
    let (from, to) = (Ipv4Addr::from(GUEST).into(), Ipv4Addr::from(REMOTE).into());
    TcpPacket::new_unchecked(&mut segment).fill_checksum(&from, &to);
    segment
}

fn noise(random: &mut SmallRng) -> Vec<u8> {
    let most = *[0, 0, 30, 1400].choose(random).unwrap();
    (0..random.random_range(0..=most)).map(|_| random.random()).collect()
}

fn spoil(random: &mut SmallRng, bytes: &mut [u8]) {
    for _ in 0..random.random_range(0..3) {
        bytes[random.random_range(0..bytes.len())] = random.random();
    }
}

fn nonsense(random: &mut SmallRng, numbers: &[Numbers]) -> Vec<u8> {
    let port = random.random_range(0..PORTS);
    match random.random_range(0..1000) {
        0 => framed(&vec![0; 70_000]),
        1..50 => framed(&noise(random)),
        50..100 => framed(&[&ETHERNET[..], &[8, 6, 0, 1, 8, 0, 6, 4], &noise(random)].concat()),
        100..200 => {
            let protocol = *[1, TCP, UDP, 47].choose(random).unwrap();
            frame(protocol, REMOTE, &noise(random), |head| spoil(random, head))
        }
        200..250 => frame(UDP, REMOTE, &datagram(port, 80, &noise(random)), |it| spoil(random, it)),
        250..400 => {
            let mut query = [query("good.test", TYPE::A), noise(random)].concat();
            spoil(random, &mut query[..27]);
            frame(UDP, RESOLVER, &datagram(port, 53, &query), |_| ())
        }
        _ => frame(TCP, REMOTE, &segment(random, port, numbers[usize::from(port)]), |_| ()),
    }
}

#[test]
fn nothing_that_a_guest_sends_ends_or_stops_the_relay() {
    let Some(internet) = Internet::join() else { return };
    let listener = internet.world.enter(|| TcpListener::bind(SERVER)).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &client, &mut &client));
        }
    });
    let mut relay = Relay::start("198.51.100.7:80 good.test");
    let (hear, heard) = mpsc::channel();
    let mut cable = BufReader::new(relay.cable.try_clone().unwrap());
    thread::spawn(move || while read_frame(&mut cable).is_ok_and(|it| hear.send(it).is_ok()) {});

    let (mut random, mut numbers) = (SmallRng::seed_from_u64(1), [(0, 0); PORTS as usize]);
    let mut echoed = 0;
    for _ in 0..5000 {
        let mut burst: Vec<_> = (0..10).flat_map(|_| nonsense(&mut random, &numbers)).collect();
        // The relay answers this by itself, to a port that nothing else uses.
        burst.extend(frame(UDP, RESOLVER, &datagram(PORTS, 53, &query("a", TYPE::A)), |_| ()));
        relay.cable.write_all(&burst).unwrap();
        loop {
            let frame = heard.recv_timeout(PATIENCE).expect("an answer from the relay");
            let Ok(ip) = Ipv4Packet::new_checked(&frame[14..]) else { continue };
            match (u8::from(ip.next_header()), TcpPacket::new_checked(ip.payload())) {
                (UDP, _) if ip.payload()[2..4] == PORTS.to_be_bytes() => break,
                (TCP, Ok(tcp)) if tcp.dst_port() < PORTS => {
                    let next = tcp.seq_number() + tcp.segment_len();
                    numbers[usize::from(tcp.dst_port())] =
                        (next.0 as u32, tcp.ack_number().0 as u32);
                    echoed += tcp.payload().len();
                }
                _ => {}
            }
        }
    }
    assert!(echoed > 0, "no connection got as far as carrying data");
    assert_eq!(relay.process.try_wait().unwrap(), None);
}
