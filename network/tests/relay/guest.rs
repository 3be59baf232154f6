//! A relay, and a network namespace whose card is plugged into it as QEMU's would be.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use rig::{Internet, Namespace};
use tempfile::NamedTempFile;

/// How long a test waits for something that should take a moment.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const SERVER: &str = "198.51.100.7:80";

pub(crate) struct Relay {
    pub(crate) process: Child,
    pub(crate) cable: UnixStream,
    refusals: NamedTempFile,
}

impl Relay {
    pub(crate) fn start(rules: &str) -> Self {
        let (mut cable, theirs) = UnixStream::pair().unwrap();
        let refusals = NamedTempFile::new().unwrap();
        let process = Command::new(rig::binary("examples/relay"))
            .args(["relay", "--"])
            .args(rules.split(' '))
            .stdin(OwnedFd::from(theirs))
            .stdout(refusals.reopen().unwrap())
            .spawn()
            .unwrap();
        let mut greeting = [0];
        cable.read_exact(&mut greeting).unwrap();
        assert_eq!(greeting, [holdfast_network::READY]);
        Self { process, cable, refusals }
    }

    pub(crate) fn refusals(&self) -> Vec<String> {
        fs::read_to_string(&self.refusals).unwrap().lines().map(String::from).collect()
    }

    pub(crate) fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.process.id())).unwrap()
    }

    pub(crate) fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.cable.shutdown(Shutdown::Both);
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub(crate) struct Guest {
    pub(crate) internet: Internet,
    pub(crate) relay: Relay,
    pub(crate) namespace: Namespace,
}

impl Guest {
    /// Returns `None` as [`Internet::join`] does.
    pub(crate) fn with(rules: &str) -> Option<Self> {
        if let Err(error) = open_tun() {
            rig::skip(&format!("/dev/net/tun: {error}"), "run the tests as root");
            return None;
        }
        let internet = Internet::join()?;
        let (relay, namespace) = (Relay::start(rules), Namespace::create());
        plug_in(namespace.enter(create_card), &relay.cable);
        namespace.ip("address add 192.0.0.2/29 dev eth0");
        namespace.ip("link set eth0 up txqueuelen 10000");
        namespace.ip("route add default via 192.0.0.1");
        Some(Self { internet, relay, namespace })
    }

    pub(crate) fn connect(&self, to: &str) -> io::Result<TcpStream> {
        let connect = || TcpStream::connect_timeout(&to.parse().unwrap(), PATIENCE);
        self.namespace.enter(connect).map(patient)
    }

    /// Both ends of a new connection to [`SERVER`]: the guest's, and the server's.
    pub(crate) fn pair(&self) -> (TcpStream, TcpStream) {
        let listener = self.internet.world.enter(|| TcpListener::bind(SERVER)).unwrap();
        (self.connect(SERVER).unwrap(), patient(listener.accept().unwrap().0))
    }

    pub(crate) fn get(&self, from: &str) -> Result<String, io::ErrorKind> {
        let mut stream = self.connect(from).map_err(|error| error.kind())?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        Ok(io::read_to_string(stream).unwrap().lines().last().unwrap().to_owned())
    }

    pub(crate) fn udp(&self, to: &str) -> UdpSocket {
        let socket = self.namespace.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
        socket.connect(to).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn open_tun() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/net/tun")
}

fn create_card() -> File {
    let card = open_tun().unwrap();
    // A `struct ifreq`: the name, then the flags.
    let mut request = [0; 40];
    request[..4].copy_from_slice(b"eth0");
    request[16..18].copy_from_slice(&((libc::IFF_TAP | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request has the size that this call reads and writes.
    assert_eq!(unsafe { libc::ioctl(card.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    card
}

fn plug_in(mut card: File, cable: &UnixStream) {
    let (mut from_guest, mut to_relay) = (card.try_clone().unwrap(), cable.try_clone().unwrap());
    thread::spawn(move || -> io::Result<()> {
        let mut frame = [0; 2000];
        loop {
            let length = from_guest.read(&mut frame)?;
            to_relay.write_all(&framed(&frame[..length]))?;
        }
    });
    let mut from_relay = BufReader::new(cable.try_clone().unwrap());
    thread::spawn(move || -> io::Result<()> {
        loop {
            card.write_all(&read_frame(&mut from_relay)?)?;
        }
    });
}

pub(crate) fn framed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

pub(crate) fn read_frame(mut cable: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    cable.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    cable.read_exact(&mut frame).map(|()| frame)
}

/// Bytes in which a lost, repeated or swapped piece shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rand::Rng::fill_bytes(
        &mut <rand::rngs::SmallRng as rand::SeedableRng>::seed_from_u64(1),
        &mut bytes,
    );
    bytes
}
