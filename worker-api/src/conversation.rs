//! One call from its start to its ending, over as many connections as that takes.
//!
//! The guest keeps output until this end has passed it on, and this end keeps input until the guest
//! has. So when a connection breaks, each goes on from what the other has.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use bucket_layout::Surroundings;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt};
use guest_agent::protocol::{PerStream, WINDOW_BYTES};
use tokio::sync::mpsc;

use crate::{CHUNK_BYTES, Call, Ending, News, Order, Refusal, Stream, Why};

/// Output is acknowledged in steps of this, well before the guest would have to wait.
const ACKNOWLEDGE_EVERY: u64 = WINDOW_BYTES / 4;

/// No honest guest gets further ahead, with both streams together.
const MAX_UNDELIVERED_BYTES: usize = 3 * WINDOW_BYTES as usize;

/// However quickly connections break.
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(50);

/// A connection to a channel that has answered its [`Order::Open`].
pub struct Wire {
    /// An error means that it has broken.
    pub orders: Pin<Box<dyn Sink<Order, Error = ()> + Send>>,
    /// So does its end.
    pub news: BoxStream<'static, Result<News, Refusal>>,
    /// How much input the guest had then.
    pub received: u64,
}

/// The way to one sandbox, wherever it is by now.
pub trait Dial {
    /// Why there is none.
    type Error: From<Refusal>;

    /// It tries for as long as there is hope.
    fn dial(&mut self, open: Order) -> impl Future<Output = Result<Wire, Self::Error>>;
}

/// What the user of a call holds.
pub struct Handles {
    /// In pieces of any size. Dropping it ends the input.
    pub input: mpsc::Sender<Vec<u8>>,
    /// For [`Order::Resize`], [`Order::Signal`] and [`Order::Close`], which overtake input.
    pub control: mpsc::UnboundedSender<Order>,
    /// Dropping it closes the call.
    pub output: mpsc::Receiver<(Stream, Vec<u8>)>,
}

/// What [`converse`] holds.
pub struct Ends {
    input: Option<mpsc::Receiver<Vec<u8>>>,
    control: mpsc::UnboundedReceiver<Order>,
    output: mpsc::Sender<(Stream, Vec<u8>)>,
}

/// Both, connected.
pub fn wiring() -> (Handles, Ends) {
    let (input, control, output) = (mpsc::channel(1), mpsc::unbounded_channel(), mpsc::channel(2));
    let handles = Handles { input: input.0, control: control.0, output: output.1 };
    (handles, Ends { input: Some(input.1), control: control.1, output: output.0 })
}

/// A call that its user closes is [`Ending::Stopped`].
pub async fn converse<D: Dial>(
    mut way: D,
    surroundings: &Surroundings,
    call: Call,
    ends: Ends,
) -> Result<Ending, D::Error> {
    let channel = u128::from_le_bytes(surroundings.id()) as u64;
    let (input, took, delivered, size) = Default::default();
    let (mut talk, mut call) = (Talk { ends, input, took, delivered, size }, Some(call));
    loop {
        let mut wire =
            way.dial(Order::Open { channel, call: call.take(), received: talk.delivered }).await?;
        if let Some(ending) = talk.over(&mut wire).await {
            let _ = wire.orders.send(Order::Close).await;
            return Ok(ending?);
        }
        tokio::time::sleep(BETWEEN_CONNECTIONS).await;
    }
}

struct Talk {
    ends: Ends,
    /// From `took` on, sent or not.
    input: VecDeque<u8>,
    took: u64,
    delivered: PerStream<u64>,
    /// The last [`Order::Resize`], which may have been lost.
    size: Option<Order>,
}

impl Talk {
    /// None if the wire breaks first.
    async fn over(&mut self, wire: &mut Wire) -> Option<Result<Ending, Refusal>> {
        let end_of_input = self.took + self.input.len() as u64;
        if !(self.took..=end_of_input).contains(&wire.received) {
            return Some(Err(Refusal::new(Why::Failed, "the guest has lost track of the input")));
        }
        let (mut sent, mut has_ended_input, mut acknowledged) =
            (wire.received, false, self.delivered);
        let (mut undelivered, mut undelivered_bytes, mut ending) = (VecDeque::new(), 0, None);
        if let Some(size) = self.size.clone() {
            wire.orders.send(size).await.ok()?;
        }
        while ending.is_none() || !undelivered.is_empty() {
            let in_flight = (sent - self.took) as usize;
            let unsent = self.input.len() - in_flight;
            let due =
                unsent.min(CHUNK_BYTES).min((WINDOW_BYTES as usize).saturating_sub(in_flight));
            let Ends { input, control, output } = &mut self.ends;
            let order = tokio::select! {
                biased;
                Some(order) = control.recv() => match order {
                    Order::Close => return Some(Ok(Ending::Stopped)),
                    Order::Resize(_) => self.size.insert(order).clone(),
                    other => other,
                },
                permit = output.reserve(), if !undelivered.is_empty() => {
                    let Ok(permit) = permit else { return Some(Ok(Ending::Stopped)) };
                    let (stream, data): (Stream, Vec<u8>) = undelivered.pop_front()?;
                    self.delivered[stream] += data.len() as u64;
                    undelivered_bytes -= data.len();
                    permit.send((stream, data));
                    if self.delivered[stream] < acknowledged[stream] + ACKNOWLEDGE_EVERY {
                        continue;
                    }
                    acknowledged = self.delivered;
                    Order::Acknowledge(acknowledged)
                }
                () = output.closed() => return Some(Ok(Ending::Stopped)),
                () = async {}, if due > 0 => {
                    sent += due as u64;
                    Order::Input(self.input.range(in_flight..in_flight + due).copied().collect())
                }
                () = async {}, if unsent == 0 && input.is_none() && !has_ended_input => {
                    has_ended_input = true;
                    Order::EndInput
                }
                news = wire.news.next(), if ending.is_none() && undelivered_bytes < MAX_UNDELIVERED_BYTES => {
                    match news? {
                        Ok(News::Output(stream, data)) if !data.is_empty() => {
                            undelivered_bytes += data.len();
                            undelivered.push_back((stream, data));
                        }
                        Ok(News::Took(took)) => {
                            let took = took.clamp(self.took, sent);
                            self.input.drain(..(took - self.took) as usize);
                            self.took = took;
                        }
                        Ok(News::Ended(ended)) => ending = Some(ended),
                        Ok(News::Refused(cause)) => return Some(Err(Refusal::new(Why::Failed, cause))),
                        Ok(_) => {}
                        Err(refusal) => return Some(Err(refusal)),
                    }
                    continue;
                }
                more = async { input.as_mut()?.recv().await }, if unsent == 0 && input.is_some() => {
                    match more {
                        Some(data) => self.input.extend(data),
                        None => *input = None,
                    }
                    continue;
                }
            };
            wire.orders.send(order).await.ok()?;
        }
        ending.map(Ok)
    }
}
