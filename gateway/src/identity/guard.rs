//! Requests to URLs that strangers chose: profiles and webhooks. They must never reach the
//! marketplace's own network. Addresses are judged as they are resolved for the connection, so a
//! name cannot pass the check and then change.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use reqwest::dns::{Name, Resolve, Resolving};
use url::{Host, Url};

/// IANA's special-purpose blocks. Of IPv6 only 2000::/3 is global, less these.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let blocks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    blocks.split_whitespace().filter_map(|block| block.parse().ok()).collect()
});

#[derive(Clone, Copy)]
struct Guard {
    /// Only while the gateway's own public URL is loopback.
    local: bool,
}

impl Guard {
    fn allows(self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        (self.local && address.is_loopback()) || !SPECIAL.iter().any(|block| block.contains(&address))
    }

    fn check_url(self, url: &Url) -> Result<(), &'static str> {
        if !(url.scheme() == "https" || (self.local && url.scheme() == "http")) {
            return Err("it must use https");
        }
        let is_allowed = match url.host() {
            Some(Host::Ipv4(address)) => self.allows(address.into()),
            Some(Host::Ipv6(address)) => self.allows(address.into()),
            Some(Host::Domain(_)) => self.local || !crate::config::is_loopback(url),
            None => false,
        };
        if is_allowed { Ok(()) } else { Err("its host must be a public one") }
    }

    /// One forbidden address spoils the name.
    async fn vet(
        self,
        lookup: impl Future<Output = io::Result<impl Iterator<Item = SocketAddr>>>,
    ) -> io::Result<Vec<SocketAddr>> {
        let addresses: Vec<_> = lookup.await?.collect();
        if addresses.iter().all(|address| self.allows(address.ip())) {
            return Ok(addresses);
        }
        Err(io::Error::other("the host's address is not a public one"))
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = *self;
        Box::pin(async move {
            let addresses = guard.vet(tokio::net::lookup_host((name.as_str(), 0))).await?;
            Ok(Box::new(addresses.into_iter()) as reqwest::dns::Addrs)
        })
    }
}

/// An HTTP client behind the guard, which follows no redirect.
#[derive(Clone)]
pub(crate) struct Outbound {
    guard: Guard,
    client: reqwest::Client,
}

impl Outbound {
    pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);

    pub(crate) fn new(local: bool) -> reqwest::Result<Self> {
        let guard = Guard { local };
        let client = reqwest::Client::builder()
            .dns_resolver(guard)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Self::TIMEOUT)
            .pool_max_idle_per_host(16)
            .pool_idle_timeout(Duration::from_secs(4))
            .user_agent(concat!("rctp-gateway/", env!("CARGO_PKG_VERSION")));
        Ok(Self { guard, client: client.build()? })
    }

    pub(crate) fn request(
        &self,
        method: http::Method,
        url: Url,
    ) -> Result<reqwest::RequestBuilder, &'static str> {
        self.guard.check_url(&url).map(|()| self.client.request(method, url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLIC: Guard = Guard { local: false };
    const LOCAL: Guard = Guard { local: true };

    #[test]
    fn special_addresses_are_refused_in_every_spelling() {
        assert_eq!(SPECIAL.len(), 21, "every block parses");
        let hosts = "10.1.2.3 172.31.255.255 192.168.0.1 169.254.169.254 100.64.0.1 0.0.0.0 255.255.255.255 0xa.1 \
            167772161 [::] [fe80::1] [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] [ff02::1]";
        for host in hosts.split_whitespace() {
            let url = Url::parse(&format!("https://{host}/")).unwrap();
            assert!(PUBLIC.check_url(&url).is_err() && LOCAL.check_url(&url).is_err(), "{host}");
        }
    }

    #[test]
    fn loopback_and_http_need_a_local_gateway() {
        for url in [
            "https://127.0.0.1/",
            "https://127.1/",
            "https://[::1]/",
            "https://localhost/",
            "http://a.example/",
        ] {
            let url = Url::parse(url).unwrap();
            assert!(PUBLIC.check_url(&url).is_err() && LOCAL.check_url(&url).is_ok(), "{url}");
        }
        for url in ["https://a.example/", "https://172.32.0.1/", "https://[2606:4700::1]/"] {
            assert!(PUBLIC.check_url(&Url::parse(url).unwrap()).is_ok(), "{url}");
        }
    }

    #[tokio::test]
    async fn a_name_with_any_private_address_is_refused() {
        let stub = async |addresses: &[&str]| {
            Ok(addresses
                .iter()
                .map(|ip| SocketAddr::new(ip.parse().unwrap(), 0))
                .collect::<Vec<_>>()
                .into_iter())
        };
        assert_eq!(PUBLIC.vet(stub(&["93.184.216.34"])).await.unwrap().len(), 1);
        assert!(PUBLIC.vet(stub(&["93.184.216.34", "10.0.0.1"])).await.is_err());
        assert!(PUBLIC.vet(stub(&["127.0.0.1"])).await.is_err());
        assert!(LOCAL.vet(stub(&["127.0.0.1", "::1"])).await.is_ok());
    }
}
