//! Rank 0's address, and the interfaces on which it listens.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs};

/// Rank 0's address: `"HOST:PORT"`, a host and a port, or any other of the standard library's socket addresses.
pub trait Address: ToSocketAddrs {
    /// The host as it was written, if the address is text.
    fn host(&self) -> Option<&str> {
        None
    }
}

impl Address for str {
    fn host(&self) -> Option<&str> {
        self.rsplit_once(':').map(|(host, _)| host)
    }
}

impl Address for String {
    fn host(&self) -> Option<&str> {
        self.as_str().host()
    }
}

impl Address for (&str, u16) {
    fn host(&self) -> Option<&str> {
        Some(self.0)
    }
}

impl Address for (String, u16) {
    fn host(&self) -> Option<&str> {
        Some(&self.0)
    }
}

impl<T: Address + ?Sized> Address for &T {
    fn host(&self) -> Option<&str> {
        (**self).host()
    }
}

impl Address for SocketAddr {}
impl Address for SocketAddrV4 {}
impl Address for SocketAddrV6 {}
impl Address for (IpAddr, u16) {}
impl Address for (Ipv4Addr, u16) {}
impl Address for (Ipv6Addr, u16) {}
impl Address for &[SocketAddr] {}

/// The addresses that rank 0 binds, given what `host` resolves to on rank 0's own machine.
///
/// A host name often resolves to loopback on its own machine (127.0.1.1 on Debian), and to a real address elsewhere.
/// Rank 0 cannot know that real address, so it listens on every interface.
pub(super) fn listening(host: Option<&str>, resolved: &[SocketAddr]) -> Vec<SocketAddr> {
    let widen = |address: &SocketAddr| match address.ip() {
        ip if !ip.is_loopback() || !host.is_some_and(names_a_machine) => *address,
        IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, address.port()).into(),
        IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, address.port()).into(),
    };
    resolved.iter().map(widen).collect()
}

/// Whether `host` is neither an IP address, in any notation that resolvers accept, nor a name for loopback.
fn names_a_machine(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let is_number = |label: &str| match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|digit| digit.is_ascii_hexdigit()),
        None => label.bytes().all(|digit| digit.is_ascii_digit()),
    };
    let is_address = host.contains(':') || host.split('.').all(is_number);
    !is_address && !host.contains("localhost") && !host.contains("loopback")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listens_at(address: impl Address, resolved: &str) -> String {
        listening(address.host(), &[resolved.parse().unwrap()])[0].to_string()
    }

    #[test]
    fn a_machines_name_that_resolves_to_loopback_is_served_on_every_interface() {
        assert_eq!(listens_at("first-host:29500", "127.0.1.1:29500"), "0.0.0.0:29500");
        assert_eq!(listens_at(("3f2a9c", 7), "127.0.0.1:7"), "0.0.0.0:7");
        assert_eq!(listens_at("node1.example:7".to_owned(), "[::1]:7"), "[::]:7");
        assert_eq!(listens_at("first-host:7", "192.0.2.1:7"), "192.0.2.1:7");
    }

    #[test]
    fn a_job_that_was_given_loopback_stays_there() {
        for host in ["127.0.1.1", "127.1", "0x7f.1", "2130706433", "LocalHost.", "localhost.localdomain", "a.localhost"]
        {
            assert_eq!(listens_at(format!("{host}:7"), "127.0.1.1:7"), "127.0.1.1:7", "{host}");
        }
        for address in ["[::1]:7", "ip6-localhost:7", "ip6-loopback:7"] {
            assert_eq!(listens_at(address, "[::1]:7"), "[::1]:7", "{address}");
        }
        assert_eq!(listens_at((Ipv4Addr::new(127, 0, 1, 1), 7), "127.0.1.1:7"), "127.0.1.1:7");
    }
}
