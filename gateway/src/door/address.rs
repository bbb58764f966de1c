//! Which address a call came from.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

pub(crate) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The nearest hop that is not a trusted proxy. Whatever that one says of earlier hops is ignored.
pub(super) fn of_caller(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let lines = headers.get_all(X_FORWARDED_FOR).into_iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(|hop| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    });
    let mut caller = peer;
    while trusted.iter().any(|block| block.contains(&caller))
        && let Some(earlier) = hops.next()
    {
        caller = IpAddr::to_canonical(&earlier);
    }
    caller
}

/// What is limited as one address. One customer of an IPv6 network has a whole /64.
pub(crate) fn get_block(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { 32 } else { 64 }).trunc()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_proxy_can_name_the_caller() {
        for (peer, lines, caller) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.9, 192.0.2.1"], "192.0.2.1"),
            ("10.0.0.1", &["192.0.2.9", "192.0.2.1:4711,10.0.0.2"], "192.0.2.1"),
            ("10.0.0.1", &["é, [2001:db8::1]:80"], "2001:db8::1"),
            ("10.0.0.1", &["192.0.2.9, unknown"], "10.0.0.1"),
        ] {
            let headers = lines
                .iter()
                .map(|line| (X_FORWARDED_FOR, http::HeaderValue::from_bytes(line.as_bytes()).unwrap()))
                .collect();
            let found = of_caller(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()]);
            assert_eq!(found.to_string(), caller, "{lines:?}");
        }
    }
}
