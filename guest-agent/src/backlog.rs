//! One output stream, kept until the host acknowledges it.
//!
//! ```text
//! 0 ........ acknowledged ........ sent ........ length ........ limit
//!  forgotten |      in flight      |   waiting   |
//! ```

use std::collections::VecDeque;

use crate::protocol::{CHUNK_BYTES, WINDOW_BYTES};

pub(crate) struct Backlog {
    /// The bytes from `acknowledged` on, in blocks, so that growing never needs twice the memory.
    blocks: VecDeque<Vec<u8>>,
    /// The offset of the first block: at most `acknowledged`.
    start: u64,
    acknowledged: u64,
    sent: u64,
    length: u64,
    limit: u64,
    truncated: bool,
}

impl Backlog {
    pub(crate) fn new(limit: u64) -> Self {
        let blocks = VecDeque::new();
        Self { blocks, start: 0, acknowledged: 0, sent: 0, length: 0, limit, truncated: false }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn truncated(&self) -> bool {
        self.truncated
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.sent == self.length
    }

    /// Whether to keep reading, with `capacity` bytes of memory to hold unacknowledged output.
    pub(crate) fn has_room(&self, capacity: u64) -> bool {
        self.length == self.limit || self.length - self.acknowledged < capacity
    }

    /// Keeps as much of `data` as the limit allows.
    pub(crate) fn append(&mut self, data: &[u8]) {
        let kept = (data.len() as u64).min(self.limit - self.length);
        self.truncated |= kept < data.len() as u64;
        self.length += kept;

        let mut rest = &data[..kept as usize];
        while !rest.is_empty() {
            match self.blocks.back_mut().filter(|block| block.len() < CHUNK_BYTES) {
                Some(block) => {
                    let (now, later) = rest.split_at(rest.len().min(CHUNK_BYTES - block.len()));
                    block.extend_from_slice(now);
                    rest = later;
                }
                None => self.blocks.push_back(Vec::with_capacity(CHUNK_BYTES)),
            }
        }
    }

    /// The next piece to send and its offset, if there is one and the window allows it.
    pub(crate) fn next_chunk(&mut self) -> Option<(u64, Vec<u8>)> {
        if self.sent == self.length || self.sent - self.acknowledged >= WINDOW_BYTES {
            return None;
        }
        let (offset, position) = (self.sent, (self.sent - self.start) as usize);
        let data = self.blocks[position / CHUNK_BYTES][position % CHUNK_BYTES..].to_vec();
        self.sent += data.len() as u64;
        Some((offset, data))
    }

    pub(crate) fn acknowledge(&mut self, received: u64) {
        self.acknowledged = received.clamp(self.acknowledged, self.length);
        self.sent = self.sent.max(self.acknowledged);
        while self.acknowledged - self.start >= CHUNK_BYTES as u64 {
            self.blocks.pop_front();
            self.start += CHUNK_BYTES as u64;
        }
    }

    /// Forgets what has been sent, and all but the last so many bytes of the rest.
    pub(crate) fn keep_only(&mut self, bytes: u64) {
        self.acknowledge(self.sent.max(self.length.saturating_sub(bytes)));
    }

    /// Starts again after `received`: whatever was in flight went to a host that has gone.
    pub(crate) fn rewind(&mut self, received: u64) {
        self.acknowledge(received);
        self.sent = self.acknowledged;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Debug, Clone)]
    enum Step {
        Write(usize),
        Deliver,
        Acknowledge,
        LoseAChunkAndReattach,
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            (0..3 * CHUNK_BYTES).prop_map(Step::Write),
            Just(Step::Deliver),
            Just(Step::Acknowledge),
            Just(Step::LoseAChunkAndReattach),
        ]
    }

    fn deliver(backlog: &mut Backlog, host: &mut Vec<u8>) -> bool {
        let Some((offset, data)) = backlog.next_chunk() else { return false };
        assert_eq!(offset, host.len() as u64);
        host.extend(data);
        true
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_host_gets_every_byte_once_up_to_the_limit(
            steps in prop::collection::vec(step(), 0..60),
            limit in 0..2 * WINDOW_BYTES,
        ) {
            let mut backlog = Backlog::new(limit);
            let (mut written, mut host) = (Vec::new(), Vec::new());
            for step in steps {
                match step {
                    Step::Write(length) => {
                        let from = written.len();
                        written.extend((from..from + length).map(|at| (at % 251) as u8));
                        backlog.append(&written[from..]);
                    }
                    Step::Deliver => _ = deliver(&mut backlog, &mut host),
                    Step::Acknowledge => backlog.acknowledge(host.len() as u64),
                    Step::LoseAChunkAndReattach => {
                        backlog.next_chunk();
                        backlog.rewind(host.len() as u64);
                    }
                }
            }
            backlog.acknowledge(host.len() as u64);
            while deliver(&mut backlog, &mut host) {
                backlog.acknowledge(host.len() as u64);
            }
            prop_assert!(host == written[..written.len().min(limit as usize)]);
            prop_assert_eq!(backlog.truncated(), written.len() as u64 > limit);
            prop_assert!(backlog.blocks.len() <= 1);
        }
    }
}
