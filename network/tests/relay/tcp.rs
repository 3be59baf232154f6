//! Connections.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, WouldBlock};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;

use crate::guest::{Guest, PATIENCE, SERVER, pattern};

fn rest_of(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn finish(mut stream: &TcpStream, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
}

fn reset(stream: TcpStream) {
    set_socket_linger(stream, Some(Duration::ZERO)).unwrap();
}

#[test]
fn a_listed_server_answers_and_the_others_are_refused_with_a_reason() {
    let Some(guest) = Guest::with("198.51.100.7:80 203.0.113.0/24") else { return };
    let shut = ["198.51.100.7:81", "198.51.100.8:80", "203.0.113.1:80"];
    guest.internet.serve(SERVER, "hello");
    for server in shut {
        guest.internet.serve(server, "private");
        assert_eq!(
            [guest.get(server), guest.get(server)],
            [Err(ConnectionRefused), Err(ConnectionRefused)]
        );
    }
    assert_eq!(guest.get(SERVER).unwrap(), "hello");
    assert_eq!(
        guest.relay.refusals(),
        [
            "tcp 198.51.100.7:81: no rule allows it",
            "tcp 198.51.100.8:80: no rule allows it",
            "tcp 203.0.113.1:80: it is the worker's own address, which only a rule for that address opens",
        ]
    );
}

#[test]
fn public_leaves_the_host_closed_but_for_what_is_listed() {
    let Some(guest) = Guest::with("public 203.0.113.1:8080") else { return };
    for server in [SERVER, "203.0.113.1:80", "203.0.113.1:8080"] {
        guest.internet.serve(server, server);
    }
    assert_eq!(guest.get(SERVER).unwrap(), SERVER);
    assert_eq!(guest.get("203.0.113.1:8080").unwrap(), "203.0.113.1:8080");
    assert_eq!(guest.get("203.0.113.1:80"), Err(ConnectionRefused));
}

#[test]
fn an_allowed_server_that_is_not_there_fails_as_it_would_outside() {
    let Some(guest) = Guest::with("public") else { return };
    assert_eq!(guest.get(SERVER), Err(ConnectionRefused));
    assert_eq!(guest.get("192.0.2.7:80"), Err(HostUnreachable));
    assert_eq!(guest.relay.refusals(), [""; 0]);
}

#[test]
fn much_data_passes_both_ways_at_once() {
    let Some(guest) = Guest::with(SERVER) else { return };
    let ((ours, theirs), data) = (guest.pair(), pattern(16 << 20));
    thread::scope(|scope| {
        for end in [&ours, &theirs] {
            scope.spawn(|| finish(end, &data));
            scope.spawn(|| assert!(rest_of(end) == data));
        }
    });
}

#[test]
fn either_side_may_finish_first_and_nothing_is_left_open() {
    let Some(guest) = Guest::with(SERVER) else { return };
    let at_rest = guest.relay.descriptors();
    for guest_first in [true, false] {
        let (ours, theirs) = guest.pair();
        let (first, second) = if guest_first { (ours, theirs) } else { (theirs, ours) };
        finish(&first, b"question");
        assert_eq!(rest_of(&second), b"question");
        finish(&second, b"answer");
        assert_eq!(rest_of(&first), b"answer");
    }
    rig::wait_until("closed sockets", PATIENCE, || guest.relay.descriptors() == at_rest);
}

#[test]
fn a_reader_that_stalls_holds_up_its_writer_and_nobody_else() {
    let Some(guest) = Guest::with(SERVER) else { return };
    let data = pattern(32 << 20);
    for guest_writes in [true, false] {
        let (ours, theirs) = guest.pair();
        let (mut writer, reader) = if guest_writes { (ours, theirs) } else { (theirs, ours) };
        writer.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        let mut sent = 0;
        let stall = loop {
            assert!(sent < data.len(), "the relay took everything");
            match writer.write(&data[sent..]) {
                Ok(count) => sent += count,
                Err(error) => break error.kind(),
            }
        };
        assert_eq!(stall, WouldBlock);
        writer.shutdown(Shutdown::Write).unwrap();

        let (ours, theirs) = guest.pair();
        finish(&theirs, b"meanwhile");
        assert_eq!(rest_of(&ours), b"meanwhile");
        assert!(rest_of(&reader) == data[..sent]);
    }
}

#[test]
fn a_reset_arrives_as_one_after_the_last_words() {
    let Some(guest) = Guest::with(SERVER) else { return };
    for guest_resets in [true, false] {
        let (ours, theirs) = guest.pair();
        let (mut rude, mut other) = if guest_resets { (ours, theirs) } else { (theirs, ours) };
        rude.write_all(b"too large").unwrap();
        other.peek(&mut [0]).unwrap();
        reset(rude);
        let mut heard = Vec::new();
        assert_eq!(other.read_to_end(&mut heard).unwrap_err().kind(), ConnectionReset);
        assert_eq!(heard, b"too large");
    }
}

#[test]
fn an_upload_to_a_server_that_has_left_fails() {
    let Some(guest) = Guest::with(SERVER) else { return };
    let (mut ours, _) = guest.pair();
    let error = std::io::copy(&mut std::io::repeat(0), &mut ours).unwrap_err();
    assert_ne!(error.kind(), WouldBlock);
}

#[test]
fn connections_beyond_the_limit_are_refused_until_one_ends() {
    let Some(guest) = Guest::with(SERVER) else { return };
    let listener = guest.internet.world.enter(|| TcpListener::bind(SERVER)).unwrap();
    // The server ends no connection, but keeps none of our descriptors either.
    rustix::net::listen(&listener, 1024).unwrap();
    let mut open: Vec<_> = (0..512).map(|_| guest.connect(SERVER).unwrap()).collect();
    assert_eq!(guest.get(SERVER), Err(ConnectionRefused));
    assert!(guest.relay.refusals().contains(&"new connections: 512 are open already".into()));
    reset(open.remove(0));
    rig::wait_until("room for another", PATIENCE, || guest.connect(SERVER).is_ok());
}

#[test]
fn a_port_scan_leaves_a_short_record() {
    let Some(guest) = Guest::with(SERVER) else { return };
    for port in 100..200 {
        assert_eq!(guest.get(&format!("198.51.100.7:{port}")), Err(ConnectionRefused));
    }
    assert_eq!(guest.relay.refusals().len(), 64);
}
