//! The request headers that tell the upstream the client's address and the public origin.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, header::FORWARDED};
use url::Url;

use crate::door::{X_FORWARDED_FOR, matches_header_name};

const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Headers that servers accept from a reverse proxy as the request's real origin, address, method
/// or path. A client's copy could forge these, or reach another route than the one that was checked.
const PROXY_ONLY_HEADERS: [&str; 22] = [
    "forwarded",
    "front-end-https",
    "proxy",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-method",
    "x-forwarded-path",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
    "x-forwarded-protocol",
    "x-forwarded-scheme",
    "x-forwarded-server",
    "x-forwarded-ssl",
    "x-forwarded-uri",
    "x-host",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-url-scheme",
];

pub(super) fn is_proxy_only(name: &HeaderName) -> bool {
    matches_header_name(name, &PROXY_ONLY_HEADERS)
}

#[derive(Clone)]
pub(super) struct ForwardedHeaders {
    /// Sent with every request that lacks them, which includes the gateway's own requests.
    pub(super) defaults: [(HeaderName, HeaderValue); 4],
    /// The `host` and `proto` parameters of `Forwarded`.
    origin_parameters: String,
}

impl ForwardedHeaders {
    pub(super) fn new(public_url: &Url) -> anyhow::Result<Self> {
        let (scheme, authority) = (public_url.scheme(), public_url.authority());
        // RFC 7239 requires quotes around a value with a colon.
        let quote = if authority.contains(':') { "\"" } else { "" };
        let origin_parameters = format!("host={quote}{authority}{quote};proto={scheme}");
        let port = public_url.port_or_known_default().unwrap_or_default();
        let defaults = [
            (HeaderName::from_static("x-forwarded-proto"), scheme.parse()?),
            (HeaderName::from_static("x-forwarded-host"), authority.parse()?),
            (HeaderName::from_static("x-forwarded-port"), port.into()),
            (FORWARDED, origin_parameters.parse()?),
        ];
        Ok(Self { defaults, origin_parameters })
    }

    /// Adds the headers that contain `address`. `X-Real-IP` is set only if `received` has it, since
    /// an upstream behind a load balancer that sends it may depend on it.
    pub(super) fn insert_client_address(
        &self,
        headers: &mut HeaderMap,
        received: &HeaderMap,
        address: IpAddr,
    ) {
        let forwarded = match address {
            IpAddr::V4(address) => format!("for={address};{}", self.origin_parameters),
            IpAddr::V6(address) => format!("for=\"[{address}]\";{}", self.origin_parameters),
        };
        if let (Ok(forwarded), Ok(address)) =
            (forwarded.try_into(), HeaderValue::try_from(address.to_string()))
        {
            if received.contains_key(X_REAL_IP) {
                headers.insert(X_REAL_IP, address.clone());
            }
            headers.insert(FORWARDED, forwarded);
            headers.insert(X_FORWARDED_FOR, address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_quotes_ipv6_addresses_and_ports() {
        for (public_url, address, expected) in [
            ("https://shop.example", "192.0.2.1", "for=192.0.2.1;host=shop.example;proto=https"),
            (
                "https://shop.example:8443",
                "2001:db8::1",
                r#"for="[2001:db8::1]";host="shop.example:8443";proto=https"#,
            ),
        ] {
            let mut headers = HeaderMap::new();
            let forwarded = ForwardedHeaders::new(&public_url.parse().unwrap()).unwrap();
            forwarded.insert_client_address(&mut headers, &HeaderMap::new(), address.parse().unwrap());
            assert_eq!(headers[FORWARDED], expected);
        }
    }
}
