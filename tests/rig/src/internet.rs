//! A small internet that a test has to itself, with no way out to the real one.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord};

use crate::namespace::{Namespace, ip};

/// Set in the copy of a test that runs in namespaces.
const INSIDE: &str = "HOLDFAST_TEST_INSIDE_NAMESPACES";

const NAME_SERVER: &str = "198.51.100.53";

/// The test's own process is the host. A cable leads from it to the world, which has every address
/// in `198.51.100.0/24` and the host's name server.
pub struct Internet {
    /// Where servers listen.
    pub world: Namespace,
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    addresses: BTreeMap<String, Ipv4Addr>,
    asked: Vec<String>,
}

impl Internet {
    /// The host's address on the cable.
    pub const HOST: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

    /// Runs the calling test again in namespaces of its own, where this returns `Some`. All that
    /// the test starts is then in there too, so fetch what it needs (such as [`crate::kernel`])
    /// first. Out here this returns `None`, once the copy has passed:
    ///
    /// ```no_run
    /// let Some(internet) = holdfast_rig::Internet::join() else { return };
    /// ```
    pub fn join() -> Option<Self> {
        if env::var_os(INSIDE).is_none() {
            run_again_inside();
            return None;
        }
        let world = Namespace::create();
        ip("link set lo up");
        ip(&format!("link add name cable type veth peer name cable netns {}", world.path()));
        ip(&format!("address add {}/24 dev cable", Self::HOST));
        ip("link set cable up");
        world.ip("address add 203.0.113.2/24 dev cable");
        world.ip("link set cable up");
        world.ip("route add local 198.51.100.0/24 dev lo");
        ip("route add 198.51.100.0/24 via 203.0.113.2");

        replace("/etc/resolv.conf", &format!("nameserver {NAME_SERVER}\n"));
        replace("/etc/nsswitch.conf", "hosts: files dns\n");
        let socket = world.enter(|| UdpSocket::bind((NAME_SERVER, 53))).expect("serve DNS");
        let zone = Arc::<Mutex<Zone>>::default();
        let served = Arc::clone(&zone);
        thread::spawn(move || serve_names(&socket, &served));
        Some(Self { world, zone })
    }

    /// Gives `name` an address.
    pub fn name(&self, name: &str, address: Ipv4Addr) {
        self.zone.lock().expect("lock the zone").addresses.insert(name.into(), address);
    }

    /// Every name that the name server has been asked for.
    pub fn names_asked(&self) -> Vec<String> {
        self.zone.lock().expect("lock the zone").asked.clone()
    }

    /// Answers every HTTP request to `address`, in the world or on the host, with `text`. Returns
    /// once the host has fetched it, which is the control for a sandbox that cannot.
    pub fn serve(&self, address: &str, text: &str) {
        let address: SocketAddrV4 = address.parse().expect("an address and a port");
        let bind = || TcpListener::bind(address).expect("listen");
        let listener = if *address.ip() == Self::HOST { bind() } else { self.world.enter(bind) };
        let response = format!("HTTP/1.0 200 OK\r\n\r\n{text}");
        let expected = response.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let request = BufReader::new(&client).lines().map_while(Result::ok);
                request.take_while(|line| !line.is_empty()).for_each(drop);
                _ = client.write_all(response.as_bytes());
            }
        });
        let mut control = std::net::TcpStream::connect(address).expect("reach the server");
        control.write_all(b"GET / HTTP/1.0\r\n\r\n").expect("ask the server");
        assert!(io::read_to_string(control).expect("hear the server") == expected);
    }
}

fn run_again_inside() {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            unshare.arg("--map-root-user");
        }
        unshare.args(["--net", "--mount", "--"]);
        unshare
    };
    if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
        return crate::programs::skip("namespaces cannot be made", "run the tests as root");
    }
    let thread = thread::current();
    let test = thread.name().expect("a test's thread bears its name");
    let mut copy = unshare();
    copy.arg(env::current_exe().expect("find the running test")).args(["--exact", test]);
    let output = copy.arg("--nocapture").env(INSIDE, "1").output().expect("run the test again");
    let report = String::from_utf8_lossy(&output.stdout);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

/// Hides a file, if there is one, behind `text`. Only this test's mount namespace sees that.
fn replace(path: &str, text: &str) {
    if Path::new(path).exists() {
        let file = tempfile::NamedTempFile::new().expect("create a scratch file");
        fs::write(&file, text).expect("write a scratch file");
        rustix::fs::fchmod(&file, 0o644.into()).expect("let every user read");
        rustix::mount::mount_bind(file.path(), path).expect("mount over a file in /etc");
    }
}

fn serve_names(socket: &UdpSocket, zone: &Mutex<Zone>) {
    let mut bytes = [0; 512];
    while let Ok((count, client)) = socket.recv_from(&mut bytes) {
        let mut reply = Packet::parse(&bytes[..count]).expect("a DNS query").into_reply();
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        let name = reply.questions[0].qname.clone();
        let mut zone = zone.lock().expect("lock the zone");
        zone.asked.push(name.to_string());
        match zone.addresses.get(&name.to_string()) {
            Some(&address) => {
                let address = RData::A(address.into());
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, 0, address));
            }
            None => *reply.rcode_mut() = RCODE::NameError,
        }
        _ = socket.send_to(&reply.build_bytes_vec().expect("a DNS reply"), client);
    }
}
