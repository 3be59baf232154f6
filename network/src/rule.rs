//! One entry of a job's `network.allow`, as users write it.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::Ipv4Net;

/// Rules of one sandbox. They reach its relay as arguments, and every connection tries them all.
pub const MAX_RULES: usize = 1000;

/// The limits of DNS itself.
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

const ALL_PORTS: RangeInclusive<u16> = 1..=u16::MAX;

/// Hosts that a sandbox may reach by TCP and UDP, and on which ports: `HOSTS[:PORT[-PORT]]`.
///
/// The hosts are `public`, `example.org`, `*.example.org`, `192.0.2.7` or `192.0.2.0/24`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub(crate) hosts: Hosts,
    pub(crate) ports: RangeInclusive<u16>,
}

/// Names are in lower case, with no final dot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hosts {
    Public,
    Name(String),
    /// Every name under this one, at any depth, but not the name itself.
    Below(String),
    Range(Ipv4Net),
}

/// Why some text is not a [`Rule`], in one line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{:.80}` is not a network rule: {cause}", .text.escape_debug().to_string())]
pub struct BadRule {
    text: String,
    cause: String,
}

impl FromStr for Rule {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Self, BadRule> {
        parse(&text.trim().to_ascii_lowercase())
            .map_err(|cause| BadRule { text: text.to_owned(), cause })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Public => write!(f, "public"),
            Hosts::Name(name) if name == "public" => write!(f, "public."),
            Hosts::Name(name) => write!(f, "{name}"),
            Hosts::Below(name) => write!(f, "*.{name}"),
            Hosts::Range(range) if range.prefix_len() == 32 => write!(f, "{}", range.addr()),
            Hosts::Range(range) => write!(f, "{range}"),
        }?;
        match (self.ports.start(), self.ports.end()) {
            _ if self.ports == ALL_PORTS => Ok(()),
            (first, last) if first == last => write!(f, ":{first}"),
            (first, last) => write!(f, ":{first}-{last}"),
        }
    }
}

fn parse(text: &str) -> Result<Rule, String> {
    if let Some((scheme, rest)) = text.split_once("://") {
        return Err(format!(
            "it is a URL; write the host and port, as in `{}`",
            hint(scheme, rest)
        ));
    }
    let before_prefix = text.split('/').next().unwrap_or_default();
    if text.starts_with('[') || before_prefix.parse::<Ipv6Addr>().is_ok() {
        return Err("sandboxes have no IPv6; write a name or an IPv4 address".into());
    }
    if text.contains(|c: char| c == ',' || c.is_whitespace()) {
        return Err("it holds a comma or a space; write each rule as an entry of its own".into());
    }
    Ok(match text.split_once(':') {
        Some((hosts, ports)) => Rule { hosts: parse_hosts(hosts)?, ports: parse_ports(ports)? },
        None => Rule { hosts: parse_hosts(text)?, ports: ALL_PORTS },
    })
}

/// The rule that the author of a URL is likely to have meant.
fn hint(scheme: &str, rest: &str) -> String {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let Ok(mut rule) = parse(host) else { return "example.org:443".into() };
    match scheme {
        "https" if rule.ports == ALL_PORTS => rule.ports = 443..=443,
        "http" if rule.ports == ALL_PORTS => rule.ports = 80..=80,
        _ => {}
    }
    rule.to_string()
}

fn parse_hosts(text: &str) -> Result<Hosts, String> {
    match text {
        "" => Err("it names no host; write a name, an address, a range or `public`".into()),
        "*" => Err("`*` needs a domain after it; for the whole internet, write `public`".into()),
        "public" => Ok(Hosts::Public),
        _ if is_numeric(text) => parse_range(text).map(Hosts::Range),
        _ => match text.strip_prefix("*.") {
            Some(name) => parse_name(name).map(Hosts::Below),
            None => parse_name(text).map(Hosts::Name),
        },
    }
}

/// No top-level domain is a number, so this was meant as an address.
fn is_numeric(text: &str) -> bool {
    let host = text.split('/').next().unwrap_or_default();
    let last = host.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_range(text: &str) -> Result<Ipv4Net, String> {
    let (address, prefix) = text.split_once('/').unwrap_or((text, "32"));
    let address: Ipv4Addr = address
        .parse()
        .map_err(|_| "an address is four numbers from 0 to 255, with no leading zeros")?;
    let range = prefix.parse().ok().and_then(|prefix| Ipv4Net::new(address, prefix).ok());
    match range.ok_or("what follows `/` must be a prefix length from 0 to 32")? {
        range if range == range.trunc() => Ok(range),
        range => Err(format!(
            "a range begins at its first address; write `{}`, or `{address}` for the one host",
            range.trunc()
        )),
    }
}

/// Checks a name that is in lower case already, and drops its final dot.
pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_plain = |c: &char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.');
    match name.chars().find(|c| !is_plain(c)) {
        Some('/') => Err("a rule cannot hold a path; write only the host and port".into()),
        Some('*') => Err("`*` can only come first, as in `*.example.org`".into()),
        Some(c) if !c.is_ascii() => Err("write an international name in its `xn--` form".into()),
        Some(c) => Err(format!("a name cannot hold `{}`", c.escape_debug())),
        None if name.len() > MAX_NAME_BYTES => {
            Err(format!("a name has at most {MAX_NAME_BYTES} characters"))
        }
        None if name.split('.').any(|label| !(1..=MAX_LABEL_BYTES).contains(&label.len())) => {
            Err(format!("each part of a name has 1 to {MAX_LABEL_BYTES} characters"))
        }
        None => Ok(name.to_owned()),
    }
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => {
            Err("what follows `:` must be a port from 1 to 65535, or a span like 8000-8099".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_printed_plainly_and_reads_back_the_same() {
        for (written, plain) in [
            ("public", "public"),
            ("PUBLIC:443", "public:443"),
            ("public.", "public."),
            (" Example.ORG. ", "example.org"),
            ("example.org:443", "example.org:443"),
            ("example.org:1-65535", "example.org"),
            ("*.example.org:443", "*.example.org:443"),
            ("3com.example", "3com.example"),
            ("registry:5000", "registry:5000"),
            ("192.0.2.7", "192.0.2.7"),
            ("192.0.2.7/32:8080", "192.0.2.7:8080"),
            ("192.0.2.0/24", "192.0.2.0/24"),
            ("192.0.2.0/24:8000-8099", "192.0.2.0/24:8000-8099"),
            ("0.0.0.0/0", "0.0.0.0/0"),
        ] {
            let rule: Rule = written.parse().unwrap();
            assert_eq!(rule.to_string(), plain);
            assert_eq!(plain.parse(), Ok(rule));
        }
    }

    #[test]
    fn a_mistake_is_named_in_one_short_line() {
        for (written, cause) in [
            ("", "names no host"),
            (":443", "names no host"),
            ("*", "write `public`"),
            ("https://example.org/a?b", "as in `example.org:443`"),
            ("http://me@example.org:8080", "as in `example.org:8080`"),
            ("https://[::1]/", "it is a URL"),
            ("example.org/simple", "cannot hold a path"),
            ("2001:db8::1", "no IPv6"),
            ("2001:db8::/32", "no IPv6"),
            ("[2001:db8::1]:443", "no IPv6"),
            ("a.example, b.example", "an entry of its own"),
            ("a.example\nb.example", "an entry of its own"),
            ("a.*.example", "can only come first"),
            ("*example.org", "can only come first"),
            ("bücher.example", "xn--"),
            ("a\u{1b}.example", "cannot hold `\\u{1b}`"),
            (".example.org", "1 to 63 characters"),
            (&"a.".repeat(10_000), "at most 253"),
            ("192.0.2", "four numbers"),
            ("192.0.2.256", "four numbers"),
            ("192.0.2.07", "leading zeros"),
            ("192.0.2.0/33", "prefix length"),
            ("192.0.2.7/24", "write `192.0.2.0/24`, or `192.0.2.7`"),
            ("example.org:", "a port from 1"),
            ("example.org:0", "a port from 1"),
            ("example.org:65536", "a port from 1"),
            ("example.org:https", "a port from 1"),
            ("example.org:90-80", "a port from 1"),
        ] {
            let error = written.parse::<Rule>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(error.len() < 250 && !error.contains(char::is_control), "{error}");
        }
    }
}
