//! A host name, and perhaps a prefix of paths.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// DNS's own limits.
const MAX_HOST_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// Every gateway holds every route in memory.
const MAX_PREFIX_BYTES: usize = 255;

/// The requests for one host whose paths are at or below a prefix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    /// In lower case, with no port and no final dot.
    pub host: String,
    /// Empty, or whole segments with a `/` before each.
    pub prefix: String,
}

/// Text that is not a route.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {flaw}\nhelp: write a name such as \"shop.example.com\" or \"example.com/api\"")]
pub struct InvalidRoute {
    text: String,
    flaw: &'static str,
}

impl Route {
    /// Whether a request's path is one of its own. `/api` has `/api/v1`, and not `/apis`.
    pub fn covers(&self, path: &str) -> bool {
        self.prefix.is_empty()
            || path
                .strip_prefix(&self.prefix)
                .is_some_and(|it| it.is_empty() || it.starts_with('/'))
    }
}

impl FromStr for Route {
    type Err = InvalidRoute;

    fn from_str(text: &str) -> Result<Self, InvalidRoute> {
        let plain = text.trim();
        let (host, prefix) = plain.split_at(plain.find('/').unwrap_or(plain.len()));
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let prefix = prefix.strip_suffix('/').unwrap_or(prefix).to_owned();
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_segment = |segment: &str| {
            !matches!(segment, "" | "." | "..")
                && segment.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#\\".contains(&byte))
        };
        let flaw = if plain.contains("://") {
            "begins with a scheme"
        } else if plain.contains('*') {
            "has a wildcard; a host is matched whole, and a prefix has all that is below it"
        } else if host.contains(':') {
            "has a port, which is the gateway's to choose"
        } else if !plain.is_ascii() {
            "is not ASCII; a host needs its xn-- form, and a path its % escapes"
        } else if host.len() > MAX_HOST_BYTES || !host.split('.').all(is_label) {
            "is not a host name"
        } else if prefix.len() > MAX_PREFIX_BYTES || !prefix.split('/').skip(1).all(is_segment) {
            "does not end with a plain path of up to 255 bytes"
        } else {
            return Ok(Self { host, prefix });
        };
        Err(InvalidRoute { text: text.to_owned(), flaw })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.host, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_route_has_one_spelling() {
        for text in ["example.com/api", "Example.COM./api/", " example.com/api\t"] {
            assert_eq!(text.parse::<Route>().unwrap().to_string(), "example.com/api");
        }
        for text in
            ["", "/a", "http://a", "*.a", "a:80", "é.a", "a..b", "a b", "a//b", "a/..", "a/?"]
        {
            assert!(text.parse::<Route>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_segments() {
        let route: Route = "a/api".parse().unwrap();
        let covered = ["/api", "/api/", "/api/v1", "/apis", "/"].map(|path| route.covers(path));
        assert_eq!(covered, [true, true, true, false, false]);
    }
}
