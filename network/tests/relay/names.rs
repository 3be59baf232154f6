//! The resolver, and what its answers open.

use std::io::ErrorKind::ConnectionRefused;
use std::net::Ipv4Addr;

use rig::Internet;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};

use crate::guest::{Guest, SERVER};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);

pub(crate) fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let mut query = Packet::new_query(7);
    let name = Name::new_unchecked(name);
    query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    query.build_bytes_vec().unwrap()
}

fn ask(guest: &Guest, name: &str, kind: TYPE) -> (RCODE, Vec<Ipv4Addr>) {
    let (socket, mut bytes) = (guest.udp("192.0.0.1:53"), [0; 512]);
    socket.send(&query(name, kind)).unwrap();
    let count = socket.recv(&mut bytes).unwrap();
    let reply = Packet::parse(&bytes[..count]).unwrap();
    assert_eq!((reply.id(), reply.questions[0].qname.to_string()), (7, name.to_owned()));
    let addresses = reply.answers.iter().map(|record| match &record.rdata {
        RData::A(record) => record.address.into(),
        other => panic!("{other:?}"),
    });
    (reply.rcode(), addresses.collect())
}

#[test]
fn an_answer_opens_the_ports_of_its_name() {
    let Some(guest) = Guest::with("*.good.test:80") else { return };
    guest.internet.name("www.good.test", ADDRESS);
    guest.internet.serve(SERVER, "hello");
    guest.internet.serve("198.51.100.7:81", "private");

    assert_eq!(guest.get(SERVER), Err(ConnectionRefused));
    assert_eq!(ask(&guest, "WWW.Good.test", TYPE::A), (RCODE::NoError, vec![ADDRESS]));
    assert_eq!(guest.get(SERVER).unwrap(), "hello");
    assert_eq!(guest.get("198.51.100.7:81"), Err(ConnectionRefused));
    assert_eq!(ask(&guest, "gone.good.test", TYPE::A), (RCODE::NameError, vec![]));
}

#[test]
fn the_name_server_hears_only_of_allowed_names_and_addresses() {
    let Some(guest) = Guest::with("good.test") else { return };
    for name in ["good.test", "bad.test", "leak.good.test", "good.test\0.bad.test"] {
        guest.internet.name(name, ADDRESS);
        let is_good = name == "good.test";
        let code = if is_good { RCODE::NoError } else { RCODE::NameError };
        assert_eq!(ask(&guest, name, TYPE::AAAA), (code, vec![]));
        assert_eq!(ask(&guest, name, TYPE::TXT), (code, vec![]));
        assert_eq!(ask(&guest, name, TYPE::A), (code, Vec::from_iter(is_good.then_some(ADDRESS))));
    }
    assert_eq!(guest.internet.names_asked(), ["good.test"]);
    assert_eq!(
        guest.relay.refusals(),
        ["name bad.test: no rule allows it", "name leak.good.test: no rule allows it"]
    );
}

#[test]
fn public_resolves_every_name_but_hides_a_closed_address() {
    let Some(guest) = Guest::with("public") else { return };
    guest.internet.name("any.test", ADDRESS);
    guest.internet.name("host.test", Internet::HOST);
    assert_eq!(ask(&guest, "any.test", TYPE::A), (RCODE::NoError, vec![ADDRESS]));
    assert_eq!(ask(&guest, "host.test", TYPE::A), (RCODE::NameError, vec![]));
    assert!(guest.relay.refusals()[0].starts_with("name host.test at 203.0.113.1: it is the work"));
}

#[test]
fn a_name_server_that_is_down_is_not_taken_for_an_unknown_name() {
    let Some(guest) = Guest::with("public") else { return };
    guest.internet.world.ip("route replace prohibit 198.51.100.53 table local");
    guest.internet.world.enter(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")).unwrap();
    assert_eq!(ask(&guest, "any.test", TYPE::A), (RCODE::ServerFailure, vec![]));
}
