//! What the relay asks of the host, other than sockets.

use std::ffi::CString;
use std::net::Ipv4Addr;
use std::{fs, io, ptr};

use ipnet::Ipv4Net;

/// The routing tables. Unlike the list of interfaces, they also show a range that is routed to
/// this machine as a whole, as a cloud's load balancer or alias addresses are.
const ROUTES: &str = "/proc/thread-self/net/fib_trie";

/// Every address at which a socket would reach this machine.
pub(crate) fn own_addresses() -> io::Result<Vec<Ipv4Net>> {
    let routes = fs::read_to_string(ROUTES)
        .map_err(|cause| io::Error::other(format!("cannot read {ROUTES}: {cause}")))?;
    Ok(local_routes(&routes))
}

fn local_routes(routes: &str) -> Vec<Ipv4Net> {
    let (mut found, mut address, mut table_applies) = (Vec::new(), "", false);
    for line in routes.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Main:" | "Local:"] => table_applies = true,
            // A transparent proxy's table claims every address, but only for marked packets.
            ["Id", _] => table_applies = false,
            ["|--", leaf] => address = leaf,
            [prefix, _, "LOCAL", ..] if table_applies => {
                found.extend(format!("{address}{prefix}").parse::<Ipv4Net>());
            }
            _ => {}
        }
    }
    found
}

/// Asks the host's resolver, and blocks. An unknown name has no addresses; `None` is a failure.
///
/// The standard library cannot tell those two apart, and would ask for IPv6 as well.
pub(crate) fn look_up(name: &str) -> Option<Vec<Ipv4Addr>> {
    let name = CString::new(name).ok()?;
    // SAFETY: an `addrinfo` is numbers and pointers, for which zero is valid.
    let mut hints: libc::addrinfo = unsafe { std::mem::zeroed() };
    (hints.ai_family, hints.ai_socktype) = (libc::AF_INET, libc::SOCK_STREAM);
    let mut list = ptr::null_mut();
    // SAFETY: every pointer is valid, or null where that is allowed.
    match unsafe { libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut list) } {
        0 => {}
        libc::EAI_NONAME | libc::EAI_NODATA => return Some(Vec::new()),
        _ => return None,
    }
    let (mut addresses, mut next) = (Vec::new(), list);
    // SAFETY: the list is valid until it is freed, and holds only the family that was asked for.
    unsafe {
        while let Some(entry) = next.as_ref() {
            let address = entry.ai_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
            addresses.push(Ipv4Addr::from(u32::from_be(address.s_addr)));
            next = entry.ai_next;
        }
        libc::freeaddrinfo(list);
    }
    Some(addresses)
}

/// Makes every thread the user and the group `id`, for good.
pub(crate) fn become_user(id: u32) -> io::Result<()> {
    // SAFETY: an empty list is not read, and the other calls take only numbers.
    let done = unsafe {
        libc::setgroups(0, ptr::null()) == 0 && libc::setgid(id) == 0 && libc::setuid(id) == 0
    };
    if done { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_routes_of_the_usual_tables_are_the_hosts() {
        let routes = "Id 100:
              |-- 0.0.0.0
                 /0 host LOCAL
            Local:
              +-- 0.0.0.0/0 2 0 2
                 |-- 198.51.100.0
                    /28 host LOCAL
                    /24 link UNICAST
                 |-- 203.0.113.1
                    /32 host LOCAL
                 |-- 203.0.113.255
                    /32 link BROADCAST";
        let expected = ["198.51.100.0/28", "203.0.113.1/32"].map(|it| it.parse().unwrap());
        assert_eq!(local_routes(routes), expected);
    }
}
