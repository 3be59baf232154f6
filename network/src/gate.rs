//! The one place where a flow or a look-up is let through, and the record of those that were not.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use crate::policy::{Denial, Policy};
use crate::{Rule, host};

/// New connections and UDP flows. Each leaves state in the host's kernel and its NAT for a minute.
const MAX_FLOWS_PER_SECOND: NonZeroU32 = NonZeroU32::new(500).unwrap();

/// A cloud's resolver allows a whole host about a thousand.
const MAX_LOOK_UPS_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).unwrap();

/// The first few explain a failure. A port scan explains nothing more.
const MAX_RECORDED_REFUSALS: usize = 64;

/// How long the host's addresses are believed before they are read again.
const HOST_ADDRESSES_LAST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Admit,
    /// The guest is told at once.
    Refuse,
    /// The packet is dropped, so that the guest tries again and is slowed rather than failed.
    Delay,
}

pub(crate) struct Gate {
    policy: Policy,
    host_read_at: Instant,
    flows: DefaultDirectRateLimiter,
    look_ups: DefaultDirectRateLimiter,
    recorded: BTreeSet<String>,
}

impl Gate {
    pub(crate) fn new(rules: Vec<Rule>) -> io::Result<Self> {
        Ok(Self {
            policy: Policy::new(rules, host::own_addresses()?),
            host_read_at: Instant::now(),
            flows: RateLimiter::direct(Quota::per_second(MAX_FLOWS_PER_SECOND)),
            look_ups: RateLimiter::direct(Quota::per_second(MAX_LOOK_UPS_PER_SECOND)),
            recorded: BTreeSet::new(),
        })
    }

    pub(crate) fn flow(&mut self, protocol: &str, to: SocketAddrV4) -> Verdict {
        let allowed =
            self.refresh().and_then(|()| self.policy.may_reach(to).map_err(io::Error::other));
        if let Err(reason) = allowed {
            self.record(format_args!("{protocol} {to}"), reason);
            Verdict::Refuse
        } else if self.flows.check().is_err() {
            self.record(
                "new connections",
                format_args!("slowed to {MAX_FLOWS_PER_SECOND} a second"),
            );
            Verdict::Delay
        } else {
            Verdict::Admit
        }
    }

    pub(crate) fn look_up(&mut self, name: &str) -> Verdict {
        if !self.policy.may_look_up(name) {
            self.record(format_args!("name {name}"), Denial::Unlisted);
            Verdict::Refuse
        } else if self.look_ups.check().is_err() {
            self.record("look-ups", format_args!("slowed to {MAX_LOOK_UPS_PER_SECOND} a second"));
            Verdict::Delay
        } else {
            Verdict::Admit
        }
    }

    /// Whether the guest may be told that `name` has `address`, which the name's rules then open.
    pub(crate) fn answer(&mut self, name: &str, address: Ipv4Addr) -> bool {
        let learnt = self.policy.learn(name, address);
        learnt.map_err(|why| self.record(format_args!("name {name} at {address}"), why)).is_ok()
    }

    /// Prints a refusal, once.
    pub(crate) fn record(&mut self, subject: impl Display, reason: impl Display) {
        if self.recorded.len() < MAX_RECORDED_REFUSALS {
            let line = format!("{subject}: {reason}\n");
            if self.recorded.insert(line.clone()) {
                // A full disk must not take the network down.
                let _ = io::stdout().write_all(line.as_bytes());
            }
        }
    }

    fn refresh(&mut self) -> io::Result<()> {
        if self.host_read_at.elapsed() >= HOST_ADDRESSES_LAST {
            (self.policy.host, self.host_read_at) = (host::own_addresses()?, Instant::now());
        }
        Ok(())
    }
}
