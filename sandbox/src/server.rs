//! A server in a [`Resident`]: starting it, hearing it, and connecting to it.

use std::time::Duration;

use guest_agent::protocol::channel::{Action, Call, News, Order};
use guest_agent::protocol::{CHUNK_BYTES, PerStream, Stream, WINDOW_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::{Binding, Ending, Inputs, Line, Machine, Resident, RunError, host};

/// The server's own. Every other is drawn at random.
const CHANNEL: u64 = 1;

/// Between two tries of a port, each of which costs an emulated guest a millisecond or two.
const KNOCK_EVERY: Duration = Duration::from_millis(25);

/// For a server to close a connection that says nothing, so that its snapshot has none open.
const KNOCK_PATIENCE: Duration = Duration::from_millis(500);

/// A program that listens on a port, and all that its snapshot depends on.
pub struct Server {
    /// Covers all that follows but the binding's secrets and live files.
    pub identity: String,
    /// Its VM, with its user and its working folder.
    pub machine: Machine,
    /// What makes that VM its own.
    pub binding: Binding,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Its own files, which are mounted read-only.
    pub code: Option<Inputs>,
    /// On the guest's loopback.
    pub port: u16,
    /// For it to listen there.
    pub start_timeout: Duration,
}

impl Resident {
    /// Passes the server's output on until it ends, and says why. `start` is for one that has not run.
    pub(crate) async fn follow(
        &self,
        start: Option<&Server>,
        print: impl Fn(Stream, Vec<u8>),
    ) -> RunError {
        let mut call = start.map(|Server { argv, code, .. }| {
            let places = code.as_ref().map(|code| code.places.clone()).unwrap_or_default();
            plain(Action::Serve { argv: argv.clone(), places })
        });
        let following = async {
            loop {
                let Line { mut orders, news } = self.connect();
                let received = PerStream::default();
                orders.send(Order::Open { channel: CHANNEL, call: call.clone(), received }).await;
                while let Some(news) = news.next().await {
                    match news {
                        News::Opened { .. } | News::Took(_) => call = None,
                        News::Output(stream, data) => print(stream, data),
                        News::Refused(cause) => return RunError::Lost(cause),
                        News::Ended(ending) => return ended(ending.into()),
                    }
                }
                // It is paused for its snapshot.
                sleep(KNOCK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            ending = following => ending,
            cause = self.ended() => RunError::Lost(cause),
        }
    }

    pub(crate) async fn until_listening(&self, port: u16) {
        loop {
            sleep(KNOCK_EVERY).await;
            let mut line = self.connect();
            let call = Call { timeout: Some(KNOCK_PATIENCE), ..plain(Action::Connect(port)) };
            line.orders.send(open(call)).await;
            line.orders.send(Order::EndInput).await;
            let mut ending = None;
            while ending.is_none()
                && let Some(news) = line.news.next().await
            {
                ending = if let News::Ended(it) = news { Some(Ending::from(it)) } else { None };
            }
            line.orders.send(Order::Close).await;
            if ending.is_some_and(|it| !matches!(it, Ending::NotRunnable(_))) {
                return;
            }
        }
    }

    /// A connection to a port of the guest's loopback. One that is refused only closes.
    pub fn dial(&self, port: u16) -> DuplexStream {
        let ((ours, theirs), line) = (tokio::io::duplex(2 * CHUNK_BYTES), self.connect());
        tokio::spawn(carry(line, port, theirs));
        ours
    }
}

/// Ends when either side closes. HTTP has no use for half a connection.
async fn carry(Line { mut orders, news }: Line, port: u16, socket: DuplexStream) {
    orders.send(open(plain(Action::Connect(port)))).await;
    let (orders, (mut reader, mut writer)) = (Mutex::new(orders), tokio::io::split(socket));
    let (took, mut passed_on) = watch::channel(0);
    let inward = async {
        let (mut buffer, mut sent) = (Vec::with_capacity(CHUNK_BYTES), 0);
        while reader.read_buf(&mut buffer).await.ok()? > 0 {
            sent += buffer.len() as u64;
            passed_on.wait_for(|&took| sent.saturating_sub(took) <= WINDOW_BYTES).await.ok()?;
            orders.lock().await.send(Order::Input(buffer.clone())).await;
            buffer.clear();
        }
        Some(())
    };
    let outward = async {
        let (mut received, mut acknowledged) = (PerStream::<u64>::default(), 0);
        loop {
            match news.next().await? {
                News::Opened { .. } => {}
                News::Took(bytes) => drop(took.send_replace(bytes)),
                News::Output(_, data) => {
                    writer.write_all(&data).await.ok()?;
                    received.stdout += data.len() as u64;
                }
                News::Refused(_) | News::Ended(_) => return Some(()),
            }
            // Until then the guest holds it, and each message wakes the guest.
            if received.stdout - acknowledged >= 2 * CHUNK_BYTES as u64 {
                orders.lock().await.send(Order::Acknowledge(received)).await;
                acknowledged = received.stdout;
            }
        }
    };
    tokio::select! { _ = inward => {} _ = outward => {} }
    orders.lock().await.send(Order::Close).await;
}

fn plain(action: Action) -> Call {
    Call { action, user: None, workdir: None, timeout: None }
}

fn open(call: Call) -> Order {
    let channel = u64::from_le_bytes(host::random().unwrap_or_default());
    Order::Open { channel, call: Some(call), received: PerStream::default() }
}

fn ended(ending: Ending) -> RunError {
    RunError::Template(match ending {
        Ending::NotRunnable(cause) => cause,
        Ending::Signalled(signal) => format!("its server was killed by signal {signal}"),
        other => format!("its server {other}"),
    })
}
