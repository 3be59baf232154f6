//! No packet is sent here, which is why these are the only tests of the special ranges.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A public address, a private one, and a range that is routed to the host as a whole.
const HOST: [&str; 3] = ["203.0.113.1/32", "10.0.0.4/32", "198.51.100.16/28"];

const METADATA: [&str; 4] = ["169.254.169.254", "100.100.100.200", "168.63.129.16", "192.0.0.192"];

fn policy(rules: &str) -> Policy {
    let rules = rules.split_whitespace().map(|rule| rule.parse().unwrap()).collect();
    Policy::new(rules, HOST.map(|range| range.parse().unwrap()).into())
}

fn reaches(policy: &Policy, to: &str) -> bool {
    policy.may_reach(to.parse().unwrap()).is_ok()
}

#[test]
fn rules_open_what_they_list_and_no_more() {
    for (rules, open, shut) in [
        ("", "", "192.0.2.7:80"),
        ("192.0.2.7", "192.0.2.7:1 192.0.2.7:65535", "192.0.2.8:1 192.0.2.7:0"),
        ("192.0.2.7:80 192.0.2.8:81", "192.0.2.7:80 192.0.2.8:81", "192.0.2.7:81"),
        ("192.0.2.0/25:80-81", "192.0.2.0:80 192.0.2.127:81", "192.0.2.128:80 192.0.2.1:82"),
        ("public:443", "192.0.2.7:443", "192.0.2.7:80 10.1.1.1:443"),
        ("public", "172.15.255.255:1 172.32.0.0:1", "172.16.0.0:1 172.31.255.255:1"),
        ("public", "100.63.255.255:1 100.128.0.0:1", "100.64.0.0:1 100.127.255.255:1"),
        ("public", "203.0.113.2:1 198.51.100.32:1", "203.0.113.1:1 198.51.100.20:1"),
        ("public", "223.255.255.255:1", "224.0.0.1:1 255.255.255.255:1 0.0.0.0:1 127.0.0.2:1"),
        ("public", "", "192.0.0.1:53 192.0.0.2:80 192.0.0.3:80"),
        // A closed range opens to a rule that lies within it.
        ("10.0.0.0/8", "10.1.1.1:1", "10.0.0.4:1 192.168.0.1:1"),
        ("10.1.0.0/16:80", "10.1.1.1:80", "10.1.1.1:81 10.2.1.1:80"),
        ("10.0.0.0/7", "11.1.1.1:1", "10.1.1.1:1"),
        ("0.0.0.0/0", "192.0.2.7:1", "10.1.1.1:1 127.0.0.1:1 203.0.113.1:1 169.254.0.1:1"),
        // The host and the metadata services open only one address at a time.
        ("203.0.113.0/24", "203.0.113.2:1", "203.0.113.1:1"),
        ("203.0.113.1:80", "203.0.113.1:80", "203.0.113.1:22 10.0.0.4:80"),
        ("198.51.100.16/28 127.0.0.0/8 0.0.0.0/8", "", "198.51.100.20:1 127.0.0.1:1 0.0.0.0:1"),
        ("169.254.0.0/16", "169.254.1.1:80", "169.254.169.254:80 169.254.170.2:80"),
        ("100.64.0.0/10 168.63.0.0/16", "168.63.0.1:1", "100.100.100.200:80 168.63.129.16:80"),
        ("169.254.169.254:80", "169.254.169.254:80", ""),
    ] {
        let policy = policy(rules);
        open.split_whitespace().for_each(|to| assert!(reaches(&policy, to), "{rules}: {to}"));
        shut.split_whitespace().for_each(|to| assert!(!reaches(&policy, to), "{rules}: {to}"));
    }
}

#[test]
fn only_listed_names_are_looked_up() {
    let listed = policy("example.org:443 *.example.net 0.0.0.0/0");
    for name in ["example.org", "a.example.net", "a.b.example.net"] {
        assert!(listed.may_look_up(name), "{name}");
    }
    for name in ["a.example.org", "example.org.test", "example.net", "anexample.net", "org"] {
        assert!(!listed.may_look_up(name) && policy("public").may_look_up(name), "{name}");
    }
}

#[test]
fn a_name_opens_its_own_ports_on_the_addresses_that_it_had() {
    let mut policy = policy("example.org:443 example.net:80");
    assert!(!reaches(&policy, "192.0.2.7:443"));
    policy.learn("example.org", Ipv4Addr::new(192, 0, 2, 7)).unwrap();
    assert!(reaches(&policy, "192.0.2.7:443"));
    assert!(!reaches(&policy, "192.0.2.7:80") && !reaches(&policy, "192.0.2.8:443"));
}

#[test]
fn a_private_name_needs_its_address_listed_and_gets_only_those_ports() {
    let address = Ipv4Addr::new(10, 1, 1, 1);
    let denial = policy("db.test").learn("db.test", address);
    assert_eq!(denial, Err(Denial::Closed("a private address")));

    let mut policy = policy("db.test 10.1.0.0/16:5432");
    policy.learn("db.test", address).unwrap();
    assert!(reaches(&policy, "10.1.1.1:5432"));
    assert_eq!(policy.may_reach(SocketAddrV4::new(address, 22)), Err(Denial::Unlisted));
}

#[test]
fn endless_answers_push_out_only_old_ones() {
    let mut policy = policy("*.test");
    let nth = |n: usize| SocketAddrV4::new(Ipv4Addr::from(0x0b00_0000 + n as u32), 80);
    let count = 2 * REMEMBERED_ANSWERS + 1;
    (0..count).for_each(|n| policy.learn("a.test", *nth(n).ip()).unwrap());
    assert!(policy.may_reach(nth(count - REMEMBERED_ANSWERS)).is_ok());
    assert!(policy.may_reach(nth(0)).is_err());
}

/// An address of the host, of a metadata service, or anywhere in a special range.
fn special_address() -> impl Strategy<Value = Ipv4Addr> {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
                  192.0.0.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3";
    let ranges = ranges.split(' ').chain(HOST).map(|range| range.parse::<Ipv4Net>().unwrap());
    let singles = METADATA.map(|address| address.parse::<Ipv4Addr>().unwrap().into());
    (prop::sample::select(ranges.chain(singles).collect::<Vec<_>>()), any::<u32>())
        .prop_map(|(range, bits)| range.network() | (range.hostmask() & Ipv4Addr::from(bits)))
}

fn around(address: Ipv4Addr, prefix: u8) -> Ipv4Net {
    Ipv4Net::new(address, prefix).unwrap().trunc()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_name_or_wide_range_opens_a_special_address_and_listing_it_does(
        address in special_address(), port in 1u16.., prefix in 0u8..4,
    ) {
        let to = SocketAddrV4::new(address, port);
        let mut wide = policy(&format!("public a.test *.test {}", around(address, prefix)));
        prop_assert!(wide.learn("a.test", address).is_err());
        prop_assert!(matches!(wide.may_reach(to), Err(Denial::Closed(_))));
        prop_assert!(policy(&to.to_string()).may_reach(to).is_ok());
    }

    #[test]
    fn no_range_opens_the_host_wherever_it_is(address: u32, prefix in 0u8..32) {
        let address = Ipv4Addr::from(address);
        let mut policy = policy(&format!("public a.test {}", around(address, prefix)));
        // As when the host gains an address while a sandbox runs.
        let _ = policy.learn("a.test", address);
        policy.host.push(address.into());
        prop_assert!(policy.may_reach(SocketAddrV4::new(address, 22)).is_err());
    }

    #[test]
    fn rules_together_open_just_what_one_of_them_opens(
        address in prop_oneof![special_address(), any::<u32>().prop_map(Ipv4Addr::from)],
        shapes in prop::collection::vec((0u8..=32, 1u16..4, any::<u8>()), 0..5),
    ) {
        let rules: Vec<_> = shapes.into_iter().map(|(prefix, port, stray)| {
            let near = Ipv4Addr::from(address.to_bits() ^ u32::from(stray));
            format!("{}:{port}", around(near, prefix))
        }).collect();
        let reached = |rules: &str| policy(rules).may_reach(SocketAddrV4::new(address, 2)).is_ok();
        prop_assert_eq!(reached(&rules.join(" ")), rules.iter().any(|rule| reached(rule)));
    }
}
