//! Stands between commands and a server on loopback, and notes each request.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

/// An HTTP/1.1 proxy that lasts as long as the test's process.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<String>>,
    /// The status that every request gets, or 0 to forward them.
    refusal: AtomicU16,
}

impl Proxy {
    /// Forwards to the server at `url`.
    pub(crate) fn to(url: &str) -> Self {
        let upstream = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let url = format!("http://{}", listener.local_addr().expect("have an address"));
        let shared = Arc::<Shared>::default();
        let proxy = Self { url, shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (upstream, shared) = (upstream.clone(), shared.clone());
                thread::spawn(move || relay(&client, &TcpStream::connect(upstream)?, &shared));
            }
        });
        proxy
    }

    /// Where it listens.
    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// The requests since the last call, each as `METHOD TARGET`.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.requests.lock().expect("no thread panics"))
    }

    /// From now on, answers every request itself with this status; or, given none, forwards again.
    pub fn refuse(&self, status: Option<u16>) {
        self.shared.refusal.store(status.unwrap_or(0), Ordering::Relaxed);
    }
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, shared: &Shared) -> io::Result<()> {
    let mut incoming = BufReader::new(client);
    let mut forward = move || {
        while !incoming.fill_buf()?.is_empty() {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && incoming.read_line(&mut head)? > 0 {}
            shared
                .requests
                .lock()
                .expect("no thread panics")
                .extend(head.split(" HTTP/1.1").next().map(str::to_owned));
            let length =
                head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = io::Read::take(&mut incoming, length.unwrap_or(0));
            match shared.refusal.load(Ordering::Relaxed) {
                0 => {
                    server.write_all(head.as_bytes())?;
                    io::copy(&mut body, &mut server)?;
                }
                status => {
                    io::copy(&mut body, &mut io::sink())?;
                    write!(client, "HTTP/1.1 {status} No\r\ncontent-length: 0\r\n\r\n")?;
                }
            }
        }
        server.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope
            .spawn(move || io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Both)));
        forward()
    })
}
