//! Datagrams.

use std::io::ErrorKind::ConnectionRefused;
use std::net::UdpSocket;
use std::thread;

use crate::guest::{Guest, SERVER, pattern};

fn serve_echo(guest: &Guest, address: &str) {
    let server = guest.internet.world.enter(|| UdpSocket::bind(address)).unwrap();
    thread::spawn(move || {
        let mut bytes = vec![0; 1 << 16];
        while let Ok((count, client)) = server.recv_from(&mut bytes) {
            server.send_to(&bytes[..count], client).unwrap();
        }
    });
}

fn echo(socket: &UdpSocket, data: &[u8]) -> Result<Vec<u8>, std::io::ErrorKind> {
    let mut bytes = vec![0; 1 << 16];
    let count = socket.send(data).and_then(|_| socket.recv(&mut bytes));
    Ok(bytes[..count.map_err(|error| error.kind())?].to_vec())
}

#[test]
fn datagrams_of_every_size_come_back_whole() {
    let Some(guest) = Guest::with(SERVER) else { return };
    serve_echo(&guest, SERVER);
    let socket = guest.udp(SERVER);
    for data in [0, 1, 1472, 1473, 2952, 65_507].map(pattern) {
        assert!(echo(&socket, &data).unwrap() == data, "{} bytes", data.len());
    }
}

#[test]
fn an_unlisted_or_deaf_port_is_refused() {
    let Some(guest) = Guest::with(SERVER) else { return };
    let unlisted = "198.51.100.7:81";
    serve_echo(&guest, unlisted);
    let from_host = UdpSocket::bind("0.0.0.0:0").unwrap();
    from_host.connect(unlisted).unwrap();
    assert_eq!(echo(&from_host, b"control").unwrap(), b"control");

    assert_eq!(echo(&guest.udp(unlisted), b"hello"), Err(ConnectionRefused));
    assert_eq!(echo(&guest.udp(SERVER), b"hello"), Err(ConnectionRefused));
    assert_eq!(guest.relay.refusals(), ["udp 198.51.100.7:81: no rule allows it"]);
}

#[test]
fn flows_beyond_the_limit_replace_old_ones() {
    let Some(guest) = Guest::with(SERVER) else { return };
    serve_echo(&guest, SERVER);
    let at_rest = guest.relay.descriptors();
    let sockets: Vec<_> = (0..300).map(|_| guest.udp(SERVER)).collect();
    for socket in sockets.iter().chain(&sockets[..1]) {
        assert_eq!(echo(socket, b"hello").unwrap(), b"hello");
    }
    assert_eq!(guest.relay.descriptors(), at_rest + 256);
}
