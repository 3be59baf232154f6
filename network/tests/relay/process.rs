//! The relay's own life.

use std::io::{Read, Write};
use std::net::Shutdown;

use crate::guest::{Guest, PATIENCE, SERVER};

#[test]
fn it_sleeps_while_its_connections_are_silent_and_ends_with_its_guest() {
    let Some(mut guest) = Guest::with(SERVER) else { return };
    let (mut ours, mut theirs) = guest.pair();
    let (half_closed, _other_half) = guest.pair();
    half_closed.shutdown(Shutdown::Write).unwrap();

    // Asleep, and not once woken, for fifty looks in a row.
    let mut looks = Vec::new();
    rig::wait_until("a relay at rest", PATIENCE, || {
        let status = guest.relay.proc("status");
        let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
        looks.push((status.contains("(sleeping)"), switches.collect::<String>()));
        looks.last_chunk::<50>().is_some_and(|last| last.iter().all(|it| it.0 && *it == last[0]))
    });

    ours.write_all(b"!").unwrap();
    theirs.read_exact(&mut [0]).unwrap();
    guest.relay.cable.shutdown(Shutdown::Both).unwrap();
    assert!(guest.relay.process.wait().unwrap().success());
    assert_eq!(theirs.read(&mut [0]).unwrap(), 0);
}
