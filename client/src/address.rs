//! A host and a port, as people write them.

use std::fmt;
use std::str::FromStr;

/// `host:port`, with an IPv6 host in brackets. The host is resolved each time it is dialled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// Without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address; write host:port, or [::1]:9092 for IPv6")]
pub struct BadAddress(String);

impl Address {
    pub fn new(host: impl Into<String>, port: u16) -> Address {
        Address { host: host.into(), port }
    }
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Address, BadAddress> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-._%".contains(c) || c == ':' && bracketed.is_some();
            let host = bracketed.unwrap_or(host);
            host.chars().all(allowed).then_some(Address::new(host, port.parse().ok()?))
        };
        parse().ok_or_else(|| BadAddress(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_what_it_parsed() {
        for text in ["kafka-1.example:9092", "127.0.0.1:0", "[::1]:9092", ":9092"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn refuses_what_is_ambiguous_or_incomplete() {
        for text in ["kafka", "kafka:", "kafka:65536", "::1:9092", "PLAINTEXT://a:9092", "a b:1"] {
            assert_eq!(text.parse::<Address>(), Err(BadAddress(text.to_owned())));
        }
    }
}
