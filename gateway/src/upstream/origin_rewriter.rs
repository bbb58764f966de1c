//! Replaces the upstream's internal origin with the public origin in response headers.

use std::net::SocketAddr;

use http::{HeaderName, HeaderValue};
use url::{Host, Url};

use crate::config;

pub(super) struct OriginRewriter {
    public_url: Url,
    /// The public URL without a trailing slash.
    public_origin: String,
    /// The hosts and ports that identify the upstream. Ports matter because an OAuth redirect to
    /// another port of a loopback address is for the client's own listener.
    authorities: Vec<(String, u16)>,
}

impl OriginRewriter {
    pub(super) fn new(public_url: &Url, settings: &config::Upstream) -> Self {
        let parse_authority =
            |authority: &String| Url::parse(&format!("{}://{authority}", settings.url.scheme())).ok();
        let mut urls = vec![settings.url.clone()];
        urls.extend(settings.addresses.iter().chain(&settings.host).filter_map(parse_authority));
        let upstream_ports: Vec<_> = urls.iter().filter_map(Url::port_or_known_default).collect();
        // A server may combine any name that it knows with its listening port, or omit the port.
        let mut authorities = Vec::new();
        for url in urls.iter().chain([public_url]) {
            let default_ports = if config::is_loopback(url) { &[][..] } else { &[80, 443] };
            let ports =
                upstream_ports.iter().chain(default_ports).copied().chain(url.port_or_known_default());
            authorities.extend(ports.map(|port| (url.host_str().unwrap_or_default().to_owned(), port)));
        }
        Self {
            public_url: public_url.clone(),
            public_origin: public_url.origin().ascii_serialization(),
            authorities,
        }
    }

    /// Whether `url` is on the gateway or on the upstream.
    pub(super) fn is_local(&self, url: &Url) -> bool {
        let is_match = |(host, port): &(String, u16)| {
            url.host_str() == Some(host) && url.port_or_known_default() == Some(*port)
        };
        matches!(url.scheme(), "http" | "https") && self.authorities.iter().any(is_match)
    }

    /// The header's value for the client. `peer` is the address that sent the response.
    pub(super) fn rewrite_header(
        &self,
        name: &HeaderName,
        value: &HeaderValue,
        peer: Option<SocketAddr>,
    ) -> HeaderValue {
        let get_text = || str::from_utf8(value.as_bytes()).ok();
        let rewrite_after = |delimiter: char| {
            let rewrite_part = |part: &str| self.rewrite_url(part, peer).unwrap_or_else(|| part.to_owned());
            Some(get_text()?.split_inclusive(delimiter).map(rewrite_part).collect())
        };
        let rewritten = match name.as_str() {
            "location" | "content-location" => get_text().and_then(|url| self.rewrite_url(url, peer)),
            "link" => rewrite_after('<'),
            "www-authenticate" => rewrite_after('"'),
            "refresh" => get_text().and_then(|refresh| self.rewrite_refresh(refresh, peer)),
            "set-cookie" => get_text().and_then(|cookie| self.remove_internal_domain(cookie)),
            _ => None,
        };
        rewritten.and_then(|text: String| text.try_into().ok()).unwrap_or_else(|| value.clone())
    }

    /// Replaces the origin at the start of `text`, if it is the upstream's. The rest is unchanged.
    fn rewrite_url(&self, text: &str, peer: Option<SocketAddr>) -> Option<String> {
        let (scheme, rest) = text.split_once("//")?;
        let scheme = match scheme {
            "" => self.public_url.scheme(),
            scheme => ["http", "https"].into_iter().find(|known| {
                scheme.strip_suffix(':').is_some_and(|scheme| scheme.eq_ignore_ascii_case(known))
            })?,
        };
        let (authority, rest) =
            rest.split_at(rest.find(['/', '?', '#', '>', '"', '\'']).unwrap_or(rest.len()));
        let url = Url::parse(&format!("{scheme}://{authority}")).ok()?;
        let is_peer = peer.is_some_and(|peer| {
            url.port_or_known_default() == Some(peer.port())
                && match url.host() {
                    Some(Host::Ipv4(address)) => peer.ip() == address,
                    Some(Host::Ipv6(address)) => peer.ip() == address,
                    _ => false,
                }
        });
        (is_peer || self.is_local(&url)).then(|| format!("{}{rest}", self.public_origin))
    }

    /// `refresh` is a delay and a URL, with optional `url=` and quotes.
    fn rewrite_refresh(&self, refresh: &str, peer: Option<SocketAddr>) -> Option<String> {
        let url_start = refresh.find(|character| !"0123456789.;, \t=urlURL'\"".contains(character))?;
        let (prefix, url) = refresh.split_at(url_start);
        Some(format!("{prefix}{}", self.rewrite_url(url, peer)?))
    }

    /// A browser rejects a cookie whose `Domain` does not cover the public host. Without the
    /// attribute, the cookie belongs to the public host alone.
    fn remove_internal_domain(&self, cookie: &str) -> Option<String> {
        let is_internal_domain = |attribute: &str| {
            let Some((name, domain)) = attribute.split_once('=') else { return false };
            let domain = domain.trim().trim_start_matches('.').to_ascii_lowercase();
            let covers = |host: &str| {
                host.strip_suffix(&domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            };
            name.trim().eq_ignore_ascii_case("domain")
                && !covers(self.public_url.host_str().unwrap_or_default())
                && self.authorities.iter().any(|(host, _)| covers(host))
        };
        let (pair, attributes) = cookie.split_once(';')?;
        let retained = attributes.split(';').filter(|attribute| !is_internal_domain(attribute));
        Some([pair].into_iter().chain(retained).collect::<Vec<_>>().join(";"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite_value(name: &'static str, value: &str) -> String {
        let settings = "url = 'http://shop.svc.internal:3000'\naddresses = ['127.0.0.1:3001']\nsecret = ''";
        let rewriter = OriginRewriter::new(
            &"https://agents.market.example".parse().unwrap(),
            &toml::from_str(settings).unwrap(),
        );
        let rewritten = rewriter.rewrite_header(
            &HeaderName::from_static(name),
            &value.parse().unwrap(),
            "10.0.0.7:3000".parse().ok(),
        );
        rewritten.to_str().unwrap().replace("https://agents.market.example/", "PUBLIC/")
    }

    #[test]
    fn internal_origins_become_the_public_origin() {
        for (name, value, expected) in [
            ("location", "HTTP://Shop.Svc.Internal:3000/a%2Db/../c?d=%20#e", "PUBLIC/a%2Db/../c?d=%20#e"),
            ("location", "https://shop.svc.internal/a", "PUBLIC/a"),
            ("location", "//127.0.0.1:3001/a", "PUBLIC/a"),
            ("location", "http://10.0.0.7:3000/a", "PUBLIC/a"),
            ("location", "http://agents.market.example/a", "PUBLIC/a"),
            ("content-location", "https://agents.market.example:3000/a", "PUBLIC/a"),
            (
                "link",
                "<http://shop.svc.internal:3000/2>; rel=next, <https://cdn.example/a>",
                "<PUBLIC/2>; rel=next, <https://cdn.example/a>",
            ),
            ("refresh", "5; URL='http://shop.svc.internal:3000/a'", "5; URL='PUBLIC/a'"),
            (
                "www-authenticate",
                r#"Bearer resource_metadata="http://shop.svc.internal:3000/m""#,
                r#"Bearer resource_metadata="PUBLIC/m""#,
            ),
            (
                "set-cookie",
                "domain=svc.internal; Domain=.SVC.internal; Secure",
                "domain=svc.internal; Secure",
            ),
        ] {
            assert_eq!(rewrite_value(name, value), expected);
        }
    }

    #[test]
    fn other_origins_are_unchanged() {
        for (name, value) in [
            ("location", "/a//shop.svc.internal:3000/b"),
            ("location", "http://127.0.0.1/callback"),
            ("location", "http://127.0.0.1:50123/callback"),
            ("location", "https://psp.example/pay?return=http://shop.svc.internal:3000/a"),
            ("location", "http://shop.svc.internal.other.example:3000/a"),
            ("location", "http://shop.svc.internal:3000@other.example/a"),
            ("location", "app://shop.svc.internal:3000/a"),
            ("refresh", "5"),
            ("set-cookie", "a=b; Domain=market.example"),
            ("set-cookie", "a=b; Domain=other.example"),
        ] {
            assert_eq!(rewrite_value(name, value), value);
        }
    }
}
