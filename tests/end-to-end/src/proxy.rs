//! Stands between commands and a server on loopback, and notes each request.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// An HTTP/1.1 proxy that lasts as long as the test's process.
pub struct Proxy {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Forwards to the server at `url`.
    pub fn to(url: &str) -> Self {
        let upstream = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let url = format!("http://{}", listener.local_addr().expect("have an address"));
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let noted = requests.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (upstream, noted) = (upstream.clone(), noted.clone());
                thread::spawn(move || relay(&client, &TcpStream::connect(upstream)?, &noted));
            }
        });
        Self { url, requests }
    }

    /// Where it listens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The requests since the last call, each as `METHOD TARGET`.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().expect("no thread panics"))
    }
}

fn relay(
    mut client: &TcpStream,
    mut server: &TcpStream,
    noted: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut incoming = BufReader::new(client);
    let mut forward = move || {
        while !incoming.fill_buf()?.is_empty() {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && incoming.read_line(&mut head)? > 0 {}
            noted
                .lock()
                .expect("no thread panics")
                .extend(head.split(" HTTP/1.1").next().map(str::to_owned));
            let length =
                head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            server.write_all(head.as_bytes())?;
            io::copy(&mut io::Read::take(&mut incoming, length.unwrap_or(0)), &mut server)?;
        }
        server.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope
            .spawn(move || io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Both)));
        forward()
    })
}
