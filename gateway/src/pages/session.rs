//! Who is at the page. The marketplace signs people in, and the gateway only keeps the session.
//! A session alone can read and revoke; everything else needs the passkey.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, RawQuery, State},
    response::{IntoResponse, Redirect},
};
use cookie::{Cookie, SameSite};
use http::{
    HeaderMap, HeaderName,
    header::{COOKIE, ORIGIN, SET_COOKIE},
    request::Parts,
};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    id::SellerId,
    request::Values,
    time::{HOUR, MINUTE, Timestamp},
};
use url::Url;

use super::{
    Posted, Site,
    view::{Detour, Page, Shown, problem},
};
use crate::{Gateway, clock::real_time, door, keys::random, store::SellerSession};

const SESSION_COOKIE: &str = "rctp_session";
const SESSION_LIFE: i64 = 12 * HOUR;
const LINK_LIFE: i64 = MINUTE;
/// How recent a sign-in must be for a passkey to be added.
pub(super) const FRESH: i64 = 10 * MINUTE;

/// One of the marketplace's accounts, which it has vouched for.
pub(crate) struct Account<'a> {
    pub(crate) id: &'a str,
    pub(crate) name: &'a str,
    pub(crate) bands: Option<&'a Values>,
    /// When the person last proved who they are.
    pub(crate) signed_in_at: Timestamp,
}

/// Proof that a write came from one of our own pages.
pub(crate) struct SameOrigin;

impl FromRequestParts<Arc<Gateway>> for SameOrigin {
    type Rejection = Detour;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Detour> {
        if head.method.is_safe() || head.headers.get(ORIGIN).is_some_and(|origin| *origin == gateway.origin) {
            return Ok(Self);
        }
        Err(problem("problem-other-site").into())
    }
}

/// A signed-in seller. Anyone else is sent to sign in, and then back.
pub(super) struct Seller {
    pub(super) gateway: Arc<Gateway>,
    pub(super) id: SellerId,
    pub(super) name: String,
    pub(super) session: Digest,
    pub(super) is_fresh: bool,
    /// The path and query of this page.
    pub(super) here: String,
}

impl FromRequestParts<Arc<Gateway>> for Seller {
    type Rejection = Detour;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Detour> {
        SameOrigin::from_request_parts(head, gateway).await?;
        let here = door::target(head).to_owned();
        let sign_in = || {
            Detour::Elsewhere(
                gateway.sign_in_address(if head.method.is_safe() { &here } else { "/rctp" }, false),
            )
        };
        let session = session_token(&head.headers).ok_or_else(sign_in)?;
        let SellerSession { seller, name, signed_in_at } =
            gateway.store.session(session, real_time()).await?.ok_or_else(sign_in)?;
        Ok(Self {
            gateway: gateway.clone(),
            id: seller,
            name,
            session,
            is_fresh: real_time() - signed_in_at <= FRESH,
            here,
        })
    }
}

impl Seller {
    pub(super) fn site(&self) -> &Site {
        &self.gateway.site
    }

    pub(super) fn page(&self, title: impl Into<String>) -> Page {
        Page { signed_in_as: Some(self.name.clone()), ..Page::titled(title) }
    }

    pub(super) fn query(&self) -> Posted {
        Posted::parse(self.here.split_once('?').map_or("", |(_, query)| query).as_bytes())
    }
}

impl Gateway {
    pub(super) fn sign_in_address(&self, then: &str, afresh: bool) -> String {
        let mut url = self.config.public_url.clone();
        match (&self.config.sellers.oidc, &self.config.sellers.sign_in_url) {
            (None, Some(theirs)) => url.clone_from(theirs),
            _ => url.set_path("/rctp/oidc"),
        }
        url.query_pairs_mut()
            .append_pair("return_to", &self.own_page(then))
            .extend_pairs(afresh.then_some(("afresh", "true")));
        url.into()
    }

    /// The address if it is one of our pages, or else the home page, so that no link leads off site.
    pub(super) fn own_page(&self, address: &str) -> String {
        let is_ours = |url: &Url| url.as_str().starts_with(&format!("{}/", self.issuer()));
        self.config.public_url.join(address).ok().filter(is_ours).map_or_else(|| self.issuer(), String::from)
    }

    /// A link that opens a session. It works once, within a minute.
    pub(crate) async fn sign_in_link(
        &self,
        account: Account<'_>,
        then: &str,
    ) -> Result<(SellerId, String), Refusal> {
        let seller = self.store.seller_for(account.id, account.bands).await?;
        let (link, session) = (
            random(),
            SellerSession { seller, name: account.name.to_owned(), signed_in_at: account.signed_in_at },
        );
        self.store.add_sign_in_link(link, &session, real_time() + LINK_LIFE).await?;
        let query =
            serde_urlencoded::to_string([("link", link.to_string()), ("return_to", self.own_page(then))]);
        Ok((seller, format!("{}/sign-in?{}", self.issuer(), query.unwrap_or_default())))
    }

    /// The path keeps it from the upstream. In another site's frame only a partitioned cookie is sent.
    pub(super) fn cookie(&self, name: &str, value: String, seconds: i64) -> [(HeaderName, String); 1] {
        let may_be_framed = !self.config.sellers.embed_origins.is_empty();
        let cookie = Cookie::build((name, value))
            .path("/rctp")
            .http_only(true)
            .same_site(if may_be_framed { SameSite::None } else { SameSite::Lax })
            .partitioned(may_be_framed)
            .secure(may_be_framed || self.config.public_url.scheme() == "https")
            .max_age(cookie::time::Duration::seconds(seconds));
        [(SET_COOKIE, cookie.to_string())]
    }
}

/// The link is in the query, because paths are logged.
pub(super) async fn open_link(State(gateway): State<Arc<Gateway>>, RawQuery(query): RawQuery) -> Shown {
    let (query, token, now) = (Posted::parse(query.unwrap_or_default().as_bytes()), random(), real_time());
    let link = query.get("link").parse().unwrap_or_else(|_| random());
    if !gateway.store.open_sign_in_link(link, token, now, now + SESSION_LIFE).await? {
        return Err(not_signed_in().into());
    }
    let cookie = gateway.cookie(SESSION_COOKIE, token.to_string(), SESSION_LIFE);
    Ok((cookie, Redirect::to(&gateway.own_page(query.get("return_to")))).into_response())
}

pub(super) async fn sign_out(
    State(gateway): State<Arc<Gateway>>,
    _: SameOrigin,
    headers: HeaderMap,
) -> Shown {
    if let Some(token) = session_token(&headers) {
        gateway.store.end_session(token).await?;
    }
    let mut page = Page::titled(gateway.site.say("signed-out"));
    page.link(gateway.site.say("sign-in-again"), "/rctp");
    Ok((gateway.cookie(SESSION_COOKIE, String::new(), 0), page).into_response())
}

pub(super) fn not_signed_in() -> Refusal {
    Refusal { reason: Reason::IdentityRequired, ..problem("problem-sign-in") }
}

pub(super) fn cookie_value(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

fn session_token(headers: &HeaderMap) -> Option<Digest> {
    cookie_value(headers, SESSION_COOKIE)?.parse().ok()
}
