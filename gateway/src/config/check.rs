//! Settings that cannot work, or are not safe.

use rctp_policy::rules::{MAX_COMMISSION_BASIS_POINTS, Market};
use rctp_wire::{event::is_name, time::DAY};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use strum::VariantArray;
use url::{Host, Url};

use super::{Config, Link, is_loopback, source::Mistake};
use crate::admin::{Scope, join_scopes};

const MIN_SECRET: usize = 32;

type Checked = Result<(), Mistake>;

fn require(holds: bool, setting: &str, mend: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(Mistake(setting.into(), mend.into())) }
}

impl Config {
    pub(super) fn check(&self) -> Checked {
        self.check_urls()?;
        self.check_scopes()?;
        self.check_secrets()?;
        self.check_encryption()?;
        self.check_exposure()?;
        self.check_values()
    }

    fn check_urls(&self) -> Checked {
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let embedders = self.sellers.embed_origins.iter().map(|url| ("sellers.embed_origins", url));
        for (name, url) in [("public_url", &self.public_url), ("upstream.url", &self.upstream.url)]
            .into_iter()
            .chain(embedders)
        {
            let is_origin = url.as_str() == format!("{}/", url.origin().ascii_serialization());
            require(
                is_origin && is_web(url),
                name,
                "must be a scheme and a host with no path, such as https://agents.market.example",
            )?;
        }
        for (name, url) in [
            ("upstream.item_lookup_url", &self.upstream.item_lookup_url),
            ("admin.webhook_url", &self.admin.webhook_url),
            ("sellers.sign_in_url", &self.sellers.sign_in_url),
            ("telemetry.otlp_url", &self.telemetry.otlp_url),
        ] {
            require(url.as_ref().is_none_or(is_web), name, "must start with https:// or http://")?;
        }
        let has_name = matches!(self.public_url.host(), Some(Host::Domain(_)));
        require(has_name, "public_url", "needs a host name, because passkeys do not work on an IP address")?;
        require(
            is_private(&self.public_url),
            "public_url",
            "must use https, because passkeys need it everywhere but on localhost",
        )?;
        match (&self.sellers.oidc, &self.sellers.sign_in_url) {
            (Some(oidc), _) => require(
                oidc.issuer.parse().as_ref().is_ok_and(is_private),
                "sellers.oidc.issuer",
                "must be an https URL",
            )?,
            (_, Some(url)) => require(is_private(url), "sellers.sign_in_url", "must be an https URL")?,
            _ => {
                require(false, "sellers", "need a way to sign in: set sellers.oidc, or sellers.sign_in_url")?
            }
        }
        let has_port = |address: &String| {
            address
                .rsplit_once(':')
                .is_some_and(|(host, port)| Host::parse(host).is_ok() && port.parse::<u16>().is_ok())
        };
        require(
            self.upstream.addresses.iter().all(has_port),
            "upstream.addresses",
            "must each be a host and a port, such as shop-1.internal:3000",
        )?;
        let is_path =
            |path: &String| path.starts_with('/') && path.parse::<http::uri::PathAndQuery>().is_ok();
        require(
            self.upstream.health_path.as_ref().is_none_or(is_path),
            "upstream.health_path",
            "must be a path, such as /health",
        )?;
        let is_plain = |path: &String| path.starts_with('/') && !path.contains('*');
        require(
            self.proxy.public_paths.iter().all(is_plain),
            "proxy.public_paths",
            "must start with / and have no *. A path covers all that is under it",
        )
    }

    fn check_scopes(&self) -> Checked {
        let has_token = self.admin.list_tokens().next().is_some();
        require(has_token, "admin.token", "is missing. Add it or admin.tokens, or set RCTP_ADMIN_TOKEN")?;
        for (name, token) in &self.admin.tokens {
            require(!token.secret.is_empty(), &format!("admin.tokens.{name}"), "has no secret")?;
            let setting = format!("admin.tokens.{name}.scopes");
            let expected = format!("needs at least one of {}", join_scopes(Scope::VARIANTS, ", "));
            require(!token.scopes.is_empty(), &setting, expected)?;
            require(
                !token.scopes.contains(&Scope::SignIn)
                    || token.scopes.iter().all(|scope| *scope == Scope::SignIn),
                &setting,
                "combines sign_in with another scope. sign_in opens any seller's session, so it needs a separate token",
            )?;
        }
        Ok(())
    }

    fn check_secrets(&self) -> Checked {
        let tokens =
            self.admin.tokens.iter().map(|(name, token)| (format!("admin.tokens.{name}"), &token.secret));
        let own = [("upstream.secret".into(), &self.upstream.secret)]
            .into_iter()
            .chain(self.admin.token.iter().map(|secret| ("admin.token".into(), secret)));
        let mut seen = std::collections::BTreeMap::new();
        for (name, secret) in own.chain(tokens) {
            let is_strong = secret.len() >= MIN_SECRET && secret.bytes().all(|byte| byte.is_ascii_graphic());
            require(
                is_strong,
                &name,
                format!("needs at least {MIN_SECRET} characters and no spaces: try `openssl rand -hex 32`"),
            )?;
            if let Some(other) = seen.insert(secret, name.clone()) {
                return Err(Mistake(name, format!("is the same as {other}. Give it a secret of its own")));
            }
        }
        Ok(())
    }

    /// Floors, tokens and secrets cross these links.
    fn check_encryption(&self) -> Checked {
        let database = self
            .database
            .url
            .starts_with("postgres")
            .then(|| self.database.url.parse::<PgConnectOptions>().ok())
            .flatten();
        let database = database.ok_or_else(|| {
            Mistake("database.url".into(), "must have the form postgres://user:password@host/name".into())
        })?;
        let is_database_private =
            matches!(database.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull)
                || database.get_socket().is_some()
                || database.get_host().starts_with('/')
                || is_local(database.get_host());
        let redis = self.redis.as_ref().map(|redis| &redis.url);
        let is_redis = |url: &Url| {
            matches!(url.scheme(), "redis" | "rediss") && url.has_host() && url.fragment().is_none()
        };
        require(redis.is_none_or(is_redis), "redis.url", "must have the form rediss://:password@host:6379")?;
        let is_redis_private = |url: &Url| url.scheme() == "rediss" || url.host_str().is_some_and(is_local);
        let are_addresses_local = self
            .upstream
            .addresses
            .iter()
            .filter_map(|address| address.rsplit_once(':'))
            .all(|(host, _)| is_local(host));
        let is_upstream_private =
            is_private(&self.upstream.url) && (self.upstream.url.scheme() == "https" || are_addresses_local);

        for (link, setting, is_private, mend) in [
            (Link::Listen, "listen", self.tls.is_some() || self.listen.ip().is_loopback(), "Add [tls]"),
            (
                Link::Admin,
                "admin.listen",
                self.admin.tls.is_some() || self.admin.listen.ip().is_loopback(),
                "Add [admin.tls]",
            ),
            (Link::Upstream, "upstream.url", is_upstream_private, "Use https"),
            (
                Link::Upstream,
                "upstream.item_lookup_url",
                self.upstream.item_lookup_url.as_ref().is_none_or(is_private),
                "Use https",
            ),
            (
                Link::Upstream,
                "admin.webhook_url",
                self.admin.webhook_url.as_ref().is_none_or(is_private),
                "Use https",
            ),
            (Link::Database, "database.url", is_database_private, "Add ?sslmode=verify-full"),
            (Link::Redis, "redis.url", redis.is_none_or(is_redis_private), "Use rediss://"),
        ] {
            let mend = format!(
                "would cross the network unprotected. {mend}, or on a network that you trust add \"{link}\" to allow_plain_text"
            );
            require(is_private || self.allow_plain_text.contains(&link), setting, mend)?;
        }
        Ok(())
    }

    fn check_exposure(&self) -> Checked {
        let is_reachable = !self.listen.ip().is_loopback();
        let mend = "is on localhost, which lets callers name profiles on this machine. Give it a public name, or listen on 127.0.0.1";
        require(!(is_reachable && is_loopback(&self.public_url)), "public_url", mend)?;
        require(
            self.tls.is_none() || self.public_url.scheme() == "https",
            "public_url",
            "must use https, since [tls] is set",
        )?;
        let knows_its_balancer = self.trusted_proxies.iter().any(|block| !block.addr().is_loopback());
        let mend =
            "must name the load balancer's addresses, or all callers would share its rate_limit.per_address";
        require(
            !is_reachable || self.tls.is_some() || knows_its_balancer || self.rate_limit.per_address == 0,
            "trusted_proxies",
            mend,
        )?;
        let mend = "must not take in every address, or callers could choose their own";
        require(self.trusted_proxies.iter().all(|block| block.prefix_len() > 0), "trusted_proxies", mend)?;
        let mend = "must not have /, which would verify nothing. To let unsigned calls by, set proxy.mode = \"observe\"";
        require(
            self.proxy.public_paths.iter().all(|path| !path.trim_matches('/').is_empty()),
            "proxy.public_paths",
            mend,
        )
    }

    fn check_values(&self) -> Checked {
        let expiry = self.offer_expiry;
        let ranges = [
            ("database.lanes", self.database.lanes, 1, 64),
            ("database.connections", self.database.connections, 4, 1000),
            ("upstream.timeout_seconds", self.upstream.timeout_seconds, 1, 240),
            ("upstream.stream_idle_timeout_seconds", self.upstream.stream_idle_timeout_seconds, 1, 86_400),
            ("rate_limit.per_operator", self.rate_limit.per_operator, 0, 1_000_000),
            ("rate_limit.per_address", self.rate_limit.per_address, 0, 1_000_000),
            ("offer_budget.per_agent", self.offer_budget.per_agent, 1, u32::MAX),
            ("offer_budget.per_operator", self.offer_budget.per_operator, 1, u32::MAX),
            ("offer_budget.window_hours", self.offer_budget.window_hours.into(), 1, 24 * 30),
            ("offer_expiry.max_seconds", expiry.max_seconds, 1, 365 * 86_400),
            ("offer_expiry.default_seconds", expiry.default_seconds, 1, expiry.max_seconds),
            ("floor_guard.min_width_percent", self.floor_guard.min_width_percent.into(), 0, 100),
            (
                "market.commission_basis_points",
                self.market.commission_basis_points.into(),
                0,
                MAX_COMMISSION_BASIS_POINTS.into(),
            ),
            ("asks.seconds", self.asks.seconds, 1, 30 * 86_400),
        ];
        for (name, value, min, max) in ranges {
            require((min..=max).contains(&value), name, format!("must be from {min} to {max}"))?;
        }
        require(
            (0.0..=1.0).contains(&self.telemetry.sample_ratio),
            "telemetry.sample_ratio",
            "must be from 0 to 1",
        )?;
        let Market { fulfillment_options, payment_terms, buyer_requirements, .. } = &self.market;
        for (name, ids, min) in [
            ("market.fulfillment_options", fulfillment_options, 1),
            ("market.payment_terms", payment_terms, 1),
            ("market.buyer_requirements", buyer_requirements, 0),
        ] {
            let are_names = ids.iter().all(|id| is_name(&id.to_lowercase(), 64, ".:-"));
            let mend =
                format!("needs from {min} to 32 ids, each a letter and then letters, digits or _ . : -");
            require((min..=32).contains(&ids.len()) && are_names, name, mend)?;
        }
        for (option, ids) in &self.market.upstream_options {
            let name = format!("market.upstream_options.{option}");
            let expected =
                format!("must be named after one of market.fulfillment_options: {fulfillment_options:?}");
            require(fulfillment_options.contains(option), &name, expected)?;
            let are_ids =
                (1..=256).contains(&ids.len()) && ids.iter().all(|id| (1..=200).contains(&id.len()));
            require(are_ids, &name, "needs from 1 to 256 ids, each of 1 to 200 bytes")?;
        }
        let previous = self.discovery.previous_version.as_ref();
        let is_soon = previous.is_none_or(|previous| previous.until <= crate::clock::real_time() + 90 * DAY);
        require(is_soon, "discovery.previous_version.until", "may be at most 90 days away")
    }
}

fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url)
}

fn is_local(host: &str) -> bool {
    Url::parse(&format!("http://{host}")).is_ok_and(|url| is_loopback(&url))
}
