//! A fake registry on loopback, for what the real one cannot be made to do.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rig::oci::{Image, Layer};
use tempfile::tempdir;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) body: String,
    pub(crate) received: Instant,
    /// How many came before it.
    pub(crate) number: usize,
    headers: HashMap<String, String>,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

pub(crate) struct Answer {
    status: u16,
    headers: String,
    pub(crate) body: Vec<u8>,
    cut_at: usize,
}

impl Answer {
    pub(crate) fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), cut_at: usize::MAX }
    }

    /// Breaks the connection after this much of the body.
    pub(crate) fn cut_at(self, bytes: usize) -> Self {
        Self { cut_at: bytes, ..self }
    }

    pub(crate) fn with(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }
}

/// The one layer of the image that a mock has under every name: 64 KiB that do not compress.
pub(crate) fn layer() -> Layer {
    let mut content = vec![0; 64 << 10];
    blake3::Hasher::new().finalize_xof().fill(&mut content);
    Layer::new().file("a", content)
}

pub(crate) struct Mock {
    pub(crate) address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// `answer` gets each request, with what a plain registry would answer. It ignores ranges.
    pub(crate) fn start(answer: impl Fn(&Request, Answer) -> Answer + Send + 'static) -> Self {
        let layout = tempdir().expect("make a folder");
        let manifest = Image::new([layer()]).write(layout.path(), "a");
        let blobs = read_blobs(&layout.path().join("blobs/sha256"));
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen");
        let address = listener.local_addr().expect("have an address");
        let requests = Arc::new(Mutex::new(Vec::new()));
        let mock = Self { address, requests: requests.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut requests = requests.lock().expect("lock the requests");
                let Ok(request) = receive(&stream, requests.len()) else { continue };
                let name =
                    if request.path.contains("/manifests/") { &manifest } else { &request.path };
                let usual = match name.split_once("sha256:").and_then(|(_, hex)| blobs.get(hex)) {
                    Some(blob) => Answer::new(200, blob.clone()),
                    None => Answer::new(404, ""),
                };
                let answer = answer(&request, usual);
                requests.push(request);
                _ = send(&stream, &answer);
            }
        });
        mock
    }

    pub(crate) fn image(&self) -> String {
        format!("{}/app", self.address)
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().expect("lock the requests").clone()
    }
}

fn read_blobs(folder: &Path) -> HashMap<String, Vec<u8>> {
    let files = fs::read_dir(folder).expect("list the blobs").flatten();
    files
        .map(|file| (file.file_name().display().to_string(), fs::read(file.path()).expect("read")))
        .collect()
}

fn receive(stream: &TcpStream, number: usize) -> io::Result<Request> {
    let mut input = BufReader::new(stream);
    let lines = input.by_ref().lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = lines.first().and_then(|line| line.split(' ').nth(1));
    let path = path.ok_or(io::ErrorKind::InvalidData)?.to_owned();
    let pairs = lines.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = pairs.map(|(k, v)| (k.to_lowercase(), v.to_owned())).collect();
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    let body = io::read_to_string(input.take(length.unwrap_or(0)))?;
    Ok(Request { path, body, received: Instant::now(), number, headers })
}

fn send(mut stream: &TcpStream, answer: &Answer) -> io::Result<()> {
    let Answer { status, headers, body, cut_at } = answer;
    let length = body.len();
    let head = format!("Connection: close\r\nContent-Length: {length}\r\n{headers}");
    stream.write_all(format!("HTTP/1.1 {status} Mock\r\n{head}\r\n").as_bytes())?;
    stream.write_all(&body[..length.min(*cut_at)])
}
