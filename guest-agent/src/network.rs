//! The guest's network interfaces. What they reach is decided on the host.

use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};

use crate::failure::Doing;

const CARD: &str = "eth0";

/// Every guest has the same address, on a link of its own. No real host is in this range.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 248);

/// The resolver too.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);

pub(crate) fn raise_loopback() -> io::Result<()> {
    // As under Docker, any user may ping and may listen on any port.
    fs::write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647")?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    raise("lo")
}

/// Brings up the card, with a default route and a resolver.
pub(crate) fn connect() -> io::Result<()> {
    // A kernel without IPv6 has no such file.
    let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{CARD}/disable_ipv6"), "1");
    set_address(libc::SIOCSIFADDR, ADDRESS)
        .and_then(|()| set_address(libc::SIOCSIFNETMASK, NETMASK))
        .and_then(|()| raise(CARD))
        .and_then(|()| add_default_route())
        .and_then(|()| fs::write("/etc/resolv.conf", format!("nameserver {GATEWAY}\n")))
        .doing("bring up the virtio network card")
}

fn raise(interface: &str) -> io::Result<()> {
    let mut request = request_for(interface);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`.
    unsafe { control(libc::SIOCSIFFLAGS, &request) }
}

fn set_address(operation: libc::c_ulong, address: Ipv4Addr) -> io::Result<()> {
    let mut request = request_for(CARD);
    request.ifr_ifru.ifru_addr = socket_address(address);
    // SAFETY: both operations that set an address read one `ifreq`.
    unsafe { control(operation, &request) }
}

fn add_default_route() -> io::Result<()> {
    // SAFETY: an `rtentry` is numbers and one pointer, which may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_gateway = socket_address(GATEWAY);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: SIOCADDRT reads one `rtentry`.
    unsafe { control(libc::SIOCADDRT, &route) }
}

fn request_for(interface: &str) -> libc::ifreq {
    // SAFETY: an `ifreq` is numbers and one pointer, which may be null.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *slot = byte as libc::c_char;
    }
    request
}

/// A `sockaddr_in`: two bytes of port, then the address.
fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

/// # Safety
///
/// `operation` must read no more than one `T`, and write nothing.
unsafe fn control<T>(operation: libc::c_ulong, argument: &T) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the caller vouches for the type, and `argument` outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), operation as _, std::ptr::from_ref(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
