//! The guest's DNS server.
//!
//! No query is forwarded. An allowed name is looked up as any program on the host would, and a
//! refused one is not looked up at all, so DNS carries nothing out that the rules do not allow.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use rustix::event::{EventfdFlags, PollFlags};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, PacketFlag, Question, RCODE, ResourceRecord, TYPE};

use crate::gate::{Gate, Verdict};
use crate::link::{GATEWAY, Link};
use crate::packet::{Flow, send_udp};
use crate::relay::Ready;
use crate::{host, rule};

pub(crate) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(GATEWAY, 53);

/// Each takes a thread. A query beyond these is dropped, and the guest asks again.
const MAX_PENDING_LOOK_UPS: usize = 64;

/// Beside the longest name, these fit into the 512 bytes that every client accepts.
const MAX_ADDRESSES: usize = 15;

/// The host's resolver does not pass on the real figure.
const TTL_SECONDS: u32 = 30;

pub(crate) struct Resolver {
    pending: usize,
    finish: mpsc::Sender<(Query, Option<Vec<Ipv4Addr>>)>,
    finished: mpsc::Receiver<(Query, Option<Vec<Ipv4Addr>>)>,
    /// Readable while `finished` may hold something.
    bell: Arc<OwnedFd>,
}

struct Query {
    flow: Flow,
    id: u16,
    question: Question<'static>,
    /// As rules spell it, or `None` if no rule could.
    name: Option<String>,
}

impl Resolver {
    pub(crate) fn new() -> io::Result<Self> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (finish, finished) = mpsc::channel();
        Ok(Self { pending: 0, finish, finished, bell: Arc::new(bell) })
    }

    pub(crate) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        (self.bell.as_fd(), PollFlags::IN)
    }

    pub(crate) fn receive(&mut self, link: &mut Link, gate: &mut Gate, flow: Flow, data: &[u8]) {
        let Some(query) = Query::parse(flow, data) else { return };
        match query.name.as_deref().map_or(Verdict::Refuse, |name| gate.look_up(name)) {
            // Not `Refused`, which some clients retry until they time out.
            Verdict::Refuse => query.reply(link, RCODE::NameError, &[]),
            Verdict::Admit if query.question.qtype != TYPE::A.into() => {
                query.reply(link, RCODE::NoError, &[]);
            }
            Verdict::Admit if self.pending < MAX_PENDING_LOOK_UPS => self.look_up(query),
            Verdict::Admit | Verdict::Delay => {}
        }
    }

    /// Answers the queries whose look-ups have ended.
    pub(crate) fn advance(&mut self, link: &mut Link, gate: &mut Gate, ready: &Ready) {
        if !ready.has(self.bell.as_fd()) {
            return;
        }
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        for (query, addresses) in self.finished.try_iter() {
            self.pending -= 1;
            let (Some(name), Some(addresses)) = (&query.name, addresses) else {
                query.reply(link, RCODE::ServerFailure, &[]);
                continue;
            };
            let open = addresses.into_iter().filter(|&address| gate.answer(name, address));
            let open: Vec<_> = open.take(MAX_ADDRESSES).collect();
            let code = if open.is_empty() { RCODE::NameError } else { RCODE::NoError };
            query.reply(link, code, &open);
        }
    }

    fn look_up(&mut self, query: Query) {
        let (finish, bell) = (self.finish.clone(), Arc::clone(&self.bell));
        let spawned = thread::Builder::new().spawn(move || {
            let addresses = query.name.as_deref().and_then(host::look_up);
            let _ = finish.send((query, addresses));
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        });
        self.pending += usize::from(spawned.is_ok());
    }
}

impl Query {
    fn parse(flow: Flow, data: &[u8]) -> Option<Self> {
        let message = simple_dns::Packet::parse(data).ok()?;
        let [question] = &message.questions[..] else { return None };
        if message.has_flags(PacketFlag::RESPONSE) || message.opcode() != OPCODE::StandardQuery {
            return None;
        }
        let labels: Vec<_> = question.qname.as_bytes().collect();
        let name = String::from_utf8(labels.join(&b'.').to_ascii_lowercase()).ok();
        let name = name.and_then(|name| rule::parse_name(&name).ok());
        Some(Self { flow, id: message.id(), question: question.clone().into_owned(), name })
    }

    fn reply(&self, link: &mut Link, code: RCODE, addresses: &[Ipv4Addr]) {
        let mut reply = simple_dns::Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        *reply.rcode_mut() = code;
        reply.questions.push(self.question.clone());
        reply.answers.extend(addresses.iter().map(|&address| {
            let name = self.question.qname.clone();
            ResourceRecord::new(name, CLASS::IN, TTL_SECONDS, RData::A(address.into()))
        }));
        if let Ok(bytes) = reply.build_bytes_vec_compressed() {
            send_udp(link, self.flow, &bytes);
        }
    }
}
