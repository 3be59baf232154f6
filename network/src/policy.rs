//! Whether a sandbox may reach an address: a pure function of its rules, the host's own
//! addresses, and what its resolver has answered.

use std::collections::BTreeSet;
use std::mem;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;

use crate::closed::{Kind, closed};
use crate::rule::{Hosts, Rule};

/// At least this many of the latest answers hold, whatever their age, since programs keep an
/// address for longer than they are told to. Even a crawler connects before it needs more.
const REMEMBERED_ANSWERS: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("no rule allows it")]
    Unlisted,
    #[error("it is {0}, which only a rule for that address opens")]
    Closed(Kind),
}

pub(crate) struct Policy {
    rules: Vec<Rule>,
    pub(crate) host: Vec<Ipv4Net>,
    /// Addresses, each with the index of a rule whose name led to it. When `answers` is full it
    /// replaces `older_answers`.
    answers: BTreeSet<(Ipv4Addr, usize)>,
    older_answers: BTreeSet<(Ipv4Addr, usize)>,
}

impl Policy {
    pub(crate) fn new(rules: Vec<Rule>, host: Vec<Ipv4Net>) -> Self {
        Self { rules, host, answers: BTreeSet::new(), older_answers: BTreeSet::new() }
    }

    pub(crate) fn may_reach(&self, to: SocketAddrV4) -> Result<(), Denial> {
        let (address, closed) = (*to.ip(), closed(*to.ip(), &self.host));
        let opens = |(index, rule): (usize, &Rule)| {
            rule.ports.contains(&to.port())
                && match (&rule.hosts, closed) {
                    (_, Some(closed)) => lists(rule, address, closed.widest_rule),
                    (Hosts::Public, None) => true,
                    (Hosts::Range(range), None) => range.contains(&address),
                    (Hosts::Name(_) | Hosts::Below(_), None) => {
                        let answer = (address, index);
                        self.answers.contains(&answer) || self.older_answers.contains(&answer)
                    }
                }
        };
        if self.rules.iter().enumerate().any(opens) {
            return Ok(());
        }
        self.may_learn(address).and(Err(Denial::Unlisted))
    }

    /// `name` is in lower case, with no final dot.
    pub(crate) fn may_look_up(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.hosts == Hosts::Public || names(rule, name))
    }

    /// Notes that `name` has `address`, unless the guest is not to be told so.
    pub(crate) fn learn(&mut self, name: &str, address: Ipv4Addr) -> Result<(), Denial> {
        self.may_learn(address)?;
        if self.answers.len() >= REMEMBERED_ANSWERS {
            self.older_answers = mem::take(&mut self.answers);
        }
        let naming = self.rules.iter().enumerate().filter(|(_, rule)| names(rule, name));
        self.answers.extend(naming.map(|(index, _)| (address, index)));
        Ok(())
    }

    /// An address that is closed on every port is none of the guest's business.
    fn may_learn(&self, address: Ipv4Addr) -> Result<(), Denial> {
        let Some(closed) = closed(address, &self.host) else { return Ok(()) };
        let is_listed = self.rules.iter().any(|rule| lists(rule, address, closed.widest_rule));
        if is_listed { Ok(()) } else { Err(Denial::Closed(closed.kind)) }
    }
}

fn lists(rule: &Rule, address: Ipv4Addr, widest: Ipv4Net) -> bool {
    matches!(&rule.hosts, Hosts::Range(range) if range.contains(&address) && widest.contains(range))
}

fn names(rule: &Rule, name: &str) -> bool {
    match &rule.hosts {
        Hosts::Name(listed) => listed == name,
        Hosts::Below(domain) => name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.')),
        Hosts::Public | Hosts::Range(_) => false,
    }
}

#[cfg(test)]
mod tests;
